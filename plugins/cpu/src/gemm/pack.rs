//! Copying operands into the order in which the tile reads them.

use super::BAND;
use super::load::{Load, by_dtype, columns};
use super::tile::{ROWS, Strips};
use crate::engine::read_line;
use crate::simd::{Isa, Lanes, Real, prefetch, simd};
use crate::view::copy_strided;
use nn_plugin_api::DType;

/// How many steps along the depth are copied side by side: the source is read along its rows, and
/// each strip or panel gets whole cache lines.
const GROUP: usize = 8;

/// The distance between a band's strips. The extra line keeps them from sharing cache sets.
const fn strip_len(depth: usize) -> usize {
    (depth * ROWS).next_multiple_of(32) + 16
}

/// How many elements a band of this depth takes.
pub const fn band_len(depth: usize) -> usize {
    BAND / ROWS * strip_len(depth)
}

/// Copies rows of A that are strided along the depth into strips, in which each step along the
/// depth holds six rows side by side. It gives each row's offset there.
///
/// # Safety
/// The rows are valid, and their runs add up to `depth`.
pub unsafe fn band<T: Real>(a: &Strips<T>, depth: usize, memory: &mut [T]) -> [usize; BAND] {
    let (mut to, strip) = (memory[..band_len(depth)].as_mut_ptr(), strip_len(depth));
    // Nearly always the rows of a strip are neighbours, and go as one piece.
    let mut is_piece = [false; BAND / ROWS];
    for (is_piece, rows) in is_piece.iter_mut().zip(a.rows.chunks_exact(ROWS)) {
        *is_piece = rows.windows(2).all(|pair| pair[1] == pair[0] + 1);
    }
    let step = a.step;
    for &(offset, len) in a.runs {
        for first in (0..len).step_by(GROUP) {
            let count = GROUP.min(len - first);
            let from = a.start.wrapping_add(offset + first * step);
            for (index, (rows, is_piece)) in a.rows.chunks(ROWS).zip(is_piece).enumerate() {
                let to = to.wrapping_add(index * strip);
                // SAFETY: these are elements of the rows, and places in a band of this depth.
                unsafe {
                    if is_piece && count == GROUP {
                        let from = from.add(rows[0]);
                        for p in 0..GROUP {
                            to.add(p * ROWS).copy_from_nonoverlapping(from.add(p * step), ROWS);
                        }
                    } else {
                        for (i, &row) in rows.iter().enumerate() {
                            copy_strided((from.add(row), step), (to.add(i), ROWS), count);
                        }
                    }
                }
            }
            to = to.wrapping_add(count * ROWS);
        }
    }
    std::array::from_fn(|row| row / ROWS * strip + row % ROWS)
}

/// Copies a block of B into panels of `width` columns, padded with zeros to a whole vector.
///
/// # Safety
/// `start` is a valid matrix of this dtype, shape and strides.
pub unsafe fn block<T: Real>(
    isa: Isa,
    start: *const u8,
    dtype: DType,
    shape @ [depth, columns]: [usize; 2],
    strides @ [down, across]: [usize; 2],
    width: usize,
    memory: &mut [T],
) {
    let memory = &mut memory[..depth * columns.next_multiple_of(width)];
    let to = memory.as_mut_ptr();
    if memory.is_empty() {
        return;
    }
    if down == 1 || across == 1 {
        // SAFETY: the caller's promise, and `memory` has room for the panels.
        return by_dtype!(dtype, T, |load| simd!(isa, T, |l| unsafe {
            match across {
                1 => from_rows(l, load, start.cast(), shape, strides, to),
                _ => from_columns(l, load, start.cast(), shape, strides, to),
            }
        }));
    }
    for (left, panel) in (0..columns).step_by(width).zip(memory.chunks_mut(depth * width)) {
        for (row, line) in panel.chunks_mut(width).enumerate() {
            let (line, padding) = line.split_at_mut(width.min(columns - left));
            let from = start.wrapping_add((row * down + left * across) * dtype.size());
            // SAFETY: these are elements of one row.
            unsafe { read_line(isa, dtype, (from, across), line) };
            padding.fill(T::ZERO);
        }
    }
}

/// The same for halves that stay halves.
///
/// # Safety
/// `start` is a valid matrix of this shape and strides.
pub unsafe fn halves(
    start: *const u16,
    [depth, columns]: [usize; 2],
    [down, across]: [usize; 2],
    width: usize,
    memory: &mut [u16],
) {
    for (left, panel) in (0..columns).step_by(width).zip(memory.chunks_mut(depth * width)) {
        let count = width.min(columns - left);
        for (row, line) in panel.chunks_mut(width).enumerate() {
            let (line, padding) = line.split_at_mut(count);
            let from = start.wrapping_add(row * down + left * across);
            // SAFETY: these are `count` elements of one row, and the line has room for them.
            unsafe { copy_strided((from, across), (line.as_mut_ptr(), 1), count) };
            padding.fill(0);
        }
    }
}

/// # Safety
/// `from` is a valid matrix with contiguous rows, and `to` has room for its panels.
#[inline(always)]
unsafe fn from_rows<L: Lanes, B: Load<L>>(
    l: L,
    load: B,
    from: *const B::Element,
    [depth, columns]: [usize; 2],
    [down, _]: [usize; 2],
    to: *mut L::T,
) {
    let width = L::LANES * L::TILE;
    for top in (0..depth).step_by(GROUP) {
        for left in (0..columns).step_by(width) {
            let mut from = from.wrapping_add(top * down + left);
            let mut to = to.wrapping_add(left * depth + top * width);
            for _ in top..depth.min(top + GROUP) {
                prefetch(from.wrapping_add(GROUP * down));
                // SAFETY: the caller's promise.
                unsafe {
                    if left + width <= columns {
                        for j in 0..L::TILE {
                            l.write(to.add(j * L::LANES), load.whole(l, from.add(j * L::LANES)));
                        }
                    } else {
                        for at in (0..columns - left).step_by(L::LANES) {
                            let count = L::LANES.min(columns - left - at);
                            l.write(to.add(at), load.few(l, from.add(at), count));
                        }
                    }
                }
                (from, to) = (from.wrapping_add(down), to.wrapping_add(width));
            }
        }
    }
}

/// # Safety
/// `from` is a valid matrix with contiguous columns, and `to` has room for its panels.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the square in registers")]
unsafe fn from_columns<L: Lanes, B: Load<L>>(
    l: L,
    load: B,
    from: *const B::Element,
    [depth, count]: [usize; 2],
    [_, across]: [usize; 2],
    to: *mut L::T,
) {
    let width = L::LANES * L::TILE;
    for left in (0..count).step_by(L::LANES) {
        for top in (0..depth).step_by(L::LANES) {
            let size = [L::LANES.min(count - left), L::LANES.min(depth - top)];
            // SAFETY: the caller's promise.
            unsafe {
                let lines = columns(l, load, (from.add(left * across + top), across), size);
                let to = to.add((left / width * depth + top) * width + left % width);
                for line in 0..L::LANES {
                    if line < size[1] {
                        l.write(to.add(line * width), lines[line]);
                    }
                }
            }
        }
    }
}
