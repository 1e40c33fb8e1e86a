//! The tensor: what it is, its views and its copies.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::threads::compute;
use crate::values::{Ints, Named, dtype_name};
use nn_host::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

/// An array of up to eight axes in a backend's memory. Views share their storage.
///
/// Nothing is promoted: the operands of a call have one dtype and one backend.
#[pyclass(frozen, mapping, weakref, module = "nn_host")]
pub struct Tensor(pub nn_host::Tensor);

/// The host's tensor in a Python one.
pub fn tensor<'a>(value: &'a Bound<PyAny>) -> Result<&'a nn_host::Tensor> {
    match value.cast::<Tensor>() {
        Ok(tensor) => Ok(&tensor.get().0),
        Err(_) => Err(Error::expected("a Tensor (from Backend.asarray)", value)),
    }
}

#[pymethods]
impl Tensor {
    /// The backend that holds it.
    #[getter]
    fn backend(&self) -> Backend {
        Backend(self.0.backend().clone())
    }

    /// The type of its elements, such as "f32".
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyString> {
        dtype_name(py, self.0.dtype())
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The distance in its storage between neighbours along each axis, in elements.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// Where its first element is in its storage, in elements.
    #[getter]
    fn offset(&self) -> usize {
        self.0.offset()
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.rank()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.0.len()
    }

    /// Whether it is row-major with no gaps.
    fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    /// Whether it can be an output. A result of `reshape` or `contiguous` cannot, nor can a
    /// read-only import, nor a view in which elements share a place.
    fn is_writable(&self) -> bool {
        self.0.is_writable()
    }

    /// Whether both are views of one storage.
    fn shares_storage(&self, other: &Self) -> bool {
        self.0.shares_storage(&other.0)
    }

    /// The same elements, in row-major order, under another shape. One length may be -1. It fails
    /// where the strides cannot express that.
    fn view(&self, shape: Ints) -> Result<Self> {
        Ok(Self(self.0.view(&shape.0[..])?))
    }

    /// Like `view`, but it copies where it must, so the result is never writable.
    fn reshape(&self, py: Python, shape: Ints) -> Result<Self> {
        compute(py, || self.0.reshape(&shape.0[..])).map(Self)
    }

    /// The view whose axis i is this one's `axes[i]`.
    fn permute(&self, axes: Ints) -> Result<Self> {
        Ok(Self(self.0.permute(&axes.0[..])?))
    }

    /// The view with two axes exchanged.
    fn swap_axes(&self, a: i64, b: i64) -> Result<Self> {
        Ok(Self(self.0.swap_axes(a, b)?))
    }

    /// The view with the last two axes exchanged.
    fn transpose(&self) -> Result<Self> {
        Ok(Self(self.0.transpose()?))
    }

    /// The transpose of a matrix.
    #[getter(T)]
    fn transposed(&self) -> Result<Self> {
        if self.0.rank() != 2 {
            let message = "T is for matrices. Use transpose() or permute().";
            return Err(Error::new(ErrorKind::Shape, message));
        }
        self.transpose()
    }

    /// The view that repeats along new leading axes and those of length 1. A length of -1 stays.
    fn expand(&self, shape: Ints) -> Result<Self> {
        Ok(Self(self.0.expand(&shape.0[..])?))
    }

    /// The view of `start:end:step` along one axis. The step is positive.
    #[pyo3(signature = (axis, start = None, end = None, step = 1))]
    fn slice(&self, axis: i64, start: Option<i64>, end: Option<i64>, step: i64) -> Result<Self> {
        let backward = || Error::new(ErrorKind::Invalid, "slice: the step is negative. Use flip.");
        let step = usize::try_from(step).map_err(|_| backward())?;
        Ok(Self(self.0.slice_step(axis, start.unwrap_or(0)..end.unwrap_or(i64::MAX), step)?))
    }

    /// The view of one position along an axis, without that axis.
    fn select(&self, axis: i64, index: i64) -> Result<Self> {
        Ok(Self(self.0.select(axis, index)?))
    }

    /// The view without an axis of length 1.
    fn squeeze(&self, axis: i64) -> Result<Self> {
        Ok(Self(self.0.squeeze(axis)?))
    }

    /// The view with a new axis of length 1 at this position of the result.
    fn unsqueeze(&self, axis: i64) -> Result<Self> {
        Ok(Self(self.0.unsqueeze(axis)?))
    }

    /// Any view that lies within its storage. The strides and the offset count elements, from the
    /// storage's start.
    fn as_strided(&self, shape: Vec<usize>, strides: Vec<usize>, offset: usize) -> Result<Self> {
        Ok(Self(self.0.as_strided(&shape, &strides, offset)?))
    }

    /// Itself if it is row-major with no gaps, and otherwise such a copy. It is never writable.
    fn contiguous(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.contiguous()).map(Self)
    }

    /// A copy with a storage of its own, in the same stride order.
    fn copy(&self, py: Python) -> Result<Self> {
        compute(py, || self.0.copy()).map(Self)
    }

    fn __copy__(&self, py: Python) -> Result<Self> {
        self.copy(py)
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__(&self, py: Python, _memo: &Bound<PyAny>) -> Result<Self> {
        self.copy(py)
    }

    /// A copy whose strides fall in the order of these axes, such as a device's `image_order`.
    fn copy_in_order(&self, py: Python, axes: Ints) -> Result<Self> {
        compute(py, || self.0.copy_in_order(&axes.0[..])).map(Self)
    }

    /// Overwrites it with another tensor, which broadcasts to its shape.
    fn copy_from(&self, py: Python, source: &Self) -> Result {
        compute(py, || self.0.copy_from(&source.0))
    }

    /// A copy in a dtype. A float becomes an integer by truncating and saturating.
    fn cast(&self, py: Python, dtype: Named) -> Result<Self> {
        compute(py, || self.0.cast(dtype.0)).map(Self)
    }

    /// A copy on any backend, in the same stride order.
    fn to_backend(&self, py: Python, backend: &Backend) -> Result<Self> {
        compute(py, || self.0.to_backend(&backend.0)).map(Self)
    }
}
