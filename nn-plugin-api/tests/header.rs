//! `include/nn_plugin.h` is generated: its structs by cbindgen from `abi.rs`, and its numbers and
//! parameter structs from the table of operations. `NN_BLESS=1` rewrites it.

use nn_plugin_api::abi::names;
use nn_plugin_api::params::{Kind, ParamsDef};
use nn_plugin_api::program::Code;
use nn_plugin_api::{Choice, DeviceKind, Key, Op, ParamKind, Slot};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

fn header_path() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../include/nn_plugin.h")
}

/// A C comment of at most 100 columns. A blank line in `text` parts paragraphs.
fn comment(text: &str, indent: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for paragraph in text.replace('`', "").split("\n\n") {
        lines.push(String::new());
        for word in paragraph.split_whitespace() {
            match lines.last_mut() {
                Some(line) if indent.len() + line.len() + word.len() < 97 => {
                    *line += &format!(" {word}")
                }
                _ => lines.push(format!(" {word}")),
            }
        }
    }
    lines.iter().map(|line| format!("{indent}//{line}\n")).collect()
}

fn since(minor: u32) -> String {
    if minor == 0 { String::new() } else { format!(" Since ABI 1.{minor}.") }
}

fn constants(out: &mut String, prefix: &str, choices: &[Choice]) {
    for choice in choices {
        *out += &comment(&format!("{}{}", choice.doc, since(choice.since)), "");
        writeln!(out, "#define NN_{prefix}_{} {}", choice.name.to_uppercase(), choice.code)
            .unwrap();
    }
    *out += "\n";
}

fn params_struct(out: &mut String, def: &ParamsDef) {
    writeln!(out, "typedef struct Nn{}Params {{\n  size_t struct_size;", def.name).unwrap();
    for field in def.fields {
        let mut doc = format!("{}{}", field.doc, since(field.since));
        let (c_type, suffix) = match field.kind {
            Kind::Int | Kind::Size | Kind::Bool => ("int64_t", ""),
            Kind::Unsigned => ("uint64_t", ""),
            Kind::Real => ("double", ""),
            Kind::Pair => ("int64_t", "[2]"),
            Kind::List => ("NnList", ""),
            Kind::Number => ("NnNumber", ""),
            Kind::Choice(prefix, _) => {
                write!(doc, " An NN_{prefix}_ value.").unwrap();
                ("int64_t", "")
            }
            other => panic!("{other:?} has no C type"),
        };
        writeln!(out, "{}  {c_type} {}{suffix};", comment(&doc, "  "), field.name).unwrap();
    }
    writeln!(out, "}} Nn{}Params;\n", def.name).unwrap();
}

fn slot_list(slots: &[Slot]) -> String {
    let mark = |s: &Slot| {
        if s.variadic {
            "..."
        } else if s.optional {
            "?"
        } else {
            ""
        }
    };
    slots.iter().map(|s| format!("{}{}", s.name, mark(s))).collect::<Vec<_>>().join(", ")
}

fn operation(out: &mut String, op: Op, choice: &Choice) {
    let def = op.def();
    let key = match def.key {
        Key::Input(index) => def.inputs[index].name,
        _ => def.outputs[0].name,
    };
    let params = def.params.map(|p| format!(" with Nn{}Params", p.name)).unwrap_or_default();
    let (inputs, outputs) = (slot_list(def.inputs), slot_list(def.outputs));
    let text = format!("({inputs}) -> {outputs}{params}, by {key}.\n\n{}", choice.doc);
    *out += &comment(&(text + &since(choice.since)), "");
    writeln!(out, "#define NN_OP_{} {}\n", op.name().to_uppercase(), op.code()).unwrap();
}

fn parameter_structs() -> Vec<&'static ParamsDef> {
    let mut defs: Vec<&ParamsDef> = Vec::new();
    for def in Op::kernels().filter_map(|op| op.def().params) {
        if defs.iter().all(|known| known.name != def.name) {
            defs.push(def);
        }
    }
    defs
}

fn structs() -> String {
    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        no_includes: true,
        usize_is_size_t: true,
        documentation_style: cbindgen::DocumentationStyle::C99,
        ..Default::default()
    };
    config.export.rename.insert("Void".into(), "void".into());
    config.export.exclude = vec!["Void".into()];
    config.export.include = [
        "NnHost",
        "NnPlugin",
        "NnCounters",
        "NnTrim",
        "NnTimestamps",
        "NnPack",
        "NnCustomOps",
        "NnCustomHeader",
        "NnGraphs",
    ]
    .map(String::from)
    .into();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/abi.rs");
    let mut text = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(source)
        .generate()
        .unwrap()
        .write(&mut text);
    String::from_utf8(text).unwrap().replace('`', "")
}

fn generate() -> String {
    let mut enums = String::new();
    let mut seen = Vec::new();
    for field in parameter_structs().iter().flat_map(|def| def.fields) {
        if let Kind::Choice(prefix, choices) = field.kind
            && !seen.contains(&prefix)
        {
            seen.push(prefix);
            constants(&mut enums, prefix, choices);
        }
    }
    constants(&mut enums, "DEVICE", DeviceKind::CHOICES);
    let mut codes = comment(
        "What an instruction does. Arithmetic happens only in i32, i64, f32 and f64; values of \
         other dtypes are only read, cast, selected and, for bool, combined bitwise.",
        "",
    ) + "\n";
    constants(&mut codes, "CODE", Code::CHOICES);

    let mut extensions = String::new();
    for (name, text) in [
        ("COUNTERS", names::COUNTERS),
        ("TRIM", names::TRIM),
        ("TIMESTAMPS", names::TIMESTAMPS),
        ("PACK", names::PACK),
        ("CUSTOM", names::CUSTOM),
        ("GRAPH", names::GRAPH),
    ] {
        writeln!(extensions, "#define NN_EXTENSION_{name} {text:?}").unwrap();
    }
    let mut operations = String::new();
    for (&op, choice) in Op::ALL.iter().zip(Op::CHOICES).filter(|(op, _)| op.def().key != Key::View)
    {
        operation(&mut operations, op, choice);
    }
    let mut params = String::new();
    parameter_structs().iter().for_each(|def| params_struct(&mut params, def));

    let mut custom = format!("#define NN_OP_CUSTOM {}\n\n", Op::Custom.code());
    constants(&mut custom, "PARAM", ParamKind::CHOICES);

    let parts = [
        ("@STRUCTS@", structs()),
        ("@EXTENSIONS@", extensions),
        ("@ENUMS@", enums),
        ("@OPERATIONS@", operations),
        ("@PARAMS@", params),
        ("@CODES@", codes),
        ("@CUSTOM@", custom),
    ];
    let template = include_str!("nn_plugin.h.in").to_owned();
    parts.iter().fold(template, |text, (mark, part)| text.replace(mark, part.trim()))
}

#[test]
fn header_is_in_step_with_the_rust_types() {
    let generated = generate();
    if std::env::var_os("NN_BLESS").is_some() {
        std::fs::write(header_path(), &generated).unwrap();
    }
    let stored = std::fs::read_to_string(header_path()).unwrap();
    assert!(
        stored == generated,
        "include/nn_plugin.h is out of date: run this test with NN_BLESS=1"
    );
}

/// cbindgen cannot see the parameter structs, so a C compiler checks where their fields are.
#[test]
fn c_and_cpp_lay_parameters_out_as_rust_packs_them() {
    let mut source = generate();
    for def in parameter_structs() {
        let (name, mut at) = (def.name, 8);
        for field in def.fields {
            let place = format!("offsetof(Nn{name}Params, {})", field.name);
            writeln!(source, "typedef char {name}_{at}[{place} == {at} ? 1 : -1];").unwrap();
            at += 8 * field.kind.words();
        }
        let size = def.defaults().words()[0];
        writeln!(source, "typedef char {name}[sizeof(Nn{name}Params) == {size} ? 1 : -1];")
            .unwrap();
    }
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("parameters.c");
    std::fs::write(&file, source).unwrap();
    for (compiler, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++17"])] {
        let strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-c", "-o", "/dev/null"];
        let mut command = Command::new(compiler);
        let run = command.args(language).args(strict).arg("-Wno-unused-function").arg(&file);
        let output = run.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
