//! A number with no dtype of its own.

use crate::DType;
use half::{bf16, f16};
use std::fmt;

/// A number that takes the dtype of the tensor beside it. Integers are exact to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer.
    Int(i64),
    /// An integer above `i64::MAX`.
    UInt(u64),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The nearest f64.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::UInt(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an integer, unless it has a fraction or is not finite.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::UInt(value) => Some(value.into()),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The value as one element of `dtype`, in the low bytes. Floats round to nearest. For any
    /// other dtype, a fraction or a value out of range gives `None`.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> Option<u64> {
        Some(match dtype {
            DType::F32 => (self.to_f64() as f32).to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
            DType::F16 => f16::from_f64(self.to_f64()).to_bits().into(),
            DType::Bf16 => bf16::from_f64(self.to_f64()).to_bits().into(),
            _ => {
                let (least, most) = dtype.integer_range()?;
                let value = self.to_integer().filter(|v| (least..=most).contains(v))?;
                value as u64 & (u64::MAX >> (64 - 8 * dtype.size()))
            }
        })
    }

    /// The value of the element of `dtype` that is in the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let spare = 64 - 8 * dtype.size();
        match dtype {
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits).into(),
            DType::F16 => f16::from_bits(bits as u16).into(),
            DType::Bf16 => bf16::from_bits(bits as u16).into(),
            DType::Bool => (bits as u8 != 0).into(),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                Self::Int((bits << spare) as i64 >> spare)
            }
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => (bits << spare >> spare).into(),
        }
    }
}

macro_rules! scalar_from {
    ($variant:ident: $($rust:ty),*) => {$(
        impl From<$rust> for Scalar {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
scalar_from!(Int: bool, i8, i16, i32, i64, u8, u16, u32);
scalar_from!(Float: f16, bf16, f32, f64);

impl From<u64> for Scalar {
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Self::UInt(value), Self::Int)
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::UInt(value) => value.fmt(f),
            Self::Float(value) => fmt::Debug::fmt(value, f),
        }
    }
}
