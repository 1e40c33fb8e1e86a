//! Elements and slices along an axis, picked by index.

use crate::Var;
use crate::flow::Flow;
use crate::precision::widen;
use nn_host::{DType, Int, Result, ScatterReduction, Tensor};

/// Indexing along an axis. Indices are i32 or i64, and not negative.
impl Var {
    /// Records that `y` is what `gather` takes from this value at these indices.
    pub(super) fn gathered(
        &self,
        name: &'static str,
        y: Tensor,
        indices: &Tensor,
        axis: i64,
    ) -> Result<Var> {
        Var::record(name, y, &[Some(self)], indices.clone(), move |indices, flow| {
            // Repeated indices make this a sum of gradients.
            let dy = widen(flow.dy()?)?;
            flow.add_to_parts(dy, |dx, dy| dx.scatter(&indices, dy, axis, ScatterReduction::Add))
        })
    }

    /// For each index, the element at that position along the axis and at the index's own position
    /// along the others. `indices` has this rank, and is no longer on those others.
    pub fn gather(&self, indices: &Tensor, axis: impl Int) -> Result<Var> {
        self.gathered("gather", self.value.gather(indices, axis)?, indices, axis.as_i64())
    }

    /// A copy in which each element of `source` has gone to the place that [`gather`](Self::gather)
    /// would read for its index.
    ///
    /// Without a reduction, the last one in row-major order wins, and alone gets a gradient. With
    /// max or min, those that equal the result share it evenly, this value's own element included.
    pub fn scatter(
        &self,
        indices: &Tensor,
        source: &Var,
        axis: impl Int,
        reduce: ScatterReduction,
    ) -> Result<Var> {
        let y = self.value.copy()?;
        y.scatter(indices, &source.value, axis, reduce)?;
        let compares = matches!(reduce, ScatterReduction::Max | ScatterReduction::Min);
        let compared = compares.then(|| [&self.value, &source.value, &y].map(Tensor::clone));
        let (axis, saved) = (axis.as_i64(), (indices.clone(), compared));
        Var::record("scatter", y, &[Some(self), Some(source)], saved, move |saved, flow| {
            let (indices, dy) = (&saved.0, flow.dy()?);
            match saved.1 {
                Some(compared) => to_extremes(flow, widen(dy)?, indices, axis, compared),
                None if reduce == ScatterReduction::None => to_last(flow, dy, indices, axis),
                None => {
                    add_to_source(flow, || dy.gather(indices, axis))?;
                    flow.add(0, || Ok(dy))
                }
            }
        })
    }

    /// The slices at a list of positions along an axis.
    pub fn index_select(&self, indices: &Tensor, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.index_select(indices, axis)?, axis.as_i64());
        Var::record("index_select", y, &[Some(self)], indices.clone(), move |indices, flow| {
            let dy = widen(flow.dy()?)?;
            flow.add_to_parts(dy, |dx, dy| dx.index_add(&indices, dy, axis))
        })
    }

    /// A copy with each slice of `source` added to the one at its index. Repeated indices add up.
    pub fn index_add(&self, indices: &Tensor, source: &Var, axis: impl Int) -> Result<Var> {
        let (y, axis) = (self.value.copy()?, axis.as_i64());
        y.index_add(indices, &source.value, axis)?;
        let inputs = [Some(self), Some(source)];
        Var::record("index_add", y, &inputs, indices.clone(), move |indices, flow| {
            let dy = flow.dy()?;
            flow.add(1, || dy.index_select(&indices, axis))?;
            flow.add(0, || Ok(dy))
        })
    }
}

/// The part of a scatter's source that indices of this shape cover. Rank 0 counts as `[1]`.
fn corner(source: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let source = if source.rank() == 0 { source.unsqueeze(0)? } else { source.clone() };
    let lengths = if shape.is_empty() { &[1] } else { shape };
    source.slices(lengths.iter().map(|&len| ..len).enumerate())?.view(shape)
}

/// Adds the gradient of the source's [`corner`]. The rest of the source gets zeros.
fn add_to_source(flow: &mut Flow, gradient: impl FnOnce() -> Result<Tensor>) -> Result<()> {
    let Some(shape) = flow.input(1).map(|source| source.shape) else { return Ok(()) };
    flow.add(1, || {
        let part = gradient()?;
        if *part.shape() == *shape {
            return Ok(part);
        }
        let whole = part.backend().zeros(shape, part.dtype())?;
        corner(&whole, part.shape())?.copy_from(&part).map(|()| whole)
    })
}

/// The gradients of a scatter without a reduction. Scattering the writers' numbers finds the last.
fn to_last(flow: &mut Flow, dy: Tensor, indices: &Tensor, axis: i64) -> Result<()> {
    let backend = dy.backend();
    let numbers = backend.arange(0, indices.len(), 1, DType::I64)?.view(indices.shape())?;
    let last = backend.full(dy.shape(), -1, DType::I64)?;
    last.scatter(indices, &numbers, axis, ScatterReduction::None)?;
    add_to_source(flow, || {
        last.gather(indices, axis)?.eq(&numbers)?.where_cond(&dy.gather(indices, axis)?, 0)
    })?;
    flow.add(0, || dy.masked_fill(&last.ge(0)?, 0))
}

/// The gradients of a scatter with max or min, where dy is not a 16-bit float.
fn to_extremes(
    flow: &mut Flow,
    dy: Tensor,
    indices: &Tensor,
    axis: i64,
    [target, source, y]: [Tensor; 3],
) -> Result<()> {
    let stayed = target.eq(&y)?.cast(dy.dtype())?;
    let won = corner(&source, indices.shape())?.eq(&y.gather(indices, axis)?)?.cast(dy.dtype())?;
    let ties = stayed.copy()?;
    ties.scatter(indices, &won, axis, ScatterReduction::Add)?;
    let share = dy.div(&ties)?;
    add_to_source(flow, || won.mul(&share.gather(indices, axis)?))?;
    flow.add(0, || stayed.mul(&share))
}
