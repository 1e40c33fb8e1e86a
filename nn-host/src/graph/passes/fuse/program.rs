//! The program that does the work of some elementwise calls.
//!
//! Numbers become weights and not constants, so that chains of one form share one compiled program.

use super::group::Member;
use crate::call::Compiled;
use crate::graph::ir::{Node, Operand, Target, View};
use crate::graph::passes::stored;
use crate::params::{ActivationBackward, Clamp, Full, MaskedFill, Reduce};
use crate::{Activation, DType, Dims, Op, Scalar, ints};
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::{DTypes, operands};
use std::collections::HashMap;

/// A longer program of the caller's is not worth copying into another.
const MOST_INLINED: usize = 64;
const MOST_WEIGHTS: usize = 32;

/// Whether programs have arithmetic for a dtype.
fn has_arithmetic(dtype: DType) -> bool {
    dtype.is_float() || matches!(dtype, DType::I32 | DType::I64)
}

/// Whether a program can compute a node, each element from the same element of its inputs.
pub(super) fn is_elementwise(node: &Node) -> bool {
    use Activation::{Relu, Relu6, Sigmoid, Tanh};
    let Some(y) = node.writes().next() else { return false };
    let dtype = node.reads().next().unwrap_or(y).dtype;
    let suits = match node.op {
        Op::Full | Op::Copy | Op::Where | Op::MaskedFill => true,
        // Through f32, a wider number would be rounded twice.
        Op::Cast => !y.dtype.is_half() || dtype.widened() == DType::F32 || dtype.size() == 1,
        Op::Clamp => has_arithmetic(dtype),
        Op::ActivationBackward => (node.params::<ActivationBackward>())
            .is_some_and(|params| matches!(params.kind, Relu | Relu6 | Tanh | Sigmoid)),
        Op::Pointwise => node.program.as_ref().is_some_and(|own| can_inline(own.program())),
        Op::Add | Op::Mul | Op::Minimum | Op::Maximum if dtype == DType::Bool => true,
        op => (Op::UNARY.contains(&op) || Op::BINARY.contains(&op)) && has_arithmetic(dtype),
    };
    let is_ordered = |view: &View| DTypes::ORDERED.contains(view.dtype);
    suits && node.varies.is_empty() && node.reads().chain(node.writes()).all(is_ordered)
}

fn can_inline(program: &Program) -> bool {
    let steps = &program.body.instructions;
    let suits = |step: &Instruction| match step.code {
        Code::Input => true,
        Code::Index | Code::Coordinate | Code::ReduceItem => false,
        _ => !step.dtype.is_half(),
    };
    steps.len() <= MOST_INLINED && steps.iter().all(suits)
}

pub(super) fn is_reduction(node: &Node) -> bool {
    matches!(node.op, Op::Sum | Op::SumAbs | Op::Mean | Op::Max | Op::Min)
        && node
            .writes()
            .all(|y| y.dtype.is_float() && node.input(0).is_some_and(|x| x.buffer != y.buffer))
        && node.replaces(0).is_some()
}

/// The programs of one graph, each compiled once.
#[derive(Default)]
pub(super) struct Programs(HashMap<(Program, Vec<DType>, Vec<DType>, usize), Compiled>);

impl Programs {
    /// The call of `pointwise` that stores these of the members' results.
    pub fn map(&mut self, members: &[&Member], inputs: &[View], outputs: &[View]) -> Option<Node> {
        let mut builder = Builder::of(members, inputs)?;
        let results = outputs.iter().map(|view| builder.read(view));
        builder.body.results = results.collect::<Option<_>>()?;
        self.call(Op::Pointwise, builder, Program::default(), outputs)
    }

    /// The call of `pointwise_reduce` that does the work of the members and of a reduction.
    pub fn reduce(&mut self, members: &[&Member], inputs: &[View], node: &Node) -> Option<Node> {
        use operands::sum::{X, out};
        let (x, y) = (node.input(X)?, node.replaces(out::Y)?);
        let (axes, dtype) = (node.params::<Reduce>()?.axes, y.dtype.widened());
        let is_reduced = |axis: usize| {
            axes.is_empty()
                || axes.iter().any(|&own| ints::axis(own, x.layout.rank()).ok() == Some(axis))
        };
        let lengths = x.shape().iter().enumerate();
        let kept =
            Dims::collect(lengths.map(|(axis, &len)| if is_reduced(axis) { 1 } else { len }))?;
        let (start, combine) = match node.op {
            Op::Max => (f64::NEG_INFINITY, Op::Maximum),
            Op::Min => (f64::INFINITY, Op::Minimum),
            _ => (0.0, Op::Add),
        };

        let mut builder = Builder::of(members, inputs)?;
        let mut value = builder.read(x)?;
        if node.op == Op::SumAbs {
            value = builder.apply(Op::Abs, &[value]);
        }
        if node.op == Op::Mean {
            // Scaled first, the sum cannot overflow where the mean does not.
            let share =
                builder.number((y.layout.len() as f64 / x.layout.len() as f64).into(), dtype)?;
            value = builder.apply(Op::Mul, &[value, share]);
        }
        builder.body.results = vec![value];
        let mut program = Program::default();
        let start =
            program.init.push(Code::Constant, dtype, &[], Scalar::from(start).to_bits(dtype)?);
        program.init.results = vec![start];
        let sides = [0, 1].map(|input| program.combine.push(Code::Input, dtype, &[], input));
        let combined = program.combine.push(Code::Binary, dtype, &sides, combine.code().into());
        program.combine.results = vec![combined];

        let mut call = self.call(Op::PointwiseReduce, builder, program, &[y.reshape(&kept)?])?;
        call.inputs.push(Operand::Typed(DType::F64, 1.0_f64.to_bits()));
        Some(call.with(Reduce::new().axes(axes)))
    }

    fn call(
        &mut self,
        op: Op,
        builder: Builder,
        mut program: Program,
        outputs: &[View],
    ) -> Option<Node> {
        let Builder { body, inputs, weights, .. } = builder;
        program.tensor_count = inputs.len();
        program.weight_count = weights.len();
        program.body = without_unused(&body);
        let dtypes = |views: &[View]| Vec::from_iter(views.iter().map(|view| view.dtype));
        let mut input_dtypes = dtypes(inputs);
        input_dtypes.extend(weights.iter().map(|weight| weight.0));
        let key = (program, input_dtypes, dtypes(outputs), outputs.first()?.layout.rank());
        let compile =
            |key: &(Program, _, Vec<DType>, _)| Compiled::new(key.0.clone(), key.2.clone());
        let program = Some(self.0.entry(key).or_insert_with_key(compile).clone());
        let weights = weights.iter().map(|&(dtype, bits)| Operand::Typed(dtype, bits));
        let inputs = inputs.iter().copied().map(Operand::View).chain(weights).collect();
        let outputs = outputs.iter().map(|&view| Some(view.into())).collect();
        Some(Node { program, ..Node::new(op, inputs, outputs) })
    }
}

/// A block without the instructions that lead to none of its results.
fn without_unused(block: &Block) -> Block {
    let mut is_used = vec![false; block.instructions.len()];
    block.results.iter().for_each(|&value| is_used[value as usize] = true);
    for (at, step) in block.instructions.iter().enumerate().rev() {
        if is_used[at] {
            step.args().iter().for_each(|&arg| is_used[arg as usize] = true);
        }
    }
    let mut pruned = Block::default();
    let mut numbers = vec![0; is_used.len()];
    for (at, step) in block.instructions.iter().enumerate().filter(|&(at, _)| is_used[at]) {
        let args = Vec::from_iter(step.args().iter().map(|&arg| numbers[arg as usize]));
        numbers[at] = pruned.push(step.code, step.dtype, &args, step.immediate);
    }
    pruned.results = block.results.iter().map(|&value| numbers[value as usize]).collect();
    pruned
}

/// The number of an instruction. A 16-bit value is held in f32.
type Value = u32;

struct Builder<'a> {
    body: Block,
    inputs: &'a [View],
    weights: Vec<(DType, u64)>,
    /// What the members have written so far, latest last.
    written: Vec<(&'a View, Value)>,
}

impl<'a> Builder<'a> {
    fn of(members: &[&'a Member], inputs: &'a [View]) -> Option<Self> {
        let mut builder = Self { body: Block::default(), inputs, weights: vec![], written: vec![] };
        for Member { node, .. } in members.iter().copied() {
            let results = match &node.program {
                Some(program) => builder.inline(node, program.program())?,
                None => vec![builder.function(node)?],
            };
            let mut stores = Vec::new();
            for (target, result) in node.outputs.iter().zip(results) {
                let Some(target) = target else { continue };
                stores.push((&target.view, builder.accumulate(target, result)?));
            }
            builder.written.append(&mut stores);
        }
        (builder.weights.len() <= MOST_WEIGHTS).then_some(builder)
    }

    fn push(&mut self, code: Code, dtype: DType, args: &[Value], immediate: u64) -> Value {
        let step = Instruction::new(code, dtype, args, immediate);
        match self.body.instructions.iter().position(|known| *known == step) {
            Some(known) => known as Value,
            None => self.body.push(code, dtype, args, immediate),
        }
    }

    fn dtype(&self, value: Value) -> DType {
        self.body.instructions[value as usize].dtype
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Value {
        if self.dtype(value) == dtype { value } else { self.push(Code::Cast, dtype, &[value], 0) }
    }

    fn read(&mut self, view: &View) -> Option<Value> {
        if let Some(&(_, value)) = self.written.iter().rfind(|(own, _)| *own == view) {
            return Some(value);
        }
        let input = self.inputs.iter().position(|own| own == view)?;
        let value = self.push(Code::Input, view.dtype, &[], input as u64);
        Some(self.cast(value, view.dtype.widened()))
    }

    fn weight(&mut self, dtype: DType, bits: u64) -> Value {
        self.weights.push((dtype, bits));
        self.push(Code::Weight, dtype, &[], self.weights.len() as u64 - 1)
    }

    /// A number beside tensors of a dtype.
    fn number(&mut self, value: Scalar, dtype: DType) -> Option<Value> {
        Some(self.weight(dtype.widened(), value.to_bits(dtype.widened())?))
    }

    /// A number that a call stores as it is.
    fn element(&mut self, value: Scalar, dtype: DType) -> Option<Value> {
        self.number(stored(value, dtype)?, dtype)
    }

    fn constant(&mut self, value: f64, dtype: DType) -> Option<Value> {
        Some(self.push(Code::Constant, dtype, &[], Scalar::from(value).to_bits(dtype)?))
    }

    /// A unary or binary operation.
    fn apply(&mut self, op: Op, args: &[Value]) -> Value {
        let dtype = self.dtype(args[0]);
        match (op, dtype) {
            (Op::Add | Op::Maximum, DType::Bool) => self.push(Code::Or, dtype, args, 0),
            (Op::Mul | Op::Minimum, DType::Bool) => self.push(Code::And, dtype, args, 0),
            _ => {
                let code = if args.len() == 1 { Code::Unary } else { Code::Binary };
                let dtype = if op.is_predicate() { DType::Bool } else { dtype };
                self.push(code, dtype, args, op.code().into())
            }
        }
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.push(Code::Select, self.dtype(a), &[condition, a, b], 0)
    }

    fn accumulate(&mut self, target: &Target, result: Value) -> Option<Value> {
        if target.factor == 0.0 {
            return Some(result);
        }
        let mut old = self.read(&target.view)?;
        if target.factor != 1.0 {
            let factor = self.number(target.factor.into(), target.view.dtype)?;
            old = self.apply(Op::Mul, &[old, factor]);
        }
        Some(self.apply(Op::Add, &[old, result]))
    }

    /// The result of a named operation.
    fn function(&mut self, node: &Node) -> Option<Value> {
        let dtype = node.writes().next()?.dtype;
        let beside =
            node.inputs.iter().filter_map(Operand::view).next_back().map(|view| view.dtype);
        let mut args = Vec::new();
        for input in &node.inputs {
            match *input {
                Operand::View(view) => args.push(self.read(&view)?),
                Operand::Scalar(value) if node.op == Op::Where => {
                    args.push(self.element(value, dtype)?)
                }
                Operand::Scalar(value) => args.push(self.number(value, beside?)?),
                Operand::Absent | Operand::Typed(..) => {}
            }
        }
        Some(match (node.op, &args[..]) {
            (Op::Full, []) => self.element(node.params::<Full>()?.value, dtype)?,
            (Op::Copy | Op::Cast, &[x]) => self.cast(x, dtype.widened()),
            (Op::Where, &[condition, a, b]) => self.select(condition, a, b),
            (Op::MaskedFill, &[x, mask]) => {
                let value = self.element(node.params::<MaskedFill>()?.value, dtype)?;
                self.select(mask, value, x)
            }
            (Op::Clamp, &[mut x]) => {
                let Clamp { min, max, .. } = node.params()?;
                for (op, bound) in [(Op::Maximum, min), (Op::Minimum, max)] {
                    if let Some(bound) = bound {
                        let bound = self.element(bound, dtype)?;
                        x = self.apply(op, &[x, bound]);
                    }
                }
                x
            }
            (Op::ActivationBackward, &[y, dy]) => {
                self.slope(node.params::<ActivationBackward>()?.kind, y, dy)?
            }
            (op, args) => self.apply(op, args),
        })
    }

    /// The gradient of an activation that saves its output, y.
    fn slope(&mut self, kind: Activation, y: Value, dy: Value) -> Option<Value> {
        let dtype = self.dtype(y);
        Some(match kind {
            Activation::Relu | Activation::Relu6 => {
                let zero = self.constant(0.0, dtype)?;
                let mut is_flat = self.apply(Op::Le, &[y, zero]);
                if kind == Activation::Relu6 {
                    let six = self.constant(6.0, dtype)?;
                    let is_high = self.apply(Op::Ge, &[y, six]);
                    is_flat = self.apply(Op::Add, &[is_flat, is_high]);
                }
                self.select(is_flat, zero, dy)
            }
            Activation::Tanh | Activation::Sigmoid => {
                // 1 - y is exact where the slope is small.
                let one = self.constant(1.0, dtype)?;
                let falling = self.apply(Op::Sub, &[one, y]);
                let rising =
                    if kind == Activation::Tanh { self.apply(Op::Add, &[one, y]) } else { y };
                let slope = self.apply(Op::Mul, &[rising, falling]);
                self.apply(Op::Mul, &[dy, slope])
            }
            _ => return None,
        })
    }

    /// The results of a caller's own program.
    fn inline(&mut self, node: &Node, program: &Program) -> Option<Vec<Value>> {
        let mut values: Vec<Value> = Vec::new();
        for step in &program.body.instructions {
            let args = Vec::from_iter(step.args().iter().map(|&arg| values[arg as usize]));
            let number = step.immediate as usize;
            values.push(match step.code {
                Code::Input => self.read(node.input(number)?)?,
                Code::Weight => match *node.inputs.get(program.tensor_count + number)? {
                    Operand::Typed(dtype, bits) => self.weight(dtype, bits),
                    _ => return None,
                },
                Code::Cast => self.cast(args[0], step.dtype),
                code => self.push(code, step.dtype, &args, step.immediate),
            });
        }
        Some(program.body.results.iter().map(|&result| values[result as usize]).collect())
    }
}
