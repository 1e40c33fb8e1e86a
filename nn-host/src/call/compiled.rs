//! A checked program, ready to cross the ABI.

use crate::DType;
use nn_plugin_api::abi::{NnCode, NnInstruction, NnProgram};
use nn_plugin_api::program::{Block, Instruction, Program};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A program for one list of operand dtypes and one rank.
///
/// The call that carries it gives its tensors, then each weight as `Arg::Typed`, and for a
/// reduction then each output's alpha as an f64. A beta is that output's factor.
#[derive(Clone)]
pub(crate) struct Compiled(Arc<Parts>);

struct Parts {
    id: u64,
    program: Program,
    outputs: Vec<DType>,
    /// The body, init and combine in the ABI's form.
    code: [Vec<NnInstruction>; 3],
    since: u32,
}

impl Compiled {
    /// `outputs` are the dtypes of the output tensors.
    pub fn new(program: Program, outputs: Vec<DType>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let blocks = [&program.body, &program.init, &program.combine];
        let code = blocks.map(|block| block.instructions.iter().map(Instruction::to_abi).collect());
        let since = blocks.iter().flat_map(|block| &block.instructions).map(|step| {
            step.code.since().max(step.dtype.since()).max(step.op().map_or(0, |op| op.since()))
        });
        let since = since.max().unwrap_or(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Parts { id, program, outputs, code, since }))
    }

    /// A number that no other program of this process has.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn program(&self) -> &Program {
        &self.0.program
    }

    pub fn outputs(&self) -> &[DType] {
        &self.0.outputs
    }

    /// The oldest ABI minor that has all its instructions.
    pub fn since(&self) -> u32 {
        self.0.since
    }

    /// It points into `self`.
    pub fn abi(&self) -> NnProgram {
        let parts = &*self.0;
        let code = |index: usize, block: &Block| NnCode {
            instructions: parts.code[index].as_ptr(),
            count: parts.code[index].len(),
            results: block.results.as_ptr(),
        };
        let mut raw = NnProgram::new(parts.id);
        raw.tensor_count = parts.program.tensor_count;
        raw.weight_count = parts.program.weight_count;
        raw.body = code(0, &parts.program.body);
        raw.init = code(1, &parts.program.init);
        raw.combine = code(2, &parts.program.combine);
        raw
    }
}
