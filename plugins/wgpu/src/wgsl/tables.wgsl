// Indices and labels, which are i64 here whatever they are in memory.
//
// The generator supplies `swap_fault`, which reaches the record of bad indices, p.operation, which is
// the code to record, and p.bound, which every index must be below. Other parameters are named where
// they are used.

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

// Whether an index is in range, and in the piece of the table that is bound. p.piece is that
// piece's first index, its length and its step.
fn in_piece(index: vec2<u32>) -> bool { return check_index(index) && index.x - p.piece.x < p.piece.y; }
fn in_row(row: u32, index: vec2<u32>) -> u32 { return row + (index.x - p.piece.x) * p.piece.z; }

// The address of the element at `place` in a row, given that of the one at `here`. A place can be
// garbage only where the work that made it was dropped. The row has p.last + 1 elements, p.step apart.
fn moved(at: u32, here: u32, place: i32) -> u32 { return at + (min(u32(place), p.last) - here) * p.step; }

// p.ignored is the label, and then whether there is one.
fn is_ignored(label: vec2<u32>) -> bool { return p.ignored.z != 0u && all(label == p.ignored.xy); }
fn label_counts(label: vec2<u32>) -> bool { return !is_ignored(label) && check_index(label); }
