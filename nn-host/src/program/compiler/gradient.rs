//! Derives the gradients of a program's inputs, by a walk back through its instructions.
//!
//! Both sides of a branch are computed, so `x > 0 ? sqrt(x) : 0` has a NaN on the side that was not
//! taken, and a product with 0 would not remove that. So each gradient travels with a bool that says
//! where it counts, and is zeroed by a select only where two are added, and at the end.

use super::builder::Value;
use super::lower::Machine;
use super::variables::Variables;
use super::{Backward, slopes};
use nn_plugin_api::program::Code;
use nn_plugin_api::{DType, Op};
use std::collections::BTreeMap;

/// A gradient, which is 0 wherever `counts` is false.
#[derive(Clone, Copy)]
struct Part {
    gradient: Value,
    counts: Value,
}

impl Machine<'_> {
    /// The gradients of the wanted inputs. That of `result` is one more input, after the others.
    pub(super) fn gradients(
        &mut self,
        result: Value,
        backward: Backward,
    ) -> Result<Vec<Value>, String> {
        let dtypes = self.signature.inputs;
        let dy = self.builder.emit(Code::Input, backward.dy, &[], dtypes.len() as u64);
        let seed = Part {
            gradient: self.builder.cast(dy, result.dtype),
            counts: self.builder.constant(DType::Bool, 1.0),
        };
        let mut pending = BTreeMap::from([(result, seed)]);
        let mut of_inputs = vec![None; dtypes.len()];
        while let Some((value, part)) = pending.pop_last() {
            let (instruction, _) = self.builder.made_by(value);
            if instruction.code == Code::Input {
                of_inputs[instruction.immediate as usize] = Some(self.masked(part));
            }
            for (argument, mut part) in self.pass_back(value, part)? {
                if argument.dtype.is_float() && !self.builder.is(part.counts, 0.0) {
                    part.gradient = self.builder.cast(part.gradient, argument.dtype.widened());
                    let earlier = pending.remove(&argument);
                    pending.insert(argument, earlier.map_or(part, |old| self.sum(old, part)));
                }
            }
        }
        let wanted = (0..dtypes.len()).filter(|input| backward.wanted >> input & 1 == 1);
        let or_zero = |input: usize| {
            of_inputs[input].unwrap_or_else(|| self.builder.constant(dtypes[input].widened(), 0.0))
        };
        Ok(wanted.map(or_zero).collect())
    }

    fn masked(&mut self, part: Part) -> Value {
        let zero = self.builder.constant(part.gradient.dtype, 0.0);
        self.builder.select(part.counts, part.gradient, zero)
    }

    fn sum(&mut self, a: Part, b: Part) -> Part {
        let [first, second] = if a.counts == b.counts {
            [a.gradient, b.gradient]
        } else {
            [a, b].map(|part| self.masked(part))
        };
        Part {
            gradient: self.builder.binary(Op::Add, first, second),
            counts: self.builder.either(a.counts, b.counts),
        }
    }

    /// What each argument of a value gets of its gradient.
    fn pass_back(&mut self, value: Value, part: Part) -> Result<Vec<(Value, Part)>, String> {
        if let Some((text, arguments)) = self.calls.get(&value).cloned() {
            return self.apply_slope(text, value, &arguments, part);
        }
        let (instruction, arguments) = self.builder.made_by(value);
        match (instruction.code, &arguments[..]) {
            (_, []) => Ok(Vec::new()),
            (Code::Cast, &[x]) => Ok(vec![(x, part)]),
            (Code::Select, &[condition, a, b]) => {
                let opposite = self.builder.prefix("!", condition)?;
                let mut only =
                    |holds| Part { counts: self.builder.both(part.counts, holds), ..part };
                Ok(vec![(a, only(condition)), (b, only(opposite))])
            }
            (code, _) => {
                let name = instruction.op().map_or(code.name(), Op::name);
                let text = slopes::of(name).ok_or_else(|| format!("`{name}` has no gradient"))?;
                self.apply_slope(text, value, &arguments, part)
            }
        }
    }

    fn apply_slope(
        &mut self,
        text: &str,
        result: Value,
        arguments: &[Value],
        part: Part,
    ) -> Result<Vec<(Value, Part)>, String> {
        let dtype = result.dtype;
        let always = self.builder.constant(DType::Bool, 1.0);
        let mut variables = Variables::default();
        for (name, held) in [("r", Some(result)), ("g", Some(part.gradient)), ("t", None)] {
            variables.add(name.into(), dtype, held);
        }
        let mut places = Vec::new();
        for (name, &argument) in ["a", "b", "c"].into_iter().zip(arguments) {
            variables.add(name.into(), dtype, Some(self.builder.cast(argument, dtype)));
            let gradient = variables.add(format!("d{name}"), dtype, None);
            let counts = variables.add(format!("to_{name}"), DType::Bool, Some(always));
            places.push((argument, gradient, counts));
        }
        let variables = self.run_apart(text, variables, dtype)?;
        let found = places.into_iter().filter_map(|(argument, gradient, counts)| {
            let counts = self.builder.both(part.counts, variables.get(counts)?);
            Some((argument, Part { gradient: variables.get(gradient)?, counts }))
        });
        Ok(found.collect())
    }
}
