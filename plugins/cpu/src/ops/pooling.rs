//! Max pooling, a box at a time. The channels go in vectors, or where they are few, the gradient's rows.

use super::window::Window;
use crate::grid::Region;
use crate::simd::math::{at_least, at_most, maximum};
use crate::simd::{At, Lanes, Real, Select, SimdBase, SimdFloat, V, simd};
use crate::staging::{Arrangement, BOX_LEN, Boxes, Image, ImageMut, Patch, PatchMut, Pieces};
use crate::work::Work;
use nn_plugin_api::Dims;
use nn_plugin_api::operands;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// The longest side of a window whose taps [`route_rows`] can number.
const WIDEST: usize = 16;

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
    let (input, output, seen) = (call.input(X)?, call.output(out::Y)?, Arrangement::Pixels);
    let windows = Window::of_pool(&call.params()?, input.dims()?, output.dims()?);
    let (x, sources) = (Image::<T>::input(work, X, seen), spatial(windows, Window::sources));
    let cost = input.layout().len() + output.layout().len();
    let boxes = Boxes::<T>::new(work, (out::Y, seen), cost, [1, 1, usize::MAX], |step| {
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
    let dx = call.output(out::DX)?;
    let seen = match windows.iter().all(|window| window.extent <= WIDEST) {
        true => Arrangement::of(&[call.input(X)?.layout(), call.input(DY)?.layout(), dx.layout()]),
        false => Arrangement::Pixels,
    };
    let (x, dy) = (Image::<T>::input(work, X, seen), Image::<T>::input(work, DY, seen));
    let touching = spatial(windows, Window::touching);
    let around = spatial(windows, |window, inputs| window.sources(window.touching(inputs)));
    let is_plain = seen == Arrangement::Pixels && dx.layout().strides()[1] == 1;
    let is_ready = x.is_ready() && dy.is_ready() && dx.dtype() == T::DTYPE && is_plain;
    let least = [windows[0].extent, windows[1].extent, 1];
    let boxes =
        Boxes::<T>::new(work, (out::DX, seen), 2 * dx.layout().len(), least, |step: &Dims| {
            let sides =
                [0, 1].map(|axis| (step[1 + axis] + windows[axis].extent).min(windows[axis].input));
            is_ready || step[0] * sides[0] * sides[1] * step[3] <= BOX_LEN
        })?;
    let sources = boxes.grid.longest(&around);
    let row = if seen == Arrangement::Pixels { 0 } else { sources[2] * sources[3] };
    let lens = [x.buffer_len(&sources), dy.buffer_len(&boxes.grid.longest(&touching)), row];
    boxes.run(work, lens, |region, mut dx, [x_buffer, dy_buffer, winners]| {
        let outputs = region.map(&touching);
        let x = Image::read(&x, &region.map(&around), x_buffer);
        let dy = Image::read(&dy, &outputs, dy_buffer);
        simd!(isa, T, |l| match seen {
            Arrangement::Pixels => route(l, windows, [region, &outputs], [x, dy], &mut dx),
            _ => route_rows(l, windows, [region, &outputs], [x, dy], &mut dx, winners),
        });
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

/// The same for few channels. It finds the winner of the window at each place in a row, in vectors,
/// and then uses those of the outputs.
#[inline(always)]
fn route_rows<L: Lanes>(
    l: L,
    [down, across]: [Window; 2],
    [region, outputs]: [&Region; 2],
    [x, dy]: [Image<L::T>; 2],
    dx: &mut ImageMut<L::T>,
    winners: &mut [L::T],
) {
    let channels = region.shape[3];
    for image in region.range(0) {
        region.range(1).for_each(|row| dx.clear(image, row));
        for row in outputs.range(1).filter(|_| outputs.shape[2] > 0) {
            let (rows, dy) = (down.sources(row..row + 1), dy.row(image, row, outputs.range(2)));
            // The windows of some outputs are alike. Those that a border cuts go one by one.
            let mut first = outputs.start[2];
            while first < outputs.range(2).end {
                let columns = across.sources(first..first + 1);
                let count = match columns.len() == across.extent {
                    true => (across.input - columns.end) / across.stride + 1,
                    false => 1,
                };
                let count = count.min(outputs.range(2).end - first);
                let all = across.sources(first..first + count);
                if !rows.is_empty() && !columns.is_empty() {
                    let winners = &mut winners[..(all.len() - columns.len() + 1) * channels];
                    let mut lines = [&[][..]; WIDEST];
                    for (line, row) in lines.iter_mut().zip(rows.clone()) {
                        *line = x.row(image, row, all.clone());
                    }
                    find_winners(l, &lines[..rows.len()], [columns.len(), channels], winners);
                    let mut dx = dx.patch(image, rows.start, columns.start);
                    let dy = &dy[(first - outputs.start[2]) * channels..];
                    for channel in 0..channels {
                        for output in 0..count {
                            let left = output * across.stride;
                            // The low bits of this sum are the number.
                            let tap =
                                winners[left * channels + channel].get() + (1_u64 << 52) as f64;
                            let tap = usize::from(tap.to_bits() as u8);
                            if let Some(dx) = dx.pixel(tap / WIDEST, left + tap % WIDEST) {
                                dx[channel] += dy[output * channels + channel];
                            }
                        }
                    }
                }
                first += count;
            }
        }
    }
}

/// For the window that starts at each element of some rows, `row * WIDEST + column` of its first
/// pixel that is the largest, or is NaN.
#[inline(always)]
fn find_winners<L: Lanes>(
    l: L,
    rows: &[&[L::T]],
    [columns, channels]: [usize; 2],
    winners: &mut [L::T],
) {
    l.each(
        winners.len(),
        #[inline(always)]
        |at| {
            let (mut best, mut winner) = (at.load(rows[0]), l.constant(0.0));
            // The first NaN is looked for apart, so that each step waits only for a maximum.
            let none = l.constant((WIDEST * WIDEST) as f64);
            let mut first_nan = none;
            for (row, line) in rows.iter().enumerate() {
                let mut tap = l.constant(f64::from((row * WIDEST) as i32));
                for column in 0..columns {
                    let value = at.load(&line[column * channels..]);
                    winner = best.simd_lt(value).select(tap, winner);
                    best = at_least::<L>(best, value);
                    first_nan = at_most::<L>(first_nan, value.is_nan().select(tap, none));
                    tap += l.constant(1.0);
                }
            }
            at.store(winners, first_nan.simd_lt(none).select(first_nan, winner));
        },
    );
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
