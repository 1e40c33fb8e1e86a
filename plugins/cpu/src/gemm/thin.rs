//! Products with very few rows. They are bound by reading B, so B is read once, where it lies.

use super::tile::Finish;
use super::{Product, Right};
use crate::engine::read_line;
use crate::simd::{Isa, Lanes, Real, SimdFloat, V, simd};
use std::ops::Range;
use std::slice::from_raw_parts;

pub const MOST_ROWS: usize = 3;
/// How many lines of B are read side by side.
const LINES: usize = 4;
/// The most elements of a line, and the most columns, that are handled at once.
const PIECE: usize = 2048;
/// How much of the depth is summed before it is added to the total.
const STRETCH: usize = 256;

pub fn suits<T>(product: &Product<T>) -> bool {
    let Product { a, b: Right::Matrix { strides, .. }, .. } = product else { return false };
    let lies_along = strides[1] == 1 || (strides[0] == 1 && a.depth.inner_stride() == 1);
    a.rows.len() <= MOST_ROWS && a.depth.is_flat() && lies_along
}

/// # Safety
/// As for `Gemm::part`, with a product that [`suits`].
pub unsafe fn multiply<T: Real>(
    isa: Isa,
    product: &Product<T>,
    [rows, columns, depth]: [Range<usize>; 3],
    scratch: &mut [T],
) {
    let Product { a, b: Right::Matrix { start, dtype, strides: [down, across] }, c, .. } = *product
    else {
        return;
    };
    let mut offsets = [0; MOST_ROWS];
    let offsets = &mut offsets[..rows.len()];
    a.rows.offsets(rows.start, offsets);
    let step = a.depth.inner_stride();
    let by_dots = down == 1 && step == 1 && (across != 1 || columns.len() == 1);
    let (wide, scratch) = scratch.split_at_mut(LINES * PIECE);
    let (totals, partial) = scratch.split_at_mut(MOST_ROWS * PIECE);
    let wide = wide.as_mut_ptr();
    // `count` lines of B of `len` elements, `stride` apart from `offset` on. Missing ones repeat the last.
    let lines = |offset: usize, stride: usize, count: usize, len: usize| -> [&[T]; LINES] {
        // SAFETY: the callers stay within B, and drop these slices before they ask for more.
        std::array::from_fn(|i| unsafe {
            let line = i.min(count - 1);
            let from = start.add((offset + line * stride) * dtype.size());
            if dtype == T::DTYPE {
                return from_raw_parts(from.cast(), len);
            }
            if i < count {
                let to = std::slice::from_raw_parts_mut(wide.add(i * PIECE), len);
                read_line(isa, dtype, (from, 1), to);
            }
            from_raw_parts(wide.add(line * PIECE), len)
        })
    };
    for left in columns.clone().step_by(PIECE) {
        let width = PIECE.min(columns.end - left);
        let (totals, partial) =
            (&mut totals[..rows.len() * width], &mut partial[..rows.len() * width]);
        totals.fill(T::ZERO);
        if by_dots {
            for (column, near) in (0..width)
                .step_by(LINES)
                .flat_map(|j| depth.clone().step_by(PIECE).map(move |p| (j, p)))
            {
                let (count, len) = (LINES.min(width - column), PIECE.min(depth.end - near));
                let lines = lines((left + column) * across + near, across, count, len);
                for (totals, &offset) in totals.chunks_mut(width).zip(&*offsets) {
                    // SAFETY: this is a piece of a contiguous row of A.
                    let row = unsafe { from_raw_parts(a.start.add(offset + near), len) };
                    let dots = simd!(isa, T, |l| dots(l, row, lines));
                    totals[column..column + count]
                        .iter_mut()
                        .zip(dots)
                        .for_each(|(total, dot)| *total += dot);
                }
            }
        } else {
            for stretch in depth.clone().step_by(STRETCH) {
                partial.fill(T::ZERO);
                for near in (stretch..depth.end.min(stretch + STRETCH)).step_by(LINES) {
                    let count = LINES.min(depth.end - near);
                    let lines = lines(near * down + left, down, count, width);
                    for (sums, &offset) in partial.chunks_mut(width).zip(&*offsets) {
                        // SAFETY: these are elements of a row of A.
                        let factors = std::array::from_fn(|i| unsafe {
                            *a.start.add(offset + (near + i.min(count - 1)) * step)
                        });
                        simd!(isa, T, |l| add_lines(l, sums, factors, lines, count));
                    }
                }
                totals.iter_mut().zip(&*partial).for_each(|(total, &sum)| *total += sum);
            }
        }
        let target = c.at(rows.start, left);
        let finish = Finish::new(&target);
        for (row, totals) in totals.chunks(width).enumerate() {
            // SAFETY: this part of C is the caller's.
            simd!(isa, T, |l| l.each(
                width,
                #[inline(always)]
                |at| unsafe { finish.store(l, row, at.start, at.count, at.load(totals)) }
            ));
        }
        // SAFETY: as above.
        unsafe { target.activate(isa, rows.len(), width) };
    }
}

#[inline(always)]
fn dots<L: Lanes>(l: L, row: &[L::T], lines: [&[L::T]; LINES]) -> [L::T; LINES] {
    use crate::simd::SimdBase;
    let mut sums: [V<L>; LINES] = [l.constant(0.0); LINES];
    l.each(
        row.len(),
        #[inline(always)]
        |at| {
            let x = at.load(row);
            for (sum, line) in sums.iter_mut().zip(lines) {
                *sum = x.mul_add(at.load(line), *sum);
            }
        },
    );
    [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum(), sums[3].reduce_sum()]
}

/// Adds the first `count` lines, each times its factor.
#[inline(always)]
fn add_lines<L: Lanes>(
    l: L,
    sums: &mut [L::T],
    factors: [L::T; LINES],
    lines: [&[L::T]; LINES],
    count: usize,
) {
    l.each(
        sums.len(),
        #[inline(always)]
        |at| {
            let mut sum = at.load(sums);
            for i in 0..LINES {
                if i < count {
                    sum = at.load(lines[i]).mul_add(factors[i], sum);
                }
            }
            at.store(sums, sum);
        },
    );
}
