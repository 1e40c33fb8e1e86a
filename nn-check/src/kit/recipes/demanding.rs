//! The cases that bind plugins of ABI 1.2 and later: huge scores, exact powers and quotients, the
//! newer functions of programs, magnitudes near the largest float, and long sums. In each, the right
//! answer fits the dtype, and the inputs are such that arithmetic in f32 can reach it.

use super::{attention, norms, numbered, rounded};
use crate::case::Input;
use crate::kit::draw::Size::{self, Medium, Small};
use crate::kit::draw::{Draw, INF, NAN};
use crate::kit::plan::Plan;
use nn_host::{Backend, DType, Op, Result, Scalar};
use serde_json::json;

/// The sizes of a row's cases.
pub fn sizes(op: Op, dtype: DType) -> &'static [Size] {
    match op {
        _ if !dtype.is_float() => &[],
        Op::Attention | Op::AttentionBackward => {
            &[Small, Small, Small, Small, Small, Small, Small, Small, Medium, Medium]
        }
        Op::Pointwise => &[Small; 7],
        Op::Pow | Op::Mean | Op::Var | Op::Mse => &[Small; 3],
        Op::Div | Op::Sqrt | Op::Rsqrt | Op::LayerNorm | Op::BatchNorm => &[Small; 2],
        Op::RmsNorm | Op::GroupNorm => &[Small; 3],
        Op::Softmax | Op::LogSoftmax | Op::CrossEntropy => &[Small; 2],
        Op::AvgPool2d | Op::AdaptiveAvgPool2d => &[Small, Medium, Medium],
        Op::Upsample2dBackward => &[Medium],
        Op::Cumsum => &[Medium; 2],
        _ => &[],
    }
}

/// Draws the case with this number among a row's [`sizes`].
pub fn plan(draw: &mut Draw, oracle: &Backend, turn: usize) -> Result<Plan> {
    match draw.op {
        Op::Attention | Op::AttentionBackward => huge_scores(draw, oracle, turn),
        Op::Softmax | Op::LogSoftmax | Op::CrossEntropy => huge_logits(draw, turn),
        Op::Pointwise if turn == 3 => remainders(draw),
        Op::Pointwise if turn == 6 => exact_quotients(draw, turn),
        Op::Div => exact_quotients(draw, turn),
        Op::Pointwise if turn > 3 => later_functions(draw, turn - 4),
        Op::Pow | Op::Pointwise => exact_powers(draw, turn),
        Op::Sqrt | Op::Rsqrt => exact_roots(draw),
        Op::Cumsum => long_scan(draw, turn),
        Op::AvgPool2d | Op::AdaptiveAvgPool2d | Op::Upsample2dBackward if draw.size == Medium => {
            long_window(draw, turn)
        }
        Op::Mean | Op::AvgPool2d | Op::AdaptiveAvgPool2d => huge_terms(draw, turn),
        _ => huge_squares(draw, oracle, turn),
    }
}

/// The largest finite value of a float dtype.
fn largest(dtype: DType) -> f64 {
    let infinity = Scalar::Float(f64::INFINITY).to_bits(dtype).unwrap_or(1);
    Scalar::from_bits(dtype, infinity - 1).to_f64()
}

/// What all of a query's scores lie near, in turn. Without a mask, that comes from q and k.
const LEVELS: &[Option<f64>] = &[
    Some(-1e9),
    Some(f64::MIN),
    Some(-1e4),
    Some(-1e7),
    Some(1e6),
    None,
    Some(-1e9),
    Some(-1e6),
    Some(f64::MIN),
    Some(-1e5),
];

/// A left-padded batch, in which the first queries have only huge scores. The scores are whole
/// numbers, so f32 holds them. Where the level would swallow them in f32 but not in f64, q is 0.
fn huge_scores(draw: &mut Draw, oracle: &Backend, turn: usize) -> Result<Plan> {
    const WIDTH: usize = 4;
    let [queries, keys]: [usize; 2] = match draw.size {
        Small => [[3, 5], [17, 33], [2, 70]][turn % 3],
        _ => [[9, 4200], [3, 2100]][turn % 2],
    };
    let groups = 1 + draw.below(2);
    let run = 1 + draw.below(2);
    let padded = queries.div_ceil(2);
    let most = largest(draw.dtype);
    let level = LEVELS[turn].map(|level| level.clamp(-most, most));
    let is_swallowed = level.is_some_and(|level| (1e8..1e30).contains(&level.abs()));
    let small = |draw: &mut Draw| draw.pick(&[-1.0, 0.0, 1.0]);

    let shared = if level.is_none() { 256.0 } else { 1.0 };
    let q = numbered(draw, &[1, groups * run, queries, WIDTH], |draw, i| match i % WIDTH {
        _ if is_swallowed && i / WIDTH % queries < padded => 0.0,
        0 => shared,
        _ => small(draw),
    })?;
    let k = numbered(draw, &[1, groups, keys, WIDTH], |draw, i| match i % WIDTH {
        0 => shared,
        _ => small(draw),
    })?;
    let v = draw.tensor(&[1, groups, keys, WIDTH])?;
    let mask = level.map(|level| {
        let is_masked = |i: usize| i / keys < padded || (level < 0.0 && i % keys < keys / 3);
        numbered(draw, &[queries, keys], |_, i| if is_masked(i) { level } else { 0.0 })
    });
    let args = json!({"causal": draw.one_in(2), "scale": 1.0});
    let plan = Plan::new(args, [Some(q), Some(k), Some(v), mask.transpose()?]);
    if draw.op == Op::Attention {
        return Ok(plan.floors(&[1.0]).summing(keys));
    }
    let load = 1.0 + 4.0 * (queries * run) as f64 / keys as f64;
    let slope = shared * WIDTH as f64;
    let plan = attention::backward(draw, oracle, plan, |_| turn % 5 != 1)?;
    Ok(plan.floors(&[slope, slope * load, load]))
}

/// Logits that swallow the logarithm of their row's sum.
fn huge_logits(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let shape @ [rows, classes] = [3, 2 + draw.length(200)];
    let level = [1e7, f64::MIN][turn].clamp(-largest(draw.dtype), largest(draw.dtype));
    let logits = numbered(draw, &shape, |draw, _| level - draw.below(4) as f64)?;
    Ok(match draw.op {
        Op::CrossEntropy => {
            let inputs = [logits, draw.indices(&[rows], classes, None)?];
            Plan::new(json!({"reduction": "none"}), inputs).floors(&[1.0, 0.5])
        }
        Op::Softmax => Plan::new(json!({"axis": 1}), [logits]).floors(&[1e-6]),
        _ => Plan::new(json!({"axis": 1}), [logits]).floors(&[1.0]),
    })
}

/// Whether a dtype holds this value, and not as a subnormal f32, which a device may flush.
fn holds(dtype: DType, value: f64) -> bool {
    (value as f32).is_normal() && rounded(dtype, value) == value
}

/// A number whose powers with both of these exponents are values of the row's dtype.
fn root(draw: &mut Draw, exponents: [i32; 2]) -> f64 {
    let is_negative = exponents.iter().any(|&exponent| exponent < 0);
    for _ in 0..100 {
        let most = if is_negative { 1 } else { draw.pick(&[4, 16, 64, 4096]) };
        let root = (1 + draw.below(most)) as f64 * 2_f64.powi(draw.pick(&[0, 0, 0, 1, -1, -3, 9]));
        if exponents.iter().all(|&exponent| holds(draw.dtype, root.powi(exponent))) {
            return root;
        }
    }
    1.0
}

/// Powers that are values of the dtype: whole and fractional ones, square roots, and those of two.
fn exact_powers(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let count = 200 + draw.below(100);
    let widest = largest(draw.dtype).log2().min(127.0) as usize - 1;
    let pair = |draw: &mut Draw| {
        let (numerator, denominator) = match turn {
            0 => (draw.pick(&[1, 1, 2, 3, 3, 5, 7, 10, 15, -1, -2, -3]), draw.pick(&[1, 2, 4, 8])),
            1 => (1, 2),
            _ => return [2.0, draw.below(2 * widest + 1) as f64 - widest as f64],
        };
        let base = root(draw, [numerator, denominator]).powi(denominator);
        let sign = if denominator == 1 { draw.pick(&[1.0, -1.0]) } else { 1.0 };
        [sign * base, f64::from(numerator) / f64::from(denominator)]
    };
    let pairs: Vec<[f64; 2]> = (0..count).map(|_| pair(draw)).collect();
    let a = numbered(draw, &[count], |_, i| pairs[i][0])?;
    let b = numbered(draw, &[count], |_, i| pairs[i][1])?;
    if draw.op == Op::Pointwise {
        let code =
            ["y0 = pow(x0, x1);", "y0 = pow(x0, 0.5f) + sqrt(x0) * x1 * 2;", "y0 = pow(2, x1);"];
        return Plan::new(json!({"code": code[turn]}), [a, b]).giving(&[draw.dtype], &[count]);
    }
    let inputs: [Input; 2] = match turn {
        0 => [a.into(), b.into()],
        1 => [a.into(), Input::Scalar(0.5.into())],
        _ => [Input::Scalar(2.0.into()), b.into()],
    };
    Ok(Plan::new(json!({}), inputs))
}

fn exact_roots(draw: &mut Draw) -> Result<Plan> {
    let power = if draw.op == Op::Sqrt { 1 } else { -1 };
    let shape = [200 + draw.below(100)];
    Ok(Plan::new(json!({}), [numbered(draw, &shape, |draw, _| root(draw, [2, power]).powi(2))?]))
}

/// Quotients that are values of the dtype, which a product with the divisor's reciprocal can miss.
fn exact_quotients(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let shape = [200 + draw.below(100)];
    let huge = 2_f64.powi(largest(draw.dtype).log2().min(127.0) as i32 - 6);
    let pair = |draw: &mut Draw| {
        let unit = draw.pick(&[1.0, 1.0, -0.125, huge]);
        let divisor = if turn == 1 { 41.0 } else { (1 + draw.below(60)) as f64 * unit };
        let dividend = divisor * (1 + draw.below(50)) as f64;
        [if holds(draw.dtype, dividend) { dividend } else { divisor }, divisor]
    };
    let pairs: Vec<[f64; 2]> = (0..shape[0]).map(|_| pair(draw)).collect();
    let a = numbered(draw, &shape, |_, i| pairs[i][0])?;
    let b = numbered(draw, &shape, |_, i| pairs[i][1])?;
    match turn {
        0 => Ok(Plan::new(json!({}), [a, b])),
        1 => Ok(Plan::new(json!({}), [a.into(), Input::Scalar(41.0.into())])),
        _ => Plan::new(json!({"code": "y0 = x0 / x1;"}), [a, b]).giving(&[draw.dtype], &shape),
    }
}

/// `fmod` is exact however large the quotient, unlike `a - trunc(a / b) * b`.
fn remainders(draw: &mut Draw) -> Result<Plan> {
    const SPECIAL: &[f64] = &[0.0, -0.0, 0.1, -1.0, 3.0, 1e-6, 6e4, -1e9, 1e30, INF, -INF, NAN];
    let shape = [500 + draw.below(100)];
    let value =
        |draw: &mut Draw, _| if draw.one_in(2) { draw.pick(SPECIAL) } else { draw.real(-9.0, 9.0) };
    let inputs = [numbered(draw, &shape, value)?, numbered(draw, &shape, value)?];
    let args = json!({"code": "y0 = fmod(x0, x1); y1 = trunc(x0);"});
    Plan::new(args, inputs).giving(&[draw.dtype; 2], &shape)
}

/// The other functions that programs gained with this ABI, each into an output of its own.
fn later_functions(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let calls: &[&str] = match turn {
        0 => &[
            "tan(x0)",
            "asin(x0)",
            "acos(x0)",
            "atan2(x0, x1)",
            "hardswish(x1)",
            "hardsigmoid(x1)",
        ],
        _ => &["sinh(x1)", "cosh(x1)", "expm1(x1)", "exp2(x1)", "log2(x1)", "log10(x1)"],
    };
    let statements = calls.iter().enumerate().map(|(y, call)| format!("y{y} = {call};"));
    let args = json!({"code": statements.collect::<String>()});
    let shape = [200 + draw.below(100)];
    let inputs = [draw.between(&shape, -1.0, 1.0)?, draw.between(&shape, -5.0, 5.0)?];
    Plan::new(args, inputs).floors(&[0.2]).giving(&vec![draw.dtype; calls.len()], &shape)
}

/// A shape and axes of it, which are the last, the first, or all in turn.
fn reduction(draw: &mut Draw, turn: usize) -> ([usize; 2], &'static [i64]) {
    let shape = [17 + draw.below(16), 17 + draw.below(16)];
    (shape, [&[1][..], &[0], &[0, 1]][turn])
}

/// A mean of terms whose sum overflows.
fn huge_terms(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let most = largest(draw.dtype) * draw.pick(&[1.0, -1.0]);
    let term = |draw: &mut Draw, _| most * draw.real(0.5, 0.9);
    let (shape, axes) = reduction(draw, turn);
    let plan = match draw.op {
        Op::Mean => Plan::new(json!({"axes": axes}), [numbered(draw, &shape, term)?]),
        Op::AdaptiveAvgPool2d => {
            Plan::new(json!({"size": [2, 4]}), [numbered(draw, &[1, 9, 4, 9], term)?])
        }
        _ => {
            let args = json!({"kernel": [2, 3], "stride": 2});
            Plan::new(args, [numbered(draw, &[1, 9, 4, 9], term)?])
        }
    };
    Ok(plan.floors(&[0.0]))
}

/// A mean of squares whose sum overflows. So does one of the squares by itself.
fn huge_squares(draw: &mut Draw, oracle: &Backend, turn: usize) -> Result<Plan> {
    let ([rows, columns], axes) = reduction(draw, turn);
    let shape = if draw.op == Op::GroupNorm { vec![2, 4, columns] } else { vec![rows, columns] };
    let edge = largest(draw.dtype).sqrt();
    let outlier = draw.below(shape.iter().product());
    let x = numbered(draw, &shape, |draw, i| {
        edge * if i == outlier { 1.5 } else { draw.real(-0.7, 0.7) }
    })?;
    let (args, count) = match draw.op {
        Op::Var => return Ok(Plan::new(json!({"axes": axes}), [x]).floors(&[0.0])),
        Op::Mse => {
            let args = json!({"reduction": if turn == 0 { "none" } else { "mean" }});
            return Ok(Plan::new(args, [x, draw.tensor(&shape)?]).floors(&[0.0]));
        }
        Op::RmsNorm => return Ok(Plan::new(json!({"eps": 1e-6}), [x]).floors(&[0.0])),
        Op::GroupNorm => (json!({"groups": 2}), 2 * columns),
        Op::LayerNorm => (json!({}), columns),
        _ => (json!({"training": true}), rows),
    };
    norms::finish(draw, oracle, (draw.op, Plan::new(args, [x])), json!({}), [count; 2])
}

/// So many equal terms that a running sum in f32 drifts.
fn long_window(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let size = [[400, 500], [1, 200_000]][turn % 2];
    let image = numbered(draw, &[1, 1, size[0], size[1]], |_, _| 0.1)?;
    let plan = match draw.op {
        Op::AvgPool2d => Plan::new(json!({"kernel": size, "stride": 1}), [image]),
        Op::AdaptiveAvgPool2d => Plan::new(json!({"size": [1, 1]}), [image]),
        _ => Plan::new(json!({"size": size}), [draw.tensor(&[1; 4])?, image]),
    };
    Ok(plan.terms(0.0))
}

/// The same along one lane, and along two that lie side by side.
fn long_scan(draw: &mut Draw, turn: usize) -> Result<Plan> {
    let x = numbered(draw, [&[200_000][..], &[100_000, 2]][turn], |_, _| 0.1)?;
    Ok(Plan::new(json!({"axis": 0}), [x]).floors(&[0.0]))
}
