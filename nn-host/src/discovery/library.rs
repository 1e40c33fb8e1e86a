//! Loading a shared library for good, and taking its table.

use super::{Rejection, binary, one_line, shown};
use crate::table::Table;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::type_layout::TypeLayout;
use libloading::Library;
use nn_plugin_api::abi::{self, names};
use nn_plugin_api::sdk;
use std::error::Error;
use std::mem::ManuallyDrop;
use std::path::Path;

pub(super) const REBUILD: &str = "Install a build of the plugin for this version of nn.";

pub(super) fn load(path: &Path) -> Result<Table, Rejection> {
    // The system's loader would look for a bare file name in its own folders.
    let path = &std::path::absolute(path).unwrap_or_else(|_| path.into());
    binary::check(path)?;
    let rejected = |what: &str, remedy: &str| {
        Rejection::rejected(format!("the library {} {what}", shown(path)), remedy)
    };
    tracing::debug!(target: "nn::discovery", "loading {}", shown(path));

    // It is never unloaded, even when it is rejected: its initializers may have started threads
    // or registered destructors.
    let library = ManuallyDrop::new(open_link_or_target(path).map_err(|why| {
        let remedy = "Install what the library needs, or a build of it for this system.";
        rejected(&format!("does not load: {}", one_line(&why)), remedy)
    })?);
    // SAFETY: the ABI gives this name this type.
    let entry = *unsafe { library.get::<abi::Entry>(names::ENTRY) }.map_err(|_| {
        let remedy = "Name a library that exports it, as nn_plugin.h describes.";
        rejected("is no plugin: it does not export nn_plugin_entry", remedy)
    })?;
    // SAFETY: an installed plugin is trusted to obey the ABI, and this one stays loaded.
    let table = unsafe { Table::from_entry(entry) }
        .map_err(|error| rejected(&format!("cannot be used: {error}"), REBUILD))?;

    // Under another minor the types differ by design, and their sizes say how.
    if table.abi_minor == abi::NN_ABI_MINOR
        // SAFETY: the ABI gives this name this type.
        && let Ok(layout) = unsafe { library.get::<abi::LayoutEntry>(names::LAYOUT) }
        // SAFETY: both give a static `TypeLayout`, whose own layout is stable, or null.
        && let [Some(ours), Some(theirs)] = unsafe { [sdk::layout(), layout()].map(|at| at.cast::<TypeLayout>().as_ref()) }
        && let Err(differences) = check_layout_compatibility(ours, theirs)
    {
        tracing::debug!(target: "nn::discovery", "{}", one_line(&differences.to_string()));
        let what = "lays out the ABI's types differently (NN_LOG=debug shows how)";
        return Err(rejected(what, REBUILD));
    }
    Ok(table)
}

/// `$ORIGIN` is the folder of the path as it is given, so a link finds the libraries that it needs
/// beside itself, or else beside the real file. An attempt that fails has run no code.
fn open_link_or_target(path: &Path) -> Result<Library, String> {
    let attempt =
        |path: &Path| open(path).map_err(|error| error.source().unwrap_or(&error).to_string());
    attempt(path).or_else(|by_link| match path.canonicalize() {
        Ok(target) if path.is_symlink() => attempt(&target).map_err(|by_target| {
            if by_target == by_link { by_link } else { format!("{by_link}; {by_target}") }
        }),
        _ => Err(by_link),
    })
}

/// Binding is immediate, so that a missing symbol is an error now and not a crash later, and
/// local, so that two plugins with the same symbol names do not answer for each other.
#[cfg(unix)]
fn open(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: an installed plugin is trusted code, and so are its initializers.
    unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Library::from)
}

#[cfg(not(unix))]
fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: an installed plugin is trusted code, and so are its initializers.
    unsafe { Library::new(path) }
}
