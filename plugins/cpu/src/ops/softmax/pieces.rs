//! Softmax and its gradient for a few long rows, which the threads share piece by piece.
//!
//! One pass sums each row, and a second writes it.

use super::{ROWS, apply_backward, backward_sum, exponentials, largest};
use crate::simd::math::exp_bounded;
use crate::simd::{Real, simd};
use crate::staging::{Input, Output, Rows, pieces};
use crate::threads::Pool;
use crate::work::Work;
use nn_plugin_api::Op;
use nn_plugin_api::operands::softmax_backward::{DY, Y, out};
use nn_plugin_api::sdk::Result;

/// Whether whole rows would leave enough threads idle, and are worth dividing. `softmax` itself then
/// takes each exponential twice, so it needs more of them.
pub fn suit(pool: &Pool, op: Op, rows: usize, len: usize) -> bool {
    let least = if op == Op::Softmax { 4 } else { 2 };
    least * rows <= pool.threads() && pool.tasks_for(len) >= 2
}

/// `sum * exp(shift)`. In a gradient the shift stays 0.
#[derive(Clone, Copy)]
struct Total {
    shift: f64,
    sum: f64,
}

impl Total {
    const EMPTY: Self = Self { shift: f64::NEG_INFINITY, sum: 0.0 };

    fn add(&mut self, other: Self) {
        let shift = self.shift.max(other.shift);
        let scaled =
            |it: Self| if it.shift == shift { it.sum } else { it.sum * (it.shift - shift).exp() };
        *self = Self { shift, sum: scaled(*self) + scaled(other) };
    }
}

pub fn softmax<T: Real>(work: &Work) -> Result<()> {
    let [outer, len, inner] = work.call.input(Y)?.dims()?;
    let (op, isa) = (work.call.op(), work.isa);
    let is_forward = matches!(op, Op::Softmax | Op::LogSoftmax);
    let of_log = matches!(op, Op::LogSoftmax | Op::LogSoftmaxBackward);
    let inputs = [Y, DY].map(|index| Input::<T>::new(work, index).ordered(&ROWS));
    let shape = [outer, inner, len];

    let reading = Rows::new(work, shape, 2, inputs, [])?;
    let mut partials = vec![Total::EMPTY; reading.parts() * outer * inner];
    reading.run_with_partials(&mut partials, &|run, [x, dy], [], totals| {
        for (row, piece) in pieces(run, len) {
            let x = &x[piece.clone()];
            totals[row].add(simd!(isa, T, |l| match is_forward {
                true => {
                    let top = largest(l, x);
                    // A piece can be all hidden, although its row is not.
                    let shift = if top == -T::INFINITY { T::ZERO } else { top };
                    Total { shift: top.get(), sum: exponentials(l, x, shift, |_, _| {}) }
                }
                false => Total { shift: 0.0, sum: backward_sum(l, of_log, x, &dy[piece]) },
            }));
        }
    });
    let (totals, later) = partials.split_at_mut(outer * inner);
    for part in later.chunks(totals.len()) {
        totals.iter_mut().zip(part).for_each(|(total, &other)| total.add(other));
    }

    let y = Output::new(work, out::DX)?.ordered(&ROWS);
    Rows::new(work, shape, 3, inputs, [y])?.run(|run, [x, dy], [y]| {
        for (row, piece) in pieces(run, len) {
            let Total { shift, sum } = totals[row];
            let (x, y) = (&x[piece.clone()], &mut y[piece.clone()]);
            let (shift, log, share) = (T::of(shift), T::of(sum.ln()), T::of(1.0 / sum));
            simd!(isa, T, |l| match is_forward {
                true => l.each(
                    x.len(),
                    #[inline(always)]
                    |at| {
                        let x = at.load(x) - shift;
                        at.store(y, if of_log { x - log } else { exp_bounded(l, x) * share });
                    }
                ),
                false => apply_backward(l, of_log, sum, [x, &dy[piece]], y),
            });
        }
    });
    Ok(())
}
