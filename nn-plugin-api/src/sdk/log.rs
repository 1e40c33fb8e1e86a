//! The host's log.

use super::error::c_string;
use crate::abi::{self, NnHost};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Null, or a host's table that lasts as long as the process.
pub(super) static HOST: AtomicPtr<NnHost> = AtomicPtr::new(null_mut());

/// How much a log message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Level {
    /// Something failed.
    Error = abi::NN_LOG_ERROR,
    /// Something works worse than the user expects.
    Warn = abi::NN_LOG_WARN,
    /// A choice worth knowing, such as the device.
    Info = abi::NN_LOG_INFO,
    /// Detail for the plugin's author.
    Debug = abi::NN_LOG_DEBUG,
}

/// Writes to the host's log, from any thread.
pub fn log(level: Level, message: &str) {
    // SAFETY: `entry` stored a table that lasts, whose `log` takes a C string on any thread.
    unsafe {
        if let Some(host) = HOST.load(Ordering::Acquire).as_ref() {
            (host.log)(level as u32, c_string(message).as_ptr());
        }
    }
}
