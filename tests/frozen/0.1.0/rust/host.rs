//! The rest of nn-host.

use nn_host::{Accelerates, Activation, Backend, Call, Counters, DType, Device, DeviceKind, Dims,
    Distribution, Element, Error, ErrorKind, Input, Int, Interpolation, Ints, MAX_RANK, MemoryUse,
    Nested, Op, OpCounters, Options, Out, Pointwise, Reduction, Registry, Result, Scalar, Support,
    Tensor, Timing, available, bf16, conv_output_size, discovery, f16, names, ndarray, open, params,
    pool_output_size, printable};
use nn_host::ndarray::{ArrayBase, Data, Dimension};
use nn_plugin_api::{abi, sdk};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::RangeFull;
use std::path::{Path, PathBuf};

use nn_host::discovery::Registry as _;
use nn_host::discovery::open as _;
use nn_host::discovery::names as _;
use nn_host::discovery::available as _;
const _: fn() -> Vec<String> = available;
const _: fn(usize, usize, usize, usize, usize) -> Result<usize> = conv_output_size;
const _: fn() -> Vec<String> = names;
const _: fn(&str) -> Result<Backend> = open;
const _: fn(usize, usize, usize, usize, bool) -> Result<usize> = pool_output_size;
const _: fn(&str) -> String = printable;

const _: fn(&Backend) -> &str = Backend::name;
const _: fn(&Backend) -> &discovery::Source = Backend::source;
const _: fn(&Backend) -> &Device = Backend::device;
const _: fn(&Backend) -> usize = Backend::device_index;
const _: fn(&Backend) -> Result<Vec<Device>> = Backend::devices;
const _: fn(&Backend) -> bool = Backend::is_strict;
const _: fn(&Backend) -> bool = Backend::uses_host_memory;
const _: fn(&Backend) -> Result<()> = Backend::sync;
const _: fn(&Backend) -> Result<()> = Backend::flush;
const _: fn(&Backend) -> MemoryUse = Backend::memory;
const _: fn(&Backend) = Backend::reset_peak_memory;
const _: fn(&Backend) = Backend::trim;
const _: fn(&Backend, Op) -> Call<'_> = Backend::call;
const _: fn(&Backend, Op, DType) -> Support = Backend::supports;
const _: fn(&Backend) -> Counters = Backend::counters;
const _: fn(&Backend, bool) -> Result<()> = Backend::set_timing;
const _: fn(&Backend) -> Result<Vec<Timing>> = Backend::take_timings;
fn backend_full(a: &Backend, b: impl Ints, c: impl Into<Scalar>, d: DType) -> Result<Tensor>
    { Backend::full(a, b, c, d) }
fn backend_zeros(a: &Backend, b: impl Ints, c: DType) -> Result<Tensor> { Backend::zeros(a, b, c) }
fn backend_ones(a: &Backend, b: impl Ints, c: DType) -> Result<Tensor> { Backend::ones(a, b, c) }
fn backend_arange<S: Into<Scalar>>(a: &Backend, b: S, c: S, d: S, e: DType) -> Result<Tensor>
    { Backend::arange::<S>(a, b, c, d, e) }
const _: fn(&Backend, params::Random) -> Result<Tensor> = Backend::random;
fn backend_uniform(a: &Backend, b: impl Ints, c: f64, d: f64, e: u64) -> Result<Tensor>
    { Backend::uniform(a, b, c, d, e) }
fn backend_normal(a: &Backend, b: impl Ints, c: f64, d: f64, e: u64) -> Result<Tensor>
    { Backend::normal(a, b, c, d, e) }
fn backend_bernoulli(a: &Backend, b: impl Ints, c: f64, d: u64) -> Result<Tensor>
    { Backend::bernoulli(a, b, c, d) }
fn backend_pointwise<'a>(a: &'a Backend, b: &'a str) -> Pointwise<'a> { Backend::pointwise(a, b) }
fn backend_pointwise_reduce<'a>(a: &'a Backend, b: &'a str, c: &'a str, d: &'a str) -> Pointwise<'a>
    { Backend::pointwise_reduce(a, b, c, d) }
fn backend_from_ndarray<T: Element, S: Data<Elem = T>, D: Dimension>(a: &Backend, b: &ArrayBase<S,
    D>) -> Result<Tensor>
    { Backend::from_ndarray::<T, S, D>(a, b) }
unsafe fn backend_import(a: &Backend, b: *mut u8, c: DType, d: &[usize], e: &[usize], f: bool,
    g: impl Send + Sync + 'static) -> Result<Tensor>
    // SAFETY: the caller's promise is the same.
    { unsafe { Backend::import(a, b, c, d, e, f, g) } }
fn backend_tensor(a: &Backend, b: &(impl Nested + ?Sized)) -> Result<Tensor>
    { Backend::tensor(a, b) }
fn backend_from_slice<T: Element>(a: &Backend, b: &[T], c: impl Ints) -> Result<Tensor>
    { Backend::from_slice::<T>(a, b, c) }
fn backend_from_bytes(a: &Backend, b: &[u8], c: DType, d: impl Ints) -> Result<Tensor>
    { Backend::from_bytes(a, b, c, d) }
implement!(Backend => Clone + Debug + Eq + PartialEq + Send + Sync);

fn call_input<'a>(a: Call<'a>, b: impl Into<Input<'a>>) -> Call<'a> { Call::input(a, b) }
fn call_inputs<'a>(a: Call<'a>, b: impl IntoIterator<Item: Into<Input<'a>>>) -> Call<'a>
    { Call::inputs(a, b) }
fn call_output<'a>(a: Call<'a>, b: impl Into<Out<'a>>) -> Call<'a> { Call::output(a, b) }
fn call_outputs<'a>(a: Call<'a>, b: impl IntoIterator<Item: Into<Out<'a>>>) -> Call<'a>
    { Call::outputs(a, b) }
fn call_params<'a>(a: Call<'a>, b: impl Into<params::Packed>) -> Call<'a> { Call::params(a, b) }
fn call_param<'a>(a: Call<'a>, b: &str, c: impl Into<params::Value>) -> Call<'a>
    { Call::param(a, b, c) }
fn call_run<'a>(a: Call<'a>) -> Result<Vec<Option<Tensor>>> { Call::run(a) }
fn call_tensor<'a>(a: Call<'a>) -> Result<Tensor> { Call::tensor(a) }
fn call_support<'a>(a: &Call<'a>) -> Result<Support> { Call::support(a) }
implement!(Call<'static> => Send + Sync);

fn counters_fields(Counters { kernels, composed, fallbacks, dispatches, allocations, readbacks,
    uploads, operations, plugin, .. }: Counters)
    -> (u64, u64, u64, u64, u64, u64, u64, BTreeMap<Op, OpCounters>, BTreeMap<String, u64>)
    { (kernels, composed, fallbacks, dispatches, allocations, readbacks, uploads, operations,
    plugin) }
implement!(Counters => Clone + Debug + Default + Eq + PartialEq + Send + Sync);

fn error_new(a: ErrorKind, b: impl Into<String>) -> Error { Error::new(a, b) }
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(&Error) -> Option<Op> = Error::op;
implement!(Error => Clone + Debug + Display + Send + Sync + std::error::Error);

const _: &[ErrorKind] =
    &[ErrorKind::Shape, ErrorKind::DType, ErrorKind::Invalid, ErrorKind::Program,
    ErrorKind::Unsupported, ErrorKind::OutOfMemory, ErrorKind::DeviceLost, ErrorKind::Plugin,
    ErrorKind::NotFound, ErrorKind::Unavailable, ErrorKind::Rejected, ErrorKind::File];
implement!(ErrorKind => Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync);

const _: Input<'_> = Input::ABSENT;
implement!(Input<'static> =>
    Clone + Copy + Debug + From<Option<&'static Tensor>> + From<Scalar> + From<bf16> + From<bool>
    + From<f16> + From<f32> + From<f64> + From<i16> + From<i32> + From<i64> + From<i8> + From<u16>
    + From<u32> + From<u64> + From<u8> + From<usize> + Send + Sync);

fn int_as_i64<Z: Int>(a: Z) -> i64 { <Z as Int>::as_i64(a) }
implement!(i32, i64, isize, usize => Int);

fn ints_into_dims<Z: Ints>(a: Z) -> Result<Dims<i64>> { <Z as Ints>::into_dims(a) }
implement!(i32, i64, isize, usize, [i64; 2], &'static [i64; 2], &'static [i64], Vec<i64>,
    &'static Vec<i64>, Dims<i64>, &'static Dims<i64>, (), RangeFull =>
    Ints);

fn memory_use_fields(MemoryUse { in_use, pooled, peak, .. }: MemoryUse)
    -> (u64, u64, u64)
    { (in_use, pooled, peak) }
implement!(MemoryUse => Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync);

fn op_counters_fields(OpCounters { kernels, composed, fallbacks, .. }: OpCounters)
    -> (u64, u64, u64)
    { (kernels, composed, fallbacks) }
implement!(OpCounters => Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync);

const _: fn() -> Options = Options::new;
const _: fn(Options, bool) -> Options = Options::strict;
const _: fn(Options, u64) -> Options = Options::memory_cap;
const _: fn(Options, usize) -> Options = Options::threads;
fn options_set(a: Options, b: &str, c: impl ToString) -> Options { Options::set(a, b, c) }
implement!(Options => Clone + Debug + Default + Eq + PartialEq + Send + Sync);

const _: &[Out] = &[Out::New, Out::Skip];
const _: fn(&'static Tensor) -> Out<'static> = Out::Into;
const _: fn(&'static Tensor, f64) -> Out<'static> = Out::Accumulate;
implement!(Out<'static> => Clone + Copy + Debug + Send + Sync);

fn pointwise_input<'a>(a: Pointwise<'a>, b: &'a Tensor) -> Pointwise<'a> { Pointwise::input(a, b) }
fn pointwise_inputs<'a>(a: Pointwise<'a>, b: impl IntoIterator<Item = &'a Tensor>) -> Pointwise<'a>
    { Pointwise::inputs(a, b) }
fn pointwise_weight<'a>(a: Pointwise<'a>, b: impl Into<Scalar>) -> Pointwise<'a>
    { Pointwise::weight(a, b) }
fn pointwise_weights<'a>(a: Pointwise<'a>, b: impl IntoIterator<Item: Into<Scalar>>) ->
    Pointwise<'a>
    { Pointwise::weights(a, b) }
fn pointwise_weight_as<'a>(a: Pointwise<'a>, b: impl Into<Scalar>, c: DType) -> Pointwise<'a>
    { Pointwise::weight_as(a, b, c) }
fn pointwise_output<'a>(a: Pointwise<'a>, b: impl Into<Out<'a>>) -> Pointwise<'a>
    { Pointwise::output(a, b) }
fn pointwise_outputs<'a>(a: Pointwise<'a>, b: impl IntoIterator<Item: Into<Out<'a>>>) ->
    Pointwise<'a>
    { Pointwise::outputs(a, b) }
fn pointwise_output_as<'a>(a: Pointwise<'a>, b: DType) -> Pointwise<'a>
    { Pointwise::output_as(a, b) }
fn pointwise_axes<'a>(a: Pointwise<'a>, b: impl Ints) -> Pointwise<'a> { Pointwise::axes(a, b) }
fn pointwise_alpha<'a>(a: Pointwise<'a>, b: f64) -> Pointwise<'a> { Pointwise::alpha(a, b) }
fn pointwise_output_count<'a>(a: &Pointwise<'a>) -> Result<usize> { Pointwise::output_count(a) }
fn pointwise_run<'a>(a: Pointwise<'a>) -> Result<Vec<Option<Tensor>>> { Pointwise::run(a) }
fn pointwise_tensors<'a, const N: usize>(a: Pointwise<'a>) -> Result<[Tensor; N]>
    { Pointwise::tensors::<N>(a) }
fn pointwise_tensor<'a>(a: Pointwise<'a>) -> Result<Tensor> { Pointwise::tensor(a) }
implement!(Pointwise<'static> => Send + Sync);

const _: fn() -> Registry = Registry::discover;
fn registry_in_folders(a: impl IntoIterator<Item = impl AsRef<Path>>) -> Registry
    { Registry::in_folders(a) }
const _: fn() -> Registry = Registry::empty;
fn registry_with_plugin<P: sdk::Plugin>(a: Registry) -> Registry { Registry::with_plugin::<P>(a) }
const _: unsafe fn(Registry, abi::Entry) -> Registry = Registry::with_entry;
const _: fn(&Registry) -> &[discovery::Candidate] = Registry::candidates;
const _: fn(&Registry) -> &[discovery::Place] = Registry::places;
const _: fn(&Registry) -> Vec<String> = Registry::names;
const _: fn(&Registry) -> Vec<String> = Registry::available;
fn registry_manifest<'s>(a: &'s Registry, b: &str) -> Option<&'s discovery::Manifest>
    { Registry::manifest(a, b) }
const _: fn(&Registry, &str) -> Result<Backend> = Registry::open;
const _: fn(&Registry, &str, &Options) -> Result<Backend> = Registry::open_with;
implement!(Registry => Clone + Debug + Send + Sync);

fn result_alias<T, E>(a: Result<T, E>) -> std::result::Result<T, E> { a }

const _: &[Support] =
    &[Support::Native, Support::Composed, Support::Fallback, Support::Unsupported];
implement!(Support =>
    Clone + Copy + Debug + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync);

fn discovery_candidate_from_manifest(a: impl AsRef<Path>) -> discovery::Candidate
    { discovery::Candidate::from_manifest(a) }
const _: fn(&discovery::Candidate) -> &str = discovery::Candidate::name;
const _: fn(&discovery::Candidate) -> &discovery::Source = discovery::Candidate::source;
const _: fn(&discovery::Candidate) -> Option<&discovery::Manifest> = discovery::Candidate::manifest;
const _: fn(&discovery::Candidate) -> Option<&Path> = discovery::Candidate::library;
const _: fn(&discovery::Candidate) -> Option<&discovery::Rejection> =
    discovery::Candidate::rejection;
const _: fn(&discovery::Candidate) -> std::result::Result<Vec<Device>, discovery::Rejection> =
    discovery::Candidate::devices;
implement!(discovery::Candidate => Clone + Debug + Send + Sync);

fn discovery_listed_fields(discovery::Listed { path, note, .. }: discovery::Listed)
    -> (PathBuf, String)
    { (path, note) }
implement!(discovery::Listed => Clone + Debug + Send + Sync);

fn discovery_manifest_fields(discovery::Manifest { name, version, abi, library, platforms, priority,
    device_kind, operations, .. }: discovery::Manifest)
    -> (String, Option<String>, (u32, u32), PathBuf, Vec<String>, i32, Option<DeviceKind>,
    BTreeMap<DType, BTreeSet<Op>>)
    { (name, version, abi, library, platforms, priority, device_kind, operations) }
const _: usize = discovery::Manifest::MAX_BYTES;
const _: fn(&[u8]) -> Result<discovery::Manifest> = discovery::Manifest::parse;
fn discovery_manifest_of_library(a: impl AsRef<Path>) -> Result<discovery::Manifest>
    { discovery::Manifest::of_library(a) }
const _: fn(&discovery::Manifest, Op, DType) -> bool = discovery::Manifest::declares;
implement!(discovery::Manifest => Clone + Debug + Display + Eq + PartialEq + Send + Sync);

const _: &[discovery::Origin] =
    &[discovery::Origin::Program, discovery::Origin::Variable, discovery::Origin::Executable,
    discovery::Origin::Install, discovery::Origin::User, discovery::Origin::System];
implement!(discovery::Origin => Clone + Copy + Debug + Display + Eq + PartialEq + Send + Sync);

fn discovery_place_fields(discovery::Place { path, origin, problem, files, .. }: discovery::Place)
    -> (PathBuf, discovery::Origin, Option<String>, Vec<discovery::Listed>)
    { (path, origin, problem, files) }
implement!(discovery::Place => Clone + Debug + Send + Sync);

fn discovery_rejection_fields(discovery::Rejection { kind, reason, remedy,
    .. }: discovery::Rejection)
    -> (ErrorKind, String, String)
    { (kind, reason, remedy) }
implement!(discovery::Rejection =>
    Clone + Debug + Display + Eq + PartialEq + Send + Sync + std::error::Error);

const _: &[discovery::Source] = &[discovery::Source::BuiltIn];
const _: fn(PathBuf) -> discovery::Source = discovery::Source::Manifest;
const _: fn(PathBuf) -> discovery::Source = discovery::Source::StrayLibrary;
const _: fn(&discovery::Source) -> Option<&Path> = discovery::Source::path;
implement!(discovery::Source => Clone + Debug + Display + Eq + PartialEq + Send + Sync);
