//! Running products on several threads.

use super::plan::{Plan, Problem};
use super::tile::Finish;
use super::{Gemm, Product, Right, Target, thin};
use crate::grid::slab_len;
use crate::simd::{Real, simd};
use crate::threads::{Scratch, SharedSlice, share};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// How many multiplications take as long as reading or writing an element.
const PER_ELEMENT: usize = 8;
/// A thin product takes as long to read B as this many rows take to multiply.
const THIN_ROWS: usize = 8;
/// A task with fewer rows spends over 1% of its time on packing B for itself.
const PACKING_ROWS: usize = 768;

/// Calls `body` with temporary memory, which is empty if there is none to be had.
fn with_spare<T: Real>(work: &Work, len: usize, body: impl FnOnce(&mut [T])) {
    let mut memory = work.call.scratch().take(len * size_of::<T>()).ok();
    let bytes = memory.as_mut().and_then(|memory| memory.bytes().ok());
    body(bytes.map_or(&mut [], bytemuck::cast_slice_mut));
}

impl<T: Real> Gemm<T> {
    /// The threads that `count` products of this shape, `[m, n, k]`, can keep busy.
    #[inline]
    pub fn workers(&self, work: &Work, count: usize, [m, n, k]: [usize; 3]) -> usize {
        let sides = [m.max(THIN_ROWS), n.next_multiple_of(self.lanes), k.max(8)];
        let effort = sides.into_iter().fold(count, usize::saturating_mul);
        work.pool.tasks_for(effort / PER_ELEMENT).clamp(1, work.pool.threads())
    }

    /// Scratch for those threads.
    #[inline]
    pub fn scratch<'a>(
        &self,
        work: &'a Work,
        count: usize,
        size: [usize; 3],
    ) -> Result<Scratch<'a, T>> {
        work.scratch(self.workers(work, count, size), self.scratch_len())
    }

    /// Computes `count` products of one shape, on the threads that the scratch is for.
    ///
    /// # Safety
    /// Each is as [`serial`](Self::serial) needs, and their Cs are apart.
    pub unsafe fn run(
        &self,
        work: &Work,
        scratch: &mut Scratch<T>,
        count: usize,
        products: &(dyn Fn(usize) -> Product<T> + Sync),
    ) {
        let first = products(0);
        let size @ [rows, columns, depth] =
            [first.a.rows.len(), first.columns, first.a.depth.len()];
        if count == 0 || rows == 0 || columns == 0 {
            return;
        }
        if count > 1 && thin::is_tiny(&first, self.lanes) {
            let split = work.pool.split(count, 32 + rows * depth);
            // SAFETY: the caller's promise.
            return split.ranges(|range| unsafe { thin::multiply_tiny(self.isa, range, products) });
        }
        let threads = self.workers(work, count, size).min(scratch.workers);
        if threads <= 1 {
            return work.pool.split_into(count, 1).ranges_with_scratch(scratch, |all, scratch| {
                // SAFETY: the caller's promise.
                all.for_each(|index| unsafe { self.serial(&products(index), scratch) });
            });
        }
        let Self { lanes, width, .. } = *self;
        let gathers = self.gathers(&first);
        let streams =
            thin::suits(&first) && matches!(first.b, Right::Matrix { strides: [_, 1], .. });
        let problem = Problem { count, rows, columns, depth, lanes, width, gathers, streams };
        let job = Job { gemm: *self, work, problem, threads };
        // SAFETY: the caller's promise.
        unsafe {
            match problem.layers(threads) {
                _ if count > 1 => job.tiles(scratch, &|index| (products(index), 0..depth)),
                1 => job.single(scratch, &first),
                layers => job.layered(scratch, &first, layers),
            }
        }
    }
}

/// Products on their way to the threads. All its functions need the promise of [`Gemm::run`].
#[derive(Clone, Copy)]
struct Job<'a, 'w, T> {
    gemm: Gemm<T>,
    work: &'a Work<'w>,
    problem: Problem,
    threads: usize,
}

impl<T: Real> Job<'_, '_, T> {
    /// Divides the tiles of products, each of which comes with the part of its depth to sum.
    unsafe fn tiles(
        &self,
        scratch: &mut Scratch<T>,
        products: &(dyn Fn(usize) -> (Product<T>, Range<usize>) + Sync),
    ) {
        let (gemm, plan) = (self.gemm, Plan::new(self.problem, self.threads));
        let split = self.work.pool.split_into(plan.tasks(), plan.tasks());
        split.ranges_with_scratch(scratch, move |tasks, scratch| {
            for task in tasks {
                plan.rectangles(task, |index, [rows, columns]| {
                    let (product, depth) = products(index);
                    // SAFETY: the caller's promise. No two tasks have the same tile.
                    unsafe { gemm.part(&product, [rows, columns, depth], scratch) };
                });
            }
        });
    }

    /// Where several tasks would each pack the same columns of B, all threads pack them once, a
    /// slab at a time. That changes no bit of the result.
    unsafe fn single(&self, scratch: &mut Scratch<T>, product: &Product<T>) {
        let Self { gemm, problem: Problem { columns, depth, width, .. }, .. } = *self;
        let rows = Plan::new(self.problem, self.threads).rows_sharing_b();
        let is_repacked = |rows| match product.b {
            Right::Matrix { dtype, strides, .. } => {
                !gemm.reads_in_place(dtype, [rows, columns], strides)
            }
            _ => false,
        };
        let shares = rows.is_some_and(|rows| rows < PACKING_ROWS && is_repacked(rows));
        // SAFETY: the caller's promise.
        let whole = |scratch: &mut _| unsafe { self.tiles(scratch, &|_| (*product, 0..depth)) };
        if !shares || thin::suits(product) || gemm.packed_len(depth, columns) < gemm.block / 8 {
            return whole(scratch);
        }
        let (most, thickness) = (slab_len(self.threads), gemm.thickness(product));
        let panels = columns.div_ceil(width);
        let breadth = panels.div_ceil(panels.div_ceil(most / (thickness * width))) * width;
        let deepest = most / (breadth * thickness) * thickness;
        with_spare(self.work, deepest.min(depth) * breadth, |memory| {
            if memory.is_empty() {
                return whole(scratch);
            }
            for left in (0..columns).step_by(breadth) {
                for near in (0..depth).step_by(deepest) {
                    let block =
                        [near..depth.min(near + deepest), left..columns.min(left + breadth)];
                    // SAFETY: the caller's promise, and the block lies in B.
                    unsafe { self.slab(scratch, product, block, memory) };
                }
            }
        });
    }

    /// Packs some depth and columns of B into `memory`, and multiplies by them.
    unsafe fn slab(
        &self,
        scratch: &mut Scratch<T>,
        product: &Product<T>,
        [depth, columns]: [Range<usize>; 2],
        memory: &mut [T],
    ) {
        let (gemm, width) = (self.gemm, self.gemm.width);
        let shared = SharedSlice::new(memory);
        let panel = depth.len() * width;
        self.work.pool.split(columns.len().div_ceil(width), 2 * panel).ranges(|panels| {
            let left = columns.start + panels.start * width;
            let own = left..columns.end.min(left + panels.len() * width);
            // SAFETY: the caller's promise, and these panels are this part's alone.
            unsafe {
                let to = shared.part(panels.start * panel, panels.len() * panel);
                gemm.panels(product.b, [depth.clone(), own], usize::MAX, to);
            }
        });
        let start = memory.as_ptr();
        let slab = Product {
            a: product.a,
            // It is addressed as if it started at a depth of 0.
            b: Right::Packed { start: start.wrapping_sub(depth.start * width), depth: depth.len() },
            c: product
                .c
                .at(0, columns.start)
                .pass(depth.start == 0, depth.end == self.problem.depth),
            columns: columns.len(),
        };
        let problem = Problem { columns: columns.len(), depth: depth.len(), ..self.problem };
        let slab = &slab;
        // SAFETY: the caller's promise, and that part of B is packed.
        unsafe { Self { problem, ..*self }.tiles(scratch, &|_| (*slab, depth.clone())) };
    }

    /// Sums parts of the depth into copies of C, and adds those up.
    unsafe fn layered(&self, scratch: &mut Scratch<T>, product: &Product<T>, layers: usize) {
        let Problem { rows: m, columns: n, depth, .. } = self.problem;
        with_spare(self.work, layers * m * n, |partials: &mut [T]| {
            if partials.is_empty() {
                // SAFETY: the caller's promise.
                return unsafe { self.single(scratch, product) };
            }
            let partial = &Target::new(partials.as_mut_ptr(), n, T::ZERO);
            let problem = Problem { count: layers, depth: depth / layers, ..self.problem };
            let layer = |index| {
                (Product { c: partial.at(index * m, 0), ..*product }, share(depth, layers, index))
            };
            // SAFETY: the caller's promise, and each layer has a C of its own.
            unsafe { Self { problem, ..*self }.tiles(scratch, &layer) };
            let (partials, isa) = (&*partials, self.gemm.isa);
            self.work.pool.split(m, n * layers).ranges(|rows| {
                let finish = Finish::new(&product.c);
                for row in rows.clone() {
                    simd!(isa, T, |l| l.each(
                        n,
                        #[inline(always)]
                        |at| {
                            let mut sum = l.constant(0.0);
                            for layer in 0..layers {
                                sum += at.load(&partials[(layer * m + row) * n..]);
                            }
                            // SAFETY: this row of C is this part's alone.
                            unsafe { finish.store(l, row, at.start, at.count, sum) };
                        }
                    ));
                }
                // SAFETY: as above.
                unsafe { product.c.at(rows.start, 0).activate(isa, rows.len(), n) };
            });
        });
    }
}
