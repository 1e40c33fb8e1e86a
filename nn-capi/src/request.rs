//! A call of any operation, which the typed functions and `nn_call` both put together.

use crate::error::invalid;
use crate::graphs::with_variables;
use crate::pointers::Text;
use nn_host::params::Value;
use nn_host::{Backend, CustomOp, Input, Op, Out, Result, Scalar, Tensor};
use nn_plugin_api::OpDef;
use smallvec::SmallVec;

/// `Op::Custom` stands for any name with a dot, which only a backend can know.
pub(crate) fn operation(name: Text) -> Result<Op> {
    let name = name.get("operation")?;
    let unknown = || invalid(format!("there is no operation {name:?}. nn_operations lists them."));
    Op::from_name(name).or(name.contains('.').then_some(Op::Custom)).ok_or_else(unknown)
}

pub(crate) struct Request<'a> {
    pub(crate) op: Op,
    pub(crate) custom: Option<&'static CustomOp>,
    /// The one that was given, or else that of the first tensor.
    pub(crate) backend: Option<&'a Backend>,
    pub(crate) inputs: SmallVec<[Input<'a>; 7]>,
    pub(crate) params: SmallVec<[(&'a str, Value); 8]>,
    /// One for each output that is not updated in place. Those left off are skipped.
    pub(crate) outputs: SmallVec<[Out<'a>; 3]>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(op: Op) -> Self {
        let (inputs, params, outputs) = Default::default();
        Self { op, custom: None, backend: None, inputs, params, outputs }
    }

    pub(crate) fn def(&self) -> &'static OpDef {
        self.custom.map_or(self.op.def(), CustomOp::def)
    }

    pub(crate) fn input(&mut self, tensor: Option<&'a Tensor>) {
        self.backend = self.backend.or(tensor.map(Tensor::backend));
        self.inputs.push(tensor.into());
    }

    pub(crate) fn scalar(&mut self, position: usize, value: Scalar) {
        self.inputs.resize(self.inputs.len().max(position + 1), Input::ABSENT);
        self.inputs[position] = value.into();
    }

    /// Gives each output that the operation has.
    pub(crate) fn run(self) -> Result<Vec<Option<Tensor>>> {
        let (def, given) = (self.def(), self.outputs.iter().find_map(|&out| target(out)));
        let missing = || {
            invalid(format!(
                "{} is NULL",
                def.inputs.first().map_or("backend or y", |slot| slot.name)
            ))
        };
        let backend = self.backend.or(given.map(Tensor::backend)).ok_or_else(missing)?;

        let results = def.outputs.iter().filter(|slot| slot.updates.is_none()).count();
        if self.outputs.len() > results {
            return Err(invalid(format!(
                "{} has {results} outputs, not {}",
                self.custom.map_or(self.op.name(), CustomOp::name),
                self.outputs.len()
            )));
        }
        if results == def.outputs.len() && self.outputs.iter().all(|out| matches!(out, Out::Skip)) {
            let names: Vec<_> = def.outputs.iter().map(|slot| slot.name).collect();
            return Err(invalid(format!(
                "no output is wanted: {} is NULL or skipped",
                names.join(" and ")
            )));
        }
        let outputs =
            (0..results).map(|index| self.outputs.get(index).copied().unwrap_or(Out::Skip));
        let call = match self.custom {
            Some(op) => backend.call_custom(op.name()),
            None => backend.call(self.op),
        };
        let mut call = call.inputs(self.inputs).outputs(outputs);

        // A given output settles the shape and the dtype of an operation that makes or casts one.
        if let Some(given) = given.filter(|_| self.custom.is_none()) {
            for field in def.params.iter().flat_map(|params| params.fields) {
                call = match field.name {
                    "shape" => call.param(
                        "shape",
                        given.shape().iter().map(|&len| len as i64).collect::<Vec<_>>(),
                    ),
                    "dtype" => call.param("dtype", given.dtype().code()),
                    _ => call,
                };
            }
        }
        let params = self.params.into_iter();
        with_variables(def, params.fold(call, |call, (name, value)| call.param(name, value)))
    }
}

/// An output that the caller gives, unless that is null.
pub(crate) fn given(tensor: Option<&Tensor>, factor: f64) -> Option<Out<'_>> {
    tensor.map(
        |tensor| if factor == 0.0 { Out::Into(tensor) } else { Out::Accumulate(tensor, factor) },
    )
}

pub(crate) fn target(out: Out<'_>) -> Option<&Tensor> {
    match out {
        Out::Into(tensor) | Out::Accumulate(tensor, _) => Some(tensor),
        _ => None,
    }
}
