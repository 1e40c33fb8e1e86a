//! `nn_plugin_api::sdk`.

use bytemuck::Pod;
use nn_plugin_api::{DType, DTypes, DeviceKind, Dims, Element, Layout, Op, Scalar, params, program,
    sdk};
use nn_plugin_api::abi::{NnHost, NnPlugin, NnStatus, Void};
use std::fmt::{Debug, Display};
use std::ops::BitOr;
use std::str::FromStr;

unsafe fn sdk_entry_fn<P: sdk::Plugin>(a: *const NnHost) -> *const NnPlugin
    // SAFETY: the caller's promise is the same.
    { unsafe { sdk::entry::<P>(a) } }
const _: fn() -> *const Void = sdk::layout;
const _: fn(sdk::Level, &str) = sdk::log;

const _: sdk::Accelerates = sdk::Accelerates::NONE;
const _: sdk::Accelerates = sdk::Accelerates::SIMD;
const _: sdk::Accelerates = sdk::Accelerates::MATMUL;
const _: sdk::Accelerates = sdk::Accelerates::CONVOLUTION;
const _: sdk::Accelerates = sdk::Accelerates::F16;
const _: sdk::Accelerates = sdk::Accelerates::F64;
const _: sdk::Accelerates = sdk::Accelerates::I64;
const fn sdk_accelerates_from_bits(a: u64) -> sdk::Accelerates { sdk::Accelerates::from_bits(a) }
const fn sdk_accelerates_bits(a: sdk::Accelerates) -> u64 { sdk::Accelerates::bits(a) }
const fn sdk_accelerates_contains(a: sdk::Accelerates, b: sdk::Accelerates) -> bool
    { sdk::Accelerates::contains(a, b) }
implement!(sdk::Accelerates =>
    BitOr<Output = sdk::Accelerates> + Clone + Copy + Debug + Default + Eq + PartialEq + Send
    + Sync);

fn sdk_call_op<'a>(a: &sdk::Call<'a>) -> Op { sdk::Call::op(a) }
fn sdk_call_dtype<'a>(a: &sdk::Call<'a>) -> DType { sdk::Call::dtype(a) }
fn sdk_call_params<'a, P: params::Parameters>(a: &sdk::Call<'a>) -> sdk::Result<P>
    { sdk::Call::params::<P>(a) }
fn sdk_call_input_count<'a>(a: &sdk::Call<'a>) -> usize { sdk::Call::input_count(a) }
fn sdk_call_output_count<'a>(a: &sdk::Call<'a>) -> usize { sdk::Call::output_count(a) }
fn sdk_call_optional_input<'a>(a: &sdk::Call<'a>, b: usize) -> Option<sdk::Operand<'a>>
    { sdk::Call::optional_input(a, b) }
fn sdk_call_optional_output<'a>(a: &sdk::Call<'a>, b: usize) -> Option<sdk::Operand<'a>>
    { sdk::Call::optional_output(a, b) }
fn sdk_call_input<'a>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<sdk::Operand<'a>>
    { sdk::Call::input(a, b) }
fn sdk_call_output<'a>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<sdk::Operand<'a>>
    { sdk::Call::output(a, b) }
fn sdk_call_in_place_output<'a>(a: &sdk::Call<'a>, b: usize) -> Option<usize>
    { sdk::Call::in_place_output(a, b) }
fn sdk_call_read<'a, T: Element + Pod>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<&'a [T]>
    { sdk::Call::read::<T>(a, b) }
fn sdk_call_read_bytes<'a>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<&'a [u8]>
    { sdk::Call::read_bytes(a, b) }
fn sdk_call_write<'a, T: Element + Pod>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<&'a mut [T]>
    { sdk::Call::write::<T>(a, b) }
fn sdk_call_write_bytes<'a>(a: &sdk::Call<'a>, b: usize) -> sdk::Result<&'a mut [u8]>
    { sdk::Call::write_bytes(a, b) }
fn sdk_call_program_id<'a>(a: &sdk::Call<'a>) -> Option<u64> { sdk::Call::program_id(a) }
fn sdk_call_program<'a>(a: &sdk::Call<'a>) -> sdk::Result<program::Program>
    { sdk::Call::program(a) }
fn sdk_call_scratch<'a>(a: &sdk::Call<'a>) -> sdk::Scratch<'a> { sdk::Call::scratch(a) }

fn sdk_definition_kernel<P: sdk::Plugin>(a: &mut sdk::Definition<P>, b: &[Op], c: impl Into<DTypes>,
    d: sdk::Flags, e: sdk::Kernel<P>)
    { sdk::Definition::<P>::kernel(a, b, c, d, e) }
fn sdk_definition_version<P: sdk::Plugin>(a: &mut sdk::Definition<P>, b: &str)
    { sdk::Definition::<P>::version(a, b) }
fn sdk_definition_platforms<P: sdk::Plugin>(a: &mut sdk::Definition<P>, b: &[&str])
    { sdk::Definition::<P>::platforms(a, b) }
fn sdk_definition_automatic<P: sdk::Plugin>(a: &mut sdk::Definition<P>, b: DeviceKind, c: i32)
    { sdk::Definition::<P>::automatic(a, b, c) }
fn sdk_definition_device_memory<P: sdk::Plugin>(a: &mut sdk::Definition<P>)
    where P: sdk::DeviceMemory
    { sdk::Definition::<P>::device_memory(a) }

fn sdk_device_fields(sdk::Device { name, driver, kind, memory, largest_buffer, alignment,
    accelerates, image_order, weight_order, .. }: sdk::Device)
    -> (String, String, DeviceKind, Option<u64>, Option<u64>, u64, sdk::Accelerates, [usize; 4],
    [usize; 4])
    { (name, driver, kind, memory, largest_buffer, alignment, accelerates, image_order,
    weight_order) }
fn sdk_device_new(a: impl Into<String>, b: DeviceKind) -> sdk::Device { sdk::Device::new(a, b) }
implement!(sdk::Device => Clone + Debug + Eq + PartialEq + Send + Sync);

fn sdk_device_memory_alloc<Z: sdk::DeviceMemory>(a: &Z, b: u64) -> sdk::Result<Z::Buffer>
    { <Z as sdk::DeviceMemory>::alloc(a, b) }
fn sdk_device_memory_write<Z: sdk::DeviceMemory>(a: &Z, b: &Z::Buffer, c: u64, d: &[u8]) ->
    sdk::Result<()>
    { <Z as sdk::DeviceMemory>::write(a, b, c, d) }
fn sdk_device_memory_read<Z: sdk::DeviceMemory>(a: &Z, b: &Z::Buffer, c: u64, d: &mut [u8]) ->
    sdk::Result<()>
    { <Z as sdk::DeviceMemory>::read(a, b, c, d) }
fn sdk_device_memory_sync<Z: sdk::DeviceMemory>(a: &Z) -> sdk::Result<()>
    { <Z as sdk::DeviceMemory>::sync(a) }
fn sdk_device_memory_flush<Z: sdk::DeviceMemory>(a: &Z) -> sdk::Result<()>
    { <Z as sdk::DeviceMemory>::flush(a) }

fn sdk_error_unsupported(a: impl Into<String>) -> sdk::Error { sdk::Error::unsupported(a) }
fn sdk_error_out_of_memory(a: impl Into<String>) -> sdk::Error { sdk::Error::out_of_memory(a) }
fn sdk_error_invalid(a: impl Into<String>) -> sdk::Error { sdk::Error::invalid(a) }
fn sdk_error_device_lost(a: impl Into<String>) -> sdk::Error { sdk::Error::device_lost(a) }
fn sdk_error_internal(a: impl Into<String>) -> sdk::Error { sdk::Error::internal(a) }
const _: fn(&sdk::Error) -> NnStatus = sdk::Error::status;
implement!(sdk::Error =>
    Clone + Debug + Display + Eq + PartialEq + Send + Sync + std::error::Error);

const _: sdk::Flags = sdk::Flags::NONE;
const _: sdk::Flags = sdk::Flags::STRIDED;
const _: sdk::Flags = sdk::Flags::ACCUMULATE;
const _: sdk::Flags = sdk::Flags::IN_PLACE;
const _: sdk::Flags = sdk::Flags::SCALARS;
const _: sdk::Flags = sdk::Flags::HALF_WEIGHTS;
implement!(sdk::Flags =>
    BitOr<Output = sdk::Flags> + Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync);

fn sdk_kernel_alias<P>(a: sdk::Kernel<P>) -> fn(&P, &sdk::Call<'_>) -> sdk::Result<()> { a }

const _: &[sdk::Level] =
    &[sdk::Level::Error, sdk::Level::Warn, sdk::Level::Info, sdk::Level::Debug];
implement!(sdk::Level => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

const _: fn(&sdk::Open) -> usize = sdk::Open::device;
fn sdk_open_option<T: FromStr<Err: Display>>(a: &sdk::Open, b: &str) -> sdk::Result<Option<T>>
    { sdk::Open::option::<T>(a, b) }
implement!(sdk::Open => Send);

fn sdk_operand_dtype<'a>(a: &sdk::Operand<'a>) -> DType { sdk::Operand::dtype(a) }
fn sdk_operand_layout<'a>(a: &sdk::Operand<'a>) -> &'a Layout { sdk::Operand::layout(a) }
fn sdk_operand_shape<'a>(a: &sdk::Operand<'a>) -> &'a Dims { sdk::Operand::shape(a) }
fn sdk_operand_dims<'a, const N: usize>(a: &sdk::Operand<'a>) -> sdk::Result<[usize; N]>
    { sdk::Operand::dims::<N>(a) }
fn sdk_operand_scalar<'a>(a: &sdk::Operand<'a>) -> Option<Scalar> { sdk::Operand::scalar(a) }
fn sdk_operand_factor<'a>(a: &sdk::Operand<'a>) -> f64 { sdk::Operand::factor(a) }
fn sdk_operand_buffer<'a, B: 'static>(a: &sdk::Operand<'a>) -> sdk::Result<&'a B>
    { sdk::Operand::buffer::<B>(a) }
fn sdk_operand_address<'a>(a: &sdk::Operand<'a>) -> *mut u8 { sdk::Operand::address(a) }
fn sdk_operand_is_same<'a>(a: &sdk::Operand<'a>, b: &sdk::Operand<'_>) -> bool
    { sdk::Operand::is_same(a, b) }
implement!(sdk::Operand<'static> => Clone + Copy);

const fn sdk_plugin_name<Z: sdk::Plugin>() -> &'static str { Z::NAME }
const fn sdk_plugin_abi_minor<Z: sdk::Plugin>() -> u32 { Z::ABI_MINOR }
fn sdk_plugin_define<Z: sdk::Plugin>(a: &mut sdk::Definition<Z>) { <Z as sdk::Plugin>::define(a) }
fn sdk_plugin_devices<Z: sdk::Plugin>() -> sdk::Result<Vec<sdk::Device>>
    { <Z as sdk::Plugin>::devices() }
fn sdk_plugin_open<Z: sdk::Plugin>(a: &sdk::Open) -> sdk::Result<Z> { <Z as sdk::Plugin>::open(a) }
fn sdk_plugin_supports<Z: sdk::Plugin>(a: &Z, b: &sdk::Call<'_>) -> bool
    { <Z as sdk::Plugin>::supports(a, b) }
fn sdk_plugin_counters<Z: sdk::Plugin>(a: &Z) -> Vec<(&'static str, u64)>
    { <Z as sdk::Plugin>::counters(a) }
fn sdk_plugin_trim<Z: sdk::Plugin>(a: &Z) { <Z as sdk::Plugin>::trim(a) }
fn sdk_plugin_set_timing<Z: sdk::Plugin>(a: &Z, b: bool) -> sdk::Result<()>
    { <Z as sdk::Plugin>::set_timing(a, b) }
fn sdk_plugin_take_timings<Z: sdk::Plugin>(a: &Z) -> sdk::Result<Vec<sdk::Timing>>
    { <Z as sdk::Plugin>::take_timings(a) }

fn sdk_result_alias<T, E>(a: sdk::Result<T, E>) -> std::result::Result<T, E> { a }

fn sdk_scratch_take<'a>(a: &sdk::Scratch<'a>, b: usize) -> sdk::Result<sdk::ScratchBuffer<'a>>
    { sdk::Scratch::take(a, b) }
implement!(sdk::Scratch<'static> => Clone + Copy);

fn sdk_scratch_buffer_buffer<'s, B: 'static>(a: &'s sdk::ScratchBuffer<'_>) -> sdk::Result<&'s B>
    { sdk::ScratchBuffer::buffer::<B>(a) }
fn sdk_scratch_buffer_bytes<'s>(a: &'s mut sdk::ScratchBuffer<'_>) -> sdk::Result<&'s mut [u8]>
    { sdk::ScratchBuffer::bytes(a) }

fn sdk_timing_fields(sdk::Timing { op, label, start, length, .. }: sdk::Timing)
    -> (Op, String, u64, u64)
    { (op, label, start, length) }
fn sdk_timing_new(a: Op, b: impl Into<String>, c: u64, d: u64) -> sdk::Timing
    { sdk::Timing::new(a, b, c, d) }
implement!(sdk::Timing => Clone + Debug + Eq + PartialEq + Send + Sync);
