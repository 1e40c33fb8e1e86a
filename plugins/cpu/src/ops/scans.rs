//! Running sums and products. Those of floats are kept in f64, so that a long scan does not drift.
//!
//! A task takes some rows or columns through all their blocks, and carries a total for each from
//! one block to the next. Columns go in vectors. So does a row of f32, as a scan within each vector.

use crate::grid::{Grid, Region};
use crate::simd::{Isa, Lanes, Real, SimdBase, simd};
use crate::staging::{BLOCK_LEN, Input, Needs, Opened, Output, carve, carved_len};
use crate::threads::Pool;
use crate::work::Work;
use bytemuck::Pod;
use fearless_simd::f64x4;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Element, Layout, Op, operands};
use std::ops::{Add, Mul};

/// The most elements of a block.
const MOST: usize = BLOCK_LEN / 2;
/// A block of columns is at least this wide where it can be, and at most that.
const WIDTHS: [usize; 2] = [64, 2048];
/// Fewer elements do not fill a vector.
const SHORT: usize = 8;

/// An element that a kernel scans.
trait Scanned: Element + Pod {
    type Total: Pod + Send;

    /// The total of no elements.
    fn empty(multiplies: bool) -> Self::Total;

    /// Takes an element into a total, and gives the new total as an element.
    fn step(self, multiplies: bool, total: &mut Self::Total) -> Self;

    fn scan(_: Isa, multiplies: bool, block: ScanBlock<Self>) {
        block.each_line(|x, y, totals| by_element(multiplies, x, y, totals));
    }
}

/// A block of x and of y, and the totals that it goes on from.
struct ScanBlock<'a, 'b, T: Scanned> {
    has_rows: bool,
    x: (&'a [T], Layout),
    y: &'a mut Opened<'b, T>,
    totals: &'a mut [T::Total],
}

impl<T: Scanned> ScanBlock<'_, '_, T> {
    /// Calls `body` with each line of x and y, and its totals: one for a row, or one for each column.
    #[inline(always)]
    fn each_line(self, mut body: impl FnMut(&[T], &mut [T], &mut [T::Total])) {
        let Self { has_rows, x: (x, layout), y, totals } = self;
        let [outers, lines, width] = std::array::from_fn(|axis| layout.shape()[axis]);
        let [outer_step, line_step] = std::array::from_fn(|axis| layout.strides()[axis]);
        for outer in 0..outers {
            for (line, y) in y.rows(outer, 0..lines).enumerate() {
                let totals = match has_rows {
                    true => &mut totals[outer * lines + line..][..1],
                    false => &mut totals[outer * width..][..width],
                };
                body(&x[outer * outer_step + line * line_step..][..width], y, totals);
            }
        }
    }
}

#[inline(always)]
fn by_element<T: Scanned>(multiplies: bool, x: &[T], y: &mut [T], totals: &mut [T::Total]) {
    let pairs = y.iter_mut().zip(x);
    match totals {
        [total] => pairs.for_each(|(y, x)| *y = x.step(multiplies, total)),
        _ => pairs.zip(totals).for_each(|((y, x), total)| *y = x.step(multiplies, total)),
    }
}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Scanned for $T {
            type Total = Self;

            fn empty(multiplies: bool) -> Self {
                multiplies.into()
            }

            #[inline(always)]
            fn step(self, multiplies: bool, total: &mut Self) -> Self {
                *total = if multiplies { total.wrapping_mul(self) } else { total.wrapping_add(self) };
                *total
            }
        }
    )*};
}
integers!(i32, i64, u8);

#[inline(always)]
fn join<T: Add<Output = T> + Mul<Output = T>>(multiplies: bool, a: T, b: T) -> T {
    if multiplies { a * b } else { a + b }
}

impl Scanned for f64 {
    type Total = Self;

    fn empty(multiplies: bool) -> Self {
        if multiplies { 1.0 } else { -0.0 }
    }

    #[inline(always)]
    fn step(self, multiplies: bool, total: &mut Self) -> Self {
        *total = join(multiplies, *total, self);
        *total
    }
}

impl Scanned for f32 {
    type Total = f64;

    fn empty(multiplies: bool) -> f64 {
        f64::empty(multiplies)
    }

    #[inline(always)]
    fn step(self, multiplies: bool, total: &mut f64) -> Self {
        self.get().step(multiplies, total) as Self
    }

    fn scan(isa: Isa, multiplies: bool, block: ScanBlock<Self>) {
        simd!(isa, f32, |l| block.each_line(
            #[inline(always)]
            |x, y, totals| match (totals, multiplies) {
                ([total], true) => row_in_vectors(l, true, x, y, total),
                ([total], false) => row_in_vectors(l, false, x, y, total),
                (totals, _) => by_element(multiplies, x, y, totals),
            }
        ));
    }
}

/// Only one step in four waits for the total. No four f32s can overflow or underflow in f64.
#[inline(always)]
fn row_in_vectors<L: Lanes>(l: L, multiplies: bool, x: &[f32], y: &mut [f32], total: &mut f64) {
    let empty = f64::empty(multiplies);
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<4>(), y.as_chunks_mut::<4>());
    let mut before = f64x4::splat(l.token(), *total);
    for (x, y) in x.iter().zip(y) {
        let own = f64x4::from_slice(l.token(), &x.map(f64::from));
        let own = join(multiplies, own, own.shift_elements_right::<1>(empty));
        let own = join(multiplies, own, own.shift_elements_right::<2>(empty));
        *y = join(multiplies, before, own).to_array().map(|total| total as f32);
        before = join(multiplies, before, f64x4::splat(l.token(), own.as_slice()[3]));
    }
    *total = before.as_slice()[0];
    by_element(multiplies, x_rest, y_rest, std::slice::from_mut(total));
}

/// The kernel of cumsum and cumprod.
pub fn scan(work: &Work) -> Result<()> {
    match work.call.dtype() {
        DType::I32 => scan_as::<i32>(work),
        DType::I64 => scan_as::<i64>(work),
        DType::U8 => scan_as::<u8>(work),
        DType::F64 => scan_as::<f64>(work),
        _ => scan_as::<f32>(work),
    }
}

/// How `[outer, len, inner]` is cut.
struct Plan {
    has_rows: bool,
    /// It puts the scanned axis last for rows, and in the middle for columns.
    order: [usize; 3],
    axis: usize,
    len: usize,
    /// The rows or columns of each task's blocks, in that order, with length 1 on the scanned axis.
    groups: Grid,
    /// The length of a block along that axis.
    chunk: usize,
    parts: usize,
}

impl Plan {
    fn new(work: &Work) -> Result<Self> {
        let x = work.call.input(operands::cumsum::X)?;
        let (whole @ [outer, len, inner], strides) = (x.dims()?, x.layout().strides());
        // Many short rows are quicker as columns.
        let is_turned = inner < SHORT && len * inner < 2 * SHORT && outer >= WIDTHS[0];
        let has_rows = !is_turned && (inner == 1 || (len > 1 && strides[1] < strides[2]));
        let (order, axis) = match has_rows {
            true if inner == 1 => ([2, 0, 1], 2),
            true => ([0, 2, 1], 2),
            false if is_turned => ([2, 1, 0], 1),
            false => ([0, 1, 2], 1),
        };
        let (count, split) = (outer * inner, work.pool.split(outer * inner, 2 * len));
        let each = match has_rows {
            true => count.div_ceil(split.parts).min(MOST / len),
            false => count.div_ceil(split.workers()).clamp(WIDTHS[0], WIDTHS[1]),
        };
        // A long block would otherwise hold a few elements each of many items.
        let each = if has_rows { each } else { each.min(whole[order[2]].max(MOST / len)) };
        let shape = order.map(|axis| [outer, 1, inner][axis]);
        let groups = Grid::at_most(shape.into(), each);
        let chunk = len.min(MOST / groups.step.iter().product::<usize>());
        Ok(Self { has_rows, order, axis, len, groups, chunk, parts: split.parts })
    }

    /// The block of a group that starts at `first` along the scanned axis.
    fn block(&self, mut group: Region, first: usize) -> Region {
        group.start[self.axis] = first;
        group.shape[self.axis] = self.chunk.min(self.len - first);
        group
    }
}

fn scan_as<T: Scanned>(work: &Work) -> Result<()> {
    use operands::cumsum::{X, out};
    let (plan, isa) = (Plan::new(work)?, work.isa);
    let multiplies = work.call.op() == Op::Cumprod;
    let x = Input::<T>::new(work, X).ordered(&plan.order).needs(Needs::Rows);
    let y = Output::<T>::new(work, out::Y)?.ordered(&plan.order).needs(Needs::Rows);
    let first = plan.groups.get(0);
    let largest = plan.block(first, 0).shape;
    let totals_len = first.len() * size_of::<T::Total>() / size_of::<T>();
    let lens = [x.buffer_len(&largest), y.buffer_len(&largest), totals_len];
    let split = work.pool.split_into(plan.groups.len(), plan.parts);
    let mut scratch = work.scratch::<T>(split.workers(), carved_len(&lens))?;
    split.ranges_with_scratch(&mut scratch, |own, memory| {
        let ([x_buffer, y_buffer, totals], pool) = (carve(memory, lens), Pool::new(1));
        for group in own.map(|index| plan.groups.get(index)) {
            let totals = &mut bytemuck::cast_slice_mut(totals)[..group.len()];
            totals.fill(T::empty(multiplies));
            for block in (0..plan.len).step_by(plan.chunk).map(|first| plan.block(group, first)) {
                let x = x.read(&block, x_buffer);
                // SAFETY: y was taken for these groups, and each is in one part.
                let mut y = unsafe { y.open(&pool, &block, y_buffer) };
                T::scan(
                    isa,
                    multiplies,
                    ScanBlock { has_rows: plan.has_rows, x, y: &mut y, totals },
                );
                y.close();
            }
        }
    });
    Ok(())
}
