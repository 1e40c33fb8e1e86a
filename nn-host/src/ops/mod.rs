//! The operations, a file for each family: its rules, its compositions and special cases, and then
//! its public methods.
//!
//! A rule checks a request's shapes, dtypes and parameters, and states the outputs and the shapes
//! that the kernel sees. It runs before anything is allocated or written. A rule that serves
//! several operations takes the names of its operands from one of them.

mod activations;
mod attention;
mod compose;
mod convolution;
mod copies;
mod create;
mod elementwise;
mod indexing;
mod losses;
mod norms;
mod optimizers;
mod ordering;
mod pooling;
mod positions;
mod products;
mod programs;
mod quantized;
mod reduce;
mod scans;
mod softmax;
mod tables;
mod views;

pub(crate) use compose::composition;
pub(crate) use convolution::check_channels;
pub use convolution::conv_output_size;
pub use pooling::pool_output_size;
pub(crate) use views::view_by_name;

use crate::call::{Request, Rule};
use crate::error::{ensure, error};
use crate::params::{Axis, Packed};
use crate::{Dims, Input, Int, Op, Out, Result, Tensor, ints};

/// An operation's rule. A view has none.
#[inline]
pub(crate) fn rule(op: Op) -> Option<fn(&mut Rule) -> Result<()>> {
    Some(match op {
        Op::Full => create::full,
        Op::Arange => create::arange,
        Op::Random => create::random,
        Op::Copy | Op::Cast => copies::copy,
        Op::Cat => copies::cat,
        Op::SliceAssign => copies::slice_assign,
        Op::Flip => copies::flip,
        Op::Pad => copies::pad,
        Op::Clamp => elementwise::clamp,
        Op::Where => elementwise::select,
        Op::MaskedFill => elementwise::masked_fill,
        Op::ActivationBackward => activations::activation_backward,
        Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min | Op::Var => reduce::reduce,
        Op::Argmax | Op::Argmin => reduce::arg_reduce,
        Op::Matmul => products::matmul,
        Op::Linear => products::linear,
        Op::LinearBackward => products::linear_backward,
        Op::Quantize => quantized::quantize,
        Op::Dequantize => quantized::dequantize,
        Op::QuantizedLinear => quantized::linear,
        Op::QuantizedGatherRows => quantized::gather_rows,
        Op::Softmax | Op::LogSoftmax | Op::SoftmaxBackward | Op::LogSoftmaxBackward => {
            softmax::softmax
        }
        Op::NllLoss | Op::CrossEntropy | Op::Mse => losses::loss,
        Op::NllLossBackward => losses::nll_loss_backward,
        Op::LayerNorm => norms::layer_norm,
        Op::LayerNormBackward => norms::layer_norm_backward,
        Op::BatchNorm => norms::batch_norm,
        Op::BatchNormBackward => norms::batch_norm_backward,
        Op::RmsNorm => norms::rms_norm,
        Op::RmsNormBackward => norms::rms_norm_backward,
        Op::GroupNorm => norms::group_norm,
        Op::GroupNormBackward => norms::group_norm_backward,
        Op::Rope => positions::rope,
        Op::Conv2d => convolution::conv2d,
        Op::Conv2dBackward => convolution::conv2d_backward,
        Op::MaxPool2d | Op::AvgPool2d | Op::AdaptiveAvgPool2d | Op::Upsample2d => pooling::forward,
        Op::MaxPool2dBackward
        | Op::AvgPool2dBackward
        | Op::AdaptiveAvgPool2dBackward
        | Op::Upsample2dBackward => pooling::backward,
        Op::GatherRows => tables::gather_rows,
        Op::ScatterAddRows => tables::scatter_add_rows,
        Op::Gather => indexing::gather,
        Op::Scatter => indexing::scatter,
        Op::IndexSelect => indexing::index_select,
        Op::IndexAdd => indexing::index_add,
        Op::Sort | Op::Topk => ordering::sort,
        Op::Cumsum | Op::Cumprod => scans::scan,
        Op::SgdUpdate | Op::AdamUpdate => optimizers::update,
        Op::Attention => attention::attention,
        Op::AttentionBackward => attention::attention_backward,
        Op::Pointwise | Op::PointwiseReduce => programs::program,
        Op::Custom => crate::custom::rule,
        op if Op::BINARY.contains(&op) || Op::UNARY.contains(&op) => elementwise::function,
        _ => return None,
    })
}

/// The shape that both broadcast to, by NumPy's rules.
#[inline]
pub(crate) fn broadcast(a: &Dims, b: &Dims) -> Result<Dims> {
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

/// An axis of x, counted from the front, and its length.
pub(crate) fn axis_and_length(x: &Tensor, axis: impl Int) -> Result<(usize, usize)> {
    ensure!(x.rank() > 0, Shape, "a tensor of rank 0 has no axis");
    let axis = ints::axis(axis.as_i64(), x.rank())?;
    Ok((axis, x.shape()[axis]))
}

/// A shape as `[outer, length, inner]` round one of its axes.
fn around(shape: &[usize], axis: usize) -> Dims {
    let (before, rest) = shape.split_at(axis);
    let (&length, after) = rest.split_first().unwrap_or((&1, &[]));
    [before.iter().product(), length, after.iter().product()].into()
}

/// The rule of an operation whose inputs and output have one shape, which the kernel sees as
/// `[outer, length, inner]`.
fn along_axis<const N: usize>(rule: &mut Rule, inputs: [usize; N]) -> Result<()> {
    let x = rule.tensor(inputs[0])?;
    let seen = around(x.shape(), ints::axis(rule.params::<Axis>()?.axis, x.rank())?);
    inputs.iter().try_for_each(|&input| rule.expect(input, x.shape()))?;
    rule.reshape(inputs, seen);
    rule.set_params(Axis::new(1));
    rule.output_like(x, Some(seen))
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
    with_length(tensor.layout().shape(), tensor.rank().saturating_sub(1), width)
}

/// A shape with another length on one axis. Rank 0 stays as it is.
fn with_length(shape: &Dims, axis: usize, length: usize) -> Dims {
    let mut shape = *shape;
    if let Some(own) = shape.get_mut(axis) {
        *own = length;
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

#[test]
fn every_operation_has_a_rule() {
    let missing: Vec<_> = Op::kernels().filter(|&op| rule(op).is_none()).collect();
    assert_eq!(missing, [], "name these in ops::rule");
}
