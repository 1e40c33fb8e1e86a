//! `--profile` and `--trace`: the host's profile, and a subscriber to its span for each call.

use crate::files::{Destination, InUse, cannot_write};
use crate::{Result, output};
use serde_json::json;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// A trace stops after this many calls, which make about 100 MB.
const MOST_TRACED: u64 = 1_000_000;

#[derive(clap::Args, Default)]
pub struct Flags {
    /// At the end, print the time, calls and fallbacks of each operation
    #[arg(long)]
    profile: bool,
    /// Write each call to a trace file that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

struct Trace {
    path: PathBuf,
    file: BufWriter<Destination>,
    began: Instant,
    calls: u64,
    outcome: std::io::Result<()>,
}

/// What the flags ask for.
pub struct Profile {
    /// It prints itself when it is dropped.
    table: Option<nn_host::Profile>,
    tracer: Option<Tracer>,
}

/// The subscriber that writes the trace, until that is closed.
#[derive(Clone)]
pub struct Tracer(Arc<Mutex<Option<Trace>>>);

/// The field `op` of a span.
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
    pub fn start(args: &Flags, in_use: impl Fn() -> InUse) -> Result<Self> {
        let create = |path: &PathBuf| -> Result<Tracer> {
            let file = BufWriter::new(in_use().open_another("--trace", path)?);
            let trace = Trace {
                path: path.clone(),
                file,
                began: Instant::now(),
                calls: 0,
                outcome: Ok(()),
            };
            Ok(Tracer(Arc::new(Mutex::new(Some(trace)))))
        };
        let tracer = args.trace.as_ref().map(create).transpose()?;
        // Waiting for a GPU after each call would change what `bench` and the trace measure.
        Ok(Self { table: args.profile.then(nn_host::Profile::start_without_waiting), tracer })
    }

    /// Nothing where no trace was asked for, so that the host's spans stay off.
    pub fn tracer(&self) -> Option<Tracer> {
        self.tracer.clone()
    }

    /// Prints the table, and closes the trace. A command that failed before its first call leaves
    /// an earlier trace as it was.
    pub fn finish(self, has_failed: bool) -> Result {
        drop(self.table);
        let trace = self.tracer.and_then(|tracer| tracer.trace().take());
        let Some(Trace { path, mut file, calls, outcome, .. }) =
            trace.filter(|trace| trace.calls > 0 || !has_failed)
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

impl Tracer {
    /// What it listens to.
    pub fn filter() -> Targets {
        Targets::new().with_target("nn::call", Level::TRACE)
    }

    fn trace(&self) -> MutexGuard<'_, Option<Trace>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Tracer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut operation = Operation::default();
        attributes.record(&mut operation);
        context.span(id).inspect(|span| span.extensions_mut().insert((operation, Instant::now())));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let opened = context
            .span(&id)
            .and_then(|span| span.extensions_mut().remove::<(Operation, Instant)>());
        let Some((Operation(name), start)) = opened else { return };
        let time = start.elapsed();
        if let Some(trace) = &mut *self.trace() {
            trace.calls += 1;
            if trace.calls <= MOST_TRACED && trace.outcome.is_ok() {
                let [ts, dur] =
                    [start - trace.began, time].map(|time| time.as_nanos() as f64 / 1e3);
                let slice =
                    json!({ "name": name, "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": dur });
                trace.outcome =
                    write!(trace.file, "{}\n{slice}", if trace.calls > 1 { "," } else { "[" });
            }
        }
    }
}
