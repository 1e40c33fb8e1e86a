//! Layer, RMS, batch and group normalization.

use super::activations::allow_unfused;
use super::{around, as_rows, with_width};
use crate::call::{Batch, Job, Lowering, Request, Rule, Support, inconsistent};
use crate::error::ensure;
use crate::layouts::packed;
use crate::params::{
    BatchNorm, BatchNormBackward, Clamp, GroupNorm, GroupNormBackward, LayerNorm, RmsNorm,
};
use crate::{DType, Dims, Input, Op, Out, Result, Tensor};
use nn_plugin_api::operands;
use nn_plugin_api::operands::layer_norm::X;

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0.0, Invalid, "eps must be at least 0, not {eps}");
    Ok(())
}

fn add_statistic(rule: &mut Rule, shape: &[usize], seen: Dims) -> Result<()> {
    rule.output(rule.dtype().widened(), packed(shape)?, Some(seen));
    Ok(())
}

/// Adds mean and rstd.
fn add_statistics(rule: &mut Rule, shape: &[usize], seen: Dims) -> Result<()> {
    add_statistic(rule, shape, seen)?;
    add_statistic(rule, shape, seen)
}

/// What the backward rules with a mean share. The statistics have the shape `statistics`, and
/// gamma `[width]`.
fn backward(rule: &mut Rule, seen: Dims, statistics: &[usize], width: usize) -> Result<()> {
    use operands::layer_norm_backward::{DY, GAMMA, MEAN, RSTD};
    let x = rule.tensor(X)?;
    rule.expect(DY, x.shape())?;
    rule.expect_statistic(MEAN, statistics)?;
    rule.expect_statistic(RSTD, statistics)?;
    rule.expect(GAMMA, &[width])?;
    rule.reshape([X, DY], seen);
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
    add_statistics(rule, &with_width(x, 1), [rows].into())
}

pub(super) fn layer_norm_backward(rule: &mut Rule) -> Result<()> {
    use operands::layer_norm_backward::{DY, MEAN, RSTD, out};
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    rule.set_batch(Batch::leading(x.rank() - 1, &[X, DY, MEAN, RSTD], &[out::DX]));
    rule.reshape([MEAN, RSTD], [rows].into());
    backward(rule, [rows, width].into(), &with_width(x, 1), width)
}

pub(super) fn rms_norm(rule: &mut Rule) -> Result<()> {
    use operands::rms_norm::GAMMA;
    check_eps(rule.params::<RmsNorm>()?.eps)?;
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    rule.expect(GAMMA, &[width])?;
    rule.reshape([X], [rows, width].into());
    rule.output_like(x, Some([rows, width].into()))?;
    add_statistic(rule, &with_width(x, 1), [rows].into())
}

pub(super) fn rms_norm_backward(rule: &mut Rule) -> Result<()> {
    use operands::rms_norm_backward::{DY, GAMMA, RSTD, out};
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    rule.expect(DY, x.shape())?;
    rule.expect_statistic(RSTD, &with_width(x, 1))?;
    rule.expect(GAMMA, &[width])?;
    rule.reshape([X, DY], [rows, width].into());
    rule.reshape([RSTD], [rows].into());
    rule.set_batch(Batch::leading(x.rank() - 1, &[X, DY, RSTD], &[out::DX]));
    rule.output_like(x, Some([rows, width].into()))?;
    rule.output_packed(&[width], None)
}

/// x as `[batch, channels, rest]`.
fn by_channel(rule: &Rule) -> Result<Dims> {
    let shape = rule.tensor(X)?.shape();
    ensure!(shape.len() >= 2, Shape, "x must be [batch, channels, ...], not {shape:?}");
    Ok(around(shape, 1))
}

pub(super) fn batch_norm(rule: &mut Rule) -> Result<()> {
    use operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR};
    let BatchNorm { training, momentum, eps, activation, .. } = rule.params()?;
    allow_unfused(rule, activation);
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
    add_statistics(rule, &channels, channels.into())?;
    if !training {
        rule.update_nothing();
        if x.is_empty() {
            rule.set_detour(running_statistics);
        }
    }
    for input in [RUNNING_MEAN, RUNNING_VAR] {
        if running[0] {
            rule.output_updated(input, None)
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

/// x as `[batch, channels, rest]`, and the shape of its groups' statistics.
fn by_group(rule: &Rule, groups: usize) -> Result<(Dims, Dims)> {
    let shape = rule.tensor(X)?.shape();
    let seen = by_channel(rule)?;
    ensure!(
        groups > 0 && seen[1] % groups == 0,
        Shape,
        "{groups} groups do not divide the {} channels of {shape:?}",
        seen[1]
    );
    Ok((seen, [seen[0], groups].into()))
}

pub(super) fn group_norm(rule: &mut Rule) -> Result<()> {
    use operands::group_norm::{BETA, GAMMA};
    let GroupNorm { groups, eps, .. } = rule.params()?;
    check_eps(eps)?;
    let (seen, statistics) = by_group(rule, groups)?;
    rule.expect(GAMMA, &[seen[1]])?;
    rule.expect(BETA, &[seen[1]])?;
    rule.reshape([X], seen);
    rule.output_like(rule.tensor(X)?, Some(seen))?;
    add_statistics(rule, &statistics, statistics)
}

pub(super) fn group_norm_backward(rule: &mut Rule) -> Result<()> {
    let (seen, statistics) = by_group(rule, rule.params::<GroupNormBackward>()?.groups)?;
    backward(rule, seen, &statistics, seen[1])
}

/// What to divide each row by so that its squares cannot overflow, if the plugin can do that.
fn row_scale(lowering: &Lowering, x: &Tensor) -> Result<Option<Tensor>> {
    let has = |op| lowering.table.row(op, x.dtype()).is_some();
    if ![Op::Abs, Op::Max, Op::Clamp, Op::Div].into_iter().all(has) {
        return Ok(None);
    }
    let most = if x.dtype() == DType::F64 { 1e300 } else { 1e30 };
    let bounds = Clamp::new().min(Some(1.into())).max(Some(most.into()));
    let largest = lowering.reduce(Op::Max, &lowering.unary(Op::Abs, x)?, -1)?;
    lowering.with(Op::Clamp, &[&largest], bounds).map(Some)
}

pub(super) fn rms_norm_by_means(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::rms_norm::GAMMA;
    let x = job.input(X)?;
    let scale = row_scale(lowering, x)?;
    let unscaled = |tensor: &Tensor| match &scale {
        Some(scale) => lowering.binary(Op::Div, tensor, scale),
        None => Ok(tensor.clone()),
    };
    let small = unscaled(x)?;
    let power = lowering.reduce(Op::Mean, &lowering.binary(Op::Mul, &small, &small)?, -1)?;
    let eps = lowering.full((), job.params::<RmsNorm>()?.eps.into(), x.dtype())?;
    let power = lowering.binary(Op::Add, &power, &unscaled(&unscaled(&eps)?)?)?;
    let factor = lowering.unary(Op::Rsqrt, &power)?;
    let y =
        lowering.times(&lowering.binary(Op::Mul, &small, &factor)?, job.request.tensor(GAMMA))?;
    lowering.deliver(job, &[Some(y), Some(unscaled(&factor)?)])
}

pub(super) fn rms_norm_backward_by_means(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::rms_norm_backward::{DY, GAMMA, RSTD, out};
    let mul = |a: &Tensor, b: &Tensor| lowering.binary(Op::Mul, a, b);
    let dy = lowering.kernel_input(job, DY)?;
    let rstd = lowering.kernel_input(job, RSTD)?.unsqueeze(1)?;
    let normal = mul(&lowering.kernel_input(job, X)?, &rstd)?;
    let slope = lowering.times(&dy, job.request.tensor(GAMMA))?;
    let along = lowering.reduce(Op::Mean, &mul(&slope, &normal)?, 1)?;
    let dx = mul(&lowering.binary(Op::Sub, &slope, &mul(&normal, &along)?)?, &rstd)?;
    let dgamma = job.target(out::DGAMMA).map(|_| lowering.reduce(Op::Sum, &mul(&dy, &normal)?, 0));
    lowering.deliver(job, &[Some(dx), dgamma.transpose()?])
}

/// `[batch, channels, rest]` as `[batch, groups, width]`, whose rows layer_norm normalizes.
fn group_rows(lowering: &Lowering, x: &Tensor, groups: usize) -> Result<Tensor> {
    let [batch, channels, rest] = x.dims()?;
    lowering.reshape(x, &[batch, groups, channels / groups * rest])
}

/// An optional input of `[channels]`, to broadcast against `[batch, channels, rest]`.
fn per_channel(job: Job, input: usize) -> Result<Option<Tensor>> {
    job.request.tensor(input).map(|weights| weights.unsqueeze(1)).transpose()
}

pub(super) fn group_norm_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::group_norm::{BETA, GAMMA, out};
    let GroupNorm { groups, eps, .. } = job.params()?;
    let x = lowering.kernel_input(job, X)?;
    let rows = group_rows(lowering, &x, groups)?;
    let params = LayerNorm::new().eps(eps).into();
    let (_, mut results) =
        lowering.call(Request::new(Op::LayerNorm, &[(&rows).into()]).with(&params))?;
    let normal = results[out::Y].as_ref().ok_or_else(inconsistent)?;
    let mut y =
        lowering.times(&lowering.reshape(normal, x.shape())?, per_channel(job, GAMMA)?.as_ref())?;
    if let Some(beta) = per_channel(job, BETA)? {
        y = lowering.binary(Op::Add, &y, &beta)?;
    }
    results[out::Y] = Some(y);
    lowering.deliver(job, &results)
}

pub(super) fn group_norm_backward_by_rows(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::group_norm_backward::{DY, GAMMA, MEAN, RSTD, out};
    let groups = job.params::<GroupNormBackward>()?.groups;
    let dy = lowering.kernel_input(job, DY)?;
    let x = group_rows(lowering, &lowering.kernel_input(job, X)?, groups)?;
    let slope = lowering.times(&dy, per_channel(job, GAMMA)?.as_ref())?;
    let slope = group_rows(lowering, &slope, groups)?;
    let mean = job.input(MEAN)?.unsqueeze(2)?;
    let rstd = job.input(RSTD)?.unsqueeze(2)?;
    let inputs = [&x, &slope, &mean, &rstd].map(Input::from);
    let only_dx = [Out::New, Out::Skip, Out::Skip];
    let dx = lowering.tensor(Request::new(Op::LayerNormBackward, &inputs).to(&only_dx))?;

    let total = |terms: &Tensor| lowering.reduce(Op::Sum, terms, [0, 2]);
    let dgamma = job.target(out::DGAMMA).map(|_| {
        let normal = lowering.binary(Op::Mul, &lowering.binary(Op::Sub, &x, &mean)?, &rstd)?;
        total(&lowering.binary(Op::Mul, &dy, &lowering.reshape(&normal, dy.shape())?)?)
    });
    let dbeta = job.target(out::DBETA).map(|_| total(&dy));
    lowering.deliver(job, &[Some(dx), dgamma.transpose()?, dbeta.transpose()?])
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

    /// Divides by the root of the mean square over the last axis, and gives `(y, rstd)`. rstd keeps
    /// that axis as 1.
    pub fn rms_norm(&self, gamma: Option<&Tensor>, eps: f64) -> Result<(Tensor, Tensor)> {
        let inputs = [self.into(), gamma.into()];
        let params = RmsNorm::new(eps).into();
        self.backend()
            .run_all::<2>(Request::new(Op::RmsNorm, &inputs).with(&params))
            .map(Into::into)
    }

    /// The gradients `[dx, dgamma]` of rms_norm, where this tensor is x.
    pub fn rms_norm_backward(
        &self,
        dy: &Tensor,
        rstd: &Tensor,
        gamma: Option<&Tensor>,
        outputs: [Out; 2],
    ) -> Result<[Option<Tensor>; 2]> {
        let inputs = [self.into(), dy.into(), rstd.into(), gamma.into()];
        self.backend().run(Request::new(Op::RmsNormBackward, &inputs).to(&outputs))
    }

    /// Normalizes each group of the channels of axis 1 in each item of the batch, and gives
    /// `(y, mean, rstd)`. The last two are `[batch, groups]`.
    pub fn group_norm(
        &self,
        gamma: Option<&Tensor>,
        beta: Option<&Tensor>,
        groups: usize,
        eps: f64,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        let inputs = [self.into(), gamma.into(), beta.into()];
        let params = GroupNorm::new(groups).eps(eps).into();
        self.backend()
            .run_all::<3>(Request::new(Op::GroupNorm, &inputs).with(&params))
            .map(Into::into)
    }

    /// The gradients `[dx, dgamma, dbeta]` of group_norm, where this tensor is x.
    pub fn group_norm_backward(
        &self,
        dy: &Tensor,
        [mean, rstd]: [&Tensor; 2],
        gamma: Option<&Tensor>,
        groups: usize,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let inputs = [self.into(), dy.into(), mean.into(), rstd.into(), gamma.into()];
        let params = GroupNormBackward::new(groups).into();
        self.backend().run(Request::new(Op::GroupNormBackward, &inputs).with(&params).to(&outputs))
    }
}
