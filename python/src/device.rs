//! What PyTorch's device needs beyond the public classes. None of this is public.

use crate::backend::Backend;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::threads::compute;
use crate::values::{Few, Ints, Named};
use pyo3::prelude::*;

/// Any view of the bytes of a tensor's storage, in any dtype.
#[pyfunction]
fn reinterpret(
    tensor: &Tensor,
    dtype: Named,
    shape: Ints,
    strides: Ints,
    offset: usize,
) -> Result<Tensor> {
    // A negative number becomes one that no storage holds.
    let [shape, strides] =
        [shape, strides].map(|ints| Few::from_iter(ints.0.iter().map(|&int| int as usize)));
    Ok(Tensor(tensor.0.reinterpret(dtype.0, &shape, &strides, offset)?))
}

#[pyfunction]
fn write_count(tensor: &Tensor) -> u64 {
    tensor.0.write_count()
}

#[pyfunction]
fn reset_peak_memory(py: Python, backend: &Backend) -> Result {
    compute(py, || {
        backend.0.reset_peak_memory();
        Ok(())
    })
}

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(reinterpret, module)?)?;
    module.add_function(wrap_pyfunction!(write_count, module)?)?;
    module.add_function(wrap_pyfunction!(reset_peak_memory, module)?)
}
