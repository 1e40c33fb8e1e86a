//! Copies between any two layouts.

use super::walk::map_on_stack;
use super::{Recipe, Source, steps};
use crate::simd::{Isa, Real, simd};
use crate::threads::Pool;
use crate::transpose::transpose;
use crate::view::{View, copy_strided, in_order};
use nn_plugin_api::Layout;

/// The side of the squares in which a transposition goes through the cache.
const TILE: usize = 64;

/// `to = factor * to + from`, in `to`'s dtype. Both have one shape. It takes no scratch.
///
/// # Safety
/// As for [`super::map`].
pub unsafe fn convert(pool: &Pool, isa: Isa, from: View, to: View, factor: f64) {
    if to.layout.is_empty() {
        return;
    }
    if from.dtype != to.dtype || factor != 0.0 {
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
    let (from, to) = (from.with(layouts[0]), to.with(layouts[1]));
    // The source's contiguous axis, where that is not the target's.
    let across = match (from.layout.strides(), to.layout.strides()) {
        ([outer @ .., (2..)], [.., 1]) => outer.iter().position(|&stride| stride == 1),
        _ => None,
    };
    // SAFETY: the caller's promise. The views differ, so they are apart.
    unsafe {
        match (across, to.dtype.size()) {
            (Some(axis), 4) => copy_tiles::<f32>(pool, isa, from, to, axis),
            (Some(axis), 8) => copy_tiles::<f64>(pool, isa, from, to, axis),
            _ => steps::by_size!(to.dtype, T => copy_rows::<T>(pool, from, to)),
        }
    }
}

/// # Safety
/// As for [`convert`], with views that are apart and whose elements have the size of `T`.
unsafe fn copy_rows<T: Copy>(pool: &Pool, from: View, to: View) {
    let [(row, from_step), (_, to_step)] =
        [from, to].map(|view| view.layout.axes().next_back().unwrap_or((1, 1)));
    pool.split(to.layout.len(), 1).ranges(|range| {
        let (mut first, from, to) = (range.start, &from, &to);
        while first < range.end {
            let count = (row - first % row).min(range.end - first);
            // SAFETY: these elements are in one row of both views, and in this part alone.
            unsafe {
                let source = from.start.cast::<T>().add(from.layout.position(first));
                copy_strided(
                    (source, from_step),
                    (to.start.cast::<T>().add(to.layout.position(first)), to_step),
                    count,
                );
            }
            first += count;
        }
    });
}

/// Each tile is transposed into a buffer, from which whole cache lines go to the target. Strides
/// that are powers of two would otherwise evict lines before they are full.
///
/// # Safety
/// As for [`copy_rows`]. `from` is contiguous along `across`, and `to` along its last axis.
unsafe fn copy_tiles<T: Real>(pool: &Pool, isa: Isa, from: View, to: View, across: usize) {
    let last = to.layout.rank() - 1;
    let [rows, columns] = [last, across].map(|axis| to.layout.shape()[axis]);
    let (from_step, to_step) = (from.layout.strides()[last], to.layout.strides()[across]);
    let [from_outer, to_outer] =
        [from, to].map(|view| view.layout.keep_axes(|&axis| axis != last && axis != across));
    let (down, along) = (rows.div_ceil(TILE), columns.div_ceil(TILE));
    pool.split(to_outer.len() * down * along, 2 * TILE.min(rows) * TILE.min(columns)).ranges(
        |tiles| {
            let (mut buffer, from, to) = ([T::ZERO; TILE * TILE], &from, &to);
            for tile in tiles {
                let (outer, row, column) =
                    (tile / (down * along), tile / along % down * TILE, tile % along * TILE);
                let size = [TILE.min(rows - row), TILE.min(columns - column)];
                // SAFETY: the tile lies in both views, and in this part alone. It fits the buffer.
                unsafe {
                    let source = from
                        .start
                        .cast::<T>()
                        .add(from_outer.position(outer) + row * from_step + column);
                    let target =
                        to.start.cast::<T>().add(to_outer.position(outer) + column * to_step + row);
                    simd!(isa, T, |l| transpose(
                        l,
                        (source, from_step),
                        (buffer.as_mut_ptr(), TILE),
                        size
                    ));
                    for line in 0..size[1] {
                        copy_strided(
                            (buffer.as_ptr().add(line * TILE), 1),
                            (target.add(line * to_step), 1),
                            size[0],
                        );
                    }
                }
            }
        },
    );
}
