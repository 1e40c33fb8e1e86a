//! The gradient of the weights. Each part sums some spans into a dw of its own.
//!
//! A run's sums stay in registers for a stretch of spans. Those of some stretches are added up
//! apart from the total, so that no sum is long.

use super::repeated;
use super::runs::{Run, Runs, SPAN, by_len, unrolled};
use crate::ops::convolution::slabs::{Cut, Images, Part, Slabs};
use crate::ops::convolution::taps::Taps;
use crate::ops::convolution::{Geometry, Gradient, Job};
use crate::simd::{At, Lanes, Real, SimdFloat, prefetch, simd};
use crate::threads::share;
use crate::work::Work;
use std::ops::Range;
use std::rc::Rc;

/// The spans of a stretch, and of the stretches that are added up together. One vector of each pixel
/// of a stretch must stay in the first-level cache, even where the pixels share few of its sets.
const STRETCH: usize = 4;
const SPANS_APART: usize = 256 * STRETCH;

/// Some neighbouring pixels of dy.
#[derive(Clone, Copy, Default)]
struct Span {
    /// The offset of the first in dy, and that of its image in x.
    dy: usize,
    image: usize,
    /// The row of x under the top of their windows, which wraps below 0.
    top: usize,
    first: usize,
    count: usize,
}

pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    (dw, factor): Gradient<T>,
) -> Job<'a, T> {
    let (geometry, images) = repeated(geometry, images);
    let slabs = Slabs::new(work, geometry, Rc::new(images), Cut::FORWARD);
    let (first, len, isa) = (slabs.first(), dw.len(), work.isa);
    let spans = |geometry: &Geometry| {
        geometry.batch * geometry.output[0] * geometry.output[1].div_ceil(SPAN)
    };
    let threads = work.pool.threads();
    let affordable = threads * work.allowance() / (2 * len * size_of::<T>());
    let worthwhile = threads * (spans(&first) / (32 * STRETCH * threads)).max(1);
    let parts = work.pool.split(spans(&first), len).parts.min(affordable).min(worthwhile).max(1);
    let each = len.next_multiple_of(32);
    Job::new([slabs.buffer_len(), parts * each, parts * each], move |[staged, sums, totals]| {
        let (sums, totals) = (&mut sums[..parts * each], &mut totals[..parts * each]);
        let add = |to: &mut [T], from: &[T]| {
            simd!(isa, T, |l| to.iter_mut().zip(from).for_each(|(to, &from)| *to += from))
        };
        slabs.each(staged, |Part { geometry, source: x, beside: dy, is_first, .. }| {
            let runs = Runs::new(&geometry, false);
            work.pool.split_into(parts, parts).run(
                [&mut *sums, &mut *totals],
                |part, [sums, totals]| {
                    let own = share(spans(&geometry), parts, part.start);
                    if is_first {
                        totals.fill(T::ZERO);
                    }
                    for first in own.clone().step_by(SPANS_APART) {
                        sums.fill(T::ZERO);
                        let end = own.end.min(first + SPANS_APART);
                        simd!(isa, T, |l| for first in (first..end).step_by(STRETCH) {
                            add_stretch(
                                l,
                                (&geometry, &runs),
                                first..end.min(first + STRETCH),
                                [x, dy],
                                sums,
                            );
                        });
                        add(totals, sums);
                    }
                },
            );
        });
        let (total, others) = totals.split_at_mut(each);
        others.chunks(each).for_each(|other| add(total, other));
        // SAFETY: dw is this job's.
        unsafe { Taps::ordered(total.as_ptr(), dw.shape).copy_to(isa, dw, factor) };
    })
}

/// Adds what some spans, counted through the batch, give to dw.
#[inline(always)]
fn add_stretch<L: Lanes>(
    l: L,
    (geometry, runs): (&Geometry, &Runs),
    stretch: Range<usize>,
    [x, dy]: [&[L::T]; 2],
    dw: &mut [L::T],
) {
    let Geometry {
        batch,
        input: [height, width],
        output: [rows, columns],
        inputs: channels,
        window,
        conv,
        ..
    } = *geometry;
    let (each, line) = (columns.div_ceil(SPAN), width * channels);
    assert!(batch * height * line <= x.len() && geometry.pixels() * channels <= dy.len());
    assert!(stretch.end <= batch * rows * each);
    let mut spans = [Span::default(); STRETCH];
    let spans = &mut spans[..stretch.len()];
    for (span, index) in spans.iter_mut().zip(stretch) {
        let (row, first) = (index / each, index % each * SPAN);
        *span = Span {
            dy: (row * columns + first) * channels,
            image: row / rows * height * line,
            top: (row % rows * conv.stride[0]).wrapping_sub(conv.padding[0]),
            first,
            count: SPAN.min(columns - first),
        };
    }
    l.each(
        channels,
        #[inline(always)]
        |at| {
            for (tap, dw) in dw.chunks_mut(window[1] * channels).take(window[0]).enumerate() {
                for run in &runs.all {
                    let terms = Terms {
                        x: x.as_ptr(),
                        dy: dy.as_ptr(),
                        spans,
                        run,
                        runs,
                        reach: tap * conv.dilation[0],
                        height,
                        line,
                        channels,
                    };
                    // SAFETY: both images are whole, and the spans lie in dy.
                    by_len!(run, K => unsafe { terms.add::<L, K>(l, at, dw) });
                }
            }
        },
    );
}

/// What the taps of one run in one row of the window are summed from.
struct Terms<'a, T> {
    x: *const T,
    dy: *const T,
    spans: &'a [Span],
    run: &'a Run,
    runs: &'a Runs,
    /// How many rows of x that row is below the top of its window.
    reach: usize,
    /// The rows of x, and the elements of a row and of a pixel.
    height: usize,
    line: usize,
    channels: usize,
}

impl<T: Real> Terms<'_, T> {
    /// Adds one vector of channels to the `K` taps in that row of dw.
    ///
    /// # Safety
    /// Both images are whole and have those channels, and the spans lie in dy.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
    unsafe fn add<L: Lanes<T = T>, const K: usize>(&self, l: L, at: At<L>, dw: &mut [T]) {
        let Self { run, runs: &Runs { source_step, tap_step, .. }, channels, .. } = *self;
        let zero = l.constant(0.0);
        // Even and odd pixels have their own, which hides the latency.
        let mut sums = [[zero; K]; 2];
        for span in self.spans {
            let row = span.top.wrapping_add(self.reach);
            if row >= self.height {
                continue;
            }
            let mask = run.mask(span.first, span.count);
            let offset = run.source.wrapping_add(span.first.wrapping_mul(source_step));
            let mut source =
                self.x.wrapping_add(span.image + row * self.line + at.start).wrapping_add(offset);
            let mut slope = self.dy.wrapping_add(span.dy + at.start);
            // The next stretch arrives while this one is summed: its dy under the window's top row,
            // and its x under the others.
            let ahead = if self.reach == 0 { slope } else { source };
            let ahead = ahead.wrapping_add(STRETCH * SPAN * channels);
            // The sources of the current pixel, with zeros in the padding.
            let mut window = [zero; K];
            unrolled(
                SPAN + K - 1,
                #[inline(always)]
                |q| {
                    let pixel = q.wrapping_sub(K - 1);
                    if q < K - 1 || pixel < span.count {
                        window[q % K] = if mask >> q & 1 == 1 {
                            // SAFETY: the caller's promise, and this pixel lies in the image.
                            unsafe { l.read_few(source, at.count) }
                        } else {
                            zero
                        };
                        source = source.wrapping_add(source_step);
                        if q >= K - 1 {
                            // SAFETY: the caller's promise.
                            let value = unsafe { l.read_few(slope, at.count) };
                            prefetch(ahead.wrapping_add(pixel * channels));
                            slope = slope.wrapping_add(channels);
                            for t in 0..K {
                                sums[q % 2][t] =
                                    value.mul_add(window[(pixel + t) % K], sums[q % 2][t]);
                            }
                        }
                    }
                },
            );
        }
        for t in 0..K {
            let dw = &mut dw[run.tap + t * tap_step..];
            at.store(dw, at.load(dw) + (sums[0][t] + sums[1][t]));
        }
    }
}
