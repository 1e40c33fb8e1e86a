//! From a value of `--data` to the four IDX files of one data set.

use crate::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

const SEPARATORS: [char; 3] = ['-', '_', '.'];
/// The words that end a file's name, and only tell its format.
const FORMAT_WORDS: [&str; 7] = ["gz", "ubyte", "int", "idx", "idx1", "idx2", "idx3"];

/// The files in one folder whose names have one prefix.
pub struct Set {
    folder: PathBuf,
    /// Its words in lower case, joined by `-`. MNIST's is empty.
    prefix: String,
    is_alone_in_folder: bool,
    /// A plain file comes before its gzipped twin.
    files: Vec<(Name, PathBuf)>,
}

impl Set {
    /// The file for "train" or "t10k", and "images" or "labels".
    pub fn file(&self, part: &str, content: &str) -> Result<&Path> {
        let found =
            self.files.iter().find(|(name, _)| name.part == part && name.content == content);
        found.map(|(_, path)| path.as_path()).ok_or_else(|| {
            let dash = if self.prefix.is_empty() { "" } else { "-" };
            lacks(&self.folder, &format!("{}{dash}{part}", self.prefix), content)
        })
    }

    /// Whether its files' names begin with these words. `train` stands for no prefix.
    fn is_named(&self, words: &str) -> bool {
        self.prefix == words || (self.prefix.is_empty() && words == "train")
    }

    /// A line that offers it, with the `--data` that picks it.
    fn offer(&self) -> String {
        let path = match self.prefix.as_str() {
            _ if self.is_alone_in_folder => self.folder.clone(),
            "" => self.folder.join("train"),
            prefix => self.folder.join(prefix),
        };
        let word = path.to_string_lossy();
        let example = self.files[0].1.file_name().unwrap_or_default().display();
        format!("\n  --data {}  # {example}, ...", shlex::try_quote(&word).unwrap_or_default())
    }
}

fn lacks(folder: &Path, part: &str, content: &str) -> crate::Error {
    let rank = if content == "images" { 3 } else { 1 };
    let folder = folder.display();
    format!("{folder} has no {part}-{content}-idx{rank}-ubyte, with or without .gz").into()
}

/// The one set that a folder holds, or that `FOLDER/PREFIX` picks.
pub fn choose(path: &Path) -> Result<Set> {
    let shown = path.display();
    let unreadable = |error: io::Error| {
        format!("{shown}: {error}. --data takes the folder of the IDX files, or FOLDER/PREFIX")
    };
    let offers = |sets: &[Set]| sets.iter().map(Set::offer).collect::<String>();
    let mut sets = match sets_in(path) {
        Ok(sets) => sets,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let all = sets_in(folder_above(path)).unwrap_or_default();
            let words = words(path).join("-");
            let is_exact = all.iter().any(|set| set.is_named(&words));
            let (matching, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|set| {
                if is_exact {
                    set.is_named(&words)
                } else {
                    set.prefix.starts_with(&format!("{words}-"))
                }
            });
            match (&matching[..], &others[..]) {
                ([], []) => return Err(unreadable(error).into()),
                ([], _) => {
                    let text = format!("{shown} is neither a folder nor a set's prefix. There is:");
                    return Err((text + &offers(&others)).into());
                }
                _ => matching,
            }
        }
        Err(error) => return Err(unreadable(error).into()),
    };
    if sets.len() > 1 {
        let count = if sets.len() == 2 { "two".into() } else { sets.len().to_string() };
        return Err(format!("{shown} has {count} data sets. Choose one:{}", offers(&sets)).into());
    }
    sets.pop().ok_or_else(|| lacks(path, "train", "images"))
}

/// The files of every set that a value of `--data` might mean.
pub fn files_near(path: &Path) -> Vec<PathBuf> {
    let sets = sets_in(path).or_else(|_| sets_in(folder_above(path))).unwrap_or_default();
    sets.into_iter().flat_map(|set| set.files).map(|(_, path)| path).collect()
}

fn folder_above(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A folder's own sets, or where it has none, those of its subfolders, as in torchvision's root.
fn sets_in(folder: &Path) -> io::Result<Vec<Set>> {
    let subfolders = entries(folder)?;
    let own = own_sets(folder);
    Ok(if own.is_empty() { subfolders.iter().flat_map(|it| own_sets(it)).collect() } else { own })
}

fn own_sets(folder: &Path) -> Vec<Set> {
    let mut files = named_files(folder);
    // EMNIST's archive unpacks into a folder of this name.
    for inner in ["gzip", "raw/gzip"] {
        if files.is_empty() {
            files = named_files(&folder.join(inner));
        }
    }
    let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
    for (name, path) in files {
        by_prefix.entry(name.prefix.clone()).or_default().push((name, path));
    }
    let is_alone_in_folder = by_prefix.len() == 1;
    let set = |(prefix, files)| Set { folder: folder.into(), prefix, is_alone_in_folder, files };
    by_prefix.into_iter().map(set).collect()
}

/// The IDX files of a folder, of torchvision's `raw` in it, and of the folders that some archives
/// wrap each file in.
fn named_files(folder: &Path) -> Vec<(Name, PathBuf)> {
    let mut paths = entries(folder).unwrap_or_default();
    let wrappers = paths.iter().filter(|path| path.ends_with("raw") || Name::of(path).is_some());
    let inner: Vec<_> = wrappers.flat_map(|path| entries(path).unwrap_or_default()).collect();
    paths.extend(inner);
    paths.sort();
    let named = paths.into_iter().filter_map(|path| Some((Name::of(&path)?, path)));
    named.filter(|(_, path)| path.is_file()).collect()
}

/// What a folder holds, in order and without what is hidden.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let all = fs::read_dir(folder)?.flatten();
    let shown = all.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The words of a file's name, in lower case.
fn words(path: &Path) -> Vec<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(SEPARATORS).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// A name such as `train-images-idx3-ubyte.gz`, `t10k-labels.idx1-ubyte` or
/// `qmnist-test-labels-idx2-int`, in any letter case.
struct Name {
    prefix: String,
    part: &'static str,
    content: String,
}

impl Name {
    fn of(path: &Path) -> Option<Self> {
        let mut words = words(path);
        while words.pop_if(|word| FORMAT_WORDS.contains(&word.as_str())).is_some() {}
        let content = words.pop().filter(|word| word == "images" || word == "labels")?;
        let part = match words.pop()?.as_str() {
            "train" => "train",
            "t10k" | "test" => "t10k",
            _ => return None,
        };
        Some(Self { prefix: words.join("-"), part, content })
    }
}
