//! Stacking, tiling, rolling and triangles.

use crate::Var;
use crate::ops::views::reshaped;
use crate::precision::widen;
use crate::saved::dims;
use nn_host::{Int, Ints, Result, Tensor};

/// Adds up the tiles of a repeat, an axis at a time.
fn sum_of_tiles(dy: Tensor, counts: &[i64], shape: &[usize]) -> Result<Tensor> {
    if dy.is_empty() {
        return dy.backend().zeros(shape, dy.dtype());
    }
    let (full, mut sum, mut outer) = (dims(&dy), dy, 1);
    for (&count, &len) in counts.iter().zip(full.iter()) {
        if count > 1 {
            sum = widen(sum)?.reshape([outer, count, -1])?.sum(1)?;
        }
        outer *= len as i64 / count;
    }
    reshaped(&sum, shape)
}

/// Rearranged copies.
impl Var {
    /// Values of one shape, side by side along a new axis at this position of the result.
    pub fn stack<'a>(parts: impl IntoIterator<Item = &'a Var>, axis: impl Int) -> Result<Var> {
        let parts: Vec<Option<&Var>> = parts.into_iter().map(Some).collect();
        let y = Tensor::stack(parts.iter().flatten().map(|part| part.value()), axis)?;
        let axis = axis.as_i64();
        Var::record("stack", y, &parts, (), move |(), flow| {
            let mut layers = flow.dy()?.unbind(axis)?.into_iter().enumerate();
            layers.try_for_each(|(input, layer)| flow.add(input, || Ok(layer)))
        })
    }

    /// This value so many times in a row along each axis. Counts beyond its rank come first, and
    /// make new leading axes.
    pub fn repeat(&self, counts: impl Ints) -> Result<Var> {
        let (counts, shape) = (counts.into_dims()?, dims(&self.value));
        let y = self.value.repeat(counts)?;
        self.chain("repeat", y, (), move |(), dy| sum_of_tiles(dy, &counts, &shape))
    }

    /// Moves the elements along each axis by its shift. Those that pass one end come back at the
    /// other. With no axes and one shift, they move in row-major order.
    pub fn roll(&self, shifts: impl Ints, axes: impl Ints) -> Result<Var> {
        let (shifts, axes) = (shifts.into_dims()?, axes.into_dims()?);
        // Each axis's length divides the size, and a remainder can be negated without overflow.
        let back = shifts.map(|shift| -(shift % self.value.len().max(1) as i64));
        self.chain("roll", self.value.roll(shifts, axes)?, (), move |(), dy| dy.roll(back, axes))
    }

    /// The matrices of the last two axes, with zeros above a diagonal. 0 is the main diagonal, and
    /// positive ones lie above it.
    pub fn tril(&self, diagonal: impl Int) -> Result<Var> {
        let diagonal = diagonal.as_i64();
        self.chain("tril", self.value.tril(diagonal)?, (), move |(), dy| dy.tril(diagonal))
    }

    /// The same with zeros below the diagonal.
    pub fn triu(&self, diagonal: impl Int) -> Result<Var> {
        let diagonal = diagonal.as_i64();
        self.chain("triu", self.value.triu(diagonal)?, (), move |(), dy| dy.triu(diagonal))
    }
}
