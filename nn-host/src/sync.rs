//! The locks and atomics of a context and its memory. `.ci/races` models them with loom.

#[cfg(loom)]
use loom::sync;
#[cfg(not(loom))]
use std::sync;

pub(crate) use sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use sync::{Mutex, MutexGuard};
