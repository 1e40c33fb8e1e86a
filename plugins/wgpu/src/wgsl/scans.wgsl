// A running product of floats, as a significand and a separate exponent. A scan multiplies runs of
// neighbours first, and such a product can overflow or vanish where no product from the start does.

// The significand is from 1 up to 2. A zero, an infinity or a NaN stays as it is.
fn factor_of(x: f32) -> Acc {
  let size = magnitude_bits(x);
  if size == 0u || !is_finite(x) { return Acc(x, 0); }
  // A subnormal is its bits times 2^-149.
  let tiny = size < 0x00800000u;
  let bits = select(size, bitcast<u32>(f32(size)), tiny);
  let significand = bitcast<f32>((bits & 0x7fffffu) | 0x3f800000u);
  return Acc(with_sign(significand, x), i32(bits >> 23u) - select(127, 276, tiny));
}

fn merge_factors(a: Acc, b: Acc) -> Acc {
  let product = factor_of(a.v0 * b.v0);
  return Acc(product.v0, clamp(a.v1 + b.v1 + product.v1, -0x20000000, 0x20000000));
}

fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }

// The exponent goes in as two halves, each of which a float can hold.
fn product_of(a: Acc) -> f32 {
  let exponent = clamp(a.v1, -252, 254);
  return settled(a.v0 * power_of_two(exponent >> 1u)) * power_of_two(exponent - (exponent >> 1u));
}
