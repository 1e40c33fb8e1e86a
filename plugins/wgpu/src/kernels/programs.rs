//! Users' programs, translated from the host's instructions into one kernel.

use super::axes;
use super::copies::copy;
use super::elementwise::apply;
use super::reduce::field;
use crate::plan::{Fold, Operands, Place, Plan, Tensor, Walk};
use crate::shader::{Name, cast, constant, suffix};
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Layout, Op, operands, params};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;

/// How many translations are kept.
const MOST_PROGRAMS: usize = 256;

/// The translations of recent programs, by their id.
#[derive(Default)]
pub struct Programs(RefCell<FxHashMap<u64, Arc<Translation>>>);

struct Translation {
    program: Program,
    /// The body. It sets `y0` and so on, or in a reduction the fields of `a`.
    body: String,
    combine: String,
    finish: String,
}

impl Programs {
    fn get(&self, call: &Call) -> Result<Arc<Translation>> {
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
    fn turns(&self) -> usize {
        let steps = self.program.body.instructions.iter().chain(&self.program.combine.instructions);
        let turns = steps.map(|step| match (step.dtype, step.code, step.op()) {
            (DType::F32, ..) => 0,
            (_, _, Some(Op::Pow)) | (DType::I64, Code::Rem, _) | (DType::I64, _, Some(Op::Div)) => {
                65
            }
            _ => 0,
        });
        turns.sum()
    }

    /// Whether each result is one commutative operation of its own accumulator and item.
    fn commutes(&self) -> bool {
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

fn result_dtypes(block: &Block) -> impl Iterator<Item = DType> {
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
        (Code::Rem | Code::Shl | Code::Shr, _) => {
            format!("{code}_{}({})", suffix(from), names.join(", "))
        }
        (Code::And, _) => bitwise("&", "&"),
        (Code::Or, _) => bitwise("|", "|"),
        (Code::Xor, _) => bitwise("!=", "^"),
        _ => return Err(Error::unsupported(format!("the instruction {code}"))),
    })
}

/// A program's walk, and the outputs that must be copied out of scratch memory after it.
struct Bound {
    walk: Walk,
    staged: Vec<[Tensor; 2]>,
}

impl Bound {
    fn new(
        plan: &mut Plan,
        call: &Call,
        translation: &Translation,
        shape: &[usize],
    ) -> Result<Self> {
        let Translation { program, body, .. } = translation;
        let mut walk = Walk::new(call.op().name(), shape)?;
        for index in 0..program.weight_count {
            let weight = call.source(program.tensor_count + index)?;
            walk.launch.table(Name::new("w", index), &weight, plan.limits)?;
        }
        for step in &program.body.instructions {
            let axis = step.immediate as usize;
            match step.code {
                Code::Index if !walk.has("index".into()) => {
                    walk.read("index", Tensor::numbering(shape, |_| true)?)?;
                }
                Code::Coordinate if !walk.has(Name::new("coordinate", axis)) => {
                    walk.read(
                        Name::new("coordinate", axis),
                        Tensor::numbering(shape, |a| a == axis)?,
                    )?;
                }
                _ => {}
            }
        }

        let mut outputs = Vec::new();
        for (index, dtype) in result_dtypes(&program.body).enumerate() {
            let unwanted = Tensor { dtype, ..Tensor::nowhere() };
            outputs.push(call.maybe_target(index).unwrap_or(unwanted));
        }
        let used = (0..program.tensor_count).filter(|&index| Name::new("x", index).is_in(body));
        let numbers: Vec<usize> = used.collect();
        let mut inputs =
            numbers.iter().map(|&index| call.source(index)).collect::<Result<Vec<_>>>()?;
        let values: Vec<DType> = outputs.iter().map(|output| output.dtype).collect();
        let staged = stage(plan, &mut inputs, &mut outputs)?;
        walk.may_vectorize = staged.is_none();
        for (index, (output, value)) in outputs.into_iter().zip(values).enumerate() {
            walk.write_from(Name::new("y", index), output, value)?;
        }
        for (index, input) in numbers.into_iter().zip(inputs) {
            walk.read(Name::new("x", index), input)?;
        }
        Ok(Self { walk, staged: staged.unwrap_or_default() })
    }
}

/// Where there are more operands than bindings, moves the last inputs into one scratch buffer and
/// the last outputs into another. It then gives each of those outputs after its stand-in.
fn stage(
    plan: &mut Plan,
    inputs: &mut [Tensor],
    outputs: &mut [Tensor],
) -> Result<Option<Vec<[Tensor; 2]>>> {
    let bound = |tensor: &Tensor| tensor.in_memory() && !tensor.layout.is_empty();
    let mut places: Vec<Place> = Vec::new();
    for tensor in outputs.iter().chain(&*inputs).filter(|tensor| bound(tensor)) {
        if !places.contains(&tensor.place) {
            places.push(tensor.place);
        }
    }
    if places.len() <= plan.limits.bindings {
        return Ok(None);
    }
    let direct = &places[..plan.limits.bindings - 2];
    let surplus = |tensor: &&mut Tensor| bound(tensor) && !direct.contains(&tensor.place);
    let dense = |t: &Tensor| Layout::contiguous(t.shape()).unwrap_or(t.layout);

    let inputs: Vec<&mut Tensor> = inputs.iter_mut().filter(surplus).collect();
    let distinct = inputs.iter().map(|x| x.first(|axis| x.layout.strides()[axis] == 0));
    let distinct = distinct.collect::<Result<Vec<_>>>()?;
    let copies = plan.temporaries(distinct.iter().map(|x| (x.dtype, dense(x))))?;
    for ((input, from), to) in inputs.into_iter().zip(distinct).zip(copies) {
        copy(plan, from, to)?;
        *input = to.broadcast(input.shape())?;
    }
    // Whole words, since smaller elements would need an atomic binding of their own.
    let outputs: Vec<&mut Tensor> = outputs.iter_mut().filter(surplus).collect();
    let stand_ins = plan.temporaries(outputs.iter().map(|y| (field(y.dtype), dense(y))))?;
    let pairs = outputs.into_iter().zip(stand_ins);
    Ok(Some(pairs.map(|(y, stand_in)| [stand_in, std::mem::replace(y, stand_in)]).collect()))
}

pub fn pointwise(plan: &mut Plan, call: &Call) -> Result<()> {
    let translation = plan.programs.get(call)?;
    let Some(y) = (0..call.output_count()).find_map(|index| call.maybe_target(index)) else {
        return Ok(());
    };
    let Bound { walk, staged } = Bound::new(plan, call, &translation, y.shape())?;
    walk.map(plan, translation.body.clone())?;
    staged.into_iter().try_for_each(|[from, to]| copy(plan, from, to))
}

pub fn pointwise_reduce(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::pointwise_reduce::X;
    let translation = plan.programs.get(call)?;
    let Translation { program, body, combine, finish } = &*translation;
    let x = call.source(X)?;
    let axes = axes(&call.params::<params::Reduce>()?.axes);
    let Bound { mut walk, staged } = Bound::new(plan, call, &translation, x.shape())?;
    if Name::from("reduce_item").is_in(body) {
        walk.read("reduce_item", Tensor::numbering(x.shape(), |axis| axes.contains(&axis))?)?;
    }
    walk.word("any", (!x.layout.is_empty()).into());
    let fields: Vec<DType> = result_dtypes(&program.body).map(field).collect();
    for index in 0..fields.len() {
        let alpha = call.input(program.tensor_count + program.weight_count + index)?.scalar();
        walk.launch.float(Name::new("alpha", index), alpha.map_or(1.0, |alpha| alpha.to_f64()));
    }
    let fold = Fold::new(&fields, body.clone(), combine.clone()).finish(finish.clone());
    fold.ordered(!translation.commutes()).turns(translation.turns()).plan(plan, walk, &axes)?;
    staged.into_iter().try_for_each(|[from, to]| copy(plan, from, to))
}
