//! Pooling and upsampling, channels-last, with the channels in vectors.

use crate::simd::math::maximum;
use crate::simd::{Real, Select, SimdBase, SimdFloat, simd};
use crate::view::CHANNELS_LAST;
use crate::work::Work;
use nn_plugin_api::params::{Pool2d, Upsample2d};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Interpolation, Op};
use std::ops::Range;

/// The part of a window along one axis that lies in the image.
#[inline(always)]
fn window(pool: &Pool2d, axis: usize, index: usize, len: usize) -> Range<usize> {
    let start = index * pool.stride[axis];
    start.saturating_sub(pool.padding[axis])
        ..len.min(start + pool.kernel[axis] - pool.padding[axis])
}

/// Sets `pixels` to the offsets of a window's pixels in an image.
#[inline(always)]
fn list_window(
    pool: &Pool2d,
    [row, column]: [usize; 2],
    [height, width, channels]: [usize; 3],
    pixels: &mut Vec<usize>,
) {
    pixels.clear();
    for y in window(pool, 0, row, height) {
        for x in window(pool, 1, column, width) {
            pixels.push((y * width + x) * channels);
        }
    }
}

pub fn max_pool2d<T: Real>(work: &Work) -> Result<()> {
    let (pool, isa) = (work.call.params::<Pool2d>()?, work.isa);
    let ([batch, channels, height, width], [_, _, rows, columns]) =
        (work.call.input(0)?.dims()?, work.call.output(0)?.dims()?);
    let (x, y) = (work.input::<T>(0, &CHANNELS_LAST)?, work.output::<T>(0, &CHANNELS_LAST)?);
    work.pool.split(batch * rows, (x.len() + y.len()) / (batch * rows)).run([y], |lines, [y]| {
        let mut pixels = Vec::new();
        simd!(isa, T, |l| {
            for (line, y) in lines.zip(y.chunks_mut(columns * channels)) {
                let (image, row) = (&x[line / rows * height * width * channels..], line % rows);
                for (column, y) in y.chunks_mut(channels).enumerate() {
                    list_window(&pool, [row, column], [height, width, channels], &mut pixels);
                    l.each(
                        channels,
                        #[inline(always)]
                        |at| {
                            let mut best = at.load(&image[pixels[0]..]);
                            for &pixel in &pixels[1..] {
                                best = maximum(l, best, at.load(&image[pixel..]));
                            }
                            at.store(y, best);
                        },
                    );
                }
            }
        });
    });
    Ok(())
}

pub fn max_pool2d_backward<T: Real>(work: &Work) -> Result<()> {
    let (pool, isa) = (work.call.params::<Pool2d>()?, work.isa);
    let ([batch, channels, height, width], [_, _, rows, columns]) =
        (work.call.input(0)?.dims()?, work.call.input(1)?.dims()?);
    let (x, dy) = (work.input::<T>(0, &CHANNELS_LAST)?, work.input::<T>(1, &CHANNELS_LAST)?);
    let (line, size) = (width * channels, height * width * channels);
    work.pool.split(batch, 2 * size).run([work.output::<T>(0, &CHANNELS_LAST)?], |images, [dx]| {
        let mut pixels = Vec::new();
        simd!(isa, T, |l| {
            let zero = l.constant(0.0);
            for (image, dx) in images.zip(dx.chunks_mut(size)) {
                let (x, mut cleared) = (&x[image * size..][..size], 0);
                for row in 0..rows {
                    // Rows are cleared just before their first use, so that they are written once.
                    let needed =
                        if row + 1 == rows { height } else { window(&pool, 0, row, height).end };
                    dx[cleared * line..needed * line].fill(T::ZERO);
                    cleared = needed;
                    for column in 0..columns {
                        list_window(&pool, [row, column], [height, width, channels], &mut pixels);
                        let dy = &dy[((image * rows + row) * columns + column) * channels..];
                        l.each(
                            channels,
                            #[inline(always)]
                            |at| {
                                let mut best = at.load(&x[pixels[0]..]);
                                for &pixel in &pixels[1..] {
                                    best = maximum(l, best, at.load(&x[pixel..]));
                                }
                                // The first pixel that is the best, or is NaN, takes what is left of dy.
                                let mut left = at.load(dy);
                                for &pixel in &pixels {
                                    let value = at.load(&x[pixel..]);
                                    let takes = value.simd_eq(best) | value.is_nan();
                                    let dx = &mut dx[pixel..];
                                    at.store(dx, at.load(dx) + takes.select(left, zero));
                                    left = takes.select(zero, left);
                                }
                            },
                        );
                    }
                }
            }
        });
    });
    Ok(())
}

/// For each position along one axis of a result, the positions that it takes from and their weights.
/// Windows that overlap share their entries, so the size does not grow with the window's.
struct Taps<'a, T> {
    places: &'a mut [usize],
    weights: &'a mut [T],
    /// Each position's first entry and its bound, and what it multiplies their weights by.
    runs: &'a mut [[usize; 2]],
    scales: &'a mut [T],
}

impl<'a, T: Real> Taps<'a, T> {
    /// Each entry starts as its own number, and each weight and scale as 1.
    fn new(work: &'a Work, positions: usize, entries: usize) -> Result<Self> {
        let (places, weights) = (work.buffer(entries)?, work.buffer(entries)?);
        let (runs, scales) = (work.buffer(positions)?, work.buffer(positions)?);
        places.iter_mut().enumerate().for_each(|(entry, place)| *place = entry);
        weights.fill(T::ONE);
        scales.fill(T::ONE);
        Ok(Self { places, weights, runs, scales })
    }

    #[inline(always)]
    fn of(&self, position: usize) -> impl Iterator<Item = (usize, T)> + Clone {
        let ([first, end], scale) = (self.runs[position], self.scales[position]);
        let weights = self.weights[first..end].iter().map(move |&weight| weight * scale);
        self.places[first..end].iter().copied().zip(weights)
    }

    /// Average pooling from `from` positions to `to`, or its transpose.
    fn averages(
        work: &'a Work,
        axis: usize,
        [from, to]: [usize; 2],
        transposed: bool,
    ) -> Result<Self> {
        let pool = work.call.params::<Pool2d>()?;
        let (kernel, stride, padding) = (pool.kernel[axis], pool.stride[axis], pool.padding[axis]);
        let weight = |index: usize| {
            let count = match pool.count_include_pad {
                true => kernel.min(from + 2 * padding - index * stride),
                false => window(&pool, axis, index, from).len(),
            };
            T::of(1.0 / count as f64)
        };
        if !transposed {
            let taps = Self::new(work, to, from)?;
            for index in 0..to {
                let inside = window(&pool, axis, index, from);
                (taps.runs[index], taps.scales[index]) =
                    ([inside.start, inside.end], weight(index));
            }
            return Ok(taps);
        }
        let taps = Self::new(work, from, to)?;
        (0..to).for_each(|index| taps.weights[index] = weight(index));
        for (run, at) in taps.runs.iter_mut().zip(padding..) {
            let end = to.min(at / stride + 1);
            *run = [end.min((at + 1).saturating_sub(kernel).div_ceil(stride)), end];
        }
        Ok(taps)
    }

    /// Upsampling from `from` positions to `to`, or its transpose.
    fn samples(work: &'a Work, [from, to]: [usize; 2], transposed: bool) -> Result<Self> {
        let Upsample2d { mode, align_corners, .. } = work.call.params()?;
        let each = 1 + usize::from(mode == Interpolation::Bilinear);
        let taps = Self::new(work, to, each * to)?;
        for (index, first) in (0..to).zip((0..).step_by(each)) {
            taps.runs[index] = [first, first + each];
            let place = match mode {
                Interpolation::Nearest => (index * from / to) as f64,
                Interpolation::NearestExact => ((2 * index + 1) * from / (2 * to)) as f64,
                _ if align_corners => (index * (from - 1)) as f64 / (to - 1).max(1) as f64,
                _ => ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0),
            };
            let below = (place as usize).min(from - 1);
            let share = place - below as f64;
            let both = [(below, 1.0 - share), ((below + 1).min(from - 1), share)];
            for (entry, (at, weight)) in (first..first + each).zip(both) {
                (taps.places[entry], taps.weights[entry]) = (at, T::of(weight));
            }
        }
        if !transposed {
            return Ok(taps);
        }
        let back = Self::new(work, from, each * to)?;
        back.places.sort_unstable_by_key(|&entry| (taps.places[entry], entry));
        for (at, run) in back.runs.iter_mut().enumerate() {
            *run = [at, at + 1].map(|at| back.places.partition_point(|&e| taps.places[e] < at));
        }
        for (place, weight) in back.places.iter_mut().zip(back.weights.iter_mut()) {
            (*place, *weight) = (*place / each, taps.weights[*place]);
        }
        Ok(back)
    }
}

/// Average pooling and upsampling are weighted sums whose weights factor by axis. Their gradients
/// are the same sums, transposed.
pub fn resample<T: Real>(work: &Work) -> Result<()> {
    let backward = matches!(work.call.op(), Op::AvgPool2dBackward | Op::Upsample2dBackward);
    let (input, isa) = (usize::from(backward), work.isa);
    let ([batch, channels, height, width], [_, _, rows, columns]) =
        (work.call.input(input)?.dims()?, work.call.output(0)?.dims()?);
    let (x, y) = (work.input::<T>(input, &CHANNELS_LAST)?, work.output::<T>(0, &CHANNELS_LAST)?);
    let along = |axis: usize, from: usize, to: usize| {
        let lengths = if backward { [to, from] } else { [from, to] };
        match work.call.op() {
            Op::AvgPool2d | Op::AvgPool2dBackward => {
                Taps::<T>::averages(work, axis, lengths, backward)
            }
            _ => Taps::samples(work, lengths, backward),
        }
    };
    let (down, across) = (along(0, height, rows)?, along(1, width, columns)?);
    work.pool.split(batch * rows, (x.len() + 4 * y.len()) / (batch * rows)).run(
        [y],
        |lines, [y]| {
            simd!(isa, T, |l| {
                for (line, y) in lines.zip(y.chunks_mut(columns * channels)) {
                    let (image, down) =
                        (&x[line / rows * height * width * channels..], down.of(line % rows));
                    for (column, y) in y.chunks_mut(channels).enumerate() {
                        let across = across.of(column);
                        l.each(
                            channels,
                            #[inline(always)]
                            |at| {
                                let mut sum = l.constant(0.0);
                                for (row, row_weight) in down.clone() {
                                    let mut part = l.constant(0.0);
                                    for (column, weight) in across.clone() {
                                        part = at
                                            .load(&image[(row * width + column) * channels..])
                                            .mul_add(weight, part);
                                    }
                                    sum = part.mul_add(row_weight, sum);
                                }
                                at.store(y, sum);
                            },
                        );
                    }
                }
            });
        },
    );
    Ok(())
}
