// Random numbers, by Philox4x32-10, and ranges. The generator supplies two pairs of 64-bit numbers:
// p.key is the seed and the first counter, and p.counting a range's start and step.

fn philox(block: u32) -> vec4<u32> {
  var counter = vec4(add_l(p.key.zw, vec2(block, 0u)), 0u, 0u);
  var key = p.key.xy;
  for (var turn = 0; turn < 10; turn++) {
    let first = mul_wide(0xd2511f53u, counter.x);
    let second = mul_wide(0xcd9e8d57u, counter.z);
    counter = vec4(second.y ^ counter.y ^ key.x, second.x, first.y ^ counter.w ^ key.y, first.x);
    key += vec2(0x9e3779b9u, 0xbb67ae85u);
  }
  return counter;
}

// A thread that takes four neighbours computes their block once. The number is the block's plus 1.
var<private> drawn_number: u32;
var<private> drawn_block: vec4<u32>;

// Element i's 24 random bits.
fn draw(i: u32) -> u32 {
  if drawn_number != (i >> 2u) + 1u {
    drawn_number = (i >> 2u) + 1u;
    drawn_block = philox(i >> 2u);
  }
  let pair = select(drawn_block.xy, drawn_block.zw, (i & 2u) != 0u);
  return select(pair.x, pair.y, (i & 1u) != 0u) >> 8u;
}

fn draw_normal(i: u32) -> f32 {
  let radius = quick_sqrt(-2.0 * log_f(f32(0x1000000u - draw(i & ~1u)) * 0x1p-24f));
  let quarter = select(0x40000000u, 0u, (i & 1u) != 0u);
  return radius * sine_of_turn(vec2(0u, (draw(i | 1u) << 8u) + quarter));
}

// Arange counts in 64-bit fixed point, so that its error does not grow with i.
fn counted(i: u32) -> vec2<u32> { return add_l(p.counting.xy, mul_l(p.counting.zw, vec2(i, 0u))); }
