//! 3x3 convolution with stride 1 by Winograd's method. A tile of 2x2 pixels takes 16 products in
//! place of 36, and one of 4x4 takes 36 in place of 144.
//!
//! Tiles and weights are transformed to as many *points*. Each point is one matrix product over the
//! channels, whose sums are transformed back while they are in the cache.
//!
//! A result carries the rounding errors of its whole window, and in a large tile those of its
//! neighbours' too, whatever the weights: a pixel of 1e8 under a weight of 0 swamps neighbours of 1,
//! which the plain sum would keep. So large tiles are an option, and so is doing without.

mod forward;
mod gradient;
mod tiles;
mod transforms;
mod weights;

pub(super) use forward::correlate;
pub(super) use gradient::weight_gradient;
pub(super) use weights::{transform_weights, weights_len};

use super::Geometry;
use crate::gemm::Gemm;
use crate::reduction::{Reduction, Sums};
use crate::simd::Real;
use crate::staging::Input;
use crate::view::row_major;
use crate::work::Work;
use nn_plugin_api::sdk::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tiling {
    /// F(2x2, 3x3), which only adds and halves.
    Small,
    /// F(4x4, 3x3), in f32.
    Large,
}

impl Tiling {
    /// Of a tile of y.
    fn side(self) -> usize {
        if self == Self::Small { 2 } else { 4 }
    }

    fn points(self) -> usize {
        (self.side() + 2).pow(2)
    }

    /// The rows and columns of tiles in an image.
    fn grid(self, geometry: &Geometry) -> [usize; 2] {
        geometry.output.map(|len| len.div_ceil(self.side()))
    }

    fn tiles(self, geometry: &Geometry) -> usize {
        geometry.batch * self.grid(geometry)[0] * self.grid(geometry)[1]
    }
}

/// Evaluates `$body` with `$N` as the side of a tiling's square of points.
macro_rules! by_side {
    ($tiling:expr, $T:ty, $N:ident => $body:expr) => {
        if const { <$T as $crate::simd::Real>::SINGLE } && $tiling == Tiling::Large {
            const $N: usize = 6;
            $body
        } else {
            const $N: usize = 4;
            $body
        }
    };
}
use by_side;

/// The outputs that are computed together: a whole number of the matrix kernel's panels.
fn breadth<T: Real>(gemm: &Gemm<T>, outputs: usize) -> usize {
    outputs.next_multiple_of(gemm.width).min(64)
}

/// The distance between the planes of two points that have `len` elements each. It is an odd number
/// of cache lines, so that they do not share cache sets.
fn plane_len(len: usize) -> usize {
    len.next_multiple_of(32) + 16
}

/// The tiling that is fastest, if one is faster than the direct method.
pub fn tiling<T: Real>(work: &Work, geometry: &Geometry) -> Option<Tiling> {
    /// Reading or transforming a weight takes as long as multiplying this many rows by it.
    const WEIGHT_ROWS: f64 = 12.0;
    /// What a thread may take for its shortest run of tiles.
    const MOST_BYTES: usize = 4 << 20;
    let Geometry { window, inputs, outputs, conv, .. } = *geometry;
    let is_plain =
        window == [3, 3] && conv.stride == [1, 1] && conv.dilation == [1, 1] && conv.groups == 1;
    if !is_plain {
        return None;
    }
    let channels = inputs.min(outputs);
    let mut best = (None, 9.0 * (geometry.pixels() as f64 + WEIGHT_ROWS));
    // With fewer channels, the transforms cost about what they save.
    for (tiling, fewest) in [(Tiling::Small, 16), (Tiling::Large, 32)] {
        let (tiles, points) = (tiling.tiles(geometry), tiling.points() as f64);
        // A point of one channel takes as long to transform as to multiply by this many others.
        let transforms = 6.0 * (1.0 / inputs as f64 + 1.0 / outputs as f64);
        let cost = points * (tiles as f64 * (1.0 + transforms) + WEIGHT_ROWS);
        let is_enough = channels >= fewest && tiles.saturating_mul(channels) >= 48 * 16;
        let run = (forward::SHORT_RUN * tiling.points() * size_of::<T>()).saturating_mul(inputs);
        let is_allowed =
            tiling.side() <= work.winograd_tile && (T::SINGLE || tiling == Tiling::Small);
        if is_allowed && is_enough && run <= MOST_BYTES && cost < best.1 {
            best = (Some(tiling), cost);
        }
    }
    best.0
}

/// Whether an operand is so small that no sum or product in the method can overflow.
pub fn is_moderate<T: Real>(work: &Work, operand: Input<T>) -> Result<bool> {
    let mut total = [bytemuck::Zeroable::zeroed()];
    work.briefly(|work| {
        let reduction = Reduction::new(work, [operand, Input::absent(work)], &row_major(&[1; 4]));
        reduction.map(|reduction| reduction.collect(&Sums { of_magnitudes: true }, &mut total))
    })?;
    Ok(Sums::quotient(total[0], 1.0) <= 1e16)
}
