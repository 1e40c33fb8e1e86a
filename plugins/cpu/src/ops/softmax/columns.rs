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
/// The most vectors of columns that go together.
const ABREAST: usize = 4;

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
                let (lanes, mut start) = (l.at(0).count, 0);
                let is_forward = matches!(op, Op::Softmax | Op::LogSoftmax);
                let is_log = matches!(op, Op::LogSoftmax | Op::LogSoftmaxBackward);
                // The gradient waits for memory, so it takes several cache lines of each row.
                while !is_forward && start + ABREAST * lanes <= block.shape[2] {
                    let at = std::array::from_fn(|i| l.at(start + i * lanes));
                    Columns::<_, ABREAST> { l, at, outer, len }.backward(is_log, [&x, &dy], &mut y);
                    start += ABREAST * lanes;
                }
                for start in (start..block.shape[2]).step_by(lanes) {
                    let at = [l.part(start, lanes.min(block.shape[2] - start))];
                    let columns = Columns { l, at, outer, len };
                    match is_forward {
                        true => columns.forward(is_log, &x, &mut y),
                        false => columns.backward(is_log, [&x, &dy], &mut y),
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

/// `N` vectors of a block's columns.
struct Columns<L, const N: usize> {
    l: L,
    at: [At<L>; N],
    outer: usize,
    len: usize,
}

impl<L: Lanes, const N: usize> Columns<L, N> {
    #[inline(always)]
    fn row<'a>(&self, (elements, layout): &Block<'a, L::T>, row: usize) -> &'a [L::T] {
        &elements[self.outer * layout.strides()[0] + row * layout.strides()[1]..]
    }

    #[inline(always)]
    fn sums(&self, mut term: impl FnMut(usize, At<L>) -> V<L>) -> [V<L>; N] {
        let mut totals = [self.l.constant(0.0); N];
        for first in (0..self.len).step_by(STRETCH) {
            let mut sums = [self.l.constant(0.0); N];
            for row in first..self.len.min(first + STRETCH) {
                for (sum, at) in sums.iter_mut().zip(self.at) {
                    *sum += term(row, at);
                }
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += sum;
            }
        }
        totals
    }

    #[inline(always)]
    fn backward(&self, of_log: bool, [y, dy]: [&Block<L::T>; 2], dx: &mut Opened<L::T>) {
        let sums = self.sums(
            #[inline(always)]
            |row, at| {
                let dy = at.load(self.row(dy, row));
                if of_log { dy } else { dy * at.load(self.row(y, row)) }
            },
        );
        for (row, dx) in dx.rows(self.outer, 0..self.len).enumerate() {
            let (y, dy) = (self.row(y, row), self.row(dy, row));
            for (sum, at) in sums.into_iter().zip(self.at) {
                let (y, dy) = (at.load(y), at.load(dy));
                at.store(dx, if of_log { dy - exp(self.l, y) * sum } else { y * (dy - sum) });
            }
        }
    }
}

impl<L: Lanes> Columns<L, 1> {
    #[inline(always)]
    fn forward(&self, is_log: bool, x: &Block<L::T>, y: &mut Opened<L::T>) {
        let Self { l, at: [at], outer, len } = *self;
        let mut shift = l.splat(-L::T::INFINITY);
        for row in 0..len {
            shift = at_least::<L>(shift, at.load(self.row(x, row)));
        }
        let [sum] = self.sums(
            #[inline(always)]
            |row, at| exp_bounded(l, at.load(self.row(x, row)) - shift),
        );
        let (log, share) = (if is_log { log(l, sum) } else { sum }, l.constant(1.0) / sum);
        for (row, y) in y.rows(outer, 0..len).enumerate() {
            let x = at.load(self.row(x, row)) - shift;
            at.store(y, if is_log { x - log } else { exp_bounded(l, x) * share });
        }
    }
}
