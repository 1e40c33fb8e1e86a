//! Finding plugins and opening them. The package's Python side knows its own folders.

use crate::backend::{Backend, device, record};
use crate::error::Result;
use crate::threads::compute;
use nn_host::Options;
use nn_host::discovery::Candidate;
use pyo3::prelude::*;
use std::path::PathBuf;

/// The plugins that one search found.
#[pyclass(frozen, module = "nn_host._native")]
pub struct Registry(nn_host::Registry);

#[pymethods]
impl Registry {
    #[new]
    fn new(py: Python, folders: Vec<PathBuf>) -> Result<Self> {
        compute(py, || Ok(nn_host::Registry::discover_with(folders))).map(Self)
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn available(&self, py: Python) -> Result<Vec<String>> {
        compute(py, || Ok(self.0.available()))
    }

    fn discover<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyAny>>> {
        let describe = |candidate: &Candidate| {
            let found = compute(py, || Ok(candidate.devices()))?;
            let devices =
                found.iter().flatten().map(|it| device(py, it)).collect::<Result<Vec<_>>>()?;
            let rejection = found.err().map(|why| why.to_string());
            record(
                py,
                "Plugin",
                (candidate.name(), candidate.source().to_string(), devices, rejection),
            )
        };
        self.0.candidates().iter().map(describe).collect()
    }

    fn open(&self, py: Python, request: &str, options: Vec<(String, String)>) -> Result<Backend> {
        let options = options.iter().fold(Options::new(), |all, (key, value)| all.set(key, value));
        compute(py, || self.0.open_with(request, &options)).map(Backend)
    }
}
