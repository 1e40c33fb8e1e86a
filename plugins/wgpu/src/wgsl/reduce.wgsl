// The accumulators that several folds share.

// An integer that orders floats, with both zeros equal and NaN above all. With `least`, the order
// of the numbers is reversed. No key is the smallest i32.
fn order_key(x: f32, least: bool) -> i32 {
  let size = i32(magnitude_bits(x));
  return select(select(size, -size, (bitcast<i32>(x) < 0) != least), 0x7fffffff, isnan_f(x));
}

// (largest, sum of exp(x - largest)). Equal maxima may both be infinite, and are not subtracted.
fn merge_exponentials(a: Acc, b: Acc) -> Acc {
  var merged = a;
  let scale = select(exp_f(-abs(a.v0 - b.v0)), 1.0, a.v0 == b.v0);
  merged.v0 = maximum_f(a.v0, b.v0);
  merged.v1 = select(a.v1 + b.v1 * scale, b.v1 + a.v1 * scale, b.v0 > a.v0);
  return merged;
}

// That sum, or NaN for a row with no finite maximum.
fn sum_of_exponentials(a: Acc) -> f32 { return select(not_a_number(), a.v1, is_finite(a.v0)); }

// A sum can overflow on the way to a total or mean that fits. So a second sum runs beside it, in
// units of 2^64, where small terms may be lost. It is used only if the first is not finite.
fn term_of(x: f32) -> Acc { return Acc(x, settled(x * 0x1p-64f)); }

// The weight comes first, since it may bring a square that overflows back into range.
fn weighted_square(x: f32, weight: f32) -> Acc {
  let small = settled(x * 0x1p-32f);
  return Acc(settled(weight * x) * x, settled(weight * small) * small);
}

// Whether a run has not overflowed, and its accumulator then: see `fold_run`.
fn mean_fits(a: Acc) -> bool { return is_finite(a.v0); }
fn mean_derived(a: Acc) -> Acc { return term_of(a.v0); }

fn sum_of(a: Acc) -> f32 { return select(a.v1 * 0x1p64f, a.v0, is_finite(a.v0)); }

fn sum_over(a: Acc, divisor: f32) -> f32 {
  if is_finite(a.v0) { return div_f(a.v0, divisor); }
  // Rounding must not take the mean of the largest floats to infinity.
  let small = settled(div_f(a.v1, divisor));
  let is_rounded_up = is_finite(small) && abs(small) >= 0x1p64f && abs(small) < 0x1.0001p64f;
  return select(small * 0x1p64f, with_sign(0x1.fffffep127f, small), is_rounded_up);
}

// A quarter of x - first. That never overflows, and a large mean costs it no accuracy.
fn quarter_gap(x: f32, first: f32) -> f32 { return fma(0.25, x, -0.25 * first); }

// (x - mean) * rstd, even where the difference overflows.
fn standardized(x: f32, mean: f32, rstd: f32) -> f32 {
  return settled(quarter_gap(x, mean)) * settled(4.0 * rstd);
}

// Moments are the count, the mean of the quarter gaps, and the sum of the squared distances from
// the mean twice: as it is, and in units of 2^176 for when that overflows.
fn moments_of(x: f32, first: f32) -> Acc {
  let squares = select(not_a_number(), 0.0, is_finite(x));
  return Acc(1.0, settled(quarter_gap(x, first)), squares, squares);
}

// They merge so that nothing cancels.
fn merge_moments(a: Acc, b: Acc) -> Acc {
  let count = a.v0 + b.v0;
  let share = b.v0 / count;
  let gap = b.v1 - a.v1;
  let small = settled(gap * 0x1p-88f);
  let weight = 16.0 * share * a.v0;
  return Acc(count, a.v1 + gap * share, a.v2 + b.v2 + gap * (gap * weight), a.v3 + b.v3 + small * (small * weight));
}

fn moments_fits(a: Acc) -> bool { return is_finite(a.v2); }
fn moments_derived(a: Acc) -> Acc { return Acc(a.v0, a.v1, a.v2, settled(a.v2 * 0x1p-88f) * 0x1p-88f); }

fn mean_of(a: Acc, first: f32) -> f32 { return 4.0 * settled(settled(0.25 * first) + a.v1); }

fn variance_of(a: Acc, divisor: f32) -> f32 {
  if is_finite(a.v2) { return div_f(a.v2, divisor); }
  return settled(div_f(a.v3, divisor) * 0x1p88f) * 0x1p88f;
}

// 4 / sqrt(squares / count + eps), where `scaled` is that sum of squares in units of 2^176. It is a
// normal number for any finite x.
fn quarter_rrms(squares: f32, scaled: f32, count: f32, eps: f32) -> f32 {
  if is_finite(squares) { return 4.0 * quick_rsqrt(squares / count + eps); }
  return settled(quick_rsqrt(scaled / count)) * 0x1p-86f;
}

// 4 / sqrt(variance + eps), which standardizes quarter gaps.
fn quarter_rstd(a: Acc, eps: f32) -> f32 { return quarter_rrms(a.v2, a.v3, a.v0, eps); }

// A square in both units, where no mean is taken off.
fn square_of(x: f32) -> Acc {
  let small = settled(x * 0x1p-88f);
  return Acc(x * x, small * small);
}

fn squares_fits(a: Acc) -> bool { return is_finite(a.v0); }
fn squares_derived(a: Acc) -> Acc { return Acc(a.v0, settled(a.v0 * 0x1p-88f) * 0x1p-88f); }
