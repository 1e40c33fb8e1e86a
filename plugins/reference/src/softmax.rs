//! The softmax family, along the middle axis of `[outer, length, inner]`.

use crate::arrays::{floats, store};
use ndarray::{Array1, ArrayView1, Axis, Ix3};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Op, operands};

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
    // log_softmax has the same operands.
    use operands::softmax::{X, out};
    let mut x = floats::<Ix3>(call, X)?;
    for mut lane in x.lanes_mut(Axis(1)) {
        let logs = log_softmax(lane.view());
        lane.assign(&if call.op() == Op::Softmax { logs.exp() } else { logs });
    }
    store(call, out::Y, x)
}

pub fn backward(call: &Call) -> Result<()> {
    // log_softmax_backward has the same operands.
    use operands::softmax_backward::{DY, Y, out};
    let y = floats::<Ix3>(call, Y)?;
    let dy = floats::<Ix3>(call, DY)?;
    let dx = match call.op() {
        Op::SoftmaxBackward => &y * (&dy - (&y * &dy).sum_axis(Axis(1)).insert_axis(Axis(1))),
        _ => &dy - y.exp() * dy.sum_axis(Axis(1)).insert_axis(Axis(1)),
    };
    store(call, out::DX, dx)
}
