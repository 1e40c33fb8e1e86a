//! Reductions.

use crate::elementwise::{apply_binary, apply_unary, beside};
use crate::number::Number::{self, Float, Int};
use crate::operands::{array, numbers, store};
use ndarray::{Array2, IxDyn};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Op, params};

/// Arranges row-major elements so that a row holds what becomes one element of the result, in
/// row-major order along `axes`.
pub fn groups<T: Copy>(
    elements: impl IntoIterator<Item = T>,
    shape: &[usize],
    axes: &[i64],
) -> Result<Array2<T>> {
    let (reduced, kept): (Vec<_>, Vec<_>) =
        (0..shape.len()).partition(|&axis| axes.contains(&(axis as i64)));
    let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
    let arranged = array::<T, IxDyn>(shape, elements)?.permuted_axes([&*kept, &reduced].concat());
    array(&[count(&kept), count(&reduced)], arranged.iter().copied())
}

fn input_groups(call: &Call, axes: &[i64]) -> Result<Array2<Number>> {
    groups(numbers(call, 0)?, call.input(0)?.shape(), axes)
}

/// Where the first NaN is, or else the first largest element, or the first smallest one.
pub fn first_extreme(values: impl IntoIterator<Item = Number>, largest: bool) -> usize {
    let mut best: Option<(usize, Number)> = None;
    for (position, value) in values.into_iter().enumerate() {
        if value.is_nan() {
            return position;
        }
        if best.is_none_or(|(_, best)| if largest { value > best } else { value < best }) {
            best = Some((position, value));
        }
    }
    best.map_or(0, |(position, _)| position)
}

/// The mean, and the sum of the squared distances from it.
pub fn moments(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let mean = values.clone().sum::<f64>() / values.clone().count() as f64;
    (mean, values.map(|x| (x - mean) * (x - mean)).sum())
}

pub fn reduce(call: &Call) -> Result<()> {
    let (op, mut results) = (call.op(), Vec::new());
    for group in input_groups(call, &call.params::<params::Reduce>()?.axes)?.outer_iter() {
        if matches!(op, Op::Max | Op::Min) {
            results.push(group[first_extreme(group.iter().copied(), op == Op::Max)]);
            continue;
        }
        let mut sum = beside(call.dtype(), 0.0);
        for &x in group {
            let term = if op == Op::SumAbs { apply_unary(Op::Abs, x)? } else { x };
            sum = apply_binary(Op::Add, sum, term)?;
        }
        results.push(match (op, sum) {
            (Op::Mean, Float(sum)) => Float(sum / group.len() as f64),
            (Op::Mean, Int(_)) => apply_binary(Op::Div, sum.cast(DType::I64), group.len().into())?,
            _ => sum,
        });
    }
    store(call, 0, results)
}

pub fn var(call: &Call) -> Result<()> {
    let params::Var { axes, correction, .. } = call.params()?;
    let groups = input_groups(call, &axes)?;
    let divisor = (groups.ncols() as f64 - correction).max(0.0);
    let squares = groups.outer_iter().map(|group| moments(group.iter().map(|x| x.float())).1);
    store(call, 0, squares.map(|squares| squares / divisor))
}

pub fn arg_extreme(call: &Call) -> Result<()> {
    let (groups, largest) = (input_groups(call, &[1])?, call.op() == Op::Argmax);
    store(call, 0, groups.outer_iter().map(|group| first_extreme(group.iter().copied(), largest)))
}
