//! The same storage through another layout. No plugin takes part.

use crate::call::{Request, check_slots};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::{Packed, Permute, Shape, Slice};
use crate::tensor::Seal;
use crate::{Backend, DType, Dims, Int, Ints, Op, Out, Result, Tensor, ints};
use nn_plugin_api::Layout;
use std::ops::{Bound, RangeBounds};

/// A view for a [`Call`](crate::Call), copied into its output where it has one.
pub(crate) fn view_by_name(backend: &Backend, request: &Request) -> Result<Option<Tensor>> {
    request.check_backend(backend)?;
    check_slots(request)?;
    let invalid = || error!(Invalid, "it needs a tensor and its parameters");
    let (x, params) = request.tensor(0).zip(request.params).ok_or_else(invalid)?;
    let view = match request.op {
        Op::Reshape => params.get().map(|p: Shape| x.reshape(&p.shape[..])),
        Op::Expand => params.get().map(|p: Shape| x.expand(&p.shape[..])),
        Op::Permute => params.get().map(|p: Permute| x.permute(&p.axes[..])),
        _ => Packed::get(params).map(|p: Slice| x.slice_step(p.axis, p.start..p.end, p.step)),
    };
    let view = view.ok_or_else(invalid)??;
    match request.outputs {
        [] | [Out::New] => Ok(Some(view)),
        outputs => backend.run(Request::new(Op::Copy, &[(&view).into()]).to(outputs)).map(|[y]| y),
    }
}

/// Views. They share this tensor's storage and never copy, apart from `reshape`.
impl Tensor {
    fn derive(&self, op: Op, layout: impl FnOnce() -> Result<Layout>) -> Result<Tensor> {
        layout().map(|layout| self.with_layout(layout)).map_err(|error| error.during(op))
    }

    /// A shape of as many elements as this one, with any -1 worked out.
    fn resolve(&self, shape: impl Ints) -> Result<Dims> {
        let mut shape = shape.into_dims()?;
        let asked = shape;
        let mismatch = || error!(Shape, "{:?} cannot become {asked:?}", self.shape());
        let rest = shape.iter().position(|&len| len == -1);
        rest.inspect(|&axis| shape[axis] = 1);
        let mut shape = ints::lengths(&shape).map_err(|_| mismatch())?;
        if let Some(axis) = rest {
            shape[axis] = self.len().checked_div(packed(&shape)?.len()).ok_or_else(mismatch)?;
        }
        if packed(&shape)?.len() == self.len() { Ok(shape) } else { Err(mismatch()) }
    }

    /// The same elements, in row-major order, under another shape. One length may be -1.
    /// It fails where the strides cannot express that.
    pub fn view(&self, shape: impl Ints) -> Result<Tensor> {
        self.derive(Op::Reshape, || {
            let (shape, layout) = (self.resolve(shape)?, self.layout());
            layout
                .reshape(&shape)
                .ok_or_else(|| error!(Shape, "{layout:?} has no view of {shape:?}. Use reshape."))
        })
    }

    /// Like [`view`](Self::view), but it copies where it must. Whether it does can differ between
    /// backends, so the result is never writable.
    pub fn reshape(&self, shape: impl Ints) -> Result<Tensor> {
        let shape = self.resolve(shape).map_err(|error| error.during(Op::Reshape))?;
        match self.layout().reshape(&shape) {
            Some(layout) => Ok(self.with_layout(layout).seal(Seal::MaybeCopied)),
            None => self.contiguous()?.view(&shape[..]),
        }
    }

    /// The view whose axis `i` is this one's `axes[i]`.
    pub fn permute(&self, axes: impl Ints) -> Result<Tensor> {
        self.derive(Op::Permute, || {
            let axes = axes.into_dims()?;
            let order = axes.map(|axis| ints::axis(axis, self.rank()).unwrap_or(usize::MAX));
            let wrong =
                || error!(Shape, "{axes:?} does not name each axis of {:?} once", self.shape());
            self.layout().permute(&order).ok_or_else(wrong)
        })
    }

    /// The view with two axes exchanged.
    pub fn swap_axes(&self, a: impl Int, b: impl Int) -> Result<Tensor> {
        let find = |axis| ints::axis(axis, self.rank()).map_err(|error| error.during(Op::Permute));
        let (a, b) = (find(a.as_i64())?, find(b.as_i64())?);
        let swapped = (0..self.rank()).map(|axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        });
        self.permute(&Dims::collect(swapped).unwrap_or_default()[..])
    }

    /// The view with the last two axes exchanged.
    pub fn transpose(&self) -> Result<Tensor> {
        ensure!(self.rank() >= 2, Shape, "transpose: {:?} has fewer than two axes", self.shape());
        self.swap_axes(-2, -1)
    }

    /// The view that repeats along new leading axes and along those of length 1. A length of -1
    /// stays as it is.
    pub fn expand(&self, shape: impl Ints) -> Result<Tensor> {
        self.derive(Op::Expand, || {
            let mut shape = shape.into_dims()?;
            for (len, &own) in shape.iter_mut().rev().zip(self.shape().iter().rev()) {
                *len = if *len == -1 { own as i64 } else { *len };
            }
            let shape = *packed(&ints::lengths(&shape)?)?.shape();
            let wrong = || error!(Shape, "{:?} does not broadcast to {shape:?}", self.shape());
            self.layout().broadcast(&shape).ok_or_else(wrong)
        })
    }

    /// A range along one axis: `x.slice(1, 2..5)`. As in Python, negative positions count from the
    /// end, and the range is cut to the axis.
    pub fn slice<I: Int>(&self, axis: impl Int, range: impl RangeBounds<I>) -> Result<Tensor> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th position of a range along one axis.
    pub fn slice_step<I: Int>(
        &self,
        axis: impl Int,
        range: impl RangeBounds<I>,
        step: usize,
    ) -> Result<Tensor> {
        self.derive(Op::Slice, || {
            let (axis, full) = self.axis_and_length(axis.as_i64())?;
            ensure!(step > 0, Invalid, "the step must be at least 1, not 0");
            let place = |at: &I, after: i64| {
                let at = at.as_i64();
                (if at < 0 { at + full } else { at }).saturating_add(after).clamp(0, full) as usize
            };
            let start = match range.start_bound() {
                Bound::Included(at) => place(at, 0),
                Bound::Excluded(at) => place(at, 1),
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(at) => place(at, 1),
                Bound::Excluded(at) => place(at, 0),
                Bound::Unbounded => full as usize,
            };
            let layout =
                self.layout().slice(axis, start, end.saturating_sub(start).div_ceil(step), step);
            layout.ok_or_else(|| {
                error!(Shape, "{start}..{end} is out of range for {:?}", self.shape())
            })
        })
    }

    fn axis_and_length(&self, axis: i64) -> Result<(usize, i64)> {
        let axis = ints::axis(axis, self.rank())?;
        let len = self
            .shape()
            .get(axis)
            .ok_or_else(|| error!(Shape, "a tensor of rank 0 has no axis"))?;
        Ok((axis, *len as i64))
    }

    /// One position along an axis, without that axis.
    pub fn select(&self, axis: impl Int, index: impl Int) -> Result<Tensor> {
        self.derive(Op::Slice, || {
            let ((axis, len), index) = (self.axis_and_length(axis.as_i64())?, index.as_i64());
            let at = usize::try_from(if index < 0 { index + len } else { index }).ok();
            let one = at.and_then(|at| self.layout().slice(axis, at, 1, 1));
            let one = one.ok_or_else(|| {
                error!(Shape, "position {index} is out of range for length {len}")
            })?;
            Ok(one.keep_axes(|&other| other != axis))
        })
    }

    /// The view with a new axis of length 1 at this position of the result.
    pub fn unsqueeze(&self, axis: impl Int) -> Result<Tensor> {
        let axis = ints::axis(axis.as_i64(), self.rank() + 1)
            .map_err(|error| error.during(Op::Reshape))?;
        self.view([&self.shape()[..axis], &[1], &self.shape()[axis..]].concat())
    }

    /// The view without an axis of length 1.
    pub fn squeeze(&self, axis: impl Int) -> Result<Tensor> {
        self.derive(Op::Reshape, || {
            let (axis, len) = self.axis_and_length(axis.as_i64())?;
            ensure!(len == 1, Shape, "axis {axis} of {:?} does not have length 1", self.shape());
            Ok(self.layout().keep_axes(|&other| other != axis))
        })
    }

    /// Any view that lies within this tensor's storage. The strides and the offset count elements,
    /// from the storage's start.
    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Tensor> {
        crate::graph::note_strided(self);
        let size = self.storage().bytes() / self.dtype().size();
        let layout =
            Layout::new(shape, strides, offset).filter(|layout| offset + layout.span() <= size);
        layout.map(|layout| self.with_layout(layout)).ok_or_else(|| {
            error!(
                Shape,
                "as_strided: {shape:?} with strides {strides:?} at {offset} is no view of a storage of {size} elements"
            )
        })
    }

    /// [`as_strided`](Self::as_strided), with the bytes of its storage read as any dtype.
    ///
    /// # Errors
    /// The view leaves the storage, or that is imported, and so may be unaligned.
    #[doc(hidden)]
    pub fn reinterpret(
        &self,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<Tensor> {
        ensure!(!self.storage().is_imported(), Invalid, "reinterpret: the storage is imported");
        self.with_dtype(dtype).as_strided(shape, strides, offset)
    }
}
