//! Attention and its gradients, on the kernel of `attention.wgsl`.

use super::copies::copy;
use super::decoding;
use crate::plan::{Fold, Launch, MOST_TURNS, Operands, Plan, Tensor, Walk, narrow};
use crate::shader::{Access, Name};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, operands, params};
use std::ops::Range;

/// The side of a tile.
const TILE: usize = 32;
/// The most positions of the other side in one launch, which bounds its time.
const LONGEST_RANGE: usize = 4096;
/// The columns of a query's statistics, as in the shader.
const STATISTICS: [&str; 3] = ["top", "total", "delta"];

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
    /// `[batch, heads, queries]`. A forward pass in parts has a top and a total in place of each.
    lse: Tensor,
    /// `[batch, heads, queries, STATISTICS]`.
    statistics: Tensor,
    result: Tensor,
}

impl Pass {
    /// The forward pass. The others are changes to it.
    fn new(call: &Call, mask: usize, result: Tensor, lse: Tensor) -> Result<Self> {
        // attention_backward starts with the same inputs.
        use operands::attention::{K, Q, V};
        let q = call.source(Q)?;
        let k = call.source(K)?;
        let params = call.params::<params::Attention>()?;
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
            mixed: call.source(V)?,
            mask: call.maybe_source(mask).unwrap_or(Tensor::bits(DType::Bool, 1)),
            lse,
            statistics: unused,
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
        let [batch, heads, own, columns] = self.result.dims()?;
        let chunks = self.chunks();
        let other = self.other.shape()[2];
        let width = self.own.shape()[3];
        narrow(own + other + TILE)?;
        let offset = (other as isize - own as isize) * if self.owns_keys { -1 } else { 1 };
        let mut launch = Launch::new("attention");
        launch.shader.kind = self.kind;
        let searches = self.kind == "totals";
        let entry = if searches { "totals_main" } else { "attention_main" };
        launch.entry(entry, 64).constant("CHUNKS", chunks).float("scale", self.scale);
        launch.flag("OWNS_KEYS", self.owns_keys).flag("MASK_ADDS", self.mask.dtype != DType::Bool);
        launch.flag("MIXES", !searches).flag("PARTS", self.lse.layout.rank() == 4);
        launch.vector("sizes", [own, other, width, self.slope_width()].map(|n| n as isize));
        let bounds = [range.start as isize, range.end as isize, columns as isize, offset];
        launch.vector("range", bounds);
        launch.vector(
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
            ("statistics", self.statistics, false),
        ];
        for (name, tensor, written) in tensors {
            let name = Name::from(name);
            let [batch, head, position, column] = tensor.steps();
            launch.vector(name.part("steps"), [column, position, head, batch]);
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
    use operands::attention::{MASK, out};
    if decoding::suits(call)? {
        return decoding::forward(plan, call);
    }
    if call.dtype().is_half() {
        // The host widens them, which costs little beside the products of many queries.
        return Err(Error::unsupported("the tiles add up across launches, which needs f32"));
    }
    let pass = Pass::new(call, MASK, call.target(out::Y)?, call.target(out::LSE)?)?;
    match &pass.ranges()?[..] {
        [range] => pass.launch(plan, range.clone()),
        ranges => forward_in_parts(plan, pass, ranges),
    }
}

/// Attends each range of the keys apart, and weighs it in by its top and its total.
fn forward_in_parts(plan: &mut Plan, whole: Pass, ranges: &[Range<usize>]) -> Result<()> {
    let y = whole.result;
    let [batch, heads, queries, _] = y.dims()?;
    let earlier = plan.temporary(DType::F32, &[batch, heads, queries, 2])?;
    Pass { lse: earlier, ..whole }.launch(plan, ranges[0].clone())?;
    let later = Pass {
        result: plan.temporary(DType::F32, y.shape())?,
        lse: plan.temporary(DType::F32, earlier.shape())?,
        ..whole
    };
    let (top, total) = (earlier.slice(3, 0, 1)?, earlier.slice(3, 1, 1)?);
    let merge = |plan: &mut Plan, mut walk: Walk, code: &str| {
        walk.read("top", top)?.read("later_top", later.lse.slice(3, 0, 1)?)?;
        walk.read("total", total)?.read("later_total", later.lse.slice(3, 1, 1)?)?;
        let parts = "let parts = part_totals(vec2(top, later_top), vec2(total, later_total));";
        walk.map(plan, format!("{parts} {code}"))
    };
    for range in &ranges[1..] {
        later.launch(plan, range.clone())?;
        let mut walk = Walk::new("merge attention", y.shape())?;
        walk.write("y", y)?.read("old", y)?.read("later", later.result)?;
        merge(plan, walk, "y = dot(vec2(old, later), parts * inverse_total(parts.x + parts.y));")?;

        let mut walk = Walk::new("merge attention", top.shape())?;
        walk.write("new_top", top)?.write("new_total", total)?;
        walk.write("lse", whole.lse.placed(4, &[0, 1, 2])?)?;
        let code = "new_top = maximum_f(top, later_top); new_total = parts.x + parts.y;
            lse = new_top + log_f(new_total);";
        merge(plan, walk, code)?;
    }
    Ok(())
}

/// Each query's statistics, for the gradients.
fn statistics(plan: &mut Plan, call: &Call) -> Result<Tensor> {
    use operands::attention_backward::{DY, LSE, MASK, Y};
    let dy = call.source(DY)?;
    let lse = call.source(LSE)?;
    let [batch, heads, queries] = lse.dims()?;
    let statistics = plan.temporary(DType::F32, &[batch, heads, queries, STATISTICS.len()])?;
    let mut walk = Walk::new("attention", dy.shape())?;
    for (column, name) in STATISTICS.into_iter().enumerate() {
        walk.write(name, statistics.slice(3, column, 1)?)?;
    }
    walk.read("dy", dy)?.read("y", call.source(Y)?)?.read("lse", lse.placed(4, &[0, 1, 2])?)?;
    let finish = "top = select(lse, minus_infinity(), is_coarse(lse)); total = 1.0; delta = a.v0;";
    Fold::sums(1, "a.v0 = dy * y;").finish(finish).plan(plan, walk, &[3])?;

    let search = Pass { kind: "totals", statistics, ..Pass::new(call, MASK, statistics, lse)? };
    search.ranges()?.into_iter().try_for_each(|range| search.launch(plan, range))?;
    Ok(statistics)
}

pub fn backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::attention_backward::{DY, K, MASK, Q, V, out};
    let q = call.source(Q)?;
    let k = call.source(K)?;
    let v = call.source(V)?;
    let dy = call.source(DY)?;
    let statistics = statistics(plan, call)?;
    let base =
        Pass { kind: "slopes", statistics, ..Pass::new(call, MASK, dy, Tensor::float(0.0))? };
    let wanted = |index| call.maybe_target(index).filter(|result| !result.layout.is_empty());
    if let Some(result) = wanted(out::DQ) {
        Pass { own_slope: dy, other_slope: v, mixed: k, result, ..base }.accumulate(plan)?;
    }
    for index in [out::DK, out::DV] {
        let Some(mut result) = wanted(index) else { continue };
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
                statistics: heads(statistics)?,
                result,
                ..base
            };
            let pass = if index == out::DK {
                Pass { own_slope: v, other_slope: heads(dy)?, mixed: keys.other, ..keys }
            } else {
                Pass { kind: "values", mixed: heads(dy)?, ..keys }
            };
            pass.accumulate(plan)?;
            result.factor = 1.0;
        }
    }
    Ok(())
}
