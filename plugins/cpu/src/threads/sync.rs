//! All that the workers take from the system. `tests/races` puts loom's model in its place.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub use std::sync::{Arc, Mutex};
pub use std::thread;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// Whether `done` came true in time. It yields now and then, for when threads outnumber cores.
pub fn spin_until(done: impl Fn() -> bool, limit: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        std::thread::yield_now();
    }
}

/// How many forks lie between the process that first started workers and this one.
pub fn forks() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    #[cfg(unix)]
    {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        extern "C" fn count() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // Threads that race here only make a fork count twice, where a `Once` could hang a child.
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only adds to a counter, and plugins are never unloaded.
            WATCHING.store(
                unsafe { libc::pthread_atfork(None, None, Some(count)) } == 0,
                Ordering::Release,
            );
        }
    }
    FORKS.load(Ordering::Relaxed)
}
