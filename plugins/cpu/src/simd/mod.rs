//! The vector type that every kernel is written over, on top of `fearless_simd`.

mod isa;
#[cfg(target_arch = "x86_64")]
mod masked;
pub mod math;

pub use fearless_simd::prelude::{Select, SimdBase, SimdFloat, SimdMask};
pub use isa::Isa;
pub(crate) use isa::simd;

use fearless_simd::{Simd, SimdFloatElement};
use std::marker::PhantomData;
use std::ops::Neg;

/// The most lanes that a vector has.
pub const MOST_LANES: usize = 16;

/// f32 or f64.
pub trait Real:
    SimdFloatElement + nn_plugin_api::Element + bytemuck::Pod + Neg<Output = Self> + Into<f64>
{
    const SINGLE: bool;
    const ZERO: Self;
    const ONE: Self;
    const INFINITY: Self;
    const MIN_POSITIVE: Self;
    type Own<S: Simd>: SimdFloat<S, Element = Self>;
    #[cfg(feature = "portable16")]
    type Wide<S: Simd>: SimdFloat<S, Element = Self>;

    /// The nearest value.
    fn of(value: f64) -> Self;

    #[inline(always)]
    fn get(self) -> f64 {
        self.into()
    }

    /// `self = factor * self + value`, where a factor of 0 ignores the old value.
    #[inline(always)]
    fn accumulate(&mut self, factor: Self, value: Self) {
        *self = if factor == Self::ZERO { value } else { factor * *self + value };
    }
}

macro_rules! real {
    ($real:ident, $single:literal, $native:ident, $wide:ident) => {
        impl Real for $real {
            const SINGLE: bool = $single;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const INFINITY: Self = $real::INFINITY;
            const MIN_POSITIVE: Self = $real::MIN_POSITIVE;
            type Own<S: Simd> = S::$native;
            #[cfg(feature = "portable16")]
            type Wide<S: Simd> = fearless_simd::$wide<S>;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
        }
    };
}
real!(f32, true, f32s, f32x16);
real!(f64, false, f64s, f64x8);

/// A vector of `L`.
pub type V<L> = <L as Lanes>::V;

/// Vectors of one element type on one instruction set. [`simd!`] gives a value of it.
pub trait Lanes: Copy {
    type S: Simd;
    type T: Real;
    type V: SimdFloat<Self::S, Element = Self::T>;
    /// How many vectors wide the matrix kernel's tile is: 2 with 16 registers, and 4 with 32.
    const TILE: usize;
    const LANES: usize = Self::V::LEN;

    fn token(self) -> Self::S;

    /// Runs `body` in a function that is compiled for this instruction set.
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.token().vectorize(body)
    }

    #[inline(always)]
    fn splat(self, value: Self::T) -> Self::V {
        Self::V::splat(self.token(), value)
    }

    #[inline(always)]
    fn constant(self, value: f64) -> Self::V {
        self.splat(Self::T::of(value))
    }

    /// # Safety
    /// A whole vector at `from` is readable.
    #[inline(always)]
    unsafe fn read(self, from: *const Self::T) -> Self::V {
        // SAFETY: the caller's promise.
        Self::V::from_slice(self.token(), unsafe { elements(from, Self::LANES) })
    }

    /// A vector of `count` elements and then zeros.
    ///
    /// # Safety
    /// That many at `from` are readable.
    #[inline(always)]
    unsafe fn read_few(self, from: *const Self::T, count: usize) -> Self::V {
        // SAFETY: the caller's promise.
        self.partial(count).load(unsafe { elements(from, count) })
    }

    /// # Safety
    /// A whole vector at `to` is writable.
    #[inline(always)]
    unsafe fn write(self, to: *mut Self::T, value: Self::V) {
        // SAFETY: the caller's promise.
        value.store_slice(unsafe { std::slice::from_raw_parts_mut(to, Self::LANES) });
    }

    /// The whole vector that starts at element `start`.
    #[inline(always)]
    fn at(self, start: usize) -> At<Self> {
        At { lanes: self, start, count: Self::LANES }
    }

    /// The first `count` lanes of a row's first vector.
    #[inline(always)]
    fn partial(self, count: usize) -> At<Self> {
        self.part(0, count)
    }

    /// The first `count` lanes of the vector that starts at element `start`.
    #[inline(always)]
    fn part(self, start: usize, count: usize) -> At<Self> {
        At { lanes: self, start, count }
    }

    /// Calls `body` for each vector of `0..len`. The last can be partial.
    #[inline(always)]
    fn each(self, len: usize, body: impl FnMut(At<Self>)) {
        self.each_from(0, len, body);
    }

    /// The same for `start..len`.
    #[inline(always)]
    fn each_from(self, mut start: usize, len: usize, mut body: impl FnMut(At<Self>)) {
        while start + Self::LANES <= len {
            body(self.at(start));
            start += Self::LANES;
        }
        if start < len {
            body(At { lanes: self, start, count: len - start });
        }
    }

    /// Folds the vectors of a range into four accumulators of `N` vectors, which hides the latency
    /// of `step`.
    #[inline(always)]
    fn fold<const N: usize>(
        self,
        range: std::ops::Range<usize>,
        first: Self::V,
        mut step: impl FnMut([Self::V; N], At<Self>) -> [Self::V; N],
    ) -> [[Self::V; N]; 4] {
        let (mut all, mut start) = ([[first; N]; 4], range.start);
        while start + 4 * Self::LANES <= range.end {
            all[0] = step(all[0], self.at(start));
            all[1] = step(all[1], self.at(start + Self::LANES));
            all[2] = step(all[2], self.at(start + 2 * Self::LANES));
            all[3] = step(all[3], self.at(start + 3 * Self::LANES));
            start += 4 * Self::LANES;
        }
        while start < range.end {
            all[0] =
                step(all[0], At { lanes: self, start, count: Self::LANES.min(range.end - start) });
            start += Self::LANES;
        }
        all
    }

    /// `N` sums over `0..len`. Short stretches are summed in vectors, and their sums in f64.
    #[inline(always)]
    fn sums<const N: usize>(
        self,
        len: usize,
        mut terms: impl FnMut(At<Self>) -> [Self::V; N],
    ) -> [f64; N] {
        const STRETCH: usize = 1024;
        let (mut totals, zero) = ([0.0; N], self.constant(0.0));
        for start in (0..len).step_by(STRETCH) {
            let [a, b, c, d] = self.fold(
                start..len.min(start + STRETCH),
                zero,
                #[inline(always)]
                |mut sums: [Self::V; N], at| {
                    let terms = terms(at);
                    for i in 0..N {
                        sums[i] += at.or(terms[i], zero);
                    }
                    sums
                },
            );
            for i in 0..N {
                totals[i] += ((a[i] + b[i]) + (c[i] + d[i])).reduce_sum().get();
            }
        }
        totals
    }
}

/// The place of one vector in a row, whole or partial.
#[derive(Clone, Copy)]
pub struct At<L> {
    lanes: L,
    pub start: usize,
    pub count: usize,
}

impl<L: Lanes> At<L> {
    /// A row's elements here, with zeros past its end.
    #[inline(always)]
    pub fn load(self, row: &[L::T]) -> L::V {
        let part = &row[self.start..self.start + self.count];
        if self.count == L::LANES {
            return L::V::from_slice(self.lanes.token(), part);
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(vector) = masked::load(self.lanes, part) {
            return vector;
        }
        let mut padded = [L::T::ZERO; MOST_LANES];
        copy_few(part, &mut padded);
        L::V::from_slice(self.lanes.token(), &padded[..L::LANES])
    }

    #[inline(always)]
    pub fn store(self, row: &mut [L::T], value: L::V) {
        let part = &mut row[self.start..self.start + self.count];
        if self.count == L::LANES {
            return value.store_slice(part);
        }
        #[cfg(target_arch = "x86_64")]
        if masked::store(self.lanes, part, value) {
            return;
        }
        copy_few(&value.as_slice()[..self.count], part);
    }

    /// Stores `factor * old + value`, where a factor of 0 ignores the old value.
    #[inline(always)]
    pub fn accumulate(self, row: &mut [L::T], factor: L::T, value: L::V) {
        self.store(
            row,
            if factor == L::T::ZERO { value } else { self.load(row).mul_add(factor, value) },
        );
    }

    /// `value` in the lanes that exist, and `fill` in the others.
    #[inline(always)]
    pub fn or(self, value: L::V, fill: L::V) -> L::V {
        if self.count == L::LANES {
            return value;
        }
        let numbers = L::V::from_fn(self.lanes.token(), |lane| L::T::of(lane as f64));
        numbers.simd_lt(L::T::of(self.count as f64)).select(value, fill)
    }
}

/// `from_raw_parts`, with the hint that spares each load a test for null.
///
/// # Safety
/// As for that function.
#[inline(always)]
unsafe fn elements<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise, under which the start is not null.
    unsafe {
        std::hint::assert_unchecked(!start.is_null());
        std::slice::from_raw_parts(start, len)
    }
}

/// Copies fewer than 16 elements without a call, which would spill every vector register.
#[inline(always)]
pub fn copy_few<T: Copy>(from: &[T], to: &mut [T]) {
    #[inline(always)]
    fn ends<T: Copy, const N: usize>(from: &[T], to: &mut [T]) {
        let len = from.len();
        to[..N].copy_from_slice(&from[..N]);
        to[len - N..len].copy_from_slice(&from[len - N..]);
    }
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => ends::<T, 2>(from, to),
        4..8 => ends::<T, 4>(from, to),
        _ => ends::<T, 8>(from, to),
    }
}

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// An instruction set's own vector width.
#[derive(Clone, Copy)]
pub struct Native<S, T, const TILE: usize>(S, PhantomData<T>);

impl<S, T, const TILE: usize> Native<S, T, TILE> {
    #[inline(always)]
    pub fn new(token: S) -> Self {
        Self(token, PhantomData)
    }
}

impl<S: Simd, T: Real, const TILE: usize> Lanes for Native<S, T, TILE> {
    type S = S;
    type T = T;
    type V = <T as Real>::Own<S>;
    const TILE: usize = TILE;

    #[inline(always)]
    fn token(self) -> S {
        self.0
    }
}

/// AVX-512's width and tile, in portable code.
#[cfg(feature = "portable16")]
#[derive(Clone, Copy, Default)]
pub struct Wide<T>(PhantomData<T>);

#[cfg(feature = "portable16")]
impl<T: Real> Lanes for Wide<T> {
    type S = fearless_simd::Fallback;
    type T = T;
    type V = T::Wide<Self::S>;
    const TILE: usize = 4;

    #[inline(always)]
    fn token(self) -> Self::S {
        fearless_simd::Fallback::new()
    }
}
