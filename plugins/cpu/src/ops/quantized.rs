//! The operations on quantized weights: their operands, and how threads divide them.

use super::indices::Indices;
use super::products::matrix;
use crate::blocks::{self, Product, Rounded, panel_width};
use crate::gemm::{Finish, Target};
use crate::grid::{Grid, slab_len};
use crate::simd::{Isa, simd};
use crate::staging::{Input, Output, Rows};
use crate::threads::{SharedSlice, share};
use crate::work::Work;
use nn_plugin_api::sdk::{Error, Result};
use nn_plugin_api::{BlockFormat, Dims, operands, params};
use std::ops::Range;

/// The most rows of x that pass over a panel at a time. Their sums fill half of the smallest cache.
const MOST_ROWS: usize = 128;
/// With fewer, decoding the panel takes as long as multiplying it.
const FEWEST_ROWS: usize = 8;

/// A quantized matrix.
#[derive(Clone, Copy)]
struct Weight<'a> {
    format: BlockFormat,
    bytes: &'a [u8],
    rows: usize,
    row_len: usize,
    /// The distance between rows, and that between a row's bytes.
    pitch: usize,
    step: usize,
}

impl<'a> Weight<'a> {
    fn new(work: &Work<'a>, index: usize, format: BlockFormat) -> Result<Self> {
        if !blocks::knows(format) {
            return Err(Error::unsupported(format!("cpu does not know {format}")));
        }
        let layout = work.call.input(index)?.layout();
        let ([rows, row_len], [pitch, step]) = matrix(layout);
        let pitch = if layout.is_empty() { 0 } else { pitch };
        Ok(Self { format, bytes: work.call.read_bytes(index)?, rows, row_len, pitch, step })
    }

    /// Copies a row's bytes from `first` on.
    fn gather(&self, row: usize, first: usize, to: &mut [u8]) {
        let from = &self.bytes[row * self.pitch + first * self.step..];
        match self.step {
            1 => to.copy_from_slice(&from[..to.len()]),
            step => to.iter_mut().enumerate().for_each(|(i, byte)| *byte = from[i * step]),
        }
    }

    /// Whether the kernel reads each panel of this width where it lies.
    fn has_only_panels(&self, width: usize) -> bool {
        self.step == 1 && self.rows.is_multiple_of(width)
    }

    /// A panel's bytes and their pitch. One with gaps is copied, as is a last one that lacks rows.
    fn panel<'b>(&'b self, rows: Range<usize>, buffer: &'b mut [u8]) -> (&'b [u8], usize) {
        if self.row_len == 0 || (self.step == 1 && rows.end <= self.rows) {
            return (&self.bytes[rows.start * self.pitch..], self.pitch);
        }
        for (row, to) in rows.zip(buffer.chunks_mut(self.row_len)) {
            if row < self.rows { self.gather(row, 0, to) } else { to.fill(0) }
        }
        (buffer, self.row_len)
    }

    fn decode_row(&self, isa: Isa, row: usize, y: &mut [f32]) {
        let Self { format, pitch, row_len, .. } = *self;
        let decode = |blocks: &[u8], y: &mut [f32]| {
            simd!(isa, f32, |l| blocks::dequantize(format, blocks, y))
        };
        if self.step == 1 {
            return decode(&self.bytes[row * pitch..][..row_len], y);
        }
        let block = &mut [0; 256][..format.bytes()];
        for (number, y) in y.chunks_mut(format.elements()).enumerate() {
            self.gather(row, number * format.bytes(), block);
            decode(block, y);
        }
    }

    /// Writes the values of the row that `pick` names for each row of the output.
    fn decode(&self, work: &Work, pick: impl Fn(usize) -> usize + Sync) -> Result<()> {
        use operands::dequantize::out::Y;
        let [rows, width] = work.call.output(Y)?.dims()?;
        let isa = work.isa;
        Rows::new(work, [rows], 2 * width, [], [Output::new(work, Y)?])?.run(|rows, [], [y]| {
            rows.zip(y.chunks_mut(width)).for_each(|(row, y)| self.decode_row(isa, pick(row), y));
        });
        Ok(())
    }
}

pub fn quantize(work: &Work) -> Result<()> {
    use operands::quantize::{X, out};
    let (format, isa) = (work.call.params::<params::Quantize>()?.format, work.isa);
    let [rows, bytes] = work.call.output(out::Y)?.dims()?;
    let x = Rows::new(work, [rows], 4 * bytes, [Input::new(work, X)], [])?;
    let y = SharedSlice::new(work.vector_output::<u8>(out::Y)?);
    x.run(|rows, [x], []| {
        // SAFETY: each row is in one run.
        let y = unsafe { y.part(rows.start * bytes, rows.len() * bytes) };
        simd!(isa, f32, |l| blocks::quantize(format, x, y));
    });
    Ok(())
}

pub fn dequantize(work: &Work) -> Result<()> {
    let format = work.call.params::<params::Dequantize>()?.format;
    Weight::new(work, operands::dequantize::W, format)?.decode(work, |row| row)
}

pub fn gather_rows(work: &Work) -> Result<()> {
    use operands::quantized_gather_rows::{INDICES, TABLE};
    let table = Weight::new(work, TABLE, work.call.params::<params::Dequantize>()?.format)?;
    let indices = Indices::new(work, INDICES, table.rows, None)?;
    table.decode(work, |row| indices.get(row).unwrap_or(0))
}

/// How a product is divided. A tile is a band of x's rows times one panel of the weight.
#[derive(Clone, Copy)]
struct Tiling {
    rows: usize,
    bands: usize,
    panels: usize,
}

impl Tiling {
    /// A band's groups stay in the second-level cache. It is lower where threads would lack tiles.
    fn new([rows, groups, panels]: [usize; 3], threads: usize, cache: usize) -> Self {
        let fitting = cache / 2 / size_of::<Rounded>() / groups.max(1);
        let needed = rows.div_ceil(fitting.clamp(4 * FEWEST_ROWS, MOST_ROWS));
        let wanted = if threads == 1 { 1 } else { (8 * threads).div_ceil(panels) };
        Self { rows, bands: needed.max(wanted.min(rows / FEWEST_ROWS)), panels }
    }

    fn band(&self, number: usize) -> Range<usize> {
        share(self.rows, self.bands, number)
    }

    /// Rounds x. A band has the first group of all its rows, then the second, and so on.
    fn round(&self, work: &Work, product: Product, x: &[f32], rounded: &mut [Rounded]) {
        let width = x.len() / self.rows;
        let (groups, rounded) = (width / Rounded::LEN, SharedSlice::new(rounded));
        work.pool.split(self.rows, 2 * width).ranges(|rows| {
            for band in (0..self.bands).map(|number| self.band(number)) {
                for row in band.start.max(rows.start)..band.end.min(rows.end) {
                    let first = band.start * groups + row - band.start;
                    product.round(&x[row * width..][..width], |group, value| {
                        // SAFETY: each place is that of one row, and each row is in one part.
                        unsafe { rounded.part(first + group * band.len(), 1)[0] = value };
                    });
                }
            }
        });
    }
}

pub fn linear(work: &Work) -> Result<()> {
    use operands::quantized_linear::{B, RESIDUAL, W, X, out};
    let params::QuantizedLinear { format, activation, .. } = work.call.params()?;
    let (isa, pool) = (work.isa, work.pool);
    let product = Product { isa, format };
    let w = Weight::new(work, W, format)?;
    let [rows, inputs] = work.call.input(X)?.dims()?;
    let (outputs, groups) = (w.rows, inputs / Rounded::LEN);
    let [x, residual] = [X, RESIDUAL].map(|index| Input::<f32>::new(work, index));
    let (y, pre) = (Output::<f32>::new(work, out::Y)?, Output::<f32>::new(work, out::PRE)?);
    let bias = work.vector::<f32>(B)?;

    let width = panel_width(isa);
    let panels = outputs.div_ceil(width);
    let stages_y = !(y.is_ready() && pre.is_ready() && residual.is_ready());
    let longest = inputs.max(if stages_y { outputs } else { 1 });
    let slabs = Grid::at_most(Dims::from([rows]), slab_len(pool.threads()) / longest);
    let rounded = work.buffer::<Rounded>(slabs.step[0] * groups)?;
    let x_buffer = work.buffer(x.buffer_len(&slabs.step))?;
    let residual_buffer = work.buffer(residual.buffer_len(&slabs.step))?;
    let y_buffer = work.buffer(y.buffer_len(&slabs.step))?;
    let pre_buffer = work.buffer(pre.buffer_len(&slabs.step))?;
    // Reading the weight takes as long as multiplying a few rows by it.
    let cost = |rows: usize| width * inputs * (rows + 4) / 16;
    let workers = pool.split(panels * slabs.step[0], cost(slabs.step[0])).workers();
    let sums_len = slabs.step[0].min(MOST_ROWS) * width;
    let panel_len = if w.has_only_panels(width) { 0 } else { width * w.row_len };
    let mut scratch =
        work.scratch::<f32>(workers, sums_len + panel_len.div_ceil(size_of::<f32>()))?;

    for slab in slabs.iter() {
        let tiling = Tiling::new([slab.len(), groups, panels], pool.threads(), work.cache);
        tiling.round(work, product, x.read_on(pool, &slab, x_buffer).0, rounded);
        let residual = residual.read_on(pool, &slab, residual_buffer).0;
        // SAFETY: the outputs were taken for this product, and one slab is open at a time.
        let (y, pre) =
            unsafe { (y.open(pool, &slab, y_buffer), pre.open(pool, &slab, pre_buffer)) };
        let target = Target::new(y.start(), outputs, 0.0).biased(bias).plus(residual);
        let target = target.activating(activation, pre.start());
        let rounded = &*rounded;
        let split = pool.split(tiling.bands * panels, cost(tiling.band(0).len()));
        split.ranges_with_scratch(&mut scratch, move |tiles, memory| {
            let (sums, buffer) = memory.split_at_mut(sums_len);
            for tile in tiles {
                let (band, panel) = (tiling.band(tile / tiling.panels), tile % tiling.panels);
                let sums = &mut sums[..band.len() * width];
                let rows =
                    w.panel(panel * width..(panel + 1) * width, bytemuck::cast_slice_mut(buffer));
                product.multiply(&rounded[band.start * groups..band.end * groups], rows, sums);
                let columns = width.min(outputs - panel * width);
                // SAFETY: this part of the open slab is this tile's alone.
                unsafe {
                    finish(isa, sums, [width, columns], &target.at(band.start, panel * width))
                };
            }
        });
        y.close();
        pre.close();
    }
    Ok(())
}

/// Stores the first columns of rows of this width.
///
/// # Safety
/// That part of the target is valid, and the caller's alone.
unsafe fn finish(isa: Isa, sums: &[f32], [width, columns]: [usize; 2], target: &Target<f32>) {
    let finish = Finish::new(target);
    simd!(isa, f32, |l| for (row, sums) in sums.chunks(width).enumerate() {
        l.each(
            columns,
            #[inline(always)]
            // SAFETY: the caller's promise.
            |at| unsafe { finish.store(l, row, at.start, at.count, at.load(sums)) },
        );
    });
    // SAFETY: as above.
    unsafe { target.activate(isa, sums.len() / width, columns) };
}

#[test]
fn threads_get_even_shares_of_a_product() {
    for [rows, inputs, outputs] in
        [[1, 4096, 14336], [128, 576, 192], [512, 4096, 4096], [33, 896, 151_936]]
    {
        for threads in 1..=128 {
            let panels = usize::div_ceil(outputs, 32);
            let tiling = Tiling::new([rows, inputs / Rounded::LEN, panels], threads, 512 << 10);
            let heights = Vec::from_iter((0..tiling.bands).map(|band| tiling.band(band).len()));
            assert!(heights.iter().all(|height| (1..=MOST_ROWS).contains(height)), "{heights:?}");
            assert_eq!(heights.iter().sum::<usize>(), rows);
            let could_have = panels * (rows / FEWEST_ROWS).max(1);
            assert!(
                tiling.bands * panels >= could_have.min(if threads > 1 { 8 * threads } else { 1 })
            );
        }
    }
}
