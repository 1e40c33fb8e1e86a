//! Stepping through several layouts of one shape, a line at a time.

use nn_plugin_api::{Layout, MAX_RANK};
use std::array::from_fn;
use std::ops::Range;

/// Lines shorter than this are crossed instead, this many at a time.
const SHORT: usize = 8;
const CROSSED: usize = 256;

/// The elements of `N` layouts. A *line* is a run of them in which every layout has one stride.
/// Going from one line to the next takes no division.
pub struct Lines<const N: usize> {
    /// Each layout's stride along the innermost axis.
    steps: [usize; N],
    /// The number of elements.
    pub len: usize,
    width: usize,
    /// The length and the strides of each other axis, from the innermost.
    outer: [(usize, [usize; N]); MAX_RANK],
}

impl<const N: usize> Lines<N> {
    pub fn new(mut layouts: [Layout; N]) -> Self {
        Layout::merge_axes(&mut layouts);
        let shape = layouts[0].shape();
        assert!(layouts.iter().all(|layout| layout.shape() == shape), "the shapes differ");
        let axis = |from_end: usize| match shape.len().checked_sub(from_end + 1) {
            Some(axis) => (shape[axis], from_fn(|i| layouts[i].strides()[axis])),
            None => (1, [0; N]),
        };
        let (width, steps) = axis(0);
        Self { steps, len: layouts[0].len(), width, outer: from_fn(|outer| axis(outer + 1)) }
    }

    /// Calls `body` with lines that make up some elements, which are numbered in row-major order.
    /// It gets where a line starts in each layout, its strides and its length. Elements that differ
    /// along one axis only come in their order.
    #[inline(always)]
    pub fn each(
        &self,
        elements: Range<usize>,
        mut body: impl FnMut([usize; N], [usize; N], usize),
    ) {
        let mut patches = self.patches(elements);
        while let Some(Patch { mut starts, size: [lines, len], strides: [pitches, steps] }) =
            patches.take()
        {
            for _ in 0..lines {
                body(starts, steps, len);
                starts = from_fn(|i| starts[i] + pitches[i]);
            }
        }
    }

    fn patches(&self, elements: Range<usize>) -> Patches<'_, N> {
        assert!(elements.end <= self.len, "the elements are not all there");
        let width = self.width.max(1);
        let (index, starts) = self.find(elements.start / width);
        Patches {
            lines: self,
            index,
            starts,
            skipped: elements.start % width,
            left: elements.len(),
        }
    }

    /// A line's index along the outer axes, and where it starts in each layout.
    fn find(&self, mut line: usize) -> ([usize; MAX_RANK], [usize; N]) {
        let (mut index, mut starts) = ([0; MAX_RANK], [0; N]);
        for (at, (len, strides)) in index.iter_mut().zip(&self.outer) {
            if line == 0 {
                break;
            }
            *at = line % len;
            line /= len;
            starts = from_fn(|i| starts[i] + *at * strides[i]);
        }
        (index, starts)
    }
}

/// Lines of one length, evenly spaced.
struct Patch<const N: usize> {
    starts: [usize; N],
    size: [usize; 2],
    strides: [[usize; N]; 2],
}

/// A place among the elements, and how many are left from it on.
struct Patches<'a, const N: usize> {
    lines: &'a Lines<N>,
    index: [usize; MAX_RANK],
    starts: [usize; N],
    skipped: usize,
    left: usize,
}

impl<const N: usize> Patches<'_, N> {
    /// The next elements: a part of one line, or whole lines along the innermost outer axis.
    fn take(&mut self) -> Option<Patch<N>> {
        if self.left == 0 {
            return None;
        }
        let Lines { steps, width, ref outer, .. } = *self.lines;
        let len = self.left.min(width - self.skipped);
        let most = if width < SHORT { CROSSED } else { usize::MAX };
        let count = if len < width {
            1
        } else {
            (self.left / width).min(outer[0].0 - self.index[0]).min(most)
        };
        let starts = from_fn(|i| self.starts[i] + self.skipped * steps[i]);
        self.left -= count * len;
        self.skipped = 0;
        let mut carry = count;
        for (at, (len, strides)) in self.index.iter_mut().zip(outer) {
            let next = if *at + carry < *len { *at + carry } else { 0 };
            self.starts = from_fn(|i| self.starts[i] - *at * strides[i] + next * strides[i]);
            (*at, carry) = (next, 1);
            if next > 0 {
                break;
            }
        }
        Some(match len < SHORT && len < count {
            true => Patch { starts, size: [len, count], strides: [steps, outer[0].1] },
            false => Patch { starts, size: [count, len], strides: [outer[0].1, steps] },
        })
    }
}

/// A layout of `shape` that follows `layout` along the axes that it `moves` on, and stays in place
/// along the others.
pub fn along(layout: &Layout, shape: &[usize], moves: impl Fn(usize) -> bool) -> Layout {
    let mut strides = [0; MAX_RANK];
    for axis in (0..shape.len()).filter(|&axis| moves(axis)) {
        strides[axis] = layout.strides()[axis];
    }
    Layout::new(shape, &strides[..shape.len()], 0).expect("the host checked the size")
}
