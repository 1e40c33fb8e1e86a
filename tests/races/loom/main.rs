//! Models of `cpu`'s workers and of the host's locks, which run the product's own source. loom
//! tries each order of their threads, and each value that the memory orderings let a load see.

mod host;
mod pool;
mod sync;

#[allow(dead_code, reason = "the host's own tests use the rest")]
#[path = "../../../nn-host/tests/host/mocks/queued.rs"]
mod queued;
#[path = "../../../plugins/cpu/src/threads/team.rs"]
mod team;
#[path = "../../../plugins/cpu/src/threads/workers.rs"]
mod workers;

use loom::cell::UnsafeCell;
use loom::thread::{Builder, JoinHandle};
use std::sync::Arc;

/// Runs `body` in every schedule that interrupts a running thread at most `preemptions` times.
fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    let body = Arc::new(body);
    builder.check(move || {
        let body = body.clone();
        spawn(move || body()).join().unwrap();
    });
}

/// loom's usual stack is too small for a call of the host, or for a panic.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

/// Stands for a tensor's memory. Two uses fail the model if one writes and nothing orders them.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and panics before a use that would be a race.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> usize {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    fn add(&self, amount: usize) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value += amount });
    }
}
