//! The gradient of the weights, which is the forward pass transposed: dy is transformed as its
//! results are, and dw as its weights.
//!
//! Each task sums some tiles into 16 matrices of its own. Where a whole set for each thread would be
//! too large, tasks share the tiles and take a block of dw's inputs and outputs each.

use super::{
    Channels, POINTS, RUN, both_ways, gather, load, packed_place, pitch, plane, planes_len,
    run_len, runs, scatter, transform_image,
};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::grid::{Grid, Region};
use crate::ops::convolution::slabs::{Cut, Images, Part, Slabs};
use crate::ops::convolution::{Geometry, Job};
use crate::simd::{Isa, Lanes, Real, simd};
use crate::staging::{carve, carved_len};
use crate::threads::share;
use crate::work::Work;
use std::ops::Range;

/// A block's sides are multiples of this, which is a whole number of panels.
const BLOCK_UNIT: usize = 64;

#[derive(Clone, Copy)]
struct Plan<T> {
    gemm: Gemm<T>,
    isa: Isa,
    /// Into how many parts the tiles are divided.
    parts: usize,
    /// Of dw's inputs and outputs.
    blocks: Grid,
    run: usize,
    /// The distance between the rows of a task's sums.
    pitch: usize,
}

impl<T: Real> Plan<T> {
    fn new(work: &Work, first: &Geometry) -> Self {
        let (Geometry { inputs, outputs, .. }, threads) = (*first, work.pool.threads());
        let affordable = threads * work.allowance() / (POINTS * inputs * outputs * size_of::<T>());
        let most = threads.min(first.tiles() / RUN).min(affordable).max(1);
        let mut blocks = Grid::whole([inputs, outputs].into());
        while most * blocks.len() < threads {
            let side = usize::from(blocks.step[1] > blocks.step[0]);
            if blocks.step[side] < 2 * BLOCK_UNIT {
                break;
            }
            blocks.step[side] = blocks.step[side].div_ceil(2).next_multiple_of(BLOCK_UNIT);
        }
        Self {
            gemm: Gemm::new(work),
            isa: work.isa,
            parts: most.min(threads / blocks.len()).max(1),
            blocks,
            run: run_len::<T>(work, blocks.step[0] + blocks.step[1]),
            pitch: pitch::<T>(work.isa, blocks.step[1]),
        }
    }

    fn sums_len(&self) -> usize {
        planes_len(self.blocks.step[0] * self.pitch)
    }

    /// For a task's transformed windows and slopes, and for the matrix kernel.
    fn buffer_lens(&self) -> [usize; 3] {
        [
            planes_len(self.run * pitch::<T>(self.isa, self.blocks.step[0])),
            planes_len(self.gemm.packed_len(self.run, self.blocks.step[1])),
            self.gemm.scratch_len_if_packed(self.run),
        ]
    }

    /// Adds some tiles of a slab to a block's sums. The first slab overwrites them.
    fn add_tiles(
        &self,
        part: &Part<T>,
        (block, tiles): (Region, Range<usize>),
        zeros: &[T],
        [sums, memory]: [&mut [T]; 2],
    ) {
        let (Self { gemm, isa, .. }, geometry) = (*self, &part.geometry);
        let [windows, slopes, scratch] = carve(memory, self.buffer_lens());
        let channels = |data, size, step, axis: usize| Channels {
            data: <[T]>::get(data, block.start[axis]..).unwrap_or_default(),
            size,
            step,
            zeros: &zeros[..block.shape[axis]],
        };
        let x = channels(part.source, geometry.input, geometry.inputs, 0);
        let dy = channels(part.beside, geometry.output, geometry.outputs, 1);
        let pitches = [0, 1].map(|axis| pitch::<T>(isa, block.shape[axis]));
        for (index, run) in runs(tiles, self.run).enumerate() {
            transform_image(isa, geometry, x, run.clone(), windows);
            simd!(isa, T, |l| for (row, tile) in run.clone().enumerate() {
                let square = dy.pixels::<2>(geometry.corner(tile));
                l.each(
                    block.shape[1],
                    #[inline(always)]
                    |at| {
                        let square = both_ways(
                            load(l, at, &square),
                            #[inline(always)]
                            |[a, b]| [a, a + b, a - b, -b],
                        );
                        scatter(l, square, slopes, packed_place(self.run, row, at));
                    },
                );
            });
            let factor = T::from(index > 0 || !part.is_first);
            for point in 0..POINTS {
                let product = Product {
                    a: Left::matrix(
                        plane(windows, point),
                        [block.shape[0], run.len()],
                        [1, pitches[0]],
                    ),
                    b: Right::Packed { start: plane(slopes, point), depth: self.run },
                    c: Target::new(plane(sums, point), self.pitch, factor),
                    columns: pitches[1],
                };
                // SAFETY: each plane has room for these.
                unsafe { gemm.serial(&product, scratch) };
            }
        }
    }

    /// Adds up the parts of one input's sums, and transforms them into its row of each tap.
    #[inline(always)]
    fn finish_row<L: Lanes<T = T>>(
        &self,
        l: L,
        sums: &[T],
        input: usize,
        mut taps: [&mut [T]; 9],
        factor: T,
    ) {
        let (Grid { shape, step }, len) = (self.blocks, self.sums_len());
        let across = shape[1].div_ceil(step[1]);
        let blocks = sums.chunks(self.parts * len).skip(input / step[0] * across);
        for (left, sums) in (0..shape[1]).step_by(step[1]).zip(blocks) {
            l.each(
                step[1].min(shape[1] - left),
                #[inline(always)]
                |at| {
                    let mut total = [[l.constant(0.0); 4]; 4];
                    for part in sums.chunks(len) {
                        let square = gather(l, part, input % step[0] * self.pitch + at.start);
                        for point in 0..POINTS {
                            total[point / 4][point % 4] += square[point / 4][point % 4];
                        }
                    }
                    let half = T::of(0.5);
                    let square = both_ways(
                        total,
                        #[inline(always)]
                        |[a, b, c, d]| [a + (b + c) * half, (b - c) * half, (b + c) * half + d],
                    );
                    for (tap, dw) in taps.iter_mut().enumerate() {
                        at.accumulate(&mut dw[left..], factor, square[tap / 3][tap % 3]);
                    }
                },
            );
        }
    }
}

pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    (dw, factor): (&'a mut [T], T),
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, Cut::FORWARD);
    let (plan, Geometry { inputs, outputs, .. }) = (Plan::<T>::new(work, &slabs.first()), geometry);
    let (parts, tasks) = (plan.parts, plan.parts * plan.blocks.len());
    let scratch_len = tasks * carved_len(&plan.buffer_lens());
    let lens = [slabs.buffer_len(), inputs.max(outputs), tasks * plan.sums_len(), scratch_len];
    Job::new(lens, move |[staged, zeros, sums, scratch]| {
        zeros.fill(T::ZERO);
        slabs.each(staged, |part| {
            work.pool.split_into(tasks, tasks).run([&mut *sums, &mut *scratch], |task, memory| {
                let tiles = share(part.geometry.tiles(), parts, task.start % parts);
                plan.add_tiles(&part, (plan.blocks.get(task.start / parts), tiles), zeros, memory);
            });
        });
        let mut taps = dw.chunks_mut(inputs * outputs);
        let taps: [&mut [T]; 9] = std::array::from_fn(|_| taps.next().unwrap_or_default());
        work.pool.split(inputs, outputs * (POINTS * parts + 9)).run(taps, |rows, mut taps| {
            simd!(plan.isa, T, |l| for (index, input) in rows.enumerate() {
                let row = taps.each_mut().map(|tap| &mut tap[index * outputs..]);
                plan.finish_row(l, sums, input, row, factor);
            });
        });
    })
}
