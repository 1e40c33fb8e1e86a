//! Collects instructions: equal ones are shared, constant ones folded, and unused ones dropped.

use super::constants::Literal;
use super::fold;
use nn_plugin_api::program::{Block, Code, Instruction};
use nn_plugin_api::{DType, Op, Scalar};
use std::collections::HashMap;

/// The result of an instruction. It is greater than those that it was computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    number: u32,
    pub(super) dtype: DType,
}

pub(super) struct Builder {
    /// The type of decimals, which integers also take where a function needs a float.
    pub(super) real: DType,
    instructions: Vec<Instruction>,
    numbers: HashMap<Instruction, u32>,
}

impl Builder {
    pub(super) fn new(real: DType) -> Self {
        Self { real, instructions: Vec::new(), numbers: HashMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.instructions.len()
    }

    pub(super) fn emit(
        &mut self,
        code: Code,
        dtype: DType,
        args: &[Value],
        immediate: u64,
    ) -> Value {
        let numbers: Vec<u32> = args.iter().map(|arg| arg.number).collect();
        let mut instruction = Instruction::new(code, dtype, &numbers, immediate);
        let known: Option<Vec<Scalar>> = args.iter().map(|&arg| self.known(arg)).collect();
        if let Some(bits) = known.and_then(|known| fold::fold(&instruction, &known)) {
            instruction = Instruction::new(Code::Constant, dtype, &[], bits);
        }
        let number = *self.numbers.entry(instruction).or_insert_with(|| {
            self.instructions.push(instruction);
            self.instructions.len() as u32 - 1
        });
        Value { number, dtype }
    }

    /// The number that a value is, if it is a constant.
    pub(super) fn known(&self, value: Value) -> Option<Scalar> {
        let Instruction { code, dtype, immediate, .. } = self.instructions[value.number as usize];
        (code == Code::Constant).then(|| Scalar::from_bits(dtype, immediate))
    }

    /// The instruction that gives a value, and its arguments.
    pub(super) fn made_by(&self, value: Value) -> (Instruction, Vec<Value>) {
        let instruction = self.instructions[value.number as usize];
        let argument =
            |&number: &u32| Value { number, dtype: self.instructions[number as usize].dtype };
        (instruction, instruction.args().iter().map(argument).collect())
    }

    /// Whether a value is the constant `number`.
    pub(super) fn is(&self, value: Value, number: f64) -> bool {
        self.known(value).is_some_and(|known| known.to_f64() == number)
    }

    pub(super) fn literal(&mut self, literal: Literal) -> Value {
        let (dtype, bits) = literal.element(self.real);
        self.emit(Code::Constant, dtype, &[], bits)
    }

    pub(super) fn constant(&mut self, dtype: DType, number: f64) -> Value {
        let wide = self.literal(Literal::Double(number));
        self.cast(wide, dtype)
    }

    pub(super) fn cast(&mut self, mut value: Value, dtype: DType) -> Value {
        if value.dtype == dtype {
            return value;
        }
        let (instruction, arguments) = self.made_by(value);
        if instruction.code == Code::Cast && only_widens(arguments[0].dtype, value.dtype) {
            value = arguments[0];
        }
        if value.dtype == dtype { value } else { self.emit(Code::Cast, dtype, &[value], 0) }
    }

    pub(super) fn unary(&mut self, op: Op, value: Value) -> Value {
        let dtype = if op.is_predicate() { DType::Bool } else { value.dtype };
        self.emit(Code::Unary, dtype, &[value], op.code().into())
    }

    /// An operation on two values of one dtype.
    pub(super) fn binary(&mut self, op: Op, a: Value, b: Value) -> Value {
        match op {
            Op::Mul | Op::Div | Op::Pow if self.is(b, 1.0) => return a,
            Op::Mul if self.is(a, 1.0) => return b,
            Op::Pow if self.is(b, 2.0) => return self.binary(Op::Mul, a, a),
            Op::Div => {
                if let Some(inverse) = self.exact_inverse(b) {
                    return self.binary(Op::Mul, a, inverse);
                }
            }
            _ => {}
        }
        let dtype = if op.is_predicate() { DType::Bool } else { a.dtype };
        self.emit(Code::Binary, dtype, &[a, b], op.code().into())
    }

    /// The inverse of a float constant that is a power of two, where f32 holds both as normal.
    fn exact_inverse(&mut self, value: Value) -> Option<Value> {
        let Scalar::Float(number) = self.known(value)? else { return None };
        let no_fraction_bits = number.to_bits() << 12 == 0;
        let normal = (number as f32).is_normal() && (number.recip() as f32).is_normal();
        (no_fraction_bits && normal).then(|| self.constant(value.dtype, number.recip()))
    }

    /// `a` where the bool holds, and otherwise `b`, which has the same dtype.
    pub(super) fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        if a == b || self.is(condition, 1.0) {
            a
        } else if self.is(condition, 0.0) {
            b
        } else if a.dtype == DType::Bool && self.is(b, 0.0) {
            self.emit(Code::And, DType::Bool, &[condition, a], 0)
        } else if a.dtype == DType::Bool && self.is(a, 1.0) {
            self.emit(Code::Or, DType::Bool, &[condition, b], 0)
        } else {
            self.emit(Code::Select, a.dtype, &[condition, a, b], 0)
        }
    }

    /// `a && b` of two bools.
    pub(super) fn both(&mut self, a: Value, b: Value) -> Value {
        let never = self.constant(DType::Bool, 0.0);
        if self.is(b, 1.0) || a == b { a } else { self.select(a, b, never) }
    }

    /// `a || b` of two bools.
    pub(super) fn either(&mut self, a: Value, b: Value) -> Value {
        let always = self.constant(DType::Bool, 1.0);
        if a == b { a } else { self.select(a, always, b) }
    }

    /// The block of the instructions that these results need, in the order of the text.
    pub(super) fn finish(self, results: &[Value]) -> Block {
        let mut needed = vec![false; self.instructions.len()];
        results.iter().for_each(|result| needed[result.number as usize] = true);
        for (number, instruction) in self.instructions.iter().enumerate().rev() {
            if needed[number] {
                instruction.args().iter().for_each(|&arg| needed[arg as usize] = true);
            }
        }
        let mut block = Block::default();
        let mut renumbered = vec![0; self.instructions.len()];
        for (number, kept) in self.instructions.iter().enumerate().filter(|&(n, _)| needed[n]) {
            let args: Vec<u32> = kept.args().iter().map(|&arg| renumbered[arg as usize]).collect();
            renumbered[number] = block.push(kept.code, kept.dtype, &args, kept.immediate);
        }
        block.results = results.iter().map(|result| renumbered[result.number as usize]).collect();
        block
    }
}

/// Whether a cast keeps every value and how it converts further, so that a later cast can skip it.
fn only_widens(from: DType, to: DType) -> bool {
    match (from.integer_range(), to.integer_range()) {
        (Some(from), Some(to)) => to.0 <= from.0 && from.1 <= to.1,
        _ => from == DType::Bool || (from, to) == (DType::F32, DType::F64),
    }
}
