//! The checked form of the pointwise language: typed instructions with no branch or loop.
//!
//! The host parses a user's text, applies C's conversions, turns `if` into selects and drops what
//! is unused. Every instruction defines one value from earlier ones, and none can fail.

use crate::abi::NnInstruction;
use crate::choices::choices;
use crate::{DType, Op};

choices! {
    /// What an instruction does. Arithmetic happens only in i32, i64, f32 and f64; values of other
    /// dtypes are only read, cast, selected and, for bool, combined bitwise.
    Code {
        /// This element of the input whose number is the immediate, in that input's own dtype.
        Input = 1 "input",
        /// The weight whose number is the immediate, counted from the first weight.
        Weight = 2 "weight",
        /// The element whose bits are the immediate's low bytes.
        Constant = 3 "constant",
        /// This element's row-major number, as i64.
        Index = 4 "index",
        /// This element's position along the axis whose number is the immediate, as i64.
        Coordinate = 5 "coordinate",
        /// This element's row-major number along the reduced axes alone, as i64.
        ReduceItem = 6 "reduce_item",
        /// The argument in the instruction's dtype, as the operation cast gives it.
        Cast = 7 "cast",
        /// The function of one element, such as neg, whose operation number is the immediate.
        Unary = 8 "unary",
        /// The operation from add to ge whose number is the immediate, on arguments of one dtype.
        Binary = 9 "binary",
        /// The second argument where the first, a bool, holds, and otherwise the third.
        Select = 10 "select",
        /// `a * b + c` of floats, with one rounding where the device can.
        Fma = 11 "fma",
        /// What is left by the integer division `a / b`, with a's sign, and 0 where b is 0.
        Rem = 12 "rem",
        /// The bitwise and of two integers or two bools.
        And = 13 "and",
        /// The bitwise or of two integers or two bools.
        Or = 14 "or",
        /// The bitwise exclusive or of two integers or two bools.
        Xor = 15 "xor",
        /// `a << b` of two integers of one dtype, with b taken modulo their width.
        Shl = 16 "shl",
        /// `a >> b` in the same way, keeping the sign.
        Shr = 17 "shr",
        /// C's `fmod` of two floats: exactly what is left of a by whole multiples of b, with a's sign.
        Fmod = 18 "fmod" since 2,
    }
}

impl Code {
    /// How many arguments it takes.
    pub const fn arity(self) -> usize {
        match self {
            Self::Input | Self::Weight | Self::Constant => 0,
            Self::Index | Self::Coordinate | Self::ReduceItem => 0,
            Self::Cast | Self::Unary => 1,
            Self::Binary | Self::Rem | Self::And | Self::Or | Self::Xor => 2,
            Self::Shl | Self::Shr | Self::Fmod => 2,
            Self::Select | Self::Fma => 3,
        }
    }
}

/// One instruction. It defines the value whose number is its position in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Instruction {
    /// What it does.
    pub code: Code,
    /// The dtype of its value.
    pub dtype: DType,
    /// What the code says, or zero.
    pub immediate: u64,
    args: [u32; 3],
}

impl Instruction {
    /// An instruction on the values with these numbers. Those past the code's arity are dropped.
    pub fn new(code: Code, dtype: DType, args: &[u32], immediate: u64) -> Self {
        let arg = |i| args.get(i).copied().filter(|_| i < code.arity()).unwrap_or(0);
        Self { code, dtype, immediate, args: std::array::from_fn(arg) }
    }

    /// The numbers of the values that it takes.
    pub fn args(&self) -> &[u32] {
        &self.args[..self.code.arity()]
    }

    /// The operation that a unary or binary instruction applies.
    pub fn op(&self) -> Option<Op> {
        let op = Op::from_code(self.immediate.try_into().ok()?);
        op.filter(|_| matches!(self.code, Code::Unary | Code::Binary))
    }

    /// Reads the ABI's form, if its code and dtype are known.
    pub fn from_abi(raw: &NnInstruction) -> Option<Self> {
        let (code, dtype) = (Code::from_code(raw.code)?, DType::from_code(raw.dtype)?);
        Some(Self::new(code, dtype, &raw.args, raw.immediate))
    }

    /// Its form in the ABI.
    pub fn to_abi(&self) -> NnInstruction {
        let Self { code, dtype, immediate, args } = *self;
        NnInstruction { code: code.code(), dtype: dtype.code(), args, reserved: 0, immediate }
    }
}

/// A list of instructions, and the values that are its results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Block {
    /// The instructions, in order.
    pub instructions: Vec<Instruction>,
    /// For each output, the number of the value that it takes.
    pub results: Vec<u32>,
}

impl Block {
    /// Appends an instruction, and gives the number of its value.
    pub fn push(&mut self, code: Code, dtype: DType, args: &[u32], immediate: u64) -> u32 {
        self.instructions.push(Instruction::new(code, dtype, args, immediate));
        (self.instructions.len() - 1) as u32
    }
}

/// A whole program. [`NnProgram`](crate::abi::NnProgram) says what its parts mean.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Program {
    /// How many of the call's inputs are tensors. The weights follow them.
    pub tensor_count: usize,
    /// How many weights there are.
    pub weight_count: usize,
    /// Gives one element's results.
    pub body: Block,
    /// Gives a reduction's first accumulators. It is empty for `pointwise`.
    pub init: Block,
    /// Gives a reduction's next accumulators. It is empty for `pointwise`.
    pub combine: Block,
}
