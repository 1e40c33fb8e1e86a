//! Weights, or their gradient, as `[taps, inputs, outputs]` with any strides, and the copy between
//! two such views. It is what lets each method read PyTorch's order, a block at a time.

use crate::gemm::{Plain, Runs, columns};
use crate::simd::{Isa, Lanes, Real, simd};
use crate::view::View;
use crate::work::Work;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

#[derive(Clone, Copy)]
pub struct Taps<T> {
    pub start: *mut T,
    pub shape: [usize; 3],
    /// Only that of the taps can be negative.
    strides: [isize; 3],
}

// SAFETY: it is only an address. The `unsafe` functions that use one rule out races.
unsafe impl<T> Sync for Taps<T> {}

impl<T: Real> Taps<T> {
    pub fn new(start: *const T, shape: [usize; 3], strides: [usize; 3]) -> Self {
        Self { start: start.cast_mut(), shape, strides: strides.map(|stride| stride as isize) }
    }

    /// Elements in `WEIGHT_ORDER`.
    pub fn ordered(start: *const T, shape @ [_, inputs, outputs]: [usize; 3]) -> Self {
        Self::new(start, shape, [inputs * outputs, outputs, 1])
    }

    /// An operand of `[outputs, inputs, height, width]`, if it is of `T` and its window is one axis.
    pub fn of(view: &View) -> Option<Self> {
        let &[outputs, inputs, height, width] = &view.layout.shape()[..] else { return None };
        let flat = view.layout.reshape(&[outputs, inputs, height * width])?;
        let strides = [2, 1, 0].map(|axis| flat.strides()[axis]);
        let shape = [height * width, inputs, outputs];
        (view.dtype == T::DTYPE).then(|| Self::new(view.start.cast(), shape, strides))
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The strides, if it is a matrix whose rows are the taps and the inputs together.
    pub fn as_matrix(&self) -> Option<[usize; 2]> {
        let ([taps, inputs, _], [tap, input, output]) = (self.shape, self.strides);
        let down = if inputs == 1 && taps > 1 { tap } else { input };
        let is_even = taps == 1 || inputs == 1 || tap == input * inputs as isize;
        (is_even && down >= 0).then_some([down as usize, output as usize])
    }

    /// Whether its elements are in `WEIGHT_ORDER`.
    pub fn is_ordered(&self) -> bool {
        let ordered = Self::ordered(self.start, self.shape).strides;
        (0..3).all(|axis| self.shape[axis] <= 1 || self.strides[axis] == ordered[axis])
    }

    pub fn block(&self, [inputs, outputs]: [Range<usize>; 2]) -> Self {
        let offset =
            inputs.start as isize * self.strides[1] + outputs.start as isize * self.strides[2];
        let shape = [self.shape[0], inputs.len(), outputs.len()];
        Self { start: self.start.wrapping_offset(offset), shape, ..*self }
    }

    /// One of several groups. Mirrored, it takes dy to dx: the window is reversed, and the inputs
    /// and the outputs change places.
    pub fn group(&self, group: usize, groups: usize, is_mirrored: bool) -> Self {
        let each = self.shape[2] / groups;
        let own = self.block([0..self.shape[1], group * each..(group + 1) * each]);
        let Self { start, shape: [taps, inputs, outputs], strides: [tap, input, output] } = own;
        match is_mirrored {
            true => Self { start, shape: [taps, outputs, inputs], strides: [tap, output, input] }
                .reversed(),
            false => own,
        }
    }

    fn reversed(mut self) -> Self {
        self.start = self.start.wrapping_offset((self.shape[0] as isize - 1) * self.strides[0]);
        self.strides[0] = -self.strides[0];
        self
    }

    /// Its memory, where whole windows lie side by side.
    pub fn runs(&self) -> Runs {
        let Self { start, shape: [taps, inputs, outputs], strides } =
            if self.strides[0] < 0 { self.reversed() } else { *self };
        match strides.map(|stride| stride as usize) {
            [1, input, output] if input == taps => {
                Runs::new(start, [outputs, inputs * taps], output)
            }
            [1, input, output] if output == taps => {
                Runs::new(start, [inputs, outputs * taps], input)
            }
            _ => Runs::default(),
        }
    }

    /// `to = factor * to + self`, on this thread.
    ///
    /// # Safety
    /// Both are valid and of one shape, and `to` is apart from `self` and the caller's alone.
    pub unsafe fn copy_to(&self, isa: Isa, to: Self, factor: T) {
        let [mut from, mut to] = [*self, to];
        if from.len() == 0 {
            return;
        }
        if from.strides[0] < 0 {
            [from, to] = [from.reversed(), to.reversed()];
        }
        let taps = from.shape[0];
        if [from, to].iter().all(|side| side.strides[1] == side.strides[0] * taps as isize) {
            from.shape = [taps * from.shape[1], 1, from.shape[2]];
        }
        let contiguous =
            |side: &Self| (0..3).find(|&axis| from.shape[axis] > 1 && side.strides[axis] == 1);
        // Vectors are stored along the last axis, and loaded along it too or else along the second.
        let last = contiguous(&to).unwrap_or(2);
        let second =
            contiguous(&from).filter(|&axis| axis != last).unwrap_or(usize::from(last != 1));
        let order = [3 - second - last, second, last];
        let shape = order.map(|axis| from.shape[axis]);
        let [from, to] = [from, to].map(|side| Self {
            shape,
            strides: order.map(|axis| side.strides[axis]),
            ..side
        });
        // SAFETY: the caller's promise. These are the same elements.
        simd!(isa, T, |l| unsafe { copy(l, from, to, factor) });
    }

    /// The same on all threads.
    ///
    /// # Safety
    /// As for [`copy_to`](Self::copy_to).
    pub unsafe fn share_copy(&self, work: &Work, to: Self, factor: T) {
        let (isa, to) = (work.isa, &to);
        // SAFETY: the caller's promise, and no two blocks overlap.
        each_block(work, 1, self.shape, 64, &|_, block| unsafe {
            self.block(block.clone()).copy_to(isa, to.block(block), factor);
        });
    }
}

/// Calls `body` on all threads, with each group and with the inputs and outputs of each block of
/// weights of this shape. A block has this many outputs, and stays in the cache.
pub fn each_block(
    work: &Work,
    groups: usize,
    [taps, inputs, outputs]: [usize; 3],
    width: usize,
    body: &(dyn Fn(usize, [Range<usize>; 2]) + Sync),
) {
    let depth = ((32 << 10) / (taps * width)).max(1).next_multiple_of(16);
    let (down, across) = (inputs.div_ceil(depth), outputs.div_ceil(width));
    let cost = 2 * taps * depth.min(inputs) * width.min(outputs);
    work.pool.split(groups * across * down, cost).ranges(|blocks| {
        for block in blocks {
            let (near, left) = (block % down * depth, block / down % across * width);
            body(
                block / down / across,
                [near..inputs.min(near + depth), left..outputs.min(left + width)],
            );
        }
    });
}

/// # Safety
/// As for [`Taps::copy_to`].
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the square in registers")]
unsafe fn copy<L: Lanes>(l: L, from: Taps<L::T>, to: Taps<L::T>, factor: L::T) {
    let [outer, lines, len] = from.shape;
    let at = |side: Taps<L::T>, index: [usize; 3]| {
        side.start
            .wrapping_offset((0..3).map(|axis| index[axis] as isize * side.strides[axis]).sum())
    };
    // SAFETY: the caller's promise. Every index is within the shape.
    unsafe {
        if to.strides[2] == 1 && from.strides[1] == 1 && from.strides[2] > 1 {
            for plane in 0..outer {
                for top in (0..lines).step_by(L::LANES) {
                    for left in (0..len).step_by(L::LANES) {
                        let size = [L::LANES.min(len - left), L::LANES.min(lines - top)];
                        let source =
                            (at(from, [plane, top, left]).cast_const(), from.strides[2] as usize);
                        let square = columns(l, Plain, source, size);
                        let mut target = at(to, [plane, top, left]);
                        if size[0] == L::LANES && factor == L::T::ZERO {
                            for line in 0..L::LANES {
                                if line < size[1] {
                                    l.write(target, square[line]);
                                }
                                target = target.wrapping_offset(to.strides[1]);
                            }
                            continue;
                        }
                        for &line in &{ square }[..size[1]] {
                            l.partial(size[0]).accumulate(
                                from_raw_parts_mut(target, size[0]),
                                factor,
                                line,
                            );
                            target = target.wrapping_offset(to.strides[1]);
                        }
                    }
                }
            }
            return;
        }
        for plane in 0..outer {
            for line in 0..lines {
                let (source, target) = (at(from, [plane, line, 0]), at(to, [plane, line, 0]));
                if to.strides[2] == 1 && from.strides[2] == 1 {
                    let (source, target) =
                        (std::slice::from_raw_parts(source, len), from_raw_parts_mut(target, len));
                    l.each(
                        len,
                        #[inline(always)]
                        |at| at.accumulate(target, factor, at.load(source)),
                    );
                } else {
                    for i in 0..len as isize {
                        (*target.offset(i * to.strides[2]))
                            .accumulate(factor, *source.offset(i * from.strides[2]));
                    }
                }
            }
        }
    }
}
