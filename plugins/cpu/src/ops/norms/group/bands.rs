//! Channels-last images, with the channels in vectors. A task takes a *band*, which is some groups
//! of one image. It folds each channel over the pixels, and then goes over them again to apply the
//! constants that follow.

use super::{Constants, Groups, apply};
use crate::grid::{Grid, Region};
use crate::reduction::{Fold, InputBlock};
use crate::simd::{Isa, Lanes, Real, prefetch, simd};
use crate::staging::{BLOCK_LEN, Input, Needs, Opened, Output, carve, carved_len};
use crate::threads::{Pool, Scratch, Split};
use crate::work::Work;
use bytemuck::{Pod, cast_slice_mut};
use nn_plugin_api::sdk::Result;
use std::ops::Range;

/// The axes in the order of the memory.
const BY_PIXEL: [usize; 3] = [0, 2, 1];
/// An image is cut for the threads into no fewer channels than this, and always into at most that,
/// as far as its groups allow.
const WIDTHS: [usize; 2] = [32, 512];

/// The operands as `[batch, pixels, channels]`, and how they are cut.
struct Operands<'a, T> {
    isa: Isa,
    /// x and dy, whose blocks have one layout.
    inputs: [Input<'a, T>; 2],
    y: Output<'a, T>,
    pixels: usize,
    /// How many pixels are read at a time.
    chunk: usize,
}

/// All the bands of a call, and the memory that they need.
pub struct Bands<'a, T> {
    operands: Operands<'a, T>,
    grid: Grid,
    split: Split<'a>,
    lens: [usize; 5],
    scratch: Scratch<'a, T>,
}

impl<'a, T: Real> Bands<'a, T> {
    /// `spare` is how many bytes the kernel wants for each channel of a band.
    pub fn new(
        work: &'a Work,
        shape: &Groups,
        inputs: [Input<'a, T>; 2],
        y: Output<'a, T>,
        spare: usize,
    ) -> Result<Self> {
        let Groups { batch, channels, pixels, groups, size, .. } = *shape;
        let split = work.pool.split(batch * groups, 4 * size * pixels);
        let cuts = split.workers().div_ceil(batch).min(channels / WIDTHS[0]);
        let width = groups.div_ceil(cuts.max(channels.div_ceil(WIDTHS[1]))) * size;
        let grid = Grid { shape: [batch, 1, channels].into(), step: [1, 1, width].into() };
        let chunk = (BLOCK_LEN / 2 / width).clamp(1, pixels);

        let inputs = inputs.map(|input| input.ordered(&BY_PIXEL).needs(Needs::Rows));
        let [x_pitch, dy_pitch] =
            inputs.map(|input| input.view().map(|view| view.layout.strides()[1]));
        let agree =
            inputs.iter().all(Input::is_ready) && dy_pitch.is_none_or(|own| Some(own) == x_pitch);
        let inputs = inputs.map(|input| if agree { input } else { input.needs(Needs::Dense) });
        let y = y.ordered(&BY_PIXEL).needs(Needs::Rows);
        let block = [1, chunk, width].into();
        let [x_len, dy_len] = inputs.map(|input| if agree { 0 } else { input.buffer_len(&block) });
        let lens = [x_len, dy_len, y.buffer_len(&block), 5 * width, width * spare / size_of::<T>()];
        let split = work.pool.split_into(grid.len(), split.parts);
        let scratch = work.scratch(split.workers(), carved_len(&lens))?;
        let operands = Operands { isa: work.isa, inputs, y, pixels, chunk };
        Ok(Self { operands, grid, split, lens, scratch })
    }

    /// Into how many parts the bands are divided.
    pub fn parts(&self) -> usize {
        self.split.parts
    }

    /// Calls `body` with each band, its spare memory, and its part's equal piece of `partials`.
    pub fn run<U: Send>(
        self,
        partials: &mut [U],
        body: impl Fn(Band<T>, &mut [T], &mut [U]) + Sync,
    ) {
        let Self { operands, grid, split, lens, mut scratch } = self;
        split.with_partials_and_scratch(partials, &mut scratch, |own, partial, memory| {
            for region in own.map(|index| grid.get(index)) {
                let [x, dy, y, table, spare] = carve(memory, lens);
                let (image, channels) = (region.start[0], region.range(2));
                let band =
                    Band { image, channels, operands: &operands, buffers: [x, dy, y], table };
                body(band, spare, partial);
            }
        });
    }
}

/// Some groups of one image.
pub struct Band<'a, T> {
    pub image: usize,
    pub channels: Range<usize>,
    operands: &'a Operands<'a, T>,
    buffers: [&'a mut [T]; 3],
    /// A row of each constant, with an entry for each channel.
    table: &'a mut [T],
}

impl<T: Real> Band<'_, T> {
    fn blocks(&self) -> impl DoubleEndedIterator<Item = Region> + use<T> {
        let Operands { pixels, chunk, .. } = *self.operands;
        let (image, channels) = (self.image, self.channels.clone());
        (0..pixels).step_by(chunk).map(move |first| {
            Region::new([image..image + 1, first..pixels.min(first + chunk), channels.clone()])
        })
    }

    /// Each channel's total, in `memory`.
    pub fn fold<'m, A: Pod + Send + Sync>(
        &mut self,
        fold: &dyn Fold<T, Total = A>,
        memory: &'m mut [T],
    ) -> &'m [A] {
        let len = self.channels.len() * size_of::<A>() / size_of::<T>();
        let totals = cast_slice_mut(&mut memory[..len]);
        totals.fill(fold.empty());
        for region in self.blocks() {
            let [x_buffer, dy_buffer, _] = &mut self.buffers;
            let ([x, dy], pitch) = self.operands.read(&region, [x_buffer, dy_buffer]);
            let block = InputBlock {
                x,
                dy: if dy.is_empty() { x } else { dy },
                shape: [1, region.shape[1], region.shape[2]],
                strides: [0, pitch],
                first_item: region.start[1],
                first_result: 0,
            };
            fold.add(self.operands.isa, &block, totals);
        }
        totals
    }

    /// Its elements of x in `memory`, with each group of `size` channels in one run.
    pub fn gather<'m>(&mut self, size: usize, memory: &'m mut [T]) -> &'m [T] {
        let pixels = self.operands.pixels;
        let all = &mut memory[..self.channels.len() * pixels];
        for region in self.blocks() {
            let (x, layout) = self.operands.inputs[0].read(&region, self.buffers[0]);
            for (group, to) in all.chunks_mut(size * pixels).enumerate() {
                for (row, pixel) in region.range(1).enumerate() {
                    let from = &x[row * layout.strides()[1] + group * size..][..size];
                    to[pixel * size..][..size].copy_from_slice(from);
                }
            }
        }
        all
    }

    /// Sets the constants of one of its channels.
    #[inline]
    pub fn set(&mut self, channel: usize, constants: Constants<T>) {
        for (row, value) in constants.into_iter().enumerate() {
            self.table[row * self.channels.len() + channel - self.channels.start] = value;
        }
    }

    /// Writes its part of the output, from the last block, which is still in the cache.
    pub fn apply(mut self) {
        let (width, pool) = (self.channels.len(), Pool::new(1));
        let k: [&[T]; 5] = std::array::from_fn(|row| &self.table[row * width..][..width]);
        for region in self.blocks().rev() {
            let [x_buffer, dy_buffer, y_buffer] = &mut self.buffers;
            let ([x, dy], pitch) = self.operands.read(&region, [x_buffer, dy_buffer]);
            // SAFETY: the output was taken for these bands, and each is made once.
            let mut y = unsafe { self.operands.y.open(&pool, &region, y_buffer) };
            simd!(self.operands.isa, T, |l| apply_by_columns(l, [x, dy], pitch, &mut y, k));
            y.close();
        }
    }
}

impl<T: Real> Operands<'_, T> {
    /// A block of x and of dy, and the distance between its pixels.
    fn read<'b>(&'b self, region: &Region, [x, dy]: [&'b mut [T]; 2]) -> ([&'b [T]; 2], usize) {
        let (x, layout) = self.inputs[0].read(region, x);
        ([x, self.inputs[1].read(region, dy).0], layout.strides()[1])
    }
}

/// [`apply`] on a block. The constants of two vectors stay in registers for a few pixels.
#[inline(always)]
fn apply_by_columns<L: Lanes>(
    l: L,
    [x, dy]: [&[L::T]; 2],
    pitch: usize,
    y: &mut Opened<L::T>,
    k: [&[L::T]; 5],
) {
    const PIXELS: usize = 8;
    let (pixels, width, pair) = (y.layout().shape()[1], k[0].len(), 2 * L::LANES);
    let (paired, lead) = (width / pair * pair, PIXELS.max(1024 / width));
    let (ahead, y_ahead) = (lead * pitch, lead * y.layout().strides()[1]);
    let inputs = |pixel: usize, start: usize, len: usize| {
        let start = pixel * pitch + start;
        [&x[start..start + len], if dy.is_empty() { dy } else { &dy[start..start + len] }]
    };
    for rows in (0..pixels).step_by(PIXELS).map(|top| top..pixels.min(top + PIXELS)) {
        for start in (0..paired).step_by(pair) {
            let mut held = [[l.constant(0.0); 2]; 5];
            for i in 0..5 {
                let k = &k[i][start..start + pair];
                held[i] = [l.at(0).load(k), l.at(L::LANES).load(k)];
            }
            for (pixel, y) in rows.clone().zip(y.rows(0, rows.clone())) {
                let y = &mut y[start..start + pair];
                prefetch(y.as_ptr().wrapping_add(y_ahead));
                apply(
                    l,
                    inputs(pixel, start, pair),
                    y,
                    ahead,
                    #[inline(always)]
                    |at, i| held[i][at.start / L::LANES],
                );
            }
        }
        if paired == width {
            continue;
        }
        for (pixel, y) in rows.clone().zip(y.rows(0, rows)) {
            apply(
                l,
                inputs(pixel, paired, width - paired),
                &mut y[paired..],
                ahead,
                #[inline(always)]
                |at, i| at.load(&k[i][paired..]),
            );
        }
    }
}
