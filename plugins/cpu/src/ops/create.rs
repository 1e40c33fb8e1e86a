//! Constants, ranges and random numbers.

use crate::engine::{Recipe, Source, map, steps};
use crate::simd::{Lanes, Real, SimdBase, SimdFloat, math, simd};
use crate::staging::{Output, Rows};
use crate::view::row_major;
use crate::work::Work;
use nn_plugin_api::params::{Arange, Full, Random};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Distribution, Scalar, operands};
use std::f64::consts::FRAC_PI_2;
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
    let args =
        [recipe.raw(0, DType::I64), recipe.constant(step, dtype), recipe.constant(start, dtype)];
    let value = recipe.step(steps::progression(dtype), dtype, &args);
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

/// Sets a batch's elements from its words. `highest` bounds a uniform number.
#[inline(always)]
fn distribute<L: Lanes>(
    l: L,
    Random { distribution, p1, p2, .. }: &Random,
    highest: L::T,
    words: &[[u32; BATCH]; 4],
    y: &mut [L::T],
) {
    let draw = |word: u32| f64::from((word >> 8) as i32) / f64::from(1 << 24);
    let mut values = [[L::T::ZERO; BATCH]; 4];
    let pairs = values.as_flattened_mut().iter_mut().zip(words.as_flattened());
    match distribution {
        Distribution::Bernoulli => {
            let bound = (p1 * f64::from(1 << 24)).ceil() as u32;
            for (value, word) in pairs {
                *value = L::T::from(word >> 8 < bound);
            }
        }
        Distribution::Normal => {
            for (value, &word) in pairs {
                *value = L::T::of(draw(word));
            }
            for [first, second] in values.as_chunks_mut().0 {
                for at in (0..BATCH).step_by(L::LANES).map(|start| l.at(start)) {
                    let log = math::log(l, l.constant(1.0) - at.load(first));
                    let radius = (log * l.constant(-2.0)).sqrt();
                    let quarters = at.load(second) * l.constant(4.0);
                    let whole = quarters.round_ties_even();
                    let angle = (quarters - whole) * l.constant(FRAC_PI_2);
                    let cos = math::quarter_turns(l, whole + L::T::ONE, angle);
                    let sin = math::quarter_turns(l, whole, angle);
                    at.store(first, (radius * cos).mul_add(l.constant(*p2), l.constant(*p1)));
                    at.store(second, (radius * sin).mul_add(l.constant(*p2), l.constant(*p1)));
                }
            }
        }
        _ => {
            for (value, &word) in pairs {
                let uniform = L::T::of(p1 + draw(word) * (p2 - p1));
                *value = if uniform > highest { highest } else { uniform };
            }
        }
    }
    for start in (0..BATCH).step_by(L::LANES) {
        let [a, b, c, d] = &values;
        let at = l.at(start);
        let (even, odd) = (at.load(a).interleave(at.load(c)), at.load(b).interleave(at.load(d)));
        let (low, high) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
        for (i, vector) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
            l.at(4 * start + i * L::LANES).store(y, vector);
        }
    }
}

pub fn random<T: Real>(work: &Work) -> Result<()> {
    use operands::random::out;
    const LEN: usize = 4 * BATCH;
    let params @ Random { seed, offset, p1, p2, .. } = work.call.params()?;
    let (y, isa) = (work.call.output(out::Y)?, work.isa);
    let highest = T::of(if p1 == p2 { p2 } else { largest_below(p2, y.dtype()) });
    // Sets whole batches, from the one with this number on.
    let fill = |first: usize, y: &mut [T]| {
        simd!(isa, T, |l| for (batch, y) in (first..).zip(y.chunks_mut(LEN)) {
            let words = philox(seed, offset.wrapping_add((batch * BATCH) as u64));
            distribute(l, &params, highest, &words, y);
        })
    };
    let rows = Rows::new(work, *y.shape(), 8, [], [Output::<T>::new(work, out::Y)?])?;
    rows.run(|Range { mut start, end }, [], [mut y]| {
        while start < end {
            let whole = if start % LEN == 0 { (end - start) / LEN * LEN } else { 0 };
            let len = if whole > 0 { whole } else { (LEN - start % LEN).min(end - start) };
            let part = y.split_off_mut(..len).expect("the run has these elements");
            if whole > 0 {
                fill(start / LEN, part);
            } else {
                let mut batch = [T::ZERO; LEN];
                fill(start / LEN, &mut batch);
                part.copy_from_slice(&batch[start % LEN..][..len]);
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
