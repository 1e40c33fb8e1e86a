//! The dropout layer.

use crate::arguments::{expect_floats, on_behalf_of};
use crate::{Init, Rng, Var, ensure, module};
use nn_host::Result;

/// In training, zeroes each element with a probability, and scales the others up to keep the mean.
/// Its generator is part of its state, and picks the same elements on every backend.
#[derive(Clone, Debug)]
pub struct Dropout {
    probability: f64,
    rng: Rng,
}
module!(Dropout: rng);

impl Dropout {
    /// A layer that drops with this probability, from 0 to 1.
    pub fn new(init: &Init, probability: f64) -> Result<Self> {
        ensure!(
            (0.0..=1.0).contains(&probability),
            Invalid,
            "Dropout: the probability must be from 0 to 1, not {probability}"
        );
        Ok(Self { probability, rng: init.rng().fork() })
    }

    /// Outside training it gives x as it is.
    pub fn forward(&self, x: &Var, training: bool) -> Result<Var> {
        let keep = 1.0 - self.probability;
        if !training || keep == 1.0 {
            return Ok(x.clone());
        }
        on_behalf_of("Dropout", || self.thin(x, keep), || expect_floats(x))
    }

    pub(super) fn drops(&self) -> bool {
        self.probability > 0.0
    }

    fn thin(&self, x: &Var, keep: f64) -> Result<Var> {
        let mask = self.rng.bernoulli(x.backend(), x.shape(), keep, x.dtype())?;
        if keep > 0.0 {
            if x.dtype().is_half() {
                // The mask would round the scale.
                return x.mul(&mask)?.div(keep);
            }
            mask.mul_(1.0 / keep)?;
        }
        x.mul(&mask)
    }
}
