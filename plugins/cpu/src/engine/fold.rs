//! Reductions whose element and whose way of combining are recipes.
//!
//! Values are combined in order but as a balanced tree, which keeps long float sums accurate. A
//! block runs either along the reduced axes, and is then folded pairwise, or across the outputs,
//! so that each step serves many of them.

use super::recipe::{Machine, SLOT};
use super::walk::Walk;
use super::{BLOCK, Recipe, Source, steps};
use crate::grid::{Grid, Region, slab_len};
use crate::simd::Isa;
use crate::threads::share;
use crate::view::{View, copy_strided, row_major};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims};
use std::ops::Range;

/// Three recipes with the same results.
pub struct Fold {
    /// Its inputs are the sources.
    pub body: Recipe,
    /// It has no inputs.
    pub init: Recipe,
    /// Its inputs are the earlier values, and then the later ones.
    pub combine: Recipe,
}

/// One thread's partial results: a stack whose entries have a slot for each result.
struct Stack<'a> {
    combine: Machine<'a>,
    dtypes: &'a [DType],
    memory: *mut u8,
    height: usize,
    /// How many blocks have been pushed since it was empty.
    pushed: usize,
}

impl Stack<'_> {
    fn slot(&self, entry: usize, result: usize) -> *mut u8 {
        self.memory.wrapping_add((entry * self.dtypes.len() + result) * SLOT)
    }

    /// Sets `len` elements of an entry from those at `from`, which are `stride` apart.
    ///
    /// # Safety
    /// Here and below: the entries that are used exist, and `len` is at most a block. `from`
    /// gives that many elements of each result, outside this entry.
    unsafe fn set(
        &self,
        entry: usize,
        len: usize,
        stride: usize,
        from: impl Fn(usize) -> *const u8,
    ) {
        for (result, dtype) in self.dtypes.iter().enumerate() {
            let (from, to) = (from(result), self.slot(entry, result));
            // SAFETY: the caller's promise.
            steps::by_size!(dtype, T => unsafe { copy_strided::<T>((from.cast(), stride), (to.cast(), 1), len) });
        }
    }

    /// Combines two neighbouring entries into `target`.
    unsafe fn merge(&mut self, earlier: usize, len: usize, target: usize) {
        let first = self.slot(earlier, 0);
        // SAFETY: the slots of the two entries follow each other as the recipe's inputs do.
        unsafe {
            self.combine.run(len, |input| first.add(input * SLOT), |_| None, || {});
            self.set(target, len, 1, |result| self.combine.result(result));
        }
    }

    /// Folds the `len` elements of the entry above the top into its first.
    unsafe fn fold_pairs(&mut self, mut len: usize) {
        let top = self.height;
        while len > 1 {
            let pairs = len / 2;
            // SAFETY: the stack has two spare entries, and the last element is moved down.
            unsafe {
                for side in 0..2 {
                    self.set(top + 1 + side, pairs, 2, |r| {
                        self.slot(top, r).add(side * self.dtypes[r].size())
                    });
                }
                self.merge(top + 1, pairs, top);
                for (result, size) in self.dtypes.iter().map(|dtype| dtype.size()).enumerate() {
                    let slot = self.slot(top, result);
                    slot.add(pairs * size).copy_from(slot.add((len - 1) * size), len % 2 * size);
                }
            }
            len -= pairs;
        }
    }

    /// Takes on the entry above the top, and merges entries of equal weight.
    unsafe fn push(&mut self, len: usize) {
        (self.height, self.pushed) = (self.height + 1, self.pushed + 1);
        // SAFETY: there is an entry for each set bit of `pushed`.
        unsafe { self.shrink(self.pushed.count_ones() as usize, len) };
    }

    unsafe fn shrink(&mut self, height: usize, len: usize) {
        while self.height > height {
            self.height -= 1;
            // SAFETY: both are on the stack.
            unsafe { self.merge(self.height - 1, len, self.height - 1) };
        }
    }

    /// Empties the stack into `len` elements of each of `targets`, from `first` on.
    unsafe fn drain(&mut self, len: usize, targets: &[View], first: usize) {
        // SAFETY: the stack is not empty, and the caller owns those elements.
        unsafe {
            self.shrink(1, len);
            for (result, target) in targets.iter().enumerate() {
                let size = target.dtype.size();
                target.start.add(first * size).copy_from(self.slot(0, result), len * size);
            }
        }
        (self.height, self.pushed) = (0, 0);
    }
}

impl Fold {
    /// Folds the sources, of this shape, along `axes`. It hands the results to `deliver` a region
    /// at a time, as row-major views of temporary memory with length 1 on those axes.
    ///
    /// # Safety
    /// Nothing writes the sources meanwhile, and the recipe's inputs have their dtypes.
    pub unsafe fn run(
        mut self,
        work: &Work,
        sources: &[Source],
        shape: &Dims,
        axes: &[usize],
        deliver: impl Fn(&Region, &[View]),
    ) -> Result<()> {
        let kept: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let mut reduced = *shape;
        axes.iter().for_each(|&axis| reduced[axis] = 1);
        let dtypes: Vec<DType> = self.body.results().iter().map(|value| value.dtype).collect();
        let grid = Grid::at_most(reduced, slab_len(work.pool.threads()) / 2 / dtypes.len());
        let outputs: usize = grid.step.iter().product();
        let items: usize = axes.iter().map(|&axis| shape[axis]).product();
        let innermost = sources.iter().find_map(|source| match source {
            Source::Memory(view) => {
                view.layout.axes().rposition(|(len, stride)| len > 1 && stride == 1)
            }
            Source::Offsets(_) => None,
        });
        let along =
            outputs < 16 || (items >= 256 && innermost.is_none_or(|axis| axes.contains(&axis)));
        let order = if along { [&kept[..], axes] } else { [axes, &kept[..]] }.concat();

        let groups = if along { outputs } else { outputs.div_ceil(BLOCK) };
        let wanted = work.pool.split(outputs * items, 4).parts;
        let parts = wanted.div_ceil(groups).min(items);
        let buffers = |len: usize| -> Result<Vec<View>> {
            let each = dtypes.iter().map(|&dtype| {
                let memory = work.buffer::<u8>(len * dtype.size())?;
                // SAFETY: a buffer is aligned, and lasts as long as the call.
                Ok(unsafe { View::of_bytes(memory, dtype, row_major(&[len])) })
            });
            each.collect()
        };
        let (partials, totals) = (buffers(parts * outputs)?, buffers(outputs)?);
        let entries = items.max(parts + 1).ilog2() as usize + 4;
        let recipes =
            self.body.assign_slots() + self.init.assign_slots() + self.combine.assign_slots();
        let bytes = recipes + (sources.len() + entries * dtypes.len()) * SLOT;
        let mut scratch = work.scratch::<u8>(wanted, bytes)?;

        for region in grid.iter() {
            let whole =
                region.map(|axis, range| if axes.contains(&axis) { 0..shape[axis] } else { range });
            let sources: Vec<Source> = sources.iter().map(|source| source.region(&whole)).collect();
            let outputs = region.len();
            let pass = Pass {
                fold: &self,
                isa: work.isa,
                walk: Walk::new(work.isa, &sources, &order),
                sources: sources.len(),
                dtypes: &dtypes,
                partials: &partials,
                along,
                outputs,
                items,
                parts,
            };
            let groups = if along { outputs } else { outputs.div_ceil(BLOCK) };
            // SAFETY: the caller's promise, the scratch has the bytes, and the tasks are disjoint.
            work.pool
                .split_into(groups * parts, wanted)
                .ranges_with_scratch(&mut scratch, |tasks, memory| unsafe {
                    pass.fold_parts(tasks, memory.as_mut_ptr())
                });
            // SAFETY: as above, and the partials are complete.
            work.pool
                .split(outputs, 4 * parts)
                .ranges_with_scratch(&mut scratch, |range, memory| unsafe {
                    pass.combine_parts(range, &totals, memory.as_mut_ptr())
                });
            let results = totals.iter().map(|total| total.with(row_major(&region.shape)));
            deliver(&region, &results.collect::<Vec<_>>());
        }
        Ok(())
    }
}

/// The fold of one region of the outputs. Each output's items are divided into `parts`.
struct Pass<'a> {
    fold: &'a Fold,
    isa: Isa,
    walk: Walk<'a>,
    sources: usize,
    dtypes: &'a [DType],
    /// For each result, by part and output.
    partials: &'a [View<'a>],
    /// Whether a block runs along the reduced axes, and not across the outputs.
    along: bool,
    outputs: usize,
    items: usize,
    parts: usize,
}

impl Pass<'_> {
    /// # Safety
    /// Here and below: `memory` has the bytes that [`Fold::run`] counts for a thread.
    unsafe fn stack(&self, mut memory: *mut u8) -> Stack<'_> {
        // SAFETY: the caller's promise.
        let combine = unsafe { Machine::new(self.isa, &self.fold.combine, &mut memory, BLOCK) };
        Stack { combine, dtypes: self.dtypes, memory, height: 0, pushed: 0 }
    }

    /// A task takes one group of outputs and one part of their items, and sets their partials.
    ///
    /// # Safety
    /// As for [`Fold::run`], and nothing else runs these tasks.
    unsafe fn fold_parts(&self, tasks: Range<usize>, mut memory: *mut u8) {
        let Self { along, outputs, items, parts, .. } = *self;
        let mut blocks = vec![std::ptr::null(); self.sources];
        // SAFETY: the blocks lie in the sources, the stack is deep enough for `items` pushes and
        // its spare entries, and this task alone has these partials.
        unsafe {
            let mut body = Machine::new(self.isa, &self.fold.body, &mut memory, BLOCK);
            let mut stack = self.stack(memory.add(self.sources * SLOT));
            for (group, part) in tasks.map(|task| (task / parts, task % parts)) {
                let (first, width) = match along {
                    true => (group, 1),
                    false => (group * BLOCK, BLOCK.min(outputs - group * BLOCK)),
                };
                let mut range = share(items, parts, part);
                while !range.is_empty() {
                    let (at, len) = match along {
                        true => (group * items + range.start, BLOCK.min(range.len())),
                        false => (range.start * outputs + first, width),
                    };
                    for (source, block) in blocks.iter_mut().enumerate() {
                        *block = self.walk.fetch(source, [at, len], memory.add(source * SLOT));
                    }
                    body.run(len, |source| blocks[source], |_| None, || {});
                    stack.set(stack.height, len, 1, |result| body.result(result));
                    if along {
                        stack.fold_pairs(len);
                    }
                    stack.push(width);
                    range.start += if along { len } else { 1 };
                }
                stack.drain(width, self.partials, part * outputs + first);
            }
        }
    }

    /// Sets a range of the totals from the first value and the partials.
    ///
    /// # Safety
    /// The partials are complete, and nothing else uses these totals.
    unsafe fn combine_parts(&self, range: Range<usize>, totals: &[View], mut memory: *mut u8) {
        // SAFETY: the caller's promise, and `init` has no inputs.
        unsafe {
            let mut init = Machine::new(self.isa, &self.fold.init, &mut memory, BLOCK);
            let mut stack = self.stack(memory);
            for first in range.clone().step_by(BLOCK) {
                let len = BLOCK.min(range.end - first);
                init.run(len, |_| std::ptr::null(), |_| None, || {});
                stack.set(0, len, 1, |result| init.result(result));
                stack.push(len);
                for at in (0..self.parts).map(|part| part * self.outputs + first) {
                    stack.set(stack.height, len, 1, |result| {
                        self.partials[result].start.add(at * self.dtypes[result].size())
                    });
                    stack.push(len);
                }
                stack.drain(len, totals, first);
            }
        }
    }
}
