//! How a product's operands are described.

use super::{Axes, Runs};
use crate::engine::steps::activate;
use crate::simd::{Isa, Real};
use nn_plugin_api::{Activation, DType};
use std::ops::Range;
use std::ptr::{null, null_mut};

/// A: element (i, p) is at `start + rows[i] + depth[p]`.
#[derive(Clone, Copy)]
pub struct Left<T> {
    pub start: *const T,
    pub rows: Axes,
    pub depth: Axes,
}

impl<T> Left<T> {
    /// A plain matrix of this shape and these strides.
    pub fn matrix(start: *const T, [m, k]: [usize; 2], [row_step, depth_step]: [usize; 2]) -> Self {
        Self { start, rows: Axes::new(&[(m, row_step)]), depth: Axes::new(&[(k, depth_step)]) }
    }

    /// The memory of some rows and depth, where that is a plain matrix.
    pub(super) fn runs(&self, rows: Range<usize>, depth: &Range<usize>) -> Runs {
        if !self.rows.is_flat() || !self.depth.is_flat() {
            return Runs::default();
        }
        let strides @ [down, across] = [self.rows.inner_stride(), self.depth.inner_stride()];
        let start = self.start.wrapping_add(rows.start * down + depth.start * across);
        Runs::matrix(start, [rows.len(), depth.len()], strides)
    }
}

/// B.
#[derive(Clone, Copy)]
pub enum Right<T> {
    /// Of `T`, or of f16 or bf16 beside f32, with its strides along the depth and the columns.
    Matrix { start: *const u8, dtype: DType, strides: [usize; 2] },
    /// What [`pack_weights`](super::Gemm::pack_weights) made of a matrix of this depth.
    Packed { start: *const T, depth: usize },
    /// The same panels in f16 or bf16.
    PackedHalves { start: *const u16, dtype: DType, depth: usize },
    /// Less than a panel's columns, in rows of whole vectors that are this far apart.
    Narrow { start: *const T, step: usize },
}

impl<T: Real> Right<T> {
    pub fn matrix(start: *const T, strides: [usize; 2]) -> Self {
        Self::Matrix { start: start.cast(), dtype: T::DTYPE, strides }
    }

    /// The B that starts this many elements further on.
    #[inline]
    pub fn offset_by(mut self, count: usize) -> Self {
        match &mut self {
            Self::Matrix { start, dtype, .. } => *start = start.wrapping_add(count * dtype.size()),
            Self::Packed { start, .. } | Self::Narrow { start, .. } => {
                *start = start.wrapping_add(count)
            }
            Self::PackedHalves { start, .. } => *start = start.wrapping_add(count),
        }
        self
    }
}

/// C, whose rows are contiguous, and what goes into it besides the product.
#[derive(Clone, Copy)]
pub struct Target<T> {
    pub start: *mut T,
    /// The distance between rows, here and in `addend` and `activated`.
    pub step: usize,
    /// A value for each column, or null.
    pub bias: *const T,
    /// A matrix to add, or null. It may be C itself.
    pub addend: *const T,
    pub scale: T,
    pub activation: Activation,
    /// Where the activation's result goes, if C is to keep the value before it. Otherwise null.
    pub activated: *mut T,
}

impl<T: Real> Target<T> {
    /// `C = factor * C + A * B`.
    pub fn new(start: *mut T, step: usize, factor: T) -> Self {
        let addend = if factor == T::ZERO { null() } else { start.cast_const() };
        let (activation, activated) = (Activation::Identity, null_mut());
        Self { start, step, bias: null(), addend, scale: factor, activation, activated }
    }

    /// Adds a value to each column, unless there are none.
    pub fn biased(self, bias: &[T]) -> Self {
        Self { bias: if bias.is_empty() { null() } else { bias.as_ptr() }, ..self }
    }

    /// Adds a matrix with C's steps, unless it is empty.
    pub fn plus(self, residual: &[T]) -> Self {
        match residual {
            [] => self,
            _ => Self { addend: residual.as_ptr(), scale: T::ONE, ..self },
        }
    }

    /// Applies an activation. The value before it goes to `pre`, with C's steps, unless that is null.
    pub fn activating(self, activation: Activation, pre: *mut T) -> Self {
        match pre.is_null() {
            true => Self { activation, ..self },
            false => Self { activation, start: pre, activated: self.start, ..self },
        }
    }

    /// For the first, the last, both or neither of several passes along the depth.
    pub fn pass(&self, first: bool, last: bool) -> Self {
        let sum = if first { *self } else { Self::new(self.start, self.step, T::ONE) };
        match last {
            true => Self { activation: self.activation, activated: self.activated, ..sum },
            false => Self { activation: Activation::Identity, activated: null_mut(), ..sum },
        }
    }

    /// The part from this row and column on.
    pub fn at(&self, row: usize, column: usize) -> Self {
        self.offset_by(row * self.step + column, column)
    }

    fn offset_by(&self, offset: usize, column: usize) -> Self {
        let skip = |pointer: *const T, count| {
            if pointer.is_null() { pointer } else { pointer.wrapping_add(count) }
        };
        Self {
            start: self.start.wrapping_add(offset),
            bias: skip(self.bias, column),
            addend: skip(self.addend, offset),
            activated: skip(self.activated, offset).cast_mut(),
            ..*self
        }
    }

    /// Whether the tile kernel applies the activation itself.
    pub(super) fn fuses_relu(&self) -> bool {
        self.activation == Activation::Relu && self.activated.is_null()
    }

    /// Whether [`activate`](Self::activate) has anything to do.
    #[inline]
    pub fn activates(&self) -> bool {
        !self.fuses_relu() && (self.activation != Activation::Identity || !self.activated.is_null())
    }

    /// Applies the activation to finished rows, unless the tile kernel has.
    ///
    /// # Safety
    /// Those rows and columns are valid, and the caller's alone.
    pub unsafe fn activate(&self, isa: Isa, rows: usize, columns: usize) {
        if !self.activates() {
            return;
        }
        let (rows, columns) = if self.step == columns && self.activated.is_null() {
            (1, rows * columns)
        } else {
            (rows, columns)
        };
        for offset in (0..rows).map(|row| row * self.step) {
            // SAFETY: the caller's promise.
            unsafe {
                let mut row = self.start.add(offset);
                if !self.activated.is_null() {
                    self.activated.add(offset).copy_from_nonoverlapping(row, columns);
                    row = self.activated.add(offset);
                }
                activate(isa, self.activation, std::slice::from_raw_parts_mut(row, columns));
            }
        }
    }
}

/// One product. A's axes give the number of rows and the depth.
#[derive(Clone, Copy)]
pub struct Product<T> {
    pub a: Left<T>,
    pub b: Right<T>,
    pub c: Target<T>,
    pub columns: usize,
}

impl<T: Real> Product<T> {
    /// The product whose A, B and C start this many elements further on.
    #[inline]
    pub fn offset_by(&self, [a, b, c]: [usize; 3]) -> Self {
        let mut moved = Self { c: self.c.offset_by(c, 0), ..*self };
        moved.a.start = self.a.start.wrapping_add(a);
        moved.b = self.b.offset_by(b);
        moved
    }
}

// SAFETY: it holds only addresses. The `unsafe` functions that take one rule out races.
unsafe impl<T> Sync for Target<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Product<T> {}
