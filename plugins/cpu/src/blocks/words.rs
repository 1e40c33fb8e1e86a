//! Vectors of 32-bit words, one for each of some rows of a weight.

use fearless_simd::prelude::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Neg, Shl, Shr};

pub trait Words: Copy {
    type Word: Copy
        + BitAnd<u32, Output = Self::Word>
        + BitOr<Output = Self::Word>
        + BitXor<u32, Output = Self::Word>
        + Mul<u32, Output = Self::Word>
        + Shl<u32, Output = Self::Word>
        + Shr<u32, Output = Self::Word>;
    type Float: Copy
        + Add<Output = Self::Float>
        + Mul<Output = Self::Float>
        + Neg<Output = Self::Float>;

    const LANES: usize;
    /// How many vectors of rows are decoded at once. Each takes ten registers.
    const VECTORS: usize = 1;
    /// Whether [`dot`](Self::dot) wants 8-bit codes with 128 added, and not signed.
    const IS_UNSIGNED: bool = false;

    /// Runs `body` in a function that is compiled for this instruction set.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    /// The next four words of each row.
    ///
    /// # Safety
    /// 16 bytes are readable at `from`, and at each further lane's multiple of `pitch` from there.
    unsafe fn load(self, from: *const u8, pitch: usize) -> [Self::Word; 4];

    /// `start`, plus the products of each lane's codes of so many bits with the same bytes `x`, which
    /// are signed and not -128. Both have four to a word.
    fn dot(self, bits: u32, start: i32, codes: &[Self::Word], x: &[i32]) -> Self::Word;

    /// The value of a word as an i32.
    fn whole(self, word: Self::Word) -> Self::Float;

    /// The value of the f16 in a word's low half.
    fn half(self, word: Self::Word) -> Self::Float;

    fn splat(self, value: f32) -> Self::Float;

    #[inline(always)]
    fn mul_add(self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float {
        a * b + c
    }
}

/// Plain code, whose loops over a group the compiler vectorizes.
#[derive(Clone, Copy)]
pub struct OneLane;

impl Words for OneLane {
    type Word = u32;
    type Float = f32;
    const LANES: usize = 1;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn load(self, from: *const u8, _: usize) -> [u32; 4] {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u32; 4]>().read_unaligned() }
    }

    #[inline(always)]
    fn dot(self, _: u32, start: i32, codes: &[u32], x: &[i32]) -> u32 {
        let (codes, x): (&[i8], &[i8]) = (bytemuck::cast_slice(codes), bytemuck::cast_slice(x));
        let products = codes.iter().zip(x).map(|(&code, &x)| i32::from(code) * i32::from(x));
        (start + products.sum::<i32>()).cast_unsigned()
    }

    #[inline(always)]
    fn whole(self, word: u32) -> f32 {
        word.cast_signed() as f32
    }

    #[inline(always)]
    fn half(self, word: u32) -> f32 {
        nn_plugin_api::f16::from_bits(word as u16).to_f32()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> f32 {
        value
    }
}

/// What all vectors of `fearless_simd` do alike.
macro_rules! common {
    ($Token:ty, $lanes:literal, $Word:ident, $Signed:ident, $Float:ident) => {
        type Word = fearless_simd::$Word<$Token>;
        type Float = fearless_simd::$Float<$Token>;
        const LANES: usize = $lanes;

        #[inline(always)]
        fn whole(self, word: Self::Word) -> Self::Float {
            word.bitcast::<fearless_simd::$Signed<$Token>>().to_float()
        }

        #[inline(always)]
        fn splat(self, value: f32) -> Self::Float {
            Self::Float::splat(self.into(), value)
        }

        #[inline(always)]
        fn mul_add(self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float {
            a.mul_add(b, c)
        }
    };
}

/// Transposes squares of four words, given how to interleave the words of two vectors.
#[inline(always)]
fn transposed<V: Copy>([a, b, c, d]: [V; 4], zip: impl Fn(V, V) -> [V; 2]) -> [V; 4] {
    let ([low_even, high_even], [low_odd, high_odd]) = (zip(a, c), zip(b, d));
    let ([first, second], [third, fourth]) = (zip(low_even, low_odd), zip(high_even, high_odd));
    [first, second, third, fourth]
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use fearless_simd::{Avx2, Avx512};
    use std::arch::x86_64::*;

    impl Words for Avx512 {
        common!(Self, 16, u32x16, i32x16, f32x16);
        const VECTORS: usize = 2;
        const IS_UNSIGNED: bool = true;

        #[inline(always)]
        fn enter<R>(self, body: impl FnOnce() -> R) -> R {
            self.vectorize(body)
        }

        #[inline(always)]
        unsafe fn load(self, from: *const u8, pitch: usize) -> [Self::Word; 4] {
            // SAFETY: the caller's promise, and the token proves the instructions.
            unsafe {
                let row = |lane: usize| from.add(lane * pitch).cast::<__m128i>().read_unaligned();
                let mut rows = [_mm512_setzero_si512(); 4];
                for (i, rows) in rows.iter_mut().enumerate() {
                    *rows = _mm512_inserti32x4::<1>(_mm512_castsi128_si512(row(i)), row(i + 4));
                    *rows = _mm512_inserti32x4::<2>(*rows, row(i + 8));
                    *rows = _mm512_inserti32x4::<3>(*rows, row(i + 12));
                }
                let [a, b, c, d] = transposed(
                    rows,
                    #[inline(always)]
                    |a, b| [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)],
                );
                [a.simd_into(self), b.simd_into(self), c.simd_into(self), d.simd_into(self)]
            }
        }

        #[inline(always)]
        fn dot(self, _: u32, start: i32, codes: &[Self::Word], x: &[i32]) -> Self::Word {
            // SAFETY: the token proves the instructions.
            unsafe {
                let mut sum = _mm512_set1_epi32(start);
                for (&codes, &x) in codes.iter().zip(x) {
                    sum = _mm512_dpbusd_epi32(sum, codes.into(), _mm512_set1_epi32(x));
                }
                sum.simd_into(self)
            }
        }

        #[inline(always)]
        fn half(self, word: Self::Word) -> Self::Float {
            // SAFETY: the token proves the instructions.
            unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(word.into())).simd_into(self) }
        }
    }

    impl Words for Avx2 {
        common!(Self, 8, u32x8, i32x8, f32x8);

        #[inline(always)]
        fn enter<R>(self, body: impl FnOnce() -> R) -> R {
            self.vectorize(body)
        }

        #[inline(always)]
        unsafe fn load(self, from: *const u8, pitch: usize) -> [Self::Word; 4] {
            // SAFETY: the caller's promise, and the token proves the instructions.
            unsafe {
                let row = |lane: usize| from.add(lane * pitch).cast::<__m128i>().read_unaligned();
                let mut rows = [_mm256_setzero_si256(); 4];
                for (i, rows) in rows.iter_mut().enumerate() {
                    *rows = _mm256_set_m128i(row(i + 4), row(i));
                }
                let [a, b, c, d] = transposed(
                    rows,
                    #[inline(always)]
                    |a, b| [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
                );
                [a.simd_into(self), b.simd_into(self), c.simd_into(self), d.simd_into(self)]
            }
        }

        /// Pairs of products add up in 16 bits for as long as they cannot overflow. The instruction
        /// wants one side unsigned, so a signed code gives its sign to x.
        #[inline(always)]
        fn dot(self, bits: u32, start: i32, codes: &[Self::Word], x: &[i32]) -> Self::Word {
            let run = (128 >> bits).max(1);
            // SAFETY: the token proves the instructions.
            unsafe {
                let (mut sum, mut pairs) = (_mm256_set1_epi32(start), _mm256_setzero_si256());
                for i in 0..codes.len() {
                    let (mut code, mut x) = (codes[i].into(), _mm256_set1_epi32(x[i]));
                    if bits == 8 {
                        (code, x) = (_mm256_abs_epi8(code), _mm256_sign_epi8(x, code));
                    }
                    pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(code, x));
                    if (i + 1) % run == 0 || i + 1 == codes.len() {
                        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                        pairs = _mm256_setzero_si256();
                    }
                }
                sum.simd_into(self)
            }
        }

        #[inline(always)]
        fn half(self, word: Self::Word) -> Self::Float {
            // SAFETY: the token proves the instructions.
            unsafe {
                let low: __m256i = (word & 0xffff).into();
                let halves = _mm_packus_epi32(
                    _mm256_castsi256_si128(low),
                    _mm256_extracti128_si256::<1>(low),
                );
                _mm256_cvtph_ps(halves).simd_into(self)
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub use arm::NeonDot;

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::*;
    use fearless_simd::Neon;
    use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

    /// The proof of NEON with its dot products, which came with Armv8.2.
    #[derive(Clone, Copy)]
    pub struct NeonDot(Neon);

    impl NeonDot {
        pub fn new(token: Neon) -> Option<Self> {
            is_aarch64_feature_detected!("dotprod").then_some(Self(token))
        }
    }

    impl From<NeonDot> for Neon {
        #[inline(always)]
        fn from(proof: NeonDot) -> Self {
            proof.0
        }
    }

    /// Its intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sum: uint32x4_t, a: uint32x4_t, b: int32x4_t) -> uint32x4_t {
        // SAFETY: it only computes, with the features of this function.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags)
            );
        }
        sum
    }

    impl Words for NeonDot {
        common!(Neon, 4, u32x4, i32x4, f32x4);
        const VECTORS: usize = 2;

        #[inline(always)]
        fn enter<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "neon,dotprod")]
            fn with_features<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: `self` proves the features.
            unsafe { with_features(body) }
        }

        #[inline(always)]
        unsafe fn load(self, from: *const u8, pitch: usize) -> [Self::Word; 4] {
            // SAFETY: the caller's promise, and `self` proves the instructions.
            unsafe {
                let row = |lane: usize| vreinterpretq_u32_u8(vld1q_u8(from.add(lane * pitch)));
                let zip = |a, b| [vzip1q_u32(a, b), vzip2q_u32(a, b)];
                transposed([row(0), row(1), row(2), row(3)], zip).map(|word| word.simd_into(self.0))
            }
        }

        #[inline(always)]
        fn dot(self, _: u32, start: i32, codes: &[Self::Word], x: &[i32]) -> Self::Word {
            // SAFETY: `self` proves the instructions.
            unsafe {
                let mut sum = vdupq_n_u32(start.cast_unsigned());
                for (&codes, &x) in codes.iter().zip(x) {
                    sum = sdot(sum, codes.into(), vdupq_n_s32(x));
                }
                sum.simd_into(self.0)
            }
        }

        #[inline(always)]
        fn half(self, word: Self::Word) -> Self::Float {
            let wide: float32x4_t;
            // SAFETY: it only computes, with instructions of NEON.
            unsafe {
                asm!(
                    "fcvtl {0:v}.4s, {1:v}.4h",
                    lateout(vreg) wide, in(vreg) vmovn_u32(word.into()),
                    options(pure, nomem, nostack, preserves_flags)
                );
            }
            wide.simd_into(self.0)
        }
    }
}

/// Evaluates `$body` with `$w` as the best [`Words`] of an [`Isa`](crate::simd::Isa).
macro_rules! by_isa {
    ($isa:expr, |$w:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($w) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($w) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon(token) => match $crate::blocks::words::NeonDot::new(token) {
                Some($w) => $body,
                None => by_isa!(@plain |$w| $body),
            },
            _ => by_isa!(@plain |$w| $body),
        }
    };
    (@plain |$w:ident| $body:expr) => {{
        let $w = $crate::blocks::words::OneLane;
        $body
    }};
}
pub(super) use by_isa;
