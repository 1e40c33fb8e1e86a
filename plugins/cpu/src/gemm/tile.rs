//! The register tile.
//!
//! Each step along the depth loads one row of a panel and broadcasts six elements of A. Twelve
//! accumulators (24 with 32 registers) cover the latency of two FMA units, and leave registers
//! for the operands.

use super::Target;
use crate::simd::math::relu;
use crate::simd::{Lanes, Real, SimdFloat, V, prefetch};
use std::slice::{from_raw_parts, from_raw_parts_mut};

pub const ROWS: usize = 6;
/// The rows of the tile that serves a matrix's last few.
const FEW_ROWS: usize = 4;
/// How many steps along the depth the inner loop takes at a time.
const UNROLL: usize = 4;

/// The lanes of a vector, and the columns of a tile.
#[inline(always)]
pub fn shape<L: Lanes>(_: L) -> (usize, usize) {
    (L::LANES, L::LANES * L::TILE)
}

/// Rows of A.
pub struct Strips<'a, T> {
    pub start: *const T,
    /// Each row's offset.
    pub rows: &'a [usize],
    /// The offset and the length of each run along the depth.
    pub runs: &'a [(usize, usize)],
    /// The stride within a run.
    pub step: usize,
}

/// A block of B, readable up to a whole vector past its last column.
pub struct Panels<E> {
    pub start: *const E,
    pub panel_step: usize,
    pub depth_step: usize,
    /// How many elements further on the next block lies, if it is to be prefetched. Otherwise 0.
    pub next: usize,
}

impl<E> Panels<E> {
    /// Panels of this depth and width, one after another.
    #[inline]
    pub fn packed(start: *const E, depth: usize, width: usize) -> Self {
        Self { start, panel_step: depth * width, depth_step: width, next: 0 }
    }
}

/// Loads a vector of B from elements of type `E`.
pub trait Load<L: Lanes, E>: Copy {
    /// # Safety
    /// A vector's worth of elements at `from` is readable.
    unsafe fn load(self, l: L, from: *const E) -> V<L>;
}

/// B has the product's own type.
#[derive(Clone, Copy)]
pub struct Plain;

impl<L: Lanes> Load<L, L::T> for Plain {
    #[inline(always)]
    unsafe fn load(self, l: L, from: *const L::T) -> V<L> {
        // SAFETY: the caller's promise.
        unsafe { l.read(from) }
    }
}

/// One panel of a block.
#[derive(Clone, Copy)]
struct Panel<E, R> {
    start: *const E,
    step: usize,
    /// How far ahead of the line that is being read another one is prefetched.
    ahead: usize,
    reader: R,
}

/// What one pass does with its sums.
pub struct Finish<T> {
    target: Target<T>,
    relu: bool,
}

impl<T: Real> Finish<T> {
    pub fn new(target: &Target<T>) -> Self {
        Self { target: *target, relu: target.fuses_relu() }
    }

    /// Stores one vector of sums, of which `count` lanes exist.
    ///
    /// # Safety
    /// Those elements are valid in C, and in the bias and the addend where there is one.
    #[inline(always)]
    pub unsafe fn store<L: Lanes<T = T>>(
        &self,
        l: L,
        row: usize,
        column: usize,
        count: usize,
        mut sum: V<L>,
    ) {
        let Target { start, step, bias, addend, scale, .. } = self.target;
        let (offset, at) = (row * step + column, l.partial(count));
        // SAFETY: the caller's promise.
        unsafe {
            if !bias.is_null() {
                sum += at.load(from_raw_parts(bias.add(column), count));
            }
            if !addend.is_null() {
                sum = at.load(from_raw_parts(addend.add(offset), count)).mul_add(scale, sum);
            }
            at.store(
                from_raw_parts_mut(start.add(offset), count),
                if self.relu { relu(l, sum) } else { sum },
            );
        }
    }
}

/// Multiplies rows of A by a block of B.
///
/// # Safety
/// All that the arguments describe is valid, and that part of C is the caller's alone.
#[inline(always)]
pub unsafe fn multiply<L: Lanes, E: Copy>(
    l: L,
    a: &Strips<L::T>,
    (b, reader): (&Panels<E>, impl Load<L, E>),
    columns: usize,
    finish: &Finish<L::T>,
) {
    let mut row = 0;
    let mut turn = 0;
    while row < a.rows.len() {
        // A strip prefetches one line of the next block for every `UNROLL` that it reads, and the
        // first strips take turns. So a weight streams in evenly while the products go on.
        let ahead = if b.next > 0 && turn < UNROLL { b.next + turn * b.depth_step } else { 0 };
        let b = (Panel { start: b.start, step: b.depth_step, ahead, reader }, b.panel_step);
        turn += 1;
        let left = a.rows.len() - row;
        // Seven or eight rows go as two short strips, which waste less than a long and a short one.
        let short = left <= FEW_ROWS || (ROWS + 1..=2 * FEW_ROWS).contains(&left);
        // SAFETY: the caller's promise.
        row += unsafe {
            match short {
                true => strip::<L, E, FEW_ROWS>(l, a, b, row, columns, finish),
                false => strip::<L, E, ROWS>(l, a, b, row, columns, finish),
            }
        };
    }
}

/// Computes up to `R` rows, and says how many.
#[inline(always)]
unsafe fn strip<L: Lanes, E: Copy, const R: usize>(
    l: L,
    a: &Strips<L::T>,
    (mut b, panel_step): (Panel<E, impl Load<L, E>>, usize),
    row: usize,
    columns: usize,
    finish: &Finish<L::T>,
) -> usize {
    let rows = R.min(a.rows.len() - row);
    // Missing rows repeat the last one, and are not stored.
    let mut starts = [a.start; R];
    for (i, start) in starts.iter_mut().enumerate() {
        *start = a.start.wrapping_add(a.rows[row + i.min(rows - 1)]);
    }
    let neighbours = (1..R).all(|i| starts[i] == starts[0].wrapping_add(i));
    // The next strip is asked for a share at a time, so that it has arrived when its turn comes.
    let next = &a.rows[row + rows..a.rows.len().min(row + rows + ROWS)];
    let (mut asked, length) = match a.runs {
        &[(start, len)] if a.step == 1 => (start, len),
        _ => (0, 0),
    };
    let (end, line) = (asked + length, 64 / size_of::<L::T>());
    let share = length.div_ceil(line * columns.div_ceil(L::TILE * L::LANES));
    let mut column = 0;
    while column < columns {
        for _ in 0..share {
            if asked < end {
                next.iter().for_each(|&row| prefetch(a.start.wrapping_add(row + asked)));
            }
            asked += line;
        }
        let place =
            Place { row, rows, column, columns: (columns - column).min(L::TILE * L::LANES) };
        // SAFETY: the promise of `multiply`.
        unsafe {
            let a = Strip { starts, neighbours, runs: a.runs, step: a.step };
            match place.columns.div_ceil(L::LANES) {
                1 => tile::<L, E, R, 1>(l, a, b, place, finish),
                3 if const { L::TILE == 4 } => tile::<L, E, R, 3>(l, a, b, place, finish),
                4 if const { L::TILE == 4 } => tile::<L, E, R, 4>(l, a, b, place, finish),
                _ => tile::<L, E, R, 2>(l, a, b, place, finish),
            }
        }
        column += place.columns;
        b.start = b.start.wrapping_add(panel_step);
    }
    rows
}

#[derive(Clone, Copy)]
struct Place {
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
}

/// The rows of one strip.
#[derive(Clone, Copy)]
struct Strip<'a, T, const R: usize> {
    starts: [*const T; R],
    /// Whether each starts one element after the one before.
    neighbours: bool,
    runs: &'a [(usize, usize)],
    step: usize,
}

/// Adds the products of a strip and a panel to `sums`, `STEPS` along the depth at a time.
///
/// Counting and stepping are an eighth of a plain loop's instructions, which shows where two threads
/// share a core. Unrolled, and with the strides that it is given as constants, they all but vanish.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn add_products<L: Lanes, E: Copy, const R: usize, const W: usize, const STEPS: usize>(
    l: L,
    a: Strip<L::T, R>,
    Panel { start: mut b, step: b_step, ahead, reader }: Panel<E, impl Load<L, E>>,
    sums: &mut [[V<L>; W]; R],
) {
    for &(mut at, mut left) in a.runs {
        macro_rules! step {
            ($step:expr) => {{
                let (at, b) = (at + $step * a.step, b.wrapping_add($step * b_step));
                let mut line = [l.constant(0.0); W];
                for j in 0..W {
                    // SAFETY: the promise of `multiply`.
                    line[j] = unsafe { reader.load(l, b.add(j * L::LANES)) };
                }
                for i in 0..R {
                    // SAFETY: as above.
                    let factor = l.splat(unsafe { *a.starts[i].wrapping_add(at) });
                    for j in 0..W {
                        sums[i][j] = factor.mul_add(line[j], sums[i][j]);
                    }
                }
            }};
        }
        while STEPS > 1 && left >= STEPS {
            prefetch(b.wrapping_add(ahead));
            for step in 0..STEPS {
                step!(step);
            }
            (at, b, left) = (at + STEPS * a.step, b.wrapping_add(STEPS * b_step), left - STEPS);
        }
        while left > 0 {
            if const { size_of::<E>() < size_of::<L::T>() } {
                prefetch(b.wrapping_add(ahead));
            }
            step!(0);
            (at, b, left) = (at + a.step, b.wrapping_add(b_step), left - 1);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn tile<L: Lanes, E: Copy, const R: usize, const W: usize>(
    l: L,
    a: Strip<L::T, R>,
    b: Panel<E, impl Load<L, E>>,
    Place { row, rows, column, columns }: Place,
    finish: &Finish<L::T>,
) {
    let Target { start, step, bias, addend, scale, .. } = finish.target;
    let corner = row * step + column;
    for i in 0..R {
        prefetch(start.wrapping_add(corner + i * step + columns - 1));
    }
    let mut sums = [[l.constant(0.0); W]; R];
    // SAFETY: the promise of `multiply`. The whole-vector path is taken only for a whole tile.
    unsafe {
        let is_main = const { W == L::TILE && L::LANES * size_of::<L::T>() > 16 };
        let widens = const { size_of::<E>() < size_of::<L::T>() };
        // Unrolled, the widened halves of later steps would push sums out of the registers.
        let is_main = is_main && !(widens && R == ROWS);
        let is_common = is_main && R == ROWS;
        let packed = Panel { step: W * L::LANES, ..b };
        if is_main && a.step == 1 && b.step == packed.step {
            add_products::<L, E, R, W, UNROLL>(l, Strip { step: 1, ..a }, packed, &mut sums);
        } else if is_common && a.step == 1 {
            let b = Panel { ahead: 0, ..b };
            add_products::<L, E, R, W, UNROLL>(l, Strip { step: 1, ..a }, b, &mut sums);
        } else if is_common && a.neighbours && b.step == packed.step {
            let mut starts = a.starts;
            for i in 1..R {
                starts[i] = starts[0].wrapping_add(i);
            }
            add_products::<L, E, R, W, UNROLL>(l, Strip { starts, ..a }, packed, &mut sums);
        } else {
            add_products::<L, E, R, W, 1>(l, a, b, &mut sums);
        }
        if rows < R || columns < W * L::LANES {
            let mut spilled = [[l.constant(0.0); W]; R];
            for i in 0..R {
                for j in 0..W {
                    (&raw mut spilled[i][j]).write_volatile(sums[i][j]);
                }
            }
            for vector in 0..rows * W {
                let (i, j) = (vector / W, vector % W);
                finish.store(
                    l,
                    row + i,
                    column + j * L::LANES,
                    L::LANES.min(columns - j * L::LANES),
                    spilled[i][j],
                );
            }
            return;
        }
        if !bias.is_null() {
            for j in 0..W {
                let bias = l.read(bias.add(column + j * L::LANES));
                for i in 0..R {
                    sums[i][j] += bias;
                }
            }
        }
        if !addend.is_null() {
            for i in 0..R {
                for j in 0..W {
                    sums[i][j] = l
                        .read(addend.add(corner + i * step + j * L::LANES))
                        .mul_add(scale, sums[i][j]);
                }
            }
        }
        if finish.relu {
            for i in 0..R {
                for j in 0..W {
                    sums[i][j] = relu(l, sums[i][j]);
                }
            }
        }
        for i in 0..R {
            for j in 0..W {
                l.write(start.add(corner + i * step + j * L::LANES), sums[i][j]);
            }
        }
    }
}
