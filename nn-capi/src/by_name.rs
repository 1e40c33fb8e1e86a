//! `nn_call`, whose parameters are text, and the description of the operations that it knows.

use crate::backends::Device;
use crate::error::{Status, c_text, guard, invalid};
use crate::pointers::{self, Count, Items, Text, present};
use crate::programs::Program;
use crate::request::{Request, given, operation};
use crate::tensors::{In, Made};
use nn_host::params::{Kind, Value};
use nn_host::{Backend, CustomOp, DType, Op, Out, Result, Scalar, Tensor};
use nn_plugin_api::{OpDef, Slot};
use std::ffi::{CString, c_char};
use std::sync::LazyLock;

/// The parameters that have not been used yet.
struct Params<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Params<'a> {
    fn take(&mut self, name: &str) -> Option<&'a str> {
        Some(self.0.remove(self.0.iter().position(|&(known, _)| known == name)?).1)
    }

    fn require(&mut self, name: &str) -> Result<&'a str> {
        self.take(name).ok_or_else(|| invalid(format!("the parameter {name} is missing")))
    }

    /// The items of a list, which is empty where it was not given.
    fn list<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let item =
            |text| parse(text).ok_or_else(|| invalid(format!("{name} cannot have {text:?}")));
        items(self.take(name).unwrap_or_default()).map(item).collect()
    }
}

/// The parts between commas. Brackets around the list are allowed.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']).trim();
    text.split_terminator(',').map(str::trim)
}

fn number(text: &str) -> Option<Scalar> {
    let text = text.trim();
    let truth = || text.to_ascii_lowercase().parse::<bool>().ok().map(Scalar::from);
    let integer =
        text.parse::<i64>().map(Scalar::from).or_else(|_| text.parse::<u64>().map(Scalar::from));
    // "-0" is a float's value.
    let integer = integer.ok().filter(|_| text != "-0");
    integer.or_else(|| text.parse::<f64>().ok().map(Scalar::from)).or_else(truth)
}

fn real(text: &str) -> Option<f64> {
    number(text).map(Scalar::to_f64)
}

/// What is not of the parameter's kind stays text, for the host to explain.
fn value(def: &OpDef, name: &str, text: &str) -> Value {
    let field = def.params.and_then(|def| def.fields.iter().find(|field| field.name == name));
    let parsed = match field.map(|field| field.kind) {
        Some(Kind::List | Kind::Pair) => {
            items(text).map(|item| item.parse().ok()).collect::<Option<_>>().map(Value::List)
        }
        _ => number(text).map(Value::Number),
    };
    parsed.unwrap_or_else(|| text.trim().into())
}

/// One value for all the outputs, or one for each.
fn spread(name: &str, values: Vec<f64>, count: usize, default: f64) -> Result<Vec<f64>> {
    match values[..] {
        [] => Ok(vec![default; count]),
        [all] => Ok(vec![all; count]),
        _ if values.len() == count => Ok(values),
        _ => Err(invalid(format!("{name} has {} values for {count} outputs", values.len()))),
    }
}

fn outputs<'a>(def: &OpDef, tensors: &[In<'a>], params: &mut Params) -> Result<Vec<Out<'a>>> {
    let position = |name: &str| match def.outputs {
        [slot] if slot.variadic => name.strip_prefix('y')?.parse().ok(),
        slots => slots.iter().position(|slot| slot.name == name && slot.updates.is_none()),
    };
    let skipped = params.list("skip", position)?;
    let factors = spread("factor", params.list("factor", real)?, tensors.len(), 0.0)?;
    let out = |(index, (&tensor, factor))| match skipped.contains(&index) {
        true => Out::Skip,
        false => given(tensor, factor).unwrap_or(Out::New),
    };
    Ok(tensors.iter().zip(factors).enumerate().map(out).collect())
}

struct Operands<'a> {
    backend: Option<&'a Backend>,
    inputs: &'a [In<'a>],
    outputs: Vec<Out<'a>>,
}

fn run_program<'a>(
    op: Op,
    operands: Operands<'a>,
    mut params: Params<'a>,
) -> Result<Vec<Option<Tensor>>> {
    let Operands { backend, inputs, outputs } = operands;
    let mut program = Program {
        backend,
        code: params.require("code")?,
        inputs,
        weights: params.list("weights", number)?,
        weight_dtypes: params.list("weight_dtypes", |name| match name {
            "" | "0" => Some(None),
            _ => DType::from_name(name).or_else(|| DType::from_code(name.parse().ok()?)).map(Some),
        })?,
        outputs,
        ..Program::default()
    };
    if program.weight_dtypes.len() > program.weights.len() {
        return Err(invalid("there are more weight_dtypes than weights"));
    }
    if op == Op::PointwiseReduce {
        program.fold = Some((params.require("init")?, params.require("combine")?));
        program.axes = Some(params.list("axes", |axis| axis.parse().ok())?);
        program.alphas = spread("alpha", params.list("alpha", real)?, program.outputs.len(), 1.0)?;
    }
    match params.0.first() {
        Some((name, _)) => Err(invalid(format!("{op} has no parameter {name:?}"))),
        None => program.run(),
    }
}

fn run_operation<'a>(
    mut request: Request<'a>,
    operands: Operands<'a>,
    mut params: Params<'a>,
) -> Result<Vec<Option<Tensor>>> {
    let def = request.def();
    request.backend = operands.backend;
    request.outputs = operands.outputs.into();
    operands.inputs.iter().for_each(|&tensor| request.input(tensor));
    for (position, slot) in def.inputs.iter().enumerate().filter(|(_, slot)| slot.scalar) {
        let (name, Some(text)) = (slot.name, params.take(slot.name)) else { continue };
        if operands.inputs.get(position).is_some_and(Option::is_some) {
            return Err(invalid(format!("{name} is given both as a tensor and as a number")));
        }
        let not_a_number = || invalid(format!("{name} must be a number, not {text:?}"));
        request.scalar(position, number(text).ok_or_else(not_a_number)?);
    }
    request.params.extend(params.0.into_iter().map(|(name, text)| (name, value(def, name, text))));
    request.run()
}

#[unsafe(no_mangle)]
extern "C" fn nn_call(
    backend: Device,
    name: Text,
    inputs: Items<In>,
    input_count: Count,
    params: Items<Text>,
    param_count: Count,
    places: Made,
    output_count: Count,
) -> Status {
    guard("nn_call", || {
        let op = operation(name)?;
        let params =
            params.get("params", param_count)?.iter().map(|param| param.pair("a parameter"));
        let mut params = Params(params.collect::<Result<_>>()?);
        // SAFETY: the header has the caller set each entry to a tensor or to null.
        let given = unsafe { places.given() }.get("outputs", output_count)?;
        let (backend, inputs) =
            (backend.map(|handle| &handle.backend), inputs.get("inputs", input_count)?);
        let mut request = Request::new(op);
        if op == Op::Custom {
            let mut tensors = inputs.iter().chain(given).flatten();
            let owner = backend.or_else(|| tensors.next().map(|tensor| tensor.backend()));
            request.custom = Some(present("backend", owner)?.custom_op(name.get("operation")?)?);
        }
        let outputs = outputs(request.def(), given, &mut params)?;
        let is_new: Vec<bool> = outputs.iter().map(|out| matches!(out, Out::New)).collect();
        let results = match op {
            Op::Pointwise | Op::PointwiseReduce => {
                run_program(op, Operands { backend, inputs, outputs }, params)?
            }
            _ => run_operation(request, Operands { backend, inputs, outputs }, params)?,
        };
        let new = places
            .each("outputs", output_count)?
            .zip(results)
            .zip(is_new)
            .filter(|&(_, is_new)| is_new);
        new.for_each(|((place, result), _)| place.offer(result.map(Box::new)));
        Ok(())
    })
}

fn json_list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

fn slot(&Slot { name, optional, variadic, scalar, on_request, .. }: &Slot) -> String {
    format!(
        r#"{{"name": "{name}", "optional": {optional}, "variadic": {variadic}, "scalar": {scalar}, "on_request": {on_request}}}"#
    )
}

fn describe(op: Op) -> String {
    let def = op.def();
    let program = [("code", true), ("weights", false), ("weight_dtypes", false)];
    let fold = [("init", true), ("combine", true), ("axes", false), ("alpha", false)];
    let params: Vec<(&str, bool)> = match op {
        Op::Pointwise => program.into(),
        Op::PointwiseReduce => program.into_iter().chain(fold).collect(),
        _ => def
            .params
            .iter()
            .flat_map(|def| def.fields)
            .map(|field| (field.name, field.required))
            .collect(),
    };
    format!(
        r#"{{"name": "{op}", "inputs": {}, "params": {}, "outputs": {}}}"#,
        json_list(def.inputs.iter().map(slot)),
        json_list(
            params
                .iter()
                .map(|(name, required)| format!(r#"{{"name": "{name}", "required": {required}}}"#))
        ),
        json_list(def.outputs.iter().filter(|slot| slot.updates.is_none()).map(slot)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nn_operations() -> *const c_char {
    static JSON: LazyLock<CString> =
        LazyLock::new(|| c_text(json_list(Op::ALL.iter().map(|&op| describe(op)))));
    JSON.as_ptr()
}

fn describe_custom(op: &CustomOp) -> String {
    let params = op.params().iter().map(|param| {
        let (name, kind, required) = (param.name, param.kind, param.default.is_none());
        let default = param.default.as_ref().map_or("null".into(), |value| format!("\"{value}\""));
        format!(
            r#"{{"name": "{name}", "required": {required}, "kind": "{kind}", "default": {default}}}"#
        )
    });
    // The host has spelled out the description's control codes.
    let description = op.description().replace('\\', r"\\").replace('"', "\\\"");
    format!(
        r#"{{"name": "{}", "description": "{description}", "dtypes": {}, "inputs": {}, "params": {}, "outputs": {}}}"#,
        op.name(),
        json_list(op.def().dtypes.iter().map(|dtype| format!("\"{dtype}\""))),
        json_list(op.def().inputs.iter().map(slot)),
        json_list(params),
        json_list(op.def().outputs.iter().map(slot)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn nn_custom_operations(backend: Device, json: pointers::Out<*const c_char>) -> Status {
    json.answer("nn_custom_operations", || {
        let handle = present("backend", backend)?;
        Ok(handle.text.lend(json_list(handle.backend.custom_ops().iter().map(describe_custom))))
    })
}
