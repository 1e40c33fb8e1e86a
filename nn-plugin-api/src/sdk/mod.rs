//! A plugin in safe Rust: implement [`Plugin`], and name it in
//! [`export_plugin!`](crate::export_plugin).
//!
//! ```
//! use nn_plugin_api::operands::neg::{X, out};
//! use nn_plugin_api::sdk::{Call, Definition, Flags, Open, Plugin, Result};
//! use nn_plugin_api::{DType, Op};
//!
//! struct Tiny;
//!
//! fn neg(_: &Tiny, call: &Call) -> Result<()> {
//!     let x = call.read::<f32>(X)?;
//!     let y = call.write::<f32>(out::Y)?;
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
//!     Ok(())
//! }
//!
//! impl Plugin for Tiny {
//!     const NAME: &'static str = "tiny";
//!
//!     fn define(plugin: &mut Definition<Self>) {
//!         plugin.kernel(&[Op::Neg], DType::F32, Flags::NONE, neg);
//!     }
//!
//!     fn open(_: &Open) -> Result<Self> {
//!         Ok(Tiny)
//!     }
//! }
//!
//! nn_plugin_api::export_plugin!(Tiny);
//! ```
//!
//! A panic is caught at the boundary and becomes an internal error. The SDK installs no panic
//! hook and no subscriber, so a plugin can also be linked into its host: see [`entry`].

mod call;
mod custom;
mod device;
mod error;
mod export;
mod graph;
mod log;
mod open;
mod pack;
mod slots;

pub use call::{Call, Operand};
pub use custom::{Declaration, Infer};
pub use device::{Accelerates, Device};
pub use error::{Error, Result};
pub use export::{Definition, Flags, Kernel, entry, layout};
pub use graph::{CallList, Graphs, ListedBuffer, Replay};
pub use log::{Level, log};
pub use open::{Open, Scratch, ScratchBuffer};
pub use pack::{Describe, Pack, Packing};

use crate::Op;

/// A backend. A value of this type is one context: an in-order queue on one device.
///
/// The host calls a context from any thread, one call at a time. The methods take `&self`
/// because [`Scratch::take`] can call [`DeviceMemory::alloc`] from inside a kernel.
pub trait Plugin: Send + Sized + 'static {
    /// The backend's name: ASCII letters, digits, `_` and `-`.
    const NAME: &'static str;

    /// The ABI minor that the kernels were written for. The host sends them no operation, dtype,
    /// parameter or instruction from a later one, and falls back.
    ///
    /// The default is 1 in every version of this crate, so that updating the crate cannot make a
    /// plugin accept a parameter that it ignores. Raise it once the kernels handle, or decline, all
    /// that a later minor adds.
    const ABI_MINOR: u32 = 1;

    /// States the kernels, and whatever else goes in the manifest. It must touch no device.
    fn define(plugin: &mut Definition<Self>);

    /// Lists the devices, always in the same order.
    ///
    /// # Errors
    /// Why there is no device, and what the user can do about it.
    fn devices() -> Result<Vec<Device>> {
        Ok(vec![Device::new(Self::NAME, crate::DeviceKind::Cpu)])
    }

    /// Makes a context.
    ///
    /// # Errors
    /// A bad option, or why the device cannot be used.
    fn open(request: &Open) -> Result<Self>;

    /// Whether the kernel would serve this call. Its operands have no data.
    fn supports(&self, _call: &Call) -> bool {
        true
    }

    /// What the context has done so far. `"dispatches"` counts kernels launched on the device.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// Gives up the memory that the context keeps only for speed.
    fn trim(&self) {}

    /// Starts or stops timing kernels on the device.
    ///
    /// # Errors
    /// [`Error::unsupported`] where the device cannot.
    fn set_timing(&self, _on: bool) -> Result<()> {
        Err(Error::unsupported("this backend has no timestamps"))
    }

    /// The kernels timed since the last call. It comes right after a sync.
    ///
    /// # Errors
    /// A failure to read the device's clock.
    fn take_timings(&self) -> Result<Vec<Timing>> {
        Ok(Vec::new())
    }
}

/// A backend with memory of its own, whose kernels may return before they have run.
/// It calls [`Definition::device_memory`] in [`Plugin::define`].
pub trait DeviceMemory: Plugin {
    /// A buffer. The host drops it when it likes, even while queued work uses it.
    type Buffer: Send + 'static;

    /// Makes a buffer with arbitrary contents.
    ///
    /// # Errors
    /// [`Error::out_of_memory`], after which the host empties its pool and tries again.
    fn alloc(&self, bytes: u64) -> Result<Self::Buffer>;

    /// Stores bytes at any byte offset, after all queued work.
    ///
    /// # Errors
    /// A failure of the device.
    fn write(&self, buffer: &Self::Buffer, offset: u64, source: &[u8]) -> Result<()>;

    /// Does what [`sync`](Self::sync) does, and then fetches bytes from any byte offset.
    ///
    /// # Errors
    /// As for `sync`, but [`Error::out_of_memory`] means only that this call lacked room, and the
    /// host tries again. Queued work that ran out of memory is an [`Error::internal`].
    fn read(&self, buffer: &Self::Buffer, offset: u64, target: &mut [u8]) -> Result<()>;

    /// Waits for all queued work.
    ///
    /// # Errors
    /// A failure of that work, reported once and naming its operation.
    fn sync(&self) -> Result<()>;

    /// Starts the queued work without waiting for it.
    ///
    /// # Errors
    /// A failure of the device.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// How long one kernel took on the device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The operation that it served.
    pub op: Op,
    /// The kernel's name.
    pub label: String,
    /// When it began, in nanoseconds of the device's clock.
    pub start: u64,
    /// How many nanoseconds it took.
    pub length: u64,
}

impl Timing {
    /// A record with these fields.
    pub fn new(op: Op, label: impl Into<String>, start: u64, length: u64) -> Self {
        Self { op, label: label.into(), start, length }
    }
}

/// Exports a [`Plugin`](crate::sdk::Plugin) from a `cdylib`.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C" fn nn_plugin_entry(
                host: *const $crate::abi::NnHost,
            ) -> *const $crate::abi::NnPlugin {
                // SAFETY: the ABI asks of this function's caller what `entry` asks of its own.
                unsafe { $crate::sdk::entry::<$plugin>(host) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn nn_plugin_layout() -> *const $crate::abi::Void {
                // A host takes the layout for that of the minor which the plugin states.
                match <$plugin as $crate::sdk::Plugin>::ABI_MINOR {
                    $crate::abi::NN_ABI_MINOR => $crate::sdk::layout(),
                    _ => ::core::ptr::null(),
                }
            }
        };
    };
}
