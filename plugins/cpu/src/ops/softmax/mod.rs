//! Softmax, a row at a time while the row is in the cache. Short rows, and most other axes, go
//! by [`columns`], and a few long rows by [`pieces`].

mod columns;
mod pieces;

use crate::simd::math::{at_least, exp_bounded};
use crate::simd::{At, Lanes, Real, SimdBase, SimdFloat, V, prefetch, simd};
use crate::staging::{Input, Output, Rows};
use crate::work::Work;
use nn_plugin_api::Op;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;

/// The order of `[outer, len, inner]` in which a row is last.
const ROWS: [usize; 3] = [0, 2, 1];

/// The largest element. NaNs are passed over: they show in the sum of the exponentials.
#[inline(always)]
pub fn largest<L: Lanes>(l: L, x: &[L::T]) -> L::T {
    let lowest = l.splat(-L::T::INFINITY);
    let [[a], [b], [c], [d]] = l.fold(
        0..x.len(),
        lowest,
        #[inline(always)]
        |[best], at: At<L>| [at_least::<L>(best, at.or(at.load(x), lowest))],
    );
    at_least::<L>(at_least::<L>(a, b), at_least::<L>(c, d)).reduce_max()
}

/// The sum of `exp(x - shift)`. `each` gets every vector of those exponentials.
#[inline(always)]
pub fn exponentials<L: Lanes>(
    l: L,
    x: &[L::T],
    shift: L::T,
    mut each: impl FnMut(At<L>, V<L>),
) -> f64 {
    l.sums(
        x.len(),
        #[inline(always)]
        |at| {
            // The next row arrives while this one keeps the arithmetic busy.
            prefetch(x.as_ptr().wrapping_add(x.len() + at.start));
            let exponential = exp_bounded(l, at.load(x) - shift);
            each(at, exponential);
            [exponential]
        },
    )[0]
}

#[inline(always)]
pub fn scale<L: Lanes>(l: L, row: &mut [L::T], factor: L::T) {
    l.each(
        row.len(),
        #[inline(always)]
        |at| at.store(row, at.load(row) * factor),
    );
}

pub fn softmax<T: Real>(work: &Work) -> Result<()> {
    // The forward pass has x in y's place, and no dy.
    use operands::softmax_backward::{DY, Y, out};
    let [outer, len, inner] = work.call.input(Y)?.dims()?;
    if let Some(order) = columns::order(work.call.input(Y)?.layout()) {
        return columns::softmax::<T>(work, order);
    }
    let (op, isa) = (work.call.op(), work.isa);
    if pieces::suit(work.pool, op, outer * inner, len) {
        return pieces::softmax::<T>(work);
    }
    let inputs = [Y, DY].map(|index| Input::<T>::new(work, index).ordered(&ROWS));
    let y = Output::new(work, out::DX)?.ordered(&ROWS);
    Rows::new(work, [outer, inner], 4 * len + 64, inputs, [y])?.run(|_, [x, dy], [y]| {
        simd!(isa, T, |l| {
            for (row, (x, y)) in x.chunks(len).zip(y.chunks_mut(len)).enumerate() {
                match op {
                    Op::Softmax => {
                        let sum = exponentials(
                            l,
                            x,
                            largest(l, x),
                            #[inline(always)]
                            |at, value| at.store(y, value),
                        );
                        scale(l, y, T::of(1.0 / sum));
                    }
                    Op::LogSoftmax => {
                        let shift = largest(l, x);
                        let log = T::of(exponentials(l, x, shift, |_, _| {}).ln());
                        l.each(
                            len,
                            #[inline(always)]
                            |at| at.store(y, (at.load(x) - shift) - log),
                        );
                    }
                    _ => {
                        let (of_log, dy) = (op == Op::LogSoftmaxBackward, &dy[row * len..][..len]);
                        apply_backward(l, of_log, backward_sum(l, of_log, x, dy), [x, dy], y);
                    }
                }
            }
        });
    });
    Ok(())
}

#[inline(always)]
fn backward_sum<L: Lanes>(l: L, of_log: bool, y: &[L::T], dy: &[L::T]) -> f64 {
    let [sum] = l.sums(
        y.len(),
        #[inline(always)]
        |at| [if of_log { at.load(dy) } else { at.load(dy) * at.load(y) }],
    );
    sum
}

#[inline(always)]
fn apply_backward<L: Lanes>(l: L, of_log: bool, sum: f64, [y, dy]: [&[L::T]; 2], dx: &mut [L::T]) {
    let sum = L::T::of(sum);
    l.each(
        y.len(),
        #[inline(always)]
        |at| {
            let (y, dy) = (at.load(y), at.load(dy));
            at.store(
                dx,
                if of_log {
                    crate::simd::math::exp(l, y).mul_add(-sum, dy)
                } else {
                    y * (dy - sum)
                },
            );
        },
    );
}
