//! All that the program writes. No control code gets through, and a closed pipe is no panic.

use crate::Result;
use nn_host::printable;
use serde::Serialize;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

/// The reader of standard output has gone, as `head` does. It needs no message.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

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

/// Writes a line of progress, a warning or an error to standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

fn write_line(text: &str) -> Result {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Closed.into(),
        _ => format!("cannot write to standard output: {error}").into(),
    })
}
