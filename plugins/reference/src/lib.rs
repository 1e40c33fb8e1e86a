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
mod losses;
mod moments;
mod norms;
mod number;
mod optimizers;
mod pooling;
mod products;
mod programs;
mod reduce;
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
        match call.op() {
            Op::Full => create::full(call),
            Op::Arange => create::arange(call),
            Op::Random => create::random(call),
            Op::Copy => copies::copy(call),
            Op::Cast => copies::cast(call),
            Op::Cat => copies::cat(call),
            Op::SliceAssign => copies::slice_assign(call),
            op if Op::UNARY.contains(&op) => elementwise::unary(call),
            op if Op::BINARY.contains(&op) => elementwise::binary(call),
            Op::Clamp => elementwise::clamp(call),
            Op::Where => elementwise::select(call),
            Op::MaskedFill => elementwise::masked_fill(call),
            Op::ActivationBackward => elementwise::activation_backward(call),
            Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min => reduce::reduce(call),
            Op::Var => reduce::var(call),
            Op::Argmax | Op::Argmin => reduce::arg_extreme(call),
            Op::Matmul => products::matmul(call),
            Op::Linear => products::linear(call),
            Op::LinearBackward => products::linear_backward(call),
            Op::Softmax | Op::LogSoftmax => softmax::forward(call),
            Op::SoftmaxBackward | Op::LogSoftmaxBackward => softmax::backward(call),
            Op::NllLoss => losses::nll_loss(call),
            Op::NllLossBackward => losses::nll_loss_backward(call),
            Op::CrossEntropy => losses::cross_entropy(call),
            Op::Mse => losses::mse(call),
            Op::LayerNorm => norms::layer_norm(call),
            Op::LayerNormBackward => norms::layer_norm_backward(call),
            Op::BatchNorm => norms::batch_norm(call),
            Op::BatchNormBackward => norms::batch_norm_backward(call),
            Op::Conv2d => convolution::conv2d(call),
            Op::Conv2dBackward => convolution::conv2d_backward(call),
            Op::MaxPool2d | Op::AvgPool2d | Op::Upsample2d => pooling::forward(call),
            Op::MaxPool2dBackward | Op::AvgPool2dBackward | Op::Upsample2dBackward => {
                pooling::backward(call)
            }
            Op::GatherRows => tables::gather_rows(call),
            Op::ScatterAddRows => tables::scatter_add_rows(call),
            Op::SgdUpdate => optimizers::sgd_update(call),
            Op::AdamUpdate => optimizers::adam_update(call),
            Op::Attention => attention::attention(call),
            Op::AttentionBackward => attention::attention_backward(call),
            Op::Pointwise => programs::pointwise(call),
            Op::PointwiseReduce => programs::pointwise_reduce(call),
            op => Err(unknown(op)),
        }
    }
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
