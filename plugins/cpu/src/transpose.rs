//! Transposing a block of memory, for strided copies and for packing matrices.

use crate::simd::{Isa, Lanes, SimdBase, prefetch, simd};
use fearless_simd::{Simd, u8x16, u16x8, u32x4, u32x16, u64x2, u64x8};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The first element of a matrix whose rows are contiguous, and the distance between them.
type Source<T> = (*const T, usize);
type Target<T> = (*mut T, usize);

/// `to[column * to_step + row] = from[row * from_step + column]`, bit for bit.
///
/// # Safety
/// Those elements are valid, and the two sides do not overlap.
#[inline(always)]
pub unsafe fn transpose<L: Lanes>(l: L, from: Source<L::T>, to: Target<L::T>, size: [usize; 2]) {
    // SAFETY: the caller's promise.
    unsafe { by_squares::<_, <L::V as SimdBase<L::S>>::Block>(l.token(), from, to, size) }
}

/// The same for any `T` of 1, 2, 4 or 8 bytes. Squares have 128-bit rows, whose shuffles stay within
/// lanes, or with AVX-512 whole cache lines.
///
/// # Safety
/// As for [`transpose`].
pub unsafe fn transpose_any<T>(isa: Isa, from: Source<T>, to: Target<T>, size: [usize; 2]) {
    macro_rules! of {
        ($l:ident, $Row:ident) => {{
            let (from, to) = ((from.0.cast(), from.1), (to.0.cast(), to.1));
            by_squares::<_, $Row<_>>($l.token(), from, to, size)
        }};
    }
    #[inline(always)]
    fn has_line_vectors<L: Lanes>(_: L) -> bool {
        size_of::<L::V>() == 64
    }
    let fills_lines = size[0].min(size[1]) * size_of::<T>() >= 64;
    // SAFETY: the caller's promise, and the vectors' elements have the size of `T`.
    simd!(isa, f32, |l| unsafe {
        match size_of::<T>() {
            1 => of!(l, u8x16),
            2 => of!(l, u16x8),
            4 if has_line_vectors(l) && fills_lines => of!(l, u32x16),
            4 => of!(l, u32x4),
            _ if has_line_vectors(l) && fills_lines => of!(l, u64x8),
            _ => of!(l, u64x2),
        }
    })
}

/// The last squares along each axis overlap those before them.
///
/// # Safety
/// As for [`transpose`].
#[inline(always)]
unsafe fn by_squares<S: Simd, Row: SimdBase<S>>(
    token: S,
    (from, from_step): Source<Row::Element>,
    (to, to_step): Target<Row::Element>,
    [rows, columns]: [usize; 2],
) {
    let side = Row::LEN;
    // SAFETY: every access is to an element below `rows` and `columns`.
    unsafe {
        if rows < side || columns < side {
            for row in 0..rows {
                for column in 0..columns {
                    *to.add(column * to_step + row) = *from.add(row * from_step + column);
                }
            }
            return;
        }
        for down in 0..rows.div_ceil(side) {
            for across in 0..columns.div_ceil(side) {
                let row = (down * side).min(rows - side);
                let column = (across * side).min(columns - side);
                let from = from.add(row * from_step + column);
                let to = to.add(column * to_step + row);
                // The squares across one cache line ask for the lines of a later square between them.
                prefetch(from.wrapping_add((2 * side + across % side) * from_step));
                let mut lines = [Row::splat(token, Default::default()); 16];
                for (i, line) in lines[..side].iter_mut().enumerate() {
                    *line = Row::from_slice(token, from_raw_parts(from.add(i * from_step), side));
                }
                for _ in 0..side.ilog2() {
                    let old = lines;
                    for i in 0..side / 2 {
                        lines[2 * i] = old[i].zip_low(old[i + side / 2]);
                        lines[2 * i + 1] = old[i].zip_high(old[i + side / 2]);
                    }
                }
                for (i, line) in lines[..side].iter().enumerate() {
                    line.store_slice(from_raw_parts_mut(to.add(i * to_step), side));
                }
            }
        }
    }
}
