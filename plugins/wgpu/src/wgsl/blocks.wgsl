// Quantized weights. nn_plugin.h describes the formats.
//
// FORMAT_four gives the values of the four elements from n on, in the block that starts at the byte
// `block`. n is a multiple of 4. The generator supplies `stored_word`, which reads the binding. Small
// scales are subnormal as f16, so they are decoded by their bits.

// The four bytes from any byte on. No word past them is read.
fn stored_bytes(at: u32) -> u32 {
  let shift = 8u * (at & 3u);
  return (stored_word(at >> 2u) >> shift) | (stored_word((at + 3u) >> 2u) << ((32u - shift) & 31u));
}

// `count` bits from `first` on, of each of four bytes.
fn stored_bits(at: u32, first: u32, count: u32) -> vec4<u32> {
  return (vec4(stored_bytes(at)) >> (vec4(0u, 8u, 16u, 24u) + first)) & vec4((1u << count) - 1u);
}

fn stored_byte(at: u32) -> u32 { return (stored_word(at >> 2u) >> (8u * (at & 3u))) & 0xffu; }
fn stored_halves(at: u32) -> vec2<f32> { let both = stored_bytes(at); return vec2(exact_f16(both), exact_f16(both >> 16u)); }

fn four_bit_codes(at: u32, n: u32) -> vec4<u32> { return stored_bits(at + (n & 15u), n / 16u * 4u, 4u); }

fn five_bit_codes(at: u32, n: u32) -> vec4<u32> {
  let fifths = (vec4(stored_bytes(at)) >> (vec4(0u, 1u, 2u, 3u) + n)) & vec4(1u);
  return four_bit_codes(at + 4u, n) + 16u * fifths;
}

fn with_offset(block: u32, codes: vec4<u32>) -> vec4<f32> { let d = stored_halves(block); return d.x * vec4<f32>(codes) + d.y; }

fn q4_0_four(block: u32, n: u32) -> vec4<f32> { return stored_halves(block).x * (vec4<f32>(four_bit_codes(block + 2u, n)) - 8.0); }
fn q5_0_four(block: u32, n: u32) -> vec4<f32> { return stored_halves(block).x * (vec4<f32>(five_bit_codes(block + 2u, n)) - 16.0); }
fn q4_1_four(block: u32, n: u32) -> vec4<f32> { return with_offset(block, four_bit_codes(block + 4u, n)); }
fn q5_1_four(block: u32, n: u32) -> vec4<f32> { return with_offset(block, five_bit_codes(block + 4u, n)); }

fn q8_0_four(block: u32, n: u32) -> vec4<f32> {
  return stored_halves(block).x * (vec4<f32>(stored_bits(block + 2u + n, 0u, 8u) ^ vec4(128u)) - 128.0);
}

// In q4_k and q5_k, each group of 32 has a factor of six bits for each of the block's halves.
fn with_factors(block: u32, n: u32, codes: vec4<u32>) -> vec4<f32> {
  let at = block + 4u + n / 32u % 4u;
  let high = vec2(stored_byte(at), stored_byte(at + 4u));
  let low = (vec2(stored_byte(at + 8u)) >> vec2(0u, 4u)) & vec2(15u);
  let d = stored_halves(block) * vec2<f32>(select(low + 16u * (high >> vec2(6u)), high & vec2(63u), n < 128u));
  return d.x * vec4<f32>(codes) - d.y;
}

fn paired_codes(at: u32, n: u32) -> vec4<u32> { return stored_bits(at + n / 64u * 32u + n % 32u, n / 32u % 2u * 4u, 4u); }

fn q4_k_four(block: u32, n: u32) -> vec4<f32> { return with_factors(block, n, paired_codes(block + 16u, n)); }

fn q5_k_four(block: u32, n: u32) -> vec4<f32> {
  return with_factors(block, n, paired_codes(block + 48u, n) + 16u * stored_bits(block + 16u + n % 32u, n / 32u, 1u));
}

fn q6_k_four(block: u32, n: u32) -> vec4<f32> {
  let low = stored_bits(block + n / 128u * 64u + n % 64u, n / 64u % 2u * 4u, 4u);
  let high = stored_bits(block + 128u + n / 128u * 32u + n % 32u, n / 32u % 4u * 2u, 2u);
  let scale = stored_halves(block + 206u).y * f32(decode_i8(stored_byte(block + 192u + n / 16u)));
  return scale * (vec4<f32>(low + 16u * high) - 32.0);
}

// Quantizing. `extreme` is a block's first element of the largest magnitude.
fn q8_0_scale(extreme: f32) -> f32 { return div_f(abs(extreme), 127.0); }
fn q4_0_scale(extreme: f32) -> f32 { return div_f(extreme, -8.0); }
fn inverse_scale(scale: f32) -> f32 { return select(div_f(1.0, scale), 0.0, magnitude_bits(scale) < 0x00800000u); }

fn q8_0_code(scaled: f32) -> i32 { return int_of_float(scaled + with_sign(0.49999997, scaled)); }
fn q4_0_code(scaled: f32) -> i32 { return clamp(int_of_float(scaled + 8.5), 0, 15); }
