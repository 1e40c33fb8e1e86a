// The passes of a sort. Each cuts p.rows rows of p.length entries into p.windows windows of
// p.window, and leaves the first p.kept of each window in order.
//
// An entry is (place, key's low word, key's high word). No two are equal, so the result is the
// stable order whatever the method. Only i64 has a high word, which otherwise costs nothing.
//
// The generator supplies those parameters, KEY_WORDS (1 or 2), and the sections `fetch` and
// `deliver`, which load and store the entry at a row and a position.

fn sort_key_i(x: i32) -> vec2<u32> { return vec2(bitcast<u32>(x) ^ 0x80000000u, 0u); }
fn sort_key_l(x: vec2<u32>) -> vec2<u32> { return vec2(x.x, x.y ^ 0x80000000u); }
fn sort_key_f(x: f32) -> vec2<u32> { return sort_key_i(order_key(x, false)); }

fn precedes(a: vec3<u32>, b: vec3<u32>) -> bool {
  let by_low = select(a.y < b.y, a.x < b.x, a.y == b.y);
  return select(by_low, a.z < b.z, KEY_WORDS == 2u && a.z != b.z);
}

// Entry i of a row, or from `end` on one that comes after all others.
fn entry_at(outer: Spot, i: u32, end: u32) -> vec3<u32> {
  if i >= end { return vec3(0xffffffffu); }
  let a = fetch(outer, inner_at(i), Acc(), false);
  return vec3(bitcast<u32>(a.v1), a.v0);
}

fn put_entry(outer: Spot, i: u32, entry: vec3<u32>) {
  deliver(outer, inner_at(i), Acc(entry.yz, bitcast<i32>(entry.x)), true);
}

// Each word of the entries has an array of 1,024, so that neighbours lie in different banks.
var<workgroup> sorted: array<u32, 1024u * (1u + KEY_WORDS)>;

fn sorted_get(slot: u32) -> vec3<u32> {
  return vec3(sorted[slot], sorted[1024u + slot], sorted[1024u * KEY_WORDS + slot]);
}

fn sorted_put(slot: u32, entry: vec3<u32>) {
  sorted[slot] = entry.x;
  sorted[1024u + slot] = entry.y;
  if KEY_WORDS == 2u { sorted[1024u * KEY_WORDS + slot] = entry.z; }
}

// A bitonic network in shared memory, which needs no subgroups and has no divergent loop. The
// window is a power of two, and where it is under 1,024, one workgroup takes several rows.
fn sort_main(group: u32, thread: u32) {
  let bits = firstTrailingBit(p.window);
  let window = group % p.windows;
  let first_row = group / p.windows * (1024u >> bits);
  let begin = window * p.window;
  for (var slot = thread; slot < 1024u; slot += 256u) {
    let row = first_row + (slot >> bits);
    let end = select(0u, p.length, row < p.rows);
    sorted_put(slot, entry_at(outer_spot(row), begin + (slot & (p.window - 1u)), end));
  }
  for (var run = 1u; run < p.window; run <<= 1u) {
    for (var gap = run; gap > 0u; gap >>= 1u) {
      workgroupBarrier();
      for (var pair = thread; pair < 512u; pair += 256u) {
        let low = pair + (pair & ~(gap - 1u));
        // The first step compares one run with the mirror image of the next.
        let high = low ^ select(gap, 2u * gap - 1u, gap == run);
        let first = sorted_get(low);
        let second = sorted_get(high);
        if precedes(second, first) {
          sorted_put(low, second);
          sorted_put(high, first);
        }
      }
    }
  }
  workgroupBarrier();
  for (var slot = thread; slot < 1024u; slot += 256u) {
    let row = first_row + (slot >> bits);
    let rank = slot & (p.window - 1u);
    if row < p.rows && rank < min(p.kept, p.length - begin) {
      put_entry(outer_spot(row), window * p.kept + rank, sorted_get(slot));
    }
  }
}

// Merges the two sorted halves of each window. A thread makes eight entries of the result, after a
// binary search for how many of those before them come from the first half. So the work is even
// whatever the data, and no thread depends on another.
fn merge_main(group: u32, thread: u32) {
  let spot = unravel(group * 256u + thread, vec4((p.kept + 7u) / 8u, p.windows, p.rows, 1u));
  let begin = spot.y * p.window;
  let count = min(p.window, p.length - begin);
  let first = 8u * spot.x;
  let last = min(first + 8u, min(p.kept, count));
  if spot.w > 0u || first >= last { return; }
  let outer = outer_spot(spot.z);
  let middle = begin + min(p.window / 2u, count);
  let end = begin + count;

  var low = first - min(first, end - middle);
  var high = min(first, middle - begin);
  while low < high {
    let taken = (low + high) / 2u;
    let rival = entry_at(outer, middle + first - taken - 1u, end);
    if precedes(entry_at(outer, begin + taken, middle), rival) { low = taken + 1u; } else { high = taken; }
  }

  var heads = vec2(begin + low, middle + first - low);
  var left = entry_at(outer, heads.x, middle);
  var right = entry_at(outer, heads.y, end);
  for (var rank = first; rank < last; rank++) {
    let is_left = precedes(left, right);
    put_entry(outer, spot.y * p.kept + rank, select(right, left, is_left));
    heads += vec2(u32(is_left), u32(!is_left));
    let next = entry_at(outer, select(heads.y, heads.x, is_left), select(end, middle, is_left));
    left = select(left, next, is_left);
    right = select(next, right, is_left);
  }
}
