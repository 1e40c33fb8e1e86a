//! Tensors from nothing.

use crate::arrays::store;
use crate::number::Number::{self, Float, Int};
use crate::unknown;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Distribution, operands, params};

pub fn full(call: &Call) -> Result<()> {
    use operands::full::out;
    let value = call.params::<params::Full>()?.value;
    store(call, out::Y, std::iter::repeat_n(value, call.output(out::Y)?.layout().len()))
}

pub fn arange(call: &Call) -> Result<()> {
    use operands::arange::out;
    let params::Arange { start, step, .. } = call.params()?;
    let (start, step) = (Number::from(start), Number::from(step));
    let value = |i: usize| match call.dtype().is_float() {
        true => Float(start.float() + i as f64 * step.float()),
        false => Int(start.int().wrapping_add(step.int().wrapping_mul(i as i128))),
    };
    store(call, out::Y, (0..call.output(out::Y)?.layout().len()).map(value))
}

pub fn random(call: &Call) -> Result<()> {
    use operands::random::out;
    let params::Random { seed, distribution, p1, p2, offset, .. } = call.params()?;
    let draw = |i: usize| {
        let counter = offset.wrapping_add(i as u64 / 4);
        let block = philox([counter as u32, (counter >> 32) as u32, 0, 0], seed);
        f64::from(block[i % 4] >> 8) / f64::from(1 << 24)
    };
    let highest = if p1 < p2 { below(p2, call.dtype()).max(p1) } else { f64::INFINITY };
    let value = |i: usize| match distribution {
        Distribution::Uniform => Ok((p1 + draw(i) * (p2 - p1)).min(highest)),
        Distribution::Bernoulli => Ok(f64::from(draw(i) < p1)),
        Distribution::Normal => {
            let radius = (-2.0 * (1.0 - draw(i & !1)).ln()).sqrt();
            let angle = std::f64::consts::TAU * draw(i | 1);
            Ok(p1 + p2 * radius * if i.is_multiple_of(2) { angle.cos() } else { angle.sin() })
        }
        other => Err(unknown(other)),
    };
    let values: Result<Vec<f64>> = (0..call.output(out::Y)?.layout().len()).map(value).collect();
    store(call, out::Y, values?)
}

/// The float of `dtype` that comes just before the one nearest to `bound`.
fn below(bound: f64, dtype: DType) -> f64 {
    let bits = Float(bound).to_bits(dtype);
    let sign = 1 << (8 * dtype.size() - 1);
    let before = if bits & sign != 0 || bits == 0 { (bits | sign) + 1 } else { bits - 1 };
    Number::from_bits(dtype, before).float()
}

/// One block of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
fn philox(mut block: [u32; 4], seed: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    for _ in 0..10 {
        let a = u64::from(block[0]) * 0xD251_1F53;
        let b = u64::from(block[2]) * 0xCD9E_8D57;
        block = [
            (b >> 32) as u32 ^ block[1] ^ key[0],
            b as u32,
            (a >> 32) as u32 ^ block[3] ^ key[1],
            a as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn philox_gives_the_published_answers() {
        assert_eq!(philox([0; 4], 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        let all_ones = [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd];
        assert_eq!(philox([u32::MAX; 4], u64::MAX), all_ones);
    }

    #[test]
    fn below_steps_down_on_both_sides_of_zero() {
        for bound in [-2.5_f32, -0.0, 0.0, 1.0] {
            assert_eq!(below(bound.into(), DType::F32), f64::from(bound.next_down()));
        }
    }
}
