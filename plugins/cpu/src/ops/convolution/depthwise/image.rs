//! The convolution and the gradient of its image: each pixel sums its own taps.

use super::runs::{Run, Runs, SPAN, by_len, unrolled};
use super::{one_to_one, repeated};
use crate::gemm::{Finish, Target};
use crate::ops::convolution::slabs::{Cut, Images, Part, Slabs};
use crate::ops::convolution::{Filter, Geometry, Job};
use crate::simd::{At, Lanes, Real, SimdFloat, V, prefetch, simd};
use crate::work::Work;
use smallvec::SmallVec;
use std::rc::Rc;

/// What one span of the result is summed from.
struct Terms<'a, T> {
    /// Each row of the source that it meets, with the row of the window that joins them.
    rows: &'a [[*const T; 2]],
    runs: &'a [Run],
    source_step: usize,
    tap_step: usize,
    /// Its pixels within their phase.
    first: usize,
    count: usize,
}

impl<T: Real> Terms<'_, T> {
    /// One vector of channels of each pixel.
    ///
    /// # Safety
    /// The rows are whole, and have those channels.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
    unsafe fn sums<L: Lanes<T = T>>(&self, l: L, at: At<L>) -> [V<L>; SPAN] {
        let Self { source_step, tap_step, first, count, .. } = *self;
        let mut sums = [l.constant(0.0); SPAN];
        for run in self.runs {
            let mask = run.mask(first, count);
            let offset =
                run.source.wrapping_add(first.wrapping_mul(source_step)).wrapping_add(at.start);
            by_len!(run, K => for &[source, w] in self.rows {
                let mut weights = [l.constant(0.0); K];
                for t in 0..K {
                    let tap = (run.tap + at.start).wrapping_add(t.wrapping_mul(tap_step));
                    // SAFETY: the caller's promise, and a run's taps lie in the window.
                    weights[t] = unsafe { l.read_few(w.add(tap), at.count) };
                }
                let mut source = source.wrapping_add(offset);
                unrolled(
                    SPAN + K - 1,
                    #[inline(always)]
                    |q| {
                        if mask >> q & 1 == 1 {
                            // SAFETY: the caller's promise, and this pixel lies in the image.
                            let value = unsafe { l.read_few(source, at.count) };
                            for t in 0..K {
                                if q.wrapping_sub(t) < SPAN {
                                    sums[q - t] = value.mul_add(weights[t], sums[q - t]);
                                }
                            }
                        }
                        source = source.wrapping_add(source_step);
                    },
                );
            });
        }
        sums
    }
}

/// Sums each pixel's taps into the target. Backward, the result is dx and the source dy.
///
/// # Safety
/// The target is a whole result of this geometry, and the caller's alone.
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn gather<T: Real>(
    work: &Work,
    geometry: &Geometry,
    is_backward: bool,
    [source, w]: [&[T]; 2],
    target: &Target<T>,
) {
    let Geometry { batch, input, output, window, inputs: channels, conv, .. } = *geometry;
    let ([height, width], [rows, columns]) =
        if is_backward { (output, input) } else { (input, output) };
    assert!(
        batch * height * width * channels <= source.len() && geometry.taps() * channels <= w.len()
    );
    let (runs, isa) = (Runs::new(geometry, is_backward), work.isa);
    let Runs { phases, source_step, tap_step, .. } = runs;
    // The row of the source that a row of the window joins with one of the result.
    let source_row = |row: usize, tap: usize| {
        let [stride, reach] = [conv.stride[0], tap * conv.dilation[0]];
        let found = match is_backward {
            true => (row + conv.padding[0])
                .checked_sub(reach)
                .filter(|at| at % stride == 0)
                .map(|at| at / stride),
            false => (row * stride + reach).checked_sub(conv.padding[0]),
        };
        found.filter(|&row| row < height)
    };
    // An item is a span of each phase.
    let (each, item_len) = (columns.div_ceil(SPAN * phases), columns.min(SPAN * phases));
    work.pool.split(batch * rows * each, item_len * channels * (geometry.taps() / 8 + 1)).ranges(
        |items| {
            let mut joined: SmallVec<[[*const T; 2]; 8]> = SmallVec::new();
            for line in items.start / each..items.end.div_ceil(each) {
                let (top, row) = (line / rows * height, line % rows);
                joined.clear();
                joined.extend((0..window[0]).filter_map(|tap| {
                    let source = source
                        .as_ptr()
                        .wrapping_add((top + source_row(row, tap)?) * width * channels);
                    Some([source, w[tap * window[1] * channels..].as_ptr()])
                }));
                let spans =
                    items.start.saturating_sub(line * each)..each.min(items.end - line * each);
                let mut later = &runs.all[..];
                for phase in 0..phases.min(columns) {
                    let runs;
                    (runs, later) = later.split_at(later.partition_point(|run| run.phase == phase));
                    let pixels = (columns - phase).div_ceil(phases).min(spans.end * SPAN);
                    let target = Target {
                        step: channels.wrapping_mul(phases),
                        ..target.at(line * columns + phase, 0)
                    };
                    let (rows, start) = (&joined[..], spans.start * SPAN);
                    simd!(isa, T, |l| {
                        let finish = Finish::new(&target);
                        for first in (start..pixels).step_by(SPAN) {
                            let count = SPAN.min(pixels - first);
                            let terms = Terms { rows, runs, source_step, tap_step, first, count };
                            // Only the lowest row of a window is new to the cache.
                            let lowest = if is_backward { rows.first() } else { rows.last() };
                            let fresh = lowest.map_or(std::ptr::null(), |[source, _]| *source);
                            let fresh =
                                fresh.wrapping_add((first + SPAN).wrapping_mul(source_step));
                            l.each(
                                channels,
                                #[inline(always)]
                                |at| {
                                    // SAFETY: the source and the weights are whole.
                                    let sums = unsafe { terms.sums(l, at) };
                                    for p in 0..SPAN {
                                        if p < count {
                                            prefetch(
                                                fresh
                                                    .wrapping_add(p.wrapping_mul(source_step))
                                                    .wrapping_add(at.start),
                                            );
                                            // SAFETY: the caller's promise, and only this item has this pixel.
                                            unsafe {
                                                finish.store(
                                                    l,
                                                    first + p,
                                                    at.start,
                                                    at.count,
                                                    sums[p],
                                                )
                                            };
                                        }
                                    }
                                },
                            );
                        }
                    });
                }
                let [left, right] =
                    [spans.start, spans.end].map(|span| columns.min(span * SPAN * phases));
                // SAFETY: as above.
                unsafe {
                    target.at(line * columns + left, 0).activate(isa, right - left, channels)
                };
            }
        },
    );
}

pub fn forward<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    filter: Filter<'a, T>,
) -> Job<'a, T> {
    let (geometry, images) = repeated(geometry, images);
    let slabs = Slabs::new(work, geometry, Rc::new(images), Cut::FORWARD);
    Job::new([slabs.buffer_len(), filter.w.ordered_len()], move |[staged, w]| {
        let w = filter.w.ordered(work, w);
        slabs.each(staged, |mut part| {
            let target = filter.target(&mut part);
            // SAFETY: the result is borrowed mutably.
            unsafe { gather(work, &part.geometry, false, [part.source, w], &target) };
        });
    })
}

pub fn image_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    Filter { w, factor, .. }: Filter<'a, T>,
) -> Job<'a, T> {
    let times = geometry.per_group().1;
    let cut = Cut { is_backward: true, pads: false, copies: times > 1 };
    let slabs = Slabs::new(work, geometry, Rc::new(images), cut);
    let first = slabs.first();
    let repeats =
        if times > 1 { first.batch * first.input[0] * first.input[1] * first.outputs } else { 0 };
    Job::new([slabs.buffer_len(), w.ordered_len(), repeats], move |[staged, weights, repeats]| {
        let w = w.ordered(work, weights);
        slabs.each(staged, |Part { geometry, source, result, .. }| {
            let len = result.len();
            let target = match times {
                1 => Target::new(result.as_mut_ptr(), geometry.outputs, factor),
                _ => Target::new(repeats[..len * times].as_mut_ptr(), geometry.outputs, T::ZERO),
            };
            // SAFETY: either is borrowed mutably.
            unsafe { gather(work, &one_to_one(geometry), true, [source, w], &target) };
            if times > 1 {
                work.pool.split(len, 4 * times).run([result], |range, [result]| {
                    for (dx, parts) in
                        result.iter_mut().zip(repeats[range.start * times..].chunks_exact(times))
                    {
                        dx.accumulate(factor, parts.iter().fold(T::ZERO, |sum, &part| sum + part));
                    }
                });
            }
        });
    })
}
