//! Recurrent layers, in one direction and with the batch first.

use super::bound;
use crate::arguments::{expect_like_weights, length, on_behalf_of};
use crate::{Init, Var, ensure, module};
use nn_host::{Activation::Identity, Result};

/// Defines a layer with PyTorch's four weights, in which so many gates lie one after another.
macro_rules! recurrent {
    ($(#[doc = $doc:literal])* $name:ident: $gates:literal) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            /// `[gates * width, inputs]`.
            pub weight_ih: Var,
            /// `[gates * width, width]`.
            pub weight_hh: Var,
            /// `[gates * width]`.
            pub bias_ih: Var,
            /// `[gates * width]`.
            pub bias_hh: Var,
        }
        module!($name: weight_ih, weight_hh, bias_ih, bias_hh);

        impl $name {
            /// A layer whose state has this width.
            pub fn new(init: &Init, inputs: usize, width: usize) -> Result<Self> {
                let rows = width.saturating_mul($gates);
                let draw = |shape: &[usize]| init.parameter(init.uniform(shape, bound(width as f64))?);
                Ok(Self {
                    weight_ih: draw(&[rows, inputs])?,
                    weight_hh: draw(&[rows, width])?,
                    bias_ih: draw(&[rows])?,
                    bias_hh: draw(&[rows])?,
                })
            }
        }
    };
}

recurrent! {
    /// A long short-term memory, with the gates input, forget, cell and output.
    Lstm: 4
}

recurrent! {
    /// A gated recurrent unit, with the gates reset, update and new.
    Gru: 3
}

/// Runs `step` on each position of x, whose products with the input's weights are made all at once.
/// The first part of the state is the output.
fn scan<const N: usize>(
    x: &Var,
    start: Option<&[Var; N]>,
    [weight_ih, bias_ih, weight_hh]: [&Var; 3],
    step: impl Fn(&Var, &[Var; N]) -> Result<[Var; N]>,
) -> Result<(Var, [Var; N])> {
    let (inputs, width) = (length(weight_ih, 1)?, length(weight_hh, 1)?);
    let shape = x.shape();
    ensure!(
        matches!(*shape, [_, steps, found] if steps > 0 && found == inputs),
        Shape,
        "x must be [batch, steps, {inputs}] with at least one step, not {shape:?}"
    );
    expect_like_weights(x, bias_ih)?;
    let wanted = [shape[0], width];
    let mut state = match start {
        Some(state) => state.clone(),
        None => {
            let zeros = Var::from(x.backend().zeros(wanted, x.dtype())?);
            std::array::from_fn(|_| zeros.clone())
        }
    };
    for found in state.iter().map(Var::shape) {
        ensure!(found == wanted, Shape, "the state must be {wanted:?}, not {found:?}");
    }
    let projected = x.swap_axes(0, 1)?.contiguous()?.linear(weight_ih, Some(bias_ih), Identity)?;
    let mut outputs = Vec::new();
    for gates in projected.unbind(0)? {
        state = step(&gates, &state)?;
        outputs.push(state[0].clone());
    }
    Ok((Var::stack(&outputs, 1)?, state))
}

/// The gates that lie side by side in each row.
fn gates<const N: usize>(all: &Var, width: usize) -> Result<[Var; N]> {
    let parts = all.split_with_sizes(&[width; N], 1)?;
    Ok(std::array::from_fn(|gate| parts[gate].clone()))
}

impl Lstm {
    /// Takes `[batch, steps, inputs]` to `[batch, steps, width]` and the last state. A state is the
    /// hidden values and the cell, each `[batch, width]`. With none given, it starts from zeros.
    pub fn forward(&self, x: &Var, state: Option<&[Var; 2]>) -> Result<(Var, [Var; 2])> {
        let step = |input: &Var, [hidden, cell]: &[Var; 2]| {
            let all =
                hidden.linear_residual(&self.weight_hh, Some(&self.bias_hh), input, Identity)?;
            let [input, forget, candidate, output] = gates(&all, cell.shape()[1])?;
            let code = "y0 = sigmoid(x0) * x1 + sigmoid(x2) * tanh(x3);";
            let cell = Var::pointwise(code, [&forget, cell, &input, &candidate], &[])?;
            Ok([Var::pointwise("y0 = sigmoid(x0) * tanh(x1);", [&output, &cell], &[])?, cell])
        };
        let weights = [&self.weight_ih, &self.bias_ih, &self.weight_hh];
        on_behalf_of("Lstm", || scan(x, state, weights, step), || Ok(()))
    }
}

impl Gru {
    /// Takes `[batch, steps, inputs]` to `[batch, steps, width]` and the last state, `[batch, width]`.
    /// With none given, it starts from zeros.
    pub fn forward(&self, x: &Var, state: Option<&Var>) -> Result<(Var, Var)> {
        let step = |input: &Var, [hidden]: &[Var; 1]| {
            let width = hidden.shape()[1];
            let own = hidden.linear(&self.weight_hh, Some(&self.bias_hh), Identity)?;
            let (input, own) = (gates::<3>(input, width)?, gates::<3>(&own, width)?);
            let code = "dtype fresh = tanh(x2 + sigmoid(x0 + x3) * x5);
                        y0 = fresh + sigmoid(x1 + x4) * (x6 - fresh);";
            Var::pointwise_outputs(code, input.iter().chain(&own).chain([hidden]), &[])
        };
        let weights = [&self.weight_ih, &self.bias_ih, &self.weight_hh];
        let body = || scan(x, state.map(std::array::from_ref), weights, step);
        on_behalf_of("Gru", body, || Ok(())).map(|(outputs, [state])| (outputs, state))
    }
}
