//! Convolution with one channel in each group. There is no sum over channels for the matrix kernel
//! to work on, so the channels go in vectors and each pixel sums its own taps.

use super::Geometry;
use crate::engine::steps::activate;
use crate::simd::{At, Lanes, Real, SimdFloat, V, prefetch, simd};
use crate::work::Work;
use nn_plugin_api::sdk::Result;

/// How many vectors of channels are summed side by side, to hide the latency.
const SIDE_BY_SIDE: usize = 4;

/// For each position along one axis of the result, the positions of the source and of the window
/// that meet there. Backward, the result is dx and the source dy.
fn taps(geometry: &Geometry, axis: usize, backward: bool) -> Vec<Vec<(usize, usize)>> {
    let Geometry { input, output, window, conv, .. } = *geometry;
    let mut all = vec![Vec::new(); if backward { input[axis] } else { output[axis] }];
    for (at, tap) in (0..output[axis]).flat_map(|at| (0..window[axis]).map(move |tap| (at, tap))) {
        match (at * conv.stride[axis] + tap * conv.dilation[axis]).checked_sub(conv.padding[axis]) {
            Some(pixel) if pixel < input[axis] && backward => all[pixel].push((at, tap)),
            Some(pixel) if pixel < input[axis] => all[at].push((pixel, tap)),
            _ => {}
        }
    }
    all
}

/// For each vector of `len` channels, gives `finish` the sum of `a * b` over the pairs of offsets.
#[inline(always)]
fn sum_products<L: Lanes>(
    l: L,
    [a, b]: [&[L::T]; 2],
    pairs: &[(usize, usize)],
    len: usize,
    mut finish: impl FnMut(At<L>, V<L>),
) {
    let (mut start, span) = (0, SIDE_BY_SIDE * L::LANES);
    while start + span <= len {
        let mut sums = [l.constant(0.0); SIDE_BY_SIDE];
        // Only the last tap of a window is new to the cache.
        let ahead = pairs.last().map_or(0, |&(i, _)| i + start + 1024 / size_of::<L::T>());
        (0..span).step_by(16).for_each(|line| prefetch(a.as_ptr().wrapping_add(ahead + line)));
        for &(i, j) in pairs {
            let (a, b) = (&a[i + start..][..span], &b[j + start..][..span]);
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum = l.at(k * L::LANES).load(a).mul_add(l.at(k * L::LANES).load(b), *sum);
            }
        }
        for (k, sum) in sums.into_iter().enumerate() {
            finish(l.at(start + k * L::LANES), sum);
        }
        start += span;
    }
    l.each_from(
        start,
        len,
        #[inline(always)]
        |at| {
            let mut sum = l.constant(0.0);
            for &(i, j) in pairs {
                sum = at.load(&a[i..]).mul_add(at.load(&b[j..]), sum);
            }
            finish(at, sum);
        },
    );
}

/// `result = factor * result + bias + residual +` the sum of each pixel's taps.
fn gather<T: Real>(
    work: &Work,
    geometry: &Geometry,
    backward: bool,
    [source, w, bias, residual]: [&[T]; 4],
    result: &mut [T],
    factor: T,
) {
    let (down, across) = (taps(geometry, 0, backward), taps(geometry, 1, backward));
    let ([height, width], channels, isa) =
        (if backward { geometry.output } else { geometry.input }, geometry.inputs, work.isa);
    let (line, window) = (across.len() * channels, geometry.window);
    work.pool.split(geometry.batch * down.len(), line * window[0] * window[1] / 2).run(
        [result],
        |lines, [result]| {
            let mut pairs = Vec::new();
            for (index, result) in lines.zip(result.chunks_mut(line)) {
                let (image, down) = (
                    &source[index / down.len() * height * width * channels..],
                    &down[index % down.len()],
                );
                simd!(isa, T, |l| {
                    for (column, (result, across)) in
                        result.chunks_mut(channels).zip(&across).enumerate()
                    {
                        pairs.clear();
                        for &(y, i) in down {
                            pairs.extend(across.iter().map(|&(x, j)| {
                                ((y * width + x) * channels, (i * window[1] + j) * channels)
                            }));
                        }
                        let residual =
                            residual.get(index * line + column * channels..).unwrap_or_default();
                        sum_products(
                            l,
                            [image, w],
                            &pairs,
                            channels,
                            #[inline(always)]
                            |at, mut sum| {
                                if !bias.is_empty() {
                                    sum += at.load(bias);
                                }
                                if !residual.is_empty() {
                                    sum += at.load(residual);
                                }
                                at.accumulate(result, factor, sum);
                            },
                        );
                    }
                });
                activate(isa, geometry.conv.activation, result);
            }
        },
    );
}

pub fn forward<T: Real>(
    work: &Work,
    geometry: &Geometry,
    x: &[T],
    w: &[T],
    [bias, residual]: [&[T]; 2],
    y: &mut [T],
) {
    gather(work, geometry, false, [x, w, bias, residual], y, T::ZERO);
}

pub fn image_gradient<T: Real>(
    work: &Work,
    geometry: &Geometry,
    dy: &[T],
    w: &[T],
    dx: &mut [T],
    factor: T,
) {
    gather(work, geometry, true, [dy, w, &[], &[]], dx, factor);
}

/// Parts of dw, one after another, whose sum is dw.
pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: &Geometry,
    x: &[T],
    dy: &[T],
) -> Result<&'a [T]> {
    /// The most rows that are summed in `T`.
    const STRETCH: usize = 64;
    let Geometry {
        batch,
        input: [height, width],
        output: [rows, columns],
        window,
        inputs: channels,
        ..
    } = *geometry;
    let (down, isa) = (taps(geometry, 0, false), work.isa);
    // For each column of the window, the offsets in a row of x and of dy that it joins.
    let mut pairs = vec![Vec::new(); window[1]];
    for (column, taps) in taps(geometry, 1, false).into_iter().enumerate() {
        taps.into_iter().for_each(|(at, j)| pairs[j].push((at * channels, column * channels)));
    }
    let (lines, len) = (batch * rows, window[0] * window[1] * channels);
    let split = work.pool.split_into(
        lines,
        work.pool.split(lines, columns * len / 2).parts.max(lines.div_ceil(STRETCH)),
    );
    let partials = work.buffer::<T>(split.parts * len)?;
    split.with_partials::<T, T, 0>([], partials, |lines, [], dw| {
        dw.fill(T::ZERO);
        simd!(isa, T, |l| {
            for line in lines {
                for &(y, i) in &down[line % rows] {
                    let both = [
                        &x[(line / rows * height + y) * width * channels..],
                        &dy[line * columns * channels..],
                    ];
                    for (pairs, dw) in
                        pairs.iter().zip(dw[i * window[1] * channels..].chunks_mut(channels))
                    {
                        sum_products(
                            l,
                            both,
                            pairs,
                            channels,
                            #[inline(always)]
                            |at, sum| at.store(dw, at.load(dw) + sum),
                        );
                    }
                }
            }
        });
    });
    Ok(partials)
}
