//! Layer, RMS, batch and group normalization.

use super::convolution::fusable;
use super::value;
use crate::arguments::{expect_floats, expect_like, on_behalf_of};
use crate::precision::widen;
use crate::{Var, ensure, recompute};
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
        let width = &self.shape()[self.value.rank().saturating_sub(1)..];
        if let Some(found) = gamma.map(Var::shape) {
            ensure!(found == width, Shape, "rms_norm: gamma must be {width:?}, not {found:?}");
        }
        let body = || {
            if self.value.rank() > 0 {
                return self.rms_norm_of_rows(gamma, eps);
            }
            let gamma = gamma.map(|gamma| gamma.unsqueeze(0)).transpose()?;
            self.unsqueeze(0)?.rms_norm_of_rows(gamma.as_ref(), eps)?.squeeze(0)
        };
        on_behalf_of("rms_norm", body, || {
            expect_floats(self)?;
            gamma.map_or(Ok(()), |gamma| expect_like("gamma", gamma, "x", self))
        })
    }

    fn rms_norm_of_rows(&self, gamma: Option<&Var>, eps: f64) -> Result<Var> {
        if let Some(gamma) = gamma.filter(|gamma| gamma.is_tracked() && !self.is_tracked()) {
            // This saves no constant x, which the caller may refill before the backward pass.
            return self.rms_norm_of_rows(None, eps)?.mul(gamma);
        }
        let (y, rstd) = self.value.rms_norm(value(gamma), eps)?;
        let saved = ([self.value.clone(), rstd], value(gamma).cloned());
        Var::record("rms_norm", y, &[Some(self), gamma], saved, |([x, rstd], gamma), flow| {
            let dy = widen(flow.dy()?)?;
            let (x, gamma) = (widen(x)?, gamma.map(widen).transpose()?);
            flow.fused([Some(0), Some(1)], |outputs| {
                x.rms_norm_backward(&dy, &rstd, gamma.as_ref(), outputs)
            })
        })
    }

    /// Normalizes each group of the channels of axis 1 in each item of the batch.
    pub fn group_norm(
        &self,
        gamma: Option<&Var>,
        beta: Option<&Var>,
        groups: usize,
        eps: f64,
    ) -> Result<Var> {
        let (y, mean, rstd) = self.value.group_norm(value(gamma), value(beta), groups, eps)?;
        let inputs = [Some(self), gamma, beta];
        let saved = ([self.value.clone(), mean, rstd], value(gamma).cloned());
        Var::record("group_norm", y, &inputs, saved, move |([x, mean, rstd], gamma), flow| {
            let dy = flow.rounded_dy()?;
            flow.first_three(|outputs| {
                x.group_norm_backward(&dy, [&mean, &rstd], gamma.as_ref(), groups, outputs)
            })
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
        let running = running.filter(|_| !(params.training && recompute::is_repeating()));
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
