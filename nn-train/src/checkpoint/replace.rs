//! Replacing a file in one step, so that it is whole whenever the process ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// The most symbolic links that Linux follows.
const MOST_LINKS: usize = 40;

/// A new file, which takes the place of its target when it is committed and vanishes otherwise.
pub(super) struct Replacement {
    pub file: File,
    /// `None` for a file without a name, of which even a kill leaves nothing.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Replacement {
    /// Begins one beside the file that `path` leads to, with that file's permissions.
    pub fn begin(path: &Path) -> io::Result<Self> {
        let target = follow_links(path);
        let permissions = match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
            // A rename asks only for the folder's permission.
            Ok(old) if old.permissions().readonly() => {
                return Err(io::Error::other(
                    "it is read-only. Choose another file, or make this one writable.",
                ));
            }
            Ok(old) => {
                File::options().write(true).open(&target).map(|_| Some(old.permissions()))?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && ends_in_name(&target) => None,
            Err(error) => return Err(error),
        };
        let (file, name) = match unnamed::create(folder_of(&target)) {
            Some(file) => (file, None),
            None => {
                let (file, name) = beside(&target, |name| File::create_new(name))?.into_parts();
                (file, Some(name))
            }
        };
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        Ok(Self { file, name, target })
    }

    pub fn commit(self) -> io::Result<()> {
        let Self { file, name, target } = self;
        file.sync_all()?;
        let name = match name {
            Some(name) => name,
            None => beside(&target, |name| unnamed::link(&file, name))?.into_temp_path(),
        };
        name.persist(&target)?;
        // This makes the new name outlast a power cut, where a folder can be synced at all.
        let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Unlike `canonicalize`, it also follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else { break };
        path = folder_of(&path).join(next);
    }
    path
}

/// False for a path such as `runs/`, which only a folder can have.
fn ends_in_name(path: &Path) -> bool {
    let text = path.as_os_str().as_encoded_bytes();
    path.file_name().is_some_and(|name| text.ends_with(name.as_encoded_bytes()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Lets `create` take a free name in the target's folder.
fn beside<F>(
    target: &Path,
    create: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    tempfile::Builder::new().prefix(".nn-").suffix(".partial").make_in(folder_of(target), create)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use super::{File, Path, io};
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::os::fd::AsRawFd;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// `None` where the file system has no such files, or /proc is not there to link them.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
