//! Cases of the losses.

use super::softmax::scores;
use crate::data::Data;
use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Op, Reduction, Result};
use serde_json::json;

fn ignore_index(draw: &mut Draw) -> Option<i64> {
    draw.pick(&[None, None, Some(-100), Some(0)])
}

fn row_weights(draw: &mut Draw, rows: usize) -> Result<Option<Data>> {
    draw.one_in(2).then(|| draw.between(&[rows], 0.1, 2.0)).transpose()
}

pub fn nll_loss(draw: &mut Draw) -> Result<Plan> {
    let ([rows, classes], reduction) = (draw.dims(), draw.in_turn(Reduction::ALL));
    let (ignored, scale) = (ignore_index(draw), draw.pick(&[1.0, 1.0, 0.25, -3.0]));
    let labels = draw.indices(&[rows], classes, ignored)?;
    let mut args = json!({"reduction": reduction.name(), "scale": scale, "ignore_index": ignored});
    let inputs = if draw.op == Op::NllLoss {
        let logp = draw.tensor_of(draw.dtype, &[rows, classes], Role::Input, |draw| {
            let masked = draw.is_extreme() && draw.one_in(2 * rows);
            if masked { -INF } else { draw.real(-6.0, 0.0) }.into()
        })?;
        [logp, labels]
    } else {
        args["classes"] = classes.into();
        let shape = [rows];
        [labels, draw.tensor(if reduction == Reduction::None { &shape } else { &[] })?]
    };
    Ok(Plan::new(args, inputs).floors(&[0.0]).summing(rows))
}

pub fn cross_entropy(draw: &mut Draw) -> Result<Plan> {
    let ([rows, classes], reduction) = (draw.dims(), draw.in_turn(Reduction::ALL));
    let ignored = ignore_index(draw);
    let logits = scores(draw, &[rows, classes], classes)?;
    let inputs =
        [Some(logits), Some(draw.indices(&[rows], classes, ignored)?), row_weights(draw, rows)?];
    let floors = match reduction {
        Reduction::Mean => [1.0, 0.5 / rows.max(1) as f64],
        Reduction::Sum => [rows as f64, 0.5],
        _ => [1.0, 0.5],
    };
    let args = json!({"reduction": reduction.name(), "ignore_index": ignored});
    Ok(Plan::new(args, inputs).floors(&floors).summing(rows.max(classes)))
}

pub fn mse(draw: &mut Draw) -> Result<Plan> {
    let shape @ [rows, columns] = draw.dims();
    let out = draw.sprinkled(&shape, rows * columns, &[NAN, INF])?;
    let inputs = [Some(out), Some(draw.tensor(&shape)?), row_weights(draw, rows)?];
    let args = json!({"reduction": draw.in_turn(Reduction::ALL).name()});
    Ok(Plan::new(args, inputs).floors(&[0.0]).summing(rows * columns))
}
