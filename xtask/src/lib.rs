//! What `cargo xtask` and the tests share: building the product, laying out its tree, and
//! finding the system's tools.

pub mod build;
pub mod needs;
pub mod python;
pub mod tree;

use std::path::Path;
use std::process::{Command, Stdio};

/// A result whose error is a message for the user.
pub type Result<T = ()> = std::result::Result<T, String>;

/// The root of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Runs a command to its end, and gives its standard output unless that was redirected.
///
/// # Errors
/// It cannot start, or it fails.
pub fn capture(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    match output {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("`{line}` failed ({})", output.status)),
        Err(error) => Err(format!("`{line}` cannot start: {error}")),
    }
}

/// Runs a command to its end, with its output on ours.
///
/// # Errors
/// It cannot start, or it fails.
pub fn run(command: &mut Command) -> Result {
    capture(command.stdout(Stdio::inherit())).map(drop)
}
