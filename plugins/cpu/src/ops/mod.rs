//! The kernels, a file for each family.
//!
//! A row claims strides or factors only where the kernel does better than the host's own copy.
//! f16 and bf16 go through f32, a block at a time.

mod attention;
mod convolution;
mod copies;
mod create;
mod elementwise;
mod indexing;
mod indices;
mod integer_products;
mod losses;
mod norms;
mod optimizers;
mod ordering;
mod packing;
mod pooling;
mod positions;
mod products;
mod programs;
mod quantized;
mod reduce;
mod resampling;
mod scans;
mod softmax;
mod tables;
mod window;

pub use convolution::WEIGHT_ORDER;

use crate::Cpu;
use crate::work::{Work, real_kernel};
use nn_plugin_api::sdk::{Definition, Flags};
use nn_plugin_api::{DType, DTypes, Op};

macro_rules! kernel {
    ($kernel:path) => {
        |cpu, call| Work::run(cpu, call, $kernel)
    };
}

pub fn define(plugin: &mut Definition<Cpu>) {
    use Op::*;
    use attention::{attention, attention_backward};
    use convolution::{conv2d, conv2d_backward};
    use create::random;
    use losses::{cross_entropy, mse, nll_loss, nll_loss_backward};
    use norms::{
        batch_norm, batch_norm_backward, group_norm, group_norm_backward, layer_norm,
        layer_norm_backward,
    };
    use optimizers::{adam_update, sgd_update};
    use pooling::{max_pool2d, max_pool2d_backward};
    use positions::rope;
    use products::{linear, linear_backward, matmul};
    use reduce::reduce;
    use resampling::{adaptive_pool, resample};
    use softmax::softmax;

    let (any, floats) = (DTypes::ANY, DTypes::FLOATS);
    let integers = DTypes::of(&[DType::I32, DType::I64, DType::U8, DType::Bool]);
    let strided = Flags::STRIDED;
    let accumulating = strided | Flags::ACCUMULATE;
    let everything = accumulating | Flags::IN_PLACE | Flags::SCALARS;

    plugin.kernel(&[Full], any, accumulating, kernel!(create::full));
    plugin.kernel(&[Arange], any, accumulating, kernel!(create::arange));
    plugin.kernel(&[Random], floats, strided, real_kernel!(random));
    plugin.kernel(&[Copy, Cast], any, everything, kernel!(copies::copy));
    plugin.kernel(&[Cat], any, accumulating, kernel!(copies::cat));
    plugin.kernel(&[SliceAssign], any, strided, kernel!(copies::slice_assign));
    plugin.kernel(&[Flip], any, strided, kernel!(copies::flip));
    plugin.kernel(&[Pad], any, strided, kernel!(copies::pad));
    for ops in [Op::UNARY, Op::BINARY] {
        plugin.kernel(ops, any, everything, elementwise::function);
    }
    plugin.kernel(
        &[Clamp, Where, MaskedFill, ActivationBackward],
        any,
        everything,
        kernel!(elementwise::general),
    );
    plugin.kernel(&[Pointwise], any, everything, kernel!(programs::pointwise));
    plugin.kernel(&[PointwiseReduce], any, accumulating, kernel!(programs::pointwise_reduce));

    plugin.kernel(&[Sum, SumAbs, Mean, Var], floats, strided, real_kernel!(reduce));
    plugin.kernel(&[Sum, SumAbs, Mean], integers, strided, kernel!(reduce::reduce_integers));
    plugin.kernel(&[Max, Min, Argmax, Argmin], any, strided, kernel!(reduce::extreme));

    plugin.kernel(&[Matmul], floats, accumulating | Flags::HALF_WEIGHTS, real_kernel!(matmul));
    plugin.kernel(&[Matmul], integers, strided, kernel!(integer_products::matmul_integers));
    plugin.kernel(&[Linear], floats, strided | Flags::HALF_WEIGHTS, real_kernel!(linear));
    plugin.kernel(&[LinearBackward], floats, accumulating, real_kernel!(linear_backward));
    plugin.kernel(&[Quantize], floats, strided, kernel!(quantized::quantize));
    plugin.kernel(&[Dequantize], floats, strided, kernel!(quantized::dequantize));
    plugin.kernel(&[QuantizedGatherRows], floats, strided, kernel!(quantized::gather_rows));
    // Its sums are f32, so the host composes it in f64.
    let singles = DTypes::of(&[DType::F32, DType::F16, DType::Bf16]);
    plugin.kernel(&[QuantizedLinear], singles, strided, kernel!(quantized::linear));
    plugin.kernel(&[Conv2d], floats, strided, real_kernel!(conv2d));
    plugin.kernel(&[Conv2dBackward], floats, accumulating, real_kernel!(conv2d_backward));
    plugin.packing(packing::describe, packing::pack);
    plugin.kernel(&[Attention], floats, strided, real_kernel!(attention));
    plugin.kernel(&[AttentionBackward], floats, strided, real_kernel!(attention_backward));

    plugin.kernel(
        &[Softmax, LogSoftmax, SoftmaxBackward, LogSoftmaxBackward],
        floats,
        strided,
        real_kernel!(softmax),
    );
    plugin.kernel(&[NllLoss], floats, strided, real_kernel!(nll_loss));
    plugin.kernel(&[NllLossBackward], floats, strided, real_kernel!(nll_loss_backward));
    plugin.kernel(&[CrossEntropy], floats, strided, real_kernel!(cross_entropy));
    plugin.kernel(&[Mse], floats, strided, real_kernel!(mse));
    plugin.kernel(&[LayerNorm, RmsNorm], floats, strided, real_kernel!(layer_norm));
    plugin.kernel(
        &[LayerNormBackward, RmsNormBackward],
        floats,
        accumulating,
        real_kernel!(layer_norm_backward),
    );
    plugin.kernel(&[BatchNorm], floats, strided, real_kernel!(batch_norm));
    plugin.kernel(&[BatchNormBackward], floats, strided, real_kernel!(batch_norm_backward));
    plugin.kernel(&[GroupNorm], floats, strided, real_kernel!(group_norm));
    plugin.kernel(&[GroupNormBackward], floats, strided, real_kernel!(group_norm_backward));
    plugin.kernel(&[Rope], floats, strided, real_kernel!(rope));

    plugin.kernel(&[MaxPool2d], floats, strided, real_kernel!(max_pool2d));
    plugin.kernel(&[MaxPool2dBackward], floats, strided, real_kernel!(max_pool2d_backward));
    plugin.kernel(
        &[AvgPool2d, AvgPool2dBackward, Upsample2d, Upsample2dBackward],
        floats,
        strided,
        real_kernel!(resample),
    );
    plugin.kernel(
        &[AdaptiveAvgPool2d, AdaptiveAvgPool2dBackward],
        floats,
        strided,
        real_kernel!(adaptive_pool),
    );

    plugin.kernel(&[GatherRows], any, strided, kernel!(tables::gather_rows));
    plugin.kernel(&[ScatterAddRows], floats, strided, kernel!(indexing::scatter));
    plugin.kernel(&[Gather, IndexSelect], any, strided, kernel!(indexing::gather));
    plugin.kernel(&[Scatter, IndexAdd], any, strided, kernel!(indexing::scatter));
    plugin.kernel(&[Sort, Topk], any, strided, kernel!(ordering::sort));
    plugin.kernel(&[Cumsum, Cumprod], any, strided, kernel!(scans::scan));

    plugin.kernel(&[SgdUpdate], floats, strided, real_kernel!(sgd_update));
    plugin.kernel(&[AdamUpdate], floats, strided, real_kernel!(adam_update));
}
