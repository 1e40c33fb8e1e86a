//! Average pooling, plain or adaptive, and upsampling: weighted sums whose weights factor by axis.
//! Their gradients are the same sums, transposed. They go a box at a time, with the channels in
//! vectors, or where those are few, by [`rows`].

mod rows;
mod taps;

use super::reduce::reduce;
use super::window::Window;
use crate::engine::{Recipe, Source, map};
use crate::grid::Region;
use crate::simd::math::{at_least, at_most};
use crate::simd::{At, Lanes, Real, Select, SimdBase, SimdFloat, V, prefetch, simd};
use crate::staging::{Arrangement, BOX_LEN, Boxes, Image, Patch, Pieces};
use crate::view::View;
use crate::work::Work;
use bytemuck::cast_slice_mut;
use nn_plugin_api::params::{AdaptivePool2d, Pool2d, Upsample2d};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Op, operands};
use taps::{Axis, Forward, Terms};

/// The most terms along an axis that are summed in `T`. The sums of longer windows add up in f64.
const SHORT: usize = 32;
/// The most rows or columns that taps are listed for at a time.
const SIDE: usize = 2048;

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
    let axes = axes(work, is_transposed, [input.dims()?, output.dims()?])?;
    let [_, _, rows, columns] = output.dims()?;
    let terms =
        [(0, rows), (1, columns)].map(|(axis, len)| axes[axis].sources(len / 2..len / 2 + 1).len());
    let has_long_windows = terms.iter().any(|&terms| terms > SHORT);
    let seen = match Arrangement::of(&[input.layout(), output.layout()]) {
        _ if has_long_windows => Arrangement::Pixels,
        // Staging it whole costs less than summing long windows a lane at a time.
        Arrangement::Planes if terms[1] > 4 && input.dims::<4>()?[1] >= 8 => Arrangement::Pixels,
        seen => seen,
    };
    let (x, shape) = (Image::<T>::input(work, source, seen), *seen.view(output.layout()).shape());
    let sources = |axis: usize, range| match axis {
        1 | 2 => axes[axis - 1].sources(range),
        _ => range,
    };
    let typical = |step: &Dims| Region::middle(&shape, step).map(sources);
    let fits =
        |shape: &Dims| shape.iter().product::<usize>() <= BOX_LEN && shape[1].max(shape[2]) <= SIDE;
    let cost = input.layout().len() + 4 * output.layout().len();
    let boxes = Boxes::<T>::new(work, (out::DX, seen), cost, [1, 1, usize::MAX], |step| {
        fits(step) && fits(&typical(step).shape)
    })?;
    let (step, pieces) = (boxes.grid.step, Pieces::new(boxes.grid.longest(sources), 2 * SIDE));
    let is_long = pieces.is_cut || has_long_windows;
    let totals = if is_long {
        step.iter().product::<usize>() * size_of::<f64>() / size_of::<T>()
    } else {
        0
    };
    let [down, across] = [1, 2].map(|axis| Axis::taps_len::<T>(step[axis], pieces.step[axis]));
    if seen != Arrangement::Pixels && !is_long {
        let between = step[3] * (step[1] * step[2]).max(pieces.step[2]);
        let lens = [x.buffer_len(&pieces.step), down, across, between];
        return boxes.run(work, lens, |region, mut y, [buffer, down, across, between]| {
            let piece = region.map(sources);
            let pass = rows::Pass {
                x: Image::read(&x, &piece, buffer),
                regions: [&piece, region],
                down: axes[0].taps(region.range(1), piece.range(1), down),
                across: axes[1].taps(region.range(2), piece.range(2), across),
                is_average,
            };
            simd!(isa, T, |l| pass.run(l, between, &mut y));
        });
    }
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
