//! Sums of products on the tiled kernels of `contraction.wgsl` and `matrices.wgsl`.
//!
//! A matrix product and the three directions of a convolution differ only in how a row or a step
//! of the depth turns into an address. Each of those is a sum of up to three coordinates times
//! their steps, and an image also has a height and a width that must stay in range.

use super::{Class, Epilogue, Fold, Launch, Limits, Plan, Tensor, Walk, narrow};
use crate::shader::{Access, Item};
use nn_plugin_api::sdk::Result;

/// The steps of the depth that a workgroup stages at a time.
const TILE_DEPTH: usize = 16;
/// The longest sum in one thread, which bounds its rounding error and its loop.
const LONGEST_PART: usize = 4096;
/// No part is made shorter than this just to get more workgroups.
const SHORTEST_PART: usize = 256;
/// About how many results keep a large GPU busy.
const ENOUGH_RESULTS: usize = 1 << 19;
/// Products with fewer multiply-adds load one element at a time, and so share a shader.
const LEAST_TO_VECTORIZE: usize = 1 << 16;
/// Products with fewer multiply-adds are over too soon to be timed.
const LEAST_FOR_TUNING: usize = 1 << 24;

/// Where the elements of the left factor lie in an image, outside which they are zero.
/// Pairs are height, then width.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub size: [usize; 2],
    pub start: [isize; 2],
    pub row_steps: [[isize; 3]; 2],
    pub depth_steps: [[isize; 3]; 2],
}

/// `y[row, batch, column]` is the sum along the depth of `a[batch, row, depth]` times
/// `b[batch, column, depth]`. The batch has two axes, and the rows and the depth three each.
#[derive(Clone, Copy)]
pub struct Contraction {
    pub batch: [usize; 2],
    pub rows: [usize; 3],
    pub columns: usize,
    pub depth: [usize; 3],
    /// The memory that holds the left factor.
    pub a: Tensor,
    /// The distance from the first element of `a` to that of the factor, which padding can make
    /// negative.
    pub a_start: isize,
    pub a_batch: [isize; 2],
    pub a_rows: [isize; 3],
    pub a_depth: [isize; 3],
    /// Absent in a matrix product, where only the last axis of the rows and of the depth is used.
    pub window: Option<Window>,
    /// `[batch, batch, column, depth, depth, depth]`.
    pub b: Tensor,
    /// `[row, row, row, batch, batch, column]`.
    pub out: Epilogue,
}

/// How one factor is loaded.
struct Loading {
    /// Whether neighbours in memory lie along the depth, and not along the rows or columns.
    deep: bool,
    /// Whether four of them are one aligned vector.
    vectorized: bool,
}

impl Loading {
    /// `own` and `depth` are the innermost length and step of each direction, and `outer` the
    /// offset and all the other steps.
    fn new(own: (usize, isize), depth: (usize, isize), outer: &[isize]) -> Self {
        let distance = |(length, step): (usize, isize)| {
            if length > 1 && step != 0 { step.unsigned_abs() } else { usize::MAX }
        };
        let deep = distance(depth) <= distance(own);
        let ((length, step), other) = if deep { (depth, own) } else { (own, depth) };
        let aligned = outer.iter().chain([&other.1]).all(|step| step % 4 == 0);
        Self { deep, vectorized: step == 1 && length % 4 == 0 && aligned }
    }
}

impl Contraction {
    /// `[outer, inner, m, k]` times `[outer, inner, k, n]`.
    pub fn of_matrices(a: Tensor, b: Tensor, out: Epilogue) -> Result<Self> {
        let [outer, inner, m, k] = a.dims()?;
        let [outer_step, inner_step, row_step, depth_step] = a.steps();
        Ok(Self {
            batch: [outer, inner],
            rows: [1, 1, m],
            columns: b.shape()[3],
            depth: [1, 1, k],
            a,
            a_start: 0,
            a_batch: [outer_step, inner_step],
            a_rows: [0, 0, row_step],
            a_depth: [0, 0, depth_step],
            window: None,
            b: b.placed(6, &[0, 1, 5, 2])?,
            out: out.view(|tensor| tensor.placed(6, &[3, 4, 2, 5]))?,
        })
    }

    /// The batch, the rows, the columns and the depth.
    fn lengths(&self) -> [usize; 4] {
        let count = |axes: &[usize]| axes.iter().product();
        [count(&self.batch), count(&self.rows), self.columns, count(&self.depth)]
    }

    /// Plans the product on tiles, with the depth in parts where it is long or the result small.
    pub fn tiled(&self, plan: &mut Plan) -> Result<()> {
        let [batch, rows, columns, depth] = self.lengths();
        let results = batch * rows * columns;
        if results == 0 {
            return Ok(());
        }
        let room = plan.limits.binding_bytes / (4 * results);
        let useful = (ENOUGH_RESULTS / results).min(depth / SHORTEST_PART).min(room);
        let parts = useful.max(depth.div_ceil(LONGEST_PART)).max(1);
        let part_length = depth.div_ceil(parts).next_multiple_of(TILE_DEPTH).max(TILE_DEPTH);
        let parts = depth.div_ceil(part_length);
        if parts <= 1 {
            let out = self.out.view(|tensor| tensor.placed(7, &[0, 1, 2, 4, 5, 6]))?;
            return self.launch(plan, out, part_length);
        }
        let partials = self.out.partials(plan, parts)?;
        self.launch(plan, Epilogue::plain(partials.permute(&[1, 2, 3, 0, 4, 5, 6])?), part_length)?;
        self.out.conclude(plan, partials)
    }

    /// The bytes of the partial sums that a product cannot do without.
    pub fn least_scratch(results: usize, depth: usize) -> usize {
        if depth > LONGEST_PART { 4 * results * depth.div_ceil(LONGEST_PART) } else { 0 }
    }

    fn loadings(&self) -> [Loading; 2] {
        let ([r0, r1, r2], [d0, d1, d2]) = (self.a_rows, self.a_depth);
        let start = self.a.layout.offset() as isize + self.a_start;
        let outer = [start, self.a_batch[0], self.a_batch[1], r0, r1, d0, d1];
        let mut a = Loading::new((self.rows[2], r2), (self.depth[2], d2), &outer);
        if let Some(window) = self.window {
            // Four neighbours along the height or the width could straddle the image's edge.
            let steps = if a.deep { window.depth_steps } else { window.row_steps };
            a.vectorized &= steps.iter().all(|steps| steps[2] == 0);
        }
        let [b0, b1, column, d0, d1, d2] = self.b.steps();
        let outer = [self.b.layout.offset() as isize, b0, b1, d0, d1];
        [a, Loading::new((self.columns, column), (self.depth[2], d2), &outer)]
    }

    /// `out` is `[row, row, row, part, batch, batch, column]`.
    fn launch(&self, plan: &mut Plan, out: Epilogue, part_length: usize) -> Result<()> {
        let lengths @ [batch, rows, columns, depth] = self.lengths();
        let parts = out.y.shape()[3];
        let work = batch * rows * columns * depth;
        let [a, b] = self.loadings();
        let side = plan.limits.matrices.side(self.a.dtype).filter(|_| self.a.dtype == self.b.dtype);
        let halves = [self.a, self.b].map(|factor| factor.dtype.is_half());
        let traits = [self.window.is_some(), a.deep, b.deep, halves[0], halves[1], side.is_some()];
        let class = Class::new(lengths, traits);
        let tile = plan.tiles.choose(class, [batch * parts, rows, columns], plan.limits);

        let vectorized = [a.vectorized, b.vectorized].map(|is| is && work >= LEAST_TO_VECTORIZE);
        let mut launch = self.begin_launch(tile.label, out, vectorized, plan.limits)?;
        launch.class = Some(class).filter(|_| work >= LEAST_FOR_TUNING);
        launch.constant("TILE_ROWS", tile.rows).constant("TILE_COLUMNS", tile.columns);
        launch.flag("LEFT_VECTORS", vectorized[0]).flag("LEFT_TURNED", vectorized[0] && a.deep);
        launch.flag("RIGHT_TURNED", vectorized[1] && b.deep).word("part_depth", part_length);
        launch.words([("left_deep", a.deep.into()), ("right_deep", b.deep.into())]);
        let threads = tile.threads(plan.limits);
        launch.constant("THREADS", threads);
        match side.filter(|_| tile.is_cooperative) {
            Some(side) => {
                launch.shader.subgroups = true;
                launch.item(Item::Enable("f16")).item(Item::Enable("wgpu_cooperative_matrix"));
                launch.choose("MATRIX", if side == 8 { "coop_mat8x8" } else { "coop_mat16x16" });
                launch.choose("FACTOR", self.a.dtype.name()).constant("SIDE", side);
                launch.entry("matrices_main", threads);
            }
            None => {
                launch.flag("TALL", tile.thread_rows == 8).flag("BROAD", tile.thread_columns == 8);
                launch.entry("contraction_main", threads).pace(true, plan.limits);
            }
        }
        let tiles = rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
        plan.launch(launch, tiles * batch * parts, work)
    }

    /// A launch with all that `lines.wgsl` needs. The first three axes of `out` are the rows.
    fn begin_launch(
        &self,
        label: &'static str,
        out: Epilogue,
        vectorized: [bool; 2],
        limits: Limits,
    ) -> Result<Launch> {
        let lengths @ [_, rows, columns, depth] = self.lengths();
        let is_large = lengths.iter().product::<usize>() >= LEAST_TO_VECTORIZE;
        let mut launch = out.launch(label, is_large, limits)?;
        for ((name, tensor), vectorized) in
            [("left", self.a), ("right", self.b)].iter().zip(vectorized)
        {
            let access = Access { vectorized, ..Access::new((*name).into(), tensor.dtype) };
            launch.access(access, tensor, limits)?;
        }
        for count in [rows, columns, depth] {
            narrow(count)?;
        }
        launch.words([("rows", rows), ("columns", columns), ("depth", depth)]);
        self.declare_steps(&mut launch);
        Ok(launch)
    }

    fn declare_steps(&self, launch: &mut Launch) {
        let vector = |[outer, middle, inner]: [isize; 3], start| [inner, middle, outer, start];
        let [b0, b1, column, d0, d1, d2] = self.b.steps();
        launch.vector("batch_steps", [self.a_batch[1], self.a_batch[0], b1, b0]);
        launch.word("column_step", column as usize);
        let Some(window) = self.window else {
            launch.choose("KIND", "matrix").word("row_step", self.a_rows[2] as usize);
            launch.word("left_depth_step", self.a_depth[2] as usize);
            launch.word("right_depth_step", d2 as usize);
            return;
        };
        launch.choose("KIND", "window");
        launch.words([("height", window.size[0]), ("width", window.size[1])]);
        launch.vector("left_rows", vector(self.a_rows, self.a_start));
        launch.vector("left_depth", vector(self.a_depth, 0));
        launch.vector("right_depth", vector([d0, d1, d2], 0));
        launch.vector("depth_lengths", vector(self.depth.map(|length| length.max(1) as isize), 1));
        let names = [("height_rows", "height_depth"), ("width_rows", "width_depth")];
        for (axis, (rows, depth)) in names.into_iter().enumerate() {
            launch.vector(rows, vector(window.row_steps[axis], window.start[axis]));
            launch.vector(depth, vector(window.depth_steps[axis], 0));
        }
    }

    /// Plans a convolution as a plain fold. That suits one with a column or so, which would leave a
    /// tile nearly empty.
    pub fn folded(&self, plan: &mut Plan) -> Result<()> {
        let window = self.window.unwrap_or_default();
        let ([r0, r1, r2], [d0, d1, d2]) = (self.rows, self.depth);
        let shape = [r0, r1, r2, self.batch[1], self.columns, d0, d1, d2];
        let steps = |[r0, r1, r2]: [isize; 3], batch: isize, [d0, d1, d2]: [isize; 3]| {
            [r0, r1, r2, batch, 0, d0, d1, d2]
        };
        let mut walk = Walk::new("narrow convolution", &shape)?;
        walk.may_vectorize = false;
        walk.launch.table("image", &self.a, plan.limits)?;
        walk.position("at", &steps(self.a_rows, self.a_batch[1], self.a_depth), self.a_start)?;
        for (axis, name) in ["row", "column"].into_iter().enumerate() {
            let steps = steps(window.row_steps[axis], 0, window.depth_steps[axis]);
            walk.position(name, &steps, window.start[axis])?;
        }
        walk.word("height", window.size[0]).word("width", window.size[1]);
        // The first batch axis has length 1, so any axis of that length can stand for it.
        walk.read("weight", self.b.placed(8, &[0, 3, 4, 5, 6, 7])?)?;
        let finish = self.out.view(|t| t.placed(8, &[0, 1, 2, 5, 3, 4]))?.join(&mut walk)?;
        let item = "a.v0 = pixel_or(at, row, column, 0.0) * weight;";
        Fold::sums(1, item).finish(finish).plan(plan, walk, &[5, 6, 7])
    }
}
