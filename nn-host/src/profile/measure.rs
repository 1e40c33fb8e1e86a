//! Times one call for the running profiles.

use super::for_each_running;
use super::totals::{Clock, Measured};
use crate::Result;
use crate::context::Queue;
use crate::error::rarely;
use crate::watch::any_profile;
use std::time::{Duration, Instant};

impl Queue<'_> {
    /// Runs a call of the operation with this name, and adds it to the running profiles.
    #[inline]
    pub(crate) fn profiled(
        &self,
        name: &'static str,
        run: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if any_profile() { rarely(|| self.measure(name, run)) } else { run() }
    }

    fn measure(&self, name: &'static str, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut waits = false;
        if !self.backend.uses_host_memory() {
            for_each_running(|totals| waits |= totals.waits);
        }
        let has_clock = waits && self.start_clock()?;
        let fallbacks = self.state.tally.fallbacks();
        let start = Instant::now();
        let mut outcome = run();
        let mut measured = Measured { in_call: start.elapsed(), on_device: None };
        if waits {
            outcome = outcome.and(self.sync());
            measured.on_device = Some((Clock::Host, start.elapsed()));
        }
        if has_clock {
            let time = self.stop_clock();
            // The device's clock sees nothing of a fallback.
            if let (Ok(time), true) = (&time, self.state.tally.fallbacks() == fallbacks) {
                measured.on_device = Some((Clock::Device, *time));
            }
            outcome = outcome.and(time.map(drop));
        }
        for_each_running(|totals| totals.add(name, measured));
        outcome
    }

    /// Waits for earlier work, and says whether the device now times its kernels.
    fn start_clock(&self) -> Result<bool> {
        self.sync()?;
        let Ok(earlier) = self.drain_timings() else { return Ok(false) };
        self.state.timings.keep(earlier);
        Ok(self.state.is_timed.get() || self.enable_timing(true).is_ok())
    }

    /// The time of the kernels since then. A program that times them too still gets them.
    fn stop_clock(&self) -> Result<Duration> {
        let timings = self.drain_timings();
        let are_wanted = self.state.is_timed.get();
        if !are_wanted {
            self.enable_timing(false)?;
        }
        let timings = timings?;
        let time = timings.iter().map(|timing| Duration::from_nanos(timing.length)).sum();
        if are_wanted {
            self.state.timings.keep(timings);
        }
        Ok(time)
    }
}
