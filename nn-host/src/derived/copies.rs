//! Stacking, tiling, rolling and triangles.

use super::{axis_and_length, named};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::{DType, Int, Ints, Result, Tensor};
use nn_plugin_api::DTypes;

/// Rearranged copies.
impl Tensor {
    /// Tensors of one shape, side by side along a new axis at this position of the result.
    pub fn stack<'a>(
        tensors: impl IntoIterator<Item = &'a Tensor>,
        axis: impl Int,
    ) -> Result<Tensor> {
        named("stack", || {
            let tensors: Vec<&Tensor> = tensors.into_iter().collect();
            let layers = tensors.iter().enumerate().map(|(at, tensor)| {
                let (first, own) = (tensors[0].shape(), tensor.shape());
                ensure!(own == first, Shape, "tensor {at} is {own:?}, and the first is {first:?}");
                tensor.unsqueeze(axis)
            });
            Tensor::cat(&layers.collect::<Result<Vec<_>>>()?, axis)
        })
    }

    /// This tensor so many times in a row along each axis. Counts beyond its rank come first, and
    /// make new leading axes.
    ///
    /// ```
    /// let x = nn_host::open("cpu")?.tensor(&[1, 2])?;
    /// assert_eq!(x.repeat([2, 2])?.to_string(), "[[1, 2, 1, 2],\n [1, 2, 1, 2]]");
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn repeat(&self, counts: impl Ints) -> Result<Tensor> {
        named("repeat", || {
            let counts = counts.into_dims()?;
            ensure!(
                counts.len() >= self.rank() && counts.iter().all(|&count| count >= 0),
                Shape,
                "{:?} needs a count of 0 or more for each axis, not {counts:?}",
                self.shape()
            );
            let own = [&vec![1; counts.len() - self.rank()], self.shape()].concat();
            let scaled = |(len, &count): (&usize, &i64)| len.saturating_mul(count as usize);
            let shape: Vec<usize> = own.iter().zip(counts.iter()).map(scaled).collect();
            if packed(&shape)?.is_empty() {
                return self.backend().empty(shape, self.dtype());
            }
            // One broadcast for all axes would double the rank, so they take turns.
            let mut tiled = None;
            for axis in (0..counts.len()).rev().filter(|&axis| counts[axis] > 1) {
                let outer = own[..axis].iter().product::<usize>() as i64;
                let rows = tiled.as_ref().unwrap_or(self).reshape([outer, 1, -1])?;
                tiled = Some(rows.expand([-1, counts[axis], -1])?.copy_in_order([0, 1, 2])?);
            }
            tiled.map_or_else(|| self.copy(), Ok)?.view(shape)
        })
    }

    /// Moves the elements along each axis by its shift. Those that pass one end come back at the
    /// other. With no axes and one shift, they move in row-major order.
    pub fn roll(&self, shifts: impl Ints, axes: impl Ints) -> Result<Tensor> {
        named("roll", || {
            let (shifts, axes) = (shifts.into_dims()?, axes.into_dims()?);
            ensure!(
                shifts.len() == axes.len().max(1),
                Shape,
                "the shifts {shifts:?} must be one for each of the axes {axes:?}, or one with no axes"
            );
            if axes.is_empty() {
                return self.reshape(self.len())?.rolled(shifts[0], 0)?.view(self.shape());
            }
            let mut moves = shifts.iter().zip(axes.iter());
            moves.try_fold(self.clone(), |x, (&shift, &axis)| x.rolled(shift, axis))
        })
    }

    fn rolled(&self, shift: i64, axis: i64) -> Result<Tensor> {
        let (axis, len) = axis_and_length(self, axis)?;
        let cut = len - shift.rem_euclid(len.max(1) as i64) as usize;
        Tensor::cat([&self.slice(axis, cut..)?, &self.slice(axis, ..cut)?], axis)
    }

    /// The matrices of the last two axes, with zeros above a diagonal. 0 is the main diagonal, and
    /// positive ones lie above it.
    pub fn tril(&self, diagonal: impl Int) -> Result<Tensor> {
        let code = "y0 = index.s[-1] - index.s[-2] <= w0 ? x0 : 0;";
        named("tril", || self.triangle(code, diagonal.as_i64()))
    }

    /// The same with zeros below the diagonal.
    pub fn triu(&self, diagonal: impl Int) -> Result<Tensor> {
        let code = "y0 = index.s[-1] - index.s[-2] >= w0 ? x0 : 0;";
        named("triu", || self.triangle(code, diagonal.as_i64()))
    }

    fn triangle(&self, code: &str, diagonal: i64) -> Result<Tensor> {
        let (shape, dtype) = (self.shape(), self.dtype());
        let &[.., rows, columns] = shape else {
            return Err(error!(Shape, "x must be [..., rows, columns], not {shape:?}"));
        };
        ensure!(
            DTypes::ORDERED.contains(dtype),
            DType,
            "x must have an ordered dtype, not {dtype}"
        );
        let diagonal = diagonal.clamp(-(rows as i64), columns as i64);
        self.backend().pointwise(code).input(self).weight_as(diagonal, DType::I64).tensor()
    }
}
