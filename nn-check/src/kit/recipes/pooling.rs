//! Cases of pooling and upsampling.

use super::forward;
use crate::kit::draw::{Draw, Flavor, INF, NAN};
use crate::kit::plan::Plan;
use nn_host::{Backend, Interpolation, Op, Result};
use serde_json::json;

fn images(draw: &mut Draw) -> [usize; 4] {
    let (channels, side) = draw.by_size([(2, 4), (9, 9), (33, 24), (40, 48)]);
    let batch = if draw.flavor == Flavor::Empty { 0 } else { 1 + draw.below(2) };
    let least = draw.by_size([1, 1, 1, 30]);
    [batch, draw.length(channels).max(least), least + draw.below(side), least + draw.below(side)]
}

pub fn pool(draw: &mut Draw, oracle: &Backend, op: Op) -> Result<Plan> {
    let mut shape = images(draw);
    let [kernel, stride, padding] = match draw.below(8) {
        0 => [[2; 2], [2; 2], [0; 2]],
        1 => [[3; 2], [2; 2], [1; 2]],
        2 => [[shape[2], shape[3]], [1; 2], [0; 2]],
        _ => {
            let kernel = [1 + draw.below(4), 1 + draw.below(5)];
            let stride = [1 + draw.below(3), 1 + draw.below(4)];
            [kernel, stride, kernel.map(|length| draw.below(length / 2 + 1))]
        }
    };
    for axis in 0..2 {
        shape[2 + axis] = shape[2 + axis].max(kernel[axis] - 2 * padding[axis]);
    }
    let mut args = json!({"kernel": kernel, "stride": stride, "padding": padding, "ceil_mode": draw.one_in(2)});
    let x = if op == Op::AvgPool2d {
        args["count_include_pad"] = draw.one_in(2).into();
        draw.tensor(&shape)?
    } else if draw.is_extreme() {
        let floats: &[f64] = draw.pick(&[&[2.0, 2.0, 2.0, -INF, NAN][..], &[-INF], &[0.0, 1.0]]);
        let rarity = 1 + draw.below(2);
        draw.sprinkled(&shape, rarity, floats)?
    } else {
        // Mostly negative, so that padding which counts as 0 shows.
        draw.between(&shape, -3.0, 0.5)?
    };
    let mut plan = Plan::new(args, [x]);
    if draw.op != op {
        let [y] = forward(op, &plan, oracle)?;
        plan.inputs.push(draw.tensor(y.shape())?.into());
    }
    Ok(if draw.op == Op::MaxPool2d { plan } else { plan.terms(0.0) })
}

pub fn upsample(draw: &mut Draw) -> Result<Plan> {
    let (shape, mode) = (images(draw), draw.in_turn(Interpolation::ALL));
    let size = match draw.one_in(4) {
        true => [2 * shape[2], 2 * shape[3]],
        false => [1 + draw.below(2 * shape[2] + 2), 1 + draw.below(2 * shape[3] + 2)],
    };
    let bilinear = mode == Interpolation::Bilinear;
    let args =
        json!({"size": size, "mode": mode.name(), "align_corners": bilinear && draw.one_in(2)});
    let mut plan = Plan::new(args, [draw.tensor(&shape)?]);
    // A weight is the fraction of a position, whose rounding error grows with the position.
    let mut floor = if bilinear { 0.5 + shape[2].max(shape[3]) as f64 / 10.0 } else { 0.0 };
    if draw.op == Op::Upsample2dBackward {
        plan.inputs.push(draw.tensor(&[shape[0], shape[1], size[0], size[1]])?.into());
        floor *= 2.0;
    } else if !bilinear {
        return Ok(plan);
    }
    Ok(plan.terms(floor))
}

pub fn adaptive(draw: &mut Draw) -> Result<Plan> {
    let shape @ [batch, channels, height, width] = images(draw);
    let size = match draw.below(5) {
        0 => [1, 1],
        1 => [height, width].map(|side| side.div_ceil(2)),
        2 => [height, width].map(|side| 1 + draw.below(side)),
        _ => [height, width].map(|side| 1 + draw.below(2 * side + 2)),
    };
    let mut inputs = vec![draw.sprinkled(&shape, height * width + 1, &[NAN, INF])?];
    if draw.op == Op::AdaptiveAvgPool2dBackward {
        let rarity = size[0] * size[1] + 1;
        inputs.push(draw.sprinkled(&[batch, channels, size[0], size[1]], rarity, &[NAN, INF])?);
    }
    Ok(Plan::new(json!({"size": size}), inputs).terms(0.0))
}
