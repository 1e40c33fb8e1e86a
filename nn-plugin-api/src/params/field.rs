//! How each type of parameter is laid out in 64-bit words.

use super::Kind;
use crate::{
    Activation, BlockFormat, DType, Dims, Distribution, Interpolation, MAX_RANK, PadMode,
    Reduction, Scalar, ScatterReduction,
};

/// The longest field, a list.
pub(super) const MOST_WORDS: usize = 1 + MAX_RANK;

pub(super) trait Field: Sized {
    const KIND: Kind;

    /// Fills `words`, which are zero and as many as the kind has.
    fn encode(&self, words: &mut [u64]);

    fn decode(words: &[u64]) -> Option<Self>;

    /// Stands in for a required field until a by-name call sets it.
    fn placeholder() -> Self;
}

/// Decodes the next field. Words past the end are zero, as from an older host.
#[inline]
pub(super) fn take<T: Field>(words: &mut &[u64]) -> Option<T> {
    let mut padded = [0; MOST_WORDS];
    let (own, rest) = words.split_at(T::KIND.words().min(words.len()));
    padded[..own.len()].copy_from_slice(own);
    *words = rest;
    T::decode(&padded)
}

macro_rules! one_word {
    ($($rust:ty: $kind:expr, $placeholder:expr, $encode:expr, $decode:expr;)*) => {$(
        impl Field for $rust {
            const KIND: Kind = $kind;
            #[inline]
            fn encode(&self, words: &mut [u64]) {
                words[0] = $encode(*self);
            }
            #[inline]
            fn decode(words: &[u64]) -> Option<Self> {
                $decode(words[0])
            }
            fn placeholder() -> Self {
                $placeholder
            }
        }
    )*};
}

one_word! {
    i64: Kind::Int, 0, |v| v as u64, |w| Some(w as i64);
    usize: Kind::Size, 0, |v| v as u64, |w| Some(w as usize);
    u64: Kind::Unsigned, 0, |v| v, Some;
    f64: Kind::Real, 0.0, f64::to_bits, |w| Some(f64::from_bits(w));
    bool: Kind::Bool, false, u64::from, |w| Some(w != 0);
}

macro_rules! enums {
    ($($rust:ident $prefix:literal),*) => {$(
        one_word! {
            $rust: Kind::Choice($prefix, $rust::CHOICES), $rust::ALL[0],
            |v: $rust| u64::from(v.code()), |w| $rust::from_code(u32::try_from(w).ok()?);
        }
    )*};
}
enums!(DType "DTYPE", Activation "ACTIVATION", Reduction "REDUCTION");
enums!(Distribution "DISTRIBUTION", Interpolation "INTERPOLATION");
enums!(ScatterReduction "SCATTER", PadMode "PAD", BlockFormat "FORMAT");

impl Field for [usize; 2] {
    const KIND: Kind = Kind::Pair;

    fn encode(&self, words: &mut [u64]) {
        words.copy_from_slice(&self.map(|v| v as u64));
    }

    fn decode(words: &[u64]) -> Option<Self> {
        Some([words[0] as usize, words[1] as usize])
    }

    fn placeholder() -> Self {
        [0, 0]
    }
}

impl Field for Dims<i64> {
    const KIND: Kind = Kind::List;

    fn encode(&self, words: &mut [u64]) {
        words[0] = self.len() as u64;
        words[1..][..self.len()].copy_from_slice(bytemuck::cast_slice(self));
    }

    fn decode(words: &[u64]) -> Option<Self> {
        Dims::new(bytemuck::cast_slice(words[1..].get(..words[0] as usize)?))
    }

    fn placeholder() -> Self {
        Self::default()
    }
}

// The three words of C's `NnNumber`: a kind (0 for none), the value as a double, and as an integer.
const SIGNED: u64 = 1;
const UNSIGNED: u64 = 2;
const REAL: u64 = 3;

impl Field for Option<Scalar> {
    const KIND: Kind = Kind::Number;

    fn encode(&self, words: &mut [u64]) {
        let Some(number) = *self else { return };
        let (kind, integer) = match number {
            Scalar::Int(value) => (SIGNED, value as u64),
            Scalar::UInt(value) => (UNSIGNED, value),
            Scalar::Float(_) => (REAL, 0),
        };
        words.copy_from_slice(&[kind, number.to_f64().to_bits(), integer]);
    }

    fn decode(words: &[u64]) -> Option<Self> {
        match words[0] {
            0 => Some(None),
            SIGNED => Some(Some(Scalar::Int(words[2] as i64))),
            UNSIGNED => Some(Some(words[2].into())),
            REAL => Some(Some(Scalar::Float(f64::from_bits(words[1])))),
            _ => None,
        }
    }

    fn placeholder() -> Self {
        None
    }
}

/// The types that are a narrower view of `Option<Scalar>`.
macro_rules! numbers {
    ($($rust:ty: $placeholder:expr, $widen:expr, $narrow:expr;)*) => {$(
        impl Field for $rust {
            const KIND: Kind = Kind::Number;
            fn encode(&self, words: &mut [u64]) {
                Option::<Scalar>::encode(&$widen(*self), words);
            }
            fn decode(words: &[u64]) -> Option<Self> {
                $narrow(Option::<Scalar>::decode(words)?)
            }
            fn placeholder() -> Self {
                $placeholder
            }
        }
    )*};
}

numbers! {
    Scalar: Scalar::Int(0), Some, |number| number;
    Option<f64>: None, |v: Self| v.map(Scalar::Float), |n: Option<Scalar>| Some(n.map(Scalar::to_f64));
    Option<i64>: None, |v: Self| v.map(Scalar::Int), |n: Option<Scalar>| match n {
        Some(number) => number.to_integer()?.try_into().ok().map(Some),
        None => Some(None),
    };
}
