//! `nn_host._native`: nn-host's backends and tensors as Python classes.
//!
//! - A Python tensor holds one Rust handle, and drops it when it is freed.
//! - Whatever can take a backend's lock goes through [`threads::compute`], without the GIL.
//! - Functions return [`error::Result`], whose `?` takes the host's errors and Python's.

mod arrays;
mod backend;
mod call;
mod derived;
mod device;
mod discovery;
mod dlpack;
mod elements;
mod error;
mod graph;
mod log;
mod methods;
mod operators;
mod outputs;
mod programs;
mod tensor;
mod threads;
mod values;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("NEW", outputs::New)?;
    module.add_class::<backend::Backend>()?;
    module.add_class::<discovery::Registry>()?;
    module.add_class::<outputs::Accumulate>()?;
    module.add_class::<outputs::New>()?;
    module.add_class::<tensor::Tensor>()?;
    device::add_to(module)?;
    graph::add_to(module)?;
    methods::install(module.py())?;
    log::start();
    threads::guard_forks(module)
}
