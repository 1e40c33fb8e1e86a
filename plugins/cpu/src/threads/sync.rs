//! All that the workers take from the system. `tests/races` puts loom's model in its place.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub use std::sync::{Arc, Condvar, Mutex};
pub use std::thread;
pub use std::time::Instant;

use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condition.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other live thread has. Unlike `thread::current`, it works as a thread ends.
pub fn this_thread() -> usize {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}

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

/// How many forks lie between the process that first made a crew and this one.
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
