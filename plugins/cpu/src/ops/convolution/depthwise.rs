//! Convolution with one channel in each group. There is no sum over channels for the matrix kernel
//! to work on, so the channels go in vectors and each pixel sums its own taps.

use super::slabs::{Cut, Images, Part, Slabs};
use super::{Geometry, Job};
use crate::engine::steps::activate;
use crate::simd::{At, Lanes, Real, SimdFloat, V, prefetch, simd};
use crate::threads::share;
use crate::work::Work;

/// How many pixels of a row are summed together, where none of them is at its border.
const ABREAST: usize = 4;
/// The longest window, and the most entries in a slab's list of taps along one axis. The lists are
/// on the heap, where the memory cap does not count them.
const LONGEST_WINDOW: usize = 1 << 10;
const MOST_TAPS: usize = 1 << 16;

pub fn suits(geometry: &Geometry) -> bool {
    let is_short = geometry.window.iter().all(|&len| len <= LONGEST_WINDOW);
    geometry.per_group() == (1, 1) && geometry.conv.groups > 1 && is_short
}

fn slabs<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    is_backward: bool,
) -> Slabs<'a, T> {
    let sides = geometry.window.map(|len| MOST_TAPS / len);
    Slabs::new(work, geometry, images, Cut { is_backward, pads: false, sides })
}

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

/// Adds to each channel of `dw` the products of `count` pixels of `x`, which are `step` elements
/// apart, and as many neighbours in `dy`.
#[inline(always)]
fn add_products<L: Lanes>(l: L, [x, dy]: [&[L::T]; 2], step: usize, count: usize, dw: &mut [L::T]) {
    /// Does so for `K` vectors from `start` on, of which the last has `last` lanes.
    macro_rules! vectors {
        ($K:expr, $start:expr, $last:expr) => {{
            let lanes = |k: usize| if k + 1 == $K { $last } else { L::LANES };
            let mut sums = [l.constant(0.0); $K];
            for pixel in 0..count {
                for (k, sum) in sums.iter_mut().enumerate() {
                    let at = $start + k * L::LANES;
                    // SAFETY: these are channels of pixels that were found below to fit.
                    *sum = unsafe {
                        let x = l.read_few(x.as_ptr().add(pixel * step + at), lanes(k));
                        x.mul_add(
                            l.read_few(dy.as_ptr().add(pixel * dw.len() + at), lanes(k)),
                            *sum,
                        )
                    };
                }
            }
            for (k, sum) in sums.into_iter().enumerate() {
                let at = l.part($start + k * L::LANES, lanes(k));
                at.store(dw, at.load(dw) + sum);
            }
        }};
    }
    let (channels, mut start) = (dw.len(), 0);
    assert!((count - 1) * step + channels <= x.len() && count * channels <= dy.len());
    // Four vectors side by side hide the latency, and a lone one after them goes with them.
    while channels - start > 5 * L::LANES || channels - start == 4 * L::LANES {
        vectors!(4, start, L::LANES);
        start += 4 * L::LANES;
    }
    let last = (channels - 1) % L::LANES + 1;
    match (channels - start).div_ceil(L::LANES) {
        0 => {}
        1 => vectors!(1, start, last),
        2 => vectors!(2, start, last),
        3 => vectors!(3, start, last),
        4 => vectors!(4, start, last),
        _ => vectors!(5, start, last),
    }
}

/// Neighbouring pixels of a row of the result that use the same taps.
struct Span {
    first: usize,
    /// 1 or `ABREAST`.
    count: usize,
    /// The offsets within a row of the source and of the window that meet in the first pixel.
    taps: Vec<(usize, usize)>,
}

/// Cuts a row into spans, in which each pixel's taps lie `shift` pixels after those before.
fn spans(across: &[Vec<(usize, usize)>], shift: usize, channels: usize) -> Vec<Span> {
    let follows = |pair: &[Vec<(usize, usize)>]| {
        pair[0].iter().map(|&(x, j)| (x + shift, j)).eq(pair[1].iter().copied())
    };
    let (mut spans, mut first) = (Vec::new(), 0);
    while first < across.len() {
        let is_even = across.get(first..first + ABREAST).is_some_and(|a| a.windows(2).all(follows));
        let count = if is_even { ABREAST } else { 1 };
        let taps = across[first].iter().map(|&(x, j)| (x * channels, j * channels)).collect();
        spans.push(Span { first, count, taps });
        first += count;
    }
    spans
}

/// What one row of the result is summed from.
struct RowTerms<'a, T> {
    /// Each row of the source that it meets, with the row of the window that joins them.
    sources: &'a [[&'a [T]; 2]],
    /// The elements from one pixel's taps to the next one's.
    shift: usize,
    channels: usize,
    bias: &'a [T],
    residual: &'a [T],
    factor: T,
}

impl<T: Real> RowTerms<'_, T> {
    /// Computes a span of `P` pixels, which share each vector of weights.
    #[inline(always)]
    fn sum<L: Lanes<T = T>, const P: usize>(&self, l: L, span: &Span, result: &mut [T]) {
        let Self { sources, shift, channels, .. } = *self;
        let fits = |&(x, j): &(usize, usize)| {
            let room = |[source, w]: &[&[T]; 2]| {
                x + (P - 1) * shift + channels <= source.len() && j + channels <= w.len()
            };
            sources.iter().all(room)
        };
        assert!(span.taps.iter().all(fits), "a tap lies outside its row");
        // Two vectors at a time, and what is left over goes with the last two.
        let (mut start, whole) = (0, channels.is_multiple_of(2 * L::LANES));
        // SAFETY: every tap fits, and the vectors cover only the channels.
        unsafe {
            while channels - start > if whole { 0 } else { 3 * L::LANES } {
                self.vectors::<L, P, 2>(l, span, start, L::LANES, result);
                start += 2 * L::LANES;
            }
            let last = (channels - 1) % L::LANES + 1;
            match (channels - start).div_ceil(L::LANES) {
                0 => {}
                1 => self.vectors::<L, P, 1>(l, span, start, last, result),
                2 => self.vectors::<L, P, 2>(l, span, start, last, result),
                _ => self.vectors::<L, P, 3>(l, span, start, last, result),
            }
        }
    }

    /// Computes `K` vectors of a span's channels from `start` on. The last has `last` lanes.
    ///
    /// # Safety
    /// Those channels exist, and each tap of each pixel lies in every source.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
    unsafe fn vectors<L: Lanes<T = T>, const P: usize, const K: usize>(
        &self,
        l: L,
        span: &Span,
        start: usize,
        last: usize,
        result: &mut [T],
    ) {
        let Self { sources, shift, .. } = *self;
        // Only the last row of a window is new to the cache.
        if let (Some([source, _]), Some((x, _))) = (sources.last(), span.taps.last()) {
            for p in 0..P {
                prefetch(source.as_ptr().wrapping_add(x + start + (ABREAST + p) * shift));
            }
        }
        let lanes = |k: usize| if k + 1 == K { last } else { L::LANES };
        let mut sums = [[l.constant(0.0); K]; P];
        for [source, w] in sources {
            for &(x, j) in &span.taps {
                for k in 0..K {
                    let at = start + k * L::LANES;
                    // SAFETY: the caller's promise.
                    unsafe {
                        let weight = l.read_few(w.as_ptr().add(j + at), lanes(k));
                        for p in 0..P {
                            let value =
                                l.read_few(source.as_ptr().add(x + p * shift + at), lanes(k));
                            sums[p][k] = value.mul_add(weight, sums[p][k]);
                        }
                    }
                }
            }
        }
        for p in 0..P {
            for k in 0..K {
                let at = l.part(start + k * L::LANES, lanes(k));
                self.finish(span.first + p, at, sums[p][k], result);
            }
        }
    }

    #[inline(always)]
    fn finish<L: Lanes<T = T>>(&self, pixel: usize, at: At<L>, mut sum: V<L>, result: &mut [T]) {
        if !self.bias.is_empty() {
            sum += at.load(self.bias);
        }
        if !self.residual.is_empty() {
            sum += at.load(&self.residual[pixel * self.channels..]);
        }
        at.accumulate(&mut result[pixel * self.channels..], self.factor, sum);
    }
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
    let shift = if backward { 1 } else { geometry.conv.stride[1].min(width) };
    let (spans, lens) = (spans(&across, shift, channels), [width, window[1]].map(|n| n * channels));
    work.pool.split(geometry.batch * down.len(), line * window[0] * window[1] / 2).run(
        [result],
        |lines, [result]| {
            let mut sources = Vec::new();
            for (index, result) in lines.zip(result.chunks_mut(line)) {
                let top = index / down.len() * height;
                sources.clear();
                sources.extend(down[index % down.len()].iter().map(|&(y, i)| {
                    [&source[(top + y) * lens[0]..][..lens[0]], &w[i * lens[1]..][..lens[1]]]
                }));
                let residual = residual.get(index * line..).unwrap_or_default();
                let (sources, shift) = (&sources[..], shift * channels);
                let row = RowTerms { sources, shift, channels, bias, residual, factor };
                simd!(isa, T, |l| for span in &spans {
                    match span.count {
                        1 => row.sum::<_, 1>(l, span, result),
                        _ => row.sum::<_, ABREAST>(l, span, result),
                    }
                });
                activate(isa, geometry.conv.activation, result);
            }
        },
    );
}

pub fn forward<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    w: &'a [T],
    bias: &'a [T],
) -> Job<'a, T> {
    let slabs = slabs(work, geometry, images, false);
    Job::new([slabs.buffer_len()], move |[staged]| {
        slabs.each(staged, |Part { geometry, source, beside, result, .. }| {
            gather(work, &geometry, false, [source, w, bias, beside], result, T::ZERO);
        });
    })
}

pub fn image_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    w: &'a [T],
    factor: T,
) -> Job<'a, T> {
    let slabs = slabs(work, geometry, images, true);
    Job::new([slabs.buffer_len()], move |[staged]| {
        slabs.each(staged, |Part { geometry, source, result, .. }| {
            gather(work, &geometry, true, [source, w, &[], &[]], result, factor);
        });
    })
}

/// Each part sums some rows into a dw of its own: a stretch at a time in `T`, and those in f64.
pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    (dw, factor): (&'a mut [T], T),
) -> Job<'a, T> {
    /// The most rows that are summed in `T`.
    const STRETCH: usize = 64;
    let slabs = slabs(work, geometry, images, false);
    let (first, len, isa) = (slabs.first(), dw.len(), work.isa);
    let affordable =
        work.pool.threads() * work.allowance() / (len * (size_of::<T>() + size_of::<f64>()));
    let wanted = work.pool.split(first.batch * first.output[0], first.output[1] * len / 2).parts;
    let parts = wanted.min(affordable).max(1);
    let totals_len = parts * len * size_of::<f64>() / size_of::<T>();
    Job::new([slabs.buffer_len(), parts * len, totals_len], move |[staged, sums, totals]| {
        let totals: &mut [f64] = bytemuck::cast_slice_mut(&mut totals[..totals_len]);
        totals.fill(0.0);
        slabs.each(staged, |Part { geometry, source: x, beside: dy, .. }| {
            let (joins, lines) = (Joins::new(geometry), geometry.batch * geometry.output[0]);
            let split = work.pool.split_into(parts, parts);
            split.with_partials([&mut sums[..parts * len]], totals, |part, [sums], totals| {
                let lines = share(lines, parts, part.start);
                for first in lines.clone().step_by(STRETCH) {
                    sums.fill(T::ZERO);
                    simd!(isa, T, |l| {
                        for line in first..lines.end.min(first + STRETCH) {
                            joins.add_line(l, line, [x, dy], sums);
                        }
                        totals.iter_mut().zip(&*sums).for_each(|(total, sum)| *total += sum.get());
                    });
                }
            });
        });
        let (total, others) = totals.split_at_mut(len);
        for other in others.chunks(len) {
            total.iter_mut().zip(other).for_each(|(total, other)| *total += other);
        }
        dw.iter_mut().zip(total).for_each(|(dw, total)| dw.accumulate(factor, T::of(*total)));
    })
}

/// Which pixels of x and of dy each tap joins.
struct Joins {
    geometry: Geometry,
    down: Vec<Vec<(usize, usize)>>,
    /// For each column of the window, the first columns of x and of dy, and how many there are.
    across: Vec<Option<[usize; 3]>>,
}

impl Joins {
    fn new(geometry: Geometry) -> Self {
        let mut across = vec![None; geometry.window[1]];
        for (column, taps) in taps(&geometry, 1, false).into_iter().enumerate() {
            taps.into_iter().for_each(|(at, j)| across[j].get_or_insert([at, column, 0])[2] += 1);
        }
        Self { geometry, down: taps(&geometry, 0, false), across }
    }

    /// Adds what one row of dy, counted through the batch, gives to dw.
    #[inline(always)]
    fn add_line<L: Lanes>(&self, l: L, line: usize, [x, dy]: [&[L::T]; 2], dw: &mut [L::T]) {
        let Geometry {
            input: [height, width],
            output: [rows, columns],
            window,
            inputs: channels,
            conv,
            ..
        } = self.geometry;
        let (top, down) = (line / rows * height, &self.down[line % rows]);
        let (x_row, dy_row) = (width * channels, columns * channels);
        let below = (top + down.last().map_or(0, |&(y, _)| y) + 1) * x_row;
        for &(y, i) in down {
            let taps = dw[i * window[1] * channels..].chunks_mut(channels);
            for (j, (join, dw)) in self.across.iter().zip(taps).enumerate() {
                // Each tap asks for its share of the rows that the next line adds.
                let part = |len: usize| share(len, window[0] * window[1], i * window[1] + j);
                for at in part(x_row).step_by(16) {
                    prefetch(x.as_ptr().wrapping_add(below + at));
                }
                for at in part(dy_row).step_by(16) {
                    prefetch(dy.as_ptr().wrapping_add((line + 1) * dy_row + at));
                }
                let Some([at, column, count]) = *join else { continue };
                let x = &x[(top + y) * x_row + at * channels..];
                let dy = &dy[line * dy_row + column * channels..];
                add_products(l, [x, dy], conv.stride[1].min(width) * channels, count, dw);
            }
        }
    }
}
