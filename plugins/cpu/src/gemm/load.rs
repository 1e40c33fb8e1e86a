//! Loading vectors of B, from the product's own type or from f16 or bf16, and transposing them.

use crate::simd::{Lanes, MOST_LANES, SimdBase, V, copy_few};
use half::slice::HalfFloatSliceExt;
use nn_plugin_api::f16;
use std::slice::from_raw_parts;

pub trait Load<L: Lanes>: Copy {
    type Element: Copy;

    /// # Safety
    /// A vector's worth of elements at `from` is readable.
    unsafe fn whole(self, l: L, from: *const Self::Element) -> V<L>;

    /// At most a vector's worth, and then zeros.
    ///
    /// # Safety
    /// That many elements at `from` are readable.
    unsafe fn few(self, l: L, from: *const Self::Element, count: usize) -> V<L>;
}

/// B has the product's own type.
#[derive(Clone, Copy)]
pub struct Plain;

impl<L: Lanes> Load<L> for Plain {
    type Element = L::T;

    #[inline(always)]
    unsafe fn whole(self, l: L, from: *const L::T) -> V<L> {
        // SAFETY: the caller's promise.
        unsafe { l.read(from) }
    }

    #[inline(always)]
    unsafe fn few(self, l: L, from: *const L::T, count: usize) -> V<L> {
        // SAFETY: the caller's promise.
        unsafe { l.read_few(from, count) }
    }
}

/// B is of f16, or else of bf16, beside f32.
#[derive(Clone, Copy)]
pub struct Widen<const IS_F16: bool>;

impl<L: Lanes, const IS_F16: bool> Load<L> for Widen<IS_F16> {
    type Element = u16;

    #[inline(always)]
    unsafe fn whole(self, l: L, from: *const u16) -> V<L> {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller's promise.
        if let Some(vector) = unsafe { x86::widen::<L, IS_F16>(l, from) } {
            return vector;
        }
        // SAFETY: the caller's promise.
        let bits = unsafe { from_raw_parts(from, L::LANES) };
        let wide = &mut [0.0; MOST_LANES][..L::LANES];
        match IS_F16 {
            true => bytemuck::cast_slice::<u16, f16>(bits).convert_to_f32_slice(wide),
            false => (0..L::LANES).for_each(|i| wide[i] = f32::from_bits(u32::from(bits[i]) << 16)),
        }
        V::<L>::from_slice(l.token(), bytemuck::cast_slice(wide))
    }

    #[inline(always)]
    unsafe fn few(self, l: L, from: *const u16, count: usize) -> V<L> {
        let mut padded = [0; MOST_LANES];
        // SAFETY: the caller's promise, and the copy is as long as any vector.
        unsafe {
            if count == L::LANES {
                return self.whole(l, from);
            }
            copy_few(from_raw_parts(from, count), &mut padded);
            self.whole(l, padded.as_ptr())
        }
    }
}

/// Evaluates `$body` with `$load` as the [`Load`] for a B of this dtype, in a product of `$T`.
macro_rules! by_dtype {
    ($dtype:expr, $T:ty, |$load:ident| $body:expr) => {
        if const { !<$T as $crate::simd::Real>::SINGLE } || $dtype == nn_plugin_api::DType::F32 {
            let $load = $crate::gemm::load::Plain;
            $body
        } else if const { <$T as $crate::simd::Real>::SINGLE } {
            if $dtype == nn_plugin_api::DType::F16 {
                let $load = $crate::gemm::load::Widen::<true>;
                $body
            } else {
                let $load = $crate::gemm::load::Widen::<false>;
                $body
            }
        } else {
            unreachable!("f64 has no halves")
        }
    };
}
pub(super) use by_dtype;

/// The columns of up to a square of elements, whose rows are `step` apart. Each is padded with zeros.
///
/// # Safety
/// Those elements are readable.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the square in registers")]
pub unsafe fn columns<L: Lanes, R: Load<L>>(
    l: L,
    load: R,
    (from, step): (*const R::Element, usize),
    [rows, columns]: [usize; 2],
) -> [V<L>; MOST_LANES] {
    let mut square = [l.constant(0.0); MOST_LANES];
    // SAFETY: the caller's promise.
    unsafe {
        if rows == L::LANES && columns == L::LANES {
            for row in 0..L::LANES {
                square[row] = load.whole(l, from.add(row * step));
            }
        } else if const { size_of::<R::Element>() == size_of::<L::T>() } {
            for row in 0..L::LANES {
                if row < rows {
                    square[row] = load.few(l, from.add(row * step), columns);
                }
            }
        } else {
            // Only this copy is indexed at run time, and has to be in memory.
            let mut edge = square;
            for row in 0..rows {
                edge[row] = load.few(l, from.add(row * step), columns);
            }
            square = edge;
        }
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(columns) = x86::transposed(l, &square) {
        return columns;
    }
    for _ in 0..L::LANES.ilog2() {
        let old = square;
        for i in 0..L::LANES / 2 {
            (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + L::LANES / 2]);
        }
    }
    square
}

/// The same vector, which has to be in a register here. Left to itself, the compiler moves the loads
/// of an unrolled loop ahead of its FMAs, and then has too few registers for the sums.
#[inline(always)]
pub fn pinned<L: Lanes>(l: L, vector: V<L>) -> V<L> {
    #[cfg(target_arch = "x86_64")]
    return x86::pinned(l, vector);
    #[cfg(not(target_arch = "x86_64"))]
    (l, vector).1
}

/// The same index, which the compiler cannot relate to earlier ones. It would otherwise keep more
/// addresses for an unrolled loop than x86 has registers.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_mut, reason = "only x86 changes it"))]
pub fn opaque(mut index: usize) -> usize {
    // SAFETY: it has no instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) index, options(nomem, nostack, preserves_flags));
    }
    index
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::simd::{Lanes, MOST_LANES, Real, V};
    use fearless_simd::Simd;
    use std::arch::{asm, x86_64::*};
    use std::mem::transmute_copy;

    /// Whether a vector is an AVX-512 register of f32.
    #[inline(always)]
    fn is_m512<L: Lanes>(l: L) -> bool {
        (const { L::T::SINGLE && L::LANES == 16 }) && l.token().level().as_avx512().is_some()
    }

    #[inline(always)]
    fn is_m256<L: Lanes>(l: L) -> bool {
        (const { L::T::SINGLE && L::LANES == 8 }) && l.token().level().as_avx2().is_some()
    }

    #[inline(always)]
    pub fn pinned<L: Lanes>(l: L, vector: V<L>) -> V<L> {
        macro_rules! pin {
            ($feature:literal, $Register:ty, $class:ident) => {{
                #[inline]
                #[target_feature(enable = $feature)]
                fn pin(mut value: $Register) -> $Register {
                    // SAFETY: it has no instruction.
                    unsafe { asm!("/* {0} */", inout($class) value, options(nostack, preserves_flags)) };
                    value
                }
                // SAFETY: the token proves the feature, and a `V` is as large as that register.
                unsafe { transmute_copy(&pin(transmute_copy(&vector))) }
            }};
        }
        if const { size_of::<V<L>>() == 64 } && l.token().level().as_avx512().is_some() {
            pin!("avx512f", __m512, zmm_reg)
        } else if const { size_of::<V<L>>() == 32 } && l.token().level().as_avx2().is_some() {
            pin!("avx", __m256, ymm_reg)
        } else {
            vector
        }
    }

    /// # Safety
    /// A vector's worth of halves at `from` is readable.
    #[inline(always)]
    pub unsafe fn widen<L: Lanes, const IS_F16: bool>(l: L, from: *const u16) -> Option<V<L>> {
        // SAFETY: the caller's promise. The token proves the instructions, and a `V` is that register.
        unsafe {
            if is_m512(l) {
                let halves = from.cast::<__m256i>().read_unaligned();
                Some(match IS_F16 {
                    true => transmute_copy(&_mm512_cvtph_ps(halves)),
                    false => {
                        transmute_copy(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)))
                    }
                })
            } else if is_m256(l) {
                let halves = from.cast::<__m128i>().read_unaligned();
                Some(match IS_F16 {
                    true => transmute_copy(&_mm256_cvtph_ps(halves)),
                    false => {
                        transmute_copy(&_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
                    }
                })
            } else {
                None
            }
        }
    }

    /// Replaces each two rows that are `apart` with what `pair` makes of them.
    ///
    /// # Safety
    /// A `V` is an `X`.
    #[inline(always)]
    unsafe fn mix<L: Lanes, X>(rows: &mut [V<L>], apart: usize, pair: impl Fn(X, X) -> [X; 2]) {
        for i in 0..L::LANES {
            if i & apart == 0 {
                // SAFETY: the caller's promise.
                unsafe {
                    let [low, high] =
                        pair(transmute_copy(&rows[i]), transmute_copy(&rows[i + apart]));
                    (rows[i], rows[i + apart]) = (transmute_copy(&low), transmute_copy(&high));
                }
            }
        }
    }

    /// Squares of four are transposed within their 128-bit lanes, where shuffles are cheapest, and
    /// then the lanes are.
    #[inline(always)]
    pub fn transposed<L: Lanes>(l: L, square: &[V<L>; MOST_LANES]) -> Option<[V<L>; MOST_LANES]> {
        let mut rows = *square;
        macro_rules! mix {
            ($apart:literal, $low:expr, $high:expr) => {
                mix::<L, _>(
                    &mut rows,
                    $apart,
                    #[inline(always)]
                    |a, b| [$low(a, b), $high(a, b)],
                )
            };
        }
        // SAFETY: the token proves the instructions, and a `V` is that register.
        unsafe {
            if is_m512(l) {
                mix!(2, _mm512_unpacklo_ps, _mm512_unpackhi_ps);
                mix!(1, _mm512_unpacklo_ps, _mm512_unpackhi_ps);
                mix!(4, _mm512_shuffle_f32x4::<0x88>, _mm512_shuffle_f32x4::<0xdd>);
                mix!(8, _mm512_shuffle_f32x4::<0x88>, _mm512_shuffle_f32x4::<0xdd>);
            } else if is_m256(l) {
                mix!(2, _mm256_unpacklo_ps, _mm256_unpackhi_ps);
                mix!(1, _mm256_unpacklo_ps, _mm256_unpackhi_ps);
                mix!(4, _mm256_permute2f128_ps::<0x20>, _mm256_permute2f128_ps::<0x31>);
            } else {
                return None;
            }
        }
        Some(rows)
    }
}
