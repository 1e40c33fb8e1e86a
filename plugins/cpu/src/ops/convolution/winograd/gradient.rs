//! The gradient of the weights, which is the forward pass transposed: dy is transformed as its
//! results are, and dw as its weights.
//!
//! All threads transform a batch of tiles. Then each task sums them into the points of one block of
//! dw, and transforms those back while they are in its cache. Where dw has too few blocks for the
//! threads, the tiles are divided too, and each part of them has a dw of its own.

use super::tiles::{Planes, Side, transform_tiles};
use super::transforms::{both_ways, transform};
use super::{Tiling, breadth, by_side};
use crate::gemm::{Ahead, Finish, Gemm, Panels, Runs, Strips};
use crate::grid::slab_len;
use crate::ops::convolution::slabs::{Cut, Images, Slabs};
use crate::ops::convolution::taps::Taps;
use crate::ops::convolution::{Geometry, Gradient, Job};
use crate::simd::{Isa, Real, SimdBase, SimdFloat, simd};
use crate::staging::{carve, carved_len};
use crate::threads::{Scratch, share};
use crate::work::Work;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The inputs of a block.
const HEIGHT: usize = 32;
/// The fewest tiles that repay transforming a block's sums, and the most that are summed in one go.
const FEWEST_TILES: usize = 24;
const MOST_TILES: usize = 2048;

/// Into how many parts to divide some tiles, so that their blocks divide evenly among the threads.
fn parts(tiles: usize, blocks: usize, threads: usize) -> usize {
    let most = (tiles / FEWEST_TILES).clamp(1, (8 * threads).div_ceil(blocks));
    // The busiest thread's share, in thousandths of the mean.
    let busiest =
        |parts: &usize| (parts * blocks).div_ceil(threads) * threads * 1000 / (parts * blocks);
    let leaves_idle = |parts: &usize| parts * blocks < threads;
    (1..=most).min_by_key(|parts| (leaves_idle(parts), busiest(parts).max(1125))).unwrap_or(1)
}

/// What the tasks share.
#[derive(Clone, Copy)]
struct Pass<T> {
    gemm: Gemm<T>,
    isa: Isa,
    tiling: Tiling,
    /// Of the tiles of x and of dy.
    windows: Planes<T>,
    slopes: Planes<T>,
    /// Of a block's inputs by its outputs.
    sums: Planes<T>,
}

pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    (geometry, tiling): (Geometry, Tiling),
    images: Rc<Images<'a, T>>,
    (dw, factor): Gradient<T>,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, Cut::FORWARD);
    let (Geometry { inputs, outputs, .. }, gemm) = (geometry, Gemm::<T>::new(work));
    let (points, breadth, tiles) =
        (tiling.points(), breadth(&gemm, outputs), tiling.tiles(&slabs.first()));
    let workers = gemm.workers(work, points, [inputs, outputs, tiles]);
    let most = slab_len(workers) / (points * (inputs + outputs));
    let batch = tiles.div_ceil(tiles.div_ceil(most.clamp(4 * FEWEST_TILES, MOST_TILES)));
    let (down, across) = (inputs.div_ceil(HEIGHT), outputs.div_ceil(breadth));
    let parts = parts(batch, down * across, workers);
    let pass = Pass {
        gemm,
        isa: work.isa,
        tiling,
        windows: Planes::new(tiling, batch, [HEIGHT; 2]),
        slopes: Planes::new(tiling, batch, [breadth, gemm.width]),
        sums: Planes::new(tiling, HEIGHT, [breadth; 2]),
    };
    let own = [pass.sums.len(1), HEIGHT * 9 * breadth];
    let lens = [
        slabs.buffer_len(),
        pass.windows.len(inputs),
        pass.slopes.len(outputs),
        (parts - 1) * dw.len(),
        Scratch::<T>::len(workers, carved_len(&own)),
    ];
    Job::attempt(lens, move |[staged, windows, slopes, others, scratch]| {
        let (windows, slopes) =
            (pass.windows.within(windows, inputs), pass.slopes.within(slopes, outputs));
        let others = &Taps::ordered(others.as_mut_ptr(), dw.shape);
        let dw_of = |part: usize| match part {
            0 => (dw, factor),
            _ => {
                (Taps::ordered(others.start.wrapping_add((part - 1) * dw.len()), dw.shape), T::ZERO)
            }
        };
        let (mut scratch, is_finite) = (Scratch::new(scratch, workers), AtomicBool::new(true));
        slabs.each(staged, |slab| {
            let (geometry, isa) = (&slab.geometry, pass.isa);
            let tiles = tiling.tiles(geometry);
            for first in (0..tiles).step_by(batch) {
                let (count, is_first) = (batch.min(tiles - first), slab.is_first && first == 0);
                work.pool.split(count, 2 * points * (inputs + outputs)).ranges(|rows| {
                    let tiles = first + rows.start..first + rows.end;
                    for (image, to) in
                        [((slab.source, Side::X), &windows), ((slab.beside, Side::Dy), &slopes)]
                    {
                        // SAFETY: the planes have room for a batch, and these rows are this task's.
                        unsafe {
                            transform_tiles(
                                isa,
                                (geometry, tiling),
                                image,
                                tiles.clone(),
                                (*to, rows.start),
                            )
                        };
                    }
                });
                let tasks = parts * across * down;
                work.pool.split_into(tasks, tasks).ranges_with_scratch(
                    &mut scratch,
                    |tasks, scratch| {
                        let [sums, lines] = carve(scratch, own);
                        let pass =
                            Pass { windows, slopes, sums: pass.sums.within(sums, 1), ..pass };
                        for task in tasks {
                            let (near, left) =
                                (task % down * HEIGHT, task / down % across * breadth);
                            let block = [
                                near..inputs.min(near + HEIGHT),
                                left..outputs.min(left + breadth),
                            ];
                            let part = task / down / across;
                            let (dw, factor) = dw_of(part);
                            let gradient =
                                (dw.block(block.clone()), if is_first { factor } else { T::ONE });
                            // SAFETY: the planes hold these tiles, and this block of this dw is this task's.
                            unsafe {
                                pass.multiply(share(count, parts, part), block);
                                if !pass.add_to(gradient, lines) {
                                    is_finite.store(false, Relaxed);
                                }
                            }
                        }
                    },
                );
            }
        });
        // SAFETY: all are this job's.
        (1..parts).for_each(|part| unsafe { dw_of(part).0.share_copy(work, dw, T::ONE) });
        is_finite.into_inner()
    })
}

impl<T: Real> Pass<T> {
    /// Sums some tiles into the points of a block.
    ///
    /// # Safety
    /// The planes are valid, and hold those tiles.
    unsafe fn multiply(&self, tiles: Range<usize>, [inputs, outputs]: [Range<usize>; 2]) {
        let Self { gemm, windows, slopes, sums, .. } = *self;
        let rows: [usize; HEIGHT] = std::array::from_fn(|row| row);
        let columns = outputs.len().next_multiple_of(gemm.lanes);
        let turns = gemm.turns([inputs.len(), columns, tiles.len()]);
        for point in 0..sums.points {
            let a = windows.at(tiles.start, inputs.start).wrapping_add(point * windows.plane);
            let b = slopes.at(tiles.start, outputs.start).wrapping_add(point * slopes.plane);
            let panels = [columns.div_ceil(gemm.width), tiles.len() * gemm.width];
            let next = [
                Runs::new(b.wrapping_add(slopes.plane), panels, slopes.rows * gemm.width),
                Runs::new(a.wrapping_add(windows.plane), [tiles.len(), HEIGHT], HEIGHT),
            ];
            let a = Strips {
                start: a,
                rows: &rows[..inputs.len()],
                runs: &[(0, tiles.len())],
                step: HEIGHT,
            };
            let b = Panels::packed(b, [slopes.rows, columns], gemm.width);
            let finish =
                Finish::running(sums.start.wrapping_add(point * sums.plane), sums.panel, false);
            // SAFETY: the caller's promise.
            unsafe { gemm.multiply(a, (b, T::DTYPE), &finish, &mut Ahead::new(next, turns)) };
        }
    }

    /// Transforms the sums into `lines`, adds those to a block of dw, and says whether they are all finite.
    ///
    /// # Safety
    /// The sums are that block's, which is the caller's alone.
    unsafe fn add_to(&self, (dw, factor): Gradient<T>, lines: &mut [T]) -> bool {
        let (Self { isa, tiling, sums, .. }, [_, inputs, outputs]) = (*self, dw.shape);
        let pitch = sums.panel;
        let lines = lines[..inputs * 9 * pitch].as_mut_ptr();
        let is_finite = by_side!(tiling, T, N => simd!(isa, T, |l| {
            let zero = l.constant(0.0);
            // They stay 0, unless they meet an infinity or NaN.
            let mut probes = [zero; 3];
            for row in 0..inputs {
                for column in (0..outputs).step_by(l.at(0).count) {
                    let place = sums.start.wrapping_add(row * pitch + column);
                    both_ways(
                        l,
                        transform!(gradient::<N>, N => 3),
                        #[inline(always)]
                        // SAFETY: the caller's promise.
                        |i, j| unsafe { l.read(place.add((i * N + j) * sums.plane)) },
                        #[inline(always)]
                        |i, j, sum| {
                            probes[j] = sum.mul_add(zero, probes[j]);
                            // SAFETY: it is a vector of the lines.
                            unsafe { l.write(lines.add((row * 9 + i * 3 + j) * pitch + column), sum) };
                        },
                    );
                }
            }
            probes.iter().all(|probe| probe.as_slice().iter().all(|&lane| lane == T::ZERO))
        }));
        // SAFETY: the caller's promise.
        unsafe { Taps::new(lines, dw.shape, [pitch, 9 * pitch, 1]).copy_to(isa, dw, factor) };
        is_finite
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::assert_even;

    #[test]
    fn blocks_and_parts_divide_evenly_on_any_number_of_threads() {
        for problem @ (tiles, blocks) in
            [(784, 2), (900, 8), (256, 8), (64, 32), (16, 128), (96, 2048)]
        {
            for threads in 1..=128 {
                let parts = parts(tiles, blocks, threads);
                let tasks =
                    (0..parts * blocks).map(|task| share(tiles, parts, task / blocks).len());
                let piece = tiles.div_ceil((tiles / FEWEST_TILES).max(1));
                assert_even(&Vec::from_iter(tasks), threads, piece, &problem);
            }
        }
    }
}
