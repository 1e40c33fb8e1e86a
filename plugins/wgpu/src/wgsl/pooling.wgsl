// Windows over an image, and resampling. Coordinates before the image have wrapped, so they
// count as too large.
//
// Pairs are (down, across). The generator supplies image_get, and of these what a kernel uses:
//   p.height, p.width     the image's size
//   p.window              a pooling's window, and its stride
//   p.steps               the image's steps, and its size
//   p.down, p.across      a resampling's rule for each axis: see `sample_at`
//   BLENDS                whether it is bilinear

fn is_pixel(row: u32, column: u32) -> bool { return row < p.height && column < p.width; }

fn pixel_or(at: u32, row: u32, column: u32, outside: f32) -> f32 {
  let inside = is_pixel(row, column);
  return select(outside, image_get(select(0u, at, inside)), inside);
}

// How many elements of the window that starts here an average counts. p.counted is the first
// height and width that count, and then their bounds.
fn window_size(row: u32, column: u32) -> f32 {
  let start = bitcast<vec2<i32>>(vec2(row, column));
  let range = bitcast<vec4<i32>>(p.counted);
  let size = min(start + vec2<i32>(p.window.xy), range.zw) - max(start, range.xy);
  return f32(size.x) * f32(size.y);
}

// Of the windows that could hold a pixel, the one `back` places before the last, or a place past
// the output if that one does not hold it. p.window is the size and the stride, and p.outputs the
// output's size and the padding.
fn covering_window(pixel: vec2<u32>, back: vec2<u32>) -> vec2<u32> {
  let padded = pixel + p.outputs.zw;
  let spot = padded / p.window.zw - back;
  return select(p.outputs.xy, spot, padded - spot * p.window.zw < p.window.xy);
}

// (i * other + extra) / own, where the product may need 64 bits.
fn rescaled(i: u32, own: u32, other: u32, extra: u32) -> u32 {
  return divide_long(add_l(mul_wide(i, other), vec2(extra, 0u)), vec2(own, 0u)).x;
}

// Lay an image of sizes.xy over one of sizes.zw. A pixel of the first then overlaps those of the
// second from the result's xy up to its zw. That is an adaptive pooling's window, and with the
// sizes swapped, the windows that hold a pixel.
fn overlap(pixel: vec2<u32>, sizes: vec4<u32>) -> vec4<u32> {
  return vec4(
    rescaled(pixel.x, sizes.x, sizes.z, 0u),
    rescaled(pixel.y, sizes.y, sizes.w, 0u),
    rescaled(pixel.x + 1u, sizes.x, sizes.z, sizes.x - 1u),
    rescaled(pixel.y + 1u, sizes.y, sizes.w, sizes.y - 1u));
}

fn area(window: vec4<u32>) -> f32 { return f32(window.z - window.x) * f32(window.w - window.y); }

// Where an output samples its input: between two places, with the second one's share.
struct Sample { first: u32, second: u32, share: f32 }

// Output i lies at (i * rule.x + rule.y) / rule.z, exactly, in an input of length rule.w.
fn sample_at(i: u32, rule: vec4<u32>) -> Sample {
  let place = relu_l(add_l(mul_wide(i, rule.x), long_of(bitcast<i32>(rule.y))));
  let first = divide_long(place, vec2(rule.z, 0u)).x;
  let share = f32(place.x - first * rule.z) / f32(rule.z);
  return Sample(first, min(first + 1u, rule.w - 1u), select(0.0, share, BLENDS));
}

fn sample_row(start: u32, across: Sample) -> f32 {
  let left = image_get(start + across.first * p.steps.y);
  if !BLENDS { return left; }
  return left * (1.0 - across.share) + image_get(start + across.second * p.steps.y) * across.share;
}

fn resample(plane: u32, row: u32, column: u32) -> f32 {
  let down = sample_at(row, p.down);
  let across = sample_at(column, p.across);
  let upper = sample_row(plane + down.first * p.steps.x, across);
  if !BLENDS { return upper; }
  return upper * (1.0 - down.share) + sample_row(plane + down.second * p.steps.x, across) * down.share;
}

// The first output that can sample input j.
fn first_sampler(j: u32, rule: vec4<u32>) -> u32 {
  if j == 0u || rule.x == 0u { return 0u; }
  let place = relu_l(sub_l(mul_wide(j - u32(BLENDS), rule.z), long_of(bitcast<i32>(rule.y))));
  return divide_long(add_l(place, vec2(rule.x - 1u, 0u)), vec2(rule.x, 0u)).x;
}

fn sample_weight(i: u32, j: u32, rule: vec4<u32>) -> f32 {
  let taken = sample_at(i, rule);
  return select(0.0, 1.0 - taken.share, taken.first == j) + select(0.0, taken.share, taken.second == j);
}

// What a pixel gets from the output that lies `ahead` of the first which can sample it.
fn resample_backward(plane: u32, pixel: vec2<u32>, ahead: vec2<u32>) -> f32 {
  let spot = vec2(first_sampler(pixel.x, p.down), first_sampler(pixel.y, p.across)) + ahead;
  if any(spot >= p.steps.zw) { return 0.0; }
  let weight = sample_weight(spot.x, pixel.x, p.down) * sample_weight(spot.y, pixel.y, p.across);
  return select(weight * image_get(plane + dot(spot, p.steps.xy)), 0.0, weight == 0.0);
}
