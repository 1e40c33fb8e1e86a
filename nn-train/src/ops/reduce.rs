//! Reductions along axes.

use super::elementwise::times;
use super::from_front;
use super::views::reshaped;
use crate::Var;
use crate::precision::widen;
use crate::saved::Saved;
use crate::saved::dims;
use nn_host::{Dims, Ints, Result, Tensor};

/// What a reduction did to a shape.
pub(super) struct Reduced {
    axes: Dims<i64>,
    shape: Dims,
    /// The shape with the reduced axes at length 1.
    kept: Dims,
    /// How many elements went into each result.
    count: f64,
}

impl Reduced {
    /// A result or its gradient, as it broadcasts against the input.
    pub fn keep(&self, y: &Tensor) -> Result<Tensor> {
        reshaped(y, &self.kept)
    }

    /// The same, repeated to the input's shape.
    fn expand(&self, y: &Tensor) -> Result<Tensor> {
        self.keep(y)?.expand(&self.shape[..])
    }
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])* $name:ident $keepdim:ident $record:ident;)*) => {
        /// Reductions. `axes` is one axis, a list, or `..` for all.
        impl Var {$(
            $(#[doc = $doc])*
            pub fn $name(&self, axes: impl Ints) -> Result<Var> {
                let axes = axes.into_dims()?;
                self.$record(stringify!($name), self.value.$name(&axes[..])?, axes)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with length 1.")]
            pub fn $keepdim(&self, axes: impl Ints) -> Result<Var> {
                let axes = axes.into_dims()?;
                self.$record(stringify!($name), self.value.$keepdim(&axes[..])?, axes)
            }
        )*}
    };
}

reductions! {
    /// The sum.
    sum sum_keepdim record_sum;
    /// The sum of the magnitudes.
    sum_abs sum_abs_keepdim record_sum_abs;
    /// The mean.
    mean mean_keepdim record_mean;
    /// The largest element. Equal ones share the gradient evenly.
    max max_keepdim record_extreme;
    /// The smallest element. Equal ones share the gradient evenly.
    min min_keepdim record_extreme;
}

/// Variances.
impl Var {
    /// The variance: biased with correction 0, and unbiased with 1.
    pub fn var(&self, axes: impl Ints, correction: usize) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_var(self.value.var(&axes[..], correction)?, axes, correction)
    }

    /// [`var`](Self::var), keeping the axes with length 1.
    pub fn var_keepdim(&self, axes: impl Ints, correction: usize) -> Result<Var> {
        let axes = axes.into_dims()?;
        self.record_var(self.value.var_keepdim(&axes[..], correction)?, axes, correction)
    }

    pub(super) fn reduction<S: Saved>(
        &self,
        name: &'static str,
        y: Tensor,
        axes: Dims<i64>,
        saved: S,
        gradient: impl FnOnce(S, Tensor, Reduced) -> Result<Tensor> + Send + 'static,
    ) -> Result<Var> {
        let shape = dims(&self.value);
        let mut reduced = Reduced { axes, shape, kept: shape, count: 1.0 };
        for axis in 0..shape.len() {
            if axes.is_empty() || axes.iter().any(|&named| from_front(named, shape.len()) == axis) {
                reduced.count *= std::mem::replace(&mut reduced.kept[axis], 1) as f64;
            }
        }
        self.chain(name, y, saved, move |saved, dy| gradient(saved, dy, reduced))
    }

    fn record_sum(&self, name: &'static str, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        self.reduction(name, y, axes, (), |(), dy, reduced| reduced.expand(&dy))
    }

    fn record_mean(&self, name: &'static str, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        self.reduction(name, y, axes, (), |(), dy, reduced| {
            reduced.expand(&widen(dy)?.div(reduced.count)?)
        })
    }

    fn record_sum_abs(&self, name: &'static str, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        self.reduction(name, y, axes, self.value.clone(), |x, dy, reduced| {
            times(widen(x.sign()?)?, &reduced.keep(&widen(dy)?)?)
        })
    }

    fn record_extreme(&self, name: &'static str, y: Tensor, axes: Dims<i64>) -> Result<Var> {
        self.reduction(name, y.clone(), axes, [self.value.clone(), y], |[x, y], dy, reduced| {
            let dy = widen(dy)?;
            let chosen = x.eq(&reduced.keep(&y)?)?.cast(dy.dtype())?;
            let share = reduced.keep(&dy)?.div(&chosen.sum_keepdim(&reduced.axes[..])?)?;
            times(chosen, &share)
        })
    }

    fn record_var(&self, y: Tensor, axes: Dims<i64>, correction: usize) -> Result<Var> {
        self.reduction("var", y, axes, self.value.clone(), move |x, dy, reduced| {
            let (x, dy) = (widen(x)?, widen(dy)?);
            let scale = 2.0 / (reduced.count - correction as f64).max(0.0);
            times(x.sub(&x.mean_keepdim(&reduced.axes[..])?)?, &reduced.keep(&dy)?.mul(scale)?)
        })
    }
}
