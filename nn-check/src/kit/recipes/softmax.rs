//! Cases of the softmax family.

use crate::data::Data;
use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Backend, Op, Result};
use serde_json::json;

/// Scores for lanes of this length. Extreme ones are far from zero, far apart, or mostly masked.
pub fn scores(draw: &mut Draw, shape: &[usize], length: usize) -> Result<Data> {
    let kind = draw.is_extreme().then(|| draw.below(5));
    draw.tensor_of(draw.dtype, shape, Role::Input, |draw| {
        let score = draw.real(-2.0, 2.0);
        match kind {
            Some(0) => score + 5000.0,
            Some(1) => score - 5000.0,
            Some(2) => score * 60.0,
            Some(3) if !draw.one_in(length / 3 + 2) => -INF,
            Some(4) if draw.one_in(3 * length) => draw.pick(&[NAN, INF]),
            _ => score,
        }
        .into()
    })
}

pub fn forward(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(1);
    let (axis, written) = draw.axis(shape.len());
    let plan = Plan::new(json!({"axis": written}), [scores(draw, &shape, shape[axis])?]);
    let floor = if draw.op == Op::Softmax { 1e-6 } else { 1.0 };
    Ok(plan.floors(&[floor]).summing(shape[axis]))
}

pub fn backward(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let shape = draw.shape(1);
    let (axis, written) = draw.axis(shape.len());
    let op = if draw.op == Op::SoftmaxBackward { Op::Softmax } else { Op::LogSoftmax };
    let plan = Plan::new(json!({"axis": written}), [scores(draw, &shape, shape[axis])?]);
    let [y] = super::forward(op, &plan, oracle)?;
    let floor = match op {
        Op::Softmax => 2.0 * y.largest(),
        _ => 1.0 + shape[axis] as f64 * y.floats().map(f64::exp).fold(0.0, f64::max),
    };
    Ok(Plan::new(plan.args, [draw.placed(&y)?, draw.tensor(&shape)?]).floors(&[floor]))
}
