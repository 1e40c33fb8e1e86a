//! Cases of the reductions.

use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Op, Result};
use serde_json::json;

/// Some axes as a caller may write them, and how many elements go into each result.
pub fn axes(draw: &mut Draw, shape: &[usize]) -> (Vec<i64>, usize) {
    let rank = shape.len();
    let mut axes = draw.shuffled(rank);
    axes.truncate(draw.pick(&[1, 1, 1, 2, 2, 3, rank]));
    let count = axes.iter().map(|&axis| shape[axis]).product();
    let from_end = if draw.one_in(3) { rank as i64 } else { 0 };
    (axes.iter().map(|&axis| axis as i64 - from_end).collect(), count)
}

pub fn reduce(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(0);
    let (axes, count) = axes(draw, &shape);
    let args = json!({"axes": axes, "keepdim": draw.one_in(2)});
    // With values of one sign, a maximum that starts from 0 shows.
    let one_sign = draw.dtype.is_float() && draw.one_in(4);
    let x = match draw.op {
        Op::Max if one_sign => draw.between(&shape, -9.0, -1.0)?,
        Op::Min if one_sign => draw.between(&shape, 1.0, 9.0)?,
        _ => draw.sprinkled(&shape, count.max(2), &[NAN, INF, -INF])?,
    };
    let plan = Plan::new(args, [x]);
    Ok(match draw.op {
        Op::Max | Op::Min => plan,
        Op::SumAbs => plan.floors(&[0.0]).summing(count),
        _ => plan.terms(0.0),
    })
}

/// The mean and the spread of the data of a variance. In extreme cases the mean is large enough
/// to ruin a one-pass formula, or the spread is too small for a clamp.
pub fn mean_and_spread(draw: &mut Draw) -> (f64, f64) {
    match draw.is_extreme() && !draw.dtype.is_half() {
        true => draw.pick(&[(1000.0, 1.0), (1000.0, 1.0), (0.0, 1e-4)]),
        false => (0.5, 1.0),
    }
}

pub fn var(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(0);
    let ((axes, count), (mean, spread)) = (axes(draw, &shape), mean_and_spread(draw));
    let x = draw.tensor_of(draw.dtype, &shape, Role::Input, |draw| {
        (mean + spread * draw.real(-2.0, 2.0)).into()
    })?;
    let args = json!({"axes": axes, "keepdim": draw.one_in(2), "correction": draw.below(2)});
    Ok(Plan::new(args, [x]).floors(&[0.1 * spread * (spread + mean)]).summing(count))
}

pub fn arg_extreme(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(1);
    let (axis, written) = draw.axis(shape.len());
    let rarity = draw.pick(&[1, shape[axis] / 2 + 1]);
    let floats: &[f64] = draw.pick(&[&[NAN, INF, -INF][..], &[INF], &[-INF], &[0.0, -0.0]]);
    let args = json!({"axis": written, "keepdim": draw.one_in(2)});
    Ok(Plan::new(args, [draw.sprinkled(&shape, rarity, floats)?]))
}
