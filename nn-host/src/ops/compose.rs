//! Which operations can be made from which others, and the steps that compositions are written in.
//! Each composition is in its family's file.
//!
//! | Missing kernel | Made from |
//! |---|---|
//! | any in f16 or bf16, except `cast` and the programs | `cast` to f32, the f32 kernel, and one `cast` back |
//! | `linear`, `linear_backward` | `matmul`, `add`, `sum` and the activation |
//! | `quantize`, `dequantize` | programs on views of the blocks |
//! | `quantized_linear`, `quantized_gather_rows` | `dequantize`, with `linear` or `gather_rows` |
//! | `cat`, `slice_assign` | `copy`, with `mul` and `add` for a scaled integer slice |
//! | `gather`, `index_select`, `index_add`, `flip`, `pad` | `gather_rows`, `scatter_add_rows` and `cat` |
//! | `sort`, `topk`, `scatter` | a sorting network of programs, in about log²n / 2 passes |
//! | the scans | `add` or `mul`, in about 2√n steps |
//! | the other operations and activations of ABI 1.2 | elementwise operations, means and `layer_norm`. Without `abs`, `max`, `clamp` and `div`, the squares of `rms_norm` can overflow. |
//! | in host memory, `copy`, and `gather_rows` of a large table that is not row-major | the host's own loop |

use super::{
    activations, copies, create, indexing, norms, ordering, pooling, positions, products,
    quantized, scans,
};
use crate::call::{Composition, Job, Lowering, Request, Support, can_widen, widen};
use crate::params::{Arange, Axis, Full, Packed, Reduce};
use crate::table::Table;
use crate::{DType, Input, Ints, Op, Out, Result, Scalar, Tensor};
use nn_plugin_api::DTypes;

/// How an operation is computed from a plugin's other kernels, if it has the main ones of them.
pub(crate) fn composition(table: &Table, op: Op, dtype: DType) -> Option<Composition> {
    use Op::*;
    let has_in = |ops: &[Op], dtype| ops.iter().all(|&op| table.row(op, dtype).is_some());
    let has = |ops: &[Op]| has_in(ops, dtype);
    let can_copy = table.uses_host_memory() || has(&[Copy]);
    let can_pick = can_copy && has(&[GatherRows]);
    let can_place = can_pick && has_in(&[Arange, Add, GatherRows], DType::I64);
    let can_sort = |dtype| has_in(&[Pointwise], dtype) && has_in(&[Arange, Pointwise], DType::I64);
    let can_fold = has(&[Add, Where]) || !DTypes::ORDERED.contains(dtype);
    let can_scatter = can_place && can_sort(DType::I64) && can_fold;
    let can_decode = has(&[Dequantize]) || (can_copy && has_in(&[Pointwise], DType::F32));
    let widens = dtype.is_half() && op != Cast && can_widen(table, op, dtype);
    let lower: fn(&Lowering, Job) -> Result<()> = match op {
        Copy => copies::by_copies,
        Cat if can_copy => copies::by_copies,
        SliceAssign if can_copy => copies::slice_assign_by_copy,
        // The first two would need a copy in f32 too, and a program is compiled for its dtypes.
        Cat | SliceAssign | Pointwise | PointwiseReduce => return None,
        IndexSelect if can_pick => indexing::index_select_by_rows,
        Gather if can_place => indexing::gather_by_rows,
        Flip if can_place => copies::flip_by_index,
        Pad if can_place && has(&[Full]) => copies::pad_by_cat,
        Full | Arange | Random | Dequantize | QuantizedGatherRows if widens => create::in_f32,
        _ if widens => widen,
        // In 16 bits these would round after each step.
        _ if dtype.is_half() => return None,
        Linear if has(&[Matmul]) => products::linear_by_matmul,
        LinearBackward if has(&[Matmul]) => products::linear_backward_by_matmul,
        Quantize if can_place && has_in(&[Abs, Argmax, Pointwise], DType::F32) => {
            quantized::by_programs::quantize
        }
        Dequantize if can_copy && has_in(&[Pointwise], DType::F32) => {
            quantized::by_programs::dequantize
        }
        QuantizedLinear if can_decode && (has(&[Linear]) || has(&[Matmul])) => {
            quantized::linear_by_values
        }
        QuantizedGatherRows if can_decode && has_in(&[GatherRows], DType::U8) => {
            quantized::gather_rows_by_bytes
        }
        Hardswish | Hardsigmoid if has(&[Add, Relu6, Div, Mul]) => activations::hard_by_relu6,
        Scatter if can_scatter => indexing::scatter_by_rows,
        IndexAdd if can_copy && has(&[ScatterAddRows]) => indexing::index_add_by_rows,
        IndexAdd if can_scatter => indexing::index_add_by_scatter,
        Sort | Topk if can_copy && can_sort(dtype) => ordering::by_network,
        Cumsum if can_copy && has(&[Add]) => scans::by_blocks,
        Cumprod if can_copy && has(&[Mul]) => scans::by_blocks,
        RmsNorm if has(&[Mul, Mean, Rsqrt]) => norms::rms_norm_by_means,
        RmsNormBackward if has(&[Mul, Mean, Sum]) => norms::rms_norm_backward_by_means,
        GroupNorm if has(&[LayerNorm, Mul, Add]) => norms::group_norm_by_rows,
        GroupNormBackward if has(&[LayerNormBackward, Mul, Sum]) => {
            norms::group_norm_backward_by_rows
        }
        Rope if has(&[Mul, Add, Sub]) => positions::rope_by_halves,
        AdaptiveAvgPool2d if has(&[Mean]) => pooling::adaptive_by_means,
        AdaptiveAvgPool2dBackward if has(&[Full, Div]) => pooling::adaptive_backward_by_shares,
        _ => return None,
    };
    // On a device, a copy with no kernel goes through the host's memory.
    let leaves_device = op == Copy && !table.uses_host_memory();
    Some(Composition {
        lower,
        support: if leaves_device { Support::Fallback } else { Support::Composed },
    })
}

/// The powers of two below `len`.
pub(super) fn doublings(len: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..len.next_power_of_two().ilog2()).map(|power| 1 << power)
}

/// Each of these lowers one call into a new tensor.
impl Lowering<'_> {
    pub(super) fn with(
        &self,
        op: Op,
        inputs: &[&Tensor],
        params: impl Into<Packed>,
    ) -> Result<Tensor> {
        let inputs = Vec::from_iter(inputs.iter().map(|&x| Input::from(x)));
        self.tensor(Request::new(op, &inputs).with(&params.into()))
    }

    pub(super) fn unary(&self, op: Op, x: &Tensor) -> Result<Tensor> {
        self.apply(op, &[x.into()], Out::New)
    }

    pub(super) fn binary<'a>(&self, op: Op, a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> {
        self.apply(op, &[a.into(), b.into()], Out::New)
    }

    /// `a`, or its product with an optional `b`.
    pub(super) fn times(&self, a: &Tensor, b: Option<&Tensor>) -> Result<Tensor> {
        b.map_or_else(|| Ok(a.clone()), |b| self.binary(Op::Mul, a, b))
    }

    /// A reduction that keeps its axes.
    pub(super) fn reduce(&self, op: Op, x: &Tensor, axes: impl Ints) -> Result<Tensor> {
        self.with(op, &[x], Reduce::new().axes(axes.into_dims()?).keepdim(true))
    }

    pub(super) fn cat(&self, parts: &[&Tensor], axis: usize) -> Result<Tensor> {
        self.with(Op::Cat, parts, Axis::new(axis as i64))
    }

    pub(super) fn full(&self, shape: impl Ints, value: Scalar, dtype: DType) -> Result<Tensor> {
        self.with(Op::Full, &[], Full::new(shape.into_dims()?, value).dtype(dtype))
    }

    /// `count` values of i64, `step` apart.
    pub(super) fn steps(&self, start: i64, count: usize, step: i64) -> Result<Tensor> {
        let range = Arange::new(start.into(), (start + count as i64 * step).into());
        self.with(Op::Arange, &[], range.step(step.into()).dtype(DType::I64))
    }
}
