//! Elements along an axis, picked by index.
//!
//! All four operations are one walk over the indices, in which either side of a move can be the one
//! that they pick from. index_select and index_add are gather and scatter with their list of indices
//! broadcast, and a line that has one index is moved as a whole.

use super::indices::{self, FEW_TERMS, Indices};
use super::tables;
use crate::engine::steps::by_size;
use crate::engine::{convert, round_to_odd};
use crate::grid::Grid;
use crate::lines::{Lines, along};
use crate::threads::Pool;
use crate::view::{View, dense, in_order};
use crate::work::Work;
use nn_plugin_api::params::{Axis, Scatter};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims, Layout, MAX_RANK, Op, ScatterReduction, bf16, f16, operands};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A slice with this many neighbouring elements fills vectors and cache lines.
const WIDE: usize = 32;
/// How many sums a tile has, unless [`WIDE`] columns need more.
const TILE_LEN: usize = 32 << 10;

/// One end of the moves.
#[derive(Clone, Copy)]
enum Side<'a> {
    /// It has the indices' shape.
    Plain(View<'a>),
    /// It has that shape on the other axes, and the indices say where along the axis.
    Picked(View<'a>),
}

/// For each index in a band, a move of an element from one side to the other.
struct Moves<'a> {
    to: View<'a>,
    from: View<'a>,
    indices: View<'a>,
    /// Of those three.
    lines: Lines<3>,
    /// How far an index takes `to` and `from`.
    jumps: [usize; 2],
    /// The indices that a picked side has.
    band: Range<usize>,
}

/// Makes some of the moves, in order.
///
/// # Safety
/// The sides are apart, and have the element sizes that it was made for. Nothing else writes what
/// it reads, or uses what it writes.
type Mover = unsafe fn(&Moves, Range<usize>);

/// The [`Mover`] that stores an expression of the old element and the new one.
macro_rules! mover {
    (|$old:tt: $To:ty, $new:tt: $From:ty| $value:expr) => {
        // SAFETY: the promise of a `Mover`.
        (|moves, which| unsafe { moves.run::<_, _, false>(which, |$old: $To, $new: $From| $value) })
            as Mover
    };
}

impl<'a> Moves<'a> {
    /// They go through the axes in `order`, which keeps the order of those that share a place.
    fn new(sides: [Side<'a>; 2], indices: View<'a>, place: &Place, order: &[usize]) -> Self {
        let Place { axis, ref band } = *place;
        let [to, from] = sides.map(|side| match side {
            Side::Plain(view) => (view, view.layout, 0),
            Side::Picked(view) => {
                assert!(view.layout.shape()[axis] == band.len(), "the side is not the band");
                let corner = along(&view.layout, indices.layout.shape(), |other| other != axis);
                (view, corner, view.layout.strides()[axis])
            }
        });
        let lines = Lines::new([to.1, from.1, indices.layout].map(|own| in_order(&own, order)));
        Self { to: to.0, from: from.0, indices, lines, jumps: [to.2, from.2], band: band.clone() }
    }

    /// # Safety
    /// As for a [`Mover`], whose elements are `A` and `B`. If it `COPIES`, they are one type.
    #[inline(always)]
    unsafe fn run<A: Copy, B: Copy, const COPIES: bool>(
        &self,
        which: Range<usize>,
        meet: impl Fn(A, B) -> A + Copy,
    ) {
        // SAFETY: the caller's promise, and these are the types of the indices' dtypes.
        unsafe {
            match self.indices.dtype {
                DType::I32 => self.run_with::<i32, A, B, COPIES>(which, meet),
                _ => self.run_with::<i64, A, B, COPIES>(which, meet),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), with indices of `I`.
    #[inline(always)]
    unsafe fn run_with<I: Copy + Into<i64>, A: Copy, B: Copy, const COPIES: bool>(
        &self,
        which: Range<usize>,
        meet: impl Fn(A, B) -> A + Copy,
    ) {
        let (first, len, jumps) = (self.band.start, self.band.len(), self.jumps);
        let (to, from) = (self.to.start.cast::<A>(), self.from.start.cast::<B>());
        let indices = self.indices.start.cast::<I>();
        // SAFETY: the caller's promise. The lines lie in their views, and an index is used only if
        // it is in the band.
        self.lines.each(which, move |starts, steps, count| unsafe {
            let (to, from, indices) =
                (to.add(starts[0]), from.add(starts[1]), indices.add(starts[2]));
            let place = move |offset: usize| {
                Some(((*indices.add(offset)).into() as usize).wrapping_sub(first))
                    .filter(|&at| at < len)
            };
            // It is inlined in each arm, so that the usual strides are constants.
            let one_by_one = {
                #[inline(always)]
                move |[to_step, from_step, step]: [usize; 3], [to_jump, from_jump]: [usize; 2]| {
                    for i in 0..count {
                        let Some(at) = place(i * step) else { continue };
                        let to = to.add(i * to_step + at * to_jump);
                        *to = meet(*to, *from.add(i * from_step + at * from_jump));
                    }
                }
            };
            match (steps, jumps) {
                ([1, 1, 0], _) => {
                    let Some(at) = place(0) else { return };
                    let (to, from) = (to.add(at * jumps[0]), from.add(at * jumps[1]));
                    match COPIES {
                        true => to.copy_from_nonoverlapping(from.cast(), count),
                        false => meet_all(
                            from_raw_parts_mut(to, count),
                            from_raw_parts(from, count),
                            meet,
                        ),
                    }
                }
                ([0, 1, 1], [1, 0]) => one_by_one([0, 1, 1], [1, 0]),
                ([1, 0, 1], [0, 1]) if COPIES => one_by_one([1, 0, 1], [0, 1]),
                _ => one_by_one(steps, jumps),
            }
        });
    }
}

/// As arguments, the slices are known to be apart, so that this becomes a vector loop.
#[inline]
fn meet_all<A: Copy, B: Copy>(to: &mut [A], from: &[B], meet: impl Fn(A, B) -> A) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = meet(*to, from));
}

/// The axis that the indices run along, and those of them that count.
struct Place {
    axis: usize,
    band: Range<usize>,
}

/// The mover between elements of one dtype. It rounds at each step.
fn mover(reduce: ScatterReduction, dtype: DType) -> Mover {
    use ScatterReduction::{Add, Max, Min};
    macro_rules! reducing {
        ($T:ty, $add:expr) => {
            match reduce {
                Max => mover!(|a: $T, b: $T| if b > a || is_nan(b) { b } else { a }),
                Min => mover!(|a: $T, b: $T| if b < a || is_nan(b) { b } else { a }),
                _ => mover!(|a: $T, b: $T| $add(a, b)),
            }
        };
    }
    fn is_nan<T: PartialOrd>(x: T) -> bool {
        x.partial_cmp(&x).is_none()
    }
    match (reduce, dtype) {
        (Add | Max, DType::Bool) => mover!(|a: u8, b: u8| (a | b).min(1)),
        (Min, DType::Bool) => mover!(|a: u8, b: u8| a.min(b).min(1)),
        (Add | Max | Min, DType::U8) => reducing!(u8, u8::wrapping_add),
        (Add | Max | Min, DType::I32) => reducing!(i32, i32::wrapping_add),
        (Add | Max | Min, DType::I64) => reducing!(i64, i64::wrapping_add),
        (Add | Max | Min, DType::F16) => reducing!(f16, std::ops::Add::add),
        (Add | Max | Min, DType::Bf16) => reducing!(bf16, std::ops::Add::add),
        (Add | Max | Min, DType::F32) => reducing!(f32, std::ops::Add::add),
        (Add | Max | Min, DType::F64) => reducing!(f64, std::ops::Add::add),
        _ => by_size!(dtype, T => |moves, which| {
            // SAFETY: the promise of a `Mover`.
            unsafe { moves.run::<T, T, true>(which, |_, new| new) }
        }),
    }
}

/// The movers that take floats to their sums in f64, add to those, and round them.
fn widening_movers(dtype: DType) -> [Mover; 3] {
    macro_rules! widening {
        ($T:ty, $round:expr) => {
            [
                mover!(|_: f64, x: $T| f32::from(x).into()),
                mover!(|sum: f64, x: $T| sum + f64::from(f32::from(x))),
                mover!(|_: $T, sum: f64| $round(sum)),
            ]
        };
    }
    match dtype {
        DType::F16 => widening!(f16, |sum| f16::from_f32(round_to_odd(sum))),
        DType::Bf16 => widening!(bf16, |sum| bf16::from_f32(round_to_odd(sum))),
        _ => widening!(f32, |sum| sum as f32),
    }
}

/// The call's indices, checked to be below `bound`, in the shape of the elements that move.
fn checked_indices<'a>(
    work: &Work<'a>,
    bound: usize,
    shape: &[usize],
    axis: usize,
) -> Result<View<'a>> {
    let indices = indices::checked(work, operands::gather::INDICES, bound)?;
    if matches!(work.call.op(), Op::Gather | Op::Scatter) {
        return Ok(indices);
    }
    let mut strides = [0; MAX_RANK];
    strides[axis] = indices.layout.strides()[0];
    let layout = Layout::new(shape, &strides[..shape.len()], 0);
    Ok(indices.with(layout.expect("the host checked the size")))
}

/// The kernel of gather and index_select.
pub fn gather(work: &Work) -> Result<()> {
    use operands::gather::{X, out};
    let axis = work.call.params::<Axis>()?.axis as usize;
    let (x, y) = (View::from(work.call.input(X)?), View::from(work.call.output(out::Y)?));
    let place = Place { axis, band: 0..x.layout.shape()[axis] };
    let indices = checked_indices(work, place.band.end, y.layout.shape(), axis)?;
    let sides = [Side::Plain(y), Side::Picked(x)];
    let moves = Moves::new(sides, indices, &place, &y.layout.stride_order());
    let copy = mover(ScatterReduction::None, x.dtype);
    // SAFETY: the host keeps y apart from the inputs, and each of its elements is in one part.
    work.pool.split(moves.lines.len, 2).ranges(|which| unsafe { copy(&moves, which) });
    Ok(())
}

/// The kernel of scatter, index_add and scatter_add_rows. A task owns some tiles of the target, and brings them their
/// elements in order. Sums that would drift in the target's dtype are kept in f64 and rounded once.
pub fn scatter(work: &Work) -> Result<()> {
    use operands::scatter::{INDICES, SOURCE, out};
    let call = work.call;
    let Scatter { axis, reduce, .. } = match call.op() {
        Op::Scatter => call.params()?,
        Op::ScatterAddRows => Scatter::new(0).reduce(ScatterReduction::Add),
        _ => Scatter::new(call.params::<Axis>()?.axis).reduce(ScatterReduction::Add),
    };
    let (target, source) = (View::from(call.output(out::TARGET)?), View::from(call.input(SOURCE)?));
    if source.layout.is_empty() {
        return Ok(());
    }
    let (axis, dtype) = (axis as usize, target.dtype);
    let (len, count) = (target.layout.shape()[axis], source.layout.shape()[axis]);
    let indices = checked_indices(work, len, source.layout.shape(), axis)?;

    let sums_floats = reduce == ScatterReduction::Add && dtype.is_float();
    let own_axis = if call.op() == Op::Scatter { axis } else { 0 };
    if sums_floats
        && indices.layout.keep_axes(|&other| other != axis).span() == 1
        && let [Some(table), Some(rows)] = [target, source].map(|view| as_table(view, axis))
    {
        let list = Indices::along(work, INDICES, own_axis, len, None)?;
        return tables::add_rows(work, &list, [table, rows]);
    }
    let drifts = match dtype {
        DType::F32 if sums_floats && count > FEW_TERMS => {
            // Counting takes one thread, so it is not tried on many columns that each have indices.
            let is_long = call.input(INDICES)?.layout().len() <= 4 * len.max(count);
            !(is_long && indices::repeat_little(work, INDICES, own_axis, len)?)
        }
        _ => sums_floats && dtype.is_half() && count > 1,
    };

    let parts = work.pool.split(source.layout.len(), 3).parts;
    let tiles = tiles(work, &target.layout, axis, parts, drifts);
    let split = work.pool.split_into(tiles.len(), parts);
    let sums_len = if drifts { tiles.step.iter().product() } else { 0 };
    let mut scratch = work.scratch::<f64>(split.workers(), sums_len)?;
    let (order, isa) = (source.layout.stride_order(), work.isa);
    split.ranges_with_scratch(&mut scratch, |own, sums| {
        for tile in own.map(|index| tiles.get(index)) {
            let place = Place { axis, band: tile.range(axis) };
            let columns = tile.map(|other, range| if other == axis { 0..count } else { range });
            let (target, indices) = (target.region(&tile), indices.region(&columns));
            let source = Side::Plain(source.region(&columns));
            let run = |mover: Mover, to, from| {
                let moves = Moves::new([Side::Picked(to), from], indices, &place, &order);
                // SAFETY: the tile and its sums are this task's alone, the host keeps the target
                // apart from the inputs, and each mover below is that of its sides' dtypes.
                unsafe { mover(&moves, 0..moves.lines.len) };
            };
            if !drifts {
                run(mover(reduce, dtype), target, source);
                continue;
            }
            let sums = View::of(sums, dense(&tile.shape, &target.layout.stride_order()));
            // Where the indices name much of a tile, it is quicker to convert all of it.
            let transfer = |mover, to, from| match place.band.len() <= 2 * count {
                // SAFETY: the tile and its sums are this task's alone.
                true => unsafe { convert(&Pool::new(1), isa, from, to, 0.0) },
                false => run(mover, to, Side::Picked(from)),
            };
            let [widen, add, round] = widening_movers(dtype);
            transfer(widen, sums, target);
            run(add, sums, source);
            transfer(round, target, sums);
        }
    });
    Ok(())
}

/// A view as a matrix with a long contiguous row for each position along an axis, if it is one.
fn as_table(view: View, axis: usize) -> Option<View> {
    let mut others = [view.layout.keep_axes(|&other| other != axis)];
    Layout::merge_axes(&mut others);
    let width = others[0].len();
    let (len, stride) = view.layout.axes().nth(axis)?;
    let layout = Layout::new(&[len, width], &[stride, 1], 0);
    layout.filter(|_| width >= WIDE && others[0].strides() == [1]).map(|layout| view.with(layout))
}

/// Cuts a target into tiles for about this many parts. The axis is cut last, and only so that a
/// tile's sums fit, since each band of it has to look through all the indices.
fn tiles(work: &Work, target: &Layout, axis: usize, parts: usize, has_sums: bool) -> Grid {
    let others = Dims::collect(target.stride_order().iter().copied().filter(|&own| own != axis));
    let others = others.unwrap_or_default();
    let is_inner = |other: usize| target.strides()[other] < target.strides()[axis];
    let fits = |parts: usize, most: usize| {
        let most = (target.len() / parts).min(if has_sums { most } else { usize::MAX });
        move |step: &Dims| step.iter().product::<usize>() <= most
    };
    let outer = others.map(|other| (other, if is_inner(other) { usize::MAX } else { 1 }));
    let inner = others.map(|other| (other, if target.strides()[other] == 1 { WIDE } else { 1 }));
    let bounded = fits(1, work.allowance() / size_of::<f64>());
    Grid::whole(*target.shape())
        .halved(&outer, fits(parts, TILE_LEN))
        .halved(&inner, fits(parts.min(work.pool.threads()), TILE_LEN))
        .halved(&others.map(|other| (other, 1)), bounded)
        .halved(&[(axis, 1)], bounded)
}
