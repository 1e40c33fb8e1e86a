//! Folds that do not round: sums of integers, extremes, and their places. They are plain loops over
//! integers, which the compiler vectorizes.

use super::{ABREAST, Fold, InputBlock};
use crate::simd::{Isa, simd};
use bytemuck::Pod;
use nn_plugin_api::Element;
use std::hint::select_unpredictable;
use std::marker::PhantomData;

/// Takes the `term` of each element into its total, in any order.
#[inline(always)]
fn fold_block<T: Copy, A: Copy>(
    block: &InputBlock<T>,
    totals: &mut [A],
    empty: A,
    term: impl Fn(T) -> A,
    merge: impl Fn(A, A) -> A,
) {
    let ([_, len, inner], [outer_step, pitch]) = (block.shape, block.strides);
    if block.has_rows() {
        for (outer, total) in totals.iter_mut().enumerate() {
            let mut own = *total;
            for &x in &block.x[outer * outer_step..][..len] {
                own = merge(own, term(x));
            }
            *total = own;
        }
        return;
    }
    let (abreast, mut wide) = (block.abreast(), [empty; ABREAST]);
    let rows = len.div_ceil(abreast);
    for (outer, totals) in totals.chunks_mut(inner).enumerate() {
        let x = &block.x[outer * outer_step..][..(len - 1) * pitch + inner];
        let own = if abreast == 1 { &mut *totals } else { &mut wide[..abreast * inner] };
        for row in 0..rows {
            for (total, &x) in own.iter_mut().zip(&x[row * abreast * pitch..]) {
                *total = merge(*total, term(x));
            }
        }
        if abreast > 1 {
            for (own, column) in wide[..abreast * inner].iter_mut().zip((0..inner).cycle()) {
                totals[column] = merge(totals[column], std::mem::replace(own, empty));
            }
        }
    }
}

/// An integer that sums wrap in.
pub trait Integer: Element + Pod {
    fn plus(self, other: Self) -> Self;
    fn magnitude(self) -> Self;
}

/// An element that has a *key*: an integer that rises as it does, or where `smallest` as it falls.
/// A NaN has the highest key of all.
pub trait Ranked: Element + Pod {
    type Key: Pod + Ord + Into<i64> + Send + Sync;
    const LOWEST: Self::Key;

    fn key(self, smallest: bool) -> Self::Key;
    fn of_key(key: Self::Key, smallest: bool) -> Self;

    /// A key that is the same for both zeros.
    #[inline(always)]
    fn rank(self, smallest: bool) -> Self::Key {
        self.key(smallest)
    }
}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Integer for $T {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs_diff(0) as Self
            }
        }

        impl Ranked for $T {
            type Key = Self;
            const LOWEST: Self = Self::MIN;

            #[inline(always)]
            fn key(self, smallest: bool) -> Self {
                self ^ Self::from(smallest).wrapping_neg()
            }

            #[inline(always)]
            fn of_key(key: Self, smallest: bool) -> Self {
                key.key(smallest)
            }
        }
    )*};
}
integers!(i32, i64, u8);

macro_rules! floats {
    ($($T:ty: $Key:ty),*) => {$(
        impl Ranked for $T {
            type Key = $Key;
            const LOWEST: $Key = <$Key>::MIN;

            #[inline(always)]
            fn key(self, smallest: bool) -> $Key {
                let bits = self.to_bits().cast_signed();
                let rising = if bits < 0 { bits ^ <$Key>::MAX } else { bits };
                if self.is_nan() { <$Key>::MAX } else { rising.key(smallest) }
            }

            #[inline(always)]
            fn of_key(key: $Key, smallest: bool) -> Self {
                let rising = key.key(smallest);
                Self::from_bits(if rising < 0 { rising ^ <$Key>::MAX } else { rising }.cast_unsigned())
            }

            #[inline(always)]
            fn rank(self, smallest: bool) -> $Key {
                (self + 0.0).key(smallest)
            }
        }
    )*};
}
floats!(f32: i32, f64: i64);

/// Sums of integers or of their magnitudes, which wrap in `A`.
pub struct IntegerSums<A> {
    pub of_magnitudes: bool,
    pub total: PhantomData<A>,
}

impl<T: Integer, A: Integer + From<T>> Fold<T> for IntegerSums<A> {
    type Total = A;

    fn empty(&self) -> A {
        A::zeroed()
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [A]) {
        let of_magnitudes = self.of_magnitudes;
        let term = move |x: T| A::from(if of_magnitudes { x.magnitude() } else { x });
        simd!(isa, f32, |l| fold_block(block, totals, A::zeroed(), term, A::plus));
    }

    #[inline(always)]
    fn merge(&self, earlier: A, later: A) -> A {
        earlier.plus(later)
    }
}

/// The largest or the smallest element, or NaN. A total is its key.
pub struct Extremes {
    pub smallest: bool,
}

impl<T: Ranked> Fold<T> for Extremes {
    type Total = T::Key;

    fn empty(&self) -> T::Key {
        T::LOWEST
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [T::Key]) {
        let smallest = self.smallest;
        let key = move |x: T| x.key(smallest);
        simd!(isa, f32, |l| fold_block(block, totals, T::LOWEST, key, Ord::max));
    }

    #[inline(always)]
    fn merge(&self, earlier: T::Key, later: T::Key) -> T::Key {
        earlier.max(later)
    }
}

/// Finds the first NaN, or else the first extreme. A total is that element's key and its position.
pub struct Place {
    pub smallest: bool,
}

#[inline(always)]
fn better(earlier: [i64; 2], later: [i64; 2]) -> [i64; 2] {
    let position = select_unpredictable(later[0] > earlier[0], later[1], earlier[1]);
    [earlier[0].max(later[0]), position]
}

/// The highest rank in a row of at most 2^32 elements, and where it first is.
#[inline(always)]
fn best_in_row<T: Ranked>(row: &[T], smallest: bool) -> (T::Key, u32) {
    let (mut best, mut first) = (T::LOWEST, u32::MAX);
    for x in row {
        best = best.max(x.rank(smallest));
    }
    for (at, x) in row.iter().enumerate() {
        first = first.min(if x.rank(smallest) == best { at as u32 } else { u32::MAX });
    }
    (best, first)
}

impl<T: Ranked> Fold<T> for Place {
    type Total = [i64; 2];

    fn empty(&self) -> [i64; 2] {
        [i64::MIN, 0]
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [[i64; 2]]) {
        /// How much of a row is gone over twice.
        const STRETCH: usize = 2048;
        let ([_, len, inner], [outer_step, pitch]) = (block.shape, block.strides);
        let (smallest, first) = (self.smallest, block.first_item as i64);
        simd!(isa, f32, |l| for (outer, totals) in totals.chunks_mut(inner).enumerate() {
            let x = &block.x[outer * outer_step..];
            if block.has_rows() {
                for (start, part) in (first..).step_by(STRETCH).zip(x[..len].chunks(STRETCH)) {
                    let (best, at) = best_in_row(part, smallest);
                    totals[0] = better(totals[0], [best.into(), start + i64::from(at)]);
                }
                continue;
            }
            for (row, at) in (0..len).zip(first..) {
                for (total, x) in totals.iter_mut().zip(&x[row * pitch..]) {
                    *total = better(*total, [x.rank(smallest).into(), at]);
                }
            }
        });
    }

    #[inline(always)]
    fn merge(&self, earlier: [i64; 2], later: [i64; 2]) -> [i64; 2] {
        better(earlier, later)
    }
}
