//! Max pooling, a box at a time, with the channels in vectors.

use super::window::Window;
use crate::simd::math::maximum;
use crate::simd::{At, Lanes, Real, Select, SimdBase, SimdFloat, V, simd};
use crate::staging::{BOX_LEN, Boxes, Image, ImageMut, Pieces, Region};
use crate::work::Work;
use nn_plugin_api::Dims;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// The largest of `best` and of some rows and columns of an image.
#[inline(always)]
fn largest<L: Lanes>(
    l: L,
    at: At<L>,
    x: &Image<L::T>,
    (image, rows, columns): (usize, &Range<usize>, &Range<usize>),
    mut best: V<L>,
) -> V<L> {
    for row in rows.clone() {
        for column in columns.clone() {
            best = maximum(l, best, at.load(x.pixel([image, row, column])));
        }
    }
    best
}

/// Applies `along` to the rows and the columns of a box, and leaves its other axes.
fn spatial(
    windows: [Window; 2],
    along: impl Fn(&Window, Range<usize>) -> Range<usize>,
) -> impl Fn(usize, Range<usize>) -> Range<usize> {
    move |axis, range| match axis {
        1 | 2 => along(&windows[axis - 1], range),
        _ => range,
    }
}

pub fn max_pool2d<T: Real>(work: &Work) -> Result<()> {
    use operands::max_pool2d::{X, out};
    let (call, isa) = (work.call, work.isa);
    let (input, output) = (call.input(X)?, call.output(out::Y)?);
    let windows = Window::of_pool(&call.params()?, input.dims()?, output.dims()?);
    let (x, sources) = (Image::<T>::input(work, X), spatial(windows, Window::sources));
    let cost = input.layout().len() + output.layout().len();
    let boxes = Boxes::<T>::new(work, out::Y, cost, [1, 1, usize::MAX], |step| {
        let sides =
            [0, 1].map(|axis| windows[axis].covered(step[1 + axis]).min(windows[axis].input));
        step[0] * step[3] * (sides[0] * sides[1]).max(step[1] * step[2]) <= BOX_LEN
    })?;
    let pieces = Pieces::new(boxes.grid.longest(&sources), usize::MAX);
    boxes.run(work, [x.buffer_len(&pieces.step)], |region, mut y, [buffer]| {
        for (index, piece) in pieces.of(region.map(&sources)).enumerate() {
            let x = Image::read(&x, &piece, buffer);
            let within = |axis: usize, at: usize| {
                let (all, own) = (windows[axis].sources(at..at + 1), piece.range(1 + axis));
                all.start.max(own.start)..all.end.min(own.end)
            };
            simd!(isa, T, |l| for (image, row) in region.lines() {
                let rows = within(0, row);
                for column in region.range(2) {
                    let (columns, y) = (within(1, column), y.pixel([image, row, column]));
                    l.each(
                        y.len(),
                        #[inline(always)]
                        |at| {
                            let best = if index == 0 { l.splat(-T::INFINITY) } else { at.load(y) };
                            at.store(y, largest(l, at, &x, (image, &rows, &columns), best));
                        },
                    );
                }
            });
        }
    })
}

/// A box of dx goes through every window that touches it, so boxes share nothing. The least that is
/// staged is one channel of the windows that touch a window's worth of pixels.
pub fn max_pool2d_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::max_pool2d_backward::{DY, X, out};
    let (call, isa) = (work.call, work.isa);
    let windows = Window::of_pool(&call.params()?, call.input(X)?.dims()?, call.input(DY)?.dims()?);
    let (x, dy) = (Image::<T>::input(work, X), Image::<T>::input(work, DY));
    let touching = spatial(windows, Window::touching);
    let around = spatial(windows, |window, inputs| window.sources(window.touching(inputs)));
    let dx = call.output(out::DX)?;
    let is_ready =
        x.is_ready() && dy.is_ready() && dx.dtype() == T::DTYPE && dx.layout().strides()[1] == 1;
    let least = [windows[0].extent, windows[1].extent, 1];
    let boxes = Boxes::<T>::new(work, out::DX, 2 * dx.layout().len(), least, |step: &Dims| {
        let sides =
            [0, 1].map(|axis| (step[1 + axis] + windows[axis].extent).min(windows[axis].input));
        is_ready || step[0] * sides[0] * sides[1] * step[3] <= BOX_LEN
    })?;
    let lens =
        [x.buffer_len(&boxes.grid.longest(&around)), dy.buffer_len(&boxes.grid.longest(&touching))];
    boxes.run(work, lens, |region, mut dx, [x_buffer, dy_buffer]| {
        let outputs = region.map(&touching);
        let x = Image::read(&x, &region.map(&around), x_buffer);
        let dy = Image::read(&dy, &outputs, dy_buffer);
        simd!(isa, T, |l| route(l, windows, [region, &outputs], [x, dy], &mut dx));
    })
}

/// Sets a region of dx from the outputs that touch it.
#[inline(always)]
fn route<L: Lanes>(
    l: L,
    [down, across]: [Window; 2],
    [region, outputs]: [&Region; 2],
    [x, dy]: [Image<L::T>; 2],
    dx: &mut ImageMut<L::T>,
) {
    let (zero, lowest) = (l.constant(0.0), l.splat(-L::T::INFINITY));
    for image in region.range(0) {
        // Rows are cleared just before their first use, so that they are written once.
        let mut uncleared = region.range(1);
        for row in outputs.range(1) {
            let rows = down.sources(row..row + 1);
            let needed = rows.end.saturating_sub(uncleared.start);
            uncleared.by_ref().take(needed).for_each(|row| dx.clear(image, row));
            for column in outputs.range(2) {
                let (columns, dy) =
                    (across.sources(column..column + 1), dy.pixel([image, row, column]));
                l.each(
                    region.shape[3],
                    #[inline(always)]
                    |at| {
                        let best = largest(l, at, &x, (image, &rows, &columns), lowest);
                        // The first pixel that is the best, or is NaN, takes what is left of dy.
                        let mut left = at.load(dy);
                        for row in rows.clone() {
                            for pixel in columns.clone().map(|column| [image, row, column]) {
                                let value = at.load(x.pixel(pixel));
                                let takes = value.simd_eq(best) | value.is_nan();
                                if dx.has(pixel) {
                                    let dx = dx.pixel(pixel);
                                    at.store(dx, at.load(dx) + takes.select(left, zero));
                                }
                                left = takes.select(zero, left);
                            }
                        }
                    },
                );
            }
        }
        uncleared.for_each(|row| dx.clear(image, row));
    }
}
