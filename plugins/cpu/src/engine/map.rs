//! Running a recipe over all the elements of its operands.

use super::recipe::{Machine, SLOT};
use super::walk::{Place, Walk};
use super::{Recipe, Source, Value, steps};
use crate::grid::Grid;
use crate::simd::{Isa, LINE, prefetch};
use crate::threads::{Pool, Split};
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use smallvec::{SmallVec, smallvec};
use std::mem::MaybeUninit;
use std::ops::Range;

/// Stores each value in its output, as `factor * old + value` in the output's dtype. The recipe's
/// inputs are `sources`, and all operands have one shape.
///
/// # Safety
/// The outputs are writable and apart from each other. Each is apart from every source, or is the
/// same view. Nothing else writes any operand, or reads an output, meanwhile. The recipe's inputs
/// have the sources' dtypes.
pub unsafe fn map(
    work: &Work,
    recipe: Recipe,
    sources: &[Source],
    outputs: &[(Value, View, f64)],
) -> Result<()> {
    let (map, operands) = Map::new(work.isa, recipe, sources, outputs);
    if map.bytes <= size_of::<StackBlocks>() {
        // SAFETY: the caller's promise.
        unsafe { map.run_on_stack(work.pool, &operands) };
        return Ok(());
    }
    let (walk, grid) = map.walk(&operands);
    let split = map.split(work.pool, &grid);
    let mut scratch = work.scratch::<u8>(split.workers(), map.bytes)?;
    // SAFETY: the caller's promise, and the parts are disjoint.
    split.ranges_with_scratch(&mut scratch, |blocks, memory| unsafe {
        map.run(&walk, &grid, blocks, memory.as_mut_ptr());
    });
    Ok(())
}

/// [`map`] for a conversion, or another recipe whose blocks fit the stack. It cannot fail.
///
/// # Safety
/// As for that function.
pub unsafe fn map_on_stack(
    pool: &Pool,
    isa: Isa,
    recipe: Recipe,
    source: Source,
    output: (Value, View, f64),
) {
    let (map, operands) = Map::new(isa, recipe, &[source], &[output]);
    // SAFETY: the caller's promise.
    unsafe { map.run_on_stack(pool, &operands) }
}

/// One value of a recipe, for a kernel to compute a region at a time where it would read an input.
pub struct Formula(Map);

impl Formula {
    /// The recipe has this many inputs.
    pub fn new(isa: Isa, mut recipe: Recipe, inputs: usize, value: Value) -> Self {
        recipe.result(value);
        recipe.redirect(0, |_| false);
        let is_read = recipe.prune(inputs + 1);
        Self(Map::of(isa, recipe, is_read, inputs))
    }

    /// The memory that [`compute`](Self::compute) needs.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// About how many elements are read and written for each that it gives.
    pub fn cost(&self) -> usize {
        self.0.cost()
    }

    /// Sets `to`, which has the value's dtype, on this thread. `memory` is aligned to 8 bytes.
    ///
    /// # Safety
    /// As for [`map`], and `to` is apart from the sources.
    pub unsafe fn compute<'a>(
        &self,
        sources: impl Iterator<Item = Source<'a>>,
        to: View<'a>,
        memory: &mut [u8],
    ) {
        let operands: Operands = sources.chain([Source::Memory(to)]).collect();
        assert!(operands.len() == self.0.is_read.len() && memory.len() >= self.bytes());
        let (walk, grid) = self.0.walk(&operands);
        // SAFETY: the caller's promise.
        unsafe { self.0.run(&walk, &grid, 0..grid.len(), memory.as_mut_ptr()) }
    }
}

/// Operands with fewer elements are likely to be in a near cache, where prefetching only costs time.
const PREFETCHED: usize = 1 << 20;

/// Room for the blocks of a short recipe.
#[repr(align(64))]
struct StackBlocks([MaybeUninit<u8>; 9 * SLOT]);

/// The sources, and then the outputs.
type Operands<'a> = SmallVec<[Source<'a>; 4]>;

/// A recipe whose results are its outputs' new values.
struct Map {
    isa: Isa,
    recipe: Recipe,
    is_read: SmallVec<[bool; 8]>,
    first_output: usize,
    /// The memory that a thread needs: the recipe's slots, and then one for each operand.
    bytes: usize,
}

/// An operand's current block.
#[derive(Clone, Copy)]
struct Cursor {
    place: Place,
    /// Where the recipe reads it.
    values: *const u8,
    /// The offset and the length of the block that the operand's slot holds.
    held: (usize, usize),
}

/// What follows an operand's block. Memory would idle while a recipe's steps work in the cache, so each
/// asks for a share of it.
struct Ahead {
    next: *const u8,
    lines: usize,
}

impl Ahead {
    fn ask(&mut self) {
        for _ in 0..self.lines {
            prefetch(self.next);
            self.next = self.next.wrapping_add(LINE);
        }
    }
}

impl Map {
    #[inline]
    fn new<'a>(
        isa: Isa,
        mut recipe: Recipe,
        sources: &[Source<'a>],
        outputs: &[(Value, View<'a>, f64)],
    ) -> (Self, Operands<'a>) {
        let mut operands: Operands = sources.into();
        let mut is_read: SmallVec<[bool; 8]> = smallvec![true; sources.len()];
        for &(mut value, view, factor) in outputs {
            if factor != 0.0 {
                let old = recipe.input(operands.len(), view.dtype);
                let args =
                    [old, recipe.constant(factor.into(), old.dtype), recipe.cast(value, old.dtype)];
                value = recipe.step(steps::multiply_add(old.dtype), old.dtype, &args);
            }
            let value = recipe.cast(value, view.dtype);
            recipe.result(value);
            operands.push(Source::Memory(view));
            is_read.push(factor != 0.0);
        }
        for (result, (_, output, _)) in outputs.iter().enumerate() {
            let is_output = |input| matches!(operands[input], Source::Memory(view) if view.start == output.start);
            recipe.redirect(result, is_output);
        }
        (Self::of(isa, recipe, is_read, sources.len()), operands)
    }

    #[inline]
    fn of(isa: Isa, mut recipe: Recipe, is_read: SmallVec<[bool; 8]>, first_output: usize) -> Self {
        let bytes = recipe.assign_slots() + is_read.len() * SLOT;
        Self { isa, recipe, is_read, first_output, bytes }
    }

    fn cost(&self) -> usize {
        (2 * self.is_read.len()).max(self.recipe.len())
    }

    fn split<'p>(&self, pool: &'p Pool, grid: &Grid) -> Split<'p> {
        let (blocks, len) = (grid.len(), grid.shape.iter().product());
        let parts = pool.split(len, self.cost()).parts;
        // Each task sets up a machine, so a thread gets a second one only if they are long.
        pool.split_into(blocks, parts.min(pool.threads() * (blocks / pool.threads() / 16).max(1)))
    }

    #[inline]
    fn walk<'a>(&self, operands: &'a [Source]) -> (Walk<'a>, Grid) {
        let order = operands[self.first_output].layout().stride_order();
        let walk = Walk::new(self.isa, operands, &order);
        let widest = operands.iter().map(|operand| operand.dtype().size()).max().unwrap_or(1);
        let grid = walk.blocks(self.recipe.block_len(widest));
        (walk, grid)
    }

    /// # Safety
    /// As for [`map`].
    unsafe fn run_on_stack(&self, pool: &Pool, operands: &[Source]) {
        assert!(self.bytes <= size_of::<StackBlocks>(), "the recipe is too long for the stack");
        let (walk, grid) = self.walk(operands);
        self.split(pool, &grid).ranges(|blocks| {
            let mut memory = StackBlocks([MaybeUninit::uninit(); _]);
            // SAFETY: the caller's promise, the parts are disjoint, and the memory is enough.
            unsafe { self.run(&walk, &grid, blocks, memory.0.as_mut_ptr().cast()) };
        });
    }

    /// # Safety
    /// As for [`map`]. Nothing else computes these blocks, or uses the `bytes` at `memory`.
    unsafe fn run(&self, walk: &Walk, grid: &Grid, blocks: Range<usize>, mut memory: *mut u8) {
        let Self { ref is_read, first_output, .. } = *self;
        let (mut block, most) = (grid.get(blocks.start), grid.step.iter().product());
        if most == 0 {
            return;
        }
        // Unlike tiles, runs that start at one place differ only in how far they go. So a broadcast
        // operand is gathered once for all the blocks that repeat it.
        let has_runs = walk.across().is_none();
        let place = Place { offset: 0, address: None };
        let mut cursors: SmallVec<[Cursor; 8]> =
            smallvec![Cursor { place, values: std::ptr::null(), held: (0, 0) }; is_read.len()];
        let (cursors, is_read) = (&mut cursors[..], &is_read[..]);
        let prefetching_steps = (grid.len() * most >= PREFETCHED)
            .then(|| self.recipe.steps())
            .filter(|&steps| steps > 1);
        let mut ahead = SmallVec::<[Ahead; 8]>::new();
        // SAFETY: the caller's promise. Each operand has a slot after the machine's.
        unsafe {
            let mut machine = Machine::new(self.isa, &self.recipe, &mut memory, most);
            for _ in blocks {
                let len = block.len();
                ahead.clear();
                for (operand, cursor) in cursors.iter_mut().enumerate() {
                    let (place, slot) = (walk.locate(operand, &block), memory.add(operand * SLOT));
                    if let (Some(steps), Some(address)) = (prefetching_steps, place.address)
                        && cursor.place.offset != place.offset
                    {
                        let bytes = len * walk.dtype(operand).size();
                        let lines = bytes.div_ceil(LINE * steps);
                        ahead.push(Ahead { next: address.wrapping_add(bytes), lines });
                    }
                    (cursor.place, cursor.values) = (place, place.address.unwrap_or(slot));
                    let is_held = has_runs && cursor.held.0 == place.offset && cursor.held.1 >= len;
                    if place.address.is_none() && is_read[operand] && !is_held {
                        walk.gather(operand, &block.shape, place.offset, slot);
                        cursor.held = (place.offset, len);
                    }
                }
                let outputs = &cursors[first_output..];
                let ask = || ahead.iter_mut().for_each(Ahead::ask);
                machine.run(
                    len,
                    |input| cursors[input].values,
                    |at| outputs[at].place.address,
                    ask,
                );
                for (result, Cursor { place, .. }) in outputs.iter().enumerate() {
                    let values = machine.result(result);
                    if place.address.is_none_or(|address| address.cast_const() != values) {
                        walk.store(first_output + result, &block.shape, place.offset, values);
                    }
                }
                grid.advance(&mut block);
            }
        }
    }
}
