//! Pooling and resizing of `[batch, channels, height, width]`.
//!
//! Each is a fold over two more axes: the pixels of a window, or in a backward pass the outputs
//! that a pixel can reach. So a window may have any size, and no two threads add to one place.

use super::reduce::first_largest;
use crate::plan::{Fold, Operands, Plan, Tensor, Walk, narrow};
use nn_plugin_api::params::{Pool2d, Upsample2d};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Interpolation, Layout, Op, operands};

const INNER: &[usize] = &[4, 5];

/// A walk over the pixels of `out` and two more axes, with `out` as `y` and `image` as a table.
fn walk(
    plan: &Plan,
    label: &'static str,
    image: &Tensor,
    out: Tensor,
    inner: [usize; 2],
) -> Result<Walk> {
    let [batch, channels, height, width] = out.dims()?;
    let mut walk = Walk::new(label, &[batch, channels, height, width, inner[0], inner[1]])?;
    walk.may_vectorize = false;
    walk.launch.table("image", image, plan.limits)?;
    walk.write("y", out.placed(6, &[0, 1, 2, 3])?)?;
    Ok(walk)
}

fn vector(first: [usize; 2], second: [usize; 2]) -> [isize; 4] {
    [first[0], first[1], second[0], second[1]].map(|value| value as isize)
}

fn plane(tensor: &Tensor) -> [usize; 2] {
    [tensor.shape()[2], tensor.shape()[3]]
}

/// Adds the parameters that describe the windows over an image of this size.
fn describe(walk: &mut Walk, pool: &Pool2d, size: [usize; 2]) -> Result<()> {
    for axis in [0, 1] {
        narrow(size[axis] + 2 * pool.kernel[axis] + pool.stride[axis])?;
    }
    narrow(size[0] * size[1])?;
    let border = pool.padding.map(|padding| if pool.count_include_pad { padding } else { 0 });
    let bounds = [size[0] + border[0], size[1] + border[1]];
    walk.launch.vector("window", vector(pool.kernel, pool.stride));
    walk.launch.vector("counted", vector(border.map(usize::wrapping_neg), bounds));
    walk.word("height", size[0]).word("width", size[1]);
    Ok(())
}

/// The walk over each window of x, with the pixel's `row`, `column` and address, `at`.
fn windows(plan: &Plan, op: Op, pool: &Pool2d, x: &Tensor, y: Tensor) -> Result<Walk> {
    let mut walk = walk(plan, op.name(), x, y, pool.kernel)?;
    describe(&mut walk, pool, plane(x))?;
    let [batch, channel, row, column] = x.steps();
    let [down, across, top, left] = vector(pool.stride, pool.padding);
    let steps = [batch, channel, down * row, across * column, row, column];
    walk.position("at", &steps, -top * row - left * column)?;
    walk.position("row", &[0, 0, down, 0, 1, 0], -top)?;
    walk.position("column", &[0, 0, 0, across, 0, 1], -left)?;
    Ok(walk)
}

pub fn pool(plan: &mut Plan, call: &Call) -> Result<()> {
    // avg_pool2d has the same operands.
    use operands::max_pool2d::{X, out};
    let walk = windows(plan, call.op(), &call.params()?, &call.source(X)?, call.target(out::Y)?)?;
    let fold = if call.op() == Op::MaxPool2d {
        let item = "a.v0 = pixel_or(at, row, column, minus_infinity());";
        Fold::new(&[DType::F32], item, "a.v0 = maximum_f(a.v0, b.v0);").finish("y = a.v0;")
    } else {
        let item = "a = term_of(pixel_or(at, row, column, 0.0));";
        Fold::mean(item).finish("y = sum_over(a, window_size(row, column));")
    };
    fold.plan(plan, walk, INNER)
}

/// The walk over each pixel of `out`, at `row` and `column`, and over some pixels of the image,
/// numbered by `down` and `across`. `plane` is where the pixel's channel of the image starts.
fn reaching(plan: &Plan, op: Op, image: &Tensor, out: Tensor, reach: [usize; 2]) -> Result<Walk> {
    let mut walk = walk(plan, op.name(), image, out, reach)?;
    let [batch, channel, row, column] = image.steps();
    walk.launch.vector("steps", vector([row as usize, column as usize], plane(image)));
    walk.position("plane", &[batch, channel, 0, 0, 0, 0], 0)?;
    walk.coordinate("row", 2)?
        .coordinate("column", 3)?
        .coordinate("down", 4)?
        .coordinate("across", 5)?;
    Ok(walk)
}

/// The walk over the windows that can hold each pixel of dx.
fn covering(plan: &Plan, op: Op, pool: &Pool2d, dy: &Tensor, dx: Tensor) -> Result<Walk> {
    let count = [0, 1].map(|axis| pool.kernel[axis].div_ceil(pool.stride[axis]));
    let mut walk = reaching(plan, op, dy, dx, count)?;
    describe(&mut walk, pool, plane(&dx))?;
    walk.launch.vector("outputs", vector(plane(dy), pool.padding));
    Ok(walk)
}

pub fn max_pool_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::max_pool2d_backward::{DY, X, out};
    let x = call.source(X)?;
    let dy = call.source(DY)?;
    let pool = call.params()?;
    // First each window's winner, as its number within the image.
    let layout = Layout::ordered(dy.shape(), &x.layout.stride_order()).unwrap_or(dy.layout);
    let winners = plan.temporaries([(DType::I32, layout)])?[0];
    let item = "let key = order_key(pixel_or(at, row, column, 0.0), false);
        a = Acc(select(-0x7fffffff, key, is_pixel(row, column)), bitcast<i32>(row * p.width + column));";
    let walk = windows(plan, call.op(), &pool, &x, winners)?;
    first_largest(DType::I32, item).finish("y = a.v1;").plan(plan, walk, INNER)?;

    let mut walk = covering(plan, call.op(), &pool, &dy, call.target(out::DX)?)?;
    let [batch, channel, row, column] = winners.steps();
    walk.launch.table("winners", &winners, plan.limits)?;
    walk.launch.vector("winner_steps", [row, column, 0, 0]);
    walk.position("winner_plane", &[batch, channel, 0, 0, 0, 0], 0)?;
    let item = "let spot = covering_window(vec2(row, column), vec2(down, across));
        if all(spot < p.outputs.xy)
          && u32(winners_get(winner_plane + dot(spot, p.winner_steps.xy))) == row * p.width + column {
          a.v0 = image_get(plane + dot(spot, p.steps.xy));
        }";
    Fold::sums(1, item).finish("y = a.v0;").plan(plan, walk, INNER)
}

pub fn avg_pool_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::avg_pool2d_backward::{DY, out};
    let walk =
        covering(plan, call.op(), &call.params()?, &call.source(DY)?, call.target(out::DX)?)?;
    let item = "let spot = covering_window(vec2(row, column), vec2(down, across));
        if all(spot < p.outputs.xy) {
          let corner = spot * p.window.zw - p.outputs.zw;
          a.v0 = image_get(plane + dot(spot, p.steps.xy)) / window_size(corner.x, corner.y);
        }";
    Fold::sums(1, item).finish("y = a.v0;").plan(plan, walk, INNER)
}

/// Where an adaptive pooling's windows are equal and apart, views of the large and of the small
/// image as `[batch, channels, rows, window's height, columns, window's width]`.
fn tiled(large: &Tensor, small: &Tensor) -> Result<Option<[Tensor; 2]>> {
    let [batch, channels, height, width] = large.dims()?;
    let [rows, columns] = plane(small);
    if height % rows != 0 || width % columns != 0 {
        return Ok(None);
    }
    let windows = [batch, channels, rows, height / rows, columns, width / columns];
    Ok(Some([large.reshape(&windows)?, small.placed(6, &[0, 1, 2, 4])?]))
}

/// The walk over the pixels of the image that each pixel of `out` overlaps, in either direction
/// of an adaptive pooling. `p.sizes` is the size of `out` and then of the image.
fn overlaps(plan: &Plan, op: Op, image: &Tensor, out: Tensor) -> Result<Walk> {
    let (own, other) = (plane(&out), plane(image));
    narrow(own[0].max(own[1]) + other[0].max(other[1]))?;
    let most = |axis: usize| {
        let is_even =
            other[axis].is_multiple_of(own[axis]) || own[axis].is_multiple_of(other[axis]);
        (other[axis].div_ceil(own[axis]) + usize::from(!is_even)).min(other[axis])
    };
    let mut walk = reaching(plan, op, image, out, [most(0), most(1)])?;
    walk.launch.vector("sizes", vector(own, other));
    Ok(walk)
}

/// The most turns of the long divisions in one `overlap`.
const OVERLAP_TURNS: usize = 4 * 33;

pub fn adaptive_avg_pool(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::adaptive_avg_pool2d::{X, out};
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    if let Some([x, y]) = tiled(&x, &y)? {
        let mut walk = Walk::new(call.op().name(), x.shape())?;
        walk.read("x", x)?.write("y", y)?.float("count", (x.shape()[3] * x.shape()[5]) as f64);
        let fold = Fold::mean("a = term_of(x);").finish("y = sum_over(a, p.count);");
        return fold.plan(plan, walk, &[3, 5]);
    }
    let item = "let window = overlap(vec2(row, column), p.sizes);
        let spot = window.xy + vec2(down, across);
        if all(spot < window.zw) { a = term_of(image_get(plane + dot(spot, p.steps.xy))); }";
    let finish = "y = sum_over(a, area(overlap(vec2(row, column), p.sizes)));";
    let walk = overlaps(plan, call.op(), &x, y)?;
    Fold::mean(item).finish(finish).turns(2 * OVERLAP_TURNS).plan(plan, walk, INNER)
}

pub fn adaptive_avg_pool_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::adaptive_avg_pool2d_backward::{DY, out};
    let dy = call.source(DY)?;
    let dx = call.target(out::DX)?;
    if let Some([dx, dy]) = tiled(&dx, &dy)? {
        let mut walk = Walk::new(call.op().name(), dx.shape())?;
        walk.write("dx", dx)?.read("dy", dy)?;
        walk.float("count", (dx.shape()[3] * dx.shape()[5]) as f64);
        return walk.map(plan, "dx = div_f(dy, p.count);");
    }
    let item = "let windows = overlap(vec2(row, column), p.sizes);
        let spot = windows.xy + vec2(down, across);
        if all(spot < windows.zw) {
          a.v0 = image_get(plane + dot(spot, p.steps.xy)) / area(overlap(spot, p.sizes.zwxy));
        }";
    let walk = overlaps(plan, call.op(), &dy, dx)?;
    Fold::sums(1, item).finish("y = a.v0;").turns(2 * OVERLAP_TURNS).plan(plan, walk, INNER)
}

/// Along one axis, output i samples the input at `(i * step + start) / scale`.
struct Sampling {
    step: usize,
    start: isize,
    scale: usize,
    input: usize,
    output: usize,
    blends: bool,
}

impl Sampling {
    fn both(params: &Upsample2d, input: &Tensor, output: &Tensor) -> Result<[Self; 2]> {
        let along = |axis: usize| -> Result<Self> {
            let (input, output) = (input.shape()[axis], output.shape()[axis].max(1));
            narrow(2 * input.max(output))?;
            let (step, start, scale) = match params.mode {
                Interpolation::Nearest => (input, 0, output),
                Interpolation::NearestExact => (2 * input, input as isize, 2 * output),
                _ if params.align_corners && output == 1 => (0, 0, 1),
                _ if params.align_corners => (input.saturating_sub(1), 0, output - 1),
                _ => (2 * input, input as isize - output as isize, 2 * output),
            };
            let blends = params.mode == Interpolation::Bilinear;
            Ok(Self { step, start, scale, input, output, blends })
        };
        Ok([along(2)?, along(3)?])
    }

    /// The most outputs that can sample one input.
    fn samplers(&self) -> usize {
        let reach = (1 + usize::from(self.blends)) * self.scale;
        reach.checked_div(self.step).map_or(self.output, |count| (count + 1).min(self.output))
    }

    fn declare(both: &[Self; 2], walk: &mut Walk) {
        walk.launch.flag("BLENDS", both[0].blends);
        for (name, s) in ["down", "across"].into_iter().zip(both) {
            let sampling = [s.step as isize, s.start, s.scale as isize, s.input as isize];
            walk.launch.vector(name, sampling);
        }
    }
}

pub fn upsample(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::upsample2d::{X, out};
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    let mut walk = walk(plan, "upsample2d", &x, y, [1, 1])?;
    Sampling::declare(&Sampling::both(&call.params()?, &x, &y)?, &mut walk);
    let [batch, channel, row, column] = x.steps();
    walk.launch.vector("steps", [row, column, 0, 0]);
    walk.position("plane", &[batch, channel, 0, 0, 0, 0], 0)?;
    walk.coordinate("row", 2)?.coordinate("column", 3)?;
    walk.map(plan, "y = resample(plane, row, column);")
}

pub fn upsample_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::upsample2d_backward::{DY, out};
    let dy = call.source(DY)?;
    let dx = call.target(out::DX)?;
    let both = Sampling::both(&call.params()?, &dx, &dy)?;
    let mut walk = reaching(plan, call.op(), &dy, dx, both.each_ref().map(Sampling::samplers))?;
    Sampling::declare(&both, &mut walk);
    let item = "a.v0 = resample_backward(plane, vec2(row, column), vec2(down, across));";
    Fold::sums(1, item).finish("y = a.v0;").plan(plan, walk, INNER)
}
