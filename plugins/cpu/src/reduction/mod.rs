//! Folding any view along any of its axes.
//!
//! The axes go in the order of x's memory, in three groups: the kept ones that come before a
//! reduced one (*outer*), the reduced ones, and the kept ones after them (*inner*). That is cut into
//! blocks of `[outer, len, inner]`, which are read where they lie or else staged. A task takes some
//! results through all their blocks. Where there are few results, tasks share their blocks too.

mod exact;
mod floats;
mod vectors;

pub use exact::{Integers, Place};
pub use floats::{Extremes, Gradients, Moments, SampledVariance, Sums, Variance};

use crate::grid::{Grid, Region};
use crate::simd::Isa;
use crate::staging::{BLOCK_LEN, Input, Needs, Output};
use crate::threads::{Pool, Scratch, share};
use crate::view::in_order;
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Element, Layout};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// The most results that a block adds to.
const MOST_RESULTS: usize = 1024;
/// A contiguous run of this many elements is a block of its own, so that it needs no staging.
const LONG_RUN: usize = 2048;

/// A part of the operands, which is not empty. Its inner axis is contiguous.
pub struct InputBlock<'a, T> {
    pub x: &'a [T],
    /// In x's layout, or x itself where there is no dy.
    pub dy: &'a [T],
    /// `[outer, len, inner]`.
    pub shape: [usize; 3],
    /// The strides of the first two of those.
    pub strides: [usize; 2],
    /// Where it starts along the reduced axis, if there is only one.
    pub first_item: usize,
    /// Where its first result is in the results' layout.
    pub first_result: usize,
}

impl<T> InputBlock<'_, T> {
    /// Whether each result has a contiguous row. A lone column at the edge of wider ones has not.
    #[inline(always)]
    pub fn has_rows(&self) -> bool {
        self.shape[2] == 1 && (self.shape[1] == 1 || self.strides[1] == 1)
    }
}

/// What is kept for each result, and how elements go into it.
pub trait Fold<T>: Sync {
    type Total: Pod + Send + Sync;

    fn empty(&self) -> Self::Total;
    /// Takes a block into its totals, which are `[outer, inner]`.
    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [Self::Total]);
    fn merge(&self, earlier: Self::Total, later: Self::Total) -> Self::Total;

    fn merge_all(&self, totals: &mut [Self::Total], later: &[Self::Total]) {
        totals.iter_mut().zip(later).for_each(|(total, &later)| *total = self.merge(*total, later));
    }
}

/// Folds x, and calls `set` with each element of y and its total. `results` is y's layout in x's
/// rank, with length 1 on the axes that are reduced. It takes its memory before it writes.
#[inline]
pub fn reduce_into<'a, T: Element + Pod, F: Fold<T>, Y: Element + Pod>(
    work: &Work<'a>,
    (x, fold): (Input<T>, &F),
    (y, results): (Output<'a, Y>, &Layout),
    set: impl Fn(&mut Y, F::Total) + Sync,
) -> Result<()> {
    let Some(block) = single_block(work.pool, &x, results).filter(|_| y.is_ready()) else {
        Reduction::new(work, [x, Input::absent(work)], results)?.store(fold, y, set);
        return Ok(());
    };
    let mut totals: SmallVec<[F::Total; 16]> = smallvec![fold.empty(); results.len()];
    fold.add(work.isa, &block, &mut totals);
    y.whole(work)?.iter_mut().zip(totals).for_each(|(y, total)| set(y, total));
    Ok(())
}

/// All of x as one block, if it is small and row-major, and its reduced axes are neighbours. Such a
/// call would otherwise spend most of its time on its plan.
#[inline]
fn single_block<'a, T: Element + Pod>(
    pool: &Pool,
    x: &Input<'a, T>,
    results: &Layout,
) -> Option<InputBlock<'a, T>> {
    let layout = &x.view()?.layout;
    if !((1..=2 * pool.grain()).contains(&layout.len())
        && results.len() <= MOST_RESULTS
        && x.is_ready())
    {
        return None;
    }
    let mut shape = [1; 3];
    for (&len, &kept) in layout.shape().iter().zip(results.shape().iter()) {
        match (len == kept, shape) {
            (true, [_, 1, _]) => shape[0] *= len,
            (true, _) => shape[2] *= len,
            (false, [_, _, 1]) => shape[1] *= len,
            (false, _) => return None,
        }
    }
    let (x, strides) = (x.in_place(), [shape[1] * shape[2], shape[2]]);
    Some(InputBlock { x, dy: x, shape, strides, first_item: 0, first_result: 0 })
}

/// A reduction with totals of `A`, and all the memory that it needs.
pub struct Reduction<'a, T, A> {
    pool: &'a Pool,
    blocks: Blocking<'a, T>,
    /// Into how many parts each result's blocks are divided, and how many tasks there are to be.
    parts: usize,
    tasks: usize,
    /// By region of results and part, where there are several parts.
    partials: &'a mut [A],
    scratch: Scratch<'a, u8>,
}

/// The operands with their axes grouped and merged, and how they are cut.
struct Blocking<'a, T> {
    isa: Isa,
    x: Input<'a, T>,
    dy: Input<'a, T>,
    results: Layout,
    /// The axes that are reduced.
    reduced: Range<usize>,
    /// A block is a region of each. The first has length 1 on the reduced axes, and the second on
    /// the others.
    kept: Grid,
    items: Grid,
    buffer_lens: [usize; 2],
}

impl<'a, T: Element + Pod> Blocking<'a, T> {
    /// Blocks of at most `most` elements.
    fn new(work: &Work, x: Input<'a, T>, dy: Input<'a, T>, results: &Layout, most: usize) -> Self {
        let view = *x.view().expect("a reduction has an input");
        let shape = view.layout.shape();
        let is_reduced = |axis: &usize| results.shape()[*axis] != shape[*axis];
        let mut order = view.layout.stride_order();
        let inner = order.iter().rposition(is_reduced).map_or(0, |last| last + 1);
        order[..inner].sort_by_key(is_reduced);

        // Results repeat along the reduced axes, which keeps those from merging with the others.
        let repeated = results.broadcast(shape).expect("the host checked the shapes");
        let layouts = [&view.layout, dy.view().map_or(&view.layout, |dy| &dy.layout), &repeated];
        let mut layouts = layouts.map(|layout| in_order(layout, &order));
        Layout::merge_axes(&mut layouts);
        let [layout, dy_layout, repeated] = layouts;
        let (shape, rank) = (*layout.shape(), layout.rank());
        let first = repeated.strides().iter().position(|&stride| stride == 0).unwrap_or(0);
        let end = repeated.strides().iter().rposition(|&stride| stride == 0).map_or(0, |a| a + 1);

        let has_runs = view.dtype == T::DTYPE && layout.strides().last() == Some(&1);
        let mut step = shape;
        let mut cut = |axes: Range<usize>, most: usize| {
            let group = Grid::at_most(Dims::new(&shape[axes.clone()]).unwrap_or_default(), most);
            step[axes].copy_from_slice(&group.step);
            group.step.iter().product::<usize>().max(1)
        };
        let inner = cut(end..rank, MOST_RESULTS);
        let run = shape[first..end].last().filter(|&len| has_runs && len * inner >= LONG_RUN);
        let len = cut(first..end, (most / inner).min(run.copied().unwrap_or(usize::MAX)));
        cut(0..first, (most / (len * inner)).min(MOST_RESULTS / inner));

        let (mut kept, mut items) = (Grid { shape, step }, Grid { shape, step });
        for axis in 0..rank {
            let other = if (first..end).contains(&axis) { &mut kept } else { &mut items };
            (other.shape[axis], other.step[axis]) = (1, 1);
        }
        let mut blocks = Self {
            isa: work.isa,
            x: x.through(|_| layout),
            dy: dy.through(|_| dy_layout),
            results: Layout::new(&kept.shape, repeated.strides(), 0).unwrap_or_default(),
            reduced: first..end,
            kept,
            items,
            buffer_lens: [0; 2],
        };
        let largest = Region::first(step).of(&layout);
        if has_runs && dy.view().is_none() && blocks.grouped(&largest).is_some() {
            blocks.x = blocks.x.needs(Needs::AnyStrides);
        } else {
            blocks.buffer_lens = [blocks.x.buffer_len(&step), blocks.dy.buffer_len(&step)];
        }
        blocks
    }

    /// A block's layout as `[outer, len, inner]`, if strides can express that.
    fn grouped(&self, layout: &Layout) -> Option<Layout> {
        let groups = [0..self.reduced.start, self.reduced.clone(), self.reduced.end..layout.rank()];
        layout.reshape(&groups.map(|axes| layout.shape()[axes].iter().product()))
    }

    /// Sets the totals of a region of results from some of their blocks.
    fn fold<A: Pod + Send + Sync>(
        &self,
        fold: &dyn Fold<T, Total = A>,
        results: &Region,
        blocks: Range<usize>,
        totals: &mut [A],
        buffers: &mut [T],
    ) {
        totals.fill(fold.empty());
        let (x_buffer, dy_buffer) = buffers.split_at_mut(self.buffer_lens[0]);
        let first_result = results.of(&self.results).offset();
        for items in blocks.map(|index| self.items.get(index)).filter(|items| items.len() > 0) {
            let (mut region, axes) = (*results, self.reduced.clone());
            region.start[axes.clone()].copy_from_slice(&items.start[axes.clone()]);
            region.shape[axes.clone()].copy_from_slice(&items.shape[axes]);
            let (x, layout) = self.x.read(&region, x_buffer);
            let dy = if self.dy.view().is_some() { self.dy.read(&region, dy_buffer).0 } else { x };
            let layout = self.grouped(&layout).expect("no block is larger than the first");
            let block = InputBlock {
                x,
                dy,
                shape: std::array::from_fn(|axis| layout.shape()[axis]),
                strides: std::array::from_fn(|axis| layout.strides()[axis]),
                first_item: items.start.iter().sum(),
                first_result,
            };
            fold.add(self.isa, &block, totals);
        }
    }
}

impl<'a, T: Element + Pod, A: Pod + Send + Sync> Reduction<'a, T, A> {
    /// `results` has x's rank, with length 1 on the axes that are reduced. dy has x's shape, or is
    /// absent.
    pub fn new(work: &'a Work, [x, dy]: [Input<'a, T>; 2], results: &Layout) -> Result<Self> {
        let len = x.view().map_or(0, |view| view.layout.len()).max(results.len());
        let split = work.pool.split(len, 1 + usize::from(dy.view().is_some()));
        // One thread merges the parts of a single wide block of results, so there are few of them.
        let is_wide = (MOST_RESULTS / 4..=MOST_RESULTS).contains(&results.len());
        let tasks = if is_wide { split.workers() } else { split.parts }.max(1);
        let mut blocks = Blocking::new(work, x, dy, results, len / tasks);
        if blocks.buffer_lens.iter().any(|&len| len > BLOCK_LEN) {
            blocks = Blocking::new(work, x, dy, results, BLOCK_LEN);
        }
        let parts = tasks.div_ceil(blocks.kept.len()).min(blocks.items.len());
        let each: usize = blocks.kept.step.iter().product();
        let partials = work.buffer(if parts > 1 { blocks.kept.len() * parts * each } else { 0 })?;
        let bytes = (each * size_of::<A>()).next_multiple_of(64)
            + blocks.buffer_lens.iter().sum::<usize>() * size_of::<T>();
        let scratch =
            work.scratch(if parts > 1 { blocks.kept.len() * parts } else { tasks }, bytes)?;
        Ok(Self { pool: work.pool, blocks, parts, tasks, partials, scratch })
    }

    /// Calls `finish` with each region of the merged results' layout, and its totals.
    fn run(&mut self, fold: &dyn Fold<T, Total = A>, finish: &(dyn Fn(&Region, &[A]) + Sync)) {
        let Self { pool, ref blocks, parts, tasks, ref mut partials, ref mut scratch } = *self;
        let Blocking { kept, items, .. } = blocks;
        let each: usize = kept.step.iter().product();
        let totals_bytes = (each * size_of::<A>()).next_multiple_of(64);
        if parts > 1 {
            let count = kept.len() * parts;
            let split = pool.split_into(count, count);
            split.with_partials_and_scratch(partials, scratch, |task, totals, memory| {
                let region = kept.get(task.start / parts);
                let own = share(items.len(), parts, task.start % parts);
                let buffers = bytemuck::cast_slice_mut(&mut memory[totals_bytes..]);
                blocks.fold(fold, &region, own, &mut totals[..region.len()], buffers);
            });
        }
        let partials = &**partials;
        pool.split_into(kept.len(), tasks).ranges_with_scratch(scratch, |regions, memory| {
            let (totals, buffers) = memory.split_at_mut(totals_bytes);
            for (index, region) in regions.map(|index| (index, kept.get(index))) {
                let totals: &mut [A] =
                    bytemuck::cast_slice_mut(&mut totals[..region.len() * size_of::<A>()]);
                if parts == 1 {
                    let buffers = bytemuck::cast_slice_mut(buffers);
                    blocks.fold(fold, &region, 0..items.len(), totals, buffers);
                } else {
                    let first = &partials[index * parts * each..];
                    totals.copy_from_slice(&first[..totals.len()]);
                    for later in first.chunks(each).take(parts).skip(1) {
                        fold.merge_all(totals, later);
                    }
                }
                finish(&region, totals);
            }
        });
    }

    /// Runs it, and calls `set` with each element of y and its total. y has the results' layout.
    fn store<Y: Element + Pod>(
        mut self,
        fold: &dyn Fold<T, Total = A>,
        y: Output<Y>,
        set: impl Fn(&mut Y, A) + Sync,
    ) {
        let y = y.through(|_| self.blocks.results);
        let is_staged = y.buffer_len(&self.blocks.kept.step) > 0;
        self.run(fold, &|region, totals| {
            let mut buffer = is_staged.then(|| [Y::default(); MOST_RESULTS]);
            let (buffer, pool) = (buffer.as_mut().map_or(&mut [][..], |all| all), Pool::new(1));
            // SAFETY: y is ours, and each region is finished once.
            let mut opened = unsafe { y.open(&pool, region, buffer) };
            opened.elements().iter_mut().zip(totals).for_each(|(y, &total)| set(y, total));
            opened.close();
        });
    }

    /// Runs it into `totals`, where the results' layout is gapless along a single axis.
    pub fn collect(mut self, fold: &dyn Fold<T, Total = A>, totals: &mut [A]) {
        let (results, totals) = (self.blocks.results, std::sync::Mutex::new(totals));
        self.run(fold, &|region, found| {
            let mut totals = totals.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            totals[region.of(&results).offset()..][..found.len()].copy_from_slice(found);
        });
    }
}
