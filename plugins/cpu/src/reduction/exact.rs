//! Folds that do not round: those of integers, and the places of extremes.

use super::vectors::{Extreme, fold_row};
use super::{Fold, InputBlock};
use crate::simd::{Isa, simd};
use bytemuck::Pod;
use nn_plugin_api::{Element, Op};
use std::cmp::Ordering;

/// Takes each element of a block into its total, with its position along the reduced axis.
#[inline(always)]
fn each<T: Copy, A: Copy>(
    block: &InputBlock<T>,
    totals: &mut [A],
    step: impl Fn(A, T, usize) -> A,
) {
    let ([_, len, inner], [outer_step, row_step]) = (block.shape, block.strides);
    for (outer, totals) in totals.chunks_mut(inner).enumerate() {
        let x = &block.x[outer * outer_step..];
        if let ([total], true) = (&mut *totals, block.has_rows()) {
            let items = x[..len].iter().zip(block.first_item..);
            *total = items.fold(*total, |total, (&x, at)| step(total, x, at));
            continue;
        }
        for (row, at) in (0..len).zip(block.first_item..) {
            let pairs = totals.iter_mut().zip(&x[row * row_step..]);
            pairs.for_each(|(total, &x)| *total = step(*total, x, at));
        }
    }
}

/// Integers and bools are folded as i64, from which each narrower result wraps.
pub struct Integers(pub Op);

impl Fold<i64> for Integers {
    type Total = i64;

    fn empty(&self) -> i64 {
        match self.0 {
            Op::Max => i64::MIN,
            Op::Min => i64::MAX,
            _ => 0,
        }
    }

    fn add(&self, _: Isa, block: &InputBlock<i64>, totals: &mut [i64]) {
        match self.0 {
            Op::Max => each(block, totals, |best, x, _| best.max(x)),
            Op::Min => each(block, totals, |best, x, _| best.min(x)),
            Op::SumAbs => each(block, totals, |sum, x, _| sum.wrapping_add(x.wrapping_abs())),
            _ => each(block, totals, |sum, x, _| sum.wrapping_add(x)),
        }
    }

    fn merge(&self, earlier: i64, later: i64) -> i64 {
        match self.0 {
            Op::Max => earlier.max(later),
            Op::Min => earlier.min(later),
            _ => earlier.wrapping_add(later),
        }
    }
}

/// Finds the first NaN, or else the first extreme. A total is that element's bits and its position.
pub struct Place {
    pub largest: bool,
}

const NOWHERE: u64 = u64::MAX;

fn found<T: Pod>(x: T, at: usize) -> [u64; 2] {
    let mut bits = 0;
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut bits))[0] = x;
    [bits, at as u64]
}

impl<T: Element + Pod> Fold<T> for Place {
    type Total = [u64; 2];

    fn empty(&self) -> [u64; 2] {
        [0, NOWHERE]
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [[u64; 2]]) {
        let merge = |best, x, at| Fold::<T>::merge(self, best, found::<T>(x, at));
        if T::DTYPE != f32::DTYPE || !block.has_rows() {
            return each(block, totals, merge);
        }
        // A row's extreme is found in vectors, and then where it first is.
        for (outer, total) in totals.iter_mut().enumerate() {
            let row = &block.x[outer * block.strides[0]..][..block.shape[1]];
            let x: &[f32] = bytemuck::cast_slice(row);
            let [best, _] = simd!(isa, f32, |l| match self.largest {
                true => fold_row::<_, Extreme<true>>(l, x, x, 0.0),
                false => fold_row::<_, Extreme<false>>(l, x, x, 0.0),
            });
            let at = x.iter().position(|&x| x == best as f32 || x.is_nan()).unwrap_or(0);
            *total = merge(*total, row[at], block.first_item + at);
        }
    }

    #[inline(always)]
    fn merge(&self, earlier: [u64; 2], later: [u64; 2]) -> [u64; 2] {
        let [best, x] =
            [earlier, later].map(|[bits, _]| bytemuck::cast_slice::<u64, T>(&[bits])[0]);
        let beaten = if self.largest { Ordering::Less } else { Ordering::Greater };
        // A NaN beats a number, and nothing beats a NaN.
        let is_number = best.partial_cmp(&best).is_some();
        let wins = best.partial_cmp(&x).map_or(is_number, |order| order == beaten);
        if wins || earlier[1] == NOWHERE { later } else { earlier }
    }
}
