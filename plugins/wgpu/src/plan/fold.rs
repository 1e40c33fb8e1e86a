//! Reductions, and everything that is a reduction with work before and after it.
//!
//! Softmax, the norms, the losses, pooling and one-row products are all folds. Where one workgroup
//! can take a whole output, a fold is one dispatch. Otherwise parts of it go to scratch memory and
//! a second fold joins them. No thread adds more than [`LONGEST_RUN`] items in a row, so the error
//! of a sum grows with the depth of a tree, and the order of additions depends only on the shape.

use super::tensor::valid;
use super::walk::Operand;
use super::{MOST_TURNS, Place, Plan, THREADS, Tensor, Walk, halves};
use crate::shader::{Code, Item, Name, Neighbours, Section};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims, Layout};
use std::cmp::Reverse;

/// The most items that one thread takes.
const LONGEST_RUN: usize = 256;
/// A thread takes at least this many before its output gets more threads.
const SHORTEST_RUN: usize = 4;
/// A run this short is never cut to get more workgroups.
const SHORT_RUN: usize = 32;
/// About how many workgroups keep a large GPU busy.
const ENOUGH_GROUPS: usize = 512;

/// The code of an item that is longer than this hides the latency of its loads without unrolling.
const LONGEST_TO_UNROLL: usize = 200;

/// What a fold computes. Its accumulator `a` has the fields `v0`, `v1` and so on.
#[derive(Clone)]
pub struct Fold {
    /// The dtypes of the accumulator's fields: f32, i32 or i64.
    pub(super) fields: Vec<DType>,
    /// How a thread folds its run of items: the `KIND` of `walk.wgsl`.
    kind: &'static str,
    /// Sets `a` from one element.
    pub(super) item: Code,
    /// Folds the later accumulator `b` into `a`.
    combine: Code,
    /// Makes the outputs from `a`, which is all zeros where there was no element. It may change `a`.
    finish: Code,
    /// Runs for each element, with `a` as `finish` left it.
    then_map: Code,
    /// Whether `combine` must see the elements in row-major order.
    ordered: bool,
    /// The most turns of loops within the code of one item.
    turns: usize,
    /// The most steps of a thread, where an output's threads are neighbours.
    pub(super) longest_along: usize,
    /// Whether a thread may take four outputs.
    pub(super) may_broaden: bool,
}

/// How the threads of a launch share the outputs and their items.
pub(super) struct Shares {
    /// How many of the walk's axes number the outputs.
    outer_rank: usize,
    /// The items in one step of a thread: 1 or 4.
    pub width: usize,
    /// The outputs of a thread: 1, or 4 where it is the outputs that are neighbours in memory.
    breadth: usize,
    /// The threads of one output.
    lanes: usize,
    /// Whether those are neighbours. Otherwise neighbours take neighbouring outputs.
    along: bool,
    /// The workgroups of one output.
    pub parts: usize,
    part_length: usize,
}

impl Fold {
    pub fn new(fields: &[DType], item: impl Into<Code>, combine: impl Into<Code>) -> Self {
        Self {
            fields: fields.to_vec(),
            kind: "plain",
            item: item.into(),
            combine: combine.into(),
            finish: Code::default(),
            then_map: Code::default(),
            ordered: false,
            turns: 0,
            longest_along: LONGEST_RUN,
            may_broaden: true,
        }
    }

    /// The sums of one or two floats.
    pub fn sums(count: usize, item: impl Into<Code>) -> Self {
        let combine = if count == 1 { "a.v0 += b.v0;" } else { "a.v0 += b.v0; a.v1 += b.v1;" };
        Self::new(&[DType::F32; 2][..count], item, combine)
    }

    /// A sum that `sum_of` gives, or its mean that `sum_over` gives, even where a part of the sum
    /// overflows. `item` sets `a` by `term_of` or `weighted_square`.
    pub fn mean(item: impl Into<Code>) -> Self {
        Self { kind: "mean", ..Self::sums(2, item) }
    }

    /// The moments of `reduce.wgsl`, which `item` sets by `moments_of`.
    pub fn moments(item: impl Into<Code>) -> Self {
        Self { kind: "moments", ..Self::new(&[DType::F32; 4], item, "a = merge_moments(a, b);") }
    }

    /// A sum of squares that cannot overflow, which `item` sets by `square_of`.
    pub fn squares(item: impl Into<Code>) -> Self {
        Self { kind: "squares", ..Self::sums(2, item) }
    }

    pub fn finish(self, code: impl Into<Code>) -> Self {
        Self { finish: code.into(), ..self }
    }

    pub fn then_map(self, code: impl Into<Code>) -> Self {
        Self { then_map: code.into(), ..self }
    }

    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    pub fn turns(self, turns: usize) -> Self {
        Self { turns, ..self }
    }

    /// Folds a walk along `axes`, which are in rising order.
    pub fn plan(&self, plan: &mut Plan, mut walk: Walk, axes: &[usize]) -> Result<()> {
        if (0..walk.shape.len()).any(|axis| walk.shape[axis] == 0 && !axes.contains(&axis)) {
            return Ok(());
        }
        walk.keep_mentioned(&[&self.item, &self.finish, &self.then_map]);
        let outer_rank = self.arrange(&mut walk, axes)?;
        self.plan_arranged(plan, walk, outer_rank)
    }

    /// Puts `axes` last and follows the leader's order. It gives the number of axes before them.
    pub(super) fn arrange(&self, walk: &mut Walk, axes: &[usize]) -> Result<usize> {
        let mut kept: Vec<usize> = (0..walk.shape.len()).filter(|a| !axes.contains(a)).collect();
        let leader = leader(walk);
        let stride =
            |&axis: &usize| Reverse(leader.strides().get(axis).copied().filter(|&s| s > 0));
        let by_stride = |axis: &usize| (stride(axis).0.is_some(), stride(axis));
        let mut axes = axes.to_vec();
        kept.sort_by_key(by_stride);
        if !self.ordered {
            axes.sort_by_key(by_stride);
        }
        walk.arrange(&kept, &axes)
    }

    fn plan_arranged(&self, plan: &mut Plan, walk: Walk, outer_rank: usize) -> Result<()> {
        let shares = self.shares(&walk, outer_rank);
        match self.oversize_axis(plan, &walk, &shares) {
            Some(axis) if axis < outer_rank => {
                halves(walk.shape[axis]).into_iter().try_for_each(|(start, length)| {
                    self.plan_arranged(plan, walk.slice(axis, start, length)?, outer_rank)
                })
            }
            Some(axis) => self.plan_halves(plan, walk, outer_rank, axis),
            None if shares.parts == 1 => self.launch(plan, walk, &shares),
            None => {
                let partials = self.fold_parts(plan, &walk, &shares)?;
                self.conclude(plan, walk, outer_rank, &partials)
            }
        }
    }

    /// The axis to cut, if one launch cannot reach all of the walk or of its parts' accumulators.
    pub(super) fn oversize_axis(&self, plan: &Plan, walk: &Walk, shares: &Shares) -> Option<usize> {
        let outputs: usize = walk.shape[..shares.outer_rank].iter().product();
        let crowded = 8 * self.fields.len() * outputs * shares.parts > plan.limits.binding_bytes;
        let longest = || (0..walk.shape.len()).max_by_key(|&axis| walk.shape[axis]);
        let crowded = (shares.parts > 1 && crowded).then(longest).flatten();
        walk.oversize_axis(plan.limits).or(crowded)
    }

    /// Folds each part of each output, and gives the fields of the accumulators.
    pub(super) fn fold_parts(
        &self,
        plan: &mut Plan,
        walk: &Walk,
        shares: &Shares,
    ) -> Result<Vec<Tensor>> {
        let partials = self.partials(plan, walk, shares.outer_rank, shares.parts)?;
        let (first, fold) = self.toward(walk, shares.outer_rank, &partials)?;
        fold.launch(plan, first, shares)?;
        Ok(partials)
    }

    /// Folds the halves of a reduced axis apart, since one launch cannot reach both.
    fn plan_halves(&self, plan: &mut Plan, walk: Walk, outer: usize, axis: usize) -> Result<()> {
        let outermost = (outer..axis).find(|&before| walk.shape[before] > 1);
        let axis = outermost.filter(|_| self.ordered).unwrap_or(axis);
        let partials = self.partials(plan, &walk, outer, 2)?;
        for (half, (start, length)) in halves(walk.shape[axis]).into_iter().enumerate() {
            let slots = partials.iter().map(|partial| partial.slice(outer, half, 1));
            let slots = slots.collect::<Result<Vec<_>>>()?;
            let (part, fold) = self.toward(&walk.slice(axis, start, length)?, outer, &slots)?;
            let axes: Vec<usize> = (outer..walk.shape.len()).collect();
            fold.plan(plan, part, &axes)?;
        }
        self.conclude(plan, walk, outer, &partials)
    }

    pub(super) fn shares(&self, walk: &Walk, outer_rank: usize) -> Shares {
        let outputs: usize = walk.shape[..outer_rank].iter().product();
        let items: usize = walk.shape[outer_rank..].iter().product();
        let along = is_along(walk, outer_rank);
        let width = if along && items > 1 { walk.width() } else { 1 };
        let items = items / width;
        let broadens = self.may_broaden && !along && self.turns == 0;
        let breadth = if broadens { walk.width_along(outer_rank - 1) } else { 1 };
        let outputs = outputs / breadth;
        let across = if along { 1 } else { outputs.next_power_of_two().min(32) };
        let needed = (ENOUGH_GROUPS * THREADS).div_ceil(outputs).max(items.div_ceil(LONGEST_RUN));
        let needed = if along { THREADS } else { needed.next_power_of_two() };
        let lanes = items.div_ceil(SHORTEST_RUN).next_power_of_two();
        let lanes = lanes.min(THREADS / across).min(needed);
        let run = items.div_ceil(lanes);
        let groups = outputs.div_ceil(THREADS / lanes);
        let longest = (run * groups).div_ceil(ENOUGH_GROUPS).clamp(SHORT_RUN, LONGEST_RUN);
        let longest = if along { longest.min(self.longest_along) } else { longest };
        // A step of a run can be four items. A run of one would make no progress.
        let longest = longest.min(MOST_TURNS / (1 + 4 * self.turns)).max(2);
        let part_length = run.div_ceil(run.div_ceil(longest).max(1)).max(1) * lanes;
        let parts = items.div_ceil(part_length).max(1);
        Shares { outer_rank, width, breadth, lanes, along, parts, part_length }
    }

    /// For each field, a temporary with `parts` values for each output.
    pub(super) fn partials(
        &self,
        plan: &mut Plan,
        w: &Walk,
        outer: usize,
        parts: usize,
    ) -> Result<Vec<Tensor>> {
        let shape: Vec<usize> = w.shape[..outer].iter().copied().chain([parts]).collect();
        let layout = valid(Layout::contiguous(&shape))?;
        plan.temporaries(self.fields.iter().map(|&dtype| (dtype, layout)))
    }

    /// The walk and the fold that stop at storing accumulators in `partials`. A launch passes
    /// the number of its part to `finish` as the coordinate along the last axis.
    fn toward(&self, walk: &Walk, outer: usize, partials: &[Tensor]) -> Result<(Walk, Self)> {
        let mut first = walk.clone();
        first.keep_mentioned(&[&self.item]);
        let rank = walk.shape.len();
        let axes: Vec<usize> = (0..outer).chain([rank - 1]).collect();
        for (field, partial) in partials.iter().enumerate() {
            let name = Name::new("stored", field);
            let mut tensor = partial.placed(rank, &axes)?;
            if partial.shape()[outer] == 1 {
                tensor = tensor.broadcast(&walk.shape)?;
            }
            first.operands.push(Operand { name, tensor, value: tensor.dtype, written: true });
        }
        let finish = self.each_field(|i| format!("stored{i} = a.v{i};"));
        Ok((first, self.clone().finish(finish).then_map("")))
    }

    /// Joins the parts of each output, and then runs `finish` and `then_map`.
    fn conclude(&self, plan: &mut Plan, walk: Walk, outer: usize, parts: &[Tensor]) -> Result<()> {
        let shape = *valid(parts.first())?.shape();
        let axes: Vec<usize> = (0..outer).collect();
        let mut last = Walk::with(walk.launch.clone(), &shape)?;
        for (field, &partial) in parts.iter().enumerate() {
            last.read(Name::new("loaded", field), partial)?;
        }
        for operand in walk.operands.iter().filter(|operand| operand.name.is_in(&self.finish)) {
            let layout = operand.tensor.layout.keep_axes(|&axis| axis < outer);
            let tensor = Tensor { layout, ..operand.tensor }.placed(outer + 1, &axes)?;
            last.operands.push(Operand { tensor: tensor.broadcast(&shape)?, ..*operand });
        }
        let load = self.each_field(|i| format!("a.v{i} = loaded{i};"));
        let mut fold = Self { item: load.clone().into(), ..self.clone() }.then_map("");
        if self.then_map.is_empty() {
            return fold.plan(plan, last, &[outer]);
        }

        let totals = self.partials(plan, &walk, outer, 1)?;
        let mut all = walk;
        for (field, &total) in totals.iter().enumerate() {
            last.write(Name::new("total", field), total)?;
            let layout = total.layout.keep_axes(|&axis| axis < outer);
            let total = Tensor { layout, ..total }.placed(all.shape.len(), &axes)?;
            all.read(Name::new("loaded", field), total)?;
        }
        let store = self.each_field(|i| format!("total{i} = a.v{i};"));
        fold.finish = format!("{}\n{store}", self.finish).into();
        fold.plan(plan, last, &[outer])?;
        all.launch.item(Item::Accumulator(self.fields.clone(), Code::default()));
        all.map(plan, format!("{load}\n{}", self.then_map))
    }

    pub(super) fn each_field(&self, statement: impl Fn(usize) -> String) -> String {
        (0..self.fields.len()).map(statement).collect()
    }

    fn launch(&self, plan: &mut Plan, walk: Walk, shares: &Shares) -> Result<()> {
        let sections = vec![
            Section::new("finish", self.finish.clone(), 1),
            Section::new("then_map", self.then_map.clone(), shares.width),
        ];
        self.launch_entry(plan, walk, shares, "fold_main", sections)
    }

    /// Launches a function of `walk.wgsl`, which has these sections beside `item`.
    pub(super) fn launch_entry(
        &self,
        plan: &mut Plan,
        walk: Walk,
        &Shares { outer_rank, width, breadth, lanes, along, parts, part_length }: &Shares,
        entry: &'static str,
        mut sections: Vec<Section>,
    ) -> Result<()> {
        let outputs: usize = walk.shape[..outer_rank].iter().product();
        let count = walk.len();
        let work = 4 * walk.len() * walk.operands.len();
        let item = Section::new("item", self.item.clone(), width);
        sections.push(Section { neighbours: Neighbours::Combined, ..item });
        for section in sections.iter_mut().filter(|_| breadth == 4) {
            (section.width, section.neighbours) = (breadth, Neighbours::Outputs);
        }
        let mut launch = walk.declare(Some(outer_rank), sections, plan.limits)?;
        let is_light = self.turns == 0 && self.item.len() <= LONGEST_TO_UNROLL;
        let is_long = part_length / lanes >= 4;
        launch
            .choose("KIND", self.kind)
            .pace(width * breadth == 4 && is_light && is_long, plan.limits);
        launch.choose("EACH", if breadth == 4 { "four" } else { "one" });
        launch.choose("ACCS", if breadth == 4 { "array<Acc, 4>" } else { "Acc" });
        launch.shader.subgroups = plan.limits.subgroups;
        launch.entry(entry, THREADS).constant("WIDTH", width).constant("BREADTH", breadth);
        launch.item(Item::Accumulator(self.fields.clone(), self.combine.clone()));
        launch.flag("HAS_MAP", !self.then_map.is_empty()).flag("ORDERED", self.ordered);
        launch.words([("outputs_count", outputs), ("items", count / outputs / width)]);
        launch.words([("parts", parts), ("part_items", part_length)]);
        launch.word("lane_bits", lanes.ilog2() as usize);
        launch.word("gap_bits", if along { 0 } else { (THREADS / lanes).ilog2() as usize });
        plan.launch(launch, (outputs / breadth).div_ceil(THREADS / lanes) * parts, work)
    }
}

/// The layout of the first operand with the most distinct elements. Threads follow its order.
fn leader(walk: &Walk) -> Layout {
    let distinct = |layout: &Layout| -> usize {
        layout.axes().map(|(length, stride)| if stride == 0 { 1 } else { length }).product()
    };
    let varying = walk.operands.iter().filter(|o| !matches!(o.tensor.place, Place::Scalar(_)));
    let layouts = varying.rev().map(|operand| operand.tensor.layout);
    layouts.max_by_key(distinct).unwrap_or_default()
}

/// Whether the leader's closest neighbours belong to the same output.
fn is_along(walk: &Walk, outer_rank: usize) -> bool {
    let strides: Dims = Dims::new(leader(walk).strides()).unwrap_or_default();
    let moving = (0..strides.len()).filter(|&axis| strides[axis] > 0);
    let closest = moving.min_by_key(|&axis| strides[axis]);
    outer_rank == 0 || closest.is_some_and(|axis| axis >= outer_rank)
}
