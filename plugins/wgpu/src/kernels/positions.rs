//! Rotary position embedding.

use crate::plan::{Operands, Plan, Tensor, Walk};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{operands, params};

/// A map over the pairs, whose two members are views of x and of y.
pub fn rope(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::rope::{COS, SIN, X, out};
    let cos = call.source(COS)?;
    let last = cos.layout.rank() - 1;
    let pairs = cos.shape()[last];
    if cos.layout.is_empty() {
        return Ok(());
    }
    let (gap, step) = if call.params::<params::Rope>()?.interleaved { (1, 2) } else { (pairs, 1) };
    let member = |tensor: &Tensor, number: usize| tensor.every(last, number * gap, pairs, step);
    let x = call.source(X)?;
    let y = call.target(out::Y)?;
    let mut walk = Walk::new("rope", cos.shape())?;
    walk.write("y0", member(&y, 0)?)?.write("y1", member(&y, 1)?)?;
    walk.read("x0", member(&x, 0)?)?.read("x1", member(&x, 1)?)?;
    walk.read("cosine", cos)?.read("sine", call.source(SIN)?)?;
    walk.map(plan, "y0 = x0 * cosine - x1 * sine; y1 = x1 * cosine + x0 * sine;")
}
