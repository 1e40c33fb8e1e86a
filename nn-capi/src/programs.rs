//! The functions that run programs in the pointwise language.

use crate::error::{Status, guard, invalid};
use crate::pointers::{self, Count, Items, Text, present};
use crate::request::given;
use crate::tensors::{In, Made};
use nn_host::{Backend, DType, Out, Result, Scalar, Tensor};

/// A call of a program, which the typed functions and `nn_call` both put together.
#[derive(Default)]
pub(crate) struct Program<'a> {
    pub(crate) backend: Option<&'a Backend>,
    pub(crate) code: &'a str,
    pub(crate) fold: Option<(&'a str, &'a str)>,
    pub(crate) inputs: &'a [In<'a>],
    pub(crate) weights: Vec<Scalar>,
    pub(crate) weight_dtypes: Vec<Option<DType>>,
    pub(crate) axes: Option<Vec<i64>>,
    pub(crate) alphas: Vec<f64>,
    pub(crate) outputs: Vec<Out<'a>>,
}

impl Program<'_> {
    pub(crate) fn run(self) -> Result<Vec<Option<Tensor>>> {
        let inputs = self
            .inputs
            .iter()
            .map(|&input| present("an input", input))
            .collect::<Result<Vec<_>>>()?;
        let first = inputs
            .first()
            .copied()
            .or(self.outputs.iter().find_map(|&out| crate::request::target(out)));
        let backend = self.backend.or(first.map(Tensor::backend));
        let backend =
            backend.ok_or_else(|| invalid("a program needs an input or a given output"))?;
        let mut call = match self.fold {
            Some((init, combine)) => backend.pointwise_reduce(self.code, init, combine),
            None => backend.pointwise(self.code),
        };
        let count = self.outputs.len();
        call = call.inputs(inputs).outputs(self.outputs);
        for (index, value) in self.weights.into_iter().enumerate() {
            call = match self.weight_dtypes.get(index) {
                Some(&Some(dtype)) => call.weight_as(value, dtype),
                _ => call.weight(value),
            };
        }
        call = self.alphas.into_iter().fold(call, |call, alpha| call.alpha(alpha));
        call = self.axes.into_iter().fold(call, |call, axes| call.axes(axes));
        match call.output_count()? {
            found if found == count => call.run(),
            found => Err(invalid(format!(
                "output_count is {count}, but the code sets y0 to y{}",
                found - 1
            ))),
        }
    }
}

/// The arguments that all four functions have.
struct Common<'a>(Text<'a>, Items<'a, In<'a>>, Count, Items<'a, f64>, Items<'a, i32>, Count);

impl<'a> Common<'a> {
    fn program(&self) -> Result<Program<'a>> {
        let &Self(code, inputs, input_count, weights, dtypes, weight_count) = self;
        let dtype = |&code: &i32| (code != 0).then(|| pointers::dtype(code)).transpose();
        Ok(Program {
            code: code.get("code")?,
            inputs: inputs.get("inputs", input_count)?,
            weights: weights
                .get("weights", weight_count)?
                .iter()
                .map(|&value| value.into())
                .collect(),
            weight_dtypes: dtypes
                .optional("weight_dtypes", weight_count)?
                .iter()
                .map(dtype)
                .collect::<Result<_>>()?,
            ..Program::default()
        })
    }

    fn reduction(
        &self,
        fold: [Text<'a>; 2],
        axes: (Items<i64>, Count),
        alphas: (Items<f64>, Count),
    ) -> Result<Program<'a>> {
        Ok(Program {
            fold: Some((fold[0].get("init")?, fold[1].get("combine")?)),
            axes: Some(axes.0.axes("axes", axes.1)?.into()),
            alphas: alphas.0.optional("alphas", alphas.1)?.into(),
            ..self.program()?
        })
    }
}

fn run_new<'a>(
    function: &str,
    places: Made,
    count: Count,
    program: impl FnOnce() -> Result<Program<'a>>,
) -> Status {
    places.make_each(function, "outputs", count, || {
        Program { outputs: vec![Out::New; count.get()], ..program()? }.run()
    })
}

fn run_into<'a>(
    program: Program<'a>,
    outputs: Items<'a, In<'a>>,
    factors: Items<f64>,
    count: Count,
) -> Result<()> {
    let (outputs, factors) = (outputs.get("outputs", count)?, factors.optional("factors", count)?);
    let factors = factors.iter().copied().chain(std::iter::repeat(0.0));
    let outputs = outputs
        .iter()
        .zip(factors)
        .map(|(&tensor, factor)| present("an output", given(tensor, factor)));
    Program { outputs: outputs.collect::<Result<_>>()?, ..program }.run().map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn nn_pointwise(
    code: Text,
    inputs: Items<In>,
    input_count: Count,
    weights: Items<f64>,
    weight_dtypes: Items<i32>,
    weight_count: Count,
    outputs: Made,
    output_count: Count,
) -> Status {
    let common = Common(code, inputs, input_count, weights, weight_dtypes, weight_count);
    run_new("nn_pointwise", outputs, output_count, || common.program())
}

#[unsafe(no_mangle)]
extern "C" fn nn_pointwise_into(
    code: Text,
    inputs: Items<In>,
    input_count: Count,
    weights: Items<f64>,
    weight_dtypes: Items<i32>,
    weight_count: Count,
    outputs: Items<In>,
    factors: Items<f64>,
    output_count: Count,
) -> Status {
    let common = Common(code, inputs, input_count, weights, weight_dtypes, weight_count);
    guard("nn_pointwise_into", || run_into(common.program()?, outputs, factors, output_count))
}

#[unsafe(no_mangle)]
extern "C" fn nn_pointwise_reduce(
    code: Text,
    init: Text,
    combine: Text,
    inputs: Items<In>,
    input_count: Count,
    weights: Items<f64>,
    weight_dtypes: Items<i32>,
    weight_count: Count,
    axes: Items<i64>,
    axis_count: Count,
    outputs: Made,
    alphas: Items<f64>,
    output_count: Count,
) -> Status {
    let common = Common(code, inputs, input_count, weights, weight_dtypes, weight_count);
    let program = || common.reduction([init, combine], (axes, axis_count), (alphas, output_count));
    run_new("nn_pointwise_reduce", outputs, output_count, program)
}

#[unsafe(no_mangle)]
extern "C" fn nn_pointwise_reduce_into(
    code: Text,
    init: Text,
    combine: Text,
    inputs: Items<In>,
    input_count: Count,
    weights: Items<f64>,
    weight_dtypes: Items<i32>,
    weight_count: Count,
    axes: Items<i64>,
    axis_count: Count,
    outputs: Items<In>,
    alphas: Items<f64>,
    betas: Items<f64>,
    output_count: Count,
) -> Status {
    let common = Common(code, inputs, input_count, weights, weight_dtypes, weight_count);
    guard("nn_pointwise_reduce_into", || {
        let program =
            common.reduction([init, combine], (axes, axis_count), (alphas, output_count))?;
        run_into(program, outputs, betas, output_count)
    })
}
