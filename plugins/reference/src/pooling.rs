//! Pooling and upsampling. Each output is a weighted sum of a few inputs of its plane, so one list
//! of taps serves both directions: the forward pass gathers through it, and the backward scatters.

use crate::arrays::{floats, optional, store};
use crate::number::Number::Float;
use crate::reduce::first_extreme;
use crate::unknown;
use ndarray::{Array4, Ix4, indices};
use nn_plugin_api::params::{Pool2d, Upsample2d};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Interpolation, Op, operands};

/// Positions along one axis of the input, each with its weight.
type Taps = Vec<(usize, f64)>;

fn window(pool: &Pool2d, axis: usize, length: usize, i: usize) -> Taps {
    let padding = pool.padding[axis];
    let start = i * pool.stride[axis];
    let padded = start..(start + pool.kernel[axis]).min(length + 2 * padding);
    let inside = padded.start.saturating_sub(padding)..(padded.end - padding).min(length);
    let count = if pool.count_include_pad { padded.len() } else { inside.len() };
    inside.map(|at| (at, 1.0 / count as f64)).collect()
}

fn adaptive_window(from: usize, to: usize, i: usize) -> Taps {
    let inside = i * from / to..((i + 1) * from).div_ceil(to);
    let weight = 1.0 / inside.len() as f64;
    inside.map(|at| (at, weight)).collect()
}

fn interpolation(resize: &Upsample2d, from: usize, to: usize, i: usize) -> Result<Taps> {
    Ok(match resize.mode {
        Interpolation::Nearest => vec![(i * from / to, 1.0)],
        Interpolation::NearestExact => vec![((2 * i + 1) * from / (2 * to), 1.0)],
        Interpolation::Bilinear => {
            let source = match resize.align_corners {
                true => (i * (from - 1)) as f64 / (to - 1).max(1) as f64,
                false => (((2 * i + 1) * from) as f64 / (2 * to) as f64 - 0.5).max(0.0),
            };
            let (low, fraction) = (source as usize, source.fract());
            vec![(low, 1.0 - fraction), ((low + 1).min(from - 1), fraction)]
        }
        other => return Err(unknown(other)),
    })
}

/// Calls `visit` with each output's index, and the index and weight of each of its inputs.
fn each_tap(
    call: &Call,
    x: Option<&Array4<f64>>,
    from: [usize; 4],
    to: [usize; 4],
    mut visit: impl FnMut([usize; 4], [usize; 4], f64),
) -> Result<()> {
    let along = |axis: usize| -> Result<Vec<Taps>> {
        let (from, to) = (from[2 + axis], to[2 + axis]);
        let taps = |i| match call.op() {
            Op::Upsample2d | Op::Upsample2dBackward => interpolation(&call.params()?, from, to, i),
            Op::AdaptiveAvgPool2d | Op::AdaptiveAvgPool2dBackward => {
                Ok(adaptive_window(from, to, i))
            }
            _ => Ok(window(&call.params()?, axis, from, i)),
        };
        (0..to).map(taps).collect()
    };
    let (rows, columns) = (along(0)?, along(1)?);
    let compared = x.filter(|_| matches!(call.op(), Op::MaxPool2d | Op::MaxPool2dBackward));
    for (n, c, i, j) in indices(to) {
        let mut taps = rows[i].iter().flat_map(|&(row, a)| {
            columns[j].iter().map(move |&(column, b)| ([n, c, row, column], a * b))
        });
        if let Some(x) = compared {
            let best = first_extreme(taps.clone().map(|(at, _)| Float(x[at])), true);
            taps.nth(best).into_iter().for_each(|(at, _)| visit([n, c, i, j], at, 1.0));
        } else {
            taps.for_each(|(at, weight)| visit([n, c, i, j], at, weight));
        }
    }
    Ok(())
}

pub fn forward(call: &Call) -> Result<()> {
    // The other pools and upsample2d have the same operands.
    use operands::max_pool2d::{X, out};
    let from = call.input(X)?.dims()?;
    let to = call.output(out::Y)?.dims()?;
    let x = floats::<Ix4>(call, X)?;
    // Negative zero is the sum of nothing: it leaves the sign of a lone zero as it is.
    let mut y = Array4::from_elem(to, -0.0);
    each_tap(call, Some(&x), from, to, |output, input, weight| y[output] += weight * x[input])?;
    store(call, out::Y, y)
}

pub fn backward(call: &Call) -> Result<()> {
    // The gradients of the other pools and upsample2d have the same operands.
    use operands::max_pool2d_backward::{DY, X, out};
    let from = call.output(out::DX)?.dims()?;
    let to = call.input(DY)?.dims()?;
    let x = optional(call, X)?;
    let dy = floats::<Ix4>(call, DY)?;
    let mut dx = Array4::<f64>::zeros(from);
    each_tap(call, x.as_ref(), from, to, |output, input, weight| dx[input] += weight * dy[output])?;
    store(call, out::DX, dx)
}
