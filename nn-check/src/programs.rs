//! The arguments of the two program operations, which a by-name call cannot carry.

use crate::case::Case;
use crate::invalid;
use crate::parse::{dtype, integer, number, unexpected};
use nn_host::{Backend, Op, Out, Result, Tensor};
use serde_json::Value as Json;

const POINTWISE: &[&str] = &["code", "weights", "weight_dtypes", "factor"];
const REDUCE: &[&str] =
    &["code", "init", "combine", "weights", "weight_dtypes", "axes", "alpha", "beta", "factor"];

/// An argument's entries. One value alone counts as a list of one.
fn list<'a>(case: &'a Case, name: &str) -> &'a [Json] {
    match case.args.get(name) {
        None | Some(Json::Null) => &[],
        Some(Json::Array(list)) => list,
        Some(one) => std::slice::from_ref(one),
    }
}

fn text<'a>(case: &'a Case, name: &str) -> Result<&'a str> {
    let json =
        case.args.get(name).ok_or_else(|| invalid(format!("the parameter {name} is missing")))?;
    json.as_str().ok_or_else(|| unexpected(name, "a string", json))
}

pub(crate) fn call(
    case: &Case,
    backend: &Backend,
    inputs: &[Option<&Tensor>],
    outs: &[Out],
) -> Result<Vec<Option<Tensor>>> {
    let known = if case.op == Op::Pointwise { POINTWISE } else { REDUCE };
    if let Some(name) = case.args.keys().find(|name| !known.contains(&name.as_str())) {
        return Err(invalid(format!("it has no parameter {name:?}, only {}", known.join(", "))));
    }
    let mut program = match case.op {
        Op::Pointwise => backend.pointwise(text(case, "code")?),
        _ => backend.pointwise_reduce(
            text(case, "code")?,
            text(case, "init")?,
            text(case, "combine")?,
        ),
    };
    for (index, input) in inputs.iter().enumerate() {
        program =
            program.input(input.ok_or_else(|| invalid(format!("x{index} must be a tensor")))?);
    }
    for (index, json) in list(case, "weights").iter().enumerate() {
        let weight = number(json).ok_or_else(|| unexpected("a weight", "a number", json))?;
        program = match list(case, "weight_dtypes").get(index).filter(|name| !name.is_null()) {
            Some(name) => program.weight_as(weight, dtype(name)?),
            None => program.weight(weight),
        };
    }
    program = program.outputs(outs.iter().copied());
    if case.op == Op::PointwiseReduce {
        let axis = |json| integer(json).ok_or_else(|| unexpected("an axis", "an integer", json));
        program = program.axes(list(case, "axes").iter().map(axis).collect::<Result<Vec<i64>>>()?);
        for output in 0..program.output_count()? {
            program = program.alpha(case.per_output("alpha", output)?.unwrap_or(1.0));
        }
    }
    program.run()
}
