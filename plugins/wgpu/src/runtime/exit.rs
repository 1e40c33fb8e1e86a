//! Keeps the driver idle while the process exits.
//!
//! `exit` destroys a driver's statics while other threads still run. lavapipe compiles a shader on
//! a thread of its own at the first dispatch, and crashes if LLVM is torn down under it. So an exit
//! handler turns other threads away from the driver, and waits for the work in flight.

use super::Runtime;
use crate::plan::Walk;
use nn_plugin_api::sdk::{Error, Result};
use nn_plugin_api::{DType, Layout};
use std::cell::{Cell, RefCell, RefMut};
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

/// A device that hangs does not hold up the exit for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// The process that opened `DEVICES`. A forked child has none of their threads.
static OWNER: AtomicU32 = AtomicU32::new(0);
static DEVICES: Mutex<Vec<Weak<wgpu::Device>>> = Mutex::new(Vec::new());
static VISITS: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The program's own exit handlers run on this thread, and may still read their tensors.
    static RUNS_THE_EXIT: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn atexit(function: extern "C" fn()) -> c_int;
}

impl Runtime {
    /// Has the exit wait for this device, for as long as it lives.
    ///
    /// Exit handlers run from the last to the first, and LLVM adds some when it first makes code. So
    /// a software device is given a shader that cannot be in its cache, before ours is added.
    pub(super) fn have_exit_wait(&mut self) -> Result<()> {
        static HAS_COMPILED: AtomicBool = AtomicBool::new(false);
        let is_software = self.device.adapter_info().device_type == wgpu::DeviceType::Cpu;
        if is_software && !HAS_COMPILED.load(SeqCst) {
            let novelty = RandomState::new().hash_one(()) >> 33;
            let (word, walk) = (self.alloc(4)?, Walk::new("a new shader", &[])?);
            self.store(&word, (DType::I32, Layout::default()), walk, format!("y = {novelty};"))?;
            self.queue.finish()?;
            HAS_COMPILED.store(true, SeqCst);
        }
        let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        let is_owner = OWNER.swap(std::process::id(), SeqCst) == std::process::id();
        devices.retain(|device| is_owner && device.strong_count() > 0);
        devices.push(Arc::downgrade(&self.device));
        // SAFETY: the function cannot unwind, and uses only statics. Where this code is a library
        // that is unloaded, the C library calls it then.
        unsafe { atexit(drain) };
        Ok(())
    }
}

extern "C" fn drain() {
    if OWNER.load(SeqCst) != std::process::id() || IS_EXITING.swap(true, SeqCst) {
        return;
    }
    RUNS_THE_EXIT.set(true);
    let start = Instant::now();
    while VISITS.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_millis(1));
    }
    let devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for device in devices.iter().filter_map(Weak::upgrade) {
        let timeout = Some(LONGEST_WAIT.saturating_sub(start.elapsed()));
        // A lost device runs nothing, so a failure is as good as a success.
        let _ = super::queue::wait(&device, None, timeout);
    }
}

/// A thread's stay in the driver. The exit waits for it to end.
pub struct Visit(());

impl Visit {
    pub fn begin() -> Result<Self> {
        VISITS.fetch_add(1, SeqCst);
        let visit = Self(());
        match IS_EXITING.load(SeqCst) && !RUNS_THE_EXIT.get() {
            true => Err(Error::device_lost("the process is exiting, and the GPU's driver with it")),
            false => Ok(visit),
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}

/// A value that calls the driver, and so is used and dropped only during a [`Visit`].
pub struct Guarded<T>(RefCell<Option<T>>);

pub struct Guard<'a, T> {
    value: RefMut<'a, T>,
    _visit: Visit,
}

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self(RefCell::new(Some(value)))
    }

    pub fn enter(&self) -> Result<Guard<'_, T>> {
        let _visit = Visit::begin()?;
        let value = RefMut::filter_map(self.0.borrow_mut(), Option::as_mut);
        Ok(Guard { value: value.map_err(|_| Error::internal("the context is closed"))?, _visit })
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        match Visit::begin() {
            Ok(_visit) => drop(self.0.take()),
            Err(_) => std::mem::forget(self.0.take()),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
