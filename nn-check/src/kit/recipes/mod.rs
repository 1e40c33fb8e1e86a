//! How to draw a case of each operation.

mod attention;
mod convolution;
mod copies;
mod create;
pub mod demanding;
mod elementwise;
mod indexing;
mod lanes;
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

use super::draw::{Draw, Flavor, Role};
use super::plan::Plan;
use crate::data::Data;
use crate::invalid;
use nn_host::{Activation, Backend, DType, Op, Result, Scalar};
use serde_json::Value as Json;

/// Draws a call of the row's operation. Backward operations get their saved results from `oracle`.
pub fn plan(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    if let Flavor::Demanding(turn) = draw.flavor {
        return demanding::plan(draw, oracle, turn);
    }
    match draw.op {
        Op::Full => create::full(draw),
        Op::Arange => create::arange(draw),
        Op::Random => create::random(draw),
        Op::Copy => copies::copy(draw),
        Op::Cast => copies::cast(draw),
        Op::Cat => copies::cat(draw),
        Op::SliceAssign => copies::slice_assign(draw),
        Op::Flip => copies::flip(draw),
        Op::Pad => copies::pad(draw),
        op if Op::UNARY.contains(&op) => elementwise::unary(draw),
        op if Op::BINARY.contains(&op) => elementwise::binary(draw),
        Op::Clamp => elementwise::clamp(draw),
        Op::Where => elementwise::select(draw),
        Op::MaskedFill => elementwise::masked_fill(draw),
        Op::ActivationBackward => elementwise::activation_backward(draw),
        Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min => reduce::reduce(draw),
        Op::Var => reduce::var(draw),
        Op::Argmax | Op::Argmin => reduce::arg_extreme(draw),
        Op::Matmul => products::matmul(draw),
        Op::Linear => products::linear(draw),
        Op::LinearBackward => products::linear_backward(draw),
        Op::Quantize => quantized::quantize(draw),
        Op::Dequantize => quantized::dequantize(draw),
        Op::QuantizedLinear => quantized::linear(draw, oracle),
        Op::QuantizedGatherRows => quantized::gather_rows(draw),
        Op::Softmax | Op::LogSoftmax => softmax::forward(draw),
        Op::SoftmaxBackward | Op::LogSoftmaxBackward => softmax::backward(draw, oracle),
        Op::NllLoss | Op::NllLossBackward => losses::nll_loss(draw),
        Op::CrossEntropy => losses::cross_entropy(draw),
        Op::Mse => losses::mse(draw),
        Op::LayerNorm | Op::LayerNormBackward => norms::layer_norm(draw, oracle),
        Op::BatchNorm | Op::BatchNormBackward => norms::batch_norm(draw, oracle),
        Op::RmsNorm | Op::RmsNormBackward => norms::rms_norm(draw, oracle),
        Op::GroupNorm | Op::GroupNormBackward => norms::group_norm(draw, oracle),
        Op::Rope => positions::rope(draw),
        Op::Conv2d | Op::Conv2dBackward => convolution::conv2d(draw),
        Op::MaxPool2d | Op::MaxPool2dBackward => pooling::pool(draw, oracle, Op::MaxPool2d),
        Op::AvgPool2d | Op::AvgPool2dBackward => pooling::pool(draw, oracle, Op::AvgPool2d),
        Op::AdaptiveAvgPool2d | Op::AdaptiveAvgPool2dBackward => pooling::adaptive(draw),
        Op::Upsample2d | Op::Upsample2dBackward => pooling::upsample(draw),
        Op::GatherRows | Op::ScatterAddRows => tables::rows(draw),
        Op::Gather | Op::IndexSelect => indexing::gather(draw),
        Op::Scatter | Op::IndexAdd => indexing::scatter(draw),
        Op::Sort | Op::Topk => ordering::sort(draw),
        Op::Cumsum => scans::cumsum(draw),
        Op::Cumprod => scans::cumprod(draw),
        Op::SgdUpdate => optimizers::sgd_update(draw),
        Op::AdamUpdate => optimizers::adam_update(draw),
        Op::Attention | Op::AttentionBackward => attention::attention(draw, oracle),
        Op::Pointwise => programs::pointwise(draw),
        Op::PointwiseReduce => programs::pointwise_reduce(draw),
        op => Err(invalid(format!("the kit has no cases for {op}"))),
    }
}

/// How many cases of a row bind every plugin. Operations with more paths get more.
pub fn count(op: Op, dtype: DType) -> usize {
    let in_f32 = match op {
        Op::Cast => return 4 * DType::ALL.len(),
        Op::Matmul | Op::Linear | Op::LinearBackward | Op::Conv2d | Op::Conv2dBackward => 160,
        Op::Attention | Op::AttentionBackward | Op::ActivationBackward => 96,
        Op::Scatter | Op::Sort | Op::Topk | Op::QuantizedLinear => 128,
        Op::Pad => 96,
        _ if Op::UNARY.contains(&op) => 32,
        _ => 64,
    };
    if dtype == DType::F32 { in_f32 } else { (in_f32 / 4).max(12) }
}

/// The first `N` results of a forward operation.
fn forward<const N: usize>(op: Op, plan: &Plan, oracle: &Backend) -> Result<[Data; N]> {
    let outputs: Vec<_> = plan.case(op).run(oracle)?.into_iter().flatten().take(N).collect();
    outputs.try_into().map_err(|_| invalid(format!("{op} gave fewer than {N} results")))
}

/// An input whose elements come from their row-major numbers.
fn numbered(
    draw: &mut Draw,
    shape: &[usize],
    mut value: impl FnMut(&mut Draw, usize) -> f64,
) -> Result<Data> {
    let mut count = 0;
    draw.tensor_of(draw.dtype, shape, Role::Derived, |draw| {
        count += 1;
        value(draw, count - 1).into()
    })
}

/// The nearest value of a float dtype.
fn rounded(dtype: DType, value: f64) -> f64 {
    Scalar::from_bits(dtype, Scalar::Float(value).to_bits(dtype).unwrap_or(0)).to_f64()
}

/// A number as an argument.
fn argument(value: Scalar) -> Json {
    match value {
        Scalar::Int(value) => value.into(),
        Scalar::UInt(value) => value.into(),
        _ if value.to_f64().is_finite() => value.to_f64().into(),
        _ => value.to_f64().to_string().to_lowercase().into(),
    }
}

/// An activation to fuse, and the floor that its own error needs.
fn activation(draw: &mut Draw) -> (&'static str, f64) {
    let kind = if draw.one_in(3) { Activation::Identity } else { draw.pick(Activation::ALL) };
    let exact = matches!(kind, Activation::Identity | Activation::Relu | Activation::Relu6);
    (kind.name(), if exact { 0.0 } else { 0.2 })
}
