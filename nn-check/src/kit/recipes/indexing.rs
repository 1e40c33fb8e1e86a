//! Cases of gather, scatter, index_select and index_add.

use super::copies::UNUSUAL;
use super::lanes::Lanes;
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Op, Result, ScatterReduction};
use nn_plugin_api::DTypes;
use serde_json::json;

/// The length of the axis that the indices point into: so short that they repeat often, about as
/// long as they are, or so long that they are sparse.
fn indexed_length(draw: &mut Draw, lanes: &Lanes) -> usize {
    let count = lanes.length;
    let longest = draw.elements() / lanes.count().max(1) + 1;
    match lanes.shape.len() {
        0 => 1,
        _ => draw.pick(&[1, 3, count / 2 + 1, count + 2, longest]),
    }
}

/// An index for each element. Now and then one serves a whole axis, as after an `expand`.
fn element_indices(draw: &mut Draw, shape: &[usize], length: usize) -> Result<Data> {
    let mut own = shape.to_vec();
    if draw.flavor == Flavor::Ordinary && !shape.is_empty() && draw.one_in(3) {
        own[draw.axis(shape.len()).0] = 1;
    }
    let mut indices = draw.indices(&own, length, None)?;
    indices.layout = indices.layout.broadcast(shape).unwrap_or(indices.layout);
    Ok(indices)
}

/// Now and then a longer shape, of which the indices cover only a corner.
fn beyond(draw: &mut Draw, lanes: &Lanes) -> Lanes {
    let mut lanes = lanes.clone();
    if draw.flavor != Flavor::Direct && !lanes.shape.is_empty() && draw.one_in(3) {
        for _ in 0..2 {
            let axis = draw.below(lanes.shape.len());
            lanes.shape[axis] += 1;
        }
    }
    lanes
}

/// The indices, and the shapes of the tensor that they point into and of what they pick or bring.
fn operands(draw: &mut Draw, lanes: &Lanes) -> Result<(Data, Vec<usize>, Vec<usize>)> {
    let length = indexed_length(draw, lanes);
    if matches!(draw.op, Op::Gather | Op::Scatter) {
        let indices = element_indices(draw, &lanes.shape, length)?;
        return Ok((indices, beyond(draw, lanes).with_length(length), beyond(draw, lanes).shape));
    }
    let is_bare = lanes.length == 1 && draw.one_in(2);
    let list = [lanes.length];
    let indices = draw.indices(if is_bare { &[] } else { &list }, length, None)?;
    Ok((indices, lanes.with_length(length), lanes.shape.clone()))
}

/// A case of gather or index_select.
pub fn gather(draw: &mut Draw) -> Result<Plan> {
    let lanes = Lanes::draw(draw, 0);
    let (indices, shape, _) = operands(draw, &lanes)?;
    Ok(Plan::new(json!({"axis": lanes.written}), [draw.sprinkled(&shape, 4, UNUSUAL)?, indices]))
}

/// A case of scatter or index_add.
pub fn scatter(draw: &mut Draw) -> Result<Plan> {
    let lanes = Lanes::draw(draw, 0);
    let (indices, shape, brought) = operands(draw, &lanes)?;
    let mut args = json!({"axis": lanes.written});
    let mut reduce = ScatterReduction::Add;
    if draw.op == Op::Scatter {
        // Each run of eight cases has an extreme one with valid indices, which all must meet.
        let turn = (draw.number + draw.number / 8) % ScatterReduction::ALL.len();
        let has_arithmetic = DTypes::ORDERED.contains(draw.dtype);
        reduce = if has_arithmetic { ScatterReduction::ALL[turn] } else { ScatterReduction::None };
        args["reduce"] = reduce.name().into();
    }
    let special = [NAN, INF, -INF];
    let target = draw.tensor_of(draw.dtype, &shape, Role::Output, |draw| {
        match draw.is_extreme() && draw.one_in(6) {
            true => draw.extreme(draw.dtype, &special),
            false => draw.value(draw.dtype),
        }
    })?;
    let rarity = draw.pick(&[3, lanes.length + 2]);
    let source = draw.sprinkled(&brought, rarity, &special)?;
    let plan = Plan::new(args, [target, indices, source]);
    Ok(if reduce == ScatterReduction::Add { plan.terms(0.0).summing(lanes.length) } else { plan })
}
