//! Folding any view along any of its axes.
//!
//! The axes go in the order of x's memory, in three groups: the kept ones that come before a
//! reduced one (*outer*), the reduced ones, and the kept ones after them (*inner*). That is cut into
//! blocks of `[outer, len, inner]`, which are read where they lie, or else staged or computed.

mod exact;
mod floats;
mod operands;
mod plan;
mod vectors;

pub use exact::{Extremes, Integer, IntegerSums, Place, Ranked};
pub use floats::{Gradients, Moments, SampledVariance, Sums, Variance};
pub use operands::Elements;

use crate::engine::Source;
use crate::grid::Region;
use crate::simd::{Isa, MOST_LANES, simd};
use crate::staging::{Input, Output};
use crate::threads::{Pool, Scratch, SharedSlice};
use crate::work::Work;
use bytemuck::{Pod, cast_slice_mut};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Element, Layout};
use operands::Operands;
use plan::MOST_RESULTS;
use smallvec::{SmallVec, smallvec};
use std::marker::PhantomData;

/// The most columns that short rows make side by side.
const ABREAST: usize = 256;

/// A part of the operands, which is not empty. Its inner axis is contiguous.
pub struct InputBlock<'a, T> {
    pub x: &'a [T],
    /// In x's layout, or x itself where there is no dy.
    pub dy: &'a [T],
    /// `[outer, len, inner]`.
    pub shape: [usize; 3],
    /// The strides of the first two of those.
    pub strides: [usize; 2],
    /// Where it starts along the reduced axes.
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

    /// How many of its rows to take as one, so that few columns fill the vectors.
    #[inline(always)]
    fn abreast(&self) -> usize {
        let [_, len, inner] = self.shape;
        // Each of those columns has totals to merge, so a short block takes just enough of them.
        let enough = (len / 32).max((len / 8).min(2 * MOST_LANES / inner));
        match (ABREAST / inner).min(enough) {
            _ if self.strides[1] != inner || 2 * inner >= ABREAST => 1,
            many @ MOST_LANES.. => many / MOST_LANES * MOST_LANES,
            few => 1 << few.max(1).ilog2(),
        }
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
    set: impl Fn(&mut Y, F::Total) + Sync + Copy,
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
    // Many short rows are quicker as columns.
    if shape[0] > 64 && shape[1] * shape[2] < MOST_LANES {
        return None;
    }
    let (x, strides) = (x.in_place(), [shape[1] * shape[2], shape[2]]);
    Some(InputBlock { x, dy: x, shape, strides, first_item: 0, first_result: 0 })
}

/// A reduction of elements of `T` with totals of `A`, and all the memory that it needs.
pub struct Reduction<'a, T, A> {
    pool: &'a Pool,
    isa: Isa,
    operands: Operands<'a>,
    /// Where tasks share regions, each one's totals of its first region and of its last.
    partials: &'a mut [A],
    scratch: Scratch<'a, u8>,
    element: PhantomData<T>,
}

impl<'a, T: Element + Pod, A: Pod + Send + Sync> Reduction<'a, T, A> {
    /// `results` has x's rank, with length 1 on the axes that are reduced. dy has x's shape, or is
    /// absent.
    pub fn new(work: &'a Work, inputs: [Input<'a, T>; 2], results: &Layout) -> Result<Self> {
        let sources = inputs.iter().filter_map(Input::view).map(|&view| Source::Memory(view));
        let elements = Elements { sources: sources.collect(), formula: None };
        let shape = *elements.sources[0].layout().shape();
        Self::of(work, elements, &shape, results)
    }

    /// The same for any elements of this shape.
    pub fn of(
        work: &'a Work,
        elements: Elements<'a>,
        shape: &Dims,
        results: &Layout,
    ) -> Result<Self> {
        let Work { pool, isa, .. } = *work;
        let operands = Operands::new((pool, isa), elements, (shape, T::DTYPE), results);
        let plan = &operands.plan;
        let partials = work.buffer(if plan.shares { 2 * plan.tasks * plan.width() } else { 0 })?;
        let scratch = work.scratch(plan.tasks, Self::totals_bytes(&operands) + operands.bytes())?;
        Ok(Self { pool, isa, operands, partials, scratch, element: PhantomData })
    }

    fn totals_bytes(operands: &Operands) -> usize {
        (operands.plan.width() * size_of::<A>()).next_multiple_of(64)
    }

    /// Calls `finish` with each region of the merged results' layout, and its totals.
    fn run(&mut self, fold: &dyn Fold<T, Total = A>, finish: &(dyn Fn(&Region, &[A]) + Sync)) {
        let Self { pool, isa, ref operands, ref mut partials, ref mut scratch, .. } = *self;
        let (plan, width) = (&operands.plan, operands.plan.width());
        let split = pool.split_into(plan.tasks, plan.tasks);
        split.with_partials_and_scratch(partials, scratch, |task, partials, memory| {
            let (totals, buffers) = memory.split_at_mut(Self::totals_bytes(operands));
            for (index, mut items) in plan.pieces(task.start) {
                let region = plan.regions.get(index);
                let totals = cast_slice_mut(&mut totals[..region.len() * size_of::<A>()]);
                let (is_whole, is_opening) = (plan.is_whole(&items), items.start == 0);
                totals.fill(fold.empty());
                while !items.is_empty() {
                    let (block, count) = plan.block(region, &items);
                    fold.add(isa, &operands.read(&block, items.start, buffers), totals);
                    items.start += count;
                }
                match is_whole {
                    true => finish(&region, totals),
                    false => partials[usize::from(is_opening) * width..][..totals.len()]
                        .copy_from_slice(totals),
                }
            }
        });
        if !plan.shares {
            return;
        }
        // A shared region is finished for the task that has its first items.
        let partials = SharedSlice::new(partials);
        pool.split(plan.tasks, width).ranges(|tasks| {
            for task in tasks {
                let (index, taken) = plan.start(task + 1);
                if taken == 0 || plan.start(task) > (index, 0) {
                    continue;
                }
                let region = plan.regions.get(index);
                // SAFETY: each of the partials belongs to one region, which one task finishes.
                let partial =
                    |number: usize| unsafe { partials.part(number * width, region.len()) };
                let totals = partial(2 * task + 1);
                for later in
                    (task + 1..plan.tasks).take_while(|&later| plan.start(later).0 == index)
                {
                    fold.merge_all(totals, partial(2 * later));
                }
                finish(&region, totals);
            }
        });
    }

    /// Runs it, and calls `set` with each element of y and its total. y has the results' layout.
    pub fn store<Y: Element + Pod>(
        mut self,
        fold: &dyn Fold<T, Total = A>,
        y: Output<Y>,
        set: impl Fn(&mut Y, A) + Sync + Copy,
    ) {
        let (y, isa) = (y.through(|_| self.operands.results), self.isa);
        let is_staged = y.buffer_len(&self.operands.plan.regions.step) > 0;
        self.run(fold, &|region, totals| {
            let mut buffer = is_staged.then(|| [Y::default(); MOST_RESULTS]);
            let (buffer, pool) = (buffer.as_mut().map_or(&mut [][..], |all| all), Pool::new(1));
            // SAFETY: y is ours, and each region is finished once.
            let mut opened = unsafe { y.open(&pool, region, buffer) };
            let pairs = opened.elements().iter_mut().zip(totals);
            simd!(isa, f32, |l| {
                // A copy, or else each store would have the loop read it again.
                let set = set;
                for (y, &total) in pairs {
                    set(y, total);
                }
            });
            opened.close();
        });
    }

    /// Runs it into `totals`, where the results' layout is gapless along a single axis.
    pub fn collect(mut self, fold: &dyn Fold<T, Total = A>, totals: &mut [A]) {
        let (results, totals) = (self.operands.results, SharedSlice::new(totals));
        self.run(fold, &|region, found| {
            // SAFETY: each region is finished once, and is a range of that axis.
            unsafe { totals.part(region.offset(results.strides()), found.len()) }
                .copy_from_slice(found);
        });
    }
}
