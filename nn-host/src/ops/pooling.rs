//! Pooling and upsampling.

use super::convolution::{IMAGE, check_steps, image_layout};
use super::with_length;
use crate::call::{Job, Lowering, Rule, Step, inconsistent};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::{AdaptivePool2d, Pool2d, Upsample2d};
use crate::{Interpolation, Op, Out, Result, Tensor};
use nn_plugin_api::operands;
use std::ops::Range;

/// The length of a pooling's result along one axis. With `ceil_mode` a last window may hang over
/// the edge, as long as it starts inside the input or its leading padding.
///
/// # Errors
/// An input, window or stride of 0, padding past half the window, or a window that is too large.
pub fn pool_output_size(
    input: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    ceil_mode: bool,
) -> Result<usize> {
    check_steps("kernel", &[kernel], 1)?;
    check_steps("stride", &[stride], 1)?;
    ensure!(
        padding <= kernel / 2,
        Invalid,
        "padding {padding} is more than half the kernel {kernel}"
    );
    let extra = 2 * padding + if ceil_mode { stride - 1 } else { 0 };
    let slack = input.saturating_add(extra).checked_sub(kernel).filter(|_| input > 0);
    let slack = slack.ok_or_else(|| {
        error!(Shape, "a window of {kernel} does not fit {input} with padding {padding}")
    })?;
    let last = slack / stride;
    Ok(last + usize::from(last * stride < input.saturating_add(padding)))
}

fn output_shape(rule: &Rule, [batch, channels, height, width]: [usize; 4]) -> Result<[usize; 4]> {
    let size = match rule.request.op {
        Op::AdaptiveAvgPool2d | Op::AdaptiveAvgPool2dBackward => {
            rule.params::<AdaptivePool2d>()?.size
        }
        Op::Upsample2d | Op::Upsample2dBackward => {
            let Upsample2d { size, mode, align_corners, .. } = rule.params()?;
            ensure!(
                !align_corners || mode == Interpolation::Bilinear,
                Invalid,
                "align_corners is for bilinear, not {mode}"
            );
            size
        }
        _ => {
            let Pool2d { kernel, stride, padding, ceil_mode, .. } = rule.params()?;
            let length = |input, i: usize| {
                pool_output_size(input, kernel[i], stride[i], padding[i], ceil_mode)
            };
            return Ok([batch, channels, length(height, 0)?, length(width, 1)?]);
        }
    };
    check_steps("size", &size, 1)?;
    ensure!(height > 0 && width > 0, Shape, "an image of {height} by {width} has no pixel to take");
    Ok([batch, channels, size[0], size[1]])
}

pub(super) fn forward(rule: &mut Rule) -> Result<()> {
    use operands::max_pool2d::X;
    let shape = output_shape(rule, rule.dims(X, IMAGE)?)?;
    rule.output(rule.dtype(), image_layout(rule, shape, rule.tensor(X)?)?, None);
    Ok(())
}

pub(super) fn backward(rule: &mut Rule) -> Result<()> {
    use operands::max_pool2d_backward::{DY, X, out};
    let x = rule.request.tensor(X).or(rule.request.given(out::DX));
    let x = x.ok_or_else(|| error!(Invalid, "it needs a shape from x or from a given dx"))?;
    let shape = x.dims()?;
    rule.expect_dtype(X, rule.dtype())?;
    rule.expect(DY, &output_shape(rule, shape)?)?;
    if rule.request.op != Op::MaxPool2dBackward {
        rule.step(X, Step::Omit);
    }
    // An x that only lends its shape may be a broadcast, with no order of its own.
    let like = if x.strides().contains(&0) { rule.tensor(DY)? } else { x };
    rule.output(rule.dtype(), image_layout(rule, shape, like)?, None);
    Ok(())
}

/// The windows of an adaptive pooling along one axis.
fn adaptive_windows(input: usize, output: usize) -> impl Iterator<Item = Range<usize>> {
    let (input, output) = (input as u128, output as u128);
    (0..output)
        .map(move |i| (i * input / output) as usize..((i + 1) * input).div_ceil(output) as usize)
}

/// Takes a mean for each row of windows, and then for each column.
pub(super) fn adaptive_by_means(lowering: &Lowering, job: Job) -> Result<()> {
    let mut x = job.input(operands::adaptive_avg_pool2d::X)?.clone();
    for (axis, size) in (2..).zip(job.params::<AdaptivePool2d>()?.size) {
        let y =
            lowering.temporary(x.dtype(), &packed(&with_length(x.layout().shape(), axis, size))?);
        for (i, window) in adaptive_windows(x.shape()[axis], size).enumerate() {
            let mean = lowering.reduce(Op::Mean, &x.slice(axis, window)?, axis)?;
            lowering.copy(&mean, &y.slice(axis, i..=i)?, 0.0)?;
        }
        x = y;
    }
    lowering.deliver(job, &[Some(x)])
}

/// Shares each row of dy out among its window's rows, and then each column.
pub(super) fn adaptive_backward_by_shares(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::adaptive_avg_pool2d_backward::{DY, out};
    let shape = job.target(out::DX).ok_or_else(inconsistent)?.shape();
    let mut dy = job.input(DY)?.clone();
    for axis in [2, 3] {
        let spread = with_length(dy.layout().shape(), axis, shape[axis]);
        let dx = lowering.full(spread, 0.into(), dy.dtype())?;
        for (i, window) in adaptive_windows(shape[axis], dy.shape()[axis]).enumerate() {
            let count = window.len();
            let place = dx.slice(axis, window)?;
            let slope = dy.slice(axis, i..=i)?.expand(place.shape())?;
            lowering.apply(
                Op::Div,
                &[(&slope).into(), count.into()],
                Out::Accumulate(&place, 1.0),
            )?;
        }
        dy = dx;
    }
    lowering.deliver(job, &[Some(dy)])
}

/// Pooling and upsampling of `[batch, channels, height, width]`. In each backward, this tensor is x.
impl Tensor {
    /// The largest element of each window, or NaN if there is one.
    pub fn max_pool2d(&self, params: Pool2d) -> Result<Tensor> {
        self.apply_with(Op::MaxPool2d, &[self.into()], params)
    }

    /// The gradient of max_pool2d. Among equal elements of a window, the first gets it.
    pub fn max_pool2d_backward(&self, dy: &Tensor, params: Pool2d) -> Result<Tensor> {
        self.apply_with(Op::MaxPool2dBackward, &[self.into(), dy.into()], params)
    }

    /// The mean of each window.
    pub fn avg_pool2d(&self, params: Pool2d) -> Result<Tensor> {
        self.apply_with(Op::AvgPool2d, &[self.into()], params)
    }

    /// The gradient of avg_pool2d. It uses only this tensor's shape.
    pub fn avg_pool2d_backward(&self, dy: &Tensor, params: Pool2d) -> Result<Tensor> {
        self.apply_with(Op::AvgPool2dBackward, &[self.into(), dy.into()], params)
    }

    /// The means of so many windows down and across, which together cover the image.
    pub fn adaptive_avg_pool2d(&self, size: [usize; 2]) -> Result<Tensor> {
        self.apply_with(Op::AdaptiveAvgPool2d, &[self.into()], AdaptivePool2d::new(size))
    }

    /// The gradient of adaptive_avg_pool2d. It uses only this tensor's shape.
    pub fn adaptive_avg_pool2d_backward(&self, dy: &Tensor, size: [usize; 2]) -> Result<Tensor> {
        let inputs = [self.into(), dy.into()];
        self.apply_with(Op::AdaptiveAvgPool2dBackward, &inputs, AdaptivePool2d::new(size))
    }

    /// The image at another size, larger or smaller.
    pub fn upsample2d(&self, params: Upsample2d) -> Result<Tensor> {
        self.apply_with(Op::Upsample2d, &[self.into()], params)
    }

    /// The gradient of upsample2d. It uses only this tensor's shape.
    pub fn upsample2d_backward(&self, dy: &Tensor, params: Upsample2d) -> Result<Tensor> {
        self.apply_with(Op::Upsample2dBackward, &[self.into(), dy.into()], params)
    }
}
