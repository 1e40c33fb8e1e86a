//! Sorting, and the first few of a sort.

use super::compose::doublings;
use super::{around, with_length};
use crate::call::{Job, Lowering, Request, Rule};
use crate::error::ensure;
use crate::layouts::packed;
use crate::params::{Packed, Sort, Topk};
use crate::{DType, Int, Op, Result, Tensor, ints};
use nn_plugin_api::operands::sort::X;

/// The rule of sort and topk.
pub(super) fn sort(rule: &mut Rule) -> Result<()> {
    let shape = rule.tensor(X)?.layout().shape();
    let (axis, k) = if rule.request.op == Op::Topk {
        let Topk { k, axis, largest, .. } = rule.params()?;
        rule.set_params(Topk::new(k, 1).largest(largest));
        (axis, Some(k))
    } else {
        let Sort { axis, descending, .. } = rule.params()?;
        rule.set_params(Sort::new(1).descending(descending));
        (axis, None)
    };
    let axis = ints::axis(axis, shape.len())?;
    let seen = around(shape, axis);
    let k = k.unwrap_or(seen[1]);
    ensure!(k <= seen[1], Shape, "k is {k}, but axis {axis} of {shape:?} has {} elements", seen[1]);
    ensure!(k == 1 || !shape.is_empty(), Shape, "k must be 1 for a tensor of rank 0, not {k}");
    rule.reshape([X], seen);
    let layout = packed(&with_length(shape, axis, k))?;
    for dtype in [rule.dtype(), DType::I64] {
        rule.output(dtype, layout, Some(with_length(&seen, 1, k)));
    }
    Ok(())
}

/// One step of a bitonic network, on the positions y0 and the values y1. An element takes the first
/// (x0, x1) or the second (x2, x3) of its pair. w0 is the bit of `index` that tells the two apart,
/// and w1 the bit of the runs that are sorted backwards. Positions from w2 on are padding, which
/// goes last, and w3 says whether the order is descending.
const EXCHANGE: &str = "
    bool is_tie = x1 == x3 || isnan(x1) && isnan(x3);
    bool is_less = x1 < x3 || isnan(x3);
    bool in_order = is_tie || max(x0, x2) >= w2 ? x0 < x2 : is_less != w3;
    bool takes_first = in_order == (!(index & w0) == !(index & w1));
    y0 = takes_first ? x0 : x2;
    y1 = takes_first ? x1 : x3;";

/// Composes sort and topk as a sorting network, with one program for each of its steps.
pub(super) fn by_network(lowering: &Lowering, job: Job) -> Result<()> {
    let x = lowering.kernel_input(job, X)?.transpose()?;
    let [outer, inner, len] = x.dims()?;
    let (k, descending) = match job.request.op {
        Op::Topk => job.params::<Topk>().map(|topk| (topk.k, topk.largest))?,
        _ => (len, job.params::<Sort>()?.descending),
    };
    let padded = len.next_power_of_two();
    let shape = [outer, inner, padded];
    let mut values = lowering.cat(&[&x, &x.slice(2, ..padded - len)?], 2)?;
    let mut positions = lowering.steps(0, padded, 1)?.expand(shape)?;
    for half in doublings(padded) {
        for distance in doublings(2 * half).rev() {
            let pairs = [values.len() / (2 * distance), 2, distance];
            let sides = |all: &Tensor| -> Result<[Tensor; 2]> {
                let all = lowering.reshape(all, &pairs)?;
                Ok([all.slice(1, 0..1)?.expand(pairs)?, all.slice(1, 1..2)?.expand(pairs)?])
            };
            let [x0, x2] = sides(&positions)?;
            let [x1, x3] = sides(&values)?;
            let step = x.backend().pointwise(EXCHANGE).inputs([&x0, &x1, &x2, &x3]);
            let step = step.weights([distance, 2 * half % padded, len, descending.into()]);
            [positions, values] =
                step.output_as(DType::I64).output_as(x.dtype()).lowered(lowering)?;
        }
    }
    let first = |all: &Tensor| lowering.reshape(all, &shape)?.slice(2, ..k)?.transpose();
    lowering.deliver(job, &[Some(first(&values)?), Some(first(&positions)?)])
}

/// Ordering. NaN is the largest, -0 equals 0, and equal elements keep their order.
impl Tensor {
    fn ordered(&self, op: Op, params: Packed) -> Result<(Tensor, Tensor)> {
        self.backend().run_all::<2>(Request::new(op, &[self.into()]).with(&params)).map(Into::into)
    }

    /// Sorts along an axis, and gives `(values, indices)`. The indices are i64.
    pub fn sort(&self, axis: impl Int, descending: bool) -> Result<(Tensor, Tensor)> {
        self.ordered(Op::Sort, Sort::new(axis.as_i64()).descending(descending).into())
    }

    /// The `k` largest or smallest elements along an axis, in order, as `(values, indices)`.
    pub fn topk(&self, k: usize, axis: impl Int, largest: bool) -> Result<(Tensor, Tensor)> {
        self.ordered(Op::Topk, Topk::new(k, axis.as_i64()).largest(largest).into())
    }
}
