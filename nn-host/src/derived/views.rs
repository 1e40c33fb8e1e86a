//! A tensor in pieces, and a slice of several axes.

use super::{axis_and_length, named};
use crate::error::{ensure, error};
use crate::{Int, Result, Tensor};
use std::ops::RangeBounds;

/// Makes `count` views. A broadcast axis can be longer than any list that memory could hold.
fn listed(count: usize, mut view: impl FnMut(usize) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let mut views = Vec::new();
    views.try_reserve_exact(count).map_err(|_| error!(Shape, "{count} pieces are too many"))?;
    for at in 0..count {
        views.push(view(at)?);
    }
    Ok(views)
}

/// Pieces. They are views, and share this tensor's storage.
impl Tensor {
    fn pieces(&self, axis: usize, size: usize, count: usize) -> Result<Vec<Tensor>> {
        listed(count, |at| self.slice(axis, at * size..(at + 1) * size))
    }

    /// Pieces of `size` along an axis. The last may be shorter.
    ///
    /// ```
    /// let x = nn_host::open("cpu")?.tensor(&[1, 2, 3, 4, 5])?;
    /// let pieces = x.split(2, 0)?;
    /// assert_eq!((pieces.len(), pieces[2].to_vec::<i32>()?), (3, vec![5]));
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn split(&self, size: usize, axis: impl Int) -> Result<Vec<Tensor>> {
        named("split", || {
            let (axis, len) = axis_and_length(self, axis)?;
            ensure!(
                size > 0 || len == 0,
                Invalid,
                "pieces of size 0 cannot cover a length of {len}"
            );
            self.pieces(axis, size, len.div_ceil(size.max(1)).max(1))
        })
    }

    /// Pieces of these sizes, which add up to the axis's length.
    pub fn split_with_sizes(&self, sizes: &[usize], axis: impl Int) -> Result<Vec<Tensor>> {
        named("split_with_sizes", || {
            let (axis, len) = axis_and_length(self, axis)?;
            ensure!(
                sizes.iter().try_fold(len, |rest, &size| rest.checked_sub(size)) == Some(0),
                Shape,
                "the sizes {sizes:?} do not add up to {len}, the length of axis {axis} of {:?}",
                self.shape()
            );
            let mut end = 0;
            listed(sizes.len(), |at| {
                end += sizes[at];
                self.slice(axis, end - sizes[at]..end)
            })
        })
    }

    /// [`split`](Self::split) with the least size that gives at most `count` pieces. There can be
    /// fewer: 6 elements in 4 chunks are 3 pieces of 2.
    pub fn chunk(&self, count: usize, axis: impl Int) -> Result<Vec<Tensor>> {
        named("chunk", || {
            let (axis, len) = axis_and_length(self, axis)?;
            ensure!(count > 0, Invalid, "count must be at least 1, not 0");
            let size = len.div_ceil(count);
            self.pieces(axis, size, if len == 0 { count } else { len.div_ceil(size) })
        })
    }

    /// Each position along an axis, without that axis. It undoes [`stack`](Self::stack).
    pub fn unbind(&self, axis: impl Int) -> Result<Vec<Tensor>> {
        named("unbind", || {
            let (axis, len) = axis_and_length(self, axis)?;
            listed(len, |at| self.select(axis, at))
        })
    }

    /// A [`slice`](Self::slice) of several axes: `image.slices([(2, 0..64), (3, 16..80)])`.
    pub fn slices<A: Int, I: Int, R: RangeBounds<I>>(
        &self,
        ranges: impl IntoIterator<Item = (A, R)>,
    ) -> Result<Tensor> {
        named("slices", || {
            let mut seen = [false; crate::MAX_RANK];
            ranges.into_iter().try_fold(self.clone(), |part, (axis, range)| {
                let (axis, _) = axis_and_length(self, axis)?;
                ensure!(!seen[axis], Shape, "axis {axis} of {:?} has two ranges", self.shape());
                seen[axis] = true;
                part.slice(axis, range)
            })
        })
    }
}
