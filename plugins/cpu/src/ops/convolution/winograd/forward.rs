//! The convolution itself.
//!
//! A task has some tiles and some outputs. It transforms a run of tiles, and then computes a block
//! of outputs at a time. Where one run is all there is, weights that are not packed are transformed
//! a few inputs at a time just before they are used, and never leave the cache.

use super::tiles::{Planes, Side, corners, transform_tiles};
use super::transforms::{both_ways, transform};
use super::weights::{self, transform_block, transform_weights};
use super::{Tiling, by_side};
use crate::gemm::{Ahead, Finish, Gemm, Panels, Plan, Problem, ROWS, Runs, Strips, Target};
use crate::ops::convolution::slabs::{Cut, Images, Slabs};
use crate::ops::convolution::taps::Taps;
use crate::ops::convolution::{Filter, Geometry, Job, Method};
use crate::simd::{Isa, Real, SimdBase, SimdFloat, simd};
use crate::staging::{carve, carved_len};
use crate::threads::Scratch;
use crate::work::Work;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The bounds on the tiles of a run.
pub(super) const SHORT_RUN: usize = 4 * ROWS;
const LONG_RUN: usize = 11 * ROWS;

/// What the tasks share.
#[derive(Clone, Copy)]
struct Pass<T> {
    gemm: Gemm<T>,
    isa: Isa,
    tiling: Tiling,
    /// Of the tiles of a run by the inputs, and by a block of outputs.
    windows: Planes<T>,
    sums: Planes<T>,
    /// Of all the weights, or else of those that a task has just transformed.
    weights: Planes<T>,
    /// The weights, if the tasks transform them.
    taps: Option<Taps<T>>,
}

pub fn correlate<'a, T: Real>(
    work: &'a Work,
    (geometry, tiling): (Geometry, Tiling),
    images: Rc<Images<'a, T>>,
    filter @ Filter { w, .. }: Filter<'a, T>,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, Cut::FORWARD);
    let (Geometry { inputs, outputs, .. }, gemm) = (geometry, Gemm::<T>::new(work));
    let whole = weights::planes(&gemm, tiling, [inputs, outputs]);
    let (points, breadth, tiles) = (tiling.points(), whole.block, tiling.tiles(&slabs.first()));
    let workers = gemm.workers(work, points, [tiles, outputs, inputs]);
    let plan = move |rows| {
        let Gemm { lanes, .. } = gemm;
        let (depth, width) = (points * inputs, breadth);
        let problem = Problem {
            count: 1,
            rows,
            columns: outputs,
            depth,
            lanes,
            width,
            gathers: true,
            streams: false,
        };
        Plan::new(problem, workers)
    };
    // A run stays in the cache, unless the weights are far from doing so and are worth reading less often.
    let is_large = whole.len(outputs) * size_of::<T>() > 2 * work.cache;
    let room = if is_large { work.allowance() } else { work.cache / 2 };
    let fitting = room / (points * (inputs + breadth) * size_of::<T>()) / ROWS * ROWS;
    let run = fitting.clamp(SHORT_RUN, LONG_RUN).min(tiles.next_multiple_of(ROWS));
    let packed = w.packed(work, Method::winograd(tiling));
    let is_fused = packed.is_none()
        && tiling.tiles(&geometry) <= run
        && plan(tiles).rows_sharing_b().is_none();
    let depth = match is_fused {
        true => (work.cache * 3 / 8 / (points * breadth * size_of::<T>()) / 16 * 16).max(16),
        false => inputs.next_multiple_of(gemm.lanes),
    };
    let mut pass = Pass {
        gemm,
        isa: work.isa,
        tiling,
        windows: Planes::new(tiling, run, [depth; 2]),
        sums: Planes::new(tiling, run, [breadth; 2]),
        weights: if is_fused { weights::planes(&gemm, tiling, [depth, outputs]) } else { whole },
        taps: None,
    };
    let own = [
        pass.windows.len(inputs),
        pass.sums.len(1),
        if is_fused { pass.weights.len(1) } else { 0 },
    ];
    let lens = [
        slabs.buffer_len(),
        if packed.is_some() { 0 } else { w.buffer_len() },
        if packed.is_some() || is_fused { 0 } else { whole.len(outputs) },
        Scratch::<T>::len(workers, carved_len(&own)),
    ];
    Job::attempt(lens, move |[staged, weights, planes, scratch]| {
        if let Some(packed) = packed {
            pass.weights.start = packed[..whole.len(outputs)].as_ptr().cast_mut();
        } else if is_fused {
            pass.taps = Some(w.taps(work, weights).group(0, 1, w.is_mirrored));
        } else {
            let taps = w.taps(work, weights).group(0, 1, w.is_mirrored);
            // SAFETY: the taps are valid.
            unsafe { transform_weights(work, tiling, taps, planes) };
            pass.weights = whole.within(planes, outputs);
        }
        let (mut scratch, is_finite) = (Scratch::new(scratch, workers), AtomicBool::new(true));
        slabs.each(staged, |mut part| {
            let (geometry, target) = (part.geometry, filter.target(&mut part));
            let (plan, x) = (plan(tiling.tiles(&geometry)), part.source);
            let split = work.pool.split_into(plan.tasks(), plan.tasks());
            split.ranges_with_scratch(&mut scratch, |tasks, scratch| {
                let [windows, sums, weights] = carve(scratch, own);
                let pass = Pass {
                    windows: pass.windows.within(windows, inputs),
                    sums: pass.sums.within(sums, 1),
                    weights: if is_fused { pass.weights.within(weights, 1) } else { pass.weights },
                    ..pass
                };
                for task in tasks {
                    plan.rectangles(task, |_, rectangle| {
                        // SAFETY: the planes have room, the target is this slab's result, and only
                        // this task has this rectangle.
                        if !unsafe { pass.rectangle(&geometry, x, rectangle, &target) } {
                            is_finite.store(false, Relaxed);
                        }
                    });
                }
            });
        });
        is_finite.into_inner()
    })
}

impl<T: Real> Pass<T> {
    /// Computes some outputs of some tiles, and says whether their sums were all finite.
    ///
    /// # Safety
    /// The planes are valid. `target` is a whole y of this geometry, and that part is the caller's alone.
    unsafe fn rectangle(
        &self,
        geometry: &Geometry,
        x: &[T],
        [tiles, outputs]: [Range<usize>; 2],
        target: &Target<T>,
    ) -> bool {
        let run =
            tiles.len().div_ceil(tiles.len().div_ceil(self.windows.rows)).next_multiple_of(ROWS);
        let block = |left: usize| left..outputs.end.min(left + self.sums.block);
        let mut is_finite = true;
        for first in tiles.clone().step_by(run) {
            let run = first..tiles.end.min(first + run);
            // SAFETY: the caller's promise.
            unsafe {
                transform_tiles(
                    self.isa,
                    (geometry, self.tiling),
                    (x, Side::X),
                    run.clone(),
                    (self.windows, 0),
                );
                for own in outputs.clone().step_by(self.sums.block).map(block) {
                    let next = block(if own.end < outputs.end { own.end } else { outputs.start });
                    self.multiply(run.len(), geometry.inputs, [own.clone(), next]);
                    is_finite &= self.store_tiles(geometry, run.clone(), own, target);
                }
            }
        }
        is_finite
    }

    /// Computes the sums of a block of outputs, and prefetches for the next block.
    ///
    /// # Safety
    /// The planes are valid, and hold the windows of this many tiles.
    unsafe fn multiply(&self, tiles: usize, inputs: usize, [outputs, next]: [Range<usize>; 2]) {
        let Self { gemm, windows, sums, weights, .. } = *self;
        let rows: [usize; LONG_RUN] = std::array::from_fn(|row| row * windows.panel);
        let columns = outputs.len().next_multiple_of(gemm.lanes);
        let layer = |near: usize| near..inputs.min(near + windows.block);
        for depth in (0..inputs).step_by(windows.block).map(layer) {
            let turns = gemm.turns([tiles, columns, depth.len()]);
            let (mut start, mut later) = (weights.at(0, outputs.start), Runs::default());
            if let Some(taps) = self.taps {
                let own = taps.block([depth.clone(), outputs.clone()]);
                // SAFETY: the caller's promise.
                unsafe { transform_block(self.isa, self.tiling, own, weights) };
                let block = if depth.end < inputs {
                    [layer(depth.end), outputs.clone()]
                } else {
                    [layer(0), next.clone()]
                };
                (start, later) = (weights.start, taps.block(block).runs());
            }
            for point in 0..sums.points {
                let a = windows.at(0, depth.start).wrapping_add(point * windows.plane);
                let b = start.wrapping_add(point * weights.plane);
                let next_b = match self.taps {
                    Some(_) => later.part(sums.points, point),
                    None if point + 1 < sums.points => weights.runs(b.wrapping_add(weights.plane)),
                    None => weights.runs(weights.at(0, next.start)),
                };
                let next_a =
                    Runs::new(a.wrapping_add(windows.plane), [1, tiles * windows.panel], 0);
                let a =
                    Strips { start: a, rows: &rows[..tiles], runs: &[(0, depth.len())], step: 1 };
                let b = Panels::packed(b, [weights.rows, columns], gemm.width);
                let c = sums.start.wrapping_add(point * sums.plane);
                let finish = Finish::running(c, sums.panel, depth.start > 0);
                // SAFETY: the caller's promise.
                unsafe {
                    gemm.multiply(
                        a,
                        (b, T::DTYPE),
                        &finish,
                        &mut Ahead::new([next_b, next_a], turns),
                    )
                };
            }
        }
    }

    /// Transforms the sums of a run of tiles back into pixels, and says whether they are all finite.
    ///
    /// # Safety
    /// As for [`rectangle`](Self::rectangle).
    unsafe fn store_tiles(
        &self,
        geometry: &Geometry,
        tiles: Range<usize>,
        outputs: Range<usize>,
        target: &Target<T>,
    ) -> bool {
        let (Self { isa, tiling, sums, .. }, [height, width]) = (*self, geometry.output);
        let (target, count) = (target.at(0, outputs.start), outputs.len());
        by_side!(tiling, T, N => simd!(isa, T, |l| {
            let (finish, lanes, zero) = (Finish::new(&target), l.at(0).count, l.constant(0.0));
            // They stay 0, unless they meet an infinity or NaN.
            let mut probes = [zero; N - 2];
            for (row, [image, top, left]) in corners(geometry, tiling, tiles).enumerate() {
                let first = (image * height + top) * width + left;
                let size = [(N - 2).min(height - top), (N - 2).min(width - left)];
                for column in (0..count).step_by(lanes) {
                    let place = sums.start.wrapping_add(row * sums.panel + column);
                    let count = lanes.min(count - column);
                    both_ways(
                        l,
                        transform!(results::<N>, N => N - 2),
                        #[inline(always)]
                        // SAFETY: the caller's promise.
                        |i, j| unsafe { l.read(place.add((i * N + j) * sums.plane)) },
                        #[inline(always)]
                        |i, j, sum| {
                            probes[j] = sum.mul_add(zero, probes[j]);
                            if i < size[0] && j < size[1] {
                                // SAFETY: this pixel of y exists, and only this tile has it.
                                unsafe { finish.store(l, first + i * width + j, column, count, sum) };
                            }
                        },
                    );
                }
                for i in (0..size[0]).filter(|_| target.activates()) {
                    // SAFETY: as above.
                    unsafe { target.at(first + i * width, 0).activate(isa, size[1], count) };
                }
            }
            probes.iter().all(|probe| probe.as_slice().iter().all(|&lane| lane == T::ZERO))
        }))
    }
}
