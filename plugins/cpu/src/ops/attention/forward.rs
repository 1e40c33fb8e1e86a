//! The forward pass. After each chunk, y is the weighted mean of the values so far.

use super::{BLOCK, Head, Matrix, Problem, Softmax, pieces, positions};
use crate::gemm::{Left, Product};
use crate::ops::softmax::scale;
use crate::simd::{Real, simd};
use crate::staging::{BLOCK_LEN, Needs, Output, carve, carved_len};
use crate::threads::{Pool, share};
use crate::work::Work;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// The most queries that use one packing of a chunk.
const LONGEST_SPAN: usize = 29 * BLOCK;

struct Forward<'a, T> {
    problem: Problem<'a, T>,
    y: Output<'a, T>,
    lse: Output<'a, T>,
    /// How many queries go through the chunks together.
    span: usize,
}

pub fn attention<T: Real>(work: &Work) -> Result<()> {
    use operands::attention::{MASK, out};
    let problem = Problem::<T>::new(work, MASK)?;
    let (y, lse) = (Output::new(work, out::Y)?.needs(Needs::Rows), Output::new(work, out::LSE)?);
    let width = problem.key_width.max(problem.value_width).max(1);
    let span = (BLOCK_LEN / width).next_multiple_of(BLOCK).clamp(BLOCK, LONGEST_SPAN);
    let forward = Forward { problem, y, lse, span };
    let p = &forward.problem;
    // With few heads, each one's queries are divided too.
    let heads = p.batch * p.heads;
    let parts = (2 * work.pool.threads()).div_ceil(heads).min(p.queries.div_ceil(BLOCK));
    let split = work.pool.split(heads * parts, p.cost() / parts);
    let lens = forward.buffer_lens();
    let mut scratch = work.scratch(split.workers(), carved_len(&lens))?;
    split.ranges_with_scratch(&mut scratch, |tasks, memory| {
        for task in tasks {
            let head = [task / parts / p.heads, task / parts % p.heads];
            for span in pieces(share(p.queries, parts, task % parts), span) {
                // SAFETY: this task alone has these queries of this head.
                unsafe { forward.attend(head, span, carve(memory, lens)) };
            }
        }
    });
    Ok(())
}

impl<T: Real> Forward<'_, T> {
    /// In the order in which [`attend`](Self::attend) names them.
    fn buffer_lens(&self) -> [usize; 9] {
        let p = &self.problem;
        let span = p.first_queries(self.span);
        [
            p.q.buffer_len(&span),
            self.y.buffer_len(&span),
            self.lse.buffer_len(&span),
            span[2] * size_of::<Softmax>() / size_of::<T>(),
            p.packed_len(),
            p.packed_len(),
            BLOCK * p.pitch,
            p.pitch,
            if p.packed_len() == 0 { p.gemm.scratch_len() } else { 0 },
        ]
    }

    /// # Safety
    /// Nothing else uses these queries of y and lse meanwhile.
    unsafe fn attend(&self, head: Head, span: Range<usize>, buffers: [&mut [T]; 9]) {
        let [q, y, lse, softmaxes, keys, values, scores, line, scratch] = buffers;
        let (p, pool) = (&self.problem, Pool::new(1));
        let group = [head[0], head[1] / (p.heads / p.groups)];
        let region = positions(head, &span);
        // SAFETY: the caller's promise.
        let (output, mut lse) =
            unsafe { (self.y.open(&pool, &region, y), self.lse.open(&pool, &region, lse)) };
        let q = Matrix::read(&p.q, head, &span, q);
        let y = Matrix::new(output.start(), output.layout(), span.start);
        let softmaxes: &mut [Softmax] = &mut bytemuck::cast_slice_mut(softmaxes)[..span.len()];
        softmaxes.fill(Softmax::EMPTY);
        for chunk in pieces(0..p.seen(span.end, &(0..p.keys)), p.chunk) {
            let keys = p.chunk_of(&p.k, (group, &chunk), true, keys);
            let values = p.chunk_of(&p.v, (group, &chunk), false, values);
            let is_first = chunk.start == 0;
            for (block, softmaxes) in pieces(span.clone(), BLOCK).zip(softmaxes.chunks_mut(BLOCK)) {
                let seen = p.seen(block.end, &chunk);
                if seen == 0 && !is_first {
                    continue;
                }
                // SAFETY: the block lies in the span, and its keys in the chunk.
                unsafe { p.score(q.left(&block), keys, seen, scores, scratch) };
                let rows = block.clone().zip(scores.chunks_mut(p.pitch)).zip(softmaxes);
                simd!(p.isa, T, |l| for ((query, row), softmax) in rows {
                    let row = p.masked(l, (head, query, &chunk), &mut row[..seen], line);
                    let earlier = softmax.add(l, row);
                    if softmax.sum != 0.0 {
                        scale(l, row, T::of(1.0 / softmax.sum));
                        if !is_first {
                            // SAFETY: the row is in the open region.
                            scale(l, unsafe { &mut *y.row(query) }, T::of(earlier / softmax.sum));
                        }
                    }
                });
                let a = Left::matrix(scores.as_ptr(), [block.len(), seen], [p.pitch, 1]);
                let c = y.target(block.start, if is_first { T::ZERO } else { T::ONE });
                // SAFETY: as above.
                unsafe { p.gemm.serial(&Product { a, b: values, c, columns: y.width }, scratch) };
            }
        }
        for (lse, softmax) in lse.elements().iter_mut().zip(softmaxes) {
            *lse = T::of(softmax.largest + softmax.sum.ln());
        }
        output.close();
        lse.close();
    }
}
