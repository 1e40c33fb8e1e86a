//! Element types.

use crate::choices::choices;
use half::{bf16, f16};

choices! {
    /// The type of a tensor's elements.
    DType {
        /// IEEE single precision.
        F32 = 1 "f32",
        /// IEEE double precision.
        F64 = 2 "f64",
        /// IEEE half precision.
        F16 = 3 "f16",
        /// The upper 16 bits of an f32.
        Bf16 = 4 "bf16",
        /// Signed, 8 bits.
        I8 = 5 "i8",
        /// Signed, 16 bits.
        I16 = 6 "i16",
        /// Signed, 32 bits.
        I32 = 7 "i32",
        /// Signed, 64 bits.
        I64 = 8 "i64",
        /// Unsigned, 8 bits.
        U8 = 9 "u8",
        /// Unsigned, 16 bits.
        U16 = 10 "u16",
        /// Unsigned, 32 bits.
        U32 = 11 "u32",
        /// Unsigned, 64 bits.
        U64 = 12 "u64",
        /// One byte, 0 or 1.
        Bool = 13 "bool",
    }
}

impl DType {
    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether it is f16, bf16, f32 or f64.
    #[inline]
    pub const fn is_float(self) -> bool {
        DTypes::FLOATS.contains(self)
    }

    /// Whether it is f16 or bf16.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// The dtype that it computes in: f32 for f16 and bf16, and otherwise itself.
    #[inline]
    pub const fn widened(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The least and the greatest value of an integer dtype or of bool.
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self {
            Self::Bool => Some((0, 1)),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1))
            }
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }
}

/// A set of dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DTypes(u64);

impl DTypes {
    /// f16, bf16, f32 and f64.
    pub const FLOATS: Self = Self::of(&[DType::F32, DType::F64, DType::F16, DType::Bf16]);
    /// The dtypes with arithmetic: the floats, i32, i64 and u8.
    pub const NUMBERS: Self = Self::FLOATS.and(&[DType::I32, DType::I64, DType::U8]);
    /// The dtypes with an order: the numbers and bool.
    pub const ORDERED: Self = Self::NUMBERS.and(&[DType::Bool]);
    /// Every dtype.
    pub const ANY: Self = Self::of(DType::ALL);

    /// The set of these dtypes.
    pub const fn of(dtypes: &[DType]) -> Self {
        Self(0).and(dtypes)
    }

    /// This set with more dtypes.
    pub const fn and(mut self, mut dtypes: &[DType]) -> Self {
        while let [first, rest @ ..] = dtypes {
            self.0 |= 1 << first.code();
            dtypes = rest;
        }
        self
    }

    /// Whether the set holds a dtype.
    #[inline]
    pub const fn contains(self, dtype: DType) -> bool {
        self.0 & (1 << dtype.code()) != 0
    }

    /// The dtypes in the set.
    pub fn iter(self) -> impl Iterator<Item = DType> {
        DType::ALL.iter().copied().filter(move |&d| self.contains(d))
    }
}

impl From<DType> for DTypes {
    fn from(dtype: DType) -> Self {
        Self::of(&[dtype])
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is the element of a dtype.
pub trait Element:
    sealed::Sealed
    + bytemuck::NoUninit
    + Default
    + PartialOrd
    + Into<crate::Scalar>
    + std::fmt::Debug
    + std::fmt::Display
    + Send
    + Sync
{
    /// Its dtype.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f32: F32, f64: F64, f16: F16, bf16: Bf16, i8: I8, i16: I16, i32: I32, i64: I64);
elements!(u8: U8, u16: U16, u32: U32, u64: U64, bool: Bool);
