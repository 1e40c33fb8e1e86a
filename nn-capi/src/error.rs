//! Results, each thread's last message, and the guard that keeps panics from reaching C.

use nn_host::{Error, ErrorKind, Result};
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `NnResult`.
pub(crate) type Status = i32;

pub(crate) const OK: Status = 0;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

fn status(kind: ErrorKind) -> Status {
    match kind {
        ErrorKind::Invalid | ErrorKind::File => -1,
        ErrorKind::Shape => -2,
        ErrorKind::DType => -3,
        ErrorKind::Program => -4,
        ErrorKind::Unsupported => -5,
        ErrorKind::OutOfMemory => -6,
        ErrorKind::DeviceLost => -7,
        ErrorKind::NotFound => -8,
        ErrorKind::Unavailable => -9,
        ErrorKind::Rejected => -10,
        ErrorKind::Stale => -12,
        _ => -11,
    }
}

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

#[cold]
pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

pub(crate) fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of the function with this name, and keeps the message of a failure or a panic.
pub(crate) fn guard(function: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        crate::log::start();
        body()
    }));
    let error = match outcome {
        Ok(Ok(())) => return OK,
        Ok(Err(error)) => error,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Error::new(ErrorKind::Plugin, format!("a fault in libnn: {text}"))
        }
    };
    let message = match error.op() {
        Some(_) => c_text(&error),
        None => c_text(format_args!("{function}: {error}")),
    };
    // A destructor at the end of a thread finds the place gone.
    let _ = MESSAGE.try_with(|last| last.replace(message));
    status(error.kind())
}

/// Frees a handle.
pub(crate) fn release<T>(function: &str, handle: Option<T>) {
    guard(function, || {
        drop(handle);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn nn_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
