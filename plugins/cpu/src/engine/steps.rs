//! The step for each function and dtype.

use super::{BLOCK_BYTES, Step};
use crate::simd::math::{self, slope};
use crate::simd::{Isa, Real, SimdBase, SimdFloat, prefetch, simd};
use nn_plugin_api::program::Code;
use nn_plugin_api::{Activation, DType, Element, Op};
use std::hint::select_unpredictable;
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A [`Step`] that applies an expression in vectors of `T`.
macro_rules! vectors {
    ($T:ty, |$l:ident $(, $arg:ident)*| $body:expr) => {
        (|isa: Isa, len: usize, to: *mut u8, from: [*const u8; 3]| {
            let [$($arg,)* ..] = from;
            simd!(isa, $T, |$l| {
                // Copies, or else each store would have the loop read them again.
                let ($($arg,)* len, to) = ($($arg,)* len, to);
                $l.each(len, #[inline(always)] |at| {
                    // The next block arrives while this one keeps the arithmetic busy.
                    $(prefetch($arg.wrapping_add(at.start * size_of::<$T>() + super::BLOCK_BYTES));)*
                    // SAFETY: the promise of a `Step`. Each slice ends before the next is made.
                    $(let $arg = at.load(unsafe { from_raw_parts($arg.cast::<$T>(), len) });)*
                    let result = $body;
                    // SAFETY: as above.
                    at.store(unsafe { from_raw_parts_mut(to.cast::<$T>(), len) }, result);
                })
            })
        }) as Step
    };
}

pub(super) use vectors;

/// A [`Step`] that applies an expression to each element, in a loop that the compiler vectorizes.
macro_rules! scalars {
    (|$($arg:ident: $T:ty),*| -> $R:ty $body:block) => {
        (|isa: $crate::simd::Isa, len: usize, to: *mut u8, from: [*const u8; 3]| {
            let apart: $crate::engine::Step = |isa, len, to, from| {
                let [$($arg,)* ..] = from;
                $crate::simd::simd!(isa, f32, |l| {
                    // Copies, or else each store would have the loop read them again.
                    let ($($arg,)* len, to) = ($($arg,)* len, to);
                    for i in 0..len {
                        // SAFETY: the promise of a `Step`.
                        $(let $arg = unsafe { *$arg.cast::<$T>().add(i) };)*
                        let result: $R = $body;
                        // SAFETY: as above.
                        unsafe { *to.cast::<$R>().add(i) = result };
                    }
                })
            };
            let sizes = [size_of::<$R>(), $(size_of::<$T>()),*];
            // SAFETY: the promise of a `Step`, and those are the sizes of its elements.
            unsafe { $crate::engine::steps::run_apart(apart, &sizes, isa, len, to, from) }
        }) as $crate::engine::Step
    };
}
pub(super) use scalars;

/// Runs a step, through a buffer if its result is one of its arguments: the compiler's vector loops
/// run only on memory that is apart.
///
/// # Safety
/// As for a [`Step`], where `sizes` has the bytes of an element of the result and of each argument.
#[inline(never)]
pub(super) unsafe fn run_apart(
    step: Step,
    sizes: &[usize],
    isa: Isa,
    len: usize,
    to: *mut u8,
    mut from: [*const u8; 3],
) {
    // SAFETY: the caller's promise, and a piece fits the buffer.
    unsafe {
        if !from[..sizes.len() - 1].contains(&to.cast_const()) {
            return step(isa, len, to, from);
        }
        let mut buffer = MaybeUninit::<[u64; BLOCK_BYTES / 16]>::uninit();
        let most = size_of_val(&buffer) / sizes[0];
        for done in (0..len).step_by(most) {
            let (count, buffer) = (most.min(len - done), buffer.as_mut_ptr().cast());
            step(isa, count, buffer, from);
            to.add(done * sizes[0]).copy_from_nonoverlapping(buffer, count * sizes[0]);
            from.iter_mut()
                .zip(&sizes[1..])
                .for_each(|(from, size)| *from = from.add(count * size));
        }
    }
}

/// The step of a unary or binary operation whose arguments have this dtype.
#[inline]
pub fn function(op: Op, dtype: DType) -> Option<Step> {
    match dtype {
        DType::F32 => real::<f32>(op),
        DType::F64 => real::<f64>(op),
        DType::I32 => i32::function(op),
        DType::I64 => i64::function(op),
        DType::U8 => u8::function(op),
        DType::Bool => truth(op),
        DType::F16 | DType::Bf16 => sign_of_half(op),
        _ => None,
    }
}

#[inline]
pub fn real<T: Real>(op: Op) -> Option<Step> {
    Some(match op {
        Op::Neg => vectors!(T, |l, x| -x),
        Op::Abs => vectors!(T, |l, x| x.abs()),
        Op::Sign => vectors!(T, |l, x| math::sign(l, x)),
        Op::Sqrt => vectors!(T, |l, x| x.sqrt()),
        Op::Rsqrt => vectors!(T, |l, x| l.constant(1.0) / x.sqrt()),
        Op::Exp => vectors!(T, |l, x| math::exp(l, x)),
        Op::Log => vectors!(T, |l, x| math::log(l, x)),
        Op::Log1p => vectors!(T, |l, x| math::log1p(l, x)),
        Op::Sin => vectors!(T, |l, x| math::sin(l, x)),
        Op::Cos => vectors!(T, |l, x| math::cos(l, x)),
        Op::Atan => vectors!(T, |l, x| math::atan(l, x)),
        Op::Tanh => vectors!(T, |l, x| math::tanh(l, x)),
        Op::Sigmoid => vectors!(T, |l, x| math::sigmoid(l, x)),
        Op::Erf => vectors!(T, |l, x| math::erf(l, x)),
        Op::Floor => vectors!(T, |l, x| x.floor()),
        Op::Ceil => vectors!(T, |l, x| x.ceil()),
        Op::Round => vectors!(T, |l, x| x.round_ties_even()),
        Op::Relu => vectors!(T, |l, x| math::relu(l, x)),
        Op::Relu6 => vectors!(T, |l, x| math::relu6(l, x)),
        Op::Silu => vectors!(T, |l, x| math::silu(l, x)),
        Op::Gelu => vectors!(T, |l, x| math::gelu(l, x)),
        Op::GeluTanh => vectors!(T, |l, x| math::gelu_tanh(l, x)),
        Op::Hardswish => vectors!(T, |l, x| math::hardswish(l, x)),
        Op::Hardsigmoid => vectors!(T, |l, x| math::hardsigmoid(l, x)),
        Op::Add => vectors!(T, |l, a, b| a + b),
        Op::Sub => vectors!(T, |l, a, b| a - b),
        Op::Mul => vectors!(T, |l, a, b| a * b),
        Op::Div => vectors!(T, |l, a, b| a / b),
        Op::Pow => vectors!(T, |l, a, b| math::pow(l, a, b)),
        Op::Minimum => vectors!(T, |l, a, b| math::minimum(l, a, b)),
        Op::Maximum => vectors!(T, |l, a, b| math::maximum(l, a, b)),
        Op::Copy => copy(T::DTYPE),
        _ => return predicate::<T>(op),
    })
}

/// The step that raises its argument to this power, if there is one for that alone.
pub fn power(exponent: f64, dtype: DType) -> Option<Step> {
    fn real<T: Real>(exponent: f64) -> Option<Step> {
        Some(match exponent {
            1.0 => copy(T::DTYPE),
            2.0 => vectors!(T, |l, x| x * x),
            3.0 => vectors!(T, |l, x| x * x * x),
            4.0 => vectors!(T, |l, x| (x * x) * (x * x)),
            0.5 => vectors!(T, |l, x| math::root(l, x)),
            -0.5 => vectors!(T, |l, x| l.constant(1.0) / math::root(l, x)),
            -1.0 => vectors!(T, |l, x| l.constant(1.0) / x),
            -2.0 => vectors!(T, |l, x| (l.constant(1.0) / x) * (l.constant(1.0) / x)),
            _ => return None,
        })
    }
    match dtype {
        DType::F32 => real::<f32>(exponent),
        DType::F64 => real::<f64>(exponent),
        DType::I32 => i32::power(exponent),
        DType::I64 => i64::power(exponent),
        DType::U8 => u8::power(exponent),
        _ => None,
    }
}

/// `start + i * step`, of an i64 and two numbers of this dtype, which is f64 or i64.
pub fn progression(dtype: DType) -> Step {
    match dtype {
        DType::F64 => scalars!(|i: i64, step: f64, start: f64| -> f64 { i as f64 * step + start }),
        _ => scalars!(|i: i64, step: i64, start: i64| -> i64 {
            i.wrapping_mul(step).wrapping_add(start)
        }),
    }
}

/// The step that raises 2 to its argument.
pub fn exp2(dtype: DType) -> Option<Step> {
    match dtype {
        DType::F32 => Some(vectors!(f32, |l, x| math::exp2(l, x))),
        DType::F64 => Some(vectors!(f64, |l, x| math::exp2(l, x))),
        _ => None,
    }
}

fn predicate<T: Copy + PartialOrd>(op: Op) -> Option<Step> {
    Some(match op {
        Op::Isnan => scalars!(|x: T| -> bool { x.partial_cmp(&x).is_none() }),
        Op::Eq => scalars!(|a: T, b: T| -> bool { a == b }),
        Op::Ne => scalars!(|a: T, b: T| -> bool { a != b }),
        Op::Lt => scalars!(|a: T, b: T| -> bool { a < b }),
        Op::Le => scalars!(|a: T, b: T| -> bool { a <= b }),
        Op::Gt => scalars!(|a: T, b: T| -> bool { a > b }),
        Op::Ge => scalars!(|a: T, b: T| -> bool { a >= b }),
        _ => return None,
    })
}

/// What changes only the sign bit needs no conversion.
fn sign_of_half(op: Op) -> Option<Step> {
    match op {
        Op::Neg => Some(scalars!(|x: u16| -> u16 { x ^ 0x8000 })),
        Op::Abs => Some(scalars!(|x: u16| -> u16 { x & 0x7fff })),
        _ => None,
    }
}

/// For bools that are 0 or 1, as a recipe's values are.
fn truth(op: Op) -> Option<Step> {
    u8::function(if op == Op::Add { Op::Maximum } else { op })
}

/// The step of a program's instruction that is no named operation, giving this dtype.
pub fn instruction(code: Code, dtype: DType) -> Option<Step> {
    match (code, dtype) {
        (Code::Select, _) => Some(select(dtype)),
        (Code::Fma, DType::F32) => Some(vectors!(f32, |l, a, b, c| a.mul_add_precise(b, c))),
        (Code::Fma, DType::F64) => {
            Some(scalars!(|a: f64, b: f64, c: f64| -> f64 { a.mul_add(b, c) }))
        }
        (Code::Fmod, DType::F32) => Some(vectors!(f32, |l, a, b| math::fmod(l, a, b))),
        (Code::Fmod, DType::F64) => Some(scalars!(|a: f64, b: f64| -> f64 { a % b })),
        (_, DType::I32) => i32::instruction(code),
        (_, DType::I64) => i64::instruction(code),
        (_, DType::Bool) => u8::instruction(code),
        _ => None,
    }
}

/// `a * b + c`, in whichever way is fastest.
pub fn multiply_add(dtype: DType) -> Step {
    match dtype {
        DType::F64 => vectors!(f64, |l, a, b, c| a.mul_add(b, c)),
        _ => vectors!(f32, |l, a, b, c| a.mul_add(b, c)),
    }
}

/// The gradient of an activation, from what was saved and dy.
pub fn slope<T: Real>(kind: Activation) -> Option<Step> {
    Some(match kind {
        Activation::Identity => scalars!(|_saved: T, dy: T| -> T { dy }),
        Activation::Relu => vectors!(T, |l, y, dy| slope::relu(l, y, dy)),
        Activation::Relu6 => vectors!(T, |l, y, dy| slope::relu6(l, y, dy)),
        Activation::Tanh => vectors!(T, |l, y, dy| slope::tanh(l, y, dy)),
        Activation::Sigmoid => vectors!(T, |l, y, dy| slope::sigmoid(l, y, dy)),
        Activation::Silu => vectors!(T, |l, x, dy| slope::silu(l, x, dy)),
        Activation::Gelu => vectors!(T, |l, x, dy| slope::gelu(l, x, dy)),
        Activation::GeluTanh => vectors!(T, |l, x, dy| slope::gelu_tanh(l, x, dy)),
        Activation::Hardswish => vectors!(T, |l, x, dy| slope::hardswish(l, x, dy)),
        Activation::Hardsigmoid => vectors!(T, |l, x, dy| slope::hardsigmoid(l, x, dy)),
        _ => return None,
    })
}

/// Applies an activation to a row, in place.
pub fn activate<T: Real>(isa: Isa, kind: Activation, row: &mut [T]) {
    if let Some(step) = real::<T>(kind.op()).filter(|_| kind != Activation::Identity) {
        let start = row.as_mut_ptr().cast::<u8>();
        // SAFETY: the argument is the result's own memory.
        unsafe { step(isa, row.len(), start, [start.cast_const(); 3]) };
    }
}

/// Evaluates `$body` with `$T` as the unsigned integer of a dtype's size.
macro_rules! by_size {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
pub(crate) use by_size;

pub fn copy(dtype: DType) -> Step {
    // SAFETY: the promise of a `Step`.
    by_size!(dtype, T => |_, len, to, from| unsafe { to.cast::<T>().copy_from(from[0].cast(), len) })
}

/// The step that repeats the first element of its argument.
pub fn fill(dtype: DType) -> Step {
    // SAFETY: the promise of a `Step`. No block is empty.
    by_size!(dtype, T => |isa, len, to, from| unsafe {
        let value = MaybeUninit::new(*from[0].cast::<T>());
        simd!(isa, f32, |l| from_raw_parts_mut(to.cast::<MaybeUninit<T>>(), len).fill(value))
    })
}

pub fn select(dtype: DType) -> Step {
    by_size!(dtype, T => scalars!(|condition: u8, a: T, b: T| -> T { select_unpredictable(condition != 0, a, b) }))
}

trait Integer {
    fn function(op: Op) -> Option<Step>;
    fn power(exponent: f64) -> Option<Step>;
    fn instruction(code: Code) -> Option<Step>;
}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Integer for $T {
            fn function(op: Op) -> Option<Step> {
                const ZERO: $T = 0;
                Some(match op {
                    Op::Floor | Op::Ceil | Op::Round => copy(<$T>::DTYPE),
                    Op::Neg => scalars!(|x: $T| -> $T { x.wrapping_neg() }),
                    Op::Abs => scalars!(|x: $T| -> $T { x.abs_diff(0) as $T }),
                    Op::Sign => scalars!(|x: $T| -> $T { x.cmp(&ZERO) as $T }),
                    Op::Relu => scalars!(|x: $T| -> $T { x.clamp(ZERO, <$T>::MAX) }),
                    Op::Relu6 => scalars!(|x: $T| -> $T { x.clamp(ZERO, 6) }),
                    Op::Add => scalars!(|a: $T, b: $T| -> $T { a.wrapping_add(b) }),
                    Op::Sub => scalars!(|a: $T, b: $T| -> $T { a.wrapping_sub(b) }),
                    Op::Mul => scalars!(|a: $T, b: $T| -> $T { a.wrapping_mul(b) }),
                    Op::Div => scalars!(|a: $T, b: $T| -> $T { if b == 0 { 0 } else { a.wrapping_div(b) } }),
                    Op::Pow => scalars!(|a: $T, b: $T| -> $T { integer_power(a.into(), b.into()) as $T }),
                    Op::Minimum => scalars!(|a: $T, b: $T| -> $T { a.min(b) }),
                    Op::Maximum => scalars!(|a: $T, b: $T| -> $T { a.max(b) }),
                    _ => return predicate::<$T>(op),
                })
            }

            fn power(exponent: f64) -> Option<Step> {
                match exponent {
                    2.0 => Some(scalars!(|x: $T| -> $T { x.wrapping_mul(x) })),
                    3.0 => Some(scalars!(|x: $T| -> $T { x.wrapping_mul(x).wrapping_mul(x) })),
                    _ => None,
                }
            }

            fn instruction(code: Code) -> Option<Step> {
                Some(match code {
                    Code::Rem => scalars!(|a: $T, b: $T| -> $T { a.checked_rem(b).unwrap_or(0) }),
                    Code::And => scalars!(|a: $T, b: $T| -> $T { a & b }),
                    Code::Or => scalars!(|a: $T, b: $T| -> $T { a | b }),
                    Code::Xor => scalars!(|a: $T, b: $T| -> $T { a ^ b }),
                    Code::Shl => scalars!(|a: $T, b: $T| -> $T { a.wrapping_shl(b as u32) }),
                    Code::Shr => scalars!(|a: $T, b: $T| -> $T { a.wrapping_shr(b as u32) }),
                    _ => return None,
                })
            }
        }
    )*};
}
integers!(i32, i64, u8);

fn integer_power(mut base: i64, power: i64) -> i64 {
    if power < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1_i64, power.unsigned_abs());
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}
