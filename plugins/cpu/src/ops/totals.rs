//! Sums and extremes along the middle axis of `[outer, len, inner]`, for reductions and norms.
//!
//! Short stretches are folded in vectors and their results in f64, so a long sum does not drift.

use crate::simd::math::{maximum, minimum};
use crate::simd::{At, Lanes, Real, SimdBase, SimdFloat, V, simd};
use crate::threads::share;
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use std::marker::PhantomData;

/// The most columns that one task folds.
const CHUNK: usize = 1024;
/// How many values one lane folds before the total is taken on in f64.
const STRETCH: usize = 64;
/// How many rows are read side by side.
const GROUP: usize = 8;

/// What is folded: one or two values for each element.
pub trait Term {
    const FIRST: f64 = 0.0;
    /// Whether it has a second value, and uses a centre.
    const PAIRED: bool = false;

    fn step<L: Lanes>(l: L, totals: [V<L>; 2], x: V<L>, dy: V<L>, centre: V<L>) -> [V<L>; 2];

    #[inline(always)]
    fn merge_vectors<L: Lanes>(_: L, a: V<L>, b: V<L>) -> V<L> {
        a + b
    }

    #[inline(always)]
    fn merge(a: f64, b: f64) -> f64 {
        a + b
    }
}

pub struct Sum;
pub struct SumAbs;
/// The largest or the smallest element, or NaN.
pub struct Extreme<const LARGEST: bool>;
/// The sums of `x - centre` and of its square.
pub struct Moments;
/// The sums of dy and of `dy * (x - centre)`.
pub struct Gradients;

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
}

impl<const LARGEST: bool> Term for Extreme<LARGEST> {
    const FIRST: f64 = if LARGEST { f64::NEG_INFINITY } else { f64::INFINITY };

    #[inline(always)]
    fn step<L: Lanes>(l: L, [best, other]: [V<L>; 2], x: V<L>, _: V<L>, _: V<L>) -> [V<L>; 2] {
        [Self::merge_vectors(l, best, x), other]
    }

    #[inline(always)]
    fn merge_vectors<L: Lanes>(l: L, a: V<L>, b: V<L>) -> V<L> {
        if LARGEST { maximum(l, a, b) } else { minimum(l, a, b) }
    }

    #[inline(always)]
    fn merge(a: f64, b: f64) -> f64 {
        if b.is_nan() || if LARGEST { b > a } else { b < a } { b } else { a }
    }
}

impl Term for Moments {
    const PAIRED: bool = true;

    #[inline(always)]
    fn step<L: Lanes>(l: L, totals: [V<L>; 2], x: V<L>, _: V<L>, centre: V<L>) -> [V<L>; 2] {
        Gradients::step(l, totals, x, x - centre, centre)
    }
}

impl Term for Gradients {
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
}

/// The totals of `[outer, inner]`, still in parts.
pub struct Totals<'a, F> {
    /// By part, outer index and column, with `pitch` columns.
    partials: &'a [[f64; 2]],
    part_len: usize,
    pitch: usize,
    term: PhantomData<fn(F)>,
}

impl<'a, F: Term> Totals<'a, F> {
    /// Folds row-major x. dy has x's shape where the term uses it, and the centres have
    /// `[outer, inner]` where it uses those.
    pub fn new<T: Real>(
        work: &'a Work,
        [outer, len, inner]: [usize; 3],
        x: &[T],
        dy: &[T],
        centres: &[T],
    ) -> Result<Self> {
        let (chunks, isa) = (inner.div_ceil(CHUNK), work.isa);
        let width = inner.div_ceil(chunks.max(1));
        let wanted = work.pool.split(x.len(), 1 + usize::from(F::PAIRED)).parts.max(1);
        let parts = wanted.div_ceil((outer * chunks).max(1)).min(len.max(1));
        let partials = work.buffer::<[f64; 2]>(parts * outer * chunks * width)?;
        let dy = if dy.is_empty() { x } else { dy };
        work.pool.split_into(parts * outer * chunks, wanted).run(
            [&mut *partials],
            |tasks, [partials]| {
                partials.fill([F::FIRST; 2]);
                simd!(isa, T, |l| {
                    for (task, totals) in tasks.zip(partials.chunks_mut(width)) {
                        let (index, left) = if parts * chunks == 1 {
                            (task, 0)
                        } else {
                            (task / chunks % outer, task % chunks * width)
                        };
                        let rows = if parts == 1 {
                            0..len
                        } else {
                            share(len, parts, task / (outer * chunks))
                        };
                        let part =
                            (index * len + rows.start) * inner..(index * len + rows.end) * inner;
                        let (x, dy) = (&x[part.clone()], &dy[part]);
                        let centres =
                            if F::PAIRED { &centres[index * inner + left..] } else { centres };
                        if inner == 1 {
                            totals[0] = fold_row::<_, F>(
                                l,
                                x,
                                dy,
                                centres.first().copied().unwrap_or_default(),
                            );
                        } else if !x.is_empty() {
                            fold_columns::<_, F>(
                                l,
                                &x[left..],
                                &dy[left..],
                                inner,
                                centres,
                                &mut totals[..width.min(inner - left)],
                            );
                        }
                    }
                });
            },
        );
        Ok(Self {
            partials,
            part_len: outer * chunks * width,
            pitch: chunks * width,
            term: PhantomData,
        })
    }

    #[inline]
    pub fn get(&self, outer: usize, column: usize) -> [f64; 2] {
        let parts = self.partials[outer * self.pitch + column..].iter().step_by(self.part_len);
        parts.fold([F::FIRST; 2], |[a, b], part| [F::merge(a, part[0]), F::merge(b, part[1])])
    }
}

#[inline(always)]
pub fn fold_row<L: Lanes, F: Term>(l: L, x: &[L::T], dy: &[L::T], centre: L::T) -> [f64; 2] {
    let (mut totals, centre, stretch) = ([F::FIRST; 2], l.splat(centre), 4 * STRETCH * L::LANES);
    for start in (0..x.len()).step_by(stretch) {
        let [a, b, c, d] = l.fold(
            start..x.len().min(start + stretch),
            l.constant(F::FIRST),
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
            let lanes = F::merge_vectors(
                l,
                F::merge_vectors(l, a[i], b[i]),
                F::merge_vectors(l, c[i], d[i]),
            );
            totals[i] = match F::FIRST == 0.0 {
                true => totals[i] + lanes.reduce_sum().get(),
                false => lanes
                    .as_slice()
                    .iter()
                    .fold(totals[i], |total, lane| F::merge(total, lane.get())),
            };
        }
    }
    totals
}

/// Rows are `pitch` apart, and the last one can end with the columns.
#[inline(always)]
fn fold_columns<L: Lanes, F: Term>(
    l: L,
    x: &[L::T],
    dy: &[L::T],
    pitch: usize,
    centres: &[L::T],
    totals: &mut [[f64; 2]],
) {
    let (rows, width) = (x.len().div_ceil(pitch), totals.len());
    let [mut first, mut second] = [[L::T::ZERO; CHUNK]; 2];
    let (first, second) = (&mut first[..width], &mut second[..width]);
    for stretch in (0..rows).step_by(STRETCH) {
        first.fill(L::T::of(F::FIRST));
        second.fill(L::T::ZERO);
        for top in (stretch..rows.min(stretch + STRETCH)).step_by(GROUP) {
            l.each(
                width,
                #[inline(always)]
                |at| {
                    let sum = at.load(first);
                    let (mut sums, centre) = if F::PAIRED {
                        ([sum, at.load(second)], at.load(centres))
                    } else {
                        ([sum; 2], sum)
                    };
                    for row in (top..rows.min(top + GROUP)).map(|row| row * pitch) {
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
        for ((total, first), second) in totals.iter_mut().zip(&*first).zip(&*second) {
            *total = [F::merge(total[0], first.get()), total[1] + second.get()];
        }
    }
}

/// The mean and the sum of squared distances from it, from the [`Moments`] round a centre.
#[inline(always)]
pub fn spread(centre: f64, [sum, squares]: [f64; 2], count: usize) -> (f64, f64) {
    let shift = sum / count as f64;
    let squares = squares - sum * shift;
    (
        if shift.is_nan() { centre } else { centre + shift },
        if squares < 0.0 { 0.0 } else { squares },
    )
}
