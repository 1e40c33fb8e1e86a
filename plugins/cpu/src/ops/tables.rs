//! Rows of a table, picked by index. No other row of the table is touched.

use super::indices::{FEW_TERMS, Indices};
use crate::engine::steps::by_size;
use crate::engine::{copy_rows, read_line, write_line};
use crate::simd::{Real, prefetch, simd};
use crate::threads::Split;
use crate::view::{View, copy_strided};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, operands};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The address of an element of a matrix, and the stride along its row.
#[inline(always)]
fn element(matrix: &View, row: usize, column: usize) -> (*mut u8, usize) {
    let (down, across) = (matrix.layout.strides()[0], matrix.layout.strides()[1]);
    (matrix.start.wrapping_add((row * down + column * across) * matrix.dtype.size()), across)
}

pub fn gather_rows(work: &Work) -> Result<()> {
    use operands::gather_rows::{INDICES, TABLE, out};
    let [rows, width] = work.call.input(TABLE)?.dims()?;
    let indices = Indices::new(work, INDICES, rows, None)?;
    let (table, y) = (View::from(work.call.input(TABLE)?), View::from(work.call.output(out::Y)?));
    let [from_step, to_step] = [&table, &y].map(|view| view.layout.strides()[1]);
    work.pool.split(indices.len, width + 4).ranges(|positions| {
        let [(from, from_pitch), (to, to_pitch)] =
            [&table, &y].map(|view| (view.start, view.layout.strides()[0] * view.dtype.size()));
        let indices = &indices;
        let starts = positions.map(move |position| {
            let row = indices.get(position).unwrap_or(0);
            (from.wrapping_add(row * from_pitch).cast_const(), to.wrapping_add(position * to_pitch))
        });
        // SAFETY: each index is in range, and these rows of y are this part's alone.
        unsafe {
            if width == 1 || [from_step, to_step] == [1, 1] {
                return copy_rows(width * table.dtype.size(), starts);
            }
            by_size!(table.dtype, T => for (from, to) in starts {
                copy_strided::<T>((from.cast(), from_step), (to.cast(), to_step), width);
            });
        }
    });
    Ok(())
}

/// Whether no row is named so often that a sum in the table's own dtype would drift. Rows share
/// counters, so this can be false where none is.
fn repeats_little(indices: &Indices) -> bool {
    let mut counts = [0_u8; 4096];
    (0..indices.len).filter_map(|position| indices.get(position)).all(|row| {
        let count = &mut counts[row % 4096];
        *count += 1;
        usize::from(*count) <= FEW_TERMS
    })
}

/// Adds contiguous rows of `T` straight to the table. Each part has a range of it.
fn add_in_place<T: Real>(work: &Work, split: Split, indices: &Indices, [table, rows]: [&View; 2]) {
    let (width, isa) = (table.layout.shape()[1], work.isa);
    split.ranges(|own| {
        let named = (0..indices.len).filter_map(|position| {
            let row = indices.get(position).filter(|row| own.contains(row))?;
            Some((element(table, row, 0).0.cast::<T>(), element(rows, position, 0).0.cast::<T>()))
        });
        let mut named = named.peekable();
        simd!(isa, T, |l| while let Some((to, from)) = named.next() {
            let (next_to, next_from) = named.peek().copied().unwrap_or((to, from));
            // SAFETY: both rows exist and are apart, and that of the table is this part's alone.
            let (to, from) =
                unsafe { (from_raw_parts_mut(to, width), from_raw_parts(from, width)) };
            l.each(
                width,
                #[inline(always)]
                |at| {
                    prefetch(next_to.wrapping_add(at.start));
                    prefetch(next_from.wrapping_add(at.start));
                    at.store(to, at.load(to) + at.load(from));
                },
            );
        });
    });
}

/// Adds rows of floats to those of a table, which is the call's output. The indices were checked
/// against it, and there is one for each row.
pub fn add_rows(work: &Work, indices: &Indices, matrices: [View; 2]) -> Result<()> {
    match matrices[0].dtype {
        DType::F64 => add_rows_as::<f64>(work, indices, matrices),
        _ => add_rows_as::<f32>(work, indices, matrices),
    }
}

/// Each thread owns a range of the table. Unless it can add in place, it takes a band of that at a
/// time, and looks through all the indices for the rows that they name there. Those are summed in
/// f64, in the indices' order, and rounded once however often they repeat.
fn add_rows_as<T: Real>(work: &Work, indices: &Indices, [table, rows]: [View; 2]) -> Result<()> {
    /// How many elements of a row are widened at a time.
    const PIECE: usize = 256;
    let (count, width) = (table.layout.shape()[0], table.layout.shape()[1]);
    let split = work.pool.split_into(count, work.pool.split(indices.len, width).workers().max(1));
    let is_plain = |matrix: &View| matrix.dtype == T::DTYPE && matrix.layout.strides()[1] == 1;
    if is_plain(&table) && is_plain(&rows) && repeats_little(indices) {
        add_in_place::<T>(work, split, indices, [&table, &rows]);
        return Ok(());
    }
    // A band has `slots` rows of sums, and is long enough for even indices to use half of them.
    let slots = (work.allowance() / 8 / (width + 5)).clamp(1, count.div_ceil(split.parts));
    let slots = slots.min(indices.len.max(1));
    let longest = if slots >= indices.len {
        count
    } else {
        (count / indices.len.div_ceil(slots) / 2).max(slots)
    };
    let places = (2 * slots).next_power_of_two();
    let mut scratch = work.scratch::<u64>(split.parts, slots * (width + 1) + places)?;
    let named = || (0..indices.len).filter_map(|position| Some((position, indices.get(position)?)));
    let isa = work.isa;
    split.ranges_with_scratch(&mut scratch, |own, memory| {
        let (sums, rest) = memory.split_at_mut(slots * width);
        let sums: &mut [f64] = bytemuck::cast_slice_mut(sums);
        // The row of the table that each slot holds, and a hash table of one more than each slot.
        let (held, slot_of) = rest.split_at_mut(slots);
        let mut piece = [T::ZERO; PIECE];
        let mut add =
            |matrix: &View, row: usize, sums: &mut [f64]| {
                simd!(isa, T, |l| for (first, sums) in
                    (0..).step_by(PIECE).zip(sums.chunks_mut(PIECE))
                {
                    let ((from, stride), piece) =
                        (element(matrix, row, first), &mut piece[..sums.len()]);
                    // SAFETY: these are elements of that row, which no other thread writes.
                    unsafe { read_line(isa, matrix.dtype, (from, stride), piece) };
                    sums.iter_mut().zip(piece).for_each(|(sum, term)| *sum += term.get());
                });
            };
        let mut next = own.start;
        while next < own.end {
            let mut band = next..own.end.min(next + longest);
            let is_crowded = |band: &Range<usize>| {
                slots < band.len().min(indices.len)
                    && named().filter(|(_, row)| band.contains(row)).count() > slots
            };
            while is_crowded(&band) {
                band.end = band.start + slots.max(band.len() / 4);
            }
            slot_of.fill(0);
            let mut used = 0;
            next = own.end;
            for (position, row) in named() {
                if !band.contains(&row) {
                    next = if row >= band.end { next.min(row) } else { next };
                    continue;
                }
                let mut place = row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - places.ilog2());
                while slot_of[place] != 0 && held[slot_of[place] as usize - 1] != row as u64 {
                    place = (place + 1) % places;
                }
                let slot = &mut slot_of[place];
                if *slot == 0 {
                    let sums = &mut sums[used * width..][..width];
                    sums.fill(-0.0);
                    add(&table, row, sums);
                    held[used] = row as u64;
                    used += 1;
                    *slot = used as u64;
                }
                add(&rows, position, &mut sums[(*slot as usize - 1) * width..][..width]);
            }
            for (sums, row) in
                sums.chunks_mut(width).zip(held[..used].iter().map(|&row| row as usize))
            {
                // SAFETY: this row of the table is this thread's alone.
                unsafe { write_line(isa, table.dtype, sums, element(&table, row, 0)) };
            }
        }
    });
    Ok(())
}
