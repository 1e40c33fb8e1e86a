//! Convolutions with many groups and a column or two in each, on the kernels of `depthwise.wgsl`.

use super::convolution::{Patches, Sweep};
use crate::plan::{
    Epilogue, LEAST_TO_VECTORIZE, Launch, Limits, Plan, THREADS, Tensor, lies_in_fours, narrow,
};
use crate::shader::Access;
use nn_plugin_api::sdk::Result;

/// With fewer groups, most of a thread's four would be spare.
const LEAST_GROUPS: usize = 3;
/// The outputs of a strip.
const STRIP: usize = 4;
/// The most taps of a run, whose sources must stay in registers.
const LONGEST_RUN: usize = 7;
/// The most taps or strips of one thread, which bounds its rounding error and its loop.
const LONGEST_SUM: usize = 768;
/// No thread gets fewer strips than this just to make more threads.
const SHORTEST_SUM: usize = 16;
/// About how many threads keep a large GPU busy.
const ENOUGH_THREADS: usize = 1 << 16;

/// A convolution's sizes.
pub struct Depthwise<'a> {
    patches: &'a Patches,
    groups: usize,
    /// The outputs and the inputs of a group.
    columns: usize,
    inputs: usize,
    /// The batch, and the output's height and width.
    outputs: [usize; 3],
    window: [usize; 2],
    /// The taps of a run.
    run: usize,
}

impl<'a> Depthwise<'a> {
    /// Nothing, where there are too few groups or no products.
    pub fn new(patches: &'a Patches, columns: usize) -> Option<Self> {
        let groups = patches.image.shape()[1];
        let [height, width, inputs] = patches.taps.lengths;
        let outputs = patches.windows.lengths;
        let Sweep { step, reach, .. } = patches.sweeps[1];
        let shares_sources = width <= LONGEST_RUN && reach.abs() == 1 && step <= 2;
        let run = if shares_sources { width } else { 1 };
        let is_empty = [columns, height, width, inputs].contains(&0) || outputs.contains(&0);
        let window = [height, width];
        (groups >= LEAST_GROUPS && !is_empty && !patches.image.layout.is_empty()).then_some(Self {
            patches,
            groups,
            columns,
            inputs,
            outputs,
            window,
            run,
        })
    }

    fn is_channels_last(&self) -> bool {
        let [_, group, _, _, column] = self.patches.image.steps();
        column == 0 || group < column
    }

    /// Whether [`correlate`](Self::correlate) can take this window.
    pub fn has_short_window(&self) -> bool {
        self.window[0] * self.window[1] * self.inputs <= LONGEST_SUM
    }

    /// `weights` is `[group, column, height, width, input]`, and `out` is
    /// `[batch, height, width, group, column]`.
    pub fn correlate(&self, plan: &mut Plan, weights: Tensor, out: Epilogue) -> Result<()> {
        let [batch, height, width] = self.outputs;
        let order = if self.is_channels_last() { [0, 1, 2, 4, 3] } else { [0, 1, 3, 4, 2] };
        let out = out.view(|tensor| tensor.permute(&order))?;
        let [_, column, row, tap, input] = weights.steps();
        let mut launch = self.begin_launch(out, weights, plan.limits)?;
        launch.vector("factor_steps", [row, tap, input, column]);
        launch.entry("depthwise_main", THREADS);
        self.launch(plan, launch, [width.div_ceil(STRIP), height, batch * self.columns])
    }

    fn strips(&self) -> usize {
        self.outputs[0] * self.outputs[1] * self.outputs[2].div_ceil(STRIP)
    }

    /// How many parts the weights' gradient is summed in, unless they would not fit in a binding.
    pub fn parts(&self, limits: Limits) -> Option<usize> {
        let weights = self.groups * self.columns * self.window[0] * self.window[1] * self.inputs;
        let threads = weights.div_ceil(4 * self.run);
        let room = limits.binding_bytes / (4 * weights);
        let least = self.strips().div_ceil(LONGEST_SUM);
        let useful = (ENOUGH_THREADS / threads).min(self.strips() / SHORTEST_SUM);
        (least <= room).then(|| useful.clamp(least, room))
    }

    /// `dy` is `[group, column, batch, height, width]`, and `dw` is
    /// `[height, width, input, group, column]`.
    pub fn weight_gradient(
        &self,
        plan: &mut Plan,
        dy: Tensor,
        dw: Tensor,
        parts: usize,
    ) -> Result<()> {
        let dw = Epilogue::plain(dw.permute(&[0, 1, 2, 4, 3])?);
        let partials = if parts > 1 { Some(dw.partials(plan, parts)?) } else { None };
        let out = match partials {
            Some(partials) => partials.permute(&[1, 2, 3, 0, 4, 5])?,
            None => dw.y.placed(6, &[0, 1, 2, 4, 5])?,
        };
        let [_, column, image, row, pixel] = dy.steps();
        let mut launch = self.begin_launch(Epilogue::plain(out), dy, plan.limits)?;
        launch.vector("factor_steps", [row, pixel, column, image]);
        narrow(self.strips())?;
        launch.words([("strips", self.strips()), ("parts", parts)]);
        launch.entry("depthwise_weights_main", THREADS);
        let runs = self.window[0] * self.window[1] / self.run;
        self.launch(plan, launch, [parts, runs, self.inputs * self.columns])?;
        partials.map_or(Ok(()), |partials| dw.conclude(plan, partials))
    }

    /// The first axis of `factor` is the group.
    fn begin_launch(&self, out: Epilogue, factor: Tensor, limits: Limits) -> Result<Launch> {
        let Patches { image, sweeps, .. } = *self.patches;
        let is_large = image.layout.len() >= LEAST_TO_VECTORIZE;
        let mut launch = out.launch("depthwise", is_large, limits)?;
        for (name, tensor, group_axis) in [("image", image, 1), ("factor", factor, 0)] {
            let vectorized = is_large && lies_in_fours(&tensor, group_axis);
            let access = Access { vectorized, ..Access::new(name.into(), tensor.dtype) };
            launch.access(access, &tensor, limits)?;
        }
        let [batch, group, input, row, column] = image.steps();
        launch.vector("image_steps", [row, column, input, batch]);
        launch
            .word("image_group", group as usize)
            .word("factor_group", factor.steps::<1>()[0] as usize);
        launch.words([("groups", self.groups), ("columns", self.columns), ("depth", self.inputs)]);
        launch.words([("height", image.shape()[3]), ("width", image.shape()[4])]);
        launch.words([("output_height", self.outputs[1]), ("output_width", self.outputs[2])]);
        launch.words([("window_height", self.window[0]), ("window_width", self.window[1])]);
        let [down, across] = sweeps;
        launch.vector("start", [down.start, across.start, 0, 0]);
        launch.vector("step", [down.step, across.step, 0, 0]);
        launch.vector("reach", [down.reach, across.reach, 0, 0]);
        let step = across.step as usize;
        let (stride, source_step) = if self.run > 1 { (step, 1) } else { (1, step) };
        launch
            .constant("RUN", self.run)
            .constant("STRIDE", stride)
            .word("source_step", source_step);
        launch.constant("SOURCES", (STRIP - 1) * stride + self.run);
        launch.flag("MIRRORED", across.reach < 0).flag("CHANNELS_LAST", self.is_channels_last());
        Ok(launch)
    }

    /// `others` counts the threads along the axes besides the groups.
    fn launch(&self, plan: &mut Plan, mut launch: Launch, [x, y, z]: [usize; 3]) -> Result<()> {
        let mut lengths = [x, y, z, self.groups.div_ceil(4)];
        lengths.rotate_right(self.is_channels_last().into());
        let threads = lengths.iter().product();
        narrow(threads)?;
        launch.vector("lengths", lengths.map(|length| length as isize));
        let taps = self.window[0] * self.window[1] * self.inputs;
        let work = STRIP * self.strips() * self.groups * self.columns * taps;
        plan.launch(launch, threads.div_ceil(THREADS), work)
    }
}
