//! A step that is recorded when it first runs, and replayed from then on.

use crate::{ad_enabled, error};
use nn_host::graph::{Graph, Recorder, is_recording};
use nn_host::{Backend, DType, Error, ErrorKind, Result, Tensor};
use std::panic::Location;

/// The most graphs that are kept. The one that has gone unused the longest makes room.
const MOST_GRAPHS: usize = 16;
/// A step that had to be recorded this many times in a row is worth a warning.
const MOST_MISSES: u32 = 8;

/// Runs a step, such as a forward pass, its backward pass and an update, as a [graph](nn_host::graph).
///
/// ```
/// use nn_host::params::CrossEntropy;
/// use nn_train::{Init, Optimizer, Replay, models::Mlp};
///
/// let backend = nn_host::open("cpu")?;
/// let model = Mlp::new(&Init::new(&backend, 0), 2, 16, 2)?;
/// let mut optimizer = Optimizer::adam(&model, 0.05)?;
/// let x = backend.tensor(&[[0.0_f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])?;
/// let labels = backend.tensor(&[0, 1, 1, 0])?;
///
/// let mut step = Replay::new();
/// for done in 0..100 {
///     optimizer.set_lr(0.05 * 0.99_f64.powi(done));
///     let [loss] = step.run([&x, &labels], |[x, labels]| {
///         let loss = model.forward(&x.into())?.cross_entropy(labels, None, CrossEntropy::new())?;
///         optimizer.minimize(&loss)?;
///         Ok([loss.into_value()])
///     })?;
///     assert!(done < 99 || loss.item::<f32>()? < 0.1);
/// }
/// # Ok::<(), nn_host::Error>(())
/// ```
///
/// The closure runs only to be recorded: once for each place in the source that calls
/// [`run`](Self::run), for each set of shapes and dtypes, and for each state of
/// [`no_grad`](crate::no_grad). The first run is a replay too, so a run that is resumed from a
/// checkpoint gets the same bits.
///
/// | | |
/// |---|---|
/// | Follows each run | The inputs. The contents of the parameters and other tensors. An [`Optimizer`](crate::Optimizer)'s settings and counts, an [`Rng`](crate::Rng)'s position, a [`KvCache`](crate::layers::KvCache)'s length, a [`Variable`](nn_host::graph::Variable), and which parameters are [frozen](crate::Module::freeze_matching). |
/// | **Stays as recorded** | All else that the closure captures or computes: numbers, flags such as `training`, branches, and *which* function pointer, tensor, model, optimizer or cache it uses while the recorded one lives. Keep a `Replay` for each choice, or call [`clear`](Self::clear). |
/// | Is an error inside | Reading or uploading a tensor, using a [`Counter`](crate::Counter), a draw on the host, `set_lr`, and a cache's `len` and `truncate`. |
///
/// A step must leave no new tensor behind but its outputs, and must find no gradient from before.
/// So to accumulate gradients, put the micro-batches into one step. A run that breaks this rule, as
/// when a cache grows, makes its calls one by one, and the next is recorded again. Eight such runs in
/// a row log a warning with the reason.
#[derive(Debug, Default)]
pub struct Replay {
    recorder: Recorder,
    /// The latest is last.
    entries: Vec<Entry>,
    is_timed: bool,
}

/// Which code a step is.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Origin {
    caller: &'static Location<'static>,
    /// The address of a function that calls the closure. It tells apart those that come through one
    /// generic caller.
    code: usize,
    ad_enabled: bool,
}

#[derive(Debug)]
struct Entry {
    origin: Origin,
    inputs: Vec<(Backend, DType, Vec<usize>)>,
    graph: Option<Graph>,
    /// How often it was recorded since this code was last replayed, for any shapes.
    misses: u32,
    /// Why it cannot be replayed. The run that found out gave its outputs, so the next one says it.
    fault: Option<Error>,
}

impl Entry {
    fn new(origin: Origin, inputs: &[&Tensor]) -> Self {
        let describe = |x: &&Tensor| (x.backend().clone(), x.dtype(), x.shape().to_vec());
        let inputs = inputs.iter().map(describe).collect();
        Self { origin, inputs, graph: None, misses: 0, fault: None }
    }

    fn serves(&self, origin: Origin, inputs: &[&Tensor]) -> bool {
        let fits = |((backend, dtype, shape), x): (&(Backend, DType, Vec<usize>), &&Tensor)| {
            (backend, *dtype, &shape[..]) == (x.backend(), x.dtype(), x.shape())
        };
        self.origin == origin
            && self.inputs.len() == inputs.len()
            && self.inputs.iter().zip(inputs).all(fits)
    }

    /// Notes why a run was not a replay of the graph before it.
    fn miss(&mut self, why: Error) {
        if why.kind() != ErrorKind::Stale {
            self.fault = Some(why);
        } else if self.misses == MOST_MISSES {
            let caller = self.origin.caller;
            tracing::warn!(
                target: "nn::graph",
                "the step at {caller} was recorded {MOST_MISSES} times in a row, which is slower \
                 than its plain calls. The last time: {why}"
            );
        }
    }
}

fn call<const N: usize, const M: usize, F>(step: F, inputs: &[Tensor]) -> Result<Vec<Tensor>>
where
    F: FnOnce([&Tensor; N]) -> Result<[Tensor; M]>,
{
    step(std::array::from_fn(|position| &inputs[position])).map(Vec::from)
}

impl Replay {
    /// One with no graph yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// One whose graphs have this recorder's constants and passes.
    pub fn with_recorder(recorder: Recorder) -> Self {
        Self { recorder, ..Self::default() }
    }

    /// Does what `step(inputs)` does, apart from rounding. Inside another recording, it just calls it.
    ///
    /// # Errors
    /// Those of the step, or there is no input. Or an earlier run has shown that the step cannot be
    /// replayed: that one gave its outputs, and this one has done nothing. A step that fails has
    /// spent all its random draws.
    #[track_caller]
    pub fn run<const N: usize, const M: usize, F>(
        &mut self,
        inputs: [&Tensor; N],
        step: F,
    ) -> Result<[Tensor; M]>
    where
        F: FnOnce([&Tensor; N]) -> Result<[Tensor; M]>,
    {
        if is_recording() {
            return step(inputs);
        }
        let call: fn(F, &[Tensor]) -> Result<Vec<Tensor>> = call;
        let origin =
            Origin { caller: Location::caller(), code: call as usize, ad_enabled: ad_enabled() };
        let outputs = self.replay_or_record(origin, &inputs, |inputs| call(step, inputs))?;
        outputs.try_into().map_err(|_| error!(Invalid, "Replay: the graph is another step's"))
    }

    fn replay_or_record(
        &mut self,
        origin: Origin,
        inputs: &[&Tensor],
        step: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let none = || error!(Invalid, "Replay: a step needs an input, which gives its backend");
        let backend = inputs.first().ok_or_else(none)?.backend();
        let at = self.bring_forward(origin, inputs);
        let entry = &mut self.entries[at];
        if let Some(fault) = entry.fault.take() {
            entry.misses = 0;
            return Err(fault);
        }
        let replayed = entry.graph.as_mut().map(|graph| match self.is_timed {
            true => graph.time(inputs.iter().copied()),
            false => graph.run(inputs.iter().copied()),
        });
        let stale = match replayed {
            None => None,
            Some(Err(why)) if why.kind() == ErrorKind::Stale => Some(why),
            Some(outcome) => {
                let same = self.entries.iter_mut().filter(|entry| entry.origin == origin);
                same.for_each(|entry| entry.misses = 0);
                return outcome;
            }
        };
        // The old graph lives on meanwhile, and with it what was computed from constants.
        let (outputs, graph) = self.recorder.record_and_run(backend, inputs, step)?;
        entry.misses = entry.misses.saturating_add(1);
        graph.as_ref().err().cloned().or(stale).into_iter().for_each(|why| entry.miss(why));
        entry.graph = graph.ok();
        Ok(outputs)
    }

    /// Makes a step's entry the latest, and gives its position.
    fn bring_forward(&mut self, origin: Origin, inputs: &[&Tensor]) -> usize {
        match self.entries.iter().rposition(|entry| entry.serves(origin, inputs)) {
            Some(at) => self.entries[at..].rotate_left(1),
            None => self.entries.push(Entry::new(origin, inputs)),
        }
        if self.entries.len() > MOST_GRAPHS {
            self.entries.remove(0);
        }
        self.entries.len() - 1
    }

    /// The graph of the latest run, unless that made its calls one by one.
    pub fn graph(&self) -> Option<&Graph> {
        self.entries.last()?.graph.as_ref()
    }

    /// Sets whether the runs of a graph after its first [time](Graph::time) each call, which is slower.
    pub fn set_timing(&mut self, is_timed: bool) {
        self.is_timed = is_timed;
    }

    /// Forgets the graphs, so that each step is recorded again.
    pub fn clear(&mut self) {
        self.entries.clear();
    }
}
