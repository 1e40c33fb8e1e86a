//! What `workers.rs` takes from the system, as loom models it.

pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub use loom::sync::{Arc, Mutex};
pub use loom::thread;

use std::time::Duration;

/// Time does not pass in a model, so any limit runs out after one look.
pub fn spin_until(done: impl Fn() -> bool, limit: Duration) -> bool {
    while !done() {
        if limit < Duration::MAX {
            return false;
        }
        thread::yield_now();
    }
    true
}

pub fn forks() -> usize {
    0
}
