//! `nn manifest`: writes a plugin's manifest from its binary.

use crate::{Result, child, output};
use nn_host::discovery::Manifest;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's shared library. Save the output beside it as NAME.toml
    library: PathBuf,
    /// Name this case file for `nn check`, relative to the manifest
    #[arg(long, value_name = "FILE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cases: Option<String>,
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

fn write(mut manifest: Manifest, cases: Option<&str>) -> Answer {
    if cases.is_some() && manifest.custom.is_empty() {
        let reason = "--cases is for a plugin's own operations, and this one has none.";
        return Err([&[reason.into()], manifest.ignored()].concat().join("\n"));
    }
    manifest.cases = cases.map(PathBuf::from);
    Ok((manifest.to_string(), manifest.ignored().into()))
}

pub fn run(args: &Args) -> Result {
    if args.in_child {
        let answer: Answer = match Manifest::of_library(&args.library) {
            Ok(manifest) => write(manifest, args.cases.as_deref()),
            Err(error) => Err(error.to_string()),
        };
        return child::send(&answer);
    }
    let mut words: Vec<OsString> = vec!["manifest".into(), "--in-child".into()];
    words.extend(args.cases.iter().map(|file| format!("--cases={file}").into()));
    words.extend(["--".into(), args.library.clone().into()]);
    let answer: Answer = child::ask(words, args.timeout).map_err(|death| {
        format!("the library {} {}", args.library.display(), death.with_remedy())
    })?;
    let (text, ignored) = answer?;
    ignored.iter().for_each(output::warn);
    output::line(text.trim_end())
}
