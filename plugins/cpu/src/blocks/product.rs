//! Rows of x times a panel of a quantized weight's rows.
//!
//! One group of the panel is decoded into registers, and then meets that group of every row of x.
//! The sums stay in the first-level cache. So the weight is read once, where it lies, and the cost
//! rises smoothly from one row to many. Meanwhile the next panel is prefetched.

use super::formats::{Block, Format, GROUP, Group, by_format};
use super::words::{Words, by_isa};
use crate::simd::{Isa, Lanes, SimdBase, SimdFloat, prefetch, simd};
use bytemuck::{Pod, Zeroable};
use nn_plugin_api::BlockFormat;

/// The inverse of a smaller step could overflow.
const LEAST_STEP: f32 = f32::MIN_POSITIVE;

/// A group of x, as multiples of a step.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rounded {
    /// Four i8 to a word.
    codes: [i32; GROUP / 4],
    /// What the weight's zero adds to the products, for each of a group's scales.
    starts: [i32; 2],
    step: f32,
    /// The sum of the rounded values.
    total: f32,
}

// SAFETY: it is numbers of four bytes each, with no padding.
unsafe impl Zeroable for Rounded {}
// SAFETY: as above.
unsafe impl Pod for Rounded {}

impl Rounded {
    /// How many elements it holds.
    pub const LEN: usize = GROUP;

    #[inline(always)]
    fn step<L: Lanes<T = f32>>(l: L, values: &[f32; GROUP]) -> f32 {
        let mut most = l.constant(0.0);
        l.each(
            GROUP,
            #[inline(always)]
            |at| most = most.max(at.load(values).abs()),
        );
        (most.reduce_max() * (1.0 / 127.0)).max(LEAST_STEP)
    }

    /// NaN and infinities make the step NaN, and so all that the group adds to.
    #[inline(always)]
    fn new<L: Lanes<T = f32>>(l: L, values: &[f32; GROUP], step: f32, zeros: Zeros) -> Self {
        // Its last bit is worth 1, so adding it leaves the nearest integer in the low bits.
        let rounder = l.constant(12_582_912.0);
        let inverse = l.splat(1.0 / step);
        let (mut shifted, mut sums) = ([0.0; GROUP], [l.constant(0.0); 2]);
        l.each(
            GROUP,
            #[inline(always)]
            |at| {
                let whole = at.load(values).mul_add(inverse, rounder);
                at.store(&mut shifted, whole);
                sums[at.start / (GROUP / 2)] += whole - rounder;
            },
        );
        let mut codes = [0_u8; GROUP];
        for (code, whole) in codes.iter_mut().zip(&shifted) {
            *code = whole.to_bits() as u8;
        }
        let all = (sums[0] + sums[1]).reduce_sum();
        let second = if zeros.has_two_scales { sums[1].reduce_sum() } else { 0.0 };
        let starts = [(second - all) as i32 * zeros.code, -second as i32 * zeros.code];
        // Zeros would otherwise make subnormal factors, which are slow on some processors.
        let step = if step <= LEAST_STEP { 0.0 } else { step };
        let step = if all.is_nan() { all } else { step };
        Self { codes: bytemuck::cast(codes), starts, step, total: step * all }
    }
}

/// What a weight's format asks of [`Rounded::starts`].
#[derive(Clone, Copy)]
struct Zeros {
    /// The code that stands for 0, as the dot product sees it.
    code: i32,
    has_two_scales: bool,
}

impl Zeros {
    fn of<W: Words, F: Format>(_: W) -> Self {
        let code = if F::BITS == 8 && W::IS_UNSIGNED { 128 } else { F::ZERO };
        Self { code, has_two_scales: F::HAS_TWO_SCALES }
    }
}

/// How many rows of a weight make a panel.
pub fn panel_width(isa: Isa) -> usize {
    fn of<W: Words>(_: W) -> usize {
        W::LANES * W::VECTORS
    }
    by_isa!(isa, |w| of(w))
}

/// Products with weights of one known format.
#[derive(Clone, Copy)]
pub struct Product {
    pub isa: Isa,
    pub format: BlockFormat,
}

impl Product {
    /// Rounds a row of x, and gives `put` each group with its number.
    pub fn round(self, x: &[f32], mut put: impl FnMut(usize, Rounded)) {
        /// So many steps are found first, or each group would wait for its own.
        const BATCH: usize = 8;
        let zeros =
            by_isa!(self.isa, |w| by_format!(self.format, F => Zeros::of::<_, F>(w), else return));
        simd!(
            self.isa,
            f32,
            |l| for (batch, groups) in x.as_chunks().0.chunks(BATCH).enumerate() {
                let mut steps = [0.0; BATCH];
                for (step, values) in steps.iter_mut().zip(groups) {
                    *step = Rounded::step(l, values);
                }
                for (number, (&step, values)) in steps.iter().zip(groups).enumerate() {
                    put(batch * BATCH + number, Rounded::new(l, values, step, zeros));
                }
            }
        );
    }

    /// Sets `sums`, which has a panel's width for each row. `x` has the first group of every row,
    /// then the second, and so on. The panel's rows are `pitch` apart.
    pub fn multiply(self, x: &[Rounded], (panel, pitch): (&[u8], usize), sums: &mut [f32]) {
        sums.fill(0.0);
        by_isa!(self.isa, |w| by_format!(
            self.format, F => multiply::<_, F>(w, x, (panel, pitch), sums), else ()
        ));
    }
}

#[inline(never)]
fn multiply<W: Words, F: Format>(
    w: W,
    x: &[Rounded],
    (panel, pitch): (&[u8], usize),
    sums: &mut [f32],
) {
    let width = W::LANES * W::VECTORS;
    let rows = sums.len() / width;
    let (groups, bytes) = (F::FORMAT.elements() / GROUP, F::FORMAT.bytes());
    let blocks = x.len() / rows / groups;
    assert!((width - 1) * pitch + blocks * bytes <= panel.len(), "the panel is too short");
    let (panel, sums) = (panel.as_ptr(), sums.as_mut_ptr().cast::<W::Float>());
    w.enter(
        #[inline(always)]
        move || {
            let mut ahead = panel.wrapping_add(width * pitch);
            let mut x = x.chunks_exact(rows);
            for start in (0..blocks).map(|block| panel.wrapping_add(block * bytes)) {
                // With one vector, the second is the first again and goes unused.
                let second = start.wrapping_add((W::VECTORS - 1) * W::LANES * pitch);
                // SAFETY: the panel has these blocks.
                let blocks = unsafe {
                    [Block::new::<F>(w, start, pitch), Block::new::<F>(w, second, pitch)]
                };
                for (number, x) in (0..groups).zip(&mut x) {
                    let share = (width * bytes).div_ceil(groups);
                    for line in 0..share.div_ceil(64) {
                        prefetch(ahead.wrapping_add(64 * line));
                    }
                    ahead = ahead.wrapping_add(share);
                    let groups =
                        [decode::<W, F>(&blocks[0], number), decode::<W, F>(&blocks[1], number)];
                    for (row, x) in x.iter().enumerate() {
                        for (vector, group) in groups.iter().enumerate().take(W::VECTORS) {
                            // SAFETY: a `Float` is an f32 for each lane, and each row has these.
                            unsafe {
                                let sum = sums.add(row * W::VECTORS + vector);
                                sum.write_unaligned(add::<W, F>(w, group, x, sum.read_unaligned()));
                            }
                        }
                    }
                }
            }
        },
    );
}

/// A group with its codes as the dot product wants them.
#[inline(always)]
fn decode<W: Words, F: Format>(block: &Block<W>, number: usize) -> Group<W> {
    let mut group = F::group(block, number);
    if F::BITS == 8 && W::IS_UNSIGNED {
        for word in &mut group.codes {
            *word = *word ^ 0x8080_8080;
        }
    }
    group
}

/// Adds the products of a group with that of one row of x.
#[inline(always)]
fn add<W: Words, F: Format>(w: W, group: &Group<W>, x: &Rounded, mut sum: W::Float) -> W::Float {
    let parts = if F::HAS_TWO_SCALES { 2 } else { 1 };
    let len = group.codes.len() / parts;
    for part in 0..parts {
        let (codes, bytes) = (&group.codes[part * len..][..len], &x.codes[part * len..][..len]);
        let products = w.whole(w.dot(F::BITS, x.starts[part], codes, bytes));
        sum = w.mul_add(products, group.scales[part] * w.splat(x.step), sum);
    }
    if F::HAS_OFFSET { w.mul_add(group.offset, w.splat(x.total), sum) } else { sum }
}
