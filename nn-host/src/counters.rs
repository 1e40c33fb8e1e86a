//! What a backend has done: its counters, and the timings of its device.

use crate::context::Queue;
use crate::error::error;
use crate::table::text;
use crate::{Backend, Error, Op, Result, Timing};
use nn_plugin_api::abi::{NnCounterList, NnCounters, NnTimestamps, NnTimingList, Void, names};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_char;

/// What a backend has done since it was opened. Subtract two readings to see one stretch of work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls that the plugin's own kernels served.
    pub kernels: u64,
    /// Calls that were put together from other kernels on the same device.
    pub composed: u64,
    /// Calls that another backend computed.
    pub fallbacks: u64,
    /// Kernels launched on the device, where the plugin counts them, and otherwise `kernels`.
    pub dispatches: u64,
    /// Requests for memory that the pool could not serve.
    pub allocations: u64,
    /// Copies from a tensor to the host's own memory.
    pub readbacks: u64,
    /// Copies the other way.
    pub uploads: u64,
    /// Lists of a graph's calls that the plugin ran all at once.
    pub lists: u64,
    /// The first three counts for each operation that has been called.
    pub operations: BTreeMap<Op, OpCounters>,
    /// The calls of each of the plugin's own operations. `operations` has their sum, under
    /// [`Op::Custom`].
    pub custom: BTreeMap<String, u64>,
    /// The plugin's own counters.
    pub plugin: BTreeMap<String, u64>,
}

/// How the calls of one operation were served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpCounters {
    /// By the plugin's own kernel.
    pub kernels: u64,
    /// By other kernels on the same device.
    pub composed: u64,
    /// By another backend.
    pub fallbacks: u64,
}

/// The counts as they are kept, under the context's lock.
pub(crate) struct Tally {
    /// By the operation's number.
    operations: Vec<OpTally>,
    pub custom: RefCell<BTreeMap<&'static str, u64>>,
    pub readbacks: Count,
    pub uploads: Count,
    pub lists: Count,
    pub packing_fault: Cell<Option<Error>>,
}

#[derive(Clone, Default)]
pub(crate) struct OpTally {
    pub kernels: Count,
    pub composed: Count,
    pub fallbacks: Count,
}

#[derive(Clone, Default)]
pub(crate) struct Count(Cell<u64>);

impl Count {
    /// Adds one, and gives the count before.
    #[inline]
    pub fn add(&self) -> u64 {
        self.0.replace(self.0.get() + 1)
    }
}

impl Default for Tally {
    fn default() -> Self {
        let (custom, readbacks, uploads, lists, packing_fault) = Default::default();
        let operations = vec![OpTally::default(); crate::table::op_slots()];
        Self { operations, custom, readbacks, uploads, lists, packing_fault }
    }
}

impl Tally {
    #[inline]
    pub fn of(&self, op: Op) -> &OpTally {
        &self.operations[op.code() as usize]
    }

    pub fn fallbacks(&self) -> u64 {
        self.operations.iter().map(|tally| tally.fallbacks.0.get()).sum()
    }
}

/// The most timings that are kept for a program that never takes them.
const MOST_TIMINGS: usize = 1 << 20;

/// Timings that a profile has taken from the plugin, and the program has yet to take.
#[derive(Default)]
pub(crate) struct KeptTimings(RefCell<Vec<Timing>>);

impl KeptTimings {
    pub fn keep(&self, timings: Vec<Timing>) {
        let mut kept = self.0.borrow_mut();
        let room = MOST_TIMINGS.saturating_sub(kept.len());
        kept.extend(timings.into_iter().take(room));
    }
}

impl Backend {
    /// What this backend has done so far.
    pub fn counters(&self) -> Counters {
        let Ok(queue) = self.lock() else { return Counters::default() };
        let tally = &queue.state.tally;
        let mut all = Counters {
            allocations: queue.context.memory.allocations(),
            readbacks: tally.readbacks.0.get(),
            uploads: tally.uploads.0.get(),
            lists: tally.lists.0.get(),
            custom: tally.custom.borrow().iter().map(|(&name, &n)| (name.into(), n)).collect(),
            plugin: queue.plugin_counters(),
            ..Counters::default()
        };
        for &op in Op::ALL.iter().chain([&Op::Custom]) {
            let OpTally { kernels, composed, fallbacks } = tally.of(op);
            let [kernels, composed, fallbacks] =
                [kernels, composed, fallbacks].map(|count| count.0.get());
            all.kernels += kernels;
            all.composed += composed;
            all.fallbacks += fallbacks;
            if kernels + composed + fallbacks > 0 {
                all.operations.insert(op, OpCounters { kernels, composed, fallbacks });
            }
        }
        all.dispatches = all.plugin.get("dispatches").copied().unwrap_or(all.kernels);
        all
    }

    /// Starts or stops timing kernels on the device, for [`take_timings`](Self::take_timings).
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) where the backend has no timestamps. One that
    /// works in host memory needs none: its calls have finished when they return.
    pub fn set_timing(&self, on: bool) -> Result<()> {
        let queue = self.queue()?;
        queue.enable_timing(on)?;
        queue.state.is_timed.set(on);
        Ok(())
    }

    /// Waits for the device, and gives the kernels that were timed since the last call.
    ///
    /// # Errors
    /// As for [`set_timing`](Self::set_timing) and [`sync`](Self::sync).
    pub fn take_timings(&self) -> Result<Vec<Timing>> {
        let queue = self.queue()?;
        queue.timestamps()?;
        queue.sync()?;
        let new = queue.drain_timings()?;
        Ok(queue.state.timings.0.take().into_iter().chain(new).collect())
    }
}

impl Queue<'_> {
    pub(crate) fn enable_timing(&self, on: bool) -> Result<()> {
        let timestamps = self.timestamps()?;
        // SAFETY: the context is open and locked.
        self.enter(|context, error| unsafe { (timestamps.enable)(context, on.into(), error) })
    }

    /// Takes the plugin's timings, right after a sync.
    pub(crate) fn drain_timings(&self) -> Result<Vec<Timing>> {
        unsafe extern "C" fn add(
            sink: *mut Void,
            op: u32,
            label: *const c_char,
            start: u64,
            length: u64,
        ) {
            // SAFETY: the sink is the `timings` below, and the ABI asks for a C string.
            let (timings, label) = unsafe { (&mut *sink.cast::<Vec<Timing>>(), text(label)) };
            let label = label.unwrap_or_default();
            timings.extend(Op::from_code(op).map(|op| Timing::new(op, label, start, length)));
        }
        let timestamps = self.timestamps()?;
        let mut timings: Vec<Timing> = Vec::new();
        let list = NnTimingList { sink: (&raw mut timings).cast(), add };
        // SAFETY: the context is open and locked, and the list lasts for the call.
        self.enter(|context, error| unsafe { (timestamps.drain)(context, &list, error) })?;
        Ok(timings)
    }

    fn timestamps(&self) -> Result<NnTimestamps> {
        // SAFETY: this is the extension's type.
        let found = unsafe { self.extension(names::TIMESTAMPS) };
        found.ok_or_else(|| {
            error!(Unsupported, "backend {:?} has no timestamps", self.backend.name())
        })
    }

    fn plugin_counters(&self) -> BTreeMap<String, u64> {
        unsafe extern "C" fn add(sink: *mut Void, name: *const c_char, value: u64) {
            // SAFETY: the sink is the `found` below, and the ABI asks for a C string.
            let (found, name) = unsafe { (&mut *sink.cast::<BTreeMap<String, u64>>(), text(name)) };
            found.extend(name.map(|name| (name, value)));
        }
        let mut found: BTreeMap<String, u64> = BTreeMap::new();
        let list = NnCounterList { sink: (&raw mut found).cast(), add };
        // SAFETY: this is the extension's type, and the context is open and locked.
        unsafe {
            if let Some(counters) = self.extension::<NnCounters>(names::COUNTERS) {
                (counters.read)(self.context.memory.context(), &list);
            }
        }
        found
    }
}
