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
type Taps = Vec<Vec<(usize, f64)>>;

/// The taps along one axis of average pooling or upsampling, from `from` positions to `to`.
fn taps(work: &Work, axis: usize, from: usize, to: usize) -> Result<Taps> {
    if matches!(work.call.op(), Op::AvgPool2d | Op::AvgPool2dBackward) {
        let pool = work.call.params::<Pool2d>()?;
        let average = |index: usize| {
            let inside = window(&pool, axis, index, from);
            let padded =
                pool.kernel[axis].min(from + 2 * pool.padding[axis] - index * pool.stride[axis]);
            let weight = 1.0 / if pool.count_include_pad { padded } else { inside.len() } as f64;
            inside.map(|at| (at, weight)).collect()
        };
        return Ok((0..to).map(average).collect());
    }
    let Upsample2d { mode, align_corners, .. } = work.call.params()?;
    let interpolate = |index: usize| {
        let place = match mode {
            Interpolation::Nearest => return vec![(index * from / to, 1.0)],
            Interpolation::NearestExact => return vec![((2 * index + 1) * from / (2 * to), 1.0)],
            _ if align_corners => (index * (from - 1)) as f64 / (to - 1).max(1) as f64,
            _ => ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0),
        };
        let below = (place as usize).min(from - 1);
        vec![
            (below, 1.0 - (place - below as f64)),
            ((below + 1).min(from - 1), place - below as f64),
        ]
    };
    Ok((0..to).map(interpolate).collect())
}

/// Average pooling and upsampling are weighted sums whose weights factor by axis. Their gradients
/// are the same sums, transposed.
pub fn resample<T: Real>(work: &Work) -> Result<()> {
    let backward = matches!(work.call.op(), Op::AvgPool2dBackward | Op::Upsample2dBackward);
    let (input, isa) = (usize::from(backward), work.isa);
    let ([batch, channels, height, width], [_, _, rows, columns]) =
        (work.call.input(input)?.dims()?, work.call.output(0)?.dims()?);
    let along = |axis: usize, from: usize, to: usize| -> Result<Taps> {
        if !backward {
            return taps(work, axis, from, to);
        }
        let mut transposed = vec![Vec::new(); to];
        for (index, taps) in taps(work, axis, to, from)?.into_iter().enumerate() {
            taps.into_iter().for_each(|(at, weight)| transposed[at].push((index, weight)));
        }
        Ok(transposed)
    };
    let (down, across) = (along(0, height, rows)?, along(1, width, columns)?);
    let (x, y) = (work.input::<T>(input, &CHANNELS_LAST)?, work.output::<T>(0, &CHANNELS_LAST)?);
    work.pool.split(batch * rows, (x.len() + 4 * y.len()) / (batch * rows)).run(
        [y],
        |lines, [y]| {
            simd!(isa, T, |l| {
                for (line, y) in lines.zip(y.chunks_mut(columns * channels)) {
                    let (image, down) =
                        (&x[line / rows * height * width * channels..], &down[line % rows]);
                    for (y, across) in y.chunks_mut(channels).zip(&across) {
                        l.each(
                            channels,
                            #[inline(always)]
                            |at| {
                                let mut sum = l.constant(0.0);
                                for &(row, row_weight) in down {
                                    let mut part = l.constant(0.0);
                                    for &(column, weight) in across {
                                        part = at
                                            .load(&image[(row * width + column) * channels..])
                                            .mul_add(T::of(weight), part);
                                    }
                                    sum = part.mul_add(T::of(row_weight), sum);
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
