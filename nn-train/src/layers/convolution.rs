//! Convolution layers, which keep their weights and images in the orders that the device prefers.

use super::bound;
use crate::arguments::{expect_image, expect_like_weights, length, on_behalf_of};
use crate::{Init, Var, ensure, module};
use nn_host::{Result, Tensor, params};

/// The weight `[first, second / groups, height, width]` and the bias of either layer.
fn weights(
    init: &Init,
    [first, second]: [usize; 2],
    kernel: [usize; 2],
    groups: usize,
    outputs: usize,
) -> Result<(Var, Option<Var>)> {
    ensure!(
        groups > 0 && first.is_multiple_of(groups) && second.is_multiple_of(groups),
        Shape,
        "a convolution's {first} and {second} channels do not both divide into {groups} groups"
    );
    let shape = [first, second / groups, kernel[0], kernel[1]];
    let bound = bound(shape[1..].iter().map(|&len| len as f64).product());
    let weight = init.uniform(shape, bound)?.copy_in_order(init.backend().device().weight_order)?;
    Ok((init.parameter(weight)?, Some(init.parameter(init.uniform(outputs, bound)?)?)))
}

/// An image in the device's order. Results keep that order, so only a model's input is copied.
fn in_device_order(x: &Var) -> Result<Var> {
    let order = x.backend().device().image_order;
    let falls = |view: Tensor| {
        let axes = view.shape().iter().zip(view.strides()).filter(|(len, _)| **len > 1);
        axes.map(|(_, stride)| *stride).rev().is_sorted()
    };
    // The convolution itself reports a wrong rank.
    if x.value.permute(order).map_or(true, falls) { Ok(x.clone()) } else { x.copy_in_order(order) }
}

/// A convolution, its bias and its activation, in one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv2d {
    /// `[outputs, inputs / groups, height, width]`.
    pub weight: Var,
    /// `[outputs]`.
    pub bias: Option<Var>,
    params: params::Conv2d,
}
module!(Conv2d: weight, bias);

impl Conv2d {
    /// A layer with a bias. `params` has the stride, padding, dilation, groups and activation.
    pub fn new(
        init: &Init,
        inputs: usize,
        outputs: usize,
        kernel: [usize; 2],
        params: params::Conv2d,
    ) -> Result<Self> {
        let (weight, bias) = weights(init, [outputs, inputs], kernel, params.groups, outputs)?;
        Ok(Self { weight, bias, params })
    }

    /// Removes the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[batch, inputs, height, width]` to an image with `outputs` channels.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || in_device_order(x)?.conv2d(&self.weight, self.bias.as_ref(), self.params);
        on_behalf_of("Conv2d", body, || self.check(x))
    }

    /// The same, with a residual added before the activation in the same kernel.
    pub fn forward_residual(&self, x: &Var, residual: &Var) -> Result<Var> {
        let body = || {
            let (x, residual) = (in_device_order(x)?, in_device_order(residual)?);
            x.conv2d_residual(&self.weight, self.bias.as_ref(), &residual, self.params)
        };
        on_behalf_of("Conv2d", body, || self.check(x))
    }

    fn check(&self, x: &Var) -> Result<()> {
        expect_image(x, length(&self.weight, 1)?.saturating_mul(self.params.groups))?;
        expect_like_weights(x, &self.weight)
    }
}

/// A convolution along one axis, its bias and its activation, in one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv1d {
    /// `[outputs, inputs / groups, window]`.
    pub weight: Var,
    /// `[outputs]`.
    pub bias: Option<Var>,
    params: params::Conv1d,
}
module!(Conv1d: weight, bias);

impl Conv1d {
    /// A layer with a bias. `params` has the stride, padding, dilation, groups and activation.
    pub fn new(
        init: &Init,
        inputs: usize,
        outputs: usize,
        window: usize,
        params: params::Conv1d,
    ) -> Result<Self> {
        let (weight, bias) = weights(init, [outputs, inputs], [1, window], params.groups, outputs)?;
        Ok(Self { weight: Var::parameter(weight.value.squeeze(2)?)?, bias, params })
    }

    /// Removes the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[batch, inputs, length]` to a sequence with `outputs` channels.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || x.conv1d(&self.weight, self.bias.as_ref(), self.params);
        on_behalf_of("Conv1d", body, || expect_like_weights(x, &self.weight))
    }
}

/// A transposed convolution: see [`Var::conv_transpose2d`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvTranspose2d {
    /// `[inputs, outputs / groups, height, width]`.
    pub weight: Var,
    /// `[outputs]`.
    pub bias: Option<Var>,
    params: params::Conv2d,
    output_padding: [usize; 2],
}
module!(ConvTranspose2d: weight, bias);

impl ConvTranspose2d {
    /// A layer with a bias. `params` has the stride, padding, dilation, groups and activation.
    pub fn new(
        init: &Init,
        inputs: usize,
        outputs: usize,
        kernel: [usize; 2],
        params: params::Conv2d,
    ) -> Result<Self> {
        let (weight, bias) = weights(init, [inputs, outputs], kernel, params.groups, outputs)?;
        Ok(Self { weight, bias, params, output_padding: [0, 0] })
    }

    /// Sets how many rows and columns are added at the end of the result.
    #[must_use]
    pub fn output_padding(self, output_padding: [usize; 2]) -> Self {
        Self { output_padding, ..self }
    }

    /// Removes the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[batch, inputs, height, width]` to an image with `outputs` channels.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let Self { weight, bias, params, output_padding } = self;
        let body = || {
            in_device_order(x)?.conv_transpose2d(weight, bias.as_ref(), *params, *output_padding)
        };
        on_behalf_of("ConvTranspose2d", body, || self.check(x))
    }

    fn check(&self, x: &Var) -> Result<()> {
        expect_image(x, length(&self.weight, 0)?)?;
        expect_like_weights(x, &self.weight)
    }
}
