//! A call as a kernel sees it.

use super::{Declaration, Error, Result};
use crate::abi::{self, NnCall, NnCode, NnOperand, NnScratch, NnView};
use crate::params::Parameters;
use crate::program::{Block, Instruction, Program};
use crate::{DType, Dims, Element, Layout, Op, Scalar};
use bytemuck::Pod;
use std::any::TypeId;
use std::cell::Cell;
use std::mem::offset_of;

/// What the handles of a call's buffers are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Memory {
    /// Addresses.
    Host,
    /// Boxes of this type.
    Device(TypeId),
    /// Null: the call is only a question.
    None,
    /// Positions in a list of buffers: the call is only planned.
    Listed,
}

impl Memory {
    /// The buffer behind a handle.
    ///
    /// # Safety
    /// `handle` is a handle of this kind of memory, which lives for `'a`.
    pub(super) unsafe fn buffer<'a, B: 'static>(self, handle: *mut abi::Void) -> Result<&'a B> {
        if self != Self::Device(TypeId::of::<B>()) || handle.is_null() {
            return Err(Error::internal("this operand has no buffer of that type"));
        }
        // SAFETY: device handles are boxes of the type whose id was just compared.
        Ok(unsafe { &*handle.cast::<B>() })
    }
}

/// One validated call. The operation's entry in [`Op`] gives its operands and their shapes.
pub struct Call<'a> {
    pub(super) raw: &'a NnCall,
    op: Op,
    dtype: DType,
    pub(super) memory: Memory,
    pub(super) scratch: &'a NnScratch,
    /// The declaration, if this is a call of an own operation.
    pub(super) custom: Option<&'a Declaration>,
    /// A bit for each output that was lent as mutable.
    lent: Cell<u64>,
}

/// An input or output that is present: a view or an immediate scalar.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub(super) raw: &'a NnOperand,
    dtype: DType,
    memory: Memory,
}

const _: () = assert!(size_of::<Layout>() == size_of::<NnView>() - offset_of!(NnView, offset));
const _: () = assert!(cfg!(target_endian = "little"), "a scalar is read from a word's low bytes");

impl<'a> Operand<'a> {
    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its shape, strides and offset. A scalar's strides are 0.
    #[inline]
    pub fn layout(&self) -> &'a Layout {
        let view = std::ptr::from_ref(&self.raw.view);
        // SAFETY: `Layout` is `repr(C)` and has the integers of the view from `offset` on.
        unsafe { &*view.byte_add(offset_of!(NnView, offset)).cast::<Layout>() }
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &'a Dims {
        self.layout().shape()
    }

    /// The lengths, where the operation fixes the rank.
    ///
    /// # Errors
    /// The rank is not `N`.
    #[inline]
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let shape = self.shape();
        shape[..].try_into().map_err(|_| Error::internal(format!("{shape:?} has no rank {N}")))
    }

    /// Its value, if it is an immediate scalar.
    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        (self.raw.kind == abi::NN_SCALAR).then(|| Scalar::from_bits(self.dtype, self.raw.scalar))
    }

    /// An output's factor: store `factor * old + result`, and with 0 do not read the old contents.
    #[inline]
    pub fn factor(&self) -> f64 {
        self.raw.factor
    }

    /// Its buffer, in a plugin with [`DeviceMemory`](super::DeviceMemory).
    ///
    /// # Errors
    /// It is a scalar, or `B` is not the plugin's buffer type.
    pub fn buffer<B: 'static>(&self) -> Result<&'a B> {
        // SAFETY: the host keeps the buffers of a call alive until the kernel returns.
        unsafe { self.memory.buffer(self.raw.view.buffer) }
    }

    /// Its buffer's number, if it is a view in a call of a [`CallList`](super::CallList).
    #[inline]
    pub fn buffer_number(&self) -> Option<usize> {
        let is_listed = self.memory == Memory::Listed && self.raw.kind == abi::NN_VIEW;
        is_listed.then(|| self.raw.view.buffer.addr())
    }

    /// The address of its first element or of its immediate value, or null in device memory.
    /// It is for kernels that go beyond [`Call::read`] and [`Call::write`].
    #[inline]
    pub fn address(&self) -> *mut u8 {
        if self.raw.kind == abi::NN_SCALAR {
            std::ptr::from_ref(&self.raw.scalar).cast_mut().cast()
        } else if self.memory == Memory::Host {
            let bytes = self.layout().offset() * self.dtype.size();
            self.raw.view.buffer.cast::<u8>().wrapping_add(bytes)
        } else {
            std::ptr::null_mut()
        }
    }

    /// Whether both are the same view of the same memory.
    pub fn is_same(&self, other: &Operand) -> bool {
        let start = |o: &Operand| match o.memory {
            Memory::Host => (o.address().addr(), 0),
            _ => (o.raw.view.buffer.addr(), o.layout().offset()),
        };
        self.raw.kind == abi::NN_VIEW
            && other.raw.kind == abi::NN_VIEW
            && start(self) == start(other)
            && self.layout().at_origin().same_elements(&other.layout().at_origin())
    }

    /// Its memory from the first element to the last, counted in `T`.
    fn extent<T>(&self) -> Result<*mut [T]> {
        let len = self.layout().span() * self.dtype.size() / size_of::<T>();
        match self.address() {
            _ if len == 0 => Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)),
            start if start.is_null() => Err(Error::internal("this operand is not in host memory")),
            start => Ok(std::ptr::slice_from_raw_parts_mut(start.cast(), len)),
        }
    }

    fn holding<T: Element>(self) -> Result<Self> {
        if self.dtype == T::DTYPE || (self.dtype, T::DTYPE) == (DType::Bool, DType::U8) {
            return Ok(self);
        }
        Err(Error::internal(format!("an operand of {} was taken for {}", self.dtype, T::DTYPE)))
    }
}

impl<'a> Call<'a> {
    /// # Safety
    /// `raw` obeys the ABI for `'a`, and its buffers are of this kind of memory.
    #[inline]
    pub(super) unsafe fn new(
        raw: &'a NnCall,
        memory: Memory,
        scratch: &'a NnScratch,
    ) -> Result<Self> {
        let known = Op::from_code(raw.op).zip(DType::from_code(raw.dtype));
        let (op, dtype) = known.ok_or_else(|| Error::unsupported("unknown operation or dtype"))?;
        Ok(Self { raw, op, dtype, memory, scratch, custom: None, lent: Cell::new(0) })
    }

    /// The operation.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// The dtype of the row.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The operation's parameters.
    ///
    /// # Errors
    /// The operation's parameters are not a `P`.
    #[inline]
    pub fn params<P: Parameters>(&self) -> Result<P> {
        let words = self.param_words();
        let expected = self.op.def().params.is_some_and(|def| def.name == P::DEF.name);
        if words.is_empty() || !expected {
            return Err(Error::internal(format!("its parameters are not {}", P::DEF.name)));
        }
        P::unpack(&words[1..]).ok_or_else(|| Error::unsupported("a parameter has an unknown value"))
    }

    /// The words of its parameter struct, which tell whether two calls have the same parameters.
    #[inline]
    #[doc(hidden)]
    pub fn param_words(&self) -> &'a [u64] {
        let words = self.raw.params.cast::<u64>();
        if words.is_null() {
            return &[];
        }
        // SAFETY: a parameter struct is 64-bit words, of which the first is its size in bytes.
        unsafe { std::slice::from_raw_parts(words, *words as usize / 8) }
    }

    /// How many inputs there are, absent ones included.
    #[inline]
    pub fn input_count(&self) -> usize {
        self.raw.input_count
    }

    /// How many outputs there are, absent ones included.
    #[inline]
    pub fn output_count(&self) -> usize {
        self.raw.output_count
    }

    #[inline]
    fn operand(&self, list: *const NnOperand, count: usize, index: usize) -> Option<Operand<'a>> {
        // SAFETY: the list has `count` operands, `operand_size` bytes apart.
        let raw =
            (index < count).then(|| unsafe { &*list.byte_add(index * self.raw.operand_size) })?;
        let dtype = DType::from_code(raw.view.dtype).filter(|_| raw.kind != abi::NN_ABSENT)?;
        Some(Operand { raw, dtype, memory: self.memory })
    }

    /// An input, unless it is absent.
    #[inline]
    pub fn optional_input(&self, index: usize) -> Option<Operand<'a>> {
        self.operand(self.raw.inputs, self.raw.input_count, index)
    }

    /// An output, unless nobody wants it.
    #[inline]
    pub fn optional_output(&self, index: usize) -> Option<Operand<'a>> {
        self.operand(self.raw.outputs, self.raw.output_count, index)
    }

    /// An input that is always there.
    ///
    /// # Errors
    /// It is absent.
    #[inline]
    pub fn input(&self, index: usize) -> Result<Operand<'a>> {
        self.optional_input(index).ok_or_else(|| absent("input", index))
    }

    /// An output that is always there.
    ///
    /// # Errors
    /// It is absent.
    #[inline]
    pub fn output(&self, index: usize) -> Result<Operand<'a>> {
        self.optional_output(index).ok_or_else(|| absent("output", index))
    }

    /// The output that is the same view as this input, if any. Such memory is lent once, by
    /// [`write`](Self::write).
    pub fn in_place_output(&self, input: usize) -> Option<usize> {
        let input = self.optional_input(input)?;
        (0..self.output_count())
            .find(|&i| self.optional_output(i).is_some_and(|o| o.is_same(&input)))
    }

    /// An input in host memory, from its first element to its last. Its layout's strides index the
    /// slice, and its offset is already applied. A scalar is one element, and a bool a `u8`.
    ///
    /// # Errors
    /// It is absent, of another dtype, in device memory, or also an output.
    pub fn read<T: Element + Pod>(&self, input: usize) -> Result<&'a [T]> {
        self.input(input)?.holding::<T>()?;
        self.shared(input)
    }

    /// The bytes that [`read`](Self::read) would give, of any dtype.
    ///
    /// # Errors
    /// As for `read`.
    pub fn read_bytes(&self, input: usize) -> Result<&'a [u8]> {
        self.shared(input)
    }

    /// An output in host memory, like [`read`](Self::read). Each can be taken once.
    ///
    /// # Errors
    /// It is absent, of another dtype, in device memory, or already taken.
    pub fn write<T: Element + Pod>(&self, output: usize) -> Result<&'a mut [T]> {
        self.output(output)?.holding::<T>()?;
        self.exclusive(output)
    }

    /// The bytes that [`write`](Self::write) would give, of any dtype.
    ///
    /// # Errors
    /// As for `write`.
    pub fn write_bytes(&self, output: usize) -> Result<&'a mut [u8]> {
        self.exclusive(output)
    }

    fn shared<T: Pod>(&self, input: usize) -> Result<&'a [T]> {
        let extent = self.input(input)?.extent::<T>()?;
        if let Some(output) = self.in_place_output(input) {
            return Err(Error::internal(format!("input {input} is output {output}: write that")));
        }
        // SAFETY: the host keeps the extent alive, aligned and initialized, and no output's extent
        // overlaps it, since none is the same view. Any bits are a `T`.
        Ok(unsafe { &*extent })
    }

    fn exclusive<T: Pod>(&self, output: usize) -> Result<&'a mut [T]> {
        let extent = self.output(output)?.extent::<T>()?;
        let bit = 1_u64.checked_shl(output as u32).filter(|bit| self.lent.get() & bit == 0);
        let bit = bit.ok_or_else(|| Error::internal(format!("output {output} was taken twice")))?;
        self.lent.set(self.lent.get() | bit);
        // SAFETY: as in `shared`. No other output overlaps it, an input that is the same view is
        // never lent, and the bit keeps it from being lent again.
        Ok(unsafe { &mut *extent })
    }

    /// A key under which to cache what is compiled from this call's program.
    pub fn program_id(&self) -> Option<u64> {
        // SAFETY: the program is null or lives as long as the call.
        unsafe { self.raw.program.as_ref() }.map(|program| program.id)
    }

    /// A copy of the program of `pointwise` or `pointwise_reduce`.
    ///
    /// # Errors
    /// The operation takes none.
    pub fn program(&self) -> Result<Program> {
        // SAFETY: as in `program_id`.
        let raw = unsafe { self.raw.program.as_ref() };
        let raw = raw.ok_or_else(|| Error::internal("the call has no program"))?;
        let block = |code: &NnCode| -> Result<Block> {
            if code.count == 0 {
                return Ok(Block::default());
            }
            let instructions = (0..code.count).map(|i| {
                // SAFETY: there are `count` instructions, `instruction_size` bytes apart.
                let step = unsafe { &*code.instructions.byte_add(i * raw.instruction_size) };
                Instruction::from_abi(step).ok_or_else(|| Error::unsupported("unknown instruction"))
            });
            // SAFETY: code that is not empty has a result for each output.
            let results = unsafe { std::slice::from_raw_parts(code.results, self.output_count()) };
            Ok(Block {
                instructions: instructions.collect::<Result<_>>()?,
                results: results.into(),
            })
        };
        Ok(Program {
            tensor_count: raw.tensor_count,
            weight_count: raw.weight_count,
            body: block(&raw.body)?,
            init: block(&raw.init)?,
            combine: block(&raw.combine)?,
        })
    }
}

#[cold]
fn absent(side: &str, index: usize) -> Error {
    Error::internal(format!("{side} {index} is absent"))
}
