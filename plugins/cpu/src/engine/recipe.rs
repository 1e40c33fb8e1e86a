//! A list of steps, and the blocks of memory in which it runs.

use super::pairs::{self, Pairing};
use super::{BLOCK_BYTES, Step, cast, steps};
use crate::simd::Isa;
use nn_plugin_api::program::{Block, Code, Instruction};
use nn_plugin_api::sdk::{Error, Result};
use nn_plugin_api::{DType, Op, Scalar};
use smallvec::{SmallVec, smallvec};
use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;

/// The bytes of one block of any dtype. The extra line keeps blocks from sharing cache sets.
pub(super) const SLOT: usize = BLOCK_BYTES + 64;

/// Something that a recipe has for each element.
#[derive(Clone, Copy)]
pub struct Value {
    node: usize,
    pub dtype: DType,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The input with this number, which whoever runs the recipe supplies.
    Input(usize),
    Constant(u64),
    Step(Step, [usize; 3]),
}

#[derive(Clone, Copy)]
struct Node {
    kind: Kind,
    dtype: DType,
    /// The last node that reads it.
    needed_until: usize,
    slot: usize,
    /// The result that it may write straight to its output.
    result: Option<usize>,
}

#[derive(Default)]
pub struct Recipe {
    nodes: SmallVec<[Node; 12]>,
    results: SmallVec<[Value; 4]>,
    slots: usize,
}

fn unknown() -> Error {
    Error::unsupported("it has no such function for this dtype")
}

impl Recipe {
    fn push(&mut self, kind: Kind, dtype: DType) -> Value {
        let node = self.nodes.len();
        self.nodes.push(Node { kind, dtype, needed_until: node, slot: 0, result: None });
        Value { node, dtype }
    }

    /// An input as it is stored.
    pub fn raw(&mut self, number: usize, dtype: DType) -> Value {
        self.push(Kind::Input(number), dtype)
    }

    /// An input, ready for arithmetic: f32 for halves, and 0 or 1 for bools.
    pub fn input(&mut self, number: usize, dtype: DType) -> Value {
        let raw = self.raw(number, dtype);
        if dtype == DType::Bool {
            self.step(cast(dtype, dtype).0, dtype, &[raw])
        } else {
            self.cast(raw, dtype.widened())
        }
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Value {
        self.push(Kind::Constant(value.to_bits(dtype).unwrap_or(0)), dtype)
    }

    /// A step that gives `dtype`, and takes the dtypes of `args`, of which there is at least one.
    pub fn step(&mut self, step: Step, dtype: DType, args: &[Value]) -> Value {
        let node = self.nodes.len();
        args.iter().for_each(|arg| {
            self.nodes[arg.node].needed_until = self.nodes[arg.node].needed_until.max(node)
        });
        self.push(
            Kind::Step(step, std::array::from_fn(|i| args.get(i).unwrap_or(&args[0]).node)),
            dtype,
        )
    }

    pub fn cast(&mut self, mut value: Value, dtype: DType) -> Value {
        while value.dtype != dtype {
            let (step, next) = cast(value.dtype, dtype);
            value = match self.nodes[value.node].kind {
                Kind::Constant(bits) => {
                    let (from, mut to) = (bits.to_le(), 0_u64);
                    // SAFETY: each has room for one element of any dtype, in its first bytes.
                    unsafe {
                        step(Isa::Portable, 1, (&raw mut to).cast(), [(&raw const from).cast(); 3])
                    };
                    self.push(Kind::Constant(u64::from_le(to)), next)
                }
                _ => self.step(step, next, &[value]),
            };
        }
        value
    }

    fn number(&self, value: Value) -> Option<f64> {
        match self.nodes[value.node].kind {
            Kind::Constant(bits) => Some(Scalar::from_bits(value.dtype, bits).to_f64()),
            _ => None,
        }
    }

    /// A power whose base or exponent is one of the usual numbers, by cheaper steps than `pow`.
    fn usual_power(&mut self, base: Value, exponent: Value) -> Option<Value> {
        let (step, arg) = match (self.number(base), self.number(exponent)) {
            (_, Some(exponent)) => (steps::power(exponent, base.dtype)?, base),
            (Some(2.0), _) => (steps::exp2(base.dtype)?, exponent),
            // In f64 the rounding of the logarithm does not show, so the powers that f32 holds stay exact.
            (Some(number), _) if base.dtype == DType::F32 && number > 1.0 && number.is_finite() => {
                let args = [
                    self.cast(exponent, DType::F64),
                    self.constant(number.log2().into(), DType::F64),
                ];
                let doublings = self.function(Op::Mul, &args).ok()?;
                let power = self.step(steps::exp2(DType::F64)?, DType::F64, &[doublings]);
                return Some(self.cast(power, DType::F32));
            }
            _ => return None,
        };
        Some(self.step(step, base.dtype, &[arg]))
    }

    /// A unary or binary operation, on arguments of one dtype.
    pub fn function(&mut self, op: Op, args: &[Value]) -> Result<Value> {
        let dtype = args[0].dtype;
        let step = steps::function(op, dtype).filter(|_| args.iter().all(|arg| arg.dtype == dtype));
        let step = step.ok_or_else(unknown)?;
        if let (Op::Pow, &[base, exponent]) = (op, args)
            && let Some(power) = self.usual_power(base, exponent)
        {
            return Ok(power);
        }
        Ok(self.step(step, if op.is_predicate() { DType::Bool } else { dtype }, args))
    }

    /// A program's instructions, of which `leaf` gives the inputs, weights and positions. It gives
    /// the block's results.
    pub fn block(
        &mut self,
        block: &Block,
        mut leaf: impl FnMut(&mut Self, &Instruction) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let mut values: Vec<Value> = Vec::with_capacity(block.instructions.len());
        let pairs = pairs::find(block);
        for (instruction, pairing) in block.instructions.iter().zip(pairs) {
            let args: SmallVec<[Value; 3]> =
                instruction.args().iter().map(|&arg| values[arg as usize]).collect();
            match pairing {
                Pairing::Alone => {}
                // Nothing reads its value.
                Pairing::Inner => {
                    values.push(args[0]);
                    continue;
                }
                Pairing::Outer(step, args) => {
                    let args = args.map(|arg| values[arg as usize]);
                    values.push(self.step(step, instruction.dtype, &args));
                    continue;
                }
            }
            let dtype = instruction.dtype;
            values.push(match instruction.code {
                Code::Constant => self.push(Kind::Constant(instruction.immediate), dtype),
                Code::Cast => self.cast(args[0], dtype),
                Code::Unary | Code::Binary => {
                    self.function(instruction.op().ok_or_else(unknown)?, &args)?
                }
                _ if args.is_empty() => leaf(self, instruction)?,
                code => {
                    self.step(steps::instruction(code, dtype).ok_or_else(unknown)?, dtype, &args)
                }
            });
        }
        Ok(block.results.iter().map(|&result| values[result as usize]).collect())
    }

    /// Adds a result. It gets a block of its own, so that writing one output cannot change another.
    pub fn result(&mut self, mut value: Value) {
        value = match self.nodes[value.node].kind {
            Kind::Input(_) => self.step(steps::copy(value.dtype), value.dtype, &[value]),
            Kind::Constant(_) => self.step(steps::fill(value.dtype), value.dtype, &[value]),
            Kind::Step(..) => value,
        };
        self.nodes[value.node].needed_until = usize::MAX;
        self.results.push(value);
    }

    /// Lets a result's step write its output, unless a later step reads an input for which
    /// `is_output` holds.
    pub(super) fn redirect(&mut self, result: usize, is_output: impl Fn(usize) -> bool) {
        let at = self.results[result].node;
        let is_read_later = |node: &Node| matches!(node.kind, Kind::Input(number) if node.needed_until > at && is_output(number));
        if matches!(self.nodes[at].kind, Kind::Step(..)) && !self.nodes.iter().any(is_read_later) {
            self.nodes[at].result.get_or_insert(result);
        }
    }

    /// Drops the steps that no result needs, and says which of this many inputs are still read.
    pub(super) fn prune(&mut self, inputs: usize) -> SmallVec<[bool; 8]> {
        let mut is_read = smallvec![false; inputs];
        let mut is_needed = vec![false; self.nodes.len()];
        self.results.iter().for_each(|result| is_needed[result.node] = true);
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            match node.kind {
                _ if !is_needed[index] => {
                    (node.kind, node.needed_until) = (Kind::Constant(0), index)
                }
                Kind::Step(_, args) => args.into_iter().for_each(|arg| is_needed[arg] = true),
                Kind::Input(number) => is_read[number] = true,
                Kind::Constant(_) => {}
            }
        }
        is_read
    }

    /// How many values it has.
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn steps(&self) -> usize {
        self.nodes.iter().filter(|node| matches!(node.kind, Kind::Step(..))).count()
    }

    /// How many elements a block has, where its operands have at most `size` bytes each.
    pub(super) fn block_len(&self, size: usize) -> usize {
        BLOCK_BYTES / self.nodes.iter().map(|node| node.dtype.size()).fold(size, usize::max)
    }

    pub(super) fn results(&self) -> &[Value] {
        &self.results
    }

    /// Gives each constant and step a slot, reusing those whose values are no longer needed, and
    /// says how many bytes a thread needs for them.
    pub(super) fn assign_slots(&mut self) -> usize {
        let mut free: SmallVec<[usize; 8]> = SmallVec::new();
        self.slots = 0;
        for index in 0..self.nodes.len() {
            let kind = self.nodes[index].kind;
            let reused = match kind {
                Kind::Input(_) => continue,
                Kind::Constant(_) if self.nodes[index].needed_until == index => continue,
                Kind::Constant(_) => None,
                Kind::Step(..) => free.pop(),
            };
            self.nodes[index].slot = reused.unwrap_or(self.slots);
            self.slots += usize::from(reused.is_none());
            let Kind::Step(_, args) = kind else { continue };
            for node in args.map(|arg| &self.nodes[arg]) {
                if matches!(node.kind, Kind::Step(..))
                    && node.needed_until == index
                    && !free.contains(&node.slot)
                {
                    free.push(node.slot);
                }
            }
        }
        self.slots * SLOT
    }
}

/// A recipe with one thread's memory.
pub(super) struct Machine<'a> {
    isa: Isa,
    recipe: &'a Recipe,
    slots: *mut u8,
    /// Where each node's block is.
    places: SmallVec<[*mut u8; 12]>,
}

impl<'a> Machine<'a> {
    /// Takes its slots from the front of `memory`, and fills the constants for blocks of up to `len`.
    ///
    /// # Safety
    /// `memory` leads to as many bytes as `assign_slots` said, aligned and the caller's alone. `len`
    /// is at most the recipe's `block_len`.
    pub unsafe fn new(isa: Isa, recipe: &'a Recipe, memory: &mut *mut u8, len: usize) -> Self {
        let start = std::mem::replace(memory, memory.wrapping_add(recipe.slots * SLOT));
        for (index, node) in recipe.nodes.iter().enumerate() {
            if let (Kind::Constant(bits), true) = (node.kind, node.needed_until > index) {
                // SAFETY: the caller's promise, and a slot holds a block.
                steps::by_size!(node.dtype, T => unsafe {
                    let block = start.add(node.slot * SLOT).cast::<MaybeUninit<T>>();
                    from_raw_parts_mut(block, len).fill(MaybeUninit::new(bits as T));
                });
            }
        }
        Self {
            isa,
            recipe,
            slots: start,
            places: recipe.nodes.iter().map(|node| start.wrapping_add(node.slot * SLOT)).collect(),
        }
    }

    /// Computes one block. A result that was [redirected](Recipe::redirect) goes where `output`
    /// says, if it says.
    ///
    /// # Safety
    /// The memory given to `new` is still this machine's, and `len` is at most the one given there.
    /// `input` gives `len` elements of each input's dtype, and `output` of each result's. An output
    /// is apart from all else, or is an input that `redirect` was told of.
    #[inline]
    pub unsafe fn run(
        &mut self,
        len: usize,
        input: impl Fn(usize) -> *const u8,
        output: impl Fn(usize) -> Option<*mut u8>,
        mut after_step: impl FnMut(),
    ) {
        let places = &mut self.places[..];
        for (index, node) in self.recipe.nodes.iter().enumerate() {
            match node.kind {
                Kind::Input(number) => places[index] = input(number).cast_mut(),
                Kind::Constant(_) => {}
                Kind::Step(step, args) => {
                    let slot = self.slots.wrapping_add(node.slot * SLOT);
                    places[index] = node.result.and_then(&output).unwrap_or(slot);
                    let from = args.map(|arg| places[arg].cast_const());
                    // SAFETY: the arguments have the step's dtypes, and its slot is none of theirs.
                    unsafe { step(self.isa, len, places[index], from) };
                    after_step();
                }
            }
        }
    }

    /// The block of a result, after `run`.
    pub fn result(&self, index: usize) -> *const u8 {
        self.places[self.recipe.results[index].node]
    }
}
