//! Products, truth, log-sum-exp and norms along axes, and the order of an axis.
//!
//! Long sums go through `sum`, which is more accurate than a program's fold.

use super::{expect_floats, named};
use crate::error::ensure;
use crate::{DType, Int, Ints, Result, Tensor, ints};
use nn_plugin_api::DTypes;

/// Runs a reduction that keeps its axes with length 1, and then drops them unless `keepdim`.
fn reduce(
    name: &str,
    axes: impl Ints,
    keepdim: bool,
    body: impl FnOnce(&[i64]) -> Result<Tensor>,
) -> Result<Tensor> {
    named(name, || {
        let axes = axes.into_dims()?;
        let kept = body(&axes)?;
        if keepdim {
            return Ok(kept);
        }
        let is_named = |axis| axes.iter().any(|&at| ints::axis(at, kept.rank()).ok() == Some(axis));
        let others = (0..kept.rank()).filter(|&axis| !axes.is_empty() && !is_named(axis));
        kept.view(Vec::from_iter(others.map(|axis| kept.shape()[axis])))
    })
}

fn prod(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    let dtype = if x.dtype() == DType::Bool { DType::I64 } else { x.dtype() };
    ensure!(DTypes::NUMBERS.contains(dtype), DType, "x must have an ordered dtype, not {dtype}");
    let fold = x.backend().pointwise_reduce("y0 = x0;", "reduce_y0 = 1;", "reduce_y0 *= y0;");
    fold.input(x).axes(axes).output_as(dtype).tensor()
}

fn truth(x: &Tensor, axes: &[i64], init: &str, combine: &str) -> Result<Tensor> {
    let fold = x.backend().pointwise_reduce("y0 = (bool)x0;", init, combine);
    fold.input(x).axes(axes).output_as(DType::Bool).tensor()
}

fn any(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    truth(x, axes, "reduce_y0 = false;", "reduce_y0 = reduce_y0 || y0;")
}

fn all(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    truth(x, axes, "reduce_y0 = true;", "reduce_y0 = reduce_y0 && y0;")
}

fn logsumexp(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    expect_floats(x)?;
    if x.is_empty() {
        return x.sum_keepdim(axes)?.log();
    }
    let (backend, wide) = (x.backend(), x.dtype().widened());
    // Subtracting an infinite maximum would give NaN.
    let finite = backend.pointwise("y0 = fabs(x0) < INFINITY ? x0 : 0;");
    let shift = finite.input(&x.max_keepdim(axes)?).tensor()?;
    let terms = backend.pointwise("y0 = exp(x0 - x1);").inputs([x, &shift]).output_as(wide);
    let sum = terms.tensor()?.sum_keepdim(axes)?;
    backend.pointwise("y0 = x0 + log(x1);").inputs([&shift, &sum]).tensor()
}

/// The programs of a norm: a unit from the dominant magnitude, a term from x and the unit, and the
/// result from the unit and the terms' sum. Measured in that unit, no term overflows.
/// Where p is between -1 and 1 it is the root that could, so the unit stays 1.
const ANY_NORM: [&str; 3] = [
    "y0 = fabs(w0) >= 1 && x0 > 0 && x0 < INFINITY ? x0 : 1;",
    "y0 = pow(x0 / x1, w0);",
    "y0 = x0 * pow(x1, 1 / w0);",
];

/// The same for p = 2. Ordinary magnitudes keep the unit 1, which rounds nothing. Large ones take a
/// quarter, since a GPU need not be able to divide by more than 2^126.
const EUCLIDEAN_NORM: [&str; 3] = [
    "y0 = x0 > 0 && x0 < 1e-9 ? x0 : x0 > 1e9 && x0 < INFINITY ? x0 / 4 : 1;",
    "x0 /= x1; y0 = x0 * x0;",
    "y0 = x0 * sqrt(x1);",
];

fn norm(x: &Tensor, p: f64, axes: &[i64]) -> Result<Tensor> {
    expect_floats(x)?;
    ensure!(!p.is_nan(), Invalid, "p must be a number, not NaN");
    let (backend, dtype) = (x.backend(), x.dtype());
    if p == 0.0 {
        return x.ne(0)?.sum_keepdim(axes)?.cast(dtype);
    }
    if p == 1.0 || (x.is_empty() && p > 0.0 && p.is_finite()) {
        return x.sum_abs_keepdim(axes);
    }
    let sizes = backend.pointwise("y0 = fabs(x0);").input(x).output_as(dtype.widened()).tensor()?;
    let dominant = if p > 0.0 { sizes.max_keepdim(axes) } else { sizes.min_keepdim(axes) }?;
    if p.is_infinite() {
        return dominant.cast(dtype);
    }
    let [unit, term, root] = if p == 2.0 { EUCLIDEAN_NORM } else { ANY_NORM };
    let unit = backend.pointwise(unit).input(&dominant).weight(p).tensor()?;
    backend.pointwise(term).inputs([&sizes, &unit]).weight(p).output(&sizes).run()?;
    let sum = sizes.sum_keepdim(axes)?;
    backend.pointwise(root).inputs([&unit, &sum]).weight(p).output_as(dtype).tensor()
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])* $name:ident $keepdim:ident ($($order:ident)?);)*) => {
        /// More reductions. `axes` is one axis, a list, or `..` for all; an empty list also means all.
        impl Tensor {$(
            $(#[doc = $doc])*
            pub fn $name(&self, $($order: f64,)? axes: impl Ints) -> Result<Tensor> {
                reduce(stringify!($name), axes, false, |axes| $name(self, $($order,)? axes))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with length 1.")]
            pub fn $keepdim(&self, $($order: f64,)? axes: impl Ints) -> Result<Tensor> {
                reduce(stringify!($name), axes, true, |axes| $name(self, $($order,)? axes))
            }
        )*}
    };
}

reductions! {
    /// The product. Integers keep their dtype and wrap, and bools give i64.
    prod prod_keepdim();
    /// Whether any element is not zero, as bool.
    any any_keepdim();
    /// Whether no element is zero, as bool.
    all all_keepdim();
    /// `log(sum(exp(x)))`, computed without overflow.
    logsumexp logsumexp_keepdim();
    /// The vector norm `sum(|x|^p)^(1/p)`, whose terms cannot overflow. A `p` of infinity gives the
    /// largest magnitude, its negative the smallest, and 0 the number of elements that are not zero.
    norm norm_keepdim(p);
}

impl Tensor {
    /// The indices that [`sort`](Self::sort) gives.
    pub fn argsort(&self, axis: impl Int, descending: bool) -> Result<Tensor> {
        named("argsort", || Ok(self.sort(axis, descending)?.1))
    }
}
