//! The parameters of a plugin's own operations, whose structs are known only at run time.

use super::field;
use super::packed::{self, Defaults, WORDS};
use super::{FieldDef, Kind, Packed, ParamsDef, Value};
use crate::abi::NnCustomHeader;
use crate::{Dims, Op, ParamKind, Scalar};
use std::sync::OnceLock;

pub(super) const HEADER_WORDS: usize = size_of::<NnCustomHeader>() / 8;

impl ParamKind {
    /// The same type as a struct's description has it.
    const fn kind(self) -> Kind {
        match self {
            Self::Int => Kind::Int,
            Self::Size => Kind::Size,
            Self::Real => Kind::Real,
            Self::Bool => Kind::Bool,
            Self::List => Kind::List,
        }
    }

    fn parse(self, text: &str) -> Option<Value> {
        let text = text.trim();
        Some(match self {
            Self::Int | Self::Size => Value::Number(Scalar::Int(text.parse().ok()?)),
            Self::Real => Value::Number(Scalar::Float(text.parse().ok()?)),
            Self::Bool => Value::Bool(text.parse().ok()?),
            Self::List => {
                let items = text.split_terminator(',').map(|item| item.trim().parse().ok());
                Value::List(items.collect::<Option<_>>()?)
            }
        })
    }
}

impl ParamsDef {
    /// Describes the struct of the own operation at `index`, from each parameter's name, kind and
    /// default. It is for the host, which calls it once for each operation: nothing is ever freed.
    ///
    /// # Errors
    /// The struct is too large, or a default is no value of its kind.
    #[doc(hidden)]
    pub fn declare(
        name: &'static str,
        index: usize,
        params: &[(&'static str, ParamKind, Option<String>)],
    ) -> Result<&'static Self, String> {
        let needed: usize = params.iter().map(|(_, kind, _)| kind.kind().words()).sum();
        let room = WORDS - HEADER_WORDS;
        if needed > room {
            return Err(format!(
                "its parameters take {} bytes, of at most {}",
                8 * needed,
                8 * room
            ));
        }
        let mut words = [0; WORDS];
        words[0] = 8 * (HEADER_WORDS + needed) as u64;
        words[1] = index as u64;

        let mut fields = Vec::new();
        let mut at = HEADER_WORDS;
        for (name, declared, default) in params {
            let kind = declared.kind();
            let place = &mut words[at..at + kind.words()];
            at += place.len();
            if let Some(text) = default {
                let encoded =
                    declared.parse(text).and_then(|value| packed::encode(kind, &value, place));
                encoded.ok_or_else(|| {
                    format!("the default of {name} must be {}, not {text:?}", kind.expectation())
                })?;
            }
            let since = Op::Custom.since();
            fields.push(FieldDef { name, doc: "", kind, required: default.is_none(), since });
        }
        let defaults: &OnceLock<Packed> = Box::leak(Box::default());
        let def = Self { name, fields: fields.leak(), defaults: Defaults::Declared(defaults) };
        let def: &Self = Box::leak(Box::new(def));
        defaults.get_or_init(|| Packed { def, words });
        Ok(def)
    }
}

pub trait Sealed: Sized {
    /// Its form as a declared default.
    fn text(&self) -> String;

    fn take(words: &[u64]) -> Option<Self>;
}

/// A Rust type for a parameter of a plugin's own operation.
pub trait CustomValue: Sealed {
    /// The kind that it declares.
    const PARAM_KIND: ParamKind;
}

macro_rules! custom_values {
    ($($rust:ty: $kind:ident, $text:expr;)*) => {$(
        impl Sealed for $rust {
            fn text(&self) -> String {
                $text(self)
            }
            fn take(mut words: &[u64]) -> Option<Self> {
                field::take(&mut words)
            }
        }
        impl CustomValue for $rust {
            const PARAM_KIND: ParamKind = ParamKind::$kind;
        }
    )*};
}

custom_values! {
    i64: Int, i64::to_string;
    usize: Size, usize::to_string;
    f64: Real, |value: &f64| format!("{value:?}");
    bool: Bool, bool::to_string;
    Dims<i64>: List, |list: &Dims<i64>| list.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
}

/// The parameter that comes after those of the kinds in `before`, from a whole struct's words.
pub(crate) fn read<T: CustomValue>(
    words: &[u64],
    before: impl Iterator<Item = ParamKind>,
) -> Option<T> {
    let at = HEADER_WORDS + before.map(|kind| kind.kind().words()).sum::<usize>();
    T::take(words.get(at..)?)
}
