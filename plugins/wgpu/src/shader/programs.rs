//! Users' programs, translated from the host's instructions into WGSL.

use super::values::{apply, cast, constant, field, suffix};
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Op};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;

/// How many translations are kept.
const MOST_PROGRAMS: usize = 256;

/// The translations of recent programs, by their id.
#[derive(Default)]
pub struct Programs(RefCell<FxHashMap<u64, Arc<Translation>>>);

pub struct Translation {
    pub program: Program,
    /// The body. It sets `y0` and so on, or in a reduction the fields of `a`.
    pub body: String,
    pub combine: String,
    pub finish: String,
}

impl Programs {
    pub fn get(&self, call: &Call) -> Result<Arc<Translation>> {
        let id = call.program_id().ok_or_else(|| Error::internal("the call has no program"))?;
        let mut known = self.0.borrow_mut();
        if let Some(translation) = known.get(&id) {
            return Ok(translation.clone());
        }
        if known.len() >= MOST_PROGRAMS {
            known.clear();
        }
        let translation = Arc::new(Translation::new(call.program()?, call.op())?);
        Ok(known.entry(id).or_insert(translation).clone())
    }
}

impl Translation {
    fn new(program: Program, op: Op) -> Result<Self> {
        let tensor = |index: usize, _| format!("x{index}");
        let (mut combine, mut finish) = (String::new(), String::new());
        let body = if op == Op::Pointwise {
            translate(&program.body, tensor, |index, _, value| format!("y{index} = {value};"))?
        } else {
            let count = program.body.results.len();
            let store = |index, dtype, value: &str| {
                format!("a.v{index} = {};", cast(dtype, field(dtype), value, false))
            };
            let load = |index: usize, dtype| {
                let value = format!("{}.v{}", ["a", "b"][index / count], index % count);
                cast(field(dtype), dtype, &value, false)
            };
            combine = translate(&program.combine, load, store)?;
            let init = translate(&program.init, tensor, store)?;
            finish = format!("let b = a; {{ {init} }} if p.any != 0u {{ a = combine(a, b); }}");
            for (index, dtype) in result_dtypes(&program.body).enumerate() {
                let value = load(index, dtype);
                finish += &match dtype.widened() {
                    DType::F32 => format!("y{index} = p.alpha{index} * {value};"),
                    DType::F64 => return Err(no_doubles()),
                    _ => format!("y{index} = {value};"),
                };
            }
            translate(&program.body, tensor, store)?
        };
        Ok(Self { program, body, combine, finish })
    }

    /// The most turns of loops for one item. An integer power or a long division takes one a bit.
    pub fn turns(&self) -> usize {
        let steps = self.program.body.instructions.iter().chain(&self.program.combine.instructions);
        let turns = steps.map(|step| match (step.dtype, step.code, step.op()) {
            (_, Code::Fmod, _) => 33,
            (DType::F32, ..) => 0,
            (_, _, Some(Op::Pow)) | (DType::I64, Code::Rem, _) | (DType::I64, _, Some(Op::Div)) => {
                65
            }
            _ => 0,
        });
        turns.sum()
    }

    /// Whether each result is one commutative operation of its own accumulator and item.
    pub fn commutes(&self) -> bool {
        let Block { instructions, results, .. } = &self.program.combine;
        results.iter().enumerate().all(|(index, &result)| {
            let step = &instructions[result as usize];
            let reads = |input: usize| {
                let mut arguments = step.args().iter().map(|&a| &instructions[a as usize]);
                arguments.any(|a| a.code == Code::Input && a.immediate == input as u64)
            };
            matches!(step.op(), Some(Op::Add | Op::Mul | Op::Minimum | Op::Maximum))
                && reads(index)
                && reads(results.len() + index)
        })
    }
}

fn no_doubles() -> Error {
    Error::unsupported("the GPU backends do not compute in f64")
}

pub fn result_dtypes(block: &Block) -> impl Iterator<Item = DType> {
    block.results.iter().map(|&result| block.instructions[result as usize].dtype)
}

/// A block as statements. `input` names an input, and `result` is the statement that takes a result.
fn translate(
    block: &Block,
    input: impl Fn(usize, DType) -> String,
    result: impl Fn(usize, DType, &str) -> String,
) -> Result<String> {
    let mut text = String::new();
    for (number, step) in block.instructions.iter().enumerate() {
        let value = match step.code {
            Code::Input => input(step.immediate as usize, step.dtype),
            _ => expression(block, step)?,
        };
        text += &format!("let t{number} = {value};\n");
    }
    for (index, (value, dtype)) in block.results.iter().zip(result_dtypes(block)).enumerate() {
        text += &result(index, dtype, &format!("t{value}"));
    }
    Ok(text)
}

fn expression(block: &Block, step: &Instruction) -> Result<String> {
    let Instruction { code, dtype, immediate, .. } = *step;
    let names: Vec<String> = step.args().iter().map(|value| format!("t{value}")).collect();
    let from = step.args().first().map_or(dtype, |&value| block.instructions[value as usize].dtype);
    let bitwise = |of_bools, of_integers| {
        format!(
            "{} {} {}",
            names[0],
            if dtype == DType::Bool { of_bools } else { of_integers },
            names[1]
        )
    };
    Ok(match (code, step.op()) {
        (Code::Weight, _) => format!("w{immediate}_get(0u)"),
        (Code::Constant, _) => constant(dtype, immediate),
        (Code::Index, _) => "vec2(index, 0u)".into(),
        (Code::Coordinate, _) => format!("vec2(coordinate{immediate}, 0u)"),
        (Code::ReduceItem, _) => "vec2(reduce_item, 0u)".into(),
        (Code::Cast, _) => cast(from, dtype, &names[0], true),
        (Code::Select, _) => format!("select({}, {}, {})", names[2], names[1], names[0]),
        _ if from == DType::F64 => return Err(no_doubles()),
        (_, Some(op)) => apply(op, from, &names.join(", ")),
        (Code::Fma, _) => format!("fma({})", names.join(", ")),
        (Code::Rem | Code::Fmod | Code::Shl | Code::Shr, _) => {
            format!("{code}_{}({})", suffix(from), names.join(", "))
        }
        (Code::And, _) => bitwise("&", "&"),
        (Code::Or, _) => bitwise("|", "|"),
        (Code::Xor, _) => bitwise("!=", "^"),
        _ => return Err(Error::unsupported(format!("the instruction {code}"))),
    })
}
