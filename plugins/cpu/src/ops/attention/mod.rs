//! Attention, a block of queries and a chunk of keys at a time.
//!
//! A thread packs one chunk of a head's keys and values for the matrix kernel, and holds the scores
//! of one block of queries against it, so its memory does not grow with the number of positions. A
//! causal block stops at the last key that it sees.

mod backward;
mod forward;

pub use backward::attention_backward;
pub use forward::attention;

use super::softmax::{largest, scale};
use crate::engine::read_line;
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::grid::Region;
use crate::simd::math::exp_bounded;
use crate::simd::{Isa, Lanes, Real};
use crate::staging::{BLOCK_LEN, Input, Needs};
use crate::view::View;
use crate::work::Work;
use bytemuck::{Pod, Zeroable};
use nn_plugin_api::params::Attention;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims, Layout, operands};
use std::ops::Range;

/// How many queries a block has.
const BLOCK: usize = 36;
/// So few queries read a chunk only once, so packing it would not pay.
const FEW_QUERIES: usize = 3;

/// The batch and the head.
type Head = [usize; 2];

/// Some positions of one head.
fn positions([batch, head]: Head, range: &Range<usize>) -> Region {
    Region::new([batch..batch + 1, head..head + 1, range.clone()])
}

/// Cuts a range into pieces of `len`. An empty range has one.
fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let firsts = (range.start..range.end.max(range.start + 1)).step_by(len.max(1));
    firsts.map(move |first| first..range.end.min(first + len))
}

/// Contiguous rows, one for each position of a head from `first` on.
#[derive(Clone, Copy)]
struct Matrix<T> {
    start: *mut T,
    step: usize,
    width: usize,
    first: usize,
}

impl<T: Real> Matrix<T> {
    /// From a region of `[batch, heads, positions, width]` that [`Needs::Rows`].
    fn new(start: *const T, layout: &Layout, first: usize) -> Self {
        Self { start: start.cast_mut(), step: layout.strides()[2], width: layout.shape()[3], first }
    }

    /// Stages some positions of a head. The result lasts until the buffer is next used.
    fn read(input: &Input<T>, head: Head, range: &Range<usize>, buffer: &mut [T]) -> Self {
        let (elements, layout) = input.read(&positions(head, range), buffer);
        Self::new(elements.as_ptr(), &layout, range.start)
    }

    fn at(&self, position: usize) -> *mut T {
        self.start.wrapping_add((position - self.first) * self.step)
    }

    fn left(&self, range: &Range<usize>) -> Left<T> {
        Left::matrix(self.at(range.start), [range.len(), self.width], [self.step, 1])
    }

    fn right(&self, position: usize) -> Right<T> {
        Right::matrix(self.at(position), [self.step, 1])
    }

    fn target(&self, position: usize, factor: T) -> Target<T> {
        Target::new(self.at(position), self.step, factor)
    }

    /// The row of a position. It dangles where rows are empty.
    fn row(&self, position: usize) -> *mut [T] {
        let start = if self.width == 0 { std::ptr::dangling_mut() } else { self.at(position) };
        std::ptr::slice_from_raw_parts_mut(start, self.width)
    }
}

/// The softmax of the scores that a query has had so far: the largest, and the sum of the
/// exponentials of their distances from it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Softmax {
    largest: f64,
    sum: f64,
}

impl Softmax {
    const EMPTY: Self = Self { largest: f64::NEG_INFINITY, sum: 0.0 };

    /// Takes in more scores, and turns them into their exponentials. It gives what the earlier
    /// ones now add up to.
    #[inline(always)]
    fn add<L: Lanes>(&mut self, l: L, scores: &mut [L::T]) -> f64 {
        let shift = L::T::of(largest(l, scores).get().max(self.largest));
        if shift == -L::T::INFINITY && scores.iter().all(|&score| score == shift) {
            scores.fill(L::T::ZERO);
            return self.sum;
        }
        let [sum] = l.sums(
            scores.len(),
            #[inline(always)]
            |at| {
                let weight = exp_bounded(l, at.load(scores) - shift);
                at.store(scores, weight);
                [weight]
            },
        );
        let earlier =
            if self.sum == 0.0 { 0.0 } else { self.sum * (self.largest - shift.get()).exp() };
        *self = Self { largest: shift.get(), sum: earlier + sum };
        earlier
    }
}

/// What both directions share.
struct Problem<'a, T> {
    gemm: Gemm<T>,
    isa: Isa,
    q: Input<'a, T>,
    k: View<'a>,
    v: View<'a>,
    mask: Option<View<'a>>,
    batch: usize,
    heads: usize,
    /// How many heads k and v have.
    groups: usize,
    queries: usize,
    keys: usize,
    key_width: usize,
    value_width: usize,
    /// How many keys a chunk has.
    chunk: usize,
    /// The distance between rows of scores: an odd number of cache lines.
    pitch: usize,
    causal: bool,
    scale: T,
}

impl<'a, T: Real> Problem<'a, T> {
    fn new(work: &Work<'a>, mask: usize) -> Result<Self> {
        use operands::attention::{K, Q, V};
        let call = work.call;
        let [batch, heads, queries, key_width] = call.input(Q)?.dims()?;
        let [_, groups, keys, value_width] = call.input(V)?.dims()?;
        let Attention { causal, scale, .. } = call.params()?;
        let longest = (BLOCK_LEN / key_width.max(value_width).max(1)).clamp(32, 1024);
        let chunk = keys.div_ceil(keys.div_ceil(longest).max(1)).next_multiple_of(32).min(keys);
        Ok(Self {
            gemm: Gemm::new(work),
            isa: work.isa,
            q: Input::new(work, Q).needs(Needs::Rows),
            k: call.input(K)?.into(),
            v: call.input(V)?.into(),
            mask: call.optional_input(mask).map(View::from),
            batch,
            heads,
            groups,
            queries,
            keys,
            key_width,
            value_width,
            chunk,
            pitch: chunk.next_multiple_of(32) + 16,
            causal,
            scale: T::of(scale.unwrap_or(1.0)),
        })
    }

    /// About how many elements' worth of work one head is.
    fn cost(&self) -> usize {
        let width = self.key_width + self.value_width;
        self.queries.max(4).saturating_mul(self.keys + 1).saturating_mul(width) / 8
    }

    /// The shape of the first `len` queries of a head.
    fn first_queries(&self, len: usize) -> Dims {
        [1, self.heads.min(1), self.queries.min(len)].into()
    }

    /// How many keys of a chunk the query before `end` sees.
    fn seen(&self, end: usize, chunk: &Range<usize>) -> usize {
        let last =
            if self.causal { (end + self.keys).saturating_sub(self.queries) } else { self.keys };
        last.clamp(chunk.start, chunk.end) - chunk.start
    }

    /// How many elements a packed chunk of k or v takes, in either orientation.
    fn packed_len(&self) -> usize {
        let width = self.key_width.max(self.value_width);
        let len =
            self.gemm.packed_len(width, self.chunk).max(self.gemm.packed_len(self.chunk, width));
        if self.queries > FEW_QUERIES { len } else { 0 }
    }

    /// A chunk of one head of k or v as `[positions, width]`, or transposed.
    fn chunk_of(
        &self,
        view: &View,
        (group, chunk): (Head, &Range<usize>),
        transposed: bool,
        memory: &mut [T],
    ) -> Right<T> {
        let View { start, dtype, layout, .. } = view.region(&positions(group, chunk));
        let (mut shape, mut strides) = super::products::matrix(&layout);
        if transposed {
            shape.reverse();
            strides.reverse();
        }
        let matrix = Right::Matrix { start, dtype, strides };
        if self.queries <= FEW_QUERIES {
            return matrix;
        }
        // SAFETY: this is a region of an input.
        unsafe { self.gemm.pack(matrix, shape, memory) }
    }

    /// Sets the first `columns` of a block of scores to `a * b`.
    ///
    /// # Safety
    /// Both are valid, and `a` has a block's rows at most.
    unsafe fn score(
        &self,
        a: Left<T>,
        b: Right<T>,
        columns: usize,
        scores: &mut [T],
        scratch: &mut [T],
    ) {
        let c = Target::new(scores[..BLOCK * self.pitch].as_mut_ptr(), self.pitch, T::ZERO);
        // SAFETY: the caller's promise, and a row of scores has room for a chunk.
        unsafe { self.gemm.serial(&Product { a, b, c, columns }, scratch) };
    }

    /// Scales one query's scores against a chunk and applies its mask, which may pass through
    /// `line`. It clears those of the keys that the query does not see, and gives the others.
    #[inline(always)]
    fn masked<'r, L: Lanes<T = T>>(
        &self,
        l: L,
        ([batch, head], query, chunk): (Head, usize, &Range<usize>),
        row: &'r mut [T],
        line: &mut [T],
    ) -> &'r mut [T] {
        let (seen, hidden) = row.split_at_mut(self.seen(query + 1, chunk));
        hidden.fill(T::ZERO);
        scale(l, seen, self.scale);
        let Some(mask) = self.mask.as_ref().filter(|_| !seen.is_empty()) else { return seen };
        let strides = mask.layout.strides();
        let offset =
            [batch, head, query, chunk.start].into_iter().zip(strides).map(|(i, step)| i * step);
        let start = mask.start.wrapping_add(offset.sum::<usize>() * mask.dtype.size());
        if mask.dtype == DType::Bool {
            for (key, score) in seen.iter_mut().enumerate() {
                // SAFETY: the mask has an element for each head, query and key.
                let is_hidden = unsafe { *start.add(key * strides[3]) == 0 };
                *score = if is_hidden { -T::INFINITY } else { *score };
            }
            return seen;
        }
        // SAFETY: as above.
        unsafe { read_line(self.isa, mask.dtype, (start, strides[3]), &mut line[..seen.len()]) };
        l.each(
            seen.len(),
            #[inline(always)]
            |at| at.store(seen, at.load(seen) + at.load(line)),
        );
        seen
    }
}
