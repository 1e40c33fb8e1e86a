//! Layer, RMS, batch and group normalization.

use super::reduce::moments;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{operands, params};

/// The code that turns moments into the outputs `mean` and `rstd`, and the `scale` of quarter gaps.
macro_rules! statistics {
    () => {
        "let scale = quarter_rstd(a, p.eps); mean = mean_of(a, first); rstd = 0.25 * scale;"
    };
}

/// How a norm sees x.
struct Axes {
    shape: Vec<usize>,
    /// The axes that one statistic covers.
    normalized: &'static [usize],
    /// The axes along which gamma and beta vary.
    channels: &'static [usize],
}

impl Axes {
    fn of_rows(x: &Tensor) -> Self {
        Self { shape: x.shape().to_vec(), normalized: &[1], channels: &[1] }
    }

    fn of_channels(x: &Tensor) -> Self {
        Self { shape: x.shape().to_vec(), normalized: &[0, 2], channels: &[1] }
    }

    fn of_groups(x: &Tensor, groups: usize) -> Result<Self> {
        let [batch, channels, rest] = x.dims()?;
        let shape = vec![batch, groups, channels / groups, rest];
        Ok(Self { shape, normalized: &[2, 3], channels: &[1, 2] })
    }

    /// A view with x's lengths along the axes that it `spans`, and 1 along the others.
    fn view(&self, tensor: Tensor, spans: impl Fn(&usize) -> bool) -> Result<Tensor> {
        let length = |axis| if spans(&axis) { self.shape[axis] } else { 1 };
        tensor.reshape(&(0..self.shape.len()).map(length).collect::<Vec<_>>())
    }

    fn whole(&self, tensor: Tensor) -> Result<Tensor> {
        tensor.reshape(&self.shape)
    }

    fn statistic(&self, tensor: Tensor) -> Result<Tensor> {
        self.view(tensor, |axis| !self.normalized.contains(axis))
    }

    fn parameter(&self, tensor: Tensor) -> Result<Tensor> {
        self.view(tensor, |axis| self.channels.contains(axis))
    }

    /// A walk over x. `p.count` is how many elements a statistic covers.
    fn walk(&self, call: &Call) -> Result<Walk> {
        let count: usize = self.normalized.iter().map(|&axis| self.shape[axis]).product();
        let mut walk = Walk::new(call.op().name(), &self.shape)?;
        walk.float("count", count as f64);
        Ok(walk)
    }
}

pub fn layer_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    let axes = Axes::of_rows(&call.source(operands::layer_norm::X)?);
    standardize(plan, call, &axes, call.params::<params::LayerNorm>()?.eps)
}

pub fn group_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    let params::GroupNorm { groups, eps, .. } = call.params()?;
    let axes = Axes::of_groups(&call.source(operands::group_norm::X)?, groups)?;
    standardize(plan, call, &axes, eps)
}

fn standardize(plan: &mut Plan, call: &Call, axes: &Axes, eps: f64) -> Result<()> {
    // group_norm has the same operands.
    use operands::layer_norm::{BETA, GAMMA, X, out};
    let mut walk = axes.walk(call)?;
    let fold = moments(&mut walk, axes.whole(call.source(X)?)?, axes.normalized)?;
    walk.read("gamma", axes.parameter(call.source_or(GAMMA, 1.0))?)?;
    walk.read("beta", axes.parameter(call.source_or(BETA, 0.0))?)?;
    walk.write("y", axes.whole(call.target_or_nowhere(out::Y))?)?;
    walk.write("mean", axes.statistic(call.target_or_nowhere(out::MEAN))?)?;
    walk.write("rstd", axes.statistic(call.target_or_nowhere(out::RSTD))?)?;
    walk.float("eps", eps);
    fold.finish(concat!(statistics!(), "a.v2 = scale;"))
        .then_map("y = (settled(quarter_gap(x, first)) - a.v1) * a.v2 * gamma + beta;")
        .plan(plan, walk, axes.normalized)
}

pub fn rms_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::rms_norm::{GAMMA, X, out};
    let x = call.source(X)?;
    let axes = Axes::of_rows(&x);
    let mut walk = axes.walk(call)?;
    walk.read("x", x)?.read("gamma", call.source_or(GAMMA, 1.0))?;
    walk.write("y", call.target_or_nowhere(out::Y))?;
    walk.write("rstd", axes.statistic(call.target_or_nowhere(out::RSTD))?)?;
    walk.float("eps", call.params::<params::RmsNorm>()?.eps);
    Fold::squares("a = square_of(x);")
        .finish("a.v0 = quarter_rrms(a.v0, a.v1, p.count, p.eps); rstd = 0.25 * a.v0;")
        .then_map("y = settled(0.25 * x) * a.v0 * gamma;")
        .plan(plan, walk, axes.normalized)
}

/// The walk of a backward pass, whose `rstd` and `gamma` are the inputs with these numbers.
fn backward_walk(call: &Call, axes: &Axes, rstd: usize, gamma: usize) -> Result<Walk> {
    // These have one position in every norm.
    use operands::rms_norm_backward::{DY, X, out};
    let mut walk = axes.walk(call)?;
    walk.read("x", axes.whole(call.source(X)?)?)?.read("dy", axes.whole(call.source(DY)?)?)?;
    walk.read("rstd", axes.statistic(call.source(rstd)?)?)?;
    walk.read("gamma", axes.parameter(call.source_or(gamma, 1.0))?)?;
    walk.write("dx", axes.whole(call.target_or_nowhere(out::DX))?)?;
    walk.write("dgamma", axes.parameter(call.target_or_nowhere(out::DGAMMA))?)?;
    Ok(walk)
}

/// The same for a norm that has a mean and a beta.
fn centered_backward_walk(call: &Call, axes: &Axes) -> Result<Walk> {
    // The batch and group norms have the same operands.
    use operands::layer_norm_backward::{GAMMA, MEAN, RSTD, out};
    let mut walk = backward_walk(call, axes, RSTD, GAMMA)?;
    walk.read("mean", axes.statistic(call.source(MEAN)?)?)?;
    walk.write("dbeta", axes.parameter(call.target_or_nowhere(out::DBETA))?)?;
    Ok(walk)
}

/// Folds the gradients of beta and gamma into `a.v0` and `a.v1`, and stores them.
fn parameter_gradients() -> Fold {
    Fold::sums(2, "a = Acc(dy, dy * standardized(x, mean, rstd));")
        .finish("dbeta = a.v0; dgamma = a.v1;")
}

pub fn layer_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let axes = Axes::of_rows(&call.source(operands::layer_norm_backward::X)?);
    standardize_backward(plan, call, &axes)
}

pub fn group_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let groups = call.params::<params::GroupNormBackward>()?.groups;
    let axes = Axes::of_groups(&call.source(operands::group_norm_backward::X)?, groups)?;
    standardize_backward(plan, call, &axes)
}

fn standardize_backward(plan: &mut Plan, call: &Call, axes: &Axes) -> Result<()> {
    use operands::layer_norm_backward::out;
    let walk = centered_backward_walk(call, axes)?;
    if call.maybe_target(out::DGAMMA).or(call.maybe_target(out::DBETA)).is_some() {
        let others = (0..axes.shape.len()).filter(|axis| !axes.channels.contains(axis));
        parameter_gradients().plan(plan, walk.clone(), &others.collect::<Vec<_>>())?;
    }
    Fold::sums(2, "a = Acc(dy * gamma, dy * gamma * standardized(x, mean, rstd));")
        .finish("a = Acc(a.v0 / p.count, a.v1 / p.count);")
        .then_map("dx = (dy * gamma - a.v0 - standardized(x, mean, rstd) * a.v1) * rstd;")
        .plan(plan, walk, axes.normalized)
}

pub fn rms_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::rms_norm_backward::{GAMMA, RSTD, X, out};
    let axes = Axes::of_rows(&call.source(X)?);
    let walk = backward_walk(call, &axes, RSTD, GAMMA)?;
    if call.maybe_target(out::DGAMMA).is_some() {
        let fold = Fold::sums(1, "a.v0 = dy * settled(x * rstd);").finish("dgamma = a.v0;");
        fold.plan(plan, walk.clone(), &[0])?;
    }
    Fold::sums(1, "a.v0 = dy * gamma * settled(x * rstd);")
        .finish("a.v0 /= p.count;")
        .then_map("dx = (dy * gamma - settled(x * rstd) * a.v0) * rstd;")
        .plan(plan, walk, axes.normalized)
}

pub fn batch_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR, X, out};
    let x = call.source(X)?;
    let params = call.params::<params::BatchNorm>()?;
    let [batch, channels, rest] = x.dims()?;
    let input = |index, absent| call.source_or(index, absent).placed(3, &[1]);
    let output = |index| call.target_or_nowhere(index).placed(3, &[1]);
    let walk = |shape: &[usize]| -> Result<Walk> {
        let mut walk = Walk::new("batch_norm", shape)?;
        walk.read("old_mean", input(RUNNING_MEAN, 0.0)?)?;
        walk.read("old_var", input(RUNNING_VAR, 1.0)?)?;
        walk.write("mean", output(out::MEAN)?)?.write("rstd", output(out::RSTD)?)?;
        walk.float("eps", params.eps);
        Ok(walk)
    };
    let mut all = walk(x.shape())?;
    all.read("gamma", input(GAMMA, 1.0)?)?.read("beta", input(BETA, 0.0)?)?;
    all.write("y", call.target_or_nowhere(out::Y))?
        .word("activation", params.activation.code() as usize);
    if !params.training {
        walk(&[1, channels, 1])?
            .map(plan, "mean = old_mean; rstd = quick_rsqrt(old_var + p.eps);")?;
        all.read("x", x)?;
        let code = "let standard = standardized(x, old_mean, quick_rsqrt(old_var + p.eps));
            y = activate(p.activation, standard * gamma + beta);";
        return all.map(plan, code);
    }
    all.write("new_mean", output(out::RUNNING_MEAN)?)?;
    all.write("new_var", output(out::RUNNING_VAR)?)?;
    all.float("momentum", params.momentum).float("kept", 1.0 - params.momentum);
    all.float("freedom", (batch * rest).saturating_sub(1) as f64);
    let finish = concat!(
        statistics!(),
        "new_mean = p.kept * old_mean + p.momentum * mean;
         new_var = p.kept * old_var + p.momentum * variance_of(a, p.freedom);
         a.v2 = scale;"
    );
    let map = "let standard = (settled(quarter_gap(x, first)) - a.v1) * a.v2;
        y = activate(p.activation, standard * gamma + beta);";
    moments(&mut all, x, &[0, 2])?.finish(finish).then_map(map).plan(plan, all, &[0, 2])
}

pub fn batch_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::batch_norm_backward::{X, out};
    let walk = centered_backward_walk(call, &Axes::of_channels(&call.source(X)?))?;
    if call.params::<params::BatchNormBackward>()?.training {
        let map = "let standard = standardized(x, mean, rstd);
            dx = (dy - (a.v0 + standard * a.v1) / p.count) * rstd * gamma;";
        return parameter_gradients().then_map(map).plan(plan, walk, &[0, 2]);
    }
    if call.maybe_target(out::DGAMMA).or(call.maybe_target(out::DBETA)).is_some() {
        parameter_gradients().plan(plan, walk.clone(), &[0, 2])?;
    }
    walk.map(plan, "dx = dy * rstd * gamma;")
}
