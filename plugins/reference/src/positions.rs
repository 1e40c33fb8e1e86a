//! Rotary position embedding.

use crate::arrays::{View, store};
use nn_plugin_api::operands::rope::{COS, SIN, X, out};
use nn_plugin_api::params;
use nn_plugin_api::sdk::{Call, Result};

pub fn rope(call: &Call) -> Result<()> {
    let interleaved = call.params::<params::Rope>()?.interleaved;
    let half = call.input(COS)?.shape().last().copied().unwrap_or(1);
    let mut x: Vec<f64> = View::of(call, X)?.floats().collect();
    let angles = View::of(call, COS)?.floats().zip(View::of(call, SIN)?.floats());
    for (pair, (cos, sin)) in angles.enumerate() {
        let first = if interleaved { 2 * pair } else { pair / half * 2 * half + pair % half };
        let second = first + if interleaved { 1 } else { half };
        let (a, b) = (x[first], x[second]);
        x[first] = a * cos - b * sin;
        x[second] = b * cos + a * sin;
    }
    store(call, out::Y, x)
}
