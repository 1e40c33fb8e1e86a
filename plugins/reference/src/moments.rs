//! Means and sums of squares, which overflow only where the result does.

/// What a sum is counted in after it has overflowed: 2^600, so that squares of any f64 fit.
const LARGE_UNIT: f64 = f64::from_bits((1023 + 600) << 52);

/// The sum of `terms`, divided by `divisor`.
pub fn sum_over(terms: impl Iterator<Item = f64> + Clone, divisor: f64) -> f64 {
    let sum_in = |unit: f64| terms.clone().fold(0.0, |sum, term| sum + term / unit);
    match sum_in(1.0) {
        sum if sum.is_finite() => sum / divisor,
        _ => sum_in(LARGE_UNIT) / divisor * LARGE_UNIT,
    }
}

/// A sum of squared differences, which is `sum * unit * unit`.
pub struct Squares {
    sum: f64,
    unit: f64,
}

impl Squares {
    pub fn between(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let counted_in = |unit: f64| {
            let differences = pairs.clone().map(|(a, b)| a / unit - b / unit);
            Self { sum: differences.map(|difference| difference * difference).sum(), unit }
        };
        let plain = counted_in(1.0);
        if plain.sum.is_finite() { plain } else { counted_in(LARGE_UNIT) }
    }

    pub fn over(&self, divisor: f64) -> f64 {
        self.sum / divisor * self.unit * self.unit
    }

    /// `1 / sqrt(self / count + eps)`.
    pub fn rstd(&self, count: f64, eps: f64) -> f64 {
        (self.sum / count + eps / self.unit / self.unit).sqrt().recip() / self.unit
    }
}

/// The mean, and the squared distances from it.
pub fn moments(values: impl Iterator<Item = f64> + Clone) -> (f64, Squares) {
    let count = values.clone().count() as f64;
    let rough = sum_over(values.clone(), count);
    // The square of the mean's own rounding error could overflow, so a second pass takes it out.
    let error = sum_over(values.clone().map(|x| x - rough), count);
    let mean = if error.is_finite() { rough + error } else { rough };
    (mean, Squares::between(values.map(|x| (x, mean))))
}
