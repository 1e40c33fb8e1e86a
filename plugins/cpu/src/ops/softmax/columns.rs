//! Softmax and its gradient with a vector of separate columns at a time, so that no sum crosses lanes.

use crate::grid::Grid;
use crate::simd::math::{at_least, exp, exp_bounded, log};
use crate::simd::{At, Lanes, MOST_LANES, Real, V, simd};
use crate::staging::{BLOCK_LEN, Input, Needs, Opened, Output, carve, carved_len};
use crate::threads::Pool;
use crate::work::Work;
use nn_plugin_api::operands::softmax_backward::{DY, Y, out};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Layout, Op};

/// The most terms that are summed in one go, and the longest column.
const STRETCH: usize = 64;
const LONGEST: usize = 8 * STRETCH;

/// The order of `[outer, len, inner]` whose last axis goes in vectors, if that is faster than rows.
pub fn order(x: &Layout) -> Option<[usize; 3]> {
    let [outer, len, inner] = std::array::from_fn(|axis| x.shape()[axis]);
    if inner >= MOST_LANES / 2 && x.strides()[2] < x.strides()[1] && len <= LONGEST {
        Some([0, 1, 2])
    } else if len < MOST_LANES && outer.max(inner) >= MOST_LANES {
        Some(if inner > outer { [0, 1, 2] } else { [2, 1, 0] })
    } else {
        None
    }
}

pub fn softmax<T: Real>(work: &Work, order: [usize; 3]) -> Result<()> {
    let inputs = [Y, DY].map(|at| Input::<T>::new(work, at).ordered(&order).needs(Needs::Rows));
    let y = Output::<T>::new(work, out::DX)?.ordered(&order).needs(Needs::Rows);
    let whole: [usize; 3] = work.call.input(Y)?.dims()?;
    let [outer, len, inner] = order.map(|axis| whole[axis]);
    let parts = work.pool.split(outer * inner, 4 * len).parts;
    let each = (BLOCK_LEN / 2 / len).min((outer * inner).div_ceil(parts)).max(MOST_LANES);
    let mut grid = Grid::at_most([outer, 1, inner].into(), each);
    grid.step[2] = grid.step[2].next_multiple_of(MOST_LANES).min(inner);
    [grid.shape[1], grid.step[1]] = [len; 2];

    let [x, dy] = &inputs;
    let lens = [x.buffer_len(&grid.step), dy.buffer_len(&grid.step), y.buffer_len(&grid.step)];
    let (split, op, isa) = (work.pool.split_into(grid.len(), parts), work.call.op(), work.isa);
    let mut scratch = work.scratch::<T>(split.workers(), carved_len(&lens))?;
    split.ranges_with_scratch(&mut scratch, |own, memory| {
        let ([x_buffer, dy_buffer, y_buffer], pool) = (carve(memory, lens), Pool::new(1));
        for block in own.map(|index| grid.get(index)) {
            let (x, dy) = (x.read(&block, x_buffer), dy.read(&block, dy_buffer));
            // SAFETY: y was taken for these blocks, and each is in one part.
            let mut y = unsafe { y.open(&pool, &block, y_buffer) };
            simd!(isa, T, |l| for outer in 0..block.shape[0] {
                for start in (0..block.shape[2]).step_by(l.at(0).count) {
                    let at = l.part(start, l.at(0).count.min(block.shape[2] - start));
                    let columns = Columns { l, at, outer, len };
                    match op {
                        Op::Softmax | Op::LogSoftmax => {
                            columns.forward(op == Op::LogSoftmax, &x, &mut y)
                        }
                        _ => columns.backward(op == Op::LogSoftmaxBackward, [&x, &dy], &mut y),
                    }
                }
            });
            y.close();
        }
    });
    Ok(())
}

/// A block's elements and their layout.
type Block<'a, T> = (&'a [T], Layout);

/// One vector of a block's columns.
struct Columns<L> {
    l: L,
    at: At<L>,
    outer: usize,
    len: usize,
}

impl<L: Lanes> Columns<L> {
    #[inline(always)]
    fn load(&self, (elements, layout): &Block<L::T>, row: usize) -> V<L> {
        self.at.load(&elements[self.outer * layout.strides()[0] + row * layout.strides()[1]..])
    }

    #[inline(always)]
    fn sum(&self, mut term: impl FnMut(usize) -> V<L>) -> V<L> {
        let mut total = self.l.constant(0.0);
        for first in (0..self.len).step_by(STRETCH) {
            let mut sum = self.l.constant(0.0);
            for row in first..self.len.min(first + STRETCH) {
                sum += term(row);
            }
            total += sum;
        }
        total
    }

    #[inline(always)]
    fn forward(&self, is_log: bool, x: &Block<L::T>, y: &mut Opened<L::T>) {
        let Self { l, at, outer, len } = *self;
        let mut shift = l.splat(-L::T::INFINITY);
        for row in 0..len {
            shift = at_least::<L>(shift, self.load(x, row));
        }
        let sum = self.sum(
            #[inline(always)]
            |row| exp_bounded(l, self.load(x, row) - shift),
        );
        let (log, share) = (if is_log { log(l, sum) } else { sum }, l.constant(1.0) / sum);
        for (row, y) in y.rows(outer, 0..len).enumerate() {
            let x = self.load(x, row) - shift;
            at.store(y, if is_log { x - log } else { exp_bounded(l, x) * share });
        }
    }

    #[inline(always)]
    fn backward(&self, of_log: bool, [y, dy]: [&Block<L::T>; 2], dx: &mut Opened<L::T>) {
        let Self { l, at, outer, len } = *self;
        let sum = self.sum(
            #[inline(always)]
            |row| if of_log { self.load(dy, row) } else { self.load(dy, row) * self.load(y, row) },
        );
        for (row, dx) in dx.rows(outer, 0..len).enumerate() {
            let (y, dy) = (self.load(y, row), self.load(dy, row));
            at.store(dx, if of_log { dy - exp(l, y) * sum } else { y * (dy - sum) });
        }
    }
}
