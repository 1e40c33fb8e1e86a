//! Convolution as one matrix product for each group.
//!
//! Channels-last, a window's row is one contiguous run, so the matrix kernel reads the padded image
//! where it lies and no matrix of windows is ever built. The gradient of the weights is the same
//! with pixels and taps exchanged.

use super::slabs::{Cut, Images, Slabs};
use super::{Filter, Geometry, Job, Weights};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::Real;
use crate::threads::Scratch;
use crate::work::Work;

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
    let size = [first.batch * first.output[0] * first.output[1], outputs, first.taps() * inputs];
    let workers = gemm.workers(work, first.conv.groups, size);
    let padded = if slabs.geometry.padded().is_some() { padded } else { 0 };
    ([slabs.buffer_len(), padded, Scratch::<T>::len(workers, gemm.scratch_len())], workers)
}

/// Computes all the groups of `product`. Each further one has the next channels of A, and the next
/// columns of B and C.
///
/// # Safety
/// Every group is as [`Gemm::serial`] needs, and B is a matrix with contiguous rows or else
/// each group's panels in turn.
unsafe fn run_groups<T: Real>(
    work: &Work,
    geometry: &Geometry,
    scratch: &mut Scratch<T>,
    product: &Product<T>,
) {
    let gemm = Gemm::new(work);
    let inputs = geometry.per_group().0;
    let b_step = match product.b {
        Right::Packed { depth, .. } => gemm.packed_len(depth, product.columns),
        _ => product.columns,
    };
    let group = |index: usize| {
        let column = index * product.columns;
        Product {
            c: product.c.at(0, column),
            ..product.offset_by([index * inputs, index * b_step, 0])
        }
    };
    // SAFETY: the caller's promise; the groups have separate columns of C.
    unsafe { gemm.run(work, scratch, geometry.conv.groups, &group) };
}

pub fn correlate<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    filter: Filter<'a, T>,
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, CUT);
    let ([staged, padded, scratch], workers) = buffer_lens(work, &slabs);
    Job::new(
        [staged, padded, scratch, filter.w.buffer_len()],
        move |[staged, padded, scratch, w]| {
            let start = filter.w.elements(work, w).as_ptr();
            let b = match filter.w {
                Weights::Packed(_) => {
                    Right::Packed { start, depth: geometry.taps() * geometry.per_group().0 }
                }
                _ => Right::matrix(start, [geometry.outputs, 1]),
            };
            let mut scratch = Scratch::new(scratch, workers);
            slabs.each(staged, |mut part| {
                let start = pad(work, &part.geometry, part.source, padded).as_ptr();
                let (rows, depth) = part.geometry.axes();
                let (a, c) = (Left { start, rows, depth }, filter.target(&mut part));
                let product = Product { a, b, c, columns: geometry.per_group().1 };
                // SAFETY: every window lies in the padded image, and the result is borrowed mutably.
                unsafe { run_groups(work, &geometry, &mut scratch, &product) };
            });
        },
    )
}

pub fn weight_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    images: Images<'a, T>,
    (dw, factor): (&'a mut [T], T),
) -> Job<'a, T> {
    let slabs = Slabs::new(work, geometry, images, CUT);
    let (lens, workers) = buffer_lens(work, &slabs);
    Job::new(lens, move |[staged, padded, scratch]| {
        let mut scratch = Scratch::new(scratch, workers);
        slabs.each(staged, |part| {
            let start = pad(work, &part.geometry, part.source, padded).as_ptr();
            let (depth, rows) = part.geometry.axes();
            let factor = if part.is_first { factor } else { T::ONE };
            let product = Product {
                a: Left { start, rows, depth },
                b: Right::matrix(part.beside.as_ptr(), [geometry.outputs, 1]),
                c: Target::new(dw.as_mut_ptr(), geometry.outputs, factor),
                columns: geometry.per_group().1,
            };
            // SAFETY: every window lies in the padded image, and dw is borrowed mutably.
            unsafe { run_groups(work, &geometry, &mut scratch, &product) };
        });
    })
}
