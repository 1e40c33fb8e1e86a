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

// (count, mean, sum of squared distances from the mean), merged so that nothing cancels.
fn merge_moments(a: Acc, b: Acc) -> Acc {
  let count = a.v0 + b.v0;
  let gap = b.v1 - a.v1;
  let moved = gap * (b.v0 / count);
  return Acc(count, a.v1 + moved, a.v2 + b.v2 + gap * moved * a.v0);
}

// The moments of one element, taken from a first one so that a large mean costs no accuracy.
fn moments_of(x: f32, first: f32) -> Acc {
  return Acc(1.0, x - first, select(not_a_number(), 0.0, is_finite(x)));
}
