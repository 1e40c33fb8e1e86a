//! What `cpu`'s threads take from the system, as loom models it.

pub use loom::sync::atomic::{AtomicPtr, AtomicUsize};
pub use loom::sync::{Arc, Condvar, Mutex};
pub use loom::thread;

use loom::sync::MutexGuard;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// loom's, but a load sees only the latest value, with the ordering that it asks for. Every decision
/// on one is confirmed by an update, and the older values multiply the schedules beyond reach.
#[derive(Default)]
pub struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub fn load(&self, order: Ordering) -> u64 {
        self.0.compare_exchange(u64::MAX, 0, order, order).unwrap_err()
    }

    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        let mut old = self.load(failure);
        loop {
            match self.0.compare_exchange(old, change(old).ok_or(old)?, success, failure) {
                Ok(_) => return Ok(old),
                Err(latest) => old = latest,
            }
        }
    }
}

impl Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap()
}

pub fn this_thread() -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(thread::current().id()) as usize
}

/// A model has no clock, so whatever has happened did so long ago.
#[derive(Clone, Copy)]
pub struct Instant;

impl Instant {
    pub fn now() -> Self {
        Self
    }

    pub fn elapsed(self) -> Duration {
        Duration::MAX
    }
}

/// Likewise, any limit runs out after one look.
pub fn spin_until(done: impl Fn() -> bool, _: Duration) -> bool {
    done()
}

pub fn forks() -> usize {
    0
}
