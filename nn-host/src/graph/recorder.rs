//! How a recording begins and ends.

use super::Graph;
use super::constants::Cache;
use super::passes::{Pass, Passes};
use super::tape::{self, Declared, Tape};
use crate::error::error;
use crate::{Backend, Result, Tensor};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// Makes graphs. Those of one recorder and its clones share what they compute from constants, such
/// as packed weights, so keep one recorder for all the sizes of a model's inputs.
#[derive(Clone, Default)]
#[must_use]
pub struct Recorder {
    constants: Arc<Declared>,
    passes: Passes,
    cache: Arc<Cache>,
}

impl Recorder {
    /// A recorder with no constants, which runs every pass that `NN_SKIP_PASSES` does not name.
    pub fn new() -> Self {
        Self::default()
    }

    /// States that these tensors never change, nor anything else in their storages. What depends on
    /// them alone is computed once. After a write to one, a replay is [`Stale`](crate::ErrorKind::Stale).
    pub fn constants<'a>(mut self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let declared = Arc::make_mut(&mut self.constants);
        tensors.into_iter().for_each(|tensor| declared.add(tensor));
        self
    }

    /// Runs only these passes.
    pub fn passes(self, passes: impl IntoIterator<Item = Pass>) -> Self {
        Self { passes: Passes::only(passes), ..self }
    }

    /// Runs `body` on the inputs, and gives the graph of its calls beside its results. The backend
    /// is the first input's.
    ///
    /// # Errors
    /// There is no input, or those of [`begin`](Self::begin), `body` and [`Recording::finish`].
    pub fn record<const N: usize, const M: usize>(
        &self,
        inputs: [&Tensor; N],
        body: impl FnOnce([&Tensor; N]) -> Result<[Tensor; M]>,
    ) -> Result<(Graph, [Tensor; M])> {
        let none = || error!(Invalid, "record: with no input, use begin, which takes the backend");
        let recording = self.begin(inputs.first().ok_or_else(none)?.backend(), inputs)?;
        let outputs = body(std::array::from_fn(|position| &recording.inputs[position]))?;
        Ok((recording.finish(&outputs)?, outputs))
    }

    /// Does one run of `body` as a replay: it notes the calls without their kernels, and then runs
    /// their graph. So this run gives the same bits as a later one would, and takes no more memory.
    ///
    /// It gives the outputs, and the graph or the error of [`Recording::finish`]. Where there is no
    /// graph, or `body` fails, the calls have run one by one.
    ///
    /// # Errors
    /// Those of [`begin`](Self::begin) and `body`, or a call failed.
    #[doc(hidden)]
    pub fn record_and_run(
        &self,
        backend: &Backend,
        inputs: &[&Tensor],
        body: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<(Vec<Tensor>, Result<Graph>)> {
        let recording = self.begin(backend, inputs.iter().copied())?;
        tape::with_tape(Tape::defer);
        let outcome = body(&recording.inputs);
        let mut tape =
            tape::stop().ok_or_else(|| error!(Invalid, "record: the thread is ending"))?;
        let backlog = tape.backlog();
        let outputs = match outcome {
            Ok(outputs) => outputs,
            Err(why) => return backlog.run().and(Err(why)),
        };
        let recorded = tape.finish(&Vec::from_iter(&outputs));
        match recorded.and_then(|recorded| Graph::new(recorded, recording.passes, &self.cache)) {
            Ok(mut graph) => {
                // The step may have owned a tensor that the graph uses.
                let _held = backlog.into_held();
                drop(outputs);
                Ok((graph.run(inputs.iter().copied())?, Ok(graph)))
            }
            Err(why) => backlog.run().map(|()| (outputs, Err(why))),
        }
    }

    /// Starts to record the calls of this thread. They take their inputs from
    /// [`Recording::inputs`].
    ///
    /// # Errors
    /// This thread is recording already, an input is another backend's, or `NN_SKIP_PASSES` names
    /// an unknown pass.
    pub fn begin<'a>(
        &self,
        backend: &Backend,
        inputs: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Recording> {
        let inputs = tape::marks::mark(&Vec::from_iter(inputs))?;
        let passes = self.passes.less_skipped()?;
        tape::start(Tape::new(backend, &inputs, self.constants.clone())?)?;
        Ok(Recording { inputs, passes, cache: self.cache.clone(), thread: PhantomData })
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("passes", &self.passes).finish_non_exhaustive()
    }
}

/// A recording of this thread's calls, which also run as usual. Dropping it ends it with no graph.
#[must_use = "dropping it ends the recording"]
pub struct Recording {
    inputs: Vec<Tensor>,
    passes: Passes,
    cache: Arc<Cache>,
    thread: PhantomData<*const ()>,
}

impl Recording {
    /// The tensors that stand for the inputs. The calls must use these, and not the ones that
    /// [`Recorder::begin`] was given.
    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// Ends it, and makes the graph that gives these outputs. Whether or not it succeeds, the calls
    /// have run and the outputs hold their results.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) where the calls hand a tensor on to their next run in a way
    /// that a replay would miss: one that they made is still kept, apart from these outputs, or one
    /// from before is gone. Otherwise something happened that cannot be replayed, or memory is out.
    pub fn finish<'a>(self, outputs: impl IntoIterator<Item = &'a Tensor>) -> Result<Graph> {
        let outputs = Vec::from_iter(outputs);
        let tape = tape::stop().ok_or_else(|| error!(Invalid, "record: the thread is ending"))?;
        Graph::new(tape.finish(&outputs)?, self.passes, &self.cache)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        tape::stop().iter_mut().for_each(|tape| tape.catch_up());
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
