// A running product of floats. A scan multiplies runs of neighbours first, which f32 cannot do well:
// such a product can overflow or vanish where no product from the start does, and equal factors
// round alike in every run, so that the errors add up.
//
// So the accumulator has three fields. The first is 1 or -1, unless the product is a zero, an
// infinity or a NaN. Then come the exponent, and a significand of 32 bits whose top one is set.
fn factor_of(x: f32) -> Acc {
  let size = magnitude_bits(x);
  if size == 0u || !is_finite(x) { return Acc(x, 0, bitcast<i32>(0x80000000u)); }
  // The size is `digits` times 2^(scale - 149).
  let scale = max(size >> 23u, 1u) - 1u;
  let digits = size - (scale << 23u);
  let zeros = countLeadingZeros(digits);
  return Acc(with_sign(1.0, x), i32(scale) - i32(zeros) - 118, bitcast<i32>(digits << zeros));
}

fn merge_factors(a: Acc, b: Acc) -> Acc {
  let wide = mul_wide(bitcast<u32>(a.v2), bitcast<u32>(b.v2));
  let carry = wide.y >> 31u;
  let exact = shift_up(wide, 1u - carry);
  let rounded = max(exact.y, exact.y + (exact.x >> 31u));
  let exponent = clamp(a.v1 + b.v1 + i32(carry), -0x20000000, 0x20000000);
  return Acc(a.v0 * b.v0, exponent, bitcast<i32>(rounded));
}

fn product_of(a: Acc) -> f32 {
  if magnitude_bits(a.v0) != 0x3f800000u { return a.v0; }
  return pack_float(a.v0 < 0.0, a.v1 + 127, vec2(0u, bitcast<u32>(a.v2)), false);
}
