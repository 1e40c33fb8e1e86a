//! Rotary position embedding.

use crate::arguments::on_behalf_of;
use crate::precision::in_dtype;
use crate::{Var, ensure};
use nn_host::{Backend, DType, Result, Tensor};

/// Gives the angles by which attention turns its queries and keys. It has no state to save.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotary {
    /// The angle of each pair at position 1, `[head width / 2]` in f32. Scale it for a longer context.
    pub frequencies: Tensor,
    interleaved: bool,
}

/// The angles of some positions, which serve all of a model's layers.
#[derive(Clone, Debug)]
pub struct Angles {
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
}

impl Rotary {
    /// One in which pair i has the frequency `base` to the power `-2 * i / head_width`.
    pub fn new(backend: &Backend, head_width: usize, base: f64) -> Result<Self> {
        ensure!(
            head_width.is_multiple_of(2) && base.is_finite() && base > 0.0,
            Invalid,
            "Rotary: it needs an even width and a positive base, not {head_width} and {base}"
        );
        let exponents = backend.arange(0, head_width, 2, DType::F32)?.div(head_width.max(1))?;
        let frequencies = backend.full((), base, DType::F32)?.pow(&exponents.neg()?)?;
        Ok(Self { frequencies, interleaved: false })
    }

    /// Sets whether pair i is the elements 2i and 2i + 1, as in GGUF's Llama, and not i and
    /// i + width / 2, as in that of transformers.
    #[must_use]
    pub fn interleaved(self, interleaved: bool) -> Self {
        Self { interleaved, ..self }
    }

    /// The angles of `[positions]` or `[batch, positions]`, in any dtype.
    pub fn angles(&self, positions: &Tensor) -> Result<Angles> {
        let body = || {
            let shape = positions.shape();
            ensure!(
                matches!(shape.len(), 1 | 2),
                Shape,
                "positions must be [positions] or [batch, positions], not {shape:?}"
            );
            let positions = positions.cast(DType::F32)?.unsqueeze(-1)?.unsqueeze(-3)?;
            let angles = positions.mul(&self.frequencies)?;
            Ok(Angles { cos: angles.cos()?, sin: angles.sin()?, interleaved: self.interleaved })
        };
        on_behalf_of("Rotary", body, || Ok(()))
    }
}

impl Angles {
    /// Turns `[batch, heads, positions, head width]`.
    pub fn turn(&self, x: &Var) -> Result<Var> {
        let [own, found] = [self.cos.shape(), x.shape()].map(|shape| shape.iter().nth_back(1));
        ensure!(
            own == found,
            Shape,
            "rope: the angles are those of {} positions, and do not fit {:?}",
            own.unwrap_or(&0),
            x.shape()
        );
        let like_x = |table: &Tensor| in_dtype(table.clone(), x.dtype()).map(Var::from);
        x.rope(&like_x(&self.cos)?, &like_x(&self.sin)?, self.interleaved)
    }
}
