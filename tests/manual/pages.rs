//! The manual's pages, and the samples in them. The build script and the tests share this.

use std::fs;
use std::path::{Path, PathBuf};

/// A fenced block.
pub struct Sample {
    /// What follows the opening fence.
    pub language: String,
    pub line: usize,
    pub text: String,
}

pub struct Page {
    /// The file's name without `.md`.
    pub name: String,
    pub samples: Vec<Sample>,
}

pub fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Page {
    /// The README and every page of docs/.
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(here("../../docs")).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = docs.chain([here("../../README.md")]).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    fn read(path: &Path) -> Self {
        let (mut samples, mut open) = (Vec::new(), None::<Sample>);
        for (line, text) in (1..).zip(fs::read_to_string(path).unwrap().lines()) {
            match (text.trim().strip_prefix("```"), &mut open) {
                (Some(language), None) => {
                    open = Some(Sample { language: language.into(), line, text: String::new() });
                }
                (Some(_), Some(_)) => samples.extend(open.take()),
                (None, Some(sample)) => sample.text.extend([text, "\n"]),
                (None, None) => {}
            }
        }
        assert!(open.is_none(), "{}: a block is not closed", path.display());
        Self { name: path.file_stem().unwrap().to_string_lossy().into(), samples }
    }

    /// The page's frame for a language, with each line `SAMPLE` replaced by the next of `samples`.
    /// A frame makes the values that a fragment speaks of, and checks its results. The second
    /// result has the samples that no frame takes.
    pub fn framed<'a>(
        &self,
        extension: &str,
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> (String, Vec<&'a Sample>) {
        let file = format!("frames/{}.{extension}.in", self.name);
        let (frame, mut samples) =
            (fs::read_to_string(here(&file)).unwrap_or_default(), samples.into_iter());
        let mut next = || samples.next().unwrap_or_else(|| panic!("{file} has too many SAMPLEs"));
        let lines = frame.lines().map(|line| match line.trim() {
            "SAMPLE" => &next().text,
            _ => line,
        });
        (lines.collect::<Vec<_>>().join("\n"), samples.collect())
    }

    pub fn samples_in<'a>(&'a self, language: &'a str) -> impl Iterator<Item = &'a Sample> {
        self.samples.iter().filter(move |sample| sample.language == language)
    }
}
