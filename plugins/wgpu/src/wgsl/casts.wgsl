// Conversions between dtypes, done on the bits, so that they round alike on every device and need
// no optional feature. A decoder takes its element from the low bits of a word.

fn decode_bool(bits: u32) -> bool { return (bits & 0xffu) != 0u; }
fn decode_u8(bits: u32) -> i32 { return i32(bits & 0xffu); }
fn decode_u16(bits: u32) -> i32 { return i32(bits & 0xffffu); }
fn decode_i8(bits: u32) -> i32 { return bitcast<i32>(bits << 24u) >> 24u; }
fn decode_i16(bits: u32) -> i32 { return bitcast<i32>(bits << 16u) >> 16u; }
fn decode_i32(bits: u32) -> i32 { return bitcast<i32>(bits); }
fn decode_bf16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }

// HALVES is `exact` in casts, and where the device's own conversion has failed the self-test.
fn decode_f16(bits: u32) -> f32 { return HALVES_f16(bits); }
fn unpacked_f16(bits: u32) -> f32 { return unpack2x16float(bits).x; }

fn exact_f16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let wide = select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u);
  return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}

// Drops 1 to 31 low bits, rounding to nearest even.
fn round_off(bits: u32, count: u32) -> u32 {
  return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

fn encode_bf16(x: f32) -> u32 { return select(round_off(bitcast<u32>(x), 16u), 0x7fc0u, isnan_f(x)); }

// pack2x16float would not do, since it truncates on some devices.
fn encode_f16(x: f32) -> u32 {
  let size = magnitude_bits(x);
  let normal = min(round_off(size - 0x38000000u, 13u), 0x7c00u);
  // The last bit of 0.5 is worth a subnormal half's, so the addition does the rounding.
  let tiny = bitcast<u32>(bitcast<f32>(size) + 0.5) - 0x3f000000u;
  let bits = select(select(normal, tiny, size < 0x38800000u), 0x7e00u, isnan_f(x));
  return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn int_of_float(x: f32) -> i32 {
  if isnan_f(x) { return 0; }
  return select(i32(clamp(x, -2147483648.0, 2147483520.0)), 0x7fffffff, x >= 2147483648.0);
}

fn int_of_long(x: vec2<u32>) -> i32 {
  return bitcast<i32>(minimum_l(maximum_l(x, vec2(0x80000000u, 0xffffffffu)), vec2(0x7fffffffu, 0u)).x);
}

fn word_of_long(x: vec2<u32>) -> u32 { return select(x.x, 0xffffffffu, x.y != 0u); }

// The f32 of m * 2^(exponent - 190), where m's top bit is set. With `odd` an inexact result gets
// an odd last bit, so that a second rounding, to a half, is the same as a single one.
fn pack_float(negative: bool, exponent: i32, m: vec2<u32>, odd: bool) -> f32 {
  let sticky = (m.y >> 2u) | u32(((m.y & 3u) | m.x) != 0u);
  let count = u32(clamp(7 - exponent, 6, 31));
  let to_odd = (sticky >> count) | u32((sticky << (32u - count)) != 0u);
  let size = (u32(clamp(exponent - 1, 0, 254)) << 23u) + select(round_off(sticky, count), to_odd, odd);
  return bitcast<f32>(min(size, 0x7f800000u) | (u32(negative) << 31u));
}

fn float_of_long(x: vec2<u32>, signed: bool, odd: bool) -> f32 {
  if x.y == 0u && x.x < 0x1000000u { return f32(x.x); }
  let size = select(x, abs_l(x), signed);
  let zeros = leading_zeros(size);
  return pack_float(signed && is_negative(x), 190 - i32(zeros), shift_up(size, zeros), odd);
}

fn is_nan_double(x: vec2<u32>) -> bool { return is_below(vec2(0u, 0x7ff00000u), vec2(x.x, x.y & 0x7fffffffu)); }
fn exponent_of_double(x: vec2<u32>) -> i32 { return i32((x.y >> 20u) & 0x7ffu) - 1023; }
fn digits_of_double(x: vec2<u32>) -> vec2<u32> { return shift_up(x, 11u) | vec2(0u, 0x80000000u); }

fn float_of_double(x: vec2<u32>, odd: bool) -> f32 {
  if is_nan_double(x) { return not_a_number(); }
  if exponent_of_double(x) == -1023 { return bitcast<f32>(x.y & 0x80000000u); }
  return pack_float(is_negative(x), exponent_of_double(x) + 127, digits_of_double(x), odd);
}

fn double_of(x: f32) -> vec2<u32> {
  var size = magnitude_bits(x);
  var bias = select(1792u, 896u, is_finite(x));
  if size < 0x00800000u {
    bias = select(896u - 149u, 0u, size == 0u);
    size = bitcast<u32>(f32(size));
  }
  return vec2(size << 29u, ((size >> 3u) + (bias << 20u)) | (bitcast<u32>(x) & 0x80000000u));
}

fn double_of_long(x: vec2<u32>, signed: bool) -> vec2<u32> {
  if all(x == vec2(0u)) { return x; }
  let size = select(x, abs_l(x), signed);
  let zeros = leading_zeros(size);
  let m = shift_up(size, zeros);
  let up = ((m.x & 0x7ffu) + 0x3ffu + ((m.x >> 11u) & 1u)) >> 11u;
  let head = ((1085u - zeros) << 20u) | (u32(signed && is_negative(x)) << 31u);
  return add_l(shift_down(m, 11u), vec2(up, head));
}

// Truncates and saturates, with 0 for NaN.
fn long_of_double(x: vec2<u32>, signed: bool) -> vec2<u32> {
  let exponent = exponent_of_double(x);
  if is_nan_double(x) || exponent < 0 || (is_negative(x) && !signed) { return vec2(0u); }
  if exponent >= select(64, 63, signed) {
    let most = vec2(0xffffffffu, select(0xffffffffu, 0x7fffffffu, signed));
    return select(most, ~most, is_negative(x));
  }
  let size = shift_down(digits_of_double(x), u32(63 - exponent));
  return select(size, neg_l(size), is_negative(x));
}
