//! Layer and batch normalization.

use super::reduce::moments;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk};
use nn_plugin_api::params;
use nn_plugin_api::sdk::{Call, Result};

/// The code that turns moments into the outputs `mean` and `rstd`, and the `scale` of quarter gaps.
macro_rules! statistics {
    () => {
        "let scale = quarter_rstd(a, p.eps); mean = mean_of(a, first); rstd = 0.25 * scale;"
    };
}

pub fn layer_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    let x = call.source(0)?;
    let per_row = |index| call.target_or_nowhere(index).placed(2, &[0]);
    let mut walk = Walk::new("layer_norm", x.shape())?;
    let fold = moments(&mut walk, x, &[1])?;
    walk.read("gamma", call.source_or(1, 1.0))?.read("beta", call.source_or(2, 0.0))?;
    walk.write("y", call.target_or_nowhere(0))?;
    walk.write("mean", per_row(1)?)?.write("rstd", per_row(2)?)?;
    walk.float("eps", call.params::<params::LayerNorm>()?.eps);
    fold.finish(concat!(statistics!(), "a.v2 = scale;"))
        .spread("y = (settled(quarter_gap(x, first)) - a.v1) * a.v2 * gamma + beta;")
        .plan(plan, walk, &[1])
}

/// The walk of a norm's backward pass. The statistics lie along `axis` and the parameters along 1.
fn backward_walk(call: &Call, axis: usize) -> Result<Walk> {
    let x = call.source(0)?;
    let along = |tensor: Tensor, axis| tensor.placed(x.layout.rank(), &[axis]);
    let mut walk = Walk::new(call.op().name(), x.shape())?;
    walk.read("x", x)?.read("dy", call.source(1)?)?;
    walk.read("mean", along(call.source(2)?, axis)?)?
        .read("rstd", along(call.source(3)?, axis)?)?;
    walk.read("gamma", along(call.source_or(4, 1.0), 1)?)?
        .write("dx", call.target_or_nowhere(0))?;
    walk.write("dgamma", along(call.target_or_nowhere(1), 1)?)?;
    walk.write("dbeta", along(call.target_or_nowhere(2), 1)?)?;
    walk.float("count", (x.layout.len() / x.shape()[axis].max(1)) as f64);
    Ok(walk)
}

/// Folds the gradients of beta and gamma into `a.v0` and `a.v1`, and stores them.
fn parameter_gradients() -> Fold {
    Fold::sums(2, "a = Acc(dy, dy * ((x - mean) * rstd));").finish("dbeta = a.v0; dgamma = a.v1;")
}

pub fn layer_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let walk = backward_walk(call, 0)?;
    if call.maybe_target(1).or(call.maybe_target(2)).is_some() {
        parameter_gradients().plan(plan, walk.clone(), &[0])?;
    }
    Fold::sums(2, "a = Acc(dy * gamma, dy * gamma * ((x - mean) * rstd));")
        .finish("a = Acc(a.v0 / p.count, a.v1 / p.count);")
        .spread("dx = (dy * gamma - a.v0 - (x - mean) * rstd * a.v1) * rstd;")
        .plan(plan, walk, &[1])
}

pub fn batch_norm(plan: &mut Plan, call: &Call) -> Result<()> {
    let (x, params) = (call.source(0)?, call.params::<params::BatchNorm>()?);
    let [batch, channels, rest] = x.dims()?;
    let input = |index, absent| call.source_or(index, absent).placed(3, &[1]);
    let output = |index| call.target_or_nowhere(index).placed(3, &[1]);
    let walk = |shape: &[usize]| -> Result<Walk> {
        let mut walk = Walk::new("batch_norm", shape)?;
        walk.read("old_mean", input(3, 0.0)?)?.read("old_var", input(4, 1.0)?)?;
        walk.write("mean", output(1)?)?.write("rstd", output(2)?)?.float("eps", params.eps);
        Ok(walk)
    };
    let mut all = walk(x.shape())?;
    all.read("gamma", input(1, 1.0)?)?.read("beta", input(2, 0.0)?)?;
    all.write("y", call.target_or_nowhere(0))?
        .word("activation", params.activation.code() as usize);
    if !params.training {
        walk(&[1, channels, 1])?
            .map(plan, "mean = old_mean; rstd = quick_rsqrt(old_var + p.eps);")?;
        all.read("x", x)?;
        let code = "let standard = (x - old_mean) * quick_rsqrt(old_var + p.eps);
            y = activate(p.activation, standard * gamma + beta);";
        return all.map(plan, code);
    }
    all.write("new_mean", output(3)?)?.write("new_var", output(4)?)?;
    all.float("momentum", params.momentum).float("kept", 1.0 - params.momentum);
    all.float("freedom", (batch * rest).saturating_sub(1) as f64);
    let finish = concat!(
        statistics!(),
        "new_mean = p.kept * old_mean + p.momentum * mean;
         new_var = p.kept * old_var + p.momentum * variance_of(a, p.freedom);
         a.v2 = scale;"
    );
    let spread = "let standard = (settled(quarter_gap(x, first)) - a.v1) * a.v2;
        y = activate(p.activation, standard * gamma + beta);";
    moments(&mut all, x, &[0, 2])?.finish(finish).spread(spread).plan(plan, all, &[0, 2])
}

pub fn batch_norm_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let walk = backward_walk(call, 1)?;
    if call.params::<params::BatchNormBackward>()?.training {
        let spread = "dx = (dy - (a.v0 + (x - mean) * rstd * a.v1) / p.count) * rstd * gamma;";
        return parameter_gradients().spread(spread).plan(plan, walk, &[0, 2]);
    }
    if call.maybe_target(1).or(call.maybe_target(2)).is_some() {
        parameter_gradients().plan(plan, walk.clone(), &[0, 2])?;
    }
    walk.map(plan, "dx = dy * rstd * gamma;")
}
