//! Sends the host's and the plugins' messages to a C function, or to standard error.
//!
//! libnn has its own copy of `tracing`, so the global subscriber here is seen by nobody else.

use crate::error::{Status, c_text, guard, invalid};
use std::ffi::{c_char, c_void};
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, Once, PoisonError};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

type Function = extern "C" fn(user: *mut c_void, level: i32, message: *const c_char);

/// By their `NN_LOG_` numbers.
const LEVELS: [&str; 5] = ["off", "error", "warn", "info", "debug"];

static LEVEL: AtomicI32 = AtomicI32::new(2);
/// The function, and the address that it takes. The lock makes its calls take turns.
static SINK: Mutex<Option<(Function, usize)>> = Mutex::new(None);

fn number(level: &Level) -> i32 {
    match *level {
        Level::ERROR => 1,
        Level::WARN => 2,
        Level::INFO => 3,
        _ => 4,
    }
}

pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let wanted = std::env::var("NN_LOG").unwrap_or_default().to_lowercase();
        let wanted = if wanted.trim() == "trace" { "debug" } else { wanted.trim() };
        if let Some(level) = LEVELS.iter().position(|&name| name == wanted) {
            LEVEL.store(level as i32, Relaxed);
        }
        let _ = tracing::subscriber::set_global_default(Forward);
    });
}

#[unsafe(no_mangle)]
extern "C" fn nn_set_log(function: Option<Function>, user: *mut c_void, level: i32) -> Status {
    guard("nn_set_log", || {
        if !(0..LEVELS.len() as i32).contains(&level) {
            return Err(invalid(format!("{level} is not 0 or an NN_LOG_ level")));
        }
        let mut sink = SINK.lock().unwrap_or_else(PoisonError::into_inner);
        *sink = function.map(|function| (function, user.expose_provenance()));
        LEVEL.store(level, Relaxed);
        tracing::callsite::rebuild_interest_cache();
        Ok(())
    })
}

/// Passes events on, and ignores spans.
struct Forward;

impl Subscriber for Forward {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.enabled(metadata) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && number(metadata.level()) <= LEVEL.load(Relaxed)
    }

    /// Without this, every call of an operation would go the way that opens a span.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(if LEVEL.load(Relaxed) < 4 { LevelFilter::INFO } else { LevelFilter::TRACE })
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?} "),
                name => write!(text, "{name}={value:?} "),
            };
        });
        let (text, level) = (text.trim_end(), number(event.metadata().level()));
        match *SINK.lock().unwrap_or_else(PoisonError::into_inner) {
            _ if !self.enabled(event.metadata()) => {}
            Some((function, user)) => {
                function(std::ptr::with_exposed_provenance_mut(user), level, c_text(text).as_ptr())
            }
            None => _ = writeln!(std::io::stderr(), "nn: {}: {text}", LEVELS[level as usize]),
        }
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
