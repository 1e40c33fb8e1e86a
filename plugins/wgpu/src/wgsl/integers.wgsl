// The functions of bool (_b), of integers up to 32 bits (_i) and of i64 (_l).
// An i64 is two words, the low one first, so it works the same on every device.

fn isnan_b(x: bool) -> bool { return false; }
fn add_b(a: bool, b: bool) -> bool { return a | b; }
fn mul_b(a: bool, b: bool) -> bool { return a & b; }
fn minimum_b(a: bool, b: bool) -> bool { return a & b; }
fn maximum_b(a: bool, b: bool) -> bool { return a | b; }
fn eq_b(a: bool, b: bool) -> bool { return a == b; }
fn ne_b(a: bool, b: bool) -> bool { return a != b; }
fn lt_b(a: bool, b: bool) -> bool { return !a & b; }
fn le_b(a: bool, b: bool) -> bool { return !a | b; }
fn gt_b(a: bool, b: bool) -> bool { return a & !b; }
fn ge_b(a: bool, b: bool) -> bool { return a | !b; }

fn isnan_i(x: i32) -> bool { return false; }
fn neg_i(x: i32) -> i32 { return 0 - x; }
fn abs_i(x: i32) -> i32 { return select(x, neg_i(x), x < 0); }
fn sign_i(x: i32) -> i32 { return clamp(x, -1, 1); }
fn relu_i(x: i32) -> i32 { return max(x, 0); }
fn relu6_i(x: i32) -> i32 { return clamp(x, 0, 6); }
fn add_i(a: i32, b: i32) -> i32 { return a + b; }
fn sub_i(a: i32, b: i32) -> i32 { return a - b; }
fn mul_i(a: i32, b: i32) -> i32 { return a * b; }
fn minimum_i(a: i32, b: i32) -> i32 { return min(a, b); }
fn maximum_i(a: i32, b: i32) -> i32 { return max(a, b); }
fn eq_i(a: i32, b: i32) -> bool { return a == b; }
fn ne_i(a: i32, b: i32) -> bool { return a != b; }
fn lt_i(a: i32, b: i32) -> bool { return a < b; }
fn le_i(a: i32, b: i32) -> bool { return a <= b; }
fn gt_i(a: i32, b: i32) -> bool { return a > b; }
fn ge_i(a: i32, b: i32) -> bool { return a >= b; }
fn shl_i(a: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) << (bitcast<u32>(b) & 31u)); }
fn shr_i(a: i32, b: i32) -> i32 { return a >> (bitcast<u32>(b) & 31u); }

// Dividing the magnitudes avoids both cases that a device leaves undefined.
fn div_i(a: i32, b: i32) -> i32 {
  let q = bitcast<i32>(bitcast<u32>(abs_i(a)) / max(bitcast<u32>(abs_i(b)), 1u));
  return select(select(q, neg_i(q), (a ^ b) < 0), 0, b == 0);
}

fn rem_i(a: i32, b: i32) -> i32 { return select(a - div_i(a, b) * b, 0, b == 0); }

fn pow_i(a: i32, b: i32) -> i32 {
  if b < 0 && abs_i(a) != 1 { return 0; }
  var y = 1;
  var square = a;
  for (var n = bitcast<u32>(select(b, b & 1, b < 0)); n > 0u; n >>= 1u) {
    if (n & 1u) != 0u { y *= square; }
    square *= square;
  }
  return y;
}

fn long_of(x: i32) -> vec2<u32> { return bitcast<vec2<u32>>(vec2(x, x >> 31u)); }
fn is_negative(x: vec2<u32>) -> bool { return x.y >= 0x80000000u; }
fn is_below(a: vec2<u32>, b: vec2<u32>) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

// The whole product of two words.
fn mul_wide(a: u32, b: u32) -> vec2<u32> {
  let x = vec2(a & 0xffffu, a >> 16u);
  let y = vec2(b & 0xffffu, b >> 16u);
  let first = x.y * y.x + ((x.x * y.x) >> 16u);
  let second = x.x * y.y + (first & 0xffffu);
  return vec2(a * b, x.y * y.y + (first >> 16u) + (second >> 16u));
}

// Shifts of an unsigned value by fewer than 64 places.
fn shift_up(x: vec2<u32>, n: u32) -> vec2<u32> {
  let by = n & 31u;
  return select(vec2(x.x << by, (x.y << by) | ((x.x >> 1u) >> (31u - by))), vec2(0u, x.x << by), n >= 32u);
}

fn shift_down(x: vec2<u32>, n: u32) -> vec2<u32> {
  let by = n & 31u;
  return select(vec2((x.x >> by) | ((x.y << 1u) << (31u - by)), x.y >> by), vec2(x.y >> by, 0u), n >= 32u);
}

fn isnan_l(x: vec2<u32>) -> bool { return false; }
fn neg_l(x: vec2<u32>) -> vec2<u32> { return sub_l(vec2(0u), x); }
fn abs_l(x: vec2<u32>) -> vec2<u32> { return select(x, neg_l(x), is_negative(x)); }
fn sign_l(x: vec2<u32>) -> vec2<u32> { return long_of(select(i32(any(x != vec2(0u))), -1, is_negative(x))); }
fn relu_l(x: vec2<u32>) -> vec2<u32> { return select(x, vec2(0u), is_negative(x)); }
fn relu6_l(x: vec2<u32>) -> vec2<u32> { return minimum_l(relu_l(x), vec2(6u, 0u)); }
fn add_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }
fn sub_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a - b - vec2(0u, u32(a.x < b.x)); }
fn mul_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return mul_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x); }
fn minimum_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, lt_l(b, a)); }
fn maximum_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, lt_l(a, b)); }
fn eq_l(a: vec2<u32>, b: vec2<u32>) -> bool { return all(a == b); }
fn ne_l(a: vec2<u32>, b: vec2<u32>) -> bool { return any(a != b); }
fn lt_l(a: vec2<u32>, b: vec2<u32>) -> bool { return is_below(a, b) != (is_negative(a) != is_negative(b)); }
fn le_l(a: vec2<u32>, b: vec2<u32>) -> bool { return !lt_l(b, a); }
fn gt_l(a: vec2<u32>, b: vec2<u32>) -> bool { return lt_l(b, a); }
fn ge_l(a: vec2<u32>, b: vec2<u32>) -> bool { return !lt_l(a, b); }
fn shl_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return shift_up(a, b.x & 63u); }

fn shr_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let signs = vec2(select(0u, 0xffffffffu, is_negative(a)));
  return shift_down(a ^ signs, b.x & 63u) ^ signs;
}

fn leading_zeros(x: vec2<u32>) -> u32 {
  return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

// The quotient of unsigned values, where b is not 0.
fn divide_long(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (a.y | b.y) == 0u { return vec2(a.x / max(b.x, 1u), 0u); }
  var rest = a;
  var q = vec2(0u);
  for (var bit = i32(leading_zeros(b)) - i32(leading_zeros(a)); bit >= 0; bit--) {
    let multiple = shift_up(b, u32(bit));
    q = shift_up(q, 1u);
    if !is_below(rest, multiple) {
      rest = sub_l(rest, multiple);
      q.x |= 1u;
    }
  }
  return q;
}

fn div_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if all(b == vec2(0u)) { return b; }
  let q = divide_long(abs_l(a), abs_l(b));
  return select(q, neg_l(q), is_negative(a ^ b));
}

fn rem_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(sub_l(a, mul_l(div_l(a, b), b)), b, all(b == vec2(0u)));
}

fn pow_l(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if is_negative(b) && ne_l(abs_l(a), vec2(1u, 0u)) { return vec2(0u); }
  var y = vec2(1u, 0u);
  var square = a;
  for (var n = select(b, b & vec2(1u, 0u), is_negative(b)); any(n != vec2(0u)); n = shift_down(n, 1u)) {
    if (n.x & 1u) != 0u { y = mul_l(y, square); }
    square = mul_l(square, square);
  }
  return y;
}
