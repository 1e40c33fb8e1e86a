// The matrix kernel on cooperative matrices. slabs.wgsl fetches its factors.
//
// The first four subgroups each compute a quarter of the tile, as a square of matrices with SIDE rows
// and columns, and add in f32. Any further subgroups only help to fetch. The generator supplies SIDE,
// MATRIX, which is the matrices' type, and FACTOR, which is the dtype of both factors in memory. So
// staging them rounds nothing. Threads are numbered by subgroup, of `subgroup_width` each.

// A slab has a line for each step, or for each row or column if the factor is turned.
var<workgroup> left_elements: array<FACTOR, 16u * TILE_ROWS>;
var<workgroup> right_elements: array<FACTOR, 16u * TILE_COLUMNS>;
// One matrix of results for each subgroup, on its way to the epilogue.
var<workgroup> result_elements: array<f32, 4u * SIDE * SIDE>;

const MATRICES_DOWN = TILE_ROWS / 2u / SIDE;
const MATRICES_ACROSS = TILE_COLUMNS / 2u / SIDE;

// `place` is a row or column, and a step.
fn element_slot(place: vec2<u32>, length: u32, turned: bool) -> u32 {
  return select(place.y * length + place.x, place.x * 16u + place.y, turned);
}

fn stage_elements(thread: u32) {
  for (var load = 0u; load < LEFT_LOADS; load++) {
    let slot = element_slot(left_place(thread, load), TILE_ROWS, LEFT_TURNED);
    let four = vec4<FACTOR>(fetched_left(load));
    for (var i = 0u; i < 4u; i++) { left_elements[slot + i] = four[i]; }
  }
  for (var load = 0u; load < RIGHT_LOADS; load++) {
    let slot = element_slot(right_place(thread, load), TILE_COLUMNS, RIGHT_TURNED);
    let four = vec4<FACTOR>(fetched_right(load));
    for (var i = 0u; i < 4u; i++) { right_elements[slot + i] = four[i]; }
  }
}

// coopLoadT reads a matrix row by row, and coopLoad column by column.
fn left_matrix(place: vec2<u32>) -> MATRIX<FACTOR, A> {
  let slot = element_slot(place, TILE_ROWS, LEFT_TURNED);
  if LEFT_TURNED { return coopLoadT<MATRIX<FACTOR, A>>(&left_elements[slot], 16u); }
  return coopLoad<MATRIX<FACTOR, A>>(&left_elements[slot], TILE_ROWS);
}

fn right_matrix(place: vec2<u32>) -> MATRIX<FACTOR, B> {
  let slot = element_slot(place, TILE_COLUMNS, RIGHT_TURNED);
  if RIGHT_TURNED { return coopLoad<MATRIX<FACTOR, B>>(&right_elements[slot], 16u); }
  return coopLoadT<MATRIX<FACTOR, B>>(&right_elements[slot], TILE_COLUMNS);
}

// The first row and column of a subgroup's quarter.
fn quarter_corner(subgroup: u32) -> vec2<u32> { return vec2(subgroup / 2u * TILE_ROWS, subgroup % 2u * TILE_COLUMNS) / 2u; }

// naga allows no `if` or `return` on the way to a cooperative operation, even where a whole subgroup
// takes it. So the loops' conditions do that work.
fn matrices_main(group: u32, thread: u32) {
  let tile = tile_of(group);
  let subgroup = thread / subgroup_width;
  let corner = quarter_corner(subgroup);
  var sums: array<MATRIX<f32, C>, MATRICES_DOWN * MATRICES_ACROSS>;
  begin_slabs(tile, thread);
  for (var step = tile.begin; tile.exists && step < tile.end; step += 16u) {
    stage_elements(thread);
    fetch_slab(tile.end);
    workgroupBarrier();
    for (var first = 0u; subgroup < 4u && first < 16u; first += SIDE) {
      var rights: array<MATRIX<FACTOR, B>, MATRICES_ACROSS>;
      for (var j = 0u; j < MATRICES_ACROSS; j++) { rights[j] = right_matrix(vec2(corner.y + j * SIDE, first)); }
      for (var i = 0u; i < MATRICES_DOWN; i++) {
        let left = left_matrix(vec2(corner.x + i * SIDE, first));
        for (var j = 0u; j < MATRICES_ACROSS; j++) {
          sums[i * MATRICES_ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * MATRICES_ACROSS + j]);
        }
      }
    }
    workgroupBarrier();
  }

  // The sums rotate past one copy of the epilogue, since indexing them would spill the registers.
  for (var n = 0u; tile.exists && n < MATRICES_DOWN * MATRICES_ACROSS; n++) {
    // It runs once, for the first four subgroups: see above.
    for (var own = subgroup; own < 4u; own += 4u) { coopStoreT(sums[0], &result_elements[own * SIDE * SIDE], SIDE); }
    for (var i = 1u; i < MATRICES_DOWN * MATRICES_ACROSS; i++) { sums[i - 1u] = sums[i]; }
    workgroupBarrier();
    for (var slot = 4u * thread; slot < 4u * SIDE * SIDE; slot += 4u * THREADS) {
      let four = vec4(result_elements[slot], result_elements[slot + 1u], result_elements[slot + 2u], result_elements[slot + 3u]);
      let matrix = quarter_corner(slot / (SIDE * SIDE)) + vec2(n / MATRICES_ACROSS, n % MATRICES_ACROSS) * SIDE;
      finish_in_tile(four, tile, matrix + vec2(slot / SIDE % SIDE, slot % SIDE));
    }
    workgroupBarrier();
  }
}
