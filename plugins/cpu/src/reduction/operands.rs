//! The operands of a reduction, with their axes grouped, read a block at a time.

use super::InputBlock;
use super::plan::Plan;
use crate::engine::{Formula, Source, convert};
use crate::grid::Region;
use crate::simd::{Isa, MOST_LANES};
use crate::threads::Pool;
use crate::view::{View, in_order, row_major};
use bytemuck::Pod;
use nn_plugin_api::{DType, Dims, Element, Layout};
use smallvec::SmallVec;
use std::ops::Range;

/// The fewest elements of a row, and of a few columns, that are worth summing by themselves.
const SHORTEST_ROW: usize = 24;
const SMALLEST_BLOCK: usize = 192;
/// A block and a contiguous run of this many elements repay their set-up without being staged.
const LONG_BLOCK: usize = 2048;
const LONG_RUN: usize = 128;

/// What is folded.
pub struct Elements<'a> {
    /// x and perhaps dy, or else a formula's inputs.
    pub sources: SmallVec<[Source<'a>; 2]>,
    pub formula: Option<Formula>,
}

pub struct Operands<'a> {
    isa: Isa,
    dtype: DType,
    elements: Elements<'a>,
    /// With length 1 on the axes that are reduced.
    pub results: Layout,
    pub plan: Plan,
    in_place: bool,
}

/// The axes in the order of x's memory, with the reduced ones together. Where few elements would lie
/// between one result and the next, all the results go last, so that vectors run along them.
fn grouped_order(x: &Layout, results: &Layout) -> Dims {
    let shape = x.shape();
    let is_reduced = |axis: &usize| results.shape()[*axis] != shape[*axis];
    let mut order = x.stride_order();
    let end = order.iter().rposition(is_reduced).map_or(0, |last| last + 1);
    let inner: usize = order[end..].iter().map(|&axis| shape[axis]).product();
    let (items, outer) = (x.len() / results.len(), results.len() / inner);
    let shortest = if inner == 1 { SHORTEST_ROW } else { SMALLEST_BLOCK };
    let goes_first = inner < MOST_LANES && items * inner < shortest && outer >= MOST_LANES;
    order[..end].sort_by_key(|axis| is_reduced(axis) != goes_first);
    order
}

/// Whether blocks with one axis in each group are long enough to be read where they lie.
fn has_long_runs(layout: &Layout, reduced: &Range<usize>) -> bool {
    let (shape, rank) = (layout.shape(), layout.rank());
    let groups = [0..reduced.start, reduced.clone(), reduced.end..rank];
    let [outer, len, inner] = groups.map(|axes| shape[axes].last().copied().unwrap_or(1));
    let is_long = outer * len * inner >= layout.len().min(LONG_BLOCK);
    let has_long_lines = match (reduced.len(), rank - reduced.end) {
        (2.., 0) => len >= LONG_RUN,
        (_, 0) => true,
        (_, 1) if layout.strides()[rank.saturating_sub(2)] == inner => {
            len * inner >= LONG_RUN || reduced.len() < 2
        }
        _ => inner >= MOST_LANES,
    };
    layout.strides().last() == Some(&1) && is_long && has_long_lines
}

impl<'a> Operands<'a> {
    /// The elements have `shape`, and are read as `dtype`. `results` has that rank, with length 1 on
    /// the axes that are reduced.
    pub fn new(
        (pool, isa): (&Pool, Isa),
        mut elements: Elements<'a>,
        (shape, dtype): (&Dims, DType),
        results: &Layout,
    ) -> Self {
        let Elements { sources, formula } = &mut elements;
        let stored = sources.iter().rev().filter(|source| matches!(source, Source::Memory(_)));
        let largest = stored.map(Source::layout).max_by_key(|layout| layout.span());
        let order = grouped_order(&largest.copied().unwrap_or_else(|| row_major(shape)), results);

        // Results repeat along the reduced axes, which keeps those from merging with the others.
        let repeated = results.broadcast(shape).expect("the host checked the shapes");
        let layouts = sources.iter().map(Source::layout).chain([&repeated]);
        let mut layouts: SmallVec<[Layout; 3]> = layouts.map(|own| in_order(own, &order)).collect();
        Layout::merge_axes(&mut layouts);
        sources.iter_mut().zip(&layouts).for_each(|(source, &own)| *source = source.with(own));
        let (shape, strides) = (*layouts[0].shape(), layouts[sources.len()].strides());
        let first = strides.iter().position(|&stride| stride == 0).unwrap_or(0);
        let end = strides.iter().rposition(|&stride| stride == 0).map_or(0, |axis| axis + 1);

        let is_alike =
            |own: &Source| own.dtype() == dtype && own.layout().same_elements(&layouts[0]);
        let in_place = formula.is_none()
            && sources.iter().all(is_alike)
            && has_long_runs(&layouts[0], &(first..end));
        let cost = formula.as_ref().map_or(sources.len(), Formula::cost);
        let plan = Plan::new(pool, shape, first..end, cost, in_place);
        let results = Layout::new(&plan.regions.shape, strides, 0).unwrap_or_default();
        Self { isa, dtype, elements, results, plan, in_place }
    }

    fn buffer_bytes(&self) -> usize {
        (self.plan.block_len() * self.dtype.size()).next_multiple_of(64)
    }

    /// The memory that [`read`](Self::read) needs.
    pub fn bytes(&self) -> usize {
        match &self.elements.formula {
            Some(formula) => self.buffer_bytes() + formula.bytes(),
            None if self.in_place => 0,
            None => self.buffer_bytes() * self.elements.sources.len(),
        }
    }

    /// A block of x and of dy, where they lie or else in `memory`, which is aligned.
    fn views<'b>(&'b self, block: &Region, memory: &'b mut [u8]) -> [View<'b>; 2] {
        let Elements { sources, formula } = &self.elements;
        let (layout, bytes) = (row_major(&block.shape), self.buffer_bytes());
        if let Some(formula) = formula {
            let (buffer, rest) = memory.split_at_mut(bytes);
            // SAFETY: the memory is borrowed mutably, and nothing writes the call's inputs.
            unsafe {
                let x = View::of_bytes(buffer, self.dtype, layout);
                formula.compute(sources.iter().map(|source| source.region(block)), x, rest);
                return [x; 2];
            }
        }
        let mut buffers = memory.chunks_mut(bytes);
        let mut views = sources.iter().map(|source| {
            let Source::Memory(own) = source.region(block) else { unreachable!("it is stored") };
            if self.in_place {
                return own;
            }
            let buffer = buffers.next().expect("the memory has a buffer for each");
            // SAFETY: as above.
            unsafe {
                let staged = View::of_bytes(buffer, self.dtype, layout);
                convert(&Pool::new(1), self.isa, own, staged, 0.0);
                staged
            }
        });
        let x = views.next().expect("a reduction has an input");
        [x, views.next().unwrap_or(x)]
    }

    /// A block that starts with this item.
    #[inline]
    pub fn read<'b, T: Element + Pod>(
        &'b self,
        block: &Region,
        first_item: usize,
        memory: &'b mut [u8],
    ) -> InputBlock<'b, T> {
        let views = self.views(block, memory);
        let Range { start, end } = self.plan.reduced;
        let groups = [0..start, start..end, end..block.shape.len()];
        let stride = |end: usize| views[0].layout.strides()[..end].last().copied().unwrap_or(0);
        // SAFETY: they are inputs, or lie in the borrowed memory.
        let [x, dy] = views.map(|view| unsafe { &*view.elements() });
        InputBlock {
            x,
            dy,
            shape: groups.map(|axes| block.shape[axes].iter().product()),
            strides: [stride(start), stride(end)],
            first_item,
            first_result: block.offset(self.results.strides()),
        }
    }
}
