// The functions of f32, for named operations, programs and epilogues alike.
//
// A driver may assume that there is no NaN or infinity, so those are told by their bits and made
// from the parameter p.infinity. Of the built-in functions only exp, sqrt and the roundings are
// accurate everywhere, and only the roundings are exact.

fn decode_f32(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn not_a_number() -> f32 { return decode_f32(bitcast<u32>(p.infinity) | 0x400000u); }
fn infinity() -> f32 { return p.infinity; }
fn minus_infinity() -> f32 { return neg_f(p.infinity); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn isnan_f(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
fn is_minus_infinity(x: f32) -> bool { return bitcast<u32>(x) == 0xff800000u; }
fn either_nan(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) > 0x7f800000u; }
fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, isnan_f(x)); }

// The magnitude of `size` with the sign of `x`. Merging their bits would be one instruction of
// AVX-512, whose operands lavapipe with LLVM 15 can mix up.
fn with_sign(size: f32, x: f32) -> f32 {
  return select(abs(size), -abs(size), bitcast<i32>(x) < 0);
}

fn add_f(a: f32, b: f32) -> f32 { return a + b; }
fn sub_f(a: f32, b: f32) -> f32 { return a - b; }
fn mul_f(a: f32, b: f32) -> f32 { return a * b; }
fn minimum_f(a: f32, b: f32) -> f32 { return select(min(a, b), not_a_number(), either_nan(a, b)); }
fn maximum_f(a: f32, b: f32) -> f32 { return select(max(a, b), not_a_number(), either_nan(a, b)); }
fn eq_f(a: f32, b: f32) -> bool { return !either_nan(a, b) & (a == b); }
fn ne_f(a: f32, b: f32) -> bool { return !eq_f(a, b); }
fn lt_f(a: f32, b: f32) -> bool { return !either_nan(a, b) & (a < b); }
fn le_f(a: f32, b: f32) -> bool { return !either_nan(a, b) & (a <= b); }
fn gt_f(a: f32, b: f32) -> bool { return lt_f(b, a); }
fn ge_f(a: f32, b: f32) -> bool { return le_f(b, a); }

// A GPU divides by a reciprocal and a product, which misses exact quotients such as 41 / 41 and flushes
// the reciprocal of a huge divisor. This quotient of the significands is corrected by its residual,
// taken exactly in integers, and so rounds as IEEE's does wherever all three numbers are normal.
fn div_f(a: f32, b: f32) -> f32 {
  let sizes = vec2(magnitude_bits(a), magnitude_bits(b));
  let significands = bitcast<vec2<i32>>((sizes & vec2(0x7fffffu)) | vec2(0x800000u));
  let divisor = significands.y;
  let is_less = u32(significands.x < divisor);
  let dividend = significands.x << is_less;
  let inverse = 1.0 / f32(divisor);
  var quotient = i32(f32(dividend) * inverse * 0x1p23f);
  quotient += i32(floor(f32(division_rest(dividend, quotient, divisor)) * inverse + 0.5));
  let twice = 2 * division_rest(dividend, quotient, divisor);
  quotient += i32(twice > divisor) - i32(twice < -divisor);

  // The quotient's leading bit adds the last 1 to the exponent.
  let exponent = i32(sizes.x >> 23u) - i32(sizes.y >> 23u) + 126 - i32(is_less);
  let size = min((u32(clamp(exponent, 0, 254)) << 23u) + u32(quotient), 0x7f800000u);
  let exact = bitcast<f32>(size | ((bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u));
  let are_normal = sizes - 0x800000u < vec2(0x7f000000u);
  // An infinity over a huge divisor must not meet a reciprocal of 0.
  let rough = a / select(b, with_sign(1.0, b), are_normal.y && !is_finite(a));
  return select(rough, exact, all(are_normal) && exponent >= 0);
}

// dividend * 2^23 - quotient * divisor. Both terms wrap, but their difference is small.
fn division_rest(dividend: i32, quotient: i32, divisor: i32) -> i32 {
  return bitcast<i32>((u32(dividend) << 23u) - u32(quotient) * u32(divisor));
}

// C's fmod, exactly: a long division of the significands as integers, eight bits at a turn.
fn fmod_f(a: f32, b: f32) -> f32 {
  let sizes = vec2(magnitude_bits(a), magnitude_bits(b));
  if !is_finite(a) || isnan_f(b) || sizes.y == 0u { return not_a_number(); }
  if sizes.x < sizes.y { return a; }
  // Each size is its significand times 2^(scale - 149).
  let scales = max(sizes >> vec2(23u), vec2(1u)) - 1u;
  let significands = sizes - (scales << vec2(23u));
  var rest = significands.x % significands.y;
  for (var left = scales.x - scales.y; left > 0u; left -= min(left, 8u)) {
    rest = (rest << min(left, 8u)) % significands.y;
  }
  let shift = min(countLeadingZeros(rest) - 8u, scales.y);
  let bits = select((rest << shift) + ((scales.y - shift) << 23u), 0u, rest == 0u);
  return bitcast<f32>(bits | (bitcast<u32>(a) & 0x80000000u));
}

fn neg_f(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }
fn abs_f(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn sign_f(x: f32) -> f32 { return select(with_sign(1.0, x), 0.0, isnan_f(x) | (magnitude_bits(x) == 0u)); }
fn floor_f(x: f32) -> f32 { return floor(x); }
fn ceil_f(x: f32) -> f32 { return ceil(x); }
fn round_f(x: f32) -> f32 { return round(x); }
fn relu_f(x: f32) -> f32 { return keep_nan(x, max(x, 0.0)); }
fn relu6_f(x: f32) -> f32 { return keep_nan(x, clamp(x, 0.0, 6.0)); }

// As accurate as the device's own, which can miss the root of a square.
fn quick_sqrt(x: f32) -> f32 {
  let same = !is_finite(x) | (magnitude_bits(x) == 0u);
  return select(select(sqrt(x), x, same), not_a_number(), lt_f(x, 0.0));
}

fn quick_rsqrt(x: f32) -> f32 { return 1.0 / quick_sqrt(x); }

// An exact root has at most 12 bits, so it is the nearest such number, and its square is exact.
fn sqrt_f(x: f32) -> f32 {
  let root = quick_sqrt(x);
  let short_root = bitcast<f32>((bitcast<u32>(root) + 0x800u) & 0xfffff000u);
  return select(root, short_root, is_finite(root) & (short_root * short_root == x));
}

// Only a power of four has an exact reciprocal root, which its exponent gives.
fn rsqrt_f(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  let is_power_of_four = (bits & 0x80ffffffu) == 0x00800000u && is_finite(x);
  return select(quick_rsqrt(x), bitcast<f32>(0x5f400000u - (bits >> 1u)), is_power_of_four);
}

fn exp_f(x: f32) -> f32 {
  let within = select(exp(clamp(x, -104.0, 88.72283)), 0.0, x < -104.0);
  return keep_nan(x, select(within, infinity(), x > 88.72283));
}

// log((1 + s) / (1 - s)) for |s| < 0.18.
fn log_of_ratio(s: f32) -> f32 {
  let z = s * s;
  return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * (1.0 / 9.0)))));
}

fn log_f(x: f32) -> f32 {
  // A subnormal is its bits times 2^-149.
  let tiny = magnitude_bits(x) < 0x00800000u;
  let bits = select(magnitude_bits(x), bitcast<u32>(f32(magnitude_bits(x))), tiny);
  let exponent = bitcast<i32>(bits - 0x3f3504f3u) >> 23u;
  let m = bitcast<f32>(bits - (bitcast<u32>(exponent) << 23u));
  let y = f32(exponent - select(0, 149, tiny)) * 0.69314718 + log_of_ratio((m - 1.0) / (m + 1.0));
  if magnitude_bits(x) == 0u { return minus_infinity(); }
  if bitcast<i32>(x) < 0 { return not_a_number(); }
  return select(x, y, is_finite(x));
}

fn log1p_f(x: f32) -> f32 {
  if magnitude_bits(x) < 0x3e800000u { return log_of_ratio(x / (2.0 + x)); }
  return log_f(1.0 + x);
}

// 32 bits of 2 / pi, counted from 32 places before the point.
fn two_over_pi(start: u32) -> u32 {
  var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  let shift = start & 31u;
  return (words[start >> 5u] << shift) | ((words[(start >> 5u) + 1u] >> 1u) >> (31u - shift));
}

// The sine of `quarters` right angles plus r, for |r| <= pi / 4.
fn sine_from_quarter(quarters: u32, r: f32) -> f32 {
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)))));
  let y = select(sine, cosine, (quarters & 1u) != 0u);
  return select(y, -y, (quarters & 2u) != 0u);
}

// The sine of a fraction of a turn, given in units of 2^-64.
fn sine_of_turn(turn: vec2<u32>) -> f32 {
  let quarters = (turn.y + 0x20000000u) >> 30u;
  let rest = vec2(turn.x, turn.y - (quarters << 30u));
  let size = abs_l(rest);
  let r = (f32(size.y) + f32(size.x) * 0x1p-32f) * (6.28318531 * 0x1p-32f);
  return sine_from_quarter(quarters, select(r, -r, is_negative(rest)));
}

// sin(|x| + quarters * pi / 2). The turns are counted in integers, which is exact for any x and
// which no compiler can reorder.
fn shifted_sine(x: f32, quarters: u32) -> f32 {
  let bits = magnitude_bits(x);
  if bits < 0x3f490fdbu { return sine_from_quarter(quarters, abs(x)); }
  if !is_finite(x) { return not_a_number(); }
  let m = (bits & 0x7fffffu) | 0x800000u;
  let start = (bits >> 23u) - 120u;
  let low = vec2(mul_wide(m, two_over_pi(start + 64u)).y, m * two_over_pi(start) + (quarters << 30u));
  return sine_of_turn(add_l(mul_wide(m, two_over_pi(start + 32u)), low));
}

fn sin_f(x: f32) -> f32 { return shifted_sine(x, (bitcast<u32>(x) >> 31u) * 2u); }
fn cos_f(x: f32) -> f32 { return shifted_sine(x, 1u); }

fn atan_f(x: f32) -> f32 {
  let size = min(abs(x), 1e20);
  var t = size;
  var base = 0.0;
  if size > 2.41421356 {
    t = -1.0 / size;
    base = 1.57079633;
  } else if size > 0.41421356 {
    t = (size - 1.0) / (size + 1.0);
    base = 0.78539816;
  }
  let z = t * t;
  let tail = 1.0 / 9.0 + z * (-1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0 + z * (1.0 / 17.0))));
  let series = t + t * z * (-1.0 / 3.0 + z * (1.0 / 5.0 + z * (-1.0 / 7.0 + z * tail)));
  return keep_nan(x, with_sign(base + series, x));
}

fn tanh_f(x: f32) -> f32 {
  let size = min(abs(x), 10.0);
  let z = size * size;
  let near = size + size * z * (-1.0 / 3.0 + z * (2.0 / 15.0 + z * (-17.0 / 315.0 + z * (62.0 / 2835.0))));
  let far = 1.0 - 2.0 / (exp(2.0 * size) + 1.0);
  return keep_nan(x, with_sign(select(far, near, size < 0.3), x));
}

fn sigmoid_f(x: f32) -> f32 {
  let e = exp_f(-abs(x));
  return keep_nan(x, select(1.0, e, x < 0.0) / (1.0 + e));
}

// erf(x) for |x| <= 0.5, by its Taylor series.
fn erf_near(x: f32) -> f32 {
  let z = x * x;
  return 1.12837917 * x * (1.0 + z * (-1.0 / 3.0 + z * (0.1 + z * (-1.0 / 42.0 + z * (1.0 / 216.0 - z * (1.0 / 1320.0))))));
}

// 1 - erf(x) for x >= 0.5. The polynomial is a least-squares fit with a relative error of 1.1e-7.
fn erfc_far(x: f32) -> f32 {
  let size = min(x, 10.4);
  let t = 2.0 / (2.0 + size);
  let tail = 0.128326547 + t * (-0.0207469708 + t * (-0.141656604 + t * 0.0647825993));
  return t * (0.282127523 + t * (0.281416713 + t * (0.25241223 + t * (0.153501252 + t * tail)))) * exp_f(-size * size);
}

fn erf_f(x: f32) -> f32 {
  return keep_nan(x, select(with_sign(1.0 - erfc_far(abs(x)), x), erf_near(x), abs(x) < 0.5));
}

// The normal distribution's cumulative function.
fn normal_below(x: f32) -> f32 {
  let t = x * 0.70710678;
  let tail = 0.5 * erfc_far(abs(t));
  return select(select(1.0 - tail, tail, x < 0.0), 0.5 + 0.5 * erf_near(t), abs(t) < 0.5);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which neither overflows nor cancels.
fn tanh_gate(x: f32) -> f32 {
  let t = clamp(x, -20.0, 20.0);
  return sigmoid_f(1.59576912 * (t + 0.044715 * t * t * t));
}

fn silu_f(x: f32) -> f32 { return x * sigmoid_f(x); }
fn gelu_f(x: f32) -> f32 { return x * normal_below(x); }
fn gelu_tanh_f(x: f32) -> f32 { return x * tanh_gate(x); }
fn hardsigmoid_f(x: f32) -> f32 { return relu6_f(x + 3.0) * (1.0 / 6.0); }
fn hardswish_f(x: f32) -> f32 { return x * hardsigmoid_f(x); }

// `kind` is an activation's number in the ABI.
fn activate(kind: u32, x: f32) -> f32 {
  switch kind {
    case 1u: { return relu_f(x); }
    case 2u: { return relu6_f(x); }
    case 3u: { return tanh_f(x); }
    case 4u: { return sigmoid_f(x); }
    case 5u: { return silu_f(x); }
    case 6u: { return gelu_f(x); }
    case 7u: { return gelu_tanh_f(x); }
    case 8u: { return hardswish_f(x); }
    case 9u: { return hardsigmoid_f(x); }
    default: { return x; }
  }
}

fn identity_backward(y: f32, dy: f32) -> f32 { return dy; }
fn relu_backward(y: f32, dy: f32) -> f32 { return select(dy, 0.0, le_f(y, 0.0)); }
fn relu6_backward(y: f32, dy: f32) -> f32 { return select(dy, 0.0, le_f(y, 0.0) | ge_f(y, 6.0)); }
fn tanh_backward(y: f32, dy: f32) -> f32 { return dy * (1.0 - y * y); }
fn sigmoid_backward(y: f32, dy: f32) -> f32 { return dy * y * (1.0 - y); }

fn silu_backward(x: f32, dy: f32) -> f32 {
  let gate = sigmoid_f(x);
  return dy * gate * (1.0 + x * (1.0 - gate));
}

fn gelu_backward(x: f32, dy: f32) -> f32 {
  return dy * (normal_below(x) + x * 0.39894228 * exp_f(-0.5 * x * x));
}

fn gelu_tanh_backward(x: f32, dy: f32) -> f32 {
  let gate = tanh_gate(x);
  let t = clamp(x, -20.0, 20.0);
  return dy * (gate + x * (gate * (1.0 - gate) * 1.59576912 * (1.0 + 0.134145 * t * t)));
}

fn hardswish_backward(x: f32, dy: f32) -> f32 {
  return select(select(dy * (x * (1.0 / 3.0) + 0.5), dy, ge_f(x, 3.0)), 0.0, le_f(x, -3.0));
}

fn hardsigmoid_backward(x: f32, dy: f32) -> f32 {
  return select(0.0, dy * (1.0 / 6.0), lt_f(abs(x), 3.0));
}

// x itself, by a way that fast math cannot see through, so that it cannot regroup a sum around it.
fn settled(x: f32) -> f32 { return bitcast<f32>(min(bitcast<u32>(x), 0xffffffffu - u32(isnan_f(x)))); }
