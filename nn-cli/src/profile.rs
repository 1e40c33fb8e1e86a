//! `--profile` and `--trace`: a subscriber to the span that the host opens for each call.

use crate::files::{Destination, InUse, cannot_write};
use crate::{Result, output};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// A trace stops after this many calls, which make about 100 MB.
const MOST_TRACED: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Flags {
    /// At the end, print the time, calls and fallbacks of each operation
    #[arg(long)]
    profile: bool,
    /// Write each call to a trace file that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(Default)]
struct Total {
    time: Duration,
    calls: u64,
    fallbacks: u64,
}

struct Trace {
    path: PathBuf,
    file: BufWriter<Destination>,
    calls: u64,
    outcome: std::io::Result<()>,
}

struct Record {
    began: Instant,
    totals: Option<BTreeMap<String, Total>>,
    trace: Option<Trace>,
}

#[derive(Clone)]
pub struct Profile(Arc<Mutex<Record>>);

/// The field `op` of a span or an event.
#[derive(Default)]
struct Operation(String);

impl Visit for Operation {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "op" {
            self.0 = value.into();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl Profile {
    /// Nothing where neither was asked for, so that the host's spans stay off.
    pub fn start(args: &Flags, in_use: impl Fn() -> InUse) -> Result<Option<Self>> {
        let create = |path: &PathBuf| -> Result<Trace> {
            let file = BufWriter::new(in_use().open_another("--trace", path)?);
            Ok(Trace { path: path.clone(), file, calls: 0, outcome: Ok(()) })
        };
        let (totals, trace) =
            (args.profile.then(BTreeMap::new), args.trace.as_ref().map(create).transpose()?);
        let wanted = totals.is_some() || trace.is_some();
        Ok(wanted
            .then(|| Self(Arc::new(Mutex::new(Record { began: Instant::now(), totals, trace })))))
    }

    /// What it listens to.
    pub fn filter() -> Targets {
        Targets::new().with_targets([("nn::call", Level::TRACE), ("nn::fallback", Level::TRACE)])
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints the table, and closes the trace. A command that failed before its first call leaves
    /// an earlier trace as it was.
    pub fn finish(&self, has_failed: bool) -> Result {
        let mut record = self.record();
        if let Some(totals) = record.totals.take() {
            let mut rows: Vec<_> = totals.into_iter().collect();
            rows.sort_by_key(|(_, total)| std::cmp::Reverse(total.time));
            let all = rows
                .iter()
                .map(|(_, total)| total.time)
                .sum::<Duration>()
                .max(Duration::from_nanos(1));
            output::note(format_args!(
                "{:<22}{:>12}{:>7}{:>10}{:>11}",
                "operation", "time", "share", "calls", "fallbacks"
            ));
            for (name, Total { time, calls, fallbacks }) in rows {
                let share = 100.0 * time.div_duration_f64(all);
                output::note(format_args!(
                    "{name:<22}{time:>12.2?}{share:>6.1}%{calls:>10}{fallbacks:>11}"
                ));
            }
        }
        let Some(Trace { path, mut file, calls, outcome }) =
            record.trace.take().filter(|trace| trace.calls > 0 || !has_failed)
        else {
            return Ok(());
        };
        if calls > MOST_TRACED {
            output::warn(format_args!(
                "the trace has only the first {MOST_TRACED} of {calls} calls"
            ));
        }
        let end = if calls > 0 { "\n]" } else { "[]" };
        let closed = outcome.and_then(|()| writeln!(file, "{end}")).and_then(|()| file.flush());
        closed.map_err(|error| cannot_write(&path, error))
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Profile {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut operation = Operation::default();
        attributes.record(&mut operation);
        context.span(id).inspect(|span| span.extensions_mut().insert((operation, Instant::now())));
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut operation = Operation::default();
        event.record(&mut operation);
        if let Some(totals) = self.record().totals.as_mut().filter(|_| !operation.0.is_empty()) {
            totals.entry(operation.0).or_default().fallbacks += 1;
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let opened = context
            .span(&id)
            .and_then(|span| span.extensions_mut().remove::<(Operation, Instant)>());
        let Some((Operation(name), start)) = opened else { return };
        let (time, record) = (start.elapsed(), &mut *self.record());
        if let Some(trace) = &mut record.trace {
            trace.calls += 1;
            if trace.calls <= MOST_TRACED && trace.outcome.is_ok() {
                let [ts, dur] =
                    [start - record.began, time].map(|time| time.as_nanos() as f64 / 1e3);
                let slice =
                    json!({ "name": name, "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": dur });
                trace.outcome =
                    write!(trace.file, "{}\n{slice}", if trace.calls > 1 { "," } else { "[" });
            }
        }
        if let Some(totals) = &mut record.totals {
            let total = totals.entry(name).or_default();
            total.time += time;
            total.calls += 1;
        }
    }
}
