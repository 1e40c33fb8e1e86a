//! Tensors from Python's numbers, lists and arrays.

use crate::backend::Backend;
use crate::dlpack;
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::compute;
use crate::values::{Named, items, number};
use nn_host::{DType, ErrorKind, MAX_RANK, Scalar};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyRange};
use std::collections::TryReserveError;

#[pymethods]
impl Backend {
    /// A tensor of a number, nested lists, or an array that has `__dlpack__`, such as NumPy's.
    ///
    /// Python's floats become "f32" and its ints "i64", and an array keeps its dtype. An array's
    /// memory is shared as `from_dlpack` shares it. A tensor of this backend is given back as it is.
    #[pyo3(signature = (data, /, dtype = None))]
    fn asarray<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        dtype: Option<Named>,
    ) -> Result<Bound<'py, Tensor>> {
        let dtype = dtype.map(|named| named.0);
        if let Ok(tensor) = data.cast::<Tensor>()
            && *tensor.get().0.backend() == self.0
            && dtype.is_none_or(|dtype| dtype == tensor.get().0.dtype())
        {
            return Ok(tensor.clone());
        }
        Ok(Bound::new(data.py(), Tensor(convert(&self.0, data, dtype)?))?)
    }
}

/// Anything that `asarray` takes, as a tensor of this backend.
fn convert(
    backend: &nn_host::Backend,
    data: &Bound<PyAny>,
    dtype: Option<DType>,
) -> Result<nn_host::Tensor> {
    let py = data.py();
    let tensor = match data.cast::<Tensor>().map(|tensor| &tensor.get().0) {
        Ok(tensor) if tensor.backend() == backend => tensor.clone(),
        Ok(tensor) => compute(py, || tensor.to_backend(backend))?,
        Err(_) if data.hasattr(intern!(py, "__dlpack__"))? => dlpack::import(backend, data, None)?,
        // One of NumPy's numbers keeps its dtype, as its arrays do.
        Err(_) if data.hasattr(intern!(py, "__array__"))? => {
            dlpack::import(backend, &data.call_method0("__array__")?, Some(true))?
        }
        Err(_) => return from_lists(backend, data, dtype),
    };
    match dtype.filter(|&dtype| dtype != tensor.dtype()) {
        Some(dtype) => compute(py, || tensor.cast(dtype)),
        None => Ok(tensor),
    }
}

fn from_lists(
    backend: &nn_host::Backend,
    data: &Bound<PyAny>,
    dtype: Option<DType>,
) -> Result<nn_host::Tensor> {
    let mut flat = Flattened::default();
    flat.add(data, 0)?;
    let dtype = dtype.unwrap_or(flat.dtype());
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(flat.values.len() * dtype.size()).map_err(out_of_memory)?;
    for value in flat.values {
        let unfit = || Error::new(ErrorKind::DType, format!("{value} is no value of {dtype}"));
        bytes.extend(&value.to_bits(dtype).ok_or_else(unfit)?.to_le_bytes()[..dtype.size()]);
    }
    compute(data.py(), || backend.from_bytes(&bytes, dtype, flat.shape))
}

fn out_of_memory(why: TryReserveError) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("asarray: {why}"))
}

/// The numbers of nested lists, in row-major order.
#[derive(Default)]
struct Flattened {
    shape: Vec<usize>,
    values: Vec<Scalar>,
    bools: usize,
    has_floats: bool,
}

impl Flattened {
    fn add(&mut self, data: &Bound<PyAny>, axis: usize) -> Result {
        let ragged = |shape: &[usize]| {
            let message = format!("asarray: not all rows have the shape {shape:?} of the first");
            Err(Error::new(ErrorKind::Shape, message))
        };
        let rows = match items(data) {
            Some(rows) => rows,
            None if data.is_instance_of::<PyRange>() => {
                data.try_iter()?.collect::<PyResult<_>>()?
            }
            None => {
                let wanted = || {
                    Error::expected(
                        "an array, or numbers in lists (for arrays in a list, use stack)",
                        data,
                    )
                };
                let (value, is_bool) = number(data).ok_or_else(wanted)?;
                if self.values.is_empty() {
                    let len = self.shape.iter().fold(1, |len, &own| own.saturating_mul(len));
                    self.values.try_reserve_exact(len).map_err(out_of_memory)?;
                }
                self.values.push(value);
                // An int beyond 64 bits comes as a float.
                self.has_floats |=
                    matches!(value, Scalar::Float(_)) && !data.is_instance_of::<PyInt>();
                self.bools += usize::from(is_bool);
                return if axis == self.shape.len() { Ok(()) } else { ragged(&self.shape) };
            }
        };
        if axis == MAX_RANK {
            let message = format!("asarray: the lists have more than the limit of {MAX_RANK} axes");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        if axis == self.shape.len() && self.values.is_empty() {
            self.shape.push(rows.len());
        }
        if self.shape.get(axis) != Some(&rows.len()) {
            return ragged(&self.shape);
        }
        rows.iter().try_for_each(|row| self.add(row, axis + 1))
    }

    fn dtype(&self) -> DType {
        match self.values.len() {
            _ if self.has_floats => DType::F32,
            0 => DType::F32,
            count if count == self.bools => DType::Bool,
            _ => DType::I64,
        }
    }
}
