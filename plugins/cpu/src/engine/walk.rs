//! Walking strided operands in blocks.

use super::recipe::{Machine, SLOT};
use super::{BLOCK, Recipe, Value, steps};
use crate::view::{View, in_order};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Layout};
use smallvec::SmallVec;

/// Blocks end with rows that are at least this long, so that such rows need no gathering.
const LONG_ROW: usize = 96;

/// Where a recipe's input comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Memory(View<'a>),
    /// Each element's offset in this layout, as i64: a position.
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

    /// The address of a block, if it lies in one piece in its operand.
    #[inline]
    fn in_place(&self, operand: usize, first: usize, len: usize) -> Option<*mut u8> {
        let (Source::Memory(view), layout) = (&self.sources[operand], &self.layouts[operand])
        else {
            return None;
        };
        let position = match layout.strides() {
            [1] => first,
            [.., 1] if first % self.row + len <= self.row => layout.position(first),
            _ if layout.is_contiguous() => first,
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
    pub unsafe fn fetch(
        &self,
        operand: usize,
        first: usize,
        len: usize,
        buffer: *mut u8,
    ) -> *const u8 {
        if let Some(address) = self.in_place(operand, first, len) {
            return address;
        }
        // SAFETY: the stretches are the block's elements, and a slot holds a block.
        unsafe {
            match self.sources[operand] {
                Source::Memory(View { start, dtype, .. }) => steps::by_size!(dtype, T => {
                    self.stretches(operand, first, len, |at, offset, count, stride| {
                        copy_strided::<T>((start.cast::<T>().add(offset), stride), (buffer.cast::<T>().add(at), 1), count);
                    })
                }),
                Source::Offsets(_) => {
                    self.stretches(operand, first, len, |at, offset, count, stride| {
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

/// # Safety
/// Both sides have `count` valid elements at their strides, and do not overlap.
#[inline]
pub(super) unsafe fn copy_strided<T: Copy>(
    (from, from_step): (*const T, usize),
    (to, to_step): (*mut T, usize),
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match (from_step, to_step) {
            (1, 1) if count > 8 => to.copy_from_nonoverlapping(from, count),
            (0, 1) => std::slice::from_raw_parts_mut(to, count).fill(*from),
            _ => (0..count).for_each(|i| *to.add(i * to_step) = *from.add(i * from_step)),
        }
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
    mut recipe: Recipe,
    sources: &[Source],
    outputs: &[(Value, View, f64)],
) -> Result<()> {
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
    let shape = &outputs[0].1.layout;
    let walk = Walk::new(&operands, &shape.stride_order());
    let scratch = work.per_thread::<u8>(recipe.assign_slots() + operands.len() * SLOT)?;
    let (isa, first_output) = (work.isa, sources.len());
    let split = work.pool.split(shape.len(), 2 * operands.len());
    split.ranges_with_scratch(scratch, |range, mut memory| {
        let mut machine = Machine::new(isa, &recipe, &mut memory, range.len());
        let (buffers, redirect) = (memory.as_mut_ptr(), machine.can_redirect());
        let mut blocks: SmallVec<[*const u8; 8]> =
            smallvec::smallvec![std::ptr::null(); operands.len()];
        let mut first = range.start;
        while first < range.end {
            let len = walk.block(first, range.end);
            // SAFETY: the parts' elements are disjoint, each operand has a slot after the
            // machine's, and the rest is the caller's promise.
            unsafe {
                for operand in (0..operands.len()).filter(|&operand| is_read[operand]) {
                    blocks[operand] = walk.fetch(operand, first, len, buffers.add(operand * SLOT));
                }
                let direct = if redirect { walk.in_place(first_output, first, len) } else { None };
                machine.run(len, |operand| blocks[operand], direct);
                if direct.is_none() {
                    (0..outputs.len())
                        .for_each(|i| walk.store(first_output + i, first, len, machine.result(i)));
                }
            }
            first += len;
        }
    });
    Ok(())
}

impl Source<'_> {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Memory(view) => view.dtype,
            Self::Offsets(_) => DType::I64,
        }
    }
}
