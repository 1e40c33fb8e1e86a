//! The embedding layer.

use crate::arguments::{expect_indices, on_behalf_of};
use crate::{Init, Var, module};
use nn_host::{Result, Tensor};

/// A learned row for each index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[rows, width]`, or [quantized](Var::quantized).
    pub weight: Var,
}
module!(Embedding: weight);

/// A layer with this table.
impl From<Var> for Embedding {
    fn from(weight: Var) -> Self {
        Self { weight }
    }
}

impl Embedding {
    /// A table of normal draws with this deviation. PyTorch's default is 1, and GPT-2's 0.02.
    pub fn new(init: &Init, rows: usize, width: usize, deviation: f64) -> Result<Self> {
        Ok(Self { weight: init.parameter(init.normal([rows, width], deviation)?)? })
    }

    /// Takes i32 or i64 indices of any shape to `[..., width]`.
    pub fn forward(&self, indices: &Tensor) -> Result<Var> {
        let check = || expect_indices("indices", indices, &self.weight);
        on_behalf_of("Embedding", || self.weight.gather_rows(indices), check)
    }
}
