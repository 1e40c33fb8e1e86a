//! Copies, casts, and joining, filling, reversing and padding along an axis.

use super::from_front;
use crate::Var;
use crate::precision::{in_dtype, widen};
use crate::saved::dims;
use nn_host::params::Pad;
use nn_host::{Backend, DType, Int, Ints, PadMode, Result, Tensor};

/// Copies.
impl Var {
    fn copied(&self, y: Tensor) -> Result<Var> {
        self.chain("copy", y, (), |(), dy| Ok(dy))
    }

    /// A copy with a storage of its own.
    pub fn copy(&self) -> Result<Var> {
        Ok(Var { format: self.format, ..self.copied(self.value.copy()?)? })
    }

    /// This value if it is row-major with no gaps, and otherwise such a copy.
    pub fn contiguous(&self) -> Result<Var> {
        self.copied(self.value.contiguous()?)
    }

    /// A copy whose strides fall in the order of these axes.
    pub fn copy_in_order(&self, axes: impl Ints) -> Result<Var> {
        self.copied(self.value.copy_in_order(axes)?)
    }

    /// This value in a dtype, which is a copy unless it has that dtype. Only floats have gradients.
    /// A [quantized](Self::quantized) weight gives its values.
    pub fn cast(&self, dtype: DType) -> Result<Var> {
        if self.format.is_some() {
            return self.dequantized(dtype);
        }
        let own = self.dtype();
        if dtype == own {
            return Ok(self.clone());
        }
        self.chain("cast", self.value.cast(dtype)?, (), move |(), dy| in_dtype(dy, own.widened()))
    }

    /// A copy on any backend. The gradient comes back to this one.
    pub fn to_backend(&self, backend: &Backend) -> Result<Var> {
        let own = self.backend().clone();
        let moved = self.value.to_backend(backend)?;
        let moved = self.chain("to_backend", moved, (), move |(), dy| dy.to_backend(&own))?;
        Ok(Var { format: self.format, ..moved })
    }

    /// The values one after another along an axis.
    pub fn cat<'a>(parts: impl IntoIterator<Item = &'a Var>, axis: impl Int) -> Result<Var> {
        let parts: Vec<Option<&Var>> = parts.into_iter().map(Some).collect();
        let y = Tensor::cat(parts.iter().flatten().map(|part| part.value()), axis)?;
        let axis = from_front(axis.as_i64(), y.rank());
        let lengths: Vec<usize> = parts.iter().flatten().map(|part| part.shape()[axis]).collect();
        Var::record("cat", y, &parts, (), move |(), flow| {
            let (dy, mut start) = (flow.dy()?, 0);
            for (input, length) in lengths.into_iter().enumerate() {
                flow.add(input, || dy.slice(axis, start..start + length))?;
                start += length;
            }
            Ok(())
        })
    }

    /// A copy in reverse along each of these axes: one, a list, or `..` for all.
    pub fn flip<A: Ints>(&self, axes: A) -> Result<Var> {
        let all = || Vec::from_iter(0..self.value.rank()).into_dims();
        let axes = if A::IS_ALL { all() } else { axes.into_dims() }?;
        self.chain("flip", self.value.flip(axes)?, (), move |(), dy| dy.flip(axes))
    }

    /// A copy with elements added at the ends of an axis. A negative count cuts some off.
    pub fn pad(&self, params: Pad) -> Result<Var> {
        let Pad { axis, before, after, mode, .. } = params;
        let (y, shape) = (self.value.pad(params)?, dims(&self.value));
        if mode == PadMode::Constant {
            return self.chain("pad", y, (), move |(), dy| dy.pad(Pad::new(axis, -before, -after)));
        }
        Var::record("pad", y, &[Some(self)], (), move |(), flow| {
            let dy = widen(flow.dy()?)?;
            // The positions, padded in the same way, tell where each element came from.
            let length = shape[from_front(axis, shape.len())];
            let positions = dy.backend().arange(0, length, 1, DType::I64)?;
            let origins = positions.pad(Pad::new(0, before, after).mode(mode))?;
            flow.add_to_parts(dy, |dx, dy| dx.index_add(&origins, dy, axis))
        })
    }

    /// A copy in which the part from `start` along an axis is `scale * part + source`.
    pub fn slice_assign(
        &self,
        source: &Var,
        axis: impl Int,
        start: impl Int,
        scale: f64,
    ) -> Result<Var> {
        let y = self.value.copy()?;
        y.slice_assign(&source.value, axis, start, scale)?;
        let axis = from_front(axis.as_i64(), y.rank());
        let start = start.as_i64();
        let start = if start < 0 { start + y.shape()[axis] as i64 } else { start } as usize;
        let range = start..start + source.shape()[axis];
        Var::record("slice_assign", y, &[Some(self), Some(source)], (), move |(), flow| {
            let dy = flow.dy()?;
            flow.add(1, || dy.slice(axis, range.clone()))?;
            flow.add(0, || {
                let dx = widen(dy)?.copy()?;
                let part = dx.slice(axis, range)?;
                if scale == 0.0 { part.fill_(0) } else { part.mul_(scale) }.map(|()| dx)
            })
        })
    }
}
