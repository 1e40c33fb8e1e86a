//! Reading and writing blocks of strided operands.

use super::blocks::{copy_block, cut, each_corner, transposed_axis};
use crate::grid::{Grid, Region};
use crate::simd::{Isa, simd};
use crate::view::{View, in_order};
use nn_plugin_api::{DType, Dims, Layout};
use smallvec::SmallVec;

/// Rows of this length are each a block, where that saves gathering them.
const LONG_ROW: usize = 192;

/// Where a recipe's input comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Memory(View<'a>),
    /// Each element's offset in this layout, its own offset included, as i64: a position.
    Offsets(Layout),
}

impl Source<'_> {
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Memory(view) => &view.layout,
            Self::Offsets(layout) => layout,
        }
    }

    /// The same elements, through another layout.
    pub fn with(&self, layout: Layout) -> Self {
        match self {
            Self::Memory(view) => Self::Memory(view.with(layout)),
            Self::Offsets(_) => Self::Offsets(layout),
        }
    }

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

/// Operands of one shape, in one order, with their axes merged. A block is a region of that shape.
pub(super) struct Walk<'a> {
    isa: Isa,
    sources: &'a [Source<'a>],
    layouts: SmallVec<[Layout; 4]>,
}

/// Where a block is in an operand.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub offset: usize,
    /// Its address, if it lies in memory in one piece.
    pub address: Option<*mut u8>,
}

impl<'a> Walk<'a> {
    pub fn new(isa: Isa, sources: &'a [Source<'a>], order: &[usize]) -> Self {
        let mut layouts: SmallVec<[Layout; 4]> =
            sources.iter().map(|source| in_order(source.layout(), order)).collect();
        Layout::merge_axes(&mut layouts);
        Self { isa, sources, layouts }
    }

    pub fn dtype(&self, operand: usize) -> DType {
        self.sources[operand].dtype()
    }

    /// The axis along which some operand is contiguous, where that is not the last.
    pub fn across(&self) -> Option<usize> {
        let mut operands = self.sources.iter().zip(&self.layouts);
        operands.find_map(|(source, layout)| {
            transposed_axis(layout.strides()).filter(|_| matches!(source, Source::Memory(_)))
        })
    }

    /// Blocks of at most `most` elements. There is at least one operand.
    #[inline]
    pub fn blocks(&self, most: usize) -> Grid {
        let (first, across) = (&self.layouts[0], self.across());
        let row = first.shape().last().copied().unwrap_or(1);
        let has_gaps =
            |own: &Layout| matches!(own.strides(), &[.., pitch, 1] if pitch != 0 && pitch != row);
        let is_by_row = row >= LONG_ROW && across.is_none() && self.layouts.iter().any(has_gaps);
        cut(first, across, if is_by_row { most.min(row) } else { most })
    }

    #[inline(always)]
    pub fn locate(&self, operand: usize, block: &Region) -> Place {
        let (mut offset, mut run, mut is_run) = (0, 1, true);
        let ranges = block.start.iter().zip(block.shape.iter());
        for ((&start, &len), &stride) in ranges.zip(self.layouts[operand].strides()).rev() {
            offset += start * stride;
            is_run &= len == 1 || stride == run;
            run *= len;
        }
        let address = match &self.sources[operand] {
            Source::Memory(view) if is_run => {
                Some(view.start.wrapping_add(offset * view.dtype.size()))
            }
            _ => None,
        };
        Place { offset, address }
    }

    /// Fills `buffer` with the block of this shape that starts at `offset` in an operand.
    ///
    /// # Safety
    /// The block's elements exist and nothing writes them meanwhile. `buffer` has room for them.
    pub unsafe fn gather(&self, operand: usize, shape: &Dims, offset: usize, buffer: *mut u8) {
        let (strides, own) = (self.layouts[operand].strides(), row_major_strides(shape));
        // SAFETY: the caller's promise.
        unsafe {
            match &self.sources[operand] {
                Source::Memory(view) => {
                    let from = view.start.add(offset * view.dtype.size());
                    copy_block(self.isa, view.dtype, shape, (from, strides), (buffer, &own));
                }
                Source::Offsets(layout) => {
                    let last = shape.len().saturating_sub(1);
                    let (len, step) = shape.last().map_or((1, 0), |&len| (len, strides[last]));
                    each_corner(shape, [strides, &own], [last; 2], |[from, to]| {
                        let first = layout.offset() + offset + from;
                        let line = buffer.cast::<usize>().add(to);
                        simd!(self.isa, f32, |l| {
                            // Copies, or else each store would have the loop read them again.
                            let (mut position, line, len, step) = (first, line, len, step);
                            for at in 0..len {
                                *line.add(at) = position;
                                position += step;
                            }
                        });
                    });
                }
            }
        }
    }

    /// The reverse of [`gather`](Self::gather).
    ///
    /// # Safety
    /// The operand is writable memory, and nothing else uses the block's elements meanwhile.
    pub unsafe fn store(&self, operand: usize, shape: &Dims, offset: usize, buffer: *const u8) {
        let Source::Memory(view) = &self.sources[operand] else { return };
        let (strides, own) = (self.layouts[operand].strides(), row_major_strides(shape));
        // SAFETY: the caller's promise.
        unsafe {
            let to = view.start.add(offset * view.dtype.size());
            copy_block(self.isa, view.dtype, shape, (buffer, &own), (to, strides));
        }
    }

    /// The address of `len` elements of an operand, from `first` on in row-major order: where they
    /// lie, or else `buffer`, filled with them.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather).
    pub unsafe fn fetch(
        &self,
        operand: usize,
        [first, len]: [usize; 2],
        buffer: *mut u8,
    ) -> *const u8 {
        let (size, mut done) = (self.sources[operand].dtype().size(), 0);
        while done < len {
            let block = Region::run(self.layouts[operand].shape(), first + done, len - done);
            let place = self.locate(operand, &block);
            if let Some(address) = place.address.filter(|_| block.len() == len) {
                return address;
            }
            // SAFETY: the caller's promise.
            unsafe { self.gather(operand, &block.shape, place.offset, buffer.add(done * size)) };
            done += block.len();
        }
        buffer
    }
}

#[inline(always)]
fn row_major_strides(shape: &Dims) -> Dims {
    let (mut strides, mut run) = (*shape, 1);
    for stride in strides.iter_mut().rev() {
        (*stride, run) = (run, run * *stride);
    }
    strides
}
