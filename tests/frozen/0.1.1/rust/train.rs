//! nn-train.

use nn_host::{Backend, Int, Ints, Result, Tensor};
use nn_host::graph::{Graph, Recorder};
use nn_host::params::{Conv1d, Conv3d, Pool1d};
use nn_plugin_api::{BlockFormat, DType, Reduction, ScatterReduction};
use nn_plugin_api::params::{Attention, CrossEntropy, Pad};
use nn_train::{Checkpoint, Group, Init, LoadReport, Module, Optimizer, Replay, Rng, Schedule, Var,
    Weights};
use nn_train::layers::{Angles, Attend, Dropout, GroupNorm, Gru, KvCache, Linear, Lstm,
    MultiHeadAttention, RmsNorm, Rotary};
use nn_train::models::{Gpt, GptConfig};
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::Path;

const _: fn(Checkpoint, &str, &str) -> Checkpoint = Checkpoint::with_metadata;
fn use_checkpoint_check_destination(a: impl AsRef<Path>) -> Result<()> {
    Checkpoint::check_destination(a) }

const _: fn() -> Group = Group::new;
const _: fn(Group, f64) -> Group = Group::lr_scale;
const _: fn(Group, f64) -> Group = Group::weight_decay;
implement!(Group => Clone + Debug + Default + Send + Sync);

const _: fn(LoadReport) -> Vec<String> = |it| it.missing;
const _: fn(LoadReport) -> Vec<String> = |it| it.unused;
const _: fn(LoadReport) -> Result<Vec<String>> = LoadReport::complete;
implement!(LoadReport => Clone + Debug + Default + Eq + PartialEq + Send + Sync);

fn use_module_freeze_matching<S: Module>(a: &S, b: &str) -> Result<()> { Module::freeze_matching(a,
    b) }
fn use_module_unfreeze_matching<S: Module>(a: &S, b: &str) -> Result<()> {
    Module::unfreeze_matching(a, b) }

const _: fn(&Optimizer, &Var) -> Result<()> = Optimizer::backward;
fn use_optimizer_sgd_momentum(a: &impl Module, b: f64, c: f64) -> Result<Optimizer> {
    Optimizer::sgd_momentum(a, b, c) }
fn use_optimizer_sgd_nesterov(a: &impl Module, b: f64, c: f64) -> Result<Optimizer> {
    Optimizer::sgd_nesterov(a, b, c) }
const _: fn(Optimizer, &str, Group) -> Result<Optimizer> = Optimizer::group;
const _: fn(Optimizer, Schedule) -> Optimizer = Optimizer::schedule;
const _: fn(Optimizer) -> Result<Optimizer> = Optimizer::mixed_precision;
const _: fn(&Optimizer) -> Option<&Tensor> = Optimizer::loss_scale;
const _: fn(&Optimizer) -> f64 = Optimizer::scheduled_lr;

const _: fn() -> Replay = Replay::new;
const _: fn(Recorder) -> Replay = Replay::with_recorder;
fn use_replay_run<const N: usize, const M: usize, F>(a: &mut Replay, b: [&Tensor; N], c: F) ->
    Result<[Tensor; M]> where F: FnOnce([&Tensor; N]) -> Result<[Tensor; M]> { Replay::run::<N, M,
    F>(a, b, c) }
const _: fn(&Replay) -> Option<&Graph> = Replay::graph;
const _: fn(&mut Replay, bool) = Replay::set_timing;
const _: fn(&mut Replay) = Replay::clear;
implement!(Replay => Debug + Default + Send);

fn use_rng_randint(a: &Rng, b: &Backend, c: impl Ints, d: i64, e: i64) -> Result<Tensor> {
    Rng::randint(a, b, c, d, e) }
const _: fn(&Rng, &Tensor, usize, bool) -> Result<Tensor> = Rng::multinomial;

const _: fn() -> Schedule = Schedule::constant;
const _: fn(u64) -> Schedule = Schedule::linear;
const _: fn(u64) -> Schedule = Schedule::cosine;
const _: fn(u64, f64) -> Schedule = Schedule::step;
const _: fn(Schedule, u64) -> Schedule = Schedule::warm_up;
const _: fn(Schedule, f64) -> Schedule = Schedule::floor;
const _: fn(&Schedule, u64) -> f64 = Schedule::factor;
implement!(Schedule => Clone + Debug + PartialEq + Send + Sync);

fn use_var_flip<A: Ints>(a: &Var, b: A) -> Result<Var> { Var::flip::<A>(a, b) }
const _: fn(&Var, Pad) -> Result<Var> = Var::pad;
const _: fn(&Var, f64) -> Result<Var> = Var::leaky_relu;
const _: fn(&Var) -> Result<Var> = Var::softplus;
const _: fn(&Var, &Var, Option<&Var>, Conv1d) -> Result<Var> = Var::conv1d;
const _: fn(&Var, &Var, Option<&Var>, Conv3d) -> Result<Var> = Var::conv3d;
fn use_var_stack<'a>(a: impl IntoIterator<Item = &'a Var>, b: impl Int) -> Result<Var> {
    Var::stack(a, b) }
fn use_var_repeat(a: &Var, b: impl Ints) -> Result<Var> { Var::repeat(a, b) }
fn use_var_roll(a: &Var, b: impl Ints, c: impl Ints) -> Result<Var> { Var::roll(a, b, c) }
fn use_var_tril(a: &Var, b: impl Int) -> Result<Var> { Var::tril(a, b) }
fn use_var_triu(a: &Var, b: impl Int) -> Result<Var> { Var::triu(a, b) }
const _: fn(&Var, &Var, Reduction) -> Result<Var> = Var::binary_cross_entropy_with_logits;
const _: fn(&Var, &Var, Reduction) -> Result<Var> = Var::l1_loss;
const _: fn(&Var, &Var, f64, Reduction) -> Result<Var> = Var::huber_loss;
const _: fn(&Var, &Tensor, Option<&Tensor>, f64, CrossEntropy) -> Result<Var> =
    Var::cross_entropy_with;
const _: fn(&Var, &Tensor) -> Result<Var> = Var::masked_select;
const _: fn(&Var, Pool1d) -> Result<Var> = Var::max_pool1d;
const _: fn(&Var, Pool1d) -> Result<Var> = Var::avg_pool1d;
const _: fn(&Var, usize) -> Result<Var> = Var::adaptive_avg_pool1d;
fn use_var_prod(a: &Var, b: impl Ints) -> Result<Var> { Var::prod(a, b) }
fn use_var_prod_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::prod_keepdim(a, b) }
fn use_var_logsumexp(a: &Var, b: impl Ints) -> Result<Var> { Var::logsumexp(a, b) }
fn use_var_logsumexp_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::logsumexp_keepdim(a, b) }
fn use_var_norm(a: &Var, b: f64, c: impl Ints) -> Result<Var> { Var::norm(a, b, c) }
fn use_var_norm_keepdim(a: &Var, b: f64, c: impl Ints) -> Result<Var> { Var::norm_keepdim(a, b, c) }
fn use_var_split(a: &Var, b: usize, c: impl Int) -> Result<Vec<Var>> { Var::split(a, b, c) }
fn use_var_split_with_sizes(a: &Var, b: &[usize], c: impl Int) -> Result<Vec<Var>> {
    Var::split_with_sizes(a, b, c) }
fn use_var_chunk(a: &Var, b: usize, c: impl Int) -> Result<Vec<Var>> { Var::chunk(a, b, c) }
fn use_var_unbind(a: &Var, b: impl Int) -> Result<Vec<Var>> { Var::unbind(a, b) }
fn use_var_slices<A: Int, I: Int, R: RangeBounds<I>>(a: &Var, b: impl IntoIterator<Item = (A, R)>)
    -> Result<Var> { Var::slices::<A, I, R>(a, b) }
const _: fn(&Var) -> Result<Var> = Var::hardswish;
const _: fn(&Var) -> Result<Var> = Var::hardsigmoid;
fn use_var_gather(a: &Var, b: &Tensor, c: impl Int) -> Result<Var> { Var::gather(a, b, c) }
fn use_var_scatter(a: &Var, b: &Tensor, c: &Var, d: impl Int, e: ScatterReduction) -> Result<Var> {
    Var::scatter(a, b, c, d, e) }
fn use_var_index_select(a: &Var, b: &Tensor, c: impl Int) -> Result<Var> { Var::index_select(a, b,
    c) }
fn use_var_index_add(a: &Var, b: &Tensor, c: &Var, d: impl Int) -> Result<Var> { Var::index_add(a,
    b, c, d) }
const _: fn(&Var, Option<&Var>, Option<&Var>, usize, f64) -> Result<Var> = Var::group_norm;
fn use_var_sort(a: &Var, b: impl Int, c: bool) -> Result<(Var, Tensor)> { Var::sort(a, b, c) }
fn use_var_topk(a: &Var, b: usize, c: impl Int, d: bool) -> Result<(Var, Tensor)> { Var::topk(a, b,
    c, d) }
const _: fn(&Var, [usize; 2]) -> Result<Var> = Var::adaptive_avg_pool2d;
const _: fn(&Var, &Var, &Var, bool) -> Result<Var> = Var::rope;
fn use_var_pointwise<'a>(a: &str, b: impl IntoIterator<Item = &'a Var>, c: &[f64]) -> Result<Var> {
    Var::pointwise(a, b, c) }
fn use_var_pointwise_outputs<'a, const N: usize>(a: &str, b: impl IntoIterator<Item = &'a Var>, c:
    &[f64]) -> Result<[Var; N]> { Var::pointwise_outputs::<N>(a, b, c) }
const _: fn(Tensor, BlockFormat) -> Result<Var> = Var::quantized;
const _: fn(&Var, BlockFormat) -> Result<Var> = Var::quantize;
const _: fn(&Var) -> Option<BlockFormat> = Var::format;
fn use_var_cumsum(a: &Var, b: impl Int) -> Result<Var> { Var::cumsum(a, b) }
fn use_var_cumprod(a: &Var, b: impl Int) -> Result<Var> { Var::cumprod(a, b) }
fn use_var_recompute(a: &Var, b: impl Fn(&Var) -> Result<Var> + Send + 'static) -> Result<Var> {
    Var::recompute(a, b) }

fn use_weights_load(a: &Weights, b: &impl Module, c: impl Fn(&str) -> String) -> Result<LoadReport>
    { Weights::load(a, b, c) }
const _: unsafe fn(Weights) -> Result<Weights> = Weights::mapped;
const _: fn(&Weights, &str) -> Option<f64> = Weights::number;
fn use_weights_texts<'s>(a: &'s Weights, b: &str) -> Option<&'s [String]> { Weights::texts(a, b) }
fn use_weights_numbers<'s>(a: &'s Weights, b: &str) -> Option<&'s [f64]> { Weights::numbers(a, b) }
const _: fn(&Weights, &str, &Backend) -> Result<Var> = Weights::var;

const _: fn(&Angles, &Var) -> Result<Var> = Angles::turn;
implement!(Angles => Clone + Debug + Send + Sync);

fn use_attend_source<'a>(a: Attend<'a>, b: impl Into<Option<&'a Var>>) -> Attend<'a> {
    Attend::source(a, b) }
fn use_attend_mask<'a>(a: Attend<'a>, b: impl Into<Option<&'a Var>>) -> Attend<'a> { Attend::mask(a,
    b) }
fn use_attend_rope<'a>(a: Attend<'a>, b: impl Into<Option<&'a Angles>>) -> Attend<'a> {
    Attend::rope(a, b) }
fn use_attend_residual<'a>(a: Attend<'a>, b: impl Into<Option<&'a Var>>) -> Attend<'a> {
    Attend::residual(a, b) }
fn use_attend_cache<'a>(a: Attend<'a>, b: impl Into<Option<&'a mut KvCache>>) -> Attend<'a> {
    Attend::cache(a, b) }
fn use_attend_training<'a>(a: Attend<'a>, b: bool) -> Attend<'a> { Attend::training(a, b) }
fn use_attend_run<'a>(a: Attend<'a>) -> Result<Var> { Attend::run(a) }
implement!(Attend<'static> => Debug + Send + Sync);

const _: fn(nn_train::layers::Conv1d) -> Var = |it| it.weight;
const _: fn(nn_train::layers::Conv1d) -> Option<Var> = |it| it.bias;
const _: fn(&Init, usize, usize, usize, Conv1d) -> Result<nn_train::layers::Conv1d> =
    nn_train::layers::Conv1d::new;
const _: fn(nn_train::layers::Conv1d) -> nn_train::layers::Conv1d =
    nn_train::layers::Conv1d::without_bias;
const _: fn(&nn_train::layers::Conv1d, &Var) -> Result<Var> = nn_train::layers::Conv1d::forward;
implement!(nn_train::layers::Conv1d => Clone + Debug + Module + Send + Sync);

const _: fn(GroupNorm) -> Var = |it| it.weight;
const _: fn(GroupNorm) -> Var = |it| it.bias;
const _: fn(&Init, usize, usize) -> Result<GroupNorm> = GroupNorm::new;
const _: fn(GroupNorm, f64) -> GroupNorm = GroupNorm::eps;
const _: fn(&GroupNorm, &Var) -> Result<Var> = GroupNorm::forward;
implement!(GroupNorm => Clone + Debug + Module + Send + Sync);

const _: fn(Gru) -> Var = |it| it.weight_ih;
const _: fn(Gru) -> Var = |it| it.weight_hh;
const _: fn(Gru) -> Var = |it| it.bias_ih;
const _: fn(Gru) -> Var = |it| it.bias_hh;
const _: fn(&Init, usize, usize) -> Result<Gru> = Gru::new;
const _: fn(&Gru, &Var, Option<&Var>) -> Result<(Var, Var)> = Gru::forward;
implement!(Gru => Clone + Debug + Module + Send + Sync);

const _: fn(DType) -> KvCache = KvCache::with_dtype;
const _: fn(&KvCache, &Backend, usize) -> Result<Tensor> = KvCache::next_positions;
const _: fn(&mut KvCache, &Tensor) -> Result<()> = KvCache::reorder;
const _: fn(&mut KvCache, &Tensor, [&Tensor; 2], Option<&Tensor>, Attention) -> Result<Tensor> =
    KvCache::attend;

const _: fn(&mut Linear, &Init, usize, f64) -> Result<()> = Linear::add_lora;
const _: fn(&mut Linear) -> Result<()> = Linear::merge_lora;

const _: fn(Lstm) -> Var = |it| it.weight_ih;
const _: fn(Lstm) -> Var = |it| it.weight_hh;
const _: fn(Lstm) -> Var = |it| it.bias_ih;
const _: fn(Lstm) -> Var = |it| it.bias_hh;
const _: fn(&Init, usize, usize) -> Result<Lstm> = Lstm::new;
const _: fn(&Lstm, &Var, Option<&[Var; 2]>) -> Result<(Var, [Var; 2])> = Lstm::forward;
implement!(Lstm => Clone + Debug + Module + Send + Sync);

const _: fn(MultiHeadAttention) -> Linear = |it| it.query;
const _: fn(MultiHeadAttention) -> Linear = |it| it.key;
const _: fn(MultiHeadAttention) -> Linear = |it| it.value;
const _: fn(MultiHeadAttention) -> Linear = |it| it.output;
const _: fn(MultiHeadAttention) -> Option<RmsNorm> = |it| it.query_norm;
const _: fn(MultiHeadAttention) -> Option<RmsNorm> = |it| it.key_norm;
const _: fn(MultiHeadAttention) -> Option<Dropout> = |it| it.dropout;
const _: fn(&Init, usize, usize) -> Result<MultiHeadAttention> = MultiHeadAttention::new;
const _: fn(&Init, usize, usize, usize) -> Result<MultiHeadAttention> = MultiHeadAttention::grouped;
const _: fn([Linear; 4], usize) -> MultiHeadAttention = MultiHeadAttention::from_layers;
const _: fn(MultiHeadAttention, bool) -> MultiHeadAttention = MultiHeadAttention::causal;
const _: fn(MultiHeadAttention, f64) -> MultiHeadAttention = MultiHeadAttention::scale;
fn use_multi_head_attention_attend<'a>(a: &'a MultiHeadAttention, b: &'a Var) -> Attend<'a> {
    MultiHeadAttention::attend(a, b) }
implement!(MultiHeadAttention => Clone + Debug + Module + Send + Sync);

const _: fn(Rotary) -> Tensor = |it| it.frequencies;
const _: fn(&Backend, usize, f64) -> Result<Rotary> = Rotary::new;
const _: fn(Rotary, bool) -> Rotary = Rotary::interleaved;
const _: fn(&Rotary, &Tensor) -> Result<Angles> = Rotary::angles;
implement!(Rotary => Clone + Debug + Send + Sync);

const _: fn(&Gpt, &Tensor) -> Result<Var> = Gpt::training_forward;
const _: fn(&Gpt, &Tensor, &Tensor) -> Result<Var> = Gpt::training_loss;

const _: fn(GptConfig) -> f64 = |it| it.dropout;
