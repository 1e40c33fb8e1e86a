//! One index of a matrix that runs over up to three axes of a tensor.

use smallvec::SmallVec;
use std::ops::Range;

/// Lengths and strides, the innermost first.
#[derive(Clone, Copy)]
pub struct Axes([(usize, usize); 3]);

impl Axes {
    /// From at most three lengths with their strides, the outermost first. Even ones are merged.
    #[inline]
    pub fn new(axes: &[(usize, usize)]) -> Self {
        let (mut merged, mut count) = ([(1, 1); 3], 0);
        for &(len, stride) in axes.iter().rev().filter(|(len, _)| *len != 1) {
            match merged[..count].last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= len,
                _ => (merged[count], count) = ((len, stride), count + 1),
            }
        }
        Self(merged)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0[0].0 * self.0[1].0 * self.0[2].0
    }

    #[inline]
    pub fn inner_stride(&self) -> usize {
        self.0[0].1
    }

    /// Whether it is a single axis.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.0[1].0 == 1
    }

    /// Calls `run` with the offset and the length of each stretch of a range along the inner axis.
    #[inline]
    fn stretches(&self, range: Range<usize>, mut run: impl FnMut(usize, usize)) {
        let [(inner, step), (middle, middle_step), (_, outer_step)] = self.0;
        if self.is_flat() || range.is_empty() {
            return run(range.start * step, range.len());
        }
        let (mut along, line) = (range.start % inner, range.start / inner);
        let (mut across, mut outer, mut left) = (line % middle, line / middle, range.len());
        while left > 0 {
            let len = left.min(inner - along);
            run(outer * outer_step + across * middle_step + along * step, len);
            (along, left) = (0, left - len);
            (across, outer) =
                if across + 1 == middle { (0, outer + 1) } else { (across + 1, outer) };
        }
    }

    /// Sets `runs` to the offset and the length of each such stretch.
    #[inline]
    pub fn runs(&self, range: Range<usize>, runs: &mut SmallVec<[(usize, usize); 32]>) {
        runs.clear();
        self.stretches(range, |offset, len| runs.push((offset, len)));
    }

    /// Fills `offsets` with those of the indices from `first` on.
    #[inline]
    pub fn offsets(&self, first: usize, offsets: &mut [usize]) {
        let (mut done, step) = (0, self.inner_stride());
        self.stretches(first..first + offsets.len(), |offset, len| {
            offsets[done..done + len]
                .iter_mut()
                .zip(0..)
                .for_each(|(to, i)| *to = offset + i * step);
            done += len;
        });
    }
}
