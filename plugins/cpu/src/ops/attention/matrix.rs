//! Small matrices in the cache, and their products.
//!
//! Their rows are padded to whole vectors, so a product has no edges, no packing and no set-up.
//! With a head's few dozen columns, those are what a general kernel spends its time on.

#![allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]

use crate::simd::{Isa, Lanes, MOST_LANES, Real, SimdBase, SimdFloat, V, prefetch, simd};

/// The length of a row with its padding.
#[inline]
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(MOST_LANES)
}

/// Elements at two strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    elements: &'a [T],
    shape: [usize; 2],
    strides: [usize; 2],
    /// Whether its padded lines are its columns.
    is_transposed: bool,
}

impl<'a, T: Real> Matrix<'a, T> {
    /// Rows that lie `step` apart. It panics unless all are there, with their padding.
    #[inline]
    pub fn new(elements: &'a [T], [rows, columns]: [usize; 2], step: usize) -> Self {
        let span = rows.checked_sub(1).map_or(0, |last| last * step + padded(columns));
        Self {
            elements: &elements[..span],
            shape: [rows, columns],
            strides: [step, 1],
            is_transposed: false,
        }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let Self { elements, shape: [rows, columns], strides: [down, across], is_transposed } =
            self;
        Self {
            elements,
            shape: [columns, rows],
            strides: [across, down],
            is_transposed: !is_transposed,
        }
    }

    /// Its first rows and columns.
    #[inline]
    pub fn corner(self, rows: usize, columns: usize) -> Self {
        assert!(rows <= self.shape[0] && columns <= self.shape[1]);
        Self { shape: [rows, columns], ..self }
    }

    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// A row of one that is not transposed.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.elements[row * self.strides[0]..][..self.shape[1]]
    }

    /// A transposed copy, whose rows lie `step` apart.
    pub fn transpose_into<'b>(&self, isa: Isa, to: &'b mut [T], step: usize) -> Matrix<'b, T> {
        let [rows, columns] = self.shape;
        assert!(!self.is_transposed && padded(rows) <= step && columns * step <= to.len());
        if rows != padded(rows) {
            let ends = to.chunks_mut(step).take(columns);
            ends.for_each(|row| row[padded(rows) - MOST_LANES..][..MOST_LANES].fill(T::ZERO));
        }
        let (from, target) = ((self.elements.as_ptr(), self.strides[0]), (to.as_mut_ptr(), step));
        // SAFETY: both sides have been checked to hold this shape.
        simd!(isa, T, |l| unsafe { crate::transpose::transpose(l, from, target, self.shape) });
        Matrix::new(to, [columns, rows], step)
    }
}

/// Where a product goes.
pub struct Target<'a, T> {
    pub elements: &'a mut [T],
    /// The distance between its rows.
    pub step: usize,
    /// Whether the product is added to what it holds.
    pub adds: bool,
}

/// `c = a * b`. If `b` is transposed, `a` is not, and the padding of both is zeros.
pub fn multiply<T: Real>(isa: Isa, a: Matrix<T>, b: Matrix<T>, c: Target<T>) {
    let ([rows, depth], columns) = (a.shape, b.shape[1]);
    assert!(b.shape[0] == depth && padded(columns) <= c.step && rows * c.step <= c.elements.len());
    if b.is_transposed {
        assert!(!a.is_transposed && !c.adds);
        // SAFETY: the shapes agree, and each matrix has room for its padding.
        return simd!(isa, T, |l| unsafe { dot_products(l, &a, &b.transposed(), c) });
    }
    // SAFETY: as above.
    simd!(isa, T, |l| unsafe { outer_products(l, &a, &b, c) });
}

/// Goes down one panel of `b` at a time, which stays in the first-level cache.
#[inline(always)]
unsafe fn outer_products<L: Lanes>(l: L, a: &Matrix<L::T>, b: &Matrix<L::T>, mut c: Target<L::T>) {
    let (rows, vectors) = (a.shape[0], b.shape[1].div_ceil(L::LANES));
    let mut vector = 0;
    while vector < vectors {
        // Five vectors go as three and two, since a tile of one has too few sums to stay busy.
        let width = match vectors - vector {
            5 if L::TILE >= 4 => 3,
            left => left.min(if L::TILE >= 4 || rows <= 3 { 4 } else { 2 }),
        };
        let mut row = 0;
        while row < rows {
            let at = [row, vector * L::LANES];
            // SAFETY: the tile lies in the shapes that `multiply` checked.
            row += unsafe {
                match rows - row {
                    1 => strip::<L, 1>(l, a, b, &mut c, at, width),
                    2 => strip::<L, 2>(l, a, b, &mut c, at, width),
                    3 | 5 => strip::<L, 3>(l, a, b, &mut c, at, width),
                    4 | 7 | 8 => strip::<L, 4>(l, a, b, &mut c, at, width),
                    _ => strip::<L, 6>(l, a, b, &mut c, at, width),
                }
            };
        }
        vector += width;
    }
}

/// Computes `R` rows of `width` vectors, and gives `R`.
#[inline(always)]
unsafe fn strip<L: Lanes, const R: usize>(
    l: L,
    a: &Matrix<L::T>,
    b: &Matrix<L::T>,
    c: &mut Target<L::T>,
    at: [usize; 2],
    width: usize,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            1 => tile::<L, R, 1>(l, a, b, c, at),
            3 if const { L::TILE >= 4 || R <= 3 } => tile::<L, R, 3>(l, a, b, c, at),
            4 if const { L::TILE >= 4 || R <= 3 } => tile::<L, R, 4>(l, a, b, c, at),
            _ => tile::<L, R, 2>(l, a, b, c, at),
        }
    }
    R
}

#[inline(always)]
unsafe fn tile<L: Lanes, const R: usize, const W: usize>(
    l: L,
    a: &Matrix<L::T>,
    b: &Matrix<L::T>,
    c: &mut Target<L::T>,
    [row, column]: [usize; 2],
) {
    let [down, across] = a.strides;
    let mut factors = a.elements.as_ptr().wrapping_add(row * down);
    let mut line = b.elements.as_ptr().wrapping_add(column);
    let corner = c.elements.as_mut_ptr().wrapping_add(row * c.step + column);
    let (step, adds) = (c.step, c.adds);
    let mut sums = [[l.constant(0.0); W]; R];
    // SAFETY: the tile lies in the shapes that `multiply` checked.
    unsafe {
        for _ in 0..a.shape[1] {
            let mut vectors = [l.constant(0.0); W];
            for j in 0..W {
                vectors[j] = l.read(line.add(j * L::LANES));
            }
            for i in 0..R {
                let factor = l.splat(*factors.add(i * down));
                for j in 0..W {
                    sums[i][j] = factor.mul_add(vectors[j], sums[i][j]);
                }
            }
            factors = factors.wrapping_add(across);
            line = line.wrapping_add(b.strides[0]);
        }
        if adds {
            for i in 0..R {
                for j in 0..W {
                    sums[i][j] += l.read(corner.add(i * step + j * L::LANES));
                }
            }
        }
        for i in 0..R {
            for j in 0..W {
                l.write(corner.add(i * step + j * L::LANES), sums[i][j]);
            }
        }
    }
}

/// `c = a * transpose(b)`, for so few rows of `a` that transposing `b` would not pay. Each lane of
/// a result starts as a vector of its own, and neighbours are then added in pairs.
#[inline(always)]
unsafe fn dot_products<L: Lanes>(l: L, a: &Matrix<L::T>, b: &Matrix<L::T>, c: Target<L::T>) {
    let ([rows, depth], columns, step) = (a.shape, b.shape[0], b.strides[0]);
    for column in (0..columns).step_by(L::LANES) {
        // The lanes past the last column repeat it.
        let last = (columns - 1 - column) * step;
        for row in 0..rows {
            let mut sums = [l.constant(0.0); MOST_LANES];
            for start in (0..depth).step_by(L::LANES) {
                let first = b.elements.as_ptr().wrapping_add(column * step + start);
                // SAFETY: these lie in the rows of both, or in their padding.
                unsafe {
                    let factors = l.read(a.elements.as_ptr().add(row * a.strides[0] + start));
                    for lane in 0..L::LANES {
                        let from = first.add(last.min(lane * step));
                        if row == 0 {
                            prefetch(from.wrapping_add(MOST_LANES * step));
                        }
                        sums[lane] = factors.mul_add(l.read(from), sums[lane]);
                    }
                }
            }
            let sums =
                add_pairs::<L, 1>(add_pairs::<L, 2>(add_pairs::<L, 4>(add_pairs::<L, 8>(sums))));
            l.at(column).store(&mut c.elements[row * c.step..], sums[0]);
        }
    }
}

/// Makes `N` vectors of `2 * N`, by adding each lane to its neighbour.
#[inline(always)]
fn add_pairs<L: Lanes, const N: usize>(mut sums: [V<L>; MOST_LANES]) -> [V<L>; MOST_LANES] {
    if N < L::LANES {
        for i in 0..N {
            let (even, odd) = sums[2 * i].deinterleave(sums[2 * i + 1]);
            sums[i] = even + odd;
        }
    }
    sums
}
