//! Finding plugins, loading them, and saying why one cannot be used.
//!
//! A search has three steps, and only the last runs a plugin's code:
//!
//! 1. `folders` lists the places to look.
//! 2. `scan` reads their manifests into [`Candidate`]s, keeping each failure as a [`Rejection`].
//! 3. `choose` takes the candidates that a request names, and `library` loads them in turn.

mod binary;
mod candidate;
mod choose;
mod folders;
mod library;
mod manifest;
mod registry;
mod rejection;
mod scan;

pub use candidate::{Candidate, Source};
pub use folders::{Listed, Origin, Place};
pub use manifest::Manifest;
pub use registry::Registry;
pub use rejection::Rejection;

use crate::{Backend, Result};

/// The names of the installed backends, from their manifests. It runs no plugin's code.
pub fn names() -> Vec<String> {
    Registry::discover().names()
}

/// The names of the backends that load and can open a device. It loads every installed plugin.
pub fn available() -> Vec<String> {
    Registry::discover().available()
}

/// Opens a backend with the default options. [`Registry::open`] lists what `request` can be.
///
/// # Errors
/// Why no plugin can serve the request, and what to do about it.
pub fn open(request: &str) -> Result<Backend> {
    Registry::discover().open(request)
}

/// A path as one line that is safe to print.
fn shown(path: &std::path::Path) -> String {
    one_line(&path.to_string_lossy())
}

/// Foreign text as one line that is safe to print.
pub(crate) fn one_line(text: &str) -> String {
    crate::error::printable(text).replace('\n', "\\n")
}

/// A long list, cut short.
pub(crate) fn at_most(mut items: Vec<String>) -> Vec<String> {
    const MOST_LISTED: usize = 12;
    if items.len() > MOST_LISTED {
        let more = items.split_off(MOST_LISTED).len();
        items.push(format!("and {more} more"));
    }
    items
}

/// Foreign text in quotes, cut short where it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("\"{}...\"", one_line(&text[..end])),
        None => format!("\"{}\"", one_line(text)),
    }
}

/// An I/O error's text, without its number.
fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}
