//! The memory that a tensor and its views share.

use super::pool::Buffer;
use crate::sync::{AtomicPtr, AtomicU64, AtomicUsize, Mutex, MutexGuard};
use crate::{Backend, Error, Result};
use nn_plugin_api::abi::Void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, PoisonError};

/// The work queued between two syncs. It holds an error if that work failed.
pub(crate) type Epoch = Arc<OnceLock<Error>>;

/// Which of the pool's buffers a storage had. It owns nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lease {
    handle: usize,
    size: usize,
}

/// It starts unbound, with no memory, so that a call can be lowered without touching any. Every
/// tensor that a caller gets is bound.
pub(crate) struct Storage {
    /// Its buffer's handle and size. They are set under the context's lock, and then stay while a
    /// tensor has this storage.
    handle: AtomicPtr<Void>,
    size: AtomicUsize,
    /// How many of the buffer's bytes belong to tensors.
    bytes: usize,
    writes: AtomicU64,
    /// When a device's kernel last wrote here.
    written: Mutex<Option<Epoch>>,
    /// What keeps imported memory alive. Without one, the buffer is the pool's.
    owner: Option<Box<dyn Send + Sync>>,
    /// Whether it is an import with bytes between its elements, which its owner may be using.
    pub has_gaps: bool,
    pub backend: Backend,
}

impl Storage {
    #[inline(always)]
    pub fn unbound(backend: &Backend, bytes: usize) -> Arc<Self> {
        Self::new(backend, std::ptr::null_mut(), bytes, None, false)
    }

    /// # Safety
    /// The backend uses host memory, and `bytes` at `start` stay valid until `owner` is dropped.
    pub unsafe fn imported(
        backend: &Backend,
        start: *mut u8,
        bytes: usize,
        has_gaps: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Arc<Self> {
        Self::new(backend, start.cast(), bytes, Some(owner), has_gaps)
    }

    #[inline(always)]
    fn new(
        backend: &Backend,
        handle: *mut Void,
        bytes: usize,
        owner: Option<Box<dyn Send + Sync>>,
        has_gaps: bool,
    ) -> Arc<Self> {
        // Allocating first lets the fields be written in place, where a copy of them would stall.
        let shared = Arc::<Self>::new_uninit();
        let storage = Self {
            handle: AtomicPtr::new(handle),
            size: AtomicUsize::new(0),
            bytes,
            writes: AtomicU64::new(0),
            written: Mutex::new(None),
            owner,
            has_gaps,
            backend: backend.clone(),
        };
        // SAFETY: nothing else has the new `Arc`, and this initializes it.
        unsafe {
            Arc::as_ptr(&shared).cast::<Self>().cast_mut().write(storage);
            shared.assume_init()
        }
    }

    #[inline]
    pub fn is_bound(&self) -> bool {
        !self.handle().is_null()
    }

    /// Gives an unbound storage a buffer of the pool, with arbitrary contents. The caller holds the
    /// context's lock.
    #[inline(always)]
    pub fn bind(&self) -> Result<()> {
        self.hold(self.backend.context().memory.take(self.bytes)?);
        Ok(())
    }

    /// Gives it the very buffer that an earlier storage of its size had, if that is in the pool.
    pub fn reclaim(&self, lease: Lease) {
        if let Some(buffer) = self.backend.context().memory.pool().reclaim(lease.handle, lease.size)
        {
            self.hold(buffer);
        }
    }

    #[inline(always)]
    fn hold(&self, Buffer { handle, size }: Buffer) {
        self.handle.store(handle, Ordering::Relaxed);
        self.size.store(size, Ordering::Relaxed);
    }

    pub fn lease(&self) -> Lease {
        Lease { handle: self.handle().addr(), size: self.size.load(Ordering::Relaxed) }
    }

    /// Returns its buffer to the pool, so that it can be bound again. No tensor has this storage.
    pub fn unbind(&self) {
        self.give_back();
        self.handle.store(std::ptr::null_mut(), Ordering::Relaxed);
        self.mark(None, self.bytes);
    }

    #[inline]
    fn give_back(&self) {
        if self.owner.is_none() && self.is_bound() {
            let buffer = Buffer { handle: self.handle(), size: self.size.load(Ordering::Relaxed) };
            self.backend.context().memory.give_back(buffer);
        }
    }

    /// A name for its memory, and the place there of one of its bytes. Host memory goes by address,
    /// since two imports can share it.
    #[inline]
    pub fn locate(&self, byte: usize) -> (usize, usize) {
        match self.backend.uses_host_memory() && self.is_bound() {
            true => (0, self.handle().addr() + byte),
            false => (std::ptr::from_ref(self).addr(), byte),
        }
    }

    /// Null while it is unbound.
    #[inline]
    pub fn handle(&self) -> *mut Void {
        self.handle.load(Ordering::Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_imported(&self) -> bool {
        self.owner.is_some()
    }

    pub fn writes(&self) -> u64 {
        self.writes.load(Ordering::Relaxed)
    }

    /// The caller holds the context's lock, so this need not be one atomic step.
    #[inline]
    pub fn count_write(&self) {
        self.set_writes(self.writes() + 1);
    }

    #[inline]
    pub fn set_writes(&self, writes: u64) {
        self.writes.store(writes, Ordering::Relaxed);
    }

    fn written(&self) -> MutexGuard<'_, Option<Epoch>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the work that last wrote here did.
    pub fn check(&self) -> Result<()> {
        let failure = self.written().as_ref().and_then(|epoch| epoch.get().cloned());
        failure.map_or(Ok(()), Err)
    }

    /// Records a write by queued work, or with `None` one from the host. An earlier failure stays
    /// unless `replaced`, the bytes that the write fills anew, are all of them.
    pub fn mark(&self, epoch: Option<&Epoch>, replaced: usize) {
        let mut written = self.written();
        let failed = written.as_ref().is_some_and(|epoch| epoch.get().is_some());
        if replaced == self.bytes || (epoch.is_some() && !failed) {
            *written = epoch.cloned();
        }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        self.give_back();
    }
}
