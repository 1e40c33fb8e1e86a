//! How each dtype is held in a shader, the casts between them, and the functions of each.
//!
//! Halves are `f32`, integers of up to 32 bits are `i32`, and everything of 64 bits is a
//! `vec2<u32>` with the low word first. So no shader needs an optional numeric feature.

use nn_plugin_api::DType::{self, Bf16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use nn_plugin_api::{Op, Scalar};

/// The letter that ends the names of the library's functions for this dtype.
pub fn suffix(dtype: DType) -> char {
    match dtype {
        F32 | F16 | Bf16 => 'f',
        Bool => 'b',
        F64 | I64 | U64 => 'l',
        _ => 'i',
    }
}

pub fn wgsl_type(dtype: DType) -> &'static str {
    match suffix(dtype) {
        'f' => "f32",
        'b' => "bool",
        'l' => "vec2<u32>",
        _ if dtype == U32 => "u32",
        _ => "i32",
    }
}

/// The value whose bits are the low ones of `bits`.
pub fn decode(dtype: DType, bits: &str) -> String {
    match dtype {
        F64 | I64 | U64 | U32 => bits.into(),
        _ => format!("decode_{dtype}({bits})"),
    }
}

/// The bits of a value, with zeros above them.
pub fn encode(dtype: DType, value: &str) -> String {
    match dtype {
        F64 | I64 | U64 | U32 => value.into(),
        F32 | I32 => format!("bitcast<u32>({value})"),
        I8 | U8 => format!("(bitcast<u32>({value}) & 0xffu)"),
        I16 | U16 => format!("(bitcast<u32>({value}) & 0xffffu)"),
        Bool => format!("u32({value})"),
        _ => format!("encode_{dtype}({value})"),
    }
}

/// The value with these bits.
pub fn constant(dtype: DType, bits: u64) -> String {
    let (low, high) = (bits as u32, (bits >> 32) as u32);
    let float = Scalar::from_bits(dtype, bits).to_f64();
    match dtype.size() {
        ..8 if float.is_nan() => "not_a_number()".into(),
        ..8 if float == f64::INFINITY => "infinity()".into(),
        ..8 if float == f64::NEG_INFINITY => "minus_infinity()".into(),
        8 => format!("vec2({low}u, {high}u)"),
        _ => decode(dtype, &format!("{low}u")),
    }
}

/// A value in another dtype. With `exact`, it is also rounded or wrapped as a store would do.
pub fn cast(from: DType, to: DType, value: &str, exact: bool) -> String {
    if from == to {
        return value.into();
    }
    let loose = loose_cast(from.widened(), to, value);
    if exact && to.size() < 4 && to != Bool { decode(to, &encode(to, &loose)) } else { loose }
}

fn loose_cast(from: DType, to: DType, value: &str) -> String {
    let signed = from != U64;
    let half = to.is_half();
    let long = || match from {
        I64 | U64 => value.into(),
        U32 => format!("vec2({value}, 0u)"),
        _ => format!("long_of(i32({value}))"),
    };
    let double = || if from == F64 { value.into() } else { format!("double_of({value})") };
    match (from, to) {
        (F32, F32 | F16 | Bf16) => value.into(),
        (F32, Bool) => format!("((bitcast<u32>({value}) << 1u) != 0u)"),
        (F64, Bool) => format!("any((({value}) << vec2(0u, 1u)) != vec2(0u))"),
        (_, Bool) => format!("any({} != vec2(0u))", long()),
        (F32, F64) => double(),
        (F64, F32 | F16 | Bf16) => format!("float_of_double({value}, {half})"),
        (F32 | F64, I64 | U64) => format!("long_of_double({}, {})", double(), to == I64),
        (F32 | F64, U32) => format!("word_of_long(long_of_double({}, false))", double()),
        (F32 | F64, _) => {
            let whole = match from {
                F32 => format!("int_of_float({value})"),
                _ => format!("int_of_long(long_of_double({value}, true))"),
            };
            match to.integer_range().filter(|_| to != I32) {
                Some((least, most)) => format!("clamp({whole}, {least}i, {most}i)"),
                None => whole,
            }
        }
        (Bool | I8 | U8 | I16 | U16, F32 | F16 | Bf16) | (I32, F32) => format!("f32({value})"),
        (_, F32 | F16 | Bf16) => format!("float_of_long({}, {signed}, {half})", long()),
        (_, F64) => format!("double_of_long({}, {signed})", long()),
        (_, I64 | U64) => long(),
        (_, U32) => format!("({}).x", long()),
        _ => format!("bitcast<i32>(({}).x)", long()),
    }
}

/// The dtype of an accumulator's field for elements of this one.
pub fn field(dtype: DType) -> DType {
    match dtype.widened() {
        wide @ (F32 | F64 | I64 | U64) => wide,
        _ => I32,
    }
}

/// The WGSL that applies a unary or binary operation to arguments of a dtype.
pub fn apply(op: Op, dtype: DType, arguments: &str) -> String {
    match op {
        Op::Floor | Op::Ceil | Op::Round if !dtype.is_float() => arguments.into(),
        _ => format!("{op}_{}({arguments})", suffix(dtype)),
    }
}
