//! A tensor's elements: as Python's numbers, as NumPy's array, by index, and as text.

use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::compute;
use nn_host::{DType, ErrorKind, Scalar};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyFloat, PyInt, PyIterator, PyList};

/// The Python number that fits an element's dtype.
fn number<'py>(py: Python<'py>, dtype: DType, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let mut bits = [0; 8];
    bits[..bytes.len()].copy_from_slice(bytes);
    let value = Scalar::from_bits(dtype, u64::from_le_bytes(bits));
    match value.to_integer() {
        Some(integer) if dtype == DType::Bool => (integer != 0).into_bound_py_any(py),
        Some(integer) if !dtype.is_float() => integer.into_bound_py_any(py),
        _ => value.to_f64().into_bound_py_any(py),
    }
}

fn nested<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    let Some((&len, inner)) = shape.split_first() else { return number(py, dtype, bytes) };
    py.check_signals()?;
    let (list, step) = (PyList::empty(py), bytes.len() / len.max(1));
    for row in 0..len {
        list.append(nested(py, dtype, inner, &bytes[row * step..][..step])?)?;
    }
    Ok(list.into_any())
}

impl Tensor {
    fn bytes(&self, py: Python) -> Result<Vec<u8>> {
        let len = self.0.len().saturating_mul(self.0.dtype().size());
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|why| PyMemoryError::new_err(why.to_string()))?;
        bytes.resize(len, 0);
        compute(py, || self.0.read_bytes(&mut bytes))?;
        Ok(bytes)
    }

    fn rows(&self) -> PyResult<usize> {
        let none = || PyTypeError::new_err("a tensor of rank 0 has no rows");
        self.0.shape().first().copied().ok_or_else(none)
    }
}

#[pymethods]
impl Tensor {
    /// Its elements as nested lists. It waits for the device.
    fn tolist<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(nested(py, self.0.dtype(), self.0.shape(), &self.bytes(py)?)?)
    }

    /// Its one element. It waits for the device.
    fn item<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        if self.0.len() != 1 {
            let message = format!("a tensor of {:?} is not one number", self.0.shape());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        Ok(number(py, self.0.dtype(), &self.bytes(py)?)?)
    }

    fn __bool__(&self, py: Python) -> Result<bool> {
        Ok(self.item(py)?.is_truthy()?)
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(py.get_type::<PyInt>().call1((self.item(py)?,))?)
    }

    fn __float__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(py.get_type::<PyFloat>().call1((self.item(py)?,))?)
    }

    /// For `numpy.asarray`. It shares host memory. NumPy has no bf16, which becomes float32.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        let is_bf16 = self.0.dtype() == DType::Bf16;
        let is_shared = self.0.backend().uses_host_memory() && !is_bf16;
        if copy == Some(false) && !is_shared {
            return Err(PyValueError::new_err(format!(
                "NumPy can have {:?} only as a copy",
                self.0
            ))
            .into());
        }
        let source =
            if is_bf16 { compute(py, || self.0.cast(DType::F32))? } else { self.0.clone() };
        let numpy = py.import("numpy")?;
        let array = numpy.call_method1("from_dlpack", (Self(source),))?;
        // NumPy 1 gives no `copy`, and takes none.
        let keywords = copy.filter(|_| is_shared).map(|copy| ("copy", copy)).into_py_dict(py)?;
        Ok(numpy.call_method("asarray", (array, dtype), Some(&keywords))?)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.rows()
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        let builtins = this.py().import("builtins")?;
        let rows = builtins.call_method1("range", (this.get().rows()?,))?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, rows))?.try_iter()
    }

    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        key: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("nn_host._indexing")?.call_method1("read", (this, key))
    }

    fn __setitem__(this: &Bound<Self>, key: &Bound<PyAny>, value: &Bound<PyAny>) -> PyResult<()> {
        this.py().import("nn_host._indexing")?.call_method1("write", (this, key, value)).map(drop)
    }

    fn __str__(&self, py: Python) -> Result<String> {
        let text = compute(py, || Ok(self.0.to_string()))?;
        Ok(text.replace("true", "True").replace("false", "False"))
    }

    fn __repr__(&self, py: Python) -> Result<String> {
        let elements = match self.0.is_empty() {
            true => format!("[], shape={:?}", self.0.shape()),
            false => self.__str__(py)?.replace("\n ", "\n        "),
        };
        let (dtype, backend) = (self.0.dtype(), self.0.backend().name());
        Ok(format!("Tensor({elements}, dtype='{dtype}', backend='{backend}')"))
    }

    /// With a format such as `.3f`, its one element.
    fn __format__(&self, py: Python, format: &str) -> Result<String> {
        match format {
            "" => self.__str__(py),
            _ => Ok(self.item(py)?.call_method1("__format__", (format,))?.extract()?),
        }
    }
}
