//! What a profile has measured, and its table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// What a [`Profile`](super::Profile) has seen of one operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The operation's name.
    pub operation: &'static str,
    /// The time of all its calls.
    pub time: Duration,
    /// The part of `time` that a device's timestamps gave. The rest is by the host's clock.
    pub device_time: Duration,
    /// How often it was called. The kernels of a composition are one call.
    pub calls: u64,
    /// How often another backend computed it, as a call or as a part of one.
    pub fallbacks: u64,
}

/// How long one call took.
#[derive(Clone, Copy)]
pub(super) struct Measured {
    /// Until it returned.
    pub in_call: Duration,
    /// On a device that was waited for.
    pub on_device: Option<(Clock, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clock {
    Device,
    /// From the start of the call to the end of the wait.
    Host,
}

#[derive(Clone)]
pub(super) struct Totals {
    /// Whether it wants each call on a device to be waited for.
    pub waits: bool,
    rows: BTreeMap<&'static str, ProfileRow>,
    has_device_clock: bool,
    has_host_clock: bool,
}

impl Totals {
    pub fn new(waits: bool) -> Self {
        Self { waits, rows: BTreeMap::new(), has_device_clock: false, has_host_clock: false }
    }

    pub fn row(&mut self, operation: &'static str) -> &mut ProfileRow {
        self.rows.entry(operation).or_insert(ProfileRow { operation, ..ProfileRow::default() })
    }

    pub fn add(&mut self, operation: &'static str, measured: Measured) {
        let on_device = measured.on_device.filter(|_| self.waits);
        let clock = on_device.map(|(clock, _)| clock);
        let time = on_device.map_or(measured.in_call, |(_, time)| time);
        self.has_device_clock |= clock == Some(Clock::Device);
        self.has_host_clock |= clock == Some(Clock::Host);
        let row = self.row(operation);
        row.calls += 1;
        row.time += time;
        if clock == Some(Clock::Device) {
            row.device_time += time;
        }
    }

    pub fn rows(&self) -> Vec<ProfileRow> {
        let mut rows = Vec::from_iter(self.rows.values().copied());
        rows.sort_by_key(|row| Reverse(row.time));
        rows
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let all = rows.iter().map(|row| row.time).sum::<Duration>().max(Duration::from_nanos(1));
        write!(
            f,
            "{:<22}{:>12}{:>7}{:>10}{:>11}",
            "operation", "time", "share", "calls", "fallbacks"
        )?;
        for ProfileRow { operation, time, calls, fallbacks, .. } in rows {
            let share = 100.0 * time.div_duration_f64(all);
            write!(f, "\n{operation:<22}{time:>12.2?}{share:>6.1}%{calls:>10}{fallbacks:>11}")?;
        }
        if self.has_device_clock {
            f.write_str("\nA device's kernels were timed by its own clock.")?;
        }
        if self.has_host_clock {
            f.write_str(
                "\nCalls that fell back, or whose device has no timestamps, show the host's time \
                 until they had run.",
            )?;
        }
        Ok(())
    }
}
