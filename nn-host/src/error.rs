//! The one error type.

use nn_plugin_api::Op;
use std::fmt;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, axis or size does not fit.
    Shape,
    /// A dtype does not fit.
    DType,
    /// Another argument is wrong: a parameter, an index, an option, a missing operand, a tensor of
    /// another backend, or an output that cannot be written.
    Invalid,
    /// A pointwise program has a syntax or type error.
    Program,
    /// The backend has no kernel for the call, and strict mode or the lack of another backend
    /// rules out a fallback.
    Unsupported,
    /// Memory ran out, or reached its cap. The backend goes on working.
    OutOfMemory,
    /// The device is gone. Every later call on this backend fails too.
    DeviceLost,
    /// A plugin failed for a reason of its own.
    Plugin,
    /// No plugin has that name.
    NotFound,
    /// The plugin is sound, but has no such device here.
    Unavailable,
    /// The plugin's manifest or library cannot be used.
    Rejected,
    /// A file cannot be read or written, or does not hold what it should.
    File,
    /// A [graph](crate::graph) would no longer give what its calls give. Record it again.
    Stale,
}

/// A failure. Its text names the thing, the cause and, where there is one, the remedy.
#[derive(Clone, thiserror::Error)]
#[error("{}", self.0.message)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    op: Option<Op>,
    message: String,
}

impl Error {
    /// An error of this kind, for libraries that build on this one.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, op: None, message: message.into() }))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operation that was being called, if any.
    pub fn op(&self) -> Option<Op> {
        self.0.op
    }

    /// Puts an operation's name in front.
    #[cold]
    pub(crate) fn during(self, op: Op) -> Self {
        self.during_named(op, op.name())
    }

    /// The same where the operation can be a plugin's own, which has a name apart from `op`.
    #[cold]
    pub(crate) fn during_named(mut self, op: Op, name: &str) -> Self {
        if self.0.op != Some(op) {
            self.0.op = Some(op);
            self.0.message = format!("{name}: {}", self.0.message);
        }
        self
    }
}

/// Shows the text, so that `unwrap` and a `main` that returns the error are readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.message, self.0.kind)
    }
}

/// Keeps code that seldom runs out of its caller, which stays small enough to be inlined.
#[cold]
#[inline(never)]
pub(crate) fn rarely<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Makes an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($text:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($text)*))
    };
}

/// Returns an [`Error`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)*) => {
        if !bool::from($condition) {
            return Err($crate::error::rarely(|| $crate::error::error!($kind, $($text)*)));
        }
    };
}
pub(crate) use {ensure, error};

/// Text that is safe to show on a terminal: control codes and the marks that turn the direction
/// of writing are spelled out. Line breaks stay.
///
/// ```
/// assert_eq!(nn_host::printable("a\x1b[2J\n"), "a\\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> String {
    let is_bidi = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n') || is_bidi(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}
