//! Rotary position embedding. Rows go in the order of y's memory, and the tables are read through
//! their broadcast strides.

use crate::grid::Grid;
use crate::lines::Lines;
use crate::simd::{Lanes, Real, SimdBase, SimdFloat, V, simd};
use crate::staging::{BLOCK_LEN, Input, Needs, Output, carve, carved_len};
use crate::threads::Pool;
use crate::work::Work;
use nn_plugin_api::params::Rope;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, operands};

#[inline(always)]
fn turned<L: Lanes>((a, b): (V<L>, V<L>), cos: V<L>, sin: V<L>) -> (V<L>, V<L>) {
    (a.mul_sub(cos, b * sin), b.mul_add(cos, a * sin))
}

#[inline(always)]
fn turn_row<L: Lanes>(l: L, interleaved: bool, [x, cos, sin]: [&[L::T]; 3], y: &mut [L::T]) {
    let half = cos.len();
    l.each(
        half,
        #[inline(always)]
        |at| {
            let (cos, sin) = (at.load(cos), at.load(sin));
            if interleaved {
                let count = L::LANES.min(2 * at.count);
                let first = l.part(2 * at.start, count);
                let second = l.part(2 * at.start + count, 2 * at.count - count);
                let (a, b) = turned::<L>(first.load(x).deinterleave(second.load(x)), cos, sin);
                let (low, high) = a.interleave(b);
                first.store(y, low);
                second.store(y, high);
            } else {
                let second = l.part(half + at.start, at.count);
                let (a, b) = turned::<L>((at.load(x), second.load(x)), cos, sin);
                at.store(y, a);
                second.store(y, b);
            }
        },
    );
}

pub fn rope<T: Real>(work: &Work) -> Result<()> {
    use operands::rope::{COS, SIN, X, out};
    let (interleaved, isa) = (work.call.params::<Rope>()?.interleaved, work.isa);
    let layout = work.call.output(out::Y)?.layout();
    let last = layout.rank() - 1;
    let width = layout.shape()[last];
    let mut order = layout.stride_order();
    order.sort_by_key(|&axis| axis == last);
    let inputs = [X, COS, SIN].map(|i| Input::<T>::new(work, i).ordered(&order).needs(Needs::Rows));
    let y = Output::<T>::new(work, out::Y)?.ordered(&order);

    let count = layout.len() / width;
    let parts = work.pool.split(count, 3 * width).parts;
    let rows = Dims::collect(order[..last].iter().map(|&axis| layout.shape()[axis]));
    let each = count.div_ceil(parts).min(BLOCK_LEN / 2 / width);
    let grid = Grid::at_most(rows.unwrap_or_default(), each);
    let [x_len, cos_len, sin_len] = inputs.map(|input| input.buffer_len(&grid.step));
    let lens = [x_len, cos_len, sin_len, y.buffer_len(&grid.step)];
    let split = work.pool.split_into(grid.len(), parts);
    let mut scratch = work.scratch::<T>(split.workers(), carved_len(&lens))?;
    split.ranges_with_scratch(&mut scratch, |blocks, memory| {
        let ([x_buffer, cos_buffer, sin_buffer, y_buffer], pool) =
            (carve(memory, lens), Pool::new(1));
        for block in blocks.map(|index| grid.get(index)) {
            let (x, x_layout) = inputs[0].read(&block, x_buffer);
            let (cos, cos_layout) = inputs[1].read(&block, cos_buffer);
            let (sin, sin_layout) = inputs[2].read(&block, sin_buffer);
            // SAFETY: y was taken for these blocks, and each is in one part.
            let mut opened = unsafe { y.open(&pool, &block, y_buffer) };
            let layouts = [x_layout, cos_layout, sin_layout, *opened.layout()];
            let lines = Lines::new(layouts.map(|layout| layout.keep_axes(|&axis| axis != last)));
            let y = opened.elements();
            simd!(isa, T, |l| lines.each(
                0..lines.len,
                #[inline(always)]
                |starts, steps, count| for row in 0..count {
                    let start = |i: usize| starts[i] + row * steps[i];
                    let (cos, sin) = (&cos[start(1)..][..width / 2], &sin[start(2)..][..width / 2]);
                    let (x, y) = (&x[start(0)..][..width], &mut y[start(3)..][..width]);
                    turn_row(l, interleaved, [x, cos, sin], y);
                }
            ));
            opened.close();
        }
    });
    Ok(())
}
