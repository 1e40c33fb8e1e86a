//! The method: warm up, time runs of iterations with one wait each, and take the median.

use nn_host::{Backend, Result};
use serde::Serialize;
use std::time::{Duration, Instant};

/// The time and the counts of one iteration, once warm.
#[derive(Clone, Copy, Serialize)]
pub struct Measurement {
    pub seconds: f64,
    pub fallbacks: f64,
    pub allocations: f64,
    pub dispatches: f64,
    pub readbacks: f64,
    /// The most bytes in use, the workload's data and state included.
    pub peak: u64,
    /// How many were timed.
    pub iterations: u64,
}

pub fn measure(
    backend: &Backend,
    budget: Duration,
    iteration: &mut dyn FnMut() -> Result<()>,
) -> Result<Measurement> {
    let mut run = |count: u64| {
        let start = Instant::now();
        (0..count).try_for_each(|_| iteration())?;
        backend.sync().map(|()| start.elapsed())
    };
    // A run must dwarf the clock's own cost, and on a device the wait at its end.
    let shortest = Duration::from_micros(if backend.uses_host_memory() { 100 } else { 20_000 });
    run(1)?;
    let (warming, mut count) = (Instant::now(), 1);
    loop {
        if run(count)? < shortest {
            count *= 2;
        } else if warming.elapsed() >= budget / 5 {
            break;
        }
    }

    backend.reset_peak_memory();
    let (before, start, mut times) = (backend.counters(), Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < budget {
        times.push(run(count)?);
    }
    let (after, iterations) = (backend.counters(), count * times.len() as u64);
    times.sort();
    let each = |after: u64, before: u64| after.saturating_sub(before) as f64 / iterations as f64;
    Ok(Measurement {
        seconds: times[times.len() / 2].as_secs_f64() / count as f64,
        fallbacks: each(after.fallbacks, before.fallbacks),
        allocations: each(after.allocations, before.allocations),
        dispatches: each(after.dispatches, before.dispatches),
        readbacks: each(after.readbacks, before.readbacks),
        peak: backend.memory().peak,
        iterations,
    })
}
