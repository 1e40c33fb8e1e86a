//! Average pooling, plain or adaptive, and upsampling: weighted sums whose weights factor by axis.
//! Their gradients are the same sums, transposed. They go a box at a time, with the channels in
//! vectors.

use super::reduce::reduce;
use super::window::Window;
use crate::engine::{Recipe, Source, map};
use crate::grid::Region;
use crate::simd::math::{at_least, at_most};
use crate::simd::{At, Lanes, Real, Select, SimdBase, SimdFloat, V, prefetch, simd};
use crate::staging::{BOX_LEN, Boxes, Image, Patch, Pieces};
use crate::view::View;
use crate::work::Work;
use bytemuck::{Pod, Zeroable, cast_slice_mut};
use nn_plugin_api::params::{AdaptivePool2d, Pool2d, Upsample2d};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Interpolation, Op, operands};
use std::ops::Range;

/// The most terms along an axis that are summed in `T`. The sums of longer windows add up in f64.
const SHORT: usize = 32;
/// The most rows or columns that taps are listed for at a time.
const SIDE: usize = 2048;

/// How the outputs of the forward pass are made of its inputs, along one axis.
#[derive(Clone, Copy)]
enum Forward {
    Average { window: Window, counts_padding: bool },
    Adaptive { input: usize, output: usize },
    Sample { input: usize, output: usize, mode: Interpolation, align_corners: bool },
}

impl Forward {
    /// The inputs that an output takes from. They move on as the output does.
    fn sources(&self, at: usize) -> Range<usize> {
        match *self {
            Self::Average { window, .. } => window.sources(at..at + 1),
            Self::Adaptive { input, output } => overlapping(at, output, input),
            Self::Sample { input, mode, .. } => {
                let below = (self.place(at) as usize).min(input - 1);
                below..input.min(below + 1 + usize::from(mode == Interpolation::Bilinear))
            }
        }
    }

    /// The outputs that take from an input.
    fn takers(&self, at: usize) -> Range<usize> {
        match *self {
            Self::Average { window, .. } => window.touching(at..at + 1),
            Self::Adaptive { input, output } => overlapping(at, input, output),
            Self::Sample { output, .. } => {
                let first = partition_point(output, |taker| self.sources(taker).end <= at);
                first..partition_point(output, |taker| self.sources(taker).start <= at)
            }
        }
    }

    /// Where among the inputs an output is sampled.
    fn place(&self, at: usize) -> f64 {
        let Self::Sample { input, output, mode, align_corners } = *self else { return 0.0 };
        match mode {
            Interpolation::Nearest => (at * input / output) as f64,
            Interpolation::NearestExact => ((2 * at + 1) * input / (2 * output)) as f64,
            _ if align_corners => (at * (input - 1)) as f64 / (output - 1).max(1) as f64,
            _ => ((at as f64 + 0.5) * input as f64 / output as f64 - 0.5).max(0.0),
        }
    }

    /// The weight of one of an output's sources. In an average, all have the same.
    fn weight(&self, at: usize, source: usize) -> f64 {
        let sources = self.sources(at);
        match *self {
            Self::Average {
                window: Window { input, extent, stride, padding, .. },
                counts_padding: true,
            } => 1.0 / extent.min(input + 2 * padding - at * stride) as f64,
            Self::Average { .. } | Self::Adaptive { .. } => 1.0 / sources.len() as f64,
            Self::Sample { .. } if sources.len() == 1 => 1.0,
            Self::Sample { .. } => {
                let share = self.place(at) - sources.start as f64;
                if source == sources.start { 1.0 - share } else { share }
            }
        }
    }
}

/// Where a length is cut into `own` equal parts and into `other`, those of the second kind that
/// overlap one of the first.
fn overlapping(at: usize, own: usize, other: usize) -> Range<usize> {
    at * other / own..((at + 1) * other).div_ceil(own)
}

/// The first number below `len` of which `is_before` is false, or else `len`.
fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let mut range = 0..len;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}

/// One axis of the call, in either direction.
#[derive(Clone, Copy)]
struct Axis {
    forward: Forward,
    is_transposed: bool,
    /// What an average's weights are multiplied by. Across, that is a half, and the result is
    /// [`doubled`]: rounded weights can add up to more than 1, and take the largest floats beyond.
    share: f64,
}

/// The terms of one position's sum along an axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first: usize,
    len: usize,
    /// Where its weights start, and what they are multiplied by.
    weights: usize,
    scale: f64,
}

/// The terms of some positions. Windows that overlap share their weights.
struct Taps<'a, T> {
    runs: &'a [Run],
    weights: &'a [T],
}

impl Axis {
    fn terms(&self, at: usize) -> Range<usize> {
        if self.is_transposed { self.forward.takers(at) } else { self.forward.sources(at) }
    }

    /// All that some positions' sums read.
    fn sources(&self, positions: Range<usize>) -> Range<usize> {
        let start = self.terms(positions.start).start;
        start..self.terms(positions.end - 1).end.max(start)
    }

    /// How many elements of `T` the taps of this many positions and sources take.
    fn taps_len<T>(positions: usize, sources: usize) -> usize {
        positions * size_of::<Run>() / size_of::<T>() + 2 * positions.max(sources)
    }

    /// Lists the terms of some positions that lie among `sources`.
    fn taps<'a, T: Real>(
        &self,
        positions: Range<usize>,
        sources: Range<usize>,
        memory: &'a mut [T],
    ) -> Taps<'a, T> {
        let (runs, weights) =
            memory.split_at_mut(positions.len() * size_of::<Run>() / size_of::<T>());
        let (runs, forward): (&mut [Run], _) = (cast_slice_mut(runs), self.forward);
        let is_average = !matches!(forward, Forward::Sample { .. });
        if is_average {
            for (weight, source) in weights.iter_mut().zip(sources.clone()) {
                *weight =
                    if self.is_transposed { T::of(forward.weight(source, 0)) } else { T::ONE };
            }
        }
        let mut listed = 0;
        for (run, at) in runs.iter_mut().zip(positions) {
            let all = self.terms(at);
            let [first, end] =
                [all.start, all.end].map(|bound| bound.clamp(sources.start, sources.end));
            *run = Run { first, len: end - first, weights: listed, scale: 1.0 };
            if is_average {
                run.weights = first - sources.start;
                run.scale =
                    if self.is_transposed { 1.0 } else { forward.weight(at, 0) * self.share };
                continue;
            }
            for source in first..end {
                let [output, input] = if self.is_transposed { [source, at] } else { [at, source] };
                weights[listed] = T::of(forward.weight(output, input));
                listed += 1;
            }
        }
        Taps { runs, weights }
    }
}

/// Neighbouring sources, and their weights.
#[derive(Clone, Copy, PartialEq)]
struct Terms<'a, T> {
    first: usize,
    weights: &'a [T],
    scale: T,
}

impl<'a, T: Real> Taps<'a, T> {
    /// Whether a position has the terms of the one before it.
    #[inline(always)]
    fn repeats(&self, index: usize) -> bool {
        index > 0
            && self.runs[index].first == self.runs[index - 1].first
            && self.of(index) == self.of(index - 1)
    }

    #[inline(always)]
    fn of(&self, index: usize) -> Terms<'a, T> {
        let Run { first, len, weights, scale } = self.runs[index];
        Terms { first, weights: &self.weights[weights..][..len], scale: T::of(scale) }
    }
}

impl<T: Real> Terms<'_, T> {
    #[inline(always)]
    fn sources(&self) -> Range<usize> {
        self.first..self.first + self.weights.len()
    }

    #[inline(always)]
    fn short_runs(self) -> impl Iterator<Item = Self> {
        let runs = (self.first..).step_by(SHORT).zip(self.weights.chunks(SHORT));
        runs.map(move |(first, weights)| Self { first, weights, ..self })
    }
}

/// Calls `each` with every vector of one pixel's weighted sum.
#[inline(always)]
fn weighted_sum<L: Lanes>(
    l: L,
    (x, image): (&Image<L::T>, usize),
    [down, across]: [Terms<L::T>; 2],
    channels: usize,
    mut each: impl FnMut(At<L>, V<L>),
) {
    /// How many vectors share each weight, and hide each other's latency.
    const TOGETHER: usize = 4;
    let x = x.patch(image, &down.sources(), &across.sources());
    let together = channels / (TOGETHER * L::LANES) * (TOGETHER * L::LANES);
    for start in (0..together).step_by(TOGETHER * L::LANES) {
        let sums = weighted_vectors::<L, TOGETHER>(l, &x, [down, across], l.at(start));
        for (i, sum) in sums.into_iter().enumerate() {
            each(l.at(start + i * L::LANES), sum);
        }
    }
    l.each_from(
        together,
        channels,
        #[inline(always)]
        |at| each(at, weighted_vectors::<L, 1>(l, &x, [down, across], at)[0]),
    );
}

/// `N` neighbouring vectors of one pixel's weighted sum.
#[inline(always)]
fn weighted_vectors<L: Lanes, const N: usize>(
    l: L,
    x: &Patch<L::T>,
    [down, across]: [Terms<L::T>; 2],
    first: At<L>,
) -> [V<L>; N] {
    let mut sums = [l.constant(0.0); N];
    for (row, &row_weight) in down.weights.iter().enumerate() {
        let mut parts = [l.constant(0.0); N];
        for (column, &weight) in across.weights.iter().enumerate() {
            let x = &x.pixel(row, column)[first.start..][..N * first.count];
            for (i, part) in parts.iter_mut().enumerate() {
                // A window has more pixels than the processor can follow.
                if N > 1 && i % 2 == 0 {
                    prefetch(x.as_ptr().wrapping_add((2 * N + i) * L::LANES));
                }
                *part =
                    l.part(i * L::LANES, first.count).load(x).mul_add(weight * across.scale, *part);
            }
        }
        for (sum, part) in sums.iter_mut().zip(parts) {
            *sum = part.mul_add(row_weight * down.scale, *sum);
        }
    }
    sums
}

/// Twice `half`, or the largest float where only rounding takes it beyond that.
#[inline(always)]
fn doubled<L: Lanes>(l: L, half: V<L>) -> V<L> {
    let (most, epsilon) = if L::T::SINGLE {
        (f32::MAX.into(), f32::EPSILON.into())
    } else {
        (f64::MAX, f64::EPSILON)
    };
    let is_near = half.abs().simd_lt(l.constant(most / 2.0 * (1.0 + 2.0 * SHORT as f64 * epsilon)));
    let bounded =
        at_most::<L>(at_least::<L>(half, l.constant(-most / 2.0)), l.constant(most / 2.0));
    is_near.select(bounded, half) * L::T::of(2.0)
}

/// The call's two axes, given the shapes of its input and of its output.
fn axes(work: &Work, is_transposed: bool, shapes: [[usize; 4]; 2]) -> Result<[Axis; 2]> {
    let [input, output] = if is_transposed { [shapes[1], shapes[0]] } else { shapes };
    let forward = if matches!(work.call.op(), Op::AvgPool2d | Op::AvgPool2dBackward) {
        let pool: Pool2d = work.call.params()?;
        let counts_padding = pool.count_include_pad;
        Window::of_pool(&pool, input, output)
            .map(|window| Forward::Average { window, counts_padding })
    } else if matches!(work.call.op(), Op::AdaptiveAvgPool2d | Op::AdaptiveAvgPool2dBackward) {
        [2, 3].map(|axis| Forward::Adaptive { input: input[axis], output: output[axis] })
    } else {
        let Upsample2d { mode, align_corners, .. } = work.call.params()?;
        [2, 3].map(|axis| Forward::Sample {
            input: input[axis],
            output: output[axis],
            mode,
            align_corners,
        })
    };
    Ok([(0, 1.0), (1, 0.5)].map(|(axis, share)| Axis {
        forward: forward[axis],
        is_transposed,
        share,
    }))
}

/// The kernel of adaptive pooling and its gradient. Pooling to one pixel is a mean, and its gradient
/// a broadcast, which are fast in any order of the axes.
pub fn adaptive_pool<T: Real>(work: &Work) -> Result<()> {
    use operands::adaptive_avg_pool2d_backward::{DY, out};
    if work.call.params::<AdaptivePool2d>()?.size != [1, 1] {
        return resample::<T>(work);
    }
    if work.call.op() == Op::AdaptiveAvgPool2d {
        return reduce::<T>(work);
    }
    let (dy, dx) = (View::from(work.call.input(DY)?), View::from(work.call.output(out::DX)?));
    let repeated = dy.layout.broadcast(dx.layout.shape()).expect("the host checked the shapes");
    let (mut recipe, pixels) = (Recipe::default(), dx.layout.len() / dy.layout.len());
    let args = [recipe.input(0, dy.dtype), recipe.constant((1.0 / pixels as f64).into(), T::DTYPE)];
    let share = recipe.function(Op::Mul, &args)?;
    // SAFETY: the host keeps dx apart from dy.
    unsafe { map(work, recipe, &[Source::Memory(dy.with(repeated))], &[(share, dx, 0.0)]) }
}

pub fn resample<T: Real>(work: &Work) -> Result<()> {
    use operands::avg_pool2d_backward::{DY, X, out};
    let (call, isa) = (work.call, work.isa);
    let is_transposed =
        !matches!(call.op(), Op::AvgPool2d | Op::AdaptiveAvgPool2d | Op::Upsample2d);
    let is_average = matches!(call.op(), Op::AvgPool2d | Op::AdaptiveAvgPool2d);
    let source = if is_transposed { DY } else { X };
    let (input, output) = (call.input(source)?, call.output(out::DX)?);
    let x = Image::<T>::input(work, source);
    let [batch, channels, rows, columns] = output.dims()?;
    let axes = axes(work, is_transposed, [input.dims()?, output.dims()?])?;
    let sources = |axis: usize, range| match axis {
        1 | 2 => axes[axis - 1].sources(range),
        _ => range,
    };
    let typical =
        |step: &Dims| Region::middle(&[batch, rows, columns, channels].into(), step).map(sources);
    let fits =
        |shape: &Dims| shape.iter().product::<usize>() <= BOX_LEN && shape[1].max(shape[2]) <= SIDE;
    let cost = input.layout().len() + 4 * output.layout().len();
    let boxes = Boxes::<T>::new(work, out::DX, cost, [1, 1, usize::MAX], |step| {
        fits(step) && fits(&typical(step).shape)
    })?;
    let (step, pieces) = (boxes.grid.step, Pieces::new(boxes.grid.longest(sources), 2 * SIDE));
    let is_long = pieces.is_cut || typical(&[1; 4].into()).shape.iter().any(|&terms| terms > SHORT);
    let totals = if is_long {
        step.iter().product::<usize>() * size_of::<f64>() / size_of::<T>()
    } else {
        0
    };
    let [down, across] = [1, 2].map(|axis| Axis::taps_len::<T>(step[axis], pieces.step[axis]));
    boxes.run(work, [x.buffer_len(&pieces.step), down, across, totals], |region, mut y, buffers| {
        let [buffer, down, across, totals] = buffers;
        let (totals, channels): (&mut [f64], _) = (cast_slice_mut(totals), region.shape[3]);
        totals.fill(0.0);
        for piece in pieces.of(region.map(sources)) {
            let x = Image::read(&x, &piece, buffer);
            let down = axes[0].taps(region.range(1), piece.range(1), down);
            let across = axes[1].taps(region.range(2), piece.range(2), across);
            let mut totals = totals.chunks_mut(channels);
            simd!(isa, T, |l| for (image, row) in region.lines() {
                // Where one pixel spreads over many, a row or a pixel is often the one before it again.
                if !is_long && down.repeats(row - region.start[1]) {
                    y.repeat_row(image, row);
                    continue;
                }
                let down = down.of(row - region.start[1]);
                for (index, column) in region.range(2).enumerate() {
                    if !is_long && across.repeats(index) {
                        y.repeat([image, row, column - 1], [image, row, column], 1);
                        continue;
                    }
                    let (terms, y) = ([down, across.of(index)], y.pixel([image, row, column]));
                    let store = {
                        #[inline(always)]
                        |at: At<_>, sum| at.store(y, if is_average { doubled(l, sum) } else { sum })
                    };
                    match totals.next() {
                        Some(totals) => add_long_sum(l, (&x, image), terms, totals, store),
                        None => weighted_sum(l, (&x, image), terms, channels, store),
                    }
                }
            });
        }
    })
}

/// Adds some terms to a pixel's totals, and calls `each` with every vector of those.
#[inline(always)]
fn add_long_sum<L: Lanes>(
    l: L,
    x: (&Image<L::T>, usize),
    [down, across]: [Terms<L::T>; 2],
    totals: &mut [f64],
    mut each: impl FnMut(At<L>, V<L>),
) {
    for down in down.short_runs() {
        for across in across.short_runs() {
            weighted_sum(
                l,
                x,
                [down, across],
                totals.len(),
                #[inline(always)]
                |at, sum| {
                    let totals = totals[at.start..][..at.count].iter_mut();
                    totals.zip(sum.as_slice()).for_each(|(total, sum)| *total += sum.get());
                },
            );
        }
    }
    for (start, totals) in (0..).step_by(L::LANES).zip(totals.chunks(L::LANES)) {
        let total = |lane| L::T::of(totals.get(lane).copied().unwrap_or(0.0));
        each(l.part(start, totals.len()), V::<L>::from_fn(l.token(), total));
    }
}
