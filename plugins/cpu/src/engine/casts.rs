//! Conversions between dtypes. The common ones are one step, and the others go through a wider
//! dtype that holds the value exactly.

use super::Step;
use super::steps::{copy, scalars};
use crate::simd::{Isa, Real, simd};
use crate::view::copy_strided;
use half::slice::HalfFloatSliceExt;
use nn_plugin_api::{DType, f16};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The next step from one dtype toward another, and the dtype that it gives.
pub fn cast(from: DType, to: DType) -> (Step, DType) {
    use DType::*;
    macro_rules! by_as {
        ($From:ty => $($dtype:ident: $To:ty),*) => {
            match to {
                $($dtype => return (scalars!(|x: $From| -> $To { x as $To }), to),)*
                _ => {}
            }
        };
    }
    macro_rules! widen {
        ($From:ty => $dtype:ident: $To:ty) => {
            (scalars!(|x: $From| -> $To { x as $To }), $dtype)
        };
    }
    match (from, to) {
        (Bool, Bool | U8 | I8) | (U8 | I8, Bool) => (scalars!(|x: u8| -> u8 { x.min(1) }), to),
        (Bool, _) => (cast(Bool, U8).0, U8),
        _ if from == to => (copy(to), to),
        // SAFETY: the promise of a `Step`, whose sides are apart when their sizes differ.
        (F16, _) => (
            |_, len, to, from| unsafe {
                from_raw_parts(from[0].cast::<f16>(), len)
                    .convert_to_f32_slice(from_raw_parts_mut(to.cast(), len))
            },
            F32,
        ),
        // SAFETY: as above.
        (F32, F16) => (
            |_, len, to, from| unsafe {
                from_raw_parts_mut(to.cast::<f16>(), len)
                    .convert_from_f32_slice(from_raw_parts(from[0].cast(), len))
            },
            F16,
        ),
        (Bf16, _) => (
            // SAFETY: as above.
            |isa, len, to, from| unsafe {
                resize(isa, len, to, from[0], |x: u16| u32::from(x) << 16)
            },
            F32,
        ),
        (F32, Bf16) => (
            // SAFETY: as above.
            |isa, len, to, from| unsafe { resize(isa, len, to, from[0], round_to_bf16) },
            Bf16,
        ),
        (F32, Bool) => (scalars!(|x: f32| -> bool { x != 0.0 }), Bool),
        (F32, _) => {
            by_as!(f32 => I32: i32, I64: i64);
            widen!(f32 => F64: f64)
        }
        (F64, F16 | Bf16) => (scalars!(|x: f64| -> f32 { round_to_odd(x) }), F32),
        (F64, Bool) => (scalars!(|x: f64| -> bool { x != 0.0 }), Bool),
        (F64, _) => {
            by_as!(f64 => I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64);
            widen!(f64 => F32: f32)
        }
        (U64, F32) => widen!(u64 => F32: f32),
        (U64, Bf16) => (scalars!(|x: u64| -> f64 { with_sticky_bit(x) }), F64),
        (I64, Bf16) => (
            scalars!(|x: i64| -> f64 { with_sticky_bit(x.unsigned_abs()).copysign(x as f64) }),
            F64,
        ),
        (U64, F64 | F16) => widen!(u64 => F64: f64),
        (U64, _) => (copy(I64), I64),
        (I64, Bool) => (scalars!(|x: i64| -> bool { x != 0 }), Bool),
        (I64, _) => {
            by_as!(i64 => I8: i8, I16: i16, I32: i32, U8: u8, U16: u16, U32: u32, U64: u64, F32: f32);
            widen!(i64 => F64: f64)
        }
        (I32, F32) => widen!(i32 => F32: f32),
        (I32, _) => widen!(i32 => I64: i64),
        (U32, _) => widen!(u32 => I64: i64),
        (U8, F32) => widen!(u8 => F32: f32),
        (U8, _) => widen!(u8 => I32: i32),
        (I8, _) => widen!(i8 => I32: i32),
        (I16, _) => widen!(i16 => I32: i32),
        _ => widen!(u16 => I32: i32),
    }
}

/// A [`Step`] between sizes, in the instruction set's full width.
///
/// # Safety
/// As for a step.
#[inline(always)]
unsafe fn resize<A: Copy, B>(
    isa: Isa,
    len: usize,
    to: *mut u8,
    from: *const u8,
    f: impl Fn(A) -> B,
) {
    // SAFETY: the caller's promise. The sizes differ, so the sides are apart.
    let (to, from) =
        unsafe { (from_raw_parts_mut(to.cast(), len), from_raw_parts(from.cast(), len)) };
    simd!(isa, f32, |l| to.iter_mut().zip(from).for_each(|(to, &from)| *to = f(from)));
}

/// The bits of the nearest bf16, with ties to even and NaN made quiet. It has no branch.
#[inline(always)]
fn round_to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if x.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
}

/// Fills `to` from elements that are `stride` apart: of `T`, or of f16 or bf16 where `T` is f32.
///
/// # Safety
/// Those elements are valid, and apart from `to`.
#[inline]
pub unsafe fn read_line<T: Real>(
    isa: Isa,
    dtype: DType,
    (from, stride): (*const u8, usize),
    to: &mut [T],
) {
    assert!(dtype.widened() == T::DTYPE, "{dtype} does not widen to {}", T::DTYPE);
    // SAFETY: the caller's promise. Strided halves are gathered first.
    unsafe {
        if dtype == T::DTYPE {
            return copy_strided((from.cast(), stride), (to.as_mut_ptr(), 1), to.len());
        }
        let widen = cast(dtype, DType::F32).0;
        if stride == 1 {
            return widen(isa, to.len(), to.as_mut_ptr().cast(), [from; 3]);
        }
        let mut halves = [0_u16; 64];
        for (first, to) in (0..).step_by(halves.len()).zip(to.chunks_mut(halves.len())) {
            let from = from.cast::<u16>().add(first * stride);
            copy_strided((from, stride), (halves.as_mut_ptr(), 1), to.len());
            widen(isa, to.len(), to.as_mut_ptr().cast(), [halves.as_ptr().cast(); 3]);
        }
    }
}

/// The f64 that rounds to a narrower float just as `x` itself would.
fn with_sticky_bit(x: u64) -> f64 {
    const LOST: u64 = (1 << 11) - 1;
    (if x >> 53 == 0 { x } else { x & !LOST | u64::from(x & LOST != 0) << 11 }) as f64
}

/// The f32 that rounds to a narrower float just as `x` itself would.
pub fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    if f64::from(nearest) == x || x.is_nan() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > x.abs())) | 1)
}
