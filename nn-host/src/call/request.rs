//! A call as the caller made it.

use super::Compiled;
use crate::error::ensure;
use crate::params::Packed;
use crate::{Backend, CustomOp, DType, Error, Op, Result, Scalar, Tensor, bf16, f16};
use nn_plugin_api::OpDef;

/// An input of a call: a `&Tensor`, an `Option<&Tensor>`, or a number where the operation takes
/// one. A number takes the dtype of the tensor beside it, and is never uploaded.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub(crate) Arg<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arg<'a> {
    Absent,
    Tensor(&'a Tensor),
    Scalar(Scalar),
    /// A program's weight: its dtype and its bits.
    Typed(DType, u64),
}

impl Input<'_> {
    /// An optional input that is left out.
    pub const ABSENT: Self = Self(Arg::Absent);
}

impl<'a> From<&'a Tensor> for Input<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Self(Arg::Tensor(tensor))
    }
}

impl<'a> From<Option<&'a Tensor>> for Input<'a> {
    #[inline]
    fn from(tensor: Option<&'a Tensor>) -> Self {
        Self(tensor.map_or(Arg::Absent, Arg::Tensor))
    }
}

macro_rules! scalar_inputs {
    ($($rust:ty),*) => {$(
        impl From<$rust> for Input<'_> {
            #[inline]
            fn from(value: $rust) -> Self {
                Self(Arg::Scalar(value.into()))
            }
        }
    )*};
}
scalar_inputs!(Scalar, usize, f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool);

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn tensor(&self) -> Option<&'a Tensor> {
        match self.0 {
            Arg::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// These inputs, with each one replaced that has a tensor in its place in `others`.
    pub(crate) fn replaced(inputs: &[Self], others: &'a [Option<Tensor>]) -> Vec<Self> {
        let pairs = inputs.iter().zip(others);
        pairs.map(|(&own, other)| other.as_ref().map_or(own, Self::from)).collect()
    }
}

/// What becomes of one result of a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Out<'a> {
    /// It is a new tensor.
    New,
    /// It is not wanted, and not computed where that saves work.
    Skip,
    /// It overwrites this tensor, which may also be an input.
    Into(&'a Tensor),
    /// This float tensor becomes `factor * old + result`. With factor 0 it is not read.
    Accumulate(&'a Tensor, f64),
}

impl<'a> From<&'a Tensor> for Out<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Into(tensor)
    }
}

impl<'a> Out<'a> {
    #[inline]
    pub(crate) fn tensor(&self) -> Option<&'a Tensor> {
        match *self {
            Self::Into(tensor) | Self::Accumulate(tensor, _) => Some(tensor),
            Self::New | Self::Skip => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub op: Op,
    pub inputs: &'a [Input<'a>],
    /// Those past the end are new, unless they come only on request or cannot be computed.
    pub outputs: &'a [Out<'a>],
    pub params: Option<&'a Packed>,
    pub program: Option<&'a Compiled>,
    /// Which of a plugin's own operations `Op::Custom` stands for.
    pub custom: Option<&'static CustomOp>,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(op: Op, inputs: &'a [Input<'a>]) -> Self {
        Self { op, inputs, outputs: &[], params: None, program: None, custom: None }
    }

    /// The operation's name.
    pub fn name(&self) -> &'static str {
        self.custom.map_or(self.op.name(), CustomOp::name)
    }

    /// The operation's definition. That of `op` alone takes less time, and is also right about
    /// what an own operation updates and computes on request: nothing.
    pub fn def(&self) -> &'static OpDef {
        self.custom.map_or(self.op.def(), CustomOp::def)
    }

    /// Puts the operation's name in front of an error.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.during_named(self.op, self.name())
    }

    #[inline]
    pub fn with(self, params: &'a Packed) -> Self {
        Self { params: Some(params), ..self }
    }

    #[inline]
    pub fn to(self, outputs: &'a [Out<'a>]) -> Self {
        Self { outputs, ..self }
    }

    #[inline]
    pub fn tensor(&self, input: usize) -> Option<&'a Tensor> {
        self.inputs.get(input)?.tensor()
    }

    /// The tensor that the caller gave for an output.
    #[inline]
    pub fn given(&self, output: usize) -> Option<&'a Tensor> {
        self.outputs.get(output)?.tensor()
    }

    /// The input that an output updates in place.
    #[inline]
    pub fn updates(&self, output: usize) -> Option<usize> {
        self.op.def().output(output)?.updates
    }

    /// The caller's tensor that takes an output: the one that it updates, or else the given one.
    #[inline]
    pub fn existing(&self, output: usize) -> Option<&'a Tensor> {
        self.updates(output).and_then(|input| self.tensor(input)).or(self.given(output))
    }

    /// The caller's tensors that the call writes.
    pub fn written(&self) -> impl Iterator<Item = &'a Tensor> {
        let updated = self.op.def().outputs.iter().filter_map(|slot| self.tensor(slot.updates?));
        updated.chain(self.outputs.iter().filter_map(Out::tensor))
    }

    /// Whether the caller does not want an output.
    #[inline]
    pub fn skips(&self, output: usize) -> bool {
        match self.outputs.get(output) {
            Some(out) => matches!(out, Out::Skip),
            None => self.op.def().output(output).is_some_and(|slot| slot.on_request),
        }
    }

    #[inline]
    pub fn factor(&self, output: usize) -> f64 {
        match self.outputs.get(output) {
            Some(&Out::Accumulate(_, factor)) => factor,
            _ => 0.0,
        }
    }

    pub fn input_name(&self, index: usize) -> String {
        match self.def().input(index) {
            Some(slot) if !slot.variadic => slot.name.into(),
            _ => format!("input {index}"),
        }
    }

    pub fn output_name(&self, index: usize) -> String {
        match self.def().output(index) {
            Some(slot) if !slot.variadic => format!("the output {}", slot.name),
            _ => format!("output {index}"),
        }
    }

    /// Checks that every tensor is this backend's.
    #[inline]
    pub fn check_backend(&self, backend: &Backend) -> Result<()> {
        let check = |tensor: Option<&Tensor>| {
            let Some(own) = tensor.map(Tensor::backend) else { return Ok(()) };
            ensure!(
                own == backend,
                Invalid,
                "its tensors belong to two backends, {:?} and a separately opened {:?}. \
                 Move one with to_backend, which copies it: so not one that the call writes.",
                backend.name(),
                own.name()
            );
            Ok(())
        };
        self.inputs.iter().try_for_each(|input| check(input.tensor()))?;
        self.outputs.iter().try_for_each(|output| check(output.tensor()))
    }
}
