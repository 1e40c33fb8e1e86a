//! Resampling one axis after the other, for images of few channels.
//!
//! Sums down the image take whole rows in vectors. Those across it go element by element, and so
//! are taken on the side that has fewer rows.

use super::doubled;
use super::taps::{Taps, Terms};
use crate::grid::Region;
use crate::simd::{Lanes, Real, SimdFloat};
use crate::staging::{Image, ImageMut};

/// How many rows share each look at the taps across.
const ABREAST: usize = 8;

pub struct Pass<'a, T> {
    pub x: Image<'a, T>,
    /// The sources, and the box.
    pub regions: [&'a Region; 2],
    pub down: Taps<'a, T>,
    pub across: Taps<'a, T>,
    /// Whether the weights across are halved.
    pub is_average: bool,
}

impl<T: Real> Pass<'_, T> {
    /// `between` has room for a row of the sources, and for an image of the box.
    #[inline(always)]
    pub fn run<L: Lanes<T = T>>(&self, l: L, between: &mut [T], y: &mut ImageMut<T>) {
        let [sources, region] = self.regions;
        let len = region.shape[2] * region.shape[3];
        // The first sums are the halved ones.
        let (one, lead) = (T::ONE, if self.is_average { T::of(0.5) } else { T::ONE });
        for image in region.range(0) {
            if sources.len() == 0 {
                region.range(1).for_each(|row| y.clear(image, row));
                continue;
            }
            let x = |row: usize| self.x.row(image, row, sources.range(2));
            let is_across_first = sources.shape[1] <= region.shape[1];
            for index in (0..sources.shape[1]).step_by(ABREAST).filter(|_| is_across_first) {
                let (first, count) =
                    (sources.start[1] + index, ABREAST.min(sources.shape[1] - index));
                let y = &mut between[index * len..][..count * len];
                if count == ABREAST {
                    self.sum_across::<ABREAST>(std::array::from_fn(|row| x(first + row)), one, y);
                } else {
                    (first..)
                        .zip(y.chunks_mut(len))
                        .for_each(|(row, y)| self.sum_across([x(row)], one, y));
                }
            }
            for (index, row) in region.range(1).enumerate() {
                let (terms, y) = (self.down.of(index), y.row(image, row));
                if is_across_first {
                    sum_down(l, terms, one, |row| &between[(row - sources.start[1]) * len..], y);
                } else {
                    let line = &mut between[..sources.shape[2] * sources.shape[3]];
                    sum_down(l, terms, lead, x, line);
                    self.sum_across([line], one / lead, y);
                }
                if self.is_average {
                    l.each(
                        len,
                        #[inline(always)]
                        |at| at.store(y, doubled(l, at.load(y))),
                    );
                }
            }
        }
    }

    /// Sets `N` rows, which follow each other in y.
    #[inline(never)]
    fn sum_across<const N: usize>(&self, x: [&[T]; N], factor: T, y: &mut [T]) {
        let [left, channels] = [self.regions[0].start[2], self.regions[0].shape[3]];
        let len = y.len() / N;
        for index in 0..len / channels {
            let Terms { first, weights, scale } = self.across.of(index);
            for channel in 0..channels {
                let mut sums = [T::ZERO; N];
                for (tap, &weight) in weights.iter().enumerate() {
                    let (at, weight) =
                        ((first - left + tap) * channels + channel, weight * (scale * factor));
                    sums.iter_mut().zip(x).for_each(|(sum, x)| *sum += x[at] * weight);
                }
                for (row, sum) in sums.into_iter().enumerate() {
                    y[row * len + index * channels + channel] = sum;
                }
            }
        }
    }
}

#[inline(always)]
fn sum_down<'a, L: Lanes>(
    l: L,
    terms: Terms<L::T>,
    factor: L::T,
    row: impl Fn(usize) -> &'a [L::T],
    y: &mut [L::T],
) {
    if terms.weights.is_empty() {
        y.fill(L::T::ZERO);
    }
    for (index, &weight) in terms.weights.iter().enumerate() {
        let (x, weight) = (row(terms.first + index), weight * terms.scale * factor);
        l.each(
            y.len(),
            #[inline(always)]
            |at| {
                let sum = if index == 0 { l.constant(0.0) } else { at.load(y) };
                at.store(y, at.load(x).mul_add(weight, sum));
            },
        );
    }
}
