//! One element of any dtype, and the rules for giving it a dtype.

use nn_plugin_api::{DType, Scalar, bf16, f16};

/// An exact integer, with 0 and 1 for bools, or a float. Only like kinds are ever compared.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Int(i128),
    Float(f64),
}

use Number::{Float, Int};

// Conversions of 128 bits are library calls that branch. Inlined, the optimizer also runs them on
// the other variant's padding and discards the result, which Valgrind reports in a user's program.
#[inline(never)]
fn truncate(value: f64) -> i128 {
    value as i128
}

#[inline(never)]
fn nearest_f64(value: i128) -> f64 {
    value as f64
}

#[inline(never)]
fn nearest_f32(value: i128) -> f32 {
    value as f32
}

impl Number {
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        Scalar::from_bits(dtype, bits).into()
    }

    /// The element that a cast to `dtype` gives, in the low bytes.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match (dtype, self) {
            (DType::F64, _) => self.float().to_bits(),
            (DType::F32, _) => self.nearest_f32().to_bits().into(),
            (DType::F16, _) => f16::from_f32(self.odd_f32()).to_bits().into(),
            (DType::Bf16, _) => bf16::from_f32(self.odd_f32()).to_bits().into(),
            (DType::Bool, _) => self.is_true().into(),
            (_, Int(value)) => value as u64,
            (_, Float(value)) => {
                let (least, most) = dtype.integer_range().unwrap_or_default();
                truncate(value).clamp(least, most) as u64
            }
        }
    }

    /// The value of that element.
    pub fn cast(self, dtype: DType) -> Self {
        Self::from_bits(dtype, self.to_bits(dtype))
    }

    pub fn float(self) -> f64 {
        match self {
            Int(value) => nearest_f64(value),
            Float(value) => value,
        }
    }

    pub fn int(self) -> i128 {
        match self {
            Int(value) => value,
            Float(value) => truncate(value),
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }

    fn nearest_f32(self) -> f32 {
        match self {
            Int(value) => nearest_f32(value),
            Float(value) => value as f32,
        }
    }

    /// The value itself if it is an f32, and otherwise its neighbour with an odd last bit. Unlike
    /// the nearest f32, that one rounds to the same 16-bit float as the value does.
    fn odd_f32(self) -> f32 {
        let near = self.nearest_f32();
        let back = match self {
            Int(_) => Int(near as i128),
            Float(_) => Float(near.into()),
        };
        match near.to_bits() % 2 {
            0 if back < self => near.next_up(),
            0 if back > self => near.next_down(),
            _ => near,
        }
    }
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Int(value) => Int(value.into()),
            Scalar::UInt(value) => Int(value.into()),
            _ => Float(scalar.to_f64()),
        }
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Float(value)
    }
}

impl From<bool> for Number {
    fn from(truth: bool) -> Self {
        Int(truth.into())
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Int(value as i128)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_just_past_a_tie_rounds_away_from_it() {
        let tie = 1.0 + 2_f64.powi(-11);
        assert_eq!(Float(tie).cast(DType::F16), Float(1.0));
        assert_eq!(Float(tie.next_up()).cast(DType::F16), Float(1.0 + 2_f64.powi(-10)));
        let tie = (1 << 60) + (1 << 52);
        assert_eq!(Int(tie).cast(DType::Bf16).int(), 1 << 60);
        assert_eq!(Int(tie + 1).cast(DType::Bf16).int(), (1 << 60) + (1 << 53));
        assert_eq!(Float(1e300).cast(DType::Bf16), Float(f64::INFINITY));
    }

    #[test]
    fn integers_wrap_and_floats_saturate() {
        assert_eq!(Int(-1).cast(DType::U64), Int(u64::MAX.into()));
        assert_eq!(Int(384).cast(DType::I8), Int(-128));
        assert_eq!(Float(384.0).cast(DType::I8), Int(127));
        assert_eq!(Float(-0.9).cast(DType::U8), Int(0));
        assert_eq!(Float(f64::NAN).cast(DType::I64), Int(0));
        assert_eq!(Float(f64::NAN).cast(DType::Bool), Int(1));
    }
}
