//! Cases of copies and casts.

use super::argument;
use super::lanes::Lanes;
use super::reduce::axes;
use crate::kit::draw::{Draw, Flavor, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{DType, PadMode, Result};
use nn_plugin_api::DTypes;
use serde_json::json;

pub const UNUSUAL: &[f64] = &[NAN, INF, -INF, -0.0, 1e30];

/// Besides those: the ends of the integer ranges, and ties and the ends of f16 and bf16.
const HARD_TO_CAST: &[f64] = &[
    NAN,
    INF,
    -INF,
    -0.0,
    1e30,
    -1e30,
    0.5,
    -0.999,
    127.5,
    -129.0,
    255.9,
    256.0,
    32768.0,
    65504.0,
    65519.0,
    65520.0,
    2147483648.0,
    -2147483904.0,
    4294967296.0,
    9.3e18,
    -9.3e18,
    1.9e19,
    2049.0,
    2051.0,
    257.0,
    259.0,
    1e-5,
    6e-8,
    2e-8,
];

pub fn copy(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(0);
    Ok(Plan::new(json!({}), [draw.sprinkled(&shape, 2, UNUSUAL)?]))
}

pub fn cast(draw: &mut Draw) -> Result<Plan> {
    // Extreme cases come every fourth time, so the 13 dtypes meet them in turn as well.
    let args = json!({"dtype": draw.in_turn(DType::ALL).name()});
    let shape = if draw.is_extreme() { vec![7, 19] } else { draw.shape(0) };
    Ok(Plan::new(args, [draw.sprinkled(&shape, 1, HARD_TO_CAST)?]))
}

pub fn cat(draw: &mut Draw) -> Result<Plan> {
    let mut shape = draw.shape(1);
    let (axis, written) = draw.axis(shape.len());
    let (count, mut left) = (draw.pick(&[1, 2, 2, 3, 4, 19]), shape[axis]);
    let parts = (1..=count).map(|part| {
        shape[axis] = if part == count { left } else { draw.below(left / 2 + 2).min(left) };
        left -= shape[axis];
        draw.sprinkled(&shape, 2, UNUSUAL)
    });
    Ok(Plan::new(json!({"axis": written}), parts.collect::<Result<Vec<_>>>()?))
}

pub fn slice_assign(draw: &mut Draw) -> Result<Plan> {
    let (dtype, mut shape) = (draw.dtype, draw.shape(1));
    let (axis, written) = draw.axis(shape.len());
    let source = draw.sprinkled(&shape, 2, UNUSUAL)?;
    let start = draw.below(4);
    shape[axis] += start + draw.below(3);
    let scale = match dtype {
        _ if dtype.is_float() => draw.pick(&[0.0, 0.0, 1.0, 0.5]),
        _ if DTypes::NUMBERS.contains(dtype) => draw.pick(&[0.0, 0.0, 1.0, 2.0]),
        _ => 0.0,
    };
    let target = draw.tensor_of(dtype, &shape, Role::Output, |draw| {
        if dtype.is_float() && scale == 0.0 && draw.one_in(2) {
            NAN.into()
        } else {
            draw.value(dtype)
        }
    })?;
    let plan =
        Plan::new(json!({"axis": written, "start": start, "scale": scale}), [target, source]);
    Ok(if scale == 0.0 { plan } else { plan.terms(0.0) })
}

pub fn flip(draw: &mut Draw) -> Result<Plan> {
    let shape = draw.shape(0);
    let axes = if draw.number % 16 == 8 { Vec::new() } else { axes(draw, &shape).0 };
    Ok(Plan::new(json!({"axes": axes}), [draw.sprinkled(&shape, 2, UNUSUAL)?]))
}

pub fn pad(draw: &mut Draw) -> Result<Plan> {
    let Lanes { shape, written, length, .. } = Lanes::draw(draw, 1);
    let mode = draw.in_turn(PadMode::ALL);
    let widest = if mode == PadMode::Reflect { length.saturating_sub(1) } else { length + 1 };
    let mut uncut = length;
    let [before, after] = [(); 2].map(|()| {
        if draw.flavor != Flavor::Direct && draw.one_in(4) {
            let most = draw.pick(&[2, uncut]).min(uncut);
            let cut = draw.below(most + 1);
            uncut -= cut;
            return -(cut as i64);
        }
        let any = draw.below(widest + 1);
        draw.pick(&[0, 1, 3, any, widest]).min(widest) as i64
    });
    let mut args = json!({"axis": written, "before": before, "after": after, "mode": mode.name()});
    if mode == PadMode::Constant && !draw.one_in(4) {
        let is_unusual = draw.one_in(2);
        let value =
            if is_unusual { draw.extreme(draw.dtype, UNUSUAL) } else { draw.value(draw.dtype) };
        args["value"] = argument(value);
    }
    Ok(Plan::new(args, [draw.sprinkled(&shape, 2, UNUSUAL)?]))
}
