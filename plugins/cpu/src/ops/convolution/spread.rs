//! The gradient of the image for any stride: each pixel of dy times the weights gives a whole
//! window, which is added to its place. A task owns a band of an image's rows.

use super::{Geometry, Job};
use crate::gemm::{Gemm, Left, Product, Right, Target};
use crate::simd::{Lanes, Real, simd};
use crate::threads::share;
use crate::view::Shared;
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// How many pixels' windows are computed at a time.
const PIXELS: usize = 48;

pub fn image_gradient<'a, T: Real>(
    work: &'a Work,
    geometry: Geometry,
    dy: &'a [T],
    w: &'a [T],
    dx: &'a mut [T],
    factor: T,
) -> Result<Job<'a>> {
    let Geometry { batch, input: [height, width], output: [rows, columns], window, conv, .. } =
        geometry;
    let (gemm, (inputs, outputs), isa) = (Gemm::<T>::new(work), geometry.per_group(), work.isa);
    let taps = window[0] * window[1] * inputs;
    let each = gemm.packed_len(outputs, taps);
    let packed = work.buffer::<T>(conv.groups * each)?;
    for group in (0..conv.groups).filter(|_| outputs > 0) {
        let transposed = Right::matrix(w[group * outputs..].as_ptr(), [1, geometry.outputs]);
        // SAFETY: these are the group's columns of w.
        unsafe { gemm.pack(transposed, [outputs, taps], &mut packed[group * each..]) };
    }
    let (packed, scratch) = (&*packed, work.per_thread::<T>(gemm.scratch_len() + PIXELS * taps)?);
    let (bands, line) =
        ((2 * work.pool.threads()).div_ceil(batch).min(height), width * geometry.inputs);
    let (dx, reach) = (Shared::new(dx), (window[0] - 1) * conv.dilation[0]);
    let task = move |task: usize, scratch: &mut [T]| {
        let (image, band) = (task / bands, share(height, bands, task % bands));
        let (scratch, windows) = scratch.split_at_mut(gemm.scratch_len());
        // SAFETY: dx has these rows, and no other task does.
        let dx = unsafe {
            std::slice::from_raw_parts_mut(
                dx.at((image * height + band.start) * line),
                band.len() * line,
            )
        };
        dx.iter_mut().for_each(|old| old.accumulate(factor, T::ZERO));
        let first = (band.start + conv.padding[0]).saturating_sub(reach).div_ceil(conv.stride[0]);
        let end = rows.min((band.end + conv.padding[0]).div_ceil(conv.stride[0]));
        for start in (first * columns..end * columns).step_by(PIXELS) {
            let pixels = start..(end * columns).min(start + PIXELS);
            for group in 0..conv.groups {
                let from = dy.as_ptr().wrapping_add(
                    (image * rows * columns + start) * geometry.outputs + group * outputs,
                );
                let a = Left::matrix(from, [pixels.len(), outputs], [geometry.outputs, 1]);
                let b = Right::Packed { start: packed[group * each..].as_ptr(), depth: outputs };
                // SAFETY: these are pixels of dy, and `windows` has room for theirs.
                unsafe {
                    gemm.serial(
                        &Product {
                            a,
                            b,
                            c: Target::new(windows.as_mut_ptr(), taps, T::ZERO),
                            columns: taps,
                        },
                        scratch,
                    )
                };
                simd!(isa, T, |l| add_windows(
                    l,
                    &geometry,
                    pixels.clone(),
                    windows,
                    band.clone(),
                    &mut dx[group * inputs..]
                ));
            }
        }
    };
    Ok(Box::new(move || {
        let split = work
            .pool
            .split(batch * bands, rows * columns / bands * taps * geometry.outputs / 8 + line);
        split.ranges_with_scratch(scratch, |tasks, scratch| {
            tasks.for_each(|number| task(number, scratch))
        });
        Ok(())
    }))
}

/// Adds the parts of one group's windows that fall in a band.
#[inline(always)]
fn add_windows<L: Lanes>(
    l: L,
    geometry: &Geometry,
    pixels: Range<usize>,
    windows: &[L::T],
    band: Range<usize>,
    dx: &mut [L::T],
) {
    let Geometry { input: [_, width], output: [_, columns], window, conv, inputs: pitch, .. } =
        *geometry;
    let inputs = geometry.per_group().0;
    let (mut row, mut column) = (pixels.start / columns, pixels.start % columns);
    for values in windows.chunks(window[0] * window[1] * inputs).take(pixels.len()) {
        // The taps of a window's row that lie in the image, and how many of them form one run.
        let left = column * conv.stride[1];
        let (mut first, mut end) = (0, window[1]);
        if left < conv.padding[1] || left + (end - 1) * conv.dilation[1] >= width + conv.padding[1]
        {
            first = conv.padding[1].saturating_sub(left).div_ceil(conv.dilation[1]);
            end =
                end.min((width + conv.padding[1]).saturating_sub(left).div_ceil(conv.dilation[1]));
        }
        let joined =
            if inputs == pitch && conv.dilation[1] == 1 { end.saturating_sub(first) } else { 1 };
        for (i, values) in values.chunks(window[1] * inputs).enumerate() {
            let y = (row * conv.stride[0] + i * conv.dilation[0]).wrapping_sub(conv.padding[0]);
            let mut j = first;
            while j < end && band.contains(&y) {
                let at = ((y - band.start) * width + left + j * conv.dilation[1] - conv.padding[1])
                    * pitch;
                add_run(l, &values[j * inputs..][..joined * inputs], &mut dx[at..]);
                j += joined;
            }
        }
        (row, column) = if column + 1 == columns { (row + 1, 0) } else { (row, column + 1) };
    }
}

#[inline(always)]
fn add_run<L: Lanes>(l: L, from: &[L::T], to: &mut [L::T]) {
    if from.len() < L::LANES {
        return to.iter_mut().zip(from).for_each(|(to, &from)| *to += from);
    }
    // The last vector overlaps the one before, so it is summed before that one is stored.
    let last = l.at(from.len() - L::LANES);
    let sum = last.load(to) + last.load(from);
    for at in (0..last.start).step_by(L::LANES) {
        let at = l.at(at);
        at.store(to, at.load(to) + at.load(from));
    }
    last.store(to, sum);
}
