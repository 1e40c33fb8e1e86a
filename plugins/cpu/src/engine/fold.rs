//! Reductions whose element and whose way of combining are recipes.
//!
//! Values are combined in order but as a balanced tree, which keeps long float sums accurate. A
//! block runs either along the reduced axes, and is then folded pairwise, or across the outputs,
//! so that each step serves many of them.

use super::recipe::{Machine, SLOT};
use super::walk::{Walk, copy_strided};
use super::{BLOCK, Recipe, Source, steps};
use crate::threads::share;
use crate::view::{View, row_major};
use crate::work::Work;
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{DType, Dims};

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
            self.combine.run(len, |input| first.add(input * SLOT), None);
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
    /// Folds the sources, of this shape, along `axes`. It gives each result as a row-major view
    /// of temporary memory, with length 1 on those axes.
    ///
    /// # Safety
    /// Nothing writes the sources meanwhile, and the recipe's inputs have their dtypes.
    pub unsafe fn run<'a>(
        mut self,
        work: &'a Work,
        sources: &[Source],
        shape: &Dims,
        axes: &[usize],
    ) -> Result<Vec<View<'a>>> {
        let kept: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let [outputs, items] =
            [&kept[..], axes].map(|axes| axes.iter().map(|&axis| shape[axis]).product::<usize>());
        let innermost = sources.iter().find_map(|source| match source {
            Source::Memory(view) => {
                view.layout.axes().rposition(|(len, stride)| len > 1 && stride == 1)
            }
            Source::Offsets(_) => None,
        });
        let along =
            outputs < 16 || (items >= 256 && innermost.is_none_or(|axis| axes.contains(&axis)));
        let walk =
            Walk::new(sources, &if along { [&kept[..], axes] } else { [axes, &kept[..]] }.concat());

        // A task takes one group of outputs and one part of their items.
        let groups = if along { outputs } else { outputs.div_ceil(BLOCK) };
        let wanted = work.pool.split(outputs * items, 4).parts;
        let parts = wanted.div_ceil(groups).min(items);
        let dtypes: Vec<DType> = self.body.results().iter().map(|value| value.dtype).collect();
        let buffers = |len: usize| -> Result<Vec<View<'a>>> {
            let each = dtypes.iter().map(|&dtype| {
                Ok(View::of_bytes(
                    &raw mut *work.buffer::<u8>(len * dtype.size())?,
                    dtype,
                    row_major(&[len]),
                ))
            });
            each.collect()
        };
        let (partials, totals) = (buffers(parts * outputs)?, buffers(outputs)?);
        let entries = items.max(parts + 1).ilog2() as usize + 4;
        let recipes =
            self.body.assign_slots() + self.init.assign_slots() + self.combine.assign_slots();
        let scratch =
            work.per_thread::<u8>(recipes + (sources.len() + entries * dtypes.len()) * SLOT)?;
        let (isa, fold) = (work.isa, &self);

        work.pool.split_into(groups * parts, wanted).ranges_with_scratch(
            scratch,
            |tasks, mut memory| {
                let mut body = Machine::new(isa, &fold.body, &mut memory, BLOCK);
                let combine = Machine::new(isa, &fold.combine, &mut memory, BLOCK);
                let (buffers, stack) = memory.split_at_mut(sources.len() * SLOT);
                let (buffers, mut blocks) =
                    (buffers.as_mut_ptr(), vec![std::ptr::null(); sources.len()]);
                let mut stack = Stack {
                    combine,
                    dtypes: &dtypes,
                    memory: stack.as_mut_ptr(),
                    height: 0,
                    pushed: 0,
                };
                for (group, part) in tasks.map(|task| (task / parts, task % parts)) {
                    let (first, width) = if along {
                        (group, 1)
                    } else {
                        (group * BLOCK, BLOCK.min(outputs - group * BLOCK))
                    };
                    let mut range = share(items, parts, part);
                    // SAFETY: the blocks lie in the sources, the stack is deep enough for `items`
                    // pushes and its spare entries, and this task alone has these partials.
                    unsafe {
                        while !range.is_empty() {
                            let (at, len) = match along {
                                true => (group * items + range.start, BLOCK.min(range.len())),
                                false => (range.start * outputs + first, width),
                            };
                            for (source, block) in blocks.iter_mut().enumerate() {
                                *block = walk.fetch(source, at, len, buffers.add(source * SLOT));
                            }
                            body.run(len, |source| blocks[source], None);
                            stack.set(stack.height, len, 1, |result| body.result(result));
                            if along {
                                stack.fold_pairs(len);
                            }
                            stack.push(width);
                            range.start += if along { len } else { 1 };
                        }
                        stack.drain(width, &partials, part * outputs + first);
                    }
                }
            },
        );

        work.pool.split(outputs, 4 * parts).ranges_with_scratch(scratch, |range, mut memory| {
            let mut init = Machine::new(isa, &fold.init, &mut memory, BLOCK);
            let combine = Machine::new(isa, &fold.combine, &mut memory, BLOCK);
            let mut stack = Stack {
                combine,
                dtypes: &dtypes,
                memory: memory.as_mut_ptr(),
                height: 0,
                pushed: 0,
            };
            for first in range.clone().step_by(BLOCK) {
                let len = BLOCK.min(range.end - first);
                // SAFETY: `init` has no inputs, the partials are complete, and this part alone has
                // these totals.
                unsafe {
                    init.run(len, |_| std::ptr::null(), None);
                    stack.set(0, len, 1, |result| init.result(result));
                    stack.push(len);
                    for at in (0..parts).map(|part| part * outputs + first) {
                        stack.set(stack.height, len, 1, |r| {
                            partials[r].start.add(at * dtypes[r].size())
                        });
                        stack.push(len);
                    }
                    stack.drain(len, &totals, first);
                }
            }
        });
        let mut reduced = *shape;
        axes.iter().for_each(|&axis| reduced[axis] = 1);
        Ok(totals.iter().map(|total| total.with(row_major(&reduced))).collect())
    }
}
