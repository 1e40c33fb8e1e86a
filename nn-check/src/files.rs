//! Case files: one JSON object a line.

use crate::case::Input;
use crate::print::{Ascii, Results};
use crate::report::{Report, Row};
use crate::{invalid, is_held_to_more, parse};
use nn_host::{Backend, DType, Options, Registry, Result};
use serde_json::Value as Json;

/// The file that binds only plugins which state ABI 1.2 or later.
const DEMANDING_FILE: (&str, &str) = ("faults.jsonl", include_str!("../cases/faults.jsonl"));

/// The bundled case files that bind every plugin, each with its name.
pub const CASE_FILES: &[(&str, &str)] = &[
    ("operations.jsonl", include_str!("../cases/operations.jsonl")),
    ("edges.jsonl", include_str!("../cases/edges.jsonl")),
    ("attention.jsonl", include_str!("../cases/attention.jsonl")),
    ("pointwise.jsonl", include_str!("../cases/pointwise.jsonl")),
    ("models.jsonl", include_str!("../cases/models.jsonl")),
    ("pitfalls.jsonl", include_str!("../cases/pitfalls.jsonl")),
];

/// Runs one line, and gives the line that answers it: `{name, outputs}` or `{name, error}`.
/// Expected values are ignored. `number` is the line's number, for a case with no name.
///
/// ```
/// let line = r#"{"name":"a","op":"neg","inputs":[{"dtype":"i32","shape":[2],"data":[1,-2]}]}"#;
/// assert_eq!(
///     nn_check::eval_line(&nn_check::reference()?, line, 1),
///     r#"{"name":"a","outputs":[{"dtype":"i32","shape":[2],"data":[-1,2]}]}"#,
/// );
/// # Ok::<(), nn_host::Error>(())
/// ```
pub fn eval_line(backend: &Backend, line: &str, number: usize) -> String {
    let json = parse::object(line);
    let given = json.as_ref().ok().map(|json| json["name"].clone()).filter(|name| !name.is_null());
    let name = Ascii(given.unwrap_or_else(|| format!("line {number}").into()));
    match json.and_then(|json| parse::case(&json, backend)?.run(backend)) {
        Ok(outputs) => format!("{{\"name\":{name},\"outputs\":{}}}", Results(&outputs)),
        Err(error) => format!("{{\"name\":{name},\"error\":{}}}", Ascii(error.to_string().into())),
    }
}

/// Runs one line that has expected values, and compares the results with them.
///
/// # Errors
/// How the results differ, or why the line is no test case.
pub fn check_line(backend: &Backend, line: &str) -> Result<()> {
    let json = parse::object(line)?;
    let result = parse::case(&json, backend)?.run(backend);
    parse::expected(&json)?.judge(&result).map_err(invalid)
}

/// Whether a complete backend of this one's ABI minor needs no fallback for a case: its floats are all
/// f32, its other tensors are only indices and masks, and nothing in it is newer.
fn needs_no_fallback(json: &Json, backend: &Backend) -> bool {
    let Ok(case) = parse::case(json, backend) else { return false };
    let dtypes: Vec<_> = case.inputs.iter().filter_map(Input::data).map(|x| x.dtype).collect();
    let is_plain = |dtype| matches!(dtype, &DType::F32 | &DType::I32 | &DType::I64 | &DType::Bool);
    case.since() <= backend.abi_minor()
        && case.args.get("dtype").is_none_or(|dtype| dtype == "f32")
        && dtypes.iter().all(is_plain)
        && (dtypes.is_empty() || dtypes.contains(&DType::F32))
}

/// Runs the [bundled case files](CASE_FILES) on the backend that `request` names. The f32 cases
/// run in strict mode, unless they are newer than the plugin's ABI minor. The others may fall back
/// on the registry's other backends, or on `reference`. A plugin that states ABI 1.2 or later also
/// gets `faults.jsonl`.
///
/// # Errors
/// The backend does not open.
pub fn run_cases(registry: &Registry, request: &str, options: &Options) -> Result<Report> {
    let registry = registry.clone().with_plugin::<crate::Reference>();
    let open = |strict: bool| registry.open_with(request, &options.clone().strict(strict));
    let (strict, lenient) = (open(true)?, open(false)?);
    let mut report = Report::default();
    let demanding = is_held_to_more(&strict).then_some(&DEMANDING_FILE);
    for (file, text) in CASE_FILES.iter().chain(demanding) {
        let mut row = Row::new(file, None);
        for line in text.lines() {
            let json = parse::object(line)?;
            let is_strict = needs_no_fallback(&json, &strict);
            match check_line(if is_strict { &strict } else { &lenient }, line) {
                Ok(()) => row.passed += 1,
                Err(error) => {
                    row.fail(json["name"].as_str().unwrap_or(file), error, Some(line.into()));
                }
            }
        }
        report.rows.push(row);
    }
    Ok(report)
}
