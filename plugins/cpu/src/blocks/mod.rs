//! Quantized weights, read where they lie.
//!
//! Each lane of a vector works on another row of the weight. A transposing load gives every lane
//! its row's next words, so `formats` decodes each format once, in operations on words, for any
//! number of lanes. `words` has what differs between instruction sets, and `product` multiplies the
//! codes by rows that are rounded to 8 bits.

mod formats;
mod product;
mod words;

pub use product::{Product, Rounded, panel_width};

use formats::{Format, GROUP, by_format};
use nn_plugin_api::{BlockFormat, f16};
use words::OneLane;

/// Whether this module reads a format.
pub fn knows(format: BlockFormat) -> bool {
    by_format!(format, F => F::FORMAT == format, else false)
}

/// The values of some blocks of a known format.
#[inline(always)]
pub fn dequantize(format: BlockFormat, blocks: &[u8], values: &mut [f32]) {
    #[inline(always)]
    fn of<F: Format>(blocks: &[u8], values: &mut [f32]) {
        let values = values.chunks_exact_mut(F::FORMAT.elements());
        for (block, values) in blocks.chunks_exact(F::FORMAT.bytes()).zip(values) {
            // SAFETY: the one lane has a whole block.
            let block = unsafe { formats::Block::new::<F>(OneLane, block.as_ptr(), 0) };
            for (number, values) in values.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
                let group = F::group(&block, number);
                let codes: [i8; GROUP] = bytemuck::cast(group.codes);
                for (i, value) in values.iter_mut().enumerate() {
                    *value = group.scales[i / 16] * (i32::from(codes[i]) - F::ZERO) as f32;
                    if F::HAS_OFFSET {
                        *value += group.offset;
                    }
                }
            }
        }
    }
    by_format!(format, F => of::<F>(blocks, values), else ());
}

/// Makes blocks of q8_0, or else of q4_0.
#[inline(always)]
pub fn quantize(format: BlockFormat, values: &[f32], blocks: &mut [u8]) {
    let blocks = blocks.chunks_exact_mut(format.bytes());
    for (values, block) in values.as_chunks::<GROUP>().0.iter().zip(blocks) {
        // A NaN has the highest bits.
        let most = values.iter().fold(0, |most, x| most.max(x.abs().to_bits()));
        let scale = match format {
            BlockFormat::Q8_0 => f32::from_bits(most) / 127.0,
            _ => values.iter().find(|x| x.abs().to_bits() == most).map_or(0.0, |x| x / -8.0),
        };
        let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
        let (head, codes) = block.split_at_mut(2);
        head.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        if format == BlockFormat::Q8_0 {
            (0..GROUP)
                .for_each(|i| codes[i] = ((values[i] * inverse).round() as i8).cast_unsigned());
        } else {
            let code = |i: usize| ((values[i] * inverse + 8.5) as u8).min(15);
            (0..GROUP / 2).for_each(|i| codes[i] = code(i) | code(i + GROUP / 2) << 4);
        }
    }
}
