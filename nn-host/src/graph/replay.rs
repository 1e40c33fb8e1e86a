//! A graph, and one run of it from the caller's inputs to its outputs.

use super::boundary::Boundary;
use super::constants::Cache;
use super::ir::{Ir, Role};
use super::passes::{self, Passes};
use super::plan::Plan;
use super::tape::Recorded;
use super::vary::Numbers;
use super::{Listing, is_recording};
use crate::error::ensure;
use crate::{Backend, ErrorKind, Result, Tensor};
use smallvec::SmallVec;
use std::fmt;
use std::time::{Duration, Instant};

/// Recorded calls, ready to run again. A [`Recorder`](super::Recorder) makes it.
///
/// Between runs it holds only its constants. A run takes its other memory from the backend's pool.
pub struct Graph {
    boundary: Boundary,
    numbers: Numbers,
    recorded: Ir,
    plan: Plan,
    /// The recorded calls one by one, for a run in which the caller's tensors overlap.
    literal: Option<Plan>,
    /// What each step of `plan` took when it was last timed.
    times: Vec<Duration>,
}

impl Graph {
    pub(super) fn new(recorded: Recorded, passes: Passes, cache: &Cache) -> Result<Self> {
        let Recorded { ir, boundary, numbers } = recorded;
        let plan =
            |passes| Plan::lowered(passes::optimize(ir.clone(), passes, cache)?, passes, cache);
        let plan = plan(passes).or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory => plan(passes.without_copies()),
            _ => Err(error),
        })?;
        Ok(Self { boundary, numbers, recorded: ir, plan, literal: None, times: Vec::new() })
    }

    /// The backend that it runs on.
    pub fn backend(&self) -> &Backend {
        &self.recorded.backend
    }

    /// Replays the calls on these inputs, and gives the outputs. Those that the calls make are new
    /// tensors, which no later run changes.
    ///
    /// An input with other strides than recorded is copied first, as is one at an offset on a GPU.
    /// With other strides, an output that is a view of it is a view of that copy.
    /// Where a tensor that the calls write shares memory with another, they run one by one.
    ///
    /// # Errors
    /// An input has another shape, dtype or backend than recorded. The graph is
    /// [`Stale`](crate::ErrorKind::Stale): a tensor that it uses is gone, a constant was written, or a
    /// [condition](super::require) fails. Nothing has changed in these cases. Otherwise a call failed,
    /// and those before it have run.
    pub fn run<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Tensor>> {
        self.replay(&SmallVec::<[_; 8]>::from_iter(inputs), false)
    }

    /// The same as [`run`](Self::run), but it times each call, for [`optimized`](Self::optimized).
    /// A GPU is timed by its own clock if it has one, with [`Backend::set_timing`], which is then off.
    ///
    /// # Errors
    /// As for `run`.
    pub fn time<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Vec<Tensor>> {
        self.replay(&Vec::from_iter(inputs), true)
    }

    /// The calls as they were recorded.
    pub fn recorded(&self) -> Listing<'_> {
        Listing::new(&self.recorded, &[])
    }

    /// The calls after the passes, with their times once it was [timed](Self::time).
    pub fn optimized(&self) -> Listing<'_> {
        Listing::new(self.plan.ir(), &self.times)
    }

    /// How many of its kernels get a weight that was [packed](super::Pass::Pack).
    #[doc(hidden)]
    pub fn packed_calls(&self) -> usize {
        self.plan.packed_calls()
    }

    fn replay(&mut self, inputs: &[&Tensor], is_timed: bool) -> Result<Vec<Tensor>> {
        ensure!(
            !is_recording(),
            Invalid,
            "replay: a graph cannot run while recording. Make its calls there instead."
        );
        if !self.numbers.is_ahead {
            self.numbers.effects.keep();
        }
        let outcome = self.attempt(inputs, is_timed).inspect_err(|_| self.numbers.effects.undo());
        self.plan.release();
        self.literal.iter_mut().for_each(Plan::release);
        self.boundary.clear();
        outcome
    }

    fn attempt(&mut self, inputs: &[&Tensor], is_timed: bool) -> Result<Vec<Tensor>> {
        let Self { boundary, numbers, recorded, plan, literal, times } = self;
        let is_apart = boundary.enter(&recorded.backend, inputs)?;
        numbers.check_conditions()?;
        boundary.stage(inputs, is_apart)?;
        let plan = match is_apart {
            true => plan,
            false => literal.get_or_insert_with(|| Plan::literal(recorded.clone())),
        };
        plan.acquire(boundary)?;
        plan.vary(numbers.advance()?)?;
        let ran = match is_timed && is_apart {
            true => time_steps(plan).map(|measured| *times = measured),
            false => plan.run_all(),
        };
        ran.and(boundary.write_back())?;

        let ir = plan.ir();
        let outputs = ir.outputs.iter().zip(&boundary.seals).map(|(view, &seal)| {
            let Role::Input(position) = ir.buffers[view.buffer].role else {
                return seal.into_iter().fold(plan.tensor(view), Tensor::seal);
            };
            let input = inputs[position];
            let own = boundary.inputs[position].view_of(input, view);
            let tensor = own.unwrap_or_else(|| plan.tensor(view));
            input.sealed().into_iter().chain(seal).fold(tensor, Tensor::seal)
        });
        Ok(outputs.collect())
    }
}

/// Runs each step alone, and gives how long it took.
fn time_steps(plan: &mut Plan) -> Result<Vec<Duration>> {
    let backend = plan.ir().backend.clone();
    let count = plan.len();
    backend.sync()?;
    let has_clock = backend.set_timing(true).and_then(|()| backend.take_timings()).is_ok();
    let time = |step| {
        let start = Instant::now();
        plan.run(step..step + 1)?;
        if !has_clock {
            return backend.sync().map(|()| start.elapsed());
        }
        Ok(Duration::from_nanos(backend.take_timings()?.iter().map(|timing| timing.length).sum()))
    };
    let times = (0..count).map(time).collect();
    if has_clock {
        backend.set_timing(false)?;
    }
    times
}

/// How many calls it has before and after the passes.
impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = (self.recorded().len(), self.optimized().len());
        write!(f, "Graph({before} calls as {after} on {})", self.backend().name())
    }
}
