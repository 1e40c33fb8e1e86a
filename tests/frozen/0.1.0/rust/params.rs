//! `nn_plugin_api::params`.

use nn_plugin_api::{Activation, Choice, DType, Dims, Distribution, Interpolation, Reduction, Scalar,
    params};
use std::fmt::{Debug, Display};

fn params_activation_backward_fields(params::ActivationBackward { kind,
    .. }: params::ActivationBackward)
    -> (Activation,)
    { (kind,) }
const _: fn(Activation) -> params::ActivationBackward = params::ActivationBackward::new;
implement!(params::ActivationBackward =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_adam_fields(params::Adam { rate, beta1, beta2, eps, scale, decay, v_scale, l2,
    .. }: params::Adam)
    -> (f64, f64, f64, f64, f64, f64, f64, f64)
    { (rate, beta1, beta2, eps, scale, decay, v_scale, l2) }
const _: fn(f64) -> params::Adam = params::Adam::new;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::beta1;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::beta2;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::eps;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::scale;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::decay;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::v_scale;
const _: fn(params::Adam, f64) -> params::Adam = params::Adam::l2;
implement!(params::Adam => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_arange_fields(params::Arange { start, end, step, dtype, .. }: params::Arange)
    -> (Scalar, Scalar, Scalar, DType)
    { (start, end, step, dtype) }
const _: fn(Scalar, Scalar) -> params::Arange = params::Arange::new;
const _: fn(params::Arange, Scalar) -> params::Arange = params::Arange::step;
const _: fn(params::Arange, DType) -> params::Arange = params::Arange::dtype;
implement!(params::Arange => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_arg_reduce_fields(params::ArgReduce { axis, keepdim, .. }: params::ArgReduce)
    -> (i64, bool)
    { (axis, keepdim) }
const _: fn(i64) -> params::ArgReduce = params::ArgReduce::new;
const _: fn(params::ArgReduce, bool) -> params::ArgReduce = params::ArgReduce::keepdim;
implement!(params::ArgReduce =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_attention_fields(params::Attention { causal, scale, .. }: params::Attention)
    -> (bool, Option<f64>)
    { (causal, scale) }
const _: fn() -> params::Attention = params::Attention::new;
const _: fn(params::Attention, bool) -> params::Attention = params::Attention::causal;
const _: fn(params::Attention, Option<f64>) -> params::Attention = params::Attention::scale;
implement!(params::Attention =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_axis_fields(params::Axis { axis, .. }: params::Axis) -> (i64,) { (axis,) }
const _: fn(i64) -> params::Axis = params::Axis::new;
implement!(params::Axis => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_batch_norm_fields(params::BatchNorm { training, momentum, eps, activation,
    .. }: params::BatchNorm)
    -> (bool, f64, f64, Activation)
    { (training, momentum, eps, activation) }
const _: fn(bool) -> params::BatchNorm = params::BatchNorm::new;
const _: fn(params::BatchNorm, f64) -> params::BatchNorm = params::BatchNorm::momentum;
const _: fn(params::BatchNorm, f64) -> params::BatchNorm = params::BatchNorm::eps;
const _: fn(params::BatchNorm, Activation) -> params::BatchNorm = params::BatchNorm::activation;
implement!(params::BatchNorm =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_batch_norm_backward_fields(params::BatchNormBackward { training,
    .. }: params::BatchNormBackward)
    -> (bool,)
    { (training,) }
const _: fn(bool) -> params::BatchNormBackward = params::BatchNormBackward::new;
implement!(params::BatchNormBackward =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_cast_fields(params::Cast { dtype, .. }: params::Cast) -> (DType,) { (dtype,) }
const _: fn(DType) -> params::Cast = params::Cast::new;
implement!(params::Cast => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_clamp_fields(params::Clamp { min, max, .. }: params::Clamp)
    -> (Option<Scalar>, Option<Scalar>)
    { (min, max) }
const _: fn() -> params::Clamp = params::Clamp::new;
const _: fn(params::Clamp, Option<Scalar>) -> params::Clamp = params::Clamp::min;
const _: fn(params::Clamp, Option<Scalar>) -> params::Clamp = params::Clamp::max;
implement!(params::Clamp => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_conv2d_fields(params::Conv2d { stride, padding, dilation, groups, activation,
    .. }: params::Conv2d)
    -> ([usize; 2], [usize; 2], [usize; 2], usize, Activation)
    { (stride, padding, dilation, groups, activation) }
const _: fn() -> params::Conv2d = params::Conv2d::new;
const _: fn(params::Conv2d, [usize; 2]) -> params::Conv2d = params::Conv2d::stride;
const _: fn(params::Conv2d, [usize; 2]) -> params::Conv2d = params::Conv2d::padding;
const _: fn(params::Conv2d, [usize; 2]) -> params::Conv2d = params::Conv2d::dilation;
const _: fn(params::Conv2d, usize) -> params::Conv2d = params::Conv2d::groups;
const _: fn(params::Conv2d, Activation) -> params::Conv2d = params::Conv2d::activation;
implement!(params::Conv2d => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_cross_entropy_fields(params::CrossEntropy { reduction, ignore_index,
    .. }: params::CrossEntropy)
    -> (Reduction, Option<i64>)
    { (reduction, ignore_index) }
const _: fn() -> params::CrossEntropy = params::CrossEntropy::new;
const _: fn(params::CrossEntropy, Reduction) -> params::CrossEntropy =
    params::CrossEntropy::reduction;
const _: fn(params::CrossEntropy, Option<i64>) -> params::CrossEntropy =
    params::CrossEntropy::ignore_index;
implement!(params::CrossEntropy =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_field_def_fields(params::FieldDef { name, doc, kind, required, since,
    .. }: params::FieldDef)
    -> (&'static str, &'static str, params::Kind, bool, u32)
    { (name, doc, kind, required, since) }
implement!(params::FieldDef => Debug + Send + Sync);

fn params_full_fields(params::Full { shape, value, dtype, .. }: params::Full)
    -> (Dims<i64>, Scalar, DType)
    { (shape, value, dtype) }
const _: fn(Dims<i64>, Scalar) -> params::Full = params::Full::new;
const _: fn(params::Full, DType) -> params::Full = params::Full::dtype;
implement!(params::Full => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

const _: &[params::Kind] =
    &[params::Kind::Int, params::Kind::Size, params::Kind::Unsigned, params::Kind::Real,
    params::Kind::Bool, params::Kind::Pair, params::Kind::List, params::Kind::Number];
const _: fn(&'static str, &'static [Choice]) -> params::Kind = params::Kind::Choice;
const fn params_kind_words(a: params::Kind) -> usize { params::Kind::words(a) }
implement!(params::Kind => Clone + Copy + Debug + Eq + PartialEq + Send + Sync);

fn params_layer_norm_fields(params::LayerNorm { eps, .. }: params::LayerNorm) -> (f64,) { (eps,) }
const _: fn() -> params::LayerNorm = params::LayerNorm::new;
const _: fn(params::LayerNorm, f64) -> params::LayerNorm = params::LayerNorm::eps;
implement!(params::LayerNorm =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_linear_fields(params::Linear { activation, .. }: params::Linear)
    -> (Activation,)
    { (activation,) }
const _: fn() -> params::Linear = params::Linear::new;
const _: fn(params::Linear, Activation) -> params::Linear = params::Linear::activation;
implement!(params::Linear => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_masked_fill_fields(params::MaskedFill { value, .. }: params::MaskedFill)
    -> (Scalar,)
    { (value,) }
const _: fn(Scalar) -> params::MaskedFill = params::MaskedFill::new;
implement!(params::MaskedFill =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_mse_fields(params::Mse { reduction, .. }: params::Mse) -> (Reduction,) { (reduction,) }
const _: fn() -> params::Mse = params::Mse::new;
const _: fn(params::Mse, Reduction) -> params::Mse = params::Mse::reduction;
implement!(params::Mse => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_nll_loss_fields(params::NllLoss { reduction, scale, ignore_index, .. }: params::NllLoss)
    -> (Reduction, f64, Option<i64>)
    { (reduction, scale, ignore_index) }
const _: fn() -> params::NllLoss = params::NllLoss::new;
const _: fn(params::NllLoss, Reduction) -> params::NllLoss = params::NllLoss::reduction;
const _: fn(params::NllLoss, f64) -> params::NllLoss = params::NllLoss::scale;
const _: fn(params::NllLoss, Option<i64>) -> params::NllLoss = params::NllLoss::ignore_index;
implement!(params::NllLoss => Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

fn params_nll_loss_backward_fields(params::NllLossBackward { classes, reduction, scale,
    ignore_index, .. }: params::NllLossBackward)
    -> (usize, Reduction, f64, Option<i64>)
    { (classes, reduction, scale, ignore_index) }
const _: fn(usize) -> params::NllLossBackward = params::NllLossBackward::new;
const _: fn(params::NllLossBackward, Reduction) -> params::NllLossBackward =
    params::NllLossBackward::reduction;
const _: fn(params::NllLossBackward, f64) -> params::NllLossBackward =
    params::NllLossBackward::scale;
const _: fn(params::NllLossBackward, Option<i64>) -> params::NllLossBackward =
    params::NllLossBackward::ignore_index;
implement!(params::NllLossBackward =>
    Clone + Copy + Debug + PartialEq + Send + Sync + params::Parameters);

const _: fn(&params::Packed) -> &'static params::ParamsDef = params::Packed::def;
const _: fn(&params::Packed) -> &[u64] = params::Packed::words;
fn params_packed_get<P: params::Parameters>(a: &params::Packed) -> Option<P>
    { params::Packed::get::<P>(a) }
const _: fn(&mut params::Packed, &str, &params::Value) -> std::result::Result<(), String> =
    params::Packed::set;
fn params_packed_values(a: &params::Packed) -> impl Iterator<Item = (&'static str, params::Value)>
    { params::Packed::values(a) }
const _: fn(&params::Packed) -> u32 = params::Packed::since;
implement!(params::Packed => Clone + Copy + Debug + From<params::Linear> + Send + Sync);

const fn params_parameters_def<Z: params::Parameters>() -> &'static params::ParamsDef { Z::DEF }
fn params_parameters_pack<Z: params::Parameters>(a: &Z) -> params::Packed
    { <Z as params::Parameters>::pack(a) }
fn params_parameters_unpack<Z: params::Parameters>(a: &[u64]) -> Option<Z>
    { <Z as params::Parameters>::unpack(a) }
implement!(params::Random, params::Shape, params::Permute, params::Slice, params::SliceAssign,
    params::Reduce, params::Var, params::Pool2d, params::Upsample2d, params::Sgd =>
    params::Parameters);

fn params_params_def_fields(params::ParamsDef { name, fields, .. }: params::ParamsDef)
    -> (&'static str, &'static [params::FieldDef])
    { (name, fields) }
const _: fn(&params::ParamsDef) -> params::Packed = params::ParamsDef::defaults;
implement!(params::ParamsDef => Debug + Send + Sync);

fn params_permute_fields(params::Permute { axes, .. }: params::Permute) -> (Dims<i64>,) { (axes,) }
const _: fn(Dims<i64>) -> params::Permute = params::Permute::new;
implement!(params::Permute => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_pool2d_fields(params::Pool2d { kernel, stride, padding, ceil_mode, count_include_pad,
    .. }: params::Pool2d)
    -> ([usize; 2], [usize; 2], [usize; 2], bool, bool)
    { (kernel, stride, padding, ceil_mode, count_include_pad) }
const _: fn([usize; 2], [usize; 2]) -> params::Pool2d = params::Pool2d::new;
const _: fn(params::Pool2d, [usize; 2]) -> params::Pool2d = params::Pool2d::padding;
const _: fn(params::Pool2d, bool) -> params::Pool2d = params::Pool2d::ceil_mode;
const _: fn(params::Pool2d, bool) -> params::Pool2d = params::Pool2d::count_include_pad;
implement!(params::Pool2d => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_random_fields(params::Random { shape, seed, distribution, p1, p2, offset, dtype,
    .. }: params::Random)
    -> (Dims<i64>, u64, Distribution, f64, f64, u64, DType)
    { (shape, seed, distribution, p1, p2, offset, dtype) }
const _: fn(Dims<i64>, u64) -> params::Random = params::Random::new;
const _: fn(params::Random, Distribution) -> params::Random = params::Random::distribution;
const _: fn(params::Random, f64) -> params::Random = params::Random::p1;
const _: fn(params::Random, f64) -> params::Random = params::Random::p2;
const _: fn(params::Random, u64) -> params::Random = params::Random::offset;
const _: fn(params::Random, DType) -> params::Random = params::Random::dtype;
implement!(params::Random => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_reduce_fields(params::Reduce { axes, keepdim, .. }: params::Reduce)
    -> (Dims<i64>, bool)
    { (axes, keepdim) }
const _: fn() -> params::Reduce = params::Reduce::new;
const _: fn(params::Reduce, Dims<i64>) -> params::Reduce = params::Reduce::axes;
const _: fn(params::Reduce, bool) -> params::Reduce = params::Reduce::keepdim;
implement!(params::Reduce => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_sgd_fields(params::Sgd { lr, momentum, scale, .. }: params::Sgd)
    -> (f64, f64, f64)
    { (lr, momentum, scale) }
const _: fn(f64) -> params::Sgd = params::Sgd::new;
const _: fn(params::Sgd, f64) -> params::Sgd = params::Sgd::momentum;
const _: fn(params::Sgd, f64) -> params::Sgd = params::Sgd::scale;
implement!(params::Sgd => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_shape_fields(params::Shape { shape, .. }: params::Shape) -> (Dims<i64>,) { (shape,) }
const _: fn(Dims<i64>) -> params::Shape = params::Shape::new;
implement!(params::Shape => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_slice_fields(params::Slice { axis, start, end, step, .. }: params::Slice)
    -> (i64, i64, i64, usize)
    { (axis, start, end, step) }
const _: fn(i64, i64, i64) -> params::Slice = params::Slice::new;
const _: fn(params::Slice, usize) -> params::Slice = params::Slice::step;
implement!(params::Slice => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_slice_assign_fields(params::SliceAssign { axis, start, scale, .. }: params::SliceAssign)
    -> (i64, i64, f64)
    { (axis, start, scale) }
const _: fn(i64, i64) -> params::SliceAssign = params::SliceAssign::new;
const _: fn(params::SliceAssign, f64) -> params::SliceAssign = params::SliceAssign::scale;
implement!(params::SliceAssign => Clone + Copy + Debug + PartialEq + Send + Sync);

fn params_upsample2d_fields(params::Upsample2d { size, mode, align_corners,
    .. }: params::Upsample2d)
    -> ([usize; 2], Interpolation, bool)
    { (size, mode, align_corners) }
const _: fn([usize; 2]) -> params::Upsample2d = params::Upsample2d::new;
const _: fn(params::Upsample2d, Interpolation) -> params::Upsample2d = params::Upsample2d::mode;
const _: fn(params::Upsample2d, bool) -> params::Upsample2d = params::Upsample2d::align_corners;
implement!(params::Upsample2d => Clone + Copy + Debug + PartialEq + Send + Sync);

const _: fn(Scalar) -> params::Value = params::Value::Number;
const _: fn(bool) -> params::Value = params::Value::Bool;
const _: fn(String) -> params::Value = params::Value::Text;
const _: fn(Vec<i64>) -> params::Value = params::Value::List;
implement!(params::Value =>
    Clone + Debug + Display + From<&'static [i64]> + From<&'static str> + From<Scalar>
    + From<String> + From<Vec<i64>> + From<[i64; 2]> + From<bool> + From<f32> + From<f64>
    + From<i32> + From<i64> + From<u32> + From<u64> + From<usize> + PartialEq + Send + Sync);

fn params_var_fields(params::Var { axes, keepdim, correction, .. }: params::Var)
    -> (Dims<i64>, bool, f64)
    { (axes, keepdim, correction) }
const _: fn() -> params::Var = params::Var::new;
const _: fn(params::Var, Dims<i64>) -> params::Var = params::Var::axes;
const _: fn(params::Var, bool) -> params::Var = params::Var::keepdim;
const _: fn(params::Var, f64) -> params::Var = params::Var::correction;
implement!(params::Var => Clone + Copy + Debug + PartialEq + Send + Sync);
