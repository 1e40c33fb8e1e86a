//! Normalization. The variance is always taken round a first estimate of the mean, so it does not
//! cancel when the mean is large.

mod batch;
mod group;
mod layer;

pub use batch::{batch_norm, batch_norm_backward};
pub use group::{group_norm, group_norm_backward};
pub use layer::{layer_norm, layer_norm_backward};

use crate::simd::{Lanes, Real, SimdFloat, V};
use crate::work::Work;
use nn_plugin_api::sdk::Result;

/// An optional input, or `len` copies of the value that stands for it.
fn or_filled<'a, T: Real>(work: &'a Work, index: usize, len: usize, value: T) -> Result<&'a [T]> {
    if work.call.optional_input(index).is_some() {
        return work.vector(index);
    }
    let filled = work.buffer(len)?;
    filled.fill(value);
    Ok(filled)
}

/// Half of `x - centre`, from minus half of the centre. Unlike the whole, it cannot overflow.
#[inline(always)]
fn half_distance<L: Lanes>(l: L, x: V<L>, minus_half_centre: V<L>) -> V<L> {
    x.mul_add(l.constant(0.5), minus_half_centre)
}
