//! The types that cross the boundary. Their comments are the text of `nn_plugin.h`.
//!
//! A plugin that uses [`sdk`](crate::sdk) needs none of them. The structs that a later minor can
//! extend are `#[non_exhaustive]`, and have constructors. Their `StableAbi` impls serve the host's
//! layout check, and are not part of the compatibility promise.

use abi_stable::StableAbi;
use std::ffi::c_char;

/// Whatever an untyped pointer points to. It is `void` in C.
#[repr(C)]
#[derive(StableAbi)]
pub struct Void {
    _private: [u8; 0],
}

/// A host and a plugin work together exactly when their major versions are equal.
pub const NN_ABI_MAJOR: u32 = 1;
/// The host never sends a plugin anything from a later minor than the plugin states.
pub const NN_ABI_MINOR: u32 = 2;
/// The most axes that a view can have.
pub const NN_MAX_RANK: usize = 8;

/// `NN_OK` or one of the five failures. An unknown value counts as `NN_INTERNAL`.
pub type NnStatus = i32;
/// Success.
pub const NN_OK: NnStatus = 0;
/// The kernel does not serve this call and wrote nothing. The host computes it another way.
pub const NN_UNSUPPORTED: NnStatus = 1;
/// Memory ran out and nothing was written. The host may free memory and repeat the call.
pub const NN_OUT_OF_MEMORY: NnStatus = 2;
/// The caller's fault, such as an index out of range or a bad option.
pub const NN_INVALID: NnStatus = 3;
/// The device is gone for good. The host only frees, releases and closes after this.
pub const NN_DEVICE_LOST: NnStatus = 4;
/// Any other failure.
pub const NN_INTERNAL: NnStatus = 5;

/// Log level: something failed.
pub const NN_LOG_ERROR: u32 = 1;
/// Log level: something works worse than the user expects.
pub const NN_LOG_WARN: u32 = 2;
/// Log level: a choice worth knowing, such as the device.
pub const NN_LOG_INFO: u32 = 3;
/// Log level: detail for the plugin's author.
pub const NN_LOG_DEBUG: u32 = 4;

/// Row flag: the kernel takes any strides. Without it every view is row-major and gapless,
/// with broadcasts made real. A view's offset can be non-zero either way.
pub const NN_ROW_STRIDED: u32 = 1;
/// Row flag: the kernel applies each output's `factor`. Without it every factor is 0.
pub const NN_ROW_ACCUMULATE: u32 = 2;
/// Row flag: an output may be exactly the same view as an input. Without it, that happens only
/// for the operands that an operation updates. Apart from these two cases, the memory from an
/// output's first element to its last holds no part of another operand.
pub const NN_ROW_IN_PLACE: u32 = 4;
/// Row flag: the inputs of elementwise operations may be immediate scalars.
pub const NN_ROW_SCALARS: u32 = 8;
/// Row flag: beside f32 activations, matmul's b and linear's w may be f16 or bf16.
pub const NN_ROW_HALF_WEIGHTS: u32 = 16;

/// Operand kind: an optional input that was left out, or an output that nobody wants.
pub const NN_ABSENT: u32 = 0;
/// Operand kind: a view of a buffer.
pub const NN_VIEW: u32 = 1;
/// Operand kind: an immediate scalar.
pub const NN_SCALAR: u32 = 2;

/// Flag of a listed call: the host may rewrite its parameter struct, in place, between runs.
/// Only single numbers change, never an axis, a list or a choice. `supports` is not asked again.
pub const NN_CALL_VARIES: u32 = 1;
/// Flag of a listed buffer: nothing outside the list writes what the list reads there, or reads
/// what it writes. The plugin may keep those values elsewhere, or never store them.
/// One such buffer can hold several unrelated values in turn, of any dtype.
pub const NN_BUFFER_TEMPORARY: u32 = 1;

/// Device feature: SIMD instructions, or subgroup operations on a GPU.
pub const NN_ACCELERATES_SIMD: u64 = 1;
/// Device feature: matrix products run on a tuned kernel, a vendor library or matrix units.
pub const NN_ACCELERATES_MATMUL: u64 = 2;
/// Device feature: convolutions do.
pub const NN_ACCELERATES_CONVOLUTION: u64 = 4;
/// Device feature: the hardware converts or computes f16.
pub const NN_ACCELERATES_F16: u64 = 8;
/// Device feature: the hardware computes f64.
pub const NN_ACCELERATES_F64: u64 = 16;
/// Device feature: the hardware computes 64-bit integers.
pub const NN_ACCELERATES_I64: u64 = 32;

/// Where a failing call leaves its message. Never null, and valid until that call returns.
/// This struct never grows.
#[repr(C)]
#[derive(StableAbi)]
pub struct NnError {
    /// The first argument of `set`.
    pub sink: *mut Void,
    /// Copies a NUL-terminated UTF-8 message. Call it on the thread of the failing call.
    pub set: unsafe extern "C" fn(sink: *mut Void, message: *const c_char),
}

/// A strided window on a buffer, counted in elements. This struct never grows.
///
/// Element (i, j, ...) is number `offset + i * strides[0] + j * strides[1] + ...` of the buffer.
/// A bool is one byte: read any non-zero byte as true, and write 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnView {
    /// What the plugin's `alloc` returned. With no memory slots, an address in host memory,
    /// aligned for the dtype.
    pub buffer: *mut Void,
    /// An `NN_DTYPE_` value.
    pub dtype: u32,
    /// Zero.
    pub reserved: u32,
    /// Where the first element is.
    pub offset: i64,
    /// How many entries of `shape` and `strides` count, from 0 to `NN_MAX_RANK`.
    pub rank: i64,
    /// The lengths. An input can be empty. An output never is, unless it is one of several that a
    /// plugin's own operation has.
    pub shape: [i64; NN_MAX_RANK],
    /// Never negative. No two elements of an output share a place. The stride of an axis of
    /// length 1 means nothing.
    pub strides: [i64; NN_MAX_RANK],
}

/// One input or output of a call.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnOperand {
    /// `NN_ABSENT`, `NN_VIEW` or `NN_SCALAR`.
    pub kind: u32,
    /// Zero.
    pub reserved: u32,
    /// For a scalar: its dtype, the shape that it stands for, zero strides and no buffer.
    pub view: NnView,
    /// A scalar's value: one element of `view.dtype` in the first bytes. Beside f16 and bf16
    /// tensors, a scalar is f32.
    pub scalar: u64,
    /// For a float output: store `factor * old + result`. With 0, do not read the old contents.
    pub factor: f64,
}

/// One step of a program. It defines the value whose number is its position in the list.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
#[non_exhaustive]
pub struct NnInstruction {
    /// An `NN_CODE_` value.
    pub code: u32,
    /// The dtype of the value that it defines.
    pub dtype: u32,
    /// The numbers of earlier values, as many as the code takes, and then zeros.
    pub args: [u32; 3],
    /// Zero.
    pub reserved: u32,
    /// What the code says, or zero.
    pub immediate: u64,
}

/// A list of instructions with no branch or loop. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnCode {
    /// The instructions, `NnProgram.instruction_size` bytes apart.
    pub instructions: *const NnInstruction,
    /// How many there are.
    pub count: usize,
    /// For each output of the call, the number of the value that it takes.
    pub results: *const u32,
}

/// A checked program for `pointwise` or `pointwise_reduce`. A user's text never gets this far.
#[repr(C)]
#[derive(StableAbi)]
#[non_exhaustive]
pub struct NnProgram {
    /// The size of this struct in bytes.
    pub size: usize,
    /// Within one context, equal ids mean equal programs and operand dtypes: a key for caches.
    pub id: u64,
    /// The distance between instructions in bytes.
    pub instruction_size: usize,
    /// How many of the call's inputs are tensors. The weights follow them, as scalars.
    pub tensor_count: usize,
    /// How many weights there are.
    pub weight_count: usize,
    /// Gives one element's results. They have the outputs' dtypes, with f32 for f16 and bf16.
    pub body: NnCode,
    /// For a reduction: gives the first accumulators, which have the dtypes of the results.
    pub init: NnCode,
    /// For a reduction with n outputs: gives the next accumulators. Its inputs 0 to n-1 are the
    /// accumulators, and n to 2n-1 are a later element's results or a later part's accumulators.
    /// It is associative but need not commute, and `init` need not be neutral: fold in order,
    /// and start only the first part from `init`.
    pub combine: NnCode,
}

/// One validated call. It and all that it points to, buffers aside, last until the kernel returns.
#[repr(C)]
#[derive(StableAbi)]
#[non_exhaustive]
pub struct NnCall {
    /// The size of this struct in bytes.
    pub size: usize,
    /// An `NN_OP_` value, so that one function can serve several rows.
    pub op: u32,
    /// The dtype of the row.
    pub dtype: u32,
    /// The inputs, in the order that the operation lists them. Use `nn_input`.
    pub inputs: *const NnOperand,
    /// How many inputs there are. Those past the count are absent.
    pub input_count: usize,
    /// The outputs. Use `nn_output`.
    pub outputs: *const NnOperand,
    /// How many outputs there are. Those past the count are absent.
    pub output_count: usize,
    /// The distance between operands in bytes.
    pub operand_size: usize,
    /// The operation's parameter struct, or null where it has none. Axes are never negative.
    /// Fields past its `struct_size` count as zero: read one that a later minor added with
    /// `NN_FIELD`.
    pub params: *const Void,
    /// The program, or null for an operation that takes none.
    pub program: *const NnProgram,
}

/// A kernel for one operation and dtype. The host ignores rows and flags that it does not know.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnRow {
    /// An `NN_OP_` value.
    pub op: u32,
    /// An `NN_DTYPE_` value. Each operation names the operand that it is compared with.
    pub dtype: u32,
    /// `NN_ROW_` flags. With 0, the host does the most.
    pub flags: u32,
    /// Computes or queues the call. It must check index values, and touch no memory for a bad
    /// one. It reports that as `NN_INVALID`: at once, or from the next `read` or `sync`.
    pub kernel: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            call: *const NnCall,
            error: *const NnError,
        ) -> NnStatus,
    >,
}

/// A device that a plugin can open. Zero means unknown, or no preference.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnDevice {
    /// The size of this struct in bytes.
    pub size: usize,
    /// A name for people, or null.
    pub name: *const c_char,
    /// The driver and its version, or null.
    pub driver: *const c_char,
    /// An `NN_DEVICE_` value.
    pub kind: u32,
    /// Zero.
    pub reserved: u32,
    /// The device's memory in bytes.
    pub memory: u64,
    /// The most bytes that one `alloc` can give.
    pub largest_buffer: u64,
    /// The host rounds the sizes that it gives to `alloc` up to a multiple of this.
    pub alignment: u64,
    /// `NN_ACCELERATES_` flags.
    pub accelerates: u64,
    /// The axes of [batch, channels, height, width] from the largest stride to the smallest, in
    /// the order that is fastest here: {0, 2, 3, 1} is channels-last.
    pub image_order: [u32; 4],
    /// The same for convolution weights, [outputs, inputs, height, width].
    pub weight_order: [u32; 4],
}

/// Where `list_devices` puts its answer. It lasts until that call returns, and never grows.
#[repr(C)]
#[derive(StableAbi)]
pub struct NnDeviceList {
    /// The first argument of `add`.
    pub sink: *mut Void,
    /// Copies one record and its strings.
    pub add: unsafe extern "C" fn(sink: *mut Void, device: *const NnDevice),
}

/// One setting for `open`. Log the keys that you do not know, and go on.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnOption {
    /// Such as "threads". NUL-terminated UTF-8.
    pub key: *const c_char,
    /// Such as "4". NUL-terminated UTF-8.
    pub value: *const c_char,
}

/// Temporary memory from the host's pool, where it is reused and counted. This struct never grows.
///
/// Call these only inside a kernel, `NnPack.pack` or `NnGraphs.run`, on its thread. `take` may call
/// the plugin's own `alloc` and `free` before it returns.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnScratch {
    /// The first argument of both functions.
    pub pool: *mut Void,
    /// Gives a buffer of at least `bytes` with arbitrary contents, or null when memory is out.
    /// Host memory is aligned to 64 bytes.
    pub take: unsafe extern "C" fn(pool: *mut Void, bytes: u64) -> *mut Void,
    /// Returns a buffer, before the kernel that took it returns. Queued work may still use it.
    pub give: unsafe extern "C" fn(pool: *mut Void, buffer: *mut Void),
}

/// What `open` is asked for. It lasts until `open` returns; a copy of `scratch`, until `close`.
#[repr(C)]
#[derive(StableAbi)]
#[non_exhaustive]
pub struct NnOpen {
    /// The size of this struct in bytes.
    pub size: usize,
    /// The device's position in `list_devices`.
    pub device: usize,
    /// The settings.
    pub options: *const NnOption,
    /// How many settings there are.
    pub option_count: usize,
    /// The distance between settings in bytes.
    pub option_size: usize,
    /// The host's allocator for temporary memory.
    pub scratch: NnScratch,
}

/// What the host offers. It lasts as long as the process.
#[repr(C)]
#[derive(StableAbi)]
#[non_exhaustive]
pub struct NnHost {
    /// The size of this struct in bytes.
    pub size: usize,
    /// The host's `NN_ABI_MAJOR`.
    pub abi_major: u32,
    /// The host's `NN_ABI_MINOR`.
    pub abi_minor: u32,
    /// Logs a NUL-terminated UTF-8 message at an `NN_LOG_` level, from any thread.
    pub log: unsafe extern "C" fn(level: u32, message: *const c_char),
}

/// A plugin's table. It and all that it points to last as long as the process, and never change.
///
/// Any function may be null. A context is one in-order queue: the host calls it from any thread,
/// one call at a time, and separate contexts run side by side.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnPlugin {
    /// The size of this struct in bytes. Fields past it count as zero.
    pub size: usize,
    /// `NN_ABI_MAJOR`.
    pub abi_major: u32,
    /// The minor that the kernels were written for, at most `NN_ABI_MINOR`. A newer header alone is
    /// no reason to raise it.
    pub abi_minor: u32,
    /// The backend's name: ASCII letters, digits, '_' and '-'. Required.
    pub name: *const c_char,
    /// The kernels.
    pub rows: *const NnRow,
    /// How many rows there are.
    pub row_count: usize,
    /// The distance between rows in bytes.
    pub row_size: usize,
    /// The plugin's own version, or null.
    pub version: *const c_char,
    /// Where it can work, such as "linux,macos,windows". Null means anywhere.
    pub platforms: *const c_char,
    /// Among devices of one kind, `auto` takes the plugin with the highest priority.
    pub priority: i32,
    /// The best `NN_DEVICE_` kind that it may find. With 0, `auto` never picks this plugin.
    pub device_kind: u32,
    /// Adds each device to `list`, always in the same order. Where there
    /// is none, fail with a message that says why. Any thread may call it. Null means one device.
    pub list_devices:
        Option<unsafe extern "C" fn(list: *const NnDeviceList, error: *const NnError) -> NnStatus>,
    /// Makes a context. Any thread may call it. Without it, the context is null.
    pub open: Option<
        unsafe extern "C" fn(
            request: *const NnOpen,
            context: *mut *mut Void,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Ends a context, after all its buffers were freed. Work may still be queued.
    pub close: Option<unsafe extern "C" fn(context: *mut Void)>,
    /// Makes a buffer of `bytes`, never 0, with arbitrary contents. The handle must not be null.
    ///
    /// `alloc`, `free`, `write`, `read` and `sync` come all or none. With none, buffers are host
    /// memory that the host owns, and a kernel has finished when it returns.
    pub alloc: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            bytes: u64,
            buffer: *mut *mut Void,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Gives up a buffer. Queued work may still use it.
    pub free: Option<unsafe extern "C" fn(context: *mut Void, buffer: *mut Void)>,
    /// Stores `bytes` at the byte `offset`, after all queued work. Neither need be aligned.
    /// It has consumed `source` when it returns.
    pub write: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            buffer: *mut Void,
            offset: u64,
            source: *const Void,
            bytes: u64,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Does what `sync` does, and then fetches `bytes` from the byte `offset`. Here
    /// `NN_OUT_OF_MEMORY` means only that this call lacked room: report queued work that ran out
    /// of memory as `NN_INTERNAL`, or the host takes its results for good.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            buffer: *mut Void,
            offset: u64,
            target: *mut Void,
            bytes: u64,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Waits for all queued work. It reports a failure of that work once, naming the operation.
    pub sync: Option<unsafe extern "C" fn(context: *mut Void, error: *const NnError) -> NnStatus>,
    /// Starts the queued work without waiting for it. A failure counts as one of that work.
    pub flush: Option<unsafe extern "C" fn(context: *mut Void, error: *const NnError) -> NnStatus>,
    /// Says whether the row's kernel would serve this call: `NN_OK` or `NN_UNSUPPORTED`. The
    /// call's buffers are null. Without it, the answer is yes.
    pub supports: Option<unsafe extern "C" fn(context: *mut Void, call: *const NnCall) -> NnStatus>,
    /// Gives the static table of the extension with this `NN_EXTENSION_` name, or null.
    pub extension: Option<unsafe extern "C" fn(name: *const c_char) -> *const Void>,
}

/// Where a context puts its counters. It lasts until that call returns, and never grows.
#[repr(C)]
#[derive(StableAbi)]
pub struct NnCounterList {
    /// The first argument of `add`.
    pub sink: *mut Void,
    /// Copies one counter.
    pub add: unsafe extern "C" fn(sink: *mut Void, name: *const c_char, value: u64),
}

/// The extension `NN_EXTENSION_COUNTERS`: what a context has done so far.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnCounters {
    /// Adds each counter to `list`. "dispatches" counts the kernels launched on the device.
    pub read: unsafe extern "C" fn(context: *mut Void, list: *const NnCounterList),
}

/// The extension `NN_EXTENSION_TRIM`.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnTrim {
    /// Gives up the memory that the context keeps only for speed.
    pub trim: unsafe extern "C" fn(context: *mut Void),
}

/// Where a context puts its timings. It lasts until that call returns, and never grows.
#[repr(C)]
#[derive(StableAbi)]
pub struct NnTimingList {
    /// The first argument of `add`.
    pub sink: *mut Void,
    /// Copies one kernel's `NN_OP_` value, its label, and its start and length in nanoseconds of
    /// the device's clock.
    pub add: unsafe extern "C" fn(
        sink: *mut Void,
        op: u32,
        label: *const c_char,
        start: u64,
        length: u64,
    ),
}

/// The extension `NN_EXTENSION_TIMESTAMPS`: how long queued work took on the device.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnTimestamps {
    /// Starts (1) or stops (0) timing. `NN_UNSUPPORTED` means that this device cannot.
    pub enable:
        unsafe extern "C" fn(context: *mut Void, on: u32, error: *const NnError) -> NnStatus,
    /// Comes right after `sync`. Adds each kernel timed since the last `drain` to `list`.
    pub drain: unsafe extern "C" fn(
        context: *mut Void,
        list: *const NnTimingList,
        error: *const NnError,
    ) -> NnStatus,
}

/// The extension `NN_EXTENSION_PACK`: a weight that many calls use is put once into the form that
/// their kernel reads fastest. The host ignores it, with a warning, if `NN_PLUGIN_MINOR` is less
/// than 2 or a function is null.
///
/// The weight is input 1 of matmul, linear, linear_backward, conv2d or conv2d_backward. Its packed
/// form is a row-major u8 view of rank 1 at the start of a buffer, which in host memory is aligned
/// to 64 bytes. That operand's `scalar` holds the key. The host keeps the bytes for this context
/// alone: it never reads, saves or shows them.
///
/// A call that `describe` answered may then come with the packed form as one more input, after all
/// those that the operation lists, absent ones included. The weight is still there and unchanged,
/// so a kernel may ignore the packed form, and must also serve the call without it.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnPack {
    /// Gives the size in bytes of the packed form that this call's kernel wants, or 0 where packing
    /// gains nothing. The call's buffers are null.
    ///
    /// It sets `key` to a number of your choice that names the form. Calls with the same key and
    /// the same view of a weight share one packed form, whatever their operations and other
    /// operands. So leave out of the key what the bytes do not depend on, such as the batch size.
    pub describe:
        Option<unsafe extern "C" fn(context: *mut Void, call: *const NnCall, key: *mut u64) -> u64>,
    /// Packs a weight, or queues that, as a kernel would. The call is an `NN_OP_COPY` in the
    /// weight's dtype, with the weight as its input and the packed form as its output. The weight
    /// has the strides that `describe` saw. matmul's b lacks the batch axes of length 1 or stride 0.
    ///
    /// It gets no parameters, so the key must carry all that the form depends on, such as the
    /// number of groups. A failure only leaves the weight unpacked, unless the device is lost.
    pub pack: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            call: *const NnCall,
            error: *const NnError,
        ) -> NnStatus,
    >,
}

/// A parameter of a plugin's own operation.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnCustomParam {
    /// Such as "eps". "factor" and "skip" are taken.
    pub name: *const c_char,
    /// An `NN_PARAM_` value.
    pub kind: u64,
    /// Its default as text, such as "1e-5". With null, a caller has to give it.
    pub default_value: *const c_char,
}

/// How the parameter struct of an own operation begins. A field for each declared parameter
/// follows, in order and of its `NN_PARAM_` type, with room for 144 bytes in all. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnCustomHeader {
    /// The size of the whole struct in bytes.
    pub struct_size: usize,
    /// The operation's position in `NnCustomOps.ops`.
    pub index: usize,
}

/// One of a plugin's own operations. The host ignores one that it cannot use, and says why.
///
/// The names of its operands and parameters all differ. A name has at most 64 lower-case ASCII
/// letters, digits and '_', and begins with a letter.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnCustomOp {
    /// Names joined by dots, of which the first is yours: "acme.swiglu". nn's own operations never
    /// have a dot, so no later version takes this name.
    pub name: *const c_char,
    /// A line that says what it computes, or null.
    pub description: *const c_char,
    /// The names of up to 32 tensors, as in "x, w, bias?", or null for none. One marked ? can be
    /// absent. The first cannot.
    pub inputs: *const c_char,
    /// The names of 1 to 32 results. One marked ? is absent when it is empty or nobody wants it.
    pub outputs: *const c_char,
    /// The parameters. Use `NN_CUSTOM_PARAMS`.
    pub params: *const NnCustomParam,
    /// How many parameters there are.
    pub param_count: usize,
    /// The distance between parameters in bytes.
    pub param_size: usize,
    /// `NN_DTYPE_BIT` of each dtype that the first input may have, or with no inputs the first
    /// output. That dtype is the call's.
    pub dtypes: u64,
    /// Any of `NN_ROW_STRIDED`, `NN_ROW_ACCUMULATE` and `NN_ROW_IN_PLACE`, with which any output may
    /// be any input.
    pub flags: u32,
    /// Zero. A host ignores an operation that has anything here which it does not know.
    pub reserved: u32,
    /// Sets the dtype, rank and shape of an entry of `outputs` for each declared output, or refuses
    /// the call with `NN_INVALID`. It must check all that the kernel relies on: the shapes, the
    /// other inputs' dtypes, and the parameters' ranges.
    ///
    /// The entries start zeroed, and their other fields are ignored. The call has no outputs, and
    /// its inputs are row-major with null buffers. With no inputs, its dtype is that of a first
    /// output that the caller gave, or else the lowest of `dtypes`. Several threads may call this
    /// at once, and more than once for a call: equal calls must get equal answers.
    pub infer: Option<
        unsafe extern "C" fn(
            call: *const NnCall,
            outputs: *mut NnView,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// As in a row, and `supports` is asked about it too, but a call that it declines is an error.
    ///
    /// Its results must depend only on the call's operands and parameters, and it must have no other
    /// effect: the host may skip a call, as it does when all outputs are empty, or reuse a result.
    pub kernel: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            call: *const NnCall,
            error: *const NnError,
        ) -> NnStatus,
    >,
}

/// The extension `NN_EXTENSION_CUSTOM`: operations that nn does not define. It needs ABI 1.2.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnCustomOps {
    /// The operations. Use `NN_CUSTOM_OPS`.
    pub ops: *const NnCustomOp,
    /// How many there are: at most 4096.
    pub count: usize,
    /// The distance between operations in bytes.
    pub op_size: usize,
}

/// One call of an `NnCallList`.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnListedCall {
    /// A call that a row or an own operation would get, except that each view's `buffer` is a
    /// position in `NnCallList.buffers`. Use `nn_buffer_number`.
    pub call: *const NnCall,
    /// `NN_CALL_` flags.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// One buffer of an `NnCallList`.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
#[non_exhaustive]
pub struct NnListedBuffer {
    /// Its views lie within so many bytes, and in every run it has at least that many.
    pub bytes: u64,
    /// `NN_BUFFER_` flags.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// Calls that run again and again, in order. The list and all that it points to last until
/// `release` returns. Nothing in it changes but the parameters of calls with `NN_CALL_VARIES`.
#[repr(C)]
#[derive(StableAbi)]
#[non_exhaustive]
pub struct NnCallList {
    /// The size of this struct in bytes.
    pub size: usize,
    /// The calls. Use `nn_listed_call`.
    pub calls: *const NnListedCall,
    /// How many calls there are, never 0.
    pub call_count: usize,
    /// The distance between calls in bytes.
    pub call_size: usize,
    /// The buffers. Use `nn_listed_buffer`.
    pub buffers: *const NnListedBuffer,
    /// How many buffers there are.
    pub buffer_count: usize,
    /// The distance between buffers in bytes.
    pub buffer_size: usize,
}

/// The extension `NN_EXTENSION_GRAPH`: a recorded graph's calls all at once, so that a plugin
/// plans or compiles them once. Without it, the host replays them one by one. The host ignores it,
/// with a warning, if `NN_PLUGIN_MINOR` is less than 2, or `prepare` or `run` is null.
///
/// A context can have many lists, whose runs come in any order and between any other calls.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct NnGraphs {
    /// Gets ready to run a list, and sets `handle` to anything. With `NN_UNSUPPORTED`, the host
    /// replays this list call by call. Any other failure fails the graph's run, and the next run
    /// asks again. Only a success is followed by `release`.
    ///
    /// A list can hold any call that `supports` did not refuse, even one that its kernel would
    /// decline. Decline such a list here.
    pub prepare: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            list: *const NnCallList,
            handle: *mut *mut Void,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Computes or queues what the list's kernels would, and reports bad indices as they do. It has
    /// consumed `buffers` and the calls' parameters when it returns.
    ///
    /// `buffers` has what a view's `buffer` would hold, for each buffer of the list. They can differ
    /// from run to run, and a freed one's handle can come back as another's. Two of them share
    /// memory only if the list writes neither.
    ///
    /// `NN_OUT_OF_MEMORY` and `NN_UNSUPPORTED` mean that no call has written or queued anything,
    /// since the host then starts again from the first: after the former with another run, and after
    /// the latter call by call, as it does while calls are traced or timed. So take all scratch
    /// first, and once a call has written, give `NN_INTERNAL` in place of these two.
    /// The message of a call's failure names its operation.
    pub run: Option<
        unsafe extern "C" fn(
            context: *mut Void,
            handle: *mut Void,
            buffers: *const *mut Void,
            error: *const NnError,
        ) -> NnStatus,
    >,
    /// Gives up a handle, before `close` and even if the device is lost. Its runs may still be queued.
    /// Null means that there is nothing to give up.
    pub release: Option<unsafe extern "C" fn(context: *mut Void, handle: *mut Void)>,
}

/// The names that the two sides look each other up by.
pub mod names {
    use std::ffi::CStr;

    /// The one required export, an [`Entry`](super::Entry).
    pub const ENTRY: &CStr = c"nn_plugin_entry";
    /// The optional export of Rust plugins, a [`LayoutEntry`](super::LayoutEntry).
    pub const LAYOUT: &CStr = c"nn_plugin_layout";
    /// Names [`NnCounters`](super::NnCounters).
    pub const COUNTERS: &CStr = c"nn.counters.1";
    /// Names [`NnTrim`](super::NnTrim).
    pub const TRIM: &CStr = c"nn.trim.1";
    /// Names [`NnTimestamps`](super::NnTimestamps).
    pub const TIMESTAMPS: &CStr = c"nn.timestamps.1";
    /// Names [`NnPack`](super::NnPack).
    pub const PACK: &CStr = c"nn.pack.1";
    /// Names [`NnCustomOps`](super::NnCustomOps).
    pub const CUSTOM: &CStr = c"nn.custom.1";
    /// Names [`NnGraphs`](super::NnGraphs).
    pub const GRAPH: &CStr = c"nn.graph.1";
}

/// The type of `nn_plugin_entry`.
pub type Entry = unsafe extern "C" fn(host: *const NnHost) -> *const NnPlugin;

/// The type of `nn_plugin_layout`.
pub type LayoutEntry = unsafe extern "C" fn() -> *const Void;

/// The type of [`NnCustomOp::infer`].
pub type InferEntry = unsafe extern "C" fn(*const NnCall, *mut NnView, *const NnError) -> NnStatus;

/// The type of [`NnRow::kernel`].
pub type KernelEntry = unsafe extern "C" fn(*mut Void, *const NnCall, *const NnError) -> NnStatus;
