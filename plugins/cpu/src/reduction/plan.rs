//! How a reduction is cut into blocks and divided among tasks. It depends on sizes alone.
//!
//! The results are cut into *regions*, and each result has the same number of *items*. All the
//! items of the first region, then of the second and so on, make one list, of which each task takes
//! an equal stretch. So a task shares at most its first and its last region with others.

use crate::grid::{Grid, Region};
use crate::staging::BLOCK_LEN;
use crate::threads::Pool;
use nn_plugin_api::Dims;
use std::ops::Range;

/// The most results that a block adds to.
pub const MOST_RESULTS: usize = 1024;
/// With this many regions for each task, none is worth sharing.
const MANY_REGIONS: usize = 16;

pub struct Plan {
    /// The axes that are reduced.
    pub reduced: Range<usize>,
    /// It has length 1 on those.
    pub regions: Grid,
    /// The lengths of those axes.
    item_shape: Dims,
    items: usize,
    /// The most items of a block.
    block_items: usize,
    pub tasks: usize,
    /// Whether tasks share regions.
    pub shares: bool,
}

impl Plan {
    /// `cost` is about how many elements are read for each of the shape. Blocks that are read
    /// `in_place` have one axis in each group, and the others fit a buffer.
    pub fn new(
        pool: &Pool,
        shape: Dims,
        reduced: Range<usize>,
        cost: usize,
        in_place: bool,
    ) -> Self {
        let group = |axes: Range<usize>| Dims::new(&shape[axes]).unwrap_or_default();
        let (outer, inner) = (group(0..reduced.start), group(reduced.end..shape.len()));
        let item_shape = group(reduced.clone());
        let [outers, items, inners] = [outer, item_shape, inner].map(|own| own.iter().product());
        let longest = |lengths: &Dims, most: usize| match lengths.last() {
            Some(&len) if in_place => most.min(len).max(1),
            _ => most.max(1),
        };
        let split = pool.split(outers * inners * usize::max(items, 1), cost);
        let across = Grid::at_most(inner, longest(&inner, MOST_RESULTS));
        let width: usize = across.step.iter().product();
        // The partial totals of wide regions take long to merge, so there are few of them.
        let is_wide = width >= MOST_RESULTS / 16 && outers * across.len() < split.parts;
        let tasks = if is_wide { split.workers() } else { split.parts }.max(1);

        let room = if in_place { usize::MAX } else { BLOCK_LEN };
        let block_items = longest(&item_shape, items.min(room / width));
        let most = (MOST_RESULTS / width).min(room / width / block_items).max(1);
        let height = match across.len() {
            1 if tasks == 1 => most,
            1 if outers >= 8 * tasks => {
                outers.div_ceil(outers.div_ceil(most).next_multiple_of(tasks))
            }
            _ => 1,
        };
        let down = Grid::at_most(outer, longest(&outer, height));

        let mut regions = Grid::whole(shape.map(|_| 1));
        for (axes, own) in [(0..reduced.start, down), (reduced.end..shape.len(), across)] {
            regions.shape[axes.clone()].copy_from_slice(&own.shape);
            regions.step[axes].copy_from_slice(&own.step);
        }
        let count = regions.len();
        let shares = items > 1 && count < MANY_REGIONS * tasks && !count.is_multiple_of(tasks);
        let tasks = tasks.min(if shares { count * items } else { count });
        Self { reduced, regions, item_shape, items, block_items, tasks, shares }
    }

    /// The most results of a region.
    pub fn width(&self) -> usize {
        self.regions.step.iter().product()
    }

    /// The most elements of a block.
    pub fn block_len(&self) -> usize {
        self.width() * self.block_items
    }

    /// The region and the item with which a task begins.
    pub fn start(&self, task: usize) -> (usize, usize) {
        let (regions, rest) =
            (self.regions.len() * task / self.tasks, self.regions.len() * task % self.tasks);
        let item = (self.items as u128 * rest as u128 / self.tasks as u128) as usize;
        (regions, if self.shares { item } else { 0 })
    }

    /// The number of each region that a task works on, and its items of that region.
    pub fn pieces(&self, task: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let ((first, skipped), (last, taken)) = (self.start(task), self.start(task + 1));
        (first..last + usize::from(taken > 0)).map(move |region| {
            let start = if region == first { skipped } else { 0 };
            (region, start..if region == last { taken } else { self.items })
        })
    }

    pub fn is_whole(&self, items: &Range<usize>) -> bool {
        items.len() == self.items
    }

    /// The block of a region that starts with the first of some items, and how many it has of them.
    pub fn block(&self, mut region: Region, items: &Range<usize>) -> (Region, usize) {
        let run = Region::run(&self.item_shape, items.start, items.len().min(self.block_items));
        region.start[self.reduced.clone()].copy_from_slice(&run.start);
        region.shape[self.reduced.clone()].copy_from_slice(&run.shape);
        (region, run.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::{GRAIN, share};

    /// Shapes with their axes grouped, and those that are reduced.
    const REAL: [(&[usize], Range<usize>); 20] = [
        // Losses and the norms of gradients.
        (&[1000], 0..1),
        (&[25_557_032], 0..1),
        // Biases' gradients and batch norm, channels-last.
        (&[1024, 384], 0..1),
        (&[8192, 3072], 0..1),
        (&[2048, 50_257], 0..1),
        (&[802_816, 3], 0..1),
        (&[200_704, 64], 0..1),
        (&[3136, 2048], 0..1),
        (&[2, 9_000_001], 0..1),
        // The same as planes.
        (&[64, 32, 12_544], 1..3),
        (&[3, 256, 50_176], 1..3),
        (&[960, 128, 49], 1..3),
        // Means over an image.
        (&[1, 12_544, 96], 1..2),
        (&[129, 49, 2048], 1..2),
        (&[33, 3136, 240], 1..2),
        // Rows.
        (&[3, 4_000_000], 1..2),
        (&[131, 128_256], 1..2),
        (&[25_216, 768], 1..2),
        (&[12, 197, 197, 64], 3..4),
        (&[1_000_003, 40], 1..2),
    ];

    #[test]
    fn any_number_of_threads_gets_even_shares_of_a_reduction() {
        for (threads, in_place) in (1..=128).flat_map(|threads| [(threads, false), (threads, true)])
        {
            let pool = Pool::new(threads);
            for (shape, reduced) in REAL {
                let case = format!("{shape:?} on {threads} threads, in place: {in_place}");
                let plan = Plan::new(&pool, Dims::new(shape).unwrap(), reduced, 1, in_place);
                let work = |task| {
                    let pieces = plan.pieces(task);
                    pieces.map(|(region, items)| plan.regions.get(region).len() * items.len()).sum()
                };
                let tasks: Vec<usize> = (0..plan.tasks).map(work).collect();
                let len: usize = shape.iter().product();
                assert_eq!(tasks.iter().sum::<usize>(), len, "{case}");
                assert!(!tasks.contains(&0), "{case}");
                assert!(in_place || plan.block_len() <= BLOCK_LEN, "{case}");
                if len < 8 * threads * GRAIN {
                    continue;
                }
                for thread in 0..threads {
                    let load: usize = tasks[share(plan.tasks, threads, thread)].iter().sum();
                    let ratio = (load * threads) as f64 / len as f64;
                    assert!(load > 0 && ratio <= 1.15, "{case}: {ratio}");
                }
            }
        }
    }
}
