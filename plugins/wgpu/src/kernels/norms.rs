//! Layer and batch normalization.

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

pub fn layer_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::layer_norm::{BETA, GAMMA, X, out};
    let x = call.source(X)?;
    let per_row = |index| call.target_or_nowhere(index).placed(2, &[0]);
    let mut walk = Walk::new("layer_norm", x.shape())?;
    let fold = moments(&mut walk, x, &[1])?;
    walk.read("gamma", call.source_or(GAMMA, 1.0))?.read("beta", call.source_or(BETA, 0.0))?;
    walk.write("y", call.target_or_nowhere(out::Y))?;
    walk.write("mean", per_row(out::MEAN)?)?.write("rstd", per_row(out::RSTD)?)?;
    walk.float("eps", call.params::<params::LayerNorm>()?.eps);
    fold.finish(concat!(statistics!(), "a.v2 = scale;"))
        .then_map("y = (settled(quarter_gap(x, first)) - a.v1) * a.v2 * gamma + beta;")
        .plan(plan, walk, &[1])
}

/// The walk of a norm's backward pass. The statistics lie along `axis` and the parameters along 1.
fn backward_walk(call: &Call, axis: usize) -> Result<Walk> {
    // batch_norm_backward has the same operands.
    use operands::layer_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    let x = call.source(X)?;
    let along = |tensor: Tensor, axis| tensor.placed(x.layout.rank(), &[axis]);
    let mut walk = Walk::new(call.op().name(), x.shape())?;
    walk.read("x", x)?.read("dy", call.source(DY)?)?;
    walk.read("mean", along(call.source(MEAN)?, axis)?)?
        .read("rstd", along(call.source(RSTD)?, axis)?)?;
    walk.read("gamma", along(call.source_or(GAMMA, 1.0), 1)?)?
        .write("dx", call.target_or_nowhere(out::DX))?;
    walk.write("dgamma", along(call.target_or_nowhere(out::DGAMMA), 1)?)?;
    walk.write("dbeta", along(call.target_or_nowhere(out::DBETA), 1)?)?;
    walk.float("count", (x.layout.len() / x.shape()[axis].max(1)) as f64);
    Ok(walk)
}

/// Folds the gradients of beta and gamma into `a.v0` and `a.v1`, and stores them.
fn parameter_gradients() -> Fold {
    Fold::sums(2, "a = Acc(dy, dy * standardized(x, mean, rstd));")
        .finish("dbeta = a.v0; dgamma = a.v1;")
}

pub fn layer_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::layer_norm_backward::out;
    let walk = backward_walk(call, 0)?;
    if call.maybe_target(out::DGAMMA).or(call.maybe_target(out::DBETA)).is_some() {
        parameter_gradients().plan(plan, walk.clone(), &[0])?;
    }
    Fold::sums(2, "a = Acc(dy * gamma, dy * gamma * standardized(x, mean, rstd));")
        .finish("a = Acc(a.v0 / p.count, a.v1 / p.count);")
        .then_map("dx = (dy * gamma - a.v0 - standardized(x, mean, rstd) * a.v1) * rstd;")
        .plan(plan, walk, &[1])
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
    use operands::batch_norm_backward::out;
    let walk = backward_walk(call, 1)?;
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
