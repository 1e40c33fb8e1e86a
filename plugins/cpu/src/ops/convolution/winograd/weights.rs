//! Transforming weights to their points. They become [`Planes`] with a row for each input.

use super::tiles::Planes;
use super::transforms::{both_ways, transform};
use super::{Tiling, breadth, by_side};
use crate::gemm::Gemm;
use crate::ops::convolution::taps::{Taps, each_block};
use crate::simd::{Isa, Real, simd};
use crate::work::Work;

/// The planes of this many inputs, for a convolution with this many outputs.
pub fn planes<T: Real>(gemm: &Gemm<T>, tiling: Tiling, [inputs, outputs]: [usize; 2]) -> Planes<T> {
    Planes::new(tiling, inputs, [breadth(gemm, outputs), gemm.width])
}

/// How many elements [`transform_weights`] needs.
pub fn weights_len<T: Real>(gemm: &Gemm<T>, tiling: Tiling, shape: [usize; 2]) -> usize {
    planes(gemm, tiling, shape).len(shape[1])
}

/// Transforms all the weights, on all threads.
///
/// # Safety
/// They are valid.
pub unsafe fn transform_weights<T: Real>(work: &Work, tiling: Tiling, w: Taps<T>, to: &mut [T]) {
    let (isa, [_, inputs, outputs]) = (work.isa, w.shape);
    let all = &planes(&Gemm::new(work), tiling, [inputs, outputs]).within(to, outputs);
    each_block(work, 1, w.shape, all.block, &|_, block| {
        let to = Planes { start: all.at(block[0].start, block[1].start), ..*all };
        // SAFETY: the caller's promise, and these rows of this block are this task's alone.
        unsafe { transform_block(isa, tiling, w.block(block), to) };
    });
}

/// Transforms the weights of at most one block's outputs.
///
/// # Safety
/// They are valid, and the planes have a row for each input that is the caller's alone.
pub unsafe fn transform_block<T: Real>(isa: Isa, tiling: Tiling, w: Taps<T>, to: Planes<T>) {
    /// So many inputs go through the first-level cache at a time.
    const FEW: usize = 16;
    #[repr(align(64))]
    struct Lines<T>([T; FEW * 9 * 16]);
    let mut lines = Lines([T::ZERO; FEW * 9 * 16]);
    let [_, inputs, outputs] = w.shape;
    for near in (0..inputs).step_by(FEW) {
        for left in (0..outputs).step_by(16) {
            let from = w.block([near..inputs.min(near + FEW), left..outputs.min(left + 16)]);
            let [_, rows, count] = from.shape;
            if count < 16 {
                lines.0.fill(T::ZERO);
            }
            let lines = lines.0.as_mut_ptr();
            // SAFETY: the caller's promise, and the lines have room for these.
            unsafe { from.copy_to(isa, Taps::new(lines, from.shape, [16, 9 * 16, 1]), T::ZERO) };
            by_side!(tiling, T, N => simd!(isa, T, |l| {
                for column in (0..count).step_by(l.at(0).count) {
                    let first = to.at(near, left + column);
                    for row in 0..rows {
                        let place = first.wrapping_add(row * to.panel);
                        both_ways(
                            l,
                            transform!(weights::<N>, 3 => N),
                            #[inline(always)]
                            // SAFETY: it is a vector of the lines.
                            |i, j| unsafe { l.read(lines.add((row * 9 + i * 3 + j) * 16 + column)) },
                            #[inline(always)]
                            // SAFETY: the caller's promise.
                            |i, j, value| unsafe { l.write(place.add((i * N + j) * to.plane), value) },
                        );
                    }
                }
            }));
        }
    }
}
