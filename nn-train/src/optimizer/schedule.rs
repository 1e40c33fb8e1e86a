//! How the learning rate changes from step to step.

use crate::ensure;
use nn_host::Result;
use std::f64::consts::PI;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Linear { end: u64 },
    Cosine { end: u64 },
    Step { every: u64, factor: f64 },
}

/// A factor of the learning rate for each step: a warm-up, and then a decay. The first step is step 0.
/// With a warm-up, `constant`, `linear` and `cosine` are the schedules of transformers.
///
/// ```
/// let schedule = nn_train::Schedule::cosine(110).warm_up(10);
/// assert_eq!([0, 5, 10, 60, 110].map(|step| schedule.factor(step)), [0.0, 0.5, 1.0, 0.5, 0.0]);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    warm_up: u64,
    decay: Decay,
    floor: f64,
}

impl Schedule {
    /// No decay.
    pub fn constant() -> Self {
        Self { warm_up: 0, decay: Decay::None, floor: 0.0 }
    }

    /// A straight line that reaches the floor at step `end`, which counts the warm-up too.
    pub fn linear(end: u64) -> Self {
        Self { decay: Decay::Linear { end }, ..Self::constant() }
    }

    /// Half a cosine wave that reaches the floor at step `end`, which counts the warm-up too.
    pub fn cosine(end: u64) -> Self {
        Self { decay: Decay::Cosine { end }, ..Self::constant() }
    }

    /// Multiplies by `factor` after each `every` steps that follow the warm-up.
    pub fn step(every: u64, factor: f64) -> Self {
        Self { decay: Decay::Step { every, factor }, ..Self::constant() }
    }

    /// Rises from 0 to 1 in a straight line over the first steps.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// Sets the factor that the decay leads to, and stays at. The default is 0.
    pub fn floor(self, floor: f64) -> Self {
        Self { floor, ..self }
    }

    /// The factor of a step.
    pub fn factor(&self, step: u64) -> f64 {
        let Some(since) = step.checked_sub(self.warm_up) else {
            return step as f64 / self.warm_up as f64;
        };
        let progress =
            |end: u64| (since as f64 / end.saturating_sub(self.warm_up).max(1) as f64).min(1.0);
        let left = match self.decay {
            Decay::None => 1.0,
            Decay::Linear { end } => 1.0 - progress(end),
            Decay::Cosine { end } => (1.0 + libm::cos(PI * progress(end))) / 2.0,
            Decay::Step { every, factor } => libm::pow(factor, (since / every.max(1)) as f64),
        };
        self.floor + (1.0 - self.floor) * left
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_sound = match self.decay {
            Decay::None => true,
            Decay::Linear { end } | Decay::Cosine { end } => end > self.warm_up,
            Decay::Step { every, factor } => every > 0 && (0.0..=1.0).contains(&factor),
        };
        ensure!(
            is_sound && (0.0..=1.0).contains(&self.floor),
            Invalid,
            "optimizer: a schedule's decay must take at least one step after its warm-up, and its \
             factor and floor must be from 0 to 1: {self:?}"
        );
        Ok(())
    }
}
