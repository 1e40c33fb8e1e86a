//! A plugin's errors, and the boundary that no panic crosses.

use crate::abi::{self, NnError, NnStatus};
use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The result of a plugin's function.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A status and a message. The host adds the operation's name to a kernel's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(NnStatus, String)>);

impl Error {
    #[cold]
    fn new(status: NnStatus, message: impl Into<String>) -> Self {
        Self(Box::new((status, message.into())))
    }

    /// The kernel does not serve this call and wrote nothing. The host computes it another way.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(abi::NN_UNSUPPORTED, message)
    }

    /// Memory ran out and nothing was written.
    pub fn out_of_memory(message: impl Into<String>) -> Self {
        Self::new(abi::NN_OUT_OF_MEMORY, message)
    }

    /// The caller's fault, such as an index out of range or a bad option.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(abi::NN_INVALID, message)
    }

    /// The device is gone for good.
    pub fn device_lost(message: impl Into<String>) -> Self {
        Self::new(abi::NN_DEVICE_LOST, message)
    }

    /// Any other failure.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(abi::NN_INTERNAL, message)
    }

    /// The same failure, with the name of the operation that it struck.
    #[cold]
    pub(super) fn during(self, operation: &str) -> Self {
        Self::new(self.0.0, format!("{operation}: {self}"))
    }

    /// Its status in the ABI.
    pub fn status(&self) -> NnStatus {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs `body`, and turns a panic into an error.
#[inline]
pub(super) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let error = Error::internal(format!("the plugin panicked: {text}"));
        // A payload's destructor can panic in turn.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
        Err(error)
    })
}

/// Runs `body`, and reports its error or panic to the host.
///
/// # Safety
/// `sink` is null, or the error sink of the call that is running on this thread.
#[inline]
pub(super) unsafe fn report(sink: *const NnError, body: impl FnOnce() -> Result<()>) -> NnStatus {
    let Err(error) = contain(body) else { return abi::NN_OK };
    // SAFETY: the sink is valid during this call, and copies the message before it returns.
    unsafe {
        if let Some(sink) = sink.as_ref() {
            (sink.set)(sink.sink, c_string(&error.0.1).as_ptr());
        }
    }
    error.status()
}
