//! The mathematical functions, once for the named operations, programs and fused activations.
//!
//! They use range reduction and a polynomial, and are within a few units in the last place.

mod angles;
mod exponentials;
mod fits;
pub mod slope;

pub use angles::{atan, cos, quarter_turns, sin};
pub use exponentials::{exp, exp_bounded, exp2, log, log1p, pow, tanh};

use super::{Lanes, Native, Real, Select, SimdBase, SimdFloat, SimdMask, V};
use exponentials::one_plus_exp;
use fits::polynomial;
use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

/// The argument of `tanh` in GELU is half of `x * (GELU_LINEAR + GELU_CUBIC * x^2)`.
const GELU_LINEAR: f64 = FRAC_2_SQRT_PI * SQRT_2;
const GELU_CUBIC: f64 = GELU_LINEAR * 0.044_715;

/// The first in f32, and the second in f64.
#[inline(always)]
fn either<L: Lanes, X>(_: L, single: X, double: X) -> X {
    if L::T::SINGLE { single } else { double }
}

/// How many bits follow a float's exponent.
#[inline(always)]
fn fraction_bits<L: Lanes>(l: L) -> u32 {
    either(l, 23, 52)
}

/// Adding this to a small float rounds it to an integer, which then sits in the low bits.
#[inline(always)]
fn rounder<L: Lanes>(l: L) -> f64 {
    (3_u64 << (fraction_bits(l) - 1)) as f64
}

/// The vectors of f64 on the instruction set of `L`.
type Doubles<L> = Native<<L as Lanes>::S, f64, 2>;

/// A function of two vectors, computed in f64.
#[inline(always)]
fn in_doubles<L: Lanes>(
    l: L,
    mut x: V<L>,
    y: V<L>,
    f: impl Fn(Doubles<L>, V<Doubles<L>>, V<Doubles<L>>) -> V<Doubles<L>>,
) -> V<L> {
    let (doubles, width) = (Doubles::<L>::new(l.token()), Doubles::<L>::LANES);
    for first in (0..L::LANES).step_by(width) {
        let a = V::<Doubles<L>>::from_fn(l.token(), |lane| x[first + lane].get());
        let b = V::<Doubles<L>>::from_fn(l.token(), |lane| y[first + lane].get());
        let result = f(doubles, a, b);
        for lane in 0..width {
            x[first + lane] = L::T::of(result[lane]);
        }
    }
    x
}

/// `max(x, bound)`, where a NaN in x stays. It is one instruction on x86.
#[inline(always)]
pub fn at_least<L: Lanes>(x: V<L>, bound: V<L>) -> V<L> {
    x.simd_lt(bound).select(bound, x)
}

#[inline(always)]
pub fn at_most<L: Lanes>(x: V<L>, bound: V<L>) -> V<L> {
    bound.simd_lt(x).select(bound, x)
}

/// The larger one, or NaN if either is.
#[inline(always)]
pub fn maximum<L: Lanes>(_: L, a: V<L>, b: V<L>) -> V<L> {
    b.is_nan().select(b, at_least::<L>(a, b))
}

#[inline(always)]
pub fn minimum<L: Lanes>(_: L, a: V<L>, b: V<L>) -> V<L> {
    b.is_nan().select(b, at_most::<L>(a, b))
}

#[inline(always)]
pub fn sigmoid<L: Lanes>(l: L, x: V<L>) -> V<L> {
    l.constant(1.0) / one_plus_exp(l, -x)
}

#[inline(always)]
pub fn silu<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x / one_plus_exp(l, -x)
}

/// `1 / sigmoid` of twice the argument of GELU's tanh.
#[inline(always)]
fn gelu_divisor<L: Lanes>(l: L, x: V<L>) -> V<L> {
    one_plus_exp(l, x * (x * x).mul_add(l.constant(-GELU_CUBIC), l.constant(-GELU_LINEAR)))
}

#[inline(always)]
pub fn gelu_tanh<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x / gelu_divisor(l, x)
}

/// The chance that a standard normal variable exceeds `u`, which is not negative, over `exp(-u²/2)`.
#[inline(always)]
fn scaled_tail<L: Lanes>(l: L, u: V<L>) -> V<L> {
    let t = l.constant(4.0) / (u + l.constant(4.0));
    t * polynomial(l, either(l, t, t - l.constant(0.5)), fits::TAIL)
}

#[inline(always)]
pub fn erf<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let square = x * x;
    let near = x * polynomial(l, square, fits::ERF);
    let tail = scaled_tail(l, x.abs() * l.constant(SQRT_2)) * exp_bounded(l, -square);
    let far = tail.mul_add(l.constant(-2.0), L::T::ONE).copysign(x);
    x.abs().simd_lt(l.constant(0.9)).select(near, far)
}

/// The standard normal distribution function, and `exp(-x²/2)`.
#[inline(always)]
fn normal<L: Lanes>(l: L, x: V<L>) -> (V<L>, V<L>) {
    // Further out the tail would be subnormal, which is slow.
    let (square, zero) = (x * x * l.constant(-0.5), l.constant(0.0));
    let is_far = square.simd_lt(l.constant(either(l, -83.0, -703.0)));
    let bell = is_far.select(zero, exp_bounded(l, is_far.select(zero, square)));
    let tail = scaled_tail(l, x.abs()) * bell;
    (x.simd_lt(L::T::ZERO).select(tail, l.constant(1.0) - tail), bell)
}

#[inline(always)]
pub fn gelu<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x * normal(l, x).0
}

#[inline(always)]
pub fn relu<L: Lanes>(l: L, x: V<L>) -> V<L> {
    at_least::<L>(x, l.constant(0.0))
}

#[inline(always)]
pub fn relu6<L: Lanes>(l: L, x: V<L>) -> V<L> {
    at_most::<L>(relu(l, x), l.constant(6.0))
}

#[inline(always)]
pub fn hardsigmoid<L: Lanes>(l: L, x: V<L>) -> V<L> {
    relu6(l, x + l.constant(3.0)) * l.constant(1.0 / 6.0)
}

#[inline(always)]
pub fn hardswish<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x * hardsigmoid(l, x)
}

#[inline(always)]
pub fn sign<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x.abs().simd_gt(L::T::ZERO).select(l.constant(1.0).copysign(x), l.constant(0.0))
}

/// C's `fmod`, exactly. A rounded quotient below 2^23 is right or 1 too large, and a fused product
/// leaves the remainder whole. Any other lane takes the scalar function.
#[inline(always)]
pub fn fmod<L: Lanes>(l: L, mut x: V<L>, y: V<L>) -> V<L> {
    let (dividend, divisor) = (x.abs(), y.abs());
    let quotient = (dividend / divisor).trunc();
    if quotient.simd_lt(l.constant(8_388_608.0)).all_true() && divisor.is_finite().all_true() {
        let rest = quotient.mul_add_precise(-divisor, dividend);
        return rest.simd_lt(L::T::ZERO).select(rest + divisor, rest).copysign(x);
    }
    for (x, y) in x.as_mut_slice().iter_mut().zip(y.as_slice()) {
        *x = L::T::of(x.get() % y.get());
    }
    x
}

/// `pow(x, 0.5)`, which unlike `sqrt` is positive for -0 and for -infinity.
#[inline(always)]
pub fn root<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x.simd_eq(l.splat(-L::T::INFINITY)).select(x, x.sqrt()).abs()
}
