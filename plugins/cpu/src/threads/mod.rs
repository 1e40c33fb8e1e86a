//! The thread pool, and how work and memory are divided among its tasks.
//!
//! What a task computes depends only on its number, so the schedule changes no result. The
//! instruction set and the number of threads can.

mod cores;
mod sync;
mod team;
mod workers;

pub use cores::cores;
pub use team::share;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use team::Task;
use workers::{Crew, Workers};

/// The usual [`Pool::grain`].
pub const GRAIN: usize = 16 << 10;
/// How many tasks a thread gets where the work allows it, so that a slow one can be helped.
const TASKS_PER_THREAD: usize = 4;

/// This process's workers. It takes no lock, which a forked child could find held.
fn crew() -> &'static Crew {
    static CREW: AtomicPtr<Crew> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let current = CREW.load(Acquire);
        // SAFETY: it is null or a box that is never freed.
        if let Some(crew) = unsafe { current.as_ref() }.filter(|crew| !crew.is_orphaned()) {
            return crew;
        }
        let new = Box::into_raw(Box::new(Crew::new()));
        _ = CREW.compare_exchange(current, new, Release, Acquire);
    }
}

/// It is not `Sync`, so a task cannot start a job of its own.
pub struct Pool {
    threads: usize,
    grain: usize,
    /// It joins the crew with its first job.
    workers: RefCell<Option<Workers>>,
}

impl Pool {
    /// `threads` counts the caller's.
    #[inline]
    pub fn new(threads: usize) -> Self {
        Self::with_grain(threads, GRAIN)
    }

    /// `grain` is not 0.
    #[inline]
    pub fn with_grain(threads: usize, grain: usize) -> Self {
        Self { threads, grain, workers: RefCell::new(None) }
    }

    /// The fewest elements whose reading and writing is worth a task.
    #[inline]
    pub fn grain(&self) -> usize {
        self.grain
    }

    /// How many tasks this many elements are worth. A tiny call pays for no division.
    #[inline]
    pub fn tasks_for(&self, elements: usize) -> usize {
        if elements < self.grain { 0 } else { elements / self.grain }
    }

    #[inline]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many tasks each thread should get of work that allows this many in all.
    #[inline]
    pub fn tasks_per_thread(&self, tasks: usize) -> usize {
        if self.threads == 1 { 1 } else { (tasks / self.threads).clamp(1, TASKS_PER_THREAD) }
    }

    /// Calls `task` with each number below `count`, and with the number of the thread that runs it.
    #[inline]
    pub fn run(&self, count: usize, task: Task) {
        if count <= 1 || self.threads() == 1 {
            return (0..count).for_each(|number| task(number, 0));
        }
        self.run_in_parallel(count, task);
    }

    fn run_in_parallel(&self, count: usize, task: Task) {
        let mut workers = self.workers.borrow_mut();
        workers.take_if(|workers| workers.are_orphaned());
        workers
            .get_or_insert_with(|| Workers::join(crew(), self.threads, cores()))
            .run(count, task);
    }

    /// Divides `count` items into parts that are worth a task each. `cost` is about how many
    /// elements one item reads and writes.
    #[inline]
    pub fn split(&self, count: usize, cost: usize) -> Split<'_> {
        let threads = self.threads();
        let parts = match self.tasks_for(count.saturating_mul(cost)) {
            few if few < threads => few.max(1),
            many => threads * self.tasks_per_thread(many),
        };
        self.split_into(count, parts)
    }

    /// Divides `count` items into this many parts, or fewer where there are too few.
    #[inline]
    pub fn split_into(&self, count: usize, parts: usize) -> Split<'_> {
        Split { pool: self, count, parts: parts.min(count) }
    }
}

/// Items divided into parts.
#[derive(Clone, Copy)]
pub struct Split<'a> {
    pool: &'a Pool,
    count: usize,
    pub parts: usize,
}

/// A slice that several tasks write at once, each in parts of its own.
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only sends disjoint parts of a `&mut [T]` to other threads.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// `len` elements from `first` on. It panics if they are not all in the slice.
    ///
    /// # Safety
    /// No other part that is in use overlaps this one.
    #[allow(clippy::mut_from_ref, reason = "the parts are disjoint")]
    #[inline(always)]
    pub unsafe fn part(&self, first: usize, len: usize) -> &mut [T] {
        assert!(first <= self.len && len <= self.len - first, "a part lies outside its slice");
        // SAFETY: the elements are in the borrowed slice, and the caller has them alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(first), len) }
    }

    /// The same for reading.
    ///
    /// # Safety
    /// No [`part`](Self::part) that is in use overlaps it.
    #[inline(always)]
    pub unsafe fn shared(&self, first: usize, len: usize) -> &[T]
    where
        T: Sync,
    {
        assert!(first <= self.len && len <= self.len - first, "a part lies outside its slice");
        // SAFETY: the elements are in the borrowed slice, and nothing writes them.
        unsafe { std::slice::from_raw_parts(self.start.add(first), len) }
    }
}

/// A slice that is handed out in equal chunks.
struct Chunks<'a, T> {
    slice: SharedSlice<'a, T>,
    size: usize,
}

impl<'a, T> Chunks<'a, T> {
    fn new(slice: &'a mut [T], chunks: usize) -> Self {
        Self { size: slice.len() / chunks.max(1), slice: SharedSlice::new(slice) }
    }

    /// # Safety
    /// Nothing else uses these chunks meanwhile.
    #[allow(clippy::mut_from_ref, reason = "the chunks are disjoint")]
    unsafe fn get(&self, chunks: Range<usize>) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { self.slice.part(chunks.start * self.size, chunks.len() * self.size) }
    }
}

/// Temporary memory with an equal piece for each thread that has work.
pub struct Scratch<'a, T> {
    memory: &'a mut [T],
    pub workers: usize,
}

impl<'a, T> Scratch<'a, T> {
    pub fn new(memory: &'a mut [T], workers: usize) -> Self {
        Self { memory, workers }
    }

    /// How much memory gives each worker `each` elements, on cache lines of their own.
    #[inline]
    pub fn len(workers: usize, each: usize) -> usize {
        each.next_multiple_of(128 / size_of::<T>()).saturating_mul(workers)
    }
}

impl Split<'_> {
    /// How many threads can be at work on it at once.
    #[inline]
    pub fn workers(&self) -> usize {
        self.parts.min(self.pool.threads())
    }

    /// Calls `body` for each part, with its items and its share of each output. An output holds
    /// the same number of elements for every item, and may be empty.
    pub fn run<T: Send, const N: usize>(
        self,
        outputs: [&mut [T]; N],
        body: impl Fn(Range<usize>, [&mut [T]; N]) + Sync,
    ) {
        self.with_partials(outputs, &mut [(); 0], |items, outputs, _| body(items, outputs));
    }

    /// Calls `body` for each part, with its items.
    pub fn ranges(self, body: impl Fn(Range<usize>) + Sync) {
        self.pool.run(self.parts, &|part, _| body(share(self.count, self.parts, part)));
    }

    /// Like `run`, and each part also gets an equal piece of `partials`.
    pub fn with_partials<T: Send, U: Send, const N: usize>(
        self,
        outputs: [&mut [T]; N],
        partials: &mut [U],
        body: impl Fn(Range<usize>, [&mut [T]; N], &mut [U]) + Sync,
    ) {
        let Self { pool, count, parts } = self;
        let outputs = outputs.map(|output| Chunks::new(output, count));
        let partials = Chunks::new(partials, parts);
        pool.run(parts, &|part, _| {
            let items = share(count, parts, part);
            // SAFETY: the parts' items are disjoint, and each part runs once.
            let (outputs, partial) = unsafe {
                (outputs.each_ref().map(|o| o.get(items.clone())), partials.get(part..part + 1))
            };
            body(items, outputs, partial);
        });
    }

    /// Like `ranges`, and each part also gets a piece of `scratch` for as long as it runs. Where
    /// that has too few pieces, there are fewer parts.
    pub fn ranges_with_scratch<S: Send>(
        mut self,
        scratch: &mut Scratch<S>,
        body: impl Fn(Range<usize>, &mut [S]) + Sync,
    ) {
        if self.workers() > scratch.workers {
            self.parts = scratch.workers;
        }
        self.with_partials_and_scratch(&mut [(); 0], scratch, move |items, _, piece| {
            body(items, piece)
        });
    }

    /// Calls `body` for each part, with its items, its piece of `partials`, and a piece of
    /// `scratch`, which has one for each of the [`workers`](Self::workers).
    pub fn with_partials_and_scratch<U: Send, S: Send>(
        self,
        partials: &mut [U],
        scratch: &mut Scratch<S>,
        body: impl Fn(Range<usize>, &mut [U], &mut [S]) + Sync,
    ) {
        let Self { pool, count, parts } = self;
        assert!(self.workers() <= scratch.workers, "the scratch is for fewer threads");
        let is_by_part = parts <= scratch.workers;
        let partials = Chunks::new(partials, parts);
        let scratch = Chunks::new(scratch.memory, scratch.workers);
        // It owns what it uses, so that another core fetches few cache lines to start.
        pool.run(parts, &move |part, thread| {
            let piece = if is_by_part { part } else { thread };
            // SAFETY: the scratch has a piece for each part or else for each thread. Each part runs
            // once, and a thread runs one at a time.
            let (partial, scratch) =
                unsafe { (partials.get(part..part + 1), scratch.get(piece..piece + 1)) };
            body(share(count, parts, part), partial, scratch);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::{Barrier, Mutex};
    use std::thread;

    /// Workers that the other tests do not share.
    fn own_crew() -> &'static Crew {
        Box::leak(Box::new(Crew::new()))
    }

    #[test]
    fn every_thread_is_woken_and_has_a_number_of_its_own() {
        for threads in [2, 14, 70] {
            let mut workers = Workers::join(own_crew(), threads, 1);
            for _ in 0..3 {
                let (all_here, numbers) = (Barrier::new(threads), Mutex::new(Vec::new()));
                workers.run(threads, &|_, thread| {
                    numbers.lock().unwrap().push(thread);
                    all_here.wait();
                });
                let mut numbers = numbers.into_inner().unwrap();
                numbers.sort_unstable();
                assert!(numbers.into_iter().eq(0..threads));
                thread::sleep(std::time::Duration::from_millis(2));
            }
        }
    }

    #[test]
    fn backends_share_their_workers() {
        let crew = own_crew();
        let mut backends = [(); 5].map(|()| Workers::join(crew, 4, 4));
        let threads = Mutex::new(std::collections::HashSet::new());
        for workers in &mut backends {
            let all_here = Barrier::new(4);
            workers.run(4, &|_, _| {
                threads.lock().unwrap().insert(thread::current().id());
                all_here.wait();
            });
        }
        assert_eq!(threads.into_inner().unwrap().len(), 4);
    }

    #[test]
    fn small_backends_on_a_large_machine_all_have_their_threads_at_once() {
        let (crew, all_here) = (own_crew(), Barrier::new(12));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| Workers::join(crew, 3, 12).run(3, &|_, _| _ = all_here.wait()));
            }
        });
    }

    #[test]
    fn a_job_does_not_wait_for_one_that_holds_every_worker() {
        let (crew, gate, done) = (own_crew(), Barrier::new(4), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope
                .spawn(|| Workers::join(crew, 3, 3).run(3, &|_, _| _ = [gate.wait(), gate.wait()]));
            gate.wait();
            Workers::join(crew, 3, 3).run(9, &|_, _| _ = done.fetch_add(1, Relaxed));
            gate.wait();
        });
        assert_eq!(done.into_inner(), 9);
    }

    #[test]
    fn a_long_job_gives_up_half_of_the_cores_to_another() {
        let (crew, gate, pair) = (own_crew(), Barrier::new(5), Barrier::new(2));
        let late_threads = Mutex::new(Vec::new());
        // Its first tasks last until the other job has begun, and the rest until that has help.
        let (first_tasks, helped) = (AtomicUsize::new(0), std::sync::OnceLock::new());
        let long_task = |_, thread| {
            if first_tasks.fetch_add(1, Relaxed) < 4 {
                _ = [gate.wait(), gate.wait()];
            } else {
                late_threads.lock().unwrap().push(thread);
                helped.wait();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| Workers::join(crew, 4, 4).run(40, &long_task));
            gate.wait();
            Workers::join(crew, 4, 4).run(2, &|_, thread| {
                if thread == 0 {
                    gate.wait();
                }
                pair.wait();
                _ = helped.set(());
            });
        });
        assert!(late_threads.into_inner().unwrap().iter().all(|&thread| thread < 2));
    }

    #[test]
    fn every_task_runs_once_whatever_the_thread_count() {
        for threads in [1, 2, 7, 70] {
            let pool = Pool::new(threads);
            for count in (0..300).map(|round| round % 23) {
                let mut marks = vec![0_u8; count * 3];
                pool.split_into(count, 9)
                    .run([&mut marks[..]], |_, [marks]| marks.iter_mut().for_each(|m| *m += 1));
                assert!(marks.iter().all(|&mark| mark == 1));
            }
        }
    }

    #[test]
    fn the_grain_decides_how_little_is_divided() {
        let parts = |grain| Pool::with_grain(3, grain).split(10, 2).parts;
        assert_eq!([GRAIN, 21, 10, 1].map(parts), [1, 1, 2, 10]);
    }

    #[test]
    fn a_part_cannot_leave_its_slice() {
        for (first, len, fits) in
            [(1, 3, true), (2, 3, false), (5, 0, false), (1, usize::MAX, false)]
        {
            // SAFETY: it is the only part.
            let part = || unsafe { SharedSlice::new(&mut [0; 4]).part(first, len).len() };
            assert_eq!(catch_unwind(part).ok(), fits.then_some(len));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3);
        assert!(
            catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task, _| assert_ne!(task, 7)))).is_err()
        );
        let total = AtomicUsize::new(0);
        pool.run(8, &|task, _| _ = total.fetch_add(task, Relaxed));
        assert_eq!(total.into_inner(), 28);
    }
}
