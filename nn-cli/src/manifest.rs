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

pub fn run(args: &Args) -> Result {
    if args.in_child {
        let manifest = Manifest::of_library(&args.library);
        return child::send(&manifest.map(|it| it.to_string()).map_err(|error| error.to_string()));
    }
    let words = ["manifest".as_ref(), "--in-child".as_ref(), "--".as_ref(), args.library.as_ref()];
    let answer: Result<String, String> = child::ask(&words, args.timeout)
        .map_err(|death| format!("the library {} {death}", args.library.display()))?;
    output::line(answer?.trim_end())
}
