//! Kernels that compute each row of their outputs from the same row of their inputs.

use super::{BLOCK_LEN, Input, Output};
use crate::grid::{Grid, Region};
use crate::threads::{Pool, Scratch, Split};
use crate::view::row_major;
use crate::work::Work;
use bytemuck::Pod;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Dims, Element};
use std::array::from_fn;
use std::ops::Range;

/// A block has this many rows where they are short enough, so that gathering columns into rows
/// reads whole cache lines.
const FEW_ROWS: usize = 16;

/// The most elements that are read twice in succession, which the first-level cache holds.
const PIECE: usize = 4096;

/// Cuts a run of elements within rows. Each piece comes with its row, and counts from the run's start.
pub fn pieces(run: Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut next = run.start;
    std::iter::from_fn(move || {
        let (start, row) = (next, next / len);
        next = run.end.min((row + 1) * len).min(start + PIECE);
        (start < next).then(|| (row, start - run.start..next - run.start))
    })
}

/// Operands whose first axes number the same rows, divided among threads. A row has any number of
/// elements in each operand, and none in one that is absent.
pub struct Rows<'a, T, const I: usize, const O: usize> {
    inputs: [Input<'a, T>; I],
    outputs: [Output<'a, T>; O],
    /// Of the blocks where any operand is staged, and otherwise of the rows.
    split: Split<'a>,
    count: usize,
    blocks: Option<(Grid, Scratch<'a, T>)>,
}

type Body<'a, T, U, const I: usize, const O: usize> =
    &'a (dyn Fn(Range<usize>, [&[T]; I], [&mut [T]; O], &mut [U]) + Sync);

impl<'a, T: Element + Pod, const I: usize, const O: usize> Rows<'a, T, I, O> {
    /// `shape` is that of the axes that number the rows, and `cost` about how many elements one row
    /// reads and writes.
    #[inline]
    pub fn new(
        work: &'a Work,
        shape: impl Into<Dims>,
        cost: usize,
        inputs: [Input<'a, T>; I],
        outputs: [Output<'a, T>; O],
    ) -> Result<Self> {
        let shape = shape.into();
        let count = shape.iter().product();
        let split = work.pool.split(count, cost);
        let is_ready = inputs.iter().all(Input::is_ready) && outputs.iter().all(Output::is_ready);
        let mut rows = Self { inputs, outputs, split, count, blocks: None };
        if count > 0 && !is_ready {
            rows.cut(work, shape)?;
        }
        Ok(rows)
    }

    fn cut(&mut self, work: &'a Work, shape: Dims) -> Result<()> {
        let inputs = self.inputs.iter().filter_map(Input::view);
        let views = inputs.chain(self.outputs.iter().filter_map(Output::view));
        let row = views.map(|view| view.layout.len() / self.count).max().unwrap_or(0).max(1);
        let block = row.saturating_mul(FEW_ROWS).clamp(BLOCK_LEN / 16, 4 * BLOCK_LEN);
        let grid = Grid::at_most(shape, (block / row).min(self.count.div_ceil(self.split.parts)));
        self.split = work.pool.split_into(grid.len(), self.split.parts);
        let (inputs, outputs) = self.buffer_lens(&grid);
        let scratch = work.scratch(self.split.workers(), inputs.iter().chain(&outputs).sum())?;
        self.blocks = Some((grid, scratch));
        Ok(())
    }

    fn buffer_lens(&self, grid: &Grid) -> ([usize; I], [usize; O]) {
        let inputs = self.inputs.each_ref().map(|input| input.buffer_len(&grid.step));
        (inputs, self.outputs.each_ref().map(|output| output.buffer_len(&grid.step)))
    }

    /// Into how many parts the rows are divided.
    pub fn parts(&self) -> usize {
        self.split.parts
    }

    /// Calls `body` with runs of rows: their numbers, and their elements in each operand.
    #[inline]
    pub fn run(self, body: impl Fn(Range<usize>, [&[T]; I], [&mut [T]; O]) + Sync) {
        self.run_with_partials::<()>(&mut [], &|rows, x, y, _| body(rows, x, y));
    }

    /// The same, and all the runs of one part get the same equal piece of `partials`, in order.
    pub fn run_with_partials<U: Send>(mut self, partials: &mut [U], body: Body<T, U, I, O>) {
        match self.blocks.take() {
            None => self.run_in_place(partials, body),
            Some((grid, scratch)) => self.run_blocks(&grid, scratch, partials, body),
        }
    }

    fn run_in_place<U: Send>(&self, partials: &mut [U], body: Body<T, U, I, O>) {
        if self.count == 0 {
            return;
        }
        let inputs = self.inputs.each_ref().map(Input::in_place);
        let widths = inputs.map(|input| input.len() / self.count);
        let outputs = self.outputs.each_ref().map(|output| match output.view() {
            // SAFETY: it is ready, so it is gapless and of `T`, and it was taken for these rows.
            Some(view) => unsafe { &mut *view.elements() },
            None => &mut [][..],
        });
        self.split.with_partials(outputs, partials, |rows, outputs, partial| {
            let inputs = from_fn(|i| &inputs[i][rows.start * widths[i]..rows.end * widths[i]]);
            body(rows, inputs, outputs, partial);
        });
    }

    fn run_blocks<U: Send>(
        &self,
        grid: &Grid,
        mut scratch: Scratch<T>,
        partials: &mut [U],
        body: Body<T, U, I, O>,
    ) {
        let (Self { inputs, outputs, .. }, (input_lens, output_lens)) =
            (self, self.buffer_lens(grid));
        let numbering = row_major(&grid.shape);
        let run = |region: Region, mut memory: &mut [T], partial: &mut [U]| {
            let mut take = |len| memory.split_off_mut(..len).expect("the scratch has every buffer");
            let pool = Pool::new(1);
            let read = from_fn(|i| inputs[i].read(&region, take(input_lens[i])).0);
            // SAFETY: the outputs were taken for these rows, and each region is in one part.
            let mut opened: [_; O] =
                from_fn(|i| unsafe { outputs[i].open(&pool, &region, take(output_lens[i])) });
            let first = region.of(&numbering).offset();
            body(
                first..first + region.len(),
                read,
                opened.each_mut().map(|o| o.elements()),
                partial,
            );
            opened.into_iter().for_each(|output| output.close());
        };
        self.split.with_partials_and_scratch(partials, &mut scratch, |blocks, partial, memory| {
            blocks.for_each(|index| run(grid.get(index), memory, partial));
        });
    }
}
