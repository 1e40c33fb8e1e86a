//! Convolution, channels-last. Images in another order or dtype are staged a slab at a time.
//!
//! This file chooses among the methods. The gradient of the image is a convolution with mirrored
//! weights where the stride is 1, and otherwise each pixel's product is added to its window.

mod col2im;
mod depthwise;
mod direct;
mod geometry;
mod slabs;
mod taps;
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
use std::rc::Rc;
use taps::Taps;
use weights::Weights;

/// Weights are stored as `[height, width, inputs, outputs]`: a row-major matrix of taps by outputs.
pub const WEIGHT_ORDER: [usize; 4] = [2, 3, 1, 0];

/// Work that has been planned and needs only its memory. So a call can fail before it writes
/// anything, and its jobs can use the same memory in turn.
struct Job<'a, T> {
    len: usize,
    run: Box<Body<'a, T>>,
}

/// It says whether its results stand.
type Body<'a, T> = dyn FnOnce(&mut [T]) -> bool + 'a;

impl<'a, T: 'a> Job<'a, T> {
    /// `run` gets buffers of these lengths.
    fn new<const N: usize>(lens: [usize; N], run: impl FnOnce([&mut [T]; N]) + 'a) -> Self {
        Self::attempt(lens, move |buffers| {
            run(buffers);
            true
        })
    }

    /// The same for a `run` that can give up, and then says false.
    fn attempt<const N: usize>(
        lens: [usize; N],
        run: impl FnOnce([&mut [T]; N]) -> bool + 'a,
    ) -> Self {
        Self { len: carved_len(&lens), run: Box::new(move |memory| run(carve(memory, lens))) }
    }

    fn or(self, other: Self) -> Self {
        let len = self.len.max(other.len);
        Self { len, run: Box::new(move |memory| (self.run)(memory) || (other.run)(memory)) }
    }
}

/// What turns a source into a result: `activation(factor * old + source * w + bias + residual)`.
#[derive(Clone, Copy)]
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

/// Winograd's method and its fallback, if that suits these operands, or else the direct one.
///
/// The transforms can overflow, and spread infinities beyond their windows. That shows in the
/// results, which are then computed again. Only where those are added to something are the operands
/// read beforehand.
fn fastest<'a, T: Real>(
    work: &Work,
    (geometry, factor): (&Geometry, T),
    operands: [Input<T>; 2],
    direct: Job<'a, T>,
    by_tiles: impl FnOnce(winograd::Tiling) -> Job<'a, T>,
) -> Result<Job<'a, T>> {
    let Some(tiling) = winograd::tiling::<T>(work, geometry) else { return Ok(direct) };
    if factor == T::ZERO {
        return Ok(by_tiles(tiling).or(direct));
    }
    let [first, second] = operands;
    let is_moderate = winograd::is_moderate(work, first)? && winograd::is_moderate(work, second)?;
    Ok(if is_moderate { by_tiles(tiling) } else { direct })
}

fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Rc<Images<'a, T>>,
    filter: Filter<'a, T>,
) -> Result<Job<'a, T>> {
    let operands = [images.source, Input::new(work, operands::conv2d::W)];
    let direct = direct::correlate(work, geometry, images.clone(), filter);
    fastest(work, (&geometry, filter.factor), operands, direct, |tiling| {
        winograd::correlate(work, (geometry, tiling), images, filter)
    })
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
    let w = Weights::new(work, geometry.conv.groups, false);
    let filter = Filter { w, bias: work.vector(B)?, factor: T::ZERO };
    let job = match depthwise::suits(&geometry) {
        true => depthwise::forward(work, geometry, images, filter),
        false => correlate(work, geometry, Rc::new(images), filter)?,
    };
    (job.run)(work.buffer(job.len)?);
    Ok(())
}

fn image_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry) -> Result<Job<'a, T>> {
    use operands::conv2d_backward::{DY, out};
    let result = Output::new(work, out::DX)?.ordered(&CHANNELS_LAST);
    let images = Images { source: image(work, DY), beside: Input::absent(work), result };
    let w = Weights::new(work, geometry.conv.groups, true);
    let filter = Filter { w, bias: &[], factor: work.factor(out::DX) };
    if depthwise::suits(&geometry) {
        return Ok(depthwise::image_gradient(work, geometry, images, filter));
    }
    match mirrored(&geometry) {
        Some(mirrored) => correlate(work, mirrored, Rc::new(images), filter),
        None => Ok(col2im::image_gradient(work, geometry, images, filter)),
    }
}

/// dw, which stays valid for the call and which only its job uses, and the factor of what it holds.
type Gradient<T> = (Taps<T>, T);

fn weight_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry) -> Result<Job<'a, T>> {
    use operands::conv2d_backward::{DY, X, out};
    let (x, dy) = (image(work, X), image(work, DY));
    let images = Images { source: x, beside: dy, result: Output::absent(work) };
    let (output, factor) = (Output::<T>::new(work, out::DW)?, work.factor(out::DW));
    let shape = [geometry.taps(), geometry.per_group().0, geometry.outputs];
    let dw = match output.view().and_then(Taps::of) {
        Some(taps) => taps,
        None => Taps::ordered(output.ordered(&WEIGHT_ORDER).whole(work)?.as_mut_ptr(), shape),
    };
    if geometry.batch == 0 {
        // SAFETY: dw is this job's, and each element of the other side is the one zero.
        return Ok(Job::new([], move |[]| unsafe {
            Taps::new(&T::ZERO, shape, [0; 3]).share_copy(work, dw, factor);
        }));
    }
    if depthwise::suits(&geometry) {
        return Ok(depthwise::weight_gradient(work, geometry, images, (dw, factor)));
    }
    let images = Rc::new(images);
    let direct = direct::weight_gradient(work, geometry, images.clone(), (dw, factor));
    fastest(work, (&geometry, factor), [x, dy], direct, |tiling| {
        winograd::weight_gradient(work, (geometry, tiling), images, (dw, factor))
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
    jobs.into_iter().flatten().for_each(|job| _ = (job.run)(memory));
    Ok(())
}
