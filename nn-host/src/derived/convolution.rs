//! Convolution in one and in three dimensions, through `conv2d`.

use super::{lengths_of, named, setters};
use crate::error::ensure;
use crate::ops::check_channels;
use crate::params::{Conv2d, Pad};
use crate::{Activation, Op, Result, Tensor, conv_output_size};

macro_rules! parameters {
    ($(#[doc = $doc:literal] $name:ident: $steps:ty = $zero:expr, $one:expr;)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            /// The distance between windows. The default is 1.
            pub stride: $steps,
            /// The zeros added on each side.
            pub padding: $steps,
            /// The distance between a window's elements. The default is 1.
            pub dilation: $steps,
            /// How many separate groups the channels form. The default is 1.
            pub groups: usize,
            /// The activation.
            pub activation: Activation,
        }

        impl $name {
            /// Gives each field its default.
            #[allow(clippy::new_without_default, reason = "no other parameters have one")]
            pub fn new() -> Self {
                let activation = Activation::Identity;
                Self { stride: $one, padding: $zero, dilation: $one, groups: 1, activation }
            }

            setters!(stride: $steps, padding: $steps, dilation: $steps);
            setters!(groups: usize, activation: Activation);
        }
    )*};
}

parameters! {
    /// The parameters of `conv1d`.
    Conv1d: usize = 0, 1;
    /// The parameters of `conv3d`. Triples are depth, height and width.
    Conv3d: [usize; 3] = [0; 3], [1; 3];
}

/// The same convolution of an image with one row.
impl From<Conv1d> for Conv2d {
    fn from(conv: Conv1d) -> Self {
        Self::new()
            .stride([1, conv.stride])
            .padding([0, conv.padding])
            .dilation([1, conv.dilation])
            .groups(conv.groups)
            .activation(conv.activation)
    }
}

/// Convolution of sequences and of volumes.
impl Tensor {
    /// The correlation of `[batch, channels, length]` with w of `[outputs, channels / groups,
    /// window]`, plus b, through the activation of `params`.
    pub fn conv1d(&self, w: &Tensor, b: Option<&Tensor>, params: Conv1d) -> Result<Tensor> {
        named("conv1d", || {
            lengths_of::<3>("x", self, "[batch, channels, length]")?;
            lengths_of::<3>("w", w, "[outputs, inputs, window]")?;
            check_channels(self.shape(), w.shape(), params.groups)?;
            self.unsqueeze(2)?.conv2d(&w.unsqueeze(2)?, b, params.into())?.squeeze(2)
        })
    }

    /// The correlation of `[batch, channels, depth, height, width]` with w of `[outputs, channels /
    /// groups, depth, height, width]`, plus b, through the activation of `params`.
    pub fn conv3d(&self, w: &Tensor, b: Option<&Tensor>, params: Conv3d) -> Result<Tensor> {
        named("conv3d", || {
            lengths_of::<5>("x", self, "[batch, channels, depth, height, width]")?;
            lengths_of::<5>("w", w, "[outputs, inputs, depth, height, width]")?;
            check_channels(self.shape(), w.shape(), params.groups)?;
            let dtype = self.dtype();
            for (name, found) in [("w", w.dtype()), ("b", b.map_or(dtype, Tensor::dtype))] {
                ensure!(found == dtype, DType, "{name} must be {dtype} like x, not {found}");
            }
            if !dtype.is_half() {
                return self.sum_of_taps(w, b, params);
            }
            // In 16 bits, the sum would be rounded after each tap.
            let widen = |tensor: &Tensor| tensor.cast(dtype.widened());
            let b = b.map(widen).transpose()?;
            widen(self)?.sum_of_taps(&widen(w)?, b.as_ref(), params)?.cast(dtype)
        })
    }

    /// Each tap of the depth is one `conv2d`, whose batch is all the frames that the tap sees.
    fn sum_of_taps(&self, w: &Tensor, b: Option<&Tensor>, params: Conv3d) -> Result<Tensor> {
        let [batch, channels, depth, height, width] = self.dims()?;
        let [stride, padding, dilation] = [params.stride[0], params.padding[0], params.dilation[0]];
        let taps = w.shape()[2];
        let count = conv_output_size(depth, taps, stride, padding, dilation)?;
        // With the depth outermost, the frames of a tap are a view unless it has a stride.
        let order = [&[0], &self.backend().device().image_order.map(|axis| axis + 1)[..]].concat();
        let padded = self.pad(Pad::new(2, padding as i64, padding as i64))?;
        let frames = padded.permute([2, 0, 1, 3, 4])?.copy_in_order(order)?;
        let flat = |[_, height, width]: [usize; 3]| [height, width];
        let frame = Conv2d::new().stride(flat(params.stride)).padding(flat(params.padding));
        let frame = frame.dilation(flat(params.dilation)).groups(params.groups);
        let add_tap = |tap: usize, b: Option<&Tensor>, sum: Option<&Tensor>| {
            let first = tap * dilation;
            let seen = frames.slice_step(0, first..=first + (count - 1) * stride, stride)?;
            let images = seen.reshape([count * batch, channels, height, width])?;
            let activation = if tap + 1 == taps { params.activation } else { Activation::Identity };
            let window = w.select(2, tap)?;
            let call = self.backend().call(Op::Conv2d).inputs([&images, &window]);
            call.inputs([b, sum]).params(frame.activation(activation)).tensor()
        };
        let first = add_tap(0, b, None)?;
        let sum = (1..taps).try_fold(first, |sum, tap| add_tap(tap, None, Some(&sum)))?;
        sum.view([&[count, batch], &sum.shape()[1..]].concat())?.permute([1, 2, 0, 3, 4])
    }
}
