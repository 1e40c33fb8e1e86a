//! Layer and batch normalization.

use super::{around, as_rows, with_width};
use crate::call::{Batch, Job, Lowering, Request, Rule, Support};
use crate::error::ensure;
use crate::layouts::packed;
use crate::params::{BatchNorm, BatchNormBackward, LayerNorm};
use crate::{Dims, Op, Out, Result, Tensor};
use nn_plugin_api::operands;
use nn_plugin_api::operands::layer_norm::X;

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0.0, Invalid, "eps must be at least 0, not {eps}");
    Ok(())
}

fn add_statistics(rule: &mut Rule, shape: &[usize], count: usize) -> Result<()> {
    for _ in ["mean", "rstd"] {
        rule.output(rule.dtype().widened(), packed(shape)?, Some([count].into()));
    }
    Ok(())
}

/// What both backward rules share. The statistics have the shape `statistics`, and gamma `[width]`.
fn backward(rule: &mut Rule, seen: Dims, statistics: &[usize], width: usize) -> Result<()> {
    use operands::layer_norm_backward::{DY, GAMMA, MEAN, RSTD};
    let x = rule.tensor(X)?;
    rule.expect(DY, x.shape())?;
    rule.expect_statistic(MEAN, statistics)?;
    rule.expect_statistic(RSTD, statistics)?;
    rule.expect(GAMMA, &[width])?;
    rule.reshape([X, DY], seen);
    rule.reshape([MEAN, RSTD], [statistics.iter().product()].into());
    rule.output_like(x, Some(seen))?;
    rule.output_packed(&[width], None)?;
    rule.output_packed(&[width], None)
}

pub(super) fn layer_norm(rule: &mut Rule) -> Result<()> {
    use operands::layer_norm::{BETA, GAMMA};
    check_eps(rule.params::<LayerNorm>()?.eps)?;
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    rule.expect(GAMMA, &[width])?;
    rule.expect(BETA, &[width])?;
    rule.reshape([X], [rows, width].into());
    rule.output_like(x, Some([rows, width].into()))?;
    add_statistics(rule, &with_width(x, 1), rows)
}

pub(super) fn layer_norm_backward(rule: &mut Rule) -> Result<()> {
    use operands::layer_norm_backward::{DY, MEAN, RSTD, out};
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    rule.set_batch(Batch::leading(x.rank() - 1, &[X, DY, MEAN, RSTD], &[out::DX]));
    backward(rule, [rows, width].into(), &with_width(x, 1), width)
}

/// x as `[batch, channels, rest]`.
fn by_channel(rule: &Rule) -> Result<Dims> {
    let shape = rule.tensor(X)?.shape();
    ensure!(shape.len() >= 2, Shape, "x must be [batch, channels, ...], not {shape:?}");
    Ok(around(shape, 1))
}

pub(super) fn batch_norm(rule: &mut Rule) -> Result<()> {
    use operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR};
    let BatchNorm { training, momentum, eps, .. } = rule.params()?;
    check_eps(eps)?;
    ensure!(momentum.is_finite(), Invalid, "momentum must be finite, not {momentum}");
    let x = rule.tensor(X)?;
    let seen = by_channel(rule)?;
    let channels = [seen[1]];
    let running = [RUNNING_MEAN, RUNNING_VAR].map(|input| rule.request.tensor(input).is_some());
    ensure!(running[0] == running[1], Invalid, "running_mean and running_var come both or neither");
    ensure!(
        training || running[0],
        Invalid,
        "without training, it needs running_mean and running_var"
    );
    ensure!(
        !training || seen[0] * seen[2] != 1,
        Shape,
        "training needs more than one value for each channel, and x is {:?}",
        x.shape()
    );
    rule.expect(GAMMA, &channels)?;
    rule.expect(BETA, &channels)?;
    rule.expect_statistic(RUNNING_MEAN, &channels)?;
    rule.expect_statistic(RUNNING_VAR, &channels)?;
    rule.reshape([X], seen);
    rule.output_like(x, Some(seen))?;
    add_statistics(rule, &channels, channels[0])?;
    if !training {
        rule.update_nothing();
        if x.is_empty() {
            rule.set_detour(running_statistics);
        }
    }
    for input in [RUNNING_MEAN, RUNNING_VAR] {
        if running[0] {
            rule.output_updated(input)
        } else {
            rule.no_output("the running statistics")?
        }
    }
    Ok(())
}

/// Gives the mean and rstd of a batch_norm of an empty x outside training. They do not depend on x,
/// so any one row stands in for it.
fn running_statistics(lowering: &Lowering, job: Job) -> Result<Support> {
    use operands::batch_norm::{RUNNING_MEAN, out};
    let channels = job.input(RUNNING_MEAN)?.len();
    let row = lowering.temporary(job.checked.dtype, &packed(&[1, channels])?);
    let mut inputs = job.request.inputs.to_vec();
    inputs[X] = (&row).into();
    let outputs = [Out::Skip, job.out(out::MEAN), job.out(out::RSTD)];
    Ok(lowering.call(Request { inputs: &inputs, outputs: &outputs, ..*job.request })?.0)
}

pub(super) fn batch_norm_backward(rule: &mut Rule) -> Result<()> {
    rule.params::<BatchNormBackward>()?;
    let seen = by_channel(rule)?;
    backward(rule, seen, &[seen[1]], seen[1])
}

/// Normalization. The statistics of f16 and bf16 are f32.
impl Tensor {
    /// Normalizes over the last axis, and gives `(y, mean, rstd)`. The last two keep that axis as 1.
    pub fn layer_norm(
        &self,
        gamma: Option<&Tensor>,
        beta: Option<&Tensor>,
        eps: f64,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let (inputs, params) =
            ([self.into(), gamma.into(), beta.into()], LayerNorm::new().eps(eps).into());
        self.backend()
            .run_all::<3>(Request::new(Op::LayerNorm, &inputs).with(&params))
            .map(Into::into)
    }

    /// The gradients `[dx, dgamma, dbeta]` of layer_norm, where this tensor is x.
    pub fn layer_norm_backward(
        &self,
        dy: &Tensor,
        [mean, rstd]: [&Tensor; 2],
        gamma: Option<&Tensor>,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let inputs = [self.into(), dy.into(), mean.into(), rstd.into(), gamma.into()];
        self.backend().run(Request::new(Op::LayerNormBackward, &inputs).to(&outputs))
    }

    /// Normalizes each channel of axis 1, and gives `(y, mean, rstd)`. `running` is the running
    /// mean and variance: training updates them in place, and otherwise they are what is used.
    pub fn batch_norm(
        &self,
        gamma: Option<&Tensor>,
        beta: Option<&Tensor>,
        running: Option<[&Tensor; 2]>,
        params: BatchNorm,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let [mean, var] = [0, 1].map(|index| running.map(|both| both[index]).into());
        let inputs = [self.into(), gamma.into(), beta.into(), mean, var];
        self.backend()
            .run_all::<3>(Request::new(Op::BatchNorm, &inputs).with(&params.into()))
            .map(Into::into)
    }

    /// The gradients `[dx, dgamma, dbeta]` of batch_norm without its activation, where this tensor
    /// is x.
    pub fn batch_norm_backward(
        &self,
        dy: &Tensor,
        [mean, rstd]: [&Tensor; 2],
        gamma: Option<&Tensor>,
        training: bool,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let inputs = [self.into(), dy.into(), mean.into(), rstd.into(), gamma.into()];
        let params = BatchNormBackward::new(training).into();
        self.backend().run(Request::new(Op::BatchNormBackward, &inputs).with(&params).to(&outputs))
    }
}
