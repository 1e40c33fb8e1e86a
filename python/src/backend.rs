//! An open backend, and what it says about itself.

use crate::error::Result;
use crate::threads::compute;
use nn_host::Op;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

/// One open backend on one device: an in-order queue, and the memory of its tensors.
///
/// Any thread can use it. Each `open` makes a new one, whose tensors mix with no other's.
#[pyclass(frozen, eq, hash, weakref, module = "nn_host")]
#[derive(PartialEq)]
pub struct Backend(pub nn_host::Backend);

impl Hash for Backend {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name().hash(state);
    }
}

/// One of the named tuples of `nn_host._records`.
pub fn record<'py>(
    py: Python<'py>,
    class: &str,
    fields: impl pyo3::call::PyCallArgs<'py>,
) -> Result<Bound<'py, PyAny>> {
    Ok(py.import("nn_host._records")?.getattr(class)?.call1(fields)?)
}

pub fn device<'py>(py: Python<'py>, device: &nn_host::Device) -> Result<Bound<'py, PyAny>> {
    let fields = (
        &device.name,
        device.kind.name(),
        &device.driver,
        device.memory,
        device.largest_buffer,
        PyTuple::new(py, device.image_order)?,
        PyTuple::new(py, device.weight_order)?,
    );
    record(py, "Device", fields)
}

#[pymethods]
impl Backend {
    /// Its name, such as "cpu".
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Where its plugin came from.
    #[getter]
    fn source(&self) -> String {
        self.0.source().to_string()
    }

    /// The device that it runs on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        device(py, self.0.device())
    }

    /// Whether its tensors are in the host's memory, and its calls have finished when they return.
    #[getter]
    fn uses_host_memory(&self) -> bool {
        self.0.uses_host_memory()
    }

    /// Whether a fallback to another backend is an error.
    #[getter]
    fn is_strict(&self) -> bool {
        self.0.is_strict()
    }

    /// The names of nn's operations, and then of the plugin's own.
    fn operations(&self) -> Vec<&'static str> {
        let own = self.0.custom_ops().iter().map(|op| op.name());
        Op::ALL.iter().map(|op| op.name()).chain(own).collect()
    }

    /// What it has done since it was opened.
    fn counters<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let all = compute(py, || Ok(self.0.counters()))?;
        let served =
            |kernels, composed, fallbacks| record(py, "Served", (kernels, composed, fallbacks));
        let mut operations = BTreeMap::new();
        for (op, counts) in all.operations.iter().filter(|&(&op, _)| op != Op::Custom) {
            operations
                .insert(op.name(), served(counts.kernels, counts.composed, counts.fallbacks)?);
        }
        for (name, &count) in &all.custom {
            operations.insert(name, served(count, 0, 0)?);
        }
        let fields = (
            all.kernels,
            all.composed,
            all.fallbacks,
            all.dispatches,
            all.allocations,
            all.readbacks,
            all.uploads,
            all.lists,
            operations,
            &all.plugin,
        );
        record(py, "Counters", fields)
    }

    /// How many bytes it holds.
    fn memory<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let memory = compute(py, || Ok(self.0.memory()))?;
        record(py, "Memory", (memory.in_use, memory.pooled, memory.peak))
    }

    /// Waits for all queued work, and raises its error if it failed.
    fn sync(&self, py: Python) -> Result {
        compute(py, || self.0.sync())
    }

    /// Returns pooled memory, and the plugin's caches, to the device.
    fn trim(&self, py: Python) -> Result {
        compute(py, || {
            self.0.trim();
            Ok(())
        })
    }

    fn __repr__(&self) -> String {
        format!("<Backend {}:{} on {}>", self.0.name(), self.0.device_index(), self.0.device().name)
    }
}
