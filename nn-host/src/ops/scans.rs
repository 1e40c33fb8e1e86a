//! Running sums and products.

use super::along_axis;
use crate::call::{Job, Lowering, Rule};
use crate::params::Axis;
use crate::{Int, Op, Out, Result, Tensor};
use nn_plugin_api::operands::cumsum::X;

/// The rule of cumsum and cumprod.
pub(super) fn scan(rule: &mut Rule) -> Result<()> {
    along_axis(rule, [X])
}

/// The longest axis that is composed strictly in order.
const SHORT: usize = 64;

/// Scans each of about √n blocks in order, all at once, and then carries each block's last result
/// into the next. Steps that double would be fewer, but their sums of positive terms can fall.
pub(super) fn by_blocks(lowering: &Lowering, job: Job) -> Result<()> {
    let op = if job.request.op == Op::Cumsum { Op::Add } else { Op::Mul };
    let y = lowering.row_major_copy(&lowering.kernel_input(job, X)?)?;
    let carry = |from: Tensor, to: Tensor| {
        lowering.apply(op, &[(&from).into(), (&to).into()], Out::Into(&to)).map(drop)
    };
    let len = y.shape()[1];
    let block = len.isqrt().max(SHORT).min(len);
    for at in 1..block {
        carry(y.slice_step(1, at - 1..len - 1, block)?, y.slice_step(1, at.., block)?)?;
    }
    for start in (block..len).step_by(block) {
        carry(y.slice(1, start - 1..start)?, y.slice(1, start..start + block)?)?;
    }
    lowering.deliver(job, &[Some(y)])
}

/// Scans. They keep the dtype, and integers wrap.
impl Tensor {
    /// The sum of each element and those before it along an axis.
    pub fn cumsum(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Cumsum, &[self.into()], Axis::new(axis.as_i64()))
    }

    /// The product of each element and those before it along an axis.
    pub fn cumprod(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Cumprod, &[self.into()], Axis::new(axis.as_i64()))
    }
}
