//! Convolution in its three directions, each as an implicit matrix product. A group is a batch.

use super::depthwise::Depthwise;
use super::reduce::sum;
use crate::plan::{Contraction, Epilogue, Operands, Plan, Tensor, Window, narrow};
use nn_plugin_api::params::Conv2d;
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{Layout, operands};

/// With at most this many columns to a group, most of a tile would be empty.
const FEW_COLUMNS: usize = 2;

/// Splits an axis of channels into the group and the channel within it.
fn grouped(tensor: &Tensor, axis: usize, groups: usize) -> Result<Tensor> {
    if tensor.layout.rank() == 0 {
        return Ok(*tensor);
    }
    let (mut shape, mut strides) = (tensor.shape().to_vec(), tensor.layout.strides().to_vec());
    shape[axis] /= groups;
    strides.insert(axis, strides[axis] * shape[axis]);
    shape.insert(axis, groups);
    let layout = Layout::new(&shape, &strides, tensor.layout.offset());
    Ok(Tensor { layout: layout.ok_or_else(|| Error::internal("bad groups"))?, ..*tensor })
}

/// How a window moves along the height or the width: the pixel is `start + i * step + j * reach`
/// for output i and tap j.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub start: isize,
    pub step: isize,
    pub reach: isize,
}

/// One side of a product with an image: the windows, `[batch, height, width]`, or the taps,
/// `[height, width, channel]`.
#[derive(Clone, Copy)]
pub struct Side {
    pub lengths: [usize; 3],
    addresses: [isize; 3],
    pixels: [[isize; 3]; 2],
}

/// An image, `[batch, group, channel, height, width]`, seen as the matrix of its windows.
pub struct Patches {
    pub image: Tensor,
    pub sweeps: [Sweep; 2],
    pub windows: Side,
    pub taps: Side,
}

impl Patches {
    fn new(
        image: Tensor,
        sweeps: [Sweep; 2],
        outputs: [usize; 2],
        taps: [usize; 2],
    ) -> Result<Self> {
        let [batch, _, channels, ..] = image.dims::<5>()?;
        let [down, across] = sweeps;
        let [batch_step, _, channel_step, row, column] = image.steps();
        for ((sweep, outputs), taps) in sweeps.iter().zip(outputs).zip(taps) {
            let [start, step, reach] =
                [sweep.start, sweep.step, sweep.reach].map(isize::unsigned_abs);
            narrow(start + step * outputs.saturating_sub(1) + reach * taps.saturating_sub(1))?;
        }
        let windows = Side {
            lengths: [batch, outputs[0], outputs[1]],
            addresses: [batch_step, down.step.wrapping_mul(row), across.step.wrapping_mul(column)],
            pixels: [[0, down.step, 0], [0, 0, across.step]],
        };
        let taps = Side {
            lengths: [taps[0], taps[1], channels],
            addresses: [
                down.reach.wrapping_mul(row),
                across.reach.wrapping_mul(column),
                channel_step,
            ],
            pixels: [[down.reach, 0, 0], [0, across.reach, 0]],
        };
        Ok(Self { image, sweeps, windows, taps })
    }

    /// Multiplies by b, `[group, column, depth, depth, depth]`, into out, which is
    /// `[row, row, row, group, column]`.
    fn multiply(
        &self,
        plan: &mut Plan,
        [rows, depth]: [Side; 2],
        b: Tensor,
        out: Epilogue,
    ) -> Result<()> {
        let [_, groups, _, height, width] = self.image.dims()?;
        let [_, group_step, _, row, column] = self.image.steps();
        let start = self.sweeps.map(|sweep| sweep.start);
        let contraction = Contraction {
            batch: [1, groups],
            rows: rows.lengths,
            columns: b.shape()[1],
            depth: depth.lengths,
            a: self.image,
            a_start: start[0] * row + start[1] * column,
            a_batch: [0, group_step],
            a_rows: rows.addresses,
            a_depth: depth.addresses,
            window: Some(Window {
                size: [height, width],
                start,
                row_steps: rows.pixels,
                depth_steps: depth.pixels,
            }),
            b: b.placed(6, &[1, 2, 3, 4, 5])?,
            out: out.view(|tensor| tensor.placed(6, &[0, 1, 2, 4, 5]))?,
        };
        if contraction.columns <= FEW_COLUMNS {
            contraction.folded(plan)
        } else {
            contraction.tiled(plan)
        }
    }

    /// Multiplies each window by weights `[group, column, height, width, channel]`, into an image.
    fn correlate(&self, plan: &mut Plan, weights: Tensor, out: Epilogue) -> Result<()> {
        let out = out.view(|tensor| tensor.permute(&[0, 3, 4, 1, 2]))?;
        match self.depthwise(&weights).filter(Depthwise::has_short_window) {
            Some(depthwise) => depthwise.correlate(plan, weights, out),
            None => self.multiply(plan, [self.windows, self.taps], weights, out),
        }
    }

    /// Multiplies the taps by dy, `[group, column, batch, height, width]`, into dw, which is
    /// `[height, width, channel, group, column]`.
    fn weight_gradient(&self, plan: &mut Plan, dy: Tensor, dw: Tensor) -> Result<()> {
        match self.depthwise(&dy).and_then(|it| Some((it.parts(plan.limits)?, it))) {
            Some((parts, depthwise)) => depthwise.weight_gradient(plan, dy, dw, parts),
            None => self.multiply(plan, [self.taps, self.windows], dy, Epilogue::plain(dw)),
        }
    }

    /// The second axis of `factor` is the column.
    fn depthwise(&self, factor: &Tensor) -> Option<Depthwise<'_>> {
        Depthwise::new(self, factor.shape()[1]).filter(|_| factor.shape()[1] <= FEW_COLUMNS)
    }
}

/// The windows of x that make an output of y's size with weights of w's size.
fn forward_patches(conv: &Conv2d, x: &Tensor, w: &Tensor, y: &Tensor) -> Result<Patches> {
    let sweeps = [0, 1].map(|axis| Sweep {
        start: -(conv.padding[axis] as isize),
        step: conv.stride[axis] as isize,
        reach: conv.dilation[axis] as isize,
    });
    let plane = |tensor: &Tensor| [tensor.shape()[2], tensor.shape()[3]];
    Patches::new(grouped(x, 1, conv.groups)?, sweeps, plane(y), plane(w))
}

pub fn conv2d(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::conv2d::{B, RESIDUAL, W, X, out};
    let x = call.source(X)?;
    let w = call.source(W)?;
    let y = call.target(out::Y)?;
    let conv = call.params::<Conv2d>()?;
    let out = Epilogue {
        bias: call.source_or(B, 0.0).placed(4, &[1])?.broadcast(y.shape())?,
        residual: call.source_or(RESIDUAL, 0.0),
        activation: conv.activation,
        ..Epilogue::plain(y)
    };
    let weights = grouped(&w, 0, conv.groups)?.permute(&[0, 1, 3, 4, 2])?;
    let out = out.view(|tensor| grouped(tensor, 1, conv.groups))?;
    forward_patches(&conv, &x, &w, &y)?.correlate(plan, weights, out)
}

pub fn conv2d_backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::conv2d_backward::{DY, W, X, out};
    let dy = call.source(DY)?;
    let conv = call.params::<Conv2d>()?;
    if let Some(dx) = call.maybe_target(out::DX) {
        input_gradient(plan, &conv, call.source(W)?, dy, dx)?;
    }
    if let Some(dw) = call.maybe_target(out::DW) {
        let patches = forward_patches(&conv, &call.source(X)?, &dw, &dy)?;
        let dy = grouped(&dy, 1, conv.groups)?.permute(&[1, 2, 0, 3, 4])?;
        let dw = grouped(&dw, 0, conv.groups)?.permute(&[3, 4, 2, 0, 1])?;
        patches.weight_gradient(plan, dy, dw)?;
    }
    call.maybe_target(out::DB).map_or(Ok(()), |db| sum(plan, dy, &[0, 2, 3], db.placed(4, &[1])?))
}

/// The pixels along one axis that leave the same remainder by the stride, and the taps that reach
/// them. Between them the gradient is a convolution of stride 1, with no wasted products.
struct Phase {
    pixels: usize,
    first_tap: usize,
    taps: usize,
    tap_step: usize,
    sweep: Sweep,
}

impl Phase {
    fn new(conv: &Conv2d, axis: usize, remainder: usize, length: usize, kernel: usize) -> Self {
        let (stride, dilation) = (conv.stride[axis], conv.dilation[axis]);
        let lead =
            |tap: usize| (remainder + conv.padding[axis]) as isize - (tap * dilation) as isize;
        let mut taps = (0..kernel).filter(|&tap| lead(tap) % stride as isize == 0);
        let count = taps.clone().count();
        let first_tap = taps.next().unwrap_or(0);
        let tap_step = taps.next().map_or(1, |second| second - first_tap);
        let reach = -((tap_step * dilation / stride) as isize);
        let sweep = Sweep { start: lead(first_tap) / stride as isize, step: 1, reach };
        Self {
            pixels: (length - remainder).div_ceil(stride),
            first_tap,
            taps: count,
            tap_step,
            sweep,
        }
    }
}

fn input_gradient(plan: &mut Plan, conv: &Conv2d, w: Tensor, dy: Tensor, dx: Tensor) -> Result<()> {
    let (dy, dx) = (grouped(&dy, 1, conv.groups)?, grouped(&dx, 1, conv.groups)?);
    let w = grouped(&w, 0, conv.groups)?.permute(&[0, 2, 3, 4, 1])?;
    let phases = |axis: usize| {
        let length = dx.shape()[3 + axis];
        let kernel = w.shape()[2 + axis];
        let remainders = 0..conv.stride[axis].min(length);
        remainders.map(move |rest| (rest, Phase::new(conv, axis, rest, length, kernel)))
    };
    for (top, down) in phases(0) {
        for (left, across) in phases(1) {
            let w = w.every(2, down.first_tap, down.taps, down.tap_step)?;
            let w = w.every(3, across.first_tap, across.taps, across.tap_step)?;
            let dx = dx.every(3, top, down.pixels, conv.stride[0])?;
            let dx = dx.every(4, left, across.pixels, conv.stride[1])?;
            let pixels = [down.pixels, across.pixels];
            let taps = [down.taps, across.taps];
            let patches = Patches::new(dy, [down.sweep, across.sweep], pixels, taps)?;
            patches.correlate(plan, w, Epilogue::plain(dx))?;
        }
    }
    Ok(())
}
