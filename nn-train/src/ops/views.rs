//! The same elements through another layout. Their gradients are views too, apart from a slice's.

use super::from_front;
use crate::Var;
use crate::saved::dims;
use nn_host::{Int, Ints, Result, Tensor};
use std::cmp::Reverse;
use std::ops::{Bound, RangeBounds};

/// A gradient under another shape, still writable if it was.
pub(super) fn reshaped(gradient: &Tensor, shape: &[usize]) -> Result<Tensor> {
    gradient.view(shape).or_else(|_| gradient.reshape(shape))
}

/// A range, to keep for a gradient.
pub(super) fn bounds<I: Int>(range: impl RangeBounds<I>) -> (Bound<i64>, Bound<i64>) {
    (range.start_bound().map(|at| at.as_i64()), range.end_bound().map(|at| at.as_i64()))
}

/// Views.
impl Var {
    fn with_shape(&self, y: Tensor) -> Result<Var> {
        let shape = dims(&self.value);
        self.chain("reshape", y, (), move |(), dy| reshaped(&dy, &shape))
    }

    /// The same elements, in row-major order, under another shape. One length may be -1. It fails
    /// where the strides cannot express that.
    pub fn view(&self, shape: impl Ints) -> Result<Var> {
        self.with_shape(self.value.view(shape)?)
    }

    /// Like [`view`](Self::view), but it copies where it must.
    pub fn reshape(&self, shape: impl Ints) -> Result<Var> {
        let y = self.value.reshape(shape)?;
        if y.shares_storage(&self.value) {
            return self.with_shape(y);
        }
        // The gradient goes back to this value's order, so that the kernel before it sees one order.
        let (shape, mut order) = (dims(&self.value), Vec::from_iter(0..self.value.rank()));
        order.sort_by_key(|&axis| Reverse(self.value.strides()[axis]));
        self.chain("reshape", y, (), move |(), dy| reshaped(&dy, &shape)?.copy_in_order(order))
    }

    /// The view with a new axis of length 1 at this position of the result.
    pub fn unsqueeze(&self, axis: impl Int) -> Result<Var> {
        self.with_shape(self.value.unsqueeze(axis)?)
    }

    /// The view without an axis of length 1.
    pub fn squeeze(&self, axis: impl Int) -> Result<Var> {
        self.with_shape(self.value.squeeze(axis)?)
    }

    /// The view whose axis `i` is this one's `axes[i]`.
    pub fn permute(&self, axes: impl Ints) -> Result<Var> {
        let axes = axes.into_dims()?;
        let (y, mut inverse) = (self.value.permute(&axes[..])?, axes);
        for (place, &axis) in axes.iter().enumerate() {
            inverse[from_front(axis, axes.len())] = place as i64;
        }
        self.chain("permute", y, (), move |(), dy| dy.permute(&inverse[..]))
    }

    /// The view with two axes exchanged.
    pub fn swap_axes(&self, a: impl Int, b: impl Int) -> Result<Var> {
        let (a, b) = (a.as_i64(), b.as_i64());
        self.chain("permute", self.value.swap_axes(a, b)?, (), move |(), dy| dy.swap_axes(a, b))
    }

    /// The view with the last two axes exchanged.
    pub fn transpose(&self) -> Result<Var> {
        self.chain("permute", self.value.transpose()?, (), |(), dy| dy.transpose())
    }

    /// The view that repeats along new leading axes and along those of length 1.
    pub fn expand(&self, shape: impl Ints) -> Result<Var> {
        self.chain("expand", self.value.expand(shape)?, (), |(), dy| Ok(dy))
    }

    /// A range along one axis. Negative positions count from the end.
    pub fn slice<I: Int>(&self, axis: impl Int, range: impl RangeBounds<I>) -> Result<Var> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th position of a range along one axis.
    pub fn slice_step<I: Int>(
        &self,
        axis: impl Int,
        range: impl RangeBounds<I>,
        step: usize,
    ) -> Result<Var> {
        let (axis, range) = (axis.as_i64(), bounds(range));
        self.part(move |whole| whole.slice_step::<i64>(axis, range, step))
    }

    /// One position along an axis, without that axis.
    pub fn select(&self, axis: impl Int, index: impl Int) -> Result<Var> {
        let (axis, index) = (axis.as_i64(), index.as_i64());
        self.part(move |whole| whole.select(axis, index))
    }

    pub(super) fn part(
        &self,
        take: impl Fn(&Tensor) -> Result<Tensor> + Send + 'static,
    ) -> Result<Var> {
        let y = take(&self.value)?;
        if y.len() == self.value.len() {
            return self.with_shape(y);
        }
        Var::record("slice", y, &[Some(self)], (), move |(), flow| {
            let dy = flow.dy()?;
            flow.add_to_parts(dy, |dx, dy| take(dx)?.add_(dy))
        })
    }
}
