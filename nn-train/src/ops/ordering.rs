//! Sorting, and the first few of a sort.

use crate::Var;
use nn_host::{Int, Result, Tensor};

/// Ordering. NaN is the largest, and equal elements keep their order.
impl Var {
    /// Sorts along an axis, and gives `(values, indices)`. The indices are i64.
    pub fn sort(&self, axis: impl Int, descending: bool) -> Result<(Var, Tensor)> {
        let (y, indices) = self.value.sort(axis, descending)?;
        Ok((self.gathered("sort", y, &indices, axis.as_i64())?, indices))
    }

    /// The `k` largest or smallest elements along an axis, in order, as `(values, indices)`.
    pub fn topk(&self, k: usize, axis: impl Int, largest: bool) -> Result<(Var, Tensor)> {
        let (y, indices) = self.value.topk(k, axis, largest)?;
        Ok((self.gathered("topk", y, &indices, axis.as_i64())?, indices))
    }
}
