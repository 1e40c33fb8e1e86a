//! The softmax family, along the middle axis of `[outer, length, inner]`.

use crate::operands::{floats, store};
use ndarray::{Array1, ArrayView1, Axis, Ix3};
use nn_plugin_api::Op;
use nn_plugin_api::sdk::{Call, Result};

/// The maximum, and the logarithm of the sum of `exp(x - maximum)`. They are kept apart because
/// a large maximum would swallow the logarithm.
pub fn log_sum_exp(x: ArrayView1<f64>) -> (f64, f64) {
    let max = x.fold(f64::NEG_INFINITY, |max, &x| max.max(x));
    (max, x.iter().map(|x| (x - max).exp()).sum::<f64>().ln())
}

pub fn log_softmax(x: ArrayView1<f64>) -> Array1<f64> {
    let (max, log_sum) = log_sum_exp(x);
    x.mapv(|x| (x - max) - log_sum)
}

pub fn forward(call: &Call) -> Result<()> {
    let mut x = floats::<Ix3>(call, 0)?;
    for mut lane in x.lanes_mut(Axis(1)) {
        let logs = log_softmax(lane.view());
        lane.assign(&if call.op() == Op::Softmax { logs.exp() } else { logs });
    }
    store(call, 0, x)
}

pub fn backward(call: &Call) -> Result<()> {
    let (y, dy) = (floats::<Ix3>(call, 0)?, floats::<Ix3>(call, 1)?);
    let dx = match call.op() {
        Op::SoftmaxBackward => &y * (&dy - (&y * &dy).sum_axis(Axis(1)).insert_axis(Axis(1))),
        _ => &dy - y.exp() * dy.sum_axis(Axis(1)).insert_axis(Axis(1)),
    };
    store(call, 0, dx)
}
