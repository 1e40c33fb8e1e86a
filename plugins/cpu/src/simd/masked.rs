//! Loads and stores of a part of a vector, as one instruction where the processor has it.
//!
//! A vector that is loaded from several small stores would wait until they have all retired.

use super::{Lanes, Real};
use fearless_simd::Simd;
use std::arch::x86_64::*;
use std::mem::transmute_copy;

#[inline(always)]
fn is_avx512<L: Lanes>(l: L) -> bool {
    (const { size_of::<L::V>() == 64 }) && l.token().level().as_avx512().is_some()
}

#[inline(always)]
fn is_avx2<L: Lanes>(l: L) -> bool {
    (const { size_of::<L::V>() == 32 }) && l.token().level().as_avx2().is_some()
}

/// How many 32-bit words a part has. The instructions move those, whatever the element is.
#[inline(always)]
fn words<L: Lanes>(part: &[L::T]) -> usize {
    part.len() % L::LANES * if L::T::SINGLE { 1 } else { 2 }
}

/// Fewer elements than a vector has, and then zeros.
#[inline(always)]
pub fn load<L: Lanes>(l: L, part: &[L::T]) -> Option<L::V> {
    static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
    let (from, words) = (part.as_ptr().cast(), words::<L>(part));
    // SAFETY: the token proves the instruction set, and a `V` is as large as its register. A mask
    // lets through only words of `part`. That of AVX2 is 8 entries of the table.
    unsafe {
        if is_avx512(l) {
            Some(transmute_copy(&_mm512_maskz_loadu_ps(((1_u32 << words) - 1) as u16, from)))
        } else if is_avx2(l) {
            let mask = MASKS.as_ptr().add(8 - words).cast::<__m256i>().read_unaligned();
            Some(transmute_copy(&_mm256_maskload_ps(from, mask)))
        } else {
            None
        }
    }
}

/// Stores fewer elements than a vector has, and says whether it did. AVX2's masked store is slower
/// than plain ones on AMD's processors.
#[inline(always)]
pub fn store<L: Lanes>(l: L, part: &mut [L::T], value: L::V) -> bool {
    if is_avx512(l) {
        let mask = ((1_u32 << words::<L>(part)) - 1) as u16;
        // SAFETY: as in `load`.
        unsafe { _mm512_mask_storeu_ps(part.as_mut_ptr().cast(), mask, transmute_copy(&value)) };
    }
    is_avx512(l)
}
