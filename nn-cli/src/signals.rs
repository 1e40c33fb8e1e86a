//! Putting off Ctrl-C until a file is written.

use libc::c_int;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, ptr};

/// The signals that ask a program to end.
const REQUESTS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// A bit for each signal that has come, by its number.
static PENDING: AtomicU32 = AtomicU32::new(0);

extern "C" fn remember(signal: c_int) {
    PENDING.fetch_or(1 << signal, Ordering::SeqCst);
}

/// Does `work`, and only then acts on a request to end that came meanwhile. Blocking the signals
/// would not do, since any of a backend's threads could take them.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = remember as extern "C" fn(c_int) as usize;
    action.sa_flags = libc::SA_RESTART;
    let earlier = REQUESTS.map(|signal| {
        let mut earlier = action;
        // SAFETY: both pointers are valid, and the handler only sets a bit of an atomic.
        unsafe { libc::sigaction(signal, &action, &mut earlier) };
        earlier
    });
    let result = work();
    for (signal, earlier) in REQUESTS.into_iter().zip(&earlier) {
        // SAFETY: this puts back the action that the system gave.
        unsafe { libc::sigaction(signal, earlier, ptr::null_mut()) };
        if PENDING.fetch_and(!(1 << signal), Ordering::SeqCst) & (1 << signal) != 0 {
            // SAFETY: it only does what the signal would have done before.
            unsafe { libc::raise(signal) };
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_arrives_once_and_after_the_work() {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        extern "C" fn count(_: c_int) {
            COUNT.fetch_add(1, Ordering::SeqCst);
        }
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::signal(libc::SIGHUP, count as extern "C" fn(c_int) as usize) };
        let during = deferred(|| {
            // SAFETY: the signal has a handler.
            unsafe { libc::raise(libc::SIGHUP) };
            COUNT.load(Ordering::SeqCst)
        });
        deferred(|| ());
        assert_eq!([during, COUNT.load(Ordering::SeqCst)], [0, 1]);
    }
}
