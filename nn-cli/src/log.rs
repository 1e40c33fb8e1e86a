//! The log on standard error, which `NN_LOG` controls.

use crate::profile::Tracer;
use crate::{Result, output};
use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

/// How many warnings are kept to compare later ones with.
const MOST_REMEMBERED: usize = 1000;

/// Standard error, less the lines that it has had already. A command may open its backend several
/// times, and each time the backend warns of the same things.
#[derive(Default)]
struct NewLines(Mutex<HashSet<Vec<u8>>>);

impl Write for &NewLines {
    /// The subscriber writes each event in one piece.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !seen.contains(line) {
            io::stderr().write_all(line)?;
            if seen.len() < MOST_REMEMBERED {
                seen.insert(line.into());
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A word that is no level would count as a target, and silence all the others.
fn filter(text: &str) -> Result<Targets> {
    let filter: Targets = text.parse()?;
    if let Some((word, _)) = filter.iter().find(|(target, _)| !target.starts_with("nn")) {
        let levels = "off, error, warn, info, debug or trace";
        return Err(format!("{word:?} is neither one of nn's targets nor {levels}").into());
    }
    let level = filter.default_level().unwrap_or(LevelFilter::WARN);
    Ok(filter.with_default(level))
}

pub fn start(tracer: Option<Tracer>) {
    let default = || Targets::new().with_default(LevelFilter::WARN);
    let filter = match std::env::var("NN_LOG").unwrap_or_default().trim() {
        "" => default(),
        text => filter(text).unwrap_or_else(|error| {
            output::warn(format_args!("NN_LOG is ignored: {error}"));
            default()
        }),
    };
    let writer = Arc::new(NewLines::default()).with_max_level(Level::WARN).or_else(io::stderr);
    let lines = tracing_subscriber::fmt::layer().without_time().with_writer(writer);
    let tracer = tracer.map(|tracer| tracer.with_filter(Tracer::filter()));
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(tracer).init();
}
