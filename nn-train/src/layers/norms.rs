//! Normalization layers. Each starts with a weight of ones, and a bias of zeros if it has one.

use crate::arguments::{expect_like_weights, expect_width, length, on_behalf_of};
use crate::{Init, Var, ensure, module};
use nn_host::{Activation, Result, Tensor, params};

fn constant(init: &Init, width: usize, value: f64) -> Result<Var> {
    init.parameter(init.full(width, value)?)
}

/// Checks the input of a layer that normalizes the last axis.
fn check_rows(x: &Var, weight: &Var) -> Result<()> {
    expect_width(x, length(weight, 0)?)?;
    expect_like_weights(x, weight)
}

/// Checks the input of a layer that has a weight for each channel.
fn check_channels(x: &Var, weight: &Var) -> Result<()> {
    let (channels, shape) = (length(weight, 0)?, x.shape());
    ensure!(
        shape.get(1) == Some(&channels),
        Shape,
        "x must be [batch, {channels}, ...], not {shape:?}"
    );
    expect_like_weights(x, weight)
}

/// Normalizes each channel of `[batch, channels, ...]`, with an activation in the same kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The scale of each channel.
    pub weight: Var,
    /// The shift of each channel.
    pub bias: Var,
    /// The mean that is used outside training.
    pub running_mean: Tensor,
    /// The variance that is used outside training.
    pub running_var: Tensor,
    params: params::BatchNorm,
}
module!(BatchNorm: weight, bias, running_mean, running_var);

impl BatchNorm {
    /// A layer with momentum 0.1, eps 1e-5 and no activation.
    pub fn new(init: &Init, channels: usize) -> Result<Self> {
        let (weight, bias) = (constant(init, channels, 1.0)?, constant(init, channels, 0.0)?);
        let statistic = |value| init.backend().full(channels, value, weight.dtype().widened());
        let (running_mean, running_var) = (statistic(0)?, statistic(1)?);
        Ok(Self { weight, bias, running_mean, running_var, params: params::BatchNorm::new(true) })
    }

    /// Sets the activation.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { params: self.params.activation(activation), ..self }
    }

    /// Sets a batch's share in the new running statistics.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { params: self.params.momentum(momentum), ..self }
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { params: self.params.eps(eps), ..self }
    }

    /// In training it uses the batch's statistics, and moves the running ones toward them.
    pub fn forward(&self, x: &Var, training: bool) -> Result<Var> {
        let mut params = self.params;
        params.training = training;
        let running = [&self.running_mean, &self.running_var];
        let body = || x.batch_norm(Some(&self.weight), Some(&self.bias), Some(running), params);
        on_behalf_of("BatchNorm", body, || check_channels(x, &self.weight))
    }
}

/// Normalizes each group of the channels of `[batch, channels, ...]`, in each item of the batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    /// The scale of each channel.
    pub weight: Var,
    /// The shift of each channel.
    pub bias: Var,
    groups: usize,
    eps: f64,
}
module!(GroupNorm: weight, bias);

impl GroupNorm {
    /// A layer with eps 1e-5.
    pub fn new(init: &Init, groups: usize, channels: usize) -> Result<Self> {
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            Shape,
            "GroupNorm: {channels} channels do not divide into {groups} groups"
        );
        let (weight, bias) = (constant(init, channels, 1.0)?, constant(init, channels, 0.0)?);
        Ok(Self { weight, bias, groups, eps: 1e-5 })
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Normalizes `[batch, channels, ...]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || x.group_norm(Some(&self.weight), Some(&self.bias), self.groups, self.eps);
        on_behalf_of("GroupNorm", body, || check_channels(x, &self.weight))
    }
}

/// Gives the last axis a mean of 0 and a variance of 1, and then scales and shifts it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scale, `[width]`.
    pub weight: Var,
    /// The shift, `[width]`.
    pub bias: Option<Var>,
    eps: f64,
}
module!(LayerNorm: weight, bias);

impl LayerNorm {
    /// A layer with a bias, and eps 1e-5.
    pub fn new(init: &Init, width: usize) -> Result<Self> {
        Ok(Self {
            weight: constant(init, width, 1.0)?,
            bias: Some(constant(init, width, 0.0)?),
            eps: 1e-5,
        })
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Removes the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Normalizes `[..., width]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps);
        on_behalf_of("LayerNorm", body, || check_rows(x, &self.weight))
    }
}

/// Gives the last axis a mean square of 1, and then scales it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RmsNorm {
    /// The scale, `[width]`.
    pub weight: Var,
    eps: f64,
}
module!(RmsNorm: weight);

/// A layer with this scale, and eps 1e-6.
impl From<Var> for RmsNorm {
    fn from(weight: Var) -> Self {
        Self { weight, eps: 1e-6 }
    }
}

impl RmsNorm {
    /// A layer with eps 1e-6.
    pub fn new(init: &Init, width: usize) -> Result<Self> {
        constant(init, width, 1.0).map(Self::from)
    }

    /// Sets what is added to the mean square.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Normalizes `[..., width]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || x.rms_norm(Some(&self.weight), self.eps);
        on_behalf_of("RmsNorm", body, || check_rows(x, &self.weight))
    }
}
