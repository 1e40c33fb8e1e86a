//! `nn eval`: runs a case file, and prints a line for each case.

use crate::files::{InUse, decoded};
use crate::settings::Settings;
use crate::{Result, output};
use nn_host::Registry;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The cases, one JSON object a line, or - for standard input
    file: PathBuf,
    /// A backend's name, NAME:DEVICE, or the path of a manifest
    #[arg(long, default_value = "auto")]
    backend: String,
    #[command(flatten)]
    settings: Settings,
    /// The output is JSON Lines all the same
    #[arg(long, hide = true)]
    json: bool,
}

impl Args {
    pub fn files(&self) -> InUse {
        let cases = if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file };
        InUse::common(&self.backend).and("the case file", [cases])
    }
}

pub fn run(args: &Args) -> Result {
    let unreadable = |error| format!("cannot read {}: {error}", args.file.display());
    let source: Box<dyn Read> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&args.file).map_err(unreadable)?),
    };
    let text = decoded(source);
    let backend = Registry::discover().open_with(&args.backend, &args.settings.options())?;
    for (index, line) in BufReader::new(text).split(b'\n').enumerate() {
        let line = line.map_err(unreadable)?;
        // Files that were joined with `cat` have a byte-order mark at each seam.
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            output::line(nn_check::eval_line(&backend, line, index + 1))?;
        }
    }
    Ok(())
}
