//! Python's numbers, sequences and names as the host's values.

use crate::error::{Error, Result};
use nn_host::params::Value;
use nn_host::{DType, ErrorKind, Scalar};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

pub type Few<T> = SmallVec<[T; 8]>;

/// The items of a tuple or a list.
pub fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Few<Bound<'py, PyAny>>> {
    match value.cast::<PyTuple>() {
        Ok(tuple) => Some(tuple.iter().collect()),
        Err(_) => Some(value.cast::<PyList>().ok()?.iter().collect()),
    }
}

/// The items of a tuple or a list, or else the value alone.
pub fn one_or_more<'py>(value: &Bound<'py, PyAny>) -> Few<Bound<'py, PyAny>> {
    items(value).unwrap_or_else(|| Few::from_iter([value.clone()]))
}

/// A number of Python's or NumPy's, and whether it is a bool. An array is none, however small.
pub fn number(value: &Bound<PyAny>) -> Option<(Scalar, bool)> {
    if let Ok(real) = value.cast::<PyFloat>() {
        return Some((real.value().into(), false));
    }
    if value.is_instance_of::<PyBool>() || !value.is_instance_of::<PyInt>() {
        if let Ok(truth) = value.extract::<bool>() {
            return Some((truth.into(), true));
        }
        let is_array = value.hasattr(intern!(value.py(), "__len__")).unwrap_or(true);
        if is_array || is_complex(value) {
            return None;
        }
    }
    let signed = value.extract::<i64>().map(Scalar::from);
    let integer = signed.or_else(|_| value.extract::<u64>().map(Scalar::from));
    Some((integer.or_else(|_| value.extract::<f64>().map(Scalar::from)).ok()?, false))
}

/// NumPy's complex numbers convert to float, and lose their imaginary part.
fn is_complex(value: &Bound<PyAny>) -> bool {
    value.getattr("imag").and_then(|imaginary| imaginary.is_truthy()).unwrap_or(false)
}

pub fn scalar(value: &Bound<PyAny>) -> Result<Scalar> {
    Ok(number(value).ok_or_else(|| Error::expected("a number", value))?.0)
}

/// A shape or a list of axes: a sequence of integers, or one alone.
#[derive(Default)]
pub struct Ints(pub Few<i64>);

impl<'py> FromPyObject<'_, 'py> for Ints {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let integer = |item: &Bound<PyAny>| item.extract::<i64>();
        let all: PyResult<_> = match items(&value) {
            Some(items) => items.iter().map(integer).collect(),
            None if value.is_instance_of::<PyInt>() => Ok(Few::from_iter([integer(&value)?])),
            None => match value.try_iter() {
                // Any use refuses so many, and an iterator may be endless.
                Ok(items) => items.take(1 << 16).map(|item| integer(&item?)).collect(),
                Err(_) => Ok(Few::from_iter([integer(&value)?])),
            },
        };
        all.map(Self)
    }
}

/// The axes of a reduction. To the host an empty list is all of them, and to NumPy none.
pub fn reduced_axes(axes: Option<Ints>) -> Result<Few<i64>> {
    match axes {
        Some(Ints(axes)) if axes.is_empty() => {
            Err(Error::new(ErrorKind::Invalid, "axes is empty. To reduce them all, leave it out."))
        }
        axes => Ok(axes.unwrap_or_default().0),
    }
}

/// A parameter's value. The host says whether it suits the parameter.
pub fn parameter(name: &str, value: &Bound<PyAny>) -> Result<Value> {
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(text.to_str()?.into());
    }
    let is_list = value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>();
    match if is_list { None } else { number(value) } {
        Some((truth, true)) => Ok(Value::Bool(truth.to_f64() != 0.0)),
        Some((number, false)) => Ok(Value::Number(number)),
        None => match value.extract::<Ints>() {
            Ok(list) => Ok(Value::List(list.0.to_vec())),
            Err(_) => {
                let wanted = format!("a number, a str or a sequence of ints for {name}");
                Err(Error::expected(&wanted, value))
            }
        },
    }
}

/// A dtype, which Python knows by its name.
#[derive(Clone, Copy)]
pub struct Named(pub DType);

impl<'py> FromPyObject<'_, 'py> for Named {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let wanted = |_| Error::expected("a dtype's name, such as \"f32\"", &value);
        Ok(Self(dtype_named(value.extract().map_err(wanted)?).map_err(Error::Host)?))
    }
}

pub fn dtype_named(name: &str) -> nn_host::Result<DType> {
    DType::from_name(name).ok_or_else(|| {
        let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        let message = format!("{name:?} is none of the dtypes {}", names.join(", "));
        nn_host::Error::new(ErrorKind::DType, message)
    })
}

/// A dtype's name, interned.
pub fn dtype_name(py: Python<'_>, dtype: DType) -> Bound<'_, PyString> {
    static NAMES: [PyOnceLock<Py<PyString>>; DType::ALL.len() + 1] =
        [const { PyOnceLock::new() }; _];
    let intern = || PyString::intern(py, dtype.name()).unbind();
    NAMES[dtype.code() as usize].get_or_init(py, intern).bind(py).clone()
}
