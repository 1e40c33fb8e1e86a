//! Attention, a block of queries at a time.
//!
//! A thread packs one head's keys and values for the matrix kernel, and holds the scores of only
//! one block of queries, so memory grows with the number of positions and not with its square. A
//! causal block stops at the last key that it sees.

use super::softmax::{largest, scale};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::math::exp_bounded;
use crate::simd::{Lanes, Real, simd};
use crate::threads::share;
use crate::view::Shared;
use crate::work::Work;
use nn_plugin_api::params::Attention;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Layout};
use std::ops::Range;

/// How many queries a block has.
const BLOCK: usize = 36;

/// `[batch, heads, positions, width]` with any strides.
#[derive(Clone, Copy)]
struct Heads<T> {
    start: Shared<T>,
    strides: [usize; 4],
    width: usize,
}

impl<T> Heads<T> {
    fn new(start: *const T, layout: &Layout) -> Self {
        Self {
            start: start.cast_mut().into(),
            strides: std::array::from_fn(|axis| layout.strides()[axis]),
            width: layout.shape()[3],
        }
    }

    fn at(&self, [batch, head]: [usize; 2], position: usize) -> *mut T {
        self.start.at(batch * self.strides[0] + head * self.strides[1] + position * self.strides[2])
    }
}

impl<T: Real> Heads<T> {
    fn input(work: &Work, index: usize) -> Result<Self> {
        work.strided::<T>(index).map(|(data, layout)| Self::new(data.as_ptr(), &layout))
    }

    fn output(work: &Work, index: usize) -> Result<Self> {
        work.output_rows::<T>(index).map(|(data, layout)| Self::new(data.as_mut_ptr(), &layout))
    }

    fn left(&self, head: [usize; 2], positions: &Range<usize>) -> Left<T> {
        Left::matrix(
            self.at(head, positions.start),
            [positions.len(), self.width],
            [self.strides[2], self.strides[3]],
        )
    }

    /// A head as `[positions, width]`, from a position on.
    fn right(&self, head: [usize; 2], position: usize) -> Right<T> {
        Right::matrix(self.at(head, position), [self.strides[2], self.strides[3]])
    }

    /// A head as `[width, positions]`.
    fn transposed(&self, head: [usize; 2]) -> Right<T> {
        Right::matrix(self.at(head, 0), [self.strides[3], self.strides[2]])
    }

    fn target(&self, head: [usize; 2], position: usize, factor: T) -> Target<T> {
        Target::new(self.at(head, position), self.strides[2], factor)
    }
}

enum Mask<T> {
    None,
    Keep(Heads<u8>),
    Add(Heads<T>),
}

/// What both directions share.
struct Problem<T> {
    gemm: Gemm<T>,
    isa: crate::simd::Isa,
    q: Heads<T>,
    k: Heads<T>,
    v: Heads<T>,
    mask: Mask<T>,
    batch: usize,
    heads: usize,
    groups: usize,
    queries: usize,
    keys: usize,
    /// The distance between rows of scores: an odd number of cache lines.
    pitch: usize,
    causal: bool,
    scale: T,
}

impl<T: Real> Problem<T> {
    fn new(work: &Work, mask: usize) -> Result<Self> {
        let ([batch, heads, queries, _], [_, groups, keys, _]) =
            (work.call.input(0)?.dims()?, work.call.input(1)?.dims()?);
        let Attention { causal, scale, .. } = work.call.params()?;
        let mask = match work.call.optional_input(mask) {
            None => Mask::None,
            Some(keep) if keep.dtype() == DType::Bool => {
                Mask::Keep(Heads::new(keep.address(), keep.layout()))
            }
            Some(_) => Mask::Add(Heads::input(work, mask)?),
        };
        let (q, k, v) = (Heads::input(work, 0)?, Heads::input(work, 1)?, Heads::input(work, 2)?);
        let (gemm, pitch, scale) =
            (Gemm::new(work), keys.next_multiple_of(32) + 16, T::of(scale.unwrap_or(1.0)));
        Ok(Self {
            gemm,
            isa: work.isa,
            q,
            k,
            v,
            mask,
            batch,
            heads,
            groups,
            queries,
            keys,
            pitch,
            causal,
            scale,
        })
    }

    /// How many keys a query sees.
    fn seen(&self, query: usize) -> usize {
        if self.causal { (query + 1 + self.keys).saturating_sub(self.queries) } else { self.keys }
    }

    /// How many elements one packed head takes, in either orientation.
    fn packed_len(&self) -> usize {
        let width = self.q.width.max(self.v.width);
        self.gemm
            .packed_len(width, self.keys)
            .max(self.gemm.packed_len(self.keys, width))
            .next_multiple_of(16)
    }

    /// Packs a head, unless there are so few queries that it is read only once.
    ///
    /// # Safety
    /// It is a valid matrix of this shape.
    unsafe fn pack(&self, head: Right<T>, shape: [usize; 2], memory: &mut &mut [T]) -> Right<T> {
        match memory.split_off_mut(..self.packed_len()) {
            // SAFETY: the caller's promise.
            Some(own) if self.queries > 3 => unsafe { self.gemm.pack(head, shape, own) },
            _ => head,
        }
    }

    /// Scales one query's scores and applies its mask. It clears those of the keys that it does
    /// not see, and gives the others.
    #[inline(always)]
    fn masked<'a, L: Lanes<T = T>>(
        &self,
        l: L,
        head: [usize; 2],
        query: usize,
        row: &'a mut [T],
    ) -> &'a mut [T] {
        let (seen, hidden) = row.split_at_mut(self.seen(query));
        hidden.fill(T::ZERO);
        scale(l, seen, self.scale);
        // SAFETY: the mask has an element for each head, query and key.
        unsafe {
            match &self.mask {
                Mask::None => {}
                Mask::Keep(mask) => {
                    let hides = |key: usize| *mask.at(head, query).add(key * mask.strides[3]) == 0;
                    seen.iter_mut().enumerate().for_each(|(key, score)| {
                        *score = if hides(key) { -T::INFINITY } else { *score }
                    });
                }
                Mask::Add(mask) => {
                    let row = mask.at(head, query);
                    seen.iter_mut()
                        .enumerate()
                        .for_each(|(key, score)| *score += *row.add(key * mask.strides[3]));
                }
            }
        }
        seen
    }

    /// Turns a block's scores into weights, and sets each query's log-sum-exp.
    fn normalize(
        &self,
        head: [usize; 2],
        block: Range<usize>,
        keys: usize,
        scores: &mut [T],
        lse: &mut [T],
    ) {
        simd!(self.isa, T, |l| {
            for ((query, row), lse) in block.zip(scores.chunks_mut(self.pitch)).zip(lse) {
                let row = self.masked(l, head, query, &mut row[..keys]);
                let shift = largest(l, row);
                if shift == -T::INFINITY && row.iter().all(|&score| score == shift) {
                    row.fill(T::ZERO);
                    *lse = shift;
                    continue;
                }
                let [sum] = l.sums(
                    row.len(),
                    #[inline(always)]
                    |at| {
                        let weight = exp_bounded(l, at.load(row) - shift);
                        at.store(row, weight);
                        [weight]
                    },
                );
                scale(l, row, T::of(1.0 / sum));
                *lse = T::of(shift.get() + sum.ln());
            }
        });
    }

    fn scores(&self, start: *mut T) -> Target<T> {
        Target::new(start, self.pitch, T::ZERO)
    }

    /// About how many elements' worth of work one head is.
    fn cost(&self) -> usize {
        self.queries
            .max(4)
            .saturating_mul(self.keys + 1)
            .saturating_mul(self.q.width + self.v.width)
            / 8
    }
}

fn blocks(queries: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    queries.clone().step_by(BLOCK).map(move |first| first..queries.end.min(first + BLOCK))
}

pub fn attention<T: Real>(work: &Work) -> Result<()> {
    let p = &Problem::<T>::new(work, 3)?;
    let (y, lse) = (Heads::<T>::output(work, 0)?, Shared::new(work.packed_output::<T>(1)?));
    let scratch =
        work.per_thread::<T>(p.gemm.scratch_len() + 2 * p.packed_len() + BLOCK * p.pitch)?;
    // With few heads, each one's queries are divided too.
    let parts =
        (2 * work.pool.threads()).div_ceil(p.batch * p.heads).min(p.queries.div_ceil(BLOCK));
    work.pool.split(p.batch * p.heads * parts, p.cost() / parts).ranges_with_scratch(
        scratch,
        |tasks, scratch| {
            let (scratch, rest) = scratch.split_at_mut(p.gemm.scratch_len());
            let (scores, packed) = rest.split_at_mut(BLOCK * p.pitch);
            for task in tasks {
                let head = [task / parts / p.heads, task / parts % p.heads];
                let (group, mut memory) = ([head[0], head[1] / (p.heads / p.groups)], &mut *packed);
                // SAFETY: the products follow the operands' layouts, the scores have room for a block,
                // and this task alone has these queries of y and lse.
                unsafe {
                    let keys = p.pack(p.k.transposed(group), [p.k.width, p.keys], &mut memory);
                    let values = p.pack(p.v.right(group, 0), [p.keys, p.v.width], &mut memory);
                    for block in blocks(share(p.queries, parts, task % parts)) {
                        let seen = p.seen(block.end - 1);
                        p.gemm.serial(
                            &Product {
                                a: p.q.left(head, &block),
                                b: keys,
                                c: p.scores(scores.as_mut_ptr()),
                                columns: seen,
                            },
                            scratch,
                        );
                        let lse = std::slice::from_raw_parts_mut(
                            lse.at(task / parts * p.queries + block.start),
                            block.len(),
                        );
                        p.normalize(head, block.clone(), seen, scores, lse);
                        let a = Left::matrix(scores.as_ptr(), [block.len(), seen], [p.pitch, 1]);
                        p.gemm.serial(
                            &Product {
                                a,
                                b: values,
                                c: y.target(head, block.start, T::ZERO),
                                columns: p.v.width,
                            },
                            scratch,
                        );
                    }
                }
            }
        },
    );
    Ok(())
}

/// A task is one head of k and v with all the heads of q that it serves, so that it alone adds to
/// their gradients.
pub fn attention_backward<T: Real>(work: &Work) -> Result<()> {
    let p = &Problem::<T>::new(work, 4)?;
    let (dy, y, lse) =
        (Heads::<T>::input(work, 3)?, Heads::<T>::input(work, 5)?, work.packed::<T>(6)?);
    let (dq, dk, dv) =
        (Heads::<T>::output(work, 0)?, Heads::<T>::output(work, 1)?, Heads::<T>::output(work, 2)?);
    let scratch =
        work.per_thread::<T>(p.gemm.scratch_len() + 3 * p.packed_len() + 2 * BLOCK * p.pitch)?;
    let served = p.heads / p.groups;
    work.pool.split(p.batch * p.groups, p.cost().saturating_mul(3 * served)).ranges_with_scratch(
        scratch,
        |tasks, scratch| {
            let (scratch, rest) = scratch.split_at_mut(p.gemm.scratch_len());
            let (weights, rest) = rest.split_at_mut(BLOCK * p.pitch);
            let (slopes, packed) = rest.split_at_mut(BLOCK * p.pitch);
            for group in tasks.map(|task| [task / p.groups, task % p.groups]) {
                let mut memory = &mut *packed;
                // SAFETY: as in `attention`, and this task alone has these heads of the gradients.
                unsafe {
                    let keys = p.pack(p.k.transposed(group), [p.k.width, p.keys], &mut memory);
                    let values = p.pack(p.v.transposed(group), [p.v.width, p.keys], &mut memory);
                    let plain_keys = p.pack(p.k.right(group, 0), [p.keys, p.k.width], &mut memory);
                    // The last block sees every key, so it goes first and overwrites dk and dv.
                    let mut factor = T::ZERO;
                    for head in (0..served).map(|i| [group[0], group[1] * served + i]) {
                        for end in (1..=p.queries).rev().step_by(BLOCK) {
                            let (block, seen) = (end.saturating_sub(BLOCK)..end, p.seen(end - 1));
                            for (a, b, c) in [
                                (&p.q, keys, weights.as_mut_ptr()),
                                (&dy, values, slopes.as_mut_ptr()),
                            ] {
                                p.gemm.serial(
                                    &Product {
                                        a: a.left(head, &block),
                                        b,
                                        c: p.scores(c),
                                        columns: seen,
                                    },
                                    scratch,
                                );
                            }
                            for (i, query) in block.clone().enumerate() {
                                let (dy, y, steps) = (
                                    dy.at(head, query),
                                    y.at(head, query),
                                    [dy.strides[3], y.strides[3]],
                                );
                                let lse = lse[(head[0] * p.heads + head[1]) * p.queries + query];
                                let rows = [
                                    &mut weights[i * p.pitch..][..seen],
                                    &mut slopes[i * p.pitch..][..seen],
                                ];
                                simd!(p.isa, T, |l| p.differentiate(
                                    l,
                                    head,
                                    query,
                                    lse,
                                    dot(l, [dy, y], steps, p.v.width),
                                    rows
                                ));
                            }
                            let a =
                                Left::matrix(slopes.as_ptr(), [block.len(), seen], [p.pitch, 1]);
                            p.gemm.serial(
                                &Product {
                                    a,
                                    b: plain_keys,
                                    c: dq.target(head, block.start, T::ZERO),
                                    columns: p.k.width,
                                },
                                scratch,
                            );
                            for (scores, b, gradient) in
                                [(&*slopes, &p.q, &dk), (&*weights, &dy, &dv)]
                            {
                                let (a, c) = (
                                    Left::matrix(
                                        scores.as_ptr(),
                                        [seen, block.len()],
                                        [1, p.pitch],
                                    ),
                                    gradient.target(group, 0, factor),
                                );
                                p.gemm.serial(
                                    &Product {
                                        a,
                                        b: b.right(head, block.start),
                                        c,
                                        columns: b.width,
                                    },
                                    scratch,
                                );
                            }
                            factor = T::ONE;
                        }
                    }
                }
            }
        },
    );
    Ok(())
}

/// # Safety
/// Both have `len` elements at their strides.
#[inline(always)]
unsafe fn dot<L: Lanes>(l: L, [a, b]: [*mut L::T; 2], steps: [usize; 2], len: usize) -> L::T {
    // SAFETY: the caller's promise.
    unsafe {
        if steps != [1, 1] {
            return (0..len).map(|i| *a.add(i * steps[0]) * *b.add(i * steps[1])).sum();
        }
        let (a, b) = (std::slice::from_raw_parts(a, len), std::slice::from_raw_parts(b, len));
        L::T::of(
            l.sums(
                len,
                #[inline(always)]
                |at| [at.load(a) * at.load(b)],
            )[0],
        )
    }
}

impl<T: Real> Problem<T> {
    /// Turns one query's scores into weights, and the weights' gradients into the scores'.
    /// `level` is the weighted mean of those gradients.
    #[inline(always)]
    fn differentiate<L: Lanes<T = T>>(
        &self,
        l: L,
        head: [usize; 2],
        query: usize,
        lse: T,
        level: T,
        [weights, slopes]: [&mut [T]; 2],
    ) {
        let mut weights = self.masked(l, head, query, weights);
        if lse == -T::INFINITY {
            weights.fill(T::ZERO);
            weights = &mut [];
        }
        slopes[weights.len()..].fill(T::ZERO);
        l.each(
            weights.len(),
            #[inline(always)]
            |at| {
                let weight = exp_bounded(
                    l,
                    crate::simd::math::at_most::<L>(at.load(weights) - lse, l.constant(88.0)),
                );
                at.store(weights, weight);
                at.store(slopes, weight * (at.load(slopes) - level) * self.scale);
            },
        );
    }
}
