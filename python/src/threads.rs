//! Computing without the GIL, and forking only between calls.

use crate::error::Result;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Each call holds it for reading, and a fork for writing. A child would otherwise inherit the
/// locks of calls that never end there.
static CALLS: RwLock<()> = RwLock::new(());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Runs work of the host's without the GIL. `work` must not call this again.
///
/// No thread may wait for a backend's lock with the GIL, however small its call: the lock's holder
/// may be dropping imported memory, whose deleter waits for the GIL.
pub fn compute<T: Send>(py: Python, work: impl FnOnce() -> nn_host::Result<T> + Send) -> Result<T> {
    compute_around(py, |_| work())
}

/// The same for work that runs Python code in between.
pub fn compute_around<T: Send>(
    py: Python,
    work: impl FnOnce(&mut Call) -> nn_host::Result<T> + Send,
) -> Result<T> {
    let result = py.detach(|| work(&mut Call::begin()));
    crate::log::deliver(py)?;
    Ok(result?)
}

/// Work of the host's that a fork waits for.
pub struct Call(Option<RwLockReadGuard<'static, ()>>);

impl Call {
    fn begin() -> Self {
        // Other hooks and signal handlers run on the thread that forks, which has the lock already.
        let is_forking = FORKING.try_with(|guard| guard.borrow().is_some()).unwrap_or(false);
        Self((!is_forking).then(|| CALLS.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Runs Python code, which may compute or fork. The work holds none of the host's locks.
    pub fn back<T>(&mut self, code: impl FnOnce(Python) -> T) -> T {
        self.0.take();
        let value = Python::attach(code);
        *self = Self::begin();
        value
    }
}

#[pyfunction]
fn before_fork(py: Python) {
    py.detach(|| FORKING.set(Some(CALLS.write().unwrap_or_else(PoisonError::into_inner))));
}

#[pyfunction]
fn after_fork() {
    FORKING.take();
}

/// Makes `os.fork` wait for the calls of other threads.
pub fn guard_forks(module: &Bound<PyModule>) -> PyResult<()> {
    let hooks = PyDict::new(module.py());
    hooks.set_item("before", wrap_pyfunction!(before_fork, module)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(after_fork, module)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(after_fork, module)?)?;
    module.py().import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}
