//! A group's rows in an operand of any dtype and strides.

use super::matrix::{Matrix, padded};
use crate::engine::{convert, read_line};
use crate::simd::{Isa, Lanes, Real, prefetch, simd};
use crate::threads::Pool;
use crate::view::View;
use nn_plugin_api::Layout;
use std::ops::Range;

/// An operand this small is likely to be in a near cache, where prefetching only costs time.
const CACHED_BYTES: usize = 256 << 10;

/// `[batch, heads, positions, width]`, where a missing width is 1.
pub struct Operand<'a> {
    view: View<'a>,
    isa: Isa,
    /// How many of its heads a group has.
    served: usize,
    /// How many groups an entry of the batch has.
    groups: usize,
    strides: [usize; 4],
    pub width: usize,
    is_prefetched: bool,
}

impl<'a> Operand<'a> {
    pub fn new(view: View<'a>, isa: Isa, served: usize) -> Self {
        let (shape, own) = (view.layout.shape(), view.layout.strides());
        let width = shape.get(3).copied().unwrap_or(1);
        let strides = [own[0], own[1], own[2], if width > 1 { own[3] } else { 1 }];
        let is_prefetched =
            strides[3] == 1 && view.layout.span() * view.dtype.size() > CACHED_BYTES;
        Self { view, isa, served, groups: shape[1] / served, strides, width, is_prefetched }
    }

    pub fn view(&self) -> &View<'a> {
        &self.view
    }

    /// The distance between a row's elements.
    #[inline]
    pub fn stride(&self) -> usize {
        self.strides[3]
    }

    /// The position of each of some rows, and its offset.
    #[inline(always)]
    pub fn places(&self, group: usize, rows: &Range<usize>) -> impl Iterator<Item = [usize; 2]> {
        let (served, [batches, heads, positions, _]) = (self.served, self.strides);
        assert!(
            group < self.view.layout.shape()[0] * self.groups
                && rows.end <= self.view.layout.shape()[2] * served
        );
        let start = group / self.groups * batches + group % self.groups * served * heads;
        let mut position = rows.start / served;
        let mut head = rows.start % served;
        rows.clone().map(move |_| {
            let place = [position, start + head * heads + position * positions];
            head += 1;
            if head == served {
                (position, head) = (position + 1, 0);
            }
            place
        })
    }

    /// Asks for some rows, if there is such a group. A head's rows are short and far apart, so the
    /// processor does not foresee them.
    pub fn prefetch(&self, group: usize, rows: &Range<usize>) {
        if !self.is_prefetched || group >= self.view.layout.shape()[0] * self.groups {
            return;
        }
        let size = self.view.dtype.size();
        for [_, offset] in self.places(group, rows) {
            let row = self.view.start.wrapping_add(offset * size);
            (0..self.width * size).step_by(64).for_each(|at| prefetch(row.wrapping_add(at)));
        }
    }

    fn is_plain<T: Real>(&self) -> bool {
        self.view.dtype == T::DTYPE && self.stride() == 1
    }

    /// Copies some rows, and pads them with zeros. No task may be writing them.
    pub fn read<'b, T: Real>(
        &self,
        group: usize,
        rows: &Range<usize>,
        to: &'b mut [T],
    ) -> Matrix<'b, T> {
        let (width, step) = (self.width, padded(self.width));
        let lines = to[..rows.len() * step].chunks_exact_mut(step).zip(self.places(group, rows));
        let View { start, dtype, .. } = self.view;
        if self.is_plain::<T>() {
            simd!(self.isa, T, |l| for (line, [_, offset]) in lines {
                // SAFETY: this is a row of the operand.
                let row =
                    unsafe { std::slice::from_raw_parts(start.cast::<T>().add(offset), width) };
                line[step - padded(1)..].fill(T::ZERO);
                l.each(
                    width,
                    #[inline(always)]
                    |at| l.at(at.start).store(line, at.load(row)),
                );
            });
        } else {
            for (line, [_, offset]) in lines {
                let from = start.wrapping_add(offset * dtype.size());
                line[step - padded(1)..].fill(T::ZERO);
                // SAFETY: as above.
                unsafe { read_line(self.isa, dtype, (from, self.stride()), &mut line[..width]) };
            }
        }
        Matrix::new(to, [rows.len(), width], step)
    }

    /// Like `read`, for rows of an input that are used once. They stay where they are if they can.
    pub fn borrow<'b, T: Real>(
        &'b self,
        group: usize,
        rows: &Range<usize>,
        buffer: &'b mut [T],
    ) -> Matrix<'b, T> {
        let suits = self.is_plain::<T>() && self.served == 1 && self.width == padded(self.width);
        match self.places(group, rows).next().filter(|_| suits) {
            Some([_, offset]) => {
                // SAFETY: an input stays valid and unchanged for the call.
                let elements = unsafe { &*self.view.elements::<T>() };
                Matrix::new(&elements[offset..], [rows.len(), self.width], self.strides[2])
            }
            None => self.read(group, rows, buffer),
        }
    }

    /// Some rows of an input of width 1 and dtype `T`.
    pub fn numbers<T: Real>(&self, group: usize, rows: &Range<usize>) -> impl Iterator<Item = T> {
        // SAFETY: an input stays valid and unchanged for the call.
        let elements = unsafe { &*self.view.elements::<T>() };
        self.places(group, rows).map(|[_, offset]| elements[offset])
    }

    /// Stores some rows, which lie `step` apart in `from`.
    ///
    /// # Safety
    /// It is an output, and nothing else uses these rows meanwhile.
    pub unsafe fn write<T: Real>(
        &self,
        group: usize,
        rows: &Range<usize>,
        from: &[T],
        step: usize,
    ) {
        let (width, served) = (self.width, self.served);
        let places = self.places(group, rows);
        if self.is_plain::<T>() {
            let start = self.view.start.cast::<T>();
            let lines = from.chunks(step).zip(places);
            return simd!(self.isa, T, |l| for (line, [_, offset]) in lines {
                // SAFETY: this is a row of the operand, which the caller has alone.
                copy(l, line, unsafe { std::slice::from_raw_parts_mut(start.add(offset), width) });
            });
        }
        for (first, [_, offset]) in places.take(served).enumerate() {
            let shape = [(rows.len() - first).div_ceil(served), width];
            let layout = |strides: [usize; 2]| {
                Layout::new(&shape, &strides, 0).expect("it is part of an operand")
            };
            let source = View::of_shared(&from[first * step..], layout([served * step, 1]));
            let mut target = self.view.with(layout([self.strides[2], self.stride()]));
            target.start = target.start.wrapping_add(offset * target.dtype.size());
            // SAFETY: these are one head's share of the rows.
            unsafe { convert(&Pool::new(1), self.isa, source, target, 0.0) };
        }
    }
}

/// Fills `to` from the start of `from`.
#[inline(always)]
fn copy<L: Lanes>(l: L, from: &[L::T], to: &mut [L::T]) {
    let from = &from[..to.len()];
    l.each(
        to.len(),
        #[inline(always)]
        |at| at.store(to, at.load(from)),
    );
}
