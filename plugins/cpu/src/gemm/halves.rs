//! The tile over panels of f16 or bf16, which it widens as it loads them.
//!
//! With few rows a product is bound by reading B, and a pass that widens a block first would cost
//! as much as the products. Only AVX2 has this tile; the others take that pass.

use super::tile::{Finish, Panels, Strips};
use crate::simd::{Isa, Real};
use nn_plugin_api::DType;

/// With more rows, widening a block once is cheaper than widening it for each strip.
const MOST_ROWS: usize = 48;

/// Whether [`multiply`] is the way for this many rows.
pub fn suit(isa: Isa, rows: usize) -> bool {
    let has_tile = match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(_) => true,
        _ => false,
    };
    has_tile && rows <= MOST_ROWS
}

/// # Safety
/// As for `tile::multiply`, where the halves [`suit`].
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, reason = "none suit"))]
pub unsafe fn multiply<T: Real>(
    isa: Isa,
    a: &Strips<T>,
    (b, dtype): (&Panels<u16>, DType),
    columns: usize,
    finish: &Finish<T>,
) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller's promise.
        Isa::Avx2(token) if const { T::SINGLE } => unsafe {
            match dtype {
                DType::F16 => avx2::multiply::<T, true>(token, a, b, columns, finish),
                _ => avx2::multiply::<T, false>(token, a, b, columns, finish),
            }
        },
        _ => unreachable!("halves do not suit {isa:?}"),
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use crate::gemm::tile::{self, Finish, Load, Panels, Strips};
    use crate::simd::{Lanes, Native, Real, V};
    use fearless_simd::Avx2;
    use std::arch::x86_64::{
        __m128i, _mm256_castsi256_ps, _mm256_cvtepu16_epi32, _mm256_cvtph_ps, _mm256_slli_epi32,
    };

    type Eight<T> = Native<Avx2, T, 2>;

    #[derive(Clone, Copy)]
    struct Widen<const IS_F16: bool>;

    impl<T: Real, const IS_F16: bool> Load<Eight<T>, u16> for Widen<IS_F16> {
        #[inline(always)]
        unsafe fn load(self, _: Eight<T>, from: *const u16) -> V<Eight<T>> {
            assert!(T::SINGLE);
            // SAFETY: the caller's promise. The token proves AVX2 and F16C, and a `V` is 8 f32.
            unsafe {
                let halves = from.cast::<__m128i>().read_unaligned();
                std::mem::transmute_copy(&match IS_F16 {
                    true => _mm256_cvtph_ps(halves),
                    false => {
                        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
                    }
                })
            }
        }
    }

    /// # Safety
    /// As for [`tile::multiply`].
    pub unsafe fn multiply<T: Real, const IS_F16: bool>(
        token: Avx2,
        a: &Strips<T>,
        b: &Panels<u16>,
        columns: usize,
        finish: &Finish<T>,
    ) {
        let l = Eight::<T>::new(token);
        l.enter(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { tile::multiply(l, a, (b, Widen::<IS_F16>), columns, finish) },
        );
    }
}
