//! Attention, a block of rows and a chunk of keys at a time.
//!
//! A thread copies one chunk of a group's keys and values into its cache, and holds the scores of
//! one block against it, so its memory does not grow with the number of positions. A causal block
//! stops at the last key that it sees. Between a block's steps, it prefetches a little of what comes
//! next. [`plan::Shape`] says what groups and rows are.

mod backward;
mod forward;
mod matrix;
mod operand;
mod plan;
mod softmax;

pub use backward::attention_backward;
pub use forward::attention;

use crate::simd::{Isa, MOST_LANES, Real};
use crate::staging::Output;
use crate::work::Work;
use matrix::{Matrix, Target, multiply, padded};
use nn_plugin_api::operands;
use nn_plugin_api::params::Attention;
use nn_plugin_api::sdk::{Error, Result};
use operand::Operand;
use plan::{BLOCK, Part, Shape};
use std::ops::Range;

/// The most keys in a chunk.
const LONGEST_CHUNK: usize = 512;
/// The most elements of k or v in a chunk, and of y or dq in a span, unless rows are very wide.
const CACHED: usize = 32 << 10;
/// So few rows use a chunk too briefly to pay for copying it.
const FEW_ROWS: usize = 6;

/// Cuts a range into pieces of `len`. An empty range has one.
fn pieces(range: &Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let Range { start, end } = *range;
    (start..end.max(start + 1)).step_by(len).map(move |first| first..end.min(first + len))
}

/// An output that has `served` heads for each group.
fn output<'a, T: Real>(work: &Work<'a>, index: usize, served: usize) -> Result<Operand<'a>> {
    let view = Output::<T>::new(work, index)?.view().copied();
    let view = view.ok_or_else(|| Error::invalid("attention needs all of its outputs"))?;
    Ok(Operand::new(view, work.isa, served))
}

/// What both directions share.
struct Problem<'a, T> {
    isa: Isa,
    shape: Shape,
    q: Operand<'a>,
    k: Operand<'a>,
    v: Operand<'a>,
    mask: Option<Operand<'a>>,
    scale: T,
    /// How many keys a chunk has.
    chunk: usize,
    /// How many rows go through the chunks together, with their results in the cache.
    span: usize,
    /// The distance between rows of scores: an odd number of cache lines.
    pitch: usize,
}

impl<'a, T: Real> Problem<'a, T> {
    fn new(work: &Work<'a>, mask: usize) -> Result<Self> {
        use operands::attention::{K, Q, V};
        let Work { call, isa, .. } = *work;
        let [batch, heads, queries, key_width] = call.input(Q)?.dims()?;
        let [_, key_heads, keys, value_width] = call.input(V)?.dims()?;
        let Attention { causal, scale, .. } = call.params()?;
        let served = (heads / key_heads.max(1)).max(1);
        let queries = if heads == 0 { 0 } else { queries };
        let groups = batch * key_heads;
        let shape = Shape { groups, served, queries, keys, key_width, value_width, causal };

        let cached = CACHED / padded(key_width.max(value_width));
        let chunks = keys.div_ceil(cached.clamp(BLOCK, LONGEST_CHUNK));
        let chunk = padded(keys.div_ceil(chunks.max(1)).max(1));
        Ok(Self {
            isa,
            shape,
            q: Operand::new(call.input(Q)?.into(), isa, served),
            k: Operand::new(call.input(K)?.into(), isa, 1),
            v: Operand::new(call.input(V)?.into(), isa, 1),
            mask: call.optional_input(mask).map(|mask| Operand::new(mask.into(), isa, served)),
            scale: T::of(scale.unwrap_or(1.0)),
            chunk,
            span: (2 * cached).next_multiple_of(BLOCK).max(2 * BLOCK).min(shape.rows().max(1)),
            pitch: chunk | MOST_LANES,
        })
    }

    fn has_few_rows(&self) -> bool {
        self.shape.rows() <= FEW_ROWS
    }

    /// The elements of a block of scores.
    fn scores_len(&self) -> usize {
        BLOCK.min(self.span) * self.pitch
    }

    /// The elements of a block of an operand.
    fn block_len(&self, operand: &Operand) -> usize {
        BLOCK.min(self.span) * padded(operand.width)
    }

    /// The elements of a chunk of k or v, as it is or transposed.
    fn chunk_len(&self, operand: &Operand) -> usize {
        self.pitch * padded(operand.width)
    }

    /// A chunk of k or v as the right side of a product.
    fn rows_of<'b>(
        &self,
        operand: &'b Operand,
        chunk: &Part,
        buffer: &'b mut [T],
    ) -> Matrix<'b, T> {
        match self.has_few_rows() {
            true => operand.borrow(chunk.group, &chunk.keys, buffer),
            false => operand.read(chunk.group, &chunk.keys, buffer),
        }
    }

    /// The same, transposed. The method decides how scores round, so it depends on the whole
    /// call and not on a task's part: the backward pass computes some scores more than once.
    fn columns_of<'b>(&self, rows: Matrix<'b, T>, buffer: &'b mut [T]) -> Matrix<'b, T> {
        match self.has_few_rows() {
            true => rows.transposed(),
            false => rows.transpose_into(self.isa, buffer, self.pitch),
        }
    }

    /// The chunks of a part that any of its rows sees, or one with no keys.
    fn chunks(&self, part: &Part) -> impl Iterator<Item = Part> {
        pieces(&self.visible(part.clone()).keys, self.chunk)
            .map(|keys| Part { keys, ..part.clone() })
    }

    /// The blocks of a chunk, each with the keys that it sees.
    fn blocks(&self, chunk: &Part) -> impl Iterator<Item = Part> {
        let blocks = pieces(&chunk.rows, BLOCK).filter(|rows| !rows.is_empty());
        blocks.map(|rows| self.visible(Part { rows, ..chunk.clone() }))
    }

    /// The keys to prefetch beside a block: its share of the next chunk, which may be the next group's.
    fn keys_ahead(&self, chunk: &Part, block: &Part) -> (usize, Range<usize>) {
        let Part { group, rows, keys } = chunk;
        let all = self.shape.keys;
        let (group, first) = if keys.end < all { (*group, keys.end) } else { (group + 1, 0) };
        let len = if self.has_few_rows() { 0 } else { self.chunk.min(all - first) };
        let key = |row: usize| first + len * (row - rows.start) / rows.len();
        (group, key(block.rows.start)..key(block.rows.end))
    }

    /// Prefetches the rows of an operand that come after a block's.
    fn prefetch_rows(&self, operand: &Operand, block: &Part) {
        let (Part { group, rows, .. }, all) = (block, self.shape.rows());
        let (group, first) = if rows.end < all { (*group, rows.end) } else { (group + 1, 0) };
        operand.prefetch(group, &(first..all.min(first + BLOCK)));
    }

    /// A part without the keys that none of its rows sees.
    fn visible(&self, mut part: Part) -> Part {
        part.keys.end = self.shape.seen_before(part.rows.end).clamp(part.keys.start, part.keys.end);
        part
    }

    /// The products of a block's rows with the columns of its keys.
    fn score(&self, block: &Part, rows: Matrix<T>, columns: Matrix<T>, scores: &mut [T]) {
        let columns = columns.corner(columns.shape()[0], block.keys.len());
        multiply(
            self.isa,
            rows,
            columns,
            Target { elements: scores, step: self.pitch, adds: false },
        );
    }

    /// A block's scores, or what has become of them.
    fn matrix_of<'b>(&self, block: &Part, scores: &'b [T]) -> Matrix<'b, T> {
        Matrix::new(scores, [block.rows.len(), block.keys.len()], self.pitch)
    }

    /// Multiplies `a` by the first rows of `b`, into padded rows.
    fn combine(&self, a: Matrix<T>, b: Matrix<T>, elements: &mut [T], adds: bool) {
        let width = b.shape()[1];
        let target = Target { elements, step: padded(width), adds };
        multiply(self.isa, a, b.corner(a.shape()[1], width), target);
    }
}
