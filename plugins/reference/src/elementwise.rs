//! Functions of one, two or three elements. Programs and fused activations use the same ones.

use crate::arrays::{numbers, store};
use crate::number::Number::{self, Float, Int};
use crate::unknown;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Activation, DType, Op, operands, params};
use std::f64::consts::{FRAC_1_SQRT_2, PI};

const GELU_CUBIC: f64 = 0.044715;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The standard normal distribution function, `(1 + erf(x / sqrt(2))) / 2`.
fn normal_cdf(x: f64) -> f64 {
    libm::erfc(-x * FRAC_1_SQRT_2) / 2.0
}

/// Its approximation `(1 + tanh(u)) / 2`, which is `sigmoid(2 * u)`.
fn tanh_cdf(x: f64) -> f64 {
    sigmoid(2.0 * (2.0 / PI).sqrt() * (x + GELU_CUBIC * x * x * x))
}

fn float_unary(op: Op, x: f64) -> Result<f64> {
    Ok(match op {
        Op::Copy => x,
        Op::Neg => -x,
        Op::Abs => x.abs(),
        Op::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Op::Sqrt => x.sqrt(),
        Op::Rsqrt => 1.0 / x.sqrt(),
        Op::Exp => x.exp(),
        Op::Log => x.ln(),
        Op::Log1p => x.ln_1p(),
        Op::Sin => x.sin(),
        Op::Cos => x.cos(),
        Op::Atan => x.atan(),
        Op::Tanh => x.tanh(),
        Op::Sigmoid => sigmoid(x),
        Op::Erf => libm::erf(x),
        Op::Floor => x.floor(),
        Op::Ceil => x.ceil(),
        Op::Round => x.round_ties_even(),
        Op::Relu => x.clamp(0.0, f64::INFINITY),
        Op::Relu6 => x.clamp(0.0, 6.0),
        Op::Silu => x * sigmoid(x),
        Op::Gelu => x * normal_cdf(x),
        Op::GeluTanh => x * tanh_cdf(x),
        Op::Hardswish => x * ((x + 3.0).clamp(0.0, 6.0) / 6.0),
        Op::Hardsigmoid => (x + 3.0).clamp(0.0, 6.0) / 6.0,
        other => return Err(unknown(other)),
    })
}

pub fn apply_unary(op: Op, x: Number) -> Result<Number> {
    Ok(match (op, x) {
        (Op::Isnan, _) => x.is_nan().into(),
        (_, Float(x)) => Float(float_unary(op, x)?),
        (Op::Neg, Int(x)) => Int(-x),
        (Op::Abs, Int(x)) => Int(x.abs()),
        (Op::Sign, Int(x)) => Int(x.signum()),
        (Op::Floor | Op::Ceil | Op::Round, _) => x,
        (Op::Relu, Int(x)) => Int(x.max(0)),
        (Op::Relu6, Int(x)) => Int(x.clamp(0, 6)),
        _ => return Err(unknown(format_args!("{op} of an integer"))),
    })
}

/// Integer results are right modulo 2^128, and so in whichever dtype they are stored.
pub fn apply_binary(op: Op, a: Number, b: Number) -> Result<Number> {
    Ok(match (op, a, b) {
        (Op::Eq, ..) => (a == b).into(),
        (Op::Ne, ..) => (a != b).into(),
        (Op::Lt, ..) => (a < b).into(),
        (Op::Le, ..) => (a <= b).into(),
        (Op::Gt, ..) => (a > b).into(),
        (Op::Ge, ..) => (a >= b).into(),
        (Op::Minimum, ..) if a.is_nan() || a <= b => a,
        (Op::Maximum, ..) if a.is_nan() || a >= b => a,
        (Op::Minimum | Op::Maximum, ..) => b,
        (Op::Add, Float(a), Float(b)) => Float(a + b),
        (Op::Sub, Float(a), Float(b)) => Float(a - b),
        (Op::Mul, Float(a), Float(b)) => Float(a * b),
        (Op::Div, Float(a), Float(b)) => Float(a / b),
        (Op::Pow, Float(a), Float(b)) => Float(a.powf(b)),
        (Op::Add, Int(a), Int(b)) => Int(a.wrapping_add(b)),
        (Op::Sub, Int(a), Int(b)) => Int(a.wrapping_sub(b)),
        (Op::Mul, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
        (Op::Div, Int(a), Int(b)) => Int(a.checked_div(b).unwrap_or(0)),
        (Op::Pow, Int(a), Int(b)) => Int(integer_pow(a, b)),
        _ => return Err(unknown(format_args!("{op} of {a:?} and {b:?}"))),
    })
}

fn integer_pow(base: i128, exponent: i128) -> i128 {
    if exponent == 0 {
        1
    } else if exponent < 0 && base.abs() != 1 {
        0
    } else {
        let root = integer_pow(base, exponent / 2);
        root.wrapping_mul(root).wrapping_mul(if exponent % 2 == 0 { 1 } else { base })
    }
}

/// A parameter as the kind of number that tensors of `dtype` hold.
pub fn beside(dtype: DType, parameter: impl Into<Number>) -> Number {
    let parameter = parameter.into();
    if dtype.is_float() { Float(parameter.float()) } else { Int(parameter.int()) }
}

/// The activation of each element.
pub fn activate(kind: Activation, values: impl IntoIterator<Item = f64>) -> Result<Vec<f64>> {
    values.into_iter().map(|x| float_unary(kind.op(), x)).collect()
}

/// Stores `f` of each element of the first `N` inputs.
fn each<const N: usize>(call: &Call, f: impl Fn([Number; N]) -> Result<Number>) -> Result<()> {
    // Every elementwise operation has this one output.
    use operands::add::out;
    let inputs = (0..N).map(|index| numbers(call, index)).collect::<Result<Vec<_>>>()?;
    let results = (0..inputs[0].len()).map(|i| f(std::array::from_fn(|index| inputs[index][i])));
    store(call, out::Y, results.collect::<Result<Vec<_>>>()?)
}

pub fn unary(call: &Call) -> Result<()> {
    each(call, |[x]| apply_unary(call.op(), x))
}

pub fn binary(call: &Call) -> Result<()> {
    each(call, |[a, b]| apply_binary(call.op(), a, b))
}

pub fn clamp(call: &Call) -> Result<()> {
    let params::Clamp { min, max, .. } = call.params()?;
    let bounds = [(Op::Maximum, min), (Op::Minimum, max)];
    each(call, |[x]| {
        bounds.iter().try_fold(x, |x, &(op, bound)| {
            bound.map_or(Ok(x), |bound| apply_binary(op, x, beside(call.dtype(), bound)))
        })
    })
}

pub fn select(call: &Call) -> Result<()> {
    each(call, |[condition, a, b]| Ok(if condition.is_true() { a } else { b }))
}

pub fn masked_fill(call: &Call) -> Result<()> {
    let value = call.params::<params::MaskedFill>()?.value.into();
    each(call, |[x, mask]| Ok(if mask.is_true() { value } else { x }))
}

pub fn activation_backward(call: &Call) -> Result<()> {
    let kind = call.params::<params::ActivationBackward>()?.kind;
    each(call, |[saved, dy]| {
        let (s, dy) = (saved.float(), dy.float());
        Ok(Float(match kind {
            Activation::Relu if s <= 0.0 => 0.0,
            Activation::Relu6 if s <= 0.0 || s >= 6.0 => 0.0,
            Activation::Identity | Activation::Relu | Activation::Relu6 => dy,
            Activation::Tanh => dy * (1.0 - s * s),
            Activation::Sigmoid => dy * s * (1.0 - s),
            Activation::Silu => dy * sigmoid(s) * (1.0 + s * sigmoid(-s)),
            Activation::Gelu => dy * (normal_cdf(s) + s * (-s * s / 2.0).exp() / (2.0 * PI).sqrt()),
            Activation::GeluTanh => {
                let inner_slope = 2.0 * (2.0 / PI).sqrt() * (1.0 + 3.0 * GELU_CUBIC * s * s);
                dy * tanh_cdf(s) * (1.0 + s * tanh_cdf(-s) * inner_slope)
            }
            Activation::Hardswish if s <= -3.0 => 0.0,
            Activation::Hardswish if s >= 3.0 => dy,
            Activation::Hardswish => dy * (s / 3.0 + 0.5),
            Activation::Hardsigmoid if s.abs() < 3.0 => dy / 6.0,
            Activation::Hardsigmoid => 0.0,
            other => return Err(unknown(other)),
        }))
    })
}
