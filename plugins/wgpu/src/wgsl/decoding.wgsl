// Attention for a few queries on many keys, as in decoding with a key-value cache.
//
// It is bound by reading the keys and values, so a workgroup reads its part of them once, straight
// from memory, for four rows: queries of any of the heads that share them. Its 64 threads are 8
// teams of 8. A team takes every eighth key, with its threads along the columns, and keeps a running
// softmax of its own. The teams join only at the end. Long caches are cut into parts, so that a few
// heads still fill the device; each part then leaves its maximum, its sum and its unscaled result.
//
// The generator supplies each tensor's functions, and its p.*_steps along (column, position, head,
// batch), which for the mask are (key, query, head, batch). Also:
//   p.queries, p.keys, p.width, p.value_width
//   p.lengths                 the workgroups along (blocks of rows and columns, parts, heads of k, batch)
//   p.rows, p.sharing         the rows of one head of k, and the heads of q that share it
//   p.part_keys, p.causal     the keys of a part, and whether a query sees only the earlier ones
//   QUERY_VECTORS, CHUNKS     the fours of a padded query, and the result's columns in units of 32
//   MASK_ADDS, PARTS          whether the mask is a float, and whether there are several parts
//   KIND                      `shuffle` or `memory`

// The four rows at each column. Every fourth column lies together, against bank conflicts.
var<workgroup> query_columns: array<vec4<f32>, 4u * QUERY_VECTORS>;

// Four columns of a key or a value, with zeros from the column `width` on.
fn cache_vector(values: bool, start: u32, column: u32, width: u32) -> vec4<f32> {
  let columns = column + vec4(0u, 1u, 2u, 3u);
  let valid = columns < vec4(width);
  let at = select(vec4(0u), start + columns * select(p.k_steps.x, p.v_steps.x, values), valid);
  if values { return select(vec4(0.0), v_decode4(v_load4(at)), valid); }
  return select(vec4(0.0), k_decode4(k_load4(at)), valid);
}

// The sum or the largest of the values of the 8 threads that are `gap` apart. All get the same bits.
fn among_eight(given: vec4<f32>, thread: u32, gap: u32, largest: bool) -> vec4<f32> {
  var mine = given;
  for (var distance = gap; distance < 8u * gap; distance <<= 1u) {
    let theirs = bitcast<vec4<f32>>(swap_by_KIND(bitcast<vec4<u32>>(mine), thread, distance));
    mine = select(mine + theirs, max(mine, theirs), largest);
  }
  return mine;
}

fn weights_of(scores: vec4<f32>, top: vec4<f32>) -> vec4<f32> {
  return vec4(weight_of(scores.x, top.x), weight_of(scores.y, top.y), weight_of(scores.z, top.z), weight_of(scores.w, top.w));
}

// Which query of which head each of the four rows is.
struct Queries { query: vec4<u32>, head: vec4<u32>, batch: u32 }

fn row_places(rows: Queries, steps: vec4<u32>) -> vec4<u32> {
  return rows.query * steps.y + rows.head * steps.z + rows.batch * steps.w;
}

// One key's scaled and masked scores, with minus infinity for the rows that do not see it.
fn key_scores(products: vec4<f32>, rows: Queries, key: u32, exists: bool) -> vec4<f32> {
  let at = row_places(rows, p.mask_steps) + key * p.mask_steps.x;
  let mask = vec4<f32>(vec4(mask_get(at.x), mask_get(at.y), mask_get(at.z), mask_get(at.w)));
  let past = vec4(p.causal == 0u) | (vec4(key + p.queries) <= rows.query + p.keys);
  let seen = vec4(exists) & past & (vec4(MASK_ADDS) | (mask != vec4(0.0)));
  return select(vec4(minus_infinity()), products * p.scale + select(vec4(0.0), mask, MASK_ADDS), seen);
}

fn decoding_main(group: u32, thread: u32) {
  let place = unravel(group, p.lengths);
  if place.w >= p.lengths.w { return; }
  let team = thread >> 3u;
  let lane = thread & 7u;
  let row_blocks = (p.rows + 3u) / 4u;
  let first_row = 4u * (place.x % row_blocks);
  let first_column = 32u * CHUNKS * (place.x / row_blocks) + 4u * lane;
  // Missing rows repeat the last one, and are not stored.
  let numbers = min(first_row + vec4(0u, 1u, 2u, 3u), vec4(p.rows - 1u));
  let rows = Queries(numbers % p.queries, place.z * p.sharing + numbers / p.queries, place.w);

  for (var column = thread; column < 4u * QUERY_VECTORS; column += 64u) {
    let at = row_places(rows, p.q_steps) + min(column, p.width - 1u) * p.q_steps.x;
    let four = vec4(q_get(at.x), q_get(at.y), q_get(at.z), q_get(at.w));
    query_columns[(column & 3u) * QUERY_VECTORS + (column >> 2u)] = select(vec4(0.0), four, column < p.width);
  }
  workgroupBarrier();

  var top = vec4(minus_infinity());
  var sum = vec4(0.0);
  let begin = place.y * p.part_keys;
  let end = min(begin + p.part_keys, p.keys);
  for (var first = begin; first < end; first += 8u) {
    // A team past the end takes the last key again, at width 0.
    let exists = first + team < end;
    let spot = vec4(0u, min(first + team, end - 1u), place.zw);
    let widths = select(vec2(0u), vec2(p.width, p.value_width), exists);
    var products = vec4(0.0);
    for (var vector = 0u; vector < QUERY_VECTORS; vector += 8u) {
      let n = vector + lane;
      let block = mat4x4(query_columns[n], query_columns[n + QUERY_VECTORS], query_columns[n + 2u * QUERY_VECTORS], query_columns[n + 3u * QUERY_VECTORS]);
      products += block * cache_vector(false, dot(spot, p.k_steps), 4u * n, widths.x);
    }
    let scores = key_scores(among_eight(products, thread, 1u, false), rows, spot.y, exists);
    let higher = max(top, scores);
    let kept = weights_of(top, higher);
    let weights = weights_of(scores, higher);
    top = higher;
    sum = sum * kept + weights;
    for (var chunk = 0u; chunk < CHUNKS; chunk++) {
      let four = cache_vector(true, dot(spot, p.v_steps), first_column + 32u * chunk, widths.y);
      results[chunk] = add_products(scale_rows(results[chunk], kept), weights, four);
    }
  }

  let highest = among_eight(top, thread, 8u, true);
  let share = weights_of(top, highest);
  let total = among_eight(sum * share, thread, 8u, false);
  // Team r stores row r.
  let stores = team < 4u && first_row + team < p.rows;
  let own = vec4(0u, rows.query[team & 3u], rows.head[team & 3u], place.w);
  let own_total = total[team & 3u];
  let scale = select(inverse_total(own_total), 1.0, PARTS);
  for (var chunk = 0u; chunk < CHUNKS; chunk++) {
    var block = scale_rows(results[chunk], share);
    var line = vec4(0.0);
    for (var row = 0u; row < 4u; row++) {
      line = select(line, among_eight(block[row], thread, 8u, false), row == team);
    }
    let start = dot(own, p.y_steps) + place.y * p.value_width;
    for (var i = 0u; i < 4u; i++) {
      let column = first_column + 32u * chunk + i;
      if stores && column < p.value_width { y_put(start + column * p.y_steps.x, line[i] * scale); }
    }
  }
  if stores && first_column == 0u {
    let at = dot(own, p.lse_steps) + place.y;
    lse_put(at, highest[team & 3u] + select(log_f(own_total), 0.0, PARTS));
    total_put(at, own_total);
  }
}

// Joins two parts, each a maximum, a sum of weights and a sum of weighted values.
fn merge_parts(a: Acc, b: Acc) -> Acc {
  let top = maximum_f(a.v0, b.v0);
  let shares = vec2(weight_of(a.v0, top), weight_of(b.v0, top));
  return Acc(top, dot(shares, vec2(a.v1, b.v1)), dot(shares, vec2(a.v2, b.v2)));
}
