//! From a call's operands to arrays, and back.

use crate::number::Number;
use ndarray::{Array, ArrayD, Dimension};
use nn_plugin_api::DType;
use nn_plugin_api::sdk::{Call, Error, Operand, Result};

fn decode(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Number> {
    bytes.chunks_exact(dtype.size()).map(move |element| {
        if let (DType::F32, Ok(bytes)) = (dtype, element.try_into()) {
            return Number::Float(f32::from_le_bytes(bytes).into());
        }
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Number::from_bits(dtype, bits)
    })
}

/// An array of these row-major elements.
pub fn array<T, D: Dimension>(
    shape: &[usize],
    elements: impl IntoIterator<Item = T>,
) -> Result<Array<T, D>> {
    let array = ArrayD::from_shape_vec(shape, elements.into_iter().collect());
    array.and_then(ArrayD::into_dimensionality).map_err(|error| {
        Error::internal(format!("an operand has the unexpected shape {shape:?}: {error}"))
    })
}

/// An input's elements in row-major order. A scalar is repeated for the shape that it stands for.
pub fn numbers(call: &Call, index: usize) -> Result<Vec<Number>> {
    let operand = call.input(index)?;
    Ok(match operand.scalar() {
        Some(scalar) => vec![scalar.into(); operand.layout().len()],
        None => decode(operand.dtype(), call.read_bytes(index)?).collect(),
    })
}

/// An input tensor, widened to f64.
pub fn floats<D: Dimension>(call: &Call, index: usize) -> Result<Array<f64, D>> {
    let operand = call.input(index)?;
    array(operand.shape(), decode(operand.dtype(), call.read_bytes(index)?).map(Number::float))
}

/// The same for an input that may be absent.
pub fn optional<D: Dimension>(call: &Call, index: usize) -> Result<Option<Array<f64, D>>> {
    call.optional_input(index).map(|_| floats(call, index)).transpose()
}

/// The same, with `value` in every place where the input is absent.
pub fn floats_or<D: Dimension>(
    call: &Call,
    index: usize,
    shape: D,
    value: f64,
) -> Result<Array<f64, D>> {
    Ok(optional(call, index)?.unwrap_or_else(|| Array::from_elem(shape, value)))
}

/// An index or label as a position, if it is below `count`.
pub fn position(what: &str, index: Number, count: usize) -> Result<usize> {
    let index = index.int();
    let position = usize::try_from(index).ok().filter(|&position| position < count);
    position.ok_or_else(|| Error::invalid(format!("{what} {index} is out of the range 0..{count}")))
}

/// Rounds or wraps row-major elements into an output, if anybody wants it.
pub fn store<T: Into<Number>>(
    call: &Call,
    index: usize,
    elements: impl IntoIterator<Item = T>,
) -> Result<()> {
    match call.optional_output(index) {
        Some(_) => Output::take(call, index)?.store(elements),
        None => Ok(()),
    }
}

/// An output, for a kernel that reads it before it writes it.
pub struct Output<'a> {
    operand: Operand<'a>,
    bytes: &'a mut [u8],
}

impl<'a> Output<'a> {
    pub fn take(call: &Call<'a>, index: usize) -> Result<Self> {
        Ok(Self { operand: call.output(index)?, bytes: call.write_bytes(index)? })
    }

    pub fn numbers(&self) -> impl Iterator<Item = Number> {
        decode(self.operand.dtype(), self.bytes)
    }

    pub fn floats<D: Dimension>(&self) -> Result<Array<f64, D>> {
        array(self.operand.shape(), self.numbers().map(Number::float))
    }

    pub fn store<T: Into<Number>>(self, elements: impl IntoIterator<Item = T>) -> Result<()> {
        let dtype = self.operand.dtype();
        let mut bytes = Vec::with_capacity(self.bytes.len() + 8);
        for element in elements {
            bytes.extend_from_slice(&element.into().to_bits(dtype).to_le_bytes());
            bytes.truncate(bytes.len() - 8 + dtype.size());
        }
        if bytes.len() != self.bytes.len() {
            let (count, shape) = (bytes.len() / dtype.size(), self.operand.shape());
            return Err(Error::internal(format!("{count} results do not fill {shape:?}")));
        }
        self.bytes.copy_from_slice(&bytes);
        Ok(())
    }
}
