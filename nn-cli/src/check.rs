//! `nn check`: the conformance kit. It runs in a child, so that a crash is a failure like another.

use crate::child::Death;
use crate::files::{InUse, cannot_write, decoded};
use crate::list::probe::ignored_in;
use crate::settings::Settings;
use crate::{Result, child, output};
use indicatif::{ProgressBar, ProgressStyle};
use nn_check::{Kit, Progress, Report, Row};
use nn_host::discovery::Candidate;
use nn_host::{DType, Op, Registry};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// A backend's name, NAME:DEVICE, or the path of a manifest
    backend: String,
    /// Print the counts and the details as JSON
    #[arg(long)]
    json: bool,
    /// Check only these operations
    #[arg(long, value_name = "OP,...", value_delimiter = ',', value_parser = operation)]
    only: Vec<String>,
    /// Check only these dtypes
    #[arg(long, value_name = "DTYPE,...", value_delimiter = ',', value_parser = dtype)]
    dtype: Vec<DType>,
    /// The case file for the plugin's own operations, in place of the one that its manifest names
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Leave out the larger cases
    #[arg(long)]
    small: bool,
    /// Draw other cases
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    settings: Settings,
    /// Write the cases that fail to this file, for `nn eval`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// How long one case may take
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = child::seconds)]
    timeout: Duration,
    #[arg(long, hide = true)]
    in_child: bool,
}

/// A name with a dot is that of an own operation, which only the plugin knows.
fn operation(name: &str) -> Result<String, &'static str> {
    let name = name.trim();
    let is_known = name.contains('.') || Op::kernels().any(|op| op.name() == name);
    let name = is_known.then(|| name.into());
    name.ok_or("no kernel has this name. Give one such as matmul or layer_norm_backward")
}

fn dtype(name: &str) -> Result<DType, &'static str> {
    DType::from_name(name.trim()).ok_or("no dtype has this name. Give one such as f32 or i64")
}

/// What the child tells the parent.
#[derive(Serialize, Deserialize)]
enum Message {
    /// What the host passed over in the plugin.
    Ignored(Vec<String>),
    Case(String),
    Row(Row),
    /// The end: nothing, or why the backend did not open.
    Done(Option<String>),
}

fn kit(args: &Args) -> Kit {
    let built_in = args.only.iter().filter_map(|name| Op::from_name(name));
    let own = args.only.iter().filter(|name| name.contains('.'));
    let kit = Kit::new().only(built_in).only_custom(own).dtypes(args.dtype.clone());
    kit.small(args.small).seed(args.seed).options(args.settings.options())
}

fn run_in_child(args: &Args) -> Result {
    child::send(&Message::Done(check(args).err().map(|error| error.to_string())))
}

fn read_cases(path: &Path, remedy: &str) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| decoded(file).read_to_end(&mut bytes)).map_err(|error| {
        format!("cannot read the case file {}: {error}{remedy}", path.display())
    })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn check(args: &Args) -> Result<Report> {
    let registry = Registry::discover();
    let source = registry.open_with(&args.backend, &args.settings.options())?.source().clone();
    let candidate = source.path().map(Candidate::from_manifest);
    if let Some(candidate) = &candidate {
        child::send(&Message::Ignored(ignored_in(candidate)))?;
    }
    let cases = match (&args.cases, candidate.and_then(|candidate| candidate.cases())) {
        (Some(file), _) => read_cases(file, "")?,
        (None, Some(file)) => read_cases(
            &file,
            ". The manifest's `cases` names it, from the manifest's folder: put it there, or give \
             --cases",
        )?,
        (None, None) => String::new(),
    };
    let report = kit(args).cases(cases).run_with(&registry, &args.backend, |progress| {
        let message = match progress {
            Progress::Case(name) => Message::Case(name.into()),
            Progress::Row(row) => Message::Row(row.clone()),
            _ => return,
        };
        if child::send(&message).is_err() {
            // The parent is gone, and nobody wants the rest.
            std::process::exit(1);
        }
    });
    Ok(report?)
}

/// Gives the report, and what the host passed over in the plugin.
fn supervise(args: &Args) -> (Report, Vec<String>) {
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let subcommand = words.iter().position(|word| word == "check").unwrap_or(0);
    words.insert(subcommand + 1, "--in-child".into());
    let style = ProgressStyle::with_template("{pos} cases in {elapsed}: {msg}");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_spinner()));
    let (mut report, mut step, mut end) = (Report::default(), "loading".to_string(), None);
    let mut ignored = Vec::new();
    let death = child::supervise(words, args.timeout, |message| match message {
        Message::Ignored(all) => ignored = all,
        Message::Case(name) => {
            bar.inc(1);
            bar.set_message(name.clone());
            step = name;
        }
        Message::Row(row) => report.rows.push(row),
        Message::Done(error) => (step, end) = ("closing".into(), Some(error)),
    });
    bar.finish_and_clear();
    let mut row = Row::new("process", None);
    match (end, death) {
        (Some(None), Ok(())) => return (report, ignored),
        (Some(Some(error)), _) => row.fail("loading", error, None),
        (_, death) => {
            let death = death.err();
            let what = death.as_ref().map_or("ended the process".into(), Death::to_string);
            let mut reason = format!("the backend {what}, so no later case ran");
            reason.extend(death.and_then(|it| it.outside_remedy()).map(|text| format!(". {text}")));
            row.fail(&step, reason, kit(args).case_line(&step));
        }
    }
    report.rows.push(row);
    (report, ignored)
}

pub fn run(args: &Args) -> Result {
    if args.in_child {
        return run_in_child(args);
    }
    let in_use = || InUse::common(&args.backend).and("the case file", &args.cases);
    let open = |path: &PathBuf| in_use().open_another("--save", path);
    let destination = args.save.as_ref().map(open).transpose()?;
    let (report, ignored) = supervise(args);
    let has_run = report.rows.iter().any(|row| row.dtype.is_some());
    let failures: Vec<_> = report.failures().collect();
    let name = |row: &Row| Some(format!("{} {}", row.subject, row.dtype?));
    let unchecked: Vec<_> = report.unchecked().filter_map(name).collect();
    if args.json {
        let row = |row: &Row| {
            json!({
                "subject": row.subject, "dtype": row.dtype.map(DType::name),
                "passed": row.passed, "failed": row.failures.len(), "unsupported": row.unsupported,
            })
        };
        output::json(&json!({
            "backend": args.backend, "seed": args.seed,
            "passed": report.passed(), "failed": failures.len(), "unsupported": report.unsupported(),
            "ignored": ignored, "unchecked": unchecked, "failures": failures, "rows": report.rows.iter().map(row).collect::<Vec<_>>(),
        }))?;
    } else if has_run {
        output::line(&report)?;
    }
    ignored.iter().for_each(output::warn);
    if !unchecked.is_empty() {
        output::warn(format_args!(
            "these own operations have no case with results, and were not checked: {}. Give a case \
             file with --cases, or as `cases` in the manifest.",
            unchecked.join(", ")
        ));
    }
    let lines = failures.iter().filter_map(|failure| failure.case.as_deref());
    let cases: String = lines.flat_map(|line| [line, "\n"]).collect();
    // A backend that did not even open leaves the cases of an earlier check alone.
    if let Some((path, mut destination)) = args.save.as_ref().zip(destination)
        && (has_run || !cases.is_empty())
    {
        let written = destination.write_all(cases.as_bytes()).and_then(|()| destination.flush());
        written.map_err(|error| cannot_write(path, error))?;
    }
    match failures[..] {
        [] if report.passed() > 0 => Ok(()),
        [] => Err(format!("nothing passed: {} has no kernel to check", args.backend).into()),
        [only] if only.case.is_none() => Err(format!("{}: {}", only.name, only.reason).into()),
        _ => Err(format!("{} failed. {}", args.backend, how_to_replay(args)).into()),
    }
}

fn how_to_replay(args: &Args) -> String {
    let file = args.save.as_ref().map_or("FILE".into(), |path| path.to_string_lossy());
    let eval = args.settings.command(&["eval", &file, "--backend", &args.backend]);
    match args.save {
        Some(_) => format!("`{eval}` replays the cases."),
        None => format!("`--save FILE` keeps the cases, and `{eval}` replays them."),
    }
}
