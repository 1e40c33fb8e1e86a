//! Programs in the pointwise language.

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::outputs::{Outputs, results};
use crate::tensor::tensor;
use crate::threads::compute;
use crate::values::{Few, Ints, Named, items, one_or_more, reduced_axes, scalar};
use nn_host::{ErrorKind, Out, Pointwise};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

#[pymethods]
impl Backend {
    /// Runs a program in the pointwise language for each element of its inputs, which broadcast.
    ///
    /// The program reads `x0`, `x1`, ... and the weights `w0`, `w1`, ..., and sets `y0`, `y1`, ...
    /// A weight is a number of y0's dtype, or a pair of a number and a dtype. `dtypes` has those of
    /// the new outputs, by default x0's. `out` and the result are as for `call`.
    #[pyo3(signature = (code, /, *inputs, weights = None, dtypes = None, out = None))]
    fn pointwise<'py>(
        &self,
        code: &str,
        inputs: &Bound<'py, PyTuple>,
        weights: Option<&Bound<'py, PyAny>>,
        dtypes: Option<&Bound<'py, PyAny>>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        run(self.0.pointwise(code), inputs, weights, dtypes, out)
    }

    /// Runs a program as `pointwise` does, and folds its results along `axes`, by default all.
    ///
    /// `init` sets each `reduce_yN`, and `combine`, which must be associative, folds `yN` into it.
    /// The outputs keep those axes with length 1, and are multiplied by their `alphas`.
    #[pyo3(signature = (
        code, init, combine, /, *inputs,
        axes = None, alphas = None, weights = None, dtypes = None, out = None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn pointwise_reduce<'py>(
        &self,
        code: &str,
        init: &str,
        combine: &str,
        inputs: &Bound<'py, PyTuple>,
        axes: Option<Ints>,
        alphas: Option<&Bound<'py, PyAny>>,
        weights: Option<&Bound<'py, PyAny>>,
        dtypes: Option<&Bound<'py, PyAny>>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        let mut program = self.0.pointwise_reduce(code, init, combine);
        program = program.axes(&reduced_axes(axes)?[..]);
        for alpha in each(alphas) {
            program = program.alpha(alpha.extract()?);
        }
        run(program, inputs, weights, dtypes, out)
    }
}

fn each<'py>(value: Option<&Bound<'py, PyAny>>) -> Few<Bound<'py, PyAny>> {
    value.map(one_or_more).unwrap_or_default()
}

fn run<'py>(
    program: Pointwise,
    inputs: &Bound<'py, PyTuple>,
    weights: Option<&Bound<'py, PyAny>>,
    dtypes: Option<&Bound<'py, PyAny>>,
    out: Option<&Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    let py = inputs.py();
    let inputs: Few<_> = inputs.iter().collect();
    let outputs = Outputs::new(out);
    let mut program = program.inputs(inputs.iter().map(tensor).collect::<Result<Few<_>>>()?);
    for weight in each(weights) {
        program = match items(&weight).as_deref() {
            Some([value, dtype]) => program.weight_as(scalar(value)?, dtype.extract::<Named>()?.0),
            _ => program.weight(scalar(&weight)?),
        };
    }
    let requests = outputs.requests()?;
    let dtypes = each(dtypes);
    for output in 0..requests.len().max(dtypes.len()) {
        let dtype = dtypes.get(output).map(|dtype| dtype.extract::<Option<Named>>()).transpose()?;
        program = match (requests.get(output).copied().unwrap_or(Out::New), dtype.flatten()) {
            (Out::New, Some(Named(dtype))) => program.output_as(dtype),
            (Out::Into(given) | Out::Accumulate(given, _), Some(Named(dtype)))
                if given.dtype() != dtype =>
            {
                let own = given.dtype();
                let message = format!("y{output} is {dtype} in dtypes, but {own} in out");
                return Err(Error::new(ErrorKind::DType, message));
            }
            (request, _) => program.output(request),
        };
    }
    results(py, compute(py, || program.run())?, |output| outputs.given(output))
}
