//! A random computation as data, so that it can run many times: eagerly, and while recording.

use crate::sequences::operands::{read, to_bytes, upload};
use nn_host::graph::varying;
use nn_host::params::Value;
use nn_host::{Backend, DType, Op, Out, Result, Scalar, Tensor};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The number of one of a program's tensors.
#[derive(Clone, Copy, PartialEq)]
pub struct Id(pub usize);

#[derive(Clone, Copy)]
pub enum Arg {
    Absent,
    Number(Scalar),
    Tensor(Id),
}

impl Arg {
    fn tensor(&self) -> Option<Id> {
        if let Self::Tensor(id) = *self { Some(id) } else { None }
    }
}

impl From<Id> for Arg {
    fn from(id: Id) -> Self {
        Self::Tensor(id)
    }
}

impl From<Option<Id>> for Arg {
    fn from(id: Option<Id>) -> Self {
        id.map_or(Self::Absent, Self::Tensor)
    }
}

impl From<f64> for Arg {
    fn from(number: f64) -> Self {
        Self::Number(if number.fract() == 0.0 { (number as i64).into() } else { number.into() })
    }
}

/// What becomes of an output.
#[derive(Clone, Copy)]
pub enum Dest {
    New,
    Skip,
    /// A tensor, and the factor of its old elements.
    Into(Id, f64),
}

#[derive(Clone)]
pub struct Call {
    pub op: Op,
    pub inputs: Vec<Arg>,
    pub params: Vec<(&'static str, Value)>,
    pub outputs: Vec<Dest>,
    /// A program's code, and for a reduction then its `init` and `combine`.
    pub code: Vec<&'static str>,
    /// A parameter that takes these values in turn, one in each round.
    pub varies: Option<(&'static str, Vec<Scalar>)>,
}

impl Call {
    pub fn new(op: Op, inputs: impl IntoIterator<Item: Into<Arg>>) -> Self {
        let inputs = inputs.into_iter().map(Into::into).collect();
        Self { op, inputs, params: vec![], outputs: vec![], code: vec![], varies: None }
    }

    pub fn and(mut self, input: impl Into<Arg>) -> Self {
        self.inputs.push(input.into());
        self
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.params.push((name, value.into()));
        self
    }

    pub fn to(mut self, dest: Dest) -> Self {
        self.outputs.push(dest);
        self
    }

    pub fn tensors(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().filter_map(Arg::tensor)
    }

    pub fn targets(&self) -> impl Iterator<Item = (Id, f64)> {
        let target = |dest: &Dest| match *dest {
            Dest::Into(id, factor) => Some((id, factor)),
            Dest::New | Dest::Skip => None,
        };
        self.outputs.iter().filter_map(target)
    }

    /// Its targets, and the inputs that it updates in place.
    pub fn written(&self) -> impl Iterator<Item = Id> {
        let is_frozen = self.params.contains(&("training", false.into()));
        let updated = self.op.def().outputs.iter().filter(move |_| !is_frozen);
        let updated = updated.filter_map(|slot| self.inputs.get(slot.updates?)?.tensor());
        self.targets().map(|(id, _)| id).chain(updated)
    }

    pub fn run(&self, on: &Machine) -> Result<Vec<Option<Tensor>>> {
        let outputs = self.outputs.iter().map(|dest| match *dest {
            Dest::New => Out::New,
            Dest::Skip => Out::Skip,
            Dest::Into(id, factor) => Out::Accumulate(on.get(id), factor),
        });
        if let [code, rest @ ..] = &self.code[..] {
            let mut program = match rest {
                [init, combine] => on.backend.pointwise_reduce(code, init, combine),
                _ => on.backend.pointwise(code),
            };
            if let Some((_, Value::List(axes))) = self.params.first() {
                program = program.axes(axes.clone());
            }
            let weights = self.inputs.iter().filter_map(|arg| match *arg {
                Arg::Number(weight) => Some(weight),
                _ => None,
            });
            let inputs = self.tensors().map(|id| on.get(id));
            return program.inputs(inputs).weights(weights).outputs(outputs).run();
        }
        let mut call = on.backend.call(self.op).outputs(outputs);
        for input in &self.inputs {
            call = match *input {
                Arg::Absent => call.input(None::<&Tensor>),
                Arg::Number(number) => call.input(number),
                Arg::Tensor(id) => call.input(on.get(id)),
            };
        }
        let call = self.params.iter().fold(call, |call, (name, to)| call.param(name, to.clone()));
        let Some((name, values)) = self.varies.clone() else { return call.run() };
        let round = on.round.clone();
        let next = move || Ok([values[round.load(Ordering::Relaxed) % values.len()]]);
        varying([name], next, |[value]| call.param(name, Value::Number(value)).run())
    }
}

/// A method of a tensor that rounds nothing, such as a view.
pub type Method = Rc<dyn Fn(&Tensor) -> Result<Tensor>>;

#[derive(Clone)]
pub enum Action {
    Call(Call),
    Method(Id, Method),
}

impl Action {
    fn operands(&self) -> Vec<Id> {
        match self {
            Self::Call(call) => call.tensors().chain(call.targets().map(|(id, _)| id)).collect(),
            Self::Method(id, _) => vec![*id],
        }
    }

    pub fn run(&self, on: &Machine) -> Result<Vec<Option<Tensor>>> {
        match self {
            Self::Call(call) => call.run(on),
            Self::Method(id, method) => Ok(vec![Some(method(on.get(*id))?)]),
        }
    }
}

#[derive(Clone)]
pub struct Line {
    pub action: Action,
    pub results: Vec<Option<Id>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Input,
    /// An input of which `as_strided` takes a view, so that it cannot move.
    PinnedInput,
    /// A tensor that the recording captures, and may write.
    State,
    Constant,
}

impl Role {
    pub fn is_input(self) -> bool {
        matches!(self, Self::Input | Self::PinnedInput)
    }
}

/// The elements of a storage, or of a tensor in row-major order.
#[derive(Clone, PartialEq)]
pub struct Data {
    pub dtype: DType,
    pub bits: Vec<u64>,
}

impl Data {
    pub fn of(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype(), bits: read(tensor) }
    }

    pub fn number(&self, at: usize) -> f64 {
        Scalar::from_bits(self.dtype, self.bits[at]).to_f64()
    }

    /// Replaces each float by a function of it.
    pub fn map(&mut self, mut map: impl FnMut(f64) -> f64) {
        for at in 0..if self.dtype.is_float() { self.bits.len() } else { 0 } {
            self.bits[at] = Scalar::from(map(self.number(at))).to_bits(self.dtype).unwrap();
        }
    }

    pub fn upload(&self, backend: &Backend) -> Tensor {
        upload(backend, &self.bits, self.dtype, &[self.bits.len()])
    }

    pub fn write(&self, tensor: &Tensor) {
        tensor.write_bytes(&to_bytes(&self.bits, self.dtype)).unwrap();
    }
}

/// Where a tensor lies.
#[derive(Clone, Debug)]
pub struct Place {
    pub storage: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

/// A tensor that the program does not make.
#[derive(Clone)]
pub struct Given {
    pub id: Id,
    pub role: Role,
    /// Its storage has the same position as itself.
    pub place: Place,
    pub storage: Data,
}

#[derive(Clone, Default)]
pub struct Program {
    pub given: Vec<Given>,
    pub lines: Vec<Line>,
    pub outputs: Vec<Id>,
    /// The bytes of each storage that it makes.
    pub sizes: Vec<usize>,
    /// Whether it is recorded without its kernels, so that its first run is a replay too.
    pub is_deferred: bool,
}

/// What a program runs on.
pub struct Machine {
    pub backend: Backend,
    /// Which values the varying parameters have.
    pub round: Arc<AtomicUsize>,
    tensors: Vec<Option<Tensor>>,
}

impl Machine {
    pub fn new(backend: &Backend) -> Self {
        Self { backend: backend.clone(), round: Arc::default(), tensors: vec![] }
    }

    fn find(&self, id: Id) -> Option<&Tensor> {
        self.tensors.get(id.0)?.as_ref()
    }

    pub fn get(&self, id: Id) -> &Tensor {
        self.find(id).unwrap()
    }

    pub fn set(&mut self, id: Id, tensor: Tensor) {
        self.tensors.resize(self.tensors.len().max(id.0 + 1), None);
        self.tensors[id.0] = Some(tensor);
    }

    /// Runs a program on its given tensors, and keeps none but the outputs. `perform` runs each
    /// action, apart from those whose operands come from a line that was removed.
    pub fn run(
        &mut self,
        program: &Program,
        given: Vec<Tensor>,
        mut perform: impl FnMut(&Action, &Self) -> Result<Vec<Option<Tensor>>>,
    ) -> Result<Vec<Tensor>> {
        program.given.iter().zip(given).for_each(|(own, tensor)| self.set(own.id, tensor));
        let outcome = program.lines.iter().try_for_each(|Line { action, results }| {
            if action.operands().into_iter().all(|id| self.find(id).is_some()) {
                let made = results.iter().zip(perform(action, self)?);
                made.filter_map(|(id, y)| id.zip(y)).for_each(|(id, y)| self.set(id, y));
            }
            Ok(())
        });
        let outputs = program.outputs.iter().filter_map(|&id| self.find(id).cloned()).collect();
        self.tensors.clear();
        outcome.map(|()| outputs)
    }
}
