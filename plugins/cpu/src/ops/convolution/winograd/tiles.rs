//! Transforming the tiles of an image to their points.

use super::transforms::{both_ways, transform};
use super::{Tiling, by_side};
use crate::gemm::Runs;
use crate::ops::convolution::Geometry;
use crate::simd::{Isa, Lanes, MOST_LANES, Real, prefetch, simd};
use std::ops::Range;

/// Where the points of some tiles lie. The channels are cut into blocks, which have a plane for
/// each point. A plane has panels, which have a row for each tile.
#[derive(Clone, Copy)]
pub struct Planes<T> {
    pub start: *mut T,
    pub points: usize,
    /// The distance between two planes.
    pub plane: usize,
    /// The channels of a block and of a panel, which are whole vectors.
    pub block: usize,
    pub panel: usize,
    /// The rows of a panel.
    pub rows: usize,
}

// SAFETY: it is only an address. The `unsafe` functions that use one rule out races.
unsafe impl<T> Sync for Planes<T> {}

impl<T> Planes<T> {
    pub fn new(tiling: Tiling, rows: usize, [block, panel]: [usize; 2]) -> Self {
        let (points, plane) = (tiling.points(), super::plane_len(rows * block));
        Self { start: std::ptr::null_mut(), points, plane, block, panel, rows }
    }

    /// How many elements this many channels take.
    pub fn len(&self, channels: usize) -> usize {
        channels.div_ceil(self.block) * self.points * self.plane
    }

    /// The same planes of this many channels in some memory.
    pub fn within(self, memory: &mut [T], channels: usize) -> Self {
        Self { start: memory[..self.len(channels)].as_mut_ptr(), ..self }
    }

    /// The place of a row and a channel in the first plane of its block.
    #[inline(always)]
    pub fn at(&self, row: usize, channel: usize) -> *mut T {
        let (block, within) = (channel / self.block, channel % self.block);
        let place = (within / self.panel * self.rows + row) * self.panel + within % self.panel;
        self.start.wrapping_add(block * self.points * self.plane + place)
    }

    /// The memory of the plane that starts here.
    pub fn runs(&self, plane: *const T) -> Runs {
        Runs::new(plane, [1, self.rows * self.block], 0)
    }

    /// Calls `body` with the first channel of each vector of `0..channels`, and with its place.
    #[inline(always)]
    pub fn each(
        &self,
        lanes: usize,
        row: usize,
        channels: usize,
        mut body: impl FnMut(usize, *mut T),
    ) {
        let mut block = self.start.wrapping_add(row * self.panel);
        let (mut panel, mut in_block, mut in_panel, mut channel) = (block, 0, 0, 0);
        while channel < channels {
            body(channel, panel.wrapping_add(in_panel));
            (channel, in_block, in_panel) = (channel + lanes, in_block + lanes, in_panel + lanes);
            if in_block == self.block {
                block = block.wrapping_add(self.points * self.plane);
                (panel, in_block, in_panel) = (block, 0, 0);
            } else if in_panel == self.panel {
                (panel, in_panel) = (panel.wrapping_add(self.rows * self.panel), 0);
            }
        }
    }
}

/// The image, and the first row and column in y, of each of some tiles.
#[inline(always)]
pub fn corners(
    geometry: &Geometry,
    tiling: Tiling,
    tiles: Range<usize>,
) -> impl Iterator<Item = [usize; 3]> {
    let ([rows, columns], side, [height, width]) =
        (tiling.grid(geometry), tiling.side(), geometry.output);
    let line = tiles.start / columns;
    let mut next = [line / rows, line % rows * side, tiles.start % columns * side];
    tiles.map(move |_| {
        let corner @ [image, top, left] = next;
        next = match () {
            () if left + side < width => [image, top, left + side],
            () if top + side < height => [image, top + side, 0],
            () => [image + 1, 0, 0],
        };
        corner
    })
}

/// Which image is transformed.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    X,
    Dy,
}

/// Transforms some tiles of x or dy into the rows of `to` from `first` on.
///
/// # Safety
/// The planes have room for those rows and all channels, and the rows are the caller's alone.
pub unsafe fn transform_tiles<T: Real>(
    isa: Isa,
    (geometry, tiling): (&Geometry, Tiling),
    (image, side): (&[T], Side),
    tiles: Range<usize>,
    (to, first): (Planes<T>, usize),
) {
    let (size, channels, padding) = match side {
        Side::X => (geometry.input, geometry.inputs, geometry.conv.padding),
        Side::Dy => (geometry.output, geometry.outputs, [0; 2]),
    };
    assert!(geometry.batch * size[0] * size[1] * channels <= image.len());
    assert!(tiles.end <= tiling.tiles(geometry));
    by_side!(tiling, T, N => simd!(isa, T, |l| {
        for (row, [index, top, left]) in (first..).zip(corners(geometry, tiling, tiles)) {
            let start = image.as_ptr().wrapping_add(index * size[0] * size[1] * channels);
            let corner = [top.wrapping_sub(padding[0]), left.wrapping_sub(padding[1])];
            // SAFETY: the caller's promise, and the image is whole.
            unsafe { transform_tile::<_, N>(l, (start, side), (size, channels), corner, (to, row)) };
        }
    }));
}

/// The corner wraps below 0, and pixels outside the image are zeros.
#[inline(always)]
unsafe fn transform_tile<L: Lanes, const N: usize>(
    l: L,
    (image, side): (*const L::T, Side),
    ([height, width], channels): ([usize; 2], usize),
    [top, left]: [usize; 2],
    (to, row): (Planes<L::T>, usize),
) {
    static ZEROS: [f64; MOST_LANES] = [0.0; MOST_LANES];
    let line = width * channels;
    let corner =
        image.wrapping_add(top.wrapping_mul(line).wrapping_add(left.wrapping_mul(channels)));
    to.each(
        L::LANES,
        row,
        channels,
        #[inline(always)]
        |channel, place| {
            let count = L::LANES.min(channels - channel);
            macro_rules! apply {
                ($transform:expr) => {
                    both_ways(
                        l,
                        $transform,
                        #[inline(always)]
                        |i, j| {
                            let pixel = corner.wrapping_add(i * line + j * channels + channel);
                            prefetch(pixel.wrapping_add((N - 2) * channels));
                            let is_inside =
                                top.wrapping_add(i) < height && left.wrapping_add(j) < width;
                            // SAFETY: these are channels of a pixel of the image, or zeros.
                            unsafe {
                                l.read_few(
                                    if is_inside { pixel } else { ZEROS.as_ptr().cast() },
                                    count,
                                )
                            }
                        },
                        #[inline(always)]
                        // SAFETY: the promise of `transform_tiles`.
                        |i, j, value| unsafe { l.write(place.add((i * N + j) * to.plane), value) },
                    )
                };
            }
            match side {
                Side::X => apply!(transform!(window::<N>, N => N)),
                Side::Dy => apply!(transform!(slopes::<N>, N - 2 => N)),
            }
        },
    );
}
