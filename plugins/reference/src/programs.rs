//! An interpreter for programs, one element and one instruction at a time.

use crate::arrays::{numbers, store};
use crate::elementwise::{apply_binary, apply_unary};
use crate::number::Number::{self, Float, Int};
use crate::reduce::groups;
use crate::unknown;
use nn_plugin_api::program::{Block, Code, Program};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{operands, params};

struct Machine {
    program: Program,
    shape: Vec<usize>,
    tensors: Vec<Vec<Number>>,
    /// The weights, and after them a reduction's alphas.
    scalars: Vec<Number>,
}

/// Which element a block runs for.
#[derive(Clone, Copy, Default)]
struct Position {
    index: usize,
    reduce_item: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Floats {
    /// Each value is rounded to its dtype, as in C.
    Rounded,
    /// They stay f64, so that a long fold does not drift.
    Wide,
}

impl Machine {
    fn load(call: &Call, shape: &[usize]) -> Result<Self> {
        let program = call.program()?;
        let scalar = |index| {
            let scalar = call.input(index)?.scalar().map(Number::from);
            scalar.ok_or_else(|| Error::internal(format!("input {index} is not a scalar")))
        };
        Ok(Self {
            shape: shape.into(),
            tensors: (0..program.tensor_count).map(|i| numbers(call, i)).collect::<Result<_>>()?,
            scalars: (program.tensor_count..call.input_count())
                .map(scalar)
                .collect::<Result<_>>()?,
            program,
        })
    }

    fn body(&self, at: Position) -> Result<Vec<Number>> {
        self.run(&self.program.body, |input| self.tensors[input][at.index], at, Floats::Rounded)
    }

    fn run(
        &self,
        block: &Block,
        input: impl Fn(usize) -> Number,
        at: Position,
        floats: Floats,
    ) -> Result<Vec<Number>> {
        let mut values: Vec<Number> = Vec::with_capacity(block.instructions.len());
        for step in &block.instructions {
            let arg = |i: usize| values[step.args()[i] as usize];
            let op = || step.op().ok_or_else(|| unknown("this function"));
            let shift = || arg(1).int().rem_euclid(8 * step.dtype.size() as i128);
            let number = step.immediate as usize;
            let value = match step.code {
                Code::Input => input(number),
                Code::Weight => self.scalars[number],
                Code::Constant => Number::from_bits(step.dtype, step.immediate),
                Code::Index => at.index.into(),
                Code::Coordinate => {
                    let inner: usize = self.shape[number + 1..].iter().product();
                    (at.index / inner % self.shape[number]).into()
                }
                Code::ReduceItem => at.reduce_item.into(),
                Code::Cast => arg(0).cast(step.dtype),
                Code::Unary => apply_unary(op()?, arg(0))?,
                Code::Binary => apply_binary(op()?, arg(0), arg(1))?,
                Code::Select => arg(if arg(0).is_true() { 1 } else { 2 }),
                Code::Fma => Float(arg(0).float().mul_add(arg(1).float(), arg(2).float())),
                Code::Rem => Int(arg(0).int().checked_rem(arg(1).int()).unwrap_or(0)),
                Code::Fmod => Float(arg(0).float() % arg(1).float()),
                Code::And => Int(arg(0).int() & arg(1).int()),
                Code::Or => Int(arg(0).int() | arg(1).int()),
                Code::Xor => Int(arg(0).int() ^ arg(1).int()),
                Code::Shl => Int(arg(0).int() << shift()),
                Code::Shr => Int(arg(0).int() >> shift()),
                other => return Err(unknown(other)),
            };
            let stays_wide = floats == Floats::Wide && matches!(value, Float(_));
            values.push(if stays_wide { value } else { value.cast(step.dtype) });
        }
        Ok(block.results.iter().map(|&result| values[result as usize]).collect())
    }
}

/// Stores a list that has, for each element, a value for every output.
fn store_all(call: &Call, elements: &[Vec<Number>]) -> Result<()> {
    (0..call.output_count()).try_for_each(|y| store(call, y, elements.iter().map(|e| e[y])))
}

pub fn pointwise(call: &Call) -> Result<()> {
    let Some(output) = (0..call.output_count()).find_map(|y| call.optional_output(y)) else {
        return Ok(());
    };
    let machine = Machine::load(call, output.shape())?;
    let results =
        (0..output.layout().len()).map(|index| machine.body(Position { index, reduce_item: 0 }));
    store_all(call, &results.collect::<Result<Vec<_>>>()?)
}

pub fn pointwise_reduce(call: &Call) -> Result<()> {
    use operands::pointwise_reduce::X;
    let layout = call.input(X)?.layout();
    let axes = call.params::<params::Reduce>()?.axes;
    let machine = Machine::load(call, layout.shape())?;
    let Program { init, combine, weight_count, .. } = &machine.program;
    let mut results = Vec::new();
    for group in groups(0..layout.len(), layout.shape(), &axes)?.outer_iter() {
        let mut folded = machine.run(init, |_| Int(0), Position::default(), Floats::Rounded)?;
        for (reduce_item, &index) in group.iter().enumerate() {
            let at = Position { index, reduce_item };
            folded.extend(machine.body(at)?);
            folded = machine.run(combine, |input| folded[input], at, Floats::Wide)?;
        }
        for (value, alpha) in folded.iter_mut().zip(&machine.scalars[*weight_count..]) {
            if let Float(value) = value {
                *value *= alpha.float();
            }
        }
        results.push(folded);
    }
    store_all(call, &results)
}
