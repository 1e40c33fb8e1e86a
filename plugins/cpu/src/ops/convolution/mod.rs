//! Convolution, channels-last. Images in another order or dtype are staged a slab at a time.
//!
//! This file chooses among the methods. The gradient of the image is a convolution with mirrored
//! weights where the stride is 1, and otherwise each pixel's product is added to its window.

mod col2im;
mod depthwise;
mod direct;
mod geometry;
mod slabs;
mod weights;
mod winograd;

pub use weights::{Method, describe, pack};

use super::reduce::bias_gradient;
use crate::gemm::Target;
use crate::simd::Real;
use crate::staging::{Input, Output, carve, carved_len};
use crate::view::CHANNELS_LAST;
use crate::work::Work;
use geometry::Geometry;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use slabs::{Images, Part};
use weights::{Weights, ordered_weights};

/// Weights are stored as `[height, width, inputs, outputs]`: a row-major matrix of taps by outputs.
pub const WEIGHT_ORDER: [usize; 4] = [2, 3, 1, 0];

/// Work that has been planned and needs only its memory. So a call can fail before it writes
/// anything, and its jobs can use the same memory in turn.
struct Job<'a, T> {
    len: usize,
    run: Box<Body<'a, T>>,
}

type Body<'a, T> = dyn FnOnce(&mut [T]) + 'a;

impl<'a, T> Job<'a, T> {
    /// `run` gets buffers of these lengths.
    fn new<const N: usize>(lens: [usize; N], run: impl FnOnce([&mut [T]; N]) + 'a) -> Self {
        Self { len: carved_len(&lens), run: Box::new(move |memory| run(carve(memory, lens))) }
    }
}

/// What turns a source into a result: `activation(factor * old + source * w + bias + residual)`.
struct Filter<'a, T> {
    w: Weights<'a, T>,
    bias: &'a [T],
    factor: T,
}

impl<T: Real> Filter<'_, T> {
    /// Where the matrix kernel puts a slab's sums.
    fn target(&self, part: &mut Part<T>) -> Target<T> {
        let c = Target::new(part.result.as_mut_ptr(), part.geometry.outputs, self.factor);
        let activation = part.geometry.conv.activation;
        c.biased(self.bias).plus(part.beside).activating(activation, std::ptr::null_mut())
    }
}

fn image<'a, T: Real>(work: &Work<'a>, index: usize) -> Input<'a, T> {
    Input::new(work, index).ordered(&CHANNELS_LAST)
}

/// The convolution of the source with the call's weights, or with their mirror image.
fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    is_mirrored: bool,
    (bias, factor): (&'a [T], T),
) -> Result<Job<'a, T>> {
    let groups = geometry.conv.groups;
    let filter = |w| Filter { w, bias, factor };
    if winograd::suits(work, &geometry)
        && winograd::is_moderate(work, images.source)?
        && let Some(w) = Weights::for_winograd(work, is_mirrored)?
    {
        return Ok(winograd::correlate(work, geometry, images, filter(w)));
    }
    let w = Weights::for_direct(work, is_mirrored, groups)?;
    Ok(direct::correlate(work, geometry, images, filter(w)))
}

/// The convolution that takes dy to dx, where that is the best way to it.
fn mirrored(geometry: &Geometry) -> Option<Geometry> {
    /// With fewer channels than this, it would leave lanes idle.
    const FEW: usize = 8;
    geometry.mirrored().filter(|_| geometry.per_group().0 >= FEW && geometry.outputs > 0)
}

pub fn conv2d<T: Real>(work: &Work) -> Result<()> {
    use operands::conv2d::{B, RESIDUAL, W, X, out};
    let call = work.call;
    let (x, w, y) = (call.input(X)?.dims()?, call.input(W)?.dims()?, call.output(out::Y)?.dims()?);
    let geometry = Geometry::new(x, w, y, call.params()?);
    let result = Output::new(work, out::Y)?.ordered(&CHANNELS_LAST);
    let images = Images::<T> { source: image(work, X), beside: image(work, RESIDUAL), result };
    let bias = work.vector(B)?;
    let job = match depthwise::suits(&geometry) {
        true => depthwise::forward(work, geometry, images, ordered_weights(work)?, bias),
        false => correlate(work, geometry, images, false, (bias, T::ZERO))?,
    };
    (job.run)(work.buffer(job.len)?);
    Ok(())
}

fn image_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry) -> Result<Job<'a, T>> {
    use operands::conv2d_backward::{DY, out};
    let result = Output::new(work, out::DX)?.ordered(&CHANNELS_LAST);
    let images = Images { source: image(work, DY), beside: Input::absent(work), result };
    let factor = work.factor(out::DX);
    if depthwise::suits(&geometry) {
        return Ok(depthwise::image_gradient(
            work,
            geometry,
            images,
            ordered_weights(work)?,
            factor,
        ));
    }
    match mirrored(&geometry) {
        Some(mirrored) => correlate(work, mirrored, images, true, (&[], factor)),
        None => Ok(col2im::image_gradient(work, geometry, images, ordered_weights(work)?, factor)),
    }
}

fn weight_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry) -> Result<Job<'a, T>> {
    use operands::conv2d_backward::{DY, X, out};
    let (x, dy) = (image(work, X), image(work, DY));
    let images = Images { source: x, beside: dy, result: Output::absent(work) };
    let dw = (
        Output::<T>::new(work, out::DW)?.ordered(&WEIGHT_ORDER).whole(work)?,
        work.factor(out::DW),
    );
    Ok(if geometry.batch == 0 {
        Job::new([], move |[]| dw.0.iter_mut().for_each(|old| old.accumulate(dw.1, T::ZERO)))
    } else if depthwise::suits(&geometry) {
        depthwise::weight_gradient(work, geometry, images, dw)
    } else if winograd::suits(work, &geometry)
        && winograd::is_moderate(work, x)?
        && winograd::is_moderate(work, dy)?
    {
        winograd::weight_gradient(work, geometry, images, dw)
    } else {
        direct::weight_gradient(work, geometry, images, dw)
    })
}

pub fn conv2d_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::conv2d_backward::{DY, W, X, out};
    let call = work.call;
    let either = |index| call.optional_input(index).or(call.optional_output(index));
    let mut jobs: [Option<Job<T>>; 2] = [None, None];
    if let Some((x, w)) = either(X).zip(either(W)) {
        let geometry = Geometry::new(x.dims()?, w.dims()?, call.input(DY)?.dims()?, call.params()?);
        jobs = [
            call.optional_output(out::DX).map(|_| image_gradient(work, geometry)).transpose()?,
            call.optional_output(out::DW).map(|_| weight_gradient(work, geometry)).transpose()?,
        ];
    }
    let memory = work.buffer(jobs.iter().flatten().map(|job| job.len).max().unwrap_or(0))?;
    bias_gradient::<T>(work)?;
    jobs.into_iter().flatten().for_each(|job| (job.run)(memory));
    Ok(())
}
