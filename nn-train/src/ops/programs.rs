//! Pointwise programs, whose gradients are derived from their instructions.

use crate::{Var, ensure, error};
use nn_host::{Pointwise, Result, Tensor};

/// A backward pass is one program, which has at most so many outputs.
const MOST_INPUTS: usize = 32;

fn call<'a>(code: &'a str, inputs: &'a [Tensor], weights: &[f64]) -> Result<Pointwise<'a>> {
    let first = inputs.first().ok_or_else(|| error!(Invalid, "pointwise: it needs an input"))?;
    Ok(first.backend().pointwise(code).inputs(inputs).weights(weights.iter().copied()))
}

/// Programs in the [pointwise language](nn_host::Pointwise).
impl Var {
    /// Runs a program with one output, which has x0's dtype. Its backward pass is one program too.
    ///
    /// The inputs broadcast, and those that hold floats get gradients. The side of a branch that is
    /// not taken gives none, even where it is NaN.
    ///
    /// ```
    /// use nn_train::Var;
    ///
    /// let x = Var::parameter(nn_host::open("cpu")?.tensor(&[-4.0_f32, 4.0])?)?;
    /// Var::pointwise("y0 = x0 > 0 ? sqrt(x0) : w0 * x0;", [&x], &[0.5])?.sum(..)?.backward()?;
    /// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [0.5, 0.25]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn pointwise<'a>(
        code: &str,
        inputs: impl IntoIterator<Item = &'a Var>,
        weights: &[f64],
    ) -> Result<Var> {
        Self::pointwise_outputs(code, inputs, weights).map(|[only]| only)
    }

    /// The same with `N` outputs. Each that gets a gradient has a backward program of its own.
    pub fn pointwise_outputs<'a, const N: usize>(
        code: &str,
        inputs: impl IntoIterator<Item = &'a Var>,
        weights: &[f64],
    ) -> Result<[Var; N]> {
        let inputs = Vec::from_iter(inputs.into_iter().map(Some));
        ensure!(
            inputs.len() <= MOST_INPUTS,
            Invalid,
            "pointwise: it has {} inputs, and the limit for a Var is {MOST_INPUTS}",
            inputs.len()
        );
        let values = Vec::from_iter(inputs.iter().flatten().map(|input| input.value.clone()));
        ensure!(
            !super::any_tracked(&inputs) || values[0].dtype().is_float(),
            DType,
            "pointwise: the outputs have x0's dtype, and {} has no gradient. Make a float the first input.",
            values[0].dtype()
        );
        let mut results = call(code, &values, weights)?.tensors::<N>()?.map(Var::from);

        for (output, result) in results.iter_mut().enumerate() {
            let (code, weights) = (code.to_owned(), weights.to_vec());
            let value = result.value.clone();
            *result =
                Var::record("pointwise", value, &inputs, values.clone(), move |values, flow| {
                    let dy = flow.dy()?;
                    let is_wanted = |input: usize| flow.input(input).is_some();
                    let gradients =
                        call(&code, &values, &weights)?.gradients(output, &dy, is_wanted)?;
                    let wanted =
                        Vec::from_iter((0..values.len()).filter(|&input| is_wanted(input)));
                    let mut pairs = wanted.into_iter().zip(gradients);
                    pairs.try_for_each(|(input, gradient)| flow.add(input, || Ok(gradient)))
                })?;
        }
        Ok(results)
    }
}
