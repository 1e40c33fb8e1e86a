//! Optimizer steps, in place.

use crate::arrays::{Output, floats};
use ndarray::IxDyn;
use nn_plugin_api::operands;
use nn_plugin_api::params::{Adam, Sgd};
use nn_plugin_api::sdk::{Call, Result};

pub fn sgd_update(call: &Call) -> Result<()> {
    use operands::sgd_update::{G, out};
    let Sgd { lr, momentum, scale, .. } = call.params()?;
    let p = Output::take(call, out::P)?;
    let v = Output::take(call, out::V)?;
    let new_v = momentum * v.floats::<IxDyn>()? - lr * scale * floats::<IxDyn>(call, G)?;
    let new_p = p.floats::<IxDyn>()? + &new_v;
    p.store(new_p)?;
    v.store(new_v)
}

pub fn adam_update(call: &Call) -> Result<()> {
    use operands::adam_update::{G, out};
    let Adam { rate, beta1, beta2, eps, scale, decay, v_scale, l2, .. } = call.params()?;
    let p = Output::take(call, out::P)?;
    let m = Output::take(call, out::M)?;
    let v = Output::take(call, out::V)?;
    let old_p = p.floats::<IxDyn>()?;
    let h = scale * floats::<IxDyn>(call, G)? + l2 * &old_p;
    let new_m = beta1 * m.floats::<IxDyn>()? + (1.0 - beta1) * &h;
    let new_v = beta2 * v.floats::<IxDyn>()? + (1.0 - beta2) * h.pow2();
    p.store(decay * old_p - rate * &new_m / ((v_scale * &new_v).sqrt() + eps))?;
    m.store(new_m)?;
    v.store(new_v)
}
