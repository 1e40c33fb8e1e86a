//! Reductions along axes.

use crate::reduction::{Extremes, Fold, Integers, Place, Sums, Variance, reduce_into};
use crate::simd::Real;
use crate::staging::{Input, Output};
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::params::Var;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Element, Layout, Op, operands};

/// Folds the call's input into its output, whose layout has the input's rank in `results`.
fn fold<T: Element + Pod, F: Fold<T>, Y: Element + Pod>(
    work: &Work,
    results: &Layout,
    fold: F,
    finish: impl Fn(F::Total) -> Y + Sync,
) -> Result<()> {
    use operands::sum::{X, out};
    let (x, y) = (Input::new(work, X), Output::new(work, out::Y)?);
    reduce_into(work, (x, &fold), (y, results), |y, total| *y = finish(total))
}

/// The output's layout, and how many elements go into each result.
fn results<'a>(work: &Work<'a>) -> Result<(&'a Layout, usize)> {
    use operands::sum::{X, out};
    let results = work.call.output(out::Y)?.layout();
    Ok((results, work.call.input(X)?.layout().len() / results.len()))
}

pub fn reduce<T: Real>(work: &Work) -> Result<()> {
    let (results, count) = results(work)?;
    match work.call.op() {
        Op::Max => fold::<T, _, T>(work, results, Extremes::<true>, T::of),
        Op::Min => fold::<T, _, T>(work, results, Extremes::<false>, T::of),
        Op::Var => {
            let correction = work.call.params::<Var>()?.correction;
            fold::<T, _, T>(work, results, Variance, |moments| T::of(moments.variance(correction)))
        }
        op => {
            let divisor =
                if matches!(op, Op::Mean | Op::AdaptiveAvgPool2d) { count as f64 } else { 1.0 };
            let sums = Sums { of_magnitudes: op == Op::SumAbs };
            fold::<T, _, T>(work, results, sums, |sum| T::of(Sums::quotient(sum, divisor)))
        }
    }
}

pub fn reduce_integers(work: &Work) -> Result<()> {
    let ((results, count), op) = (results(work)?, work.call.op());
    fold(work, results, Integers(op), |total| match op {
        Op::Mean => total.checked_div(count as i64).unwrap_or(0),
        _ => total,
    })
}

pub fn arg_reduce(work: &Work) -> Result<()> {
    use operands::argmax::out;
    let y = work.call.output(out::Y)?;
    let [outer, inner] = y.dims()?;
    let results = y.layout().reshape(&[outer, 1, inner]).expect("an axis of 1 always fits");
    let place = Place { largest: work.call.op() == Op::Argmax };
    let position = |[_, at]: [u64; 2]| at as i64;
    match work.call.dtype().widened() {
        DType::F32 => fold::<f32, _, _>(work, &results, place, position),
        DType::F64 => fold::<f64, _, _>(work, &results, place, position),
        _ => fold::<i64, _, _>(work, &results, place, position),
    }
}

/// Gives the gradient of a layer's bias, which is its third output, if that is wanted: the sum of
/// dy, its third input, over all but its second axis. It takes memory before it writes.
pub fn bias_gradient<T: Real>(work: &Work) -> Result<()> {
    use operands::linear_backward::{DY, out};
    let Some(db) = work.call.optional_output(out::DB) else { return Ok(()) };
    let mut shape = work.call.input(DY)?.shape().map(|_| 1);
    shape[1] = db.layout().len();
    let results = db.layout().reshape(&shape).expect("axes of 1 always fit");
    let (dy, db) = (Input::<T>::new(work, DY), Output::<T>::new(work, out::DB)?);
    let factor = work.factor(out::DB);
    reduce_into(work, (dy, &Sums::PLAIN), (db, &results), |db, sum| {
        db.accumulate(factor, T::of(Sums::quotient(sum, 1.0)));
    })
}
