// The ways to walk an index space: a map, with a thread for each element, a fold and a scan.
//
// The generator supplies `Acc`, `combine`, `exchange`, `outer_spot`, `inner_spot`, and the sections:
// functions of an element's outer and inner coordinates that load operands, run an operation's code
// and store. A map has `visit`, a fold `item`, `finish` and `then_map`, and a scan `item`, `start`
// and `advance`. A section takes WIDTH neighbours along the last axis, or BREADTH outputs.
//   p.visits                   the threads of a map
//   p.outputs_count, p.items   the outputs, and the steps of WIDTH elements that each has
//   p.parts, p.part_items      the workgroups of one output, and the steps of each
//   p.lane_bits, p.gap_bits    log2 of the threads of one output, and of the distance between them
//   ORDERED, HAS_MAP           whether items combine in row-major order, and `then_map` has code
//   KIND, PACE                 `plain`, or `mean`, `moments` or `squares`; `unrolled` or `looped`
//   EACH, ACCS                 `one` and `Acc`, or `four` and an array of them, by the BREADTH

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

// A thread has an accumulator for each of its outputs.
fn one_combined(a: Acc, b: Acc) -> Acc { return combine(a, b); }
fn one_fits(a: Acc) -> bool { return KIND_fits(a); }
fn one_derived(a: Acc) -> Acc { return KIND_derived(a); }
fn one_joined(a: Acc, share: Share, thread: u32) -> Acc { return join_lanes(a, share, thread); }

fn four_combined(a: ACCS, b: ACCS) -> ACCS { return array(combine(a[0], b[0]), combine(a[1], b[1]), combine(a[2], b[2]), combine(a[3], b[3])); }
fn four_fits(a: ACCS) -> bool { return KIND_fits(a[0]) && KIND_fits(a[1]) && KIND_fits(a[2]) && KIND_fits(a[3]); }
fn four_derived(a: ACCS) -> ACCS { return array(KIND_derived(a[0]), KIND_derived(a[1]), KIND_derived(a[2]), KIND_derived(a[3])); }

fn four_joined(a: ACCS, share: Share, thread: u32) -> ACCS {
  return array(join_lanes(a[0], share, thread), join_lanes(a[1], share, thread), join_lanes(a[2], share, thread), join_lanes(a[3], share, thread));
}

fn item_at(run: Run, i: u32) -> ACCS { return item(run.outer, inner_spot(i * WIDTH), ACCS(), false); }

// Adds the items from `first` on to those before them.
fn rest_of_run(run: Run, first: u32, earlier: ACCS) -> ACCS {
  var a = earlier;
  for (var i = first; i < run.end; i += run.stride) {
    let b = item_at(run, i);
    if i == run.first { a = b; } else { a = EACH_combined(a, b); }
  }
  return a;
}

fn looped_run(run: Run) -> ACCS { return rest_of_run(run, run.first, ACCS()); }

// The same sums, with four loads in flight.
fn unrolled_run(run: Run) -> ACCS {
  var a: ACCS;
  var i = run.first;
  for (; i + 3u * run.stride < run.end; i += 4u * run.stride) {
    let b = array(item_at(run, i), item_at(run, i + run.stride), item_at(run, i + 2u * run.stride), item_at(run, i + 3u * run.stride));
    if i == run.first { a = b[0]; } else { a = EACH_combined(a, b[0]); }
    a = EACH_combined(EACH_combined(EACH_combined(a, b[1]), b[2]), b[3]);
  }
  return rest_of_run(run, i, a);
}

fn plain_fits(a: Acc) -> bool { return true; }
fn plain_derived(a: Acc) -> Acc { return a; }

// Where a run has not overflowed, its sum in larger units is derived from the plain one. Nothing then
// reads what the first loop adds to that sum, so the compiler drops it, and ordinary inputs do not pay.
fn fold_run(run: Run) -> ACCS {
  let a = PACE_run(run);
  if EACH_fits(a) { return EACH_derived(a); }
  return looped_run(run);
}

// A thread's share of a fold or a scan. Its part has `count` items, of which a lane starts at
// `lane * spacing`. A thread past the last output has none, and is not live.
struct Share { run: Run, lane: u32, part: Spot, count: u32, spacing: u32, live: bool }

// A workgroup takes one part of the items of BREADTH * 256 / lanes outputs.
fn share_of(group: u32, thread: u32) -> Share {
  let lanes = 1u << p.lane_bits;
  let lane = (thread >> p.gap_bits) & (lanes - 1u);
  let slot = select(thread >> p.lane_bits, thread & ((1u << p.gap_bits) - 1u), p.gap_bits > 0u);
  let part = group % p.parts;
  let output = (group / p.parts * (256u >> p.lane_bits) + slot) * BREADTH;
  let live = output < p.outputs_count;
  let outer = outer_spot(select(0u, output, live));

  let begin = part * p.part_items;
  let count = select(0u, min(p.part_items, p.items - begin), live);
  let spacing = select(1u, p.part_items >> p.lane_bits, ORDERED);
  let first = lane * spacing;
  let end = select(count, min(count, first + spacing), ORDERED);
  let run = Run(outer, begin + first, begin + end, select(lanes, 1u, ORDERED));
  return Share(run, lane, inner_at(part), count, spacing, live);
}

// The lanes of an output pair off in a butterfly, earlier before later, so that all end with the same
// bits. The lanes with items come first, so no accumulator needs a neutral value.
fn join_lanes(given: Acc, share: Share, thread: u32) -> Acc {
  var a = given;
  for (var reach = 1u; reach < (1u << p.lane_bits); reach <<= 1u) {
    var later = exchange(a, thread, reach << p.gap_bits);
    if (share.lane & reach) != 0u {
      let mine = a;
      a = later;
      later = mine;
    }
    if ((share.lane & ~(reach - 1u)) | reach) * share.spacing < share.count { a = combine(a, later); }
  }
  return a;
}

fn fold_main(group: u32, thread: u32) {
  let share = share_of(group, thread);
  let run = share.run;
  var a = EACH_joined(fold_run(run), share, thread);
  if !share.live { return; }
  if HAS_MAP || share.lane == 0u { a = finish(run.outer, share.part, a, share.lane == 0u); }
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
    var total = PACE_run(run);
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
