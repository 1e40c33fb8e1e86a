//! Where a request comes in to be run at once, and the forms in which its results go back.

use super::{Outputs, Request};
use crate::error::{error, rarely};
use crate::graph::recorded;
use crate::watch::{any_profile, any_watcher};
use crate::{Backend, Result, Tensor};
use smallvec::SmallVec;
use tracing::level_filters::LevelFilter;

impl Backend {
    /// Runs a request, and adds all its results to `outputs`.
    #[inline]
    pub(crate) fn run_into(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        let in_place = || Ok(self.try_in_place(request)?.cloned());
        let Some(result) = self.try_shortcut(request, Some, in_place)? else {
            return self.run_in_full(request, outputs);
        };
        outputs.push(Some(result));
        Ok(())
    }

    /// The general path, which takes the lock.
    fn run_in_full(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        let watched = |outputs: &mut Outputs| {
            traced(request.name(), || {
                request.check_backend(self)?;
                let queue = self.queue()?;
                queue.profiled(request.name(), || queue.run(request, outputs))
            })
        };
        let unwatched = |outputs: &mut Outputs| {
            request.check_backend(self)?;
            self.queue()?.run(request, outputs)
        };
        let outcome = match is_watched() {
            true => rarely(|| recorded(self, request, outputs, watched)),
            false => unwatched(outputs),
        };
        outcome.map_err(|error| request.blame(error))
    }

    /// Runs a request, and gives its first `N` results.
    pub(crate) fn run<const N: usize>(&self, request: Request) -> Result<[Option<Tensor>; N]> {
        let mut outputs = Outputs::new();
        self.run_into(&request, &mut outputs)?;
        Ok(std::array::from_fn(|i| outputs.get_mut(i).and_then(Option::take)))
    }

    /// Runs a request whose first `N` results are all wanted.
    pub(crate) fn run_all<const N: usize>(&self, request: Request) -> Result<[Tensor; N]> {
        let found: SmallVec<[Tensor; N]> = self.run::<N>(request)?.into_iter().flatten().collect();
        found.into_inner().map_err(|_| skipped().during(request.op))
    }

    /// Runs a request, and gives its first result.
    #[inline(always)]
    pub(crate) fn run_one(&self, request: Request) -> Result<Tensor> {
        self.try_shortcut(&request, |result| result, || self.run_one_in_full(&request))
    }

    fn run_one_in_full(&self, request: &Request) -> Result<Tensor> {
        let mut outputs = Outputs::new();
        self.run_in_full(request, &mut outputs)?;
        outputs.first_mut().and_then(Option::take).ok_or_else(|| skipped().during(request.op))
    }

    /// Runs a request for what it writes.
    #[inline(always)]
    pub(crate) fn run_void(&self, request: Request) -> Result<()> {
        match self.try_in_place(&request)? {
            Some(_) => Ok(()),
            None => self.run_in_full(&request, &mut Outputs::new()),
        }
    }
}

/// Whether a subscriber may want a span for each call, or a profile or a recording the call itself.
#[inline]
pub(super) fn is_watched() -> bool {
    LevelFilter::current() == LevelFilter::TRACE || any_watcher()
}

/// Whether a profile or a subscriber wants to see each of this thread's calls.
pub(crate) fn is_traced() -> bool {
    any_profile() || tracing::span_enabled!(target: "nn::call", tracing::Level::TRACE, op)
}

/// Runs a call of the operation with this name inside its span.
#[inline]
pub(crate) fn traced<R>(name: &'static str, run: impl FnOnce() -> R) -> R {
    tracing::trace_span!(target: "nn::call", "call", op = name).in_scope(run)
}

#[cold]
fn skipped() -> crate::Error {
    error!(Invalid, "the result that was asked for is skipped or cannot be computed")
}
