//! The convolution itself.

use super::{
    Channels, POINTS, RUN, both_ways, gather, load, packed_place, pitch, plane, planes_len,
    run_len, runs, transform_image,
};
use crate::gemm::{Finish, Gemm, Left, Product, Right, Target};
use crate::ops::convolution::slabs::{Cut, Images, Slabs};
use crate::ops::convolution::{Filter, Geometry, Job, Weights};
use crate::simd::{Isa, Real, simd};
use crate::threads::{Scratch, SharedSlice, Split};
use crate::work::Work;
use std::ops::Range;

/// The tiles of a slab, divided among threads.
fn tasks<'a>(work: &Work<'a>, geometry: &Geometry) -> Split<'a> {
    let tiles = geometry.tiles();
    let wanted = work.pool.split(tiles, 2 * geometry.inputs * geometry.outputs).parts;
    work.pool
        .split_into(tiles, wanted.min(tiles.div_ceil(RUN).next_multiple_of(work.pool.threads())))
}

pub fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    filter: Filter<'a, T>,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, Cut::FORWARD);
    let (Geometry { inputs, outputs, .. }, gemm, isa) = (geometry, Gemm::<T>::new(work), work.isa);
    let pitches = [inputs, outputs].map(|channels| pitch::<T>(isa, channels));
    let run = run_len::<T>(work, inputs + outputs);
    let sizes = pitches.map(|pitch| planes_len(run * pitch));
    let workers = tasks(work, &slabs.first()).workers();
    let is_packed = matches!(filter.w, Weights::Packed(_));
    let lens = [
        slabs.buffer_len(),
        filter.w.buffer_len(),
        if is_packed { 0 } else { weights_len(&gemm, [inputs, outputs]) },
        inputs,
        Scratch::<T>::len(workers, sizes[0] + sizes[1]),
    ];
    Job::new(lens, move |[staged, w, planes, zeros, scratch]| {
        let mut weights = filter.w.elements(work, w);
        if !is_packed {
            transform_weights(work, [inputs, outputs], weights, planes);
            weights = planes;
        }
        zeros.fill(T::ZERO);
        let mut scratch = Scratch::new(scratch, workers);
        slabs.each(staged, |mut part| {
            let (geometry, target) = (part.geometry, filter.target(&mut part));
            let x = Channels {
                data: part.source,
                size: geometry.input,
                step: inputs,
                zeros: &zeros[..inputs],
            };
            tasks(work, &geometry).ranges_with_scratch(&mut scratch, |tiles, scratch| {
                let (windows, sums) = scratch[..sizes[0] + sizes[1]].split_at_mut(sizes[0]);
                for run in runs(tiles, run) {
                    transform_image(isa, &geometry, x, run.clone(), windows);
                    for (point, weights) in weights.chunks(weights.len() / POINTS).enumerate() {
                        let product = Product {
                            a: Left::matrix(
                                plane(windows, point),
                                [run.len(), inputs],
                                [pitches[0], 1],
                            ),
                            b: Right::Packed { start: weights.as_ptr(), depth: inputs },
                            c: Target::new(plane(sums, point), pitches[1], T::ZERO),
                            columns: pitches[1],
                        };
                        // SAFETY: each plane has room for a run.
                        unsafe { gemm.serial(&product, &mut []) };
                    }
                    // SAFETY: the target is this slab's result, and only this task has these tiles.
                    unsafe { store_tiles(isa, &geometry, run, sums, &target) };
                }
            });
        });
    })
}

/// How many elements [`transform_weights`] needs.
pub fn weights_len<T: Real>(gemm: &Gemm<T>, [inputs, outputs]: [usize; 2]) -> usize {
    planes_len(gemm.packed_len(inputs, outputs))
}

/// Fills 16 packed matrices of inputs by outputs.
pub fn transform_weights<T: Real>(
    work: &Work,
    [inputs, outputs]: [usize; 2],
    w: &[T],
    planes: &mut [T],
) {
    let isa = work.isa;
    let (plane, planes) = (planes.len() / POINTS, SharedSlice::new(planes));
    work.pool.split(inputs, 25 * outputs).ranges(|rows| {
        simd!(isa, T, |l| for row in rows {
            let tap = |i: usize, j: usize| &w[((3 * i + j) * inputs + row) * outputs..];
            let taps: [[&[T]; 3]; 3] = std::array::from_fn(|i| std::array::from_fn(|j| tap(i, j)));
            l.each(
                outputs,
                #[inline(always)]
                |at| {
                    let half = T::of(0.5);
                    let square = both_ways(
                        load(l, at, &taps),
                        #[inline(always)]
                        |[a, b, c]| [a, (a + c + b) * half, (a + c - b) * half, c],
                    );
                    let whole = l.at(0);
                    for point in 0..POINTS {
                        let first = point * plane + packed_place(inputs, row, at);
                        // SAFETY: this is a vector of a packed plane's row, which is this task's.
                        let to = unsafe { planes.part(first, whole.count) };
                        whole.store(to, square[point / 4][point % 4]);
                    }
                },
            );
        });
    });
}

/// Transforms the sums of a run of tiles back into pixels.
///
/// # Safety
/// `target` is a whole y of this geometry, and these tiles of it are the caller's alone.
unsafe fn store_tiles<T: Real>(
    isa: Isa,
    geometry: &Geometry,
    tiles: Range<usize>,
    sums: &[T],
    target: &Target<T>,
) {
    let Geometry { outputs, output: [height, width], .. } = *geometry;
    let (finish, pitch) = (Finish::new(target), pitch::<T>(isa, outputs));
    simd!(isa, T, |l| for (row, tile) in tiles.enumerate() {
        let [image, top, left] = geometry.corner(tile);
        let first = (image * height + top) * width + left;
        let size = [2.min(height - top), 2.min(width - left)];
        l.each(
            outputs,
            #[inline(always)]
            |at| {
                let square = both_ways(
                    gather(l, sums, row * pitch + at.start),
                    #[inline(always)]
                    |[a, b, c, d]| [a + b + c, b - c - d],
                );
                for (i, j) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                    if i < size[0] && j < size[1] {
                        let pixel = first + i * width + j;
                        // SAFETY: this pixel of y exists, and only this tile has it.
                        unsafe { finish.store(l, pixel, at.start, at.count, square[i][j]) };
                    }
                }
            },
        );
        for i in 0..size[0] {
            // SAFETY: as above.
            unsafe { target.at(first + i * width, 0).activate(isa, size[1], outputs) };
        }
    });
}
