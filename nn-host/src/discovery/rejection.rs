//! Why a plugin cannot be used, and whether that is the plugin's fault.

use crate::ErrorKind;
use std::fmt;

const MORE_HANDLES: &str = "Close some files or raise `ulimit -n`, and try again.";
const MORE_MEMORY: &str = "Free some memory or raise `ulimit -v`, and try again.";
const NOT_MAPPED: &str = "Free some memory or raise `ulimit -v`. If the library's folder is \
    mounted noexec, move the plugin to another.";
const GIVE_ACCESS: &str = "Give this user access to that file, and to the folders above it.";

/// Why a plugin cannot be used. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// [`ErrorKind::Unavailable`] where the plugin is sound but has no device on this machine, or
    /// the process is short of memory or file handles, and otherwise [`ErrorKind::Rejected`].
    pub kind: ErrorKind,
    /// The cause, as a clause.
    pub reason: String,
    /// What to do about it, as a sentence.
    pub remedy: String,
}

impl Rejection {
    pub(super) fn rejected(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Rejected, reason.into(), remedy.into())
    }

    pub(super) fn unavailable(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, reason.into(), remedy.into())
    }

    /// A shortage or a missing permission can fail any step, and then that step's own remedy would
    /// not help.
    fn new(kind: ErrorKind, reason: String, remedy: String) -> Self {
        match shortage(&reason) {
            Some(remedy) => Self { kind: ErrorKind::Unavailable, reason, remedy: remedy.into() },
            None if is_denied(&reason) => Self { kind, reason, remedy: GIVE_ACCESS.into() },
            None => Self { kind, reason, remedy },
        }
    }

    /// Whether the machine has no device for the plugin, which is nothing to warn of.
    pub(super) fn is_lack_of_device(&self) -> bool {
        self.kind == ErrorKind::Unavailable && !self.is_shortage()
    }

    pub(super) fn is_shortage(&self) -> bool {
        shortage(&self.reason).is_some()
    }
}

/// The remedy, if a reason says that the process ran out of something. It goes by the words,
/// since the system's loader and plugins give no error number.
pub(super) fn shortage(reason: &str) -> Option<&'static str> {
    let signs = [
        ("too many open files", MORE_HANDLES),
        ("no file descriptors available", MORE_HANDLES),
        ("cannot allocate memory", MORE_MEMORY),
        ("out of memory", MORE_MEMORY),
        ("cannot map zero-fill pages", MORE_MEMORY),
        ("failed to map segment", NOT_MAPPED),
    ];
    let reason = reason.to_lowercase();
    signs.into_iter().find(|(sign, _)| reason.contains(sign)).map(|(_, remedy)| remedy)
}

fn is_denied(reason: &str) -> bool {
    reason.to_lowercase().contains("permission denied")
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.reason.trim_end_matches('.'), self.remedy)
    }
}

impl std::error::Error for Rejection {}
