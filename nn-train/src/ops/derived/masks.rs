//! Selection by a mask.

use crate::Var;
use crate::saved::dims;
use nn_host::params::Pad;
use nn_host::{DType, Result, Tensor};

impl Var {
    /// The elements at which a bool mask is true, in row-major order, as `[count]`. This value and
    /// the mask broadcast. The count is read back, and the gradient reads nothing.
    pub fn masked_select(&self, mask: &Tensor) -> Result<Var> {
        let (y, shape) = (self.value.masked_select(mask)?, dims(&self.value));
        self.chain("masked_select", y, mask.clone(), move |mask, dy| {
            let ones = mask.backend().ones((), DType::I64)?.expand(shape)?;
            let chosen = mask.where_cond(&ones, 0)?;
            // The chosen elements count from 1, and the others take a 0 in front of dy.
            let flat = chosen.reshape(chosen.len())?;
            let places = flat.cumsum(0)?.mul(&flat)?;
            dy.pad(Pad::new(0, 1, 0))?.index_select(&places, 0)?.view(chosen.shape())
        })
    }
}
