// Where the factors of a contraction lie: the addressing that its two kernels share.
//
// The left factor is rows by depth, and the right one depth by columns. KIND is `matrix`, where each
// of those is one axis, or `window`, where the rows and the depth have three axes each, and the left
// factor is an image with zeros around it.
//
// The generator supplies left_load4, right_load4 and their decoders, `finish` (the epilogue, over
// WIDTH columns), and these parameters:
//   p.rows, p.columns, p.depth     the lengths of the whole product
//   p.batch_steps                  along the batch's (inner, outer) axis, left and then right
//   matrix: p.row_step, p.column_step, p.left_depth_step, p.right_depth_step
//   window: p.column_step, and steps along (inner, middle, outer) with a start in w:
//     p.left_rows, p.left_depth, p.right_depth    of the address
//     p.height_rows, p.height_depth               of the pixel's row, below p.height
//     p.width_rows, p.width_depth                 of its column, below p.width
//   window: p.lengths_outer and p.depth_lengths, the three lengths of the rows and of the depth

// Four neighbouring rows or columns: what each adds to the address, and to a pixel's row and column.
struct Lines { at: vec4<u32>, height: vec4<u32>, width: vec4<u32> }

// Four numbers from `first` on. Those past the end become 0, which is safe to load, and whose
// results are not stored.
fn four_below(first: u32, end: u32) -> vec4<u32> {
  let n = first + vec4(0u, 1u, 2u, 3u);
  return select(vec4(0u), n, n < vec4(end));
}

fn column_lines(first: u32, start: u32) -> Lines {
  return Lines(start + four_below(first, p.columns) * p.column_step, vec4(0u), vec4(0u));
}

fn matrix_rows(first: u32, start: u32) -> Lines {
  return Lines(start + four_below(first, p.rows) * p.row_step, vec4(0u), vec4(0u));
}

fn window_rows(first: u32, start: u32) -> Lines {
  let n = four_below(first, p.rows);
  let rest = n / p.lengths_outer.x;
  let outer = rest / p.lengths_outer.y;
  let inner = n - rest * p.lengths_outer.x;
  let middle = rest - outer * p.lengths_outer.y;
  return Lines(
    inner * p.left_rows.x + middle * p.left_rows.y + outer * p.left_rows.z + p.left_rows.w + start,
    inner * p.height_rows.x + middle * p.height_rows.y + outer * p.height_rows.z + p.height_rows.w,
    inner * p.width_rows.x + middle * p.width_rows.y + outer * p.width_rows.z + p.width_rows.w,
  );
}

// A place along the depth, or a move along it. `offsets` is what it adds to the left address, the
// pixel's row, its column and the right address. `digits` is its inner and middle coordinate.
struct Cursor { number: u32, digits: vec2<u32>, offsets: vec4<u32> }

// A move that is made again and again, and what it gains where either digit overflows.
struct Stride { by: Cursor, inner_carry: vec4<u32>, middle_carry: vec4<u32> }

fn matrix_cursor(number: u32) -> Cursor {
  return Cursor(number, vec2(0u), number * vec4(p.left_depth_step, 0u, 0u, p.right_depth_step));
}

fn depth_offsets(axis: u32) -> vec4<u32> {
  return vec4(p.left_depth[axis], p.height_depth[axis], p.width_depth[axis], p.right_depth[axis]);
}

fn window_cursor(number: u32) -> Cursor {
  let rest = number / p.depth_lengths.x;
  let outer = rest / p.depth_lengths.y;
  let digits = vec2(number - rest * p.depth_lengths.x, rest - outer * p.depth_lengths.y);
  return Cursor(number, digits, digits.x * depth_offsets(0u) + digits.y * depth_offsets(1u) + outer * depth_offsets(2u));
}

fn matrix_stride(steps: u32) -> Stride { return Stride(matrix_cursor(steps), vec4(0u), vec4(0u)); }

fn window_stride(steps: u32) -> Stride {
  return Stride(
    window_cursor(steps),
    depth_offsets(1u) - p.depth_lengths.x * depth_offsets(0u),
    depth_offsets(2u) - p.depth_lengths.y * depth_offsets(1u),
  );
}

fn matrix_advance(here: Cursor, stride: Stride) -> Cursor {
  return Cursor(here.number + stride.by.number, vec2(0u), here.offsets + stride.by.offsets);
}

// Long addition, which spares the main loop every division.
fn window_advance(here: Cursor, stride: Stride) -> Cursor {
  let inner = here.digits.x + stride.by.digits.x;
  let inner_carries = inner >= p.depth_lengths.x;
  let middle = here.digits.y + stride.by.digits.y + u32(inner_carries);
  let middle_carries = middle >= p.depth_lengths.y;
  let digits = vec2(inner, middle);
  let carried = select(vec4(0u), stride.inner_carry, inner_carries) + select(vec4(0u), stride.middle_carry, middle_carries);
  return Cursor(here.number + stride.by.number, min(digits, digits - p.depth_lengths.xy), here.offsets + stride.by.offsets + carried);
}

// Which of four rows have a pixel of the image at this place along the depth.
fn matrix_inside(rows: Lines, cursor: Cursor) -> vec4<bool> { return vec4(true); }

fn window_inside(rows: Lines, cursor: Cursor) -> vec4<bool> {
  return (rows.height + cursor.offsets.y < vec4(p.height)) & (rows.width + cursor.offsets.z < vec4(p.width));
}

// What `finish` takes its sums from.
var<private> four_sums: vec4<f32>;

// Runs the epilogue on four sums along the output's last axis, from `spot.x` on and below `end`. The
// rest of `spot` is the other inner coordinates.
fn finish_four(sums: vec4<f32>, outer: Spot, spot: vec4<u32>, end: u32) {
  four_sums = sums;
  for (var at = spot.x; at < min(spot.x + 4u, end); at += WIDTH) {
    finish(outer, Spot(vec4(at, spot.yzw), vec4(0u)), Acc(), true);
    four_sums = four_sums.yzwx;
  }
}
