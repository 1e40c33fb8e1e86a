//! Constants, ranges and random numbers.

use crate::engine::{Recipe, Source, map};
use crate::simd::{Real, simd};
use crate::staging::{Output, Rows};
use crate::view::row_major;
use crate::work::Work;
use nn_plugin_api::params::{Arange, Full, Random};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Distribution, Op, Scalar, operands};
use std::ops::Range;

pub fn full(work: &Work) -> Result<()> {
    use operands::full::out;
    let (y, mut recipe) = (work.call.output(out::Y)?, Recipe::default());
    let value = recipe.constant(work.call.params::<Full>()?.value, y.dtype().widened());
    // SAFETY: `y` is the call's only operand.
    unsafe { map(work, recipe, &[], &[(value, y.into(), y.factor())]) }
}

pub fn arange(work: &Work) -> Result<()> {
    use operands::arange::out;
    let Arange { start, step, .. } = work.call.params()?;
    let (y, mut recipe) = (work.call.output(out::Y)?, Recipe::default());
    let dtype = if y.dtype().is_float() { DType::F64 } else { DType::I64 };
    let index = recipe.raw(0, DType::I64);
    let args = [recipe.cast(index, dtype), recipe.constant(step, dtype)];
    let args = [recipe.function(Op::Mul, &args)?, recipe.constant(start, dtype)];
    let value = recipe.function(Op::Add, &args)?;
    // SAFETY: as in `full`.
    unsafe {
        map(
            work,
            recipe,
            &[Source::Offsets(row_major(y.shape()))],
            &[(value, y.into(), y.factor())],
        )
    }
}

/// How many of Philox's blocks are computed side by side.
const BATCH: usize = 16;

/// The four words of each of the blocks from `first` on.
#[inline(always)]
fn philox(seed: u64, first: u64) -> [[u32; BATCH]; 4] {
    let mut words = [[0; BATCH]; 4];
    for i in 0..BATCH {
        let counter = first.wrapping_add(i as u64);
        let (mut c, mut key) =
            ([counter as u32, (counter >> 32) as u32, 0, 0], [seed as u32, (seed >> 32) as u32]);
        for _ in 0..10 {
            let (p, q) = (0xD251_1F53 * u64::from(c[0]), 0xCD9E_8D57 * u64::from(c[2]));
            c = [
                (q >> 32) as u32 ^ c[1] ^ key[0],
                q as u32,
                (p >> 32) as u32 ^ c[3] ^ key[1],
                p as u32,
            ];
            key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
        }
        for (word, c) in words.iter_mut().zip(c) {
            word[i] = c;
        }
    }
    words
}

pub fn random<T: Real>(work: &Work) -> Result<()> {
    use operands::random::out;
    let Random { seed, offset, distribution, p1, p2, .. } = work.call.params()?;
    let (y, isa) = (work.call.output(out::Y)?, work.isa);
    let highest = T::of(if p1 == p2 { p2 } else { largest_below(p2, y.dtype()) });
    let fill = |batch: usize, y: &mut [T]| {
        let words = simd!(isa, T, |l| philox(seed, offset.wrapping_add((batch * BATCH) as u64)));
        let draw = |i: usize| f64::from(words[i % 4][i / 4] >> 8) / f64::from(1 << 24);
        match distribution {
            Distribution::Bernoulli => {
                y.iter_mut().zip(0..).for_each(|(y, i)| *y = T::from(draw(i) < p1))
            }
            Distribution::Normal => {
                for (pair, i) in y.chunks_mut(2).zip((0..).step_by(2)) {
                    let radius = p2 * (-2.0 * (1.0 - draw(i)).ln()).sqrt();
                    let (sin, cos) = (std::f64::consts::TAU * draw(i + 1)).sin_cos();
                    pair.iter_mut()
                        .zip([cos, sin])
                        .for_each(|(y, turn)| *y = T::of(p1 + radius * turn));
                }
            }
            _ => y.iter_mut().zip(0..).for_each(|(y, i)| {
                let value = T::of(p1 + draw(i) * (p2 - p1));
                *y = if value > highest { highest } else { value };
            }),
        }
    };
    const LEN: usize = 4 * BATCH;
    let rows = Rows::new(work, *y.shape(), 8, [], [Output::<T>::new(work, out::Y)?])?;
    rows.run(|Range { mut start, end }, [], [mut y]| {
        while let Some(part) = y.split_off_mut(..(LEN - start % LEN).min(end - start).max(1)) {
            if part.len() == LEN {
                fill(start / LEN, part);
            } else {
                let batch = &mut [T::ZERO; LEN][..start % LEN + part.len()];
                fill(start / LEN, batch);
                part.copy_from_slice(&batch[start % LEN..]);
            }
            start += part.len();
        }
    });
    Ok(())
}

/// The largest value of a float dtype that is less than `bound`.
fn largest_below(bound: f64, dtype: DType) -> f64 {
    let value = |bits| Scalar::from_bits(dtype, bits).to_f64();
    let nearest = Scalar::from(bound).to_bits(dtype).unwrap_or(0);
    let sign = 1 << (8 * dtype.size() - 1);
    value(match value(nearest) {
        below if below < bound => nearest,
        0.0 => sign | 1,
        positive if positive > 0.0 => nearest - 1,
        _ => nearest + 1,
    })
}
