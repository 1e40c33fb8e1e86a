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

/// The powers of two below `len`.
pub(super) fn doublings(len: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..len.next_power_of_two().ilog2()).map(|power| 1 << power)
}

/// Two views of a tensor, of which the second lies `distance` further along an axis.
pub(super) fn shifted(x: &Tensor, axis: usize, distance: usize) -> Result<[Tensor; 2]> {
    Ok([x.slice(axis, ..x.shape()[axis] - distance)?, x.slice(axis, distance..)?])
}

/// After each step, an element covers twice as many of those before it.
pub(super) fn by_doubling(lowering: &Lowering, job: Job) -> Result<()> {
    let op = if job.request.op == Op::Cumsum { Op::Add } else { Op::Mul };
    let y = lowering.row_major_copy(&lowering.kernel_input(job, X)?)?;
    for distance in doublings(y.shape()[1]) {
        let [earlier, later] = shifted(&y, 1, distance)?;
        lowering.apply(op, &[(&earlier).into(), (&later).into()], Out::Into(&later))?;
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
