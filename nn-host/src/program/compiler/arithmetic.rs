//! C's conversions, and the operators and functions in terms of instructions.

use super::builder::{Builder, Value};
use super::diagnostic::quote;
use super::library;
use nn_plugin_api::program::Code;
use nn_plugin_api::{DType, Op};

type Typed<T = Value> = Result<T, String>;

/// The functions other than the unary operations and the library's, each with the number of its arguments.
const FUNCTIONS: &[(&str, usize)] = &[
    ("fabs", 1),
    ("rint", 1),
    ("trunc", 1),
    ("fmod", 2),
    ("pow", 2),
    ("min", 2),
    ("max", 2),
    ("fmin", 2),
    ("fmax", 2),
    ("fma", 3),
    ("clamp", 3),
];

/// The type that C's usual arithmetic conversions give these values.
fn common(values: &[Value]) -> Typed<DType> {
    use DType::{F32, F64, I32, I64, U32, U64};
    let has = |dtype: &DType| values.iter().any(|value| value.dtype == *dtype);
    match [F64, F32, U64, I64, U32].into_iter().find(has).unwrap_or(I32) {
        U32 => Err("there is no arithmetic in u32: cast it to long".into()),
        U64 => {
            Err("there is no arithmetic in u64: cast it to long, which is exact below 2^63, or \
                    to double, which is exact up to 2^53"
                .into())
        }
        dtype => Ok(dtype),
    }
}

fn integers_only(symbol: &str, values: &[Value]) -> Typed<()> {
    let remedy = match symbol {
        "%" => "use fmod(a, b)",
        _ => "cast it to long only if it is a whole number",
    };
    match values.iter().find(|value| value.dtype.is_float()) {
        Some(float) => Err(format!("`{symbol}` takes integers, not {}: {remedy}", float.dtype)),
        None => Ok(()),
    }
}

impl Builder {
    fn numbers<const N: usize>(&mut self, values: [Value; N]) -> Typed<[Value; N]> {
        let dtype = common(&values)?;
        Ok(values.map(|value| self.cast(value, dtype)))
    }

    pub(super) fn floats<const N: usize>(&mut self, values: [Value; N]) -> [Value; N] {
        let dtype = common(&values).ok().filter(|dtype| dtype.is_float()).unwrap_or(self.real);
        values.map(|value| self.cast(value, dtype))
    }

    pub(super) fn prefix(&mut self, symbol: &str, value: Value) -> Typed {
        if symbol == "!" {
            let (truth, one) = (self.cast(value, DType::Bool), self.constant(DType::Bool, 1.0));
            return self.infix("^", truth, one);
        }
        let [value] = self.numbers([value])?;
        match symbol {
            "-" => Ok(self.unary(Op::Neg, value)),
            "~" => {
                integers_only(symbol, &[value])?;
                let ones = self.constant(value.dtype, -1.0);
                self.infix("^", value, ones)
            }
            _ => Ok(value),
        }
    }

    pub(super) fn infix(&mut self, symbol: &str, a: Value, b: Value) -> Typed {
        let op = match symbol {
            "+" => Op::Add,
            "-" => Op::Sub,
            "*" => Op::Mul,
            "/" => Op::Div,
            "==" => Op::Eq,
            "!=" => Op::Ne,
            "<" => Op::Lt,
            "<=" => Op::Le,
            ">" => Op::Gt,
            ">=" => Op::Ge,
            _ => return self.integer_infix(symbol, a, b),
        };
        let [a, b] = self.numbers([a, b])?;
        Ok(self.binary(op, a, b))
    }

    fn integer_infix(&mut self, symbol: &str, a: Value, b: Value) -> Typed {
        integers_only(symbol, &[a, b])?;
        let code = match symbol {
            "%" => Code::Rem,
            "&" => Code::And,
            "|" => Code::Or,
            "^" => Code::Xor,
            "<<" => Code::Shl,
            _ => Code::Shr,
        };
        let dtype = match code {
            Code::Shl | Code::Shr => common(&[a])?,
            Code::And | Code::Or | Code::Xor if [a.dtype, b.dtype] == [DType::Bool; 2] => a.dtype,
            _ => common(&[a, b])?,
        };
        let args = [a, b].map(|value| self.cast(value, dtype));
        Ok(self.emit(code, dtype, &args, 0))
    }

    /// `condition ? a : b`.
    pub(super) fn choose(&mut self, condition: Value, a: Value, b: Value) -> Typed {
        let [a, b] = if a.dtype == b.dtype { [a, b] } else { self.numbers([a, b])? };
        Ok(self.select(condition, a, b))
    }

    pub(super) fn call(&mut self, name: &str, arguments: &[Value]) -> Typed {
        let unary = Op::UNARY.iter().copied().find(|op| op.name() == name);
        Ok(match (name, arguments, unary) {
            ("round", &[x], _) if x.dtype.is_float() => self.round_half_away(x),
            ("rint", &[x], _) => self.function(Op::Round, x)?,
            ("trunc", &[x], _) => {
                let zero = self.constant(x.dtype, 0.0);
                let is_negative = self.infix("<", x, zero)?;
                let up = self.function(Op::Ceil, x)?;
                let down = self.function(Op::Floor, x)?;
                self.select(is_negative, up, down)
            }
            ("fmod", &[a, b], _) if !a.dtype.is_float() && !b.dtype.is_float() => {
                self.infix("%", a, b)?
            }
            ("fmod", &[a, b], _) => {
                let args = self.floats([a, b]);
                self.emit(Code::Fmod, args[0].dtype, &args, 0)
            }
            ("fabs", &[x], _) => {
                let [x] = self.floats([x]);
                self.unary(Op::Abs, x)
            }
            (_, &[x], Some(op)) => self.function(op, x)?,
            ("pow", &[a, b], _) => self.pow(a, b),
            ("min", &[a, b], _) => self.extreme(Op::Minimum, a, b)?,
            ("max", &[a, b], _) => self.extreme(Op::Maximum, a, b)?,
            ("fmin", &[a, b], _) => self.extreme_of_numbers(Op::Minimum, a, b),
            ("fmax", &[a, b], _) => self.extreme_of_numbers(Op::Maximum, a, b),
            ("fma", &[a, b, c], _) => {
                let args = self.floats([a, b, c]);
                self.emit(Code::Fma, args[0].dtype, &args, 0)
            }
            ("clamp", &[x, least, most], _) => {
                let raised = self.extreme(Op::Maximum, x, least)?;
                self.extreme(Op::Minimum, raised, most)?
            }
            _ => return Err(bad_call(name, arguments.len())),
        })
    }

    /// A unary operation. Integers stay integers where it is defined for them.
    fn function(&mut self, op: Op, x: Value) -> Typed {
        let integers_too = op.def().dtypes.contains(DType::I32);
        let [x] = if integers_too { self.numbers([x])? } else { self.floats([x]) };
        Ok(match op {
            Op::Floor | Op::Ceil | Op::Round if !x.dtype.is_float() => x,
            Op::Isnan if !x.dtype.is_float() => self.constant(DType::Bool, 0.0),
            _ => self.unary(op, x),
        })
    }

    /// C's `round`, which differs from rounding to even only at the halves.
    fn round_half_away(&mut self, x: Value) -> Value {
        let (even, half) = (self.unary(Op::Round, x), self.constant(x.dtype, 0.5));
        let error = self.binary(Op::Sub, x, even);
        let distance = self.unary(Op::Abs, error);
        let is_tie = self.binary(Op::Eq, distance, half);
        let sign = self.unary(Op::Sign, x);
        let step = self.binary(Op::Mul, sign, half);
        let away = self.binary(Op::Add, x, step);
        self.select(is_tie, away, even)
    }

    fn pow(&mut self, base: Value, exponent: Value) -> Value {
        let [a, b] = self.floats([base, exponent]);
        let power = self.binary(Op::Pow, a, b);
        if base.dtype.is_float() || exponent.dtype.is_float() {
            return power;
        }
        // A whole power of an integer that came out a little low would truncate to one less.
        let (zero, whole) = (self.constant(b.dtype, 0.0), self.unary(Op::Round, power));
        let is_fraction = self.binary(Op::Lt, b, zero);
        self.select(is_fraction, power, whole)
    }

    fn extreme(&mut self, op: Op, a: Value, b: Value) -> Typed {
        let [a, b] = self.numbers([a, b])?;
        Ok(self.binary(op, a, b))
    }

    /// C's `fmin` and `fmax`, which pass over NaN.
    fn extreme_of_numbers(&mut self, op: Op, a: Value, b: Value) -> Value {
        let [a, b] = self.floats([a, b]);
        let (a_is_nan, b_is_nan) = (self.unary(Op::Isnan, a), self.unary(Op::Isnan, b));
        let extreme = self.binary(op, a, b);
        let unless_b = self.select(b_is_nan, a, extreme);
        self.select(a_is_nan, b, unless_b)
    }
}

fn bad_call(name: &str, count: usize) -> String {
    let all = || {
        let unary = Op::UNARY.iter().map(|op| (op.name(), 1));
        let library = library::FUNCTIONS.iter().map(|function| (function.name, function.arity));
        unary.chain(library).chain(FUNCTIONS.iter().copied())
    };
    match all().find(|&(known, _)| known == name) {
        Some((_, 1)) => format!("`{name}` takes 1 argument, not {count}"),
        Some((_, wanted)) => format!("`{name}` takes {wanted} arguments, not {count}"),
        None => {
            let mut names: Vec<_> = all().map(|(name, _)| name).collect();
            names.sort_unstable();
            names.dedup();
            format!("there is no function {}, only {}", quote(name), names.join(", "))
        }
    }
}
