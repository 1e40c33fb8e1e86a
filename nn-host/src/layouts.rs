//! The layouts that new tensors get.

use crate::Result;
use crate::error::error;
use nn_plugin_api::Layout;

/// The row-major layout of a shape.
#[inline]
pub(crate) fn packed(shape: &[usize]) -> Result<Layout> {
    Layout::contiguous(shape).ok_or_else(|| too_large(shape))
}

/// Whether a layout has the very strides that [`packed`] gives its shape.
#[inline]
pub(crate) fn has_packed_strides(layout: &Layout) -> bool {
    let mut step = 1;
    layout.axes().rev().all(|(len, stride)| {
        let expected = step;
        step *= len.max(1);
        stride == expected
    })
}

#[cold]
fn too_large(shape: &[usize]) -> crate::Error {
    match shape.len() > crate::MAX_RANK {
        true => error!(Shape, "the shape {shape:?} has more than {} axes", crate::MAX_RANK),
        false => error!(Shape, "the shape {shape:?} has too many elements: its size overflows"),
    }
}

/// A gapless layout of `shape` in the stride order of `like`, which has the same rank.
#[inline]
pub(crate) fn dense_like(shape: &[usize], like: &Layout) -> Result<Layout> {
    match like.is_contiguous() {
        true => packed(shape),
        false => Layout::ordered(shape, &like.stride_order()).ok_or_else(|| too_large(shape)),
    }
}
