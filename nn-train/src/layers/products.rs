//! The linear layer.

use super::bound;
use crate::arguments::{expect_like_weights, expect_width, length, on_behalf_of};
use crate::{Init, Var, module};
use nn_host::{Activation, DType, Result};

/// `activation(x * transpose(weight) + bias)`, in one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`, or [quantized](Var::quantized).
    pub weight: Var,
    /// `[outputs]`.
    pub bias: Option<Var>,
    activation: Activation,
}
module!(Linear: weight, bias);

/// A layer with this weight, such as one from a file, and with no bias or activation.
impl From<Var> for Linear {
    fn from(weight: Var) -> Self {
        Self { weight, bias: None, activation: Activation::Identity }
    }
}

impl Linear {
    /// A layer with a bias and no activation.
    pub fn new(init: &Init, inputs: usize, outputs: usize) -> Result<Self> {
        let draw = |shape: &[usize]| init.parameter(init.uniform(shape, bound(inputs as f64))?);
        let (weight, bias) = (draw(&[outputs, inputs])?, Some(draw(&[outputs])?));
        Ok(Self { weight, bias, activation: Activation::Identity })
    }

    /// Sets the activation.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Removes the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Takes `[..., inputs]` to `[..., outputs]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        let body = || x.linear(&self.weight, self.bias.as_ref(), self.activation);
        on_behalf_of("Linear", body, || self.check(x))
    }

    /// The same, with a residual added before the activation in the same kernel.
    pub fn forward_residual(&self, x: &Var, residual: &Var) -> Result<Var> {
        let body =
            || x.linear_residual(&self.weight, self.bias.as_ref(), residual, self.activation);
        on_behalf_of("Linear", body, || self.check(x))
    }

    fn check(&self, x: &Var) -> Result<()> {
        expect_width(x, length(&self.weight, 1)?)?;
        // f32 goes with a 16-bit weight, though not with such a bias.
        let is_mixed = x.dtype() == DType::F32 && self.weight.dtype().is_half();
        let is_mixed = is_mixed || self.weight.format().is_some();
        let leader = if is_mixed { self.bias.as_ref() } else { Some(&self.weight) };
        leader.map_or(Ok(()), |weight| expect_like_weights(x, weight))
    }
}
