//! Reductions along axes.

use super::around;
use crate::call::{Batch, Rule};
use crate::error::ensure;
use crate::layouts::packed;
use crate::params::{ArgReduce, Reduce, Var};
use crate::{DType, Dims, Int, Ints, Op, Result, Tensor, ints};
use nn_plugin_api::operands;

/// What a list of axes makes of a shape.
pub(super) struct Reduced {
    /// Sorted, explicit and counted from the front.
    pub axes: Dims<i64>,
    /// The shape with those axes at length 1.
    pub kept: Dims,
    /// The shape without them.
    pub dropped: Dims,
}

pub(super) fn reduced(shape: &Dims, axes: &Dims<i64>) -> Result<Reduced> {
    let mut chosen = if axes.is_empty() { u32::MAX } else { 0 };
    for &axis in axes.iter() {
        let bit = 1 << ints::axis(axis, shape.len())?;
        ensure!(chosen & bit == 0, Shape, "{axes:?} names an axis twice");
        chosen |= bit;
    }
    let (all, is_chosen) = (0..shape.len(), |axis: &usize| chosen & 1 << axis != 0);
    let list = |items: &mut dyn Iterator<Item = usize>| Dims::collect(items).unwrap_or_default();
    Ok(Reduced {
        axes: list(&mut all.clone().filter(is_chosen)).map(|axis| axis as i64),
        kept: list(&mut all.clone().map(|axis| if is_chosen(&axis) { 1 } else { shape[axis] })),
        dropped: list(&mut all.filter(|axis| !is_chosen(axis)).map(|axis| shape[axis])),
    })
}

/// An extreme needs at least one element along the reduced axes.
fn check_not_empty(shape: &Dims, axes: &Dims<i64>) -> Result<()> {
    let empty = axes.iter().find(|&&axis| shape[axis as usize] == 0);
    ensure!(empty.is_none(), Shape, "{shape:?} has no element along the axes {axes:?}");
    Ok(())
}

pub(super) fn reduce(rule: &mut Rule) -> Result<()> {
    use operands::sum::X;
    let op = rule.request.op;
    let shape = rule.tensor(X)?.layout().shape();
    let (result, keepdim);
    if op == Op::Var {
        let var = rule.params::<Var>()?;
        ensure!(
            var.correction.is_finite(),
            Invalid,
            "correction must be finite, not {}",
            var.correction
        );
        (result, keepdim) = (reduced(shape, &var.axes)?, var.keepdim);
        rule.set_params(var.axes(result.axes).keepdim(true));
    } else {
        let reduce = rule.params::<Reduce>()?;
        (result, keepdim) = (reduced(shape, &reduce.axes)?, reduce.keepdim);
        rule.set_params(reduce.axes(result.axes).keepdim(true));
    }
    if matches!(op, Op::Max | Op::Min) {
        check_not_empty(shape, &result.axes)?;
    }
    let dtype =
        if (op, rule.dtype()) == (Op::Sum, DType::Bool) { DType::I64 } else { rule.dtype() };
    rule.output(
        dtype,
        packed(if keepdim { &result.kept } else { &result.dropped })?,
        Some(result.kept),
    );
    Ok(())
}

pub(super) fn arg_reduce(rule: &mut Rule) -> Result<()> {
    use operands::argmax::{X, out};
    let ArgReduce { axis, keepdim, .. } = rule.params()?;
    let shape = rule.tensor(X)?.layout().shape();
    let result = reduced(shape, &[axis].into())?;
    check_not_empty(shape, &result.axes)?;
    let axis = ints::axis(axis, shape.len())?;
    let seen = around(shape, axis);
    rule.set_batch(Batch {
        rank: shape.len(),
        reduced: Some(axis),
        inputs: &[X],
        outputs: &[out::Y],
    });
    rule.reshape([X], seen);
    rule.set_params(ArgReduce::new(1));
    let layout = packed(if keepdim { &result.kept } else { &result.dropped })?;
    rule.output(DType::I64, layout, Some([seen[0], seen[2]].into()));
    Ok(())
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])* $op:ident $name:ident $keepdim:ident;)*) => {
        /// Reductions. `axes` is one axis, a list, or `..` for all; an empty list also means all.
        impl Tensor {$(
            $(#[doc = $doc])*
            pub fn $name(&self, axes: impl Ints) -> Result<Tensor> {
                self.apply_with(Op::$op, &[self.into()], Reduce::new().axes(axes.into_dims()?))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with length 1.")]
            pub fn $keepdim(&self, axes: impl Ints) -> Result<Tensor> {
                self.apply_with(Op::$op, &[self.into()], Reduce::new().axes(axes.into_dims()?).keepdim(true))
            }
        )*}
    };
}

reductions! {
    /// The sum. Integers keep their dtype and wrap, and bools give i64.
    Sum sum sum_keepdim;
    /// The sum of the magnitudes.
    SumAbs sum_abs sum_abs_keepdim;
    /// The mean. That of integers truncates.
    Mean mean mean_keepdim;
    /// The largest element, or NaN if there is one.
    Max max max_keepdim;
    /// The smallest element, or NaN if there is one.
    Min min min_keepdim;
}

/// Variances, and where the extremes are.
impl Tensor {
    /// The variance: biased with correction 0, and unbiased with 1.
    pub fn var(&self, axes: impl Ints, correction: usize) -> Result<Tensor> {
        self.apply_with(
            Op::Var,
            &[self.into()],
            Var::new().axes(axes.into_dims()?).correction(correction as f64),
        )
    }

    /// [`var`](Self::var), keeping the axes with length 1.
    pub fn var_keepdim(&self, axes: impl Ints, correction: usize) -> Result<Tensor> {
        let var = Var::new().axes(axes.into_dims()?).correction(correction as f64);
        self.apply_with(Op::Var, &[self.into()], var.keepdim(true))
    }

    /// The position of the first NaN along an axis, or else of the first largest element, as i64.
    pub fn argmax(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Argmax, &[self.into()], ArgReduce::new(axis.as_i64()))
    }

    /// [`argmax`](Self::argmax), keeping the axis with length 1.
    pub fn argmax_keepdim(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Argmax, &[self.into()], ArgReduce::new(axis.as_i64()).keepdim(true))
    }

    /// The position of the first NaN along an axis, or else of the first smallest element, as i64.
    pub fn argmin(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Argmin, &[self.into()], ArgReduce::new(axis.as_i64()))
    }

    /// [`argmin`](Self::argmin), keeping the axis with length 1.
    pub fn argmin_keepdim(&self, axis: impl Int) -> Result<Tensor> {
        self.apply_with(Op::Argmin, &[self.into()], ArgReduce::new(axis.as_i64()).keepdim(true))
    }
}
