//! The linear layer, and its low-rank adapter.

use super::bound;
use crate::arguments::{expect_like_weights, expect_width, length, on_behalf_of};
use crate::precision::in_dtype;
use crate::{Init, Module, Var, ensure, module};
use nn_host::{Activation, DType, Result, Tensor};

/// `activation(x * transpose(weight) + bias)`, in one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`, or [quantized](Var::quantized).
    pub weight: Var,
    /// `[outputs]`.
    pub bias: Option<Var>,
    lora: Option<Lora>,
    activation: Activation,
}
module!(Linear: weight, bias, lora);

/// What is added to a weight: `scale * b * a`.
#[derive(Clone, Debug)]
struct Lora {
    a: Var,
    b: Var,
    scale: f64,
}
module!(Lora: a, b);

/// A layer with this weight, such as one from a file, and with no bias or activation.
impl From<Var> for Linear {
    fn from(weight: Var) -> Self {
        Self { weight, bias: None, lora: None, activation: Activation::Identity }
    }
}

impl Linear {
    /// A layer with a bias and no activation.
    pub fn new(init: &Init, inputs: usize, outputs: usize) -> Result<Self> {
        let draw = |shape: &[usize]| init.parameter(init.uniform(shape, bound(inputs as f64))?);
        let (weight, bias) = (draw(&[outputs, inputs])?, Some(draw(&[outputs])?));
        Ok(Self { weight, bias, lora: None, activation: Activation::Identity })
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

    /// Freezes the weight, which may be quantized, and the bias, and adds LoRA's `alpha / rank * b * a`
    /// to the weight in each pass. The new parameters are `lora.a`, of `[rank, inputs]`, and `lora.b`,
    /// of `[outputs, rank]`. b starts as zeros, so the layer gives what it gave before.
    ///
    /// ```
    /// use nn_train::{Init, Module, layers::Linear};
    ///
    /// let init = Init::new(&nn_host::open("cpu")?, 0);
    /// let mut layer = Linear::new(&init, 64, 32)?;
    /// layer.add_lora(&init, 4, 8.0)?;
    /// assert_eq!(Vec::from_iter(layer.parameters().iter().map(|(path, _)| path)), ["lora.a", "lora.b"]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    ///
    /// # Errors
    /// It has an adapter already, the rank is 0, or `init` is blank, with which it could never learn.
    pub fn add_lora(&mut self, init: &Init, rank: usize, alpha: f64) -> Result<()> {
        ensure!(
            self.lora.is_none(),
            Invalid,
            "add_lora: the layer has an adapter. Merge that first."
        );
        ensure!(
            rank > 0 && alpha.is_finite(),
            Invalid,
            "add_lora: the rank must be at least 1 and alpha finite, not {rank} and {alpha}"
        );
        ensure!(
            !init.is_blank(),
            Invalid,
            "add_lora: an adapter of zeros gets no gradient. Use Init::new, not Init::blank."
        );
        let (outputs, inputs) = (length(&self.weight, 0)?, length(&self.weight, 1)?);
        let a = init.parameter(init.uniform([rank, inputs], bound(inputs as f64))?)?;
        let b = init.parameter(init.full([outputs, rank], 0.0)?)?;
        self.freeze_matching("*")?;
        self.lora = Some(Lora { a, b, scale: alpha / rank as f64 });
        Ok(())
    }

    /// Replaces the weight and the adapter, if there is one, by their sum: a new, frozen parameter.
    /// That of a quantized weight has the adapter's dtype, since rounding to blocks would lose most of
    /// what was learned.
    pub fn merge_lora(&mut self) -> Result<()> {
        let Some(Lora { a, b, scale }) = &self.lora else { return Ok(()) };
        let dtype = if self.weight.format().is_some() { a.dtype() } else { self.weight.dtype() };
        let wide =
            |part: &Var| Result::<Tensor>::Ok(part.detach().cast(dtype.widened())?.into_value());
        let sum = wide(b)?.matmul(&wide(a)?)?.mul(*scale)?.add(&wide(&self.weight)?)?;
        let merged = Var::parameter(in_dtype(sum, dtype)?)?;
        merged.freeze_matching("*")?;
        (self.weight, self.lora) = (merged, None);
        Ok(())
    }

    /// Takes `[..., inputs]` to `[..., outputs]`.
    pub fn forward(&self, x: &Var) -> Result<Var> {
        on_behalf_of("Linear", || self.apply(x, None), || self.check(x))
    }

    /// The same, with a residual added before the activation in the same kernel.
    pub fn forward_residual(&self, x: &Var, residual: &Var) -> Result<Var> {
        on_behalf_of("Linear", || self.apply(x, Some(residual)), || self.check(x))
    }

    fn apply(&self, x: &Var, residual: Option<&Var>) -> Result<Var> {
        let adapt = |Lora { a, b, scale }: &Lora| {
            let narrow = x.linear(a, None, Activation::Identity)?.mul(*scale)?;
            narrow.fused_linear(b, None, residual, Activation::Identity)
        };
        let adapted = self.lora.as_ref().map(adapt).transpose()?;
        x.fused_linear(
            &self.weight,
            self.bias.as_ref(),
            adapted.as_ref().or(residual),
            self.activation,
        )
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
