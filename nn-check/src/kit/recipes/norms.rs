//! Cases of the norms. An error in the mean is magnified by rstd, so the floors grow with both.

use super::reduce::mean_and_spread;
use super::{activation, forward};
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, Role};
use crate::kit::plan::Plan;
use nn_host::{Backend, Op, Result};
use serde_json::{Value as Json, json};

fn input(draw: &mut Draw, shape: &[usize]) -> Result<Data> {
    let is_mild = matches!(draw.op, Op::LayerNormBackward | Op::BatchNormBackward);
    let (mean, spread) = if is_mild { (0.5, 1.0) } else { mean_and_spread(draw) };
    draw.tensor_of(draw.dtype, shape, Role::Derived, |draw| {
        (mean + spread * draw.real(-2.0, 2.0)).into()
    })
}

fn eps(draw: &mut Draw) -> f64 {
    draw.in_turn(&[0.1, 1e-5, 1e-3, 1e-5, 1e-5])
}

/// Completes a forward plan, or turns it into the backward one with these arguments.
/// `count` elements share a mean, and `repeats` share a gamma.
pub fn finish(
    draw: &mut Draw,
    oracle: &Backend,
    (op, plan): (Op, Plan),
    backward_args: Json,
    [count, repeats]: [usize; 2],
) -> Result<Plan> {
    let [_, mean, rstd] = match forward(op, &plan, oracle) {
        Err(_) if draw.flavor == Flavor::Empty && draw.op == op => return Ok(plan),
        results => results?,
    };
    if draw.op != op {
        return backward(draw, &plan, backward_args, &[mean, rstd], repeats);
    }
    let largest = plan.inputs[0].data().map_or(0.0, Data::largest);
    let gain = gain(&plan, rstd.largest());
    let floors = [gain, largest, (gain - 1.0) * rstd.largest() / 4.0, largest, gain];
    Ok(plan.floors(&floors).summing(count))
}

/// How much a rounding error in x grows as x is standardized.
fn gain(forward: &Plan, rstd: f64) -> f64 {
    1.0 + forward.inputs[0].data().map_or(0.0, Data::largest) * rstd / 2.0
}

/// The backward plan of a forward one, whose `statistics` end with rstd.
fn backward(
    draw: &mut Draw,
    forward: &Plan,
    args: Json,
    statistics: &[Data],
    repeats: usize,
) -> Result<Plan> {
    let x = forward.inputs[0].clone();
    let dy = draw.tensor(x.data().map_or(&[], Data::shape))?;
    let mut inputs = vec![x, dy.into()];
    for statistic in statistics {
        inputs.push(draw.placed(statistic)?.into());
    }
    inputs.push(forward.inputs[1].clone());
    let rstd = statistics.last().map_or(0.0, Data::largest);
    let gain = gain(forward, rstd);
    let floors = [2.0 * rstd * gain, repeats as f64 * gain / 2.0, repeats as f64];
    Ok(Plan::new(args, inputs).floors(&floors))
}

/// A shape whose last axis is not empty, and the number and the width of its rows.
fn rows(draw: &mut Draw) -> (Vec<usize>, usize, usize) {
    let mut shape = draw.shape(if draw.flavor == Flavor::Empty { 2 } else { 1 });
    let last = shape.len() - 1;
    if shape[last] == 0 {
        shape.swap(0, last);
    }
    let (rows, width) = (shape[..last].iter().product(), shape[last]);
    (shape, rows, width)
}

pub fn layer_norm(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let (shape, rows, width) = rows(draw);
    let inputs = [Some(input(draw, &shape)?), draw.optional(&[width])?, draw.optional(&[width])?];
    let plan = Plan::new(json!({"eps": eps(draw)}), inputs);
    finish(draw, oracle, (Op::LayerNorm, plan), json!({}), [width, rows])
}

pub fn batch_norm(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let rank = draw.pick(&[2, 3, 4, 4]);
    let mut shape = draw.lengths(rank, draw.elements());
    let channels = shape[1];
    let others = |shape: &[usize]| shape[0] * shape[2..].iter().product::<usize>();
    if others(&shape) == 1 {
        shape[0] = 2;
    }
    let count = others(&shape);
    let training = count > 0 && !draw.one_in(3);
    let mut inputs =
        vec![Some(input(draw, &shape)?), draw.optional(&[channels])?, draw.optional(&[channels])?];
    if !training || !draw.one_in(3) {
        for (low, high) in [(-1.0, 1.0), (0.2, 2.0)] {
            let value = |draw: &mut Draw| draw.real(low, high).into();
            inputs.push(Some(draw.tensor_of(
                draw.dtype.widened(),
                &[channels],
                Role::Output,
                value,
            )?));
        }
    }
    let args = json!({
        "training": training, "momentum": draw.pick(&[0.1, 0.3, 1.0]), "eps": eps(draw),
        "activation": activation(draw).0,
    });
    let plan = Plan::new(args, inputs);
    finish(draw, oracle, (Op::BatchNorm, plan), json!({"training": training}), [count; 2])
}

pub fn rms_norm(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let (shape, rows, width) = rows(draw);
    let inputs = [Some(input(draw, &shape)?), draw.optional(&[width])?];
    let plan = Plan::new(json!({"eps": eps(draw)}), inputs);
    if draw.op == Op::RmsNorm {
        // Nothing is subtracted, so nothing cancels.
        return Ok(plan.floors(&[0.0]).summing(width));
    }
    let [_, rstd] = forward(Op::RmsNorm, &plan, oracle)?;
    backward(draw, &plan, json!({}), &[rstd], rows)
}

pub fn group_norm(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let rank = draw.pick(&[2, 3, 4, 4, 4, 5]);
    // Here the channels are two axes: the groups, and the channels of each.
    let mut shape = draw.lengths(rank + 1, draw.elements());
    let groups = shape.remove(1).max(1);
    let count = shape[1..].iter().product();
    let repeats = shape[0] * shape[2..].iter().product::<usize>();
    shape[1] *= groups;
    let channels = [shape[1]];
    let inputs = [Some(input(draw, &shape)?), draw.optional(&channels)?, draw.optional(&channels)?];
    let plan = Plan::new(json!({"groups": groups, "eps": eps(draw)}), inputs);
    finish(draw, oracle, (Op::GroupNorm, plan), json!({"groups": groups}), [count, repeats])
}
