//! Tensors from nothing.

use super::copies::copy;
use super::long_pair;
use crate::plan::{Launch, Operands, Plan, Tensor, Walk};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Distribution, Scalar, operands, params};

pub fn full(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::full::out;
    let y = call.target(out::Y)?;
    let dtype = if y.factor == 0.0 { y.dtype } else { y.dtype.widened() };
    copy(plan, Tensor::scalar(dtype, call.params::<params::Full>()?.value)?, y)
}

pub fn arange(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::arange::out;
    let y = call.target(out::Y)?;
    let params = call.params::<params::Arange>()?;
    let mut walk = Walk::new("arange", y.shape())?;
    walk.read("i", Tensor::numbering(y.shape(), |_| true)?)?;
    if !y.dtype.is_float() {
        let whole = |value: Scalar| value.to_integer().unwrap_or(value.to_f64() as i128) as u64;
        walk.launch.vector("counting", long_pair(whole(params.start), whole(params.step)));
        walk.write_from("y", y, DType::I64)?;
        return walk.map(plan, "y = counted(i);");
    }
    // The unit is as small as it can be with every value below 2^62 units.
    let (start, step) = (params.start.to_f64(), params.step.to_f64());
    let largest = start.abs().max((start + step * y.layout.len() as f64).abs());
    let exponent = (largest.log2().ceil().clamp(-150.0, 300.0) as i32 - 61).min(250);
    let units = |value: f64| (value * 2_f64.powi(-exponent)).round() as i64 as u64;
    walk.launch.vector("counting", long_pair(units(start), units(step)));
    // The unit is in two factors, since one might be past the range of f32.
    walk.float("unit", 2_f64.powi(exponent / 2)).float("rest", 2_f64.powi(exponent - exponent / 2));
    walk.launch.flag("HALF", y.dtype.is_half());
    walk.write("y", y)?;
    walk.map(plan, "y = float_of_long(counted(i), true, HALF) * p.unit * p.rest;")
}

pub fn random(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::random::out;
    let y = call.target(out::Y)?;
    let (constants, code) = drawing(call)?;
    let mut walk = Walk::with(constants, y.shape())?;
    walk.write("y", y)?.read("i", Tensor::numbering(y.shape(), |_| true)?)?;
    walk.map(plan, code)
}

pub fn random_constants(call: &Call) -> Result<Launch> {
    Ok(drawing(call)?.0)
}

/// The constants and the code of a distribution. No two have constants of the same names.
fn drawing(call: &Call) -> Result<(Launch, &'static str)> {
    let params = call.params::<params::Random>()?;
    let params::Random { p1, p2, .. } = params;
    let mut launch = Launch::new("random");
    launch.vector("key", long_pair(params.seed, params.offset));
    let code = match params.distribution {
        Distribution::Uniform => {
            let dtype = call.output(operands::random::out::Y)?.dtype();
            // Half the range is finite even where the range is not, and doubling rounds nothing.
            launch.float("half_low", p1 / 2.0).float("reach", p2 / 2.0 - p1 / 2.0);
            launch.float("top", if p2 > p1 { just_below(p2, dtype) } else { p1.max(p2) });
            "let u = f32(draw(i)) * 0x1p-24f; y = min(2.0 * fma(u, p.reach, p.half_low), p.top);"
        }
        Distribution::Normal => {
            launch.float("mean", p1).float("deviation", p2);
            "y = p.mean + p.deviation * draw_normal(i);"
        }
        Distribution::Bernoulli => {
            launch.word("threshold", (p1.clamp(0.0, 1.0) * f64::from(1 << 24)).ceil() as usize);
            "y = f32(draw(i) < p.threshold);"
        }
        other => return Err(Error::unsupported(format!("the distribution {other}"))),
    };
    Ok((launch, code))
}

/// The largest value of a float dtype that is below `bound`.
fn just_below(bound: f64, dtype: DType) -> f64 {
    let value = |bits| Scalar::from_bits(dtype, bits).to_f64();
    let bits = Scalar::Float(bound).to_bits(dtype).unwrap_or(0);
    let sign = 1 << (8 * dtype.size() - 1);
    value(match bits {
        _ if value(bits) < bound => bits,
        0 => sign | 1,
        _ if bits & sign == 0 => bits - 1,
        _ => bits + 1,
    })
}
