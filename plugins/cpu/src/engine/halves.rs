//! Steps between f16 and f32, by the processor's own conversions.
//!
//! The `half` crate has those too, but on x86 it makes a call for every eight elements.

use crate::simd::Isa;
use half::slice::HalfFloatSliceExt;
use nn_plugin_api::f16;
use std::slice::{from_raw_parts, from_raw_parts_mut};

#[cfg(target_arch = "x86_64")]
use {fearless_simd::Simd, std::arch::x86_64::*};

/// Converts `N` elements at a time, and says how many it has done: all, unless they are fewer than
/// that. The last vector can overlap the one before it.
///
/// # Safety
/// `A` and `B` are vectors of `N` of the elements.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn by_vectors<const N: usize, X, Y, A, B>(
    token: impl Simd,
    from: &[X],
    to: &mut [Y],
    convert: impl Fn(A) -> B,
) -> usize {
    let (len, from, to) = (from.len().min(to.len()), from.as_ptr(), to.as_mut_ptr());
    let Some(last) = len.checked_sub(N) else { return 0 };
    token.vectorize(
        #[inline(always)]
        // SAFETY: the caller's promise, and each vector lies in both slices.
        move || unsafe {
            for vector in 0..len.div_ceil(N) {
                let at = last.min(vector * N);
                let value = convert(from.add(at).cast::<A>().read_unaligned());
                to.add(at).cast::<B>().write_unaligned(value);
            }
        },
    );
    len
}

/// Converts what it can by the instruction for AVX-512 or that for AVX2, and says how much.
macro_rules! on_x86 {
    ($isa:ident, $from:ident, $to:ident, $wide:expr, $narrow:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(token) => by_vectors::<16, _, _, _, _>(
                token,
                $from,
                $to,
                #[inline(always)]
                |x| $wide(x),
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(token) => by_vectors::<8, _, _, _, _>(
                token,
                $from,
                $to,
                #[inline(always)]
                |x| $narrow(x),
            ),
            _ => 0,
        }
    };
}

/// # Safety
/// As for a [`Step`](super::Step), whose sides are apart since their sizes differ.
pub unsafe fn widen(isa: Isa, len: usize, to: *mut u8, [from, ..]: [*const u8; 3]) {
    // SAFETY: the caller's promise, and each token proves its instruction.
    unsafe {
        let from = from_raw_parts(from.cast::<f16>(), len);
        let to = from_raw_parts_mut(to.cast::<f32>(), len);
        if on_x86!(isa, from, to, _mm512_cvtph_ps, _mm256_cvtph_ps) < len {
            from.convert_to_f32_slice(to);
        }
    }
}

/// # Safety
/// As for [`widen`].
pub unsafe fn narrow(isa: Isa, len: usize, to: *mut u8, [from, ..]: [*const u8; 3]) {
    // SAFETY: as in `widen`. The rounding mode 0 is to the nearest even number.
    unsafe {
        let from = from_raw_parts(from.cast::<f32>(), len);
        let to = from_raw_parts_mut(to.cast::<f16>(), len);
        if on_x86!(isa, from, to, _mm512_cvtps_ph::<0>, _mm256_cvtps_ph::<0>) < len {
            to.convert_from_f32_slice(from);
        }
    }
}
