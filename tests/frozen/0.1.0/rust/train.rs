//! nn-train.

use nn_host::{Activation, Backend, DType, Error, Int, Interpolation, Ints, Options, Registry,
    Result, Scalar, Tensor, bf16, f16, params};
use nn_train::{Checkpoint, Choice, Counter, Init, Module, Operand, Optimizer, Rng, State, Trial,
    Var, Weights, ad_enabled, choose_among, choose_backend, layers, models, no_grad};
use std::fmt::{Debug, Display};
use std::ops::{Add, Div, Mul, Neg, RangeBounds, Sub};
use std::path::Path;

const _: fn() -> bool = ad_enabled;
fn choose_among_fn<S: FnMut() -> Result<()>>(a: &Registry, b: &Options,
    c: impl IntoIterator<Item: Into<String>>, d: u64, e: impl FnMut(&Backend) -> Result<S>) ->
    Result<Choice>
    { choose_among::<S>(a, b, c, d, e) }
fn choose_backend_fn<S: FnMut() -> Result<()>>(a: &Registry, b: &Options, c: u64,
    d: impl FnMut(&Backend) -> Result<S>) -> Result<Choice>
    { choose_backend::<S>(a, b, c, d) }
fn no_grad_fn<R>(a: impl FnOnce() -> R) -> R { no_grad::<R>(a) }

const _: fn() -> Checkpoint = Checkpoint::new;
fn checkpoint_with(a: Checkpoint, b: &str, c: &impl Module) -> Checkpoint
    { Checkpoint::with(a, b, c) }
fn checkpoint_save(a: &Checkpoint, b: impl AsRef<Path>) -> Result<()> { Checkpoint::save(a, b) }
fn checkpoint_load(a: &Checkpoint, b: impl AsRef<Path>) -> Result<()> { Checkpoint::load(a, b) }
implement!(Checkpoint => Clone + Debug + Default + Send + Sync);

fn choice_fields(Choice { backend, trials, .. }: Choice)
    -> (Backend, Vec<Trial>)
    { (backend, trials) }
implement!(Choice => Clone + Debug + Send + Sync);

const _: fn(u64) -> Counter = Counter::new;
const _: fn(&Counter) -> u64 = Counter::get;
const _: fn(&Counter, u64) = Counter::set;
const _: fn(&Counter, u64) -> u64 = Counter::advance;
implement!(Counter => Clone + Debug + Default + Module + Send + Sync);

const _: fn(&Backend, u64) -> Init = Init::new;
const _: fn(&Backend) -> Init = Init::blank;
const _: fn(Init, DType) -> Init = Init::dtype;
const _: fn(&Init) -> &Backend = Init::backend;
const _: fn(&Init) -> &Rng = Init::rng;
fn init_full(a: &Init, b: impl Ints, c: f64) -> Result<Tensor> { Init::full(a, b, c) }
fn init_uniform(a: &Init, b: impl Ints, c: f64) -> Result<Tensor> { Init::uniform(a, b, c) }
fn init_normal(a: &Init, b: impl Ints, c: f64) -> Result<Tensor> { Init::normal(a, b, c) }
implement!(Init => Clone + Debug + Send + Sync);

fn module_visit<Z: Module>(a: &Z, b: &str, c: &mut dyn FnMut(&str, State))
    { <Z as Module>::visit(a, b, c) }
fn module_visit_as<Z: Module>(a: &Z, b: &str, c: &str, d: &mut dyn FnMut(&str, State))
    { <Z as Module>::visit_as(a, b, c, d) }
fn module_state<Z: Module>(a: &Z) -> Vec<(String, State)> { <Z as Module>::state(a) }
fn module_parameters<Z: Module>(a: &Z) -> Vec<(String, Var)> { <Z as Module>::parameters(a) }
implement!(layers::SelfAttention, layers::Conv2d, layers::ConvTranspose2d, layers::Dropout,
    layers::BatchNorm, layers::LayerNorm, layers::RmsNorm, layers::Linear, layers::Embedding,
    models::Mlp, models::Cnn, models::Gpt, Var, Tensor, [Var], Vec<Var>, [Var; 2], &'static Var,
    Box<Var>, Option<Var>, (String, Var), Optimizer, Rng =>
    Module);

implement!(Operand =>
    Clone + Debug + From<&'static Tensor> + From<&'static Var> + From<Scalar> + From<Tensor>
    + From<Var> + From<bf16> + From<bool> + From<f16> + From<f32> + From<f64> + From<i16>
    + From<i32> + From<i64> + From<i8> + From<u16> + From<u32> + From<u64> + From<u8> + From<usize>
    + Send + Sync);

fn optimizer_sgd(a: &impl Module, b: f64, c: f64) -> Result<Optimizer> { Optimizer::sgd(a, b, c) }
fn optimizer_adam(a: &impl Module, b: f64) -> Result<Optimizer> { Optimizer::adam(a, b) }
fn optimizer_adamw(a: &impl Module, b: f64, c: f64) -> Result<Optimizer>
    { Optimizer::adamw(a, b, c) }
const _: fn(Optimizer, f64, f64) -> Optimizer = Optimizer::betas;
const _: fn(Optimizer, f64) -> Optimizer = Optimizer::eps;
const _: fn(Optimizer, f64) -> Optimizer = Optimizer::weight_decay;
const _: fn(Optimizer, f64) -> Optimizer = Optimizer::clip_norm;
const _: fn(&Optimizer) -> f64 = Optimizer::lr;
const _: fn(&mut Optimizer, f64) = Optimizer::set_lr;
const _: fn(&Optimizer) -> Result<Option<Tensor>> = Optimizer::grad_norm;
const _: fn(&mut Optimizer) -> Result<()> = Optimizer::step;
const _: fn(&mut Optimizer, &Var) -> Result<()> = Optimizer::minimize;
const _: fn(&Optimizer) = Optimizer::zero_grad;
implement!(Optimizer => Debug + Send + Sync);

const _: fn(u64) -> Rng = Rng::new;
const _: fn(&Rng) -> Rng = Rng::fork;
const _: fn(&Rng, u64) -> u64 = Rng::below;
fn rng_shuffle<T>(a: &Rng, b: &mut [T]) { Rng::shuffle::<T>(a, b) }
fn rng_uniform(a: &Rng, b: &Backend, c: impl Ints) -> Result<Tensor> { Rng::uniform(a, b, c) }
fn rng_bernoulli(a: &Rng, b: &Backend, c: impl Ints, d: f64, e: DType) -> Result<Tensor>
    { Rng::bernoulli(a, b, c, d, e) }
implement!(Rng => Clone + Debug + Send + Sync);

const _: fn(Var) -> State = State::Parameter;
const _: fn(Tensor) -> State = State::Buffer;
const _: fn(Counter) -> State = State::Counter;
const _: fn(&State) -> Option<&Tensor> = State::tensor;
implement!(State => Clone + Debug + Send + Sync);

fn trial_fields(Trial { request, seconds, .. }: Trial)
    -> (String, Result<f64>)
    { (request, seconds) }
implement!(Trial => Clone + Debug + Display + Send + Sync);

const _: fn(&Var, &Var, &Var, Option<&Var>, params::Attention) -> Result<Var> = Var::attention;
const _: fn(&Var, &Var, Option<&Var>, params::Conv2d) -> Result<Var> = Var::conv2d;
const _: fn(&Var, &Var, Option<&Var>, &Var, params::Conv2d) -> Result<Var> = Var::conv2d_residual;
const _: fn(&Var, &Var, Option<&Var>, params::Conv2d, [usize; 2]) -> Result<Var> =
    Var::conv_transpose2d;
const _: fn(&Var) -> Result<Var> = Var::copy;
const _: fn(&Var) -> Result<Var> = Var::contiguous;
fn var_copy_in_order(a: &Var, b: impl Ints) -> Result<Var> { Var::copy_in_order(a, b) }
const _: fn(&Var, DType) -> Result<Var> = Var::cast;
const _: fn(&Var, &Backend) -> Result<Var> = Var::to_backend;
fn var_cat<'a>(a: impl IntoIterator<Item = &'a Var>, b: impl Int) -> Result<Var> { Var::cat(a, b) }
fn var_slice_assign(a: &Var, b: &Var, c: impl Int, d: impl Int, e: f64) -> Result<Var>
    { Var::slice_assign(a, b, c, d, e) }
const _: fn(&Var) -> Result<Var> = Var::abs;
const _: fn(&Var) -> Result<Var> = Var::sqrt;
const _: fn(&Var) -> Result<Var> = Var::rsqrt;
const _: fn(&Var) -> Result<Var> = Var::exp;
const _: fn(&Var) -> Result<Var> = Var::log;
const _: fn(&Var) -> Result<Var> = Var::log1p;
const _: fn(&Var) -> Result<Var> = Var::sin;
const _: fn(&Var) -> Result<Var> = Var::cos;
const _: fn(&Var) -> Result<Var> = Var::atan;
const _: fn(&Var) -> Result<Var> = Var::erf;
const _: fn(&Var) -> Result<Var> = Var::sign;
const _: fn(&Var) -> Result<Var> = Var::floor;
const _: fn(&Var) -> Result<Var> = Var::ceil;
const _: fn(&Var) -> Result<Var> = Var::round;
const _: fn(&Var) -> Result<Var> = Var::relu;
const _: fn(&Var) -> Result<Var> = Var::relu6;
const _: fn(&Var) -> Result<Var> = Var::tanh;
const _: fn(&Var) -> Result<Var> = Var::sigmoid;
const _: fn(&Var) -> Result<Var> = Var::silu;
const _: fn(&Var) -> Result<Var> = Var::gelu;
const _: fn(&Var) -> Result<Var> = Var::gelu_tanh;
const _: fn(&Var, Activation) -> Result<Var> = Var::activate;
const _: fn(&Var) -> Result<Var> = Var::neg;
fn var_clamp(a: &Var, b: impl Into<Scalar>, c: impl Into<Scalar>) -> Result<Var>
    { Var::clamp(a, b, c) }
fn var_add(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::add(a, b) }
fn var_sub(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::sub(a, b) }
fn var_rsub(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::rsub(a, b) }
fn var_mul(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::mul(a, b) }
fn var_div(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::div(a, b) }
fn var_rdiv(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::rdiv(a, b) }
fn var_pow(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::pow(a, b) }
fn var_rpow(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::rpow(a, b) }
fn var_minimum(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::minimum(a, b) }
fn var_maximum(a: &Var, b: impl Into<Operand>) -> Result<Var> { Var::maximum(a, b) }
fn var_where_cond(a: &Tensor, b: impl Into<Operand>, c: impl Into<Operand>) -> Result<Var>
    { Var::where_cond(a, b, c) }
fn var_masked_fill(a: &Var, b: &Tensor, c: impl Into<Scalar>) -> Result<Var>
    { Var::masked_fill(a, b, c) }
const _: fn(&Var, &Tensor, params::NllLoss) -> Result<Var> = Var::nll_loss;
const _: fn(&Var, &Tensor, Option<&Tensor>, params::CrossEntropy) -> Result<Var> =
    Var::cross_entropy;
const _: fn(&Var, &Var, Option<&Tensor>, params::Mse) -> Result<Var> = Var::mse;
const _: fn(&Var, Option<&Var>, Option<&Var>, f64) -> Result<Var> = Var::layer_norm;
const _: fn(&Var, Option<&Var>, f64) -> Result<Var> = Var::rms_norm;
const _: fn(&Var, Option<&Var>, Option<&Var>, Option<[&Tensor; 2]>, params::BatchNorm) ->
    Result<Var> =
    Var::batch_norm;
const _: fn(&Var, params::Pool2d) -> Result<Var> = Var::max_pool2d;
const _: fn(&Var, params::Pool2d) -> Result<Var> = Var::avg_pool2d;
const _: fn(&Var, params::Upsample2d) -> Result<Var> = Var::upsample2d;
const _: fn(&Var, &Var) -> Result<Var> = Var::matmul;
const _: fn(&Var, &Var, Option<&Var>, Activation) -> Result<Var> = Var::linear;
const _: fn(&Var, &Var, Option<&Var>, &Var, Activation) -> Result<Var> = Var::linear_residual;
fn var_sum(a: &Var, b: impl Ints) -> Result<Var> { Var::sum(a, b) }
fn var_sum_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::sum_keepdim(a, b) }
fn var_sum_abs(a: &Var, b: impl Ints) -> Result<Var> { Var::sum_abs(a, b) }
fn var_sum_abs_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::sum_abs_keepdim(a, b) }
fn var_mean(a: &Var, b: impl Ints) -> Result<Var> { Var::mean(a, b) }
fn var_mean_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::mean_keepdim(a, b) }
fn var_max(a: &Var, b: impl Ints) -> Result<Var> { Var::max(a, b) }
fn var_max_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::max_keepdim(a, b) }
fn var_min(a: &Var, b: impl Ints) -> Result<Var> { Var::min(a, b) }
fn var_min_keepdim(a: &Var, b: impl Ints) -> Result<Var> { Var::min_keepdim(a, b) }
fn var_var(a: &Var, b: impl Ints, c: usize) -> Result<Var> { Var::var(a, b, c) }
fn var_var_keepdim(a: &Var, b: impl Ints, c: usize) -> Result<Var> { Var::var_keepdim(a, b, c) }
fn var_softmax(a: &Var, b: impl Int) -> Result<Var> { Var::softmax(a, b) }
fn var_log_softmax(a: &Var, b: impl Int) -> Result<Var> { Var::log_softmax(a, b) }
const _: fn(&Var, &Tensor) -> Result<Var> = Var::gather_rows;
const _: fn(&Var, &Tensor, &Var) -> Result<Var> = Var::scatter_add_rows;
fn var_view(a: &Var, b: impl Ints) -> Result<Var> { Var::view(a, b) }
fn var_reshape(a: &Var, b: impl Ints) -> Result<Var> { Var::reshape(a, b) }
fn var_unsqueeze(a: &Var, b: impl Int) -> Result<Var> { Var::unsqueeze(a, b) }
fn var_squeeze(a: &Var, b: impl Int) -> Result<Var> { Var::squeeze(a, b) }
fn var_permute(a: &Var, b: impl Ints) -> Result<Var> { Var::permute(a, b) }
fn var_swap_axes(a: &Var, b: impl Int, c: impl Int) -> Result<Var> { Var::swap_axes(a, b, c) }
const _: fn(&Var) -> Result<Var> = Var::transpose;
fn var_expand(a: &Var, b: impl Ints) -> Result<Var> { Var::expand(a, b) }
fn var_slice<I: Int>(a: &Var, b: impl Int, c: impl RangeBounds<I>) -> Result<Var>
    { Var::slice::<I>(a, b, c) }
fn var_slice_step<I: Int>(a: &Var, b: impl Int, c: impl RangeBounds<I>, d: usize) -> Result<Var>
    { Var::slice_step::<I>(a, b, c, d) }
fn var_select(a: &Var, b: impl Int, c: impl Int) -> Result<Var> { Var::select(a, b, c) }
const _: fn(Tensor) -> Result<Var> = Var::parameter;
const _: fn(&Var) -> &Tensor = Var::value;
const _: fn(Var) -> Tensor = Var::into_value;
const _: fn(&Var) -> &[usize] = Var::shape;
const _: fn(&Var) -> DType = Var::dtype;
const _: fn(&Var) -> &Backend = Var::backend;
const _: fn(&Var) -> bool = Var::requires_grad;
const _: fn(&Var) -> Var = Var::detach;
const _: fn(&Var) -> Option<Tensor> = Var::grad;
const _: fn(&Var) -> Option<Tensor> = Var::take_grad;
const _: fn(&Var) -> Result<()> = Var::backward;
const _: fn(&Var, &Tensor) -> Result<()> = Var::backward_with;
fn var_custom<const INPUTS: usize, const SAVED: usize>(a: &'static str, b: Tensor,
    c: [&Var; INPUTS], d: [&Tensor; SAVED], e: impl FnOnce(&Tensor, [Tensor; SAVED]) ->
    Result<[Option<Tensor>; INPUTS]> + Send + 'static) -> Result<Var>
    { Var::custom::<INPUTS, SAVED>(a, b, c, d, e) }
implement!(Var =>
    Add<&'static Tensor, Output = Result<Var>> + Clone + Debug + Display + Div<&'static Tensor,
    Output = Result<Var>> + From<&'static Tensor> + From<Tensor> + Mul<&'static Tensor, Output
    = Result<Var>> + Neg<Output = Result<Var>> + Send + Sub<&'static Tensor, Output = Result<Var>>
    + Sync);
implement!(f64 =>
    Add<&'static Var, Output = Result<Var>> + Add<Var, Output = Result<Var>> + Div<&'static Var,
    Output = Result<Var>> + Div<Var, Output = Result<Var>> + Mul<&'static Var, Output = Result<Var>>
    + Mul<Var, Output = Result<Var>> + Sub<&'static Var, Output = Result<Var>> + Sub<Var, Output
    = Result<Var>>);
implement!(&'static Var =>
    Add<&'static Tensor, Output = Result<Var>> + Div<&'static Tensor, Output = Result<Var>>
    + Mul<&'static Tensor, Output = Result<Var>> + Neg<Output = Result<Var>> + Sub<&'static Tensor,
    Output = Result<Var>>);

fn weights_open(a: impl AsRef<Path>) -> Result<Weights> { Weights::open(a) }
const _: fn(&Weights) -> Vec<String> = Weights::names;
fn weights_shape<'s>(a: &'s Weights, b: &str) -> Option<&'s [usize]> { Weights::shape(a, b) }
fn weights_metadata<'s>(a: &'s Weights, b: &str) -> Option<&'s str> { Weights::metadata(a, b) }
const _: fn(&Weights, &str, &Backend) -> Result<Tensor> = Weights::tensor;
implement!(Weights => Debug + Send + Sync);

const _: fn(usize) -> layers::AvgPool2d = layers::AvgPool2d::new;
const _: fn(&layers::AvgPool2d, &Var) -> Result<Var> = layers::AvgPool2d::forward;
implement!(layers::AvgPool2d => Clone + Copy + Debug + From<params::Pool2d> + Send + Sync);

fn layers_batch_norm_fields(layers::BatchNorm { weight, bias, running_mean, running_var,
    .. }: layers::BatchNorm)
    -> (Var, Var, Tensor, Tensor)
    { (weight, bias, running_mean, running_var) }
const _: fn(&Init, usize) -> Result<layers::BatchNorm> = layers::BatchNorm::new;
const _: fn(layers::BatchNorm, Activation) -> layers::BatchNorm = layers::BatchNorm::activation;
const _: fn(layers::BatchNorm, f64) -> layers::BatchNorm = layers::BatchNorm::momentum;
const _: fn(layers::BatchNorm, f64) -> layers::BatchNorm = layers::BatchNorm::eps;
const _: fn(&layers::BatchNorm, &Var, bool) -> Result<Var> = layers::BatchNorm::forward;
implement!(layers::BatchNorm => Clone + Debug + Send + Sync);

fn layers_conv2d_fields(layers::Conv2d { weight, bias, .. }: layers::Conv2d)
    -> (Var, Option<Var>)
    { (weight, bias) }
const _: fn(&Init, usize, usize, [usize; 2], params::Conv2d) -> Result<layers::Conv2d> =
    layers::Conv2d::new;
const _: fn(layers::Conv2d) -> layers::Conv2d = layers::Conv2d::without_bias;
const _: fn(&layers::Conv2d, &Var) -> Result<Var> = layers::Conv2d::forward;
const _: fn(&layers::Conv2d, &Var, &Var) -> Result<Var> = layers::Conv2d::forward_residual;
implement!(layers::Conv2d => Clone + Debug + Send + Sync);

fn layers_conv_transpose2d_fields(layers::ConvTranspose2d { weight, bias,
    .. }: layers::ConvTranspose2d)
    -> (Var, Option<Var>)
    { (weight, bias) }
const _: fn(&Init, usize, usize, [usize; 2], params::Conv2d) -> Result<layers::ConvTranspose2d> =
    layers::ConvTranspose2d::new;
const _: fn(layers::ConvTranspose2d, [usize; 2]) -> layers::ConvTranspose2d =
    layers::ConvTranspose2d::output_padding;
const _: fn(layers::ConvTranspose2d) -> layers::ConvTranspose2d =
    layers::ConvTranspose2d::without_bias;
const _: fn(&layers::ConvTranspose2d, &Var) -> Result<Var> = layers::ConvTranspose2d::forward;
implement!(layers::ConvTranspose2d => Clone + Debug + Send + Sync);

const _: fn(&Init, f64) -> Result<layers::Dropout> = layers::Dropout::new;
const _: fn(&layers::Dropout, &Var, bool) -> Result<Var> = layers::Dropout::forward;
implement!(layers::Dropout => Clone + Debug + Send + Sync);

fn layers_embedding_fields(layers::Embedding { weight, .. }: layers::Embedding)
    -> (Var,)
    { (weight,) }
const _: fn(&Init, usize, usize, f64) -> Result<layers::Embedding> = layers::Embedding::new;
const _: fn(&layers::Embedding, &Tensor) -> Result<Var> = layers::Embedding::forward;
implement!(layers::Embedding => Clone + Debug + Send + Sync);

const _: fn() -> layers::KvCache = layers::KvCache::new;
const _: fn(&layers::KvCache) -> usize = layers::KvCache::len;
const _: fn(&layers::KvCache) -> bool = layers::KvCache::is_empty;
const _: fn(&mut layers::KvCache, usize) = layers::KvCache::truncate;
implement!(layers::KvCache => Debug + Default + Send + Sync);

fn layers_layer_norm_fields(layers::LayerNorm { weight, bias, .. }: layers::LayerNorm)
    -> (Var, Option<Var>)
    { (weight, bias) }
const _: fn(&Init, usize) -> Result<layers::LayerNorm> = layers::LayerNorm::new;
const _: fn(layers::LayerNorm, f64) -> layers::LayerNorm = layers::LayerNorm::eps;
const _: fn(layers::LayerNorm) -> layers::LayerNorm = layers::LayerNorm::without_bias;
const _: fn(&layers::LayerNorm, &Var) -> Result<Var> = layers::LayerNorm::forward;
implement!(layers::LayerNorm => Clone + Debug + Send + Sync);

fn layers_linear_fields(layers::Linear { weight, bias, .. }: layers::Linear)
    -> (Var, Option<Var>)
    { (weight, bias) }
const _: fn(&Init, usize, usize) -> Result<layers::Linear> = layers::Linear::new;
const _: fn(layers::Linear, Activation) -> layers::Linear = layers::Linear::activation;
const _: fn(layers::Linear) -> layers::Linear = layers::Linear::without_bias;
const _: fn(&layers::Linear, &Var) -> Result<Var> = layers::Linear::forward;
const _: fn(&layers::Linear, &Var, &Var) -> Result<Var> = layers::Linear::forward_residual;
implement!(layers::Linear => Clone + Debug + Send + Sync);

const _: fn(usize) -> layers::MaxPool2d = layers::MaxPool2d::new;
const _: fn(&layers::MaxPool2d, &Var) -> Result<Var> = layers::MaxPool2d::forward;
implement!(layers::MaxPool2d => Clone + Copy + Debug + From<params::Pool2d> + Send + Sync);

fn layers_rms_norm_fields(layers::RmsNorm { weight, .. }: layers::RmsNorm) -> (Var,) { (weight,) }
const _: fn(&Init, usize) -> Result<layers::RmsNorm> = layers::RmsNorm::new;
const _: fn(layers::RmsNorm, f64) -> layers::RmsNorm = layers::RmsNorm::eps;
const _: fn(&layers::RmsNorm, &Var) -> Result<Var> = layers::RmsNorm::forward;
implement!(layers::RmsNorm => Clone + Debug + Send + Sync);

fn layers_self_attention_fields(layers::SelfAttention { query, key, value, output,
    .. }: layers::SelfAttention)
    -> (layers::Linear, layers::Linear, layers::Linear, layers::Linear)
    { (query, key, value, output) }
const _: fn(&Init, usize, usize) -> Result<layers::SelfAttention> = layers::SelfAttention::new;
const _: fn(&Init, usize, usize, usize) -> Result<layers::SelfAttention> =
    layers::SelfAttention::grouped;
const _: fn(&layers::SelfAttention, &Var, Option<&Var>) -> Result<Var> =
    layers::SelfAttention::forward;
const _: fn(&layers::SelfAttention, &Var, Option<&Var>, &mut layers::KvCache) -> Result<Var> =
    layers::SelfAttention::forward_cached;
implement!(layers::SelfAttention => Clone + Debug + Send + Sync);

const _: fn(usize, Interpolation) -> layers::Upsample2d = layers::Upsample2d::new;
const _: fn(&layers::Upsample2d, &Var) -> Result<Var> = layers::Upsample2d::forward;
implement!(layers::Upsample2d => Clone + Copy + Debug + Send + Sync);

const _: fn(&Init, [usize; 3], [usize; 2], usize) -> Result<models::Cnn> = models::Cnn::new;
const _: fn(&models::Cnn, &Var, bool) -> Result<Var> = models::Cnn::forward;
implement!(models::Cnn => Clone + Debug + Send + Sync);

const _: fn(&Init, models::GptConfig) -> Result<models::Gpt> = models::Gpt::new;
const _: fn(&models::Gpt) -> &models::GptConfig = models::Gpt::config;
const _: fn(&models::Gpt, &Tensor) -> Result<Var> = models::Gpt::forward;
const _: fn(&models::Gpt, &Tensor, &Tensor) -> Result<Var> = models::Gpt::loss;
const _: fn(&models::Gpt, &Tensor, &mut models::GptCache) -> Result<Tensor> =
    models::Gpt::next_logits;
implement!(models::Gpt => Clone + Debug + Send + Sync);

const _: fn(&models::GptCache) -> usize = models::GptCache::len;
const _: fn(&models::GptCache) -> bool = models::GptCache::is_empty;
const _: fn(&mut models::GptCache, usize) = models::GptCache::truncate;
implement!(models::GptCache => Debug + Default + Send + Sync);

fn models_gpt_config_fields(models::GptConfig { tokens, positions, width, heads, layers, eps, tied,
    .. }: models::GptConfig)
    -> (usize, usize, usize, usize, usize, f64, bool)
    { (tokens, positions, width, heads, layers, eps, tied) }
implement!(models::GptConfig => Clone + Copy + Debug + Default + PartialEq + Send + Sync);

const _: fn(&Init, usize, usize, usize) -> Result<models::Mlp> = models::Mlp::new;
const _: fn(&models::Mlp, &Var) -> Result<Var> = models::Mlp::forward;
implement!(models::Mlp => Clone + Debug + Send + Sync);
