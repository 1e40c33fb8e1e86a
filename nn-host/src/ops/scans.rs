//! Running sums and products.

use super::along_axis;
use crate::call::Rule;
use crate::params::Axis;
use crate::{Int, Op, Result, Tensor};
use nn_plugin_api::operands::cumsum::X;

/// The rule of cumsum and cumprod.
pub(super) fn scan(rule: &mut Rule) -> Result<()> {
    along_axis(rule, [X])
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
