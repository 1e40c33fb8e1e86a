//! Max pooling, a box at a time, with the channels in vectors.

use super::window::Window;
use crate::grid::Region;
use crate::simd::math::maximum;
use crate::simd::{At, Lanes, Real, Select, SimdBase, SimdFloat, V, simd};
use crate::staging::{BOX_LEN, Boxes, Image, ImageMut, Patch, PatchMut, Pieces};
use crate::work::Work;
use nn_plugin_api::Dims;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// Calls `body` with a window's rows and columns, as constants where they are the usual ones, so
/// that its loops are unrolled.
#[inline(always)]
fn unrolled(size: [usize; 2], mut body: impl FnMut([usize; 2])) {
    match size {
        [2, 2] => body([2, 2]),
        [3, 3] => body([3, 3]),
        _ => body(size),
    }
}

/// The largest of `best` and of a window of this size.
#[inline(always)]
fn largest<L: Lanes>(l: L, at: At<L>, x: &Patch<L::T>, size: [usize; 2], mut best: V<L>) -> V<L> {
    for row in 0..size[0] {
        for column in 0..size[1] {
            best = maximum(l, best, at.load(x.pixel(row, column)));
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
                    let x = x.patch(image, &rows, &within(1, column));
                    let y = y.pixel([image, row, column]);
                    unrolled(
                        x.size(),
                        #[inline(always)]
                        |size| {
                            l.each(
                                y.len(),
                                #[inline(always)]
                                |at| {
                                    let best =
                                        if index == 0 { l.splat(-T::INFINITY) } else { at.load(y) };
                                    at.store(y, largest(l, at, &x, size, best));
                                },
                            )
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
    for image in region.range(0) {
        // Rows are cleared just before their first use, so that they are written once.
        let mut uncleared = region.range(1);
        for row in outputs.range(1) {
            let rows = down.sources(row..row + 1);
            let needed = rows.end.saturating_sub(uncleared.start);
            uncleared.by_ref().take(needed).for_each(|row| dx.clear(image, row));
            for column in outputs.range(2) {
                let columns = across.sources(column..column + 1);
                let x = x.patch(image, &rows, &columns);
                let dy = dy.patch(image, &(row..row + 1), &(column..column + 1)).pixel(0, 0);
                let mut dx = dx.patch(image, rows.start, columns.start);
                unrolled(
                    x.size(),
                    #[inline(always)]
                    |size| route_window(l, size, &x, dy, &mut dx),
                );
            }
        }
        uncleared.for_each(|row| dx.clear(image, row));
    }
}

/// Adds a pixel of dy to the first pixel of its window that is the largest, or is NaN.
#[inline(always)]
fn route_window<L: Lanes>(
    l: L,
    size: [usize; 2],
    x: &Patch<L::T>,
    dy: &[L::T],
    dx: &mut PatchMut<L::T>,
) {
    let (zero, lowest) = (l.constant(0.0), l.splat(-L::T::INFINITY));
    l.each(
        dy.len(),
        #[inline(always)]
        |at| {
            let best = largest(l, at, x, size, lowest);
            let mut left = at.load(dy);
            for row in 0..size[0] {
                for column in 0..size[1] {
                    let value = at.load(x.pixel(row, column));
                    let takes = value.simd_eq(best) | value.is_nan();
                    if let Some(dx) = dx.pixel(row, column) {
                        at.store(dx, at.load(dx) + takes.select(left, zero));
                    }
                    left = takes.select(zero, left);
                }
            }
        },
    );
}
