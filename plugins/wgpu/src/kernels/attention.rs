//! Attention and its gradients, on the kernel of `attention.wgsl`.

use super::copies::copy;
use super::decoding;
use crate::plan::{Fold, Launch, MOST_TURNS, Operands, Plan, Tensor, Walk, narrow};
use crate::shader::{Access, Name};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, params};
use std::ops::Range;

/// The side of a tile.
const TILE: usize = 32;
/// The most positions of the other side in one launch, which bounds its time.
const LONGEST_RANGE: usize = 4096;

/// One use of the kernel. See `attention.wgsl` for the parts that the tensors play.
#[derive(Clone, Copy)]
struct Pass {
    kind: &'static str,
    owns_keys: bool,
    /// How many heads of the own side share one of the other side.
    sharing: usize,
    causal: bool,
    scale: f64,
    own: Tensor,
    other: Tensor,
    own_slope: Tensor,
    other_slope: Tensor,
    mixed: Tensor,
    /// `[batch, heads, own, other]`.
    mask: Tensor,
    /// `[batch, heads, queries]`, as is `delta`.
    lse: Tensor,
    delta: Tensor,
    result: Tensor,
}

impl Pass {
    /// The forward pass. The others are changes to it.
    fn new(call: &Call, mask: usize, result: Tensor, lse: Tensor) -> Result<Self> {
        let (q, k, params) =
            (call.source(0)?, call.source(1)?, call.params::<params::Attention>()?);
        let unused = Tensor::float(0.0);
        Ok(Self {
            kind: "forward",
            owns_keys: false,
            sharing: q.shape()[1] / k.shape()[1].max(1),
            causal: params.causal,
            scale: params.scale.ok_or_else(|| Error::internal("no scale"))?,
            own: q,
            other: k,
            own_slope: unused,
            other_slope: unused,
            mixed: call.source(2)?,
            mask: call.maybe_source(mask).unwrap_or(Tensor::bits(DType::Bool, 1)),
            lse,
            delta: unused,
            result,
        })
    }

    /// How many tiles of the result's columns a workgroup takes.
    fn chunks(&self) -> usize {
        self.result.shape()[3].div_ceil(TILE).next_power_of_two().min(4)
    }

    fn slope_width(&self) -> usize {
        self.own_slope.shape().last().copied().unwrap_or(0)
    }

    /// The other side's positions, in parts that one launch can take. There is always one.
    fn ranges(&self) -> Result<Vec<Range<usize>>> {
        let tiles = self.own.shape()[3].div_ceil(TILE) + self.slope_width().div_ceil(TILE);
        let length = (MOST_TURNS / (11 * (tiles + self.chunks()) + 16) * TILE).min(LONGEST_RANGE);
        if length == 0 {
            return Err(Error::unsupported(
                "attention heads this wide are past the GPU kernel's loop",
            ));
        }
        let count = self.other.shape()[2];
        Ok((0..count.max(1))
            .step_by(length)
            .map(|start| start..count.min(start + length))
            .collect())
    }

    fn launch(&self, plan: &mut Plan, range: Range<usize>) -> Result<()> {
        let ([batch, heads, own, columns], chunks) = (self.result.dims()?, self.chunks());
        let (other, width) = (self.other.shape()[2], self.own.shape()[3]);
        narrow(own + other + TILE)?;
        let offset = (other as isize - own as isize) * if self.owns_keys { -1 } else { 1 };
        let mut launch = Launch::new("attention");
        launch.shader.kind = self.kind;
        launch.entry("attention_main", 64).constant("CHUNKS", chunks).float("scale", self.scale);
        launch.flag("OWNS_KEYS", self.owns_keys).flag("MASK_ADDS", self.mask.dtype != DType::Bool);
        launch.quad("sizes", [own, other, width, self.slope_width()].map(|n| n as isize));
        launch.quad("range", [range.start as isize, range.end as isize, columns as isize, offset]);
        launch.quad(
            "counts",
            [heads, batch, self.sharing.max(1), self.causal.into()].map(|n| n as isize),
        );
        let tensors = [
            ("result", self.result, true),
            ("lse", self.lse, self.kind == "forward"),
            ("own", self.own, false),
            ("other", self.other, false),
            ("own_slope", self.own_slope, false),
            ("other_slope", self.other_slope, false),
            ("mixed", self.mixed, false),
            ("mask", self.mask, false),
            ("delta", self.delta, false),
        ];
        for (name, tensor, written) in tensors {
            let (name, [batch, head, position, column]) = (Name::from(name), tensor.steps());
            launch.quad(name.part("steps"), [column, position, head, batch]);
            launch.access(
                Access { written, ..Access::new(name, tensor.dtype) },
                &tensor,
                plan.limits,
            )?;
        }
        let groups = batch * heads * own.div_ceil(TILE) * columns.div_ceil(TILE * chunks);
        plan.launch(launch, groups, batch * heads * own * range.len() * (width + columns))
    }

    /// Plans a gradient, whose later parts add to the first.
    fn accumulate(mut self, plan: &mut Plan) -> Result<()> {
        for range in self.ranges()? {
            self.launch(plan, range)?;
            self.result.factor = 1.0;
        }
        Ok(())
    }
}

pub fn forward(plan: &mut Plan, call: &Call) -> Result<()> {
    if decoding::suits(call)? {
        return decoding::forward(plan, call);
    }
    if call.dtype().is_half() {
        // The host widens them, which costs little beside the products of many queries.
        return Err(Error::unsupported("the tiles add up across launches, which needs f32"));
    }
    let lse = call.target(1)?;
    let mut pass = Pass::new(call, 3, call.target(0)?, lse)?;
    let (y, mut ranges) = (pass.result, pass.ranges()?.into_iter());
    pass.launch(plan, ranges.next().unwrap_or_default())?;
    if ranges.len() == 0 {
        return Ok(());
    }
    // Each later range of keys is attended apart, and weighed in by its log-sum-exp.
    pass.result = plan.temporary(DType::F32, y.shape())?;
    pass.lse = plan.temporary(DType::F32, lse.shape())?;
    let merge = |shape: &[usize], out: Tensor| -> Result<Walk> {
        let mut walk = Walk::new("merge attention", shape)?;
        walk.write("y", out)?.read("old", out)?.read("lse", lse.placed(4, &[0, 1, 2])?)?;
        walk.read("later_lse", pass.lse.placed(4, &[0, 1, 2])?)?;
        Ok(walk)
    };
    for range in ranges {
        pass.launch(plan, range)?;
        let mut walk = merge(y.shape(), y)?;
        walk.read("later", pass.result)?;
        let code = "let both = log_of_both(lse, later_lse);
            y = old * weight_of(lse, both) + later * weight_of(later_lse, both);";
        walk.map(plan, code)?;
        let lse = lse.placed(4, &[0, 1, 2])?;
        merge(lse.shape(), lse)?.map(plan, "y = log_of_both(old, later_lse);")?;
    }
    Ok(())
}

pub fn backward(plan: &mut Plan, call: &Call) -> Result<()> {
    let (q, k, v, dy) = (call.source(0)?, call.source(1)?, call.source(2)?, call.source(3)?);
    let lse = call.source(6)?;
    let delta = plan.temporary(DType::F32, lse.shape())?;
    let mut walk = Walk::new("attention", dy.shape())?;
    walk.read("dy", dy)?
        .read("y", call.source(5)?)?
        .write("delta", delta.placed(4, &[0, 1, 2])?)?;
    Fold::sums(1, "a.v0 = dy * y;").finish("delta = a.v0;").plan(plan, walk, &[3])?;

    let base = Pass { kind: "slopes", delta, ..Pass::new(call, 4, dy, lse)? };
    let wanted = |index| call.maybe_target(index).filter(|result| !result.layout.is_empty());
    if let Some(result) = wanted(0) {
        Pass { own_slope: dy, other_slope: v, mixed: k, result, ..base }.accumulate(plan)?;
    }
    for (index, mut result) in [1, 2].into_iter().filter_map(|i| Some((i, wanted(i)?))) {
        if base.sharing == 0 {
            copy(plan, Tensor::float(0.0), result)?;
        }
        // The heads that share a group add to its gradient in turn.
        for member in 0..base.sharing {
            let heads = |tensor: Tensor| tensor.every(1, member, k.shape()[1], base.sharing);
            let keys = Pass {
                owns_keys: true,
                sharing: 1,
                own: k,
                other: heads(q)?,
                mask: heads(base.mask)?.permute(&[0, 1, 3, 2])?,
                lse: heads(lse)?,
                delta: heads(delta)?,
                result,
                ..base
            };
            let pass = match index {
                1 => Pass { own_slope: v, other_slope: heads(dy)?, mixed: keys.other, ..keys },
                _ => Pass { kind: "values", mixed: heads(dy)?, ..keys },
            };
            pass.accumulate(plan)?;
            result.factor = 1.0;
        }
    }
    Ok(())
}
