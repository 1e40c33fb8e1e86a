//! Reductions along axes.

use super::totals::{Extreme, Moments, Sum, SumAbs, Term, Totals, fold_row, spread};
use crate::simd::{Real, simd};
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims, Element, Op};

/// An order of x's axes in which the reduced ones are neighbours, and x as `[outer, len, inner]`
/// in that order. It is the order of x's memory wherever that will do.
fn arrange(work: &Work) -> Result<(Dims, [usize; 3])> {
    let (x, y) = (work.call.input(0)?, work.call.output(0)?);
    let is_reduced = |axis: &usize| x.shape()[*axis] != y.shape()[*axis];
    let mut order = x.layout().stride_order();
    let bounds = |order: &[usize]| {
        let first = order.iter().position(is_reduced).unwrap_or(order.len());
        (first, order.iter().rposition(is_reduced).map_or(first, |last| last + 1))
    };
    let (first, end) = bounds(&order);
    if order[first..end].iter().any(|&axis| y.shape()[axis] > 1) {
        order.sort_by_key(is_reduced);
    }
    let (first, end) = bounds(&order);
    let product = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).product();
    Ok((order, [product(&order[..first]), product(&order[first..end]), product(&order[end..])]))
}

/// Sets each element of `[outer, inner]` from its totals.
fn fill<T: Real, F: Term>(
    work: &Work,
    y: &mut [T],
    inner: usize,
    totals: &Totals<F>,
    finish: impl Fn(usize, [f64; 2]) -> f64 + Sync,
) {
    work.pool.split(y.len(), 16).run([y], |range, [y]| {
        let (mut outer, mut column) = (range.start / inner, range.start % inner);
        for (index, y) in range.zip(y) {
            *y = T::of(finish(index, totals.get(outer, column)));
            (outer, column) =
                if column + 1 == inner { (outer + 1, 0) } else { (outer, column + 1) };
        }
    });
}

/// Sets y to the totals of row-major x, over `divisor`.
pub fn plain<T: Real, F: Term>(
    work: &Work,
    shape: [usize; 3],
    x: &[T],
    y: &mut [T],
    divisor: f64,
) -> Result<()> {
    fill(work, y, shape[2], &Totals::<F>::new(work, shape, x, &[], &[])?, |_, [total, _]| {
        total / divisor
    });
    Ok(())
}

/// `y = factor * y +` the sum of the rows of x: the gradient of a bias.
pub fn sum_rows<T: Real>(work: &Work, x: &[T], y: &mut [T], factor: T) -> Result<()> {
    if !y.is_empty() {
        let totals = Totals::<Sum>::new(work, [1, x.len() / y.len(), y.len()], x, &[], &[])?;
        for (column, y) in y.iter_mut().enumerate() {
            y.accumulate(factor, T::of(totals.get(0, column)[0]));
        }
    }
    Ok(())
}

pub fn reduce<T: Real>(work: &Work) -> Result<()> {
    let (order, shape @ [_, len, inner]) = arrange(work)?;
    let (x, y) = (work.input::<T>(0, &order)?, work.output::<T>(0, &order)?);
    match work.call.op() {
        Op::Sum => plain::<T, Sum>(work, shape, x, y, 1.0),
        Op::Mean => plain::<T, Sum>(work, shape, x, y, len as f64),
        Op::SumAbs => plain::<T, SumAbs>(work, shape, x, y, 1.0),
        Op::Max => plain::<T, Extreme<true>>(work, shape, x, y, 1.0),
        Op::Min => plain::<T, Extreme<false>>(work, shape, x, y, 1.0),
        _ => {
            let divisor = (len as f64
                - work.call.params::<nn_plugin_api::params::Var>()?.correction)
                .max(0.0);
            let means = work.buffer::<T>(y.len())?;
            plain::<T, Sum>(work, shape, x, means, len as f64)?;
            let moments = Totals::<Moments>::new(work, shape, x, &[], means)?;
            fill(work, y, inner, &moments, |_, moments| spread(0.0, moments, len).1 / divisor);
            Ok(())
        }
    }
}

/// Folds `[outer, len, inner]` into `[outer, inner]`, with each element's position along `len`.
fn fold<T: Copy + Sync, A: Copy + Send>(
    work: &Work,
    [_, len, inner]: [usize; 3],
    x: &[T],
    y: &mut [A],
    step: impl Fn(A, T, usize) -> A + Sync,
) {
    work.pool.split(y.len(), len).run([y], |range, [mut y]| {
        let mut first = range.start;
        while let Some(row) = y
            .split_off_mut(..(inner - first % inner).min(range.end - first))
            .filter(|row| !row.is_empty())
        {
            let x = x.get(first / inner * len * inner + first % inner..).unwrap_or_default();
            if inner == 1 {
                row[0] =
                    x[..len].iter().zip(0..).fold(row[0], |total, (&x, at)| step(total, x, at));
            } else {
                for (at, x) in x.chunks(inner).take(len).enumerate() {
                    row.iter_mut().zip(x).for_each(|(total, &x)| *total = step(*total, x, at));
                }
            }
            first += row.len();
        }
    });
}

/// Integers and bools are folded as i64, from which each narrower result wraps.
pub fn reduce_integers(work: &Work) -> Result<()> {
    let (order, shape) = arrange(work)?;
    let (x, y) = (work.input::<i64>(0, &order)?, work.output::<i64>(0, &order)?);
    let op = work.call.op();
    y.fill(match op {
        Op::Max => i64::MIN,
        Op::Min => i64::MAX,
        _ => 0,
    });
    match op {
        Op::Max => fold(work, shape, x, y, |best, x, _| best.max(x)),
        Op::Min => fold(work, shape, x, y, |best, x, _| best.min(x)),
        Op::SumAbs => fold(work, shape, x, y, |sum, x, _| sum.wrapping_add(x.wrapping_abs())),
        _ => fold(work, shape, x, y, |sum, x, _| sum.wrapping_add(x)),
    }
    if op == Op::Mean {
        y.iter_mut().for_each(|sum| *sum = sum.checked_div(shape[1] as i64).unwrap_or(0));
    }
    Ok(())
}

pub fn arg_reduce(work: &Work) -> Result<()> {
    let shape = work.call.input(0)?.dims()?;
    match (work.call.dtype().widened(), shape[2]) {
        (DType::F32, 1) => arg_rows::<f32>(work, shape[1]),
        (DType::F32, _) => arg_columns::<f32>(work, shape),
        (DType::F64, _) => arg_columns::<f64>(work, shape),
        _ => arg_columns::<i64>(work, shape),
    }
}

/// Finds each row's extreme in vectors, and then where it first is.
fn arg_rows<T: Real>(work: &Work, len: usize) -> Result<()> {
    let (x, y) = (work.packed::<T>(0)?, work.packed_output::<i64>(0)?);
    let (largest, isa) = (work.call.op() == Op::Argmax, work.isa);
    work.pool.split(y.len(), len).run([y], |rows, [y]| {
        for (x, y) in x[rows.start * len..].chunks(len).zip(y) {
            let best = simd!(isa, T, |l| match largest {
                true => fold_row::<_, Extreme<true>>(l, x, x, T::ZERO),
                false => fold_row::<_, Extreme<false>>(l, x, x, T::ZERO),
            });
            let best = T::of(best[0]);
            *y = x.iter().position(|&x| x == best || x.get().is_nan()).unwrap_or(0) as i64;
        }
    });
    Ok(())
}

fn arg_columns<T: Element + Pod>(work: &Work, shape: [usize; 3]) -> Result<()> {
    let (x, y) = (work.packed::<T>(0)?, work.packed_output::<i64>(0)?);
    let beaten = if work.call.op() == Op::Argmax {
        std::cmp::Ordering::Less
    } else {
        std::cmp::Ordering::Greater
    };
    // Each is the best value's bits and its place.
    let best = work.buffer::<[u64; 2]>(y.len())?;
    fold(work, shape, x, best, |[mut bits, place], x, at| {
        let best = &mut bytemuck::cast_slice_mut::<u64, T>(std::slice::from_mut(&mut bits))[0];
        // A NaN beats a number, and nothing beats a NaN.
        let is_number = T::partial_cmp(best, best).is_some();
        if at == 0 || T::partial_cmp(best, &x).map_or(is_number, |order| order == beaten) {
            *best = x;
            return [bits, at as u64];
        }
        [bits, place]
    });
    y.iter_mut().zip(best).for_each(|(y, [_, at])| *y = *at as i64);
    Ok(())
}
