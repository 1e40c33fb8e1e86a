//! Activations that are one program each.

use crate::Var;
use nn_host::{Result, Tensor};

/// Activations that cannot be fused into a product.
impl Var {
    /// Records a function whose gradient is a program of x, dy and one weight.
    fn by_program(&self, name: &'static str, y: Tensor, code: &'static str, w: f64) -> Result<Var> {
        self.chain(name, y, self.value.clone(), move |x, dy| {
            let program = x.backend().pointwise(code).inputs([&x, &dy]).weight(w);
            program.output_as(x.dtype().widened()).tensor()
        })
    }

    /// x where it is positive, and otherwise `slope * x`.
    pub fn leaky_relu(&self, slope: f64) -> Result<Var> {
        let y = self.value.leaky_relu(slope)?;
        self.by_program("leaky_relu", y, "y0 = x0 > 0 ? x1 : w0 * x1;", slope)
    }

    /// `log(1 + exp(x))`. Above 20 it is x, so it cannot overflow.
    pub fn softplus(&self) -> Result<Var> {
        let y = self.value.softplus()?;
        self.by_program("softplus", y, "y0 = x0 > w0 ? x1 : x1 * sigmoid(x0);", 20.0)
    }
}
