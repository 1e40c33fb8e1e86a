//! 3x3 convolution with stride 1 by Winograd's F(2x2, 3x3): 16 products for a tile of four pixels,
//! in place of 36.
//!
//! A task transforms a run of tiles, makes one matrix product for each of the 16 points while they
//! are in its cache, and transforms the results back. Larger tiles would save more, but this one
//! only adds and halves, and each result depends on its own window alone, so it is as accurate as
//! the plain sum. Differences of infinities are not, so such data takes the plain path.

use super::{Geometry, Job};
use crate::gemm::{Finish, Gemm, Left, Product, Right, Target};
use crate::ops::totals::{SumAbs, Totals};
use crate::simd::{At, Lanes, Real, V, simd};
use crate::threads::share;
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

const POINTS: usize = 16;
/// The most tiles that are transformed together, and the fewest that repay transforming the weights.
const RUN: usize = 48;
/// With fewer channels, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;

impl Geometry {
    fn tile_grid(&self) -> [usize; 2] {
        self.output.map(|len| len.div_ceil(2))
    }

    fn tiles(&self) -> usize {
        self.batch * self.tile_grid()[0] * self.tile_grid()[1]
    }

    /// A tile's image, and its first row and column in y.
    #[inline(always)]
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [rows, columns] = self.tile_grid();
        [tile / columns / rows, tile / columns % rows * 2, tile % columns * 2]
    }
}

/// Whether this is the better way, and no sum or difference of the two operands can overflow.
pub fn suits<T: Real>(work: &Work, geometry: &Geometry, operands: [&[T]; 2]) -> Result<bool> {
    let Geometry { batch, output, window, inputs, outputs, conv, .. } = *geometry;
    let plain =
        window == [3, 3] && conv.stride == [1, 1] && conv.dilation == [1, 1] && conv.groups == 1;
    let tiles = geometry.tiles();
    let pays = inputs.min(outputs) >= FEWEST_CHANNELS
        && tiles >= RUN
        && 8 * tiles <= 3 * batch * output[0] * output[1];
    if !(plain && pays) {
        return Ok(false);
    }
    for operand in operands {
        let [size, _] =
            Totals::<SumAbs>::new(work, [1, operand.len(), 1], operand, &[], &[])?.get(0, 0);
        if size.is_nan() || size > 1e18 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Applies a transform down the columns of a square, and then along its rows.
#[inline(always)]
fn both_ways<X: Copy, const N: usize, const M: usize>(
    square: [[X; N]; N],
    line: impl Fn([X; N]) -> [X; M],
) -> [[X; M]; M] {
    let mut half = [[square[0][0]; N]; M];
    for j in 0..N {
        let mut column = square[0];
        for i in 0..N {
            column[i] = square[i][j];
        }
        let column = line(column);
        for i in 0..M {
            half[i][j] = column[i];
        }
    }
    let mut whole = [[square[0][0]; M]; M];
    for i in 0..M {
        whole[i] = line(half[i]);
    }
    whole
}

/// One vector of channels from each of a square of pixels.
#[inline(always)]
fn load<L: Lanes, const N: usize>(l: L, at: At<L>, pixels: &[[&[L::T]; N]; N]) -> [[V<L>; N]; N] {
    let mut square = [[l.constant(0.0); N]; N];
    for i in 0..N {
        for j in 0..N {
            square[i][j] = at.load(pixels[i][j]);
        }
    }
    square
}

/// The pixels of an image from a corner on, which may wrap below 0, with `zeros` outside it.
#[inline(always)]
fn pixels<'a, T, const N: usize>(
    data: &'a [T],
    [height, width]: [usize; 2],
    [image, top, left]: [usize; 3],
    zeros: &'a [T],
) -> [[&'a [T]; N]; N] {
    let mut square = [[zeros; N]; N];
    for (i, line) in square.iter_mut().enumerate() {
        for (j, pixel) in line.iter_mut().enumerate() {
            let (y, x) = (top.wrapping_add(i), left.wrapping_add(j));
            if y < height && x < width {
                *pixel = &data[((image * height + y) * width + x) * zeros.len()..][..zeros.len()];
            }
        }
    }
    square
}

/// Stores a transformed vector at the same place in each of 16 equal planes.
#[inline(always)]
fn scatter<L: Lanes>(l: L, square: [[V<L>; 4]; 4], planes: &mut [L::T], place: usize) {
    let plane = planes.len() / POINTS;
    assert!(place + L::LANES <= plane);
    for point in 0..POINTS {
        // SAFETY: the vector lies within each plane.
        unsafe {
            l.write(planes.as_mut_ptr().add(point * plane + place), square[point / 4][point % 4])
        };
    }
}

/// The vector at the same place in each of 16 equal planes.
#[inline(always)]
fn gather<L: Lanes>(l: L, planes: &[L::T], place: usize) -> [[V<L>; 4]; 4] {
    let (plane, mut square) = (planes.len() / POINTS, [[l.constant(0.0); 4]; 4]);
    assert!(place + L::LANES <= plane);
    for point in 0..POINTS {
        // SAFETY: as in `scatter`.
        square[point / 4][point % 4] =
            unsafe { l.read(planes.as_ptr().add(point * plane + place)) };
    }
    square
}

/// The size of 16 planes of `len` elements: an odd number of cache lines each, with room for a
/// whole vector at the end.
fn planes_len(len: usize) -> usize {
    POINTS * (len.next_multiple_of(32) + 16)
}

/// The distance between rows of channels in a plane. Whole vectors spare the matrix kernel its
/// slow last columns, and the extra ones are zeros.
fn pitch<T: Real>(isa: crate::simd::Isa, channels: usize) -> usize {
    simd!(isa, T, |l| channels.next_multiple_of(l.at(0).count))
}

/// Where a vector of columns lies in a packed matrix of this depth.
#[inline(always)]
fn packed_place<L: Lanes>(depth: usize, row: usize, at: At<L>) -> usize {
    let width = L::LANES * L::TILE;
    (at.start / width * depth + row) * width + at.start % width
}

/// Transforms the windows of a run of tiles into 16 matrices of tiles by channels.
fn transform_image<T: Real>(
    isa: crate::simd::Isa,
    geometry: &Geometry,
    x: &[T],
    zeros: &[T],
    tiles: Range<usize>,
    planes: &mut [T],
) {
    let (channels, padding) = (geometry.inputs, geometry.conv.padding);
    let pitch = pitch::<T>(isa, channels);
    simd!(isa, T, |l| {
        for (row, tile) in tiles.enumerate() {
            let [image, top, left] = geometry.corner(tile);
            let window = pixels::<T, 4>(
                x,
                geometry.input,
                [image, top.wrapping_sub(padding[0]), left.wrapping_sub(padding[1])],
                &zeros[..channels],
            );
            l.each(
                channels,
                #[inline(always)]
                |at| {
                    let square = both_ways(
                        load(l, at, &window),
                        #[inline(always)]
                        |[a, b, c, d]| [a - c, b + c, c - b, b - d],
                    );
                    scatter(l, square, planes, row * pitch + at.start);
                },
            );
        }
    });
}

fn zeros<'a, T: Real>(work: &'a Work, geometry: &Geometry) -> Result<&'a [T]> {
    let zeros = work.buffer(geometry.inputs.max(geometry.outputs))?;
    zeros.fill(T::ZERO);
    Ok(zeros)
}

/// A range cut into nearly equal runs, of whole strips of the matrix kernel where that is possible.
fn runs(tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let each = tiles.len().div_ceil(tiles.len().div_ceil(RUN).max(1)).next_multiple_of(6).max(1);
    tiles.clone().step_by(each).map(move |first| first..tiles.end.min(first + each))
}

/// # Safety
/// As for [`super::correlate`].
pub unsafe fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    x: &'a [T],
    w: &[T],
    target: Target<T>,
) -> Result<Job<'a>> {
    let Geometry { inputs, outputs, output: [height, width], .. } = geometry;
    let (gemm, isa, zeros) = (Gemm::<T>::new(work), work.isa, zeros::<T>(work, &geometry)?);
    let weights = work.buffer::<T>(planes_len(gemm.packed_len(inputs, outputs)))?;
    let (plane, shared) = (weights.len() / POINTS, crate::view::Shared::new(weights));
    work.pool.split(inputs, 25 * outputs).ranges(|rows| {
        simd!(isa, T, |l| {
            for row in rows {
                let taps: [[&[T]; 3]; 3] = std::array::from_fn(|i| {
                    std::array::from_fn(|j| &w[((3 * i + j) * inputs + row) * outputs..])
                });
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
                        for point in 0..POINTS {
                            // SAFETY: this is a vector of one row of a packed plane, and the row is this part's.
                            unsafe {
                                l.write(
                                    shared.at(point * plane + packed_place(inputs, row, at)),
                                    square[point / 4][point % 4],
                                )
                            };
                        }
                    },
                );
            }
        });
    });
    let pitches = [inputs, outputs].map(|channels| pitch::<T>(isa, channels));
    let (weights, sizes) = (&*weights, pitches.map(|pitch| planes_len(RUN * pitch)));
    let scratch = work.per_thread::<T>(gemm.scratch_len() + sizes[0] + sizes[1])?;
    let task = move |tiles: Range<usize>, scratch: &mut [T]| {
        let (windows, rest) = scratch.split_at_mut(sizes[0]);
        let (sums, scratch) = rest.split_at_mut(sizes[1]);
        let (target, finish) = (&target, Finish::new(&target, true, true));
        for run in runs(tiles) {
            transform_image(isa, &geometry, x, zeros, run.clone(), windows);
            for point in 0..POINTS {
                let a = Left::matrix(
                    windows[point * sizes[0] / POINTS..].as_ptr(),
                    [run.len(), inputs],
                    [pitches[0], 1],
                );
                let b = Right::Packed { start: weights[point * plane..].as_ptr(), depth: inputs };
                let c = Target::new(
                    sums[point * sizes[1] / POINTS..].as_mut_ptr(),
                    pitches[1],
                    T::ZERO,
                );
                // SAFETY: each plane has room for a run.
                unsafe { gemm.serial(&Product { a, b, c, columns: pitches[1] }, scratch) };
            }
            simd!(isa, T, |l| {
                for (row, tile) in run.enumerate() {
                    let [image, top, left] = geometry.corner(tile);
                    let (first, size) = (
                        (image * height + top) * width + left,
                        [2.min(height - top), 2.min(width - left)],
                    );
                    l.each(
                        outputs,
                        #[inline(always)]
                        |at| {
                            let square = both_ways(
                                gather(l, sums, row * pitches[1] + at.start),
                                #[inline(always)]
                                |[a, b, c, d]| [a + b + c, b - c - d],
                            );
                            for (i, j) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                                if i < size[0] && j < size[1] {
                                    // SAFETY: this pixel of y exists, and only this tile has it.
                                    unsafe {
                                        finish.store(
                                            l,
                                            first + i * width + j,
                                            at.start,
                                            at.count,
                                            square[i][j],
                                        )
                                    };
                                }
                            }
                        },
                    );
                    // SAFETY: as above.
                    (0..size[0]).for_each(|i| unsafe {
                        target.at(first + i * width, 0).activate(isa, size[1], outputs)
                    });
                }
            });
        }
    };
    Ok(Box::new(move || {
        let tiles = geometry.tiles();
        let parts = work
            .pool
            .split(tiles, 2 * inputs * outputs)
            .parts
            .min(tiles.div_ceil(RUN).next_multiple_of(work.pool.threads()));
        work.pool.split_into(tiles, parts).ranges_with_scratch(scratch, task);
        Ok(())
    }))
}

/// The transpose of the forward pass: dy is transformed as its results are, and dw as its weights.
pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    [x, dy]: [&[T]; 2],
    dw: &'a mut [T],
    factor: T,
) -> Result<Job<'a>> {
    let Geometry { inputs, outputs, .. } = geometry;
    let (gemm, isa, zeros, tiles) =
        (Gemm::<T>::new(work), work.isa, zeros::<T>(work, &geometry)?, geometry.tiles());
    let pitches = [inputs, outputs].map(|channels| pitch::<T>(isa, channels));
    let sizes =
        [RUN * pitches[0], gemm.packed_len(RUN, outputs), inputs * pitches[1]].map(planes_len);
    let parts = work.pool.threads().min(tiles / RUN);
    let (partials, each) =
        (work.buffer::<T>(parts * sizes[2])?, gemm.scratch_len() + sizes[0] + sizes[1]);
    let scratch = work.buffer::<T>(parts * each)?;
    work.pool.split_into(parts, parts).run([&mut *partials, scratch], |part, [sums, scratch]| {
        let (windows, rest) = scratch.split_at_mut(sizes[0]);
        let (slopes, scratch) = rest.split_at_mut(sizes[1]);
        for (index, run) in runs(share(tiles, parts, part.start)).enumerate() {
            transform_image(isa, &geometry, x, zeros, run.clone(), windows);
            simd!(isa, T, |l| {
                for (row, tile) in run.clone().enumerate() {
                    let square = pixels::<T, 2>(
                        dy,
                        geometry.output,
                        geometry.corner(tile),
                        &zeros[..outputs],
                    );
                    l.each(
                        outputs,
                        #[inline(always)]
                        |at| {
                            let square = both_ways(
                                load(l, at, &square),
                                #[inline(always)]
                                |[a, b]| [a, a + b, a - b, -b],
                            );
                            scatter(l, square, slopes, packed_place(RUN, row, at));
                        },
                    );
                }
            });
            for point in 0..POINTS {
                let a = Left::matrix(
                    windows[point * sizes[0] / POINTS..].as_ptr(),
                    [inputs, run.len()],
                    [1, pitches[0]],
                );
                let b = Right::Packed {
                    start: slopes[point * sizes[1] / POINTS..].as_ptr(),
                    depth: RUN,
                };
                let c = Target::new(
                    sums[point * sizes[2] / POINTS..].as_mut_ptr(),
                    pitches[1],
                    T::from(index > 0),
                );
                // SAFETY: each plane has room for these.
                unsafe { gemm.serial(&Product { a, b, c, columns: pitches[1] }, scratch) };
            }
        }
    });
    let (partials, len) = (&*partials, inputs * outputs);
    Ok(Box::new(move || {
        let mut taps = dw.chunks_mut(len);
        let taps: [&mut [T]; 9] = std::array::from_fn(|_| taps.next().unwrap_or_default());
        work.pool.split(inputs, outputs * (16 * parts + 9)).run(taps, |rows, mut taps| {
            simd!(isa, T, |l| for (index, row) in rows.enumerate() {
                l.each(
                    outputs,
                    #[inline(always)]
                    |at| {
                        let mut sums = [[l.constant(0.0); 4]; 4];
                        for partial in partials.chunks(sizes[2]) {
                            let square = gather(l, partial, row * pitches[1] + at.start);
                            for point in 0..POINTS {
                                sums[point / 4][point % 4] += square[point / 4][point % 4];
                            }
                        }
                        let half = T::of(0.5);
                        let square = both_ways(
                            sums,
                            #[inline(always)]
                            |[a, b, c, d]| [a + (b + c) * half, (b - c) * half, (b + c) * half + d],
                        );
                        for (tap, dw) in taps.iter_mut().enumerate() {
                            at.accumulate(
                                &mut dw[index * outputs..],
                                factor,
                                square[tap / 3][tap % 3],
                            );
                        }
                    },
                )
            });
        });
        Ok(())
    }))
}
