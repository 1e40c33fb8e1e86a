//! One call in progress, and its temporary memory.
//!
//! A kernel takes all its temporary memory before it writes an output, since the host calls it
//! again after it has run out.

use crate::Cpu;
use crate::engine::convert;
use crate::simd::{Isa, Real};
use crate::threads::{Pool, Scratch};
use crate::view::View;
use bytemuck::Pod;
use nn_plugin_api::sdk::{Call, Error, Result, ScratchBuffer};
use smallvec::SmallVec;
use std::cell::RefCell;

pub struct Work<'a> {
    pub call: &'a Call<'a>,
    pub pool: &'a Pool,
    pub isa: Isa,
    /// The bytes of second-level cache for each thread.
    pub cache: usize,
    /// The longest side of a tile in Winograd's method, or 0 if convolutions may not take it.
    pub winograd_tile: usize,
    held: RefCell<SmallVec<[ScratchBuffer<'a>; 8]>>,
    /// Results that were staged whole, and the outputs that they go to.
    staged: RefCell<Vec<(View<'a>, View<'a>)>>,
}

impl<'a> Work<'a> {
    #[inline]
    pub fn new(cpu: &'a Cpu, call: &'a Call<'a>) -> Self {
        let Cpu { isa, cache, winograd_tile, ref pool } = *cpu;
        let (held, staged) = Default::default();
        Self { call, pool, isa, cache, winograd_tile, held, staged }
    }

    /// Runs a kernel, and then delivers the results that it staged whole.
    #[inline]
    pub fn run(
        cpu: &'a Cpu,
        call: &'a Call<'a>,
        kernel: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let work = Self::new(cpu, call);
        kernel(&work)?;
        for (from, to) in work.staged.take() {
            // SAFETY: the promise of `copy_at_end`, and the kernel's borrows have ended.
            unsafe { convert(work.pool, work.isa, from, to, 0.0) };
        }
        Ok(())
    }

    /// Runs a step that writes no output, and gives its memory back.
    pub fn briefly<R>(&self, step: impl FnOnce(&Self) -> R) -> R {
        let (held, staged) = Default::default();
        step(&Self { held, staged, ..*self })
    }

    /// Converts `from` into `to` once the kernel has succeeded.
    ///
    /// # Safety
    /// `from` lies in a [`buffer`](Self::buffer) of this call, and `to` is an output of its shape.
    pub unsafe fn copy_at_end(&self, from: View<'a>, to: View<'a>) {
        self.staged.borrow_mut().push((from, to));
    }

    /// Temporary memory with arbitrary contents, aligned to 64 bytes, until the call ends.
    #[allow(clippy::mut_from_ref, reason = "each call gives other memory")]
    #[inline]
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<&mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        let bytes = len
            .checked_mul(size_of::<T>())
            .ok_or_else(|| Error::out_of_memory("its scratch size overflows"))?;
        self.bytes(bytes).map(bytemuck::cast_slice_mut)
    }

    #[allow(clippy::mut_from_ref, reason = "each call gives other memory")]
    fn bytes(&self, len: usize) -> Result<&mut [u8]> {
        let mut buffer = self.call.scratch().take(len)?;
        let memory: *mut [u8] = buffer.bytes()?;
        self.held.borrow_mut().push(buffer);
        // SAFETY: the memory is the pool's, so it does not move with its handle, which `self` holds.
        Ok(unsafe { &mut *memory })
    }

    /// Temporary memory with `len` elements for each of `workers` threads, on cache lines of
    /// their own.
    #[inline]
    pub fn scratch<T: Pod>(&self, workers: usize, len: usize) -> Result<Scratch<'_, T>> {
        let workers = workers.clamp(1, self.pool.threads());
        Ok(Scratch::new(self.buffer(Scratch::<T>::len(workers, len))?, workers))
    }

    /// The bytes that each thread may take where more of them only makes an algorithm faster.
    pub fn allowance(&self) -> usize {
        ((64 << 20) / self.pool.threads()).clamp(1 << 20, 8 << 20)
    }

    /// An output's factor, or 0 if it is absent.
    pub fn factor<T: Real>(&self, index: usize) -> T {
        T::of(self.call.optional_output(index).map_or(0.0, |output| output.factor()))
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
