//! Cases of the optimizer steps. The rates are large, so that a wrong step shows in the parameter.

use crate::data::Data;
use crate::kit::draw::{Draw, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::Result;
use serde_json::json;

fn state(draw: &mut Draw, shape: &[usize], low: f64, high: f64) -> Result<Data> {
    draw.tensor_of(draw.dtype, shape, Role::Output, |draw| draw.real(low, high).into())
}

pub fn sgd_update(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(0);
    let args = json!({
        "lr": draw.pick(&[0.1, 0.5]), "momentum": draw.pick(&[0.0, 0.9, 0.5]),
        "scale": draw.pick(&[1.0, 0.25]),
    });
    let (p, v) = (state(draw, &shape, -2.0, 2.0)?, state(draw, &shape, -1.0, 1.0)?);
    Ok(Plan::new(args, [p, draw.sprinkled(&shape, 9, &[NAN, 0.0])?, v]).floors(&[1.0, 0.5]))
}

pub fn adam_update(draw: &mut Draw) -> Result<Plan> {
    // An extreme case is a first step: the moments are 0, and only eps keeps 0 / 0 away.
    let (shape, first) = (draw.shape(0), draw.is_extreme());
    let args = json!({
        "rate": draw.pick(&[0.1, 0.03]), "beta1": draw.pick(&[0.9, 0.5]),
        "beta2": draw.pick(&[0.999, 0.9]), "eps": draw.in_turn(&[0.3, 1e-8, 1e-2]),
        "scale": draw.pick(&[1.0, 0.25]), "l2": if first { 0.0 } else { draw.pick(&[0.0, 0.1]) },
        "decay": draw.pick(&[1.0, 0.99]), "v_scale": draw.pick(&[1.0, 4.0, 50.0]),
    });
    let [m, v] = if first { [(0.0, 0.0); 2] } else { [(-1.0, 1.0), (0.05, 1.0)] };
    let inputs = [
        state(draw, &shape, -2.0, 2.0)?,
        draw.sprinkled(&shape, 4, &[0.0, 0.0, NAN])?,
        state(draw, &shape, m.0, m.1)?,
        state(draw, &shape, v.0, v.1)?,
    ];
    Ok(Plan::new(args, inputs).floors(&[4.0, 0.5, 0.1]))
}
