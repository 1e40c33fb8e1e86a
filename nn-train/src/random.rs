//! Random numbers that a seed fixes on every backend, and initial weights.

use crate::recompute;
use crate::recording::refuse;
use crate::{Counter, Var, ensure, module};
use nn_host::graph::varying;
use nn_host::params::Random;
use nn_host::{Backend, DType, Distribution, Ints, Result, Scalar, Tensor};
use std::f64::consts::TAU;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

/// A seed and a position in its Philox stream. It goes into checkpoints, and clones share it.
///
/// In a [replayed](crate::Replay) step, the tensors that it draws are new each time. The draws on
/// the host, `below`, `shuffle` and `fork`, belong outside the step.
#[derive(Clone, Debug)]
pub struct Rng {
    seed: Counter,
    offset: Counter,
}
module!(Rng: seed, offset);

/// SplitMix64 at a position of a seed's stream.
fn split_mix(seed: u64, position: u64) -> u64 {
    let mut word = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// The integer that a scalar was made from.
fn unsigned(value: Scalar) -> u64 {
    value.to_integer().unwrap_or(0) as u64
}

impl Rng {
    /// The start of a seed's stream.
    pub fn new(seed: u64) -> Self {
        Self { seed: Counter::new(seed), offset: Counter::new(0) }
    }

    /// The word at the next position, which needs no device.
    fn word(&self) -> u64 {
        refuse(
            "an Rng drew on the host",
            "Draw before the step, or draw a tensor, as randint does.",
        );
        // `self` keeps the counters alive.
        let [seed, position] = self.taking(1)().unwrap_or_default();
        split_mix(seed, position)
    }

    /// A generator with a stream of its own, seeded from this one.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::new(self.word())
    }

    /// The next number from 0 up to but not including `bound`, drawn on the host. It is 0 for a
    /// bound of 0.
    pub fn below(&self, bound: u64) -> u64 {
        ((u128::from(self.word()) * u128::from(bound)) >> 64) as u64
    }

    /// Puts items in a random order.
    pub fn shuffle<T>(&self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }

    /// A function that takes so many positions of the stream, and gives the seed and the first one.
    fn taking(&self, count: u64) -> impl Fn() -> Result<[u64; 2]> + use<> {
        let seed = self.seed.watch("an Rng");
        let offset = self.offset.watch("an Rng");
        let draw = recompute::next_draw();
        let is_repeated = recompute::is_repeating();
        move || {
            let kept =
                draw.as_ref().map(|draw| draw.lock().unwrap_or_else(PoisonError::into_inner));
            if let Some(kept) = kept.as_ref().filter(|_| is_repeated) {
                return Ok(**kept);
            }
            let seed = seed.get()?.load(Ordering::Relaxed);
            let taken = [seed, offset.get()?.fetch_add(count, Ordering::Relaxed)];
            kept.into_iter().for_each(|mut kept| *kept = taken);
            Ok(taken)
        }
    }

    /// Runs `random` on the next blocks of the stream, with the parameters that `adjust` gives.
    fn draw(
        &self,
        backend: &Backend,
        shape: impl Ints,
        adjust: impl FnOnce(Random) -> Random,
    ) -> Result<Tensor> {
        let shape = shape.into_dims()?;
        let count = shape.iter().fold(1_u64, |count, len| count.saturating_mul(len.unsigned_abs()));
        let take = self.taking(count.div_ceil(4));
        let next = move || Ok(take()?.map(Scalar::from));
        varying(["seed", "offset"], next, |[seed, offset]| {
            backend.random(adjust(Random::new(shape, unsigned(seed)).offset(unsigned(offset))))
        })
    }

    /// Runs calls that take the next word as their seed.
    fn seeded(&self, calls: impl FnOnce(u64) -> Result<Tensor>) -> Result<Tensor> {
        let take = self.taking(1);
        let next = move || take().map(|[seed, position]| [split_mix(seed, position).into()]);
        varying(["seed"], next, |[seed]| calls(unsigned(seed)))
    }

    /// The next draws from 0 up to but not including 1, as f32.
    pub fn uniform(&self, backend: &Backend, shape: impl Ints) -> Result<Tensor> {
        self.draw(backend, shape, |draws| draws)
    }

    /// The next draws that are 1 with this probability, and otherwise 0.
    pub fn bernoulli(
        &self,
        backend: &Backend,
        shape: impl Ints,
        probability: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        // Backends compare in f32 or in f64, and must agree on a draw beside the threshold.
        let threshold = f64::from(probability as f32);
        self.draw(backend, shape, |draws| {
            draws.distribution(Distribution::Bernoulli).p1(threshold).dtype(dtype)
        })
    }

    /// The next draws from `low` up to but not including `high`, as i64.
    pub fn randint(
        &self,
        backend: &Backend,
        shape: impl Ints,
        low: i64,
        high: i64,
    ) -> Result<Tensor> {
        self.seeded(|seed| backend.randint(shape, low, high, seed))
    }

    /// The next `count` positions along the last axis, drawn as by [`Tensor::multinomial`].
    pub fn multinomial(&self, weights: &Tensor, count: usize, replacement: bool) -> Result<Tensor> {
        self.seeded(|seed| weights.multinomial(count, replacement, seed))
    }
}

/// Where new layers get their weights. A seed gives the same bits on every backend.
#[derive(Clone, Debug)]
pub struct Init {
    backend: Backend,
    dtype: DType,
    rng: Rng,
    blank: bool,
}

impl Init {
    /// Random f32 weights on a backend.
    pub fn new(backend: &Backend, seed: u64) -> Self {
        Self { backend: backend.clone(), dtype: DType::F32, rng: Rng::new(seed), blank: false }
    }

    /// Zeros in place of random weights, which is quicker for a model that will be loaded.
    pub fn blank(backend: &Backend) -> Self {
        Self { blank: true, ..Self::new(backend, 0) }
    }

    /// Sets the weights' dtype.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.blank
    }

    /// The backend of the weights.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// The generator behind the weights.
    pub fn rng(&self) -> &Rng {
        &self.rng
    }

    /// A tensor whose every element is `value`.
    pub fn full(&self, shape: impl Ints, value: f64) -> Result<Tensor> {
        self.backend.full(shape, value, self.dtype)
    }

    /// A layer's parameter, from a tensor of this dtype.
    pub(crate) fn parameter(&self, value: Tensor) -> Result<Var> {
        let dtype = self.dtype;
        ensure!(
            dtype.is_float(),
            DType,
            "Init::dtype: a layer's weights must be floats, not {dtype}"
        );
        Var::parameter(value)
    }

    /// A tensor of draws between `-bound` and `bound`.
    pub fn uniform(&self, shape: impl Ints, bound: f64) -> Result<Tensor> {
        self.draw(shape, bound, |[u, v]| [2.0 * u - 1.0, 2.0 * v - 1.0])
    }

    /// A tensor of normal draws round 0.
    pub fn normal(&self, shape: impl Ints, deviation: f64) -> Result<Tensor> {
        self.draw(shape, deviation, |[u, v]| {
            let (radius, (sin, cos)) = ((-2.0 * libm::log(1.0 - u)).sqrt(), libm::sincos(TAU * v));
            [radius * cos, radius * sin]
        })
    }

    /// The draws are exact everywhere, but a device's logarithm is not, so the host shapes them.
    fn draw(
        &self,
        shape: impl Ints,
        scale: f64,
        shaped: fn([f64; 2]) -> [f64; 2],
    ) -> Result<Tensor> {
        ensure!(
            scale.is_finite(),
            Invalid,
            "the scale of initial weights must be finite, not {scale}"
        );
        let shape = shape.into_dims()?;
        if self.blank {
            return self.full(shape, 0.0);
        }
        let mut values = self.rng.uniform(&self.backend, shape)?.to_vec::<f32>()?;
        for pair in values.chunks_mut(2) {
            // A last draw that has no partner gets an angle from its own low bits.
            let second = pair.get(1).copied().unwrap_or((pair[0] * 4096.0).fract());
            let results = shaped([pair[0].into(), second.into()]);
            pair.iter_mut()
                .zip(results)
                .for_each(|(value, result)| *value = (scale * result) as f32);
        }
        let tensor = self.backend.from_slice(&values, shape)?;
        if self.dtype == DType::F32 { Ok(tensor) } else { tensor.cast(self.dtype) }
    }
}
