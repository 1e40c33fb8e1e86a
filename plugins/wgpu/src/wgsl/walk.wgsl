// The ways to walk an index space: a map, with a thread for each element, a fold and a scan.

// Coordinates, innermost first.
struct Spot { low: vec4<u32>, high: vec4<u32> }

// A place along the innermost axis.
fn inner_at(i: u32) -> Spot { return Spot(vec4(i, 0u, 0u, 0u), vec4(0u)); }

// Most walks merge into one or two axes, and leave here before most of the divisions.
fn unravel(n: u32, lengths: vec4<u32>) -> vec4<u32> {
  if lengths.y == 1u && n < lengths.x { return vec4(n, 0u, 0u, 0u); }
  let y = n / lengths.x;
  if lengths.z == 1u && y < lengths.y { return vec4(n - y * lengths.x, y, 0u, 0u); }
  let z = y / lengths.y;
  let w = z / lengths.z;
  return vec4(n - y * lengths.x, y - z * lengths.y, z - w * lengths.z, w);
}

fn unravel8(n: u32, low: vec4<u32>, high: vec4<u32>) -> Spot {
  let first = unravel(n, low);
  return Spot(vec4(first.xyz, first.w % low.w), unravel(first.w / low.w, high));
}

fn map_main(group: u32, thread: u32) {
  let n = group * 256u + thread;
  if n < p.visits { visit(Spot(), inner_spot(n * WIDTH), Acc(), true); }
}

var<workgroup> swapped: array<vec4<u32>, 256>;
var<private> subgroup_width: u32;

// The words of the thread whose number differs from this one's in the bit `distance`.
fn swap_by_memory(words: vec4<u32>, thread: u32, distance: u32) -> vec4<u32> {
  swapped[thread] = words;
  workgroupBarrier();
  let others = swapped[thread ^ distance];
  workgroupBarrier();
  return others;
}

fn swap_by_shuffle(words: vec4<u32>, thread: u32, distance: u32) -> vec4<u32> {
  if distance < subgroup_width { return subgroupShuffleXor(words, distance); }
  return swap_by_memory(words, thread, distance);
}

// The items of one output that one thread folds.
struct Run { outer: Spot, first: u32, end: u32, stride: u32 }

fn plain_run(run: Run) -> Acc {
  var a: Acc;
  for (var i = run.first; i < run.end; i += run.stride) {
    let b = item(run.outer, inner_spot(i * WIDTH), Acc(), false);
    if i == run.first { a = b; } else { a = combine(a, b); }
  }
  return a;
}

// A thread's share of a fold or a scan. Its part has `count` items, of which a lane starts at
// `lane * spacing`. A thread past the last output has none, and is not live.
struct Share { run: Run, lane: u32, part: Spot, count: u32, spacing: u32, live: bool }

// A workgroup takes one part of the items of 256 / lanes outputs.
fn share_of(group: u32, thread: u32) -> Share {
  let lanes = 1u << p.lane_bits;
  let lane = (thread >> p.gap_bits) & (lanes - 1u);
  let slot = select(thread >> p.lane_bits, thread & ((1u << p.gap_bits) - 1u), p.gap_bits > 0u);
  let part = group % p.fold.z;
  let output = group / p.fold.z * (256u >> p.lane_bits) + slot;
  let live = output < p.fold.x;
  let outer = outer_spot(select(0u, output, live));

  let begin = part * p.fold.w;
  let count = select(0u, min(p.fold.w, p.fold.y - begin), live);
  let spacing = select(1u, p.fold.w >> p.lane_bits, ORDERED);
  let first = lane * spacing;
  let end = select(count, min(count, first + spacing), ORDERED);
  let run = Run(outer, begin + first, begin + end, select(lanes, 1u, ORDERED));
  return Share(run, lane, inner_at(part), count, spacing, live);
}

// Each lane folds a run of items, and the lanes then pair off in a butterfly, earlier before later,
// so that all end with the same bits. The lanes with items come first, so no accumulator needs a
// neutral value. KIND is `plain`, or `mean`, `moments` or `squares` of reduce.wgsl.
fn fold_main(group: u32, thread: u32) {
  let share = share_of(group, thread);
  let run = share.run;
  let lane = share.lane;
  var a = KIND_run(run);
  for (var reach = 1u; reach < (1u << p.lane_bits); reach <<= 1u) {
    var later = exchange(a, thread, reach << p.gap_bits);
    if (lane & reach) != 0u {
      let mine = a;
      a = later;
      later = mine;
    }
    if ((lane & ~(reach - 1u)) | reach) * share.spacing < share.count { a = combine(a, later); }
  }
  if !share.live { return; }
  if HAS_MAP || lane == 0u { a = finish(run.outer, share.part, a, lane == 0u); }
  if HAS_MAP {
    for (var i = run.first; i < run.end; i += run.stride) { then_map(run.outer, inner_spot(i * WIDTH), a, true); }
  }
}

// Each lane folds its run. In a butterfly it then gathers the totals of the lanes before it, and
// goes over the run again from there. What came before the part is `start`, from an earlier launch,
// so no workgroup waits for another. A lane without items spoils only later ones, which have none.
fn scan_main(group: u32, thread: u32) {
  let share = share_of(group, thread);
  let run = share.run;
  var earlier: Acc;
  if p.lane_bits > 0u {
    var total = plain_run(run);
    for (var reach = 1u; reach < (1u << p.lane_bits); reach <<= 1u) {
      let other = exchange(total, thread, reach << p.gap_bits);
      if (share.lane & reach) == 0u {
        total = combine(total, other);
      } else {
        total = combine(other, total);
        if (share.lane & (reach - 1u)) == 0u { earlier = other; } else { earlier = combine(other, earlier); }
      }
    }
  }
  var a = start(run.outer, share.part, Acc(), false);
  if share.lane > 0u { a = combine(a, earlier); }
  for (var i = run.first; i < run.end; i++) { a = advance(run.outer, inner_spot(i * WIDTH), a, true); }
}
