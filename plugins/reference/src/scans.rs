//! Running sums and products along the middle axis of `[outer, length, inner]`.

use crate::arrays::{View, store};
use crate::elementwise::apply_binary;
use ndarray::{Axis, Ix3};
// cumprod has the same operands.
use nn_plugin_api::Op;
use nn_plugin_api::operands::cumsum::{X, out};
use nn_plugin_api::sdk::{Call, Result};

pub fn scan(call: &Call) -> Result<()> {
    let combine = if call.op() == Op::Cumsum { Op::Add } else { Op::Mul };
    let mut x = View::of(call, X)?.array::<_, Ix3>(|number| number)?;
    for mut lane in x.lanes_mut(Axis(1)) {
        for i in 1..lane.len() {
            lane[i] = apply_binary(combine, lane[i - 1], lane[i])?;
        }
    }
    store(call, out::Y, x)
}
