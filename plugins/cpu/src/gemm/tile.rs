//! The register tile.
//!
//! Each step along the depth loads one row of a panel and broadcasts six elements of A. Twelve
//! accumulators (24 with 32 registers) cover the latency of two FMA units, and leave registers
//! for the operands. The last rows and columns get smaller tiles.

use super::Target;
use super::ahead::{Ahead, Cursor};
use super::load::{Load, opaque, pinned};
use crate::simd::math::relu;
use crate::simd::{Lanes, Real, SimdFloat, V, prefetch};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

pub const ROWS: usize = 6;
/// How many steps along the depth the inner loop takes at a time, with one turn of prefetching.
pub const UNROLL: usize = 4;

/// The lanes of a vector, and the columns of a tile.
#[inline(always)]
pub fn shape<L: Lanes>(_: L) -> (usize, usize) {
    (L::LANES, L::LANES * L::TILE)
}

/// Rows of A.
#[derive(Clone, Copy)]
pub struct Strips<'a, T> {
    pub start: *const T,
    /// Each row's offset.
    pub rows: &'a [usize],
    /// The offset and the length of each run along the depth.
    pub runs: &'a [(usize, usize)],
    /// The stride within a run.
    pub step: usize,
}

/// A block of B, readable up to a whole vector past its last column. Halves have whole panels.
#[derive(Clone, Copy)]
pub struct Panels<E> {
    pub start: *const E,
    pub panel_step: usize,
    pub depth_step: usize,
    pub columns: usize,
}

impl<E> Panels<E> {
    /// Panels of this width, one after another.
    #[inline]
    pub fn packed(start: *const E, [depth, columns]: [usize; 2], width: usize) -> Self {
        Self { start, panel_step: depth * width, depth_step: width, columns }
    }

    #[inline]
    pub fn cast<F>(self) -> Panels<F> {
        let Self { start, panel_step, depth_step, columns } = self;
        Panels { start: start.cast(), panel_step, depth_step, columns }
    }
}

/// What one pass does with its sums.
pub struct Finish<T> {
    target: Target<T>,
    relu: bool,
    resumes: bool,
}

impl<T: Real> Finish<T> {
    pub fn new(target: &Target<T>) -> Self {
        Self { target: *target, relu: target.fuses_relu(), resumes: false }
    }

    /// For a C of whole vectors that takes plain sums. If it `resumes`, they go on from what it
    /// holds, with the bits that one longer pass would give.
    pub fn running(start: *mut T, step: usize, resumes: bool) -> Self {
        Self { target: Target::new(start, step, T::ZERO), relu: false, resumes }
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

/// Rows of A, a block of B, and where their product goes.
pub struct Operands<'a, T, E> {
    pub a: Strips<'a, T>,
    pub b: Panels<E>,
    pub finish: &'a Finish<T>,
}

/// Multiplies rows of A by a block of B.
///
/// # Safety
/// All that the operands describe is valid, and that part of C is the caller's alone.
#[inline(always)]
pub unsafe fn multiply<L: Lanes, B: Load<L>>(
    l: L,
    load: B,
    operands: &Operands<L::T, B::Element>,
    ahead: &mut Ahead,
) {
    let count = operands.a.rows.len();
    // Seven or eight rows go as two short strips, which waste less than a long and a short one.
    let short = match count % ROWS {
        0 | 5 => 0,
        few @ (1 | 2) if count > ROWS => ROWS + few,
        few => few,
    };
    let (long, short) = (0..count - short, count - short..count);
    // SAFETY: the caller's promise.
    unsafe {
        if !long.is_empty() {
            strips::<L, B, ROWS>(l, load, operands, long, ahead);
        }
        match short.len() {
            0 => {}
            1 | 2 => strips::<L, B, 2>(l, load, operands, short, ahead),
            _ => strips::<L, B, 4>(l, load, operands, short, ahead),
        }
    }
}

/// Computes some rows, `R` at a time: their whole panels, and then what is left of the last.
#[inline(always)]
unsafe fn strips<L: Lanes, B: Load<L>, const R: usize>(
    l: L,
    load: B,
    operands: &Operands<L::T, B::Element>,
    rows: Range<usize>,
    ahead: &mut Ahead,
) {
    let (columns, width) = (operands.b.columns, L::TILE * L::LANES);
    let rest = (columns % width).div_ceil(L::LANES);
    let widens = const { size_of::<B::Element>() < size_of::<L::T>() };
    let whole = if widens || rest == L::TILE { columns } else { columns / width * width };
    macro_rules! tiles {
        ($W:literal, $columns:expr) => {
            // SAFETY: the promise of `multiply`.
            unsafe { tiles::<L, B, R, $W>(l, load, operands, [rows.clone(), $columns], ahead) }
        };
    }
    if whole > 0 {
        if const { L::TILE == 4 } { tiles!(4, 0..whole) } else { tiles!(2, 0..whole) }
    }
    if const { size_of::<B::Element>() == size_of::<L::T>() } && whole < columns {
        if rest == 1 {
            tiles!(1, whole..columns)
        } else if const { L::TILE == 4 } {
            if rest == 2 { tiles!(2, whole..columns) } else { tiles!(3, whole..columns) }
        }
    }
}

/// Computes a rectangle in tiles of `R` rows by `W` vectors.
#[inline(never)]
unsafe fn tiles<L: Lanes, B: Load<L>, const R: usize, const W: usize>(
    l: L,
    load: B,
    &Operands { a, b, finish }: &Operands<L::T, B::Element>,
    [rows, columns]: [Range<usize>; 2],
    ahead: &mut Ahead,
) {
    let width = L::TILE * L::LANES;
    l.enter(
        #[inline(always)]
        move || {
            let mut cursor = ahead.cursor;
            let mut row = rows.start;
            while row < rows.end {
                let count = R.min(rows.end - row);
                // Missing rows repeat the last one, and are not stored.
                let mut starts = [a.start; R];
                for (i, start) in starts.iter_mut().enumerate() {
                    *start = a.start.wrapping_add(a.rows[row + i.min(count - 1)]);
                }
                let strip = Strip { starts, runs: a.runs, step: a.step };
                let mut column = columns.start;
                while column < columns.end {
                    let start = b.start.wrapping_add(column / width * b.panel_step);
                    let panel = Panel { start, step: b.depth_step, load };
                    let place = Place {
                        row,
                        rows: count,
                        column,
                        columns: width.min(columns.end - column),
                    };
                    // SAFETY: the promise of `multiply`.
                    unsafe {
                        tile::<L, B, R, W>(l, strip, panel, place, finish, (&mut cursor, ahead))
                    };
                    column += width;
                }
                row += R;
            }
            ahead.cursor = cursor;
        },
    );
}

#[derive(Clone, Copy)]
struct Place {
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
}

#[derive(Clone, Copy)]
struct Strip<'a, T, const R: usize> {
    starts: [*const T; R],
    runs: &'a [(usize, usize)],
    step: usize,
}

#[derive(Clone, Copy)]
struct Panel<E, B> {
    start: *const E,
    step: usize,
    load: B,
}

/// Adds the products of a strip and a panel to `sums`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn add_products<L: Lanes, B: Load<L>, const R: usize, const W: usize>(
    l: L,
    a: Strip<L::T, R>,
    Panel { start: mut b, step: b_step, load }: Panel<B::Element, B>,
    sums: &mut [[V<L>; W]; R],
    (cursor, ahead): (&mut Cursor, &mut Ahead),
) {
    for &(mut at, mut left) in a.runs {
        macro_rules! step {
            () => {{
                let mut line = [l.constant(0.0); W];
                for j in 0..W {
                    // SAFETY: the promise of `multiply`.
                    line[j] = unsafe { load.whole(l, b.add(j * L::LANES)) };
                }
                for i in 0..R {
                    // SAFETY: as above.
                    let factor = l.splat(unsafe { *a.starts[i].wrapping_add(at) });
                    for j in 0..W {
                        sums[i][j] = pinned(l, factor.mul_add(line[j], sums[i][j]));
                    }
                }
                at = opaque(at + a.step);
                b = b.wrapping_add(b_step);
            }};
        }
        while left >= UNROLL {
            cursor.turn(ahead);
            step!();
            step!();
            step!();
            step!();
            left -= UNROLL;
        }
        for _ in 0..left {
            step!();
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn tile<L: Lanes, B: Load<L>, const R: usize, const W: usize>(
    l: L,
    a: Strip<L::T, R>,
    b: Panel<B::Element, B>,
    Place { row, rows, column, columns }: Place,
    finish: &Finish<L::T>,
    ahead: (&mut Cursor, &mut Ahead),
) {
    let Target { start, step, bias, addend, scale, .. } = finish.target;
    let corner = row * step + column;
    let mut sums = [[l.constant(0.0); W]; R];
    // SAFETY: the promise of `multiply`. The whole-vector path is taken only for a whole tile.
    unsafe {
        if finish.resumes {
            for i in 0..R {
                for j in 0..W {
                    sums[i][j] = l.read(start.add(corner + i.min(rows - 1) * step + j * L::LANES));
                }
            }
        } else {
            for i in 0..rows {
                for j in (0..W * L::LANES).step_by(64 / size_of::<L::T>()) {
                    prefetch(start.wrapping_add(corner + i * step + j));
                    if !addend.is_null() {
                        prefetch(addend.wrapping_add(corner + i * step + j));
                    }
                }
            }
        }
        add_products(l, a, b, &mut sums, ahead);
        if rows < R || columns < W * L::LANES {
            let mut spilled = std::mem::MaybeUninit::<[[V<L>; W]; R]>::uninit();
            let spilled = spilled.as_mut_ptr().cast::<V<L>>();
            for i in 0..R {
                for j in 0..W {
                    spilled.add(i * W + j).write_volatile(sums[i][j]);
                }
            }
            return store_edge(l, (spilled, W), Place { row, rows, column, columns }, finish);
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

/// Stores the rows and columns that exist of a tile with this many vectors in a row.
#[inline(never)]
unsafe fn store_edge<L: Lanes>(
    l: L,
    (sums, vectors): (*const V<L>, usize),
    Place { row, rows, column, columns }: Place,
    finish: &Finish<L::T>,
) {
    let finish = Finish { ..*finish };
    l.enter(
        #[inline(always)]
        move || {
            l.each(
                columns,
                #[inline(always)]
                |at| {
                    for i in 0..rows {
                        // SAFETY: the promise of `multiply`, and the tile has this vector.
                        unsafe {
                            let sum = *sums.add(i * vectors + at.start / L::LANES);
                            finish.store(l, row + i, column + at.start, at.count, sum);
                        }
                    }
                },
            )
        },
    );
}
