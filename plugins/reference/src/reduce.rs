//! Reductions.

use crate::arrays::{View, array, store};
use crate::elementwise::{apply_binary, apply_unary, beside};
use crate::moments::{moments, sum_over};
use crate::number::Number::{self, Float};
use ndarray::{Array2, IxDyn};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Op, operands, params};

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

/// The parts of the input that each become one element of the result.
fn input_groups<'a>(call: &Call<'a>, axes: &[i64]) -> Result<impl Iterator<Item = View<'a>>> {
    // Every reduction has this one input.
    use operands::sum::X;
    Ok(View::of(call, X)?.parts(|axis| axes.contains(&(axis as i64))))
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

fn reduce_group(op: Op, dtype: DType, group: View) -> Result<Number> {
    let mut numbers = group.numbers();
    if matches!(op, Op::Max | Op::Min) {
        let position = first_extreme(numbers.clone(), op == Op::Max);
        return numbers
            .nth(position)
            .ok_or_else(|| Error::internal("an empty group has no extreme"));
    }
    if op == Op::Mean && dtype.is_float() {
        return Ok(Float(sum_over(group.floats(), group.len() as f64)));
    }
    let sum = numbers.try_fold(beside(dtype, 0.0), |sum, x| {
        apply_binary(Op::Add, sum, if op == Op::SumAbs { apply_unary(Op::Abs, x)? } else { x })
    })?;
    match op {
        Op::Mean => apply_binary(Op::Div, sum.cast(DType::I64), group.len().into()),
        _ => Ok(sum),
    }
}

pub fn reduce(call: &Call) -> Result<()> {
    // Every reduction has this one output.
    use operands::sum::out;
    let axes = call.params::<params::Reduce>()?.axes;
    let results =
        input_groups(call, &axes)?.map(|group| reduce_group(call.op(), call.dtype(), group));
    store(call, out::Y, results.collect::<Result<Vec<_>>>()?)
}

pub fn var(call: &Call) -> Result<()> {
    use operands::var::out;
    let params::Var { axes, correction, .. } = call.params()?;
    let variance =
        |group: View| moments(group.floats()).1.over((group.len() as f64 - correction).max(0.0));
    store(call, out::Y, input_groups(call, &axes)?.map(variance))
}

pub fn arg_extreme(call: &Call) -> Result<()> {
    // argmin has the same operands.
    use operands::argmax::out;
    let largest = call.op() == Op::Argmax;
    let positions = input_groups(call, &[1])?.map(|group| first_extreme(group.numbers(), largest));
    store(call, out::Y, positions)
}
