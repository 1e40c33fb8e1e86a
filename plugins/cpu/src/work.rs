//! One call in progress: its temporary memory, and its operands in the order that a kernel wants.
//!
//! A kernel takes all its temporary memory before it writes an output, since the host calls it
//! again after it has run out.

use crate::simd::{Isa, Real};
use crate::threads::Pool;
use crate::view::{ROW_MAJOR, View, dense, in_order, row_major};
use crate::{Cpu, engine};
use bytemuck::Pod;
use nn_plugin_api::sdk::{Call, Error, Result, ScratchBuffer};
use nn_plugin_api::{Element, Layout};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};

/// The temporary bytes that any conversion needs for each thread.
const CONVERSION_BYTES: usize = 32 << 10;

pub struct Work<'a> {
    pub call: &'a Call<'a>,
    pub pool: &'a Pool,
    pub isa: Isa,
    /// The bytes of second-level cache for each thread.
    pub cache: usize,
    held: RefCell<SmallVec<[ScratchBuffer<'a>; 8]>>,
    matrix_scratch: RefCell<Option<ScratchBuffer<'a>>>,
    /// The temporary memory of all the call's conversions.
    reserve: Cell<Option<*mut [u8]>>,
    /// The same while a conversion runs, until it asks for a buffer.
    offered: Cell<Option<*mut [u8]>>,
    /// Results that were staged, and the outputs that they go to.
    staged: RefCell<Vec<(View<'a>, View<'a>)>>,
}

impl<'a> Work<'a> {
    /// Runs a kernel, and then delivers the results that it staged.
    #[inline]
    pub fn run(
        cpu: &'a Cpu,
        call: &'a Call<'a>,
        kernel: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let (held, matrix_scratch, reserve, offered, staged) = Default::default();
        let work = Self {
            call,
            pool: &cpu.pool,
            isa: cpu.isa,
            cache: cpu.cache,
            held,
            matrix_scratch,
            reserve,
            offered,
            staged,
        };
        kernel(&work)?;
        // SAFETY: the kernel's borrows have ended, the stand-in is still held, and the target is an output.
        work.staged
            .take()
            .into_iter()
            .try_for_each(|(from, to)| unsafe { work.convert(from, to, 0.0) })
    }

    fn reserve(&self) -> Result<*mut [u8]> {
        let memory = match self.reserve.get() {
            Some(memory) => memory,
            None => self.per_thread::<u8>(CONVERSION_BYTES)?,
        };
        self.reserve.set(Some(memory));
        Ok(memory)
    }

    /// [`engine::convert`], where only the first that needs memory can run out of it.
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn convert(&self, from: View, to: View, factor: f64) -> Result<()> {
        if from.dtype != to.dtype || factor != 0.0 {
            self.offered.set(Some(self.reserve()?));
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { engine::convert(self, from, to, factor) };
        self.offered.set(None);
        outcome
    }

    /// Temporary memory with arbitrary contents, aligned to 64 bytes, until the call ends.
    #[allow(clippy::mut_from_ref, reason = "each call gives other memory")]
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<&mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        let bytes = len
            .checked_mul(size_of::<T>())
            .ok_or_else(|| Error::out_of_memory("its scratch size overflows"))?;
        if let Some(memory) = self.offered.take().filter(|memory| memory.len() >= bytes) {
            // SAFETY: it is offered to one conversion at a time, which keeps no borrow of it.
            return Ok(bytemuck::cast_slice_mut(&mut unsafe { &mut *memory }[..bytes]));
        }
        let mut buffer = self.call.scratch().take(bytes)?;
        let memory: *mut [T] = bytemuck::cast_slice_mut(buffer.bytes()?);
        self.held.borrow_mut().push(buffer);
        // SAFETY: the memory is the pool's, so it does not move with its handle, which `self` holds.
        Ok(unsafe { &mut *memory })
    }

    /// Temporary memory with `len` elements for each thread, on cache lines of their own.
    pub fn per_thread<T: Pod>(&self, len: usize) -> Result<&mut [T]> {
        self.buffer(len.next_multiple_of(128 / size_of::<T>()).saturating_mul(self.pool.threads()))
    }

    /// Lends the matrix kernel `len` elements for each thread: the same ones all through a call.
    pub fn with_matrix_scratch<T: Pod>(
        &self,
        len: usize,
        body: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let bytes = (len * size_of::<T>()).next_multiple_of(128) * self.pool.threads();
        let mut held = self.matrix_scratch.borrow_mut();
        let scratch = match &mut *held {
            Some(scratch) => scratch,
            None => held.insert(self.call.scratch().take(bytes)?),
        };
        body(bytemuck::cast_slice_mut(&mut scratch.bytes()?[..bytes]));
        Ok(())
    }

    /// An input with any strides: its own memory, or a row-major copy if it is not of `T`.
    pub fn strided<T: Element + Pod>(&self, index: usize) -> Result<(&[T], Layout)> {
        let input = self.call.input(index)?;
        match input.dtype() == T::DTYPE {
            true => Ok((self.call.read(index)?, *input.layout())),
            false => Ok((self.packed(index)?, row_major(input.shape()))),
        }
    }

    /// An output whose last axis is contiguous: its own memory, or else a row-major stand-in.
    pub fn output_rows<T: Element + Pod>(&self, index: usize) -> Result<(&mut [T], Layout)> {
        let output = self.call.output(index)?;
        match output.layout().axes().next_back() {
            Some((1, _) | (_, 1)) if output.dtype() == T::DTYPE => {
                Ok((self.call.write(index)?, *output.layout()))
            }
            _ => Ok((self.packed_output(index)?, row_major(output.shape()))),
        }
    }

    /// An input with no gaps and its axes stored in `order`: its own memory, or else a copy, which
    /// also converts it to `T`. An absent input is empty.
    pub fn input<T: Element + Pod>(&self, index: usize, order: &[usize]) -> Result<&[T]> {
        let Some(input) = self.call.optional_input(index) else { return Ok(&[]) };
        if input.dtype() == T::DTYPE && in_order(input.layout(), order).is_contiguous() {
            return self.call.read(index);
        }
        let copy = self.buffer(input.layout().len())?;
        // SAFETY: the copy is new, and no output is written meanwhile.
        unsafe {
            self.convert(input.into(), View::of(&raw mut *copy, dense(input.shape(), order)), 0.0)
        }?;
        Ok(copy)
    }

    /// The same in row-major order.
    pub fn packed<T: Element + Pod>(&self, index: usize) -> Result<&[T]> {
        self.input(
            index,
            &ROW_MAJOR[..self.call.optional_input(index).map_or(0, |input| input.shape().len())],
        )
    }

    /// An output like [`input`](Self::input), with its old contents if it has a factor or is
    /// updated in place. A copy goes to the real output when the kernel has succeeded.
    #[allow(clippy::mut_from_ref, reason = "an output is lent once, and a copy is new")]
    pub fn output<T: Element + Pod>(&self, index: usize, order: &[usize]) -> Result<&mut [T]> {
        let Some(output) = self.call.optional_output(index) else { return Ok(&mut []) };
        if output.dtype() == T::DTYPE && in_order(output.layout(), order).is_contiguous() {
            return self.call.write(index);
        }
        let copy: *mut [T] = self.buffer(output.layout().len())?;
        let view = View::of(copy, dense(output.shape(), order));
        if output.factor() != 0.0
            || self.call.op().def().output(index).is_some_and(|slot| slot.updates.is_some())
        {
            // SAFETY: the copy is new, and this output has not been lent.
            unsafe { self.convert(output.into(), view, 0.0) }?;
        }
        if output.dtype() != T::DTYPE {
            self.reserve()?;
        }
        self.staged.borrow_mut().push((view, output.into()));
        // SAFETY: `buffer` gave this memory, and the view is used only after this borrow.
        Ok(unsafe { &mut *copy })
    }

    /// The same in row-major order.
    pub fn packed_output<T: Element + Pod>(&self, index: usize) -> Result<&mut [T]> {
        self.output(
            index,
            &ROW_MAJOR[..self.call.optional_output(index).map_or(0, |output| output.shape().len())],
        )
    }

    /// An output's factor, or 0 if it is absent.
    pub fn factor<T: Real>(&self, index: usize) -> T {
        T::of(self.call.optional_output(index).map_or(0.0, |output| output.factor()))
    }

    /// Indices or labels, each checked to be below `bound`. One that equals `ignored` is `usize::MAX`.
    pub fn indices(&self, index: usize, bound: usize, ignored: Option<i64>) -> Result<&[usize]> {
        let given = self.packed::<i64>(index)?;
        let checked = self.buffer(given.len())?;
        for (position, (checked, &value)) in checked.iter_mut().zip(given).enumerate() {
            *checked = match usize::try_from(value) {
                _ if Some(value) == ignored => usize::MAX,
                Ok(value) if value < bound => value,
                _ => {
                    return Err(Error::invalid(format!(
                        "index {value}, at position {position}, is out of range for {bound} entries"
                    )));
                }
            };
        }
        Ok(checked)
    }
}

/// Registers a kernel that is generic over f32 and f64. Halves count as f32, where it declares them.
macro_rules! real_kernel {
    ($kernel:ident) => {
        |cpu, call| {
            $crate::work::Work::run(cpu, call, |work| match call.dtype() {
                nn_plugin_api::DType::F64 => $kernel::<f64>(work),
                _ => $kernel::<f32>(work),
            })
        }
    };
}
pub(crate) use real_kernel;
