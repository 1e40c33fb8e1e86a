//! nn-host.

use nn_host::{Backend, Call, Counters, CustomOp, CustomParam, ErrorKind, Int, Ints, Out, Profile,
    ProfileRow, Registry, Result, SharedTensor, Tensor};
use nn_host::discovery::Manifest;
use nn_host::graph::{Graph, Listing, Pass, Recorder, Recording, Variable, is_recording, varying};
use nn_host::params::{Conv1d, Conv3d, Pool1d};
use nn_plugin_api::{Activation, BlockFormat, DType, OpDef, ParamKind, Scalar, ScatterReduction};
use nn_plugin_api::params::{Pad, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::time::Duration;
use nn_host::BlockFormat as _;
use nn_host::PadMode as _;
use nn_host::ParamKind as _;
use nn_host::ScatterReduction as _;

fn use_backend_call_custom<'s>(a: &'s Backend, b: &str) -> Call<'s> { Backend::call_custom(a, b) }
const _: fn(&Backend) -> &'static [CustomOp] = Backend::custom_ops;
const _: fn(&Backend, &str) -> Result<&'static CustomOp> = Backend::custom_op;
fn use_backend_empty(a: &Backend, b: impl Ints, c: DType) -> Result<Tensor> { Backend::empty(a, b,
    c) }
fn use_backend_randint(a: &Backend, b: impl Ints, c: i64, d: i64, e: u64) -> Result<Tensor> {
    Backend::randint(a, b, c, d, e) }

const _: fn(Counters) -> u64 = |it| it.lists;
const _: fn(Counters) -> BTreeMap<String, u64> = |it| it.custom;

const _: fn(&CustomOp) -> &'static str = CustomOp::name;
const _: fn(&CustomOp) -> &str = CustomOp::description;
const _: fn(&CustomOp) -> &OpDef = CustomOp::def;
const _: fn(&CustomOp) -> &[CustomParam] = CustomOp::params;
implement!(CustomOp => Debug + Display + Send + Sync);

const _: fn(CustomParam) -> &'static str = |it| it.name;
const _: fn(CustomParam) -> ParamKind = |it| it.kind;
const _: fn(CustomParam) -> Option<Value> = |it| it.default;
implement!(CustomParam => Clone + Debug + PartialEq + Send + Sync);

const _: ErrorKind = ErrorKind::Stale;

const _: fn() -> Profile = Profile::start;
const _: fn(&Profile) -> Vec<ProfileRow> = Profile::rows;
const _: fn(Profile) -> Vec<ProfileRow> = Profile::stop;
implement!(Profile => Debug + Display + Send + Sync);

const _: fn(ProfileRow) -> &'static str = |it| it.operation;
const _: fn(ProfileRow) -> Duration = |it| it.time;
const _: fn(ProfileRow) -> Duration = |it| it.device_time;
const _: fn(ProfileRow) -> u64 = |it| it.calls;
const _: fn(ProfileRow) -> u64 = |it| it.fallbacks;
implement!(ProfileRow => Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync);

fn use_registry_discover_with(a: impl IntoIterator<Item = impl AsRef<Path>>) -> Registry {
    Registry::discover_with(a) }

const _: fn(&SharedTensor, &Backend) -> Result<Tensor> = SharedTensor::on;
implement!(SharedTensor => Clone + Debug + Send + Sync);

const _: fn(&Tensor, f64) -> Result<Tensor> = Tensor::leaky_relu;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::softplus;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, Conv1d) -> Result<Tensor> = Tensor::conv1d;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, Conv3d) -> Result<Tensor> = Tensor::conv3d;
fn use_tensor_stack<'a>(a: impl IntoIterator<Item = &'a Tensor>, b: impl Int) -> Result<Tensor> {
    Tensor::stack(a, b) }
fn use_tensor_repeat(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::repeat(a, b) }
fn use_tensor_roll(a: &Tensor, b: impl Ints, c: impl Ints) -> Result<Tensor> { Tensor::roll(a, b, c)
    }
fn use_tensor_tril(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::tril(a, b) }
fn use_tensor_triu(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::triu(a, b) }
const _: fn(&Tensor, usize, DType) -> Result<Tensor> = Tensor::one_hot;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::nonzero;
const _: fn(&Tensor, &Tensor) -> Result<Tensor> = Tensor::masked_select;
const _: fn(&Tensor, Pool1d) -> Result<Tensor> = Tensor::max_pool1d;
const _: fn(&Tensor, Pool1d) -> Result<Tensor> = Tensor::avg_pool1d;
const _: fn(&Tensor, usize) -> Result<Tensor> = Tensor::adaptive_avg_pool1d;
fn use_tensor_prod(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::prod(a, b) }
fn use_tensor_prod_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::prod_keepdim(a, b)
    }
fn use_tensor_any(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::any(a, b) }
fn use_tensor_any_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::any_keepdim(a, b) }
fn use_tensor_all(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::all(a, b) }
fn use_tensor_all_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::all_keepdim(a, b) }
fn use_tensor_logsumexp(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::logsumexp(a, b) }
fn use_tensor_logsumexp_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> {
    Tensor::logsumexp_keepdim(a, b) }
fn use_tensor_norm(a: &Tensor, b: f64, c: impl Ints) -> Result<Tensor> { Tensor::norm(a, b, c) }
fn use_tensor_norm_keepdim(a: &Tensor, b: f64, c: impl Ints) -> Result<Tensor> {
    Tensor::norm_keepdim(a, b, c) }
fn use_tensor_argsort(a: &Tensor, b: impl Int, c: bool) -> Result<Tensor> { Tensor::argsort(a, b, c)
    }
const _: fn(&Tensor, usize, bool, u64) -> Result<Tensor> = Tensor::multinomial;
fn use_tensor_split(a: &Tensor, b: usize, c: impl Int) -> Result<Vec<Tensor>> { Tensor::split(a, b,
    c) }
fn use_tensor_split_with_sizes(a: &Tensor, b: &[usize], c: impl Int) -> Result<Vec<Tensor>> {
    Tensor::split_with_sizes(a, b, c) }
fn use_tensor_chunk(a: &Tensor, b: usize, c: impl Int) -> Result<Vec<Tensor>> { Tensor::chunk(a, b,
    c) }
fn use_tensor_unbind(a: &Tensor, b: impl Int) -> Result<Vec<Tensor>> { Tensor::unbind(a, b) }
fn use_tensor_slices<A: Int, I: Int, R: RangeBounds<I>>(a: &Tensor, b: impl IntoIterator<Item = (A,
    R)>) -> Result<Tensor> { Tensor::slices::<A, I, R>(a, b) }
fn use_tensor_flip(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::flip(a, b) }
const _: fn(&Tensor, Pad) -> Result<Tensor> = Tensor::pad;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::hardswish;
const _: fn(&Tensor) -> Result<()> = Tensor::hardswish_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::hardsigmoid;
const _: fn(&Tensor) -> Result<()> = Tensor::hardsigmoid_;
fn use_tensor_gather(a: &Tensor, b: &Tensor, c: impl Int) -> Result<Tensor> { Tensor::gather(a, b,
    c) }
fn use_tensor_scatter(a: &Tensor, b: &Tensor, c: &Tensor, d: impl Int, e: ScatterReduction) ->
    Result<()> { Tensor::scatter(a, b, c, d, e) }
fn use_tensor_index_select(a: &Tensor, b: &Tensor, c: impl Int) -> Result<Tensor> {
    Tensor::index_select(a, b, c) }
fn use_tensor_index_add(a: &Tensor, b: &Tensor, c: &Tensor, d: impl Int) -> Result<()> {
    Tensor::index_add(a, b, c, d) }
const _: fn(&Tensor, Option<&Tensor>, f64) -> Result<(Tensor, Tensor)> = Tensor::rms_norm;
fn use_tensor_rms_norm_backward(a: &Tensor, b: &Tensor, c: &Tensor, d: Option<&Tensor>, e: [Out<'_>;
    2]) -> Result<[Option<Tensor>; 2]> { Tensor::rms_norm_backward(a, b, c, d, e) }
const _: fn(&Tensor, Option<&Tensor>, Option<&Tensor>, usize, f64) -> Result<(Tensor, Tensor,
    Tensor)> = Tensor::group_norm;
fn use_tensor_group_norm_backward(a: &Tensor, b: &Tensor, c: [&Tensor; 2], d: Option<&Tensor>, e:
    usize, f: [Out<'_>; 3]) -> Result<[Option<Tensor>; 3]> { Tensor::group_norm_backward(a, b, c, d,
    e, f) }
fn use_tensor_sort(a: &Tensor, b: impl Int, c: bool) -> Result<(Tensor, Tensor)> { Tensor::sort(a,
    b, c) }
fn use_tensor_topk(a: &Tensor, b: usize, c: impl Int, d: bool) -> Result<(Tensor, Tensor)> {
    Tensor::topk(a, b, c, d) }
const _: fn(&Tensor, [usize; 2]) -> Result<Tensor> = Tensor::adaptive_avg_pool2d;
const _: fn(&Tensor, &Tensor, [usize; 2]) -> Result<Tensor> = Tensor::adaptive_avg_pool2d_backward;
const _: fn(&Tensor, &Tensor, &Tensor, bool) -> Result<Tensor> = Tensor::rope;
const _: fn(&Tensor, BlockFormat) -> Result<Tensor> = Tensor::quantize;
const _: fn(&Tensor, BlockFormat, DType) -> Result<Tensor> = Tensor::dequantize;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, BlockFormat, Activation) -> Result<Tensor> =
    Tensor::quantized_linear;
const _: fn(&Tensor, &Tensor, BlockFormat, DType) -> Result<Tensor> = Tensor::quantized_gather_rows;
fn use_tensor_cumsum(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::cumsum(a, b) }
fn use_tensor_cumprod(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::cumprod(a, b) }
const _: fn(Tensor) -> Result<SharedTensor> = Tensor::into_shared;

const _: fn(Manifest) -> BTreeMap<DType, BTreeSet<String>> = |it| it.custom;
const _: fn(Manifest) -> Option<PathBuf> = |it| it.cases;
const _: fn(&Manifest) -> &[String] = Manifest::ignored;

const _: fn(&Graph) -> &Backend = Graph::backend;
fn use_graph_run<'a>(a: &mut Graph, b: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Tensor>>
    { Graph::run(a, b) }
fn use_graph_time<'a>(a: &mut Graph, b: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Tensor>>
    { Graph::time(a, b) }
const _: fn(&Graph) -> Listing<'_> = Graph::recorded;
const _: fn(&Graph) -> Listing<'_> = Graph::optimized;
implement!(Graph => Debug + Send);

fn use_listing_len<'a>(a: &Listing<'a>) -> usize { Listing::len(a) }
fn use_listing_is_empty<'a>(a: &Listing<'a>) -> bool { Listing::is_empty(a) }
fn use_listing_dot<'a>(a: &Listing<'a>) -> String { Listing::dot(a) }
implement!(Listing<'static> => Clone + Copy + Debug + Display + Send + Sync);

const _: Pass = Pass::Rename;
const _: Pass = Pass::Fills;
const _: Pass = Pass::Repeats;
const _: Pass = Pass::Dead;
const _: Pass = Pass::Attention;
const _: Pass = Pass::RmsNorm;
const _: Pass = Pass::Rope;
const _: Pass = Pass::FrozenNorm;
const _: Pass = Pass::Epilogue;
const _: Pass = Pass::Siblings;
const _: Pass = Pass::ImageOrder;
const _: Pass = Pass::Fold;
const _: Pass = Pass::Batch;
const _: Pass = Pass::Recompute;
const _: Pass = Pass::Fuse;
const _: Pass = Pass::Joins;
const _: Pass = Pass::InPlace;
const _: Pass = Pass::Pack;
const _: Pass = Pass::Reuse;
const _: &'static [Pass] = Pass::ALL;
const _: fn(Pass) -> &'static str = Pass::name;
implement!(Pass => Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync);

const _: fn() -> Recorder = Recorder::new;
fn use_recorder_constants<'a>(a: Recorder, b: impl IntoIterator<Item = &'a Tensor>) -> Recorder {
    Recorder::constants(a, b) }
fn use_recorder_passes(a: Recorder, b: impl IntoIterator<Item = Pass>) -> Recorder {
    Recorder::passes(a, b) }
fn use_recorder_record<const N: usize, const M: usize>(a: &Recorder, b: [&Tensor; N], c: impl
    FnOnce([&Tensor; N]) -> Result<[Tensor; M]>) -> Result<(Graph, [Tensor; M])> {
    Recorder::record::<N, M>(a, b, c) }
fn use_recorder_begin<'a>(a: &Recorder, b: &Backend, c: impl IntoIterator<Item = &'a Tensor>) ->
    Result<Recording> { Recorder::begin(a, b, c) }
implement!(Recorder => Clone + Debug + Default + Send + Sync);

const _: fn(&Recording) -> &[Tensor] = Recording::inputs;
fn use_recording_finish<'a>(a: Recording, b: impl IntoIterator<Item = &'a Tensor>) -> Result<Graph>
    { Recording::finish(a, b) }
implement!(Recording => Debug);

fn use_variable_new(a: impl Into<Scalar>) -> Variable { Variable::new(a) }
const _: fn(&Variable) -> Scalar = Variable::get;
fn use_variable_set(a: &Variable, b: impl Into<Scalar>) { Variable::set(a, b) }
const _: fn(&Variable, &Backend, DType) -> Result<Tensor> = Variable::tensor;
implement!(Variable => Clone + Debug + Send + Sync);

const _: fn() -> bool = is_recording;

fn use_varying<const N: usize, R>(a: [&str; N], b: impl FnMut() -> Result<[Scalar; N]> + Send +
    'static, c: impl FnOnce([Scalar; N]) -> Result<R>) -> Result<R> { varying::<N, R>(a, b, c) }

const _: fn(Conv1d) -> usize = |it| it.stride;
const _: fn(Conv1d) -> usize = |it| it.padding;
const _: fn(Conv1d) -> usize = |it| it.dilation;
const _: fn(Conv1d) -> usize = |it| it.groups;
const _: fn(Conv1d) -> Activation = |it| it.activation;
const _: fn() -> Conv1d = Conv1d::new;
const _: fn(Conv1d, usize) -> Conv1d = Conv1d::stride;
const _: fn(Conv1d, usize) -> Conv1d = Conv1d::padding;
const _: fn(Conv1d, usize) -> Conv1d = Conv1d::dilation;
const _: fn(Conv1d, usize) -> Conv1d = Conv1d::groups;
const _: fn(Conv1d, Activation) -> Conv1d = Conv1d::activation;
implement!(Conv1d => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Conv3d) -> [usize; 3] = |it| it.stride;
const _: fn(Conv3d) -> [usize; 3] = |it| it.padding;
const _: fn(Conv3d) -> [usize; 3] = |it| it.dilation;
const _: fn(Conv3d) -> usize = |it| it.groups;
const _: fn(Conv3d) -> Activation = |it| it.activation;
const _: fn() -> Conv3d = Conv3d::new;
const _: fn(Conv3d, [usize; 3]) -> Conv3d = Conv3d::stride;
const _: fn(Conv3d, [usize; 3]) -> Conv3d = Conv3d::padding;
const _: fn(Conv3d, [usize; 3]) -> Conv3d = Conv3d::dilation;
const _: fn(Conv3d, usize) -> Conv3d = Conv3d::groups;
const _: fn(Conv3d, Activation) -> Conv3d = Conv3d::activation;
implement!(Conv3d => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Pool1d) -> usize = |it| it.kernel;
const _: fn(Pool1d) -> usize = |it| it.stride;
const _: fn(Pool1d) -> usize = |it| it.padding;
const _: fn(Pool1d) -> bool = |it| it.ceil_mode;
const _: fn(Pool1d) -> bool = |it| it.count_include_pad;
const _: fn(usize, usize) -> Pool1d = Pool1d::new;
const _: fn(Pool1d, usize) -> Pool1d = Pool1d::padding;
const _: fn(Pool1d, bool) -> Pool1d = Pool1d::ceil_mode;
const _: fn(Pool1d, bool) -> Pool1d = Pool1d::count_include_pad;
implement!(Pool1d => Clone + Copy + Debug + PartialEq + Send + Sync);
