//! The rule of every own operation: its declaration, and then the plugin's `infer`.

use super::CustomOp;
use crate::call::{Rule, check_each_slot};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::Packed;
use crate::table::checked;
use crate::{DType, Dims, Error, ErrorKind, MAX_RANK, Op, Result};
use nn_plugin_api::abi::{NnCall, NnOperand, NnView};
use nn_plugin_api::{Layout, Slot};
use smallvec::{SmallVec, smallvec};
use std::ptr::null_mut;

pub(crate) fn rule(rule: &mut Rule) -> Result<()> {
    let request = rule.request;
    let unnamed =
        || error!(Invalid, "an own operation is called by name, with Backend::call_custom");
    let op = request.custom.ok_or_else(unnamed)?;
    // Two plugins can have different parameters under one name.
    let is_own =
        |params: &&Packed| op.def.params.is_some_and(|def| std::ptr::eq(def, params.def()));
    let params = request.params.filter(is_own);
    let params = params.ok_or_else(|| error!(Invalid, "the parameters are another operation's"))?;
    check_each_slot(request, &op.def)?;

    let first = request.tensor(0).map(|x| x.dtype());
    let given = request.given(0).map(|y| y.dtype());
    if let Some(dtype) = first.or(given).or_else(|| op.def.dtypes.iter().next()) {
        rule.set_dtype_among(dtype, op.def.dtypes)?;
    }
    for (index, view) in ask(rule, op, params)?.iter().enumerate() {
        let (dtype, layout) = understand(view, || request.output_name(index))?;
        if index == 0 && first.is_none() {
            rule.set_dtype_among(dtype, op.def.dtypes)?;
        }
        rule.output(dtype, layout, None);
    }
    rule.set_detour(|lowering, job| lowering.custom(job));
    Ok(())
}

/// What the plugin infers for each output. It sees only shapes and dtypes.
fn ask(rule: &Rule, op: &CustomOp, params: &Packed) -> Result<SmallVec<[NnView; 4]>> {
    let input = |index| {
        let Some(x) = rule.request.tensor(index) else { return Ok(NnOperand::ABSENT) };
        Ok(NnOperand::of_view(packed(x.shape())?.to_abi(null_mut(), x.dtype()), 0.0))
    };
    let inputs: SmallVec<[_; 6]> = (0..op.def.inputs.len()).map(input).collect::<Result<_>>()?;
    let mut call = NnCall::new(Op::Custom, rule.dtype(), &inputs, &[]);
    call.params = params.words().as_ptr().cast();
    let mut outputs: SmallVec<[NnView; 4]> =
        smallvec![NnOperand::ABSENT.view; op.def.outputs.len()];
    // SAFETY: the call is as the operation has declared it, there is a view for each of its
    // outputs, and any thread may call this function.
    let outcome = checked(|error| unsafe { (op.infer)(&call, outputs.as_mut_ptr(), error) });
    outcome.map(|()| outputs).map_err(|failure| {
        let failure = Error::from(failure);
        let described = |(index, slot): (usize, &Slot)| {
            let x = rule.request.tensor(index)?;
            Some(format!("{} is {} {:?}", slot.name, x.dtype(), x.shape()))
        };
        let inputs = op.def.inputs.iter().enumerate().filter_map(described);
        let params = params.values().map(|(name, value)| format!("{name} is {value}"));
        let facts = inputs.chain(params).collect::<Vec<_>>().join(", ");
        // No device takes part, so none was lost.
        let kind = Some(failure.kind()).filter(|&kind| kind != ErrorKind::DeviceLost);
        let message =
            if facts.is_empty() { failure.to_string() } else { format!("{failure} ({facts})") };
        Error::new(kind.unwrap_or(ErrorKind::Plugin), message)
    })
}

/// An inferred output as the dtype and the layout of a new tensor.
fn understand(view: &NnView, name: impl Fn() -> String) -> Result<(DType, Layout)> {
    let absurd = |what: String| error!(Plugin, "the plugin inferred {what} for {}", name());
    ensure!(view.dtype != 0, Plugin, "the plugin's infer did not set {}", name());
    let dtype = DType::from_code(view.dtype);
    let dtype = dtype.ok_or_else(|| absurd(format!("the unknown dtype {}", view.dtype)))?;
    let shape = usize::try_from(view.rank).ok().and_then(|rank| Dims::new(view.shape.get(..rank)?));
    let shape =
        shape.ok_or_else(|| absurd(format!("the rank {}, not 0 to {MAX_RANK},", view.rank)))?;
    if shape.iter().any(|&len| len < 0) {
        return Err(absurd(format!("a negative length, in {shape:?},")));
    }
    let layout = Layout::contiguous(&shape.map(|len| len as usize)).ok_or_else(|| {
        error!(Shape, "the plugin inferred {shape:?} for {}, whose size overflows", name())
    })?;
    Ok((dtype, layout))
}
