//! Literals, and the constants that have names.

use nn_plugin_api::DType;
use std::f64::consts;

/// A number with its C type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Literal {
    Bool(bool),
    Int(i32),
    Long(i64),
    UnsignedInt(u32),
    UnsignedLong(u64),
    Float(f32),
    Double(f64),
    /// A decimal with no suffix, in both of the widths that it can have.
    Real(f32, f64),
}

impl Literal {
    /// Its dtype and bits in a program whose decimals are `real`.
    pub(super) fn element(self, real: DType) -> (DType, u64) {
        match self {
            Self::Bool(value) => (DType::Bool, value.into()),
            Self::Int(value) => (DType::I32, value.cast_unsigned().into()),
            Self::Long(value) => (DType::I64, value.cast_unsigned()),
            Self::UnsignedInt(value) => (DType::U32, value.into()),
            Self::UnsignedLong(value) => (DType::U64, value),
            Self::Real(_, value) if real == DType::F64 => (DType::F64, value.to_bits()),
            Self::Double(value) => (DType::F64, value.to_bits()),
            Self::Float(value) | Self::Real(value, _) => (DType::F32, value.to_bits().into()),
        }
    }

    /// The constant that C or OpenCL C knows by this name.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "true" => Self::Bool(true),
            "false" => Self::Bool(false),
            "INFINITY" => Self::Float(f32::INFINITY),
            "NAN" => Self::Float(f32::NAN),
            "FLT_MAX" => Self::Float(f32::MAX),
            "FLT_MIN" => Self::Float(f32::MIN_POSITIVE),
            "FLT_EPSILON" => Self::Float(f32::EPSILON),
            "DBL_MAX" => Self::Double(f64::MAX),
            "DBL_MIN" => Self::Double(f64::MIN_POSITIVE),
            "DBL_EPSILON" => Self::Double(f64::EPSILON),
            "HALF_MAX" => Self::Float(nn_plugin_api::f16::MAX.into()),
            "HALF_MIN" => Self::Float(nn_plugin_api::f16::MIN_POSITIVE.into()),
            "CHAR_MAX" | "SCHAR_MAX" => Self::Int(i8::MAX.into()),
            "CHAR_MIN" | "SCHAR_MIN" => Self::Int(i8::MIN.into()),
            "UCHAR_MAX" => Self::Int(u8::MAX.into()),
            "SHRT_MAX" => Self::Int(i16::MAX.into()),
            "SHRT_MIN" => Self::Int(i16::MIN.into()),
            "USHRT_MAX" => Self::Int(u16::MAX.into()),
            "INT_MAX" => Self::Int(i32::MAX),
            "INT_MIN" => Self::Int(i32::MIN),
            "UINT_MAX" => Self::UnsignedInt(u32::MAX),
            "LONG_MAX" | "LLONG_MAX" => Self::Long(i64::MAX),
            "LONG_MIN" | "LLONG_MIN" => Self::Long(i64::MIN),
            "ULONG_MAX" | "ULLONG_MAX" => Self::UnsignedLong(u64::MAX),
            _ => match name.strip_suffix("_F") {
                Some(name) => Self::Float(mathematical(name)? as f32),
                None => mathematical(name).map(|value| Self::Real(value as f32, value))?,
            },
        })
    }
}

fn mathematical(name: &str) -> Option<f64> {
    Some(match name {
        "M_E" => consts::E,
        "M_LOG2E" => consts::LOG2_E,
        "M_LOG10E" => consts::LOG10_E,
        "M_LN2" => consts::LN_2,
        "M_LN10" => consts::LN_10,
        "M_PI" => consts::PI,
        "M_PI_2" => consts::FRAC_PI_2,
        "M_PI_4" => consts::FRAC_PI_4,
        "M_1_PI" => consts::FRAC_1_PI,
        "M_2_PI" => consts::FRAC_2_PI,
        "M_2_SQRTPI" => consts::FRAC_2_SQRT_PI,
        "M_SQRT2" => consts::SQRT_2,
        "M_SQRT1_2" => consts::FRAC_1_SQRT_2,
        _ => return None,
    })
}
