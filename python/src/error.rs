//! The host's errors as the exceptions of `nn_host._errors`.

use nn_host::ErrorKind;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error of either side. One of the host's needs no GIL until it is raised.
pub enum Error {
    Host(nn_host::Error),
    Python(PyErr),
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Host(nn_host::Error::new(kind, message))
    }

    /// The `TypeError` for a value that is not what was expected.
    pub fn expected(what: &str, found: &Bound<PyAny>) -> Self {
        let class = found.get_type().fully_qualified_name();
        let message = class.map(|class| format!("expected {what}, not {class}"));
        Self::Python(message.map_or_else(|error| error, PyTypeError::new_err))
    }
}

impl From<nn_host::Error> for Error {
    fn from(error: nn_host::Error) -> Self {
        Self::Host(error)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Python(error) => error,
            Error::Host(error) => Python::attach(|py| {
                exception(py, &error).map_or_else(|other| other, PyErr::from_value)
            }),
        }
    }
}

fn exception<'py>(py: Python<'py>, error: &nn_host::Error) -> PyResult<Bound<'py, PyAny>> {
    let class = format!("{:?}Error", error.kind());
    py.import("nn_host._errors")?.getattr(class)?.call1((error.to_string(),))
}
