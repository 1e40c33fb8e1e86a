//! Writing cases and results as JSON. Tensors are streamed, since they can be large.

use crate::case::{Case, Expected, Input, Outputs, Target};
use crate::data::Data;
use nn_host::{DType, Scalar};
use serde_json::Value as Json;
use std::fmt::{self, Display, Formatter};

/// One element, in the fewest digits that give it back.
pub(crate) struct Element(pub DType, pub Scalar);

impl Display for Element {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self(DType::Bool, value) => write!(f, "{}", value != Scalar::Int(0)),
            Self(_, Scalar::Float(x)) if x.is_nan() => f.write_str("\"nan\""),
            Self(_, Scalar::Float(x)) if x.is_infinite() => write!(f, "\"{x}\""),
            Self(dtype, Scalar::Float(x)) if dtype != DType::F64 => {
                // A reader rounds the text to f64 first, which in rare cases leads to another f32.
                let short = format!("{:?}", x as f32);
                let survives = short.parse().is_ok_and(|read: f64| read as f32 == x as f32);
                if survives { f.write_str(&short) } else { write!(f, "{x:?}") }
            }
            Self(_, value) => value.fmt(f),
        }
    }
}

/// JSON with all but printable ASCII escaped, which is safe on any terminal.
pub(crate) struct Ascii(pub Json);

impl Display for Ascii {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => write!(f, "{}", char::from(byte)),
            _ => write!(f, "\\u{unit:04x}"),
        })
    }
}

fn list<T>(
    f: &mut Formatter<'_>,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str("[")?;
    for (i, item) in items.into_iter().enumerate() {
        f.write_str(if i == 0 { "" } else { "," })?;
        write(f, item)?;
    }
    f.write_str("]")
}

/// A tensor with its elements in row-major order, or else with its whole storage.
fn tensor(f: &mut Formatter<'_>, data: &Data, with_storage: bool) -> fmt::Result {
    let element = |f: &mut Formatter<'_>, place| Element(data.dtype, data.value_at(place)).fmt(f);
    write!(f, "{{\"dtype\":\"{}\",\"shape\":{}", data.dtype, Json::from(data.shape()))?;
    if with_storage {
        let (strides, offset) = (Json::from(data.layout.strides()), data.layout.offset());
        write!(f, ",\"strides\":{strides},\"offset\":{offset},\"data\":")?;
        list(f, 0..data.storage_len(), element)?;
    } else {
        f.write_str(",\"data\":")?;
        list(f, data.places(), element)?;
    }
    f.write_str("}")
}

/// A list of results.
pub(crate) struct Results<'a>(pub &'a Outputs);

impl Display for Results<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        list(f, self.0, |f, output| match output {
            Some(data) => tensor(f, data, false),
            None => f.write_str("null"),
        })
    }
}

/// A test case's line, without the line break.
pub(crate) struct Line<'a>(pub &'a Case, pub &'a Expected);

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Case { name, args, inputs, into, .. } = self.0;
        let op = self.0.op_name();
        let (name, args) = (Json::from(name.as_str()), Json::from(args.clone()));
        write!(f, "{{\"name\":{name},\"op\":\"{op}\",\"args\":{args},\"inputs\":")?;
        list(f, inputs, |f, input| match input {
            Input::Absent => f.write_str("null"),
            Input::Scalar(value) => Element(DType::F64, *value).fmt(f),
            Input::Tensor(data) => tensor(f, data, true),
        })?;
        if !into.is_empty() {
            f.write_str(",\"into\":")?;
            list(f, into, |f, target| match target {
                Target::Skip => f.write_str("null"),
                Target::Input(input) => write!(f, "{{\"input\":{input}}}"),
                Target::Tensor(data) => tensor(f, data, true),
            })?;
        }
        match self.1 {
            Expected::Error => f.write_str(",\"error\":true}"),
            Expected::Outputs { outputs, rtol, atol } => {
                write!(f, ",\"outputs\":{},\"rtol\":{rtol:?},\"atol\":{atol:?}}}", Results(outputs))
            }
        }
    }
}
