//! A convolution cut into smaller ones, whose images are dense and channels-last.

use super::Geometry;
use crate::grid::{Grid, Region, slab_len};
use crate::simd::Real;
use crate::staging::{Input, Output, carve, carved_len};
use crate::threads::Pool;
use crate::work::Work;
use nn_plugin_api::Dims;
use std::ops::Range;
use std::rc::Rc;

/// The images of one pass, as `[batch, rows, columns, channels]`.
pub struct Images<'a, T> {
    /// What the windows slide over: x, or dy on the way to dx.
    pub source: Input<'a, T>,
    /// An image of the result's size, or an absent one: the residual, or dy on the way to dw.
    pub beside: Input<'a, T>,
    /// Absent on the way to dw.
    pub result: Output<'a, T>,
}

/// What a method asks of its slabs.
#[derive(Clone, Copy)]
pub struct Cut {
    /// Whether the result is on x's side of the geometry, and the source on y's.
    pub is_backward: bool,
    /// Whether the method pads a copy of the source.
    pub pads: bool,
    /// Whether it makes a copy of the result.
    pub copies: bool,
}

impl Cut {
    pub const FORWARD: Self = Self { is_backward: false, pads: false, copies: false };
}

/// One slab of each image, and the convolution between them.
pub struct Part<'a, T> {
    pub geometry: Geometry,
    pub is_first: bool,
    pub source: &'a [T],
    pub beside: &'a [T],
    pub result: &'a mut [T],
}

pub struct Slabs<'a, T> {
    pool: &'a Pool,
    pub geometry: Geometry,
    images: Rc<Images<'a, T>>,
    is_backward: bool,
    /// Of the result's `[batch, rows, columns]`.
    grid: Grid,
}

impl<'a, T: Real> Slabs<'a, T> {
    /// Where nothing is copied, the whole is one slab. A slab keeps as many rows and columns as a
    /// window reaches over, since its neighbours read those again.
    pub fn new(work: &'a Work, geometry: Geometry, images: Rc<Images<'a, T>>, cut: Cut) -> Self {
        let Geometry { batch, input, output, inputs, outputs, .. } = geometry;
        let ([rows, columns], channels) =
            if cut.is_backward { (input, [outputs, inputs]) } else { (output, [inputs, outputs]) };
        let windows = [0, 1].map(|axis| geometry.along(axis));
        let Images { source, beside, result } = &*images;
        let is_ready = source.is_ready() && beside.is_ready() && result.is_ready();
        let copies = !is_ready || cut.copies || (cut.pads && geometry.padded().is_some());
        let is_small = |step: &Dims| {
            let sources = [0, 1].map(|axis| match (windows[axis], step[1 + axis]) {
                (window, len) if cut.is_backward => {
                    window.output.min((len + window.extent) / window.stride + 1)
                }
                (window, len) => window.covered(len),
            });
            let len = |sides: [usize; 2], channels| {
                sides.into_iter().fold(step[0] * channels, usize::saturating_mul)
            };
            len(sources, channels[0]).max(len([step[1], step[2]], channels[1]))
                <= slab_len(work.pool.threads())
        };
        let least = windows.map(|w| if cut.is_backward { w.extent } else { w.extent / w.stride });
        let mut grid = Grid::whole([batch, rows, columns].into());
        if copies {
            grid = grid.halved(&[(0, 1), (1, least[0].max(1)), (2, least[1].max(1))], is_small);
        }
        Self { pool: work.pool, geometry, images, is_backward: cut.is_backward, grid }
    }

    /// What a range of the result is computed from. An axis that is not cut stays whole, so that a
    /// source that is ready is not copied.
    fn sources(&self, axis: usize, range: Range<usize>) -> Range<usize> {
        let Some(window) = axis.checked_sub(1).map(|axis| self.geometry.along(axis)) else {
            return range;
        };
        match (self.is_backward, self.grid.is_cut(axis)) {
            (true, false) => 0..window.output,
            (true, true) => {
                let touching = window.touching(range.clone());
                touching.start.min((range.start + window.padding) / window.stride)..touching.end
            }
            (false, false) if self.images.source.is_ready() && !self.grid.is_cut(2) => {
                0..window.input
            }
            (false, _) => window.sources(range),
        }
    }

    /// The convolution of a region of the result, and the region of its source.
    fn part(&self, result: &Region) -> (Geometry, Region) {
        let source = result.map(|axis, range| self.sources(axis, range));
        let [x, y] = if self.is_backward { [result, &source] } else { [&source, result] };
        (self.geometry.between(x, y), source)
    }

    /// The convolution of the first slab. No other has a larger result.
    pub fn first(&self) -> Geometry {
        self.part(&self.grid.get(0)).0
    }

    /// For the source, the image beside the result, and the result.
    fn buffer_lens(&self) -> [usize; 3] {
        let (Images { source, beside, result }, step) = (&*self.images, &self.grid.step);
        let longest = self.grid.longest(|axis, range| self.sources(axis, range));
        // A slab at the edge can have gaps where the longest has none.
        let has_gaps = self.grid.is_cut(2) || (self.grid.is_cut(1) && step[0] > 1);
        let whole =
            source.view().map_or(0, |view| view.region(&Region::first(longest)).layout.len());
        [
            if has_gaps { whole } else { source.buffer_len(&longest) },
            beside.buffer_len(step),
            result.buffer_len(step),
        ]
    }

    /// How much memory [`each`](Self::each) needs.
    pub fn buffer_len(&self) -> usize {
        carved_len(&self.buffer_lens())
    }

    /// Calls `body` with one slab after another. The result has its old contents if it has a factor.
    pub fn each(&self, memory: &mut [T], mut body: impl FnMut(Part<T>)) {
        let [source_buffer, beside_buffer, result_buffer] = carve(memory, self.buffer_lens());
        let (Images { source, beside, result }, pool) = (&*self.images, self.pool);
        for (index, region) in self.grid.iter().enumerate() {
            let (geometry, sources) = self.part(&region);
            // SAFETY: the output was taken for these slabs, and one is open at a time.
            let mut opened = unsafe { result.open(pool, &region, result_buffer) };
            body(Part {
                geometry,
                is_first: index == 0,
                source: source.read_on(pool, &sources, source_buffer).0,
                beside: beside.read_on(pool, &region, beside_buffer).0,
                result: opened.elements(),
            });
            opened.close();
        }
    }
}
