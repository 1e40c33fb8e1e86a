//! Sorting, and the first few of a sort.

use super::{around, with_length};
use crate::call::{Request, Rule};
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
