//! Cases of the two program operations. Between them the programs use every instruction of ABI 1.1.

use super::reduce::axes;
use crate::data::Data;
use crate::kit::draw::{Draw, Role};
use crate::kit::plan::Plan;
use nn_host::{DType, Result};
use serde_json::json;

/// A program's text, and the dtypes of its inputs and outputs. `None` is the row's dtype.
type Program = (&'static str, &'static [Option<DType>], &'static [Option<DType>]);

const ONE: &[Option<DType>] = &[None];
const TWO: &[Option<DType>] = &[None; 2];

const ON_FLOATS: &[Program] = &[
    ("y0 = x0*w0 + x1;", TWO, ONE),
    ("y0 = x0 + x1; y1 = fma(x0, x1, w1);", TWO, TWO),
    ("dtype a = fabs(x0); if (a < 1) { y0 = 0.5f*a*a; } else y0 = a - 0.5;", ONE, ONE),
    ("y0 = x0 > 0 && x1 <= w0 ? x0 : -INFINITY;", TWO, ONE),
    ("y0 = exp(x0) * tanh(x1) + sigmoid(x0) / (3 + sin(x1) * cos(x0));", TWO, ONE),
    (
        "y0 = sqrt(fabs(x0)) + log(3 + x0) + rsqrt(3 + x0) + pow(3 + x0, w0) + log1p(x0*x0);",
        ONE,
        ONE,
    ),
    ("y0 = gelu(x0) + silu(x0) + erf(x0) + atan(x0); y1 = gelu_tanh(x0) + relu6(x0);", ONE, TWO),
    ("y0 = floor(x0) + ceil(x1) + round(x0) + rint(x1) + sign(x0) + fmax(x0, x1);", TWO, ONE),
    ("y0 = x0 + index % 7 + index.s[0] % 3;", ONE, ONE),
    ("y0 = w0 * (index % 100);", &[], ONE),
    (
        "y0 = x1 ? x0 * x2 : w1; y1 = x2 * 3 + (x0 > 0); y2 = x0 < 0;",
        &[None, Some(DType::Bool), Some(DType::I32)],
        &[None, Some(DType::I32), Some(DType::Bool)],
    ),
    (
        "y0 = x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7 - x8 - x9 - x10 - x11 - x12 - x13 - x14 - x15;",
        &[None; 16],
        ONE,
    ),
    ("y0 = x0 + x1 * w0;", &[None, Some(DType::F16)], ONE),
];

const ON_INTEGERS: &[Program] = &[
    ("y0 = x0*w0 + x1;", TWO, ONE),
    ("y0 = x0 / x1; y1 = x0 % x1;", TWO, TWO),
    ("y0 = (x0 & x1) | (~x0 ^ w1); y1 = (x0 << 3) + (x1 >> (x0 & 3));", TWO, TWO),
    ("if (x0 < x1 || !x0) y0 = min(x0, x1); else y0 = abs(x0) + index % 5;", TWO, ONE),
    ("y0 = x0 + 1; y1 = x0 * 0.5f;", ONE, &[None, Some(DType::F32)]),
];

const ON_BOOLS: &[Program] =
    &[("y0 = x0 && !x1; y1 = x0 != x1;", TWO, TWO), ("y0 = x0 > x1;", &[Some(DType::F32); 2], ONE)];

/// A reduction's program, its `init` and its `combine`.
type Fold = (Program, &'static str, &'static str);

const FOLDS: &[Fold] = &[
    (("y0 = (x0-x1)*(x0-x1);", TWO, ONE), "reduce_y0 = 0;", "reduce_y0 += y0;"),
    // An init that is not neutral must be counted once, however the work is split.
    (
        ("y0 = x0 * w0; y1 = x0 * x0;", ONE, TWO),
        "reduce_y0 = 5; reduce_y1 = 0;",
        "reduce_y0 += y0; reduce_y1 += y1;",
    ),
    // These do not commute: the first of equal values wins, and the last element does.
    (
        ("y0 = x0; y1 = reduce_item;", ONE, &[None, Some(DType::I32)]),
        "reduce_y0 = -1; reduce_y1 = -1;",
        "if (y0 > reduce_y0) { reduce_y0 = y0; reduce_y1 = y1; }",
    ),
    (("y0 = x0;", ONE, ONE), "reduce_y0 = 1;", "reduce_y0 = y0;"),
    (("y0 = x0 + index % 3;", ONE, ONE), "reduce_y0 = 0;", "reduce_y0 = max(reduce_y0, y0);"),
];

const BOOL_FOLDS: &[Fold] =
    &[(("y0 = x0 && x1;", TWO, ONE), "reduce_y0 = 0;", "reduce_y0 = reduce_y0 != y0;")];

/// The program's inputs, of which the first has the whole shape.
fn inputs(draw: &mut Draw, dtypes: &[Option<DType>], shape: &[usize]) -> Result<Vec<Data>> {
    let input = |(index, dtype): (usize, &Option<DType>)| {
        let dtype = dtype.unwrap_or(draw.dtype);
        let shape = if index == 0 { shape.into() } else { draw.broadcastable(shape) };
        draw.tensor_of(dtype, &shape, Role::Input, |draw| draw.value(dtype))
    };
    dtypes.iter().enumerate().map(input).collect()
}

fn weights(draw: &mut Draw) -> [f64; 2] {
    match draw.dtype {
        DType::Bool => [1.0, 0.0],
        dtype if dtype.is_float() => [draw.pick(&[0.5, -1.25, 1.5]), draw.pick(&[2.0, -0.75])],
        _ => [draw.pick(&[2.0, 3.0]), draw.pick(&[5.0, 96.0])],
    }
}

fn dtypes(draw: &Draw, outputs: &[Option<DType>]) -> Vec<DType> {
    outputs.iter().map(|dtype| dtype.unwrap_or(draw.dtype)).collect()
}

pub fn pointwise(draw: &mut Draw) -> Result<Plan> {
    let (code, x, y) = draw.in_turn(match draw.dtype {
        DType::Bool => ON_BOOLS,
        dtype if dtype.is_float() => ON_FLOATS,
        _ => ON_INTEGERS,
    });
    let shape = match draw.shape(1) {
        shape if x.len() > 4 && shape.iter().product::<usize>() > 20_000 => vec![67, 131],
        shape => shape,
    };
    let args = json!({"code": code, "weights": weights(draw)});
    Plan::new(args, inputs(draw, x, &shape)?).floors(&[4.0]).giving(&dtypes(draw, y), &shape)
}

pub fn pointwise_reduce(draw: &mut Draw) -> Result<Plan> {
    let ((code, x, y), init, combine) =
        draw.in_turn(if draw.dtype == DType::Bool { BOOL_FOLDS } else { FOLDS });
    let shape = draw.shape(1);
    let (axes, count) = axes(draw, &shape);
    let mut kept = shape.clone();
    for &axis in &axes {
        kept[axis.rem_euclid(shape.len() as i64) as usize] = 1;
    }
    let y = dtypes(draw, y);
    let alpha = if y.iter().all(|y| y.is_float()) { draw.pick(&[1.0, 0.25]) } else { 1.0 };
    let args = json!({
        "code": code, "init": init, "combine": combine, "weights": weights(draw), "axes": axes,
        "alpha": alpha,
    });
    let floor = if combine.contains("+=") { 1.0 + count as f64 } else { 1.0 };
    Plan::new(args, inputs(draw, x, &shape)?).floors(&[floor]).summing(count).giving(&y, &kept)
}
