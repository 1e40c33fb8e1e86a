// The matrix kernel, which also serves convolutions. slabs.wgsl fetches its factors.
//
// A workgroup computes TILE_ROWS by TILE_COLUMNS results, and each thread one to four blocks of
// 4 by 4 in registers: two down if the generator says TALL, and two across if BROAD. A slab in shared
// memory is made of blocks of four rows or columns by four steps, so every access is a whole vector,
// and a turned factor is transposed by the naming of registers alone. Every result adds its products
// in the order of the depth, whatever the tile. PACE is `unrolled` or `looped`.

var<workgroup> left_slab: array<vec4<f32>, 4u * TILE_ROWS>;
var<workgroup> right_slab: array<vec4<f32>, 4u * TILE_COLUMNS>;

const THREADS_DOWN = ROW_VECTORS / (1u + u32(TALL));
const THREADS_ACROSS = COLUMN_VECTORS / (1u + u32(BROAD));

// Each block has a vector for each of its rows.
struct Sums { near: mat4x4<f32>, right: mat4x4<f32>, below: mat4x4<f32>, far: mat4x4<f32> }

fn add_products(c: mat4x4<f32>, a: vec4<f32>, b: vec4<f32>) -> mat4x4<f32> {
  return mat4x4(fma(a.xxxx, b, c[0]), fma(a.yyyy, b, c[1]), fma(a.zzzz, b, c[2]), fma(a.wwww, b, c[3]));
}

// Four steps of the depth. Both factors have a vector for each step.
fn add_blocks(c: mat4x4<f32>, a: mat4x4<f32>, b: mat4x4<f32>) -> mat4x4<f32> {
  return add_products(add_products(add_products(add_products(c, a[0], b[0]), a[1], b[1]), a[2], b[2]), a[3], b[3]);
}

// Where a block's first vector is, of a slab with `vectors` blocks to each quarter of its steps. Each
// quarter permutes its blocks, so that threads along the depth store to different banks.
fn block_slot(block: u32, quarter: u32, vectors: u32) -> u32 { return 4u * quarter * vectors + (block ^ (2u * quarter)); }

fn four_slot(place: vec2<u32>, vectors: u32) -> u32 {
  return block_slot(place.x / 4u, place.y / 4u, vectors) + (place.x % 4u + place.y % 4u) * vectors;
}

fn left_block(slot: u32) -> mat4x4<f32> {
  let block = mat4x4(left_slab[slot], left_slab[slot + ROW_VECTORS], left_slab[slot + 2u * ROW_VECTORS], left_slab[slot + 3u * ROW_VECTORS]);
  if LEFT_TURNED { return transpose(block); }
  return block;
}

fn right_block(slot: u32) -> mat4x4<f32> {
  let block = mat4x4(right_slab[slot], right_slab[slot + COLUMN_VECTORS], right_slab[slot + 2u * COLUMN_VECTORS], right_slab[slot + 3u * COLUMN_VECTORS]);
  if RIGHT_TURNED { return transpose(block); }
  return block;
}

// `seat` is the thread's first block, down the rows and across the columns.
fn multiply_quarter(given: Sums, quarter: u32, seat: vec2<u32>) -> Sums {
  var sums = given;
  let upper = block_slot(seat.x, quarter, ROW_VECTORS);
  let nearer = block_slot(seat.y, quarter, COLUMN_VECTORS);
  let a = left_block(upper);
  let b = right_block(nearer);
  var lower = a;
  sums.near = add_blocks(sums.near, a, b);
  if TALL {
    lower = left_block(upper + THREADS_DOWN * u32(TALL));
    sums.below = add_blocks(sums.below, lower, b);
  }
  if BROAD {
    let further = right_block(nearer + THREADS_ACROSS * u32(BROAD));
    sums.right = add_blocks(sums.right, a, further);
    if TALL { sums.far = add_blocks(sums.far, lower, further); }
  }
  return sums;
}

fn unrolled_slab(sums: Sums, seat: vec2<u32>) -> Sums {
  return multiply_quarter(multiply_quarter(multiply_quarter(multiply_quarter(sums, 0u, seat), 1u, seat), 2u, seat), 3u, seat);
}

fn looped_slab(given: Sums, seat: vec2<u32>) -> Sums {
  var sums = given;
  for (var quarter = 0u; quarter < min(4u, p.part_depth); quarter++) { sums = multiply_quarter(sums, quarter, seat); }
  return sums;
}

fn contraction_main(group: u32, thread: u32) {
  let tile = tile_of(group);
  if !tile.exists { return; }
  let seat = vec2(thread / THREADS_ACROSS, thread % THREADS_ACROSS);
  var sums: Sums;
  begin_slabs(tile, thread);
  for (var step = tile.begin; step < tile.end; step += 16u) {
    for (var load = 0u; load < LEFT_LOADS; load++) { left_slab[four_slot(left_place(thread, load), ROW_VECTORS)] = fetched_left(load); }
    for (var load = 0u; load < RIGHT_LOADS; load++) { right_slab[four_slot(right_place(thread, load), COLUMN_VECTORS)] = fetched_right(load); }
    fetch_slab(tile.end);
    workgroupBarrier();
    sums = PACE_slab(sums, seat);
    workgroupBarrier();
  }

  // The sums rotate past one copy of the epilogue, since indexing them would spill the registers.
  for (var n = 0u; n < (4u << (u32(TALL) + u32(BROAD))); n++) {
    let row = 4u * (seat.x + ((n >> 2u) & 1u) * THREADS_DOWN) + (n & 3u);
    let column = 4u * (seat.y + (n >> 3u) * THREADS_ACROSS);
    finish_in_tile(sums.near[0], tile, vec2(row, column));
    sums.near = mat4x4(sums.near[1], sums.near[2], sums.near[3], sums.near[0]);
    if (n & 3u) == 3u { sums = Sums(sums.below, sums.far, sums.right, sums.far); }
  }
}
