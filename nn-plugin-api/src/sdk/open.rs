//! What a context gets when it is opened: its settings and the host's scratch memory.

use super::call::Memory;
use super::{Call, Error, Level, Result, log};
use crate::abi::{NnOpen, NnScratch, Void};
use std::cell::Cell;
use std::ffi::CStr;
use std::str::FromStr;

/// The request to open a device. Settings that the plugin never asks for are logged as unknown.
pub struct Open {
    device: usize,
    options: Vec<(String, String, Cell<bool>)>,
}

impl Open {
    /// # Safety
    /// `raw` obeys the ABI.
    pub(super) unsafe fn new(raw: &NnOpen) -> Self {
        let options = (0..raw.option_count).map(|i| {
            // SAFETY: there are `option_count` options, `option_size` bytes apart, of C strings.
            let [key, value] = unsafe {
                let option = &*raw.options.byte_add(i * raw.option_size);
                [option.key, option.value].map(|text| CStr::from_ptr(text).to_string_lossy())
            };
            (key.into_owned(), value.into_owned(), Cell::new(false))
        });
        Self { device: raw.device, options: options.collect() }
    }

    /// The device's position in [`Plugin::devices`](super::Plugin::devices).
    pub fn device(&self) -> usize {
        self.device
    }

    /// A setting, if it was given. Where it was given twice, the later one.
    ///
    /// # Errors
    /// Its value is not a `T`.
    pub fn option<T: FromStr<Err: std::fmt::Display>>(&self, key: &str) -> Result<Option<T>> {
        let mut found = None;
        for (_, value, asked) in self.options.iter().filter(|option| option.0 == key) {
            asked.set(true);
            found = Some(value);
        }
        let parse = |value: &String| {
            let bad = |why| Error::invalid(format!("the option {key} cannot be {value:?}: {why}"));
            value.trim().parse().map_err(bad)
        };
        found.map(parse).transpose()
    }

    pub(super) fn log_unknown(&self, plugin: &str) {
        // The host passes its thread count to every backend, whether or not it has threads.
        for (key, ..) in self.options.iter().filter(|o| !o.2.get() && o.0 != "threads") {
            log(Level::Warn, &format!("backend {plugin:?} has no option {key:?}"));
        }
    }
}

/// The host's pool, as a source of temporary memory. [`Call::scratch`] gives it.
#[derive(Clone, Copy)]
pub struct Scratch<'a> {
    pub(super) raw: &'a NnScratch,
    pub(super) memory: Memory,
}

impl<'a> Call<'a> {
    /// The source of temporary memory for this call.
    #[inline]
    pub fn scratch(&self) -> Scratch<'a> {
        Scratch { raw: self.scratch, memory: self.memory }
    }
}

impl<'a> Scratch<'a> {
    /// A buffer of at least `bytes` with arbitrary contents. It can call the plugin's own
    /// [`alloc`](super::DeviceMemory::alloc) and drop its buffers, so hold no lock that those need.
    ///
    /// # Errors
    /// Memory is out.
    pub fn take(&self, bytes: usize) -> Result<ScratchBuffer<'a>> {
        if matches!(self.memory, Memory::None | Memory::Listed) {
            return Err(Error::internal("scratch memory is only for kernels"));
        }
        // SAFETY: `'a` lies within a kernel or a replay, whose thread this type cannot leave.
        let handle = unsafe { (self.raw.take)(self.raw.pool, bytes as u64) };
        if handle.is_null() {
            return Err(Error::out_of_memory(format!("no room for {bytes} bytes of scratch")));
        }
        Ok(ScratchBuffer { scratch: *self, handle, bytes })
    }
}

/// Temporary memory, which returns to the pool when it is dropped. Queued work may go on using it.
pub struct ScratchBuffer<'a> {
    scratch: Scratch<'a>,
    handle: *mut Void,
    bytes: usize,
}

impl ScratchBuffer<'_> {
    /// The buffer, in a plugin with [`DeviceMemory`](super::DeviceMemory).
    ///
    /// # Errors
    /// `B` is not the plugin's buffer type.
    pub fn buffer<B: 'static>(&self) -> Result<&B> {
        // SAFETY: the handle came from the plugin's `alloc`, and is held until `self` is dropped.
        unsafe { self.scratch.memory.buffer(self.handle) }
    }

    /// Its bytes, aligned to 64, in a plugin that uses host memory.
    ///
    /// # Errors
    /// The plugin has device memory.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        if self.scratch.memory != Memory::Host {
            return Err(Error::internal("this scratch is not in host memory"));
        }
        // SAFETY: the pool lent these initialized bytes to this value alone.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.handle.cast(), self.bytes) })
    }
}

impl Drop for ScratchBuffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle came from this pool, on this thread, within this kernel.
        unsafe { (self.scratch.raw.give)(self.scratch.raw.pool, self.handle) }
    }
}
