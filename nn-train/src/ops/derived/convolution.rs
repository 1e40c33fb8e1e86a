//! Convolution in one and in three dimensions, through `conv2d`.

use crate::Var;
use crate::arguments::{expect_like, on_behalf_of};
use crate::ops::value;
use nn_host::params::{Conv1d, Conv2d, Conv3d, Pad};
use nn_host::{Activation, Result, conv_output_size};

/// Convolution of sequences and of volumes.
impl Var {
    /// The correlation of `[batch, channels, length]` with w of `[outputs, channels / groups,
    /// window]`, plus b, through the activation of `params`.
    pub fn conv1d(&self, w: &Var, b: Option<&Var>, params: Conv1d) -> Result<Var> {
        let body = || self.unsqueeze(2)?.conv2d(&w.unsqueeze(2)?, b, params.into())?.squeeze(2);
        on_behalf_of("conv1d", body, || self.value.conv1d(&w.value, value(b), params).map(drop))
    }

    /// The correlation of `[batch, channels, depth, height, width]` with w of `[outputs, channels /
    /// groups, depth, height, width]`, plus b, through the activation of `params`.
    pub fn conv3d(&self, w: &Var, b: Option<&Var>, params: Conv3d) -> Result<Var> {
        let body = || {
            // In 16 bits, the sum would be rounded after each tap.
            let widen = |name, input: &Var| {
                expect_like(name, input, "x", self)?;
                input.cast(self.dtype().widened())
            };
            let b = b.map(|b| widen("b", b)).transpose()?;
            widen("x", self)?.sum_of_taps(&widen("w", w)?, b.as_ref(), params)?.cast(self.dtype())
        };
        on_behalf_of("conv3d", body, || self.value.conv3d(&w.value, value(b), params).map(drop))
    }

    /// The steps of [`nn_host::Tensor::conv3d`], recorded.
    fn sum_of_taps(&self, w: &Var, b: Option<&Var>, params: Conv3d) -> Result<Var> {
        let [batch, channels, depth, height, width] = self.value.dims()?;
        let [_, _, taps, _, _] = w.value.dims()?;
        let [stride, padding, dilation] = [params.stride[0], params.padding[0], params.dilation[0]];
        let count = conv_output_size(depth, taps, stride, padding, dilation)?;
        let order = [&[0], &self.backend().device().image_order.map(|axis| axis + 1)[..]].concat();
        let padded = self.pad(Pad::new(2, padding as i64, padding as i64))?;
        let frames = padded.permute([2, 0, 1, 3, 4])?.copy_in_order(order)?;
        let flat = |[_, height, width]: [usize; 3]| [height, width];
        let frame = Conv2d::new().stride(flat(params.stride)).padding(flat(params.padding));
        let frame = frame.dilation(flat(params.dilation)).groups(params.groups);
        let add_tap = |tap: usize, b: Option<&Var>, sum: Option<&Var>| {
            let first = tap * dilation;
            let seen = frames.slice_step(0, first..=first + (count - 1) * stride, stride)?;
            let images = seen.reshape([count * batch, channels, height, width])?;
            let activation = if tap + 1 == taps { params.activation } else { Activation::Identity };
            images.fused_conv2d(&w.select(2, tap)?, b, sum, frame.activation(activation))
        };
        let first = add_tap(0, b, None)?;
        let sum = (1..taps).try_fold(first, |sum, tap| add_tap(tap, None, Some(&sum)))?;
        sum.view([&[count, batch], &sum.shape()[1..]].concat())?.permute([1, 2, 0, 3, 4])
    }
}
