//! A plugin's table, read with care and copied, and the plumbing that every call into it shares.

use crate::custom::{Declared, declared_by};
use crate::error::{ensure, error, printable};
use crate::extensions::Extensions;
use crate::{Accelerates, DType, Device, DeviceKind, Error, ErrorKind, Op, Result};
use nn_plugin_api::abi::{self, NnDevice, NnError, NnHost, NnPlugin, NnRow, NnStatus, Void};
use nn_plugin_api::{Key, Layout};
use std::ffi::{CStr, c_char};
use std::mem::{MaybeUninit, offset_of};

/// More rows than this mean a damaged table.
const MOST_ROWS: usize = 1 << 20;
const DTYPE_SLOTS: usize = DType::ALL.len() + 1;
const KNOWN_FLAGS: u32 = abi::NN_ROW_STRIDED
    | abi::NN_ROW_ACCUMULATE
    | abi::NN_ROW_IN_PLACE
    | abi::NN_ROW_SCALARS
    | abi::NN_ROW_HALF_WEIGHTS;

/// The length of an array that operations' numbers index.
pub(crate) fn op_slots() -> usize {
    Op::ALL.iter().chain([&Op::Custom]).map(|op| op.code() as usize + 1).max().unwrap_or(0)
}

/// A kernel and its `NN_ROW_` flags.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub flags: u32,
    pub kernel: abi::KernelEntry,
}

impl Row {
    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// What a plugin's binary says about itself. Its text is safe to print.
pub(crate) struct Table {
    pub name: String,
    pub version: Option<String>,
    /// The major is the host's.
    pub abi_minor: u32,
    /// Empty means anywhere.
    pub platforms: Vec<String>,
    pub priority: i32,
    pub device_kind: Option<DeviceKind>,
    /// The functions. Those past the end of a shorter table are `None`.
    pub slots: NnPlugin,
    /// A sentence for each row, or part of one, that this host does not use.
    pub ignored: Vec<String>,
    pub custom: Declared,
    pub extensions: Extensions,
    /// By operation and then by dtype.
    rows: Vec<Option<Row>>,
}

// SAFETY: the pointers in `slots` lead to static data that never changes, and the ABI lets any
// thread call the functions.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

static HOST: NnHost = NnHost::new(log);

unsafe extern "C" fn log(level: u32, message: *const c_char) {
    // SAFETY: the ABI asks for a C string.
    let message = unsafe { text(message) }.unwrap_or_default();
    // A subscriber is the user's code, and its panic must not unwind into the plugin.
    let _ = std::panic::catch_unwind(|| match level {
        abi::NN_LOG_ERROR => tracing::error!(target: "nn::plugin", "{message}"),
        abi::NN_LOG_WARN => tracing::warn!(target: "nn::plugin", "{message}"),
        abi::NN_LOG_INFO => tracing::info!(target: "nn::plugin", "{message}"),
        _ => tracing::debug!(target: "nn::plugin", "{message}"),
    });
}

/// A printable copy of a plugin's string.
///
/// # Safety
/// `pointer` is null or a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| printable(&unsafe { CStr::from_ptr(pointer) }.to_string_lossy()))
}

/// Copies a struct that may be shorter or longer than ours, with zero for what it lacks.
///
/// # Safety
/// `size` bytes at `pointer` are readable, and they and zeros make a valid `T`.
pub(crate) unsafe fn read_sized<T>(pointer: *const T, size: usize) -> T {
    let mut copy = MaybeUninit::<T>::zeroed();
    // Half a pointer is worse than none.
    let bytes = size.min(size_of::<T>()) / 8 * 8;
    // SAFETY: the caller's promise; no more than a `T` is written.
    unsafe {
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(pointer.cast(), bytes);
        copy.assume_init()
    }
}

/// A plugin's status and message.
#[derive(Debug)]
pub(crate) struct Failure {
    pub status: NnStatus,
    pub message: String,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.status {
            abi::NN_UNSUPPORTED => ErrorKind::Unsupported,
            abi::NN_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            abi::NN_INVALID => ErrorKind::Invalid,
            abi::NN_DEVICE_LOST => ErrorKind::DeviceLost,
            _ => ErrorKind::Plugin,
        };
        Error::new(kind, failure.message)
    }
}

/// Calls into a plugin with an error sink.
#[inline]
pub(crate) fn checked(call: impl FnOnce(*const NnError) -> NnStatus) -> Result<(), Failure> {
    unsafe extern "C" fn set(sink: *mut Void, message: *const c_char) {
        // SAFETY: the sink is the `message` below, and the ABI asks for a C string.
        unsafe { *sink.cast::<Option<String>>() = text(message) };
    }
    let mut message: Option<String> = None;
    match call(&NnError { sink: (&raw mut message).cast(), set }) {
        abi::NN_OK => Ok(()),
        status => {
            let silent = || format!("the plugin failed with status {status} and no message");
            Err(Failure { status, message: message.unwrap_or_else(silent) })
        }
    }
}

impl Table {
    /// Calls a plugin's entry and checks what it gives. An error's text is only the cause.
    ///
    /// # Safety
    /// `entry` obeys `nn_plugin.h` of some version, and is never unloaded.
    pub unsafe fn from_entry(entry: abi::Entry) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { entry(&HOST) };
        ensure!(!raw.is_null(), Rejected, "its nn_plugin_entry gave no table");
        // SAFETY: a table of any version begins with its size and has that many bytes. Nothing
        // past the version is used before the major is known to be ours.
        let slots = unsafe { read_sized(raw, raw.cast::<usize>().read_unaligned()) };
        let (size, major, minor) = (slots.size, slots.abi_major, slots.abi_minor);
        ensure!(size >= offset_of!(NnPlugin, rows), Rejected, "its table has only {size} bytes");
        ensure!(
            major == abi::NN_ABI_MAJOR,
            Rejected,
            "it was built for ABI {major}.{minor}, and this host needs ABI {}.x",
            abi::NN_ABI_MAJOR
        );
        // SAFETY: these fields are null or C strings.
        let [name, version, platforms] =
            [slots.name, slots.version, slots.platforms].map(|field| unsafe { text(field) });
        let name = name.unwrap_or_default();
        ensure!(
            is_name(&name),
            Rejected,
            "its name {name:?} is not made of letters, digits, _ and -"
        );

        let memory = [
            slots.alloc.is_some(),
            slots.free.is_some(),
            slots.write.is_some(),
            slots.read.is_some(),
            slots.sync.is_some(),
        ];
        ensure!(
            memory == [memory[0]; 5],
            Rejected,
            "its table has only some of alloc, free, write, read and sync, which come all or none"
        );
        let platforms = platforms.unwrap_or_default();
        let platforms = platforms.split(',').map(str::trim).filter(|os| !os.is_empty());
        // SAFETY: the table obeys the ABI.
        let (rows, mut ignored) = unsafe { flatten(&slots) }?;
        // SAFETY: as above.
        let custom = unsafe { declared_by(&slots) };
        ignored.extend_from_slice(custom.ignored);
        // SAFETY: as above.
        let extensions = unsafe { Extensions::of(&slots, &name, &mut ignored) };
        Ok(Self {
            name,
            version,
            abi_minor: minor,
            platforms: platforms.map(String::from).collect(),
            priority: slots.priority,
            device_kind: DeviceKind::from_code(slots.device_kind),
            ignored,
            custom,
            extensions,
            rows,
            slots,
        })
    }

    /// The kernel for an operation and dtype.
    #[inline]
    pub fn row(&self, op: Op, dtype: DType) -> Option<Row> {
        *self.rows.get(op.code() as usize * DTYPE_SLOTS + dtype.code() as usize)?
    }

    /// Each operation that has a kernel, with its dtypes.
    pub fn operations(&self) -> Vec<(Op, Vec<DType>)> {
        let dtypes = |op| DType::ALL.iter().copied().filter(move |&d| self.row(op, d).is_some());
        let all = Op::kernels().map(|op| (op, dtypes(op).collect::<Vec<_>>()));
        all.filter(|(_, dtypes)| !dtypes.is_empty()).collect()
    }

    /// Whether buffers are addresses, and kernels have finished when they return.
    #[inline]
    pub fn uses_host_memory(&self) -> bool {
        self.slots.alloc.is_none()
    }

    /// The plugin's devices: at least one. An error's text is the plugin's own reason.
    pub fn devices(&self) -> Result<Vec<Device>> {
        unsafe extern "C" fn add(sink: *mut Void, device: *const NnDevice) {
            if !device.is_null() {
                // SAFETY: the sink is the `found` below, and the record obeys the ABI.
                unsafe { (*sink.cast::<Vec<Device>>()).push(read_device(device)) };
            }
        }
        let Some(list_devices) = self.slots.list_devices else {
            return Ok(vec![Device::new(&self.name, self.device_kind.unwrap_or(DeviceKind::Cpu))]);
        };
        let mut found: Vec<Device> = Vec::new();
        let list = abi::NnDeviceList { sink: (&raw mut found).cast(), add };
        // SAFETY: the list and the error sink last for the call.
        checked(|error| unsafe { list_devices(&list, error) })
            .map_err(|failure| error!(Unavailable, "{}", failure.message))?;
        ensure!(!found.is_empty(), Unavailable, "it lists no device");
        Ok(found)
    }

    /// The table of an extension.
    ///
    /// # Safety
    /// `T` is the type that goes with `name`.
    pub unsafe fn extension<T: Copy>(&self, name: &CStr) -> Option<T> {
        // SAFETY: the slot gives null or the static table of that name.
        unsafe { self.slots.extension?(name.as_ptr()).cast::<T>().as_ref().copied() }
    }
}

/// Whether a backend can have this name.
pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_' || c == b'-')
}

/// The rows by operation and dtype, and what was left out of them.
///
/// # Safety
/// `table` obeys the ABI.
unsafe fn flatten(table: &NnPlugin) -> Result<(Vec<Option<Row>>, Vec<String>)> {
    let (count, size) = (table.row_count, table.row_size);
    ensure!(
        count == 0 || (!table.rows.is_null() && count <= MOST_ROWS && size >= size_of::<NnRow>()),
        Rejected,
        "its rows cannot be read: row_count is {count} and row_size is {size}"
    );
    let mut rows = vec![None; op_slots() * DTYPE_SLOTS];
    let mut ignored = Vec::new();
    for i in 0..count {
        // SAFETY: there are `count` rows, `size` bytes apart.
        let raw = unsafe { read_sized(table.rows.byte_add(i * size), size) };
        let (op, dtype, row) = match understand(&raw, table.abi_minor) {
            Ok(known) => known,
            Err(why) => {
                ignored.push(format!("row {i} of the library is ignored: {why}"));
                continue;
            }
        };
        let unknown_flags = row.flags & !KNOWN_FLAGS;
        if unknown_flags != 0 {
            ignored.push(format!(
                "row {i} of the library, {op} in {dtype}, has the unknown flags {unknown_flags:#x}, \
                 which are ignored. {USE_A_NEWER_HOST}"
            ));
        }
        if rows[op.code() as usize * DTYPE_SLOTS + dtype.code() as usize].replace(row).is_some() {
            ignored.push(format!(
                "row {i} of the library repeats {op} in {dtype}, so the earlier row is ignored."
            ));
        }
    }
    Ok((rows, ignored))
}

const USE_A_NEWER_HOST: &str = "Correct the row, or use a newer nn.";

/// A row of a plugin that states this ABI minor, or why the host cannot use it.
fn understand(raw: &NnRow, minor: u32) -> Result<(Op, DType, Row), String> {
    let op = Op::from_code(raw.op)
        .ok_or_else(|| format!("its operation {} is unknown. {USE_A_NEWER_HOST}", raw.op))?;
    let dtype = DType::from_code(raw.dtype).ok_or_else(|| {
        format!("its dtype {} for {op} is unknown. {USE_A_NEWER_HOST}", raw.dtype)
    })?;
    if op.def().key == Key::View {
        return Err(format!("{op} makes a view, which needs no kernel."));
    }
    if op == Op::Custom {
        return Err("an own operation is declared through the extension, and has no row.".into());
    }
    if !op.def().dtypes.contains(dtype) {
        return Err(format!("{op} is not defined for {dtype}. {USE_A_NEWER_HOST}"));
    }
    let since = op.since().max(dtype.since());
    if since > minor {
        let major = abi::NN_ABI_MAJOR;
        return Err(format!(
            "{op} in {dtype} came with ABI {major}.{since}, and the plugin states {major}.{minor}. \
             Raise its minor once it handles or declines all that {major}.{since} adds."
        ));
    }
    let kernel = raw.kernel.ok_or_else(|| format!("its kernel for {op} in {dtype} is null."))?;
    Ok((op, dtype, Row { flags: raw.flags, kernel }))
}

/// # Safety
/// `raw` obeys the ABI.
unsafe fn read_device(raw: *const NnDevice) -> Device {
    // SAFETY: a record begins with its size, and its strings are null or C strings.
    let (raw, name, driver) = unsafe {
        let raw = read_sized(raw, raw.cast::<usize>().read_unaligned());
        (raw, text(raw.name), text(raw.driver))
    };
    let order = |axes: [u32; 4]| {
        let axes = axes.map(|axis| axis as usize);
        Layout::ordered(&[1; 4], &axes).map_or([0, 1, 2, 3], |_| axes)
    };
    let kind = DeviceKind::from_code(raw.kind).unwrap_or(DeviceKind::Cpu);
    let mut device = Device::new(name.unwrap_or_else(|| "unnamed".into()), kind);
    device.driver = driver.unwrap_or_default();
    device.memory = Some(raw.memory).filter(|&bytes| bytes > 0);
    device.largest_buffer = Some(raw.largest_buffer).filter(|&bytes| bytes > 0);
    device.alignment = raw.alignment.max(1);
    device.accelerates = Accelerates::from_bits(raw.accelerates);
    device.image_order = order(raw.image_order);
    device.weight_order = order(raw.weight_order);
    device
}
