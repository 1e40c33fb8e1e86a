//! Layer, RMS and batch normalization.

use super::convolution::fusable;
use super::value;
use crate::arguments::{expect_floats, expect_like, on_behalf_of};
use crate::{Var, ensure};
use nn_host::params::BatchNorm;
use nn_host::{Result, Tensor};

/// Normalization.
impl Var {
    /// Normalizes over the last axis.
    pub fn layer_norm(&self, gamma: Option<&Var>, beta: Option<&Var>, eps: f64) -> Result<Var> {
        let (y, mean, rstd) = self.value.layer_norm(value(gamma), value(beta), eps)?;
        let saved = ([self.value.clone(), mean, rstd], value(gamma).cloned());
        Var::record(
            "layer_norm",
            y,
            &[Some(self), gamma, beta],
            saved,
            |([x, mean, rstd], gamma), flow| {
                let dy = flow.rounded_dy()?;
                flow.first_three(|outputs| {
                    x.layer_norm_backward(&dy, [&mean, &rstd], gamma.as_ref(), outputs)
                })
            },
        )
    }

    /// `x / sqrt(mean(x²) + eps) * gamma` over the last axis. f16 and bf16 are squared in f32.
    pub fn rms_norm(&self, gamma: Option<&Var>, eps: f64) -> Result<Var> {
        ensure!(eps >= 0.0, Invalid, "rms_norm: eps must be at least 0, not {eps}");
        let width = &self.shape()[self.value.rank().saturating_sub(1)..];
        if let Some(found) = gamma.map(Var::shape) {
            ensure!(found == width, Shape, "rms_norm: gamma must be {width:?}, not {found:?}");
        }
        let body = || {
            let x = self.cast(self.dtype().widened())?;
            let y = x.mul(x.mul(&x)?.mean_keepdim(-1)?.add(eps)?.rsqrt()?)?.cast(self.dtype())?;
            gamma.map_or(Ok(y.clone()), |gamma| y.mul(gamma))
        };
        on_behalf_of("rms_norm", body, || {
            expect_floats(self)?;
            gamma.map_or(Ok(()), |gamma| expect_like("gamma", gamma, "x", self))
        })
    }

    /// Normalizes each channel of axis 1. `running` is the running mean and variance: training
    /// updates them in place, and otherwise they are what is used.
    pub fn batch_norm(
        &self,
        gamma: Option<&Var>,
        beta: Option<&Var>,
        running: Option<[&Tensor; 2]>,
        params: BatchNorm,
    ) -> Result<Var> {
        let inputs = [Some(self), gamma, beta];
        let fused = fusable(params.activation, &inputs);
        let (y, mean, rstd) =
            self.value.batch_norm(value(gamma), value(beta), running, params.activation(fused))?;
        let saved = ([self.value.clone(), mean, rstd], value(gamma).cloned());
        let y =
            Var::record("batch_norm", y, &inputs, saved, move |([x, mean, rstd], gamma), flow| {
                let dy = flow.rounded_dy()?;
                flow.first_three(|outputs| {
                    x.batch_norm_backward(
                        &dy,
                        [&mean, &rstd],
                        gamma.as_ref(),
                        params.training,
                        outputs,
                    )
                })
            })?;
        y.after_fused(fused, params.activation)
    }
}
