//! Trigonometric functions.

use super::fits::{self, polynomial};
use super::{either, in_doubles, rounder};
use crate::simd::{Lanes, Real, Select, SimdBase, SimdFloat, SimdMask, V};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

/// pi / 2 in pieces, all but the last so short that their products with n are exact.
const SINGLE_PIECES: [f64; 4] =
    [1.570_312_5, 4.837_512_969_970_703e-4, 7.549_533_620_476_723e-8, 2.563_344_151_594_519e-12];
const DOUBLE_PIECES: [f64; 4] = [
    1.570_796_251_296_997,
    7.549_789_415_861_596e-8,
    5.390_302_529_957_765e-15,
    3.282_003_542_873_501e-22,
];
/// The largest arguments that those serve.
const SINGLE_REACH: f64 = 4096.0;
const DOUBLE_REACH: f64 = (1 << 28) as f64;

/// `sin(r + n pi / 2)`, for a whole n and r up to pi / 4.
#[inline(always)]
pub fn quarter_turns<L: Lanes>(l: L, n: V<L>, r: V<L>) -> V<L> {
    let square = r * r;
    let odd = polynomial(l, square, fits::SIN).mul_add(r * square, r);
    let even = polynomial(l, square, fits::COS);
    let (quadrant, top) = ((n + l.constant(rounder(l))).to_bits(), either(l, 31_u32, 63));
    let is_odd = V::<L>::from_bits((quadrant << top) >> 1_u32).simd_ne(L::T::ZERO);
    V::<L>::from_bits(is_odd.select(even, odd).to_bits() ^ ((quadrant >> 1_u32) << top))
}

/// `sin(x + quarters * pi / 2)`, within the reach of the pieces.
#[inline(always)]
fn near_sine<L: Lanes>(l: L, x: V<L>, quarters: f64) -> V<L> {
    let n = x.mul_add(l.constant(FRAC_2_PI), l.constant(rounder(l))) - l.constant(rounder(l));
    let mut r = x;
    for piece in either(l, SINGLE_PIECES, DOUBLE_PIECES) {
        r = n.mul_add(l.constant(-piece), r);
    }
    quarter_turns(l, n + l.constant(quarters), r)
}

/// The same for any x, where `scalar` computes that too.
#[inline(always)]
fn sine<L: Lanes>(l: L, mut x: V<L>, quarters: f64, scalar: fn(f64) -> f64) -> V<L> {
    if x.abs().simd_gt(l.constant(either(l, SINGLE_REACH, DOUBLE_REACH))).all_false() {
        return near_sine(l, x, quarters);
    }
    if L::T::SINGLE && x.abs().simd_gt(l.constant(DOUBLE_REACH)).all_false() {
        return in_doubles(
            l,
            x,
            x,
            #[inline(always)]
            |d, x, _| near_sine(d, x, quarters),
        );
    }
    for lane in x.as_mut_slice() {
        *lane = L::T::of(scalar(lane.get()));
    }
    x
}

#[inline(always)]
pub fn sin<L: Lanes>(l: L, x: V<L>) -> V<L> {
    // The range reduction would lose the sign of -0.
    x.simd_eq(L::T::ZERO).select(x, sine(l, x, 0.0, f64::sin))
}

#[inline(always)]
pub fn cos<L: Lanes>(l: L, x: V<L>) -> V<L> {
    sine(l, x, 1.0, f64::cos)
}

#[inline(always)]
pub fn atan<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let is_far = x.abs().simd_gt(L::T::ONE);
    let t = is_far.select(l.constant(1.0) / x.abs(), x.abs());
    let near = t * polynomial(l, t * t, fits::ATAN);
    is_far.select(l.constant(FRAC_PI_2) - near, near).copysign(x)
}
