// Attention and its gradients, with no matrix of scores in memory.
//
// A workgroup owns 32 positions, queries or keys, and goes through the other side 32 at a time.
// Each of its 64 threads holds a 4 by 4 block of the 32 by 32 scores. They become weights, pass
// through shared memory, and multiply the other side's rows into 32 * CHUNKS columns of the
// result. Wider results take more workgroups. The forward pass keeps a running maximum and sum.
//
// KIND is `forward`, `slopes` (dq and dk) or `values` (dv). The tensors are named by their
// part: scores are own times other, slopes are own_slope times other_slope, and weights multiply
// mixed. A tensor's steps are (column, position, head, batch).
// p.sizes is the own positions, the other ones, the width and the value width.
// p.range is the first other position of this launch, their bound, the result's width and the
// causal offset. p.counts is the heads, the batch, the heads to a group, and whether it is causal.

var<workgroup> own_tile: array<vec4<f32>, 256>;
var<workgroup> other_tile: array<vec4<f32>, 256>;

// The first of a thread's four own positions, the head and the batch.
var<private> seat: vec3<u32>;
// The thread's block: down the own positions, and across the other positions or the columns.
var<private> block_place: vec2<u32>;

// Which tensor `fetch_rows` reads.
const OWN = 0u;
const OTHER = 1u;
const OWN_SLOPE = 2u;
const OTHER_SLOPE = 3u;
const MIXED = 4u;

fn attention_get(tensor: u32, at: u32) -> f32 {
  switch tensor {
    case OWN: { return own_get(at); }
    case OTHER: { return other_get(at); }
    case OWN_SLOPE: { return own_slope_get(at); }
    case OTHER_SLOPE: { return other_slope_get(at); }
    default: { return mixed_get(at); }
  }
}

// Four columns at one position, with zeros outside `bounds`, which is (columns, positions).
fn fetch_row(tensor: u32, steps: vec4<u32>, spot: vec4<u32>, bounds: vec2<u32>) -> vec4<f32> {
  let four = vec4(0u, 1u, 2u, 3u);
  let valid = (spot.x + four < bounds.xxxx) & vec4(spot.y < bounds.y);
  let at = select(vec4(0u), dot(spot, steps) + four * steps.x, valid);
  let row = vec4(attention_get(tensor, at.x), attention_get(tensor, at.y), attention_get(tensor, at.z), attention_get(tensor, at.w));
  return select(vec4(0.0), row, valid);
}

// This thread's four columns at four positions, of the tile at `corner`.
fn fetch_rows(tensor: u32, steps: vec4<u32>, corner: vec2<u32>, bounds: vec2<u32>) -> mat4x4<f32> {
  let head = select(seat.y / p.counts.z, seat.y, tensor == OWN || tensor == OWN_SLOPE);
  let spot = vec4(corner + 4u * block_place.yx, head, seat.z);
  let down = vec4(0u, 1u, 0u, 0u);
  return mat4x4(
    fetch_row(tensor, steps, spot, bounds),
    fetch_row(tensor, steps, spot + down, bounds),
    fetch_row(tensor, steps, spot + 2u * down, bounds),
    fetch_row(tensor, steps, spot + 3u * down, bounds),
  );
}

// A tile is 32 steps of a sum by 8 vectors, permuted in each group of four steps against bank
// conflicts. `place` is the group and the vector.
fn tile_slot(place: vec2<u32>) -> u32 { return 32u * place.x + (place.x ^ place.y); }

fn stage_own(block: mat4x4<f32>, place: vec2<u32>) {
  let slot = tile_slot(place);
  own_tile[slot] = block[0];
  own_tile[slot + 8u] = block[1];
  own_tile[slot + 16u] = block[2];
  own_tile[slot + 24u] = block[3];
}

fn stage_other(block: mat4x4<f32>, place: vec2<u32>) {
  let slot = tile_slot(place);
  other_tile[slot] = block[0];
  other_tile[slot + 8u] = block[1];
  other_tile[slot + 16u] = block[2];
  other_tile[slot + 24u] = block[3];
}

// Adds this thread's block of the product of the two tiles, over at most `depth` steps.
fn multiply_tiles(given: mat4x4<f32>, depth: u32) -> mat4x4<f32> {
  var sums = given;
  workgroupBarrier();
  for (var group = 0u; 4u * group < min(depth, 32u); group++) {
    let own = tile_slot(vec2(group, block_place.x));
    let other = tile_slot(vec2(group, block_place.y));
    sums = add_products(sums, own_tile[own], other_tile[other]);
    sums = add_products(sums, own_tile[own + 8u], other_tile[other + 8u]);
    sums = add_products(sums, own_tile[own + 16u], other_tile[other + 16u]);
    sums = add_products(sums, own_tile[own + 24u], other_tile[other + 24u]);
  }
  workgroupBarrier();
  return sums;
}

// The products of the own rows with the other side's from `first` on.
fn row_products(own: u32, own_steps: vec4<u32>, other_steps: vec4<u32>, first: u32, width: u32) -> mat4x4<f32> {
  var sums = mat4x4<f32>();
  for (var column = 0u; column < width; column += 32u) {
    let mine = fetch_rows(own, own_steps, vec2(column, seat.x & ~31u), vec2(width, p.sizes.x));
    let theirs = fetch_rows(own + 1u, other_steps, vec2(column, first), vec2(width, p.range.y));
    stage_own(transpose(mine), block_place.yx);
    stage_other(transpose(theirs), block_place.yx);
    sums = multiply_tiles(sums, width - column);
  }
  return sums;
}

// A scaled and masked score, or minus infinity where the query does not see the key.
fn masked_score(product: f32, own: u32, other: u32) -> f32 {
  let ahead = bitcast<i32>(select(other - own, own - other, OWNS_KEYS));
  if own >= p.sizes.x || other >= p.range.y || (p.counts.w != 0u && ahead > bitcast<i32>(p.range.w)) {
    return minus_infinity();
  }
  let mask = mask_get(dot(vec4(other, own, seat.yz), p.mask_steps));
  if MASK_ADDS { return product * p.scale + f32(mask); }
  return select(minus_infinity(), product * p.scale, bool(mask));
}

fn masked_row(products: vec4<f32>, own: u32, other: u32) -> vec4<f32> {
  return vec4(
    masked_score(products.x, own, other),
    masked_score(products.y, own, other + 1u),
    masked_score(products.z, own, other + 2u),
    masked_score(products.w, own, other + 3u),
  );
}

// exp(score - top), where a hidden score gives 0 even in a row that is all hidden.
fn weight_of(score: f32, top: f32) -> f32 { return select(exp_f(score - top), 0.0, is_minus_infinity(score)); }

// log(exp(a) + exp(b)).
fn log_of_both(a: f32, b: f32) -> f32 {
  let top = maximum_f(a, b);
  return top + log_f(weight_of(a, top) + weight_of(b, top));
}

fn weights_of(scores: vec4<f32>, top: vec4<f32>) -> vec4<f32> {
  return vec4(weight_of(scores.x, top.x), weight_of(scores.y, top.y), weight_of(scores.z, top.z), weight_of(scores.w, top.w));
}

// For each of four own positions, the largest or the sum of the values of the 8 threads across.
fn across_threads(values: vec4<f32>, largest: bool) -> vec4<f32> {
  let first = 8u * block_place.x;
  own_tile[first + block_place.y] = values;
  workgroupBarrier();
  var all_of_them = own_tile[first];
  for (var i = 1u; i < 8u; i++) {
    all_of_them = select(all_of_them + own_tile[first + i], max(all_of_them, own_tile[first + i]), largest);
  }
  workgroupBarrier();
  return all_of_them;
}

fn scale_rows(m: mat4x4<f32>, by: vec4<f32>) -> mat4x4<f32> { return mat4x4(m[0] * by.x, m[1] * by.y, m[2] * by.z, m[3] * by.w); }

var<private> results: array<mat4x4<f32>, CHUNKS>;
// The forward pass's running maxima, and this thread's share of the running sums.
var<private> running_top: vec4<f32>;
var<private> running_sum: vec4<f32>;

// Each of these turns a block of scores into weights. Both have a vector for each other position.
fn forward_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> {
  let top = max(running_top, across_threads(max(max(scores[0], scores[1]), max(scores[2], scores[3])), true));
  let kept = weights_of(running_top, top);
  let weights = mat4x4(weights_of(scores[0], top), weights_of(scores[1], top), weights_of(scores[2], top), weights_of(scores[3], top));
  running_top = top;
  running_sum = running_sum * kept + (weights[0] + weights[1]) + (weights[2] + weights[3]);
  for (var chunk = 0u; chunk < CHUNKS; chunk++) { results[chunk] = scale_rows(results[chunk], kept); }
  return weights;
}

// Where the queries of one other position and four own ones are, in a tensor of statistics.
fn query_places(other: u32, steps: vec4<u32>) -> vec4<u32> {
  let own = min(seat.x + vec4(0u, 1u, 2u, 3u), vec4(p.sizes.x - 1u));
  return select(own, vec4(min(other, p.range.y - 1u)), OWNS_KEYS) * steps.y + dot(seat.yz, steps.zw);
}

fn probabilities(scores: vec4<f32>, other: u32) -> vec4<f32> {
  let at = query_places(other, p.lse_steps);
  return weights_of(scores, vec4(lse_get(at.x), lse_get(at.y), lse_get(at.z), lse_get(at.w)));
}

fn score_slopes(chances: vec4<f32>, slopes: vec4<f32>, other: u32) -> vec4<f32> {
  let at = query_places(other, p.delta_steps);
  let delta = vec4(delta_get(at.x), delta_get(at.y), delta_get(at.z), delta_get(at.w));
  return select(chances * (slopes - delta) * p.scale, vec4(0.0), chances == vec4(0.0));
}

fn values_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> {
  let other = first + 4u * block_place.y;
  return mat4x4(
    probabilities(scores[0], other),
    probabilities(scores[1], other + 1u),
    probabilities(scores[2], other + 2u),
    probabilities(scores[3], other + 3u),
  );
}

fn slopes_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> {
  let other = first + 4u * block_place.y;
  let chances = values_weights(scores, first);
  let slopes = transpose(row_products(OWN_SLOPE, p.own_slope_steps, p.other_slope_steps, first, p.sizes.w));
  return mat4x4(
    score_slopes(chances[0], slopes[0], other),
    score_slopes(chances[1], slopes[1], other + 1u),
    score_slopes(chances[2], slopes[2], other + 2u),
    score_slopes(chances[3], slopes[3], other + 3u),
  );
}

// Each of these gives what a thread's four rows of results are multiplied by in the end.
fn values_finish(leads: bool) -> vec4<f32> { return vec4(1.0); }
fn slopes_finish(leads: bool) -> vec4<f32> { return vec4(1.0); }

fn forward_finish(leads: bool) -> vec4<f32> {
  let sums = across_threads(running_sum, false);
  let at = query_places(0u, p.lse_steps);
  for (var i = 0u; i < 4u; i++) {
    if leads && seat.x + i < p.sizes.x { lse_put(at[i], running_top[i] + log_f(sums[i])); }
  }
  return select(1.0 / sums, vec4(0.0), (bitcast<vec4<u32>>(sums) << vec4(1u)) == vec4(0u));
}

fn attention_main(group: u32, thread: u32) {
  let counts = vec4((p.range.z + 32u * CHUNKS - 1u) / (32u * CHUNKS), (p.sizes.x + 31u) / 32u, p.counts.xy);
  let place = unravel(group, max(counts, vec4(1u)));
  if place.w >= p.counts.y { return; }
  block_place = vec2(thread / 8u, thread % 8u);
  seat = vec3(32u * place.y + 4u * block_place.x, place.zw);
  running_top = vec4(minus_infinity());
  let first_column = 32u * CHUNKS * place.x;

  var range = bitcast<vec2<i32>>(p.range.xy);
  if p.counts.w != 0u && OWNS_KEYS {
    range.x = max(range.x, i32(32u * place.y) - bitcast<i32>(p.range.w));
  } else if p.counts.w != 0u {
    range.y = min(range.y, i32(32u * place.y) + 32 + bitcast<i32>(p.range.w));
  }
  for (var first = u32(range.x); i32(first) < range.y; first += 32u) {
    let products = row_products(OWN, p.own_steps, p.other_steps, first, p.sizes.z);
    let other = first + 4u * block_place.y;
    let scores = transpose(mat4x4(
      masked_row(products[0], seat.x, other),
      masked_row(products[1], seat.x + 1u, other),
      masked_row(products[2], seat.x + 2u, other),
      masked_row(products[3], seat.x + 3u, other),
    ));
    stage_own(KIND_weights(scores, first), block_place.yx);
    for (var chunk = 0u; chunk < CHUNKS; chunk++) {
      let corner = vec2(first_column + 32u * chunk, first);
      stage_other(fetch_rows(MIXED, p.mixed_steps, corner, p.range.zy), block_place);
      results[chunk] = multiply_tiles(results[chunk], 32u);
    }
  }

  let scale = KIND_finish(place.x == 0u && block_place.y == 0u);
  for (var chunk = 0u; chunk < CHUNKS; chunk++) {
    // A copy is indexed, so that the results themselves can stay in registers.
    var block = scale_rows(results[chunk], scale);
    let corner = vec4(first_column + 32u * chunk + 4u * block_place.y, seat);
    for (var n = 0u; n < 16u; n++) {
      let spot = corner + vec4(n & 3u, n >> 2u, 0u, 0u);
      if spot.x < p.range.z && spot.y < p.sizes.x { result_put(dot(spot, p.result_steps), block[n >> 2u][n & 3u]); }
    }
  }
}
