//! The operations, a file for each family: its shape rules, and then its public methods.
//!
//! A rule checks a request's shapes, dtypes and parameters, and states the outputs and the shapes
//! that the kernel sees. It runs before anything is allocated or written. A rule that serves
//! several operations takes the names of its operands from one of them.

mod attention;
mod convolution;
mod copies;
mod create;
mod elementwise;
mod losses;
mod norms;
mod optimizers;
mod pooling;
mod products;
mod programs;
mod reduce;
mod softmax;
mod tables;
mod views;

pub use convolution::conv_output_size;
pub use pooling::pool_output_size;
pub(crate) use views::view_by_name;

use crate::call::{Request, Rule};
use crate::error::error;
use crate::params::Packed;
use crate::{Dims, Input, Op, Out, Result, Tensor};

/// Applies the rule of a request's operation.
#[inline]
pub(crate) fn apply(rule: &mut Rule) -> Result<()> {
    match rule.request.op {
        Op::Full => create::full(rule),
        Op::Arange => create::arange(rule),
        Op::Random => create::random(rule),
        Op::Copy | Op::Cast => copies::copy(rule),
        Op::Cat => copies::cat(rule),
        Op::SliceAssign => copies::slice_assign(rule),
        Op::Clamp => elementwise::clamp(rule),
        Op::Where => elementwise::select(rule),
        Op::MaskedFill => elementwise::masked_fill(rule),
        Op::ActivationBackward => elementwise::activation_backward(rule),
        Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min | Op::Var => reduce::reduce(rule),
        Op::Argmax | Op::Argmin => reduce::arg_reduce(rule),
        Op::Matmul => products::matmul(rule),
        Op::Linear => products::linear(rule),
        Op::LinearBackward => products::linear_backward(rule),
        Op::Softmax | Op::LogSoftmax | Op::SoftmaxBackward | Op::LogSoftmaxBackward => {
            softmax::softmax(rule)
        }
        Op::NllLoss | Op::CrossEntropy | Op::Mse => losses::loss(rule),
        Op::NllLossBackward => losses::nll_loss_backward(rule),
        Op::LayerNorm => norms::layer_norm(rule),
        Op::LayerNormBackward => norms::layer_norm_backward(rule),
        Op::BatchNorm => norms::batch_norm(rule),
        Op::BatchNormBackward => norms::batch_norm_backward(rule),
        Op::Conv2d => convolution::conv2d(rule),
        Op::Conv2dBackward => convolution::conv2d_backward(rule),
        Op::MaxPool2d | Op::AvgPool2d | Op::Upsample2d => pooling::forward(rule),
        Op::MaxPool2dBackward | Op::AvgPool2dBackward | Op::Upsample2dBackward => {
            pooling::backward(rule)
        }
        Op::GatherRows => tables::gather_rows(rule),
        Op::ScatterAddRows => tables::scatter_add_rows(rule),
        Op::SgdUpdate | Op::AdamUpdate => optimizers::update(rule),
        Op::Attention => attention::attention(rule),
        Op::AttentionBackward => attention::attention_backward(rule),
        Op::Pointwise | Op::PointwiseReduce => programs::program(rule),
        op if Op::BINARY.contains(&op) || Op::UNARY.contains(&op) => elementwise::function(rule),
        _ => Err(error!(Unsupported, "this host has no rule for it")),
    }
}

/// The shape that both broadcast to, by NumPy's rules.
#[inline]
fn broadcast(a: &Dims, b: &Dims) -> Result<Dims> {
    let (mut long, short) = if a.len() < b.len() { (*b, a) } else { (*a, b) };
    for (long, &short) in long.iter_mut().rev().zip(short.iter().rev()) {
        if *long == 1 {
            *long = short;
        } else if short != 1 && short != *long {
            return Err(error!(Shape, "the shapes {a:?} and {b:?} do not broadcast"));
        }
    }
    Ok(long)
}

/// A shape as `[outer, length, inner]` round one of its axes.
fn around(shape: &[usize], axis: usize) -> Dims {
    let (before, rest) = shape.split_at(axis);
    let (&length, after) = rest.split_first().unwrap_or((&1, &[]));
    [before.iter().product(), length, after.iter().product()].into()
}

/// A shape as `[rows, width]`, where the width is its last axis.
fn as_rows(rule: &Rule, input: usize) -> Result<[usize; 2]> {
    let missing =
        || error!(Shape, "{} must have at least one axis", rule.request.input_name(input));
    let (&width, leading) = rule.tensor(input)?.shape().split_last().ok_or_else(missing)?;
    Ok([leading.iter().product(), width])
}

/// A tensor's shape with another last length.
fn with_width(tensor: &Tensor, width: usize) -> Dims {
    let mut shape = *tensor.layout().shape();
    if let Some(last) = shape.last_mut() {
        *last = width;
    }
    shape
}

impl Tensor {
    /// Runs an operation with no parameters on this tensor's backend.
    #[inline(always)]
    pub(crate) fn apply(&self, op: Op, inputs: &[Input]) -> Result<Tensor> {
        self.backend().run_one(Request::new(op, inputs))
    }

    /// Runs one with parameters.
    #[inline]
    fn apply_with(&self, op: Op, inputs: &[Input], params: impl Into<Packed>) -> Result<Tensor> {
        self.backend().run_one(Request::new(op, inputs).with(&params.into()))
    }

    /// Runs an operation whose result overwrites this tensor.
    #[inline(always)]
    fn assign(&self, op: Op, inputs: &[Input], params: Option<&Packed>) -> Result<()> {
        self.backend()
            .run_void(Request { params, ..Request::new(op, inputs).to(&[Out::Into(self)]) })
    }
}
