// Convolutions with many groups and a column or two in each, in all three directions.
//
// Nothing is shared between groups, so there is no tile. A thread takes four neighbouring groups,
// which are one load where channels are last, and a strip of four outputs along a row. A row of the
// window is cut into runs of RUN taps. A run's strip needs only SOURCES pixels, each loaded once:
// output i meets tap t in source i * STRIDE + t, or at the other end of the run if MIRRORED.
//
// The generator supplies `image` and `factor`, which is the weights or dy, and `finish`. Also:
//   p.lengths                       the threads, along the axes that each main function names
//   p.groups, p.columns, p.depth    the groups, and the outputs and the inputs of each
//   p.height, p.width               the image's size
//   p.output_height, p.output_width, p.window_height, p.window_width
//   p.start, p.step, p.reach        (down, across): output i and tap j meet at start + i * step + j * reach
//   p.source_step                   the pixels from one source to the next
//   p.image_steps                   along (row, column, input, batch), and p.image_group
//   p.factor_steps                  the same for dy, with the column as input; for the weights, along
//                                   (tap row, tap column, input, column). And p.factor_group
//   CHANNELS_LAST                   whether neighbouring threads, and the outputs of `finish`, lie along the groups

var<private> strip_sources: array<vec4<f32>, SOURCES>;

// Loads what the strip at `output` (row, column) needs for the run at `tap` (row, column), from four
// groups' planes.
fn load_sources(planes: vec4<u32>, output: vec2<u32>, tap: vec2<u32>) {
  let pixel = p.start.xy + output * p.step.xy + tap * p.reach.xy - vec2(0u, select(0u, RUN - 1u, MIRRORED));
  let width = select(0u, p.width, pixel.x < p.height);
  let first = dot(pixel, p.image_steps.xy);
  for (var n = 0u; n < SOURCES; n++) {
    let inside = pixel.y + n * p.source_step < width;
    let at = select(0u, first + n * (p.source_step * p.image_steps.y), inside);
    strip_sources[n] = select(vec4(0.0), image_decode4(image_load4(planes + at)), inside);
  }
}

fn source_of(output: u32, tap: u32) -> vec4<f32> { return strip_sources[output * STRIDE + select(tap, RUN - 1u - tap, MIRRORED)]; }

fn next_run(tap: vec2<u32>) -> vec2<u32> { return select(vec2(tap.x + 1u, 0u), tap + vec2(0u, RUN), tap.y + RUN < p.window_width); }

// A thread's four groups, and its three other coordinates. The groups' axis is the first or the last.
struct Seat { groups: vec4<u32>, first_group: u32, others: vec3<u32>, exists: bool }

fn seat_of(group: u32, thread: u32) -> Seat {
  let place = unravel(group * 256u + thread, p.lengths);
  let first = 4u * select(place.w, place.x, CHANNELS_LAST);
  return Seat(four_below(first, p.groups), first, select(place.xyz, place.yzw, CHANNELS_LAST), place.w < p.lengths.w);
}

// The convolution, or the image's gradient. The threads' other axes are (strip, row, image and
// column). The output is [image, row, pixel, column, group], or with pixel and group swapped.
fn depthwise_main(group: u32, thread: u32) {
  let seat = seat_of(group, thread);
  if !seat.exists { return; }
  let output = vec2(seat.others.y, 4u * seat.others.x);
  let image = seat.others.z / p.columns;
  let column = seat.others.z % p.columns;
  var sums: mat4x4<f32>;
  for (var input = 0u; input < p.depth; input++) {
    let planes = seat.groups * p.image_group + dot(vec2(input, image), p.image_steps.zw);
    let window = seat.groups * p.factor_group + dot(vec2(input, column), p.factor_steps.zw);
    for (var tap = vec2(0u); tap.x < p.window_height; tap = next_run(tap)) {
      load_sources(planes, output, tap);
      let run = window + dot(tap, p.factor_steps.xy);
      for (var t = 0u; t < RUN; t++) {
        let weights = factor_decode4(factor_load4(run + t * p.factor_steps.y));
        for (var i = 0u; i < 4u; i++) { sums[i] = fma(source_of(i, t), weights, sums[i]); }
      }
    }
  }
  if !CHANNELS_LAST { sums = transpose(sums); }
  let begin = select(vec2(seat.first_group, output.y), vec2(output.y, seat.first_group), CHANNELS_LAST);
  let end = select(vec2(p.groups, p.output_width), vec2(p.output_width, p.groups), CHANNELS_LAST);
  for (var line = begin.x; line < min(begin.x + 4u, end.x); line++) {
    finish_four(sums[0], Spot(vec4(line, output.x, image, 0u), vec4(0u)), vec4(begin.y, column, 0u, 0u), end.y);
    sums = mat4x4(sums[1], sums[2], sums[3], sums[0]);
  }
}

// The weights' gradient. A thread sums one run over every p.parts-th of the batch's p.strips strips.
// The other axes are (part, run and tap row, input and column). The output is
// [tap row, tap column, input, part, column, group].
fn depthwise_weights_main(group: u32, thread: u32) {
  let seat = seat_of(group, thread);
  if !seat.exists { return; }
  let tap = vec2(seat.others.y * RUN / p.window_width, seat.others.y * RUN % p.window_width);
  let input = seat.others.z / p.columns;
  let column = seat.others.z % p.columns;
  var sums: array<vec4<f32>, RUN>;
  for (var strip = seat.others.x; strip < p.strips; strip += p.parts) {
    let across = (p.output_width + 3u) / 4u;
    let line = strip / across;
    let image = line / p.output_height;
    let output = vec2(line - image * p.output_height, 4u * (strip - line * across));
    load_sources(seat.groups * p.image_group + dot(vec2(input, image), p.image_steps.zw), output, tap);
    let first = seat.groups * p.factor_group + dot(vec4(output, column, image), p.factor_steps);
    var slopes: mat4x4<f32>;
    for (var i = 0u; i < 4u; i++) { slopes[i] = factor_decode4(factor_load4(first + select(0u, i * p.factor_steps.y, output.y + i < p.output_width))); }
    for (var i = 0u; i < 4u; i++) {
      if output.y + i >= p.output_width { break; }
      for (var t = 0u; t < RUN; t++) { sums[t] = fma(source_of(i, t), slopes[i], sums[t]); }
    }
  }
  for (var t = 0u; t < RUN; t++) {
    finish_four(sums[t], Spot(vec4(input, tap.y + t, tap.x, 0u), vec4(0u)), vec4(seat.first_group, column, seat.others.x, 0u), p.groups);
  }
}
