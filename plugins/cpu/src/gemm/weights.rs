//! A whole B that is packed once, for many calls.
//!
//! The panels are those that a product would make a block at a time, and the sums are taken in the
//! same order, so packing changes no bit of a result. Halves stay halves.

use super::{Gemm, Product, Right, pack, thin};
use crate::simd::Real;
use crate::threads::Pool;
use crate::view::View;
use nn_plugin_api::DType;

/// With more rows, packing B anew takes about 1% of a product, which is not worth a second copy.
const MOST_ROWS: usize = 2048;

impl<T: Real> Gemm<T> {
    /// Whether products of this many rows gain from a packed copy of such a B. It matters whether
    /// each row of A is one run.
    pub fn gains_from_packing(
        &self,
        (rows, are_runs): (usize, bool),
        dtype: DType,
        [depth, columns]: [usize; 2],
        [down, across]: [usize; 2],
    ) -> bool {
        let is_thin = thin::reads(rows, depth, [down, across]) && (are_runs || across == 1);
        let is_read_in_place = self.reads_in_place(dtype, [MOST_ROWS, columns], [down, across]);
        let is_mostly_padding = 2 * columns < self.width;
        (1..=MOST_ROWS).contains(&rows)
            && depth > 0
            && !(is_thin || is_read_in_place || is_mostly_padding)
    }

    /// Fills `to` with the panels of a matrix, in its own dtype. That takes
    /// [`packed_len`](Self::packed_len) elements.
    pub fn pack_weights(&self, pool: &Pool, b: View, to: &mut [u8]) {
        let (&[depth, columns], &[down, across]) = (&b.layout.shape()[..], b.layout.strides())
        else {
            panic!("{:?} is no matrix", b.layout);
        };
        let (isa, width) = (self.isa, self.width);
        let to = &mut to[..self.packed_len(depth, columns) * b.dtype.size()];
        pool.split(columns.div_ceil(width), 2 * depth * width).run([to], |panels, [to]| {
            let left = panels.start * width;
            let part = b.narrow(1, left, columns.min(panels.end * width) - left);
            let shape = [depth, part.layout.shape()[1]];
            // SAFETY: the view is valid, and has this shape and these strides.
            unsafe {
                if b.dtype == T::DTYPE {
                    let to = bytemuck::cast_slice_mut::<u8, T>(to);
                    pack::block(isa, part.start, b.dtype, shape, [down, across], width, to);
                } else {
                    assert!(b.dtype.is_half(), "{} is no weight of {}", b.dtype, T::DTYPE);
                    let to = bytemuck::cast_slice_mut(to);
                    pack::halves(part.start.cast(), shape, [down, across], width, to);
                }
            }
        });
    }

    /// What [`pack_weights`](Self::pack_weights) made of a matrix of this dtype and shape.
    #[inline]
    pub fn packed_weights(
        &self,
        bytes: &[u8],
        dtype: DType,
        [depth, columns]: [usize; 2],
    ) -> Right<T> {
        assert_eq!(bytes.len(), self.packed_len(depth, columns) * dtype.size());
        match dtype == T::DTYPE {
            true => Right::Packed { start: bytemuck::cast_slice(bytes).as_ptr(), depth },
            false => {
                Right::PackedHalves { start: bytemuck::cast_slice(bytes).as_ptr(), dtype, depth }
            }
        }
    }

    /// The part of a packed B from this depth and column on. The column starts a panel.
    pub fn packed_from(&self, b: Right<T>, corner: [usize; 2]) -> Right<T> {
        assert!(corner[1].is_multiple_of(self.width), "a part starts inside a panel");
        b.offset_by(self.place(&b, corner))
    }
}

impl<T> Product<T> {
    /// The same product with a packed copy of its B, unless the thin kernel is the faster.
    #[inline]
    pub fn preferring(self, packed: Option<Right<T>>) -> Self {
        match packed {
            Some(b) if !thin::suits(&self) => Self { b, ..self },
            _ => self,
        }
    }
}
