//! Turns the case files into C, which calls each operation in both typed forms and by name.

use crate::signatures::{Function, default, defaults_macro, functions, is_option};
use crate::{Tree, here};
use nn_plugin_api::Op;
use nn_plugin_api::params::{FieldDef, Kind, Value};
use nn_test_support::{command, root, succeed};
use serde_json::Value as Json;
use std::collections::BTreeMap;

const CASES_PER_OPERATION: usize = 6;

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Json) -> String {
    match value {
        Json::String(special) => special.replace("inf", "INFINITY").replace("nan", "NAN"),
        Json::Bool(truth) => u8::from(*truth).to_string(),
        _ => value.to_string(),
    }
}

/// An array and its count.
fn list(kind: &str, values: &[Json]) -> String {
    let values: Vec<_> = values.iter().map(number).collect();
    if values.is_empty() {
        "NULL, 0".into()
    } else {
        format!("LIST({kind}, {})", values.join(", "))
    }
}

/// Declares a tensor, or a null pointer for an absent one.
fn tensor(name: &str, tensor: &Json) -> String {
    let Some(dtype) = tensor["dtype"].as_str() else {
        return format!("NnTensor *{name} = NULL;\n");
    };
    let [shape, strides, axes] =
        ["shape", "strides", "permute"].map(|key| list("int64_t", items(&tensor[key])));
    let data = items(&tensor["data"]);
    let stored =
        if tensor["strides"].is_null() { shape.clone() } else { format!("INTS({})", data.len()) };
    let (dtype, data) = (dtype.to_uppercase(), list("double", data));
    let mut c = format!("NnTensor *{name} = make(backend, NN_DTYPE_{dtype}, {stored}, {data});\n");
    if let Some(offset) = tensor["offset"].as_u64() {
        c += &format!("OK(nn_as_strided({name}, FIRST({shape}), {strides}, {offset}, &{name}));\n");
    }
    if !tensor["permute"].is_null() {
        c += &format!("OK(nn_permute({name}, {axes}, &{name}));\n");
    }
    c
}

/// A parameter's value in C. A list is two arguments.
fn parameter(op: Op, field: &FieldDef, case: &Json) -> String {
    let value = match (&case["args"][field.name], default(op.def().params.unwrap(), field)) {
        (Json::Null, None) => return "NN_NONE".into(),
        (Json::Null, Some(Value::Text(name))) => name.into(),
        (Json::Null, Some(value)) => serde_json::from_str(&value.to_string()).unwrap(),
        (given, _) => given.clone(),
    };
    match field.kind {
        Kind::Choice(prefix, _) => {
            format!("NN_{prefix}_{}", value.as_str().unwrap().to_uppercase())
        }
        Kind::List => list("int64_t", items(&value)),
        Kind::Pair => format!("FIRST({})", list("int64_t", items(&value))),
        Kind::Unsigned => format!("{value}u"),
        _ => number(&value),
    }
}

/// Calls a typed function, which leaves its results in `got`.
fn typed(op: Op, function: &Function, case: &Json) -> String {
    let fields = op.def().params.map_or(&[][..], |def| def.fields);
    let (mut c, mut arguments) = (String::new(), Vec::new());
    let (mut input, mut output) = (0.., 0..);
    for (_, name, kind) in &function.arguments {
        arguments.push(match *kind {
            "Count" => continue,
            "Device" => "backend".into(),
            "In" => format!("x{}", input.next().unwrap()),
            "Many" => format!("inputs, {}", items(&case["inputs"]).len()),
            "Made" | "Given" => match output.next().unwrap() {
                n if n >= items(&case["outputs"]).len() => "NULL".into(),
                n if *kind == "Made" => format!("&got[{n}]"),
                n => {
                    c += &format!("OK(nn_ones_like(want{n}, &got[{n}]));\n");
                    format!("got[{n}]")
                }
            },
            "Factor" => "0".into(),
            "Options" => {
                let def = op.def().params.unwrap();
                c += &format!("Nn{}Options options = {};\n", def.name, defaults_macro(def));
                for field in
                    fields.iter().filter(|f| is_option(def, f) && !case["args"][f.name].is_null())
                {
                    let (name, value) = (field.name, parameter(op, field, case));
                    c += &match field.kind {
                        Kind::Pair => format!("memcpy(options.{name}, {value}, 16);\n"),
                        _ => format!("options.{name} = {value};\n"),
                    };
                }
                "&options".into()
            }
            _ => parameter(op, fields.iter().find(|field| field.name == name).unwrap(), case),
        });
    }
    c + &format!("OK({}({}));\n", function.name, arguments.join(", "))
}

fn by_name(op: Op, case: &Json) -> String {
    let param = |(name, value): (&String, &Json)| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        Json::from(format!("{name}={text}")).to_string() + ", "
    };
    let args = case["args"].as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
    let (count, params) = (args.clone().count(), args.map(param).collect::<String>());
    let is_new = |&n: &usize| op.def().output(n).unwrap().updates.is_none();
    let (inputs, outputs) =
        (items(&case["inputs"]).len(), (0..items(&case["outputs"]).len()).filter(is_new).count());
    format!(
        "OK(nn_call(backend, \"{op}\", inputs, {inputs}, (const char *[]){{{params}NULL}}, {count}, got, {outputs}));\n"
    )
}

/// A block for each way of making the call. Each has fresh inputs, since a call may update them.
fn blocks(op: Op, case: &Json) -> String {
    let inputs = 0..items(&case["inputs"]).len().max(op.def().inputs.len());
    let mut start: String =
        inputs.clone().map(|n| tensor(&format!("x{n}"), &case["inputs"][n])).collect();
    start += &format!(
        "const NnTensor *inputs[] = {{{}NULL}};\n",
        inputs.map(|n| format!("x{n}, ")).collect::<String>()
    );
    let mut end = String::new();
    for (n, want) in items(&case["outputs"]).iter().enumerate() {
        start += &tensor(&format!("want{n}"), want);
        let got = op
            .def()
            .output(n)
            .unwrap()
            .updates
            .map_or(format!("got[{n}]"), |input| format!("x{input}"));
        end += &format!("CHECK(matches({got}, want{n}, {}, {}));\n", case["rtol"], case["atol"]);
    }
    let forms = functions(op).into_iter().filter(|function| !function.name.contains("scalar"));
    let calls = forms.map(|function| typed(op, &function, case)).chain([by_name(op, case)]);
    let name = &case["name"];
    calls.map(|call| format!("{{ fputs({name} \"\\n\", stderr); NnTensor *got[5] = {{0}};\n{start}{call}{end}}}\n")).collect()
}

/// Whether C can make its tensors from doubles, and it needs nothing that other tests cover.
fn is_plain(case: &Json) -> bool {
    let is_exact =
        |value: &Json| value.is_f64() || value.as_f64().is_none_or(|whole| whole.abs() < 9e15);
    let mut tensors = items(&case["inputs"]).iter().chain(items(&case["outputs"]));
    case["into"].is_null()
        && !items(&case["outputs"]).is_empty()
        && tensors
            .all(|tensor| tensor["fill"].is_null() && items(&tensor["data"]).iter().all(is_exact))
}

#[test]
fn every_operation_gives_its_cases_results_in_every_form() {
    let Some(tree) = Tree::new(&[]) else { return };
    let mut by_operation: BTreeMap<Op, Vec<String>> = BTreeMap::new();
    for file in ["operations", "attention", "pointwise", "models", "edges"] {
        let text =
            std::fs::read_to_string(root().join(format!("nn-check/cases/{file}.jsonl"))).unwrap();
        for case in text.lines().map(|line| serde_json::from_str(line).unwrap()).filter(is_plain) {
            let op = Op::from_name(case["op"].as_str().unwrap()).unwrap();
            let chosen = by_operation.entry(op).or_default();
            if chosen.len() < CASES_PER_OPERATION {
                chosen.push(blocks(op, &case));
            }
        }
    }
    assert!(by_operation.keys().eq(Op::ALL), "an operation has no case");

    let mut c = format!("#include {:?}\nstatic NnBackend *backend;\n", here("c/check.h"));
    c += "#define FIRST(list) FIRST_OF(list)\n#define FIRST_OF(...) ((struct { int64_t *a; size_t n; }){__VA_ARGS__}).a\n";
    let mut main = String::new();
    for (op, chosen) in by_operation {
        c += &format!("static void test_{op}(void) {{\n{}}}\n", chosen.concat());
        main += &format!("kept_count = 0; test_{op}();\n");
    }
    c += &format!(
        "int main(void) {{ OK(nn_open(\"cpu\", &backend));\n{main}return finish(backend); }}\n"
    );
    std::fs::write(tree.path("cases.c"), c).unwrap();
    let program = tree.host(&tree.path("cases.c"), &["-Wno-unused-variable"]);
    assert_eq!(succeed(command(program).env("NN_STRICT", "1")), "passed\n");
}
