//! Transposing a block of memory, for strided copies and for packing matrices.

use crate::simd::{Lanes, SimdBase};

/// `to[column * to_step + row] = from[row * from_step + column]`, bit for bit.
///
/// It works on squares of 128-bit vectors: their shuffles stay within lanes, which makes them
/// faster than wider squares.
///
/// # Safety
/// Those elements are valid, and the two sides do not overlap.
#[inline(always)]
pub unsafe fn transpose<L: Lanes>(
    l: L,
    (from, from_step): (*const L::T, usize),
    (to, to_step): (*mut L::T, usize),
    [rows, columns]: [usize; 2],
) {
    type Square<L> = <<L as Lanes>::V as SimdBase<<L as Lanes>::S>>::Block;
    let side = Square::<L>::LEN;
    let (whole_rows, whole_columns) = (rows / side * side, columns / side * side);
    // SAFETY: every access is to an element below `rows` and `columns`.
    unsafe {
        for row in (0..whole_rows).step_by(side) {
            for column in (0..whole_columns).step_by(side) {
                let (from, to) =
                    (from.add(row * from_step + column), to.add(column * to_step + row));
                let mut lines = [Square::<L>::splat(l.token(), Default::default()); 4];
                for (i, line) in lines.iter_mut().enumerate().take(side) {
                    *line = Square::<L>::from_slice(
                        l.token(),
                        std::slice::from_raw_parts(from.add(i * from_step), side),
                    );
                }
                for _ in 0..side.ilog2() {
                    let old = lines;
                    for i in 0..side / 2 {
                        lines[2 * i] = old[i].zip_low(old[i + side / 2]);
                        lines[2 * i + 1] = old[i].zip_high(old[i + side / 2]);
                    }
                }
                for (i, line) in lines.iter().enumerate().take(side) {
                    line.store_slice(std::slice::from_raw_parts_mut(to.add(i * to_step), side));
                }
            }
        }
        for row in if whole_columns < columns { 0 } else { whole_rows }..rows {
            for column in if row < whole_rows { whole_columns } else { 0 }..columns {
                *to.add(column * to_step + row) = *from.add(row * from_step + column);
            }
        }
    }
}
