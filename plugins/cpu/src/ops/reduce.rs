//! Reductions along axes.

use crate::reduction::{
    Extremes, Fold, Integer, IntegerSums, Place, Ranked, Sums, Variance, reduce_into,
};
use crate::simd::Real;
use crate::staging::{Input, Output};
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::params::Var;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Element, Layout, Op, operands};
use std::marker::PhantomData;

/// Folds the call's input into its output, whose layout has the input's rank in `results`.
fn fold<T: Element + Pod, F: Fold<T>, Y: Element + Pod>(
    work: &Work,
    results: &Layout,
    fold: F,
    finish: impl Fn(F::Total) -> Y + Sync + Copy,
) -> Result<()> {
    use operands::sum::{X, out};
    let (x, y) = (Input::new(work, X), Output::new(work, out::Y)?);
    reduce_into(work, (x, &fold), (y, results), move |y, total| *y = finish(total))
}

/// The output's layout, and how many elements go into each result.
fn results<'a>(work: &Work<'a>) -> Result<(&'a Layout, usize)> {
    use operands::sum::{X, out};
    let results = work.call.output(out::Y)?.layout();
    Ok((results, work.call.input(X)?.layout().len() / results.len()))
}

/// The kernel of the sums, the mean and the variance of floats.
pub fn reduce<T: Real>(work: &Work) -> Result<()> {
    let (results, count) = results(work)?;
    match work.call.op() {
        Op::Var => {
            let correction = work.call.params::<Var>()?.correction;
            fold::<T, _, T>(work, results, Variance, move |moments| {
                T::of(moments.variance(correction))
            })
        }
        op @ (Op::Sum | Op::SumAbs) => {
            let sums = Sums { of_magnitudes: op == Op::SumAbs };
            fold::<T, _, T>(work, results, sums, |sum| T::of(Sums::value(sum)))
        }
        _ => fold::<T, _, T>(work, results, Sums::PLAIN, move |sum| {
            T::of(Sums::quotient(sum, count as f64))
        }),
    }
}

/// The kernel of the sums and the mean of integers and bools.
pub fn reduce_integers(work: &Work) -> Result<()> {
    fn of<T: Integer>(work: &Work) -> Result<()>
    where
        i64: From<T>,
    {
        let ((results, count), op) = (results(work)?, work.call.op());
        let of_magnitudes = op == Op::SumAbs;
        if op != Op::Mean && work.call.dtype() != DType::Bool {
            let sums = IntegerSums::<T> { of_magnitudes, total: PhantomData };
            return fold::<T, _, T>(work, results, sums, |sum| sum);
        }
        let sums = IntegerSums::<i64> { of_magnitudes, total: PhantomData };
        let divisor = if op == Op::Mean { count.max(1) as i64 } else { 1 };
        fold::<T, _, i64>(
            work,
            results,
            sums,
            move |sum| if divisor == 1 { sum } else { sum / divisor },
        )
    }
    match work.call.dtype() {
        DType::I32 => of::<i32>(work),
        DType::I64 => of::<i64>(work),
        _ => of::<u8>(work),
    }
}

/// The kernel of max, min, argmax and argmin.
pub fn extreme(work: &Work) -> Result<()> {
    fn of<T: Ranked>(work: &Work) -> Result<()> {
        let (op, y) = (work.call.op(), work.call.output(operands::argmax::out::Y)?);
        let smallest = matches!(op, Op::Min | Op::Argmin);
        if matches!(op, Op::Max | Op::Min) {
            let value = move |key| T::of_key(key, smallest);
            return fold::<T, _, T>(work, y.layout(), Extremes { smallest }, value);
        }
        let [outer, inner] = y.dims()?;
        let results = y.layout().reshape(&[outer, 1, inner]).expect("an axis of 1 always fits");
        fold::<T, _, i64>(work, &results, Place { smallest }, |[_, position]| position)
    }
    match work.call.dtype().widened() {
        DType::F32 => of::<f32>(work),
        DType::F64 => of::<f64>(work),
        DType::I32 => of::<i32>(work),
        DType::I64 => of::<i64>(work),
        _ => of::<u8>(work),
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
    reduce_into(work, (dy, &Sums::PLAIN), (db, &results), move |db, sum| {
        db.accumulate(factor, T::of(Sums::value(sum)));
    })
}
