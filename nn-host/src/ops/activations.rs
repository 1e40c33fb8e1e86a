//! Activations that are chosen by a parameter, and those that an older plugin does not know.

use super::elementwise::function;
use crate::call::{Command, Job, Lowering, Request, Rule, Support, can_widen, inconsistent};
use crate::params::{ActivationBackward, Packed, Value};
use crate::{Activation, Input, Op, Out, Result, Tensor};
use nn_plugin_api::operands;

pub(super) fn activation_backward(rule: &mut Rule) -> Result<()> {
    if rule.params::<ActivationBackward>()?.kind.since() > 0 {
        rule.set_detour(|lowering, job| {
            let kind = job.params::<ActivationBackward>()?.kind;
            if_newer(lowering, job, kind, hard_slope)
        });
    }
    function(rule)
}

/// Lets a call that fuses an activation use the kernel of a plugin that is older than that.
pub(super) fn allow_unfused(rule: &mut Rule, activation: Activation) {
    if activation.since() > 0 {
        rule.set_detour(|lowering, job| if_newer(lowering, job, fused(job)?, activate_apart));
    }
}

/// The activation that a call fuses.
fn fused(job: Job) -> Result<Activation> {
    let mut values = job.request.params.into_iter().flat_map(Packed::values);
    match values.find(|&(name, _)| name == "activation") {
        Some((_, Value::Text(kind))) => Activation::from_name(&kind).ok_or_else(inconsistent),
        _ => Err(inconsistent()),
    }
}

/// Lowers a call with `compose` where the plugin has its kernel but does not know the activation.
fn if_newer(
    lowering: &Lowering,
    job: Job,
    kind: Activation,
    compose: fn(&Lowering, Job, Activation) -> Result<Support>,
) -> Result<Support> {
    let (table, op, dtype) = (lowering.table, job.request.op, job.checked.dtype);
    if kind.since() <= table.abi_minor || table.row(op, dtype.widened()).is_none() {
        return lowering.route(job);
    }
    let support = match dtype.is_half() {
        true if !can_widen(table, op, dtype) => return lowering.route(job),
        true => lowering.widen_with(job, |wide| Ok(lowering.call(wide)?.0))?,
        false => compose(lowering, job, kind)?,
    };
    lowering.emit(Command::Composed(op))?;
    Ok(support.max(Support::Composed))
}

/// The activation can still run out of memory, so until it is done only copies are written.
fn activate_apart(lowering: &Lowering, job: Job, kind: Activation) -> Result<Support> {
    use operands::linear::out::Y;
    let request = job.request;
    let mut params = *request.params.ok_or_else(inconsistent)?;
    params.set("activation", &Activation::Identity.name().into()).map_err(|_| inconsistent())?;
    let mut copies = vec![None; request.inputs.len()];
    let mut outputs = vec![Out::Skip; job.outputs.len()];
    outputs[Y] = Out::New;
    for (index, target) in job.targets() {
        outputs[index] = Out::New;
        if let Some(input) = request.updates(index) {
            copies[input] = Some(lowering.row_major_copy(target)?);
        }
    }
    let inputs = Input::replaced(request.inputs, &copies);
    let plain = Request::new(request.op, &inputs).with(&params).to(&outputs);
    let (support, mut results) = lowering.call(plain)?;
    let (also, mut y) = lowering.call(Request::new(kind.op(), &[results[Y].as_ref().into()]))?;
    results[Y] = y.swap_remove(0);
    lowering.deliver(job, &results)?;
    Ok(support.max(also))
}

/// Composes hardswish and hardsigmoid.
pub(super) fn hard_by_relu6(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::hardswish::X;
    let x = job.input(X)?;
    let ramp = lowering.unary(Op::Relu6, &lowering.binary(Op::Add, x, 3)?)?;
    let gate = lowering.binary(Op::Div, &ramp, 6)?;
    let y = lowering.times(&gate, (job.request.op == Op::Hardswish).then_some(x))?;
    lowering.deliver(job, &[Some(y)])
}

/// Composes their gradients.
fn hard_slope(lowering: &Lowering, job: Job, kind: Activation) -> Result<Support> {
    use operands::activation_backward::{DY, SAVED, out};
    let (x, dy) = (job.input(SAVED)?, job.input(DY)?);
    let (is_flat, sloped) = if kind == Activation::Hardswish {
        let slope = lowering.binary(Op::Add, &lowering.binary(Op::Div, x, 3)?, 0.5)?;
        let is_straight = lowering.binary(Op::Ge, x, 3)?;
        let slope = lowering.apply(
            Op::Where,
            &[(&is_straight).into(), 1.into(), (&slope).into()],
            Out::New,
        )?;
        (lowering.binary(Op::Le, x, -3)?, lowering.binary(Op::Mul, dy, &slope)?)
    } else {
        let is_sloped = lowering.binary(Op::Lt, &lowering.unary(Op::Abs, x)?, 3)?;
        (lowering.binary(Op::Eq, &is_sloped, false)?, lowering.binary(Op::Div, dy, 6)?)
    };
    let inputs = [(&is_flat).into(), 0.into(), (&sloped).into()];
    Ok(lowering.call(Request::new(Op::Where, &inputs).to(&[job.out(out::DX)]))?.0)
}

/// Activations.
impl Tensor {
    /// An activation that is chosen at run time.
    pub fn activate(&self, kind: Activation) -> Result<Tensor> {
        self.apply(kind.op(), &[self.into()])
    }

    /// The gradient of an activation's input. This tensor is what the forward pass saved: its
    /// input where [`Activation::saves_input`], and otherwise its output.
    pub fn activation_backward(&self, dy: &Tensor, kind: Activation) -> Result<Tensor> {
        self.apply_with(
            Op::ActivationBackward,
            &[self.into(), dy.into()],
            ActivationBackward::new(kind),
        )
    }
}
