//! Numbers that change between runs, and conditions on which a replay relies.

use super::tape::{unrecorded, with_tape};
use crate::error::{ensure, error};
use crate::params::{Kind, Packed};
use crate::{Backend, DType, Result, Scalar, Tensor};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A number that each replay reads anew. Clones share it. While recording, use it only through
/// [`tensor`](Self::tensor) or in the `next` of [`varying`].
///
/// ```
/// use nn_host::graph::{Recorder, Variable};
///
/// let x = nn_host::open("cpu")?.tensor(&[1.0_f32, 2.0])?;
/// let scale = Variable::new(1.0);
/// let (mut graph, _) =
///     Recorder::new().record([&x], |[x]| Ok([x.mul(&scale.tensor(x.backend(), x.dtype())?)?]))?;
/// scale.set(3.0);
/// assert_eq!(graph.run([&x])?[0].to_vec::<f32>()?, [3.0, 6.0]);
/// # Ok::<(), nn_host::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Variable(Arc<Mutex<Scalar>>);

impl Variable {
    /// A variable with this value.
    pub fn new(value: impl Into<Scalar>) -> Self {
        Self(Arc::new(Mutex::new(value.into())))
    }

    /// Its value.
    pub fn get(&self) -> Scalar {
        *self.value()
    }

    /// Replaces its value.
    pub fn set(&self, value: impl Into<Scalar>) {
        *self.value() = value.into();
    }

    fn value(&self) -> MutexGuard<'_, Scalar> {
        with_tape(|tape| {
            tape.spoil(error!(
                Invalid,
                "record: a variable was read or set, which no replay would repeat. Set it before \
                 the recording and between runs, and use it as a tensor."
            ));
        });
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its value as a tensor of rank 0.
    ///
    /// # Errors
    /// The dtype cannot hold it.
    pub fn tensor(&self, backend: &Backend, dtype: DType) -> Result<Tensor> {
        let own = self.clone();
        varying(["value"], move || Ok([own.get()]), |[value]| backend.full((), value, dtype))
    }
}

/// Runs `calls` with the numbers that `next` gives, and lets each replay ask `next` again.
///
/// A recorded call inside `calls` that has a parameter of one of these names must be given that
/// number, and a replay then gives it the new one. Before its first kernel, a replay calls each
/// `next` once, in the recorded order, so `next` can advance a counter. With no names, that is all
/// it does. What `next` itself does is never recorded. Outside a recording this is `calls(next()?)`.
///
/// ```
/// use nn_host::graph::{Recorder, varying};
/// use nn_host::params::Random;
///
/// let x = nn_host::open("cpu")?.zeros(4, nn_host::DType::F32)?;
/// let mut blocks = 0_u64..;
/// let next = move || Ok([blocks.next().unwrap_or(0).into()]);
/// let (mut graph, [first]) = Recorder::new().record([&x], |[x]| {
///     let draw = |[_]: [_; 1]| x.backend().random(Random::new([4].into(), 7).offset(0));
///     Ok([varying(["offset"], next, draw)?])
/// })?;
/// assert_ne!(graph.run([&x])?[0].to_vec::<f32>()?, first.to_vec::<f32>()?);
/// # Ok::<(), nn_host::Error>(())
/// ```
///
/// # Errors
/// Those of `next` and `calls`. While recording, also a name that no call has, or whose parameter is
/// not one number. A replay fails if a new number would change a shape.
pub fn varying<const N: usize, R>(
    names: [&str; N],
    mut next: impl FnMut() -> Result<[Scalar; N]> + Send + 'static,
    calls: impl FnOnce([Scalar; N]) -> Result<R>,
) -> Result<R> {
    let values = unrecorded(&mut next)?;
    let source = move |values: &mut [Scalar]| next().map(|new| values.copy_from_slice(&new));
    let opened = with_tape(|tape| tape.numbers.open(&names, &values, Box::new(source)));
    let outcome = calls(values);
    let Some(depth) = opened else { return outcome };
    let unused = with_tape(|tape| tape.numbers.close(depth)).flatten();
    match unused {
        Some(name) if outcome.is_ok() => {
            let why = error!(Invalid, "varying: no call had a parameter called {name:?}");
            with_tape(|tape| tape.spoil(why.clone()));
            Err(why)
        }
        _ => outcome,
    }
}

/// States a condition without which a replay would differ from the calls that are being recorded.
///
/// `check` is called now, and before each replay has changed anything. Its error is that of the
/// recording or the replay: give it the kind [`Stale`](crate::ErrorKind::Stale) if recording again
/// would help. Outside a recording this does nothing.
#[doc(hidden)]
pub fn require(check: impl Fn() -> Result<()> + Send + 'static) {
    if super::is_recording() {
        let outcome = unrecorded(&check);
        with_tape(|tape| match outcome {
            Ok(()) => tape.numbers.conditions.push(Box::new(check)),
            Err(why) => tape.spoil(why),
        });
    }
}

/// Changes something on the host, now and in each replay, in order with the `next` of [`varying`].
///
/// `change` gives a function that takes the change back. A replay that fails calls those, the latest
/// first, since it has made all its changes before its first kernel.
#[doc(hidden)]
pub fn effect<U: FnOnce() + Send + 'static>(mut change: impl FnMut() -> U + Send + 'static) {
    let undo = unrecorded(&mut change);
    with_tape(|tape| {
        let latest = Arc::new(Mutex::new(Some(undo)));
        let swap = move |new| {
            std::mem::replace(&mut *latest.lock().unwrap_or_else(PoisonError::into_inner), new)
        };
        let take = swap.clone();
        let source = move |_: &mut [Scalar]| {
            swap(Some(change()));
            Ok(())
        };
        tape.numbers.sources.push((0..0, Box::new(source)));
        tape.numbers.effects.0.push(Arc::new(move |is_undone| {
            take(None).filter(|_| is_undone).into_iter().for_each(|undo| undo());
        }));
    });
}

/// For each effect, what settles its latest change. It is told whether to take that back.
#[derive(Clone, Default)]
pub(super) struct Effects(Vec<Arc<dyn Fn(bool) + Send + Sync>>);

impl Effects {
    /// Lets the changes so far stand.
    pub fn keep(&self) {
        self.0.iter().for_each(|settle| settle(false));
    }

    /// Takes back the changes since `keep`.
    pub fn undo(&self) {
        self.0.iter().rev().for_each(|settle| settle(true));
    }
}

type Source = Box<dyn FnMut(&mut [Scalar]) -> Result<()> + Send>;

/// A name of a `varying` whose calls are being recorded.
struct Open {
    name: String,
    value: usize,
    is_used: bool,
}

/// A graph's varying numbers, where they come from, and its conditions.
#[derive(Default)]
pub(super) struct Numbers {
    values: Vec<Scalar>,
    sources: Vec<(Range<usize>, Source)>,
    conditions: Vec<Box<dyn Fn() -> Result<()> + Send>>,
    open: Vec<Open>,
    pub effects: Effects,
    /// Whether the next run is the one that was recorded, whose values are there already.
    pub is_ahead: bool,
}

impl Numbers {
    /// Gives the depth to close it at.
    fn open(&mut self, names: &[&str], values: &[Scalar], source: Source) -> usize {
        let depth = self.open.len();
        let numbers = self.values.len()..self.values.len() + values.len();
        let open = |(&name, value): (&&str, _)| Open { name: name.into(), value, is_used: false };
        self.open.extend(names.iter().zip(numbers.clone()).map(open));
        self.values.extend_from_slice(values);
        self.sources.push((numbers, source));
        depth
    }

    /// Gives a name that no call had.
    fn close(&mut self, depth: usize) -> Option<String> {
        let mut closed = self.open.drain(depth.min(self.open.len())..);
        closed.find(|open| !open.is_used).map(|open| open.name)
    }

    /// Which of a call's parameters vary, each with the number of its value.
    pub fn claim(&mut self, params: Option<&Packed>) -> Result<Vec<(&'static str, usize)>> {
        let mut varies = Vec::new();
        let Some(params) = params else { return Ok(varies) };
        for field in params.def().fields {
            let name = field.name;
            let Some(open) = self.open.iter_mut().rfind(|open| open.name == name) else { continue };
            ensure!(
                matches!(field.kind, Kind::Int | Kind::Unsigned | Kind::Real | Kind::Number),
                Invalid,
                "{name} cannot vary between replays. Record a graph for each of its values."
            );
            let value = self.values[open.value];
            let mut expected = *params;
            ensure!(
                expected.set(name, &value.into()).is_ok() && expected.words() == params.words(),
                Invalid,
                "its parameter {name} varies, but is not the {value} that varying gave. Give it that \
                 number, or make this call outside varying."
            );
            open.is_used = true;
            varies.push((name, open.value));
        }
        Ok(varies)
    }

    pub fn check_conditions(&self) -> Result<()> {
        if self.is_ahead {
            return Ok(());
        }
        self.conditions.iter().try_for_each(|check| check())
    }

    /// The values of the next run.
    pub fn advance(&mut self) -> Result<&[Scalar]> {
        if !std::mem::take(&mut self.is_ahead) {
            for (numbers, source) in &mut self.sources {
                source(&mut self.values[numbers.clone()])?;
            }
        }
        Ok(&self.values)
    }
}
