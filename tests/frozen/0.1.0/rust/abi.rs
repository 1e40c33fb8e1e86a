//! `nn_plugin_api::abi`.

use nn_plugin_api::{DType, Op, abi};
use nn_plugin_api::abi::{NnCall, NnCode, NnCounterList, NnCounters, NnDevice, NnDeviceList, NnError,
    NnHost, NnInstruction, NnOpen, NnOperand, NnOption, NnPlugin, NnProgram, NnRow, NnScratch,
    NnStatus, NnTimestamps, NnTimingList, NnTrim, NnView, Void};
use std::ffi::{CStr, c_char};
use std::fmt::Debug;
use std::hash::Hash;

const _: u32 = abi::NN_ABI_MAJOR;
const _: u32 = abi::NN_ABI_MINOR;
const _: u32 = abi::NN_ABSENT;
const _: u64 = abi::NN_ACCELERATES_CONVOLUTION;
const _: u64 = abi::NN_ACCELERATES_F16;
const _: u64 = abi::NN_ACCELERATES_F64;
const _: u64 = abi::NN_ACCELERATES_I64;
const _: u64 = abi::NN_ACCELERATES_MATMUL;
const _: u64 = abi::NN_ACCELERATES_SIMD;
const _: NnStatus = abi::NN_DEVICE_LOST;
const _: NnStatus = abi::NN_INTERNAL;
const _: NnStatus = abi::NN_INVALID;
const _: u32 = abi::NN_LOG_DEBUG;
const _: u32 = abi::NN_LOG_ERROR;
const _: u32 = abi::NN_LOG_INFO;
const _: u32 = abi::NN_LOG_WARN;
const _: usize = abi::NN_MAX_RANK;
const _: NnStatus = abi::NN_OK;
const _: NnStatus = abi::NN_OUT_OF_MEMORY;
const _: u32 = abi::NN_ROW_ACCUMULATE;
const _: u32 = abi::NN_ROW_HALF_WEIGHTS;
const _: u32 = abi::NN_ROW_IN_PLACE;
const _: u32 = abi::NN_ROW_SCALARS;
const _: u32 = abi::NN_ROW_STRIDED;
const _: u32 = abi::NN_SCALAR;
const _: NnStatus = abi::NN_UNSUPPORTED;
const _: u32 = abi::NN_VIEW;
const _: &CStr = abi::names::COUNTERS;
const _: &CStr = abi::names::ENTRY;
const _: &CStr = abi::names::LAYOUT;
const _: &CStr = abi::names::TIMESTAMPS;
const _: &CStr = abi::names::TRIM;

fn abi_entry_alias(a: abi::Entry) -> unsafe extern "C" fn(*const NnHost) -> *const NnPlugin { a }

fn abi_kernel_entry_alias(a: abi::KernelEntry) -> unsafe extern "C" fn(*mut Void, *const NnCall,
    *const NnError) -> NnStatus
    { a }

fn abi_layout_entry_alias(a: abi::LayoutEntry) -> unsafe extern "C" fn() -> *const Void { a }

fn abi_nn_call_fields(NnCall { size, op, dtype, inputs, input_count, outputs, output_count,
    operand_size, params, program, .. }: NnCall)
    -> (usize, u32, u32, *const NnOperand, usize, *const NnOperand, usize, usize, *const Void,
    *const NnProgram)
    { (size, op, dtype, inputs, input_count, outputs, output_count, operand_size, params, program) }
const fn abi_nn_call_new(a: Op, b: DType, c: &[NnOperand], d: &[NnOperand]) -> NnCall
    { NnCall::new(a, b, c, d) }

fn abi_nn_code_fields(NnCode { instructions, count, results }: NnCode)
    -> (*const NnInstruction, usize, *const u32)
    { (instructions, count, results) }
implement!(NnCode => Clone + Copy);

fn abi_nn_counter_list_fields(NnCounterList { sink, add }: NnCounterList)
    -> (*mut Void, unsafe extern "C" fn(*mut Void, *const c_char, u64))
    { (sink, add) }

fn abi_nn_counters_fields(NnCounters { read }: NnCounters)
    -> (unsafe extern "C" fn(*mut Void, *const NnCounterList),)
    { (read,) }
implement!(NnCounters => Clone + Copy + Send + Sync);

fn abi_nn_device_fields(NnDevice { size, name, driver, kind, reserved, memory, largest_buffer,
    alignment, accelerates, image_order, weight_order, .. }: NnDevice)
    -> (usize, *const c_char, *const c_char, u32, u32, u64, u64, u64, u64, [u32; 4], [u32; 4])
    { (size, name, driver, kind, reserved, memory, largest_buffer, alignment, accelerates,
    image_order, weight_order) }
implement!(NnDevice => Clone + Copy + Default);

fn abi_nn_device_list_fields(NnDeviceList { sink, add }: NnDeviceList)
    -> (*mut Void, unsafe extern "C" fn(*mut Void, *const NnDevice))
    { (sink, add) }

fn abi_nn_error_fields(NnError { sink, set }: NnError)
    -> (*mut Void, unsafe extern "C" fn(*mut Void, *const c_char))
    { (sink, set) }

fn abi_nn_host_fields(NnHost { size, abi_major, abi_minor, log, .. }: NnHost)
    -> (usize, u32, u32, unsafe extern "C" fn(u32, *const c_char))
    { (size, abi_major, abi_minor, log) }
const fn abi_nn_host_new(a: unsafe extern "C" fn(u32, *const c_char)) -> NnHost { NnHost::new(a) }
implement!(NnHost => Send + Sync);

fn abi_nn_instruction_fields(NnInstruction { code, dtype, args, reserved, immediate,
    .. }: NnInstruction)
    -> (u32, u32, [u32; 3], u32, u64)
    { (code, dtype, args, reserved, immediate) }
implement!(NnInstruction => Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync);

fn abi_nn_open_fields(NnOpen { size, device, options, option_count, option_size, scratch,
    .. }: NnOpen)
    -> (usize, usize, *const NnOption, usize, usize, NnScratch)
    { (size, device, options, option_count, option_size, scratch) }
const fn abi_nn_open_new(a: usize, b: &[NnOption], c: NnScratch) -> NnOpen { NnOpen::new(a, b, c) }

fn abi_nn_operand_fields(NnOperand { kind, reserved, view, scalar, factor, .. }: NnOperand)
    -> (u32, u32, NnView, u64, f64)
    { (kind, reserved, view, scalar, factor) }
const _: NnOperand = NnOperand::ABSENT;
const fn abi_nn_operand_of_view(a: NnView, b: f64) -> NnOperand { NnOperand::of_view(a, b) }
const fn abi_nn_operand_of_scalar(a: NnView, b: u64) -> NnOperand { NnOperand::of_scalar(a, b) }
implement!(NnOperand => Clone + Copy);

fn abi_nn_option_fields(NnOption { key, value, .. }: NnOption)
    -> (*const c_char, *const c_char)
    { (key, value) }
const fn abi_nn_option_new(a: &CStr, b: &CStr) -> NnOption { NnOption::new(a, b) }
implement!(NnOption => Clone + Copy);

fn abi_nn_plugin_fields(NnPlugin { size, abi_major, abi_minor, name, rows, row_count, row_size,
    version, platforms, priority, device_kind, list_devices, open, close, alloc, free, write, read,
    sync, flush, supports, extension, .. }: NnPlugin)
    -> (usize, u32, u32, *const c_char, *const NnRow, usize, usize, *const c_char, *const c_char,
    i32, u32, Option<unsafe extern "C" fn(*const NnDeviceList, *const NnError) -> NnStatus>,
    Option<unsafe extern "C" fn(*const NnOpen, *mut *mut Void, *const NnError) -> NnStatus>,
    Option<unsafe extern "C" fn(*mut Void)>, Option<unsafe extern "C" fn(*mut Void, u64,
    *mut *mut Void, *const NnError) -> NnStatus>, Option<unsafe extern "C" fn(*mut Void,
    *mut Void)>, Option<unsafe extern "C" fn(*mut Void, *mut Void, u64, *const Void, u64,
    *const NnError) -> NnStatus>, Option<unsafe extern "C" fn(*mut Void, *mut Void, u64, *mut Void,
    u64, *const NnError) -> NnStatus>, Option<unsafe extern "C" fn(*mut Void, *const NnError) ->
    NnStatus>, Option<unsafe extern "C" fn(*mut Void, *const NnError) -> NnStatus>,
    Option<unsafe extern "C" fn(*mut Void, *const NnCall) -> NnStatus>,
    Option<unsafe extern "C" fn(*const c_char) -> *const Void>)
    { (size, abi_major, abi_minor, name, rows, row_count, row_size, version, platforms, priority,
    device_kind, list_devices, open, close, alloc, free, write, read, sync, flush, supports,
    extension) }
const fn abi_nn_plugin_new(a: &'static CStr, b: u32, c: &'static [NnRow]) -> NnPlugin
    { NnPlugin::new(a, b, c) }
implement!(NnPlugin => Clone + Copy);

fn abi_nn_program_fields(NnProgram { size, id, instruction_size, tensor_count, weight_count, body,
    init, combine, .. }: NnProgram)
    -> (usize, u64, usize, usize, usize, NnCode, NnCode, NnCode)
    { (size, id, instruction_size, tensor_count, weight_count, body, init, combine) }
const fn abi_nn_program_new(a: u64) -> NnProgram { NnProgram::new(a) }

fn abi_nn_row_fields(NnRow { op, dtype, flags, kernel, .. }: NnRow)
    -> (u32, u32, u32, Option<unsafe extern "C" fn(*mut Void, *const NnCall, *const NnError) ->
    NnStatus>)
    { (op, dtype, flags, kernel) }
const fn abi_nn_row_new(a: Op, b: DType, c: u32, d: abi::KernelEntry) -> NnRow
    { NnRow::new(a, b, c, d) }
implement!(NnRow => Clone + Copy + Send + Sync);

fn abi_nn_scratch_fields(NnScratch { pool, take, give }: NnScratch)
    -> (*mut Void, unsafe extern "C" fn(*mut Void, u64) -> *mut Void,
    unsafe extern "C" fn(*mut Void, *mut Void))
    { (pool, take, give) }
implement!(NnScratch => Clone + Copy);

fn abi_nn_status_alias(a: NnStatus) -> i32 { a }

fn abi_nn_timestamps_fields(NnTimestamps { enable, drain }: NnTimestamps)
    -> (unsafe extern "C" fn(*mut Void, u32, *const NnError) -> NnStatus,
    unsafe extern "C" fn(*mut Void, *const NnTimingList, *const NnError) -> NnStatus)
    { (enable, drain) }
implement!(NnTimestamps => Clone + Copy + Send + Sync);

fn abi_nn_timing_list_fields(NnTimingList { sink, add }: NnTimingList)
    -> (*mut Void, unsafe extern "C" fn(*mut Void, u32, *const c_char, u64, u64))
    { (sink, add) }

fn abi_nn_trim_fields(NnTrim { trim }: NnTrim) -> (unsafe extern "C" fn(*mut Void),) { (trim,) }
implement!(NnTrim => Clone + Copy + Send + Sync);

fn abi_nn_view_fields(NnView { buffer, dtype, reserved, offset, rank, shape, strides }: NnView)
    -> (*mut Void, u32, u32, i64, i64, [i64; 8], [i64; 8])
    { (buffer, dtype, reserved, offset, rank, shape, strides) }
implement!(NnView => Clone + Copy);

implement!(Void => Send + Sync);
