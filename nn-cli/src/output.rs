//! All that the program writes. No control code gets through, and a closed pipe is no panic.

use crate::Result;
use nn_host::printable;
use serde::Serialize;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// The real standard output, once it is [reserved](reserve).
static RESULTS: OnceLock<File> = OnceLock::new();
static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// The reader of standard output has gone, as `head` does. It needs no message.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

/// Keeps standard output for this module. Whatever a plugin or its driver prints from now on goes
/// to standard error. That is never undone, since C's buffers are flushed only at exit.
pub fn reserve() -> Result {
    if RESULTS.get().is_some() {
        return Ok(());
    }
    let failed = |error| format!("cannot set standard output aside for the results: {error}");
    let results = io::stdout().as_fd().try_clone_to_owned().map_err(failed)?;
    RESULTS.get_or_init(|| results.into());
    // SAFETY: both descriptors stay open, and nothing owns either.
    if unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0 {
        return Err(failed(io::Error::last_os_error()).into());
    }
    Ok(())
}

/// Writes a line of the result to standard output.
pub fn line(text: impl Display) -> Result {
    write_line(&printable(&text.to_string()))
}

/// Writes a value as one line of JSON to standard output.
pub fn json(value: &impl Serialize) -> Result {
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        // JSON leaves the control codes from DEL on as they are.
        if c.is_control() {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    write_line(&text)
}

/// Drops all later notes and warnings, which another process writes.
pub fn mute() {
    IS_MUTED.store(true, Ordering::Relaxed);
}

/// Writes a line of progress to standard error.
pub fn note(text: impl Display) {
    if !IS_MUTED.load(Ordering::Relaxed) {
        report(text);
    }
}

/// Writes an error to standard error.
pub fn error(text: impl Display) {
    report(format_args!("error: {text}"));
}

/// It is one write, so that the lines of several processes stay whole.
fn report(text: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", printable(&text.to_string())).as_bytes());
}

/// Writes a warning to standard error.
pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Writes a line to standard output as it is, for a reader that is no terminal.
pub fn write_line(text: &str) -> Result {
    let line = format!("{text}\n");
    let written = match RESULTS.get() {
        Some(mut results) => results.write_all(line.as_bytes()),
        None => io::stdout().write_all(line.as_bytes()),
    };
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Closed.into(),
        _ => format!("cannot write to standard output: {error}").into(),
    })
}
