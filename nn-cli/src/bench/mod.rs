//! `nn bench`: times a backend through the public API, as a user's program would call it.

mod data;
mod limits;
mod operations;
mod steps;
mod timing;
mod workloads;

use crate::files::InUse;
use crate::graph::GraphFile;
use crate::settings::Settings;
use crate::{Result, output};
use limits::Limits;
use nn_host::{DeviceKind, Registry};
use serde::Serialize;
use std::path::PathBuf;
use std::time::Duration;
use timing::Measurement;
use workloads::{Amount, Sizes};

#[derive(clap::Args)]
#[command(after_help = format!("Workloads:\n  {}", workloads::NAMES.join("\n  ")))]
pub struct Args {
    /// How the workloads' names begin, or any matmul/MxKxN [default: all]
    #[arg(value_name = "PREFIX", value_parser = workloads::prefix)]
    prefixes: Vec<String>,
    /// A backend's name, NAME:DEVICE, a manifest's path, `gpu` or `auto`
    #[arg(long, value_name = "B", default_value = "auto")]
    backend: String,
    #[command(flatten)]
    settings: Settings,
    /// How long to time each workload, after warming it up
    #[arg(long, value_name = "S", default_value = "1", value_parser = duration)]
    seconds: Duration,
    /// Another batch for conv, step and replay, and another number of rows for memory
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// Other output channels for conv, columns for memory, and width for step and replay
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    channels: Option<u32>,
    #[arg(long, value_name = "FILE", help = crate::graph::HELP)]
    graph: Option<PathBuf>,
    /// Print a line of JSON for each workload
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn files(&self) -> InUse {
        InUse::common(&self.backend).and("the file of --graph", &self.graph)
    }

    pub fn open_graph(&self) -> Result<Option<GraphFile>> {
        let is_replay = |name: &String| name.starts_with("replay/");
        if self.graph.is_some() && !workloads::select(&self.prefixes, false).iter().any(is_replay) {
            return Err(
                "--graph: only the replay/ workloads have a graph. Ask for one of those.".into()
            );
        }
        GraphFile::open(self.graph.as_deref(), || InUse::common(&self.backend))
    }
}

fn duration(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    #[serde(flatten)]
    measurement: Measurement,
    #[serde(flatten)]
    amount: Option<Amount>,
}

pub fn run(args: &Args, mut graph: Option<GraphFile>) -> Result {
    let backend = Registry::discover().open_with(&args.backend, &args.settings.options())?;
    let device = backend.device();
    let is_gpu = !matches!(device.kind, DeviceKind::Cpu | DeviceKind::SoftwareGpu);
    let [batch, channels] = [args.batch, args.channels].map(|size| size.map(|size| size as usize));
    let mut limits = None;
    if !args.json {
        let Limits { flops, bytes } =
            *limits.insert(Limits::measure(&backend, args.settings.get("threads")));
        let show =
            |rate: Option<f64>| rate.map_or("unknown".into(), |rate| format!("{:.1}", rate / 1e9));
        output::line(format_args!(
            "backend {} on {}, from {}\nlimits: FMA {} GFLOP/s, copy {} GB/s\n\n\
             {:28}{:>10}{:>17}{:>10}{:>12}{:>13}{:>11}{:>11}",
            backend.name(),
            device.name,
            backend.source(),
            show(flops),
            show(bytes),
            "workload",
            "time",
            "rate",
            "of limit",
            "dispatches",
            "allocations",
            "readbacks",
            "fallbacks",
        ))?;
    }
    let mut failures = 0;
    for name in &workloads::select(&args.prefixes, is_gpu) {
        let mut measure = || {
            let mut workload = workloads::build(name, &backend, Sizes { batch, channels })?;
            let measurement = timing::measure(&backend, args.seconds, &mut workload.iteration)?;
            if let Some((file, replay)) = graph.as_mut().zip(workload.replay) {
                replay.borrow_mut().set_timing(true);
                (workload.iteration)()?;
                file.add(name, &replay.borrow())?;
            }
            Result::<Line>::Ok(Line { name, measurement, amount: workload.amount })
        };
        match (measure(), &limits) {
            (Ok(line), Some(limits)) => output::line(row(&line, limits))?,
            (Ok(line), None) => output::json(&line)?,
            (Err(error), _) => {
                output::note(format_args!("error: {name}: {error}"));
                failures += 1;
            }
        }
        backend.trim();
    }
    if failures == 0 { Ok(()) } else { Err(format!("{failures} of the workloads failed").into()) }
}

fn row(Line { name, measurement, amount }: &Line, limits: &Limits) -> String {
    let Measurement { seconds, fallbacks, allocations, dispatches, readbacks, .. } = *measurement;
    let time = match seconds {
        ..1e-6 => format!("{:.0} ns", seconds * 1e9),
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s "),
    };
    let (mut rate, mut share) = (String::new(), String::new());
    if let Some(amount) = *amount {
        let (count, unit, limit) = match amount {
            Amount::Flops(count) => (count, "GFLOP/s", limits.flops),
            Amount::Bytes(count) => (count, "GB/s", limits.bytes),
        };
        rate = format!("{:.1} {unit:7}", count / seconds / 1e9);
        share.extend(limit.map(|limit| format!("{:.0}%", 100.0 * count / seconds / limit)));
    }
    let [a, b, c, d] =
        [dispatches, allocations, readbacks, fallbacks].map(|count| (count * 100.0).ceil() / 100.0);
    format!("{name:28}{time:>10}{rate:>17}{share:>10}{a:>12}{b:>13}{c:>11}{d:>11}")
}
