//! One open context of a plugin, and the lock under which all calls into it are made.

use crate::call::CachedOperands;
use crate::counters::{KeptTimings, Tally};
use crate::discovery::Source;
use crate::error::{ensure, error};
use crate::memory::{Epoch, Memory};
use crate::options::Resolved;
use crate::sync::{Mutex, MutexGuard};
use crate::table::{Failure, Table, checked};
use crate::{Backend, Device, Error, ErrorKind, Result};
use nn_plugin_api::abi::{NnError, NnOpen, NnOption, NnStatus, NnTrim, Void, names};
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{CStr, CString};
use std::sync::{Arc, PoisonError};

/// Finds the table of the backend that computes what another one lacks.
pub(crate) type FindFallback = Box<dyn Fn() -> Option<Arc<Table>> + Send + Sync>;

pub(crate) struct Context {
    pub table: Arc<Table>,
    pub source: Source,
    pub device: Device,
    pub device_index: usize,
    pub options: Resolved,
    find_fallback: FindFallback,
    /// Shared, so that it stays where the plugin's scratch allocator points.
    pub memory: Arc<Memory>,
    /// The process that opened it.
    process: u32,
    state: Mutex<State>,
}

/// What only the holder of the lock touches.
#[derive(Default)]
pub(crate) struct State {
    pub tally: Tally,
    pub timings: KeptTimings,
    pub epoch: RefCell<Epoch>,
    /// The backend of the fallbacks, once one was needed.
    pub helper: OnceCell<Backend>,
    pub cached_operands: RefCell<CachedOperands>,
    /// Whether the device's kernels are being timed.
    pub is_timed: Cell<bool>,
    lost: OnceCell<Error>,
}

impl Context {
    pub fn open(
        table: Arc<Table>,
        source: Source,
        device_index: usize,
        options: Resolved,
        find_fallback: FindFallback,
    ) -> Result<Self> {
        let devices = table.devices()?;
        let Some(device) = devices.get(device_index).cloned() else {
            let last = devices.len() - 1;
            return Err(error!(Unavailable, "it has no device {device_index}: the last is {last}"));
        };
        let memory = Arc::new(Memory::new(table.clone(), &device, options.memory_cap));
        if let Some(open) = table.slots.open {
            let c_string = |text: &String| {
                CString::new(text.as_str())
                    .map_err(|_| error!(Invalid, "the option {text:?} holds a NUL"))
            };
            let strings =
                options.settings.iter().map(|(key, value)| Ok((c_string(key)?, c_string(value)?)));
            let strings = strings.collect::<Result<Vec<_>>>()?;
            let settings: Vec<_> =
                strings.iter().map(|(key, value)| NnOption::new(key, value)).collect();
            let request = NnOpen::new(device_index, &settings, memory.scratch());
            let mut handle = std::ptr::null_mut();
            // SAFETY: the request lasts for the call, and its allocator until after `close`.
            checked(|error| unsafe { open(&request, &mut handle, error) })?;
            memory.set_context(handle);
        }
        let (process, state) = (std::process::id(), Mutex::default());
        Ok(Self {
            table,
            source,
            device,
            device_index,
            options,
            find_fallback,
            memory,
            process,
            state,
        })
    }

    /// The table of the backend that computes what this one lacks.
    pub fn fallback_table(&self) -> Option<Arc<Table>> {
        (self.find_fallback)().filter(|table| table.uses_host_memory())
    }

    /// A driver's threads and handles do not survive a fork.
    #[inline]
    fn is_orphaned(&self) -> bool {
        !self.table.uses_host_memory() && std::process::id() != self.process
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_orphaned() {
            return;
        }
        self.memory.close();
        if let Some(close) = self.table.slots.close {
            // SAFETY: every tensor keeps the context alive, so all its buffers are freed.
            unsafe { close(self.memory.context()) };
        }
    }
}

/// The right to call into a context.
pub(crate) struct Queue<'a> {
    pub backend: &'a Backend,
    pub context: &'a Context,
    pub state: MutexGuard<'a, State>,
}

impl Backend {
    /// Waits for the context's lock, even if the device is lost.
    pub(crate) fn lock(&self) -> Result<Queue<'_>> {
        self.check_process()?;
        Ok(self.wait_for_lock())
    }

    /// Waits for the lock of a context that still works.
    #[inline(always)]
    pub(crate) fn queue(&self) -> Result<Queue<'_>> {
        // Not `self.lock()?`: moving the guard out of that result stalls a tiny call.
        self.check_process()?;
        let queue = self.wait_for_lock();
        match queue.state.lost.get() {
            Some(error) => Err(error.clone()),
            None => Ok(queue),
        }
    }

    #[inline(always)]
    fn check_process(&self) -> Result<()> {
        ensure!(
            !self.context().is_orphaned(),
            DeviceLost,
            "backend {:?} was opened before this process forked, and its device belongs to the \
             parent. Open it only after the fork, or use cpu.",
            self.name()
        );
        Ok(())
    }

    #[inline(always)]
    fn wait_for_lock(&self) -> Queue<'_> {
        let context = self.context();
        let state = context.state.lock().unwrap_or_else(PoisonError::into_inner);
        Queue { backend: self, context, state }
    }
}

impl Queue<'_> {
    /// Calls a function of the plugin with its context and an error sink. Where memory runs out,
    /// it frees what it can and calls once more.
    #[inline(always)]
    pub fn enter(&self, call: impl Fn(*mut Void, *const NnError) -> NnStatus) -> Result<()> {
        self.enter_once(&call).or_else(|error| self.retry(error, &|| self.enter_once(&call)))
    }

    #[inline(always)]
    fn enter_once(&self, call: impl Fn(*mut Void, *const NnError) -> NnStatus) -> Result<()> {
        checked(|error| call(self.context.memory.context(), error))
            .map_err(|failure| self.failed(failure))
    }

    /// Makes a second attempt if the first ran out of memory.
    #[cold]
    pub fn retry<T>(&self, error: Error, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
        if error.kind() != ErrorKind::OutOfMemory {
            return Err(error);
        }
        // A device gets a freed buffer back only when the work that uses it has finished.
        self.trim();
        self.sync()?;
        attempt()
    }

    /// Frees the pool, and what the plugin and the fallback keep only for speed.
    pub fn trim(&self) {
        self.context.memory.trim();
        // SAFETY: this is the extension's type, and the context is open and locked.
        unsafe {
            if let Some(extension) = self.extension::<NnTrim>(names::TRIM) {
                (extension.trim)(self.context.memory.context());
            }
        }
        self.state.helper.get().inspect(|helper| helper.trim());
    }

    /// The table of an extension. A lost device has none, since it is only freed and closed.
    ///
    /// # Safety
    /// `T` is the type that goes with `name`.
    pub unsafe fn extension<T: Copy>(&self, name: &CStr) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.context.table.extension(name) }.filter(|_| !self.is_lost())
    }

    pub fn is_lost(&self) -> bool {
        self.state.lost.get().is_some()
    }

    #[cold]
    fn failed(&self, failure: Failure) -> Error {
        let (name, error) = (self.backend.name(), Error::from(failure));
        self.noted(match error.kind() {
            ErrorKind::Plugin => error!(Plugin, "backend {name:?} failed: {error}"),
            _ => error,
        })
    }

    /// Remembers a lost device.
    #[cold]
    pub fn noted(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::DeviceLost {
            return error;
        }
        let name = self.backend.name();
        let lost =
            || error!(DeviceLost, "backend {name:?} lost its device: {error}. Open it again.");
        self.state.lost.get_or_init(lost).clone()
    }

    /// Ends the epoch with the outcome of a call that waited for the queue. A failure then clings
    /// to all that was written in it, so that no reader can miss it.
    pub fn settle(&self, outcome: Result<()>) -> Result<()> {
        // Work that was accepted cannot be declined afterwards, and be computed another way.
        let outcome = outcome.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error!(Plugin, "{error}"),
            _ => error,
        });
        if let Err(error) = &outcome {
            self.state.epoch.borrow().get_or_init(|| error.clone());
        }
        self.state.epoch.take();
        outcome
    }

    pub fn sync(&self) -> Result<()> {
        let Some(sync) = self.context.table.slots.sync else { return Ok(()) };
        // SAFETY: the context is open and locked.
        self.settle(self.enter_once(|context, error| unsafe { sync(context, error) }))
    }

    pub fn flush(&self) -> Result<()> {
        let Some(flush) = self.context.table.slots.flush else { return Ok(()) };
        // SAFETY: the context is open and locked.
        let outcome = self.enter_once(|context, error| unsafe { flush(context, error) });
        outcome.or_else(|error| self.settle(Err(error)))
    }
}
