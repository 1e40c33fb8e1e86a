//! How attention is divided among threads. It depends on the sizes alone.
//!
//! The rows of all groups, or their keys, lie end to end and are cut into tasks of equal cost. So
//! the load is even whatever the number of heads is, and under a causal mask too.

use crate::threads::Pool;
use std::ops::Range;

/// How many rows are scored at a time.
pub const BLOCK: usize = 32;
/// Reading a key costs about as much as scoring it for this many rows.
const ROWS_PER_KEY: u128 = 4;
/// Reading and finishing a row costs about as much as scoring this many keys.
const KEYS_PER_ROW: u128 = 16;
/// How many multiplications take as long as reading and writing an element.
const PER_ELEMENT: u128 = 8;

/// A *group* is one head of k and v in one entry of the batch. Its *rows* are the queries of all the
/// heads of q that it serves, by position and then by head.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub groups: usize,
    /// How many heads of q a group serves. It is not 0.
    pub served: usize,
    pub queries: usize,
    pub keys: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub causal: bool,
}

impl Shape {
    #[inline]
    pub fn rows(&self) -> usize {
        self.queries * self.served
    }

    /// How many keys a query sees.
    #[inline]
    pub fn seen_by(&self, query: usize) -> usize {
        if self.causal { (query + 1 + self.keys).saturating_sub(self.queries) } else { self.keys }
    }

    /// How many keys the rows before `end` see.
    #[inline]
    pub fn seen_before(&self, end: usize) -> usize {
        end.checked_sub(1).map_or(0, |last| self.seen_by(last / self.served))
    }

    /// How many scores one head has among its first queries and its first keys.
    fn scores(&self, queries: usize, keys: usize) -> u128 {
        if !self.causal {
            return queries as u128 * keys as u128;
        }
        // Each query sees one more than the one before, until it sees all of these keys.
        let triangle = |side: usize| side as u128 * (side as u128 + 1) / 2;
        let first = |queries: usize| {
            let seen = (queries + self.keys).saturating_sub(self.queries);
            triangle(seen) - triangle(seen.saturating_sub(keys))
        };
        first(queries) - first(0)
    }

    /// The cost of a group's first rows or keys, in scores.
    fn cost(&self, axis: Axis, items: usize) -> u128 {
        let served = self.served as u128;
        match axis {
            Axis::Groups => items as u128 * self.cost(Axis::Rows, self.rows()).max(1),
            Axis::Keys => served * self.scores(self.queries, items) + ROWS_PER_KEY * items as u128,
            Axis::Rows => {
                let (queries, heads) = (items / self.served, items % self.served);
                served * self.scores(queries, self.keys)
                    + heads as u128 * self.seen_by(queries) as u128
                    + KEYS_PER_ROW * items as u128
            }
        }
    }

    /// How many tasks it is worth, if each score takes this many products.
    fn worth(&self, pool: &Pool, products: u128) -> usize {
        let scores = self.cost(Axis::Keys, self.keys) + KEYS_PER_ROW * self.rows() as u128;
        let each = products * (self.key_width + self.value_width) as u128 / 2;
        let elements =
            scores.saturating_mul(self.groups as u128).saturating_mul(each) / PER_ELEMENT;
        pool.tasks_for(elements.try_into().unwrap_or(usize::MAX))
    }

    /// Decoding has few rows, which would each read all the keys. It divides the keys instead.
    pub fn forward(&self, pool: &Pool) -> Job {
        let is_decoding = (1..=2 * BLOCK).contains(&self.rows()) && self.keys >= 4 * self.rows();
        let axis = if is_decoding { Axis::Keys } else { Axis::Rows };
        self.job(pool, axis, 0..self.groups, self.worth(pool, 2))
    }

    /// One task can give all of a group's gradients in five products. Groups that do not go evenly
    /// into the threads take seven: their rows are divided for dq, and then their keys for dk and dv.
    pub fn backward(&self, pool: &Pool, allows_whole_groups: bool) -> [Job; 3] {
        let worth = self.worth(pool, 5);
        let threads = worth.clamp(1, pool.threads());
        let rounded = self.groups.next_multiple_of(threads);
        let is_even = self.groups >= threads && 8 * rounded <= 9 * self.groups;
        let whole = match (allows_whole_groups, is_even) {
            (false, _) => 0,
            (true, true) => self.groups,
            (true, false) => self.groups - self.groups % threads,
        };
        [
            self.job(pool, Axis::Groups, 0..whole, worth),
            self.job(pool, Axis::Rows, whole..self.groups, worth),
            self.job(pool, Axis::Keys, whole..self.groups, worth),
        ]
    }

    fn job(&self, pool: &Pool, axis: Axis, groups: Range<usize>, worth: usize) -> Job {
        // A thread has several tasks only where they are this long, since each cut repeats some work.
        let (len, long) = match axis {
            Axis::Groups => (1, 1),
            Axis::Rows => (self.rows(), 4 * BLOCK),
            Axis::Keys => (self.keys, 1024),
        };
        let items = groups.len() * len;
        let mut job = Job { shape: *self, axis, first_group: groups.start, len, items, tasks: 0 };
        if items == 0 {
            return job;
        }
        // A task that is worth at least the dearest item, which lies at an end, cannot be empty.
        let dearest = job.cost(1).max(job.cost(len) - job.cost(len - 1));
        let most = worth.clamp(1, (job.cost(items) / dearest) as usize);
        let threads = pool.threads().min(most);
        let each = pool.tasks_per_thread(most.min(items / long));
        job.tasks = threads * each;
        job
    }
}

/// What a job divides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Groups,
    Rows,
    Keys,
}

/// Some groups, as tasks of equal cost.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    shape: Shape,
    pub axis: Axis,
    first_group: usize,
    /// How many items a group has, and all of them together.
    len: usize,
    items: usize,
    pub tasks: usize,
}

/// What a task has of one group.
#[derive(Clone, Debug)]
pub struct Part {
    pub group: usize,
    pub rows: Range<usize>,
    pub keys: Range<usize>,
}

impl Job {
    /// The cost of its first items.
    fn cost(&self, items: usize) -> u128 {
        (items / self.len) as u128 * self.shape.cost(self.axis, self.len)
            + self.shape.cost(self.axis, items % self.len)
    }

    fn first_item(&self, task: usize) -> usize {
        if task == 0 || task == self.tasks {
            return if task == 0 { 0 } else { self.items };
        }
        let before = (self.cost(self.items) * task as u128).div_ceil(self.tasks as u128);
        let each = self.cost(self.len);
        let (groups, rest) = (before / each, before % each);
        let mut candidates = 0..if rest == 0 { 0 } else { self.len };
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match self.shape.cost(self.axis, middle) < rest {
                true => candidates.start = middle + 1,
                false => candidates.end = middle,
            }
        }
        groups as usize * self.len + candidates.start
    }

    pub fn parts(&self, task: usize) -> impl Iterator<Item = Part> {
        let Self { shape, axis, first_group, len, .. } = *self;
        let Range { start, end } = self.first_item(task)..self.first_item(task + 1);
        (start / len..end.div_ceil(len)).map(move |group| {
            let own = start.saturating_sub(group * len)..len.min(end - group * len);
            let whole =
                Part { group: first_group + group, rows: 0..shape.rows(), keys: 0..shape.keys };
            match axis {
                Axis::Groups => whole,
                Axis::Rows => Part { rows: own, ..whole },
                Axis::Keys => Part { keys: own, ..whole },
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::share;

    /// Groups, heads that each serves, queries, keys and width.
    const SIZES: [[usize; 5]; 14] = [
        [384, 1, 64, 64, 32],
        [12, 1, 16, 16, 32],
        [6, 1, 197, 197, 64],
        [96, 1, 577, 577, 64],
        [3, 3, 128, 128, 64],
        [8, 4, 2048, 2048, 128],
        [1, 1, 8192, 8192, 64],
        [1, 8, 1000, 1000, 256],
        [5, 1, 4096, 77, 64],
        [8, 4, 200, 3000, 128],
        [3, 3, 1, 30, 64],
        [3, 3, 1, 2000, 64],
        [8, 4, 5, 32768, 128],
        [2, 2, 3, 0, 8],
    ];

    /// How many scores a task computes, counted row by row. It adds its rows and keys to `items`.
    fn scores(job: &Job, task: usize, items: &mut usize) -> usize {
        let Job { shape, axis, len, .. } = *job;
        let parts = Vec::from_iter(job.parts(task));
        assert!(!parts.is_empty(), "task {task} of {job:?}");
        let each = parts.into_iter().map(|Part { group, rows, keys }| {
            let own = match axis {
                Axis::Groups => 0..1,
                Axis::Rows => rows.clone(),
                Axis::Keys => keys.clone(),
            };
            assert!(!own.is_empty() && (group - job.first_group) * len + own.start == *items);
            *items += own.len();
            let seen = rows.map(|row| shape.seen_by(row / shape.served));
            seen.map(|seen| seen.clamp(keys.start, keys.end) - keys.start).sum::<usize>()
        });
        each.sum()
    }

    /// Jobs run one after another, so the busiest threads' loads add up.
    fn assert_even(jobs: &[Job], threads: usize, blocks: usize) {
        let (mut busiest, mut loads) = (0, vec![0; threads]);
        for job in jobs {
            let (mut items, mut most) = (0, 0);
            for (thread, total) in loads.iter_mut().enumerate() {
                let tasks = share(job.tasks, threads, thread);
                let load: usize = tasks.map(|task| scores(job, task, &mut items)).sum();
                *total += load;
                most = most.max(load);
            }
            assert_eq!(items, job.items);
            busiest += most;
        }
        if blocks >= 8 * threads {
            let mean = loads.iter().sum::<usize>() as f64 / threads as f64;
            let is_even = !loads.contains(&0) && busiest as f64 <= 1.15 * mean;
            assert!(is_even, "{busiest} of {loads:?} in {jobs:?}");
        }
    }

    #[test]
    fn no_task_is_empty_and_threads_have_equal_work() {
        for [groups, served, queries, keys, width] in SIZES {
            for (threads, causal) in (1..=128).flat_map(|n| [(n, false), (n, true)]) {
                let (key_width, value_width) = (width, width);
                let shape = Shape { groups, served, queries, keys, key_width, value_width, causal };
                let pool = Pool::new(threads);
                let has_scores = keys > 0 && !(causal && queries > keys);
                let blocks =
                    |len: usize, block| if has_scores { groups * (len / block) } else { 0 };
                let (by_rows, forward) = (blocks(shape.rows(), BLOCK), shape.forward(&pool));
                let is_decoding = shape.rows() <= BLOCK;
                assert_even(
                    &[forward],
                    threads,
                    if is_decoding { blocks(keys, 128) } else { by_rows },
                );
                for allows_whole_groups in [true, false] {
                    assert_even(&shape.backward(&pool, allows_whole_groups), threads, by_rows);
                }
            }
        }
    }
}
