//! The gradient of the image for any stride: each pixel of dy times the weights gives a whole
//! window, which is added to its place. A task owns a band of an image's rows.

use super::slabs::{Cut, Images, Part, Slabs};
use super::{Geometry, Job};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::{Isa, Lanes, Real, simd};
use crate::threads::{Scratch, SharedSlice, Split, share};
use crate::work::Work;
use std::ops::Range;

/// The bounds on how many pixels' windows are computed at a time.
const FEWEST_PIXELS: usize = 6;
const MOST_PIXELS: usize = 48;

/// The tasks of a slab, and into how many bands they cut each image.
fn tasks<'a>(work: &Work<'a>, geometry: &Geometry) -> (Split<'a>, usize) {
    let Geometry { batch, input: [height, width], output: [rows, columns], .. } = *geometry;
    let bands = (2 * work.pool.threads()).div_ceil(batch).min(height);
    let products = rows * columns / bands * geometry.taps() * geometry.per_group().0;
    (
        work.pool.split(batch * bands, products * geometry.outputs / 8 + width * geometry.inputs),
        bands,
    )
}

pub fn image_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    w: &'a [T],
    factor: T,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, Cut { is_backward: true, ..Cut::FORWARD });
    let (gemm, isa, (inputs, outputs)) = (Gemm::<T>::new(work), work.isa, geometry.per_group());
    let (taps, groups) = (geometry.taps() * inputs, geometry.conv.groups);
    let pixels = (work.allowance() / size_of::<T>() / taps).clamp(FEWEST_PIXELS, MOST_PIXELS);
    let (each, workers) = (gemm.packed_len(outputs, taps), tasks(work, &slabs.first()).0.workers());
    let lens = [slabs.buffer_len(), groups * each, Scratch::<T>::len(workers, pixels * taps)];
    Job::new(lens, move |[staged, packed, scratch]| {
        for group in (0..groups).filter(|_| outputs > 0) {
            let transposed = Right::matrix(w[group * outputs..].as_ptr(), [1, geometry.outputs]);
            // SAFETY: these are the group's columns of w.
            unsafe { gemm.pack(transposed, [outputs, taps], &mut packed[group * each..]) };
        }
        let mut scratch = Scratch::new(scratch, workers);
        slabs.each(staged, |Part { geometry, source: dy, result, .. }| {
            let col2im = Col2im { gemm, isa, geometry, dy, packed, pixels };
            let ((split, bands), dx) = (tasks(work, &geometry), SharedSlice::new(result));
            let [height, line] = [geometry.input[0], geometry.input[1] * geometry.inputs];
            split.ranges_with_scratch(&mut scratch, |tasks, windows| {
                for task in tasks {
                    let (image, band) = (task / bands, share(height, bands, task % bands));
                    let start = (image * height + band.start) * line;
                    // SAFETY: no other task has these rows of dx.
                    let dx = unsafe { dx.part(start, band.len() * line) };
                    dx.iter_mut().for_each(|old| old.accumulate(factor, T::ZERO));
                    col2im.add_to_band(image, band, dx, windows);
                }
            });
        });
    })
}

/// What the tasks of a slab share.
struct Col2im<'a, T> {
    gemm: Gemm<T>,
    isa: Isa,
    geometry: Geometry,
    dy: &'a [T],
    /// Each group's weights, as outputs by taps.
    packed: &'a [T],
    /// How many pixels' windows are computed at a time.
    pixels: usize,
}

impl<T: Real> Col2im<'_, T> {
    fn add_to_band(&self, image: usize, band: Range<usize>, dx: &mut [T], windows: &mut [T]) {
        let Self { gemm, ref geometry, .. } = *self;
        let ([rows, columns], (inputs, outputs)) = (geometry.output, geometry.per_group());
        let (taps, lines) = (geometry.taps() * inputs, geometry.along(0).touching(band.clone()));
        let (windows, end) = (&mut windows[..self.pixels * taps], lines.end * columns);
        for start in (lines.start * columns..end).step_by(self.pixels) {
            let pixels = start..end.min(start + self.pixels);
            for group in 0..geometry.conv.groups {
                let dy = &self.dy
                    [(image * rows * columns + start) * geometry.outputs + group * outputs..];
                let weights = &self.packed[group * gemm.packed_len(outputs, taps)..];
                let product = Product {
                    a: Left::matrix(dy.as_ptr(), [pixels.len(), outputs], [geometry.outputs, 1]),
                    b: Right::Packed { start: weights.as_ptr(), depth: outputs },
                    c: Target::new(windows.as_mut_ptr(), taps, T::ZERO),
                    columns: taps,
                };
                // SAFETY: these are pixels of dy, and `windows` has room for theirs.
                unsafe { gemm.serial(&product, &mut []) };
                let dx = &mut dx[group * inputs..];
                simd!(self.isa, T, |l| add_windows(
                    l,
                    geometry,
                    pixels.clone(),
                    windows,
                    band.clone(),
                    dx
                ));
            }
        }
    }
}

/// Adds the parts of one group's windows that fall in a band.
#[inline(always)]
fn add_windows<L: Lanes>(
    l: L,
    geometry: &Geometry,
    pixels: Range<usize>,
    windows: &[L::T],
    band: Range<usize>,
    dx: &mut [L::T],
) {
    let Geometry { input: [_, width], output: [_, columns], window, conv, inputs: pitch, .. } =
        *geometry;
    let inputs = geometry.per_group().0;
    let (mut row, mut column) = (pixels.start / columns, pixels.start % columns);
    for values in windows.chunks(window[0] * window[1] * inputs).take(pixels.len()) {
        // The taps of a window's row that lie in the image, and how many of them form one run.
        let left = column * conv.stride[1];
        let (mut first, mut end) = (0, window[1]);
        if left < conv.padding[1] || left + (end - 1) * conv.dilation[1] >= width + conv.padding[1]
        {
            first = conv.padding[1].saturating_sub(left).div_ceil(conv.dilation[1]);
            end =
                end.min((width + conv.padding[1]).saturating_sub(left).div_ceil(conv.dilation[1]));
        }
        let joined =
            if inputs == pitch && conv.dilation[1] == 1 { end.saturating_sub(first) } else { 1 };
        for (i, values) in values.chunks(window[1] * inputs).enumerate() {
            let y = (row * conv.stride[0] + i * conv.dilation[0]).wrapping_sub(conv.padding[0]);
            let mut j = first;
            while j < end && band.contains(&y) {
                let at = ((y - band.start) * width + left + j * conv.dilation[1] - conv.padding[1])
                    * pitch;
                add_run(l, &values[j * inputs..][..joined * inputs], &mut dx[at..]);
                j += joined;
            }
        }
        (row, column) = if column + 1 == columns { (row + 1, 0) } else { (row, column + 1) };
    }
}

#[inline(always)]
fn add_run<L: Lanes>(l: L, from: &[L::T], to: &mut [L::T]) {
    if from.len() < L::LANES {
        return to.iter_mut().zip(from).for_each(|(to, &from)| *to += from);
    }
    // The last vector overlaps the one before, so it is summed before that one is stored.
    let last = l.at(from.len() - L::LANES);
    let sum = last.load(to) + last.load(from);
    for at in (0..last.start).step_by(L::LANES) {
        let at = l.at(at);
        at.store(to, at.load(to) + at.load(from));
    }
    last.store(to, sum);
}
