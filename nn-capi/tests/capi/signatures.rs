//! Derives the typed part of nn.h, and its entries in libnn, from the table of operations.
//!
//! An operation's arguments are its backend if it has no input, its inputs, its parameters, and its
//! outputs. The structs in [`WITH_OPTIONS`] keep their optional parameters in a struct that can grow.

use nn_plugin_api::params::{FieldDef, Kind, ParamsDef, Value};
use nn_plugin_api::{Key, Op};

const WITH_OPTIONS: [&str; 9] = [
    "Random",
    "NllLoss",
    "NllLossBackward",
    "CrossEntropy",
    "BatchNorm",
    "Conv2d",
    "Pool2d",
    "Adam",
    "Attention",
];

/// The ABI minor of the first release. No later operand or parameter can join a signature.
const FIRST_RELEASE: u32 = 1;

/// An argument: its declaration in C with `@` for its name, its name, and its type in libnn.
pub type Argument = (&'static str, String, &'static str);

pub struct Function {
    pub name: String,
    op: Op,
    pub arguments: Vec<Argument>,
}

impl Function {
    pub fn declaration(&self) -> String {
        let options = self.op.def().params.map_or("", |def| def.name);
        let each =
            self.arguments.iter().map(|(c, name, _)| c.replace('@', name).replace('#', options));
        format!("NN_API NnResult {}({});", self.name, each.collect::<Vec<_>>().join(", "))
    }

    pub fn entry(&self) -> String {
        let each = self.arguments.iter().map(|(_, name, rust)| format!("{name}: {rust}"));
        format!("{} = {:?}({});", self.name, self.op, each.collect::<Vec<_>>().join(", "))
    }
}

pub fn is_option(def: &ParamsDef, field: &FieldDef) -> bool {
    WITH_OPTIONS.contains(&def.name) && !field.required && field.name != "dtype"
}

pub fn default(def: &ParamsDef, field: &FieldDef) -> Option<Value> {
    def.defaults().values().find(|&(name, _)| name == field.name).map(|(_, value)| value)
}

fn parameters(op: Op, into: bool, arguments: &mut Vec<Argument>) {
    let Some(def) = op.def().params else { return };
    for field in def.fields.iter().filter(|f| !is_option(def, f) && f.since <= FIRST_RELEASE) {
        let (c, rust) = match field.kind {
            _ if into && matches!(field.name, "shape" | "dtype") => continue,
            Kind::Int | Kind::Size => ("int64_t @", "i64"),
            Kind::Unsigned => ("uint64_t @", "u64"),
            Kind::Number if default(def, field).is_none() => ("double @", "Bound"),
            Kind::Real | Kind::Number => ("double @", "f64"),
            Kind::Bool => ("int32_t @", "Truth"),
            Kind::Choice(..) => ("int32_t @", "i32"),
            Kind::Pair => ("const int64_t @[2]", "Pair"),
            Kind::List => ("const int64_t *@", "List"),
            other => panic!("{other:?} has no C type"),
        };
        arguments.push((c, field.name.into(), rust));
        if field.kind == Kind::List {
            let count = if field.name == "shape" { "rank" } else { "axis_count" };
            arguments.push(("size_t @", count.into(), "Count"));
        }
    }
    if WITH_OPTIONS.contains(&def.name) {
        arguments.push(("const Nn#Options *@", "options".into(), "Options"));
    }
}

/// `scalar` is the input, if any, that this form takes as a number.
fn function(op: Op, into: bool, scalar: Option<usize>) -> Function {
    let def = op.def();
    let mut arguments: Vec<Argument> = Vec::new();
    if def.inputs.is_empty() && !into {
        arguments.push(("const NnBackend *@", "backend".into(), "Device"));
    }
    for (index, slot) in def.inputs.iter().enumerate().filter(|(_, s)| s.since <= FIRST_RELEASE) {
        let is_updated = def.outputs.iter().any(|output| output.updates == Some(index));
        let (c, rust) = match slot.variadic {
            true => ("const NnTensor *const *@", "Many"),
            _ if scalar == Some(index) => ("double @", "Immediate"),
            _ if is_updated => ("NnTensor *@", "In"),
            _ => ("const NnTensor *@", "In"),
        };
        arguments.push((c, slot.name.into(), rust));
        if slot.variadic {
            arguments.push(("size_t @", "count".into(), "Count"));
        }
    }
    parameters(op, into, &mut arguments);
    let outputs = def.outputs.iter().filter(|s| s.updates.is_none() && s.since <= FIRST_RELEASE);
    for slot in outputs.clone() {
        if into {
            let prefix =
                if outputs.clone().count() > 1 { format!("{}_", slot.name) } else { "".into() };
            arguments.push(("NnTensor *@", slot.name.into(), "Given"));
            arguments.push(("double @", prefix + "factor", "Factor"));
        } else {
            arguments.push(("NnTensor **@", slot.name.into(), "Made"));
        }
    }
    let stem = match scalar {
        Some(0) => format!("scalar_{op}"),
        Some(_) => format!("{op}_scalar"),
        None => op.to_string(),
    };
    Function { name: format!("nn_{stem}{}", if into { "_into" } else { "" }), op, arguments }
}

/// The forms of an operation. The two programs have functions of their own.
pub fn functions(op: Op) -> Vec<Function> {
    let scalars: &[Option<usize>] = match op {
        Op::Pointwise | Op::PointwiseReduce => &[],
        Op::Sub | Op::Div | Op::Pow => &[None, Some(1), Some(0)],
        _ if Op::BINARY.contains(&op) => &[None, Some(1)],
        _ => &[None],
    };
    let has_into =
        op.def().key != Key::View && op.def().outputs.iter().any(|s| s.updates.is_none());
    let forms = if has_into { &[false, true][..] } else { &[false] };
    scalars
        .iter()
        .flat_map(|&scalar| forms.iter().map(move |&into| function(op, into, scalar)))
        .collect()
}

/// The type of an option in C with `@` for its name, and its default.
fn option(def: &ParamsDef, field: &FieldDef) -> (&'static str, String) {
    match (field.kind, default(def, field)) {
        _ if field.name == "ignore_index" => ("int64_t @", "NN_NO_INDEX".into()),
        (Kind::Number, None) => ("double @", "NN_NONE".into()),
        (Kind::Real, Some(value)) => ("double @", value.to_string()),
        (Kind::Size, Some(value)) => ("int64_t @", value.to_string()),
        (Kind::Unsigned, Some(value)) => ("uint64_t @", value.to_string()),
        (Kind::Bool, Some(Value::Bool(truth))) => ("int64_t @", u8::from(truth).to_string()),
        (Kind::Pair, Some(Value::List(pair))) => {
            ("int64_t @[2]", format!("{{{}, {}}}", pair[0], pair[1]))
        }
        (Kind::Choice(prefix, _), Some(Value::Text(name))) => {
            ("int64_t @", format!("NN_{prefix}_{}", name.to_uppercase()))
        }
        other => panic!("{other:?} has no C type"),
    }
}

/// The struct of an operation's options, and the macro of their defaults.
pub struct Options {
    pub name: String,
    /// The declaration and the meaning of each field after the size.
    pub fields: Vec<(String, &'static str)>,
    pub macro_name: String,
    pub defaults: String,
}

pub fn options(op: Op) -> Option<Options> {
    let def = op.def().params.filter(|def| WITH_OPTIONS.contains(&def.name))?;
    let name = format!("Nn{}Options", def.name);
    let (mut fields, mut values) = (Vec::new(), String::new());
    for field in def.fields.iter().filter(|field| is_option(def, field)) {
        let (c, value) = option(def, field);
        fields.push((c.replace('@', field.name), field.doc));
        values += &format!(", {value}");
    }
    let defaults = format!("{{sizeof({name}){values}}}");
    Some(Options { name, fields, macro_name: defaults_macro(def), defaults })
}

pub fn defaults_macro(def: &ParamsDef) -> String {
    let parted = |c: char| c.is_uppercase().then_some('_').into_iter().chain([c]);
    format!("NN{}_DEFAULTS", def.name.chars().flat_map(parted).collect::<String>().to_uppercase())
}
