//! Reading a line of a case file.

use crate::case::{Case, Expected, Input, Target};
use crate::data::{Data, repeated, row_major};
use crate::invalid;
use nn_host::{Backend, CustomOp, DType, Error, Op, Result, Scalar};
use nn_plugin_api::{Layout, OpDef};
use serde_json::{Map, Value as Json};

const TENSOR_KEYS: [&str; 7] = ["dtype", "shape", "data", "fill", "permute", "strides", "offset"];

/// The keys that are never a misplaced parameter, although an own operation can have one so named.
const CASE_KEYS: [&str; 9] =
    ["name", "op", "args", "inputs", "into", "outputs", "error", "rtol", "atol"];

/// Each key that shapes a call, after the words that are typed for it by mistake.
const CALL_KEYS: [(&[&str], &str); 3] = [
    (&["arg", "argument", "param", "parameter", "kwarg", "factor"], "args"),
    (&["input"], "inputs"),
    (&["into"], "into"),
];

/// The spelling that names are compared in.
pub(crate) fn folded(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// The error for a value that is not what it should be.
pub(crate) fn unexpected(what: &str, should: &str, found: &Json) -> Error {
    let text = found.to_string();
    let shown: String = text.chars().take(60).collect();
    let cut = if shown.len() < text.len() { "..." } else { "" };
    invalid(format!("{what} must be {should}, not {shown}{cut}"))
}

fn within(place: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format!("{place}: {error}"))
}

/// A key's value. A null counts as a missing key.
fn field<'a>(object: &'a Json, key: &str) -> Option<&'a Json> {
    object.get(key).filter(|value| !value.is_null())
}

fn required<'a>(object: &'a Json, key: &str) -> Result<&'a Json> {
    field(object, key).ok_or_else(|| invalid(format!("\"{key}\" is missing")))
}

/// Reads each entry of the list under `key`. A missing list is empty.
fn each<T>(object: &Json, key: &str, read: impl Fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    let Some(list) = field(object, key) else { return Ok(Vec::new()) };
    let list = list.as_array().ok_or_else(|| unexpected(key, "a list", list))?;
    let entry = |(i, entry)| read(entry).map_err(|error| within(format!("{key}[{i}]"))(error));
    list.iter().enumerate().map(entry).collect()
}

/// A line's JSON object.
pub(crate) fn object(line: &str) -> Result<Json> {
    let json: Json = serde_json::from_str(line).map_err(|error| {
        let text = error.to_string();
        let cause = text.split(" at line ").next().unwrap_or_default();
        invalid(format!(
            "it is not JSON: {cause} at column {}. A case is one object on one line, \
             with \"nan\", \"inf\" and \"-inf\" in quotes",
            error.column()
        ))
    })?;
    if json.is_object() { Ok(json) } else { Err(unexpected("a case", "an object", &json)) }
}

pub(crate) fn number(json: &Json) -> Option<Scalar> {
    match json {
        Json::Bool(truth) => Some((*truth).into()),
        Json::Number(n) => {
            let integer = n.as_i64().map(Scalar::from).or(n.as_u64().map(Scalar::from));
            integer.or(n.as_f64().map(Scalar::from))
        }
        Json::String(text) => match folded(text).as_str() {
            "nan" => Some(f64::NAN.into()),
            "inf" | "infinity" => Some(f64::INFINITY.into()),
            "-inf" | "-infinity" => Some(f64::NEG_INFINITY.into()),
            _ => None,
        },
        _ => None,
    }
}

pub(crate) fn integer<T: TryFrom<i128>>(json: &Json) -> Option<T> {
    number(json).filter(|_| json.is_number())?.to_integer()?.try_into().ok()
}

fn size(json: &Json) -> Result<usize> {
    integer(json).ok_or_else(|| unexpected("it", "an integer that is not negative", json))
}

pub(crate) fn dtype(json: &Json) -> Result<DType> {
    json.as_str().and_then(|name| DType::from_name(&folded(name))).ok_or_else(|| {
        let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        unexpected("dtype", &format!("one of {}", names.join(", ")), json)
    })
}

fn element(dtype: DType, json: &Json) -> Result<u64> {
    // Through f64, a long integer would be rounded twice.
    let bits = number(json).and_then(|number| match number {
        Scalar::Int(value) if dtype == DType::F32 => Some((value as f32).to_bits().into()),
        _ => number.to_bits(dtype),
    });
    bits.ok_or_else(|| unexpected("it", &format!("a value of {dtype}"), json))
}

fn layout(json: &Json) -> Result<Layout> {
    required(json, "shape")?;
    let shape = each(json, "shape", size)?;
    let plain = row_major(&shape)?;
    let strides = match field(json, "strides") {
        Some(_) => each(json, "strides", size)?,
        None => plain.strides().into(),
    };
    let offset = field(json, "offset").map_or(Ok(0), size).map_err(within("offset"))?;
    let layout = Layout::new(&shape, &strides, offset).ok_or_else(|| {
        invalid(format!("the strides {strides:?} and offset {offset} make no view of {shape:?}"))
    })?;
    let Some(given) = field(json, "permute") else { return Ok(layout) };
    let rank = shape.len() as i64;
    let axis =
        |json| usize::try_from(integer::<i64>(json).map(|a| a + rank * i64::from(a < 0))?).ok();
    let axes: Option<Vec<_>> = given.as_array().and_then(|axes| axes.iter().map(axis).collect());
    let permuted = axes.and_then(|axes| layout.permute(&axes));
    permuted.ok_or_else(|| unexpected("permute", &format!("an order of {rank} axes"), given))
}

fn tensor(json: &Json) -> Result<Data> {
    let keys = json.as_object().ok_or_else(|| unexpected("a tensor", "an object", json))?;
    if let Some(key) = keys.keys().find(|key| !TENSOR_KEYS.contains(&key.as_str())) {
        return Err(invalid(format!(
            "a tensor has no key {key:?}, only {}",
            TENSOR_KEYS.join(", ")
        )));
    }
    let (dtype, layout) = (dtype(required(json, "dtype")?)?, layout(json)?);
    let needed = if layout.is_empty() { 0 } else { layout.offset() + layout.span() };
    let bytes = match (field(json, "data"), field(json, "fill")) {
        (None, Some(fill)) => {
            repeated(dtype, element(dtype, fill).map_err(within("fill"))?, needed)?
        }
        (Some(_), None) => {
            let elements = each(json, "data", |value| element(dtype, value))?;
            let is_view = field(json, "strides").or(field(json, "offset")).is_some();
            if elements.len() < needed || (elements.len() > needed && !is_view) {
                let count = elements.len();
                return Err(invalid(format!(
                    "data has {count} values, and its shape needs {needed}"
                )));
            }
            let bytes = |bits: &u64| bits.to_le_bytes().into_iter().take(dtype.size());
            elements.iter().flat_map(bytes).collect()
        }
        _ => return Err(invalid("a tensor needs either \"data\" or \"fill\"")),
    };
    let layout = if layout.is_empty() { layout.at_origin() } else { layout };
    Ok(Data { dtype, layout, bytes })
}

fn input(json: &Json) -> Result<Input> {
    match (json, number(json)) {
        (Json::Null, _) => Ok(Input::Absent),
        (_, Some(scalar)) => Ok(Input::Scalar(scalar)),
        _ => tensor(json).map(Input::Tensor),
    }
}

fn target(json: &Json) -> Result<Target> {
    match (json, json.get("input")) {
        (Json::Null, _) => Ok(Target::Skip),
        (_, Some(input)) => size(input).map(Target::Input).map_err(within("input")),
        _ => tensor(json).map(Target::Tensor),
    }
}

/// Other keys are free for notes, but without a misspelt one of these the call would be another.
fn check_keys(json: &Json, def: &OpDef) -> Result<()> {
    let fields = def.params.map_or(&[][..], |params| params.fields);
    for key in json.as_object().into_iter().flat_map(Map::keys) {
        let word = folded(key);
        let is_parameter =
            fields.iter().any(|field| field.name == word) && !CASE_KEYS.contains(&key.as_str());
        let meant = CALL_KEYS.iter().find(|(words, _)| words.contains(&word.trim_end_matches('s')));
        let meant = meant.map(|(_, meant)| *meant).or(is_parameter.then_some("args"));
        if let Some(meant) = meant.filter(|meant| meant != key) {
            return Err(invalid(format!("a case has no key {key:?}: that belongs in \"{meant}\"")));
        }
    }
    Ok(())
}

/// The call that a line describes. A name with a dot is that of one of the backend's own operations.
pub(crate) fn case(json: &Json, backend: &Backend) -> Result<Case> {
    let given = required(json, "op")?;
    let op_name = given.as_str().map(folded).unwrap_or_default();
    let custom = op_name.contains('.').then(|| backend.custom_op(&op_name)).transpose()?;
    let op = Op::from_name(&op_name).or(custom.map(|_| Op::Custom));
    let op = op.ok_or_else(|| unexpected("op", "the name of an operation", given))?;
    let read = || {
        check_keys(json, custom.map_or(op.def(), CustomOp::def))?;
        let args = match field(json, "args") {
            None => Map::new(),
            Some(Json::Object(args)) => args.clone(),
            Some(other) => return Err(unexpected("args", "an object", other)),
        };
        let name = json["name"].as_str().unwrap_or_default().into();
        let (inputs, into) = (each(json, "inputs", input)?, each(json, "into", target)?);
        Ok(Case { name, op, custom, args, inputs, into })
    };
    read().map_err(within(&op_name))
}

/// What a line of a test says that its call should give.
pub(crate) fn expected(json: &Json) -> Result<Expected> {
    if json["error"] == true {
        return Ok(Expected::Error);
    }
    required(json, "outputs")?;
    let tolerance = |key| {
        let Some(given) = field(json, key) else { return Ok(0.0) };
        given.as_f64().ok_or_else(|| unexpected(key, "a number", given))
    };
    let output = |json: &Json| (!json.is_null()).then(|| tensor(json)).transpose();
    let (rtol, atol) = (tolerance("rtol")?, tolerance("atol")?);
    Ok(Expected::Outputs { outputs: each(json, "outputs", output)?, rtol, atol })
}
