//! Activations that are one program each.

use super::{expect_floats, named};
use crate::{Result, Tensor};

/// Activations that cannot be fused into a product.
impl Tensor {
    /// x where it is positive, and otherwise `slope * x`.
    pub fn leaky_relu(&self, slope: f64) -> Result<Tensor> {
        named("leaky_relu", || {
            expect_floats(self)?;
            let program = self.backend().pointwise("y0 = x0 > 0 ? x0 : w0 * x0;");
            program.input(self).weight(slope).tensor()
        })
    }

    /// `log(1 + exp(x))`. Above 20 it is x, so it cannot overflow.
    pub fn softplus(&self) -> Result<Tensor> {
        named("softplus", || {
            expect_floats(self)?;
            self.backend().pointwise("y0 = x0 > 20 ? x0 : log1p(exp(x0));").input(self).tensor()
        })
    }
}
