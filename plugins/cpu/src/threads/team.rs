//! One backend's job, and how its caller and the workers that have a seat there divide it.
//!
//! A job is a range of tasks, dealt out evenly. Each thread takes its own from the front, so it
//! meets the same data from one operation to the next, and then steals from the back of the queues
//! that still have some. The caller works too, and waits for tasks, never for threads: a worker
//! that is asleep or descheduled holds nothing up unless it has begun one.

use super::sync::{AtomicPtr, AtomicU64, AtomicUsize, Condvar, Mutex, lock, spin_until, wait};
use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

/// How long an idle worker keeps its seat, so that a training step never pays for a wake-up.
const WORKER_SPIN: Duration = Duration::from_micros(400);
/// How long the caller spins for the last tasks. It then sleeps, which frees its core for a worker
/// that has lost its own.
const CALLER_SPIN: Duration = Duration::from_micros(200);
/// One for each bit of a word. Further threads only steal.
const MOST_QUEUES: usize = 64;
/// Set in the count of unfinished tasks while the caller sleeps.
const ASLEEP: usize = 1 << (usize::BITS - 1);

/// It takes the task's number and the thread's.
pub type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A value on cache lines of its own.
#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

/// What idle workers watch. It is one word, so a worker cannot leave unnoticed as a job begins.
#[derive(Clone, Copy)]
struct Notice {
    /// How many jobs have begun.
    jobs: u32,
    /// How many threads the latest one has work for.
    threads: usize,
    /// How many threads may work here. The caller has seat 0.
    seats: usize,
}

impl Notice {
    fn from_bits(bits: u64) -> Self {
        let [threads, seats] = [bits >> 16, bits].map(|field| usize::from(field as u16));
        Self { jobs: (bits >> 32) as u32, threads, seats }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.jobs) << 32 | (self.threads as u64) << 16 | self.seats as u64
    }
}

#[derive(Default)]
struct Job {
    notice: AtomicU64,
    /// Points to the `Task`.
    task: AtomicPtr<()>,
}

#[derive(Default)]
struct Progress {
    unfinished: AtomicUsize,
    /// A bit for each queue that has tasks, so that a thief need not look at the others.
    stocked: AtomicU64,
}

#[derive(Default)]
pub struct Team {
    /// Each thread's unclaimed tasks: the end in the high half, and the first in the low one.
    queues: Box<[CachePadded<AtomicU64>]>,
    job: CachePadded<Job>,
    progress: CachePadded<Progress>,
    panic: CachePadded<Mutex<Option<Box<dyn Any + Send>>>>,
    /// Wakes the caller. It goes with the lock of `panic`.
    finished: Condvar,
}

impl Team {
    /// `threads` counts the caller's, and fits 16 bits.
    pub fn new(threads: usize) -> Self {
        let queues = (0..threads.min(MOST_QUEUES)).map(|_| CachePadded::default()).collect();
        let team = Self { queues, ..Self::default() };
        team.set_seats(|_| 1);
        team
    }

    fn notice(&self) -> Notice {
        Notice::from_bits(self.job.0.notice.load(Acquire))
    }

    /// Gives the notice as it was before.
    fn change_notice(&self, change: impl Fn(Notice) -> Option<Notice>) -> Notice {
        let change = |bits| change(Notice::from_bits(bits)).map(Notice::to_bits);
        let (Ok(old) | Err(old)) = self.job.0.notice.fetch_update(AcqRel, Acquire, change);
        Notice::from_bits(old)
    }

    pub fn seats(&self) -> usize {
        self.notice().seats
    }

    /// The caller's seat always stays. A worker whose seat is gone leaves after its task.
    pub fn set_seats(&self, change: impl Fn(usize) -> usize) {
        self.change_notice(|old| {
            let seats = change(old.seats).max(1);
            (seats != old.seats).then_some(Notice { seats, ..old })
        });
    }

    pub fn is_busy(&self) -> bool {
        self.progress.0.unfinished.load(Relaxed) & !ASLEEP != 0
    }

    /// Runs a job of `count` tasks for `threads` threads, and returns when all have finished. Once
    /// it has begun with fewer seats than that, it calls `ask`.
    ///
    /// # Safety
    /// The team runs one job at a time, and `ask` does not panic.
    pub unsafe fn run(&self, count: usize, threads: usize, task: Task, ask: impl FnOnce()) {
        assert!(count < u32::MAX as usize && (1..=count).contains(&threads), "{count} tasks");
        let Progress { unfinished, stocked } = &self.progress.0;
        let queues = &self.queues[..threads.min(MOST_QUEUES)];
        unfinished.store(count, Relaxed);
        stocked.store(u64::MAX >> (MOST_QUEUES - queues.len()), Relaxed);
        self.job.0.task.store(std::ptr::from_ref(&task).cast_mut().cast(), Relaxed);
        for (number, queue) in queues.iter().enumerate() {
            let Range { start, end } = share(count, queues.len(), number);
            queue.0.store((end as u64) << 32 | start as u64, Release);
        }
        let next = |old: Notice| Some(Notice { jobs: old.jobs.wrapping_add(1), threads, ..old });
        if self.change_notice(next).seats < threads {
            ask();
        }
        self.work(0);

        let is_finished = spin_until(|| unfinished.load(Acquire) == 0, CALLER_SPIN);
        let mut panic = lock(&self.panic.0);
        while !is_finished && unfinished.fetch_or(ASLEEP, Acquire) & !ASLEEP != 0 {
            panic = wait(&self.finished, panic);
        }
        if let Some(payload) = panic.take() {
            drop(panic);
            resume_unwind(payload);
        }
    }

    /// Works in a seat that no other thread has, until the seat is gone. If it stays idle, it gives
    /// that up with all the later ones, which have no more work than it has.
    pub fn help(&self, seat: usize) {
        loop {
            let seen = self.notice();
            if seat >= seen.seats {
                return;
            }
            self.work(seat);
            let has_news =
                |now: Notice| seat >= now.seats || (now.jobs != seen.jobs && seat < now.threads);
            if !spin_until(|| has_news(self.notice()), WORKER_SPIN) {
                self.change_notice(|now| (!has_news(now)).then_some(Notice { seats: seat, ..now }));
            }
        }
    }

    /// Runs tasks until none is left to claim, or its seat is gone.
    fn work(&self, thread: usize) {
        let home = thread % MOST_QUEUES;
        let mut queue = home;
        let mut untried = u64::MAX;
        loop {
            let mut done = 0;
            let mut is_seated = true;
            while is_seated && let Some(number) = self.claim(queue, queue == thread) {
                // SAFETY: a claimed task is unfinished, so `run` is still waiting and its `Task`
                // is alive. The claim synchronizes with the store of the queue, which follows
                // that of the pointer.
                let task = unsafe { *self.job.0.task.load(Relaxed).cast::<Task>() };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(number, thread))) {
                    *lock(&self.panic.0) = Some(payload);
                }
                done += 1;
                is_seated = thread == 0 || thread < self.seats();
            }
            if done > 0 && self.progress.0.unfinished.fetch_sub(done, Release) == ASLEEP | done {
                // The caller holds the lock from its last look until it sleeps.
                drop(lock(&self.panic.0));
                self.finished.notify_one();
            }
            untried &= !(1 << queue);
            let victims = self.progress.0.stocked.load(Relaxed) & untried;
            if victims == 0 || !is_seated {
                return;
            }
            // Each thief starts with its own neighbours.
            let distance = victims.rotate_right(home as u32).trailing_zeros() as usize;
            queue = (home + distance) % MOST_QUEUES;
        }
    }

    fn claim(&self, queue: usize, is_own: bool) -> Option<usize> {
        let range = |ends: u64| ends as u32 as usize..(ends >> 32) as usize;
        let take = |ends| {
            (!range(ends).is_empty()).then(|| if is_own { ends + 1 } else { ends - (1 << 32) })
        };
        let tasks = range(self.queues[queue].0.fetch_update(Acquire, Relaxed, take).ok()?);
        if tasks.len() == 1 {
            // The job cannot end before this task, so the bit is not yet the next job's.
            self.progress.0.stocked.fetch_and(!(1 << queue), Relaxed);
        }
        Some(if is_own { tasks.start } else { tasks.end - 1 })
    }
}

/// One of `parts` nearly equal ranges that make up `0..count`.
#[inline]
pub fn share(count: usize, parts: usize, part: usize) -> Range<usize> {
    let (each, extra) = (count / parts, count % parts);
    part * each + part.min(extra)..(part + 1) * each + (part + 1).min(extra)
}
