//! Convolution with one input in each group. There is no sum over channels for the matrix kernel to
//! work on, so the channels go in vectors.
//!
//! Eight pixels of a row, a *span*, are summed together. A row of the window is cut into *runs* of
//! taps whose sources are as far apart as those of neighbouring pixels, so that each vector that is
//! loaded serves the whole run. Any stride and dilation, in either direction, is a list of runs.
//! With several outputs in a group, each input is repeated that often.

mod gradient;
mod image;
mod runs;

pub(super) use gradient::weight_gradient;
pub(super) use image::{forward, image_gradient};

use super::Geometry;
use super::slabs::Images;
use crate::simd::Real;
use nn_plugin_api::Layout;

/// The longest window. Its lists are on the heap, where the memory cap does not count them.
const LONGEST_WINDOW: usize = 1 << 10;
/// With more outputs in a group, they fill the matrix kernel's vectors well enough.
const MOST_OUTPUTS: usize = 8;

pub fn suits(geometry: &Geometry) -> bool {
    let is_short = geometry.window.iter().all(|&len| len <= LONGEST_WINDOW);
    matches!(geometry.per_group(), (1, 1..=MOST_OUTPUTS)) && geometry.conv.groups > 1 && is_short
}

/// The convolution with one output in each group, on an x whose channels are repeated.
fn repeated<T: Real>(geometry: Geometry, mut images: Images<T>) -> (Geometry, Images<T>) {
    let times = geometry.per_group().1;
    if times > 1 {
        images.source = images.source.through(|x| {
            let (shape, strides) =
                ([&x.shape()[..], &[times]].concat(), [x.strides(), &[0]].concat());
            Layout::new(&shape, &strides, 0).expect("it is no larger than a padded y")
        });
    }
    (one_to_one(geometry), images)
}

fn one_to_one(mut geometry: Geometry) -> Geometry {
    (geometry.inputs, geometry.conv.groups) = (geometry.outputs, geometry.outputs);
    geometry
}
