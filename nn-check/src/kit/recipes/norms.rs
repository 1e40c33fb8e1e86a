//! Cases of the norms. An error in the mean is magnified by rstd, so the floors grow with both.

use super::reduce::mean_and_spread;
use super::{activation, forward};
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, Role};
use crate::kit::plan::Plan;
use nn_host::{Backend, Op, Result};
use serde_json::{Value as Json, json};

fn input(draw: &mut Draw, shape: &[usize]) -> Result<Data> {
    let is_forward = matches!(draw.op, Op::LayerNorm | Op::BatchNorm);
    let (mean, spread) = if is_forward { mean_and_spread(draw) } else { (0.5, 1.0) };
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
    backward: Json,
    [count, repeats]: [usize; 2],
) -> Result<Plan> {
    let [_, mean, rstd] = match forward(op, &plan, oracle) {
        Err(_) if draw.flavor == Flavor::Empty && draw.op == op => return Ok(plan),
        results => results?,
    };
    let largest = plan.inputs[0].data().map_or(0.0, Data::largest);
    let gain = 1.0 + largest * rstd.largest() / 2.0;
    if draw.op == op {
        let floors = [gain, largest, (gain - 1.0) * rstd.largest() / 4.0, largest, gain];
        return Ok(plan.floors(&floors).summing(count));
    }
    let (x, gamma) = (plan.inputs[0].clone(), plan.inputs[1].clone());
    let dy = draw.tensor(x.data().map_or(&[], Data::shape))?;
    let inputs = [x, dy.into(), draw.placed(&mean)?.into(), draw.placed(&rstd)?.into(), gamma];
    let floors = [2.0 * rstd.largest() * gain, repeats as f64 * gain / 2.0, repeats as f64];
    Ok(Plan::new(backward, inputs).floors(&floors))
}

pub fn layer_norm(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let mut shape = draw.shape(if draw.flavor == Flavor::Empty { 2 } else { 1 });
    let last = shape.len() - 1;
    if shape[last] == 0 {
        shape.swap(0, last);
    }
    let (rows, width) = (shape[..last].iter().product(), shape[last]);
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
