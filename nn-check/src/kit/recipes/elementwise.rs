//! Cases of the elementwise operations.

use super::argument;
use crate::case::Input;
use crate::data::Data;
use crate::kit::draw::{Draw, Flavor, INF, NAN, Role};
use crate::kit::plan::Plan;
use nn_host::{Activation, Op, Result, Scalar};
use serde_json::json;

/// Where functions overflow, saturate, change their formula or break a tie.
const EXTREMES: &[f64] = &[
    NAN,
    INF,
    -INF,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    6.0,
    11.0,
    -14.0,
    45.0,
    -45.0,
    88.5,
    -87.0,
    100.0,
    -100.0,
    1e-6,
    -1e-6,
    1e-30,
    8_388_609.0,
    1e30,
    -1e30,
];

/// The operands for which C gives `pow` a rule of its own.
const POWERS: &[f64] = &[NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5];

/// Devices promise little for the sine of a large angle.
const ANGLES: &[f64] = &[NAN, INF, -INF, 0.0, 1e-6, 3.125, -4.712, 25.0, -100.0];

/// An extreme case is long enough to hold most of its list, or most pairs from it.
fn shape(draw: &mut Draw) -> Vec<usize> {
    let shape = draw.shape(0);
    let short = shape.iter().product::<usize>() < 100;
    if draw.is_extreme() && short { vec![draw.pick(&[3, 11]), 37] } else { shape }
}

/// A tensor of floats from `low` to `high` or of small integers, or else mostly of extremes.
fn operand(
    draw: &mut Draw,
    shape: &[usize],
    low: f64,
    high: f64,
    extremes: &[f64],
) -> Result<Data> {
    let dtype = draw.dtype;
    draw.tensor_of(dtype, shape, Role::Input, |draw| match draw.is_extreme() && !draw.one_in(4) {
        true => draw.extreme(dtype, extremes),
        false if dtype.is_float() => draw.real(low, high).into(),
        false => draw.value(dtype),
    })
}

fn scalar(draw: &mut Draw, extremes: &[f64]) -> Scalar {
    if draw.is_extreme() {
        draw.extreme(draw.dtype, extremes)
    } else if draw.dtype.is_float() && draw.one_in(2) {
        draw.pick(&[2.0, 0.5, -1.0, 3.0]).into()
    } else {
        draw.value(draw.dtype)
    }
}

pub fn unary(draw: &mut Draw) -> Result<Plan> {
    let (low, high, floor) = match draw.op {
        Op::Sqrt | Op::Rsqrt => (0.0, 30.0, Some(0.0)),
        Op::Log => (0.0, 30.0, Some(0.1)),
        Op::Log1p => (-1.0, 3.0, Some(0.0)),
        Op::Exp => (-10.0, 10.0, Some(0.0)),
        Op::Sigmoid | Op::Silu => (-8.0, 8.0, Some(0.05)),
        Op::Sin | Op::Cos => (-7.0, 7.0, Some(if draw.is_extreme() { 2.0 } else { 0.2 })),
        Op::Atan | Op::Tanh | Op::Erf => (-4.0, 4.0, Some(0.1)),
        Op::Gelu | Op::GeluTanh | Op::Hardswish | Op::Hardsigmoid => (-6.0, 6.0, Some(0.2)),
        _ => (-8.0, 8.0, None),
    };
    let extremes = if matches!(draw.op, Op::Sin | Op::Cos) { ANGLES } else { EXTREMES };
    let shape = shape(draw);
    let plan = Plan::new(json!({}), [operand(draw, &shape, low, high, extremes)?]);
    Ok(match floor {
        Some(floor) => plan.floors(&[floor]),
        None => plan,
    })
}

/// Two operands that broadcast together, of which one may be a scalar.
fn pair(draw: &mut Draw, shape: &[usize]) -> Result<[Input; 2]> {
    let (low, extremes) = if draw.op == Op::Pow { (-0.5, POWERS) } else { (-2.0, EXTREMES) };
    let shapes = [draw.broadcastable(shape), draw.broadcastable(shape)];
    let a = operand(draw, &shapes[0], low, 2.0, extremes)?;
    let mut b = operand(draw, &shapes[1], -2.0, 2.0, extremes)?;
    if a.shape() == b.shape() && (draw.op.is_predicate() || draw.one_in(4)) {
        let tied = a.bits().zip(b.bits()).map(|(a, b)| if draw.one_in(3) { a } else { b });
        let tied: Vec<_> = tied.collect();
        b.assign(tied);
    }
    Ok(match draw.below(6) {
        0 if draw.flavor != Flavor::Direct => [Input::Scalar(scalar(draw, extremes)), b.into()],
        1 if draw.flavor != Flavor::Direct => [a.into(), Input::Scalar(scalar(draw, extremes))],
        _ => [a.into(), b.into()],
    })
}

pub fn binary(draw: &mut Draw) -> Result<Plan> {
    let shape = shape(draw);
    let plan = Plan::new(json!({}), pair(draw, &shape)?);
    let rounds = matches!(draw.op, Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Pow);
    Ok(if rounds { plan.floors(&[0.0]) } else { plan })
}

pub fn clamp(draw: &mut Draw) -> Result<Plan> {
    let (shape, mut bounds) = (shape(draw), [draw.value(draw.dtype), draw.value(draw.dtype)]);
    // Now and then the bounds are crossed, and the upper one wins.
    if bounds[0].to_f64() > bounds[1].to_f64() && !draw.one_in(4) {
        bounds.reverse();
    }
    let [min, max] = bounds.map(argument);
    let args = match draw.below(4) {
        0 => json!({"min": min}),
        1 => json!({"max": max}),
        _ => json!({"min": min, "max": max}),
    };
    Ok(Plan::new(args, [operand(draw, &shape, -3.0, 3.0, EXTREMES)?]))
}

pub fn select(draw: &mut Draw) -> Result<Plan> {
    let shape = shape(draw);
    let ([a, b], condition) = (pair(draw, &shape)?, draw.broadcastable(&shape));
    Ok(Plan::new(json!({}), [draw.mask(&condition)?.into(), a, b]))
}

pub fn masked_fill(draw: &mut Draw) -> Result<Plan> {
    let shape = shape(draw);
    let args = json!({"value": argument(scalar(draw, &[NAN, -INF, INF, 0.0]))});
    let mask = draw.broadcastable(&shape);
    Ok(Plan::new(args, [operand(draw, &shape, -2.0, 2.0, EXTREMES)?, draw.mask(&mask)?]))
}

pub fn activation_backward(draw: &mut Draw) -> Result<Plan> {
    let (shape, kind) = (shape(draw), draw.in_turn(&Activation::ALL[1..]));
    let (low, high, extremes): (_, _, &[f64]) = match kind {
        Activation::Relu | Activation::Relu6 => (-2.0, 8.0, &[0.0, -0.0, 6.0, INF, NAN]),
        Activation::Tanh => (-1.0, 1.0, &[-1.0, 0.0, 1.0, NAN]),
        Activation::Sigmoid => (0.0, 1.0, &[0.0, 1.0, NAN]),
        Activation::Hardswish | Activation::Hardsigmoid => {
            (-5.0, 5.0, &[-3.0, 3.0, 0.0, INF, -INF, NAN])
        }
        _ => (-5.0, 5.0, &[0.0, 11.0, -14.0, 45.0, -45.0, 100.0, -100.0, 200.0, -200.0, NAN]),
    };
    let inputs = [operand(draw, &shape, low, high, extremes)?, draw.sprinkled(&shape, 9, &[NAN])?];
    let plan = Plan::new(json!({"kind": kind.name()}), inputs);
    Ok(if matches!(kind, Activation::Relu | Activation::Relu6) {
        plan
    } else {
        plan.floors(&[1.0])
    })
}
