//! Keeps a file that a command writes from replacing one that it reads, or one that is read-only.

use crate::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use nn_host::Registry;
use nn_host::discovery::Candidate;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The files that a command needs, each with what it is to the user.
#[derive(Default)]
pub struct InUse(Vec<(&'static str, PathBuf)>);

impl InUse {
    /// Those of any command: where its output goes, and the files of the plugins that its request
    /// for a backend may lead to.
    pub fn common(request: &str) -> Self {
        let mut candidates = Registry::discover().candidates().to_vec();
        for request in [request, &std::env::var("NN_BACKEND").unwrap_or_default()] {
            let without_device = request.trim_end_matches(|c: char| c.is_ascii_digit());
            let named =
                Candidate::from_manifest(without_device.strip_suffix(':').unwrap_or(request));
            candidates.extend(named.manifest().is_some().then_some(named));
        }
        let files = candidates.iter().flat_map(|it| [it.source().path(), it.library()]).flatten();
        Self::default()
            .and("a plugin's file", files)
            .and("a plugin's case file", candidates.iter().filter_map(Candidate::cases))
            .and("the file of standard output", ["/dev/stdout"])
            .and("the file of standard error", ["/dev/stderr"])
    }

    pub fn and(mut self, role: &'static str, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.0.extend(paths.into_iter().map(|path| (role, path.as_ref().into())));
        self
    }

    /// Fails if the path that `flag` gives leads to one of these files, however it is spelt.
    pub fn spare(&self, flag: &str, path: &Path) -> Result {
        let Some(target) = identity(path) else { return Ok(()) };
        match self.0.iter().find(|(_, used)| identity(used) == Some(target)) {
            Some((role, used)) => Err(format!(
                "{flag} {} would overwrite {role}, {}. Give {flag} another file.",
                path.display(),
                used.display()
            )
            .into()),
            None => Ok(()),
        }
    }

    /// Opens the file that `flag` gives for writing, and leaves its contents as they are.
    pub fn open_another(&self, flag: &str, path: &Path) -> Result<Destination> {
        // Whoever gives such a path means to share the stream.
        let is_stream = ["/dev/stdout", "/dev/stderr"].map(Path::new).contains(&path);
        let spare = || if is_stream { Ok(()) } else { self.spare(flag, path) };
        spare()?;
        let old = fs::metadata(path).ok();
        // The system would let root write it.
        if old.as_ref().is_some_and(|old| old.is_file() && old.permissions().readonly()) {
            return Err(cannot_write(path, format!("it is read-only. Give {flag} another file.")));
        }
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| cannot_write(path, error))?;
        let contents = match old {
            None => Contents::Absent,
            Some(old) if old.is_file() && !is_stream => Contents::Old,
            Some(_) => Contents::Wanted,
        };
        let destination = Destination { path: path.into(), file, contents };
        // Two paths that led nowhere can be compared only now.
        spare()?;
        Ok(destination)
    }
}

/// A file that is known to be writable. Only a write or a flush replaces what was there, so a
/// command that fails early loses nothing and leaves nothing.
pub struct Destination {
    path: PathBuf,
    file: File,
    contents: Contents,
}

#[derive(PartialEq)]
enum Contents {
    /// There was no file before this one was opened.
    Absent,
    Old,
    /// What has been written, or what a stream has had already.
    Wanted,
}

impl Destination {
    fn begin(&mut self) -> io::Result<&File> {
        if self.contents == Contents::Old {
            self.file.set_len(0)?;
        }
        self.contents = Contents::Wanted;
        Ok(&self.file)
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.begin()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.begin()?.flush()
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.contents == Contents::Absent {
            let _ = self.path.canonicalize().and_then(fs::remove_file);
        }
    }
}

/// A text file as UTF-8, without its byte-order mark.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).build(source)
}

pub fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> crate::Error {
    format!("cannot write {}: {cause}", path.display()).into()
}

/// The same for all the names and links of one regular file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((metadata.dev(), metadata.ino()))
}
