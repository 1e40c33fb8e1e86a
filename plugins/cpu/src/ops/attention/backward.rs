//! The backward pass.
//!
//! A task is one head of k and v with all the heads of q that it serves, so that it alone adds to
//! their gradients. It goes through the chunks once, which finishes dk and dv chunk by chunk and
//! adds each chunk's share to dq. A dq that has to be staged may be too large to keep that long.
//! It is then cut into slabs, and each further one takes another round, for dq alone.

use super::{BLOCK, Head, Matrix, Problem, Softmax, pieces, positions};
use crate::gemm::{Left, Product, Right};
use crate::grid::{Grid, Region};
use crate::simd::math::{at_most, exp_bounded};
use crate::simd::{Lanes, Real, simd};
use crate::staging::{Input, Needs, Output, carve, carved_len};
use crate::threads::Pool;
use crate::work::Work;
use bytemuck::{Pod, Zeroable};
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// A log-sum-exp this large has lost too many digits of the sum to give a query's weights, as it
/// does where a finite mask hides every key. The softmax is then worked out again.
const LARGE_LSE: f64 = 64.0;

/// What the gradients need to know of a query.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Query {
    /// A weight is `exp(score - softmax.largest) / softmax.sum`.
    softmax: Softmax,
    /// The weighted mean of its weights' gradients.
    level: f64,
}

struct Backward<'a, T> {
    problem: Problem<'a, T>,
    dy: Input<'a, T>,
    y: Input<'a, T>,
    lse: Input<'a, T>,
    dq: Output<'a, T>,
    dk: Output<'a, T>,
    dv: Output<'a, T>,
    /// Of dq: over the heads of q that a task serves, and their queries.
    slabs: Grid,
}

/// The memory in which a block of queries is differentiated.
struct QueryBuffers<'a, T> {
    q: &'a mut [T],
    dy: &'a mut [T],
    weights: &'a mut [T],
    slopes: &'a mut [T],
    line: &'a mut [T],
    scratch: &'a mut [T],
}

/// A chunk of k and v, as each product reads it, and its gradients where they are wanted.
struct Chunk<T> {
    range: Range<usize>,
    transposed_keys: Right<T>,
    transposed_values: Right<T>,
    keys: Right<T>,
    gradients: Option<[Matrix<T>; 2]>,
}

pub fn attention_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::attention_backward::{DY, LSE, MASK, Y, out};
    let problem = Problem::<T>::new(work, MASK)?;
    let input = |index| Input::new(work, index).needs(Needs::Rows);
    let output = |index| Output::new(work, index).map(|output| output.needs(Needs::Rows));
    let (served, dq) = (problem.heads / problem.groups, output(out::DQ)?);
    let row = size_of::<T>() * problem.key_width.max(1);
    let kept = if dq.is_ready() { usize::MAX } else { work.allowance() / row };
    let backward = Backward {
        dy: input(DY),
        y: input(Y),
        lse: Input::new(work, LSE),
        dq,
        dk: output(out::DK)?,
        dv: output(out::DV)?,
        slabs: Grid::at_most([served, problem.queries].into(), kept),
        problem,
    };
    let p = &backward.problem;
    let split = work.pool.split(p.batch * p.groups, p.cost().saturating_mul(3 * served));
    let lens = backward.buffer_lens();
    let mut scratch = work.scratch(split.workers(), carved_len(&lens))?;
    split.ranges_with_scratch(&mut scratch, |tasks, memory| {
        for group in tasks.map(|task| [task / p.groups, task % p.groups]) {
            // SAFETY: this task alone has this head of dk and dv, and the heads of dq that it serves.
            unsafe { backward.run(group, carve(memory, lens)) };
        }
    });
    Ok(())
}

impl<T: Real> Backward<'_, T> {
    /// In the order in which [`run`](Self::run) names them.
    fn buffer_lens(&self) -> [usize; 15] {
        let p = &self.problem;
        let (block, chunk) = (p.first_queries(BLOCK), [1, 1, p.chunk].into());
        let Grid { shape, step } = self.slabs;
        [
            shape[0] * shape[1] * size_of::<Query>() / size_of::<T>(),
            self.y.buffer_len(&block),
            self.lse.buffer_len(&block),
            self.dq.buffer_len(&[1, step[0], step[1]].into()),
            self.dk.buffer_len(&chunk),
            self.dv.buffer_len(&chunk),
            p.packed_len(),
            p.packed_len(),
            p.packed_len(),
            p.q.buffer_len(&block),
            self.dy.buffer_len(&block),
            BLOCK * p.pitch,
            BLOCK * p.pitch,
            p.pitch,
            p.gemm.scratch_len(),
        ]
    }

    /// The blocks of a slab: the head, the queries, and their places among those of the task.
    fn blocks(
        &self,
        [batch, group]: Head,
        slab: Region,
    ) -> impl Iterator<Item = (Head, Range<usize>, Range<usize>)> {
        let (served, queries) = (self.slabs.shape[0], self.slabs.shape[1]);
        slab.range(0).flat_map(move |head| {
            pieces(slab.range(1), BLOCK).filter(|block| !block.is_empty()).map(move |block| {
                let places = head * queries + block.start..head * queries + block.end;
                ([batch, group * served + head], block, places)
            })
        })
    }

    /// # Safety
    /// Nothing else uses the gradients of this head of k and v, or of the heads that it serves.
    unsafe fn run(&self, group: Head, buffers: [&mut [T]; 15]) {
        let [queries, y, lse, dq, dk, dv, transposed_keys, transposed_values, keys, rest @ ..] =
            buffers;
        let [q, dy, weights, slopes, line, scratch] = rest;
        let memory = &mut QueryBuffers { q, dy, weights, slopes, line, scratch };
        let (p, pool) = (&self.problem, Pool::new(1));
        let len = self.slabs.shape.iter().product::<usize>() * size_of::<Query>() / size_of::<T>();
        let queries: &mut [Query] = bytemuck::cast_slice_mut(&mut queries[..len]);
        self.read_queries(group, queries, [y, lse], memory);
        self.redo_large_softmaxes(group, queries, transposed_keys, memory);
        let first_head = group[1] * self.slabs.shape[0];
        for (round, kept) in self.slabs.iter().enumerate() {
            let heads = first_head + kept.start[0]..first_head + kept.range(0).end;
            let region = Region::new([group[0]..group[0] + 1, heads.clone(), kept.range(1)]);
            // SAFETY: the caller's promise, and one slab is open at a time.
            let dq = unsafe { self.dq.open(&pool, &region, dq) };
            let dq_of = |head: Head| {
                let start =
                    dq.start().wrapping_add((head[1] - heads.start) * dq.layout().strides()[1]);
                Matrix::new(start, dq.layout(), kept.start[1])
            };
            for range in pieces(0..p.keys, p.chunk) {
                let region = positions(group, &range);
                // SAFETY: the caller's promise, and one chunk is open at a time.
                let opened = (round == 0).then(|| unsafe {
                    [self.dk.open(&pool, &region, dk), self.dv.open(&pool, &region, dv)]
                });
                let gradients = opened.as_ref().map(|opened| {
                    opened.each_ref().map(|own| Matrix::new(own.start(), own.layout(), range.start))
                });
                for gradient in gradients.iter().flatten() {
                    // SAFETY: these rows are open.
                    range.clone().for_each(|key| unsafe { (*gradient.row(key)).fill(T::ZERO) });
                }
                let chunk = Chunk {
                    transposed_keys: p.chunk_of(&p.k, (group, &range), true, transposed_keys),
                    transposed_values: p.chunk_of(&p.v, (group, &range), true, transposed_values),
                    keys: p.chunk_of(&p.k, (group, &range), false, keys),
                    range,
                    gradients,
                };
                for slab in self.slabs.iter().filter(|&slab| round == 0 || slab == kept) {
                    for (head, block, places) in self.blocks(group, slab) {
                        let dq = (slab == kept).then(|| dq_of(head));
                        // SAFETY: the chunk is packed, and its gradients and the slab are open.
                        unsafe {
                            self.add_block((head, block), &queries[places], &chunk, dq, memory)
                        };
                    }
                }
                opened.into_iter().flatten().for_each(|gradient| gradient.close());
            }
            dq.close();
        }
    }

    /// Takes what each query needs from y and lse.
    fn read_queries(
        &self,
        group: Head,
        queries: &mut [Query],
        [y, lse]: [&mut [T]; 2],
        memory: &mut QueryBuffers<T>,
    ) {
        for (head, block, places) in self.blocks(group, Region::first(self.slabs.shape)) {
            let dy = Matrix::read(&self.dy, head, &block, memory.dy);
            let y = Matrix::read(&self.y, head, &block, y);
            let lse = self.lse.read(&positions(head, &block), lse).0;
            let rows = block.zip(lse).zip(&mut queries[places]);
            simd!(self.problem.isa, T, |l| for ((position, lse), query) in rows {
                // SAFETY: these rows have just been read.
                let (dy, y) = unsafe { (&*dy.row(position), &*y.row(position)) };
                let [level] = l.sums(
                    y.len(),
                    #[inline(always)]
                    |at| [at.load(dy) * at.load(y)],
                );
                *query = Query { softmax: Softmax { largest: lse.get(), sum: 1.0 }, level };
            });
        }
    }

    /// Works out the softmax again for each block that has a [large](LARGE_LSE) log-sum-exp.
    fn redo_large_softmaxes(
        &self,
        group: Head,
        queries: &mut [Query],
        packed: &mut [T],
        memory: &mut QueryBuffers<T>,
    ) {
        let p = &self.problem;
        let is_large =
            |query: &Query| (LARGE_LSE..f64::INFINITY).contains(&query.softmax.largest.abs());
        for (head, block, places) in self.blocks(group, Region::first(self.slabs.shape)) {
            let queries = &mut queries[places];
            if !queries.iter().any(is_large) {
                continue;
            }
            queries.iter_mut().for_each(|query| query.softmax = Softmax::EMPTY);
            let q = Matrix::read(&p.q, head, &block, memory.q);
            for chunk in pieces(0..p.seen(block.end, &(0..p.keys)), p.chunk) {
                let keys = p.chunk_of(&p.k, (group, &chunk), true, packed);
                // SAFETY: the block has just been read, and the chunk packed.
                unsafe {
                    p.score(q.left(&block), keys, chunk.len(), memory.weights, memory.scratch)
                };
                let rows = block.clone().zip(memory.weights.chunks_mut(p.pitch)).zip(&mut *queries);
                simd!(p.isa, T, |l| for ((position, row), query) in rows {
                    let row =
                        p.masked(l, (head, position, &chunk), &mut row[..chunk.len()], memory.line);
                    query.softmax.add(l, row);
                });
            }
        }
    }

    /// Adds what a block of queries and a chunk give to the chunk's gradients and to dq, where each
    /// is wanted. The first chunk overwrites dq.
    ///
    /// # Safety
    /// The chunk and dq are valid, and the gradients are the caller's alone.
    unsafe fn add_block(
        &self,
        (head, block): (Head, Range<usize>),
        queries: &[Query],
        chunk: &Chunk<T>,
        dq: Option<Matrix<T>>,
        QueryBuffers { q, dy, weights, slopes, line, scratch }: &mut QueryBuffers<T>,
    ) {
        let p = &self.problem;
        let (seen, is_first) = (p.seen(block.end, &chunk.range), chunk.range.start == 0);
        if seen == 0 && !is_first {
            return;
        }
        let (q, dy) =
            (Matrix::read(&p.q, head, &block, q), Matrix::read(&self.dy, head, &block, dy));
        // SAFETY: the block has just been read, and the caller vouches for the chunk.
        unsafe {
            p.score(q.left(&block), chunk.transposed_keys, seen, weights, scratch);
            p.score(dy.left(&block), chunk.transposed_values, seen, slopes, scratch);
        }
        let rows = weights.chunks_mut(p.pitch).zip(slopes.chunks_mut(p.pitch));
        let rows = block.clone().zip(queries).zip(rows);
        simd!(p.isa, T, |l| for ((position, query), (weights, slopes)) in rows {
            let scores = p.masked(l, (head, position, &chunk.range), &mut weights[..seen], line);
            query.differentiate(l, scores, &mut slopes[..seen], p.scale);
        });
        // SAFETY: the caller's promise, and the weights and slopes have this shape.
        let mut add =
            |a, b, c, columns| unsafe { p.gemm.serial(&Product { a, b, c, columns }, scratch) };
        if let Some(dq) = dq {
            let a = Left::matrix(slopes.as_ptr(), [block.len(), seen], [p.pitch, 1]);
            add(
                a,
                chunk.keys,
                dq.target(block.start, if is_first { T::ZERO } else { T::ONE }),
                dq.width,
            );
        }
        if let Some([dk, dv]) = chunk.gradients {
            for (scores, b, gradient) in [(slopes, q, dk), (weights, dy, dv)] {
                let a = Left::matrix(scores.as_ptr(), [seen, block.len()], [1, p.pitch]);
                add(a, b.right(block.start), gradient.target(chunk.range.start, T::ONE), b.width);
            }
        }
    }
}

impl Query {
    /// Turns the scores that it sees into weights, and all the weights' gradients into those of
    /// the scores before they were scaled.
    #[inline(always)]
    fn differentiate<L: Lanes>(
        &self,
        l: L,
        mut scores: &mut [L::T],
        slopes: &mut [L::T],
        scale: L::T,
    ) {
        if self.softmax.largest == f64::NEG_INFINITY && !self.softmax.sum.is_nan() {
            scores.fill(L::T::ZERO);
            scores = &mut [];
        }
        slopes[scores.len()..].fill(L::T::ZERO);
        let [shift, share, level] =
            [self.softmax.largest, self.softmax.sum.recip(), self.level].map(L::T::of);
        l.each(
            scores.len(),
            #[inline(always)]
            |at| {
                let distance = at_most::<L>(at.load(scores) - shift, l.constant(88.0));
                let weight = exp_bounded(l, distance) * share;
                at.store(scores, weight);
                at.store(slopes, weight * (at.load(slopes) - level) * scale);
            },
        );
    }
}
