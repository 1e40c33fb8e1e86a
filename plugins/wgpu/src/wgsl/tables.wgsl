// Indices and labels, which are i64 here whatever they are in memory.

fn in_bounds(index: vec2<u32>) -> bool { return index.y == 0u && index.x < p.bound; }

// Whether an index is in range. The first one that is not stays on record until the next sync.
fn check_index(index: vec2<u32>) -> bool {
  if in_bounds(index) { return true; }
  if swap_fault(0u, 1u) == 0u {
    swap_fault(1u, p.operation);
    swap_fault(2u, p.bound);
    swap_fault(4u, index.x);
    swap_fault(5u, index.y);
  }
  return false;
}

// p.ignored is the label, and then whether there is one.
fn is_ignored(label: vec2<u32>) -> bool { return p.ignored.z != 0u && all(label == p.ignored.xy); }
fn label_counts(label: vec2<u32>) -> bool { return !is_ignored(label) && check_index(label); }

// The sum of one column of the rows that a chain of links leads through, in their order. It ends
// even where the links are garbage, because the work that made them was dropped.
fn sum_of_chain(first: u32, column: u32) -> f32 {
  var sum = 0.0;
  for (var row = first; row < p.count; row = max(row + 1u, u32(links_get(2u * row)))) {
    sum += rows_get(row * p.row_step + column);
  }
  return sum;
}
