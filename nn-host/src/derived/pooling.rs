//! Pooling in one dimension, as that of an image with one row.

use super::{lengths_of, named, setters};
use crate::error::ensure;
use crate::params::Pool2d;
use crate::{Result, Tensor};

/// The parameters of `max_pool1d` and `avg_pool1d`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pool1d {
    /// The window's size.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The border added on each side, at most half the window.
    pub padding: usize,
    /// Whether a last window may hang over the edge.
    pub ceil_mode: bool,
    /// Whether an average counts the border, as zeros. The default is true.
    pub count_include_pad: bool,
}

impl Pool1d {
    /// Sets the required fields, and gives the others their defaults.
    pub fn new(kernel: usize, stride: usize) -> Self {
        Self { kernel, stride, padding: 0, ceil_mode: false, count_include_pad: true }
    }

    setters!(padding: usize, ceil_mode: bool, count_include_pad: bool);
}

/// The same pooling of an image with one row.
impl From<Pool1d> for Pool2d {
    fn from(pool: Pool1d) -> Self {
        Self::new([1, pool.kernel], [1, pool.stride])
            .padding([0, pool.padding])
            .ceil_mode(pool.ceil_mode)
            .count_include_pad(pool.count_include_pad)
    }
}

/// Pooling of `[batch, channels, length]`.
impl Tensor {
    fn as_row(&self, name: &str, pool: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        named(name, || {
            let [_, _, length] = lengths_of("x", self, "[batch, channels, length]")?;
            ensure!(length > 0, Shape, "x is {:?}, and has no element to take", self.shape());
            pool(self.unsqueeze(2)?)?.squeeze(2)
        })
    }

    /// The largest element of each window, or NaN if there is one.
    pub fn max_pool1d(&self, params: Pool1d) -> Result<Tensor> {
        self.as_row("max_pool1d", |image| image.max_pool2d(params.into()))
    }

    /// The mean of each window.
    pub fn avg_pool1d(&self, params: Pool1d) -> Result<Tensor> {
        self.as_row("avg_pool1d", |image| image.avg_pool2d(params.into()))
    }

    /// The means of `size` windows, which together cover the length.
    pub fn adaptive_avg_pool1d(&self, size: usize) -> Result<Tensor> {
        self.as_row("adaptive_avg_pool1d", |image| {
            ensure!(size > 0, Invalid, "size must be at least 1, not 0");
            image.adaptive_avg_pool2d([1, size])
        })
    }
}
