//! Computes the instructions on constants that have exactly one right answer.

use nn_plugin_api::program::{Code, Instruction};
use nn_plugin_api::{DType, Op, Scalar};
use std::cmp::Ordering;

/// The bits of an instruction's value for these arguments, unless a backend should compute it.
pub(super) fn fold(instruction: &Instruction, args: &[Scalar]) -> Option<u64> {
    let (code, op, dtype) = (instruction.code, instruction.op(), instruction.dtype);
    let result = match (code, args) {
        (Code::Cast, &[value]) => value,
        (Code::Unary, &[Scalar::Float(x)]) => float_unary(op?, x)?,
        (Code::Unary, &[Scalar::Int(x)]) => integer_unary(op?, x)?.into(),
        (Code::Binary, &[Scalar::Float(a), Scalar::Float(b)]) => {
            compare(op?, a.partial_cmp(&b)).or_else(|| float_binary(op?, a, b))?
        }
        (Code::Binary, &[Scalar::Int(a), Scalar::Int(b)]) => {
            compare(op?, Some(a.cmp(&b))).or_else(|| integer_binary(op?, a, b))?
        }
        (_, &[Scalar::Int(a), Scalar::Int(b)]) => bitwise(code, a, b, 8 * dtype.size())?.into(),
        _ => return None,
    };
    convert(result, dtype)
}

/// The operation cast. It also rounds what was computed here in f64 or i64: for `+ - * /` and
/// `sqrt`, rounding twice through f64 gives the nearest f32.
fn convert(value: Scalar, dtype: DType) -> Option<u64> {
    let whole = match (value, dtype.integer_range()) {
        _ if dtype == DType::Bool => return Some((value.to_f64() != 0.0).into()),
        (Scalar::Float(value), Some((least, most))) => (value as i128).clamp(least, most),
        (Scalar::Float(_), None) => return value.to_bits(dtype),
        _ => value.to_integer()?,
    };
    Some(match dtype {
        DType::F32 => (whole as f32).to_bits().into(),
        DType::F64 => (whole as f64).to_bits(),
        _ => whole as u64 & (u64::MAX >> (64 - 8 * dtype.size())),
    })
}

fn float_unary(op: Op, x: f64) -> Option<Scalar> {
    Some(match op {
        Op::Neg => (-x).into(),
        Op::Abs => x.abs().into(),
        Op::Sign => (i8::from(x > 0.0) - i8::from(x < 0.0)).into(),
        Op::Sqrt => x.sqrt().into(),
        Op::Floor => x.floor().into(),
        Op::Ceil => x.ceil().into(),
        Op::Round => x.round_ties_even().into(),
        Op::Isnan => x.is_nan().into(),
        _ => return None,
    })
}

fn integer_unary(op: Op, x: i64) -> Option<i64> {
    Some(match op {
        Op::Neg => x.wrapping_neg(),
        Op::Abs => x.wrapping_abs(),
        Op::Sign => x.signum(),
        Op::Relu => x.max(0),
        Op::Relu6 => x.clamp(0, 6),
        _ => return None,
    })
}

fn compare(op: Op, order: Option<Ordering>) -> Option<Scalar> {
    let holds = match op {
        Op::Eq => order.is_some_and(Ordering::is_eq),
        Op::Ne => order.is_none_or(Ordering::is_ne),
        Op::Lt => order.is_some_and(Ordering::is_lt),
        Op::Le => order.is_some_and(Ordering::is_le),
        Op::Gt => order.is_some_and(Ordering::is_gt),
        Op::Ge => order.is_some_and(Ordering::is_ge),
        _ => return None,
    };
    Some(holds.into())
}

fn float_binary(op: Op, a: f64, b: f64) -> Option<Scalar> {
    Some(Scalar::Float(match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        Op::Minimum | Op::Maximum if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Minimum => a.min(b),
        Op::Maximum => a.max(b),
        _ => return None,
    }))
}

fn integer_binary(op: Op, a: i64, b: i64) -> Option<Scalar> {
    Some(Scalar::Int(match op {
        Op::Add => a.wrapping_add(b),
        Op::Sub => a.wrapping_sub(b),
        Op::Mul => a.wrapping_mul(b),
        Op::Div if b == 0 => 0,
        Op::Div => a.wrapping_div(b),
        Op::Minimum => a.min(b),
        Op::Maximum => a.max(b),
        _ => return None,
    }))
}

fn bitwise(code: Code, a: i64, b: i64, width: usize) -> Option<i64> {
    Some(match code {
        Code::Rem => a.checked_rem(b).unwrap_or(0),
        Code::And => a & b,
        Code::Or => a | b,
        Code::Xor => a ^ b,
        Code::Shl => a << (b as usize % width),
        Code::Shr => a >> (b as usize % width),
        _ => return None,
    })
}
