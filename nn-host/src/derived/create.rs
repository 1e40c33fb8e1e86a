//! Tensors with no set contents, and one-hot rows.

use super::named;
use crate::graph::note_new;
use crate::layouts::packed;
use crate::{Backend, DType, Ints, Result, ScatterReduction, Tensor, ints};
use nn_plugin_api::Layout;

impl Backend {
    /// A caller's new tensor with arbitrary contents. `layout` has no gaps.
    pub(crate) fn allocate(&self, dtype: DType, layout: &Layout) -> Result<Tensor> {
        let tensor = self.queue()?.allocate(dtype, layout)?;
        note_new(&tensor);
        Ok(tensor)
    }

    /// A tensor to write into, whose elements are whatever its memory last held.
    pub fn empty(&self, shape: impl Ints, dtype: DType) -> Result<Tensor> {
        named("empty", || {
            if dtype == DType::Bool {
                // Kernels rely on a bool being 0 or 1.
                return self.zeros(shape, dtype);
            }
            let layout = packed(&ints::lengths(&shape.into_dims()?)?)?;
            self.allocate(dtype, &layout)
        })
    }
}

impl Tensor {
    /// For each of these indices, `classes` elements along a new last axis: 1 at the index, and 0
    /// elsewhere.
    ///
    /// # Errors
    /// An index is out of range. On a GPU the next read reports that, as an error of `scatter`.
    pub fn one_hot(&self, classes: usize, dtype: DType) -> Result<Tensor> {
        named("one_hot", || {
            let rows = self.backend().zeros([self.shape(), &[classes]].concat(), dtype)?;
            let indices = self.unsqueeze(-1)?;
            let ones = self.backend().ones((), dtype)?.expand(indices.shape())?;
            rows.scatter(&indices, &ones, -1, ScatterReduction::None)?;
            Ok(rows)
        })
    }
}
