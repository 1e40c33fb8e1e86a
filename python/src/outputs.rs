//! The `out` of a call, and its results as Python objects.

use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::values::{Few, one_or_more};
use nn_host::Out;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// The type of `NEW`, which asks in `out` for a new tensor.
#[pyclass(frozen, module = "nn_host")]
pub struct New;

#[pymethods]
impl New {
    fn __repr__(&self) -> &'static str {
        "nn_host.NEW"
    }
}

/// In `out`, makes a float tensor become `factor * tensor + result`.
#[pyclass(frozen, get_all, module = "nn_host")]
pub struct Accumulate {
    tensor: Py<Tensor>,
    factor: f64,
}

#[pymethods]
impl Accumulate {
    #[new]
    #[pyo3(signature = (tensor, factor = 1.0))]
    fn new(tensor: Py<Tensor>, factor: f64) -> Self {
        Self { tensor, factor }
    }
}

/// What the caller said of each output. Those past the end are left to the host.
pub struct Outputs<'py>(Few<Bound<'py, PyAny>>);

impl<'py> Outputs<'py> {
    pub fn new(out: Option<&Bound<'py, PyAny>>) -> Self {
        Self(out.map(one_or_more).unwrap_or_default())
    }

    pub fn requests(&self) -> Result<Few<Out<'_>>> {
        self.0.iter().map(request).collect()
    }

    /// The caller's tensor that takes an output.
    pub fn given(&self, output: usize) -> Option<Bound<'py, PyAny>> {
        let out = self.0.get(output)?;
        match out.cast::<Accumulate>() {
            Ok(sum) => Some(sum.get().tensor.bind(out.py()).clone().into_any()),
            Err(_) => out.is_instance_of::<Tensor>().then(|| out.clone()),
        }
    }
}

fn request<'a>(out: &'a Bound<PyAny>) -> Result<Out<'a>> {
    if let Ok(tensor) = out.cast::<Tensor>() {
        Ok(Out::Into(&tensor.get().0))
    } else if out.is_none() {
        Ok(Out::Skip)
    } else if out.is_instance_of::<New>() {
        Ok(Out::New)
    } else if let Ok(sum) = out.cast::<Accumulate>() {
        Ok(Out::Accumulate(&sum.get().tensor.get().0, sum.get().factor))
    } else {
        Err(Error::expected("a Tensor, Accumulate, NEW or None in out", out))
    }
}

/// One result alone, and several as a tuple. An output that went into one of the caller's tensors
/// is the very object that `existing` gives for it.
pub fn results<'py>(
    py: Python<'py>,
    tensors: Vec<Option<nn_host::Tensor>>,
    existing: impl Fn(usize) -> Option<Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    let object = |(output, tensor): (usize, Option<nn_host::Tensor>)| match tensor {
        None => Ok(py.None().into_bound(py)),
        Some(tensor) => match existing(output) {
            Some(object) => Ok(object),
            None => Bound::new(py, Tensor(tensor)).map(Bound::into_any),
        },
    };
    let mut objects = tensors.into_iter().enumerate().map(object).collect::<PyResult<Few<_>>>()?;
    Ok(if objects.len() == 1 { objects.remove(0) } else { PyTuple::new(py, objects)?.into_any() })
}
