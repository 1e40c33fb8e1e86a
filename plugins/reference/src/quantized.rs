//! Quantized weights, an element at a time.

use crate::arrays::{View, array, store};
use crate::number::Number::Int;
use crate::products::layer;
use crate::tables::checked_indices;
use crate::unknown;
use nn_plugin_api::BlockFormat::{self, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{f16, operands, params};

/// The value of a block's element with the number `n`.
fn value(format: BlockFormat, block: &[u8], n: usize) -> Result<f32> {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits = |at: usize, first: usize, count: u32| (block[at] >> first) & ((1 << count) - 1);
    let four = |at: usize| bits(at + n % 16, n / 16 * 4, 4);
    let five = |at: usize| four(at + 4) | bits(at + n / 8, n % 8, 1) << 4;
    let (g, i) = (n / 32, n % 32);
    Ok(match format {
        Q4_0 => half(0) * (f32::from(four(2)) - 8.0),
        Q4_1 => half(0) * f32::from(four(4)) + half(2),
        Q5_0 => half(0) * (f32::from(five(2)) - 16.0),
        Q5_1 => half(0) * f32::from(five(4)) + half(2),
        Q8_0 => half(0) * f32::from(block[2 + n].cast_signed()),
        Q4K | Q5K => {
            let s = &block[4..16];
            let (a, b) = match g {
                0..4 => (s[g] & 63, s[g + 4] & 63),
                _ => (s[g + 4] & 15 | s[g - 4] >> 6 << 4, s[g + 4] >> 4 | s[g] >> 6 << 4),
            };
            let low = bits(block.len() - 128 + g / 2 * 32 + i, g % 2 * 4, 4);
            let q = if format == Q5K { low | bits(16 + i, g, 1) << 4 } else { low };
            half(0) * f32::from(a) * f32::from(q) - half(2) * f32::from(b)
        }
        Q6K => {
            let low = bits(g / 4 * 64 + g % 2 * 32 + i, (g & 2) * 2, 4);
            let q = low | bits(128 + g / 4 * 32 + i, g % 4 * 2, 2) << 4;
            half(208) * f32::from(block[192 + n / 16].cast_signed()) * (f32::from(q) - 32.0)
        }
        _ => return Err(unknown(format)),
    })
}

/// The values of some rows of an input, one after another.
fn values(
    call: &Call,
    (input, format): (usize, BlockFormat),
    rows: impl IntoIterator<Item = usize>,
) -> Result<Vec<f64>> {
    let [_, bytes] = call.input(input)?.dims()?;
    let (w, mut values) = (View::of(call, input)?, Vec::new());
    for row in rows {
        let row = Vec::from_iter((0..bytes).map(|byte| w.element(&[row, byte])[0]));
        for block in row.chunks(format.bytes()) {
            for n in 0..format.elements() {
                values.push(value(format, block, n)?.into());
            }
        }
    }
    Ok(values)
}

pub fn quantize(call: &Call) -> Result<()> {
    use operands::quantize::{X, out};
    let format = call.params::<params::Quantize>()?.format;
    let x = Vec::from_iter(View::of(call, X)?.floats().map(|x| x as f32));
    let mut y = Vec::new();
    for x in x.chunks(format.elements()) {
        let larger = |e: f32, &x: &f32| if x.abs() > e.abs() || x.is_nan() { x } else { e };
        let e = x.iter().fold(x[0], larger);
        let d = if format == Q8_0 { e.abs() / 127.0 } else { e / -8.0 };
        let scaled = |n: usize| x[n] * if d.is_normal() { 1.0 / d } else { 0.0 };
        let four = |n: usize| ((scaled(n) + 8.5) as u8).min(15);
        y.extend(f16::from_f32(d).to_le_bytes());
        match format {
            Q8_0 => y.extend((0..32).map(|n| (scaled(n).round() as i8).cast_unsigned())),
            Q4_0 => y.extend((0..16).map(|n| four(n) | four(n + 16) << 4)),
            _ => return Err(unknown(format)),
        }
    }
    store(call, out::Y, y.into_iter().map(|byte| Int(byte.into())))
}

pub fn dequantize(call: &Call) -> Result<()> {
    use operands::dequantize::{W, out};
    let format = call.params::<params::Dequantize>()?.format;
    let [rows, _] = call.input(W)?.dims()?;
    store(call, out::Y, values(call, (W, format), 0..rows)?)
}

pub fn linear(call: &Call) -> Result<()> {
    use operands::quantized_linear::{W, X};
    let params::QuantizedLinear { format, activation, .. } = call.params()?;
    let [outputs, _] = call.input(W)?.dims()?;
    let [_, inputs] = call.input(X)?.dims()?;
    layer(call, &array(&[outputs, inputs], values(call, (W, format), 0..outputs)?)?, activation)
}

pub fn gather_rows(call: &Call) -> Result<()> {
    use operands::quantized_gather_rows::{TABLE, out};
    let format = call.params::<params::Dequantize>()?.format;
    store(call, out::Y, values(call, (TABLE, format), checked_indices(call)?)?)
}
