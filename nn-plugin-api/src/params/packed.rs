//! Parameters as they cross the ABI, and access to them by name.

use super::field::Field;
use crate::{Choice, Dims, MAX_RANK, Scalar};
use std::fmt;
use std::sync::OnceLock;

/// Room for the largest parameter struct and its size.
pub(super) const WORDS: usize = 20;

pub trait Sealed {}

/// A parameter struct of this module.
pub trait Parameters: Sealed + Sized {
    /// Its fields.
    const DEF: &'static ParamsDef;

    /// Its form in the ABI.
    fn pack(&self) -> Packed;

    /// Reads the words that follow the size. `None` means a value that a field cannot hold.
    fn unpack(words: &[u64]) -> Option<Self>;
}

/// The description of a parameter struct.
#[derive(Debug)]
#[non_exhaustive]
pub struct ParamsDef {
    /// The Rust struct's name. C's is `Nn`, this, and `Params`.
    pub name: &'static str,
    /// Its fields, in order.
    pub fields: &'static [FieldDef],
    pub(super) defaults: Defaults,
}

#[derive(Debug)]
pub(super) enum Defaults {
    /// Those of a struct of this module.
    Made(fn() -> Packed),
    /// Those of a plugin's own operation, which are set before anyone sees their description.
    Declared(&'static OnceLock<Packed>),
}

impl ParamsDef {
    /// The struct with every default, and with no meaningful value in its required fields.
    pub fn defaults(&self) -> Packed {
        match self.defaults {
            Defaults::Made(make) => make(),
            Defaults::Declared(packed) => *packed.wait(),
        }
    }

    /// Each field with the position of its words.
    fn placed(&self) -> impl Iterator<Item = (&'static FieldDef, std::ops::Range<usize>)> {
        let first = match self.defaults {
            Defaults::Made(_) => 1,
            Defaults::Declared(_) => super::declared::HEADER_WORDS,
        };
        self.fields.iter().scan(first, |at, field| {
            let start = std::mem::replace(at, *at + field.kind.words());
            Some((field, start..*at))
        })
    }
}

/// The description of one parameter.
#[derive(Debug)]
#[non_exhaustive]
pub struct FieldDef {
    /// Its name.
    pub name: &'static str,
    /// What it means.
    pub doc: &'static str,
    /// Its type.
    pub kind: Kind,
    /// Whether a caller has to give it.
    pub required: bool,
    /// The ABI minor that added it.
    pub since: u32,
}

/// The type of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// An `int64_t`.
    Int,
    /// An `int64_t` that is not negative.
    Size,
    /// A `uint64_t`.
    Unsigned,
    /// A `double`.
    Real,
    /// An `int64_t` that is 0 or 1.
    Bool,
    /// Two sizes.
    Pair,
    /// An `NnList` of integers.
    List,
    /// An `NnNumber`: an integer, a float or nothing.
    Number,
    /// An `int64_t` that is one of these values, whose C names start with `NN_` and this text.
    Choice(&'static str, &'static [Choice]),
}

impl Kind {
    /// How many 64-bit words it takes.
    #[inline]
    pub const fn words(self) -> usize {
        match self {
            Self::Pair => 2,
            Self::Number => 3,
            Self::List => 1 + MAX_RANK,
            _ => 1,
        }
    }

    pub(super) fn expectation(self) -> String {
        match self {
            Self::Int => "an integer".into(),
            Self::Size | Self::Unsigned => "an integer that is not negative".into(),
            Self::Real | Self::Number => "a number".into(),
            Self::Bool => "true or false".into(),
            Self::Pair => "one or two integers that are not negative".into(),
            Self::List => format!("a list of at most {MAX_RANK} integers"),
            Self::Choice(_, choices) => {
                let names: Vec<_> = choices.iter().map(|choice| choice.name).collect();
                format!("one of {}", names.join(", "))
            }
        }
    }
}

/// A parameter's value in a by-name call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A number.
    Number(Scalar),
    /// True or false.
    Bool(bool),
    /// The name of an enum's value.
    Text(String),
    /// A shape, a list of axes, or a pair.
    List(Vec<i64>),
}

macro_rules! value_from {
    ($($($rust:ty),* => $make:expr;)*) => {$($(
        impl From<$rust> for Value {
            #[allow(clippy::useless_conversion, reason = "one expression serves several types")]
            fn from(value: $rust) -> Self {
                $make(value)
            }
        }
    )*)*};
}

value_from! {
    i32, i64, u32, u64, usize, f32, f64, Scalar => |v| Value::Number(Scalar::from(v));
    bool => Value::Bool;
    &str, String => |v| Value::Text(String::from(v));
    &[i64], Vec<i64> => |v| Value::List(Vec::from(v));
}

impl<const N: usize> From<[i64; N]> for Value {
    fn from(value: [i64; N]) -> Self {
        Self::List(value.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::List(value) => write!(f, "{value:?}"),
        }
    }
}

/// Any parameter struct in the form that crosses the ABI: its size in bytes, then its fields.
#[derive(Clone, Copy)]
pub struct Packed {
    pub(super) def: &'static ParamsDef,
    pub(super) words: [u64; WORDS],
}

impl Packed {
    #[inline]
    pub(super) fn empty(def: &'static ParamsDef) -> Self {
        let mut words = [0; WORDS];
        words[0] = 8;
        Self { def, words }
    }

    #[inline]
    pub(super) fn push<T: Field>(&mut self, field: &T) {
        let at = self.words[0] as usize / 8;
        field.encode(&mut self.words[at..at + T::KIND.words()]);
        self.words[0] += 8 * T::KIND.words() as u64;
    }

    /// The description of the struct that it holds.
    pub fn def(&self) -> &'static ParamsDef {
        self.def
    }

    /// The C struct.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.words[0] as usize / 8]
    }

    /// The Rust struct, if it is a `P` and every field holds a value that `P` can.
    #[inline]
    pub fn get<P: Parameters>(&self) -> Option<P> {
        P::unpack(&self.words[1..]).filter(|_| self.def.name == P::DEF.name)
    }

    /// Sets a field by name.
    ///
    /// # Errors
    /// A message that says what the name or the value should have been.
    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let Some((field, place)) = self.def.placed().find(|(field, _)| field.name == name) else {
            let names: Vec<_> = self.def.fields.iter().map(|field| field.name).collect();
            return Err(format!("it has no parameter {name:?}, only {}", names.join(", ")));
        };
        let mut words = [0; super::field::MOST_WORDS];
        let words = &mut words[..place.len()];
        encode(field.kind, value, words)
            .ok_or_else(|| format!("{name} must be {}, not {value}", field.kind.expectation()))?;
        self.words[place].copy_from_slice(words);
        Ok(())
    }

    /// The name and value of each field that has a value.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let fields = self.def.placed();
        fields.filter_map(|(field, at)| Some((field.name, decode(field.kind, &self.words[at])?)))
    }

    /// The oldest ABI minor in which these values mean what they mean now.
    pub fn since(&self) -> u32 {
        let used =
            self.def.placed().filter(|(_, at)| self.words[at.clone()].iter().any(|&w| w != 0));
        let since = used.map(|(field, at)| match field.kind {
            Kind::Choice(_, choices) => {
                let chosen = choices.iter().find(|c| u64::from(c.code) == self.words[at.start]);
                chosen.map_or(0, |choice| choice.since).max(field.since)
            }
            _ => field.since,
        });
        since.max().unwrap_or(0)
    }
}

impl<P: Parameters> From<P> for Packed {
    #[inline]
    fn from(params: P) -> Self {
        params.pack()
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(self.def.name);
        for (name, value) in self.values() {
            fields.field(name, &format_args!("{value}"));
        }
        fields.finish()
    }
}

pub(super) fn encode(kind: Kind, value: &Value, words: &mut [u64]) -> Option<()> {
    let number = || match *value {
        Value::Number(number) => Some(number),
        Value::Bool(truth) => Some(truth.into()),
        _ => None,
    };
    let integer = || i64::try_from(number()?.to_integer()?).ok();
    let size = |value: i64| usize::try_from(value).ok();
    match (kind, value) {
        (Kind::Int, _) => integer()?.encode(words),
        (Kind::Size, _) => size(integer()?)?.encode(words),
        (Kind::Unsigned, _) => u64::try_from(number()?.to_integer()?).ok()?.encode(words),
        (Kind::Real, _) => number()?.to_f64().encode(words),
        (Kind::Bool, _) => integer().filter(|v| matches!(v, 0 | 1))?.encode(words),
        (Kind::Number, _) => number()?.encode(words),
        (Kind::Pair, Value::List(list)) => match list[..] {
            [both] => [size(both)?; 2].encode(words),
            [height, width] => [size(height)?, size(width)?].encode(words),
            _ => return None,
        },
        (Kind::Pair, _) => [size(integer()?)?; 2].encode(words),
        (Kind::List, Value::List(list)) => Dims::new(list)?.encode(words),
        (Kind::List, _) => Dims::new(&[integer()?])?.encode(words),
        (Kind::Choice(_, choices), _) => {
            let chosen = choices.iter().find(|choice| match value {
                Value::Text(name) => choice.name == name,
                _ => integer() == Some(choice.code.into()),
            });
            words[0] = chosen?.code.into();
        }
    }
    Some(())
}

fn decode(kind: Kind, words: &[u64]) -> Option<Value> {
    Some(match kind {
        Kind::Int => i64::decode(words)?.into(),
        Kind::Size | Kind::Unsigned => words[0].into(),
        Kind::Real => f64::decode(words)?.into(),
        Kind::Bool => bool::decode(words)?.into(),
        Kind::Number => Scalar::decode(words)?.into(),
        Kind::Pair => [words[0] as i64, words[1] as i64].into(),
        Kind::List => Dims::<i64>::decode(words)?[..].into(),
        Kind::Choice(_, choices) => {
            choices.iter().find(|choice| u64::from(choice.code) == words[0])?.name.into()
        }
    })
}
