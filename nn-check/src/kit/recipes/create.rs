//! Cases of the operations with no input.

use super::argument;
use crate::case::Input;
use crate::kit::draw::{Draw, INF, NAN};
use crate::kit::plan::Plan;
use nn_host::{DType, Result};
use serde_json::json;

const NO_INPUTS: [Input; 0] = [];

pub fn full(draw: &mut Draw) -> Result<Plan> {
    let value = match draw.is_extreme() {
        true => draw.extreme(draw.dtype, &[NAN, INF, -INF, 0.0]),
        false => draw.value(draw.dtype),
    };
    let args =
        json!({"shape": draw.shape(0), "value": argument(value), "dtype": draw.dtype.name()});
    Ok(Plan::new(args, NO_INPUTS))
}

pub fn arange(draw: &mut Draw) -> Result<Plan> {
    let ([count], dtype) = (draw.dims(), draw.dtype.name());
    if draw.dtype.is_float() {
        let (start, step) = (draw.real(-4.0, 4.0), draw.pick(&[1.0, 0.1, -0.3, 0.25]));
        // Half a step short, so that rounding cannot change the count.
        let end = start + step * (count as f64 - 0.5).max(0.0);
        let args = json!({"start": start, "end": end, "step": step, "dtype": dtype});
        return Ok(Plan::new(args, NO_INPUTS).floors(&[start.abs()]));
    }
    let (start, step, count) = match draw.dtype {
        DType::U8 => (draw.below(9) as i64, draw.pick(&[1, 2]), count.min(120)),
        DType::I64 if draw.is_extreme() => ((1 << 60) + 1, draw.pick(&[1, -3, 1 << 33]), count),
        _ => (draw.pick(&[0, -7, 16_777_217]), draw.pick(&[1, 2, -3]), count),
    };
    let end = start + step * count as i64;
    Ok(Plan::new(json!({"start": start, "end": end, "step": step, "dtype": dtype}), NO_INPUTS))
}

pub fn random(draw: &mut Draw) -> Result<Plan> {
    let (distribution, p1, p2) = draw.in_turn(&[
        ("uniform", 0.0, 1.0),
        ("normal", 0.0, 1.0),
        ("bernoulli", 0.375, 1.0),
        ("uniform", -2.0, 3.0),
        ("normal", 1.5, 0.25),
    ]);
    let args = json!({
        "shape": draw.shape(0), "distribution": distribution, "p1": p1, "p2": p2,
        "seed": draw.word(), "offset": draw.pick(&[0, 5, (1_u64 << 32) - 2, 1 << 63]),
        "dtype": draw.dtype.name(),
    });
    Ok(Plan::new(args, NO_INPUTS).floors(&[f64::abs(p1) + 2.0 * p2]))
}
