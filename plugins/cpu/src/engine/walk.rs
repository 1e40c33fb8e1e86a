//! Walking strided operands in blocks.

use super::recipe::{Machine, SLOT};
use super::{BLOCK, Recipe, Value, steps};
use crate::grid::Region;
use crate::simd::Isa;
use crate::threads::{Pool, Split};
use crate::view::{View, copy_strided, in_order};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Layout, MAX_RANK};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Blocks end with rows that are at least this long, so that such rows need no gathering.
const LONG_ROW: usize = 96;

/// Where a recipe's input comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Memory(View<'a>),
    /// Each element's offset in this layout, its own offset included, as i64: a position.
    Offsets(Layout),
}

impl Source<'_> {
    fn layout(&self) -> &Layout {
        match self {
            Self::Memory(view) => &view.layout,
            Self::Offsets(layout) => layout,
        }
    }
}

/// Operands of one shape, in one order, with their axes merged.
pub(super) struct Walk<'a> {
    sources: &'a [Source<'a>],
    layouts: SmallVec<[Layout; 4]>,
    /// The length of the last axis.
    row: usize,
}

/// Elements that follow each other in a walk.
pub(super) struct Block {
    first: usize,
    len: usize,
    /// Where the first is along each axis, if there are several. All operands share these.
    coordinates: [usize; MAX_RANK],
    /// Whether all lie along the last axis.
    is_in_row: bool,
}

impl<'a> Walk<'a> {
    pub fn new(sources: &'a [Source<'a>], order: &[usize]) -> Self {
        let mut layouts: SmallVec<[Layout; 4]> =
            sources.iter().map(|source| in_order(source.layout(), order)).collect();
        Layout::merge_axes(&mut layouts);
        let row = layouts.first().and_then(|layout| layout.shape().last().copied()).unwrap_or(1);
        Self { sources, layouts, row }
    }

    /// How many of the elements from `first` up to `end` make the next block.
    #[inline]
    pub fn block(&self, first: usize, end: usize) -> usize {
        let len = BLOCK.min(end - first);
        if self.row >= LONG_ROW && end > self.row {
            len.min(self.row - first % self.row)
        } else {
            len
        }
    }

    /// The block of `len` elements from `first` on.
    #[inline]
    pub fn at(&self, first: usize, len: usize) -> Block {
        let mut block = Block { first, len, coordinates: [0; MAX_RANK], is_in_row: true };
        if let Some(shape) = self.layouts.first().map(Layout::shape).filter(|shape| shape.len() > 1)
        {
            let mut rest = first;
            for (coordinate, &length) in
                block.coordinates[..shape.len()].iter_mut().zip(&shape[..]).rev()
            {
                (rest, *coordinate) =
                    if rest < length { (0, rest) } else { (rest / length, rest % length) };
            }
            block.is_in_row = block.coordinates[shape.len() - 1] + len <= self.row;
        }
        block
    }

    /// The address of a block, if it lies in one piece in its operand.
    #[inline]
    fn in_place(&self, operand: usize, block: &Block) -> Option<*mut u8> {
        let (Source::Memory(view), layout) = (&self.sources[operand], &self.layouts[operand])
        else {
            return None;
        };
        let position = match layout.strides() {
            [1] => block.first,
            strides @ [.., 1] if block.is_in_row => {
                strides.iter().zip(&block.coordinates).map(|(stride, at)| stride * at).sum()
            }
            _ if layout.is_contiguous() => block.first,
            _ => return None,
        };
        Some(view.start.wrapping_add(position * view.dtype.size()))
    }

    /// Calls `run` for each stretch of a block that lies in one row, with its place in the block,
    /// its offset in the operand, its length and its stride.
    #[inline]
    fn stretches(
        &self,
        operand: usize,
        first: usize,
        len: usize,
        mut run: impl FnMut(usize, usize, usize, usize),
    ) {
        let layout = &self.layouts[operand];
        let stride = layout.strides().last().copied().unwrap_or(0);
        let (mut done, mut left) = (0, self.row - first % self.row);
        while done < len {
            let count = left.min(len - done);
            run(done, layout.position(first + done), count, stride);
            (done, left) = (done + count, self.row);
        }
    }

    /// The address of a block of an operand: where it lies, or else `buffer`, filled with it.
    ///
    /// # Safety
    /// The block's elements exist and nothing writes them meanwhile. `buffer` is a slot.
    #[inline]
    pub unsafe fn fetch(&self, operand: usize, block: &Block, buffer: *mut u8) -> *const u8 {
        if let Some(address) = self.in_place(operand, block) {
            return address;
        }
        let Block { first, len, .. } = *block;
        // SAFETY: the stretches are the block's elements, and a slot holds a block.
        unsafe {
            match self.sources[operand] {
                Source::Memory(View { start, dtype, .. }) => steps::by_size!(dtype, T => {
                    self.stretches(operand, first, len, |at, offset, count, stride| {
                        copy_strided::<T>((start.cast::<T>().add(offset), stride), (buffer.cast::<T>().add(at), 1), count);
                    })
                }),
                Source::Offsets(layout) => {
                    self.stretches(operand, first, len, |at, offset, count, stride| {
                        let offset = offset + layout.offset();
                        (0..count).for_each(|i| {
                            *buffer.cast::<usize>().add(at + i) = offset + i * stride
                        });
                    })
                }
            }
        }
        buffer
    }

    /// # Safety
    /// The operand is writable memory, and nothing else uses the block's elements meanwhile.
    unsafe fn store(&self, operand: usize, first: usize, len: usize, block: *const u8) {
        let Source::Memory(View { start, dtype, .. }) = self.sources[operand] else { return };
        // SAFETY: as in `fetch`.
        steps::by_size!(dtype, T => self.stretches(operand, first, len, |at, offset, count, stride| unsafe {
            copy_strided::<T>((block.cast::<T>().add(at), 1), (start.cast::<T>().add(offset), stride), count);
        }));
    }
}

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
    let map = Map::new(work.isa, recipe, sources, outputs);
    if map.bytes <= size_of::<StackBlocks>() {
        // SAFETY: the caller's promise.
        unsafe { map.run_on_stack(work.pool) };
        return Ok(());
    }
    let (split, walk) = (map.split(work.pool), map.walk());
    let mut scratch = work.scratch::<u8>(split.workers(), map.bytes)?;
    // SAFETY: the caller's promise, and the parts are disjoint.
    split.ranges_with_scratch(&mut scratch, |range, memory| unsafe {
        map.run(&walk, range, memory.as_mut_ptr());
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
    // SAFETY: the caller's promise.
    unsafe { Map::new(isa, recipe, &[source], &[output]).run_on_stack(pool) }
}

/// Room for the blocks of a short recipe.
#[repr(align(64))]
struct StackBlocks([MaybeUninit<u8>; 9 * SLOT]);

/// A recipe whose results are its outputs' new values.
struct Map<'a> {
    isa: Isa,
    recipe: Recipe,
    /// The sources, and then the outputs.
    operands: SmallVec<[Source<'a>; 4]>,
    is_read: SmallVec<[bool; 8]>,
    first_output: usize,
    /// The memory that a thread needs: the recipe's slots, and then one for each operand.
    bytes: usize,
}

impl<'a> Map<'a> {
    #[inline]
    fn new(
        isa: Isa,
        mut recipe: Recipe,
        sources: &[Source<'a>],
        outputs: &[(Value, View<'a>, f64)],
    ) -> Self {
        let mut operands: SmallVec<[Source; 4]> = sources.into();
        let mut is_read: SmallVec<[bool; 8]> = smallvec::smallvec![true; sources.len()];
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
        let bytes = recipe.assign_slots() + operands.len() * SLOT;
        Self { isa, recipe, operands, is_read, first_output: sources.len(), bytes }
    }

    fn split<'p>(&self, pool: &'p Pool) -> Split<'p> {
        let len = self.operands[self.first_output].layout().len();
        let parts = pool.split(len, 2 * self.operands.len()).parts;
        // Each task sets up a machine, so a thread gets a second one only if they are long.
        pool.split_into(len, parts.min(pool.threads().max(len / (16 * BLOCK))))
    }

    fn walk(&self) -> Walk<'_> {
        Walk::new(&self.operands, &self.operands[self.first_output].layout().stride_order())
    }

    /// # Safety
    /// As for [`map`].
    unsafe fn run_on_stack(&self, pool: &Pool) {
        assert!(self.bytes <= size_of::<StackBlocks>(), "the recipe is too long for the stack");
        let walk = self.walk();
        self.split(pool).ranges(|range| {
            let mut blocks = StackBlocks([MaybeUninit::uninit(); _]);
            // SAFETY: the caller's promise, the parts are disjoint, and the blocks are enough.
            unsafe { self.run(&walk, range, blocks.0.as_mut_ptr().cast()) };
        });
    }

    /// # Safety
    /// As for [`map`]. Nothing else computes this range, or uses the `bytes` at `memory`.
    unsafe fn run(&self, walk: &Walk, range: Range<usize>, mut memory: *mut u8) {
        let Self { operands, is_read, first_output, .. } = self;
        // SAFETY: the caller's promise. Each operand has a slot after the machine's.
        unsafe {
            let mut machine = Machine::new(self.isa, &self.recipe, &mut memory, range.len());
            let mut blocks: SmallVec<[*const u8; 8]> =
                smallvec::smallvec![std::ptr::null(); operands.len()];
            let mut first = range.start;
            while first < range.end {
                let len = walk.block(first, range.end);
                let block = walk.at(first, len);
                for operand in (0..operands.len()).filter(|&operand| is_read[operand]) {
                    blocks[operand] = walk.fetch(operand, &block, memory.add(operand * SLOT));
                }
                let place = |result: usize| walk.in_place(first_output + result, &block);
                machine.run(len, |operand| blocks[operand], place);
                for result in 0..operands.len() - first_output {
                    let values = machine.result(result);
                    if place(result).is_none_or(|place| place.cast_const() != values) {
                        walk.store(first_output + result, first, len, values);
                    }
                }
                first += len;
            }
        }
    }
}

impl Source<'_> {
    /// Its part in a region. Positions keep their values.
    pub fn region(&self, region: &Region) -> Self {
        match *self {
            Self::Memory(view) => Self::Memory(view.region(region)),
            Self::Offsets(layout) => Self::Offsets(region.of(&layout)),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Memory(view) => view.dtype,
            Self::Offsets(_) => DType::I64,
        }
    }
}
