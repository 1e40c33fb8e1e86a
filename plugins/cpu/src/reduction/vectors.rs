//! Sums of rows and of columns.
//!
//! Short stretches are folded in vectors and their results in f64, so a long sum does not drift.

use crate::simd::{At, Lanes, Real, SimdBase, SimdFloat, V, prefetch};
use std::ops::Range;

/// How many values one lane folds before the total is taken on in f64.
const STRETCH: usize = 64;
/// How many rows are read side by side.
const GROUP: usize = 8;
/// How many vectors of a row are read at once, where a term is paired.
const TOGETHER: usize = 4;

/// What is folded: one or two values for each element.
pub trait Term {
    /// Whether it has a second value, and uses a centre.
    const PAIRED: bool = false;

    fn step<L: Lanes>(l: L, totals: [V<L>; 2], x: V<L>, dy: V<L>, centre: V<L>) -> [V<L>; 2];

    /// What one element adds.
    fn terms(x: f64, _dy: f64, _centre: f64) -> [f64; 2] {
        [x, 0.0]
    }
}

pub struct Sum;
pub struct SumAbs;
/// The sums of `x - centre` and of its square.
pub struct Squares;
/// The sums of dy and of `dy * (x - centre)`.
pub struct Products;

impl Term for Sum {
    #[inline(always)]
    fn step<L: Lanes>(_: L, [sum, other]: [V<L>; 2], x: V<L>, _: V<L>, _: V<L>) -> [V<L>; 2] {
        [sum + x, other]
    }
}

impl Term for SumAbs {
    #[inline(always)]
    fn step<L: Lanes>(_: L, [sum, other]: [V<L>; 2], x: V<L>, _: V<L>, _: V<L>) -> [V<L>; 2] {
        [sum + x.abs(), other]
    }

    fn terms(x: f64, _: f64, _: f64) -> [f64; 2] {
        [x.abs(), 0.0]
    }
}

impl Term for Squares {
    const PAIRED: bool = true;

    #[inline(always)]
    fn step<L: Lanes>(l: L, totals: [V<L>; 2], x: V<L>, _: V<L>, centre: V<L>) -> [V<L>; 2] {
        Products::step(l, totals, x, x - centre, centre)
    }

    fn terms(x: f64, _: f64, centre: f64) -> [f64; 2] {
        Products::terms(x, x - centre, centre)
    }
}

impl Term for Products {
    const PAIRED: bool = true;

    #[inline(always)]
    fn step<L: Lanes>(
        _: L,
        [sum, products]: [V<L>; 2],
        x: V<L>,
        dy: V<L>,
        centre: V<L>,
    ) -> [V<L>; 2] {
        [sum + dy, dy.mul_add(x - centre, products)]
    }

    fn terms(x: f64, dy: f64, centre: f64) -> [f64; 2] {
        [dy, dy * (x - centre)]
    }
}

#[inline(always)]
pub fn fold_row<L: Lanes, F: Term>(l: L, x: &[L::T], dy: &[L::T], centre: L::T) -> [f64; 2] {
    let (mut totals, centre, stretch) = ([0.0; 2], l.splat(centre), 4 * STRETCH * L::LANES);
    for start in (0..x.len()).step_by(stretch) {
        let [a, b, c, d] = l.fold(
            start..x.len().min(start + stretch),
            l.constant(0.0),
            #[inline(always)]
            |old, at: At<L>| {
                let new = F::step(
                    l,
                    old,
                    at.load(x),
                    if F::PAIRED { at.load(dy) } else { centre },
                    centre,
                );
                [at.or(new[0], old[0]), at.or(new[1], old[1])]
            },
        );
        for i in 0..1 + usize::from(F::PAIRED) {
            totals[i] += ((a[i] + b[i]) + (c[i] + d[i])).reduce_sum().get();
        }
    }
    totals
}

/// Adds to each column's totals, where the rows are `pitch` apart. `sums` has two rows of
/// zeros, and is left so.
#[inline(always)]
pub fn fold_columns<L: Lanes, F: Term>(
    l: L,
    [x, dy]: [&[L::T]; 2],
    [rows, pitch]: [usize; 2],
    centres: &[L::T],
    sums: &mut [L::T],
    mut totals: [&mut [f64]; 2],
) {
    let width = totals[0].len();
    let (first, second) = sums[..2 * width].split_at_mut(width);
    for stretch in (0..rows).step_by(STRETCH) {
        for top in (stretch..rows.min(stretch + STRETCH)).step_by(GROUP) {
            let group = top..rows.min(top + GROUP);
            let mut start = 0;
            while F::PAIRED && start + TOGETHER * L::LANES <= width {
                let operands = [&x[start..], &dy[start..], &centres[start..]];
                let sums = [&mut first[start..], &mut second[start..]];
                fold_together::<L, F>(l, operands, group.clone(), pitch, sums);
                start += TOGETHER * L::LANES;
            }
            l.each_from(
                start,
                width,
                #[inline(always)]
                |at| {
                    let sum = at.load(first);
                    let (mut sums, centre) = if F::PAIRED {
                        ([sum, at.load(second)], at.load(centres))
                    } else {
                        ([sum; 2], sum)
                    };
                    for row in group.clone().map(|row| row * pitch) {
                        sums = F::step(
                            l,
                            sums,
                            at.load(&x[row..]),
                            if F::PAIRED { at.load(&dy[row..]) } else { sum },
                            centre,
                        );
                    }
                    at.store(first, sums[0]);
                    if F::PAIRED {
                        at.store(second, sums[1]);
                    }
                },
            );
        }
        let both = totals.iter_mut().zip([&mut *first, &mut *second]);
        for (totals, sums) in both.take(1 + usize::from(F::PAIRED)) {
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += std::mem::take(sum).get();
            }
        }
    }
}

/// Adds the first [`TOGETHER`] vectors of some rows to their sums. One vector alone would wait for
/// each of its steps.
#[inline(always)]
fn fold_together<L: Lanes, F: Term>(
    l: L,
    [x, dy, centres]: [&[L::T]; 3],
    rows: Range<usize>,
    pitch: usize,
    [first, second]: [&mut [L::T]; 2],
) {
    let len = TOGETHER * L::LANES;
    let (first, second, centres) = (&mut first[..len], &mut second[..len], &centres[..len]);
    let mut sums = [[l.constant(0.0); 2]; TOGETHER];
    for (i, sums) in sums.iter_mut().enumerate() {
        *sums = [l.at(i * L::LANES).load(first), l.at(i * L::LANES).load(second)];
    }
    for row in rows {
        let (x, dy) = (&x[row * pitch..][..len], &dy[row * pitch..][..len]);
        for (i, sums) in sums.iter_mut().enumerate() {
            let at = l.at(i * L::LANES);
            if (i * size_of::<V<L>>()).is_multiple_of(64) {
                prefetch(x.as_ptr().wrapping_add(2 * GROUP * pitch + at.start));
                prefetch(dy.as_ptr().wrapping_add(2 * GROUP * pitch + at.start));
            }
            *sums = F::step(l, *sums, at.load(x), at.load(dy), at.load(centres));
        }
    }
    for (i, sums) in sums.iter().enumerate() {
        l.at(i * L::LANES).store(first, sums[0]);
        l.at(i * L::LANES).store(second, sums[1]);
    }
}
