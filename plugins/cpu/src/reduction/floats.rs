//! Folds of floats, whose totals are f64.
//!
//! Sums and squares can overflow although the mean or the variance that is wanted fits. A block
//! whose vector sums are not finite is therefore summed again in f64, and if that overflows too,
//! with its elements scaled down. A total keeps that scale as its `unit`.

use super::vectors::{Products, Squares, Sum, SumAbs, Term, fold_columns, fold_row};
use super::{Fold, InputBlock};
use crate::simd::{Isa, Lanes, Real, simd};
use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};

/// 2^-560. Under it the squares of any f64s can be added, and those that overflowed stay normal.
const SMALL_UNIT: f64 = f64::from_bits((1023 - 560) << 52);

/// `value / unit`, with no division.
#[inline(always)]
fn unscaled(value: f64, unit: f64) -> f64 {
    value * if unit == 1.0 { 1.0 } else { 1.0 / SMALL_UNIT }
}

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
    match (quick[0] + quick[1]).is_finite() {
        true => (quick, 1.0),
        false => again::<T, F>(operands, line, centre.get()),
    }
}

type Numbers<T> = SmallVec<[T; 64]>;

/// The totals of each of a block's results.
struct Folded {
    first: Numbers<f64>,
    /// It is empty unless the term is paired.
    second: Numbers<f64>,
    /// It is empty where all are 1.
    units: Vec<f64>,
}

impl Folded {
    fn iter(&self) -> impl Iterator<Item = ([f64; 2], f64)> {
        let Self { first, second, units } = self;
        let (second, units) = (&second[..], &units[..]);
        let get = |all: &[f64], at: usize, absent| all.get(at).copied().unwrap_or(absent);
        first
            .iter()
            .enumerate()
            .map(move |(i, &first)| ([first, get(second, i, 0.0)], get(units, i, 1.0)))
    }
}

/// Folds a block by one term. There is a centre for each result where the term uses any.
#[inline(never)]
fn fold_block<T: Real, F: Term>(isa: Isa, block: &InputBlock<T>, centres: &[T]) -> Folded {
    let ([outers, len, inner], [outer_step, pitch]) = (block.shape, block.strides);
    let zeros = |len: usize| -> Numbers<f64> { smallvec![0.0; len] };
    let paired = |len: usize| if F::PAIRED { len } else { 0 };
    let mut folded = Folded {
        first: zeros(outers * inner),
        second: zeros(paired(outers * inner)),
        units: Vec::new(),
    };
    let (first, second) = (&mut folded.first[..], &mut folded.second[..]);
    let centre = |result: usize| if F::PAIRED { centres[result] } else { T::ZERO };
    let is_finite = simd!(isa, T, |l| {
        match block.has_rows() {
            true => {
                for outer in 0..outers {
                    let row = outer * outer_step..outer * outer_step + len;
                    let (x, dy) = (&block.x[row.clone()], &block.dy[row]);
                    let totals = fold_row::<_, F>(l, x, dy, centre(outer));
                    first[outer] = totals[0];
                    if F::PAIRED {
                        second[outer] = totals[1];
                    }
                }
            }
            false => add_columns::<_, F>(l, block, centres, [first, second]),
        }
        let mut is_finite = true;
        for totals in [&*first, &*second] {
            for total in totals {
                is_finite &= total.is_finite();
            }
        }
        is_finite
    });
    if is_finite {
        return folded;
    }
    for (result, first) in first.iter_mut().enumerate() {
        let start = result / inner * outer_step + result % inner;
        let quick = [*first, second.get(result).copied().unwrap_or(0.0)];
        let operands = [&block.x[start..], &block.dy[start..]];
        let (totals, unit) = checked::<T, F>(quick, operands, [len, pitch], centre(result));
        *first = totals[0];
        if F::PAIRED {
            second[result] = totals[1];
        }
        folded.units.push(unit);
    }
    folded
}

/// Adds a block's columns to their totals. Short rows go several abreast, as one wider row.
#[inline(always)]
fn add_columns<L: Lanes, F: Term>(
    l: L,
    block: &InputBlock<L::T>,
    centres: &[L::T],
    [first, second]: [&mut [f64]; 2],
) {
    let ([outers, len, inner], [outer_step, pitch]) = (block.shape, block.strides);
    let abreast = block.abreast();
    let width = abreast * inner;
    let mut sums: Numbers<L::T> = smallvec![L::T::ZERO; 2 * width];
    let mut wide_totals: Numbers<f64> = smallvec![0.0; if abreast > 1 { 2 * width } else { 0 }];
    let mut wide_centres = Numbers::new();
    // The rows that are left over make one more wide row, which is shorter.
    let passes = [(0, len / abreast, width), (len / abreast * width, 1, len % abreast * inner)];
    for outer in 0..outers {
        let own = outer * inner..(outer + 1) * inner;
        let mut centres = centres.get(own.clone()).unwrap_or_default();
        let totals = [&mut first[own.clone()], second.get_mut(own).unwrap_or_default()];
        let ([first, second], narrow) = match abreast {
            1 => (totals, None),
            _ => (wide_totals.split_at_mut(width).into(), Some(totals)),
        };
        if F::PAIRED && abreast > 1 {
            wide_centres.clear();
            (0..abreast).for_each(|_| wide_centres.extend_from_slice(centres));
            centres = &wide_centres;
        }
        for (start, rows, columns) in passes.into_iter().filter(|&(_, _, columns)| columns > 0) {
            let start = outer * outer_step + start;
            let operands = [&block.x[start..], &block.dy[start..]];
            let totals = [&mut first[..columns], &mut *second];
            fold_columns::<_, F>(l, operands, [rows, abreast * pitch], centres, &mut sums, totals);
        }
        for (totals, wide) in narrow.into_iter().flatten().zip([first, second]) {
            for wide in wide.chunks_mut(inner) {
                totals.iter_mut().zip(wide).for_each(|(total, own)| *total += std::mem::take(own));
            }
        }
    }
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
        unscaled(sum / divisor, unit)
    }

    /// A total.
    #[inline(always)]
    pub fn value([sum, unit]: [f64; 2]) -> f64 {
        unscaled(sum, unit)
    }

    /// A total and a number, whose sum may fit although the total does not.
    #[inline(always)]
    pub fn plus([sum, unit]: [f64; 2], number: f64) -> f64 {
        unscaled(number * unit + sum, unit)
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
        let folded = match self.of_magnitudes {
            true => fold_block::<T, SumAbs>(isa, block, &[]),
            false => fold_block::<T, Sum>(isa, block, &[]),
        };
        if T::SINGLE {
            // No sum of f32 overflows in f64.
            let sums = &folded.first[..];
            return simd!(isa, f32, |l| for (total, sum) in totals.iter_mut().zip(sums) {
                *total = [total[0] + sum, total[1]];
            });
        }
        for (total, ([sum, _], unit)) in totals.iter_mut().zip(folded.iter()) {
            *total = Self::sum(*total, [sum, unit]);
        }
    }

    fn merge(&self, earlier: [f64; 2], later: [f64; 2]) -> [f64; 2] {
        Self::sum(earlier, later)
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
        let folded = fold_block::<T, Products>(isa, block, means);
        for ((total, rstd), ([sum, products], unit)) in
            totals.iter_mut().zip(rstds).zip(folded.iter())
        {
            *total = self.merge(*total, [sum, unscaled(products * rstd.get(), unit)]);
        }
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
        Self::around(l, x, Self::centre(l, x))
    }

    /// The mean of such a row, to within the rounding of its sum.
    #[inline(always)]
    pub fn centre<L: Lanes>(l: L, x: &[L::T]) -> L::T {
        let quick = fold_row::<_, Sum>(l, x, x, L::T::ZERO);
        let ([sum, _], unit) = checked::<_, Sum>(quick, [x, x], [x.len(), 1], L::T::ZERO);
        L::T::of(Sums::quotient([sum, unit], x.len() as f64))
    }

    /// Those of such a row, from its centre.
    #[inline(always)]
    pub fn around<L: Lanes>(l: L, x: &[L::T], centre: L::T) -> Self {
        let quick = fold_row::<_, Squares>(l, x, x, centre);
        let (totals, unit) = checked::<_, Squares>(quick, [x, x], [x.len(), 1], centre);
        Self::new(x.len(), centre.get(), totals, unit)
    }

    /// Those of a row whose mean is taken to be 0.
    #[inline(always)]
    pub fn around_zero<L: Lanes>(l: L, x: &[L::T]) -> Self {
        let quick = fold_row::<_, Squares>(l, x, x, L::T::ZERO);
        let ([_, squares], unit) = checked::<_, Squares>(quick, [x, x], [x.len(), 1], L::T::ZERO);
        Self::new(x.len(), 0.0, [0.0, squares], unit)
    }

    #[inline(always)]
    pub fn mean(&self) -> f64 {
        unscaled(self.centre + self.shift, self.unit)
    }

    /// The nearest `T` to the mean, and how far it lies above it.
    #[inline(always)]
    pub fn rounded_mean<T: Real>(&self) -> (T, f64) {
        let nearest = T::of(self.mean());
        (nearest, unscaled(nearest.get() * self.unit - self.centre - self.shift, self.unit))
    }

    /// The sum of the squared distances from the mean, over `max(count - correction, 0)`.
    #[inline(always)]
    pub fn variance(&self, correction: f64) -> f64 {
        let scaled = self.squares / (self.count - correction).max(0.0);
        unscaled(unscaled(scaled, self.unit), self.unit)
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
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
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
    let start = InputBlock { shape: [outer, sample, inner], ..*block };
    let mean =
        |([sum, _], unit): ([f64; 2], f64)| T::of(Sums::quotient([sum, unit], sample as f64));
    let centres: Numbers<T> = fold_block::<T, Sum>(isa, &start, &[]).iter().map(mean).collect();
    let folded = fold_block::<T, Squares>(isa, block, &centres);
    // An infinity or a NaN reaches the mean only through the centre.
    if sample < len && !folded.units.is_empty() {
        return add_moments(isa, block, len, totals);
    }
    for ((total, centre), (sums, unit)) in totals.iter_mut().zip(&centres).zip(folded.iter()) {
        *total = total.merge(Moments::new(len, centre.get(), sums, unit));
    }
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
