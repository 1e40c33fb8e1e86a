//! The backward pass.
//!
//! A task goes through the chunks of its keys once. That finishes dk and dv chunk by chunk if it
//! has all of a group's rows, and adds up dq if it has all the keys. No two tasks add to one
//! gradient, so there are no partial sums to keep.

use super::matrix::{Matrix, padded};
use super::operand::Operand;
use super::plan::{Axis, BLOCK, Part};
use super::softmax::{Softmax, each_vector};
use super::{Problem, output, pieces};
use crate::simd::math::{at_most, exp_bounded};
use crate::simd::{Lanes, Real, simd};
use crate::staging::{carve, carved_len};
use crate::threads::SharedSlice;
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;

/// A log-sum-exp this large has lost too many digits of the sum to give a row's weights, as it
/// does where a finite mask hides every key. The softmax is then worked out again.
const LARGE_LSE: f64 = 64.0;

/// What the gradients need to know of a row: `[shift, share, level]`. A weight is
/// `exp(score - shift) * share`, and the level is the weighted mean of the weights' gradients.
type Statistics<T> = [T; 3];

struct Backward<'a, T> {
    problem: Problem<'a, T>,
    dy: Operand<'a>,
    /// y and lse, which the host may leave out if there are no scores.
    saved: Option<[Operand<'a>; 2]>,
    dq: Operand<'a>,
    dk: Operand<'a>,
    dv: Operand<'a>,
}

/// A thread's memory.
struct Buffers<'a, T> {
    keys: &'a mut [T],
    values: &'a mut [T],
    key_columns: &'a mut [T],
    value_columns: &'a mut [T],
    dk: &'a mut [T],
    dv: &'a mut [T],
    dq: &'a mut [T],
    q: &'a mut [T],
    dy: &'a mut [T],
    y: &'a mut [T],
    weights: &'a mut [T],
    slopes: &'a mut [T],
    line: &'a mut [T],
}

pub fn attention_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::attention_backward::{DY, LSE, MASK, Y, out};
    let problem = Problem::<T>::new(work, MASK)?;
    let shape = problem.shape;
    let operand = |input| Operand::new(View::from(input), work.isa, shape.served);
    let saved = work.call.optional_input(Y).zip(work.call.optional_input(LSE));
    let backward = Backward {
        dy: operand(work.call.input(DY)?),
        saved: saved.map(|(y, lse)| [operand(y), operand(lse)]),
        dq: output::<T>(work, out::DQ, shape.served)?,
        dk: output::<T>(work, out::DK, 1)?,
        dv: output::<T>(work, out::DV, 1)?,
        problem,
    };
    let p = &backward.problem;
    // More rows than a span add up in dq itself, which must not round them at each chunk.
    let allows_whole_groups =
        shape.rows() <= p.span || shape.keys <= p.chunk || backward.dq.view().dtype == T::DTYPE;
    let jobs = shape.backward(work.pool, allows_whole_groups);

    let statistics = work.buffer::<Statistics<T>>(shape.groups * shape.rows())?;
    let statistics = SharedSlice::new(statistics);
    let lens = backward.buffer_lens();
    let workers = jobs.iter().map(|job| job.tasks).max().unwrap_or(0);
    let mut scratch = work.scratch(workers, carved_len(&lens))?;
    for job in jobs {
        work.pool.split_into(job.tasks, job.tasks).ranges_with_scratch(
            &mut scratch,
            |tasks, memory| {
                let buffers = &mut Buffers::new(carve(memory, lens));
                for part in tasks.flat_map(|task| job.parts(task)) {
                    let span = if job.axis == Axis::Rows { p.span } else { shape.rows().max(1) };
                    for rows in pieces(&part.rows, span) {
                        let first = part.group * shape.rows() + rows.start;
                        let part = Part { rows, ..part.clone() };
                        // SAFETY: tasks that divide rows or groups have theirs alone. Those that divide
                        // keys come later, only read the statistics, and have their keys alone.
                        unsafe {
                            if job.axis != Axis::Keys {
                                backward.survey(
                                    &part,
                                    statistics.part(first, part.rows.len()),
                                    buffers,
                                );
                            }
                            let statistics = statistics.shared(first, part.rows.len());
                            backward.differentiate(&part, job.axis, statistics, buffers);
                        }
                    }
                }
            },
        );
    }
    Ok(())
}

impl<'a, T> Buffers<'a, T> {
    fn new(buffers: [&'a mut [T]; 13]) -> Self {
        let [keys, key_columns, dk, values, value_columns, dv, rest @ ..] = buffers;
        let [dq, q, dy, y, weights, slopes, line] = rest;
        Self {
            keys,
            values,
            key_columns,
            value_columns,
            dk,
            dv,
            dq,
            q,
            dy,
            y,
            weights,
            slopes,
            line,
        }
    }
}

impl<T: Real> Backward<'_, T> {
    /// In the order in which [`Buffers::new`] names them.
    fn buffer_lens(&self) -> [usize; 13] {
        let p = &self.problem;
        let [keys, values] = [&p.k, &p.v].map(|operand| p.chunk_len(operand));
        let [q, y] = [&p.q, &self.dy].map(|operand| p.block_len(operand));
        let (dq, scores) = (p.span * padded(p.q.width), p.scores_len());
        [keys, keys, keys, values, values, values, dq, q, y, y, scores, scores, p.pitch]
    }

    /// Works out the statistics of a part that has all the keys.
    fn survey(&self, part: &Part, statistics: &mut [Statistics<T>], buffers: &mut Buffers<T>) {
        let (p, Some([y, lse])) = (&self.problem, &self.saved) else { return };
        for (block, statistics) in p.blocks(part).zip(statistics.chunks_mut(BLOCK)) {
            let Part { group, rows, .. } = &block;
            let mut softmaxes = [Softmax::EMPTY; BLOCK];
            let softmaxes = &mut softmaxes[..rows.len()];
            for (softmax, lse) in softmaxes.iter_mut().zip(lse.numbers::<T>(*group, rows)) {
                *softmax = Softmax { largest: lse.get(), sum: 1.0 };
            }
            if softmaxes.iter().any(|it| (LARGE_LSE..f64::INFINITY).contains(&it.largest.abs())) {
                self.redo_softmaxes(&block, softmaxes, buffers);
            }
            let dy = self.dy.borrow(*group, rows, buffers.dy);
            let y = y.borrow(*group, rows, buffers.y);
            simd!(p.isa, T, |l| for (row, softmax) in softmaxes.iter().enumerate() {
                let (dy, y) = (dy.row(row), y.row(row));
                let [level] = l.sums(
                    y.len(),
                    #[inline(always)]
                    |at| [at.load(dy) * at.load(y)],
                );
                statistics[row] = [T::of(softmax.shift()), T::of(softmax.share()), T::of(level)];
            });
        }
    }

    fn redo_softmaxes(&self, block: &Part, softmaxes: &mut [Softmax], buffers: &mut Buffers<T>) {
        let p = &self.problem;
        softmaxes.fill(Softmax::EMPTY);
        let q = p.q.read(block.group, &block.rows, buffers.q);
        for chunk in p.chunks(block) {
            let keys = p.k.borrow(chunk.group, &chunk.keys, buffers.keys);
            p.score(&chunk, q, p.columns_of(keys, buffers.key_columns), buffers.weights);
            p.weigh(&chunk, softmaxes, buffers.weights, buffers.line);
        }
    }

    /// Computes a part's dq unless the keys are divided, and its dk and dv unless the rows are.
    ///
    /// # Safety
    /// Nothing else uses those meanwhile.
    unsafe fn differentiate(
        &self,
        part: &Part,
        divided: Axis,
        statistics: &[Statistics<T>],
        buffers: &mut Buffers<T>,
    ) {
        let (p, group) = (&self.problem, part.group);
        let (wants_dq, wants_dk) = (divided != Axis::Keys, divided != Axis::Rows);
        let [key_step, value_step] = [p.k.width, p.v.width].map(padded);
        let keeps_dq = part.rows.len() <= p.span;
        let keys = if wants_dk { part.keys.clone() } else { p.visible(part.clone()).keys };
        for chunk in pieces(&keys, p.chunk).map(|keys| Part { keys, ..part.clone() }) {
            let keys = p.rows_of(&p.k, &chunk, buffers.keys);
            let key_columns = p.columns_of(keys, buffers.key_columns);
            let values = p.v.borrow(group, &chunk.keys, buffers.values);
            let value_columns = p.columns_of(values, buffers.value_columns);
            if wants_dk {
                buffers.dk[..chunk.keys.len() * key_step].fill(T::ZERO);
                buffers.dv[..chunk.keys.len() * value_step].fill(T::ZERO);
            }
            let is_first = wants_dq && chunk.keys.start == 0;
            for block in p.blocks(&chunk).filter(|block| is_first || !block.keys.is_empty()) {
                let first = block.rows.start - part.rows.start;
                let q = p.q.read(group, &block.rows, buffers.q);
                let dy = self.dy.read(group, &block.rows, buffers.dy);
                let (next_group, next_keys) = p.keys_ahead(&chunk, &block);
                p.prefetch_rows(&p.q, &block);
                p.k.prefetch(next_group, &next_keys);
                p.score(&block, q, key_columns, buffers.weights);
                p.v.prefetch(next_group, &next_keys);
                self.dy.prefetch(group + 1, &block.rows);
                p.score(&block, dy, value_columns, buffers.slopes);
                let scores = [&mut *buffers.weights, &mut *buffers.slopes];
                let [weights, slopes] =
                    self.slopes(&block, &statistics[first..], scores, buffers.line);
                if wants_dk {
                    self.dk.prefetch(next_group, &next_keys);
                    self.dv.prefetch(next_group, &next_keys);
                    p.combine(slopes.transposed(), q, buffers.dk, true);
                    self.dq.prefetch(group, &block.rows);
                    self.saved.iter().for_each(|[y, _]| y.prefetch(group + 1, &block.rows));
                    p.combine(weights.transposed(), dy, buffers.dv, true);
                }
                if wants_dq && keeps_dq {
                    p.combine(slopes, keys, &mut buffers.dq[first * key_step..], !is_first);
                } else if wants_dq {
                    if !is_first {
                        self.dq.read(group, &block.rows, buffers.dq);
                    }
                    p.combine(slopes, keys, buffers.dq, !is_first);
                    // SAFETY: the caller's promise.
                    unsafe { self.dq.write(group, &block.rows, buffers.dq, key_step) };
                }
            }
            if wants_dk {
                // SAFETY: the caller's promise.
                unsafe {
                    self.dk.write(group, &chunk.keys, buffers.dk, key_step);
                    self.dv.write(group, &chunk.keys, buffers.dv, value_step);
                }
            }
        }
        if wants_dq && keeps_dq {
            // SAFETY: the caller's promise.
            unsafe { self.dq.write(group, &part.rows, buffers.dq, key_step) };
        }
    }

    /// Turns a block's products into weights, and the weights' gradients into those of the products.
    fn slopes<'b>(
        &self,
        block: &Part,
        statistics: &[Statistics<T>],
        [weights, slopes]: [&'b mut [T]; 2],
        line: &mut [T],
    ) -> [Matrix<'b, T>; 2] {
        let p = &self.problem;
        simd!(p.isa, T, |l| p.each_row(
            l,
            block,
            line,
            #[inline(always)]
            |row, scorer| {
                let [shift, share, level] = statistics[row];
                let weights = &mut weights[row * p.pitch..][..p.pitch];
                let slopes = &mut slopes[row * p.pitch..][..p.pitch];
                each_vector(
                    l,
                    block.keys.len(),
                    #[inline(always)]
                    |at| {
                        let weight = weight(l, scorer.scores(at, weights) - shift) * share;
                        at.store(weights, weight);
                        at.store(slopes, weight * (at.load(slopes) - level) * p.scale);
                    },
                );
            },
        ));
        [p.matrix_of(block, weights), p.matrix_of(block, slopes)]
    }
}

/// `exp` of a score's distance from an lse that the caller may have got wrong.
#[inline(always)]
fn weight<L: Lanes>(l: L, distance: L::V) -> L::V {
    exp_bounded(l, at_most::<L>(distance, l.constant(88.0)))
}
