//! Convolution as one matrix product for each group.
//!
//! Channels-last, a window's row is one contiguous run, so the matrix kernel reads the padded image
//! where it lies and no matrix of windows is ever built. The gradient of the weights is the same
//! with pixels and taps exchanged.

use super::slabs::{Cut, Images, Slabs};
use super::taps::Taps;
use super::{Filter, Geometry, Gradient, Job, Method};
use crate::gemm::{Gemm, Left, Product, ROWS, Right, Target};
use crate::simd::Real;
use crate::threads::Scratch;
use crate::work::Work;
use std::rc::Rc;

const CUT: Cut = Cut { pads: true, ..Cut::FORWARD };

/// x with its border of zeros, in `memory` unless it needs none.
fn pad<'a, T: Real>(work: &Work, geometry: &Geometry, x: &'a [T], memory: &'a mut [T]) -> &'a [T] {
    let Some([height, width]) = geometry.padded() else { return x };
    let Geometry { batch, input: [rows, columns], inputs: channels, conv, .. } = *geometry;
    let (lines, line) = (batch * height, width * channels);
    let margin = conv.padding[1].min(width) * channels;
    let inner = (columns * channels).min(line - margin);
    let padded = &mut memory[..lines * line];
    let split = work.pool.split(if line == 0 { 0 } else { lines }, line);
    split.run([&mut *padded], |lines, [padded]| {
        for (index, to) in lines.zip(padded.chunks_mut(line)) {
            let Some(row) = (index % height).checked_sub(conv.padding[0]).filter(|&row| row < rows)
            else {
                to.fill(T::ZERO);
                continue;
            };
            let from = &x[(index / height * rows + row) * columns * channels..];
            to[..margin].fill(T::ZERO);
            to[margin..][..inner].copy_from_slice(&from[..inner]);
            to[margin + inner..].fill(T::ZERO);
        }
    });
    padded
}

/// The memory for the slabs, a padded one, and the matrix kernel, and the threads that have work.
fn buffer_lens<T: Real>(work: &Work, slabs: &Slabs<T>) -> ([usize; 3], usize) {
    let (first, gemm) = (slabs.first(), Gemm::<T>::new(work));
    let covered = [0, 1].map(|axis| first.along(axis).covered(first.output[axis]));
    let padded = covered.into_iter().fold(first.batch * first.inputs, usize::saturating_mul);
    let (inputs, outputs) = first.per_group();
    let size = [first.pixels(), outputs, first.taps() * inputs];
    let workers = gemm.workers(work, first.conv.groups, size);
    let padded = if slabs.geometry.padded().is_some() { padded } else { 0 };
    ([slabs.buffer_len(), padded, Scratch::<T>::len(workers, gemm.scratch_len())], workers)
}

/// Computes all the groups of `product`. Each further one has the next channels of A, the next
/// columns of C, and a B that starts `b_step` elements further on.
///
/// # Safety
/// Every group is as [`Gemm::serial`] needs.
unsafe fn run_groups<T: Real>(
    work: &Work,
    geometry: &Geometry,
    scratch: &mut Scratch<T>,
    (product, b_step): (&Product<T>, usize),
) {
    /// The rows that go through all groups before the next ones do.
    const BAND: usize = 16 * ROWS;
    let (gemm, groups, inputs) = (Gemm::new(work), geometry.conv.groups, geometry.per_group().0);
    let group = |index: usize| {
        let c = product.c.at(0, index * product.columns);
        Product { c, ..product.offset_by([index * inputs, index * b_step, 0]) }
    };
    let (rows, depth) = (product.a.rows.len(), product.a.depth.len());
    let strips = rows.div_ceil(ROWS);
    if groups == 1 || !matches!(product.b, Right::Narrow { .. }) || strips < 8 * scratch.workers {
        // SAFETY: the caller's promise; the groups have separate columns of C.
        return unsafe { gemm.run(work, scratch, groups, &group) };
    }
    // Narrow groups share their cache lines, so one pass over the image serves them all.
    work.pool.split(strips, groups * depth * ROWS).ranges_with_scratch(
        scratch,
        |strips, scratch| {
            let end = rows.min(strips.end * ROWS);
            for top in (strips.start * ROWS..end).step_by(BAND) {
                for index in 0..groups {
                    let part = [top..end.min(top + BAND), 0..product.columns, 0..depth];
                    // SAFETY: the caller's promise, and these rows are this task's alone.
                    unsafe { gemm.part(&group(index), part, scratch) };
                }
            }
        },
    );
}

pub fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Rc<Images<'a, T>>,
    filter @ Filter { w, .. }: Filter<'a, T>,
) -> Job<'a, T> {
    let (slabs, gemm) = (Slabs::new(work, geometry, images, CUT), Gemm::new(work));
    let ([staged, padded, scratch], workers) = buffer_lens(work, &slabs);
    let each = w.panels_len(&gemm);
    let ready =
        w.packed(work, Method::Direct).map(|panels| w.panels(&gemm, panels)).or(w.as_matrix());
    let [weights, panels] =
        if ready.is_some() { [0; 2] } else { [w.buffer_len(), w.groups * each] };
    Job::new(
        [staged, padded, scratch, weights, panels],
        move |[staged, padded, scratch, weights, panels]| {
            let b = ready.unwrap_or_else(|| {
                w.pack_panels(work, weights, panels);
                w.panels(&gemm, panels)
            });
            let mut scratch = Scratch::new(scratch, workers);
            slabs.each(staged, |mut part| {
                let start = pad(work, &part.geometry, part.source, padded).as_ptr();
                let (rows, depth) = part.geometry.axes();
                let (a, c) = (Left { start, rows, depth }, filter.target(&mut part));
                let columns = geometry.per_group().1;
                let product =
                    Product { a, b: w.as_matrix().unwrap_or(b), c, columns }.preferring(Some(b));
                // SAFETY: every window lies in the padded image, and the result is borrowed mutably.
                unsafe { run_groups(work, &geometry, &mut scratch, (&product, each)) };
            });
        },
    )
}

pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Rc<Images<'a, T>>,
    (dw, factor): Gradient<T>,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, CUT);
    let ([staged, padded, scratch], workers) = buffer_lens(work, &slabs);
    let copy = if dw.is_ordered() { 0 } else { dw.len() };
    Job::new([staged, padded, scratch, copy], move |[staged, padded, scratch, copy]| {
        let (sums, first_factor) = match dw.is_ordered() {
            true => (dw, factor),
            false => (Taps::ordered(copy.as_mut_ptr(), dw.shape), T::ZERO),
        };
        let mut scratch = Scratch::new(scratch, workers);
        slabs.each(staged, |part| {
            let start = pad(work, &part.geometry, part.source, padded).as_ptr();
            let (depth, rows) = part.geometry.axes();
            let factor = if part.is_first { first_factor } else { T::ONE };
            let product = Product {
                a: Left { start, rows, depth },
                b: Right::matrix(part.beside.as_ptr(), [geometry.outputs, 1]),
                c: Target::new(sums.start, geometry.outputs, factor),
                columns: geometry.per_group().1,
            };
            // SAFETY: every window lies in the padded image, and the sums are this job's.
            unsafe { run_groups(work, &geometry, &mut scratch, (&product, product.columns)) };
        });
        if !dw.is_ordered() {
            // SAFETY: both are this job's.
            unsafe { sums.share_copy(work, dw, factor) };
        }
    })
}
