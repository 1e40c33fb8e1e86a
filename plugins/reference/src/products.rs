//! Matrix products.

use crate::elementwise::activate;
use crate::number::Number::{self, Int};
use crate::operands::{View, floats, floats_or, store};
use ndarray::{Array2, Axis, Ix1, Ix2};
use nn_plugin_api::params;
use nn_plugin_api::sdk::{Call, Result};

pub fn matmul(call: &Call) -> Result<()> {
    let rank = call.output(0)?.shape().len();
    let matrices = |index| View::of(call, index).map(|side| side.parts(|axis| axis + 2 >= rank));
    let pairs = matrices(0)?.zip(matrices(1)?);
    if call.dtype().is_float() {
        let load = |side: View| side.array::<_, Ix2>(Number::float);
        let products = pairs.map(|(a, b)| Ok(load(a)?.dot(&load(b)?)));
        return store(call, 0, products.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    }
    let products =
        pairs.map(|(a, b)| Ok(wrapping_product(a.array(Number::int)?, b.array(Number::int)?)));
    store(call, 0, products.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(Int))
}

fn wrapping_product(a: Array2<i128>, b: Array2<i128>) -> Array2<i128> {
    Array2::from_shape_fn((a.nrows(), b.ncols()), |(i, j)| {
        (0..a.ncols()).map(|k| a[[i, k]] * b[[k, j]]).fold(0, i128::wrapping_add)
    })
}

pub fn linear(call: &Call) -> Result<()> {
    let product = floats::<Ix2>(call, 0)?.dot(&floats::<Ix2>(call, 1)?.t());
    let b = floats_or(call, 2, Ix1(product.ncols()), 0.0)?;
    let residual = floats_or(call, 3, product.raw_dim(), 0.0)?;
    let pre = product + b + residual;
    store(call, 0, activate(call.params::<params::Linear>()?.activation, pre.iter().copied())?)?;
    store(call, 1, pre)
}

pub fn linear_backward(call: &Call) -> Result<()> {
    let dy = floats::<Ix2>(call, 2)?;
    if call.optional_output(0).is_some() {
        store(call, 0, dy.dot(&floats::<Ix2>(call, 1)?))?;
    }
    if call.optional_output(1).is_some() {
        store(call, 1, dy.t().dot(&floats::<Ix2>(call, 0)?))?;
    }
    store(call, 2, dy.sum_axis(Axis(0)))
}
