//! Cutting strided operands into blocks that fit the cache, and copying a block between any strides.

use super::steps::by_size;
use crate::grid::Grid;
use crate::simd::Isa;
use crate::transpose::transpose_any;
use nn_plugin_api::{DType, Layout, MAX_RANK};
use std::ops::Range;

/// The most lanes of a vector. Blocks are cut at its multiples.
const LANES: usize = crate::simd::MOST_LANES;
/// A row of fewer elements is not worth a loop of its own.
const SHORT: usize = 8;

/// The axis along which a layout is contiguous, if that is not its last and the last is no broadcast.
pub fn transposed_axis(strides: &[usize]) -> Option<usize> {
    match strides {
        [outer @ .., (2..)] => outer.iter().position(|&stride| stride == 1),
        _ => None,
    }
}

/// Blocks of at most `most` elements. Each is a run in row-major order, or with an axis to go
/// `across`, a tile that is long along both that and the last.
#[inline]
pub fn cut(layout: &Layout, across: Option<usize>, most: usize) -> Grid {
    let shape = *layout.shape();
    if layout.len() <= most {
        return Grid::whole(shape);
    }
    let (last, mut rest, mut height) = (shape.len() - 1, shape, 1);
    if let Some(axis) = across {
        let side = 1 << (most.ilog2() / 2);
        height = shape[axis].min((most / shape[last] / LANES * LANES).max(side));
        rest[axis] = 1;
    }
    let mut step = Grid::at_most(rest, most / height).step;
    step[last] = step[last].next_multiple_of(LANES).min(most / height).min(shape[last]);
    if let Some(axis) = across {
        step[axis] = height;
    }
    Grid { shape, step }
}

/// Calls `body` with the offset in each of two layouts of every index whose `inner` axes are 0.
#[inline(always)]
pub fn each_corner(
    shape: &[usize],
    strides: [&[usize]; 2],
    inner: [usize; 2],
    mut body: impl FnMut([usize; 2]),
) {
    let (mut index, mut offsets) = ([0; MAX_RANK], [0; 2]);
    'corners: loop {
        body(offsets);
        for axis in (0..shape.len()).rev().filter(|axis| !inner.contains(axis)) {
            let old = index[axis];
            index[axis] = if old + 1 < shape[axis] { old + 1 } else { 0 };
            for (offset, strides) in offsets.iter_mut().zip(strides) {
                *offset = *offset - old * strides[axis] + index[axis] * strides[axis];
            }
            if index[axis] > 0 {
                continue 'corners;
            }
        }
        return;
    }
}

/// Copies a block that is not empty, a matrix at a time. Each side is its first element and strides.
///
/// # Safety
/// Those elements are valid, and the two sides do not overlap.
pub unsafe fn copy_block(
    isa: Isa,
    dtype: DType,
    shape: &[usize],
    (from, from_strides): (*const u8, &[usize]),
    (to, to_strides): (*mut u8, &[usize]),
) {
    let last = shape.len().saturating_sub(1);
    let across = transposed_axis(from_strides).or(transposed_axis(to_strides));
    let down = across
        .filter(|&axis| shape[axis].min(shape[last]) * dtype.size() >= 16)
        .or((0..last).max_by_key(|&axis| shape[axis]))
        .unwrap_or(MAX_RANK);
    let pair = |all: &[usize], absent| [down, last].map(|at| all.get(at).map_or(absent, |&n| n));
    let (size, from_steps, to_steps) = (pair(shape, 1), pair(from_strides, 0), pair(to_strides, 0));
    by_size!(dtype, T => each_corner(shape, [from_strides, to_strides], [down, last], |[a, b]| {
        // SAFETY: the caller's promise, and each matrix lies in the block.
        unsafe {
            let (from, to) = (from.cast::<T>().add(a), to.cast::<T>().add(b));
            copy_matrix(isa, size, (from, from_steps), (to, to_steps));
        }
    }));
}

/// # Safety
/// As for [`copy_block`].
#[inline(never)]
unsafe fn copy_matrix<T: Copy>(
    isa: Isa,
    [rows, columns]: [usize; 2],
    (from, from_steps): (*const T, [usize; 2]),
    (to, to_steps): (*mut T, [usize; 2]),
) {
    let has_squares = rows.min(columns) * size_of::<T>() >= 16;
    // SAFETY: the caller's promise. Every access is below `rows` and `columns`.
    unsafe {
        match (from_steps, to_steps) {
            ([from_pitch, 1], [to_pitch, 1]) => {
                let [len, from_pitch, to_pitch] =
                    [columns, from_pitch, to_pitch].map(|count| count * size_of::<T>());
                let (from, to) = (from.cast::<u8>(), to.cast::<u8>());
                copy_rows(
                    len,
                    (0..rows).map(|row| (from.add(row * from_pitch), to.add(row * to_pitch))),
                );
            }
            ([from_pitch, 0], [to_pitch, 1]) if columns > 1 => {
                let (from, to) = ((from, from_pitch), (to, to_pitch));
                match columns {
                    ..4 => fill_rows::<T, 2>([rows, columns], from, to),
                    4..16 => fill_rows::<T, 4>([rows, columns], from, to),
                    64.. if size_of::<T>() < 4 => fill_rows::<T, 64>([rows, columns], from, to),
                    _ => fill_rows::<T, 16>([rows, columns], from, to),
                }
            }
            ([1, from_step], [to_step, 1]) if has_squares => {
                transpose_any(isa, (from, from_step), (to, to_step), [columns, rows]);
            }
            ([from_step, 1], [1, to_step]) if has_squares => {
                transpose_any(isa, (from, from_step), (to, to_step), [rows, columns]);
            }
            _ => {
                let (size, inner) = ([rows, columns], usize::from(columns >= rows.min(SHORT)));
                for line in 0..size[1 - inner] {
                    let from = from.add(line * from_steps[1 - inner]);
                    let to = to.add(line * to_steps[1 - inner]);
                    let (from_step, to_step) = (from_steps[inner], to_steps[inner]);
                    (0..size[inner]).for_each(|i| *to.add(i * to_step) = *from.add(i * from_step));
                }
            }
        }
    }
}

/// Calls `body` with the starts of pieces of `N` that cover a range. The last can overlap the one
/// before it.
#[inline(always)]
fn pieces<const N: usize>(Range { mut start, end }: Range<usize>, body: impl Fn(usize)) {
    while start + N < end {
        body(start);
        start += N;
    }
    body(end - N);
}

/// Copies rows of `len` bytes. A call for each would take longer than a short row does.
///
/// # Safety
/// Each pair of starts leads to that many valid bytes, and the two do not overlap.
#[inline(always)]
pub unsafe fn copy_rows(len: usize, starts: impl Iterator<Item = (*const u8, *mut u8)>) {
    macro_rules! in_pieces {
        ($N:literal) => {
            for (from, to) in starts {
                // SAFETY: the caller's promise, and the piece lies in its row.
                pieces::<$N>(0..len, |at| unsafe {
                    *to.add(at).cast::<[u8; $N]>() = *from.add(at).cast()
                });
            }
        };
    }
    match len {
        0 => {}
        1 => in_pieces!(1),
        2..4 => in_pieces!(2),
        4..8 => in_pieces!(4),
        8..16 => in_pieces!(8),
        16..64 => in_pieces!(16),
        64..512 => in_pieces!(64),
        // SAFETY: the caller's promise.
        _ => starts.for_each(|(from, to)| unsafe { to.copy_from_nonoverlapping(from, len) }),
    }
}

/// Sets each row, of at least `N` elements, to one value.
///
/// # Safety
/// As for [`copy_block`].
#[inline(always)]
unsafe fn fill_rows<T: Copy, const N: usize>(
    [rows, columns]: [usize; 2],
    (from, from_pitch): (*const T, usize),
    (to, to_pitch): (*mut T, usize),
) {
    for row in 0..rows {
        // SAFETY: the caller's promise, and each piece lies in its row.
        unsafe {
            let (piece, to) = ([*from.add(row * from_pitch); N], to.add(row * to_pitch));
            pieces::<N>(0..columns, |at| *to.add(at).cast() = piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_never_larger_than_was_asked() {
        let lengths = [1, 2, 3, 15, 16, 17, 100, 1025];
        for shape in (0..512).map(|code| [code % 8, code / 8 % 8, code / 64].map(|i| lengths[i])) {
            let layout = Layout::contiguous(&shape).unwrap();
            for most in [192, 512, 1000, 4096] {
                for across in [None, Some(0), Some(1)] {
                    let step = cut(&layout, across, most).step;
                    let len: usize = step.iter().product();
                    assert!((1..=most).contains(&len), "{shape:?} {across:?} gives {step:?}");
                }
            }
        }
    }
}
