// Attention and its gradients, with no matrix of scores in memory.
//
// A workgroup owns 32 positions, and goes through the other side 32 at a time. Each of its 64 threads
// holds a 4 by 4 block of the 32 by 32 scores. They become weights, pass through shared memory, and
// multiply the other side's rows into 32 * CHUNKS columns of the result. Wider results take more
// workgroups. While one tile of the other side is multiplied, the next is being loaded.
//
// - `attention_main` owns queries, and keeps a running maximum and sum.
// - `gradients_main` owns keys. It makes dv and dk, and leaves the scores' gradients for dq, which is
//   a plain product. So five products make all three.
// - `totals_main` is the forward pass with no result. A query's weights are exp(score - top) / total,
//   and usually lse serves as the top, with a total of 1. But a large lse has rounded the logarithm of
//   the total away, so the gradients first find that query's own top and total again.
//
// Scores are `own` times `other`, and the weights multiply `values` into `result`. In the gradients,
// own is k, other is q, values is dy, own_values is v, result is dv and own_gradient is dk.
// `slopes` gets the scores' gradients, and `statistics` has each query's top, total and delta.
//
// The generator supplies each tensor's functions, and its p.*_steps along (column, position, head,
// batch), which for the mask and `slopes` are (other position, own position, head, batch). Also:
//   p.own_count                      the own positions
//   p.other_begin, p.other_end       the other positions of this launch
//   p.width, p.value_width           the columns of own and of values: WIDTH_CHUNKS and VALUE_CHUNKS tiles
//   CHUNKS, p.scale                  the tiles across a workgroup's results, and the scores' factor
//   p.lengths                        the workgroups along (columns, own positions, heads, batch)
//   p.sharing                        how many heads of the own side share one of the other
//   p.lead                           how far a key may be ahead of its query
//   MASKED, MASK_ADDS                whether there is a mask, and whether it is a float
//   RESIDENT                         whether the own rows stay in shared memory, in OWN_TILES tiles
//   PARTS                            whether lse gets a top and a total, since more keys are to come
//   FOURS, WHOLE_TILES               whether rows are aligned vectors, and whether they fill their tiles
//   PACE                             `unrolled` or `looped`

// A tile has 32 positions by 8 vectors, with a gap after every fourth position against bank conflicts.
const TILE_VECTORS = 264u;
var<workgroup> own_tiles: array<vec4<f32>, OWN_TILES * TILE_VECTORS>;
var<workgroup> other_tile: array<vec4<f32>, TILE_VECTORS>;
var<workgroup> weight_tile: array<vec4<f32>, TILE_VECTORS>;

// The workgroup's first column and own position, its head and its batch.
var<private> origin: vec4<u32>;
// The thread's block: down the own positions, and across the other positions or the columns.
var<private> block_down: u32;
var<private> block_across: u32;

// Which tensor `fetch_rows` reads. An own one plus OTHER is what it is multiplied with.
const OWN = 0u;
const OWN_VALUES = 1u;
const OTHER = 2u;
const VALUES = 3u;

// The columns of a query's statistics. Its delta is dy times y.
const TOP = 0u;
const TOTAL = 1u;
const DELTA = 2u;

// A thread's four columns at four positions as they were loaded, and which of each exist.
struct Rows { words: array<vec4<u32>, 4>, columns: vec4<bool>, positions: vec4<bool> }

// The next tile of the other side.
var<private> coming: Rows;

fn load_row(tensor: u32, at: vec4<u32>) -> vec4<u32> {
  switch tensor {
    case OWN: { return own_load4(at); }
    case OWN_VALUES: { return own_values_load4(at); }
    case OTHER: { return other_load4(at); }
    default: { return values_load4(at); }
  }
}

// Starts to load this thread's block of the tile with this first column and position.
fn fetch_rows(tensor: u32, column: u32, position: u32) -> Rows {
  let is_own = tensor < OTHER;
  let is_values = tensor == OWN_VALUES || tensor == VALUES;
  let steps = select(select(p.other_steps, p.values_steps, is_values), select(p.own_steps, p.own_values_steps, is_values), is_own);
  let columns = column + 4u * block_across + vec4(0u, 1u, 2u, 3u);
  let positions = position + 4u * block_down + vec4(0u, 1u, 2u, 3u);
  var rows: Rows;
  rows.columns = columns < vec4(select(p.width, p.value_width, is_values));
  if FOURS { rows.columns = rows.columns.xxxx; }
  rows.positions = positions < vec4(select(p.other_end, p.own_count, is_own));
  let head = select(origin.z / p.sharing, origin.z, is_own);
  let at = select(vec4(0u), columns * select(steps.x, 1u, FOURS), rows.columns) + head * steps.z + origin.w * steps.w;
  let lines = select(vec4(0u), positions * steps.y, rows.positions);
  rows.words = array(load_row(tensor, at + lines.x), load_row(tensor, at + lines.y), load_row(tensor, at + lines.z), load_row(tensor, at + lines.w));
  return rows;
}

// The block, which has a vector for each position. It has zeros only along what will be summed: the
// positions if it `mixes`, and otherwise the columns. The rest ends in scores that are hidden, or in
// results that are not stored.
fn block_of(rows: Rows, mixes: bool) -> mat4x4<f32> {
  let columns = rows.columns | vec4(WHOLE_TILES);
  return mat4x4(
    select(vec4(0.0), bitcast<vec4<f32>>(rows.words[0]), select(columns, rows.positions.xxxx, mixes)),
    select(vec4(0.0), bitcast<vec4<f32>>(rows.words[1]), select(columns, rows.positions.yyyy, mixes)),
    select(vec4(0.0), bitcast<vec4<f32>>(rows.words[2]), select(columns, rows.positions.zzzz, mixes)),
    select(vec4(0.0), bitcast<vec4<f32>>(rows.words[3]), select(columns, rows.positions.wwww, mixes)),
  );
}

// Where the block of four positions and four columns with these numbers starts in a tile.
fn tile_slot(positions: u32, columns: u32) -> u32 { return 33u * positions + columns; }

fn own_block(slot: u32) -> mat4x4<f32> { return mat4x4(own_tiles[slot], own_tiles[slot + 8u], own_tiles[slot + 16u], own_tiles[slot + 24u]); }
fn other_block(slot: u32) -> mat4x4<f32> { return mat4x4(other_tile[slot], other_tile[slot + 8u], other_tile[slot + 16u], other_tile[slot + 24u]); }
fn weight_block(slot: u32) -> mat4x4<f32> { return mat4x4(weight_tile[slot], weight_tile[slot + 8u], weight_tile[slot + 16u], weight_tile[slot + 24u]); }

// Where a tile of own rows is kept.
fn own_start(tensor: u32, chunk: u32) -> u32 { return select(0u, (tensor * WIDTH_CHUNKS + chunk) * TILE_VECTORS, RESIDENT); }

fn stage_own(tensor: u32, chunk: u32) {
  let block = block_of(fetch_rows(tensor, 32u * chunk, origin.y), false);
  let slot = own_start(tensor, chunk) + tile_slot(block_down, block_across);
  own_tiles[slot] = block[0];
  own_tiles[slot + 8u] = block[1];
  own_tiles[slot + 16u] = block[2];
  own_tiles[slot + 24u] = block[3];
}

fn stage_coming(mixes: bool) {
  let block = block_of(coming, mixes);
  let slot = tile_slot(block_down, block_across);
  other_tile[slot] = block[0];
  other_tile[slot + 8u] = block[1];
  other_tile[slot + 16u] = block[2];
  other_tile[slot + 24u] = block[3];
}

// Scores and weights have a vector for each other position.
fn stage_weights(weights: mat4x4<f32>) {
  let block = transpose(weights);
  let slot = tile_slot(block_down, block_across);
  weight_tile[slot] = block[0];
  weight_tile[slot + 8u] = block[1];
  weight_tile[slot + 16u] = block[2];
  weight_tile[slot + 24u] = block[3];
}

// Four steps of a product of tiles: of the weights with the other rows if it `mixes`, and otherwise
// of the other rows with the own ones at `start`.
fn add_steps(sums: mat4x4<f32>, mixes: bool, start: u32, n: u32) -> mat4x4<f32> {
  if mixes { return add_blocks(sums, transpose(weight_block(tile_slot(block_down, n))), other_block(tile_slot(n, block_across))); }
  return add_blocks(sums, transpose(other_block(tile_slot(block_across, n))), transpose(own_block(start + tile_slot(block_down, n))));
}

fn add_half(sums: mat4x4<f32>, mixes: bool, start: u32, n: u32) -> mat4x4<f32> {
  let two = add_steps(add_steps(sums, mixes, start, n), mixes, start, n + 1u);
  return add_steps(add_steps(two, mixes, start, n + 2u), mixes, start, n + 3u);
}

fn unrolled_tiles(sums: mat4x4<f32>, mixes: bool, start: u32, depth: u32) -> mat4x4<f32> {
  return add_half(add_half(sums, mixes, start, 0u), mixes, start, 4u);
}

fn looped_tiles(given: mat4x4<f32>, mixes: bool, start: u32, depth: u32) -> mat4x4<f32> {
  var sums = given;
  for (var n = 0u; 4u * n < min(depth, 32u); n++) { sums = add_steps(sums, mixes, start, n); }
  return sums;
}

// The tile to load after the last of a product: a tensor, and its first column and position.
struct Next { tensor: u32, column: u32, position: u32 }

// The own rows of `own` times the other side's from `first` on, whose first tile is coming.
fn row_products(own: u32, first: u32, next: Next) -> mat4x4<f32> {
  let chunks = select(WIDTH_CHUNKS, VALUE_CHUNKS, own == OWN_VALUES);
  var sums = mat4x4<f32>();
  for (var chunk = 0u; chunk < chunks; chunk++) {
    if !RESIDENT { stage_own(own, chunk); }
    stage_coming(false);
    if chunk + 1u < chunks {
      coming = fetch_rows(own + OTHER, 32u * chunk + 32u, first);
    } else {
      coming = fetch_rows(next.tensor, next.column, next.position);
    }
    workgroupBarrier();
    sums = PACE_tiles(sums, false, own_start(own, chunk), select(p.width, p.value_width, own == OWN_VALUES) - 32u * chunk);
    workgroupBarrier();
  }
  return sums;
}

// Each block has a vector for each own position.
var<private> results: array<mat4x4<f32>, CHUNKS>;
var<private> own_gradients: array<mat4x4<f32>, CHUNKS>;

// Adds the weights times the rows of `tensor` from `first` on, whose first tile is coming.
fn mix_rows(sums: ptr<private, array<mat4x4<f32>, CHUNKS>>, weights: mat4x4<f32>, tensor: u32, first: u32, next: Next) {
  stage_weights(weights);
  for (var chunk = 0u; chunk < CHUNKS; chunk++) {
    stage_coming(true);
    if chunk + 1u < CHUNKS {
      coming = fetch_rows(tensor, origin.x + 32u * chunk + 32u, first);
    } else {
      coming = fetch_rows(next.tensor, next.column, next.position);
    }
    workgroupBarrier();
    sums[chunk] = PACE_tiles(sums[chunk], true, 0u, p.other_end - first);
    workgroupBarrier();
  }
}

fn own_positions() -> vec4<u32> { return origin.y + 4u * block_down + vec4(0u, 1u, 2u, 3u); }

// One other position's scaled and masked scores, with minus infinity where the query does not see
// the key. What is past the own positions is never stored.
fn masked_scores(products: vec4<f32>, other: u32, owns_keys: bool) -> vec4<f32> {
  let own = bitcast<vec4<i32>>(own_positions());
  let lead = bitcast<i32>(p.lead);
  var seen = vec4(i32(other)) <= min(own + lead, vec4(i32(p.other_end) - 1));
  if owns_keys { seen = own <= vec4(select(-1, i32(other) + lead, other < p.other_end)); }
  var scores = products * p.scale;
  if MASKED {
    let line = dot(vec3(min(other, p.other_end - 1u), origin.zw), p.mask_steps.xzw);
    let at = line + min(own_positions(), vec4(p.own_count - 1u)) * p.mask_steps.y;
    let mask = vec4(mask_get(at.x), mask_get(at.y), mask_get(at.z), mask_get(at.w));
    if MASK_ADDS { scores += vec4<f32>(mask); } else { seen &= vec4<bool>(mask); }
  }
  return select(vec4(minus_infinity()), scores, seen);
}

fn scores_of(first: u32, owns_keys: bool, next: Next) -> mat4x4<f32> {
  let products = row_products(OWN, first, next);
  let other = first + 4u * block_across;
  return mat4x4(
    masked_scores(products[0], other, owns_keys),
    masked_scores(products[1], other + 1u, owns_keys),
    masked_scores(products[2], other + 2u, owns_keys),
    masked_scores(products[3], other + 3u, owns_keys),
  );
}

// exp(score - top), where a hidden score gives 0 even in a row that is all hidden.
fn weight_of(score: f32, top: f32) -> f32 { return select(exp_f(score - top), 0.0, is_minus_infinity(score)); }

// What to take from a row's scores so that the device's own exp gives those weights.
fn safe_tops(tops: vec4<f32>) -> vec4<f32> { return select(tops, vec4(0.0), bitcast<vec4<u32>>(tops) == vec4(0xff800000u)); }

// From 64 on, the rounding of a log-sum-exp would move a weight by 4e-6 and more.
fn is_coarse(lse: f32) -> bool { return is_finite(lse) && abs(lse) >= 64.0; }

// What two parts of a query's keys, each with its top and total, add to the total of both.
fn part_totals(tops: vec2<f32>, totals: vec2<f32>) -> vec2<f32> {
  let top = maximum_f(tops.x, tops.y);
  return totals * vec2(weight_of(tops.x, top), weight_of(tops.y, top));
}

// A query that sees no key has a total of 0, and gives zeros.
fn inverse_total(total: f32) -> f32 { return select(1.0 / total, 0.0, magnitude_bits(total) == 0u); }

// For each of four own positions, the largest or the sum of the values of the 8 threads across.
fn across_threads(values: vec4<f32>, largest: bool) -> vec4<f32> {
  let first = 8u * block_down;
  weight_tile[first + block_across] = values;
  workgroupBarrier();
  var all_of_them = weight_tile[first];
  for (var i = 1u; i < 8u; i++) {
    all_of_them = select(all_of_them + weight_tile[first + i], max(all_of_them, weight_tile[first + i]), largest);
  }
  workgroupBarrier();
  return all_of_them;
}

fn scale_rows(m: mat4x4<f32>, by: vec4<f32>) -> mat4x4<f32> { return mat4x4(m[0] * by.x, m[1] * by.y, m[2] * by.z, m[3] * by.w); }

// Finds the workgroup's place, and says whether it has one.
fn take_seat(group: u32, thread: u32) -> bool {
  origin = unravel(group, p.lengths) * vec4(32u * CHUNKS, 32u, 1u, 1u);
  block_down = thread / 8u;
  block_across = thread % 8u;
  return origin.w < p.lengths.w;
}

// Four queries' largest scores, and their sums of weights.
struct Softmax { top: vec4<f32>, total: vec4<f32> }

// Goes through the keys. If it `mixes`, `results` gets the weighted sums of the values.
fn attend(mixes: bool) -> Softmax {
  if RESIDENT { for (var chunk = 0u; chunk < WIDTH_CHUNKS; chunk++) { stage_own(OWN, chunk); } }
  var top = vec4(minus_infinity());
  var total = vec4(0.0);
  let end = min(i32(p.other_end), i32(origin.y) + 32 + bitcast<i32>(p.lead));
  coming = fetch_rows(OTHER, 0u, p.other_begin);
  for (var first = p.other_begin; i32(first) < end; first += 32u) {
    let keys = Next(OTHER, 0u, first + 32u);
    var next = keys;
    if mixes { next = Next(VALUES, origin.x, first); }
    let scores = scores_of(first, false, next);
    let higher = max(top, across_threads(max(max(scores[0], scores[1]), max(scores[2], scores[3])), true));
    let base = safe_tops(higher);
    let kept = exp(top - base);
    let weights = mat4x4(exp(scores[0] - base), exp(scores[1] - base), exp(scores[2] - base), exp(scores[3] - base));
    top = higher;
    total = total * kept + (weights[0] + weights[1]) + (weights[2] + weights[3]);
    if mixes {
      for (var chunk = 0u; chunk < CHUNKS; chunk++) { results[chunk] = scale_rows(results[chunk], kept); }
      mix_rows(&results, weights, VALUES, first, keys);
    }
  }
  return Softmax(top, across_threads(total, false));
}

// Stores a thread's blocks of `result`, or of `own_gradient`.
fn store_rows(sums: ptr<private, array<mat4x4<f32>, CHUNKS>>, scale: vec4<f32>, is_gradient: bool) {
  for (var chunk = 0u; chunk < CHUNKS; chunk++) {
    // A copy is indexed, so that the sums themselves can stay in registers.
    var block = scale_rows(sums[chunk], scale);
    let corner = origin + vec4(32u * chunk + 4u * block_across, 4u * block_down, 0u, 0u);
    for (var n = 0u; n < 16u; n++) {
      let spot = corner + vec4(n & 3u, n >> 2u, 0u, 0u);
      if spot.y >= p.own_count { break; }
      if is_gradient && spot.x < p.width { own_gradient_put(dot(spot, p.own_gradient_steps), block[n >> 2u][n & 3u]); }
      if !is_gradient && spot.x < p.value_width { result_put(dot(spot, p.result_steps), block[n >> 2u][n & 3u]); }
    }
  }
}

// Where some queries are, in a tensor with these steps.
fn query_places(queries: vec4<u32>, steps: vec4<u32>) -> vec4<u32> { return queries * steps.y + dot(origin.zw, steps.zw); }

fn attention_main(group: u32, thread: u32) {
  if !take_seat(group, thread) { return; }
  let softmax = attend(true);
  let total = softmax.total;
  let at = query_places(own_positions(), p.lse_steps);
  for (var i = 0u; i < 4u; i++) {
    if origin.x == 0u && block_across == 0u && own_positions()[i] < p.own_count {
      lse_put(at[i], softmax.top[i] + select(log_f(total[i]), 0.0, PARTS));
      if PARTS { lse_put(at[i] + TOTAL, total[i]); }
    }
  }
  store_rows(&results, vec4(inverse_total(total.x), inverse_total(total.y), inverse_total(total.z), inverse_total(total.w)), false);
}

// Adds this launch's keys to the statistics of the queries with a coarse lse, which are also its
// result. A workgroup that has no such query does nothing.
fn totals_main(group: u32, thread: u32) {
  if !take_seat(group, thread) { return; }
  var found = false;
  for (var query = origin.y; query < min(origin.y + 32u, p.own_count); query++) {
    found |= is_coarse(lse_get(dot(vec3(query, origin.zw), p.lse_steps.yzw)));
  }
  if !found { return; }
  let softmax = attend(false);
  let lse_at = query_places(own_positions(), p.lse_steps);
  let at = query_places(own_positions(), p.statistics_steps);
  for (var i = 0u; i < 4u; i++) {
    if block_across == 0u && own_positions()[i] < p.own_count && is_coarse(lse_get(lse_at[i])) {
      let tops = vec2(statistics_get(at[i] + TOP), softmax.top[i]);
      let parts = part_totals(tops, vec2(statistics_get(at[i] + TOTAL), softmax.total[i]));
      result_put(at[i] + TOP, maximum_f(tops.x, tops.y));
      // With no key so far, any total but 0 will do.
      result_put(at[i] + TOTAL, max(parts.x + parts.y, 1.0));
    }
  }
}

// The statistics of this thread's four queries, with a vector for each column. Missing queries
// repeat the last.
fn query_statistics(first: u32) -> mat4x4<f32> {
  let at = query_places(min(first + 4u * block_across + vec4(0u, 1u, 2u, 3u), vec4(p.other_end - 1u)), p.statistics_steps);
  return transpose(mat4x4(statistics_row(at.x), statistics_row(at.y), statistics_row(at.z), statistics_row(at.w)));
}

fn statistics_row(at: u32) -> vec4<f32> { return statistics_decode4(statistics_load4(at + vec4(0u, 1u, 2u, 3u))); }

fn score_slopes(chances: vec4<f32>, products: vec4<f32>, delta: f32) -> vec4<f32> {
  return select(chances * (products - delta) * p.scale, vec4(0.0), chances == vec4(0.0));
}

// Stores the gradients of the scores of this thread's four keys. Their rows are padded to fours.
fn store_slopes(slopes: mat4x4<f32>, first: u32) {
  let key = own_positions().x;
  if origin.x > 0u || key >= p.own_count { return; }
  for (var i = 0u; i < 4u; i++) {
    let query = first + 4u * block_across + i;
    let four = array(slopes[i].x, slopes[i].y, slopes[i].z, slopes[i].w);
    if query < p.other_end { slopes_put4(dot(vec4(query - p.other_begin, key, origin.zw), p.slopes_steps), four); }
  }
}

// Stores the slopes that the last `mix_rows` left in `weight_tile`. That is a turn late: stored at once,
// their branches would lie between the loads of `coming` and its use, and compilers then delay the loads.
fn store_staged_slopes(first: u32) { store_slopes(transpose(weight_block(tile_slot(block_down, block_across))), first); }

fn gradients_main(group: u32, thread: u32) {
  if !take_seat(group, thread) { return; }
  if RESIDENT {
    for (var chunk = 0u; chunk < WIDTH_CHUNKS; chunk++) { stage_own(OWN, chunk); }
    for (var chunk = 0u; chunk < VALUE_CHUNKS; chunk++) { stage_own(OWN_VALUES, chunk); }
  }
  // The earlier queries see none of these keys.
  var first = p.other_begin;
  for (; first < p.other_end && i32(first) + 31 + bitcast<i32>(p.lead) < i32(origin.y); first += 32u) {
    store_slopes(mat4x4<f32>(), first);
  }
  coming = fetch_rows(OTHER, 0u, first);
  let seeing = first;
  for (; first < p.other_end; first += 32u) {
    if first > seeing { store_staged_slopes(first - 32u); }
    let statistics = query_statistics(first);
    let scores = scores_of(first, true, Next(VALUES, origin.x, first));
    let tops = safe_tops(statistics[TOP]);
    let weights = mat4x4(exp(scores[0] - tops.x), exp(scores[1] - tops.y), exp(scores[2] - tops.z), exp(scores[3] - tops.w));
    let chances = scale_rows(weights, 1.0 / statistics[TOTAL]);
    mix_rows(&results, chances, VALUES, first, Next(VALUES, 0u, first));
    let products = row_products(OWN_VALUES, first, Next(OTHER, origin.x, first));
    let deltas = statistics[DELTA];
    let slopes = mat4x4(
      score_slopes(chances[0], products[0], deltas.x),
      score_slopes(chances[1], products[1], deltas.y),
      score_slopes(chances[2], products[2], deltas.z),
      score_slopes(chances[3], products[3], deltas.w),
    );
    mix_rows(&own_gradients, slopes, OTHER, first, Next(OTHER, 0u, first + 32u));
  }
  if first > seeing { store_staged_slopes(first - 32u); }
  store_rows(&results, vec4(1.0), false);
  store_rows(&own_gradients, vec4(1.0), true);
}
