//! 3x3 convolution with stride 1 by Winograd's F(2x2, 3x3): 16 products for a tile of four pixels,
//! in place of 36.
//!
//! A task transforms a run of tiles, makes one matrix product for each of the 16 points while they
//! are in its cache, and transforms the results back. Larger tiles would save more, but this one
//! only adds and halves.
//!
//! A result still carries the rounding errors of its whole window, whatever the weights: a pixel of
//! 1e8 under a weight of 0 swamps neighbours of 1, which the plain sum would keep. The `winograd`
//! option turns the method off. Data whose differences could overflow takes the plain path.

mod forward;
mod gradient;

pub(super) use forward::{correlate, transform_weights, weights_len};
pub(super) use gradient::weight_gradient;

use super::Geometry;
use crate::reduction::{Reduction, Sums};
use crate::simd::{At, Isa, Lanes, Real, V, simd};
use crate::staging::Input;
use crate::view::row_major;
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

/// Whether this is the better way, provided that each of the two operands [`is_moderate`].
pub fn suits(work: &Work, geometry: &Geometry) -> bool {
    let Geometry { batch, output, window, inputs, outputs, conv, .. } = *geometry;
    let plain =
        window == [3, 3] && conv.stride == [1, 1] && conv.dilation == [1, 1] && conv.groups == 1;
    let tiles = geometry.tiles();
    let pays = inputs.min(outputs) >= FEWEST_CHANNELS
        && tiles >= RUN
        && 8 * tiles <= 3 * batch * output[0] * output[1];
    work.winograd && plain && pays
}

/// Whether an operand is so small that no sum or difference in the transforms can overflow.
pub fn is_moderate<T: Real>(work: &Work, operand: Input<T>) -> Result<bool> {
    let mut total = [bytemuck::Zeroable::zeroed()];
    work.briefly(|work| {
        let reduction = Reduction::new(work, [operand, Input::absent(work)], &row_major(&[1; 4]));
        reduction.map(|reduction| reduction.collect(&Sums { of_magnitudes: true }, &mut total))
    })?;
    Ok(Sums::quotient(total[0], 1.0) <= 1e18)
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

/// Some channels of a channels-last image.
#[derive(Clone, Copy)]
struct Channels<'a, T> {
    /// From the first of them in the first pixel on.
    data: &'a [T],
    size: [usize; 2],
    /// How many channels the whole image has.
    step: usize,
    /// A zero for each.
    zeros: &'a [T],
}

impl<'a, T> Channels<'a, T> {
    /// The pixels from a corner on, which may wrap below 0, with zeros outside the image.
    #[inline(always)]
    fn pixels<const N: usize>(&self, [image, top, left]: [usize; 3]) -> [[&'a [T]; N]; N] {
        let Self { data, size: [height, width], step, zeros } = *self;
        let mut square = [[zeros; N]; N];
        for (i, line) in square.iter_mut().enumerate() {
            for (j, pixel) in line.iter_mut().enumerate() {
                let (y, x) = (top.wrapping_add(i), left.wrapping_add(j));
                if y < height && x < width {
                    *pixel = &data[((image * height + y) * width + x) * step..][..zeros.len()];
                }
            }
        }
        square
    }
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
fn pitch<T: Real>(isa: Isa, channels: usize) -> usize {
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
    isa: Isa,
    geometry: &Geometry,
    x: Channels<T>,
    tiles: Range<usize>,
    planes: &mut [T],
) {
    let (channels, padding) = (x.zeros.len(), geometry.conv.padding);
    let pitch = pitch::<T>(isa, channels);
    simd!(isa, T, |l| {
        for (row, tile) in tiles.enumerate() {
            let [image, top, left] = geometry.corner(tile);
            let window =
                x.pixels::<4>([image, top.wrapping_sub(padding[0]), left.wrapping_sub(padding[1])]);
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

/// How many tiles of this many channels a thread transforms together.
fn run_len<T>(work: &Work, channels: usize) -> usize {
    let affordable = work.allowance() / (POINTS * channels * size_of::<T>());
    (affordable / 6 * 6).clamp(RUN / 2, RUN)
}

/// A range cut into nearly equal runs of at most `most`, which is a whole number of the matrix
/// kernel's strips. So are they, where that is possible.
fn runs(tiles: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let each = tiles.len().div_ceil(tiles.len().div_ceil(most).max(1)).next_multiple_of(6).max(1);
    tiles.clone().step_by(each).map(move |first| first..tiles.end.min(first + each))
}

/// Where one of 16 equal planes starts.
fn plane<T>(planes: &mut [T], point: usize) -> *mut T {
    let len = planes.len() / POINTS;
    planes[point * len..].as_mut_ptr()
}
