//! Matrix products.

use crate::arrays::{View, floats, floats_or, store};
use crate::elementwise::activate;
use crate::number::Number::{self, Int};
use ndarray::{Array2, Axis, Ix1, Ix2};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Activation, operands, params};

pub fn matmul(call: &Call) -> Result<()> {
    use operands::matmul::{A, B, out};
    let rank = call.output(out::Y)?.shape().len();
    let matrices = |index| View::of(call, index).map(|side| side.parts(|axis| axis + 2 >= rank));
    let pairs = matrices(A)?.zip(matrices(B)?);
    if call.dtype().is_float() {
        let load = |side: View| side.array::<_, Ix2>(Number::float);
        let products = pairs.map(|(a, b)| Ok(load(a)?.dot(&load(b)?)));
        return store(call, out::Y, products.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    }
    let products =
        pairs.map(|(a, b)| Ok(wrapping_product(a.array(Number::int)?, b.array(Number::int)?)));
    store(call, out::Y, products.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(Int))
}

fn wrapping_product(a: Array2<i128>, b: Array2<i128>) -> Array2<i128> {
    Array2::from_shape_fn((a.nrows(), b.ncols()), |(i, j)| {
        (0..a.ncols()).map(|k| a[[i, k]] * b[[k, j]]).fold(0, i128::wrapping_add)
    })
}

pub fn linear(call: &Call) -> Result<()> {
    let w = floats::<Ix2>(call, operands::linear::W)?;
    layer(call, &w, call.params::<params::Linear>()?.activation)
}

/// A linear layer with this weight, and the call's other operands.
pub fn layer(call: &Call, w: &Array2<f64>, activation: Activation) -> Result<()> {
    use operands::linear::{B, RESIDUAL, X, out};
    let product = floats::<Ix2>(call, X)?.dot(&w.t());
    let b = floats_or(call, B, Ix1(product.ncols()), 0.0)?;
    let residual = floats_or(call, RESIDUAL, product.raw_dim(), 0.0)?;
    let pre = product + b + residual;
    store(call, out::Y, activate(activation, pre.iter().copied())?)?;
    store(call, out::PRE, pre)
}

pub fn linear_backward(call: &Call) -> Result<()> {
    use operands::linear_backward::{DY, W, X, out};
    let dy = floats::<Ix2>(call, DY)?;
    if call.optional_output(out::DX).is_some() {
        store(call, out::DX, dy.dot(&floats::<Ix2>(call, W)?))?;
    }
    if call.optional_output(out::DW).is_some() {
        store(call, out::DW, dy.t().dot(&floats::<Ix2>(call, X)?))?;
    }
    store(call, out::DB, dy.sum_axis(Axis(0)))
}
