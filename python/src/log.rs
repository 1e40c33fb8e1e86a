//! The host's and the plugins' messages, for Python's `logging`.
//!
//! They wait in a list until a call has returned. A handler is the user's code, which must not run
//! while a backend is locked. The module has its own copy of `tracing`, which nobody else sees.

use pyo3::prelude::*;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

static WAITING: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
/// Spares each call that lock.
static IS_ANY_WAITING: AtomicBool = AtomicBool::new(false);

pub fn start() {
    let _ = tracing::subscriber::set_global_default(Keep);
}

/// Gives the waiting messages to the logger `nn_host`.
#[inline]
pub fn deliver(py: Python) -> PyResult<()> {
    if !IS_ANY_WAITING.load(Relaxed) {
        return Ok(());
    }
    IS_ANY_WAITING.store(false, Relaxed);
    let messages = std::mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner));
    let logger = py.import("logging")?.call_method1("getLogger", ("nn_host",))?;
    for (level, text) in messages {
        let method = match level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        logger.call_method1(method, (text,))?;
    }
    Ok(())
}

/// Keeps events, down to the level at which calls start to cost more.
struct Keep;

impl Subscriber for Keep {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(text, "{value:?}"));
        WAITING
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((*event.metadata().level(), text));
        IS_ANY_WAITING.store(true, Relaxed);
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
