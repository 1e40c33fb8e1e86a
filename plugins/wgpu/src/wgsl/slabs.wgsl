// How a workgroup of a tiled product finds its tile, and fetches the factors for it.
//
// The depth goes by in slabs of 16 steps. Every thread fetches the same number of fours from both
// factors, so no branch lies between a load and the products. A four stays as it was loaded until
// the next turn of the loop, and so its latency is hidden behind this turn's products.
//
// A four lies along the rows or columns, or along the depth where the factor is TURNED: contiguous
// that way, in aligned vectors. Single elements are never turned, since with p.left_deep or
// p.right_deep it is then the threads that lie along the depth.
//
// Besides what lines.wgsl names, the generator supplies THREADS, TILE_ROWS, TILE_COLUMNS,
// LEFT_TURNED, RIGHT_TURNED, LEFT_VECTORS (a four of the left factor is one load) and p.part_depth,
// the steps that one workgroup adds up.

const ROW_VECTORS = TILE_ROWS / 4u;
const COLUMN_VECTORS = TILE_COLUMNS / 4u;
const LEFT_LOADS = 4u * TILE_ROWS / THREADS;
const RIGHT_LOADS = 4u * TILE_COLUMNS / THREADS;

// A workgroup's first row and column, and its batch (inner, outer), part, and range of the depth.
struct Tile { corner: vec2<u32>, batch: vec2<u32>, part: u32, begin: u32, end: u32, exists: bool }

// Tiles go down bands of eight rows, so that the workgroups which run together share most of what
// they load.
fn tile_of(group: u32) -> Tile {
  let size = vec2(TILE_ROWS, TILE_COLUMNS);
  let tiles = (vec2(p.rows, p.columns) + size - 1u) / size;
  let n = group % (tiles.x * tiles.y);
  let band = n / (8u * tiles.y);
  let within = n - band * 8u * tiles.y;
  let height = min(8u, tiles.x - band * 8u);
  let corner = vec2(band * 8u + within % height, within / height) * size;
  // The output's axes after the rows are (column, inner batch, outer batch, part).
  let which = unravel(group / (tiles.x * tiles.y), vec4(p.lengths_inner.yzw, 1u));
  let begin = which.z * p.part_depth;
  return Tile(corner, which.xy, which.z, begin, min(begin + p.part_depth, p.depth), which.w == 0u);
}

// Stores the four sums that start at this row and column of a tile.
fn finish_in_tile(sums: vec4<f32>, tile: Tile, place: vec2<u32>) {
  let at = tile.corner + place;
  if at.x < p.rows { finish_four(sums, outer_spot(at.x), vec4(at.y, tile.batch, tile.part), p.columns); }
}

// Where a thread's four with the number `load` starts in a slab: its row or column, and its step.
// All of a thread's fours of one factor are at one step, so one cursor serves them.
fn four_place(thread: u32, load: u32, vectors: u32, turned: bool, deep: bool) -> vec2<u32> {
  if turned {
    let n = (thread + load * THREADS) / 4u;
    return vec2(4u * (n % vectors) + n / vectors, 4u * (thread % 4u));
  }
  let across = THREADS / 16u;
  let place = select(vec2(thread % across, thread / across), vec2(thread / 16u, thread % 16u), deep);
  return vec2(4u * (place.x + load * across), place.y);
}

fn left_place(thread: u32, load: u32) -> vec2<u32> { return four_place(thread, load, ROW_VECTORS, LEFT_TURNED, p.left_deep != 0u); }
fn right_place(thread: u32, load: u32) -> vec2<u32> { return four_place(thread, load, COLUMN_VECTORS, RIGHT_TURNED, p.right_deep != 0u); }

// A four as it was loaded, and which of its elements exist.
struct Fetched { words: vec4<u32>, exists: vec4<bool> }

var<private> left_lines: array<Lines, LEFT_LOADS>;
var<private> right_lines: array<Lines, RIGHT_LOADS>;
var<private> left_fetched: array<Fetched, LEFT_LOADS>;
var<private> right_fetched: array<Fetched, RIGHT_LOADS>;
var<private> left_cursor: Cursor;
var<private> right_cursor: Cursor;
var<private> slab_stride: Stride;

// Starts the loads of a tile's first slab.
fn begin_slabs(tile: Tile, thread: u32) {
  for (var load = 0u; load < LEFT_LOADS; load++) {
    left_lines[load] = KIND_rows(tile.corner.x + left_place(thread, load).x, dot(tile.batch, p.batch_steps.xy));
  }
  for (var load = 0u; load < RIGHT_LOADS; load++) {
    right_lines[load] = column_lines(tile.corner.y + right_place(thread, load).x, dot(tile.batch, p.batch_steps.zw));
  }
  left_cursor = KIND_cursor(tile.begin + left_place(thread, 0u).y);
  right_cursor = KIND_cursor(tile.begin + right_place(thread, 0u).y);
  slab_stride = KIND_stride(16u);
  fetch_slab(tile.end);
}

// Starts the loads of the next slab. What does not exist loads the factor's first element.
fn fetch_slab(end: u32) {
  for (var load = 0u; load < LEFT_LOADS; load++) {
    var exists = KIND_inside(left_lines[load], left_cursor) & vec4(left_cursor.number < end);
    if LEFT_VECTORS { exists = exists.xxxx; }
    let at = select(vec4(0u), left_lines[load].at + left_cursor.offsets.x, exists);
    left_fetched[load] = Fetched(left_load4(at), exists);
  }
  for (var load = 0u; load < RIGHT_LOADS; load++) {
    let exists = vec4(right_cursor.number < end);
    let at = select(vec4(0u), right_lines[load].at + right_cursor.offsets.w, exists);
    right_fetched[load] = Fetched(right_load4(at), exists);
  }
  left_cursor = KIND_advance(left_cursor, slab_stride);
  right_cursor = KIND_advance(right_cursor, slab_stride);
}

fn fetched_left(load: u32) -> vec4<f32> { return select(vec4(0.0), left_decode4(left_fetched[load].words), left_fetched[load].exists); }
fn fetched_right(load: u32) -> vec4<f32> { return select(vec4(0.0), right_decode4(right_fetched[load].words), right_fetched[load].exists); }
