//! Pooling in one dimension, as that of an image with one row.

use crate::Var;
use crate::arguments::on_behalf_of;
use nn_host::Result;
use nn_host::params::Pool1d;

/// Pooling of `[batch, channels, length]`.
impl Var {
    /// The largest element of each window. Among equal ones, the first gets the gradient.
    pub fn max_pool1d(&self, params: Pool1d) -> Result<Var> {
        let body = || self.unsqueeze(2)?.max_pool2d(params.into())?.squeeze(2);
        on_behalf_of("max_pool1d", body, || self.value.max_pool1d(params).map(drop))
    }

    /// The mean of each window.
    pub fn avg_pool1d(&self, params: Pool1d) -> Result<Var> {
        let body = || self.unsqueeze(2)?.avg_pool2d(params.into())?.squeeze(2);
        on_behalf_of("avg_pool1d", body, || self.value.avg_pool1d(params).map(drop))
    }

    /// The means of `size` windows, which together cover the length.
    pub fn adaptive_avg_pool1d(&self, size: usize) -> Result<Var> {
        let body = || self.unsqueeze(2)?.adaptive_avg_pool2d([1, size])?.squeeze(2);
        on_behalf_of("adaptive_avg_pool1d", body, || self.value.adaptive_avg_pool1d(size).map(drop))
    }
}
