//! `nn_host::Tensor`.

use nn_host::{Activation, Backend, DType, Element, Error, Input, Int, Ints, Out, Result, Scalar,
    Tensor, params};
use nn_host::ndarray::ArrayD;
use std::fmt::{Debug, Display};
use std::ops::{Add, Div, Mul, Neg, RangeBounds, Sub};

const _: fn(&Tensor, &Tensor, &Tensor, Option<&Tensor>, params::Attention) -> Result<(Tensor,
    Tensor)> =
    Tensor::attention;
const _: fn(&Tensor, [&Tensor; 2], &Tensor, Option<&Tensor>, Option<[&Tensor; 2]>,
    params::Attention, [Out<'_>; 3]) -> Result<[Option<Tensor>; 3]> =
    Tensor::attention_backward;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, params::Conv2d) -> Result<Tensor> = Tensor::conv2d;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, &Tensor, params::Conv2d) -> Result<Tensor> =
    Tensor::conv2d_residual;
const _: fn(&Tensor, Option<&Tensor>, Option<&Tensor>, params::Conv2d, [Out<'_>; 3]) ->
    Result<[Option<Tensor>; 3]> =
    Tensor::conv2d_backward;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::copy;
const _: fn(&Tensor, &Tensor) -> Result<()> = Tensor::copy_from;
fn tensor_copy_in_order(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::copy_in_order(a, b) }
const _: fn(&Tensor) -> Result<Tensor> = Tensor::contiguous;
const _: fn(&Tensor, DType) -> Result<Tensor> = Tensor::cast;
fn tensor_cat<'a>(a: impl IntoIterator<Item = &'a Tensor>, b: impl Int) -> Result<Tensor>
    { Tensor::cat(a, b) }
fn tensor_slice_assign(a: &Tensor, b: &Tensor, c: impl Int, d: impl Int, e: f64) -> Result<()>
    { Tensor::slice_assign(a, b, c, d, e) }
fn tensor_full_like(a: &Tensor, b: impl Into<Scalar>) -> Result<Tensor> { Tensor::full_like(a, b) }
const _: fn(&Tensor) -> Result<Tensor> = Tensor::zeros_like;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::ones_like;
fn tensor_fill_(a: &Tensor, b: impl Into<Scalar>) -> Result<()> { Tensor::fill_(a, b) }
const _: fn(&Tensor) -> Result<Tensor> = Tensor::neg;
const _: fn(&Tensor) -> Result<()> = Tensor::neg_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::abs;
const _: fn(&Tensor) -> Result<()> = Tensor::abs_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::sign;
const _: fn(&Tensor) -> Result<()> = Tensor::sign_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::sqrt;
const _: fn(&Tensor) -> Result<()> = Tensor::sqrt_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::rsqrt;
const _: fn(&Tensor) -> Result<()> = Tensor::rsqrt_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::exp;
const _: fn(&Tensor) -> Result<()> = Tensor::exp_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::log;
const _: fn(&Tensor) -> Result<()> = Tensor::log_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::log1p;
const _: fn(&Tensor) -> Result<()> = Tensor::log1p_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::sin;
const _: fn(&Tensor) -> Result<()> = Tensor::sin_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::cos;
const _: fn(&Tensor) -> Result<()> = Tensor::cos_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::atan;
const _: fn(&Tensor) -> Result<()> = Tensor::atan_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::tanh;
const _: fn(&Tensor) -> Result<()> = Tensor::tanh_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::sigmoid;
const _: fn(&Tensor) -> Result<()> = Tensor::sigmoid_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::erf;
const _: fn(&Tensor) -> Result<()> = Tensor::erf_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::floor;
const _: fn(&Tensor) -> Result<()> = Tensor::floor_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::ceil;
const _: fn(&Tensor) -> Result<()> = Tensor::ceil_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::round;
const _: fn(&Tensor) -> Result<()> = Tensor::round_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::isnan;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::relu;
const _: fn(&Tensor) -> Result<()> = Tensor::relu_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::relu6;
const _: fn(&Tensor) -> Result<()> = Tensor::relu6_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::silu;
const _: fn(&Tensor) -> Result<()> = Tensor::silu_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::gelu;
const _: fn(&Tensor) -> Result<()> = Tensor::gelu_;
const _: fn(&Tensor) -> Result<Tensor> = Tensor::gelu_tanh;
const _: fn(&Tensor) -> Result<()> = Tensor::gelu_tanh_;
fn tensor_add<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::add(a, b) }
fn tensor_add_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::add_(a, b) }
fn tensor_sub<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::sub(a, b) }
fn tensor_sub_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::sub_(a, b) }
fn tensor_rsub<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::rsub(a, b) }
fn tensor_mul<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::mul(a, b) }
fn tensor_mul_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::mul_(a, b) }
fn tensor_div<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::div(a, b) }
fn tensor_div_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::div_(a, b) }
fn tensor_rdiv<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::rdiv(a, b) }
fn tensor_pow<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::pow(a, b) }
fn tensor_pow_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::pow_(a, b) }
fn tensor_rpow<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::rpow(a, b) }
fn tensor_minimum<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor>
    { Tensor::minimum(a, b) }
fn tensor_minimum_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::minimum_(a, b) }
fn tensor_maximum<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor>
    { Tensor::maximum(a, b) }
fn tensor_maximum_<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<()> { Tensor::maximum_(a, b) }
fn tensor_eq<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::eq(a, b) }
fn tensor_ne<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::ne(a, b) }
fn tensor_lt<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::lt(a, b) }
fn tensor_le<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::le(a, b) }
fn tensor_gt<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::gt(a, b) }
fn tensor_ge<'a>(a: &Tensor, b: impl Into<Input<'a>>) -> Result<Tensor> { Tensor::ge(a, b) }
fn tensor_clamp(a: &Tensor, b: impl Into<Scalar>, c: impl Into<Scalar>) -> Result<Tensor>
    { Tensor::clamp(a, b, c) }
fn tensor_clamp_(a: &Tensor, b: impl Into<Scalar>, c: impl Into<Scalar>) -> Result<()>
    { Tensor::clamp_(a, b, c) }
fn tensor_where_cond<'a>(a: &Tensor, b: impl Into<Input<'a>>, c: impl Into<Input<'a>>) ->
    Result<Tensor>
    { Tensor::where_cond(a, b, c) }
fn tensor_masked_fill(a: &Tensor, b: &Tensor, c: impl Into<Scalar>) -> Result<Tensor>
    { Tensor::masked_fill(a, b, c) }
fn tensor_masked_fill_(a: &Tensor, b: &Tensor, c: impl Into<Scalar>) -> Result<()>
    { Tensor::masked_fill_(a, b, c) }
const _: fn(&Tensor, Activation) -> Result<Tensor> = Tensor::activate;
const _: fn(&Tensor, &Tensor, Activation) -> Result<Tensor> = Tensor::activation_backward;
const _: fn(&Tensor, &Tensor, params::NllLoss) -> Result<Tensor> = Tensor::nll_loss;
const _: fn(&Tensor, &Tensor, params::NllLossBackward) -> Result<Tensor> =
    Tensor::nll_loss_backward;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, params::CrossEntropy) -> Result<(Tensor, Tensor)> =
    Tensor::cross_entropy;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, params::Mse) -> Result<(Tensor, Tensor)> =
    Tensor::mse;
const _: fn(&Tensor, Option<&Tensor>, Option<&Tensor>, f64) -> Result<(Tensor, Tensor, Tensor)> =
    Tensor::layer_norm;
const _: fn(&Tensor, &Tensor, [&Tensor; 2], Option<&Tensor>, [Out<'_>; 3]) ->
    Result<[Option<Tensor>; 3]> =
    Tensor::layer_norm_backward;
const _: fn(&Tensor, Option<&Tensor>, Option<&Tensor>, Option<[&Tensor; 2]>, params::BatchNorm) ->
    Result<(Tensor, Tensor, Tensor)> =
    Tensor::batch_norm;
const _: fn(&Tensor, &Tensor, [&Tensor; 2], Option<&Tensor>, bool, [Out<'_>; 3]) ->
    Result<[Option<Tensor>; 3]> =
    Tensor::batch_norm_backward;
const _: fn(&Tensor, &Tensor, &Tensor, params::Sgd) -> Result<()> = Tensor::sgd_update;
const _: fn(&Tensor, &Tensor, &Tensor, &Tensor, params::Adam) -> Result<()> = Tensor::adam_update;
const _: fn(&Tensor, params::Pool2d) -> Result<Tensor> = Tensor::max_pool2d;
const _: fn(&Tensor, &Tensor, params::Pool2d) -> Result<Tensor> = Tensor::max_pool2d_backward;
const _: fn(&Tensor, params::Pool2d) -> Result<Tensor> = Tensor::avg_pool2d;
const _: fn(&Tensor, &Tensor, params::Pool2d) -> Result<Tensor> = Tensor::avg_pool2d_backward;
const _: fn(&Tensor, params::Upsample2d) -> Result<Tensor> = Tensor::upsample2d;
const _: fn(&Tensor, &Tensor, params::Upsample2d) -> Result<Tensor> = Tensor::upsample2d_backward;
const _: fn(&Tensor, &Tensor) -> Result<Tensor> = Tensor::matmul;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, Activation) -> Result<Tensor> = Tensor::linear;
const _: fn(&Tensor, &Tensor, Option<&Tensor>, &Tensor, Activation) -> Result<Tensor> =
    Tensor::linear_residual;
const _: fn(&Tensor, Option<&Tensor>, Option<&Tensor>, [Out<'_>; 3]) ->
    Result<[Option<Tensor>; 3]> =
    Tensor::linear_backward;
fn tensor_sum(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::sum(a, b) }
fn tensor_sum_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::sum_keepdim(a, b) }
fn tensor_sum_abs(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::sum_abs(a, b) }
fn tensor_sum_abs_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor>
    { Tensor::sum_abs_keepdim(a, b) }
fn tensor_mean(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::mean(a, b) }
fn tensor_mean_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::mean_keepdim(a, b) }
fn tensor_max(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::max(a, b) }
fn tensor_max_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::max_keepdim(a, b) }
fn tensor_min(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::min(a, b) }
fn tensor_min_keepdim(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::min_keepdim(a, b) }
fn tensor_var(a: &Tensor, b: impl Ints, c: usize) -> Result<Tensor> { Tensor::var(a, b, c) }
fn tensor_var_keepdim(a: &Tensor, b: impl Ints, c: usize) -> Result<Tensor>
    { Tensor::var_keepdim(a, b, c) }
fn tensor_argmax(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::argmax(a, b) }
fn tensor_argmax_keepdim(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::argmax_keepdim(a, b) }
fn tensor_argmin(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::argmin(a, b) }
fn tensor_argmin_keepdim(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::argmin_keepdim(a, b) }
fn tensor_softmax(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::softmax(a, b) }
fn tensor_log_softmax(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::log_softmax(a, b) }
fn tensor_softmax_backward(a: &Tensor, b: &Tensor, c: impl Int) -> Result<Tensor>
    { Tensor::softmax_backward(a, b, c) }
fn tensor_log_softmax_backward(a: &Tensor, b: &Tensor, c: impl Int) -> Result<Tensor>
    { Tensor::log_softmax_backward(a, b, c) }
const _: fn(&Tensor, &Tensor) -> Result<Tensor> = Tensor::gather_rows;
const _: fn(&Tensor, &Tensor, &Tensor) -> Result<()> = Tensor::scatter_add_rows;
fn tensor_view(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::view(a, b) }
fn tensor_reshape(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::reshape(a, b) }
fn tensor_permute(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::permute(a, b) }
fn tensor_swap_axes(a: &Tensor, b: impl Int, c: impl Int) -> Result<Tensor>
    { Tensor::swap_axes(a, b, c) }
const _: fn(&Tensor) -> Result<Tensor> = Tensor::transpose;
fn tensor_expand(a: &Tensor, b: impl Ints) -> Result<Tensor> { Tensor::expand(a, b) }
fn tensor_slice<I: Int>(a: &Tensor, b: impl Int, c: impl RangeBounds<I>) -> Result<Tensor>
    { Tensor::slice::<I>(a, b, c) }
fn tensor_slice_step<I: Int>(a: &Tensor, b: impl Int, c: impl RangeBounds<I>, d: usize) ->
    Result<Tensor>
    { Tensor::slice_step::<I>(a, b, c, d) }
fn tensor_select(a: &Tensor, b: impl Int, c: impl Int) -> Result<Tensor> { Tensor::select(a, b, c) }
fn tensor_unsqueeze(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::unsqueeze(a, b) }
fn tensor_squeeze(a: &Tensor, b: impl Int) -> Result<Tensor> { Tensor::squeeze(a, b) }
const _: fn(&Tensor, &[usize], &[usize], usize) -> Result<Tensor> = Tensor::as_strided;
fn tensor_to_ndarray<T: Element>(a: &Tensor) -> Result<ArrayD<T>> { Tensor::to_ndarray::<T>(a) }
const _: fn(&Tensor) -> Option<*mut u8> = Tensor::host_address;
fn tensor_to_vec<T: Element>(a: &Tensor) -> Result<Vec<T>> { Tensor::to_vec::<T>(a) }
fn tensor_item<T: Element>(a: &Tensor) -> Result<T> { Tensor::item::<T>(a) }
fn tensor_read<T: Element>(a: &Tensor, b: &mut [T]) -> Result<()> { Tensor::read::<T>(a, b) }
const _: fn(&Tensor, &mut [u8]) -> Result<()> = Tensor::read_bytes;
fn tensor_write<T: Element>(a: &Tensor, b: &[T]) -> Result<()> { Tensor::write::<T>(a, b) }
const _: fn(&Tensor, &[u8]) -> Result<()> = Tensor::write_bytes;
const _: fn(&Tensor, &Backend) -> Result<Tensor> = Tensor::to_backend;
const _: fn(&Tensor) -> &Backend = Tensor::backend;
const _: fn(&Tensor) -> DType = Tensor::dtype;
const _: fn(&Tensor) -> &[usize] = Tensor::shape;
fn tensor_dims<const N: usize>(a: &Tensor) -> Result<[usize; N]> { Tensor::dims::<N>(a) }
const _: fn(&Tensor) -> &[usize] = Tensor::strides;
const _: fn(&Tensor) -> usize = Tensor::offset;
const _: fn(&Tensor) -> usize = Tensor::rank;
const _: fn(&Tensor) -> usize = Tensor::len;
const _: fn(&Tensor) -> bool = Tensor::is_empty;
const _: fn(&Tensor) -> bool = Tensor::is_contiguous;
const _: fn(&Tensor) -> bool = Tensor::is_writable;
const _: fn(&Tensor, &Tensor) -> bool = Tensor::shares_storage;
const _: fn(&Tensor) -> bool = Tensor::is_unique;
const _: fn(&Tensor) -> u64 = Tensor::write_count;
implement!(Tensor =>
    Add<&'static Tensor, Output = Result<Tensor>> + Add<Output = Result<Tensor>> + Clone + Debug
    + Display + Div<&'static Tensor, Output = Result<Tensor>> + Div<Output = Result<Tensor>>
    + Mul<&'static Tensor, Output = Result<Tensor>> + Mul<Output = Result<Tensor>> + Neg<Output
    = Result<Tensor>> + Send + Sub<&'static Tensor, Output = Result<Tensor>> + Sub<Output
    = Result<Tensor>> + Sync);
implement!(Input<'static>, Out<'static> => From<&'static Tensor>);
implement!(&'static Tensor =>
    Add<&'static Tensor, Output = Result<Tensor>> + Add<Tensor, Output = Result<Tensor>>
    + Div<&'static Tensor, Output = Result<Tensor>> + Div<Tensor, Output = Result<Tensor>>
    + Mul<&'static Tensor, Output = Result<Tensor>> + Mul<Tensor, Output = Result<Tensor>>
    + Neg<Output = Result<Tensor>> + Sub<&'static Tensor, Output = Result<Tensor>> + Sub<Tensor,
    Output = Result<Tensor>>);
implement!(f64, i64 =>
    Add<&'static Tensor, Output = Result<Tensor>> + Add<Tensor, Output = Result<Tensor>>
    + Div<&'static Tensor, Output = Result<Tensor>> + Div<Tensor, Output = Result<Tensor>>
    + Mul<&'static Tensor, Output = Result<Tensor>> + Mul<Tensor, Output = Result<Tensor>>
    + Sub<&'static Tensor, Output = Result<Tensor>> + Sub<Tensor, Output = Result<Tensor>>);
