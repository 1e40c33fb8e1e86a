//! Any operation by its name.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::outputs::{Outputs, results};
use crate::tensor::Tensor;
use crate::threads::compute;
use crate::values::{Few, number, parameter, reduced_axes};
use nn_host::{Call, ErrorKind, Input, Op};
use nn_plugin_api::OpDef;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use std::collections::HashMap;
use std::sync::LazyLock;

#[pymethods]
impl Backend {
    /// Runs an operation of nn's, or one of the plugin's own, by its name.
    ///
    /// Inputs are tensors, numbers or None, and a parameter that is None keeps its default. `out`
    /// has for each output a tensor to overwrite, an `Accumulate`, `NEW`, or None to skip it.
    /// An operation with one output gives a tensor, and any other a tuple with None for those skipped.
    #[pyo3(signature = (name, /, *inputs, out = None, **params))]
    fn call<'py>(
        &self,
        name: &str,
        inputs: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        params: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        let (mut call, def) = start(&self.0, name)?;
        for (name, value) in params.into_iter().flatten() {
            call = set(call, def, name.extract()?, &value)?;
        }
        run(inputs.py(), call, def, &inputs.iter().collect::<Few<_>>(), &Outputs::new(out))
    }
}

fn start<'a>(backend: &'a nn_host::Backend, name: &str) -> Result<(Call<'a>, &'static OpDef)> {
    static BY_NAME: LazyLock<HashMap<&str, Op>> =
        LazyLock::new(|| Op::ALL.iter().map(|&op| (op.name(), op)).collect());
    let invalid = |message| Err(Error::new(ErrorKind::Invalid, message));
    match BY_NAME.get(name) {
        Some(Op::Pointwise | Op::PointwiseReduce) => {
            invalid(format!("{name} runs a program. Use Backend.{name}."))
        }
        Some(&op) => Ok((backend.call(op), op.def())),
        None if name.contains('.') => {
            Ok((backend.call_custom(name), backend.custom_op(name)?.def()))
        }
        None => invalid(format!("there is no operation {name:?}. Backend.operations lists them.")),
    }
}

/// Sets a parameter, unless its value is None.
pub fn set<'a>(call: Call<'a>, def: &OpDef, name: &str, value: &Bound<PyAny>) -> Result<Call<'a>> {
    if value.is_none() {
        return Ok(call);
    }
    let mut fields = def.params.iter().flat_map(|params| params.fields);
    if name == "axes" && fields.any(|field| field.name == "keepdim") {
        reduced_axes(value.extract().ok())?;
    }
    Ok(call.param(name, parameter(name, value)?))
}

/// A tensor or a number as an input.
pub fn operand<'a>(value: &'a Bound<PyAny>) -> Option<Input<'a>> {
    match value.cast::<Tensor>() {
        Ok(tensor) => Some((&tensor.get().0).into()),
        Err(_) => Some(number(value)?.0.into()),
    }
}

fn input<'a>(value: &'a Bound<PyAny>) -> Result<Input<'a>> {
    let input = if value.is_none() { Some(Input::ABSENT) } else { operand(value) };
    input.ok_or_else(|| Error::expected("a Tensor (from Backend.asarray), a number or None", value))
}

/// Finishes a call whose parameters are set.
pub fn run<'py>(
    py: Python<'py>,
    call: Call,
    def: &OpDef,
    inputs: &[Bound<'py, PyAny>],
    outputs: &Outputs<'py>,
) -> Result<Bound<'py, PyAny>> {
    let operands = inputs.iter().map(input).collect::<Result<Few<_>>>()?;
    let call = call.inputs(operands).outputs(outputs.requests()?);
    let updated = |output| inputs.get(def.output(output)?.updates?).cloned();
    results(py, compute(py, || call.run())?, |output| updated(output).or(outputs.given(output)))
}
