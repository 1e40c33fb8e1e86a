//! Copying operands into the order in which the tile reads them.

use super::BAND;
use super::tile::{ROWS, Strips};
use crate::engine::read_line;
use crate::simd::{Isa, Lanes, Real, prefetch, simd};
use crate::transpose::transpose;
use crate::view::copy_strided;
use nn_plugin_api::DType;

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
    let (to, strip) = (memory[..band_len(depth)].as_mut_ptr(), strip_len(depth));
    let packed: [usize; BAND] = std::array::from_fn(|row| row / ROWS * strip + row % ROWS);
    // Nearly always the rows of a strip are neighbours, and go as one piece.
    let (mut whole, mut wholes, mut single, mut singles) =
        ([(0, 0); BAND / ROWS], 0, [(0, 0); BAND], 0);
    for (index, rows) in a.rows.chunks(ROWS).enumerate() {
        if rows.len() == ROWS && rows.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            (whole[wholes], wholes) = ((rows[0], index * strip), wholes + 1);
        } else {
            for (i, &row) in rows.iter().enumerate() {
                (single[singles], singles) = ((row, index * strip + i), singles + 1);
            }
        }
    }
    let steps = a.runs.iter().flat_map(|&(offset, len)| (0..len).map(move |i| offset + i * a.step));
    for (index, at) in steps.enumerate() {
        // SAFETY: these are elements of the rows, and places in a band of this depth.
        unsafe {
            let (from, to) = (a.start.add(at), to.add(index * ROWS));
            for &(row, place) in &whole[..wholes] {
                prefetch(from.wrapping_add(row + 8 * a.step));
                to.add(place).copy_from_nonoverlapping(from.add(row), ROWS);
            }
            for &(row, place) in &single[..singles] {
                *to.add(place) = *from.add(row);
            }
        }
    }
    packed
}

/// Copies a block of B into panels of `width` columns, padded with zeros.
///
/// # Safety
/// `start` is a valid matrix of this dtype, shape and strides.
pub unsafe fn block<T: Real>(
    isa: Isa,
    start: *const u8,
    dtype: DType,
    shape: [usize; 2],
    strides: [usize; 2],
    width: usize,
    memory: &mut [T],
) {
    let [depth, columns] = shape;
    if depth == 0 {
        return;
    }
    if !columns.is_multiple_of(width) {
        memory[columns / width * width * depth..].fill(T::ZERO);
    }
    let to = memory[..depth * columns.next_multiple_of(width)].as_mut_ptr();
    if dtype == T::DTYPE {
        // SAFETY: the caller's promise, and `memory` has room for the panels.
        return unsafe { panels(isa, start.cast(), shape, strides, to, depth * width) };
    }
    // Halves are widened a piece at a time, along whichever axis is closer together.
    const PIECE: usize = 64;
    let mut wide = [T::ZERO; PIECE * PIECE];
    let by_column = strides[0] < strides[1];
    for (top, left) in (0..depth)
        .step_by(PIECE)
        .flat_map(|top| (0..columns).step_by(PIECE).map(move |left| (top, left)))
    {
        let piece = [PIECE.min(depth - top), PIECE.min(columns - left)];
        let (line, along) = if by_column { (1, 0) } else { (0, 1) };
        // SAFETY: the piece lies in the matrix, and starts with a panel.
        unsafe {
            for (i, wide) in wide.chunks_mut(PIECE).take(piece[line]).enumerate() {
                let from = start
                    .cast::<u16>()
                    .add(top * strides[0] + left * strides[1] + i * strides[line]);
                read_line(isa, dtype, (from.cast(), strides[along]), &mut wide[..piece[along]]);
            }
            let strides = if by_column { [1, PIECE] } else { [PIECE, 1] };
            panels(
                isa,
                wide.as_ptr(),
                piece,
                strides,
                to.add(left * depth + top * width),
                depth * width,
            );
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
/// `from` is a valid matrix of this shape and strides, and `to` has room for its panels.
unsafe fn panels<T: Real>(
    isa: Isa,
    from: *const T,
    shape: [usize; 2],
    strides: [usize; 2],
    to: *mut T,
    panel_step: usize,
) {
    // SAFETY: the caller's promise.
    simd!(isa, T, |l| unsafe { fill_panels(l, from, shape, strides, to, panel_step) });
}

#[inline(always)]
unsafe fn fill_panels<L: Lanes>(
    l: L,
    from: *const L::T,
    [depth, columns]: [usize; 2],
    [down, across]: [usize; 2],
    to: *mut L::T,
    panel_step: usize,
) {
    let width = L::LANES * L::TILE;
    // SAFETY: the promise of `panels`.
    unsafe {
        if down == 1 && across != 1 {
            for (panel, left) in (0..columns).step_by(width).enumerate() {
                let size = [width.min(columns - left), depth];
                transpose(
                    l,
                    (from.add(left * across), across),
                    (to.add(panel * panel_step), width),
                    size,
                );
            }
            return;
        }
        // A few rows at a time: the source is read along its rows, and each panel gets whole lines.
        const GROUP: usize = 8;
        let whole = if across == 1 { columns / width } else { 0 };
        for top in (0..depth).step_by(GROUP) {
            let rows = top..depth.min(top + GROUP);
            for panel in 0..whole {
                let mut from = from.add(top * down + panel * width);
                let mut to = to.add(panel * panel_step + top * width);
                for _ in rows.clone() {
                    prefetch(from.wrapping_add(GROUP * down));
                    for j in 0..L::TILE {
                        l.write(to.add(j * L::LANES), l.read(from.add(j * L::LANES)));
                    }
                    (from, to) = (from.wrapping_add(down), to.add(width));
                }
            }
            for row in rows {
                for column in whole * width..columns {
                    *to.add(column / width * panel_step + row * width + column % width) =
                        *from.add(row * down + column * across);
                }
            }
        }
    }
}
