//! From a block's products to its weights.

use super::Problem;
use super::matrix::padded;
use super::operand::Operand;
use super::plan::{BLOCK, Part};
use crate::engine::read_line;
use crate::ops::softmax::scale;
use crate::simd::math::exp_bounded;
use crate::simd::{At, Isa, Lanes, Real, Select, SimdBase, V, simd};
use bytemuck::{Pod, Zeroable};
use nn_plugin_api::{DType, Element};
use std::ops::Range;

/// The softmax of the scores that a row has had so far: the largest, and the sum of the
/// exponentials of their distances from it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Softmax {
    pub largest: f64,
    pub sum: f64,
}

impl Softmax {
    pub const EMPTY: Self = Self { largest: f64::NEG_INFINITY, sum: 0.0 };

    /// Its sum, as it counts beside a score that is at least its largest.
    #[inline(always)]
    fn sum_beside(&self, largest: f64) -> f64 {
        match self.sum == 0.0 || self.largest == largest {
            true => self.sum,
            false => self.sum * (self.largest - largest).exp(),
        }
    }

    /// Takes in that of other keys, and gives the shares that the earlier ones and those now have.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) -> [f64; 2] {
        let largest = if other.largest > self.largest { other.largest } else { self.largest };
        let (earlier, later) = (self.sum_beside(largest), other.sum_beside(largest));
        *self = Self { largest, sum: earlier + later };
        let share = self.share();
        [earlier * share, later * share]
    }

    /// The weight of the largest score, or 0 if it has seen no key.
    #[inline(always)]
    pub fn share(&self) -> f64 {
        if self.sum == 0.0 { 0.0 } else { self.sum.recip() }
    }

    /// What is taken off a score before its exponential.
    #[inline(always)]
    pub fn shift(&self) -> f64 {
        if self.largest == f64::NEG_INFINITY { 0.0 } else { self.largest }
    }
}

/// Turns one row's products into scores.
pub struct Scorer<'a, L: Lanes> {
    l: L,
    scale: L::T,
    /// The mask as numbers to add, if there is one.
    bias: Option<&'a [L::T]>,
    /// The bias that hides a key whatever its score is: one that stands for `false`.
    hidden: L::T,
    /// How many of the keys a causal row sees.
    visible: usize,
}

impl<L: Lanes> Scorer<'_, L> {
    /// The scores of a whole vector. Those of hidden keys, and of the padding, are minus infinity.
    #[inline(always)]
    pub fn scores(&self, at: At<L>, products: &[L::T]) -> V<L> {
        let lowest = self.l.splat(-L::T::INFINITY);
        let mut scores = at.load(products) * self.scale;
        if let Some(bias) = self.bias {
            let bias = at.load(bias);
            scores = bias.simd_eq(self.hidden).select(lowest, scores + bias);
        }
        if at.start + L::LANES > self.visible {
            scores = self.l.partial(self.visible.saturating_sub(at.start)).or(scores, lowest);
        }
        scores
    }
}

/// Calls `body` for each whole vector that holds some of `len` elements.
#[inline(always)]
pub fn each_vector<L: Lanes>(l: L, len: usize, mut body: impl FnMut(At<L>)) {
    for vector in 0..len.div_ceil(L::LANES) {
        body(l.at(vector * L::LANES));
    }
}

/// Reads some keys of the mask's row at `offset` as numbers to add.
#[inline(always)]
fn read_mask<L: Lanes>(
    l: L,
    isa: Isa,
    mask: &Operand,
    offset: usize,
    keys: &Range<usize>,
    line: &mut [L::T],
) {
    let (dtype, stride) = (mask.view().dtype, mask.stride());
    assert!(keys.end <= mask.width);
    let start = mask.view().start.wrapping_add((offset + keys.start * stride) * dtype.size());
    let line = &mut line[..keys.len()];
    let bias = |attends: u8| if attends == 0 { -L::T::INFINITY } else { L::T::ZERO };
    let whole = if stride == 1 { line.len() / L::LANES * L::LANES } else { 0 };
    // SAFETY: these are keys of one of the mask's rows.
    unsafe {
        if dtype == DType::Bool {
            each_vector(
                l,
                whole,
                #[inline(always)]
                |at| {
                    let flags = std::slice::from_raw_parts(start.add(at.start), L::LANES);
                    let flags = V::<L>::from_fn(l.token(), |lane| L::T::of(flags[lane].into()));
                    let hidden = flags.simd_eq(L::T::ZERO);
                    at.store(line, hidden.select(l.splat(bias(0)), l.splat(bias(1))));
                },
            );
            (whole..line.len()).for_each(|key| line[key] = bias(*start.add(key * stride)));
        } else if dtype == L::T::DTYPE && whole == line.len() {
            each_vector(
                l,
                whole,
                #[inline(always)]
                |at| at.store(line, l.read(start.cast::<L::T>().add(at.start))),
            );
        } else {
            read_line(isa, dtype, (start, stride), line);
        }
    }
}

impl<T: Real> Problem<'_, T> {
    /// Calls `body` with the number of each row of a block, and its [`Scorer`]. The mask passes
    /// through `line`, and only once if the rows share it.
    #[inline(always)]
    pub fn each_row<L: Lanes<T = T>>(
        &self,
        l: L,
        block: &Part,
        line: &mut [T],
        mut body: impl FnMut(usize, Scorer<L>),
    ) {
        let Part { group, rows, keys } = block;
        let line = &mut line[..padded(keys.len())];
        let is_bool = self.mask.as_ref().is_some_and(|mask| mask.view().dtype == DType::Bool);
        let hidden = if is_bool { -T::INFINITY } else { T::of(f64::NAN) };
        let mut held = None;
        let places = self.mask.as_ref().unwrap_or(&self.q).places(*group, rows);
        for (row, [query, offset]) in places.enumerate() {
            if let Some(mask) = &self.mask
                && held.replace(offset) != Some(offset)
            {
                read_mask(l, self.isa, mask, offset, keys, line);
            }
            let visible = self.shape.seen_by(query).clamp(keys.start, keys.end) - keys.start;
            let bias = self.mask.as_ref().map(|_| &*line);
            body(row, Scorer { l, scale: self.scale, bias, hidden, visible });
        }
    }

    /// Turns a block's products into weights, among all the keys that its rows have had. It gives
    /// the share that the earlier keys keep.
    ///
    /// Each step goes over all the rows, which hides the latency of the sums across a vector.
    pub fn weigh(
        &self,
        block: &Part,
        softmaxes: &mut [Softmax],
        scores: &mut [T],
        line: &mut [T],
    ) -> [T; BLOCK] {
        let len = padded(block.keys.len());
        let mut own = [Softmax::EMPTY; BLOCK];
        let mut kept = [T::ZERO; BLOCK];
        simd!(self.isa, T, |l| {
            self.each_row(
                l,
                block,
                line,
                #[inline(always)]
                |row, scorer| {
                    let scores = &mut scores[row * self.pitch..][..len];
                    // A NaN may or may not stay here. It shows in the sum of the exponentials.
                    let mut largest = l.constant(softmaxes[row].largest);
                    each_vector(
                        l,
                        len,
                        #[inline(always)]
                        |at| {
                            let vector = scorer.scores(at, scores);
                            at.store(scores, vector);
                            largest = largest.max(vector);
                        },
                    );
                    own[row].largest = largest.reduce_max().get();
                },
            );
            let own = &mut own[..softmaxes.len()];
            for (own, scores) in own.iter_mut().zip(scores.chunks_mut(self.pitch)) {
                let (scores, shift) = (&mut scores[..len], T::of(own.shift()));
                let mut sum = l.constant(0.0);
                each_vector(
                    l,
                    len,
                    #[inline(always)]
                    |at| {
                        let weight = exp_bounded(l, at.load(scores) - shift);
                        at.store(scores, weight);
                        sum += weight;
                    },
                );
                own.sum = sum.reduce_sum().get();
            }
            for (row, (own, softmax)) in own.iter().zip(softmaxes).enumerate() {
                kept[row] = T::of(softmax.merge(*own)[0]);
                scale(l, &mut scores[row * self.pitch..][..len], T::of(softmax.share()));
            }
        });
        kept
    }
}
