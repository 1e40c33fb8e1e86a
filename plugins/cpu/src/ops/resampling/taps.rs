//! Which sources each position sums along one axis, and with what weights.

use super::SHORT;
use crate::ops::window::Window;
use crate::simd::Real;
use bytemuck::{Pod, Zeroable, cast_slice_mut};
use nn_plugin_api::Interpolation;
use std::ops::Range;

/// How the outputs of the forward pass are made of its inputs, along one axis.
#[derive(Clone, Copy)]
pub enum Forward {
    Average { window: Window, counts_padding: bool },
    Adaptive { input: usize, output: usize },
    Sample { input: usize, output: usize, mode: Interpolation, align_corners: bool },
}

impl Forward {
    /// The inputs that an output takes from. They move on as the output does.
    fn sources(&self, at: usize) -> Range<usize> {
        match *self {
            Self::Average { window, .. } => window.sources(at..at + 1),
            Self::Adaptive { input, output } => overlapping(at, output, input),
            Self::Sample { input, mode, .. } => {
                let below = (self.place(at) as usize).min(input - 1);
                below..input.min(below + 1 + usize::from(mode == Interpolation::Bilinear))
            }
        }
    }

    /// The outputs that take from an input.
    fn takers(&self, at: usize) -> Range<usize> {
        match *self {
            Self::Average { window, .. } => window.touching(at..at + 1),
            Self::Adaptive { input, output } => overlapping(at, input, output),
            Self::Sample { output, .. } => {
                let first = partition_point(output, |taker| self.sources(taker).end <= at);
                first..partition_point(output, |taker| self.sources(taker).start <= at)
            }
        }
    }

    /// Where among the inputs an output is sampled.
    fn place(&self, at: usize) -> f64 {
        let Self::Sample { input, output, mode, align_corners } = *self else { return 0.0 };
        match mode {
            Interpolation::Nearest => (at * input / output) as f64,
            Interpolation::NearestExact => ((2 * at + 1) * input / (2 * output)) as f64,
            _ if align_corners => (at * (input - 1)) as f64 / (output - 1).max(1) as f64,
            _ => ((at as f64 + 0.5) * input as f64 / output as f64 - 0.5).max(0.0),
        }
    }

    /// The weight of one of an output's sources. In an average, all have the same.
    fn weight(&self, at: usize, source: usize) -> f64 {
        let sources = self.sources(at);
        match *self {
            Self::Average {
                window: Window { input, extent, stride, padding, .. },
                counts_padding: true,
            } => 1.0 / extent.min(input + 2 * padding - at * stride) as f64,
            Self::Average { .. } | Self::Adaptive { .. } => 1.0 / sources.len() as f64,
            Self::Sample { .. } if sources.len() == 1 => 1.0,
            Self::Sample { .. } => {
                let share = self.place(at) - sources.start as f64;
                if source == sources.start { 1.0 - share } else { share }
            }
        }
    }
}

/// Where a length is cut into `own` equal parts and into `other`, those of the second kind that
/// overlap one of the first.
fn overlapping(at: usize, own: usize, other: usize) -> Range<usize> {
    at * other / own..((at + 1) * other).div_ceil(own)
}

/// The first number below `len` of which `is_before` is false, or else `len`.
fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let mut range = 0..len;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}

/// One axis of the call, in either direction.
#[derive(Clone, Copy)]
pub struct Axis {
    pub forward: Forward,
    pub is_transposed: bool,
    /// What an average's weights are multiplied by. Across, that is a half, and the result is
    /// [`doubled`](super::doubled): rounded weights can add up to more than 1, and take the largest floats beyond.
    pub share: f64,
}

/// The terms of one position's sum along an axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first: usize,
    len: usize,
    /// Where its weights start, and what they are multiplied by.
    weights: usize,
    scale: f64,
}

/// The terms of some positions. Windows that overlap share their weights.
pub struct Taps<'a, T> {
    runs: &'a [Run],
    weights: &'a [T],
}

impl Axis {
    fn terms(&self, at: usize) -> Range<usize> {
        if self.is_transposed { self.forward.takers(at) } else { self.forward.sources(at) }
    }

    /// All that some positions' sums read.
    pub fn sources(&self, positions: Range<usize>) -> Range<usize> {
        let start = self.terms(positions.start).start;
        start..self.terms(positions.end - 1).end.max(start)
    }

    /// How many elements of `T` the taps of this many positions and sources take.
    pub fn taps_len<T>(positions: usize, sources: usize) -> usize {
        positions * size_of::<Run>() / size_of::<T>() + 2 * positions.max(sources)
    }

    /// Lists the terms of some positions that lie among `sources`.
    pub fn taps<'a, T: Real>(
        &self,
        positions: Range<usize>,
        sources: Range<usize>,
        memory: &'a mut [T],
    ) -> Taps<'a, T> {
        let (runs, weights) =
            memory.split_at_mut(positions.len() * size_of::<Run>() / size_of::<T>());
        let (runs, forward): (&mut [Run], _) = (cast_slice_mut(runs), self.forward);
        let is_average = !matches!(forward, Forward::Sample { .. });
        if is_average {
            for (weight, source) in weights.iter_mut().zip(sources.clone()) {
                *weight =
                    if self.is_transposed { T::of(forward.weight(source, 0)) } else { T::ONE };
            }
        }
        let mut listed = 0;
        for (run, at) in runs.iter_mut().zip(positions) {
            let all = self.terms(at);
            let [first, end] =
                [all.start, all.end].map(|bound| bound.clamp(sources.start, sources.end));
            *run = Run { first, len: end - first, weights: listed, scale: 1.0 };
            if is_average {
                run.weights = first - sources.start;
                run.scale =
                    if self.is_transposed { 1.0 } else { forward.weight(at, 0) * self.share };
                continue;
            }
            for source in first..end {
                let [output, input] = if self.is_transposed { [source, at] } else { [at, source] };
                weights[listed] = T::of(forward.weight(output, input));
                listed += 1;
            }
        }
        Taps { runs, weights }
    }
}

/// Neighbouring sources, and their weights.
#[derive(Clone, Copy, PartialEq)]
pub struct Terms<'a, T> {
    pub first: usize,
    pub weights: &'a [T],
    pub scale: T,
}

impl<'a, T: Real> Taps<'a, T> {
    /// Whether a position has the terms of the one before it.
    #[inline(always)]
    pub fn repeats(&self, index: usize) -> bool {
        index > 0
            && self.runs[index].first == self.runs[index - 1].first
            && self.of(index) == self.of(index - 1)
    }

    #[inline(always)]
    pub fn of(&self, index: usize) -> Terms<'a, T> {
        let Run { first, len, weights, scale } = self.runs[index];
        Terms { first, weights: &self.weights[weights..][..len], scale: T::of(scale) }
    }
}

impl<T: Real> Terms<'_, T> {
    #[inline(always)]
    pub fn sources(&self) -> Range<usize> {
        self.first..self.first + self.weights.len()
    }

    #[inline(always)]
    pub fn short_runs(self) -> impl Iterator<Item = Self> {
        let runs = (self.first..).step_by(SHORT).zip(self.weights.chunks(SHORT));
        runs.map(move |(first, weights)| Self { first, weights, ..self })
    }
}
