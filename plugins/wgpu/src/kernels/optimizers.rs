//! Optimizer steps, each one pass over its tensors.

use crate::plan::{Launch, Operands, Plan, Walk};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{operands, params};

/// The walk with the gradient `g`, and each updated tensor under its old and its new name.
/// `updated` is in the order of the outputs.
fn walk(call: &Call, constants: Launch, updated: &[[&'static str; 2]]) -> Result<Walk> {
    // adam_update has its gradient in the same position.
    use operands::sgd_update::G;
    let g = call.source(G)?;
    let mut walk = Walk::with(constants, g.shape())?;
    for (index, &[old, new]) in updated.iter().enumerate() {
        walk.write(new, call.target(index)?)?.read(old, call.target(index)?)?;
    }
    walk.read("g", g)?;
    Ok(walk)
}

pub fn sgd_constants(call: &Call) -> Result<Launch> {
    let sgd = call.params::<params::Sgd>()?;
    let mut launch = Launch::new(call.op().name());
    launch.float("momentum", sgd.momentum).float("rate", sgd.lr * sgd.scale);
    Ok(launch)
}

pub fn sgd(plan: &mut Plan, call: &Call) -> Result<()> {
    let walk = walk(call, sgd_constants(call)?, &[["w", "new_w"], ["v", "new_v"]])?;
    walk.map(plan, "new_v = p.momentum * v - p.rate * g; new_w = w + new_v;")
}

pub fn adam_constants(call: &Call) -> Result<Launch> {
    let adam = call.params::<params::Adam>()?;
    let mut launch = Launch::new(call.op().name());
    launch.float("scale", adam.scale).float("l2", adam.l2).float("decay", adam.decay);
    launch.float("beta1", adam.beta1).float("share1", 1.0 - adam.beta1);
    launch.float("beta2", adam.beta2).float("share2", 1.0 - adam.beta2);
    launch.float("rate", adam.rate).float("v_scale", adam.v_scale).float("eps", adam.eps);
    Ok(launch)
}

pub fn adam(plan: &mut Plan, call: &Call) -> Result<()> {
    let walk =
        walk(call, adam_constants(call)?, &[["w", "new_w"], ["m", "new_m"], ["v", "new_v"]])?;
    let code = "let h = p.scale * g + p.l2 * w;
        new_m = p.beta1 * m + p.share1 * h;
        new_v = p.beta2 * v + p.share2 * h * h;
        new_w = p.decay * w - p.rate * new_m / (quick_sqrt(p.v_scale * new_v) + p.eps);";
    walk.map(plan, code)
}
