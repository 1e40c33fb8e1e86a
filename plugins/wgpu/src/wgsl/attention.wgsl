// Attention and its gradients, with no matrix of scores in memory.
//
// A workgroup owns 32 positions, queries or keys, and goes through the other side 32 at a time.
// Each of its 64 threads holds a 4 by 4 block of the 32 by 32 scores. They become weights, pass
// through shared memory, and multiply the other side's rows into 32 * CHUNKS columns of the
// result. Wider results take more workgroups. The forward pass keeps a running maximum and sum.
//
// A query's weights are exp(score - top) / total. Usually lse serves as the top, with a total of 1.
// But a large lse has rounded the logarithm of the total away, so the gradients first find that
// query's own top and total again. A forward pass in PARTS also keeps the two apart.
//
// KIND is `forward`, `totals` (that search), `slopes` (dq and dk) or `values` (dv). The tensors are
// named by their part: scores are own times other, slopes are own_slope times other_slope, and
// weights multiply mixed. A tensor's steps are (column, position, head, batch).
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

// The columns of a query's statistics. Its delta is dy times y.
const TOP = 0u;
const TOTAL = 1u;
const DELTA = 2u;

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

// From 64 on, the rounding of a log-sum-exp would move a weight by 4e-6 and more.
fn is_coarse(lse: f32) -> bool { return is_finite(lse) && abs(lse) >= 64.0; }

// What two parts of a query's keys, each with its top and total, add to the total of both.
fn part_totals(tops: vec2<f32>, totals: vec2<f32>) -> vec2<f32> {
  let top = maximum_f(tops.x, tops.y);
  return totals * vec2(weight_of(tops.x, top), weight_of(tops.y, top));
}

// A query that sees no key has a total of 0, and gives zeros.
fn inverse_total(total: f32) -> f32 { return select(1.0 / total, 0.0, magnitude_bits(total) == 0u); }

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

fn totals_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> { return forward_weights(scores, first); }

// Where four queries from `first` on are, in a tensor with these steps. Missing ones repeat the last.
fn query_places(first: u32, steps: vec4<u32>) -> vec4<u32> {
  let last = select(p.sizes.x, p.range.y, OWNS_KEYS) - 1u;
  return min(first + vec4(0u, 1u, 2u, 3u), vec4(last)) * steps.y + dot(seat.yz, steps.zw);
}

// One statistic of the four queries of this thread's block.
fn query_statistic(column: u32, first: u32) -> vec4<f32> {
  let at = query_places(select(seat.x, first + 4u * block_place.y, OWNS_KEYS), p.statistics_steps) + column;
  return vec4(statistics_get(at.x), statistics_get(at.y), statistics_get(at.z), statistics_get(at.w));
}

// A value for each query, at each of that query's places in the block.
fn query_block(values: vec4<f32>) -> mat4x4<f32> {
  if OWNS_KEYS { return mat4x4(values.xxxx, values.yyyy, values.zzzz, values.wwww); }
  return mat4x4(values, values, values, values);
}

fn values_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> {
  let tops = query_block(query_statistic(TOP, first));
  let shares = query_block(1.0 / query_statistic(TOTAL, first));
  return mat4x4(
    weights_of(scores[0], tops[0]) * shares[0],
    weights_of(scores[1], tops[1]) * shares[1],
    weights_of(scores[2], tops[2]) * shares[2],
    weights_of(scores[3], tops[3]) * shares[3],
  );
}

fn score_slopes(chances: vec4<f32>, slopes: vec4<f32>) -> vec4<f32> {
  return select(chances * slopes * p.scale, vec4(0.0), chances == vec4(0.0));
}

fn slopes_weights(scores: mat4x4<f32>, first: u32) -> mat4x4<f32> {
  let chances = values_weights(scores, first);
  let products = row_products(OWN_SLOPE, p.own_slope_steps, p.other_slope_steps, first, p.sizes.w);
  let slopes = transpose(products) - query_block(query_statistic(DELTA, first));
  return mat4x4(
    score_slopes(chances[0], slopes[0]),
    score_slopes(chances[1], slopes[1]),
    score_slopes(chances[2], slopes[2]),
    score_slopes(chances[3], slopes[3]),
  );
}

// Each of these gives what a thread's four rows of results are multiplied by in the end.
fn values_finish(leads: bool) -> vec4<f32> { return vec4(1.0); }
fn slopes_finish(leads: bool) -> vec4<f32> { return vec4(1.0); }

fn forward_finish(leads: bool) -> vec4<f32> {
  let sums = across_threads(running_sum, false);
  let at = query_places(seat.x, p.lse_steps);
  for (var i = 0u; i < 4u; i++) {
    if leads && seat.x + i < p.sizes.x {
      lse_put(at[i], running_top[i] + select(log_f(sums[i]), 0.0, PARTS));
      if PARTS { lse_put(at[i] + TOTAL, sums[i]); }
    }
  }
  return vec4(inverse_total(sums.x), inverse_total(sums.y), inverse_total(sums.z), inverse_total(sums.w));
}

// Adds this launch's keys to the statistics of the queries that need it, which are also its result.
fn totals_finish(leads: bool) -> vec4<f32> {
  let sums = across_threads(running_sum, false);
  let lse_at = query_places(seat.x, p.lse_steps);
  let at = query_places(seat.x, p.statistics_steps);
  for (var i = 0u; i < 4u; i++) {
    if leads && seat.x + i < p.sizes.x && is_coarse(lse_get(lse_at[i])) {
      let tops = vec2(statistics_get(at[i] + TOP), running_top[i]);
      let parts = part_totals(tops, vec2(statistics_get(at[i] + TOTAL), sums[i]));
      result_put(at[i] + TOP, maximum_f(tops.x, tops.y));
      // With no key so far, any total but 0 will do.
      result_put(at[i] + TOTAL, max(parts.x + parts.y, 1.0));
    }
  }
  return vec4(1.0);
}

// A workgroup's block of columns, its tile of own positions, its head and its batch.
fn group_place(group: u32) -> vec4<u32> {
  let counts = vec4((p.range.z + 32u * CHUNKS - 1u) / (32u * CHUNKS), (p.sizes.x + 31u) / 32u, p.counts.xy);
  return unravel(group, max(counts, vec4(1u)));
}

// A workgroup searches only if one of its queries has a coarse lse.
fn totals_main(group: u32, thread: u32) {
  let place = group_place(group);
  if place.w >= p.counts.y { return; }
  var found = false;
  for (var query = 32u * place.y; query < min(32u * place.y + 32u, p.sizes.x); query++) {
    found |= is_coarse(lse_get(dot(vec3(query, place.zw), p.lse_steps.yzw)));
  }
  if found { attention_main(group, thread); }
}

fn attention_main(group: u32, thread: u32) {
  let place = group_place(group);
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
    let weights = KIND_weights(scores, first);
    if !MIXES { continue; }
    stage_own(weights, block_place.yx);
    for (var chunk = 0u; chunk < CHUNKS; chunk++) {
      let corner = vec2(first_column + 32u * chunk, first);
      stage_other(fetch_rows(MIXED, p.mixed_steps, corner, p.range.zy), block_place);
      results[chunk] = multiply_tiles(results[chunk], 32u);
    }
  }

  let scale = KIND_finish(place.x == 0u && block_place.y == 0u);
  if !MIXES { return; }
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
