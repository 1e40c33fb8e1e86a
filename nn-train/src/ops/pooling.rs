//! Pooling and upsampling.

use super::elementwise::through_activation;
use crate::Var;
use crate::precision::{in_dtype, widen};
use crate::saved::dims;
use nn_host::params::{Pool2d, Upsample2d};
use nn_host::{Activation, Result, Tensor};

/// A tensor that only lends a backward kernel the input's shape, so that the input need not be kept.
fn stand_in(dy: &Tensor, shape: &[usize]) -> Result<Tensor> {
    dy.as_strided(shape, &[0; 4], 0)
}

/// The gradient of max pooling.
fn to_largest(x: &Tensor, dy: Tensor, params: Pool2d) -> Result<Tensor> {
    x.max_pool2d_backward(&in_dtype(dy, x.dtype())?, params)
}

/// Pooling and upsampling of `[batch, channels, height, width]`.
impl Var {
    /// The largest element of each window. Among equal ones, the first gets the gradient.
    pub fn max_pool2d(&self, params: Pool2d) -> Result<Var> {
        let (x, y) = (self.value.clone(), self.value.max_pool2d(params)?);
        let Some(before) = &self.rectified else {
            return self.chain("max_pool2d", y, x, move |x, dy| to_largest(&x, dy, params));
        };
        // A chosen element is positive where its window's result is. So the gradient of a relu
        // just before can be taken on the pooled image, which is several times smaller.
        let before = Var { node: Some(before.clone()), ..self.clone() };
        before.chain("max_pool2d", y.clone(), [x, y], move |[x, y], dy| {
            to_largest(&x, through_activation(y, dy, Activation::Relu)?, params)
        })
    }

    /// The mean of each window.
    pub fn avg_pool2d(&self, params: Pool2d) -> Result<Var> {
        let shape = dims(&self.value);
        self.chain("avg_pool2d", self.value.avg_pool2d(params)?, (), move |(), dy| {
            let dy = widen(dy)?;
            stand_in(&dy, &shape)?.avg_pool2d_backward(&dy, params)
        })
    }

    /// The means of so many windows down and across, which together cover the image.
    pub fn adaptive_avg_pool2d(&self, size: [usize; 2]) -> Result<Var> {
        let (y, shape) = (self.value.adaptive_avg_pool2d(size)?, dims(&self.value));
        self.chain("adaptive_avg_pool2d", y, (), move |(), dy| {
            let dy = widen(dy)?;
            stand_in(&dy, &shape)?.adaptive_avg_pool2d_backward(&dy, size)
        })
    }

    /// The image at another size, larger or smaller.
    pub fn upsample2d(&self, params: Upsample2d) -> Result<Var> {
        let shape = dims(&self.value);
        self.chain("upsample2d", self.value.upsample2d(params)?, (), move |(), dy| {
            let dy = widen(dy)?;
            stand_in(&dy, &shape)?.upsample2d_backward(&dy, params)
        })
    }
}
