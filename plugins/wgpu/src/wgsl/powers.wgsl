// pow of f32, which is exact wherever the answer is an f32.
//
// It is 2^(b * log2(a)) in fixed point, with some bits to spare before its one rounding. Floats
// give only first guesses and the small ends of the series. So the result does not rest on a
// device's division, exp2, log2 or fma, nor on the order that its compiler gives to a sum.

fn mul_high(a: u32, b: u32) -> u32 { return mul_wide(a, b).y; }

// A finite number that is not 0 has the magnitude `digits * 2^(exponent - 23)`, with 24 digits.
struct Binary { digits: u32, exponent: i32 }

fn binary_of(x: f32) -> Binary {
  let bits = magnitude_bits(x);
  let missing = max(countLeadingZeros(bits), 8u) - 8u;
  return Binary(((bits << missing) & 0x7fffffu) | 0x800000u, i32(max(bits >> 23u, 1u)) - 127 - i32(missing));
}

// An unsigned value times 2^n, where that fits.
fn scale_long(x: vec2<u32>, n: i32) -> vec2<u32> {
  return select(shift_down(x, u32(min(-n, 63))), shift_up(x, u32(n)), n >= 0);
}

// |log2(m / 2^24)| in units of 2^-(32 + scale), where m / 2^24 lies from sqrt(1/2) to sqrt(2).
struct Logarithm { size: u32, scale: u32 }

// With s = (m - 1) / (m + 1), the logarithm is (2 / ln 2) * s * (1 + s^2 / 3 + s^4 / 5 + ...).
fn log2_near_one(m: u32) -> Logarithm {
  let distance = max(m, 0x1000000u) - min(m, 0x1000000u);
  let divisor = m + 0x1000000u;
  // The scale keeps 31 or 32 digits of s however small it is.
  let room = countLeadingZeros(distance | 1u) - 8u;
  let scale = room + u32((distance << (room + 1u)) < divisor);
  let dividend = distance << scale;
  // A guess at 20 digits of the quotient leaves a remainder that 32 bits hold exactly.
  let inverse = 1.0 / f32(divisor);
  let guess = u32(f32(dividend) * inverse * 0x1p20f);
  let rest = bitcast<i32>((dividend << 20u) - guess * divisor);
  let s = (guess << 12u) + bitcast<u32>(i32(round(f32(rest) * inverse * 0x1p12f)));

  // s^2 in units of 2^-36, and the series in units of 2^-30.
  let square = mul_high(s, s) >> min(2u * scale - 4u, 31u);
  let z = f32(square) * 0x1p-36f;
  let tail = z * (0.577078016 + z * (0.412198583 + z * (0.320598898 + z * (0.262308189 + z * 0.221953083))));
  let series = 0xb8aa3b29u + ((mul_high(square, 0xf6384ee2u + u32(tail * 0x1p32f)) + 32u) >> 6u);
  return Logarithm(mul_high(s, series), scale - 2u);
}

// The f32 nearest to 2^x, for an x from -256 to 256 in units of 2^-32.
fn exp2_fixed(x: vec2<u32>) -> f32 {
  // Taylor's series of the fraction, in units of 2^-31.
  let f = f32(x.x) * 0x1p-32f;
  let end = 1.32154868e-06 + f * (1.0178086e-07 + f * (7.05491162e-09 + f * 4.44553827e-10));
  let tail = f * (0.00961812911 + f * (0.00133335581 + f * (0.000154035304 + f * (1.52527338e-05 + f * end))));
  let cubic = 0x1ebfbe00u + mul_high(x.x, 0x071ac236u + u32(tail * 0x1p31f));
  let digits = 0x40000000u + (mul_high(x.x, 0x58b90bfcu + mul_high(x.x, cubic)) >> 1u);

  // The leading digit carries into the exponent. A subnormal drops more than 7 digits.
  let exponent = bitcast<i32>(x.y) + 126;
  let dropped = u32(7 - min(exponent, 0));
  let rounded = select(((digits >> (dropped - 1u)) + 1u) >> 1u, 0u, dropped > 31u);
  return bitcast<f32>(min((u32(max(exponent, 0)) << 23u) + rounded, 0x7f800000u));
}

// |a|^b for finite numbers that are not 0, where |a| is not 1.
fn finite_power(a: f32, b: f32) -> f32 {
  // |a| is 2^whole * m / 2^24.
  let base = binary_of(a);
  let halved = base.digits > 0xb504f3u;
  let whole = base.exponent + i32(halved);
  let part = log2_near_one(base.digits << u32(!halved));

  let part_size = f32(part.size) * bitcast<f32>((95u - part.scale) << 23u);
  let estimate = clamp(b, -1e20, 1e20) * (f32(whole) + select(part_size, -part_size, halved));
  if abs(estimate) > 160.0 { return select(0.0, infinity(), estimate > 0.0); }

  let power = binary_of(b);
  let of_whole = scale_long(vec2(u32(abs(whole)) * power.digits, 0u), power.exponent + 9);
  let of_part = scale_long(mul_wide(part.size, power.digits), power.exponent - 23 - i32(part.scale));
  let sum = add_l(select(of_whole, neg_l(of_whole), whole < 0), select(of_part, neg_l(of_part), halved));
  return exp2_fixed(select(sum, neg_l(sum), bitcast<i32>(b) < 0));
}

fn pow_f(a: f32, b: f32) -> f32 {
  // The common exponents have shorter ways, which are also exact wherever they can be.
  if eq_f(b, 1.0) { return a; }
  if eq_f(b, 2.0) { return a * a; }
  if eq_f(b, 3.0) { return a * a * a; }
  if bitcast<u32>(a) - 0x00800000u < 0x7f000000u {
    // a is positive and normal.
    if eq_f(b, 0.5) { return sqrt_f(a); }
    if eq_f(b, -0.5) { return rsqrt_f(a); }
  }
  if magnitude_bits(b) == 0u || bitcast<u32>(a) == 0x3f800000u { return 1.0; }
  if either_nan(a, b) { return not_a_number(); }
  let whole = !is_finite(b) | (floor(b) == b);
  if a < 0.0 && is_finite(a) && !whole { return not_a_number(); }
  let size = magnitude_bits(a);
  var y = 1.0;
  if size != 0x3f800000u {
    y = select(0.0, infinity(), (size > 0x3f800000u) == (bitcast<i32>(b) >= 0));
    if size != 0u && is_finite(a) && is_finite(b) { y = finite_power(a, b); }
  }
  let odd = whole && abs(b) < 16777216.0 && (u32(abs(b)) & 1u) != 0u;
  return select(y, with_sign(y, a), odd);
}
