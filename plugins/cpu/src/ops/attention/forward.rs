//! The forward pass. After each chunk, y is the weighted mean of the values so far.
//!
//! Where tasks divide a group's keys, each keeps its mean and its softmax aside, and a second job
//! merges those in order.

use super::matrix::padded;
use super::operand::Operand;
use super::plan::{Axis, BLOCK, Job, Part};
use super::softmax::{Softmax, each_vector};
use super::{Problem, output, pieces};
use crate::ops::softmax::scale;
use crate::simd::math::log;
use crate::simd::{Real, SimdFloat, simd};
use crate::staging::{carve, carved_len};
use crate::threads::SharedSlice;
use crate::work::Work;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;

struct Forward<'a, T> {
    problem: Problem<'a, T>,
    y: Operand<'a>,
    lse: Operand<'a>,
}

/// The results of a span of rows so far.
struct Means<'a, T> {
    y: &'a mut [T],
    softmaxes: &'a mut [Softmax],
}

pub fn attention<T: Real>(work: &Work) -> Result<()> {
    use operands::attention::{MASK, out};
    let problem = Problem::<T>::new(work, MASK)?;
    let shape = problem.shape;
    let y = output::<T>(work, out::Y, shape.served)?;
    let lse = output::<T>(work, out::LSE, shape.served)?;
    let forward = Forward { problem, y, lse };
    let job = shape.forward(work.pool);

    // A task can share its first group with the task before, and its last with the next.
    let shares_groups = job.axis == Axis::Keys && !shape.groups.is_multiple_of(job.tasks);
    let means_len = carved_len(&forward.means_lens());
    let aside = work.buffer(if shares_groups { 2 * job.tasks * means_len } else { 0 })?;
    let lens = forward.buffer_lens();
    let split = work.pool.split_into(job.tasks, job.tasks);
    let mut scratch = work.scratch(split.workers(), means_len + carved_len(&lens))?;
    split.with_partials_and_scratch(aside, &mut scratch, |task, aside, memory| {
        let (own, memory) = memory.split_at_mut(means_len);
        for part in job.parts(task.start) {
            if part.keys.len() < shape.keys {
                let place = if part.keys.start > 0 { 0 } else { means_len };
                forward.attend(&part, &mut forward.means(&mut aside[place..]), carve(memory, lens));
                continue;
            }
            for rows in pieces(&part.rows, forward.problem.span) {
                let (span, mut means) = (Part { rows, ..part.clone() }, forward.means(own));
                forward.attend(&span, &mut means, carve(memory, lens));
                // SAFETY: this task alone has these rows.
                unsafe { forward.finish(&span, &means) };
            }
        }
    });
    if shares_groups {
        let aside = SharedSlice::new(aside);
        work.pool.split(job.tasks, 2 * means_len).ranges(|tasks| {
            // SAFETY: each task comes once.
            tasks.for_each(|task| unsafe { forward.merge(&job, task, &aside) });
        });
    }
    Ok(())
}

impl<T: Real> Forward<'_, T> {
    fn means_lens(&self) -> [usize; 2] {
        let span = self.problem.span;
        [span * padded(self.y.width), span * size_of::<Softmax>() / size_of::<T>()]
    }

    fn means<'m>(&self, memory: &'m mut [T]) -> Means<'m, T> {
        let [y, softmaxes] = carve(memory, self.means_lens());
        Means { y, softmaxes: bytemuck::cast_slice_mut(softmaxes) }
    }

    /// In the order in which [`attend`](Self::attend) names them.
    fn buffer_lens(&self) -> [usize; 5] {
        let p = &self.problem;
        let keys_or_values = p.chunk_len(&p.k).max(p.chunk_len(&p.v));
        [p.block_len(&p.q), p.chunk_len(&p.k), keys_or_values, p.scores_len(), p.pitch]
    }

    /// Computes the means of a span of rows over its keys.
    fn attend(&self, span: &Part, means: &mut Means<T>, buffers: [&mut [T]; 5]) {
        let [q, keys, values, scores, line] = buffers;
        let (p, step) = (&self.problem, padded(self.y.width));
        means.softmaxes[..span.rows.len()].fill(Softmax::EMPTY);
        for chunk in p.chunks(span) {
            // Keys that must be converted before they are transposed pass through the values' buffer.
            let keys = match p.has_few_rows() {
                true => p.rows_of(&p.k, &chunk, keys).transposed(),
                false => {
                    p.k.borrow(chunk.group, &chunk.keys, values)
                        .transpose_into(p.isa, keys, p.pitch)
                }
            };
            let values = p.rows_of(&p.v, &chunk, values);
            let is_first = chunk.keys.start == span.keys.start;
            for block in p.blocks(&chunk).filter(|block| is_first || !block.keys.is_empty()) {
                let first = block.rows.start - span.rows.start;
                let y = &mut means.y[first * step..][..block.rows.len() * step];
                let softmaxes = &mut means.softmaxes[first..][..block.rows.len()];
                let (next_group, next_keys) = p.keys_ahead(&chunk, &block);
                let q = p.q.read(block.group, &block.rows, q);
                p.prefetch_rows(&p.q, &block);
                p.k.prefetch(next_group, &next_keys);
                p.score(&block, q, keys, scores);
                p.v.prefetch(next_group, &next_keys);
                let kept = p.weigh(&block, softmaxes, scores, line);
                if !is_first {
                    simd!(p.isa, T, |l| for (y, kept) in y.chunks_mut(step).zip(kept) {
                        scale(l, y, kept);
                    });
                }
                if is_first {
                    self.y.prefetch(block.group, &block.rows);
                }
                p.combine(p.matrix_of(&block, scores), values, y, !is_first);
            }
        }
    }

    /// Finishes the group that a task has begun and left to those after it, if there is one.
    ///
    /// # Safety
    /// The job has ended, and nothing else is merging for this task.
    unsafe fn merge(&self, job: &Job, task: usize, aside: &SharedSlice<T>) {
        let p = &self.problem;
        let is_begun = |part: &Part| part.keys.start == 0 && part.keys.end < p.shape.keys;
        let Some(part) = job.parts(task).last().filter(is_begun) else { return };
        let (len, step) = (carved_len(&self.means_lens()), padded(self.y.width));
        // SAFETY: each place belongs to one group, and only the task that began that reads it.
        let means_at = |place: usize| self.means(unsafe { aside.part(place * len, len) });
        let total = means_at(2 * task + 1);
        let goes_on =
            |&next: &usize| job.parts(next).next().is_some_and(|it| it.group == part.group);
        for later in (task + 1..job.tasks).take_while(goes_on).map(|next| means_at(2 * next)) {
            simd!(p.isa, T, |l| for row in part.rows.clone() {
                let [kept, share] = total.softmaxes[row].merge(later.softmaxes[row]).map(T::of);
                let (y, other) = (&mut total.y[row * step..], &later.y[row * step..]);
                each_vector(
                    l,
                    step,
                    #[inline(always)]
                    |at| at.store(y, at.load(y).mul_add(kept, at.load(other) * share)),
                );
            });
        }
        // SAFETY: no other task has begun this group.
        unsafe { self.finish(&part, &total) };
    }

    /// # Safety
    /// Nothing else uses these rows of y and lse meanwhile.
    unsafe fn finish(&self, span: &Part, means: &Means<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.y.write(span.group, &span.rows, means.y, padded(self.y.width)) };
        for (rows, softmaxes) in pieces(&span.rows, BLOCK).zip(means.softmaxes.chunks(BLOCK)) {
            let [mut lse, mut sums] = [[T::ONE; BLOCK]; 2];
            for (row, softmax) in softmaxes[..rows.len()].iter().enumerate() {
                (lse[row], sums[row]) = (T::of(softmax.largest), T::of(softmax.sum));
            }
            simd!(self.problem.isa, T, |l| each_vector(
                l,
                rows.len(),
                #[inline(always)]
                |at| {
                    let total = at.load(&lse) + log(l, at.load(&sums));
                    at.store(&mut lse, total);
                },
            ));
            // SAFETY: the caller's promise.
            unsafe { self.lse.write(span.group, &rows, &lse, 1) };
        }
    }
}
