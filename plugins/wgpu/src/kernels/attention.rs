//! Attention and its gradients, on the kernel of `attention.wgsl`.

use super::copies::copy;
use super::decoding;
use super::products::product;
use crate::plan::{
    Epilogue, Fold, Launch, MOST_TURNS, Operands, Plan, Tensor, Walk, is_vectorizable, narrow,
};
use crate::shader::{Access, Name};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, operands, params};
use std::ops::Range;

/// The side of a tile, and its bytes in shared memory.
const TILE: usize = 32;
const TILE_BYTES: usize = 264 * 16;
/// The most tiles of own rows that stay in shared memory. More would leave a GPU few workgroups.
const MOST_RESIDENT: usize = 4;
/// The most positions of the other side in one launch, which bounds its time.
const LONGEST_RANGE: usize = 4096;
/// The scores' gradients are kept for some queries at a time, in this many times the memory of k.
const SLOPES_PER_KEY: usize = 4;
/// The columns of a query's statistics, as in the shader. A spare one makes them a vector.
const STATISTICS: [&str; 3] = ["top", "total", "delta"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Forward,
    Totals,
    Gradients,
}

/// One use of the kernel. See `attention.wgsl` for the parts that the tensors play.
#[derive(Clone, Copy)]
struct Pass {
    kind: Kind,
    /// How many heads of the own side share one of the other side.
    sharing: usize,
    causal: bool,
    scale: f64,
    own: Tensor,
    own_values: Tensor,
    other: Tensor,
    values: Tensor,
    /// `[batch, heads, own, other]`, as is `slopes`.
    mask: Option<Tensor>,
    slopes: Tensor,
    /// `[batch, heads, queries]`. A forward pass in parts has a top and a total in place of each.
    lse: Tensor,
    /// `[batch, heads, queries, 4]`.
    statistics: Tensor,
    result: Tensor,
    own_gradient: Tensor,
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
            kind: Kind::Forward,
            sharing: q.shape()[1] / k.shape()[1].max(1),
            causal: params.causal,
            scale: params.scale.ok_or_else(|| Error::internal("no scale"))?,
            own: q,
            own_values: unused,
            other: k,
            values: call.source(V)?,
            mask: call.maybe_source(mask),
            slopes: Tensor::nowhere(),
            lse,
            statistics: unused,
            result,
            own_gradient: Tensor::nowhere(),
        })
    }

    /// The tiles across a row of `own` and of `values`. Even an empty row has one.
    fn row_chunks(&self) -> [usize; 2] {
        [self.own, self.values].map(|rows| rows.shape()[3].div_ceil(TILE).max(1))
    }

    /// The tiles across the results, and how many of them a workgroup takes.
    fn result_chunks(&self) -> [usize; 2] {
        let [width, values] = self.row_chunks();
        let (all, most) = match self.kind {
            Kind::Forward => (values, 4),
            Kind::Totals => (1, 1),
            Kind::Gradients => (width.max(values), 4),
        };
        [all, all.div_ceil(all.div_ceil(most))]
    }

    /// The other side's positions, in parts that one launch can take. There is always one.
    fn ranges(&self, longest: usize) -> Result<Vec<Range<usize>>> {
        let tiles = self.row_chunks().iter().sum::<usize>() + 2 * self.result_chunks()[1];
        let length = (MOST_TURNS / (11 * tiles + 16) * TILE).min(longest);
        if length == 0 {
            return Err(Error::unsupported("attention this large is past the GPU kernel's limits"));
        }
        let count = self.other.shape()[2];
        Ok((0..count.max(1))
            .step_by(length)
            .map(|start| start..count.min(start + length))
            .collect())
    }

    fn launch(&self, plan: &mut Plan, range: Range<usize>) -> Result<()> {
        let [batch, heads, own, width] = self.own.dims()?;
        let [_, _, other, value_width] = self.values.dims()?;
        let [width_chunks, value_chunks] = self.row_chunks();
        let [all_chunks, chunks] = self.result_chunks();
        narrow(2 * (own + other + TILE))?;
        let label = if self.kind == Kind::Gradients { "attention gradients" } else { "attention" };
        let (entry, keys, queries, own_tiles) = match self.kind {
            Kind::Forward => ("attention_main", other, own, width_chunks),
            Kind::Totals => ("totals_main", other, own, width_chunks),
            Kind::Gradients => ("gradients_main", own, other, width_chunks + value_chunks),
        };
        let is_resident = own_tiles <= MOST_RESIDENT.min(plan.limits.shared_bytes / TILE_BYTES - 2);
        let rows = [self.own, self.own_values, self.other, self.values];
        let in_fours = rows.iter().filter(|rows| rows.in_memory()).all(is_vectorizable);
        let mask = self.mask.unwrap_or(Tensor::bits(DType::Bool, 1));

        let mut launch = Launch::new(label);
        launch.entry(entry, 64).pace(self.kind != Kind::Totals, plan.limits);
        launch.constant("WIDTH_CHUNKS", width_chunks).constant("VALUE_CHUNKS", value_chunks);
        launch.constant("CHUNKS", chunks).flag("FOURS", in_fours).flag("RESIDENT", is_resident);
        launch.flag("WHOLE_TILES", [width, value_width] == self.row_chunks().map(|n| n * TILE));
        launch.constant("OWN_TILES", if is_resident { own_tiles } else { 1 });
        launch.flag("MASKED", self.mask.is_some()).flag("MASK_ADDS", mask.dtype != DType::Bool);
        launch.flag("PARTS", self.lse.layout.rank() == 4).float("scale", self.scale);
        launch.words([("own_count", own), ("other_begin", range.start), ("other_end", range.end)]);
        launch.words([("width", width), ("value_width", value_width)]);
        launch.word("sharing", self.sharing.max(1));
        launch.word("lead", if self.causal { keys.wrapping_sub(queries) } else { keys });
        let lengths = [all_chunks.div_ceil(chunks), own.div_ceil(TILE), heads, batch];
        launch.vector("lengths", lengths.map(|length| length as isize));
        // Each tensor, whether it is written, and whether it goes in vectors.
        let tensors = [
            ("result", self.result, true, false),
            ("own_gradient", self.own_gradient, true, false),
            ("slopes", self.slopes, true, true),
            ("lse", self.lse, self.kind == Kind::Forward, false),
            ("own", self.own, false, in_fours),
            ("own_values", self.own_values, false, in_fours),
            ("other", self.other, false, in_fours),
            ("values", self.values, false, in_fours),
            ("mask", mask, false, false),
            ("statistics", self.statistics, false, self.kind == Kind::Gradients),
        ];
        for (name, tensor, written, vectorized) in tensors {
            let name = Name::from(name);
            let [batch, head, position, column] = tensor.steps();
            launch.vector(name.part("steps"), [column, position, head, batch]);
            let access = Access { written, vectorized, ..Access::new(name, tensor.dtype) };
            launch.access(access, &tensor, plan.limits)?;
        }
        let products = if self.kind == Kind::Gradients { 2 } else { 1 };
        let work = products * batch * heads * own * range.len() * (width + value_width);
        plan.launch(launch, lengths.iter().product(), work)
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
    match &pass.ranges(LONGEST_RANGE)?[..] {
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

/// Fills in each query's statistics, for the gradients.
fn find_statistics(plan: &mut Plan, call: &Call, statistics: Tensor) -> Result<()> {
    use operands::attention_backward::{DY, LSE, MASK, Y};
    let dy = call.source(DY)?;
    let lse = call.source(LSE)?;
    let mut walk = Walk::new("attention", dy.shape())?;
    for (column, name) in STATISTICS.into_iter().enumerate() {
        walk.write(name, statistics.slice(3, column, 1)?)?;
    }
    walk.read("dy", dy)?.read("y", call.source(Y)?)?.read("lse", lse.placed(4, &[0, 1, 2])?)?;
    let finish = "top = select(lse, minus_infinity(), is_coarse(lse)); total = 1.0; delta = a.v0;";
    Fold::sums(1, "a.v0 = dy * y;").finish(finish).plan(plan, walk, &[3])?;

    let search = Pass { kind: Kind::Totals, statistics, ..Pass::new(call, MASK, statistics, lse)? };
    search.ranges(LONGEST_RANGE)?.into_iter().try_for_each(|range| search.launch(plan, range))
}

pub fn backward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::attention_backward::{DY, K, MASK, Q, V, out};
    let q = call.source(Q)?;
    let k = call.source(K)?;
    let wanted = |index| call.maybe_target(index).filter(|result| !result.layout.is_empty());
    let [dq, dk, dv] = [out::DQ, out::DK, out::DV].map(wanted);
    let [batch, heads, queries, width] = q.dims()?;
    let [_, groups, keys, _] = k.dims()?;
    if batch * heads * queries * keys == 0 {
        let mut all = [dq, dk, dv].into_iter().flatten();
        return all.try_for_each(|gradient| copy(plan, Tensor::float(0.0), gradient));
    }
    let padded = keys.next_multiple_of(4);
    // The statistics come first in the binding.
    let spare = plan.limits.binding_bytes.saturating_sub(16 * batch * heads * queries);
    let room = spare / (4 * batch * groups * padded);
    let at_once = (SLOPES_PER_KEY * width).next_multiple_of(TILE).min(queries).min(room);
    let longest = if dq.is_some() { at_once } else { LONGEST_RANGE };
    let slope_rows = if dq.is_some() { longest } else { 0 };
    let [statistics, slopes] =
        plan.floats([&[batch, heads, queries, 4], &[batch, groups, slope_rows, padded]])?;
    find_statistics(plan, call, statistics)?;
    let forward = Pass::new(call, MASK, Tensor::nowhere(), Tensor::float(0.0))?;
    let mut pass = Pass {
        kind: Kind::Gradients,
        sharing: 1,
        own: k,
        own_values: call.source(V)?,
        slopes: if dq.is_some() { slopes.permute(&[0, 1, 3, 2])? } else { Tensor::nowhere() },
        result: dv.unwrap_or_else(Tensor::nowhere),
        own_gradient: dk.unwrap_or_else(Tensor::nowhere),
        ..forward
    };
    // The heads that share a group add to its gradients in turn, as do the ranges of queries.
    for member in 0..forward.sharing {
        let heads = |tensor: Tensor| tensor.every(1, member, groups, forward.sharing);
        pass.other = heads(q)?;
        pass.values = heads(call.source(DY)?)?;
        pass.statistics = heads(statistics)?;
        pass.mask = forward.mask.map(|mask| heads(mask)?.permute(&[0, 1, 3, 2])).transpose()?;
        for range in pass.ranges(longest)? {
            pass.launch(plan, range.clone())?;
            (pass.result.factor, pass.own_gradient.factor) = (1.0, 1.0);
            let Some(dq) = dq else { continue };
            let hidden = if pass.causal { (queries - range.end).min(keys - 1) } else { 0 };
            let slopes = slopes.slice(2, 0, range.len())?.slice(3, 0, keys - hidden)?;
            let rows = Epilogue::plain(heads(dq)?.slice(2, range.start, range.len())?);
            plan.scope(|plan| product(plan, slopes, k.slice(2, 0, keys - hidden)?, rows))?;
        }
    }
    Ok(())
}
