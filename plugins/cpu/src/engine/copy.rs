//! Copies between any two layouts.

use super::blocks::{copy_block, cut, transposed_axis};
use super::map::map_on_stack;
use super::{Recipe, Source, cast};
use crate::simd::Isa;
use crate::threads::Pool;
use crate::view::{View, in_order, row_major};
use nn_plugin_api::{DType, Layout};
use std::mem::MaybeUninit;

/// The most elements that are copied at a time: a tile of 64 by 64.
const MOST: usize = 4096;

/// Room for a tile of any dtype.
#[repr(align(64))]
struct Tile([MaybeUninit<u64>; MOST]);

/// `to = factor * to + from`, in `to`'s dtype. Both have one shape. It takes no scratch.
///
/// # Safety
/// As for [`super::map`].
pub unsafe fn convert(pool: &Pool, isa: Isa, from: View, to: View, factor: f64) {
    if to.layout.is_empty() {
        return;
    }
    if from.dtype != to.dtype || factor != 0.0 {
        // Most staging is one step over one run.
        let (step, next) = cast(from.dtype, to.dtype);
        let is_run = from.layout.is_contiguous() && to.layout.is_contiguous();
        if is_run && factor == 0.0 && next == to.dtype && from.start != to.start {
            let at = |view: &View, first| view.start.wrapping_add(first * view.dtype.size());
            // SAFETY: the caller's promise. The views differ, so they are apart, as the parts are.
            return pool.split(to.layout.len(), 2).ranges(|own| unsafe {
                step(isa, own.len(), at(&to, own.start), [at(&from, own.start); 3]);
            });
        }
        let mut recipe = Recipe::default();
        let value = recipe.input(0, from.dtype);
        // SAFETY: the caller's promise.
        return unsafe {
            map_on_stack(pool, isa, recipe, Source::Memory(from), (value, to, factor))
        };
    }
    if from.start == to.start {
        return;
    }
    let order = to.layout.stride_order();
    let mut layouts = [in_order(&from.layout, &order), in_order(&to.layout, &order)];
    Layout::merge_axes(&mut layouts);
    let (from, to) = (&from.with(layouts[0]), &to.with(layouts[1]));
    let (len, across) = (to.layout.len(), transposed_axis(from.layout.strides()));
    // What repeats is gathered once, and then copied in rows.
    if let [outer @ .., (2..)] = from.layout.strides()
        && let Some(axis) = outer.iter().position(|&stride| stride == 0)
        && to.layout.strides()[outer.len()] == 1
        && len > MOST
    {
        let (first, rest) =
            (to.narrow(axis, 0, 1), to.narrow(axis, 1, to.layout.shape()[axis] - 1));
        let repeated = first.layout.broadcast(rest.layout.shape()).expect("one axis grows from 1");
        // SAFETY: the caller's promise, and the two parts of `to` share no element.
        return unsafe {
            convert(pool, isa, from.narrow(axis, 0, 1), first, 0.0);
            convert(pool, isa, first.with(repeated), rest, 0.0);
        };
    }
    let parts = pool.split(len, if across.is_some() { 2 } else { 1 }).parts;
    // One run needs no blocks, and the system's copy is at its best on a long one.
    if let ([1], [1]) = (from.layout.strides(), to.layout.strides()) {
        let size = to.dtype.size();
        // SAFETY: the caller's promise. The views differ, so they are apart, as the parts are.
        return pool.split_into(len, parts).ranges(|own| unsafe {
            let first = own.start * size;
            to.start.add(first).copy_from_nonoverlapping(from.start.add(first), own.len() * size);
        });
    }
    let grid = cut(&to.layout, across, MOST);
    let is_tiled = across.is_some() && grid.is_cut(to.layout.rank() - 1);
    pool.split_into(grid.len(), parts).ranges(|own| {
        let mut block = grid.get(own.start);
        for _ in own {
            let [source, target] = [from, to].map(|view| {
                let offset = block.offset(view.layout.strides());
                (view.start.wrapping_add(offset * view.dtype.size()), view.layout.strides())
            });
            let source = (source.0.cast_const(), source.1);
            // SAFETY: as above, and no block is larger than a tile.
            unsafe {
                match is_tiled {
                    true => copy_tile(isa, to.dtype, &block.shape, source, target),
                    false => copy_block(isa, to.dtype, &block.shape, source, target),
                }
            }
            grid.advance(&mut block);
        }
    });
}

/// Transposes a tile into a buffer, from which whole cache lines go to the target. Strides that are
/// powers of two would otherwise evict lines before they are full.
///
/// # Safety
/// As for [`copy_block`], with at most [`MOST`] elements.
#[inline(never)]
unsafe fn copy_tile(
    isa: Isa,
    dtype: DType,
    shape: &[usize],
    from: (*const u8, &[usize]),
    to: (*mut u8, &[usize]),
) {
    let (mut tile, layout) = (Tile([MaybeUninit::uninit(); _]), row_major(shape));
    let buffer = tile.0.as_mut_ptr().cast::<u8>();
    // SAFETY: the caller's promise.
    unsafe {
        copy_block(isa, dtype, shape, from, (buffer, layout.strides()));
        copy_block(isa, dtype, shape, (buffer, layout.strides()), to);
    }
}
