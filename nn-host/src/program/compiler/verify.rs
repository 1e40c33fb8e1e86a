//! Asserts all that backends are promised about a program. The tests and the fuzz target share it.

use super::Signature;
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::{DType, Op};
use std::collections::HashSet;

pub(crate) fn verify(program: &Program, signature: &Signature) {
    let written = signature.written(program.body.results.len());
    let results: Vec<DType> = written.into_iter().map(DType::widened).collect();
    assert!(signature.backward.is_some() || results.len() >= signature.outputs.len().max(1));
    let dy = signature.backward.map(|backward| backward.dy);
    let inputs = &[signature.inputs, dy.as_slice()].concat();
    block(&program.body, &Signature { inputs, ..*signature }, true, &results);
    if program.init != Block::default() {
        block(&program.init, &Signature { inputs: &[], ..*signature }, false, &results);
        block(
            &program.combine,
            &Signature { inputs: &results.repeat(2), ..*signature },
            false,
            &results,
        );
    }
}

/// Only a body has a position.
fn block(block: &Block, signature: &Signature, body: bool, results: &[DType]) {
    let mut dtypes = Vec::new();
    let mut used: HashSet<u32> = block.results.iter().copied().collect();
    for instruction in &block.instructions {
        let args: Vec<DType> = instruction.args().iter().map(|&arg| dtypes[arg as usize]).collect();
        assert!(well_typed(instruction, &args, signature, body), "{instruction:?} of {args:?}");
        used.extend(instruction.args());
        dtypes.push(instruction.dtype);
    }
    assert!(block.results.iter().map(|&value| &dtypes[value as usize]).eq(results));
    assert_eq!(used.len(), dtypes.len(), "a value is unused");
    let distinct: HashSet<_> = block.instructions.iter().collect();
    assert_eq!(distinct.len(), dtypes.len(), "a value is computed twice");
}

fn well_typed(
    instruction: &Instruction,
    args: &[DType],
    signature: &Signature,
    body: bool,
) -> bool {
    let Instruction { code, dtype, immediate, .. } = *instruction;
    let integer = matches!(dtype, DType::I32 | DType::I64);
    let uniform = args.iter().all(|&arg| arg == dtype);
    let applies = |ops: &[Op]| {
        let op =
            instruction.op().filter(|op| ops.contains(op) && op.def().dtypes.contains(args[0]));
        matches!(args[0], DType::I32 | DType::I64 | DType::F32 | DType::F64)
            && args.iter().all(|&arg| arg == args[0])
            && op.is_some_and(|op| dtype == if op.is_predicate() { DType::Bool } else { args[0] })
    };
    match code {
        Code::Input => signature.inputs[immediate as usize] == dtype,
        Code::Weight => signature.weights[immediate as usize].widened() == dtype,
        Code::Constant => u128::from(immediate) >> (8 * dtype.size()) == 0 && !dtype.is_half(),
        Code::Index | Code::ReduceItem => body && dtype == DType::I64,
        Code::Coordinate => body && dtype == DType::I64 && immediate < signature.rank as u64,
        Code::Cast => !uniform && !dtype.is_half(),
        Code::Unary => applies(Op::UNARY),
        Code::Binary => applies(Op::BINARY),
        Code::Select => args == [DType::Bool, dtype, dtype],
        Code::Fma | Code::Fmod => uniform && matches!(dtype, DType::F32 | DType::F64),
        Code::Rem | Code::Shl | Code::Shr => uniform && integer,
        Code::And | Code::Or | Code::Xor => uniform && (integer || dtype == DType::Bool),
        _ => false,
    }
}
