//! Copies, casts, and joining, filling, reversing and padding along an axis.

use crate::engine::steps::by_size;
use crate::engine::{Recipe, Source, convert, map};
use crate::lines::{Lines, along};
use crate::simd::{Isa, LINE, SimdBase, prefetch, simd};
use crate::threads::share;
use crate::view::{View, copy_strided, in_order, row_major};
use crate::work::Work;
use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Simd, u8x16};
use nn_plugin_api::params::{Axis, Flip, Pad, SliceAssign};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Op, PadMode, operands};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// The kernel of copy and cast.
pub fn copy(work: &Work) -> Result<()> {
    use operands::copy::{X, out};
    let (x, y) = (work.call.input(X)?, work.call.output(out::Y)?);
    // SAFETY: the host keeps them apart, or makes them the same view.
    unsafe { convert(work.pool, work.isa, x.into(), y.into(), y.factor()) };
    Ok(())
}

pub fn cat(work: &Work) -> Result<()> {
    use operands::cat::out;
    let (axis, y) = (work.call.params::<Axis>()?.axis as usize, work.call.output(out::Y)?);
    let mut start = 0;
    for index in 0..work.call.input_count() {
        let x = work.call.input(index)?;
        let place = View::from(y).narrow(axis, start, x.shape()[axis]);
        // SAFETY: the host keeps the output apart from the inputs.
        unsafe { convert(work.pool, work.isa, x.into(), place, y.factor()) };
        start += x.shape()[axis];
    }
    Ok(())
}

pub fn slice_assign(work: &Work) -> Result<()> {
    use operands::slice_assign::{SOURCE, out};
    let SliceAssign { axis, start, scale, .. } = work.call.params()?;
    let (source, target, axis) =
        (work.call.input(SOURCE)?, work.call.output(out::TARGET)?, axis as usize);
    let place = View::from(target).narrow(axis, start as usize, source.shape()[axis]);
    if target.dtype().is_float() || scale == 0.0 || place.layout.is_empty() {
        // SAFETY: the host keeps the target apart from the source.
        unsafe { convert(work.pool, work.isa, source.into(), place, scale) };
        return Ok(());
    }
    let (mut recipe, dtype) = (Recipe::default(), target.dtype());
    let args = [recipe.input(0, dtype), recipe.constant(scale.into(), dtype)];
    let args = [recipe.function(Op::Mul, &args)?, recipe.input(1, dtype)];
    let value = recipe.function(Op::Add, &args)?;
    // SAFETY: as above, and the first source is the output's own view.
    unsafe {
        map(
            work,
            recipe,
            &[Source::Memory(place), Source::Memory(source.into())],
            &[(value, place, 0.0)],
        )
    }
}

/// A copy within one dtype that reverses some axes.
struct Mirror<'a> {
    from: View<'a>,
    to: View<'a>,
    /// Of `to`, of `from` along the axes that keep their direction, and of it along the others.
    lines: Lines<3>,
    /// The last position in the third of those.
    far: usize,
}

impl<'a> Mirror<'a> {
    /// `from` is broadcast to the shape of `to`. The copy goes through the axes in `order`.
    fn new(from: View<'a>, to: View<'a>, reversed: &[i64], order: &[usize]) -> Self {
        let shape = to.layout.shape();
        let source = from.layout.broadcast(shape).expect("the host checked the shapes");
        let [forward, backward] = [false, true].map(|is_reversed| {
            along(&source, shape, |axis| reversed.contains(&(axis as i64)) == is_reversed)
        });
        let lines = Lines::new([to.layout, forward, backward].map(|own| in_order(&own, order)));
        Self { from, to, lines, far: backward.span().saturating_sub(1) }
    }

    /// # Safety
    /// The views are apart. Nothing writes `from` meanwhile, or uses these elements of `to`.
    unsafe fn copy(&self, isa: Isa, elements: Range<usize>) {
        let (to, from, far) = (self.to.start, self.from.start, self.far);
        // SAFETY: the caller's promise, and each line lies in both views.
        by_size!(self.to.dtype, T => self.lines.each(elements, move |starts, steps, len| unsafe {
            let to = to.cast::<T>().add(starts[0]);
            let from = from.cast::<T>().add(starts[1] + far - starts[2]);
            match steps {
                [step, forward, 0] => copy_strided((from, forward), (to, step), len),
                [1, _, 1] if len * size_of::<T>() >= VECTOR => {
                    let from = cast_slice(from_raw_parts(from.sub(len - 1), len));
                    reverse(isa, size_of::<T>(), from, cast_slice_mut(from_raw_parts_mut(to, len)));
                }
                [step, _, backward] => (0..len).for_each(|i| *to.add(i * step) = *from.sub(i * backward)),
            }
        }));
    }
}

/// How many bytes are reversed at a time.
const VECTOR: usize = 16;

/// Reverses at least a vector of elements of `size` bytes. It asks for the memory after `from` as it
/// goes, since the processor does not foresee rows that rise and are each read downward.
#[inline]
fn reverse(isa: Isa, size: usize, from: &[u8], to: &mut [u8]) {
    simd!(isa, f32, |l| {
        let (token, ahead) = (l.token(), from.as_ptr().wrapping_add(from.len().max(1024)));
        let order =
            u8x16::from_fn(token, |byte| byte as u8) ^ u8x16::splat(token, (VECTOR - size) as u8);
        let (len, to) = (from.len(), &mut to[..from.len()]);
        let (sources, lines) = (from.as_rchunks::<LINE>().1, len / LINE);
        let targets = &mut to.as_chunks_mut::<LINE>().0[..lines];
        for line in 0..lines {
            prefetch(ahead.wrapping_add(line * LINE));
            let (from, to) = (&sources[lines - 1 - line], &mut targets[line]);
            for vector in 0..LINE / VECTOR {
                mirror_vector(order, from, to, vector * VECTOR);
            }
        }
        // The last vector can overlap the one before it.
        for vector in lines * (LINE / VECTOR)..len.div_ceil(VECTOR) {
            mirror_vector(order, from, to, (vector * VECTOR).min(len - VECTOR));
        }
    });
}

/// Sets the vector at `start` from the one that lies as far from the other end.
#[inline(always)]
fn mirror_vector<S: Simd>(order: u8x16<S>, from: &[u8], to: &mut [u8], start: usize) {
    let vector = u8x16::from_slice(order.simd, &from[from.len() - VECTOR - start..][..VECTOR]);
    vector.swizzle_dyn_within_blocks(order).store_slice(&mut to[start..][..VECTOR]);
}

pub fn flip(work: &Work) -> Result<()> {
    use operands::flip::{X, out};
    let (x, y) = (work.call.input(X)?, work.call.output(out::Y)?);
    let (axes, isa) = (work.call.params::<Flip>()?.axes, work.isa);
    let mirror = Mirror::new(x.into(), y.into(), &axes, &y.layout().stride_order());
    // SAFETY: the host keeps y apart from x, and each of its elements is in one part.
    work.pool.split(mirror.lines.len, 2).ranges(|elements| unsafe { mirror.copy(isa, elements) });
    Ok(())
}

/// The middle and the two borders are a copy each. They take turns in small shares, so that a thin
/// border is written while its cache lines are at hand.
pub fn pad(work: &Work) -> Result<()> {
    use operands::pad::{X, out};
    const SHARE: usize = 8 << 10;
    let Pad { axis, before, after, mode, value, .. } = work.call.params()?;
    let (x, y) = (View::from(work.call.input(X)?), View::from(work.call.output(out::Y)?));
    let mut memory = 0_u64;
    // SAFETY: the memory outlives the view, and has any dtype's alignment.
    let constant =
        unsafe { View::of_bytes(bytemuck::bytes_of_mut(&mut memory), y.dtype, row_major(&[])) };
    let mut recipe = Recipe::default();
    let value = recipe.constant(value, y.dtype.widened());
    // SAFETY: the only operand is this function's own.
    unsafe { map(work, recipe, &[], &[(value, constant, 0.0)]) }?;

    let (reversed, axis, order) = ([axis], axis as usize, y.layout.stride_order());
    let (len, total) = (x.layout.shape()[axis], y.layout.shape()[axis]);
    let [left, right, cut] = [before, after, -before].map(|count| count.max(0) as usize);
    let kept = total - left - right;
    // `end` is the element of x that the border touches, and `mirrored` where its image starts.
    let border = |first: usize, count: usize, end: usize, mirrored: usize| {
        let from = match mode {
            PadMode::Reflect if count > 0 => x.narrow(axis, mirrored, count),
            PadMode::Replicate if count > 0 => x.narrow(axis, end, 1),
            _ => constant,
        };
        Mirror::new(from, y.narrow(axis, first, count), &reversed, &order)
    };
    let mirrors = [
        Mirror::new(x.narrow(axis, cut, kept), y.narrow(axis, left, kept), &[], &order),
        border(0, left, 0, 1),
        border(left + kept, right, len.saturating_sub(1), len.saturating_sub(1 + right)),
    ];
    let (parts, isa) = (work.pool.split(y.layout.len(), 2).parts, work.isa);
    let shares = y.layout.len().div_ceil(SHARE).max(parts);
    work.pool.split_into(shares, parts).ranges(|own| {
        for index in own {
            for mirror in &mirrors {
                // SAFETY: the host keeps y apart from x, and each of its elements is in one share
                // of one copy.
                unsafe { mirror.copy(isa, share(mirror.lines.len, shares, index)) };
            }
        }
    });
    Ok(())
}
