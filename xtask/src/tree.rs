//! The relocatable tree that is released and installed.
//!
//! Every file is replaced by a rename. A running program keeps the old one, and a starting one
//! never meets half of the new one.

use crate::build::Built;
use crate::{Result, capture, root};
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

/// Where the plugins are, under the prefix.
pub const PLUGIN_FOLDER: &str = "lib/nn/plugins";

/// The name that programs linked to libnn ask the loader for.
const SONAME: &str = "libnn.so.1";

/// Every path comes from the file's own, so the tree can move.
const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n",
    "libdir=${prefix}/lib\n",
    "includedir=${prefix}/include\n",
    "plugindir=${libdir}/nn/plugins\n\n",
    "Name: nn\n",
    "Description: Tensors for neural networks, on backends that are loaded as plugins\n",
    "Version: ",
    env!("CARGO_PKG_VERSION"),
    "\nCflags: -I${includedir}\n",
    "Libs: -L${libdir} -Wl,-rpath,${libdir} -lnn\n",
);

/// Puts the whole tree under a prefix, and leaves other files there alone.
///
/// # Errors
/// A part was not built, or a file cannot be written.
pub fn lay_out(built: &Built, plugins: &[&str], prefix: &Path) -> Result {
    let library = prefix.join(format!("lib/{DLL_PREFIX}nn{DLL_SUFFIX}"));
    if cfg!(target_os = "linux") {
        copy(built.library("nn")?, &library.with_file_name(SONAME), 0o755)?;
        #[cfg(unix)]
        replace(&library, |draft| std::os::unix::fs::symlink(SONAME, draft))?;
    } else {
        copy(built.library("nn")?, &library, 0o755)?;
    }
    write(PKG_CONFIG.as_bytes(), &prefix.join("lib/pkgconfig/nn.pc"), 0o644)?;
    for header in ["include/nn.h", "include/nn_plugin.h"] {
        copy(&root().join(header), &prefix.join(header), 0o644)?;
    }
    for licence in ["LICENSE-APACHE", "LICENSE-MIT", "nn-cli/data/NOTICE"] {
        let name = licence.rsplit('/').next().unwrap_or(licence);
        copy(&root().join(licence), &prefix.join("share/doc/nn").join(name), 0o644)?;
    }
    copy(&root().join("bench/gpu-report"), &prefix.join("bin/nn-gpu-report"), 0o755)?;
    for script in ["compare.py", "ours.py", "peers.py", "turns.py"] {
        let from = root().join("bench").join(script);
        copy(&from, &prefix.join("share/nn/bench").join(script), 0o644)?;
    }
    add_plugins(built, plugins, &prefix.join(PLUGIN_FOLDER))?;
    copy(built.program("nn")?, &prefix.join(format!("bin/nn{EXE_SUFFIX}")), 0o755)
}

/// Puts plugins in a folder: each one's library, and then the manifest that `nn` writes from it.
///
/// # Errors
/// A part was not built, or a file cannot be written.
pub fn add_plugins(built: &Built, plugins: &[&str], folder: &Path) -> Result {
    let nn = built.program("nn")?;
    add_plugins_with(built, plugins, folder, || {
        let mut manifest = Command::new(nn);
        manifest.arg("manifest");
        manifest
    })
}

/// The same with another command that prints a library's manifest.
pub(crate) fn add_plugins_with(
    built: &Built,
    plugins: &[&str],
    folder: &Path,
    manifest: impl Fn() -> Command,
) -> Result {
    for name in plugins {
        let library = folder.join(format!("{DLL_PREFIX}nn_{name}{DLL_SUFFIX}"));
        copy(built.library(&format!("nn_{name}"))?, &library, 0o755)?;
        let text = capture(manifest().arg(&library))?;
        write(&text, &folder.join(format!("{name}.toml")), 0o644)?;
    }
    Ok(())
}

pub(crate) fn copy(from: &Path, to: &Path, mode: u32) -> Result {
    fs::metadata(from).map_err(|error| format!("cannot read {}: {error}", from.display()))?;
    replace(to, |draft| fs::copy(from, draft).and_then(|_| set_mode(draft, mode)))
}

pub(crate) fn write(bytes: &[u8], to: &Path, mode: u32) -> Result {
    replace(to, |draft| fs::write(draft, bytes).and_then(|()| set_mode(draft, mode)))
}

fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
    #[cfg(unix)]
    fs::set_permissions(_path, std::os::unix::fs::PermissionsExt::from_mode(_mode))?;
    Ok(())
}

/// The draft is hidden, so that a search for plugins passes over it.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let draft = path.with_file_name(format!(".{name}.{}", std::process::id()));
    let result = (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| make(&draft))
        .and_then(|()| fs::rename(&draft, path));
    result.map_err(|error| {
        let _ = fs::remove_file(&draft);
        format!("cannot write {}: {error}", path.display())
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_reader_keeps_the_old_file_and_a_failure_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lib/file");
        write(b"old", &path, 0o644).unwrap();
        let reader = fs::File::open(&path).unwrap();
        write(b"new", &path, 0o644).unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "old");

        let half =
            |draft: &Path| fs::write(draft, "ha").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(replace(&path, half).unwrap_err().contains("lib/file"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }
}
