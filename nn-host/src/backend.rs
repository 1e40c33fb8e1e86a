//! An open backend.

use crate::context::Context;
use crate::discovery::Source;
use crate::table::Table;
use crate::{Device, MemoryUse, Options, Result};
use std::fmt;
use std::sync::Arc;

/// One open backend on one device: an in-order queue, and the memory of its tensors.
///
/// Clones are the same backend, and any thread can use it. Each `open` makes a new one, whose
/// tensors mix with no other's. It closes when its last clone and its last tensor are dropped.
#[derive(Clone)]
pub struct Backend(Arc<Context>);

impl Backend {
    /// `fallback` finds the backend that computes what this one lacks. An error's text is only the cause.
    pub(crate) fn open(
        table: Arc<Table>,
        source: Source,
        device: usize,
        options: &Options,
        fallback: impl Fn() -> Option<Arc<Table>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let context = Context::open(table, source, device, options.resolve()?, Box::new(fallback))?;
        if context.options.profile {
            crate::profile::start_for_process();
        }
        let (name, device) = (&context.table.name, &context.device.name);
        tracing::debug!(target: "nn::backend", "opened {name} on {device}");
        Ok(Self(Arc::new(context)))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.0
    }

    /// The backend's name, such as `cpu`.
    pub fn name(&self) -> &str {
        &self.0.table.name
    }

    /// Where the plugin that does the work came from.
    pub fn source(&self) -> &Source {
        &self.0.source
    }

    /// The minor version of the plugin ABI that its plugin states.
    #[doc(hidden)]
    pub fn abi_minor(&self) -> u32 {
        self.0.table.abi_minor
    }

    /// The device that it runs on, with what that accelerates.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The position of its device among [`devices`](Self::devices).
    pub fn device_index(&self) -> usize {
        self.0.device_index
    }

    /// All the devices of its plugin.
    ///
    /// # Errors
    /// The plugin's reason for finding none any more.
    pub fn devices(&self) -> Result<Vec<Device>> {
        self.0.table.devices()
    }

    /// Whether a fallback to another backend is an error.
    pub fn is_strict(&self) -> bool {
        self.0.options.strict
    }

    /// Whether its tensors are in the host's memory, and its calls have finished when they return.
    #[inline]
    pub fn uses_host_memory(&self) -> bool {
        self.0.table.uses_host_memory()
    }

    /// Waits for all queued work.
    ///
    /// # Errors
    /// A failure of that work, such as an index out of range. All that was written since the last
    /// clean sync then gives the same error when it is read, until it is overwritten.
    pub fn sync(&self) -> Result<()> {
        self.queue()?.sync()
    }

    /// Starts the queued work without waiting for it.
    ///
    /// # Errors
    /// A failure of the device, which clings to the work as that of a [`sync`](Self::sync) does.
    pub fn flush(&self) -> Result<()> {
        self.queue()?.flush()
    }

    /// How much memory it holds.
    pub fn memory(&self) -> MemoryUse {
        self.0.memory.usage()
    }

    /// Lets [`MemoryUse::peak`] start again from what is in use now.
    pub fn reset_peak_memory(&self) {
        self.0.memory.reset_peak();
    }

    /// Returns pooled memory, and the plugin's caches, to the device.
    pub fn trim(&self) {
        if let Ok(queue) = self.lock() {
            queue.trim();
        }
    }
}

/// Whether both come from the same `open`, so that their tensors mix.
impl PartialEq for Backend {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Backend {}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backend({}:{}, {:?})", self.name(), self.device_index(), self.device().name)
    }
}
