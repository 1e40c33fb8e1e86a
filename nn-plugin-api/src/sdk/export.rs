//! From a [`Plugin`] to the static table that the host reads.

use super::call::Memory;
use super::custom::Customs;
use super::error::{c_string, contain};
use super::log::{HOST, Level, log};
use super::pack::Packer;
use super::{Call, DeviceMemory, Plugin, Result, slots};
use crate::abi::{self, NnHost, NnPlugin, NnRow, Void};
use crate::{DType, DTypes, DeviceKind, Op};
use abi_stable::StableAbi;
use std::any::{Any, TypeId};
use std::ffi::c_char;
use std::ops::BitOr;
use std::ptr::null;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};

/// A kernel. It checks index values, and writes nothing where it fails.
pub type Kernel<P> = fn(&P, &Call) -> Result<()>;

/// What a kernel takes on itself, so that the host need not. Join flags with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub(super) u32);

impl Flags {
    /// The kernel gets row-major tensors that do not overlap, and only overwrites its outputs.
    pub const NONE: Self = Self(0);
    /// It takes any strides.
    pub const STRIDED: Self = Self(abi::NN_ROW_STRIDED);
    /// It applies each output's factor.
    pub const ACCUMULATE: Self = Self(abi::NN_ROW_ACCUMULATE);
    /// An output may be exactly the same view as an input.
    pub const IN_PLACE: Self = Self(abi::NN_ROW_IN_PLACE);
    /// The inputs of elementwise operations may be immediate scalars.
    pub const SCALARS: Self = Self(abi::NN_ROW_SCALARS);
    /// Beside f32 activations, matmul's b and linear's w may be f16 or bf16.
    pub const HALF_WEIGHTS: Self = Self(abi::NN_ROW_HALF_WEIGHTS);
}

impl BitOr for Flags {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a plugin says about itself in [`Plugin::define`].
pub struct Definition<P> {
    pub(super) table: NnPlugin,
    pub(super) packer: Option<Packer<P>>,
    pub(super) memory: Memory,
    pub(super) customs: Customs<P>,
    pub(super) graphs: Option<abi::NnGraphs>,
    rows: Vec<NnRow>,
    /// By operation and then by dtype.
    kernels: Vec<[Option<Kernel<P>>; DType::ALL.len() + 1]>,
}

// SAFETY: its pointers lead only to leaked data that nothing changes once it is built.
unsafe impl<P> Send for Definition<P> {}
// SAFETY: as above.
unsafe impl<P> Sync for Definition<P> {}

fn leak(text: &str) -> *const c_char {
    c_string(text).into_raw()
}

impl<P: Plugin> Definition<P> {
    /// Serves these operations with one kernel, in those of the dtypes that each one allows.
    /// A later kernel for the same operation and dtype replaces an earlier one. The host ignores
    /// an operation or a dtype that is newer than [`Plugin::ABI_MINOR`].
    pub fn kernel(
        &mut self,
        ops: &[Op],
        dtypes: impl Into<DTypes>,
        flags: Flags,
        kernel: Kernel<P>,
    ) {
        let dtypes = dtypes.into();
        for &op in ops {
            for dtype in op.def().dtypes.iter().filter(|&dtype| dtypes.contains(dtype)) {
                let row = NnRow::new(op, dtype, flags.0, slots::kernel::<P>);
                let (op, dtype) = (row.op, row.dtype);
                if self.kernels.len() <= op as usize {
                    self.kernels.resize(op as usize + 1, Default::default());
                }
                if self.kernels[op as usize][dtype as usize].replace(kernel).is_some() {
                    self.rows.retain(|row| (row.op, row.dtype) != (op, dtype));
                }
                self.rows.push(row);
            }
        }
    }

    /// States the plugin's own version.
    pub fn version(&mut self, version: &str) {
        self.table.version = leak(version);
    }

    /// States where it can work, in the names of [`std::env::consts::OS`].
    pub fn platforms(&mut self, platforms: &[&str]) {
        self.table.platforms = leak(&platforms.join(","));
    }

    /// Lets `auto` pick this plugin: `kind` is the best kind of device that it may find, and among
    /// devices of one kind the highest priority wins.
    pub fn automatic(&mut self, kind: DeviceKind, priority: i32) {
        self.table.device_kind = kind.code();
        self.table.priority = priority;
    }

    /// States that buffers are the plugin's own, and not host memory.
    pub fn device_memory(&mut self)
    where
        P: DeviceMemory,
    {
        self.memory = Memory::Device(TypeId::of::<P::Buffer>());
        self.table.alloc = Some(slots::alloc::<P>);
        self.table.free = Some(slots::free::<P>);
        self.table.write = Some(slots::write::<P>);
        self.table.read = Some(slots::read::<P>);
        self.table.sync = Some(slots::sync::<P>);
        self.table.flush = Some(slots::flush::<P>);
    }

    #[inline]
    pub(super) fn find(&self, op: Op, dtype: DType) -> Option<Kernel<P>> {
        self.kernels.get(op.code() as usize)?[dtype.code() as usize]
    }

    /// The plugin's one definition, made on first use.
    pub(super) fn get() -> &'static Self {
        // A static cannot be generic, and several plugins can be linked into one program.
        static ALL: Mutex<Vec<&'static (dyn Any + Send + Sync)>> = Mutex::new(Vec::new());
        let lock = || ALL.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = lock().iter().find_map(|known| known.downcast_ref()) {
            return known;
        }
        let made: &'static Self = Box::leak(Box::new(Self::build()));
        let mut all = lock();
        all.push(made);
        all.iter().find_map(|known| known.downcast_ref()).unwrap_or(made)
    }

    fn build() -> Self {
        const { assert!(P::ABI_MINOR <= abi::NN_ABI_MINOR, "ABI_MINOR needs a newer nn-plugin-api") };
        let table = NnPlugin {
            name: leak(P::NAME),
            list_devices: Some(slots::list_devices::<P>),
            open: Some(slots::open::<P>),
            close: Some(slots::close::<P>),
            supports: Some(slots::supports::<P>),
            extension: Some(slots::extension::<P>),
            ..NnPlugin::new(c"", P::ABI_MINOR, &[])
        };
        let mut plugin = Self {
            table,
            packer: None,
            memory: Memory::Host,
            customs: Customs::new(),
            graphs: None,
            rows: Vec::new(),
            kernels: Vec::new(),
        };
        P::define(&mut plugin);
        plugin.table.rows = plugin.rows.as_ptr();
        plugin.table.row_count = plugin.rows.len();
        plugin
    }
}

/// The `nn_plugin_entry` of a plugin, which a host can also call where the plugin is linked in.
/// It exports no symbol, so a program can link several. It gives null if [`Plugin::define`] panics.
///
/// # Safety
/// `host` is null, or a host's table that lasts as long as the process.
pub unsafe extern "C" fn entry<P: Plugin>(host: *const NnHost) -> *const NnPlugin {
    // SAFETY: the caller's promise. Every major begins with the size and the version.
    if !host.is_null() && unsafe { (*host).abi_major } == abi::NN_ABI_MAJOR {
        HOST.store(host.cast_mut(), Ordering::Release);
    }
    contain(|| Ok(&raw const Definition::<P>::get().table)).unwrap_or_else(|error| {
        log(Level::Error, &error.to_string());
        null()
    })
}

/// Every type of the ABI, under one root for `abi_stable`.
#[repr(C)]
#[derive(StableAbi)]
struct Everything(
    NnHost,
    NnPlugin,
    abi::NnCounters,
    abi::NnTrim,
    abi::NnTimestamps,
    abi::NnPack,
    abi::NnCustomOps,
    abi::NnGraphs,
);

/// The `nn_plugin_layout` of every Rust plugin: a static `abi_stable` `TypeLayout` of the ABI,
/// which a host of the same minor compares with its own.
pub fn layout() -> *const Void {
    std::ptr::from_ref(Everything::LAYOUT).cast()
}
