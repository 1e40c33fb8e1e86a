//! A context's memory: where its buffers come from, and the pool that keeps them for reuse.

mod pool;
mod storage;
mod system;

pub(crate) use pool::class_size;
pub(crate) use storage::{Epoch, Lease, Storage};

use crate::error::error;
use crate::sync::{AtomicPtr, Mutex, MutexGuard};
use crate::table::{Table, checked};
use crate::{Device, ErrorKind, Result};
use nn_plugin_api::abi::{NnScratch, Void};
use pool::{Buffer, Pool, SMALLEST};
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

/// `len` zeros, or an error in place of the abort that `vec!` would give.
pub(crate) fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let out = |_| error!(OutOfMemory, "the host has no room for {len} elements");
    vector.try_reserve_exact(len).map_err(out)?;
    vector.resize(len, T::default());
    Ok(vector)
}

/// How much memory a backend holds, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// What live tensors hold.
    pub in_use: u64,
    /// What the pool keeps for reuse.
    pub pooled: u64,
    /// The most that tensors and kernels' scratch held at once, since the backend was opened or
    /// [`Backend::reset_peak_memory`](crate::Backend::reset_peak_memory).
    pub peak: u64,
}

/// Buffers are made and freed only under the context's lock. The pool has a lock of its own, so
/// that dropping a tensor waits for nothing.
pub(crate) struct Memory {
    table: Arc<Table>,
    /// The plugin's context, once it is open.
    context: AtomicPtr<Void>,
    alignment: usize,
    largest: usize,
    cap: usize,
    pool: Mutex<Pool>,
    /// A buffer of the smallest size that came back after the pool was last used, or null. Work on
    /// tiny tensors passes one buffer to and fro here, and never takes the pool's lock.
    spare: AtomicPtr<Void>,
}

impl Memory {
    pub fn new(table: Arc<Table>, device: &Device, cap: Option<u64>) -> Self {
        Self {
            table,
            context: AtomicPtr::new(null_mut()),
            alignment: device.alignment as usize,
            largest: device.largest_buffer.map_or(usize::MAX, |bytes| bytes as usize),
            cap: cap.map_or(usize::MAX, |bytes| bytes as usize),
            pool: Mutex::default(),
            spare: AtomicPtr::new(null_mut()),
        }
    }

    pub fn set_context(&self, context: *mut Void) {
        self.context.store(context, Ordering::Relaxed);
    }

    #[inline]
    pub fn context(&self) -> *mut Void {
        self.context.load(Ordering::Relaxed)
    }

    /// The pool, with its books up to date.
    #[inline]
    fn pool(&self) -> MutexGuard<'_, Pool> {
        let mut pool = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = self.take_spare() {
            pool.put_back(buffer);
        }
        pool
    }

    #[inline]
    fn take_spare(&self) -> Option<Buffer> {
        if self.spare.load(Ordering::Relaxed).is_null() {
            return None;
        }
        let handle = self.spare.swap(null_mut(), Ordering::Acquire);
        (!handle.is_null()).then_some(Buffer { handle, size: SMALLEST })
    }

    #[inline]
    fn give_back(&self, buffer: Buffer) {
        let keep = |handle| {
            self.spare.compare_exchange(null_mut(), handle, Ordering::Release, Ordering::Relaxed)
        };
        if buffer.size != SMALLEST || keep(buffer.handle).is_err() {
            self.pool().put_back(buffer);
        }
    }

    /// A buffer of at least `bytes`. The caller holds the context's lock.
    #[inline(always)]
    fn take(&self, bytes: usize) -> Result<Buffer> {
        let spare = if bytes <= SMALLEST { self.take_spare() } else { None };
        match spare {
            Some(buffer) => Ok(buffer),
            None => self.take_from_pool(bytes),
        }
    }

    fn take_from_pool(&self, bytes: usize) -> Result<Buffer> {
        // Buffers are filed under their aligned sizes, so a request must look there.
        let pooled = self.aligned(bytes).and_then(|bytes| self.pool().reuse(bytes));
        pooled.map_or_else(|| self.allocate(bytes), Ok)
    }

    #[inline]
    fn aligned(&self, bytes: usize) -> Option<usize> {
        let spare = self.alignment - 1;
        match self.alignment & spare {
            0 => Some(bytes.max(1).checked_add(spare)? & !spare),
            _ => bytes.max(1).checked_next_multiple_of(self.alignment),
        }
    }

    #[cold]
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let name = &self.table.name;
        let largest = self.largest.min(1 << 60);
        let Some(exact) = self.aligned(bytes).filter(|&size| size <= largest) else {
            return Err(error!(
                OutOfMemory,
                "{bytes} bytes do not fit in one buffer of backend {name:?}, whose limit is {largest}"
            ));
        };
        let in_use = self.pool().usage().in_use as usize;
        let room = self.cap.saturating_sub(in_use);
        if exact > room {
            return Err(error!(
                OutOfMemory,
                "{bytes} bytes beside the {in_use} in use would pass the memory cap of {}",
                self.cap
            ));
        }
        let rounded = self.aligned(class_size(exact));
        let size = rounded.filter(|&size| size <= largest.min(room)).unwrap_or(exact);
        let stale = self.pool().make_room(size, self.cap);
        self.free(stale);
        let buffer = self.create(size).or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory => {
                self.trim();
                self.create(exact)
            }
            _ => Err(error),
        })?;
        Ok(self.pool().adopt(buffer))
    }

    fn create(&self, size: usize) -> Result<Buffer> {
        let handle = match self.table.slots.alloc {
            None => system::allocate(size).cast(),
            Some(alloc) => {
                let mut handle = null_mut();
                // SAFETY: the context is open, and its lock is held.
                checked(|error| unsafe { alloc(self.context(), size as u64, &mut handle, error) })?;
                handle
            }
        };
        let name = &self.table.name;
        let out = || error!(OutOfMemory, "backend {name:?} has no room for {size} more bytes");
        Some(Buffer { handle, size }).filter(|_| !handle.is_null()).ok_or_else(out)
    }

    fn free(&self, buffers: Vec<Buffer>) {
        for Buffer { handle, size } in buffers {
            // SAFETY: `create` made each buffer in this way, the pool has given it up, and the
            // context's lock is held or the context has no other user.
            unsafe {
                match self.table.slots.free {
                    Some(free) => free(self.context(), handle),
                    None => system::release(handle.cast(), size),
                }
            }
        }
    }

    /// Frees all that the pool keeps. The caller holds the context's lock.
    pub fn trim(&self) {
        let buffers = self.pool().drain();
        self.free(buffers);
    }

    /// Takes back any scratch that a plugin kept, and frees everything.
    pub fn close(&self) {
        self.pool().recall_loans();
        self.trim();
    }

    pub fn usage(&self) -> MemoryUse {
        self.pool().usage()
    }

    pub fn reset_peak(&self) {
        self.pool().reset_peak();
    }

    /// How many requests the pool could not serve.
    pub fn allocations(&self) -> u64 {
        self.pool().misses()
    }

    /// The allocator that a plugin gets. It is valid for as long as `self` stays where it is.
    pub fn scratch(&self) -> NnScratch {
        unsafe extern "C" fn take(memory: *mut Void, bytes: u64) -> *mut Void {
            // SAFETY: the pointer is the `self` below, which outlives the plugin's context.
            let memory = unsafe { &*memory.cast::<Memory>() };
            memory.take(bytes as usize).map_or(null_mut(), |buffer| memory.pool().lend(buffer))
        }
        unsafe extern "C" fn give(memory: *mut Void, handle: *mut Void) {
            // SAFETY: as in `take`.
            unsafe { &*memory.cast::<Memory>() }.pool().end_loan(handle);
        }
        NnScratch { pool: std::ptr::from_ref(self).cast_mut().cast(), take, give }
    }
}
