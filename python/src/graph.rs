//! Recording and replay, for the PyTorch backend. None of this is public.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::threads::{compute, compute_around};
use nn_host::{ErrorKind, graph};
use pyo3::prelude::*;
use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

thread_local! {
    /// The seed of this thread's next `draw`, recorded or replayed.
    static SEED: Cell<u64> = const { Cell::new(0) };
}

type Tensors<'py> = Vec<Bound<'py, Tensor>>;

fn borrowed<'a>(tensors: &'a Tensors) -> Vec<&'a nn_host::Tensor> {
    tensors.iter().map(|tensor| &tensor.get().0).collect()
}

fn wrapped(tensors: Vec<nn_host::Tensor>) -> Vec<Tensor> {
    tensors.into_iter().map(Tensor).collect()
}

/// Runs Python code for the host. An exception waits in `raised`, and the host sees a plain error.
fn catch<T>(raised: &mut Option<PyErr>, code: impl FnOnce() -> PyResult<T>) -> nn_host::Result<T> {
    code().map_err(|exception| {
        *raised = Some(exception);
        nn_host::Error::new(ErrorKind::Invalid, "Python raised an exception")
    })
}

/// Makes graphs that share what they compute from some constants.
#[pyclass(frozen, module = "nn_host._native")]
struct Recorder(graph::Recorder);

#[pymethods]
impl Recorder {
    #[new]
    fn new(constants: Tensors) -> Self {
        Self(graph::Recorder::new().constants(borrowed(&constants)))
    }

    /// The results of `calls(inputs)`, and their graph or the reason why they have none.
    fn record_and_run(
        &self,
        py: Python,
        backend: &Backend,
        inputs: Tensors,
        calls: Py<PyAny>,
    ) -> Result<(Vec<Tensor>, Py<PyAny>)> {
        let inputs = borrowed(&inputs);
        let mut raised = None;
        let outcome = compute_around(py, |call| {
            self.0.record_and_run(&backend.0, &inputs, |inputs| {
                call.back(|py| {
                    catch(&mut raised, || {
                        let outputs = calls.bind(py).call1((wrapped(inputs.to_vec()),))?;
                        Ok(borrowed(&outputs.extract()?).into_iter().cloned().collect())
                    })
                })
            })
        });
        let (outputs, graph) = outcome.map_err(|error| raised.map_or(error, Error::Python))?;
        let graph = match graph {
            Ok(graph) => Py::new(py, Graph(Mutex::new(graph)))?.into_any(),
            Err(why) => pyo3::types::PyString::new(py, &why.to_string()).into_any().unbind(),
        };
        Ok((wrapped(outputs), graph))
    }
}

/// Recorded calls. Threads that run one graph take turns.
#[pyclass(frozen, module = "nn_host._native")]
struct Graph(Mutex<graph::Graph>);

impl Graph {
    fn lock(&self) -> MutexGuard<'_, graph::Graph> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Graph {
    fn run(&self, py: Python, inputs: Tensors) -> Result<Vec<Tensor>> {
        let inputs = borrowed(&inputs);
        compute(py, || self.lock().run(inputs)).map(wrapped)
    }

    /// The results of a run, and its calls as text, each with its time.
    fn time(&self, py: Python, inputs: Tensors) -> Result<(Vec<Tensor>, String)> {
        let inputs = borrowed(&inputs);
        compute(py, || {
            let mut graph = self.lock();
            Ok((wrapped(graph.time(inputs)?), graph.optimized().to_string()))
        })
    }
}

/// Sets the seed from which this thread's draws count.
#[pyfunction]
fn seed_draws(seed: u64) {
    SEED.set(seed);
}

/// Calls `random` with the next seed. Each replay takes the next seed again.
#[pyfunction]
fn draw<'py>(random: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    let seed = SEED.get();
    let next = || Ok([SEED.replace(SEED.get().wrapping_add(1)).into()]);
    let mut raised = None;
    let drawn = graph::varying(["seed"], next, |_| catch(&mut raised, || random.call1((seed,))));
    drawn.map_err(|error| raised.map_or(Error::Host(error), Error::Python))
}

#[pyfunction]
fn is_recording() -> bool {
    graph::is_recording()
}

/// Whether no other tensor or library can see its memory.
#[pyfunction]
fn is_unique(tensor: &Tensor) -> bool {
    tensor.0.is_unique()
}

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Graph>()?;
    module.add_class::<Recorder>()?;
    module.add_function(wrap_pyfunction!(draw, module)?)?;
    module.add_function(wrap_pyfunction!(is_recording, module)?)?;
    module.add_function(wrap_pyfunction!(is_unique, module)?)?;
    module.add_function(wrap_pyfunction!(seed_draws, module)?)
}
