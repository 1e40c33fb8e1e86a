//! The `reference` backend: the oracle that every other backend is compared with.
//!
//! A kernel loads its inputs into arrays of f64 or of 128-bit integers, applies the formula of
//! [`Op`], and rounds or wraps once, as it stores the result. It shares no code with the fast
//! backends, and leaves factors, aliasing and most strides to the host. `auto` never picks it.

#![deny(unsafe_code)]

mod arrays;
mod attention;
mod convolution;
mod copies;
mod create;
mod elementwise;
mod indexing;
mod losses;
mod moments;
mod norms;
mod number;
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

use nn_plugin_api::sdk::{Call, Definition, Error, Flags, Open, Plugin, Result};
use nn_plugin_api::{DTypes, Op};

/// The kernels that take any strides, because a row-major copy of an operand could be far larger
/// than both its storage and the result.
const READ_IN_PLACE: &[Op] = &[
    Op::Sum,
    Op::SumAbs,
    Op::Mean,
    Op::Max,
    Op::Min,
    Op::Var,
    Op::Argmax,
    Op::Argmin,
    Op::Matmul,
    Op::NllLoss,
    Op::GatherRows,
    Op::ScatterAddRows,
    Op::QuantizedGatherRows,
    Op::Gather,
    Op::Scatter,
    Op::IndexSelect,
    Op::IndexAdd,
    Op::Topk,
    Op::Pad,
    Op::Attention,
    Op::AttentionBackward,
];

/// The backend. It has no state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Reference {
    /// Computes any call whose operands are row-major and whose factors are 0.
    /// A plugin under construction can use it for the kernels that it does not have yet.
    ///
    /// # Errors
    /// An index or a label is out of range. Nothing is written then.
    pub fn run(call: &Call) -> Result<()> {
        let op = call.op();
        kernel(op).ok_or_else(|| unknown(op))?(call)
    }
}

/// The kernel of an operation, unless it is a view or is newer than this crate.
fn kernel(op: Op) -> Option<fn(&Call) -> Result<()>> {
    Some(match op {
        Op::Full => create::full,
        Op::Arange => create::arange,
        Op::Random => create::random,
        Op::Copy => copies::copy,
        Op::Cast => copies::cast,
        Op::Cat => copies::cat,
        Op::SliceAssign => copies::slice_assign,
        Op::Flip => copies::flip,
        Op::Pad => copies::pad,
        _ if Op::UNARY.contains(&op) => elementwise::unary,
        _ if Op::BINARY.contains(&op) => elementwise::binary,
        Op::Clamp => elementwise::clamp,
        Op::Where => elementwise::select,
        Op::MaskedFill => elementwise::masked_fill,
        Op::ActivationBackward => elementwise::activation_backward,
        Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min => reduce::reduce,
        Op::Var => reduce::var,
        Op::Argmax | Op::Argmin => reduce::arg_extreme,
        Op::Matmul => products::matmul,
        Op::Linear => products::linear,
        Op::LinearBackward => products::linear_backward,
        Op::Quantize => quantized::quantize,
        Op::Dequantize => quantized::dequantize,
        Op::QuantizedLinear => quantized::linear,
        Op::QuantizedGatherRows => quantized::gather_rows,
        Op::Softmax | Op::LogSoftmax => softmax::forward,
        Op::SoftmaxBackward | Op::LogSoftmaxBackward => softmax::backward,
        Op::NllLoss => losses::nll_loss,
        Op::NllLossBackward => losses::nll_loss_backward,
        Op::CrossEntropy => losses::cross_entropy,
        Op::Mse => losses::mse,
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
        Op::Gather | Op::IndexSelect => indexing::gather,
        Op::Scatter | Op::IndexAdd => indexing::scatter,
        Op::Sort | Op::Topk => ordering::sort,
        Op::Cumsum | Op::Cumprod => scans::scan,
        Op::SgdUpdate => optimizers::sgd_update,
        Op::AdamUpdate => optimizers::adam_update,
        Op::Attention => attention::attention,
        Op::AttentionBackward => attention::attention_backward,
        Op::Pointwise => programs::pointwise,
        Op::PointwiseReduce => programs::pointwise_reduce,
        _ => return None,
    })
}

impl Plugin for Reference {
    const NAME: &'static str = "reference";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        plugin.version(env!("CARGO_PKG_VERSION"));
        // Scalars are taken as they come, since one beside an f16 tensor has f32's precision.
        for op in Op::kernels() {
            let strides = if READ_IN_PLACE.contains(&op) { Flags::STRIDED } else { Flags::NONE };
            plugin.kernel(&[op], DTypes::ANY, Flags::SCALARS | strides, |_, call| Self::run(call));
        }
    }

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }
}

/// The error for a value of an enum that is newer than this crate.
fn unknown(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("the reference does not know {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Op` is non-exhaustive, so the compiler cannot find a missing arm.
    #[test]
    fn every_operation_has_a_kernel() {
        let missing: Vec<_> = Op::kernels().filter(|&op| kernel(op).is_none()).collect();
        assert!(missing.is_empty(), "`kernel` has no arm for {missing:?}");
    }
}
