//! Cases of cumsum and cumprod.

use super::lanes::Lanes;
use super::{numbered, rounded};
use crate::kit::draw::{Draw, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Result, Scalar};
use serde_json::json;

pub fn cumsum(draw: &mut Draw) -> Result<Plan> {
    let Lanes { shape, written, length, .. } = Lanes::draw(draw, 0);
    let plan = |x| Plan::new(json!({"axis": written}), [x]);
    let kind = if draw.dtype.is_float() && !draw.is_extreme() { draw.below(4) } else { 0 };
    Ok(match kind {
        0 => plan(draw.sprinkled(&shape, length / 2 + 2, &[NAN, INF, -INF])?).terms(0.0),
        1 => plan(draw.between(&shape, 0.0, 0.3)?).floors(&[0.0]).summing(length),
        // Whole numbers add without error in any order, so one lost term shows in a long lane.
        _ => plan(numbered(draw, &shape, |draw, _| draw.below(7) as f64 - 3.0)?).floors(&[0.0]),
    })
}

pub fn cumprod(draw: &mut Draw) -> Result<Plan> {
    let lanes = Lanes::draw(draw, 0);
    let args = json!({"axis": lanes.written});
    let is_special = |draw: &mut Draw| draw.is_extreme() && draw.one_in(lanes.length / 2 + 2);
    if !draw.dtype.is_float() {
        // Even factors would soon leave only zeros.
        let x =
            draw.tensor_of(draw.dtype, &lanes.shape, Role::Input, |draw| match is_special(draw) {
                true => draw.extreme(draw.dtype, &[]),
                false => Scalar::Int(draw.value(draw.dtype).to_f64() as i64 | 1),
            })?;
        return Ok(Plan::new(args, [x]));
    }
    // Each factor leads its lane's product back towards 1, so that of any run of them is in range.
    let mut products = vec![1.0; lanes.count()];
    let x = numbered(draw, &lanes.shape, |draw, number| {
        if is_special(draw) {
            return draw.pick(&[0.0, 0.0, NAN, INF]);
        }
        let product = &mut products[lanes.lane_of(number)];
        let size = if *product > 1.0 { draw.real(0.5, 0.95) } else { draw.real(1.05, 2.0) };
        *product *= rounded(draw.dtype, size);
        size * draw.pick(&[1.0, 1.0, -1.0])
    })?;
    Ok(Plan::new(args, [x]).floors(&[0.0]).summing(lanes.length))
}
