//! From a call's operands to arrays, and back.

use crate::number::Number;
use ndarray::{Array, ArrayD, Dimension};
use nn_plugin_api::sdk::{Call, Error, Operand, Result};
use nn_plugin_api::{DType, Layout};

/// A tensor's elements, which are read where they lie. So a view that repeats them, or a table that
/// a kernel only samples, takes no memory.
#[derive(Clone, Copy)]
pub struct View<'a> {
    dtype: DType,
    layout: Layout,
    bytes: &'a [u8],
    /// Where the first element is in `bytes`, in elements.
    start: usize,
}

impl<'a> View<'a> {
    pub fn of(call: &Call<'a>, index: usize) -> Result<Self> {
        Ok(Self::new(call.input(index)?, call.read_bytes(index)?))
    }

    fn new(operand: Operand, bytes: &'a [u8]) -> Self {
        Self { dtype: operand.dtype(), layout: *operand.layout(), bytes, start: 0 }
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    fn bytes_at(&self, offset: usize) -> &'a [u8] {
        &self.bytes[(self.start + offset) * self.dtype.size()..][..self.dtype.size()]
    }

    fn decode(&self, element: &[u8]) -> Number {
        if let (DType::F32, Ok(bytes)) = (self.dtype, element.try_into()) {
            return Number::Float(f32::from_le_bytes(bytes).into());
        }
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Number::from_bits(self.dtype, bits)
    }

    /// The bytes of the element with these coordinates.
    pub fn element(&self, coordinates: &[usize]) -> &'a [u8] {
        self.bytes_at(offset(&self.layout, coordinates))
    }

    pub fn get(&self, coordinates: &[usize]) -> Number {
        self.decode(self.element(coordinates))
    }

    /// The elements in row-major order.
    pub fn numbers(self) -> impl Iterator<Item = Number> + Clone {
        self.layout.offsets().map(move |offset| self.decode(self.bytes_at(offset)))
    }

    pub fn floats(self) -> impl Iterator<Item = f64> + Clone {
        self.numbers().map(Number::float)
    }

    pub fn array<T, D: Dimension>(self, convert: fn(Number) -> T) -> Result<Array<T, D>> {
        array(self.layout.shape(), self.numbers().map(convert))
    }

    /// The views along the axes that are `inner`, in row-major order of the other axes.
    pub fn parts(self, inner: impl Fn(usize) -> bool) -> impl Iterator<Item = Self> {
        let layout = self.layout.keep_axes(|&axis| inner(axis));
        let starts = self.layout.keep_axes(|&axis| !inner(axis)).offsets();
        starts.map(move |offset| Self { layout, start: self.start + offset, ..self })
    }
}

fn offset(layout: &Layout, coordinates: &[usize]) -> usize {
    layout.strides().iter().zip(coordinates).map(|(stride, coordinate)| stride * coordinate).sum()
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
        None => View::of(call, index)?.numbers().collect(),
    })
}

/// An input tensor, widened to f64.
pub fn floats<D: Dimension>(call: &Call, index: usize) -> Result<Array<f64, D>> {
    View::of(call, index)?.array(Number::float)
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

    /// What it holds now.
    pub fn view(&self) -> View<'_> {
        View::new(self.operand, self.bytes)
    }

    pub fn floats<D: Dimension>(&self) -> Result<Array<f64, D>> {
        self.view().array(Number::float)
    }

    fn put(&mut self, offset: usize, number: Number) {
        let dtype = self.operand.dtype();
        let bytes = number.to_bits(dtype).to_le_bytes();
        self.bytes[offset * dtype.size()..][..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
    }

    pub fn set(&mut self, coordinates: &[usize], number: Number) {
        self.put(offset(self.operand.layout(), coordinates), number);
    }

    /// The bytes of the element with these coordinates.
    pub fn element(&mut self, coordinates: &[usize]) -> &mut [u8] {
        let size = self.operand.dtype().size();
        &mut self.bytes[offset(self.operand.layout(), coordinates) * size..][..size]
    }

    pub fn store<T: Into<Number>>(mut self, elements: impl IntoIterator<Item = T>) -> Result<()> {
        let mut elements = elements.into_iter();
        let shape = self.operand.shape();
        let mismatch = || Error::internal(format!("the results do not have the shape {shape:?}"));
        for offset in self.operand.layout().offsets() {
            self.put(offset, elements.next().ok_or_else(mismatch)?.into());
        }
        elements.next().map_or(Ok(()), |_| Err(mismatch()))
    }
}
