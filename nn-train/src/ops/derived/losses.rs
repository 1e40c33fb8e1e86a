//! Losses that are made of other operations. They give what PyTorch's do.

use crate::arguments::{expect_floats, expect_like, on_behalf_of};
use crate::{Var, ensure};
use nn_host::params::CrossEntropy;
use nn_host::{DType, Reduction, Result, Tensor};

/// Losses of each element against a target of the same shape. Those of f16 and bf16 are f32.
impl Var {
    /// The binary cross-entropy of these logits against probabilities. It cannot overflow.
    pub fn binary_cross_entropy_with_logits(
        &self,
        target: &Var,
        reduction: Reduction,
    ) -> Result<Var> {
        // Both sides have the right slope at 0, which max(x, 0) and fabs(x) would not.
        let code = "y0 = (x0 > 0 ? x0 * (1 - x1) : -x0 * x1) + log1p(exp(x0 > 0 ? -x0 : x0));";
        self.compared("binary_cross_entropy_with_logits", target, code, &[], reduction)
    }

    /// The absolute error.
    pub fn l1_loss(&self, target: &Var, reduction: Reduction) -> Result<Var> {
        self.compared("l1_loss", target, "y0 = fabs(x0 - x1);", &[], reduction)
    }

    /// Half the squared error where that error is within `delta`, and a straight line beyond.
    pub fn huber_loss(&self, target: &Var, delta: f64, reduction: Reduction) -> Result<Var> {
        ensure!(delta > 0.0, Invalid, "huber_loss: delta must be above 0, not {delta}");
        let code = "dtype e = fabs(x0 - x1); y0 = e < w0 ? e * e / 2 : w0 * (e - w0 / 2);";
        self.compared("huber_loss", target, code, &[delta], reduction)
    }

    fn compared(
        &self,
        name: &str,
        target: &Var,
        code: &str,
        weights: &[f64],
        reduction: Reduction,
    ) -> Result<Var> {
        let body = || {
            expect_floats(self)?;
            expect_like("the target", target, "x", self)?;
            // `[rows, 1]` against `[rows]` would broadcast to every pair.
            let (wanted, found) = (self.shape(), target.shape());
            ensure!(found == wanted, Shape, "the target must be {wanted:?} like x, not {found:?}");
            let losses = Var::pointwise(code, [&self.widened()?, target], weights)?;
            match reduction {
                Reduction::Mean => losses.mean(..),
                Reduction::Sum => losses.sum(..),
                _ => Ok(losses),
            }
        };
        on_behalf_of(name, body, || Ok(()))
    }

    fn widened(&self) -> Result<Var> {
        if self.dtype().is_half() { self.cast(DType::F32) } else { Ok(self.clone()) }
    }
}

/// Cross-entropy with PyTorch's further options.
impl Var {
    /// [`cross_entropy`](Self::cross_entropy) of `[..., classes]` with a weight for each class, and
    /// with the share `smoothing` of each label spread evenly over all classes. The mean divides by
    /// the sum of the labels' weights, and is 0 where that is 0.
    pub fn cross_entropy_with(
        &self,
        labels: &Tensor,
        class_weights: Option<&Tensor>,
        smoothing: f64,
        params: CrossEntropy,
    ) -> Result<Var> {
        let body = || {
            ensure!(
                (0.0..=1.0).contains(&smoothing),
                Invalid,
                "the smoothing must be from 0 to 1, not {smoothing}"
            );
            let logits = self.widened()?;
            let plain = logits.cross_entropy(labels, None, params.reduction(Reduction::None))?;
            let classes = self.shape()[self.value.rank() - 1];
            let class_weights = match class_weights {
                Some(weights) => weights.cast(logits.dtype())?,
                None => self.backend().ones(classes, logits.dtype())?,
            };
            let found = class_weights.shape();
            ensure!(
                found == [classes],
                Shape,
                "the class weights must be [{classes}], not {found:?}"
            );

            let is_ignored = match params.ignore_index {
                Some(ignored) => labels.cast(DType::I64)?.eq(ignored)?,
                None => self.backend().zeros(labels.shape(), DType::Bool)?,
            };
            let places = labels.masked_fill(&is_ignored, 0)?;
            let weights = class_weights.unsqueeze(1)?.gather_rows(&places)?.squeeze(-1)?;
            let weights = weights.masked_fill(&is_ignored, 0)?;
            let mut losses = plain.mul(&weights)?;
            if smoothing > 0.0 {
                let spread = logits.log_softmax(-1)?.mul(&class_weights)?.mean(-1)?;
                let code = "y0 = x2 ? 0 : (1 - w0) * x0 - w0 * x1;";
                losses =
                    Var::pointwise(code, [&losses, &spread, &is_ignored.into()], &[smoothing])?;
            }
            match params.reduction {
                Reduction::Mean => {
                    let totals = [&losses.sum(..)?, &weights.sum(..)?.into()];
                    Var::pointwise("y0 = x1 == 0 ? 0 : x0 / x1;", totals, &[])
                }
                Reduction::Sum => losses.sum(..),
                _ => Ok(losses),
            }
        };
        on_behalf_of("cross_entropy_with", body, || Ok(()))
    }
}
