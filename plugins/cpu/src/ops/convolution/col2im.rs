//! The gradient of the image for any stride: each pixel of dy times the weights gives a whole
//! window, which is added to its place. A task owns some of the rows of all images.

use super::slabs::{Cut, Images, Part, Slabs};
use super::taps::Taps;
use super::{Filter, Geometry, Job};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::{Isa, Lanes, Real, simd};
use crate::threads::{Scratch, SharedSlice, Split};
use crate::work::Work;
use std::ops::Range;
use std::rc::Rc;

/// The bounds on how many pixels' windows are computed at a time.
const FEWEST_PIXELS: usize = 6;
const MOST_PIXELS: usize = 96;
/// How many outputs' weights are put in order at a time.
const LINES: usize = 16;

/// The rows of all images of dx, divided among tasks. Each reads all the weights, and computes the
/// windows on its borders too, so there are few.
fn tasks<'a>(work: &Work<'a>, geometry: &Geometry) -> Split<'a> {
    let (lines, threads) = (geometry.batch * geometry.input[0], work.pool.threads());
    let products = geometry.pixels() * geometry.taps() * geometry.per_group().0 * geometry.outputs;
    let cost = products / 8 / lines.max(1) + geometry.input[1] * geometry.inputs;
    let most = threads * (geometry.pixels() / (2 * MOST_PIXELS * threads)).max(1);
    work.pool.split_into(lines, work.pool.split(lines, cost).parts.min(most))
}

/// Packs each group's weights as a matrix of outputs by taps and inputs.
///
/// # Safety
/// The weights are valid.
unsafe fn pack<T: Real>(
    work: &Work,
    groups: usize,
    w: Taps<T>,
    scratch: &mut Scratch<T>,
    to: &mut [T],
) {
    let (gemm, isa) = (Gemm::<T>::new(work), work.isa);
    let [taps, inputs, outputs] = w.group(0, groups, false).shape;
    let (len, pieces) = (taps * inputs, outputs.div_ceil(LINES));
    let (each, to) = (gemm.packed_len(outputs, len), SharedSlice::new(to));
    work.pool.split(groups * pieces, 2 * LINES * len).ranges_with_scratch(scratch, |all, lines| {
        for (group, top) in all.map(|piece| (piece / pieces, piece % pieces * LINES)) {
            let count = LINES.min(outputs - top);
            let from = w.group(group, groups, false).block([0..inputs, top..top + count]);
            let lines = &mut lines[..count * len];
            // SAFETY: the caller's promise, and the lines are borrowed mutably.
            unsafe {
                from.copy_to(
                    isa,
                    Taps::new(lines.as_mut_ptr(), from.shape, [inputs, 1, len]),
                    T::ZERO,
                )
            };
            simd!(isa, T, |l| for left in (0..len).step_by(gemm.width) {
                let first = group * each + left * outputs + top * gemm.width;
                // SAFETY: these rows of this panel are this piece's alone.
                let panel = unsafe { to.part(first, count * gemm.width) };
                for (to, line) in panel.chunks_mut(gemm.width).zip(lines.chunks(len)) {
                    l.each(
                        gemm.width.min(len - left),
                        #[inline(always)]
                        |at| l.at(at.start).store(to, at.load(&line[left..])),
                    );
                }
            });
        }
    });
}

pub fn image_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    Filter { w, factor, .. }: Filter<'a, T>,
) -> Job<'a, T> {
    let slabs =
        Slabs::new(work, geometry, Rc::new(images), Cut { is_backward: true, ..Cut::FORWARD });
    let (gemm, isa, (inputs, outputs)) = (Gemm::<T>::new(work), work.isa, geometry.per_group());
    let (taps, groups) = (geometry.taps() * inputs, geometry.conv.groups);
    // The windows stay in the cache, unless the weights do not.
    let room = if outputs * taps * size_of::<T>() > work.cache {
        work.allowance()
    } else {
        work.cache / 4
    };
    let pixels = (room / size_of::<T>() / taps.max(1) / 6 * 6).clamp(FEWEST_PIXELS, MOST_PIXELS);
    let (each, own) = (gemm.packed_len(outputs, taps), pixels.max(LINES.min(outputs)) * taps);
    let affordable = work.pool.threads() * work.allowance() / size_of::<T>() / own.max(1);
    let workers = tasks(work, &slabs.first()).workers().min(affordable).max(1);
    let scratch = Scratch::<T>::len(workers, own);
    Job::new(
        [slabs.buffer_len(), w.buffer_len(), groups * each, scratch],
        move |[staged, weights, packed, scratch]| {
            let mut scratch = Scratch::new(scratch, workers);
            // SAFETY: the taps are valid.
            unsafe { pack(work, groups, w.taps(work, weights), &mut scratch, packed) };
            slabs.each(staged, |Part { geometry, source: dy, result, .. }| {
                let col2im = Col2im { gemm, isa, geometry, dy, packed, pixels };
                let (dx, line) = (SharedSlice::new(result), geometry.input[1] * geometry.inputs);
                tasks(work, &geometry).ranges_with_scratch(&mut scratch, |lines, windows| {
                    // SAFETY: no other task has these rows of dx.
                    let dx = unsafe { dx.part(lines.start * line, lines.len() * line) };
                    col2im.add_to_lines(lines, (dx, factor), windows);
                });
            });
        },
    )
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
    /// Computes some rows of dx, which are counted through the batch.
    fn add_to_lines(&self, lines: Range<usize>, (dx, factor): (&mut [T], T), windows: &mut [T]) {
        let Self { gemm, ref geometry, .. } = *self;
        let ([rows, columns], (inputs, outputs)) = (geometry.output, geometry.per_group());
        let (taps, down) = (geometry.taps() * inputs, geometry.along(0));
        let (height, line) = (geometry.input[0], geometry.input[1] * geometry.inputs);
        let touching = |line: usize| {
            let own = down.touching(line % height..line % height + 1);
            [own.start, own.end].map(|row| (line / height * rows + row) * columns)
        };
        let (first, end) = (touching(lines.start)[0], touching(lines.end - 1)[1]);
        let count = end.saturating_sub(first);
        let step = count.div_ceil(count.div_ceil(self.pixels).max(1)).next_multiple_of(6).max(1);
        // Rows are scaled just before their first window, so that they are in the cache for it.
        let mut scaled = 0;
        let mut scale_to = |dx: &mut [T], end: usize| {
            let end = (end.clamp(lines.start, lines.end) - lines.start) * line;
            let fresh = &mut dx[scaled..end.max(scaled)];
            match factor == T::ZERO {
                true => fresh.fill(T::ZERO),
                false if factor == T::ONE => {}
                false => fresh.iter_mut().for_each(|old| *old *= factor),
            }
            scaled = end.max(scaled);
        };
        for start in (first..end).step_by(step) {
            let pixels = start..end.min(start + step);
            let last = (pixels.end - 1) / columns;
            scale_to(dx, last / rows * height + down.sources(0..last % rows + 1).end);
            for group in 0..geometry.conv.groups {
                let dy = &self.dy[start * geometry.outputs + group * outputs..];
                let weights = &self.packed[group * gemm.packed_len(outputs, taps)..];
                let product = Product {
                    a: Left::matrix(dy.as_ptr(), [pixels.len(), outputs], [geometry.outputs, 1]),
                    b: Right::Packed { start: weights.as_ptr(), depth: outputs },
                    c: Target::new(windows[..pixels.len() * taps].as_mut_ptr(), taps, T::ZERO),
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
                    lines.clone(),
                    dx
                ));
            }
        }
        scale_to(dx, lines.end);
    }
}

/// Adds the parts of one group's windows that fall in a band of rows, counted through the batch.
#[inline(always)]
fn add_windows<L: Lanes>(
    l: L,
    geometry: &Geometry,
    pixels: Range<usize>,
    windows: &[L::T],
    band: Range<usize>,
    dx: &mut [L::T],
) {
    let Geometry {
        input: [height, width],
        output: [rows, columns],
        window,
        conv,
        inputs: pitch,
        ..
    } = *geometry;
    let inputs = geometry.per_group().0;
    let (mut row, mut column) = (pixels.start / columns % rows, pixels.start % columns);
    let mut top = pixels.start / columns / rows * height;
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
            while j < end && y < height && band.contains(&(top + y)) {
                let at = ((top + y - band.start) * width + left + j * conv.dilation[1]
                    - conv.padding[1])
                    * pitch;
                add_run(l, &values[j * inputs..][..joined * inputs], &mut dx[at..]);
                j += joined;
            }
        }
        (row, column) = if column + 1 == columns { (row + 1, 0) } else { (row, column + 1) };
        if row == rows {
            (top, row) = (top + height, 0);
        }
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
