//! Cases of the matrix products.

use super::activation;
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, INF, NAN, Role, Size};
use crate::kit::plan::Plan;
use nn_host::{DType, Result};
use serde_json::json;

/// Rows, inner length and columns that pass the usual cache blocks, each in its own way.
const LARGE: &[[usize; 3]] = &[
    [261, 1100, 270],
    [1, 1031, 517],
    [1100, 70, 301],
    [37, 4200, 41],
    [5, 530, 1030],
    [50, 33, 4300],
    [1031, 517, 1],
    [256, 512, 256],
    [4300, 19, 10],
    [3, 70_001, 2],
];

fn sizes(draw: &mut Draw) -> [usize; 3] {
    if draw.size == Size::Large {
        return if draw.dtype.is_float() { draw.in_turn(LARGE) } else { [67, 300, 70] };
    }
    let most = draw.by_size([5, 33, 200, 0]);
    let mut sizes = [(); 3].map(|()| draw.length(most));
    let flavor = draw.flavor;
    match flavor {
        Flavor::Empty => sizes[draw.below(3)] = 0,
        Flavor::Direct => sizes = sizes.map(|length| length + 1),
        _ if draw.one_in(6) => sizes[0] = 1,
        _ if draw.size == Size::Medium => sizes[draw.below(3)] += most / 2,
        _ => {}
    }
    sizes
}

/// The left operand. Extreme ones hold NaN and infinities, or f32 values that overflow f16.
fn left(draw: &mut Draw, shape: &[usize], inner: usize) -> Result<Data> {
    let floats: &[f64] = if draw.dtype.is_half() { &[NAN, INF] } else { &[NAN, INF, 1e6, -1e7] };
    draw.sprinkled(shape, 2 * inner + 1, floats)
}

/// The right operand, which may have 16 bits beside f32.
fn weights(draw: &mut Draw, shape: &[usize]) -> Result<Data> {
    let narrow = draw.dtype == DType::F32 && draw.flavor != Flavor::Direct && draw.one_in(6);
    let dtype = if narrow { draw.pick(&[DType::F16, DType::Bf16]) } else { draw.dtype };
    draw.tensor_of(dtype, shape, Role::Input, |draw| draw.value(dtype))
}

/// Leading axes, for cases that are small enough.
fn batch(draw: &mut Draw) -> Vec<usize> {
    let rank = if draw.size == Size::Large { 0 } else { draw.pick(&[0, 0, 0, 1, 1, 2]) };
    (0..rank).map(|_| 1 + draw.below(3)).collect()
}

pub fn matmul(draw: &mut Draw) -> Result<Plan> {
    let (mut batch, [mut m, mut k, mut n]) = (batch(draw), sizes(draw));
    if draw.size == Size::Medium && draw.number.is_multiple_of(32) {
        // More matrices than one dispatch axis of a GPU has workgroups.
        (batch, [m, k, n]) = (vec![65_537], [1, 2, 2]);
    }
    let a = [draw.broadcastable(&batch), vec![m, k]].concat();
    let b = [draw.broadcastable(&batch), vec![k, n]].concat();
    Ok(Plan::new(json!({}), [left(draw, &a, k)?, weights(draw, &b)?]).terms(0.0))
}

/// The shapes of x, w and y.
fn layer(draw: &mut Draw) -> [Vec<usize>; 3] {
    let ([rows, inputs, outputs], mut leading) = (sizes(draw), batch(draw));
    if rows != 1 || draw.one_in(2) {
        leading.push(rows);
    }
    [[&leading[..], &[inputs]].concat(), vec![outputs, inputs], [&leading[..], &[outputs]].concat()]
}

pub fn linear(draw: &mut Draw) -> Result<Plan> {
    let ([x, w, y], (activation, floor)) = (layer(draw), activation(draw));
    let residual = draw.one_in(3).then(|| draw.tensor(&y)).transpose()?;
    let inputs =
        [Some(left(draw, &x, w[1])?), Some(weights(draw, &w)?), draw.optional(&w[..1])?, residual];
    let plan = Plan::new(json!({"activation": activation}), inputs).terms(floor);
    if draw.one_in(3) { plan.giving(&[draw.dtype; 2], &y) } else { Ok(plan) }
}

pub fn linear_backward(draw: &mut Draw) -> Result<Plan> {
    let [x, w, y] = layer(draw);
    let inputs = [draw.tensor(&x)?, draw.tensor(&w)?, left(draw, &y, 4 * w[0])?];
    Ok(Plan::new(json!({}), inputs).terms(0.0))
}
