//! Kernels that compute each box of an image from nearby pixels of others. All are seen as
//! `[batch, rows, columns, channels]`, in an [`Arrangement`].

use super::{BLOCK_LEN, Input, Needs, Output, carve, carved_len};
use crate::grid::{Grid, Region};
use crate::simd::Real;
use crate::threads::Pool;
use crate::view::CHANNELS_LAST;
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Layout};
use std::marker::PhantomData;
use std::ops::Range;

/// The most elements of a box, and of the pixels that it is computed from at one time.
pub const BOX_LEN: usize = 2 * BLOCK_LEN;
/// A box keeps this many channels where it can.
const FEW_CHANNELS: usize = 32;

/// Fewer channels leave most of a vector idle.
const NARROW: usize = 8;

/// How all the images of a call are seen.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrangement {
    /// The channels go in vectors.
    Pixels,
    /// They are so few that whole rows do.
    Rows,
    /// The same, with each channel as an image of its own.
    Planes,
}

impl Arrangement {
    /// The best for images in these layouts.
    pub fn of(layouts: &[&Layout]) -> Self {
        let channels = layouts[0].shape()[1];
        let is_plane =
            |own: &&Layout| own.strides()[3] == 1 && Self::Planes.try_view(own).is_some();
        let is_wide = layouts.iter().any(|own| own.shape()[3] >= 4 * NARROW);
        match layouts.iter().all(is_plane) && (is_wide || channels < NARROW) {
            true => Self::Planes,
            false if channels < NARROW => Self::Rows,
            false => Self::Pixels,
        }
    }

    fn try_view(self, layout: &Layout) -> Option<Layout> {
        let [batch, channels, rows, columns] = std::array::from_fn(|axis| layout.shape()[axis]);
        match self {
            Self::Planes => layout.reshape(&[batch * channels, rows, columns, 1]),
            _ => layout.permute(&CHANNELS_LAST),
        }
    }

    /// One of those layouts as `[batch, rows, columns, channels]`.
    pub fn view(self, layout: &Layout) -> Layout {
        self.try_view(layout).expect("it was chosen for this layout")
    }

    fn needs(self) -> Needs {
        if self == Self::Pixels { Needs::Rows } else { Needs::Lines }
    }
}

/// Where the pixels of a region lie.
#[derive(Clone, Copy)]
struct Places {
    corner: [usize; 3],
    strides: [usize; 3],
}

impl Places {
    fn new(region: &Region, layout: &Layout) -> Self {
        let first = |values: &[usize]| std::array::from_fn(|axis| values[axis]);
        Self { corner: first(&region.start), strides: first(layout.strides()) }
    }

    #[inline(always)]
    fn of(&self, [image, row, column]: [usize; 3]) -> usize {
        (image - self.corner[0]) * self.strides[0]
            + (row - self.corner[1]) * self.strides[1]
            + (column - self.corner[2]) * self.strides[2]
    }
}

/// A region of an input, addressed as the whole image is.
#[derive(Clone, Copy)]
pub struct Image<'a, T> {
    elements: &'a [T],
    places: Places,
    channels: usize,
}

impl<'a, T: Real> Image<'a, T> {
    /// An input of the call, as [`read`](Self::read) needs it.
    pub fn input(work: &Work<'a>, index: usize, seen: Arrangement) -> Input<'a, T> {
        Input::new(work, index).through(|layout| seen.view(layout)).needs(seen.needs())
    }

    pub fn read(input: &'a Input<T>, region: &Region, buffer: &'a mut [T]) -> Self {
        let (elements, layout) = input.read(region, buffer);
        Self { elements, places: Places::new(region, &layout), channels: region.shape[3] }
    }

    /// Some pixels of a row, unless the image is seen as [`Arrangement::Pixels`].
    #[inline(always)]
    pub fn row(&self, image: usize, row: usize, columns: Range<usize>) -> &'a [T] {
        let start = self.places.of([image, row, columns.start]);
        &self.elements[start..][..columns.len() * self.channels]
    }

    /// Some rows and columns of one image. They may be empty, and otherwise lie in the region.
    #[inline(always)]
    pub fn patch(&self, image: usize, rows: &Range<usize>, columns: &Range<usize>) -> Patch<'a, T> {
        let Self { elements, places, channels } = *self;
        let (size, steps) = ([rows.len(), columns.len()], [places.strides[1], places.strides[2]]);
        let mut patch = Patch { elements: &[], size, steps, channels };
        if size[0] > 0 && size[1] > 0 {
            let span = (size[0] - 1) * steps[0] + (size[1] - 1) * steps[1] + channels;
            patch.elements = &elements[places.of([image, rows.start, columns.start])..][..span];
        }
        patch
    }
}

/// A rectangle of pixels, whose bounds have been checked once for all.
#[derive(Clone, Copy)]
pub struct Patch<'a, T> {
    elements: &'a [T],
    size: [usize; 2],
    steps: [usize; 2],
    channels: usize,
}

impl<'a, T> Patch<'a, T> {
    /// Its rows and columns.
    #[inline(always)]
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The channels of a pixel, counted from the corner.
    #[inline(always)]
    pub fn pixel(&self, row: usize, column: usize) -> &'a [T] {
        assert!(row < self.size[0] && column < self.size[1]);
        let start = row * self.steps[0] + column * self.steps[1];
        // SAFETY: the elements reach to the last channel of the last pixel.
        unsafe { self.elements.get_unchecked(start..start + self.channels) }
    }
}

/// A box of the output, addressed as the whole image is.
pub struct ImageMut<'a, T> {
    start: *mut T,
    places: Places,
    shape: [usize; 4],
    memory: PhantomData<&'a mut T>,
}

impl<T: Real> ImageMut<'_, T> {
    /// Whether the box has this pixel.
    #[inline(always)]
    fn has(&self, at: [usize; 3]) -> bool {
        (0..3).all(|axis| at[axis].wrapping_sub(self.places.corner[axis]) < self.shape[axis])
    }

    /// The box's channels of a pixel.
    #[inline(always)]
    pub fn pixel(&mut self, at: [usize; 3]) -> &mut [T] {
        assert!(self.has(at), "the pixel is in another box");
        // SAFETY: the box is open for as long as `self` lasts, and its channels are contiguous.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(self.places.of(at)), self.shape[3]) }
    }

    /// The box's part of a row, unless the image is seen as [`Arrangement::Pixels`].
    #[inline(always)]
    pub fn row(&mut self, image: usize, row: usize) -> &mut [T] {
        let (first, [_, _, columns, channels]) = ([image, row, self.places.corner[2]], self.shape);
        assert!(self.has(first) && (columns == 1 || self.places.strides[2] == channels));
        // SAFETY: as in `pixel`, and the row has no gaps.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.add(self.places.of(first)),
                columns * channels,
            )
        }
    }

    /// The pixels of one image from a corner on, which may lie outside the box.
    #[inline(always)]
    pub fn patch(&mut self, image: usize, top: usize, left: usize) -> PatchMut<'_, T> {
        let Places { corner, strides } = self.places;
        assert!(image.wrapping_sub(corner[0]) < self.shape[0], "the image is in another box");
        PatchMut {
            start: self.start.wrapping_add((image - corner[0]) * strides[0]),
            corner: [top.wrapping_sub(corner[1]), left.wrapping_sub(corner[2])],
            size: [self.shape[1], self.shape[2]],
            steps: [strides[1], strides[2]],
            channels: self.shape[3],
            memory: PhantomData,
        }
    }

    /// Copies `count` pixels of a row to another place in the box.
    #[inline]
    pub fn repeat(&mut self, from: [usize; 3], to: [usize; 3], count: usize) {
        let has_all = |[image, row, column]: [usize; 3]| {
            self.has([image, row, column]) && self.has([image, row, column + count - 1])
        };
        assert!(has_all(from) && has_all(to), "the pixels are in another box");
        let [from, to] = [from, to].map(|at| self.start.wrapping_add(self.places.of(at)));
        let (step, channels) = (self.places.strides[2], self.shape[3]);
        let (runs, len) = if step == channels { (1, count * channels) } else { (count, channels) };
        // SAFETY: as in `pixel`, and a run of several pixels has no gaps.
        (0..runs)
            .for_each(|run| unsafe { to.add(run * step).copy_from(from.add(run * step), len) });
    }

    /// Makes one of the box's rows a copy of the one before it.
    pub fn repeat_row(&mut self, image: usize, row: usize) {
        let left = self.places.corner[2];
        self.repeat([image, row - 1, left], [image, row, left], self.shape[2]);
    }

    /// Sets one of the box's rows to zero.
    #[inline]
    pub fn clear(&mut self, image: usize, row: usize) {
        let (left, [_, _, columns, channels]) = (self.places.corner[2], self.shape);
        if self.places.strides[2] != channels {
            return (left..left + columns)
                .for_each(|at| self.pixel([image, row, at]).fill(T::ZERO));
        }
        assert!(self.has([image, row, left]), "the row is in another box");
        let start = self.start.wrapping_add(self.places.of([image, row, left]));
        // SAFETY: as in `pixel`, and the row has no gaps.
        unsafe { std::slice::from_raw_parts_mut(start, columns * channels).fill(T::ZERO) };
    }
}

/// One image of a box, counted from any corner.
pub struct PatchMut<'a, T> {
    start: *mut T,
    /// Where the corner is in the box. It wraps below 0.
    corner: [usize; 2],
    size: [usize; 2],
    steps: [usize; 2],
    channels: usize,
    memory: PhantomData<&'a mut T>,
}

impl<T> PatchMut<'_, T> {
    /// The box's channels of a pixel, if the box has it.
    #[inline(always)]
    pub fn pixel(&mut self, row: usize, column: usize) -> Option<&mut [T]> {
        let (row, column) = (row.wrapping_add(self.corner[0]), column.wrapping_add(self.corner[1]));
        if row >= self.size[0] || column >= self.size[1] {
            return None;
        }
        let start = self.start.wrapping_add(row * self.steps[0] + column * self.steps[1]);
        // SAFETY: this is a pixel of the box, which is borrowed for as long as `self` lasts.
        Some(unsafe { std::slice::from_raw_parts_mut(start, self.channels) })
    }
}

/// An output of the call, cut into boxes for the threads.
pub struct Boxes<'a, T> {
    output: Output<'a, T>,
    pub grid: Grid,
    parts: usize,
}

impl<'a, T: Real> Boxes<'a, T> {
    /// Boxes are halved until their shape `fits`, but keep the `least` rows and columns and
    /// channels. `cost` is about how many elements the whole call reads and writes.
    pub fn new(
        work: &'a Work,
        (output, seen): (usize, Arrangement),
        cost: usize,
        least: [usize; 3],
        fits: impl Fn(&Dims) -> bool,
    ) -> Result<Self> {
        let output =
            Output::new(work, output)?.through(|layout| seen.view(layout)).needs(seen.needs());
        let layout = output.view().expect("the kernel has an output").layout;
        let parts = work.pool.split(layout.len(), cost.div_ceil(layout.len().max(1))).parts.max(1);
        let order = [(0, 1), (1, least[0]), (3, FEW_CHANNELS), (2, least[1]), (3, least[2])];
        let is_one_part = |step: &Dims| step.iter().product::<usize>() <= layout.len() / parts;
        let grid =
            Grid::whole(*layout.shape()).halved(&order, fits).halved(&order[..4], is_one_part);
        Ok(Self { output, grid, parts })
    }

    /// Calls `body` for each box, with buffers of these lengths.
    pub fn run<const N: usize>(
        &self,
        work: &Work,
        lens: [usize; N],
        body: impl Fn(&Region, ImageMut<T>, [&mut [T]; N]) + Sync,
    ) -> Result<()> {
        let (output, grid) = (&self.output, &self.grid);
        let split = work.pool.split_into(grid.len(), self.parts);
        let own = [output.buffer_len(&grid.step), carved_len(&lens)];
        let mut scratch = work.scratch(split.workers(), carved_len(&own))?;
        split.ranges_with_scratch(&mut scratch, |boxes, memory| {
            for region in boxes.map(|index| grid.get(index)) {
                let ([buffer, rest], pool) = (carve(memory, own), Pool::new(1));
                // SAFETY: the output was taken for these boxes, and each is in one part.
                let opened = unsafe { output.open(&pool, &region, buffer) };
                let image = ImageMut {
                    start: opened.start(),
                    places: Places::new(&region, opened.layout()),
                    shape: std::array::from_fn(|axis| region.shape[axis]),
                    memory: PhantomData,
                };
                body(&region, image, carve(rest, lens));
                opened.close();
            }
        });
        Ok(())
    }
}

/// How the pixels that a box is computed from are cut, where its windows are too large to read at
/// once. The pieces are no longer than `side` down and across.
#[derive(Clone, Copy)]
pub struct Pieces {
    /// None is longer along any axis.
    pub step: Dims,
    /// Whether any box has several.
    pub is_cut: bool,
}

impl Pieces {
    /// `longest` bounds the shape of every box's sources.
    pub fn new(longest: Dims, side: usize) -> Self {
        let fits = |step: &Dims| step.iter().product::<usize>() <= 2 * BOX_LEN;
        let grid = Grid::whole(longest).halved(&[(1, 1), (2, 1)], fits);
        let step = [grid.step[0], grid.step[1].min(side), grid.step[2].min(side), grid.step[3]];
        Self { step: step.into(), is_cut: step[..] != longest[..] }
    }

    pub fn of(&self, sources: Region) -> impl Iterator<Item = Region> {
        let step =
            Dims::collect(self.step.iter().zip(sources.shape.iter()).map(|(a, b)| *a.min(b)));
        let grid = Grid { shape: sources.shape, step: step.expect("an image has four axes") };
        grid.iter().map(move |piece| {
            piece.map(|axis, range| {
                sources.start[axis] + range.start..sources.start[axis] + range.end
            })
        })
    }
}
