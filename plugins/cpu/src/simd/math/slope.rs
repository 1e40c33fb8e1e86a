//! The gradients of the activations, from what the forward pass saved and dy.

use super::{GELU_CUBIC, GELU_LINEAR, gelu_divisor, normal};
use crate::simd::{Lanes, Real, Select, SimdBase, SimdFloat, V};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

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
    let (below, bell) = normal(l, x);
    dy * (x * bell).mul_add(l.constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0), below)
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
