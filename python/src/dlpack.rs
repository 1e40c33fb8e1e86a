//! DLPack's Python protocol: capsules, and who deletes what is in them.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::compute;
use nn_host::ErrorKind;
use nn_host::dlpack::{CPU, Export, Managed};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A form of DLPack's struct, with its capsule's name before and after a consumer takes it.
struct Form {
    fresh: &'static CStr,
    used: &'static CStr,
    managed: fn(NonNull<c_void>) -> Managed,
}

const LEGACY: Form =
    Form { fresh: c"dltensor", used: c"used_dltensor", managed: |at| Managed::Legacy(at.cast()) };
const VERSIONED: Form = Form {
    fresh: c"dltensor_versioned",
    used: c"used_dltensor_versioned",
    managed: |at| Managed::Versioned(at.cast()),
};

/// What a capsule holds, unless a consumer has taken it.
///
/// # Safety
/// `capsule` is a Python object, and the thread has the GIL.
unsafe fn contents(capsule: *mut ffi::PyObject) -> Option<(&'static Form, Managed)> {
    // SAFETY: the caller's promise. Neither call sets an exception.
    unsafe {
        let holds = |form: &&Form| ffi::PyCapsule_IsValid(capsule, form.fresh.as_ptr()) != 0;
        let form = [&LEGACY, &VERSIONED].into_iter().find(holds)?;
        let pointer = NonNull::new(ffi::PyCapsule_GetPointer(capsule, form.fresh.as_ptr()))?;
        Some((form, (form.managed)(pointer)))
    }
}

unsafe extern "C" fn delete_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this once, with the GIL, and no consumer has taken what is found.
    unsafe { contents(capsule).map(|(_, managed)| managed.delete()) };
}

fn rename(capsule: &Bound<PyCapsule>, name: &'static CStr) {
    // SAFETY: it is a valid capsule, and the name outlives it.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), name.as_ptr()) };
}

/// The capsule of an array, in DLPack 1 if its library knows that.
fn capsule_of<'py>(source: &Bound<'py, PyAny>) -> Result<Bound<'py, PyCapsule>> {
    if let Ok(capsule) = source.cast::<PyCapsule>() {
        return Ok(capsule.clone());
    }
    let py = source.py();
    let Some(export) = source.getattr_opt(intern!(py, "__dlpack__"))? else {
        return Err(Error::expected("an array with __dlpack__, or a DLPack capsule", source));
    };
    let version = [(intern!(py, "max_version"), (1, 0))].into_py_dict(py)?;
    let capsule = match export.call((), Some(&version)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0(),
        capsule => capsule,
    };
    Ok(capsule?.cast_into().map_err(PyErr::from)?)
}

/// A tensor of another library's array. It shares the memory where it can, unless `copy` says
/// which to do.
pub fn import(
    backend: &nn_host::Backend,
    source: &Bound<PyAny>,
    copy: Option<bool>,
) -> Result<nn_host::Tensor> {
    let capsule = capsule_of(source)?;
    // SAFETY: `capsule` proves both.
    let Some((form, managed)) = (unsafe { contents(capsule.as_ptr()) }) else {
        let message = "the capsule holds no DLPack tensor, or has been used. Export a new one.";
        return Err(Error::new(ErrorKind::Invalid, message));
    };
    // The name says that it is ours, also to threads that run while it is copied.
    rename(&capsule, form.used);
    let copied = || {
        // SAFETY: the capsule's name vouches for the struct. As with any array in Python, it is for
        // the user to keep other threads from writing it meanwhile.
        let tensor = compute(source.py(), || unsafe { managed.copy_to(backend) })?;
        // SAFETY: it is ours, and nothing refers to it.
        unsafe { managed.delete() };
        Ok(tensor)
    };
    // SAFETY: as for the copy.
    let shared = || Ok(unsafe { managed.share(backend) }?);
    let tensor = match copy {
        Some(false) => shared(),
        None if backend.uses_host_memory() => shared().or_else(|_: Error| copied()),
        _ => copied(),
    };
    tensor.inspect_err(|_| rename(&capsule, form.fresh))
}

/// An export on the heap, where a consumer's deleter frees it.
fn leak<Header>(export: Export<Header>, form: &Form) -> Managed {
    (form.managed)(NonNull::from(Box::leak(Box::new(export))).cast())
}

#[pymethods]
impl Backend {
    /// A tensor of an array that has `__dlpack__`, or of a DLPack capsule, in the same stride order.
    ///
    /// It shares the memory if the backend uses the host's and no stride is negative, and is
    /// otherwise a copy. `copy=True` always copies, and `copy=False` never.
    #[pyo3(signature = (array, /, *, copy = None))]
    #[expect(clippy::wrong_self_convention, reason = "it is the array API's name")]
    fn from_dlpack(&self, array: &Bound<PyAny>, copy: Option<bool>) -> Result<Tensor> {
        import(&self.0, array, copy).map(Tensor)
    }
}

#[pymethods]
impl Tensor {
    /// Its memory for another library, or from a GPU a copy in the same stride order.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyCapsule>> {
        if stream.is_some() || dl_device.is_some_and(|device| device != (CPU, 0)) {
            return Err(
                PyBufferError::new_err("nn exports only host memory, with no stream").into()
            );
        }
        let copy = copy.unwrap_or(!self.0.backend().uses_host_memory());
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        let export = || match is_versioned {
            true => Ok(leak(Export::versioned(&self.0, copy)?, &VERSIONED)),
            false => Ok(leak(Export::legacy(&self.0, copy)?, &LEGACY)),
        };
        let managed = if copy { compute(py, export) } else { export().map_err(Error::Host) };
        let managed = managed.map_err(|error| match error {
            Error::Host(error) if error.kind() == ErrorKind::Unsupported => {
                PyBufferError::new_err(error.to_string()).into()
            }
            error => error,
        })?;
        let (pointer, name) = match managed {
            Managed::Versioned(at) => (at.cast(), VERSIONED.fresh),
            Managed::Legacy(at) => (at.cast(), LEGACY.fresh),
        };
        // SAFETY: the pointer is what the name says, and its consumer or the destructor frees it.
        Ok(unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, pointer, name, Some(delete_unused))
        }?)
    }

    /// The host, which is where an export is.
    fn __dlpack_device__(&self) -> (i32, i32) {
        (CPU, 0)
    }
}
