//! Exponentials, logarithms and powers.

use super::fits::{self, polynomial};
use super::{Doubles, at_least, at_most, either, fraction_bits, in_doubles, rounder};
use crate::simd::{Lanes, Real, Select, SimdBase, SimdFloat, V};
use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
#[inline(always)]
fn ln_2<L: Lanes>(l: L) -> [f64; 2] {
    const SHORT: f64 = 0.693_359_375;
    either(l, [SHORT, LN_2 - SHORT], [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10])
}

/// Adding this to a whole number n gives a *shifted* one, whose low bits are the exponent of 2^n.
#[inline(always)]
fn shift<L: Lanes>(l: L) -> V<L> {
    l.constant(rounder(l) + either(l, 127.0, 1023.0))
}

/// 2^n, from a shifted n. Just below the normal numbers it is 0, and just above them infinity.
#[inline(always)]
fn power_of_two<L: Lanes>(l: L, shifted: V<L>) -> V<L> {
    V::<L>::from_bits(shifted.to_bits() << fraction_bits(l))
}

/// x within the bounds for f32, or those for f64.
#[inline(always)]
fn bounded<L: Lanes>(l: L, x: V<L>, single: [f64; 2], double: [f64; 2]) -> V<L> {
    let [least, most] = either(l, single, double);
    at_most::<L>(at_least::<L>(x, l.constant(least)), l.constant(most))
}

/// `e^r - 1`, for r up to half of ln 2.
#[inline(always)]
fn exp_less_one<L: Lanes>(l: L, r: V<L>) -> V<L> {
    polynomial(l, r, fits::EXP).mul_add(r * r, r)
}

/// The shifted n and `e^r - 1`, for `x = n ln 2 + r`.
#[inline(always)]
fn split_exp<L: Lanes>(l: L, x: V<L>) -> (V<L>, V<L>) {
    let [high, low] = ln_2(l);
    let shifted = x.mul_add(l.constant(LOG2_E), shift(l));
    let n = shifted - shift(l);
    (shifted, exp_less_one(l, n.mul_add(l.constant(-low), n.mul_add(l.constant(-high), x))))
}

/// `(1 + part) 2^n`. Two factors reach the subnormal numbers and the last ones below infinity.
#[inline(always)]
fn scaled<L: Lanes>(l: L, (shifted, part): (V<L>, V<L>)) -> V<L> {
    let half = (shifted - shift(l)).mul_add(l.constant(0.5), shift(l));
    let first = power_of_two(l, half);
    part.mul_add(first, first) * power_of_two(l, shifted - half + shift(l))
}

#[inline(always)]
pub fn exp<L: Lanes>(l: L, x: V<L>) -> V<L> {
    scaled(l, split_exp(l, bounded(l, x, [-105.0, 89.0], [-746.0, 710.0])))
}

/// It is exact for whole numbers.
#[inline(always)]
pub fn exp2<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let x = bounded(l, x, [-152.0, 129.0], [-1077.0, 1025.0]);
    let shifted = x + shift(l);
    scaled(l, (shifted, exp_less_one(l, (x - (shifted - shift(l))) * l.constant(LN_2))))
}

/// `exp` for x up to 88, with 0 for subnormal results.
#[inline(always)]
pub fn exp_bounded<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let (shifted, part) = split_exp(l, at_least::<L>(x, l.constant(either(l, -88.0, -709.0))));
    (part + L::T::ONE) * power_of_two(l, shifted)
}

/// `1 + exp(x)`.
#[inline(always)]
pub fn one_plus_exp<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let (shifted, part) = split_exp(l, bounded(l, x, [-80.0, 89.0], [-80.0, 710.0]));
    (part + L::T::ONE).mul_add(power_of_two(l, shifted), L::T::ONE)
}

#[inline(always)]
pub fn tanh<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let (shifted, part) =
        split_exp(l, at_least::<L>(x.abs() * l.constant(-2.0), l.constant(-40.0)));
    let scale = power_of_two(l, shifted);
    let less_one = part.mul_add(scale, scale - L::T::ONE);
    (less_one / (less_one + l.constant(2.0))).copysign(x)
}

#[inline(always)]
pub fn log<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let (one, infinity) = (l.constant(1.0), l.splat(L::T::INFINITY));
    let big = l.constant((1_u64 << fraction_bits(l)) as f64);
    let bias = either(l, 127.0, 1023.0);
    let subnormal = x.simd_lt(L::T::MIN_POSITIVE);
    let bits = subnormal.select(x * big, x).to_bits();
    let exponent = V::<L>::from_bits((bits >> fraction_bits(l)) | big.to_bits()) - big;
    let exponent = exponent
        - subnormal.select(l.constant(bias + f64::from(fraction_bits(l))), l.constant(bias));
    let mantissa = V::<L>::from_bits((bits & !infinity.to_bits()) | one.to_bits());
    let is_high = mantissa.simd_gt(l.constant(SQRT_2));
    let m = is_high.select(mantissa * l.constant(0.5), mantissa);
    let n = is_high.select(exponent + one, exponent);
    // ln m = 2 atanh(s).
    let s = (m - one) / (m + one);
    let series = s * polynomial(l, s * s, fits::ATANH);
    let [high, low] = ln_2(l);
    let result = n.mul_add(l.constant(high), n.mul_add(l.constant(low), series));
    let outside = x.simd_eq(L::T::ZERO).select(-infinity, l.constant(f64::NAN));
    x.simd_gt(L::T::ZERO).select(x.simd_eq(infinity).select(x, result), outside)
}

#[inline(always)]
pub fn log1p<L: Lanes>(l: L, x: V<L>) -> V<L> {
    // The quotient undoes the rounding of 1 + x.
    let sum = x + L::T::ONE;
    let kept = sum - L::T::ONE;
    let result = log(l, sum) * kept.simd_eq(x).select(l.constant(1.0), x / kept);
    kept.simd_eq(L::T::ZERO).select(x, result)
}

/// C's `pow`. The logarithm needs more bits than the result has. f32 takes them from f64, and f64
/// calls the scalar function.
#[inline(always)]
pub fn pow<L: Lanes>(l: L, mut x: V<L>, y: V<L>) -> V<L> {
    if !L::T::SINGLE {
        for (x, y) in x.as_mut_slice().iter_mut().zip(y.as_slice()) {
            *x = L::T::of(x.get().powf(y.get()));
        }
        return x;
    }
    let magnitude = in_doubles(
        l,
        x.abs(),
        y,
        #[inline(always)]
        |d, x, y| exp_bounded(d, at_most::<Doubles<L>>(y * log(d, x), d.constant(100.0))),
    );
    let half = y * l.constant(0.5);
    let signed = half.trunc().simd_eq(half).select(magnitude, magnitude.copysign(x));
    let is_imaginary = x.simd_lt(L::T::ZERO) & x.is_finite();
    let fractional = is_imaginary.select(l.constant(f64::NAN), magnitude);
    let is_unit = x.simd_eq(L::T::ONE) | (x.simd_eq(-L::T::ONE) & y.is_infinite());
    let power = y.trunc().simd_eq(y).select(signed, fractional);
    (is_unit | y.simd_eq(L::T::ZERO)).select(l.constant(1.0), power)
}
