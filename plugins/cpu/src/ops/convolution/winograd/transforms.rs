//! The transforms along one axis, to or from `N` points, and their use on a square.
//!
//! Four points are 0, ±1 and infinity. Six are 0, ±5/8, ±3/2 and infinity, which round far less than
//! the textbook's ±1 and ±2. The gradient of the weights uses the transposes of two of the transforms.

use crate::simd::{Lanes, SimdFloat, V};

/// Up to six vectors. A transform ignores those past its own length.
pub type Line<L> = [V<L>; 6];

const A: f64 = 0.625;
const B: f64 = 1.5;
/// What the weights are scaled by at 0, at ±A and at ±B.
const AT_0: f64 = 1.0 / (A * A * B * B);
const AT_A: f64 = 0.5 / (A * A * (A * A - B * B));
const AT_B: f64 = 0.5 / (B * B * (B * B - A * A));

/// `x * factor + y`.
#[inline(always)]
fn scaled<L: Lanes>(l: L, x: V<L>, factor: f64, y: V<L>) -> V<L> {
    x.mul_add(l.constant(factor), y)
}

/// From `N` pixels of x.
#[inline(always)]
pub fn window<L: Lanes, const N: usize>(l: L, [a, b, c, d, e, f]: Line<L>) -> Line<L> {
    if const { N == 4 } {
        return [a - c, b + c, c - b, b - d, e, f];
    }
    let (even_a, odd_a) = (scaled(l, c, -B * B, e), scaled(l, b, -B * B, d));
    let (even_b, odd_b) = (scaled(l, c, -A * A, e), scaled(l, b, -A * A, d));
    [
        scaled(l, a, A * A * B * B, scaled(l, c, -A * A - B * B, e)),
        scaled(l, odd_a, A, even_a),
        scaled(l, odd_a, -A, even_a),
        scaled(l, odd_b, B, even_b),
        scaled(l, odd_b, -B, even_b),
        scaled(l, b, A * A * B * B, scaled(l, d, -A * A - B * B, f)),
    ]
}

/// From three weights.
#[inline(always)]
pub fn weights<L: Lanes, const N: usize>(l: L, [a, b, c, ..]: Line<L>) -> Line<L> {
    if const { N == 4 } {
        let half = l.constant(0.5);
        return [a, (a + c + b) * half, (a + c - b) * half, c, c, c];
    }
    let even_a = scaled(l, c, A * A * AT_A, a * l.constant(AT_A));
    let even_b = scaled(l, c, B * B * AT_B, a * l.constant(AT_B));
    [
        a * l.constant(AT_0),
        scaled(l, b, A * AT_A, even_a),
        scaled(l, b, -A * AT_A, even_a),
        scaled(l, b, B * AT_B, even_b),
        scaled(l, b, -B * AT_B, even_b),
        c,
    ]
}

/// To `N - 2` pixels of y.
#[inline(always)]
pub fn results<L: Lanes, const N: usize>(l: L, [a, b, c, d, e, f]: Line<L>) -> Line<L> {
    if const { N == 4 } {
        return [a + b + c, b - c - d, f, f, f, f];
    }
    let (even_a, odd_a) = (b + c, b - c);
    let (even_b, odd_b) = (d + e, d - e);
    [
        a + even_a + even_b,
        scaled(l, odd_a, A, odd_b * l.constant(B)),
        scaled(l, even_a, A * A, even_b * l.constant(B * B)),
        scaled(l, odd_a, A * A * A, scaled(l, odd_b, B * B * B, f)),
        f,
        f,
    ]
}

/// From `N - 2` pixels of dy: the transpose of [`results`].
#[inline(always)]
pub fn slopes<L: Lanes, const N: usize>(l: L, [a, b, c, d, ..]: Line<L>) -> Line<L> {
    if const { N == 4 } {
        return [a, a + b, a - b, -b, d, d];
    }
    let (even_a, odd_a) = (scaled(l, c, A * A, a), scaled(l, d, A * A, b));
    let (even_b, odd_b) = (scaled(l, c, B * B, a), scaled(l, d, B * B, b));
    [
        a,
        scaled(l, odd_a, A, even_a),
        scaled(l, odd_a, -A, even_a),
        scaled(l, odd_b, B, even_b),
        scaled(l, odd_b, -B, even_b),
        d,
    ]
}

/// To three elements of dw: the transpose of [`weights`].
#[inline(always)]
pub fn gradient<L: Lanes, const N: usize>(l: L, [a, b, c, d, e, f]: Line<L>) -> Line<L> {
    if const { N == 4 } {
        return [
            scaled(l, b + c, 0.5, a),
            (b - c) * l.constant(0.5),
            scaled(l, b + c, 0.5, d),
            f,
            f,
            f,
        ];
    }
    let (even_a, odd_a) = (b + c, b - c);
    let (even_b, odd_b) = (d + e, d - e);
    [
        scaled(l, even_a, AT_A, scaled(l, even_b, AT_B, a * l.constant(AT_0))),
        scaled(l, odd_a, A * AT_A, odd_b * l.constant(B * AT_B)),
        scaled(l, even_a, A * A * AT_A, scaled(l, even_b, B * B * AT_B, f)),
        f,
        f,
        f,
    ]
}

/// Applies a transform from one length to another down the columns of a square, and then along its
/// rows. `load` and `store` take a row and a column.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the square in registers")]
pub fn both_ways<L: Lanes>(
    l: L,
    (transform, [from, to]): (impl Fn(L, Line<L>) -> Line<L>, [usize; 2]),
    load: impl Fn(usize, usize) -> V<L>,
    mut store: impl FnMut(usize, usize, V<L>),
) {
    let mut half = std::mem::MaybeUninit::<[V<L>; 36]>::uninit();
    let half = half.as_mut_ptr().cast::<V<L>>();
    assert!(from <= 6 && to <= 6);
    for j in 0..from {
        let mut column = [l.constant(0.0); 6];
        for i in 0..from {
            column[i] = load(i, j);
        }
        let column = transform(l, column);
        for i in 0..to {
            // SAFETY: it is a place in the square.
            unsafe { half.add(i * 6 + j).write(column[i]) };
        }
    }
    for i in 0..to {
        let mut row = [l.constant(0.0); 6];
        for j in 0..from {
            // SAFETY: it was written above.
            row[j] = unsafe { half.add(i * 6 + j).read() };
        }
        let row = transform(l, row);
        for j in 0..to {
            store(i, j, row[j]);
        }
    }
}

/// A transform as [`both_ways`] takes it. A function's own name would not be inlined.
macro_rules! transform {
    ($name:ident::<$N:ident>, $from:expr => $to:expr) => {
        (
            #[inline(always)]
            |l, line| super::transforms::$name::<_, $N>(l, line),
            [$from, $to],
        )
    };
}
pub(super) use transform;
