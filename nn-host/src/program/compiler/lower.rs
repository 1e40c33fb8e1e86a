//! Runs the parser's steps on a stack of values, which resolves names and builds instructions.

use super::builder::{Builder, Value};
use super::constants::Literal;
use super::diagnostic::{Fault, quote};
use super::parser::{Located, Step};
use super::variables::Variables;
use super::{MAX_INSTRUCTIONS, MAX_OUTPUTS, Signature, lexer, library, parser, slopes};
use nn_plugin_api::DType;
use nn_plugin_api::program::{Block, Code};
use std::collections::BTreeMap;
use std::mem::replace;

/// Which text of a program is being lowered. Each sees other names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Body,
    ReductionBody,
    Init,
    Combine,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Body | Self::ReductionBody => "code",
            Self::Init => "init",
            Self::Combine => "combine",
        }
    }

    fn is_body(self) -> bool {
        matches!(self, Self::Body | Self::ReductionBody)
    }
}

/// Lowers one part. A body has at least `outputs` results, and the other parts exactly as many.
pub(super) fn lower(
    steps: &[Located],
    part: Part,
    signature: &Signature,
    outputs: usize,
) -> Result<Block, Fault> {
    let mut machine = Machine::new(part, signature, outputs);
    for &(step, at) in steps {
        machine.step(step).map_err(|message| Fault::new(at, message))?;
        machine.check_length("it").map_err(|message| Fault::new(at, message))?;
    }
    let end = steps.last().map_or(0, |&(_, at)| at);
    let results = (0..machine.outputs).map(|place| {
        let name = machine.variables.name(place);
        let unset = || Fault::new(end, format!("`{name}` must be set on every path"));
        machine.variables.get(place).ok_or_else(unset)
    });
    let mut results = results.collect::<Result<Vec<_>, _>>()?;
    if let Some(backward) = signature.backward {
        let gradients = machine.gradients(results[backward.output], backward);
        let checked = machine.check_length("with its gradient, it").and(gradients);
        results = checked.map_err(|message| Fault::new(end, message))?;
    }
    Ok(machine.builder.finish(&results))
}

pub(super) struct Machine<'a> {
    part: Part,
    pub(super) signature: &'a Signature<'a>,
    pub(super) builder: Builder,
    /// The results of functions that took several instructions, each with its slope and arguments.
    /// The instructions' own slopes would be wrong at edges, as where `log2` rounds to a whole number.
    pub(super) calls: BTreeMap<Value, (&'static str, Vec<Value>)>,
    /// The first of them are the part's results.
    variables: Variables,
    stack: Vec<Value>,
    /// How many results there are. In a body it grows with the highest output named.
    outputs: usize,
}

impl<'a> Machine<'a> {
    fn new(part: Part, signature: &'a Signature, outputs: usize) -> Self {
        let (mut builder, mut variables) = (Builder::new(signature.real()), Variables::default());
        let mut add = |prefix: &str, number: usize, dtype: DType, source: Option<(Code, usize)>| {
            let held = source.map(|(code, index)| {
                let element = builder.emit(code, dtype, &[], index as u64);
                builder.cast(element, dtype.widened())
            });
            variables.add(format!("{prefix}{number}"), dtype.widened(), held);
        };
        let result = |n| signature.output(n).widened();
        match part {
            Part::Body | Part::ReductionBody => {
                (0..MAX_OUTPUTS).for_each(|n| add("y", n, result(n), None));
                for (n, &dtype) in signature.inputs.iter().enumerate() {
                    add("x", n, dtype, Some((Code::Input, n)));
                }
            }
            Part::Init => (0..outputs).for_each(|n| add("reduce_y", n, result(n), None)),
            Part::Combine => {
                (0..outputs).for_each(|n| add("reduce_y", n, result(n), Some((Code::Input, n))));
                (0..outputs).for_each(|n| add("y", n, result(n), Some((Code::Input, outputs + n))));
            }
        }
        for (n, &dtype) in signature.weights.iter().enumerate() {
            add("w", n, dtype.widened(), Some((Code::Weight, n)));
        }
        Self {
            part,
            signature,
            builder,
            calls: BTreeMap::new(),
            variables,
            stack: Vec::new(),
            outputs,
        }
    }

    fn check_length(&self, subject: &str) -> Result<(), String> {
        if self.builder.len() > MAX_INSTRUCTIONS {
            return Err(format!(
                "{subject} computes more values than the limit of {MAX_INSTRUCTIONS}"
            ));
        }
        Ok(())
    }

    fn pop<const N: usize>(&mut self) -> [Value; N] {
        let rest = self.stack.len() - N;
        let values = std::array::from_fn(|i| self.stack[rest + i]);
        self.stack.truncate(rest);
        values
    }

    fn step(&mut self, step: Step) -> Result<(), String> {
        let value = match step {
            Step::Literal(literal) => self.builder.literal(literal),
            Step::Name(name) => self.read(name)?,
            Step::Coordinate => self.coordinate()?,
            Step::Prefix(symbol) => {
                let [value] = self.pop();
                self.builder.prefix(symbol, value)?
            }
            Step::Infix(symbol) => {
                let [a, b] = self.pop();
                self.builder.infix(symbol, a, b)?
            }
            Step::Cast(type_name) => {
                let ([value], dtype) = (self.pop(), self.named_type(type_name)?);
                self.builder.cast(value, dtype)
            }
            Step::Call(name, count) => {
                let arguments = self.stack.split_off(self.stack.len() - count);
                self.call(name, arguments)?
            }
            Step::Assign(name) => self.assign(name)?,
            Step::Choose => {
                let ([a, b], condition) =
                    (self.pop(), self.variables.end_branch(&mut self.builder));
                self.builder.choose(condition, a, b)?
            }
            statement => return self.statement(statement),
        };
        self.stack.push(value);
        Ok(())
    }

    fn call(&mut self, name: &str, arguments: Vec<Value>) -> Result<Value, String> {
        let key = (name, arguments.len());
        let function = library::FUNCTIONS.iter().find(|f| (f.name, f.arity) == key);
        let result = match function {
            Some(function) => self.inline(function.text, &arguments)?,
            None => self.builder.call(name, &arguments)?,
        };
        if let Some(slope) = slopes::of(name)
            && (function.is_some() || matches!(name, "clamp" | "round"))
            && arguments.iter().all(|&argument| argument < result)
        {
            self.calls.insert(result, (slope, arguments));
        }
        Ok(result)
    }

    /// Runs the text of a library function.
    fn inline(&mut self, text: &str, arguments: &[Value]) -> Result<Value, String> {
        let [a, b] = self.builder.floats([arguments[0], arguments[arguments.len() - 1]]);
        let mut variables = Variables::default();
        for (name, held) in [("y", None), ("t", None), ("a", Some(a)), ("b", Some(b))] {
            variables.add(name.into(), a.dtype, held);
        }
        Ok(self.run_apart(text, variables, a.dtype)?.get(0).expect("the library is valid"))
    }

    /// Runs a text of our own, which sees only these variables, and whose decimals are `real`.
    pub(super) fn run_apart(
        &mut self,
        text: &str,
        variables: Variables,
        real: DType,
    ) -> Result<Variables, String> {
        let variables = replace(&mut self.variables, variables);
        let real = replace(&mut self.builder.real, real);
        let outputs = self.outputs;

        let tokens = lexer::tokens(text).expect("the library is valid");
        for (step, _) in parser::parse(&tokens).expect("the library is valid") {
            self.step(step)?;
        }
        self.builder.real = real;
        self.outputs = outputs;
        Ok(replace(&mut self.variables, variables))
    }

    /// The steps that leave no value.
    fn statement(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Declare { name, type_name } => {
                self.variables.declare(name, self.named_type(type_name)?)?
            }
            Step::OpenScope => self.variables.open_scope(),
            Step::CloseScope => self.variables.close_scope(),
            Step::Then => {
                let [condition] = self.pop();
                self.variables.start_branch(self.builder.cast(condition, DType::Bool));
            }
            Step::Else => self.variables.switch_sides(),
            Step::EndIf => _ = self.variables.end_branch(&mut self.builder),
            _ => _ = self.stack.pop(),
        }
        Ok(())
    }

    fn read(&mut self, name: &str) -> Result<Value, String> {
        if let Some(place) = self.variables.find(name) {
            let unset = || format!("{} is read before every path has set it", quote(name));
            return self.variables.get(place).ok_or_else(unset);
        }
        let position = match name {
            "index" if self.part.is_body() => Code::Index,
            "reduce_item" if self.part == Part::ReductionBody => Code::ReduceItem,
            _ => {
                let literal = Literal::named(name).ok_or_else(|| self.unknown(name))?;
                return Ok(self.builder.literal(literal));
            }
        };
        Ok(self.builder.emit(position, DType::I64, &[], 0))
    }

    fn assign(&mut self, name: &str) -> Result<Value, String> {
        let Some(place) = self.variables.find(name) else {
            self.read(name)?;
            return Err(format!("{} cannot be assigned to", quote(name)));
        };
        if self.part.is_body() && place < MAX_OUTPUTS {
            self.outputs = self.outputs.max(place + 1);
        }
        let [value] = self.pop();
        let value = self.builder.cast(value, self.variables.dtype(place));
        self.variables.set(place, Some(value));
        Ok(value)
    }

    fn coordinate(&mut self) -> Result<Value, String> {
        if !self.part.is_body() {
            return Err(self.unknown("index"));
        }
        let ([axis], rank) = (self.pop(), self.signature.rank as i128);
        let number = self.builder.known(axis).filter(|_| !axis.dtype.is_float());
        let Some(number) = number.and_then(|number| number.to_integer()) else {
            return Err("the axis in `index.s[]` must be a constant integer".into());
        };
        if !(-rank..rank).contains(&number) {
            return Err(format!("there is no axis {number}: the shape has rank {rank}"));
        }
        Ok(self.builder.emit(Code::Coordinate, DType::I64, &[], number.rem_euclid(rank) as u64))
    }

    fn named_type(&self, name: &str) -> Result<DType, String> {
        let Signature { inputs, weights, .. } = self.signature;
        let dtype = match name {
            "float" => DType::F32,
            "double" => DType::F64,
            "int" => DType::I32,
            "long" => DType::I64,
            "bool" => DType::Bool,
            "dtype" => self.signature.output(0),
            _ => {
                let dtype = match operand(name.strip_prefix("typeof_").unwrap_or_default()) {
                    Some(("x", n)) => inputs.get(n).copied(),
                    Some(("w", n)) => weights.get(n).copied(),
                    Some(("y", n)) if n < MAX_OUTPUTS => Some(self.signature.output(n)),
                    _ => None,
                };
                dtype.ok_or_else(|| format!("{} names no operand of this call", quote(name)))?
            }
        };
        Ok(dtype.widened())
    }

    /// Why a name means nothing here.
    fn unknown(&self, name: &str) -> String {
        let has = |count: usize, noun: &str| {
            format!("the call has {count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        let why = match (operand(name).map_or(name, |(prefix, _)| prefix), self.part) {
            ("w", _) if name != "w" => has(self.signature.weights.len(), "weight"),
            _ if matches!(name, "w" | "x" | "y" | "reduce_y") => "declare it with a type".into(),
            ("x", part) if part.is_body() => has(self.signature.inputs.len(), "input"),
            ("y", part) if part.is_body() => format!("the limit is {MAX_OUTPUTS} outputs"),
            ("reduce_y", part) if part.is_body() => "only init and combine see it".into(),
            ("reduce_item", Part::Body) => "only a reduction has it".into(),
            ("x" | "y" | "index" | "reduce_item", Part::Init) => {
                "init sees only reduce_yN and the weights".into()
            }
            ("x" | "index" | "reduce_item", _) => {
                "combine sees only reduce_yN, yN and the weights".into()
            }
            ("y" | "reduce_y", _) => has(self.outputs, "output"),
            _ => "declare it with a type".into(),
        };
        format!("there is no {}: {why}", quote(name))
    }
}

/// Splits a name such as `x12`.
fn operand(name: &str) -> Option<(&str, usize)> {
    let (prefix, digits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let number = digits.parse().ok().filter(|number: &usize| number.to_string() == digits)?;
    matches!(prefix, "x" | "y" | "w" | "reduce_y").then_some((prefix, number))
}
