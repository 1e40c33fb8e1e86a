//! Convolution, channels-last. Images in another order or dtype are staged a slab at a time.
//!
//! This file chooses among the methods. The gradient of the image is a convolution with mirrored
//! weights where the stride is 1, and otherwise each pixel's product is added to its window.

mod col2im;
mod depthwise;
mod direct;
mod geometry;
mod slabs;
mod winograd;

use super::reduce::bias_gradient;
use crate::engine::convert;
use crate::gemm::Target;
use crate::simd::Real;
use crate::staging::{Input, Output, carve, carved_len};
use crate::view::{CHANNELS_LAST, View, in_order, row_major};
use crate::work::Work;
use geometry::Geometry;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use slabs::{Images, Part};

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

enum Weights<'a, T> {
    /// In [`WEIGHT_ORDER`].
    Ordered(&'a [T]),
    /// The call's w, which has this many groups, for the convolution from dy to dx.
    ToMirror(View<'a>, usize),
}

/// What turns a source into a result: `activation(factor * old + source * w + bias + residual)`.
struct Filter<'a, T> {
    w: Weights<'a, T>,
    bias: &'a [T],
    factor: T,
}

impl<T: Real> Filter<'_, T> {
    /// How much memory [`weights`](Self::weights) needs.
    fn buffer_len(&self) -> usize {
        match &self.w {
            Weights::Ordered(_) => 0,
            Weights::ToMirror(w, _) => w.layout.len(),
        }
    }

    /// The weights in [`WEIGHT_ORDER`]. Mirroring reverses the window, and transposes each group.
    fn weights<'b>(&'b self, work: &Work, memory: &'b mut [T]) -> &'b [T] {
        let (w, groups) = match self.w {
            Weights::Ordered(w) => return w,
            Weights::ToMirror(w, groups) => (w, groups),
        };
        let [outputs, inputs, _, width] = std::array::from_fn(|axis| w.layout.shape()[axis]);
        let mirrored = &mut memory[..w.layout.len()];
        for (tap, to) in mirrored.chunks_mut(outputs * inputs).rev().enumerate() {
            let from = w.narrow(2, tap / width, 1).narrow(3, tap % width, 1);
            let grouped = from.layout.reshape(&[groups, outputs / groups, inputs]);
            let from = from.with(in_order(&grouped.expect("an axis can be split"), &[1, 0, 2]));
            let to = View::of(to, row_major(from.layout.shape()));
            // SAFETY: the memory is borrowed mutably, and nothing writes an input.
            unsafe { convert(work.pool, work.isa, from, to, 0.0) };
        }
        mirrored
    }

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

fn ordered_weights<'a, T: Real>(work: &'a Work) -> Result<&'a [T]> {
    use operands::conv2d::W;
    Input::new(work, W).ordered(&WEIGHT_ORDER).whole(work)
}

fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    filter: Filter<'a, T>,
) -> Result<Job<'a, T>> {
    use operands::conv2d::W;
    Ok(match winograd::suits(work, &geometry, [images.source, Input::new(work, W)])? {
        true => winograd::correlate(work, geometry, images, filter),
        false => direct::correlate(work, geometry, images, filter),
    })
}

pub fn conv2d<T: Real>(work: &Work) -> Result<()> {
    use operands::conv2d::{B, RESIDUAL, W, X, out};
    let call = work.call;
    let (x, w, y) = (call.input(X)?.dims()?, call.input(W)?.dims()?, call.output(out::Y)?.dims()?);
    let geometry = Geometry::new(x, w, y, call.params()?);
    let result = Output::new(work, out::Y)?.ordered(&CHANNELS_LAST);
    let images = Images::<T> { source: image(work, X), beside: image(work, RESIDUAL), result };
    let (w, bias) = (ordered_weights(work)?, work.vector(B)?);
    let job = match depthwise::suits(&geometry) {
        true => depthwise::forward(work, geometry, images, w, bias),
        false => correlate(
            work,
            geometry,
            images,
            Filter { w: Weights::Ordered(w), bias, factor: T::ZERO },
        )?,
    };
    (job.run)(work.buffer(job.len)?);
    Ok(())
}

fn image_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry) -> Result<Job<'a, T>> {
    use operands::conv2d_backward::{DY, W, out};
    /// With fewer channels than this, a mirrored convolution would leave lanes idle.
    const FEW: usize = 8;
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
    match geometry.mirrored().filter(|_| geometry.per_group().0 >= FEW && geometry.outputs > 0) {
        Some(mirrored) => {
            let w = Weights::ToMirror(work.call.input(W)?.into(), geometry.conv.groups);
            correlate(work, mirrored, images, Filter { w, bias: &[], factor })
        }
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
    } else if winograd::suits(work, &geometry, [x, dy])? {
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
