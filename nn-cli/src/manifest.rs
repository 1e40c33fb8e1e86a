//! `nn manifest`: writes a plugin's manifest from its binary.

use crate::{Result, child, output};
use nn_host::discovery::Manifest;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's shared library. Save the output beside it as NAME.toml
    library: PathBuf,
    /// How long the library may take to load
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = child::seconds)]
    timeout: Duration,
    /// The output is TOML all the same
    #[arg(long, hide = true)]
    json: bool,
    #[arg(long, hide = true)]
    in_child: bool,
}

/// The manifest's text, and what the host passed over in the library.
type Answer = Result<(String, Vec<String>), String>;

pub fn run(args: &Args) -> Result {
    if args.in_child {
        let answer: Answer = match Manifest::of_library(&args.library) {
            Ok(manifest) => Ok((manifest.to_string(), manifest.ignored().into())),
            Err(error) => Err(error.to_string()),
        };
        return child::send(&answer);
    }
    let words = ["manifest".as_ref(), "--in-child".as_ref(), "--".as_ref(), args.library.as_path()];
    let answer: Answer = child::ask(words, args.timeout).map_err(|death| {
        format!("the library {} {}", args.library.display(), death.with_remedy())
    })?;
    let (text, ignored) = answer?;
    ignored.iter().for_each(output::warn);
    output::line(text.trim_end())
}
