//! Running sums and products.

use crate::Var;
use crate::precision::widen;
use nn_host::{DType, Int, Result, Tensor};

/// The sum of each element and those after it.
fn sum_from_end(x: &Tensor, axis: i64) -> Result<Tensor> {
    x.flip(axis)?.cumsum(axis)?.flip(axis)
}

/// An element's gradient is the sum of `dy * y` from it on, with the element divided out. Zeros
/// cannot be divided out, so the first of them has a sum of its own, in which it counts as 1. That
/// zero leaves no gradient to the elements after it.
fn cumprod_gradient(x: &Tensor, dy: &Tensor, axis: i64) -> Result<Tensor> {
    let is_zero = x.eq(0)?;
    let zeros = is_zero.cast(DType::I32)?.cumsum(axis)?;
    let (is_before, is_first) = (zeros.eq(0)?, zeros.eq(1)?.mul(&is_zero)?);
    let terms = x.masked_fill(&is_first, 1)?.cumprod(axis)?.mul(dy)?;
    let before = sum_from_end(&is_before.where_cond(&terms, 0)?, axis)?.div(x)?;
    let first = terms.masked_fill(&is_before, 0)?.sum_keepdim(axis)?;
    is_before.where_cond(&before, &is_first.where_cond(&first, 0)?)
}

/// Scans.
impl Var {
    /// The sum of each element and those before it along an axis.
    pub fn cumsum(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.cumsum(axis)?, axis.as_i64());
        self.chain("cumsum", y, (), move |(), dy| sum_from_end(&widen(dy)?, axis))
    }

    /// The product of each element and those before it along an axis.
    pub fn cumprod(&self, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.cumprod(axis)?, axis.as_i64());
        self.chain("cumprod", y, self.value.clone(), move |x, dy| {
            cumprod_gradient(&widen(x)?, &widen(dy)?, axis)
        })
    }
}
