//! Cases of attention.

use super::forward;
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, INF, Role, Size};
use crate::kit::plan::Plan;
use nn_host::{Backend, DType, Op, Result};
use serde_json::json;

/// Queries, keys and width: training, decoding from a cache, more queries than keys, a wide head.
const LARGE: &[[usize; 3]] =
    &[[300, 300, 64], [1, 2100, 64], [130, 530, 32], [270, 70, 80], [70, 140, 128], [33, 65, 264]];

/// No mask, a bool one or an added one. In extreme cases some queries see no key.
fn mask(draw: &mut Draw, scores: [usize; 4]) -> Result<Option<Data>> {
    let [batch, _, queries, keys] = scores;
    let shapes = [&scores[..], &[queries, keys], &[batch, 1, 1, keys], &[batch, 1, queries, keys]];
    let shape = draw.pick(&shapes);
    let hidden =
        |draw: &mut Draw| if draw.is_extreme() { !draw.one_in(keys) } else { draw.one_in(4) };
    Ok(match draw.below(if draw.is_extreme() { 3 } else { 4 }) {
        0 => Some(draw.tensor_of(DType::Bool, shape, Role::Input, |draw| (!hidden(draw)).into())?),
        1 => Some(draw.tensor_of(draw.dtype, shape, Role::Input, |draw| {
            if hidden(draw) { -INF } else { draw.real(-2.0, 2.0) }.into()
        })?),
        _ => None,
    })
}

pub fn attention(draw: &mut Draw, oracle: &Backend) -> Result<Plan> {
    let [mut queries, mut keys, width] = match draw.size {
        Size::Large => draw.in_turn(LARGE),
        _ => draw
            .by_size([[3, 4, 4], [17, 33, 17], [97, 129, 64], [0; 3]])
            .map(|most| draw.length(most)),
    };
    let flavor = draw.flavor;
    match flavor {
        Flavor::Empty if draw.one_in(2) => keys = 0,
        Flavor::Empty => queries = 0,
        Flavor::Direct => keys += 1,
        _ if draw.size != Size::Large && draw.one_in(3) => keys = queries,
        _ => {}
    }
    let batch = if draw.size >= Size::Medium { 1 } else { 1 + draw.below(2) };
    let (groups, run) = (1 + draw.below(2), draw.pick(&[1, 1, 2, 3]));
    let value_width = if draw.one_in(4) { draw.length(width + 8) } else { width };
    let mask = mask(draw, [batch, groups * run, queries, keys])?;
    // Scores in the hundreds overflow unless the running maximum is taken off.
    let gain = if draw.is_extreme() && mask.is_none() { 50.0 } else { 1.0 };
    let q = draw.between(&[batch, groups * run, queries, width], -2.0 * gain, 2.0 * gain)?;
    let k = draw.tensor(&[batch, groups, keys, width])?;
    let v = draw.tensor(&[batch, groups, keys, value_width])?;
    let given_scale = draw.one_in(3).then_some(0.7 / (width as f64).sqrt());
    let args = json!({"causal": draw.one_in(2), "scale": given_scale});
    let plan = Plan::new(args, [Some(q), Some(k), Some(v), mask]);
    if draw.op == Op::Attention {
        return Ok(plan.floors(&[gain]).summing(keys));
    }
    // How many queries a key serves, and the size of the terms of one score's gradient.
    let load = 1.0 + 4.0 * (queries * run) as f64 / keys.max(1) as f64;
    let slope = gain * value_width as f64 / (width as f64).sqrt();
    let plan = backward(draw, oracle, plan, |draw| !draw.one_in(4))?;
    Ok(plan.floors(&[slope, slope * gain * load, gain * load]))
}

/// Turns a forward plan into the backward one, which gets y and lse if `is_saved`.
pub fn backward(
    draw: &mut Draw,
    oracle: &Backend,
    mut plan: Plan,
    is_saved: impl FnOnce(&mut Draw) -> bool,
) -> Result<Plan> {
    let [y, lse] = forward(Op::Attention, &plan, oracle)?;
    plan.inputs.insert(3, draw.tensor(y.shape())?.into());
    if is_saved(draw) {
        plan.inputs.extend([draw.placed(&y)?.into(), draw.placed(&lse)?.into()]);
    }
    // y was rounded to the row's dtype. At worst that moves a gradient by two units in the last
    // place of its floor, and in a wide head those errors partly cancel.
    plan.inherited_rounding = (y.shape()[3] as f64).sqrt().recip().max(0.25);
    Ok(plan)
}
