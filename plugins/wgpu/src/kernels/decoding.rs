//! Attention for a few queries, on the kernel of `decoding.wgsl`.

use crate::plan::{Fold, Launch, Operands, Plan, Tensor, Walk, is_vectorizable, narrow};
use crate::shader::{Access, Name};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, operands, params};

/// With more queries than this, tiles of scores read the keys less often.
const MOST_QUERIES: usize = 8;
/// The widest queries, which take half of the shared memory that every device has.
const WIDEST: usize = 512;
/// How many keys a workgroup takes at once.
const TEAMS: usize = 8;
/// No part is made shorter than this just to get more workgroups.
const SHORTEST_PART: usize = 64;
/// The most keys of one workgroup, which bounds its rounding error and its loop.
const LONGEST_PART: usize = 2048;
/// About how many workgroups keep a large GPU busy.
const ENOUGH_GROUPS: usize = 1024;

pub fn suits(call: &Call) -> Result<bool> {
    use operands::attention::Q;
    let [_, _, queries, width] = call.source(Q)?.dims()?;
    Ok(queries <= MOST_QUERIES && width <= WIDEST)
}

pub fn forward(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::attention::{K, MASK, Q, V, out};
    let q = call.source(Q)?;
    let k = call.source(K)?;
    let v = call.source(V)?;
    let y = call.target(out::Y)?;
    let lse = call.target(out::LSE)?;
    let params = call.params::<params::Attention>()?;
    let mask = call.maybe_source(MASK).unwrap_or(Tensor::bits(DType::Bool, 1));
    let [batch, heads, queries, width] = q.dims()?;
    let [_, groups, keys, columns] = v.dims()?;
    narrow(keys + LONGEST_PART)?;

    let rows = heads / groups * queries;
    let chunks = columns.div_ceil(32).next_power_of_two().min(4);
    let blocks = rows.div_ceil(4) * columns.div_ceil(32 * chunks);
    let useful = ENOUGH_GROUPS.div_ceil(batch * groups * blocks).min(keys / SHORTEST_PART);
    let part_length = keys.div_ceil(useful.max(1)).next_multiple_of(TEAMS);
    let part_length = part_length.clamp(TEAMS, LONGEST_PART);
    let parts = keys.div_ceil(part_length).max(1);
    let partials = (parts > 1).then(|| Partials::new(plan, &y, parts)).transpose()?;
    let [result, top, total] = match &partials {
        Some(Partials { results, tops, totals }) => [*results, *tops, *totals],
        None => [y, lse, Tensor::nowhere()],
    };

    let mut launch = Launch::new("decoding");
    launch.shader.subgroups = plan.limits.subgroups;
    launch.choose("KIND", if plan.limits.subgroups { "shuffle" } else { "memory" });
    launch.entry("decoding_main", 64).constant("CHUNKS", chunks).flag("PARTS", parts > 1);
    launch.constant("QUERY_VECTORS", 8 * width.div_ceil(32).next_power_of_two());
    let vectorized = is_vectorizable(&k) && is_vectorizable(&v);
    launch.flag("MASK_ADDS", mask.dtype != DType::Bool);
    launch.float("scale", params.scale.ok_or_else(|| Error::internal("no scale"))?);
    launch.words([
        ("queries", queries),
        ("keys", keys),
        ("width", width),
        ("value_width", columns),
    ]);
    launch.words([("rows", rows), ("sharing", heads / groups), ("part_keys", part_length)]);
    launch.word("causal", params.causal.into());
    launch.vector("lengths", [blocks, parts, groups, batch].map(|length| length as isize));
    let outputs = [("y", result), ("lse", top), ("total", total)];
    let inputs = [("q", q), ("k", k), ("v", v), ("mask", mask)];
    for (index, (name, tensor)) in outputs.into_iter().chain(inputs).enumerate() {
        let written = index < outputs.len();
        let vectorized = vectorized && ["k", "v"].contains(&name);
        let [batch, head, position, column] = tensor.steps();
        launch.vector(Name::from(name).part("steps"), [column, position, head, batch]);
        let access = Access { written, vectorized, ..Access::new(name.into(), tensor.dtype) };
        launch.access(access, &tensor, plan.limits)?;
    }
    let work = batch * heads * queries * keys * (width + columns);
    plan.launch(launch, blocks * parts * groups * batch, work)?;
    partials.map_or(Ok(()), |partials| partials.join(plan, y, lse))
}

/// What each part of the keys leaves for each query.
struct Partials {
    /// `[batch, heads, queries, parts * columns]`.
    results: Tensor,
    /// `[batch, heads, queries, parts]`, as are the totals.
    tops: Tensor,
    totals: Tensor,
}

impl Partials {
    fn new(plan: &mut Plan, y: &Tensor, parts: usize) -> Result<Self> {
        let [batch, heads, queries, columns] = y.dims()?;
        let mut each = |length| plan.temporary(DType::F32, &[batch, heads, queries, length]);
        Ok(Self { results: each(parts * columns)?, tops: each(parts)?, totals: each(parts)? })
    }

    fn join(&self, plan: &mut Plan, y: Tensor, lse: Tensor) -> Result<()> {
        let [batch, heads, queries, columns] = y.dims()?;
        let parts = self.tops.shape()[3];
        let shape = [batch, heads, queries, parts, columns];
        let mut walk = Walk::new("join parts", &shape)?;
        walk.read("top", self.tops.placed(5, &[0, 1, 2, 3])?)?;
        walk.read("total", self.totals.placed(5, &[0, 1, 2, 3])?)?;
        walk.read("mixed", self.results.reshape(&shape)?)?;
        walk.write("y", y.placed(5, &[0, 1, 2, 4])?)?.coordinate("column", 4)?;
        // Only the first column's thread stores lse.
        let written = Access { written: true, ..Access::new("lse".into(), lse.dtype) };
        walk.launch.access(written, &lse, plan.limits)?;
        walk.position("at", &lse.steps::<5>(), 0)?;
        let finish = "y = select(a.v2 / a.v1, 0.0, magnitude_bits(a.v1) == 0u);
            if column == 0u { lse_put(at, a.v0 + log_f(a.v1)); }";
        Fold::new(&[DType::F32; 3], "a = Acc(top, total, mixed);", "a = merge_parts(a, b);")
            .finish(finish)
            .plan(plan, walk, &[3])
    }
}
