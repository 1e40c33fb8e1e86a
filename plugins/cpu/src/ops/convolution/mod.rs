//! Convolution, channels-last. Operands in another order are copied into it.
//!
//! In that order a window's row is one contiguous run, so the matrix kernel reads the padded image
//! where it lies and no matrix of windows is ever built. The gradient of the weights is the same
//! with pixels and taps exchanged. The gradient of the image is a convolution with mirrored weights
//! where the stride is 1, and otherwise each pixel's product is spread over its window.

mod depthwise;
mod spread;
mod winograd;

use super::reduce::sum_rows;
use crate::gemm::{Axes, Gemm, Left, Product, Right, Target};
use crate::simd::Real;
use crate::view::CHANNELS_LAST;
use crate::work::Work;
use nn_plugin_api::params::Conv2d;
use nn_plugin_api::sdk::Result;

/// Weights are stored as `[height, width, inputs, outputs]`: a row-major matrix of taps by outputs.
pub const WEIGHT_ORDER: [usize; 4] = [2, 3, 1, 0];

#[derive(Clone, Copy)]
struct Geometry {
    batch: usize,
    /// The height and width of x, of y, and of the window.
    input: [usize; 2],
    output: [usize; 2],
    window: [usize; 2],
    /// The channels of x and of y.
    inputs: usize,
    outputs: usize,
    conv: Conv2d,
}

impl Geometry {
    fn new(x: [usize; 4], w: [usize; 4], y: [usize; 4], conv: Conv2d) -> Self {
        Self {
            batch: y[0],
            input: [x[2], x[3]],
            output: [y[2], y[3]],
            window: [w[2], w[3]],
            inputs: x[1],
            outputs: y[1],
            conv,
        }
    }

    /// The input and the output channels of one group.
    fn per_group(&self) -> (usize, usize) {
        (self.inputs / self.conv.groups, self.outputs / self.conv.groups)
    }

    fn is_depthwise(&self) -> bool {
        /// The most entries in that path's lists of each position's taps, which the cap does not count.
        const MOST_TAPS: usize = 1 << 20;
        let listed =
            |axis: usize| self.output[axis].saturating_mul(self.window[axis]).max(self.input[axis]);
        let fits = listed(0).max(listed(1)) <= MOST_TAPS;
        self.per_group() == (1, 1) && self.conv.groups > 1 && fits
    }

    fn padded(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.input[axis] + 2 * self.conv.padding[axis])
    }

    /// The offsets in the padded image of each window, and of each tap of a group within one.
    fn axes(&self) -> (Axes, Axes) {
        let ([height, width], Conv2d { stride, dilation, .. }) = (self.padded(), self.conv);
        let (line, pixel) = (width * self.inputs, self.inputs);
        let windows = [
            (self.batch, height * line),
            (self.output[0], stride[0] * line),
            (self.output[1], stride[1] * pixel),
        ];
        let taps = [
            (self.window[0], dilation[0] * line),
            (self.window[1], dilation[1] * pixel),
            (self.per_group().0, 1),
        ];
        (Axes::new(&windows), Axes::new(&taps))
    }

    /// The convolution that takes dy to dx, where the stride is 1 and the padding allows one.
    fn mirrored(&self) -> Option<Self> {
        let pad = |axis: usize| {
            ((self.window[axis] - 1) * self.conv.dilation[axis])
                .checked_sub(self.conv.padding[axis])
        };
        let conv = self.conv.padding([pad(0)?, pad(1)?]);
        let mirrored = Self {
            input: self.output,
            output: self.input,
            inputs: self.outputs,
            outputs: self.inputs,
            conv,
            ..*self
        };
        (self.conv.stride == [1, 1]).then_some(mirrored)
    }
}

/// x with its border of zeros.
fn pad<'a, T: Real>(work: &'a Work, geometry: &Geometry, x: &'a [T]) -> Result<&'a [T]> {
    let ([top, left], [height, width]) = (geometry.conv.padding, geometry.padded());
    if [top, left] == [0, 0] {
        return Ok(x);
    }
    let (lines, line) =
        (geometry.batch.saturating_mul(height), width.saturating_mul(geometry.inputs));
    let padded = work.buffer::<T>(lines.saturating_mul(line))?;
    let (rows, margin) = (geometry.input[0], left * geometry.inputs);
    work.pool.split(if line == 0 { 0 } else { lines }, line).run(
        [&mut *padded],
        |lines, [padded]| {
            for (index, to) in lines.zip(padded.chunks_mut(line)) {
                let Some(row) = (index % height).checked_sub(top).filter(|&row| row < rows) else {
                    to.fill(T::ZERO);
                    continue;
                };
                let inner = line - 2 * margin;
                to[..margin].fill(T::ZERO);
                to[margin..][..inner]
                    .copy_from_slice(&x[(index / height * rows + row) * inner..][..inner]);
                to[margin + inner..].fill(T::ZERO);
            }
        },
    );
    Ok(padded)
}

/// Computes all the groups of `product`, where each further group starts later by `steps` in A's
/// elements, and in B's and C's columns.
///
/// # Safety
/// Every group is as [`Gemm::serial`] needs, and B is a matrix with contiguous rows.
unsafe fn run_groups<T: Real>(
    work: &Work,
    groups: usize,
    product: &Product<T>,
    step: usize,
) -> Result<()> {
    let group = |index: usize| {
        let (mut part, column) = (*product, index * product.columns);
        part.a.start = part.a.start.wrapping_add(index * step);
        if let Right::Matrix { start, .. } = &mut part.b {
            *start = start.wrapping_add(column * size_of::<T>());
        }
        Product { c: part.c.at(0, column), ..part }
    };
    // SAFETY: the caller's promise; the groups have separate columns of C.
    unsafe { Gemm::new(work).run(work, groups, &group) }
}

/// Prepares a convolution into `target`, and gives the function that runs it.
///
/// # Safety
/// `target` is a whole y of this geometry, apart from x and w, and the caller's alone.
unsafe fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: &Geometry,
    x: &'a [T],
    w: &'a [T],
    target: Target<T>,
) -> Result<Job<'a>> {
    if winograd::suits(work, geometry, [x, w])? {
        // SAFETY: the caller's promise.
        return unsafe { winograd::correlate(work, *geometry, x, w, target) };
    }
    let start = pad(work, geometry, x)?.as_ptr();
    let ((rows, depth), (inputs, columns), groups) =
        (geometry.axes(), geometry.per_group(), geometry.conv.groups);
    let a = Left { start, rows, depth };
    let product =
        Product { a, b: Right::matrix(w.as_ptr(), [geometry.outputs, 1]), c: target, columns };
    // SAFETY: every window lies in the padded image, and the rest is the caller's promise.
    Ok(Box::new(move || unsafe { run_groups(work, groups, &product, inputs) }))
}

/// Work whose memory has been found, so that a call can fail before it writes anything.
type Job<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

pub fn conv2d<T: Real>(work: &Work) -> Result<()> {
    let call = work.call;
    let geometry = Geometry::new(
        call.input(0)?.dims()?,
        call.input(1)?.dims()?,
        call.output(0)?.dims()?,
        call.params()?,
    );
    let (x, w) = (work.input::<T>(0, &CHANNELS_LAST)?, work.input::<T>(1, &WEIGHT_ORDER)?);
    let (bias, residual, y) =
        (work.packed(2)?, work.input(3, &CHANNELS_LAST)?, work.output::<T>(0, &CHANNELS_LAST)?);
    if geometry.is_depthwise() {
        depthwise::forward(work, &geometry, x, w, [bias, residual], y);
        return Ok(());
    }
    let target = Target::new(y.as_mut_ptr(), geometry.outputs, T::ZERO).fused(
        bias,
        residual,
        geometry.conv.activation,
    );
    // SAFETY: y is this call's output, and the residual has its layout.
    unsafe { correlate(work, &geometry, x, w, target)?() }
}

/// The weights of the convolution from dy to dx: the window reversed, and each group transposed.
fn mirror<'a, T: Real>(work: &'a Work, geometry: &Geometry, w: &[T]) -> Result<&'a [T]> {
    let (mirrored, (inputs, outputs)) = (work.buffer::<T>(w.len())?, geometry.per_group());
    let (taps, all_outputs) = (geometry.window[0] * geometry.window[1], geometry.outputs);
    work.pool.split(taps * outputs, 4 * geometry.inputs).run(
        [&mut *mirrored],
        |rows, [mirrored]| {
            for (row, to) in rows.zip(mirrored.chunks_mut(geometry.inputs)) {
                let tap = &w[(taps - 1 - row / outputs) * inputs * all_outputs + row % outputs..];
                for (group, to) in to.chunks_mut(inputs).enumerate() {
                    to.iter_mut()
                        .zip(tap[group * outputs..].iter().step_by(all_outputs))
                        .for_each(|(to, &from)| *to = from);
                }
            }
        },
    );
    Ok(mirrored)
}

fn image_gradient<'a, T: Real>(work: &'a Work, geometry: Geometry, dy: &'a [T]) -> Result<Job<'a>> {
    /// With fewer channels than this, a mirrored convolution would leave lanes idle.
    const FEW: usize = 8;
    let (w, dx, factor) =
        (work.input::<T>(1, &WEIGHT_ORDER)?, work.output::<T>(0, &CHANNELS_LAST)?, work.factor(0));
    if geometry.is_depthwise() {
        return Ok(Box::new(move || {
            depthwise::image_gradient(work, &geometry, dy, w, dx, factor);
            Ok(())
        }));
    }
    match geometry.mirrored().filter(|_| geometry.per_group().0 >= FEW && geometry.outputs > 0) {
        // SAFETY: dx is this call's output.
        Some(mirrored) => unsafe {
            correlate(
                work,
                &mirrored,
                dy,
                mirror(work, &geometry, w)?,
                Target::new(dx.as_mut_ptr(), geometry.inputs, factor),
            )
        },
        None => spread::image_gradient(work, geometry, dy, w, dx, factor),
    }
}

fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    dy: &'a [T],
) -> Result<Job<'a>> {
    let (x, dw, factor) =
        (work.input::<T>(0, &CHANNELS_LAST)?, work.output::<T>(1, &WEIGHT_ORDER)?, work.factor(1));
    if geometry.is_depthwise() {
        // Its sums are ready before it writes, so it needs no preparing.
        let partials = depthwise::weight_gradient(work, &geometry, x, dy)?;
        let sums = work.buffer::<T>(dw.len())?;
        sum_rows(work, partials, sums, T::ZERO)?;
        return Ok(Box::new(move || {
            dw.iter_mut().zip(sums).for_each(|(dw, sum)| dw.accumulate(factor, *sum));
            Ok(())
        }));
    }
    if winograd::suits(work, &geometry, [x, dy])? {
        return winograd::weight_gradient(work, geometry, [x, dy], dw, factor);
    }
    let start = pad(work, &geometry, x)?.as_ptr();
    let ((depth, rows), (inputs, columns)) = (geometry.axes(), geometry.per_group());
    let a = Left { start, rows, depth };
    let (b, c) = (
        Right::matrix(dy.as_ptr(), [geometry.outputs, 1]),
        Target::new(dw.as_mut_ptr(), geometry.outputs, factor),
    );
    // SAFETY: every window lies in the padded image, and dw is this call's output.
    Ok(Box::new(move || unsafe {
        run_groups(work, geometry.conv.groups, &Product { a, b, c, columns }, inputs)
    }))
}

pub fn conv2d_backward<T: Real>(work: &Work) -> Result<()> {
    let (call, dy) = (work.call, work.input::<T>(2, &CHANNELS_LAST)?);
    let either = |index| call.optional_input(index).or(call.optional_output(index));
    let mut jobs = Vec::new();
    if let Some((x, w)) = either(0).zip(either(1)) {
        let geometry = Geometry::new(x.dims()?, w.dims()?, call.input(2)?.dims()?, call.params()?);
        jobs.extend(
            call.optional_output(0).map(|_| image_gradient(work, geometry, dy)).transpose()?,
        );
        jobs.extend(
            call.optional_output(1).map(|_| weight_gradient(work, geometry, dy)).transpose()?,
        );
        work.with_matrix_scratch::<T>(Gemm::<T>::new(work).scratch_len(), |_| ())?;
    }
    sum_rows(work, dy, work.packed_output::<T>(2)?, work.factor(2))?;
    jobs.into_iter().try_for_each(|job| job())
}
