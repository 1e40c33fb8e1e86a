//! The matrix kernel: `C = activation(A * B + bias + scale * addend)`.
//!
//! A tile of C, six rows by two or four vectors, stays in registers. A block of B is packed into
//! panels of the tile's width, and stays in the second-level cache while each strip of six rows of
//! A passes over it from the first-level cache. A is only ever broadcast from, so it is read where
//! it lies, through a list of row offsets and runs along the depth. That is also all that a
//! convolution needs. Threads take separate parts of C, or of the depth where C is small, and never
//! wait for each other.

mod axes;
mod halves;
mod pack;
mod plan;
mod thin;
mod tile;
mod weights;

pub use axes::Axes;
pub use tile::Finish;

use crate::engine::read_line;
use crate::engine::steps::activate;
use crate::simd::{Isa, Real, simd};
use crate::work::Work;
use nn_plugin_api::{Activation, DType};
use smallvec::SmallVec;
use std::ops::Range;
use std::ptr::{null, null_mut};
use tile::{Panels, Plain, ROWS, Strips};

/// How many rows of A are set up at a time.
const BAND: usize = 16 * ROWS;
/// The bounds on the depth of a block.
const SHALLOW: usize = 256;
const DEEP: usize = 800;

/// A: element (i, p) is at `start + rows[i] + depth[p]`.
#[derive(Clone, Copy)]
pub struct Left<T> {
    pub start: *const T,
    pub rows: Axes,
    pub depth: Axes,
}

impl<T> Left<T> {
    /// A plain matrix of this shape and these strides.
    pub fn matrix(start: *const T, [m, k]: [usize; 2], [row_step, depth_step]: [usize; 2]) -> Self {
        Self { start, rows: Axes::new(&[(m, row_step)]), depth: Axes::new(&[(k, depth_step)]) }
    }
}

/// B.
#[derive(Clone, Copy)]
pub enum Right<T> {
    /// Of `T`, or of f16 or bf16 beside f32, with its strides along the depth and the columns.
    Matrix { start: *const u8, dtype: DType, strides: [usize; 2] },
    /// What [`Gemm::pack`] made of a matrix of this depth.
    Packed { start: *const T, depth: usize },
    /// The same panels in f16 or bf16.
    PackedHalves { start: *const u16, dtype: DType, depth: usize },
}

impl<T: Real> Right<T> {
    pub fn matrix(start: *const T, strides: [usize; 2]) -> Self {
        Self::Matrix { start: start.cast(), dtype: T::DTYPE, strides }
    }

    /// The B that starts this many elements further on.
    #[inline]
    fn offset_by(mut self, count: usize) -> Self {
        match &mut self {
            Self::Matrix { start, dtype, .. } => *start = start.wrapping_add(count * dtype.size()),
            Self::Packed { start, .. } => *start = start.wrapping_add(count),
            Self::PackedHalves { start, .. } => *start = start.wrapping_add(count),
        }
        self
    }
}

/// Whether rows of B that are this far apart are as quick to read as a panel's.
fn is_narrow<T>(down: usize) -> bool {
    down * size_of::<T>() <= 256
}

/// C, whose rows are contiguous, and what goes into it besides the product.
#[derive(Clone, Copy)]
pub struct Target<T> {
    pub start: *mut T,
    /// The distance between rows, here and in `addend` and `activated`.
    pub step: usize,
    /// A value for each column, or null.
    pub bias: *const T,
    /// A matrix to add, or null. It may be C itself.
    pub addend: *const T,
    pub scale: T,
    pub activation: Activation,
    /// Where the activation's result goes, if C is to keep the value before it. Otherwise null.
    pub activated: *mut T,
}

impl<T: Real> Target<T> {
    /// `C = factor * C + A * B`.
    pub fn new(start: *mut T, step: usize, factor: T) -> Self {
        let addend = if factor == T::ZERO { null() } else { start.cast_const() };
        let (activation, activated) = (Activation::Identity, null_mut());
        Self { start, step, bias: null(), addend, scale: factor, activation, activated }
    }

    /// Adds a value to each column, unless there are none.
    pub fn biased(self, bias: &[T]) -> Self {
        Self { bias: if bias.is_empty() { null() } else { bias.as_ptr() }, ..self }
    }

    /// Adds a matrix with C's steps, unless it is empty.
    pub fn plus(self, residual: &[T]) -> Self {
        match residual {
            [] => self,
            _ => Self { addend: residual.as_ptr(), scale: T::ONE, ..self },
        }
    }

    /// Applies an activation. The value before it goes to `pre`, with C's steps, unless that is null.
    pub fn activating(self, activation: Activation, pre: *mut T) -> Self {
        match pre.is_null() {
            true => Self { activation, ..self },
            false => Self { activation, start: pre, activated: self.start, ..self },
        }
    }

    /// For the first, the last, both or neither of several passes along the depth.
    pub fn pass(&self, first: bool, last: bool) -> Self {
        let sum = if first { *self } else { Self::new(self.start, self.step, T::ONE) };
        match last {
            true => Self { activation: self.activation, activated: self.activated, ..sum },
            false => Self { activation: Activation::Identity, activated: null_mut(), ..sum },
        }
    }

    /// The part from this row and column on.
    pub fn at(&self, row: usize, column: usize) -> Self {
        self.offset_by(row * self.step + column, column)
    }

    fn offset_by(&self, offset: usize, column: usize) -> Self {
        let skip = |pointer: *const T, count| {
            if pointer.is_null() { pointer } else { pointer.wrapping_add(count) }
        };
        Self {
            start: self.start.wrapping_add(offset),
            bias: skip(self.bias, column),
            addend: skip(self.addend, offset),
            activated: skip(self.activated, offset).cast_mut(),
            ..*self
        }
    }

    /// Whether the tile kernel applies the activation itself.
    fn fuses_relu(&self) -> bool {
        self.activation == Activation::Relu && self.activated.is_null()
    }

    /// Applies the activation to finished rows, unless the tile kernel has.
    ///
    /// # Safety
    /// Those rows and columns are valid, and the caller's alone.
    pub unsafe fn activate(&self, isa: Isa, rows: usize, columns: usize) {
        if self.fuses_relu()
            || (self.activation == Activation::Identity && self.activated.is_null())
        {
            return;
        }
        for offset in (0..rows).map(|row| row * self.step) {
            // SAFETY: the caller's promise.
            unsafe {
                let mut row = self.start.add(offset);
                if !self.activated.is_null() {
                    self.activated.add(offset).copy_from_nonoverlapping(row, columns);
                    row = self.activated.add(offset);
                }
                activate(isa, self.activation, std::slice::from_raw_parts_mut(row, columns));
            }
        }
    }
}

/// One product. A's axes give the number of rows and the depth.
#[derive(Clone, Copy)]
pub struct Product<T> {
    pub a: Left<T>,
    pub b: Right<T>,
    pub c: Target<T>,
    pub columns: usize,
}

impl<T: Real> Product<T> {
    /// The product whose A, B and C start this many elements further on.
    #[inline]
    pub fn offset_by(&self, [a, b, c]: [usize; 3]) -> Self {
        let mut moved = Self { c: self.c.offset_by(c, 0), ..*self };
        moved.a.start = self.a.start.wrapping_add(a);
        moved.b = self.b.offset_by(b);
        moved
    }
}

// SAFETY: it holds only addresses. The `unsafe` functions that take one rule out races.
unsafe impl<T> Sync for Target<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Product<T> {}

/// A block of B, as the tile reads it.
enum Block<T> {
    Plain(Panels<T>),
    Halves(Panels<u16>, DType),
}

impl<T: Real> Block<T> {
    /// Sets [`Panels::next`].
    fn prefetch(&mut self, next: usize) {
        match self {
            Self::Plain(panels) => panels.next = next,
            Self::Halves(panels, _) => panels.next = next,
        }
    }

    /// # Safety
    /// As for [`tile::multiply`].
    unsafe fn multiply(&self, isa: Isa, a: &Strips<T>, columns: usize, finish: &Finish<T>) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Plain(b) => {
                    simd!(isa, T, |l| tile::multiply(l, a, (b, Plain), columns, finish))
                }
                Self::Halves(b, dtype) => halves::multiply(isa, a, (b, *dtype), columns, finish),
            }
        }
    }
}

/// The sizes that suit one element type on this processor.
#[derive(Clone, Copy)]
pub struct Gemm<T> {
    isa: Isa,
    lanes: usize,
    /// The columns of a tile, and of a panel.
    pub width: usize,
    /// The elements of a block of B: half of the second-level cache.
    block: usize,
    element: std::marker::PhantomData<T>,
}

impl<T: Real> Gemm<T> {
    #[inline]
    pub fn new(work: &Work) -> Self {
        let (lanes, width) = simd!(work.isa, T, |l| tile::shape(l));
        Self {
            isa: work.isa,
            lanes,
            width,
            block: work.cache / 2 / size_of::<T>(),
            element: Default::default(),
        }
    }

    /// How many elements of scratch [`serial`](Self::serial) needs.
    pub fn scratch_len(&self) -> usize {
        self.block + DEEP * self.width + pack::band_len(DEEP)
    }

    /// The same where B is packed and has at most this depth. With an A whose rows are contiguous,
    /// such a product needs none.
    pub fn scratch_len_if_packed(&self, depth: usize) -> usize {
        pack::band_len(depth.min(DEEP))
    }

    /// How many elements [`pack`](Self::pack) needs.
    pub fn packed_len(&self, depth: usize, columns: usize) -> usize {
        depth * columns.next_multiple_of(self.width)
    }

    /// Packs a matrix that several products will use. They may use only its first rows and columns.
    ///
    /// # Safety
    /// `b` is a valid matrix of this shape.
    pub unsafe fn pack(&self, b: Right<T>, [depth, columns]: [usize; 2], to: &mut [T]) -> Right<T> {
        // SAFETY: the caller's promise.
        let start = unsafe { self.panels(b, 0..depth, 0..columns, usize::MAX, to) }.start;
        Right::Packed { start, depth }
    }

    /// Computes a product on this thread.
    ///
    /// # Safety
    /// Its operands are valid, C is apart from A and B, and nothing else uses C meanwhile.
    pub unsafe fn serial(&self, product: &Product<T>, scratch: &mut [T]) {
        let whole = [0..product.a.rows.len(), 0..product.columns, 0..product.a.depth.len()];
        // SAFETY: the caller's promise.
        unsafe { self.part(product, whole, scratch) }
    }

    /// Computes some rows and columns of a product, over some of its depth. The columns start
    /// with a panel.
    ///
    /// # Safety
    /// As for [`serial`](Self::serial), for that part of C.
    unsafe fn part(
        &self,
        product: &Product<T>,
        [rows, columns, depth]: [Range<usize>; 3],
        scratch: &mut [T],
    ) {
        if rows.is_empty() || columns.is_empty() {
            return;
        }
        if thin::suits(product) {
            // SAFETY: the caller's promise.
            return unsafe { thin::multiply(self.isa, product, [rows, columns, depth], scratch) };
        }
        let Product { a, b, c, .. } = product;
        let (band_memory, block_memory) =
            scratch.split_at_mut(pack::band_len(DEEP).min(scratch.len()));
        // A block is as deep as its columns allow, since each further one is another pass over C.
        let deepest =
            (self.block / columns.len().next_multiple_of(self.width)).clamp(SHALLOW, DEEP);
        let layers = depth.len().div_ceil(deepest).max(1);
        let thickness = depth.len().div_ceil(layers);
        let panels = columns.len().div_ceil(self.width);
        // A large packed B is streamed: one block is multiplied while the next one arrives.
        let is_streamed = !matches!(b, Right::Matrix { .. })
            && rows.len() <= weights::STREAMED_ROWS
            && columns.len() * depth.len() > self.block;
        let block = if is_streamed { self.block / 2 } else { self.block };
        let fitting = (block / (thickness.max(1) * self.width)).max(1);
        let breadth = panels.div_ceil(panels.div_ceil(fitting)) * self.width;
        let step = a.depth.inner_stride();
        // Rows that are strided along the depth are copied, unless they are close together there.
        let apart = step * size_of::<T>();
        let gathers = apart >= 1024 || (apart > 256 && columns.len() > 2 * self.width);
        let mut offsets = [0; BAND];
        let mut runs: SmallVec<[(usize, usize); 32]> = SmallVec::new();
        let corner = |left: usize, layer: usize| [depth.start + layer * thickness, left];
        for left in columns.clone().step_by(breadth) {
            let is_last = left + breadth >= columns.end;
            let columns = left..columns.end.min(left + breadth);
            for layer in 0..layers {
                let near = depth.end.min(depth.start + layer * thickness);
                let depth = near..depth.end.min(near + thickness);
                a.depth.runs(depth.clone(), &mut runs);
                let whole = [(0, depth.len())];
                let next = match () {
                    () if !is_streamed => None,
                    () if layer + 1 < layers => Some(corner(left, layer + 1)),
                    () => (!is_last).then(|| corner(left + breadth, 0)),
                };
                let place = |corner| self.packed_place(b, corner);
                let next = next.map_or(0, |next| place(next) - place([depth.start, left]));
                // SAFETY: these ranges lie in the operands, and the scratch has room for a block
                // and a band of this depth.
                unsafe {
                    let mut block =
                        self.block(*b, depth.clone(), columns.clone(), rows.len(), block_memory);
                    block.prefetch(next);
                    for top in rows.clone().step_by(BAND) {
                        let offsets = &mut offsets[..BAND.min(rows.end - top)];
                        a.rows.offsets(top, offsets);
                        let mut strips =
                            Strips { start: a.start, rows: offsets, runs: &runs, step };
                        let packed;
                        if gathers {
                            packed = pack::band(&strips, depth.len(), band_memory);
                            strips = Strips {
                                start: band_memory.as_ptr(),
                                rows: &packed[..offsets.len()],
                                runs: &whole,
                                step: ROWS,
                            };
                        }
                        let target = c.at(top, columns.start).pass(layer == 0, layer + 1 == layers);
                        let finish = Finish::new(&target);
                        block.multiply(self.isa, &strips, columns.len(), &finish);
                        block.prefetch(0);
                        target.activate(self.isa, offsets.len(), columns.len());
                    }
                }
            }
        }
    }

    /// Whether the tile can read such columns of B where they lie.
    fn is_like_panels(&self, dtype: DType, columns: usize, across: usize) -> bool {
        dtype == T::DTYPE && across == 1 && columns.is_multiple_of(self.lanes)
    }

    /// Where the element at this depth and column lies in a packed B. The column starts a panel.
    #[inline]
    fn packed_place(&self, b: &Right<T>, [near, left]: [usize; 2]) -> usize {
        match *b {
            Right::Packed { depth, .. } | Right::PackedHalves { depth, .. } => {
                left * depth + near * self.width
            }
            Right::Matrix { .. } => 0,
        }
    }

    /// Like [`panels`](Self::panels). Halves stay as they are where widening them in the tile costs
    /// less than a pass of its own.
    ///
    /// # Safety
    /// The ranges lie in B.
    unsafe fn block(
        &self,
        b: Right<T>,
        depth: Range<usize>,
        columns: Range<usize>,
        rows: usize,
        memory: &mut [T],
    ) -> Block<T> {
        match b {
            Right::PackedHalves { start, dtype, depth: full } if halves::suit(self.isa, rows) => {
                let start = start.wrapping_add(self.packed_place(&b, [depth.start, columns.start]));
                Block::Halves(Panels::packed(start, full, self.width), dtype)
            }
            // SAFETY: the caller's promise.
            _ => Block::Plain(unsafe { self.panels(b, depth, columns, rows, memory) }),
        }
    }

    /// A block of B as panels, for a pass of `rows` rows: packed into `memory` where that pays.
    ///
    /// # Safety
    /// The ranges lie in B.
    unsafe fn panels(
        &self,
        b: Right<T>,
        depth: Range<usize>,
        columns: Range<usize>,
        rows: usize,
        memory: &mut [T],
    ) -> Panels<T> {
        let width = self.width;
        match b {
            Right::Packed { start, depth: full } => {
                let start = start.wrapping_add(self.packed_place(&b, [depth.start, columns.start]));
                Panels::packed(start, full, width)
            }
            Right::PackedHalves { start, dtype, .. } => {
                let len = depth.len() * width;
                for (panel, left) in columns.step_by(width).enumerate() {
                    let from = start.wrapping_add(self.packed_place(&b, [depth.start, left]));
                    let to = &mut memory[panel * len..][..len];
                    // SAFETY: this is a stretch of one panel.
                    unsafe { read_line(self.isa, dtype, (from.cast(), 1), to) };
                }
                Panels::packed(memory.as_ptr(), depth.len(), width)
            }
            Right::Matrix { start, dtype, strides: [down, across] } => {
                let start = start
                    .wrapping_add((depth.start * down + columns.start * across) * dtype.size());
                let is_compact = rows <= 2 * ROWS || (rows != usize::MAX && is_narrow::<T>(down));
                if self.is_like_panels(dtype, columns.len(), across) && is_compact {
                    return Panels {
                        start: start.cast(),
                        panel_step: width,
                        depth_step: down,
                        next: 0,
                    };
                }
                let (shape, memory) = (
                    [depth.len(), columns.len()],
                    &mut memory[..self.packed_len(depth.len(), columns.len())],
                );
                // SAFETY: the caller's promise.
                unsafe {
                    pack::block(self.isa, start, dtype, shape, [down, across], width, memory)
                };
                Panels::packed(memory.as_ptr(), depth.len(), width)
            }
        }
    }
}
