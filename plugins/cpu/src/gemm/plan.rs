//! Dividing products among threads. It is arithmetic on sizes alone.
//!
//! The strips of each product are cut into groups. All tiles are then put in one order: by product,
//! by group, by panel, and by strip. Each task takes a stretch of that order, which is a few
//! rectangles. So the work is even at any number of threads, and the groups decide only whether
//! those share rows of A or columns of B.

use super::tile::ROWS;
use crate::threads::share;
use std::ops::Range;

/// How many tasks a thread gets where the work allows it, so that a slow one can be helped.
const TASKS_PER_THREAD: usize = 4;
/// With this many pieces for each thread, whole ones divide evenly enough.
const MANY: usize = 8;
/// The fewest FMAs in vectors that are worth a further task: some 10 microseconds.
const LEAST_TASK: usize = 64 << 10;
/// The fewest strips that are worth reading all of B again, and columns that are worth copying A again.
const LEAST_STRIPS: usize = 32;
const LEAST_COLUMNS: usize = 512;
/// The most elements of a C of which there may be a copy for each part of the depth, and of all copies.
const SMALL_RESULT: usize = 256 << 10;
const MOST_PARTIALS: usize = 4 << 20;

/// Products of one shape.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// The columns of a vector, and of a panel.
    pub lanes: usize,
    pub width: usize,
    /// Whether A is copied or transformed by each task that reads it.
    pub gathers: bool,
    /// Whether it is fastest where each thread reads whole rows of B.
    pub streams: bool,
}

impl Problem {
    /// Into how many parts the depth is cut. That repeats neither A nor B, but each needs a C.
    pub fn layers(&self, threads: usize) -> usize {
        let Self { count, rows, columns, depth, streams, .. } = *self;
        let result = rows * columns;
        if count > 1 || threads == 1 || !(1..=SMALL_RESULT).contains(&result) {
            return 1;
        }
        let least = if streams { 64 } else { (4 * rows.max(columns)).max(512) };
        match (depth / least).min(MOST_PARTIALS / result) {
            few if few < threads => few.max(1),
            _ if streams => threads,
            many => threads * (many / threads / 4).clamp(1, TASKS_PER_THREAD),
        }
    }
}

/// The smallest stretch of the order that is cut from the next.
#[derive(Clone, Copy, Debug)]
enum Unit {
    Group,
    Panel,
    Tile,
}

/// A tile's place in the order. Groups are counted through all the products.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct Place {
    group: usize,
    panel: usize,
    strip: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    problem: Problem,
    strips: usize,
    vectors: usize,
    /// Of each product.
    groups: usize,
    threads: usize,
    tasks_per_thread: usize,
    between_threads: Unit,
    between_tasks: Unit,
}

impl Plan {
    /// For at most this many threads, and products that are not empty.
    pub fn new(problem: Problem, threads: usize) -> Self {
        let Problem { count, rows, columns, depth, lanes, width, gathers, streams } = problem;
        let (strips, vectors) = (rows.div_ceil(ROWS), columns.div_ceil(lanes));
        let tile = vectors.min(width / lanes);
        let threads = threads.min(count * strips * vectors / tile);
        let each = count * strips * vectors / threads;
        // A thread reads least where its part of C is square.
        let sharing = threads.div_ceil(count);
        let square = (2 * sharing * rows / columns).isqrt();
        let is_by_rows = sharing > 1 && square >= sharing;
        let groups = if is_by_rows { strips } else { square.clamp(1, sharing.min(strips)) };
        let height = strips.div_ceil(groups);
        let (unit, len) = match is_by_rows || each >= MANY * height * vectors {
            true => (Unit::Group, height * vectors),
            false => (Unit::Panel, height * tile),
        };
        let least = match () {
            () if is_by_rows => LEAST_STRIPS * len,
            () if streams => each,
            () if gathers => (2 * len).max(height * vectors.min(LEAST_COLUMNS / lanes)),
            () => 2 * len,
        };
        let least = least.max(LEAST_TASK / (ROWS * depth.max(1)));
        Self {
            problem,
            strips,
            vectors,
            groups,
            threads,
            tasks_per_thread: (each / least).clamp(1, TASKS_PER_THREAD),
            between_threads: if each >= MANY * len { unit } else { Unit::Tile },
            between_tasks: unit,
        }
    }

    pub fn tasks(&self) -> usize {
        self.threads * self.tasks_per_thread
    }

    /// About how many rows a task passes over each of its columns, if other tasks have those too.
    pub fn rows_sharing_b(&self) -> Option<usize> {
        (self.groups > 1).then(|| self.problem.rows / self.groups.min(self.tasks()))
    }

    /// The first strip of one of a product's groups, or the end of the last.
    fn first_strip(&self, group: usize) -> usize {
        group * self.strips / self.groups
    }

    /// Where a task starts, or the last one ends: at the unit that is nearest to its even share.
    fn start(&self, task: usize) -> Place {
        let Self { problem: Problem { count, lanes, width, .. }, strips, vectors, groups, .. } =
            *self;
        let at = share(count * strips * vectors, self.tasks(), task).start;
        let (product, at) = (at / (strips * vectors), at % (strips * vectors));
        let group = ((at / vectors + 1) * groups - 1) / strips;
        let height = self.first_strip(group + 1) - self.first_strip(group);
        let at = at - self.first_strip(group) * vectors;
        let tile = width / lanes;
        let (panel, within) = (at / (height * tile), at % (height * tile));
        let across = tile.min(vectors - panel * tile);
        let (panels, group) = (vectors.div_ceil(tile), product * groups + group);
        let is_first = task.is_multiple_of(self.tasks_per_thread);
        let (panel, strip) = match if is_first { self.between_threads } else { self.between_tasks }
        {
            Unit::Group => (if 2 * at >= height * vectors { panels } else { 0 }, 0),
            Unit::Panel => (panel + usize::from(2 * within >= height * across), 0),
            Unit::Tile => match (within + across / 2) / across {
                strip if strip == height => (panel + 1, 0),
                strip => (panel, strip),
            },
        };
        match panel == panels {
            true => Place { group: group + 1, panel: 0, strip: 0 },
            false => Place { group, panel, strip },
        }
    }

    /// Calls `part` with the product, the rows and the columns of each rectangle of a task.
    pub fn rectangles(&self, task: usize, mut part: impl FnMut(usize, [Range<usize>; 2])) {
        let Problem { rows, columns, width, .. } = self.problem;
        let panels = columns.div_ceil(width);
        let (mut at, end) = (self.start(task), self.start(task + 1));
        while at < end {
            let Place { group, panel, strip } = at;
            let (product, own) = (group / self.groups, group % self.groups);
            let (top, mut bottom) = (self.first_strip(own), self.first_strip(own + 1));
            let right;
            if (group, panel) == (end.group, end.panel) {
                (bottom, right, at) = (top + end.strip, panel + 1, end);
            } else if (panel, strip) == (0, 0) && group < end.group {
                let whole = (end.group - group).min(self.groups - own);
                (bottom, right) = (self.first_strip(own + whole), panels);
                at.group += whole;
            } else {
                right = match () {
                    () if strip > 0 => panel + 1,
                    () if group == end.group => end.panel,
                    () => panels,
                };
                at = Place { group: group + right / panels, panel: right % panels, strip: 0 };
            }
            let rows = (top + strip) * ROWS..rows.min(bottom * ROWS);
            part(product, [rows, panel * width..columns.min(right * width)]);
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Checks the work of each task, as the pool deals them out. `piece` is the most work that cannot
    /// be divided.
    #[track_caller]
    pub fn assert_even(tasks: &[usize], threads: usize, piece: usize, what: &dyn std::fmt::Debug) {
        assert!(!tasks.contains(&0), "an empty task on {threads} threads: {what:?}");
        let total: usize = tasks.iter().sum();
        if total >= 8 * piece * threads {
            let loads =
                (0..threads).map(|thread| tasks[share(tasks.len(), threads, thread)].iter());
            let loads: Vec<usize> = loads.map(Iterator::sum).collect();
            let is_even = |&load: &usize| load > 0 && 100 * load * threads <= 115 * total;
            assert!(loads.iter().all(is_even), "{loads:?}: {what:?}");
        }
    }

    #[test]
    fn products_cover_each_tile_once_and_divide_evenly_on_any_number_of_threads() {
        let layers = [[384, 1152], [1536, 384], [576, 49152], [128, 512], [16, 72], [147, 64]];
        let dense =
            [1, 16, 128, 197, 2048].into_iter().flat_map(|m| layers.map(|[k, n]| [1, m, k, n]));
        // Batches, and convolutions: forward, by groups, and for dw.
        let others = [
            [384, 64, 32, 64],
            [3, 500, 64, 500],
            [1, 12544, 27, 16],
            [1, 3136, 576, 64],
            [1, 49, 4608, 512],
            [32, 784, 72, 8],
            [1, 147, 50176, 64],
            [1, 1152, 784, 256],
        ];
        for [count, rows, depth, columns] in dense.chain(others) {
            for (threads, [lanes, width]) in (1..=128).flat_map(|t| [(t, [8, 16]), (t, [16, 64])]) {
                let (gathers, streams) = (threads % 3 == 0, rows == 1 && depth < 500);
                let whole = Problem { count, rows, columns, depth, lanes, width, gathers, streams };
                let layers = whole.layers(threads);
                let problem = Problem { count: count * layers, depth: depth / layers, ..whole };
                let plan = Plan::new(problem, threads);
                let (strips, panels) = (rows.div_ceil(ROWS), columns.div_ceil(width));
                // For each panel, the strip that has to come next.
                let mut next = vec![0; problem.count * panels];
                let work = |task| {
                    let mut work = 0;
                    plan.rectangles(task, |product, [rows, columns]| {
                        assert!(!rows.is_empty() && !columns.is_empty(), "{plan:?}");
                        for panel in columns.start / width..columns.end.div_ceil(width) {
                            let next = &mut next[product * panels + panel];
                            assert_eq!(*next * ROWS, rows.start, "{plan:?}");
                            *next = rows.end.div_ceil(ROWS);
                        }
                        work += rows.len().div_ceil(ROWS) * columns.len().div_ceil(lanes);
                    });
                    work
                };
                let tasks: Vec<usize> = (0..plan.tasks()).map(work).collect();
                assert!(next.iter().all(|&strip| strip == strips), "{plan:?}");
                assert_even(&tasks, threads, columns.min(width).div_ceil(lanes), &plan);
            }
        }
    }
}
