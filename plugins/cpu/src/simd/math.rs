//! The mathematical functions, once for the named operations, programs and fused activations.
//!
//! f32 uses range reduction and a short polynomial, fitted for the least relative error, and is
//! within a few units in the last place. f64 calls the scalar function for each lane.

use super::{Lanes, Real, Select, SimdBase, SimdFloat, SimdMask, V};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

/// Adding this to a small f32 rounds it to an integer, which then sits in the low bits.
const ROUNDER: f64 = 12_582_912.0;
/// ln 2, cut to so few bits that its product with an exponent is exact.
const LN_2_HIGH: f64 = 0.693_359_375;
/// The argument of `tanh` in GELU is half of `x * (GELU_LINEAR + GELU_CUBIC * x^2)`.
const GELU_LINEAR: f64 = FRAC_2_SQRT_PI * SQRT_2;
const GELU_CUBIC: f64 = GELU_LINEAR * 0.044_715;

#[inline(always)]
fn by_lane<L: Lanes>(mut x: V<L>, f: fn(f64) -> f64) -> V<L> {
    for lane in x.as_mut_slice() {
        *lane = L::T::of(f(lane.get()));
    }
    x
}

/// The coefficients run from the highest power down.
#[inline(always)]
fn polynomial<L: Lanes, const N: usize>(l: L, x: V<L>, coefficients: [f64; N]) -> V<L> {
    let mut sum = l.constant(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, l.constant(coefficient));
    }
    sum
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

/// n and `e^r - 1`, for `x = n ln 2 + r`. n comes with `ROUNDER + 127` added.
#[inline(always)]
fn split_exp<L: Lanes>(l: L, x: V<L>) -> (V<L>, V<L>) {
    let shifted = x.mul_add(l.constant(LOG2_E), l.constant(ROUNDER + 127.0));
    let n = shifted - l.constant(ROUNDER + 127.0);
    let r = n.mul_add(l.constant(LN_2_HIGH - LN_2), n.mul_add(l.constant(-LN_2_HIGH), x));
    (
        shifted,
        polynomial(
            l,
            r,
            [1.38825284e-03, 8.36654290e-03, 4.16672005e-02, 1.66665435e-01, 4.99999982e-01],
        )
        .mul_add(r * r, r),
    )
}

/// 2^n, from n with `ROUNDER + 127` added. -127 gives 0, and 128 infinity.
#[inline(always)]
fn power_of_two<L: Lanes>(shifted: V<L>) -> V<L> {
    V::<L>::from_bits(shifted.to_bits() << 23_u32)
}

#[inline(always)]
pub fn exp<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::exp);
    }
    let (shifted, part) =
        split_exp(l, at_most::<L>(at_least::<L>(x, l.constant(-105.0)), l.constant(89.0)));
    // Two factors reach the subnormal numbers and the last ones below infinity.
    let bias = l.constant(ROUNDER + 127.0);
    let half = (shifted - bias).mul_add(l.constant(0.5), bias);
    let first = power_of_two::<L>(half);
    part.mul_add(first, first) * power_of_two::<L>(shifted - half + bias)
}

/// `exp` for x up to 88, with 0 for results below 1e-38.
#[inline(always)]
pub fn exp_bounded<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::exp);
    }
    let (shifted, part) = split_exp(l, at_least::<L>(x, l.constant(-88.0)));
    (part + L::T::ONE) * power_of_two::<L>(shifted)
}

/// `1 + exp(x)`.
#[inline(always)]
fn one_plus_exp<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::exp) + L::T::ONE;
    }
    let (shifted, part) =
        split_exp(l, at_most::<L>(at_least::<L>(x, l.constant(-80.0)), l.constant(89.0)));
    (part + L::T::ONE).mul_add(power_of_two::<L>(shifted), L::T::ONE)
}

#[inline(always)]
pub fn sigmoid<L: Lanes>(l: L, x: V<L>) -> V<L> {
    l.constant(1.0) / one_plus_exp(l, -x)
}

#[inline(always)]
pub fn silu<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x / one_plus_exp(l, -x)
}

#[inline(always)]
pub fn tanh<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::tanh);
    }
    let (shifted, part) =
        split_exp(l, at_least::<L>(x.abs() * l.constant(-2.0), l.constant(-40.0)));
    let scale = power_of_two::<L>(shifted);
    let less_one = part.mul_add(scale, scale - L::T::ONE);
    (less_one / (less_one + l.constant(2.0))).copysign(x)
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

/// `erf(x)` for magnitudes below 0.9, and `erfc(|x|)` for the others.
#[inline(always)]
fn erf_parts<L: Lanes>(l: L, x: V<L>) -> (V<L>, V<L>) {
    let near = x * polynomial(
        l,
        x * x,
        [
            -6.09029800e-04,
            5.01195154e-03,
            -2.67789018e-02,
            1.12821406e-01,
            -3.76125233e-01,
            1.12837915,
        ],
    );
    let centred = at_most::<L>(x.abs(), l.constant(4.0)) - l.constant(2.5);
    let rest = polynomial(
        l,
        centred,
        [
            1.60246880e-06,
            -1.33047872e-05,
            7.74458917e-05,
            -4.20163496e-04,
            2.16509052e-03,
            -1.08584956e-02,
            5.61063890e-02,
            -3.52680687e-01,
            -1.55681528,
        ],
    );
    (near, exp_bounded(l, (-x).mul_add(x, rest)))
}

#[inline(always)]
pub fn erf<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, libm::erf);
    }
    let (near, tail) = erf_parts(l, x);
    x.abs().simd_lt(l.constant(0.9)).select(near, (l.constant(1.0) - tail).copysign(x))
}

/// The standard normal distribution function.
#[inline(always)]
fn normal_cdf<L: Lanes>(l: L, x: V<L>) -> V<L> {
    let (x, half) = (x * l.constant(FRAC_1_SQRT_2), l.constant(0.5));
    if !L::T::SINGLE {
        return by_lane::<L>(-x, libm::erfc) * half;
    }
    let (near, tail) = erf_parts(l, x);
    let far = x.simd_lt(L::T::ZERO).select(tail * half, tail.mul_add(-half, L::T::ONE));
    x.abs().simd_lt(l.constant(0.9)).select(near.mul_add(half, half), far)
}

#[inline(always)]
pub fn gelu<L: Lanes>(l: L, x: V<L>) -> V<L> {
    x * normal_cdf(l, x)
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

#[inline(always)]
pub fn log<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::ln);
    }
    let (one, infinity, big) = (l.constant(1.0), l.splat(L::T::INFINITY), l.constant(8_388_608.0));
    let subnormal = x.simd_lt(l.constant(f32::MIN_POSITIVE.into()));
    let bits = subnormal.select(x * big, x).to_bits();
    let exponent = V::<L>::from_bits((bits >> 23_u32) | big.to_bits()) - big;
    let exponent = exponent - subnormal.select(l.constant(150.0), l.constant(127.0));
    let mantissa = V::<L>::from_bits((bits & !infinity.to_bits()) | one.to_bits());
    let high = mantissa.simd_gt(l.constant(SQRT_2));
    let (m, n) =
        (high.select(mantissa * l.constant(0.5), mantissa), high.select(exponent + one, exponent));
    // ln m = 2 atanh(s).
    let s = (m - one) / (m + one);
    let series = s * polynomial(l, s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let result = n.mul_add(l.constant(LN_2_HIGH), n.mul_add(l.constant(LN_2 - LN_2_HIGH), series));
    let outside = x.simd_eq(L::T::ZERO).select(-infinity, l.constant(f64::NAN));
    x.simd_gt(L::T::ZERO).select(x.simd_eq(infinity).select(x, result), outside)
}

#[inline(always)]
pub fn log1p<L: Lanes>(l: L, x: V<L>) -> V<L> {
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::ln_1p);
    }
    // The quotient undoes the rounding of 1 + x.
    let sum = x + L::T::ONE;
    let kept = sum - L::T::ONE;
    let result = log(l, sum) * kept.simd_eq(x).select(l.constant(1.0), x / kept);
    kept.simd_eq(L::T::ZERO).select(x, result)
}

/// `sin(x + quarters * pi / 2)`, where `scalar` computes the same.
#[inline(always)]
fn sine<L: Lanes>(l: L, x: V<L>, quarters: f64, scalar: fn(f64) -> f64) -> V<L> {
    // pi / 2 in pieces, all but the last so short that their products with n are exact.
    const PIECES: [f64; 3] = [1.570_312_5, 4.837_512_969_970_703e-4, 7.549_533_620_476_723e-8];
    if !L::T::SINGLE || x.abs().simd_gt(l.constant(4096.0)).any_true() {
        return by_lane::<L>(x, scalar);
    }
    let n = x.mul_add(l.constant(FRAC_2_PI), l.constant(ROUNDER)) - l.constant(ROUNDER);
    let mut r = x;
    for piece in [PIECES[0], PIECES[1], PIECES[2], FRAC_PI_2 - PIECES[0] - PIECES[1] - PIECES[2]] {
        r = n.mul_add(l.constant(-piece), r);
    }
    let square = r * r;
    let odd = polynomial(l, square, [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0])
        .mul_add(r * square, r);
    let even = polynomial(
        l,
        square,
        [-1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0],
    );
    let quadrant = (n + l.constant(ROUNDER + quarters)).to_bits();
    let is_odd = (quadrant << 31_u32) >> 1_u32;
    let value = V::<L>::from_bits(is_odd).simd_ne(L::T::ZERO).select(even, odd);
    V::<L>::from_bits(value.to_bits() ^ ((quadrant >> 1_u32) << 31_u32))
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
    if !L::T::SINGLE {
        return by_lane::<L>(x, f64::atan);
    }
    let far = x.abs().simd_gt(L::T::ONE);
    let t = far.select(l.constant(1.0) / x.abs(), x.abs());
    let near = t * polynomial(
        l,
        t * t,
        [
            2.84979596e-03,
            -1.60682818e-02,
            4.26910000e-02,
            -7.50425445e-02,
            1.06409171e-01,
            -1.42036406e-01,
            1.99926190e-01,
            -3.33330733e-01,
            9.99999985e-01,
        ],
    );
    far.select(l.constant(FRAC_PI_2) - near, near).copysign(x)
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

/// Squares, the common case, are one product. Other powers need more than f32 inside.
#[inline(always)]
pub fn pow<L: Lanes>(l: L, mut x: V<L>, y: V<L>) -> V<L> {
    if y.simd_eq(l.constant(2.0)).all_true() {
        return x * x;
    }
    for (x, y) in x.as_mut_slice().iter_mut().zip(y.as_slice()) {
        let (base, power) = (x.get(), y.get());
        *x = L::T::of(if L::T::SINGLE {
            (base as f32).powf(power as f32).into()
        } else {
            base.powf(power)
        });
    }
    x
}

/// The gradients of the activations, from what the forward pass saved and dy.
pub mod slope {
    use super::*;

    #[inline(always)]
    pub fn relu<L: Lanes>(l: L, y: V<L>, dy: V<L>) -> V<L> {
        y.simd_le(L::T::ZERO).select(l.constant(0.0), dy)
    }

    #[inline(always)]
    pub fn relu6<L: Lanes>(l: L, y: V<L>, dy: V<L>) -> V<L> {
        y.simd_ge(l.constant(6.0)).select(l.constant(0.0), relu(l, y, dy))
    }

    #[inline(always)]
    pub fn tanh<L: Lanes>(_: L, y: V<L>, dy: V<L>) -> V<L> {
        dy * (-y).mul_add(y, L::T::ONE)
    }

    #[inline(always)]
    pub fn sigmoid<L: Lanes>(l: L, y: V<L>, dy: V<L>) -> V<L> {
        dy * y * (l.constant(1.0) - y)
    }

    #[inline(always)]
    pub fn silu<L: Lanes>(l: L, x: V<L>, dy: V<L>) -> V<L> {
        let s = super::sigmoid(l, x);
        dy * s * x.mul_add(l.constant(1.0) - s, L::T::ONE)
    }

    #[inline(always)]
    pub fn gelu<L: Lanes>(l: L, x: V<L>, dy: V<L>) -> V<L> {
        let density = exp_bounded(l, x * x * l.constant(-0.5))
            * l.constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
        dy * x.mul_add(density, normal_cdf(l, x))
    }

    #[inline(always)]
    pub fn gelu_tanh<L: Lanes>(l: L, x: V<L>, dy: V<L>) -> V<L> {
        let s = l.constant(1.0) / gelu_divisor(l, x);
        let inner = (x * x).mul_add(l.constant(3.0 * GELU_CUBIC), l.constant(GELU_LINEAR));
        dy * (s * (l.constant(1.0) - s) * x).mul_add(inner, s)
    }

    #[inline(always)]
    pub fn hardswish<L: Lanes>(l: L, x: V<L>, dy: V<L>) -> V<L> {
        let between = dy * x.mul_add(l.constant(1.0 / 3.0), l.constant(0.5));
        let above = x.simd_ge(l.constant(3.0)).select(dy, between);
        x.simd_le(l.constant(-3.0)).select(l.constant(0.0), above)
    }

    #[inline(always)]
    pub fn hardsigmoid<L: Lanes>(l: L, x: V<L>, dy: V<L>) -> V<L> {
        x.abs().simd_lt(l.constant(3.0)).select(dy * l.constant(1.0 / 6.0), l.constant(0.0))
    }
}
