//! A value in pieces, and a slice of several axes.

use crate::Var;
use crate::ops::from_front;
use crate::ops::views::bounds;
use nn_host::{Int, Result, Tensor};
use std::ops::RangeBounds;

/// Pieces. They are views, and their gradients meet in one tensor.
impl Var {
    /// The slices that match these consecutive pieces of its tensor.
    fn cut_like(&self, pieces: Vec<Tensor>, axis: impl Int) -> Result<Vec<Var>> {
        let (axis, mut end) = (from_front(axis.as_i64(), self.value.rank()), 0);
        let next = |piece: Tensor| {
            let start = end;
            end += piece.shape()[axis];
            self.slice(axis, start..end)
        };
        pieces.into_iter().map(next).collect()
    }

    /// Pieces of `size` along an axis. The last may be shorter.
    pub fn split(&self, size: usize, axis: impl Int) -> Result<Vec<Var>> {
        self.cut_like(self.value.split(size, axis)?, axis)
    }

    /// Pieces of these sizes, which add up to the axis's length.
    pub fn split_with_sizes(&self, sizes: &[usize], axis: impl Int) -> Result<Vec<Var>> {
        self.cut_like(self.value.split_with_sizes(sizes, axis)?, axis)
    }

    /// [`split`](Self::split) with the least size that gives at most `count` pieces.
    pub fn chunk(&self, count: usize, axis: impl Int) -> Result<Vec<Var>> {
        self.cut_like(self.value.chunk(count, axis)?, axis)
    }

    /// Each position along an axis, without that axis.
    pub fn unbind(&self, axis: impl Int) -> Result<Vec<Var>> {
        (0..self.value.unbind(axis)?.len()).map(|at| self.select(axis, at)).collect()
    }

    /// A [`slice`](Self::slice) of several axes: `image.slices([(2, 0..64), (3, 16..80)])`.
    pub fn slices<A: Int, I: Int, R: RangeBounds<I>>(
        &self,
        ranges: impl IntoIterator<Item = (A, R)>,
    ) -> Result<Var> {
        let kept = |(axis, range): (A, R)| (axis.as_i64(), bounds(range));
        let ranges: Vec<_> = ranges.into_iter().map(kept).collect();
        self.part(move |whole| whole.slices::<_, i64, _>(ranges.iter().copied()))
    }
}
