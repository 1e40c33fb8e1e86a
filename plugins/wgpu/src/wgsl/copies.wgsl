// Swaps the two fastest axes through a tile of 32 by 32, so that both the loads and the stores of
// neighbouring threads are neighbours in memory. The spare column avoids bank conflicts.
//
// The generator supplies x_get, y_put, and p.lengths, p.x_steps and p.y_steps. Those lie along
// (across, down, batch, outer batch), where x is contiguous across.

var<workgroup> turned_tile: array<u32, 1056>;

fn transpose_main(group: u32, thread: u32) {
  let tiles = (p.lengths.xy + 31u) / 32u;
  let corner = unravel(group, vec4(tiles, p.lengths.zw)) * vec4(32u, 32u, 1u, 1u);
  if corner.w >= p.lengths.w { return; }
  let near = thread & 31u;
  for (var far = thread >> 5u; far < 32u; far += 8u) {
    let spot = corner + vec4(near, far, 0u, 0u);
    if all(spot < p.lengths) { turned_tile[far * 33u + near] = x_get(dot(spot, p.x_steps)); }
  }
  workgroupBarrier();
  for (var far = thread >> 5u; far < 32u; far += 8u) {
    let spot = corner + vec4(far, near, 0u, 0u);
    if all(spot < p.lengths) { y_put(dot(spot, p.y_steps), turned_tile[near * 33u + far]); }
  }
}
