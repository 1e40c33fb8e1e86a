//! `nn check`: the conformance kit. It runs in a child, so that a crash is a failure like another.

use crate::child::Death;
use crate::files::{InUse, cannot_write};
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
use std::io::Write;
use std::path::PathBuf;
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
    only: Vec<Op>,
    /// Check only these dtypes
    #[arg(long, value_name = "DTYPE,...", value_delimiter = ',', value_parser = dtype)]
    dtype: Vec<DType>,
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

fn operation(name: &str) -> Result<Op, &'static str> {
    let op = Op::kernels().find(|op| op.name() == name.trim());
    op.ok_or("no kernel has this name. Give one such as matmul or layer_norm_backward")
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
    let kit = Kit::new().only(args.only.clone()).dtypes(args.dtype.clone());
    kit.small(args.small).seed(args.seed).options(args.settings.options())
}

fn run_in_child(args: &Args) -> Result {
    child::send(&Message::Done(check(args).err().map(|error| error.to_string())))
}

fn check(args: &Args) -> Result<Report> {
    let registry = Registry::discover();
    let source = registry.open_with(&args.backend, &args.settings.options())?.source().clone();
    if let Some(manifest) = source.path() {
        child::send(&Message::Ignored(ignored_in(&Candidate::from_manifest(manifest))))?;
    }
    let report = kit(args).run_with(&registry, &args.backend, |progress| {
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
    let open = |path: &PathBuf| InUse::common(&args.backend).open_another("--save", path);
    let destination = args.save.as_ref().map(open).transpose()?;
    let (report, ignored) = supervise(args);
    let has_run = report.rows.iter().any(|row| row.dtype.is_some());
    let failures: Vec<_> = report.failures().collect();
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
            "ignored": ignored, "failures": failures, "rows": report.rows.iter().map(row).collect::<Vec<_>>(),
        }))?;
    } else if has_run {
        output::line(&report)?;
    }
    ignored.iter().for_each(output::warn);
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
