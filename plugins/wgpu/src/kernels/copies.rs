//! Copies and casts, and joining, reversing and padding.

use super::axes;
use crate::plan::{Launch, Operands, Plan, THREADS, Tensor, Walk};
use crate::shader::{Access, suffix};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Layout, PadMode, Scalar, operands, params};

/// The side of a tile in `copies.wgsl`.
const TILE: usize = 32;

/// Stores x in y, with y's dtype and factor.
pub fn copy(plan: &mut Plan, mut x: Tensor, mut y: Tensor) -> Result<()> {
    if x.dtype == y.dtype && y.factor == 0.0 {
        (x, y) = (x.as_bits(), y.as_bits());
        if x.dtype == DType::U32 && transpose(plan, x, y)? {
            return Ok(());
        }
    }
    let mut walk = Walk::new("copy", y.shape())?;
    walk.launch.shader.exact_halves = true;
    walk.write("y", y)?.read_as("x", x, y.dtype)?;
    walk.map(plan, "y = x;")
}

/// Copies through tiles, if the two sides are contiguous along different long axes.
fn transpose(plan: &mut Plan, x: Tensor, y: Tensor) -> Result<bool> {
    let bound = |tensor: &Tensor| tensor.in_memory() && tensor.window(plan.limits).is_some();
    if y.layout.len() < 4 * TILE * TILE || !bound(&x) || !bound(&y) {
        return Ok(false);
    }
    let order = y.layout.stride_order();
    let mut layouts = [x.permute(&order)?.layout, y.permute(&order)?.layout];
    Layout::merge_axes(&mut layouts);
    let contiguous =
        |l: &Layout| l.axes().position(|(length, step)| step == 1 && 2 * length >= TILE);
    let [Some(across), Some(down)] = layouts.each_ref().map(contiguous) else { return Ok(false) };
    let rank = layouts[0].rank();
    if across == down || rank > 4 {
        return Ok(false);
    }
    let others = (0..rank).rev().filter(|axis| ![across, down].contains(axis));
    let axes: Vec<usize> = [across, down].into_iter().chain(others).collect();
    let vector = |values: &[usize], padding| {
        std::array::from_fn(|i| axes.get(i).map_or(padding, |&axis| values[axis] as isize))
    };
    let lengths = vector(layouts[0].shape(), 1);
    let mut launch = Launch::new("transpose");
    launch.entry("transpose_main", THREADS).vector("lengths", lengths);
    launch.vector("x_steps", vector(layouts[0].strides(), 0));
    launch.vector("y_steps", vector(layouts[1].strides(), 0));
    launch.access(Access { written: true, ..Access::new("y".into(), y.dtype) }, &y, plan.limits)?;
    launch.table("x", &x, plan.limits)?;
    let [across, down, inner, outer] = lengths.map(isize::unsigned_abs);
    let groups = across.div_ceil(TILE) * down.div_ceil(TILE) * inner * outer;
    plan.launch(launch, groups, 8 * y.layout.len())?;
    Ok(true)
}

pub fn copy_or_cast(plan: &mut Plan, call: &Call) -> Result<()> {
    // cast has the same operands.
    use operands::copy::{X, out};
    copy(plan, call.source(X)?, call.target(out::Y)?)
}

pub fn cat(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::cat::out;
    let y = call.target(out::Y)?;
    let axis = call.params::<params::Axis>()?.axis as usize;
    let mut start = 0;
    for x in (0..call.input_count()).filter_map(|index| call.maybe_source(index)) {
        let length = x.shape()[axis];
        copy(plan, x, y.slice(axis, start, length)?)?;
        start += length;
    }
    Ok(())
}

pub fn slice_assign(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::slice_assign::{SOURCE, out};
    let params::SliceAssign { axis, start, scale, .. } = call.params()?;
    let source = call.source(SOURCE)?;
    let axis = axis as usize;
    let part = call.target(out::TARGET)?.slice(axis, start as usize, source.shape()[axis])?;
    if scale == 0.0 {
        return copy(plan, source, part);
    }
    let (dtype, scale) = match part.dtype {
        DType::F64 => return Err(Error::unsupported("the GPU backends do not compute in f64")),
        float if float.is_float() => (DType::F32, Scalar::Float(scale)),
        _ => (DType::I64, Scalar::Int(scale as i64)),
    };
    let mut walk = Walk::new("slice_assign", part.shape())?;
    walk.write_from("y", part, dtype)?.read_as("old", part, dtype)?.read_as("x", source, dtype)?;
    walk.read("scale", Tensor::scalar(dtype, scale)?)?;
    let kind = suffix(dtype);
    walk.map(plan, format!("y = add_{kind}(mul_{kind}(scale, old), x);"))
}

/// Stores x in y, in reverse along some axes. Each piece of x is read with negative steps.
fn reverse(plan: &mut Plan, x: Tensor, axes: &[usize], y: Tensor) -> Result<()> {
    if y.layout.is_empty() {
        return Ok(());
    }
    for (origin, piece) in x.as_bits().pieces(plan.limits)? {
        let mut part = y.as_bits();
        let mut steps = Vec::new();
        let mut far_end = 0;
        for (axis, (length, stride)) in piece.layout.axes().enumerate() {
            if axes.contains(&axis) {
                part = part.slice(axis, y.shape()[axis] - origin[axis] - length, length)?;
                steps.push(-(stride as isize));
                far_end += (length - 1) * stride;
            } else {
                part = part.slice(axis, origin[axis], length)?;
                steps.push(stride as isize);
            }
        }
        let mut walk = Walk::new("reverse", part.shape())?;
        walk.write("y", part)?.position("at", &steps, far_end as isize)?;
        walk.launch.table("x", &piece, plan.limits)?;
        walk.map(plan, "y = x_get(at);")?;
    }
    Ok(())
}

pub fn flip(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::flip::{X, out};
    let axes = axes(&call.params::<params::Flip>()?.axes);
    reverse(plan, call.source(X)?, &axes, call.target(out::Y)?)
}

/// Copies what is kept of x, and then fills each border.
pub fn pad(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::pad::{X, out};
    let params::Pad { axis, before, after, mode, value, .. } = call.params()?;
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    if y.layout.is_empty() {
        return Ok(());
    }
    let axis = axis as usize;
    let length = x.shape()[axis];
    let [cut_before, cut_after] = [before, after].map(|count| (-count).max(0) as usize);
    let [before, after] = [before, after].map(|count| count.max(0) as usize);
    let kept = length - cut_before - cut_after;
    copy(plan, x.slice(axis, cut_before, kept)?, y.slice(axis, before, kept)?)?;

    for (is_first, start, count) in [(true, 0, before), (false, before + kept, after)] {
        if count == 0 {
            continue;
        }
        let border = y.slice(axis, start, count)?;
        // So many elements of x, which lie `gap` away from the border's end of it.
        let near =
            |gap, count| x.slice(axis, if is_first { gap } else { length - gap - count }, count);
        match mode {
            PadMode::Constant => copy(plan, Tensor::scalar(y.dtype, value)?, border)?,
            PadMode::Reflect => reverse(plan, near(1, count)?, &[axis], border)?,
            PadMode::Replicate => copy(plan, near(0, 1)?.broadcast(border.shape())?, border)?,
            _ => return Err(Error::unsupported(format!("the mode {mode}"))),
        }
    }
    Ok(())
}
