// The matrix kernel, which also serves convolutions.
//
// A workgroup computes TILE_ROWS by TILE_COLUMNS results, and each thread one to four blocks of
// 4 by 4 in registers. The depth goes by in slabs of 16. For each slab a thread loads at most one
// 4 by 4 block of one factor, along whichever direction is contiguous, and turns it in registers,
// so shared memory always holds vectors of four rows or columns. The next slab is fetched before
// this one is multiplied, which hides the latency. Every result adds its products in the order of
// the depth, whatever the tile. KIND stands for `matrix` or `window`.

var<workgroup> left_slab: array<vec4<f32>, 4u * TILE_ROWS>;
var<workgroup> right_slab: array<vec4<f32>, 4u * TILE_COLUMNS>;
var<private> four_sums: vec4<f32>;

const ROW_VECTORS = TILE_ROWS / 4u;
const COLUMN_VECTORS = TILE_COLUMNS / 4u;
const THREADS_DOWN = ROW_VECTORS / (1u + u32(TALL));
const THREADS_ACROSS = COLUMN_VECTORS / (1u + u32(BROAD));

// Four neighbouring rows, columns or steps of the depth: what each adds to the address, and in an
// image to the height and the width.
struct Lines { at: vec4<u32>, height: vec4<u32>, width: vec4<u32>, valid: vec4<bool> }

struct Sums { near: mat4x4<f32>, right: mat4x4<f32>, below: mat4x4<f32>, far: mat4x4<f32> }

fn add_products(c: mat4x4<f32>, a: vec4<f32>, b: vec4<f32>) -> mat4x4<f32> {
  return mat4x4(fma(a.xxxx, b, c[0]), fma(a.yyyy, b, c[1]), fma(a.zzzz, b, c[2]), fma(a.wwww, b, c[3]));
}

fn straight_lines(first: u32, end: u32, start: u32, stride: u32) -> Lines {
  let n = first + vec4(0u, 1u, 2u, 3u);
  return Lines(start + n * stride, vec4(0u), vec4(0u), n < vec4(end));
}

// Lines that are numbered along three axes. The last entry of each set of steps is where it starts.
fn folded_lines(first: u32, end: u32, lengths: vec4<u32>, at: vec4<u32>, height: vec4<u32>, width: vec4<u32>) -> Lines {
  let n = first + vec4(0u, 1u, 2u, 3u);
  let outer = n / lengths.x;
  let z = outer / lengths.y;
  let x = n - outer * lengths.x;
  let y = outer - z * lengths.y;
  return Lines(
    x * at.x + y * at.y + z * at.z + at.w,
    x * height.x + y * height.y + z * height.z + height.w,
    x * width.x + y * width.y + z * width.z + width.w,
    n < vec4(end),
  );
}

// A matrix product's lines. p.steps is along the rows, the left depth, the columns and the right depth.
fn matrix_rows(first: u32, start: u32) -> Lines { return straight_lines(first, p.sizes.x, start, p.steps.x); }
fn matrix_columns(first: u32, start: u32) -> Lines { return straight_lines(first, p.sizes.y, start, p.steps.z); }
fn matrix_left_depth(first: u32, end: u32) -> Lines { return straight_lines(first, end, 0u, p.steps.y); }
fn matrix_right_depth(first: u32, end: u32) -> Lines { return straight_lines(first, end, 0u, p.steps.w); }
fn matrix_inside(height: vec4<u32>, width: vec4<u32>) -> vec4<bool> { return vec4(true); }

// A convolution's lines. The spare entries of the depth's steps hold the columns' step and the
// image's size.
fn window_rows(first: u32, start: u32) -> Lines {
  let steps = p.left_rows + vec4(0u, 0u, 0u, start);
  return folded_lines(first, p.sizes.x, p.lengths_outer, steps, p.height_rows, p.width_rows);
}

fn window_columns(first: u32, start: u32) -> Lines { return straight_lines(first, p.sizes.y, start, p.right_depth.w); }

fn window_left_depth(first: u32, end: u32) -> Lines {
  return folded_lines(first, end, p.depth_lengths, p.left_depth, vec4(p.height_depth.xyz, 0u), vec4(p.width_depth.xyz, 0u));
}

fn window_right_depth(first: u32, end: u32) -> Lines {
  return folded_lines(first, end, p.depth_lengths, vec4(p.right_depth.xyz, 0u), vec4(0u), vec4(0u));
}

fn window_inside(height: vec4<u32>, width: vec4<u32>) -> vec4<bool> {
  return (height < p.height_depth.wwww) & (width < p.width_depth.wwww);
}

fn factor_get(left: bool, at: u32) -> f32 {
  if left { return left_get(at); }
  return right_get(at);
}

// The elements where four lines cross line i of the other direction. What lies outside is 0, and
// loads the first element instead.
fn crossing(left: bool, whole: bool, four: Lines, one: Lines, i: u32) -> vec4<f32> {
  var valid = four.valid & vec4(one.valid[i]);
  if left { valid = valid & KIND_inside(four.height + one.height[i], four.width + one.width[i]); }
  let at = select(vec4(0u), four.at + one.at[i], valid);
  var v: array<f32, 4>;
  if !whole {
    v = array(factor_get(left, at.x), factor_get(left, at.y), factor_get(left, at.z), factor_get(left, at.w));
    return select(vec4(0.0), vec4(v[0], v[1], v[2], v[3]), valid);
  }
  if left { v = left_get4(at.x); } else { v = right_get4(at.x); }
  return select(vec4(0.0), vec4(v[0], v[1], v[2], v[3]), valid.x);
}

// A block with a vector of four rows or columns for each of four steps of the depth. `direction` is
// 1 where vectors lie along those in memory, 2 where they lie along the depth, and otherwise 0.
fn fetch_block(left: bool, direction: u32, own: Lines, depth: Lines) -> mat4x4<f32> {
  if direction == 2u {
    return transpose(mat4x4(
      crossing(left, true, depth, own, 0u),
      crossing(left, true, depth, own, 1u),
      crossing(left, true, depth, own, 2u),
      crossing(left, true, depth, own, 3u),
    ));
  }
  return mat4x4(
    crossing(left, direction == 1u, own, depth, 0u),
    crossing(left, direction == 1u, own, depth, 1u),
    crossing(left, direction == 1u, own, depth, 2u),
    crossing(left, direction == 1u, own, depth, 3u),
  );
}

// One step of the depth. `spot` is the thread's first vector in a row of each slab.
fn multiply_step(given: Sums, k: u32, spot: vec2<u32>) -> Sums {
  var sums = given;
  let a = left_slab[k * ROW_VECTORS + spot.x];
  let b = right_slab[k * COLUMN_VECTORS + spot.y];
  var further = vec4(0.0);
  sums.near = add_products(sums.near, a, b);
  if BROAD {
    further = right_slab[k * COLUMN_VECTORS + spot.y + THREADS_ACROSS * u32(BROAD)];
    sums.right = add_products(sums.right, a, further);
  }
  if TALL {
    let lower = left_slab[k * ROW_VECTORS + spot.x + THREADS_DOWN * u32(TALL)];
    sums.below = add_products(sums.below, lower, b);
    if BROAD { sums.far = add_products(sums.far, lower, further); }
  }
  return sums;
}

// A tile's place among the rows and columns of tiles. They go down bands of eight rows, so that
// the workgroups which run together share most of what they load.
fn tile_place(n: u32, tiles: vec2<u32>) -> vec2<u32> {
  let band = n / (8u * tiles.y);
  let within = n - band * 8u * tiles.y;
  let height = min(8u, tiles.x - band * 8u);
  return vec2(band * 8u + within % height, within / height);
}

// p.sizes is the rows, the columns, the depth and the depth of a part.
fn contraction_main(group: u32, thread: u32) {
  let tile = vec2(TILE_ROWS, TILE_COLUMNS);
  let tiles = (p.sizes.xy + tile - 1u) / tile;
  let corner = tile_place(group % (tiles.x * tiles.y), tiles) * tile;
  // The batch's two coordinates and the part, as the output's inner space has them.
  let which = unravel(group / (tiles.x * tiles.y), vec4(p.lengths_inner.yzw, 1u));
  if which.w > 0u { return; }
  let begin = which.z * p.sizes.w;
  let end = min(begin + p.sizes.w, p.sizes.z);

  // This thread's block: which four rows or columns, and which quarter of the slab.
  let left = thread < TILE_ROWS;
  let right = !left && thread < TILE_ROWS + TILE_COLUMNS;
  let block = select(thread - TILE_ROWS, thread, left);
  let across = select(COLUMN_VECTORS, ROW_VECTORS, left);
  let deep = select(p.right_deep, p.left_deep, left) != 0u;
  let vector = select(block % across, block / 4u, deep);
  let quarter = select(block / across, block % 4u, deep);
  var own: Lines;
  if left {
    own = KIND_rows(corner.x + 4u * vector, dot(which.xy, p.batch_steps.xy));
  } else {
    own = KIND_columns(corner.y + 4u * vector, dot(which.xy, p.batch_steps.zw));
  }
  // Each quarter permutes its vectors, so that threads along the depth store to different banks.
  let slot = 4u * quarter * across + (vector ^ (2u * quarter));
  let spot = vec2(thread / THREADS_ACROSS, thread % THREADS_ACROSS);

  var sums: Sums;
  var fetched: mat4x4<f32>;
  // The first turn only fetches.
  for (var next = begin; next < end + 16u; next += 16u) {
    if left {
      fetched = fetch_block(true, LEFT_VECTORS, own, KIND_left_depth(next + 4u * quarter, end));
    } else if right {
      fetched = fetch_block(false, RIGHT_VECTORS, own, KIND_right_depth(next + 4u * quarter, end));
    }
    if next > begin {
      for (var k = 0u; k < 16u; k += 4u) {
        let permuted = spot ^ vec2(k / 2u);
        sums = multiply_step(sums, k, permuted);
        sums = multiply_step(sums, k + 1u, permuted);
        sums = multiply_step(sums, k + 2u, permuted);
        sums = multiply_step(sums, k + 3u, permuted);
      }
    }
    workgroupBarrier();
    if left {
      left_slab[slot] = fetched[0];
      left_slab[slot + ROW_VECTORS] = fetched[1];
      left_slab[slot + 2u * ROW_VECTORS] = fetched[2];
      left_slab[slot + 3u * ROW_VECTORS] = fetched[3];
    } else if right {
      right_slab[slot] = fetched[0];
      right_slab[slot + COLUMN_VECTORS] = fetched[1];
      right_slab[slot + 2u * COLUMN_VECTORS] = fetched[2];
      right_slab[slot + 3u * COLUMN_VECTORS] = fetched[3];
    }
    workgroupBarrier();
  }

  // The sums rotate past one copy of the epilogue, since indexing them would spill the registers.
  for (var n = 0u; n < (4u << (u32(TALL) + u32(BROAD))); n++) {
    let row = corner.x + 4u * (spot.x + ((n >> 2u) & 1u) * THREADS_DOWN) + (n & 3u);
    let column = corner.y + 4u * (spot.y + (n >> 3u) * THREADS_ACROSS);
    four_sums = sums.near[0];
    sums.near = mat4x4(sums.near[1], sums.near[2], sums.near[3], sums.near[0]);
    if (n & 3u) == 3u { sums = Sums(sums.below, sums.far, sums.right, sums.far); }
    if row >= p.sizes.x { continue; }
    let outer = outer_spot(row);
    for (var at = column; at < min(column + 4u, p.sizes.y); at += WIDTH) {
      finish(outer, Spot(vec4(at, which.xyz), vec4(0u)), Acc(), true);
      four_sums = four_sums.yzwx;
    }
  }
}
