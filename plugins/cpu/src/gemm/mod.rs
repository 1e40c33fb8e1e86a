//! The matrix kernel: `C = activation(A * B + bias + scale * addend)`.
//!
//! A tile of C, six rows by two or four vectors, stays in registers. A block of B is packed into
//! panels of the tile's width, and stays in the second-level cache while bands of A's rows pass
//! over it. Meanwhile the next band and the next block are prefetched. A is only ever broadcast
//! from, so it is read where it lies, through a list of row offsets and runs along the depth. That
//! is also all that a convolution needs. Threads take separate tiles of C, or separate parts of the
//! depth where C is small.

mod ahead;
mod axes;
mod load;
mod operands;
mod pack;
mod parallel;
mod plan;
mod thin;
mod tile;
mod weights;

pub use ahead::{Ahead, Runs};
pub use axes::Axes;
pub use load::{Plain, columns};
pub use operands::{Left, Product, Right, Target};
#[cfg(test)]
pub use plan::tests::assert_even;
pub use plan::{Plan, Problem};
pub use tile::{Finish, Panels, ROWS, Strips};

use crate::engine::read_line;
use crate::simd::{Isa, Real, simd};
use crate::work::Work;
use load::Widen;
use nn_plugin_api::DType;
use smallvec::SmallVec;
use std::ops::Range;
use tile::{Operands, UNROLL};

/// How many rows of A are set up at a time.
const BAND: usize = 16 * ROWS;
/// The next block of B arrives during this many last bands, so that it is not pushed out again.
const LATE_BANDS: usize = 4;
/// The most depth of a block.
const DEEP: usize = 800;
/// The same where A is gathered. That is repeated for each block, so they are better wide.
const SHALLOW: usize = 256;
/// With more rows, widening a block of halves once is cheaper than widening it for each strip.
const WIDENING_ROWS: usize = 48;

/// The sizes that suit one element type on this processor.
#[derive(Clone, Copy)]
pub struct Gemm<T> {
    isa: Isa,
    pub lanes: usize,
    /// The columns of a tile, and of a panel.
    pub width: usize,
    /// The most elements of a block of B: half of the second-level cache.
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

    /// How many elements the panels of a matrix have.
    pub fn packed_len(&self, depth: usize, columns: usize) -> usize {
        depth * columns.next_multiple_of(self.width)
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

    /// Whether A's rows are copied: they are strided along the depth, and not close together there.
    fn gathers(&self, product: &Product<T>) -> bool {
        let apart = product.a.depth.inner_stride() * size_of::<T>();
        apart >= 1024 || (apart > 256 && product.columns > 2 * self.width)
    }

    /// The depth of each block. It decides the order of the sums, so B's form has no say in it.
    fn thickness(&self, product: &Product<T>) -> usize {
        let depth = product.a.depth.len().max(1);
        let most = match () {
            () if self.gathers(product) => SHALLOW,
            // The wait for the first block shows.
            () if product.a.rows.len() <= BAND / 2 => DEEP / 2,
            () => DEEP,
        };
        if depth <= most {
            depth
        } else {
            depth.div_ceil(depth.div_ceil(most)).next_multiple_of(16)
        }
    }

    /// The columns of each block, for a part of a product.
    fn breadth(&self, product: &Product<T>, [rows, columns, thickness]: [usize; 3]) -> usize {
        let is_by_rows = matches!(product.b, Right::Matrix { strides: [_, 1], .. });
        // There is room for the next block too. Where A stays in the cache a narrow one costs
        // nothing, and the wait for the first is short.
        let most = match () {
            () if self.gathers(product) => self.block,
            () if rows * thickness <= self.block / 2 && !is_by_rows => self.block / 8,
            () => self.block / 2,
        };
        let panels = columns.div_ceil(self.width);
        if panels * self.width * thickness <= most {
            return panels * self.width;
        }
        let fitting = (most / (thickness * self.width)).max(1);
        panels.div_ceil(panels.div_ceil(fitting)) * self.width
    }

    /// Computes some rows and columns of a product, over some of its depth. The columns start
    /// with a panel.
    ///
    /// # Safety
    /// As for [`serial`](Self::serial), for that part of C.
    pub unsafe fn part(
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
        let (band_memory, block_memory) =
            scratch.split_at_mut(pack::band_len(DEEP).min(scratch.len()));
        let thickness = self.thickness(product);
        let breadth = self.breadth(product, [rows.len(), columns.len(), thickness]);
        let layer = |near: usize| near..depth.end.min(near + thickness);
        let mut block =
            [layer(depth.start), columns.start..columns.end.min(columns.start + breadth)];
        loop {
            let [near, own] = block.clone();
            let (is_first, is_last) = (near.start == depth.start, near.end == depth.end);
            // This thread's next part most likely starts with the next columns.
            let end = if own.end < columns.end { columns.end } else { product.columns };
            let next = match is_last {
                true => [layer(depth.start), own.end..end.min(own.end + breadth)],
                false => [layer(near.end), own.clone()],
            };
            let pass = Product { c: product.c.pass(is_first, is_last), ..*product };
            let memory = [&mut *band_memory, &mut *block_memory];
            // SAFETY: the caller's promise.
            unsafe { self.pass(&pass, rows.clone(), [&block, &next], memory) };
            if is_last && own.end == columns.end {
                return;
            }
            block = next;
        }
    }

    /// Passes some rows over a block of B, which is a range of the depth and of the columns. It
    /// prefetches the next block.
    ///
    /// # Safety
    /// As for [`part`](Self::part). The memory has room for a band and a block, if they need any.
    unsafe fn pass(
        &self,
        product @ Product { a, b, c, .. }: &Product<T>,
        rows: Range<usize>,
        [block @ [depth, columns], next]: [&[Range<usize>; 2]; 2],
        [band_memory, block_memory]: [&mut [T]; 2],
    ) {
        let mut runs: SmallVec<[(usize, usize); 32]> = SmallVec::new();
        a.depth.runs(depth.clone(), &mut runs);
        let (step, whole) = (a.depth.inner_stride(), [(0, depth.len())]);
        let halves = match *b {
            Right::PackedHalves { start, dtype, depth: full } if self.widens(rows.len()) => {
                let start = start.wrapping_add(self.place(b, [depth.start, columns.start]));
                Some((Panels::packed(start.cast(), [full, columns.len()], self.width), dtype))
            }
            _ => None,
        };
        let (panels, dtype) = halves.unwrap_or_else(|| {
            // SAFETY: the caller's promise.
            (unsafe { self.panels(*b, block.clone(), rows.len(), block_memory) }, T::DTYPE)
        });
        let next_block = self.runs_of(b, next);
        let bands = rows.len().div_ceil(BAND);
        let late = bands.min(LATE_BANDS);
        let height =
            if bands == 1 { BAND } else { rows.len().div_ceil(bands).next_multiple_of(ROWS) };
        let mut offsets = [0; BAND];
        for (index, top) in rows.clone().step_by(height).enumerate() {
            let offsets = &mut offsets[..height.min(rows.end - top)];
            a.rows.offsets(top, offsets);
            let mut strips = Strips { start: a.start, rows: offsets, runs: &runs, step };
            let packed;
            if self.gathers(product) {
                // SAFETY: the caller's promise.
                packed = unsafe { pack::band(&strips, depth.len(), band_memory) };
                let rows = &packed[..offsets.len()];
                strips = Strips { start: band_memory.as_ptr(), rows, runs: &whole, step: ROWS };
            }
            let next_band = match top + height {
                below if below < rows.end => a.runs(below..rows.end.min(below + height), depth),
                _ if next[0] != *depth => {
                    a.runs(rows.start..rows.end.min(rows.start + height), &next[0])
                }
                _ => Runs::default(),
            };
            let share = (index + late).checked_sub(bands).map(|part| next_block.part(late, part));
            let turns = self.turns([offsets.len(), columns.len(), depth.len()]);
            let mut ahead = Ahead::new([next_band, share.unwrap_or_default()], turns);
            let target = c.at(top, columns.start);
            // SAFETY: the caller's promise.
            unsafe {
                self.multiply(strips, (panels, dtype), &Finish::new(&target), &mut ahead);
                target.activate(self.isa, offsets.len(), columns.len());
            }
        }
    }

    /// How many turns of prefetching a product of this many rows, columns and steps gives.
    #[inline]
    pub fn turns(&self, [rows, columns, depth]: [usize; 3]) -> usize {
        rows.div_ceil(ROWS) * columns.div_ceil(self.width) * (depth / UNROLL)
    }

    /// Whether the tile itself widens halves, for this many rows.
    fn widens(&self, rows: usize) -> bool {
        T::SINGLE && self.lanes > 4 && rows <= WIDENING_ROWS
    }

    /// Multiplies rows of A by panels of this dtype, with no blocking.
    ///
    /// # Safety
    /// All that the arguments describe is valid, and that part of C is the caller's alone. Halves
    /// come only where the tile [`widens`](Self::widens).
    pub unsafe fn multiply(
        &self,
        a: Strips<T>,
        (b, dtype): (Panels<T>, DType),
        finish: &Finish<T>,
        ahead: &mut Ahead,
    ) {
        #[inline(always)]
        unsafe fn on<L: crate::simd::Lanes>(
            l: L,
            operands: Operands<L::T, L::T>,
            dtype: DType,
            ahead: &mut Ahead,
        ) {
            let Operands { a, b, finish } = operands;
            let halves = Operands { a, b: b.cast(), finish };
            // SAFETY: the caller's promise.
            unsafe {
                if const { L::T::SINGLE && L::LANES > 4 } {
                    match dtype {
                        DType::F16 => return tile::multiply(l, Widen::<true>, &halves, ahead),
                        DType::Bf16 => return tile::multiply(l, Widen::<false>, &halves, ahead),
                        _ => {}
                    }
                }
                tile::multiply(l, Plain, &operands, ahead);
            }
        }
        // SAFETY: the caller's promise.
        simd!(self.isa, T, |l| unsafe { on(l, Operands { a, b, finish }, dtype, ahead) });
    }

    /// Whether the tile reads such columns of B where they lie, for this many rows: they are whole
    /// vectors, and either their rows are as close together as a panel's, or few strips need them.
    fn reads_in_place(
        &self,
        dtype: DType,
        [rows, columns]: [usize; 2],
        strides: [usize; 2],
    ) -> bool {
        let is_narrow = strides[0] * size_of::<T>() <= 256 && rows != usize::MAX;
        let is_like_panels = strides[1] == 1 && columns.is_multiple_of(self.lanes);
        dtype == T::DTYPE && is_like_panels && (is_narrow || rows <= 2 * ROWS)
    }

    /// Where the element at this depth and column lies in B. In a packed one, the column starts a panel.
    #[inline]
    fn place(&self, b: &Right<T>, [near, left]: [usize; 2]) -> usize {
        match *b {
            Right::Packed { depth, .. } | Right::PackedHalves { depth, .. } => {
                left * depth + near * self.width
            }
            Right::Narrow { step, .. } => near * step + left,
            Right::Matrix { strides: [down, across], .. } => near * down + left * across,
        }
    }

    /// The memory of a block of B.
    fn runs_of(&self, b: &Right<T>, [depth, columns]: &[Range<usize>; 2]) -> Runs {
        if columns.is_empty() {
            return Runs::default();
        }
        let shape = [depth.len(), columns.len()];
        let panels = [columns.len().div_ceil(self.width), depth.len() * self.width];
        match b.offset_by(self.place(b, [depth.start, columns.start])) {
            Right::Matrix { start, dtype, strides } if dtype == T::DTYPE => {
                Runs::matrix(start.cast::<T>(), shape, strides)
            }
            Right::Matrix { start, strides, .. } => {
                Runs::matrix(start.cast::<u16>(), shape, strides)
            }
            Right::Packed { start, depth } => Runs::new(start, panels, depth * self.width),
            Right::PackedHalves { start, depth, .. } => {
                Runs::new(start, panels, depth * self.width)
            }
            Right::Narrow { start, step } => Runs::new(start, [shape[0], step], step),
        }
    }

    /// A block of B as panels, for a pass of `rows` rows: packed into `memory` where that pays.
    ///
    /// # Safety
    /// The ranges lie in B.
    unsafe fn panels(
        &self,
        b: Right<T>,
        [depth, columns]: [Range<usize>; 2],
        rows: usize,
        memory: &mut [T],
    ) -> Panels<T> {
        let Self { isa, width, .. } = *self;
        let shape @ [_, count] = [depth.len(), columns.len()];
        let in_place =
            |start, depth_step| Panels { start, panel_step: width, depth_step, columns: count };
        match b.offset_by(self.place(&b, [depth.start, columns.start])) {
            Right::Packed { start, depth } => return Panels::packed(start, [depth, count], width),
            Right::Narrow { start, step } => return in_place(start, step),
            Right::Matrix { start, dtype, strides } => {
                if self.reads_in_place(dtype, [rows, count], strides) {
                    return in_place(start.cast(), strides[0]);
                }
                // SAFETY: the caller's promise.
                unsafe { pack::block(isa, start, dtype, shape, strides, width, memory) };
            }
            Right::PackedHalves { start, dtype, depth: full } => {
                let len = depth.len() * width;
                for panel in 0..count.div_ceil(width) {
                    let from = start.wrapping_add(panel * full * width).cast();
                    // SAFETY: this is a stretch of one panel.
                    unsafe { read_line(isa, dtype, (from, 1), &mut memory[panel * len..][..len]) };
                }
            }
        }
        Panels::packed(memory.as_ptr(), shape, width)
    }
}
