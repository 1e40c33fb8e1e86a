//! Turns the text of a program into instructions.
//!
//! The lexer makes tokens, and the parser puts them in postfix order. One loop then checks types
//! and lowers, through a builder that folds constants and shares equal values. Only the parser
//! recurses, and it counts its depth.
//!
//! This module uses nothing else of the crate, so that the fuzz target can include it alone.

mod arithmetic;
mod builder;
mod constants;
mod diagnostic;
mod fold;
mod gradient;
mod lexer;
mod library;
mod lower;
mod parser;
mod slopes;
#[cfg(test)]
mod tests;
mod variables;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code, reason = "the fuzz target has its own copy of this module"))]
pub(crate) mod verify;

pub(crate) use diagnostic::Diagnostic;

use diagnostic::Fault;
use lower::Part;
use nn_plugin_api::DType;
use nn_plugin_api::program::Program;

/// The most bytes in one part of a program.
pub(crate) const MAX_TEXT: usize = 65_536;
/// The most brackets, blocks and prefix operators around any token.
pub(crate) const MAX_NESTING: usize = 128;
/// The most inputs, and also the most weights.
pub(crate) const MAX_INPUTS: usize = 64;
/// The most outputs.
pub(crate) const MAX_OUTPUTS: usize = 32;
/// The most locals in scope at once.
pub(crate) const MAX_LOCALS: usize = 1024;
/// The most distinct values that one part computes.
pub(crate) const MAX_INSTRUCTIONS: usize = 16_384;

/// The text of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source<'a> {
    pub(crate) body: &'a str,
    /// A reduction's `init` and `combine`.
    pub(crate) fold: Option<(&'a str, &'a str)>,
}

/// All that a program's instructions depend on, apart from its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Signature<'a> {
    pub(crate) inputs: &'a [DType],
    pub(crate) weights: &'a [DType],
    /// The outputs that the caller knows of. The text may set more.
    pub(crate) outputs: &'a [DType],
    /// The dtype of any further output.
    pub(crate) default: DType,
    pub(crate) rank: usize,
    /// Present where the program is to give gradients in place of its outputs.
    pub(crate) backward: Option<Backward>,
}

/// Which gradients to derive from a program that is no reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Backward {
    /// The output, of floats, whose gradient is given.
    pub(crate) output: usize,
    /// The dtype of that gradient.
    pub(crate) dy: DType,
    /// A bit for each input, of floats, whose gradient is wanted.
    pub(crate) wanted: u64,
}

impl Signature<'_> {
    /// The dtypes of the tensors that a program with so many results writes.
    pub(crate) fn written(&self, count: usize) -> Vec<DType> {
        let Some(Backward { wanted, .. }) = self.backward else {
            return (0..count).map(|number| self.output(number)).collect();
        };
        let inputs = self.inputs.iter().enumerate().filter(|(input, _)| wanted >> input & 1 == 1);
        inputs.map(|(_, dtype)| dtype.widened()).collect()
    }

    pub(crate) fn output(&self, number: usize) -> DType {
        self.outputs.get(number).copied().unwrap_or(self.default)
    }

    /// The type of decimals and of the `M_` constants.
    fn real(&self) -> DType {
        let mut all = self.inputs.iter().chain(self.weights).chain(self.outputs);
        let wide = self.output(0) == DType::F64 || all.any(|&dtype| dtype == DType::F64);
        if wide { DType::F64 } else { DType::F32 }
    }
}

/// Checks and lowers a program, whose operands the caller has kept within the limits.
pub(crate) fn compile(source: Source, signature: &Signature) -> Result<Program, Diagnostic> {
    let lower = |part: Part, text: &str, outputs: usize| {
        let steps = lexer::tokens(text).and_then(|tokens| parser::parse(&tokens));
        let block = steps.and_then(|steps| lower::lower(&steps, part, signature, outputs));
        block.map_err(|fault: Fault| fault.locate(part.name(), text))
    };
    let mut program = Program::default();
    program.tensor_count = signature.inputs.len() + usize::from(signature.backward.is_some());
    program.weight_count = signature.weights.len();
    let body = if source.fold.is_some() { Part::ReductionBody } else { Part::Body };
    program.body = lower(body, source.body, signature.outputs.len().max(1))?;
    if let Some((init, combine)) = source.fold {
        program.init = lower(Part::Init, init, program.body.results.len())?;
        program.combine = lower(Part::Combine, combine, program.body.results.len())?;
    }
    Ok(program)
}
