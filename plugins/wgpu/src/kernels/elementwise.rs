//! The named elementwise operations. Their functions are those that programs call.

use crate::plan::{Operands, Plan, Tensor, Walk};
use crate::shader::{Code, Name, apply, suffix};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{operands, params};

/// Runs code that makes `y` from the call's inputs and then `extras`, as `x0`, `x1` and so on.
fn map(plan: &mut Plan, call: &Call, extras: &[Tensor], code: impl Into<Code>) -> Result<()> {
    // Every elementwise operation has this one output.
    use operands::add::out;
    let y = call.target(out::Y)?;
    let mut walk = Walk::new(call.op().name(), y.shape())?;
    walk.write("y", y)?;
    let inputs = (0..call.input_count()).filter_map(|index| call.maybe_source(index));
    for (index, input) in inputs.chain(extras.iter().copied()).enumerate() {
        walk.read(Name::new("x", index), input)?;
    }
    walk.map(plan, code)
}

pub fn function(plan: &mut Plan, call: &Call) -> Result<()> {
    let arguments = if call.op().def().inputs.len() == 1 { "x0" } else { "x0, x1" };
    map(plan, call, &[], format!("y = {};", apply(call.op(), call.dtype(), arguments)))
}

pub fn clamp(plan: &mut Plan, call: &Call) -> Result<()> {
    let params = call.params::<params::Clamp>()?;
    let dtype = call.dtype().widened();
    let (least, most) = params.min.zip(params.max).ok_or_else(|| Error::internal("no bounds"))?;
    let bounds = [Tensor::scalar(dtype, least)?, Tensor::scalar(dtype, most)?];
    let kind = suffix(dtype);
    map(plan, call, &bounds, format!("y = minimum_{kind}(maximum_{kind}(x0, x1), x2);"))
}

pub fn choose(plan: &mut Plan, call: &Call) -> Result<()> {
    map(plan, call, &[], "y = select(x2, x1, x0);")
}

pub fn masked_fill(plan: &mut Plan, call: &Call) -> Result<()> {
    let value = Tensor::scalar(call.dtype().widened(), call.params::<params::MaskedFill>()?.value)?;
    map(plan, call, &[value], "y = select(x0, x2, x1);")
}

pub fn activation_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let kind = call.params::<params::ActivationBackward>()?.kind;
    map(plan, call, &[], format!("y = {kind}_backward(x0, x1);"))
}
