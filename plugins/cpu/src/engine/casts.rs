//! Conversions between dtypes. The common ones are one step, and the others go through a wider
//! dtype that holds the value exactly.

use super::steps::{by_size, copy, scalars};
use super::{Step, halves};
use crate::simd::{Isa, Real};
use crate::view::copy_strided;
use nn_plugin_api::DType;
use std::mem::MaybeUninit;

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
    // It means what `as` does, which the compiler does not vectorize.
    macro_rules! saturating {
        ($From:ty => $($dtype:ident: $To:ty),*) => {
            match to {
                $($dtype => return (scalars!(|x: $From| -> $To {
                    const LEAST: $From = <$To>::MIN as $From;
                    const BELOW_MOST: $From = (<$To>::MAX as $From).next_down();
                    let number = if x.is_nan() { 0.0 } else { x };
                    let raised = if number > LEAST { number } else { LEAST };
                    let within = if raised < BELOW_MOST { raised } else { BELOW_MOST };
                    // SAFETY: it is a number within the integer's range.
                    let whole = unsafe { within.to_int_unchecked() };
                    if x > BELOW_MOST { <$To>::MAX } else { whole }
                }), to),)*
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
        (F16, _) => (halves::widen, F32),
        (F32, F16) => (halves::narrow, F16),
        (Bf16, _) => (scalars!(|x: u16| -> u32 { u32::from(x) << 16 }), F32),
        (F32, Bf16) => (scalars!(|x: f32| -> u16 { round_to_bf16(x) }), Bf16),
        (F32, Bool) => (scalars!(|x: f32| -> bool { x != 0.0 }), Bool),
        (F32, _) => {
            saturating!(f32 => I32: i32, I64: i64, U8: u8);
            widen!(f32 => F64: f64)
        }
        (F64, F16 | Bf16) => (scalars!(|x: f64| -> f32 { round_to_odd(x) }), F32),
        (F64, Bool) => (scalars!(|x: f64| -> bool { x != 0.0 }), Bool),
        (F64, _) => {
            saturating!(f64 => I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64);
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
        // What f32 would round is beyond the range of f16.
        (I64, F16) => widen!(i64 => F32: f32),
        (I64, Bool) => (scalars!(|x: i64| -> bool { x != 0 }), Bool),
        (I64, _) => {
            by_as!(i64 => I8: i8, I16: i16, I32: i32, U8: u8, U16: u16, U32: u32, U64: u64, F32: f32);
            widen!(i64 => F64: f64)
        }
        (I32, F32 | F16) => widen!(i32 => F32: f32),
        (I32, F64 | Bf16) => widen!(i32 => F64: f64),
        (I32, Bool) => (scalars!(|x: i32| -> bool { x != 0 }), Bool),
        (I32, U8) => widen!(i32 => U8: u8),
        (I32, _) => widen!(i32 => I64: i64),
        (U32, _) => widen!(u32 => I64: i64),
        (U8, F32 | F16 | Bf16) => widen!(u8 => F32: f32),
        (U8, I64) => widen!(u8 => I64: i64),
        (U8, _) => widen!(u8 => I32: i32),
        (I8, _) => widen!(i8 => I32: i32),
        (I16, _) => widen!(i16 => I32: i32),
        _ => widen!(u16 => I32: i32),
    }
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

/// Rounds some f64s once, to elements of a float dtype that are `stride` apart.
///
/// # Safety
/// Those elements are valid, and apart from `from`.
pub unsafe fn write_line(isa: Isa, dtype: DType, from: &[f64], (to, stride): (*mut u8, usize)) {
    const PIECE: usize = 256;
    let mut buffers = [MaybeUninit::<[u64; PIECE]>::uninit(); 2];
    for (first, piece) in (0..).step_by(PIECE).zip(from.chunks(PIECE)) {
        let (mut values, mut now) = (piece.as_ptr().cast::<u8>(), DType::F64);
        // SAFETY: the caller's promise. A buffer holds a piece, and two steps reach any float.
        unsafe {
            for buffer in buffers.iter_mut().map(|buffer| buffer.as_mut_ptr().cast()) {
                if now != dtype {
                    let step;
                    (step, now) = cast(now, dtype);
                    step(isa, piece.len(), buffer, [values; 3]);
                    values = buffer;
                }
            }
            by_size!(dtype, T => {
                let to = to.cast::<T>().add(first * stride);
                copy_strided((values.cast(), 1), (to, stride), piece.len())
            });
        }
    }
}

/// The f64 that rounds to a narrower float just as `x` itself would.
#[inline(always)]
fn with_sticky_bit(x: u64) -> f64 {
    const LOST: u64 = (1 << 11) - 1;
    (if x >> 53 == 0 { x } else { x & !LOST | u64::from(x & LOST != 0) << 11 }) as f64
}

/// The f32 that rounds to a narrower float just as `x` itself would.
#[inline(always)]
pub fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let (rounded, exact) = (f64::from(nearest).abs(), x.abs());
    let (is_above, is_below) = (u32::from(rounded > exact), u32::from(rounded < exact));
    f32::from_bits((nearest.to_bits() - is_above) | is_above | is_below)
}
