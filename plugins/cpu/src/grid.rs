//! Cutting a shape into boxes of a bounded size.

use nn_plugin_api::{Dims, Layout};
use std::ops::Range;

/// The most elements of an operand in a slab: enough to keep this many threads busy.
pub fn slab_len(threads: usize) -> usize {
    threads.clamp(4, 16) << 18
}

/// A range along each of an operand's first axes. Any further axes are whole.
#[derive(Clone, Copy, PartialEq)]
pub struct Region {
    pub start: Dims,
    pub shape: Dims,
}

impl Region {
    pub fn new(ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let bounds = ranges.into_iter().map(|range| (range.start, range.len()));
        let bounds = Dims::collect(bounds).expect("a region has a tensor's rank at most");
        Self { start: bounds.map(|(start, _)| start), shape: bounds.map(|(_, len)| len) }
    }

    /// The region that starts at the first element.
    #[inline]
    pub fn first(shape: Dims) -> Self {
        Self { start: shape.map(|_| 0), shape }
    }

    /// A region of this shape in the middle of `whole`, where no border cuts a window short.
    pub fn middle(whole: &Dims, shape: &Dims) -> Self {
        Self::new(whole.iter().zip(shape.iter()).map(|(whole, len)| {
            let start = (whole - len) / 2;
            start..start + len
        }))
    }

    /// The largest region of a shape that is one run of at most `most` elements in row-major order,
    /// from the element with the number `first` on.
    #[inline]
    pub fn run(shape: &Dims, mut first: usize, mut most: usize) -> Self {
        let mut region = Self::first(*shape);
        for (axis, &len) in shape.iter().enumerate().rev() {
            let start = if first < len { first } else { first % len };
            region.start[axis] = start;
            region.shape[axis] = most.clamp(1, len - start);
            first = if first < len { 0 } else { first / len };
            most = if region.shape[axis] == len { most / len } else { 1 };
        }
        region
    }

    /// How far its first element is from that of a layout with these strides.
    #[inline]
    pub fn offset(&self, strides: &[usize]) -> usize {
        self.start.iter().zip(strides).map(|(start, stride)| start * stride).sum()
    }

    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.shape[axis]
    }

    /// The indices along its first two axes: of an image, each row of each.
    #[inline]
    pub fn lines(&self) -> impl Iterator<Item = (usize, usize)> {
        self.range(0).flat_map(|first| self.range(1).map(move |second| (first, second)))
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Its part of a layout.
    #[inline]
    pub fn of(&self, layout: &Layout) -> Layout {
        let mut part = *layout;
        for (axis, (&first, &len)) in self.start.iter().zip(self.shape.iter()).enumerate() {
            if len != part.shape()[axis] {
                part = part.slice(axis, first, len, 1).expect("a region lies in its operand");
            }
        }
        part
    }

    /// The region that has `f(axis, range)` for each of this one's ranges.
    pub fn map(&self, f: impl Fn(usize, Range<usize>) -> Range<usize>) -> Self {
        Self::new((0..self.shape.len()).map(|axis| f(axis, self.range(axis))))
    }
}

/// The regions that tile a shape, in row-major order. An empty shape has one, which is empty.
#[derive(Clone, Copy)]
pub struct Grid {
    pub shape: Dims,
    /// The shape of the first region. None is longer along any axis.
    pub step: Dims,
}

impl Grid {
    #[inline]
    pub fn whole(shape: Dims) -> Self {
        Self { shape, step: shape }
    }

    /// Halves the regions until their shape `fits`: along each of these axes in turn, down to the
    /// length that goes with it.
    pub fn halved(mut self, axes: &[(usize, usize)], fits: impl Fn(&Dims) -> bool) -> Self {
        for &(axis, least) in axes {
            while self.step[axis] > least {
                if fits(&self.step) {
                    return self;
                }
                self.step[axis] = self.step[axis].div_ceil(2).max(least);
            }
        }
        self
    }

    /// Nearly equal regions of at most this many elements, or else single ones. An axis is cut only
    /// when all those before it are down to 1, so each region is one run in row-major order.
    #[inline]
    pub fn at_most(shape: Dims, elements: usize) -> Self {
        let mut grid = Self::whole(shape);
        if shape.iter().product::<usize>() <= elements {
            return grid;
        }
        for (axis, &len) in shape.iter().enumerate() {
            let longest = elements / shape[axis + 1..].iter().product::<usize>();
            if longest > 0 {
                grid.step[axis] = len.div_ceil(len.div_ceil(longest));
                break;
            }
            grid.step[axis] = 1;
        }
        grid
    }

    #[inline]
    fn count(&self, axis: usize) -> usize {
        if self.is_cut(axis) { self.shape[axis].div_ceil(self.step[axis]) } else { 1 }
    }

    #[inline]
    pub fn is_cut(&self, axis: usize) -> bool {
        self.step[axis] < self.shape[axis]
    }

    /// The number of regions.
    #[inline]
    pub fn len(&self) -> usize {
        (0..self.shape.len()).map(|axis| self.count(axis)).product()
    }

    #[inline]
    pub fn get(&self, mut index: usize) -> Region {
        let mut region = Region::first(self.step);
        for axis in (0..self.shape.len()).rev().filter(|&axis| self.is_cut(axis)) {
            let count = self.count(axis);
            region.start[axis] = index % count * self.step[axis];
            region.shape[axis] = self.step[axis].min(self.shape[axis] - region.start[axis]);
            index /= count;
        }
        region
    }

    /// Makes a region the next one, with no division. After the last comes the first.
    #[inline(always)]
    pub fn advance(&self, region: &mut Region) {
        let own = region.start.iter_mut().zip(region.shape.iter_mut());
        for ((start, len), (&all, &step)) in own.zip(self.shape.iter().zip(self.step.iter())).rev()
        {
            *start = if *start + step < all { *start + step } else { 0 };
            *len = step.min(all - *start);
            if *start > 0 {
                return;
            }
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Region> {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// The greatest length along each axis that [`Region::map`] gives with `f` for any region.
    pub fn longest(&self, f: impl Fn(usize, Range<usize>) -> Range<usize>) -> Dims {
        let mut lengths = self.step;
        for (axis, length) in lengths.iter_mut().enumerate() {
            let (len, step) = (self.shape[axis], self.step[axis]);
            let ranges = (0..self.count(axis)).map(|i| i * step..len.min((i + 1) * step));
            *length = ranges.map(|range| f(axis, range).len()).max().unwrap_or(0);
        }
        lengths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_are_bounded_runs_that_cover_the_shape_in_order() {
        for shape in [[5, 1, 7], [1, 12, 2], [3, 3, 1], [2, 0, 4]] {
            let layout = Layout::contiguous(&shape).unwrap();
            for most in 0..40 {
                let grid = Grid::at_most(shape.into(), most);
                let (mut next, mut stepped) = (0, grid.get(0));
                for region in grid.iter() {
                    assert!(region == stepped);
                    grid.advance(&mut stepped);
                    assert!(
                        layout.is_empty() || region == Region::run(&grid.shape, next, region.len())
                    );
                    assert!(region.len() <= most.max(1));
                    let part = region.of(&layout);
                    assert!(part.is_contiguous() && part.offset() == next);
                    next += region.len();
                }
                assert_eq!(next, layout.len());
            }
        }
    }
}
