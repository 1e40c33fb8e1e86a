//! Constants, ranges and random numbers.

use crate::engine::{Recipe, Source, map};
use crate::simd::{Real, simd};
use crate::view::row_major;
use crate::work::Work;
use nn_plugin_api::params::{Arange, Full, Random};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Distribution, Op};

pub fn full(work: &Work) -> Result<()> {
    let (y, mut recipe) = (work.call.output(0)?, Recipe::default());
    let value = recipe.constant(work.call.params::<Full>()?.value, y.dtype().widened());
    // SAFETY: `y` is the call's only operand.
    unsafe { map(work, recipe, &[], &[(value, y.into(), y.factor())]) }
}

pub fn arange(work: &Work) -> Result<()> {
    let Arange { start, step, .. } = work.call.params()?;
    let (y, mut recipe) = (work.call.output(0)?, Recipe::default());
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
    let Random { seed, offset, distribution, p1, p2, .. } = work.call.params()?;
    let (y, isa) = (work.packed_output::<T>(0)?, work.isa);
    let highest = match T::of(p2) {
        nearest if nearest.get() < p2 || p1 == p2 => nearest,
        nearest => nearest.below(),
    };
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
    let batches = y.len() / (4 * BATCH);
    let (whole, rest) = y.split_at_mut(batches * 4 * BATCH);
    work.pool.split(batches, 32 * BATCH).run([whole], |range, [y]| {
        range.zip(y.chunks_mut(4 * BATCH)).for_each(|(batch, y)| fill(batch, y));
    });
    fill(batches, rest);
    Ok(())
}
