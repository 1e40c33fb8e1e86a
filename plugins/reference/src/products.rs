//! Matrix products.

use crate::elementwise::activate;
use crate::number::Number::{self, Int};
use crate::operands::{array, floats, floats_or, numbers, store};
use ndarray::{Array3, Axis, Ix1, Ix2, Ix3};
use nn_plugin_api::params;
use nn_plugin_api::sdk::{Call, Result};

pub fn matmul(call: &Call) -> Result<()> {
    if call.dtype().is_float() {
        let (a, b) = (floats::<Ix3>(call, 0)?, floats::<Ix3>(call, 1)?);
        return store(call, 0, a.outer_iter().zip(b.outer_iter()).flat_map(|(a, b)| a.dot(&b)));
    }
    let load = |index| -> Result<Array3<i128>> {
        array(call.input(index)?.shape(), numbers(call, index)?.into_iter().map(Number::int))
    };
    let (a, b) = (load(0)?, load(1)?);
    let y = Array3::from_shape_fn(call.output(0)?.dims::<3>()?, |(batch, i, j)| {
        let terms = (0..a.dim().2).map(|k| a[[batch, i, k]] * b[[batch, k, j]]);
        Int(terms.fold(0, i128::wrapping_add))
    });
    store(call, 0, y)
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
