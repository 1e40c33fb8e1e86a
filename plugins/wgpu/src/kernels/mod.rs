//! The operations, each as a function from a call to a plan. Their kernels have a few shapes:
//!
//! | Shape | Structure | Serves |
//! |---|---|---|
//! | map | A thread for each element, or each aligned four | elementwise operations, copies, casts, `random`, optimizers, gathers, `rope`, `pointwise` |
//! | fold | Up to 256 threads for each output, joined by subgroup shuffles and shared memory, or four outputs to a thread where those are neighbours; long inputs go in parts. A second pass can follow | reductions, softmax, norms, losses, pooling, one-row and integer products, convolutions with a column or two, `pointwise_reduce` |
//! | scan | A fold of each part of a row, a scan of those totals, and a second pass | `cumsum`, `cumprod` |
//! | sort | Bitonic tiles of 1,024, then merges. Each pass keeps only the first k | `sort`, `topk` |
//! | scatter | A sort of the indices, then a scan of each run of equal ones | `scatter`, `index_add`, `scatter_add_rows` |
//! | tiles | Slabs of 16 in shared memory, 4×4 to 8×8 results a thread or cooperative matrices, any strides, split depth, and bias, residual and activation fused | `matmul`, `linear`, and convolution in three directions as an implicit product |
//! | depthwise | Four groups by four pixels to a thread, with each pixel loaded once for a row of the window | depthwise convolution in three directions |
//! | attention | Tiles of 32×32 scores with a running softmax, so memory is linear in the positions | attention and its gradients |
//! | decoding | A workgroup streams one part of the keys and values once, for four queries of the heads that share them. A fold joins the parts | attention with up to 8 queries of width up to 512 |
//! | transpose | Shared tiles of 32×32 | copies that change the fastest axis |
//!
//! Named operations and programs share the functions in `src/wgsl`. A strided convolution's `dx` is
//! one product for each remainder of the stride.

mod attention;
mod convolution;
mod copies;
mod create;
mod decoding;
mod depthwise;
mod elementwise;
pub mod indexing;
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

use crate::plan::{Launch, Plan};
use nn_plugin_api::sdk::{Call, Flags, Result};
use nn_plugin_api::{DType, DTypes, Op};

/// Plans one call.
type Planner = fn(&mut Plan, &Call) -> Result<()>;

/// How an operation is served.
pub struct Kernel {
    pub dtypes: DTypes,
    pub flags: Flags,
    pub planner: Planner,
}

/// The floats that the device computes with. Halves are widened as they are loaded.
const FLOATS: DTypes = DTypes::of(&[DType::F32, DType::F16, DType::Bf16]);
/// Every dtype with arithmetic or an order, but f64.
const COMPUTED: DTypes = FLOATS.and(&[DType::I32, DType::I64, DType::U8, DType::Bool]);

/// The kernel of an operation, unless it is a view or is newer than this plugin.
pub fn kernel(op: Op) -> Option<Kernel> {
    let usual = Flags::STRIDED | Flags::ACCUMULATE;
    let each = usual | Flags::IN_PLACE | Flags::SCALARS;
    let product = usual | Flags::HALF_WEIGHTS;
    let any = DTypes::ANY;
    let single = DTypes::from(DType::F32);
    let (dtypes, flags, planner): (_, _, Planner) = match op {
        Op::Full => (any, usual, create::full),
        Op::Arange => (COMPUTED, usual, create::arange),
        Op::Random => (FLOATS, usual, create::random),
        Op::Copy | Op::Cast => (any, usual | Flags::IN_PLACE, copies::copy_or_cast),
        Op::Cat => (any, usual, copies::cat),
        Op::SliceAssign => (any, Flags::STRIDED, copies::slice_assign),
        Op::Flip => (any, Flags::STRIDED, copies::flip),
        Op::Pad => (any, Flags::STRIDED, copies::pad),
        _ if Op::UNARY.contains(&op) || Op::BINARY.contains(&op) => {
            (COMPUTED, each, elementwise::function)
        }
        Op::Clamp => (COMPUTED, each, elementwise::clamp),
        Op::Where => (COMPUTED, each, elementwise::choose),
        Op::MaskedFill => (COMPUTED, each, elementwise::masked_fill),
        Op::ActivationBackward => (FLOATS, each, elementwise::activation_backward),
        Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min => (COMPUTED, usual, reduce::reduce),
        Op::Var => (FLOATS, usual, reduce::var),
        Op::Argmax | Op::Argmin => (COMPUTED, usual, reduce::arg_extreme),
        Op::Matmul => (COMPUTED, product, products::matmul),
        Op::Linear => (FLOATS, product, products::linear),
        Op::LinearBackward => (FLOATS, usual, products::linear_backward),
        Op::Quantize => (FLOATS, Flags::STRIDED, quantized::quantize),
        Op::Dequantize => (FLOATS, usual, quantized::dequantize),
        Op::QuantizedLinear => (FLOATS, usual, quantized::linear),
        Op::QuantizedGatherRows => (FLOATS, Flags::STRIDED, quantized::gather_rows),
        Op::Softmax | Op::LogSoftmax => (FLOATS, usual, softmax::forward),
        Op::SoftmaxBackward | Op::LogSoftmaxBackward => (FLOATS, usual, softmax::backward),
        Op::NllLoss => (FLOATS, usual, losses::nll_loss),
        Op::NllLossBackward => (FLOATS, usual, losses::nll_loss_backward),
        Op::CrossEntropy => (FLOATS, usual, losses::cross_entropy),
        Op::Mse => (FLOATS, usual, losses::mse),
        Op::LayerNorm => (FLOATS, usual, norms::layer_norm),
        Op::LayerNormBackward => (FLOATS, usual, norms::layer_norm_backward),
        Op::BatchNorm => (FLOATS, usual, norms::batch_norm),
        Op::BatchNormBackward => (FLOATS, usual, norms::batch_norm_backward),
        Op::RmsNorm => (FLOATS, usual, norms::rms_norm),
        Op::RmsNormBackward => (FLOATS, usual, norms::rms_norm_backward),
        Op::GroupNorm => (FLOATS, usual, norms::group_norm),
        Op::GroupNormBackward => (FLOATS, usual, norms::group_norm_backward),
        Op::Rope => (FLOATS, usual, positions::rope),
        Op::Conv2d => (FLOATS, usual, convolution::conv2d),
        Op::Conv2dBackward => (FLOATS, usual, convolution::conv2d_backward),
        Op::MaxPool2d | Op::AvgPool2d => (FLOATS, usual, pooling::pool),
        Op::MaxPool2dBackward => (FLOATS, usual, pooling::max_pool_backward),
        Op::AvgPool2dBackward => (FLOATS, usual, pooling::avg_pool_backward),
        Op::AdaptiveAvgPool2d => (FLOATS, usual, pooling::adaptive_avg_pool),
        Op::AdaptiveAvgPool2dBackward => (FLOATS, usual, pooling::adaptive_avg_pool_backward),
        Op::Upsample2d => (FLOATS, usual, pooling::upsample),
        Op::Upsample2dBackward => (FLOATS, usual, pooling::upsample_backward),
        Op::GatherRows => (any, Flags::STRIDED, tables::gather_rows),
        Op::ScatterAddRows => (FLOATS, Flags::STRIDED, tables::scatter_add_rows),
        Op::Gather | Op::IndexSelect => (any, Flags::STRIDED, indexing::gather_or_select),
        Op::Scatter => (any, Flags::STRIDED, indexing::scatter),
        Op::IndexAdd => (COMPUTED, Flags::STRIDED, indexing::index_add),
        Op::Sort | Op::Topk => (COMPUTED, Flags::STRIDED, ordering::sort_or_topk),
        Op::Cumsum | Op::Cumprod => (COMPUTED, usual, scans::scan),
        Op::SgdUpdate => (FLOATS, Flags::STRIDED, optimizers::sgd),
        Op::AdamUpdate => (FLOATS, Flags::STRIDED, optimizers::adam),
        Op::Attention => (FLOATS, Flags::STRIDED, attention::forward),
        // This adds up across launches, which needs results in f32. The host widens halves.
        Op::AttentionBackward => (single, usual, attention::backward),
        Op::Pointwise => (COMPUTED, usual | Flags::IN_PLACE, programs::pointwise),
        Op::PointwiseReduce => (COMPUTED, usual, programs::pointwise_reduce),
        _ => return None,
    };
    Some(Kernel { dtypes, flags, planner })
}

/// The start of each of a call's launches, for the operations whose parameters reach a plan in no
/// other way. Where two such starts declare the same items, the plans differ only in their values.
pub fn constants(op: Op) -> Option<fn(&Call) -> Result<Launch>> {
    match op {
        Op::SgdUpdate => Some(optimizers::sgd_constants),
        Op::AdamUpdate => Some(optimizers::adam_constants),
        Op::Random => Some(create::random_constants),
        _ => None,
    }
}

/// A kernel's axes, which the host has made explicit and sorted.
fn axes(axes: &[i64]) -> Vec<usize> {
    axes.iter().map(|&axis| axis as usize).collect()
}

/// Two 64-bit values as the four words of a parameter.
fn long_pair(first: u64, second: u64) -> [isize; 4] {
    [first, first >> 32, second, second >> 32].map(|word| word as u32 as isize)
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
