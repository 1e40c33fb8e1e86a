//! Products with very few rows, and tiny ones. B is read once, where it lies, as several streams.

use super::load::{Load, by_dtype};
use super::tile::Finish;
use super::{Product, Right};
use crate::simd::{Isa, Lanes, Real, SimdBase, SimdFloat, prefetch, simd};
use std::ops::Range;

const MOST_ROWS: usize = 3;
/// The same for dot products of at least this depth, where the tile would first have to transpose B.
const MOST_DOT_ROWS: usize = 8;
const LONG_DOT: usize = 256;
/// How many lines of B are read side by side.
const LINES: usize = 4;
/// The most columns that are handled at once, and the most depth that a dot product sums in lanes.
const PIECE: usize = 4096;
/// How much of the depth is summed before it is added to the total.
const STRETCH: usize = 256;
/// How many bytes ahead each line is prefetched.
const AHEAD: usize = 1024;
/// A shorter dot product spends most of its time on adding up its lanes.
const LEAST_DOT: usize = 32;

/// Whether this many rows read B as the rows or the columns that it has these strides for.
pub fn reads(rows: usize, depth: usize, strides: [usize; 2]) -> bool {
    match strides {
        [_, 1] => rows <= MOST_ROWS,
        [1, _] if depth >= LONG_DOT => rows <= MOST_DOT_ROWS,
        [1, _] => rows <= MOST_ROWS && depth >= LEAST_DOT,
        _ => false,
    }
}

pub fn suits<T>(product: &Product<T>) -> bool {
    let Product { a, b: Right::Matrix { strides, .. }, .. } = product else { return false };
    reads(a.rows.len(), a.depth.len(), *strides)
        && a.depth.is_flat()
        && (strides[1] == 1 || a.depth.inner_stride() == 1)
}

/// Some rows of A, and a piece of B of `size`, its depth and columns.
struct Piece<'a, T> {
    rows: &'a [*const T],
    step: usize,
    b: *const u8,
    strides: [usize; 2],
    size: [usize; 2],
}

/// # Safety
/// As for `Gemm::part`, with a product that [`suits`].
pub unsafe fn multiply<T: Real>(
    isa: Isa,
    product: &Product<T>,
    [rows, columns, depth]: [Range<usize>; 3],
    scratch: &mut [T],
) {
    let Product { a, b: Right::Matrix { start, dtype, strides }, c, .. } = *product else { return };
    let mut offsets = [0; MOST_DOT_ROWS];
    a.rows.offsets(rows.start, &mut offsets[..rows.len()]);
    let step = a.depth.inner_stride();
    let by_dots = strides[0] == 1 && step == 1 && (strides[1] != 1 || product.columns == 1);
    let stretch = if by_dots { PIECE } else { STRETCH };
    let (totals, partial) = scratch.split_at_mut(MOST_DOT_ROWS * PIECE);
    for left in columns.clone().step_by(PIECE) {
        let width = PIECE.min(columns.end - left);
        let totals = &mut totals[..rows.len() * width];
        totals.fill(T::ZERO);
        for near in depth.clone().step_by(stretch) {
            let starts = offsets.map(|offset| a.start.wrapping_add(offset + near * step));
            let piece = Piece {
                rows: &starts[..rows.len()],
                step,
                b: start.wrapping_add((near * strides[0] + left * strides[1]) * dtype.size()),
                strides,
                size: [stretch.min(depth.end - near), width],
            };
            // SAFETY: the piece lies in A and in B, whose strides are as each way needs them.
            by_dtype!(dtype, T, |load| simd!(isa, T, |l| unsafe {
                match rows.len() {
                    1 if by_dots => add_dots::<_, _, 1>(l, load, &piece, totals),
                    4 | 7 | 8 if has_room_for_four(l) => {
                        add_dots::<_, _, 4>(l, load, &piece, totals)
                    }
                    _ if by_dots => add_dots::<_, _, 3>(l, load, &piece, totals),
                    _ => add_lines(l, load, &piece, partial, totals),
                }
            }));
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

/// Whether the registers hold the sums of four rows.
#[inline(always)]
fn has_room_for_four<L: Lanes>(_: L) -> bool {
    const { L::TILE == 4 }
}

/// Adds the dot products of contiguous rows, `R` at a time, with contiguous columns. Each stream takes
/// its own share of the columns, so that it runs on from one to the next.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn add_dots<L: Lanes, B: Load<L>, const R: usize>(
    l: L,
    load: B,
    &Piece { rows, b, strides: [_, across], size: [depth, columns], .. }: &Piece<L::T>,
    totals: &mut [L::T],
) {
    let each = columns.div_ceil(LINES);
    for first in 0..each {
        // Missing columns repeat the last one, and are not stored.
        let line = |j: usize| (first + j * each).min(columns - 1) * across;
        let lines: [_; LINES] =
            std::array::from_fn(|j| b.cast::<B::Element>().wrapping_add(line(j)));
        for (rows, totals) in rows.chunks(R).zip(totals.chunks_mut(R * columns)) {
            let starts: [_; R] = std::array::from_fn(|i| rows[i.min(rows.len() - 1)]);
            let mut sums = [[l.constant(0.0); LINES]; R];
            l.each(
                depth,
                #[inline(always)]
                |at| {
                    let mut factors = [l.constant(0.0); R];
                    for i in 0..R {
                        // SAFETY: the promise of `multiply`.
                        factors[i] = unsafe { l.read_few(starts[i].add(at.start), at.count) };
                    }
                    for j in 0..LINES {
                        prefetch(lines[j].wrapping_add(at.start).wrapping_byte_add(AHEAD));
                        // SAFETY: as above.
                        let line = unsafe { load.few(l, lines[j].add(at.start), at.count) };
                        for i in 0..R {
                            sums[i][j] = factors[i].mul_add(line, sums[i][j]);
                        }
                    }
                },
            );
            for i in 0..R {
                for j in 0..LINES {
                    if i < rows.len() && first + j * each < columns {
                        totals[i * columns + first + j * each] += sums[i][j].reduce_sum();
                    }
                }
            }
        }
    }
}

/// Adds contiguous rows of B, each times its element of each row of A. They meet first in `sums`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the lines in registers")]
unsafe fn add_lines<L: Lanes, B: Load<L>>(
    l: L,
    load: B,
    &Piece { rows, step, b, strides: [down, _], size: [depth, columns] }: &Piece<L::T>,
    sums: &mut [L::T],
    totals: &mut [L::T],
) {
    // These are whole vectors, since a load would wait for a partial store to reach the cache.
    let pitch = columns.next_multiple_of(L::LANES);
    let sums = &mut sums[..rows.len() * pitch];
    sums.fill(L::T::ZERO);
    let each = depth.div_ceil(LINES);
    for near in 0..each {
        let count = (depth - near).div_ceil(each);
        for (row, sums) in rows.iter().zip(sums.chunks_mut(pitch)) {
            let mut factors = [l.constant(0.0); LINES];
            for j in 0..LINES {
                // SAFETY: the promise of `multiply`.
                factors[j] = l.splat(unsafe { *row.add((near + j.min(count - 1) * each) * step) });
            }
            let first = b.cast::<B::Element>().wrapping_add(near * down);
            l.each(
                columns,
                #[inline(always)]
                |at| {
                    let mut sum = l.at(at.start).load(sums);
                    for j in 0..LINES {
                        if j < count {
                            let from = first.wrapping_add(j * each * down + at.start);
                            prefetch(from.wrapping_byte_add(AHEAD));
                            // SAFETY: as above.
                            sum = unsafe { load.few(l, from, at.count) }.mul_add(factors[j], sum);
                        }
                    }
                    l.at(at.start).store(sums, sum);
                },
            );
        }
    }
    for (totals, sums) in totals.chunks_mut(columns).zip(sums.chunks(pitch)) {
        totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum);
    }
}

/// The most elements of the B of a tiny product, with its rows padded to whole vectors.
const TINY_LEN: usize = 512;

/// Whether a product is over before the tile would have been set up for it.
pub fn is_tiny<T: Real>(product: &Product<T>, lanes: usize) -> bool {
    let Product { a, b: Right::Matrix { dtype, .. }, columns, .. } = product else {
        return false;
    };
    let vectors = a.depth.len().max(1).saturating_mul(columns.div_ceil(lanes));
    let is_small = vectors <= TINY_LEN / lanes && a.rows.len().saturating_mul(vectors) <= 128;
    *dtype == T::DTYPE && a.rows.is_flat() && a.depth.is_flat() && is_small
}

/// # Safety
/// Each of these products is as `Gemm::serial` needs, and [is tiny](is_tiny).
pub unsafe fn multiply_tiny<T: Real>(
    isa: Isa,
    indices: Range<usize>,
    products: &dyn Fn(usize) -> Product<T>,
) {
    let mut gathered = [T::ZERO; TINY_LEN];
    simd!(isa, T, |l| for index in indices {
        let Product { a, b, c, columns } = products(index);
        let Right::Matrix { start, strides: [mut down, across], .. } = b else { return };
        let (mut b, finish, depth) = (start.cast::<T>(), Finish::new(&c), a.depth.len());
        // Strided columns go one at a time, unless there are enough to repay a copy.
        let mut lanes = l.at(0).count;
        if across != 1 && columns * a.rows.len() <= 9 {
            lanes = 1;
        } else if across != 1 {
            for (p, line) in gathered.chunks_mut(columns).take(depth).enumerate() {
                // SAFETY: the caller's promise.
                (0..columns).for_each(|j| line[j] = unsafe { *b.add(p * down + j * across) });
            }
            (b, down) = (gathered.as_ptr(), columns);
        }
        let across = if lanes == 1 { across } else { 1 };
        for row in 0..a.rows.len() {
            let factors = a.start.wrapping_add(row * a.rows.inner_stride());
            let mut column = 0;
            while column < columns {
                let (mut sum, count) = (l.constant(0.0), lanes.min(columns - column));
                // SAFETY: the caller's promise, and the copy has all of B.
                unsafe {
                    for p in 0..depth {
                        let line = l.read_few(b.add(p * down + column * across), count);
                        sum = line.mul_add(*factors.add(p * a.depth.inner_stride()), sum);
                    }
                    finish.store(l, row, column, count, sum);
                }
                column += count;
            }
        }
        // SAFETY: as above.
        unsafe { c.activate(isa, a.rows.len(), columns) };
    });
}
