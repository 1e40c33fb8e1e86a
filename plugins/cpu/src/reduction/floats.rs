//! Folds of floats, whose totals are f64.
//!
//! Sums and squares can overflow although the mean or the variance that is wanted fits. A block
//! whose vector sums are not finite is therefore summed again in f64, and if that overflows too,
//! with its elements scaled down. A total keeps that scale as its `unit`.

use super::vectors::{Extreme, Products, Squares, Sum, SumAbs, Term, fold_columns, fold_row};
use super::{Fold, InputBlock};
use crate::simd::{Isa, Lanes, Real, simd};
use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};

/// 2^-560. Under it the squares of any f64s can be added, and those that overflowed stay normal.
const SMALL_UNIT: f64 = f64::from_bits((1023 - 560) << 52);

/// A term's totals over the elements that are `step` apart, where those from vectors are `quick`,
/// and their unit.
#[inline(always)]
fn checked<T: Real, F: Term>(
    quick: [f64; 2],
    operands: [&[T]; 2],
    line: [usize; 2],
    centre: T,
) -> ([f64; 2], f64) {
    #[cold]
    fn again<T: Real, F: Term>(
        [x, dy]: [&[T]; 2],
        [len, step]: [usize; 2],
        centre: f64,
    ) -> ([f64; 2], f64) {
        let sums = |unit: f64| {
            let terms = (0..len)
                .map(|i| F::terms(x[i * step].get() * unit, dy[i * step].get(), centre * unit));
            (terms.fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]), unit)
        };
        let plain = sums(1.0);
        if T::SINGLE || plain.0.iter().all(|sum| sum.is_finite()) {
            plain
        } else {
            sums(SMALL_UNIT)
        }
    }
    match F::FIRST != 0.0 || (quick[0] + quick[1]).is_finite() {
        true => (quick, 1.0),
        false => again::<T, F>(operands, line, centre.get()),
    }
}

/// Room for the sums of a block's columns.
struct Columns<T> {
    totals: SmallVec<[[f64; 2]; 32]>,
    sums: SmallVec<[T; 64]>,
}

impl<T: Real> Columns<T> {
    fn new(block: &InputBlock<T>) -> Self {
        let width = block.shape[2];
        Self { totals: smallvec![[0.0; 2]; width], sums: smallvec![T::ZERO; 2 * width] }
    }

    /// Folds one outer index of a block, and calls `each` with each column, its totals and their
    /// unit. There is a centre for each column where the term uses any.
    #[inline(always)]
    fn fold<L: Lanes<T = T>, F: Term>(
        &mut self,
        l: L,
        block: &InputBlock<T>,
        outer: usize,
        centres: &[T],
        mut each: impl FnMut(usize, [f64; 2], f64),
    ) {
        let ([_, len, _], [outer_step, row_step]) = (block.shape, block.strides);
        let (x, dy) = (&block.x[outer * outer_step..], &block.dy[outer * outer_step..]);
        let centre = |column: usize| if F::PAIRED { centres[column] } else { T::ZERO };
        if block.has_rows() {
            let quick = fold_row::<_, F>(l, &x[..len], &dy[..len], centre(0));
            let (totals, unit) = checked::<T, F>(quick, [x, dy], [len, 1], centre(0));
            return each(0, totals, unit);
        }
        fold_columns::<_, F>(
            l,
            [x, dy],
            [len, row_step],
            centres,
            &mut self.sums,
            &mut self.totals,
        );
        for (column, &quick) in self.totals.iter().enumerate() {
            let operands = [&x[column..], &dy[column..]];
            let (totals, unit) = checked::<T, F>(quick, operands, [len, row_step], centre(column));
            each(column, totals, unit);
        }
    }
}

/// Folds a block by one term, and calls `each` with each result's number, totals and unit.
#[inline(always)]
fn fold_block<T: Real, F: Term>(
    isa: Isa,
    block: &InputBlock<T>,
    centres: &[T],
    mut each: impl FnMut(usize, [f64; 2], f64),
) {
    let (mut columns, [outers, _, inner]) = (Columns::new(block), block.shape);
    simd!(isa, T, |l| for (outer, first) in (0..outers).zip((0..).step_by(inner)) {
        columns.fold::<_, F>(
            l,
            block,
            outer,
            centres.get(first..).unwrap_or_default(),
            #[inline(always)]
            |column, totals, unit| each(first + column, totals, unit),
        );
    });
}

/// Sums of the elements, or of their magnitudes. A total is the sum times its unit, and that unit.
pub struct Sums {
    pub of_magnitudes: bool,
}

impl Sums {
    pub const PLAIN: Self = Self { of_magnitudes: false };

    /// A total over a divisor.
    #[inline(always)]
    pub fn quotient([sum, unit]: [f64; 2], divisor: f64) -> f64 {
        if unit == 1.0 { sum / divisor } else { sum / divisor / unit }
    }

    #[inline(always)]
    fn sum([a, a_unit]: [f64; 2], [b, b_unit]: [f64; 2]) -> [f64; 2] {
        match a_unit == b_unit && (a + b).is_finite() {
            true => [a + b, a_unit],
            false => [a * (SMALL_UNIT / a_unit) + b * (SMALL_UNIT / b_unit), SMALL_UNIT],
        }
    }
}

impl<T: Real> Fold<T> for Sums {
    type Total = [f64; 2];

    fn empty(&self) -> [f64; 2] {
        [0.0, 1.0]
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [[f64; 2]]) {
        let add =
            |i: usize, [sum, _]: [f64; 2], unit| totals[i] = Self::sum(totals[i], [sum, unit]);
        match self.of_magnitudes {
            true => fold_block::<T, SumAbs>(isa, block, &[], add),
            false => fold_block::<T, Sum>(isa, block, &[], add),
        }
    }

    fn merge(&self, earlier: [f64; 2], later: [f64; 2]) -> [f64; 2] {
        Self::sum(earlier, later)
    }
}

/// The largest or the smallest element, or NaN.
pub struct Extremes<const LARGEST: bool>;

impl<T: Real, const LARGEST: bool> Fold<T> for Extremes<LARGEST> {
    type Total = f64;

    fn empty(&self) -> f64 {
        Extreme::<LARGEST>::FIRST
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [f64]) {
        fold_block::<T, Extreme<LARGEST>>(isa, block, &[], |i, [best, _], _| {
            totals[i] = Extreme::<LARGEST>::merge(totals[i], best);
        });
    }

    fn merge(&self, earlier: f64, later: f64) -> f64 {
        Extreme::<LARGEST>::merge(earlier, later)
    }
}

/// The sums of dy and of `dy * (x - mean) * rstd`, with a mean and an rstd for each result.
pub struct Gradients<'a, T> {
    pub means: &'a [T],
    pub rstds: &'a [T],
}

impl<T: Real> Fold<T> for Gradients<'_, T> {
    type Total = [f64; 2];

    fn empty(&self) -> [f64; 2] {
        [0.0; 2]
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [[f64; 2]]) {
        let (means, rstds) = (&self.means[block.first_result..], &self.rstds[block.first_result..]);
        fold_block::<T, Products>(isa, block, means, |i, [sum, products], unit| {
            totals[i] = self.merge(totals[i], [sum, products * rstds[i].get() / unit]);
        });
    }

    #[inline(always)]
    fn merge(&self, earlier: [f64; 2], later: [f64; 2]) -> [f64; 2] {
        [earlier[0] + later[0], earlier[1] + later[1]]
    }
}

/// The mean and the spread of some elements, all times `unit`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Moments {
    count: f64,
    /// The mean is the sum of these two. Distances from the first do not cancel.
    centre: f64,
    shift: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    unit: f64,
}

// SAFETY: it is `repr(C)`, and all its fields are f64.
unsafe impl Zeroable for Moments {}
// SAFETY: as above.
unsafe impl Pod for Moments {}

impl Moments {
    /// From the [`Squares`] round a centre.
    #[inline(always)]
    fn new(count: usize, centre: f64, [sum, squares]: [f64; 2], unit: f64) -> Self {
        let shift = sum / count as f64;
        let squares = squares - sum * shift;
        Self {
            count: count as f64,
            centre: centre * unit,
            shift: if shift.is_nan() { 0.0 } else { shift },
            squares: if squares < 0.0 { 0.0 } else { squares },
            unit,
        }
    }

    /// Those of statistics that were saved.
    pub fn given(mean: f64, variance: f64) -> Self {
        Self { count: 1.0, centre: mean, shift: 0.0, squares: variance, unit: 1.0 }
    }

    /// Those of a row that is not empty.
    #[inline(always)]
    pub fn of_row<L: Lanes>(l: L, x: &[L::T]) -> Self {
        let (line, zero) = ([x.len(), 1], L::T::ZERO);
        let quick = fold_row::<_, Sum>(l, x, x, zero);
        let ([sum, _], unit) = checked::<_, Sum>(quick, [x, x], line, zero);
        let centre = L::T::of(Sums::quotient([sum, unit], x.len() as f64));
        let quick = fold_row::<_, Squares>(l, x, x, centre);
        let (totals, unit) = checked::<_, Squares>(quick, [x, x], line, centre);
        Self::new(x.len(), centre.get(), totals, unit)
    }

    /// Those of a row whose mean is taken to be 0.
    #[inline(always)]
    pub fn round_zero<L: Lanes>(l: L, x: &[L::T]) -> Self {
        let quick = fold_row::<_, Squares>(l, x, x, L::T::ZERO);
        let ([_, squares], unit) = checked::<_, Squares>(quick, [x, x], [x.len(), 1], L::T::ZERO);
        Self::new(x.len(), 0.0, [0.0, squares], unit)
    }

    #[inline(always)]
    pub fn mean(&self) -> f64 {
        (self.centre + self.shift) / self.unit
    }

    /// The nearest `T` to the mean, and how far it lies above it.
    #[inline(always)]
    pub fn rounded_mean<T: Real>(&self) -> (T, f64) {
        let nearest = T::of(self.mean());
        (nearest, (nearest.get() * self.unit - self.centre - self.shift) / self.unit)
    }

    /// The sum of the squared distances from the mean, over `max(count - correction, 0)`.
    pub fn variance(&self, correction: f64) -> f64 {
        self.squares / (self.count - correction).max(0.0) / self.unit / self.unit
    }

    /// `1 / sqrt(variance + eps)`, of the biased variance.
    #[inline(always)]
    pub fn rstd(&self, eps: f64) -> f64 {
        // Equal elements can have a small unit, under which eps would vanish.
        let unit = if self.squares == 0.0 { 1.0 } else { self.unit };
        unit / (self.squares / self.count + eps * unit * unit).sqrt()
    }

    /// Chan's formula, for moments of one unit.
    #[inline(always)]
    fn joined(self, other: Self) -> Self {
        let count = self.count + other.count;
        let distance = (other.centre - self.centre) + (other.shift - self.shift);
        let step = distance * (other.count / count);
        let squares = self.squares + other.squares + distance * step * self.count;
        Self { count, shift: self.shift + step, squares, ..self }
    }

    /// Those of the elements of both.
    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        if self.count == 0.0 {
            return other;
        }
        let joined = self.joined(other);
        let fits = self.unit == other.unit && joined.squares.is_finite();
        if fits { joined } else { self.merge_scaled(other) }
    }

    #[cold]
    fn merge_scaled(self, other: Self) -> Self {
        let [a, b] = [self, other].map(|own| {
            let scale = SMALL_UNIT / own.unit;
            Self {
                centre: own.centre * scale,
                shift: own.shift * scale,
                squares: own.squares * scale * scale,
                unit: SMALL_UNIT,
                ..own
            }
        });
        match a.centre + b.centre {
            centre if centre.is_finite() => a.joined(b),
            centre => Self { centre, shift: 0.0, squares: f64::NAN, ..a.joined(b) },
        }
    }
}

/// [`Moments`]. Each block's are taken round its own mean, while it is in the cache.
pub struct Variance;

/// The same round the mean of a block's first eighth, which saves most of a pass. That lies within
/// √7 standard deviations of the whole's, so at most three bits cancel.
pub struct SampledVariance;

/// Takes a block into its moments, round the means of its first `sample` items.
fn add_moments<T: Real>(isa: Isa, block: &InputBlock<T>, sample: usize, totals: &mut [Moments]) {
    let [outer, len, inner] = block.shape;
    let mut centres: SmallVec<[T; 64]> = smallvec![T::ZERO; totals.len()];
    let start = InputBlock { shape: [outer, sample, inner], ..*block };
    fold_block::<T, Sum>(isa, &start, &[], |i, [sum, _], unit| {
        centres[i] = T::of(Sums::quotient([sum, unit], sample as f64));
    });
    fold_block::<T, Squares>(isa, block, &centres, |i, sums, unit| {
        totals[i] = totals[i].merge(Moments::new(len, centres[i].get(), sums, unit));
    });
}

impl<T: Real> Fold<T> for Variance {
    type Total = Moments;

    fn empty(&self) -> Moments {
        Moments { count: 0.0, ..Moments::given(f64::NAN, f64::NAN) }
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [Moments]) {
        add_moments(isa, block, block.shape[1], totals);
    }

    fn merge(&self, earlier: Moments, later: Moments) -> Moments {
        earlier.merge(later)
    }
}

impl<T: Real> Fold<T> for SampledVariance {
    type Total = Moments;

    fn empty(&self) -> Moments {
        Fold::<T>::empty(&Variance)
    }

    fn add(&self, isa: Isa, block: &InputBlock<T>, totals: &mut [Moments]) {
        add_moments(isa, block, block.shape[1].div_ceil(8), totals);
    }

    fn merge(&self, earlier: Moments, later: Moments) -> Moments {
        earlier.merge(later)
    }
}
