//! The threads of the pool.
//!
//! A job is a range of tasks, dealt out evenly. Each thread takes its own from the front, so it
//! meets the same data from one operation to the next, and then steals from the back of the
//! others'. The caller works too, and waits for tasks, never for threads: a worker that is asleep
//! or descheduled holds nothing up. Workers spin briefly between jobs, so that a
//! training step never pays for a wake-up, and then park.

use super::sync::{Arc, AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Mutex};
use super::sync::{forks, spin_until, thread};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

/// How long an idle worker stays awake.
const SPIN_TIME: Duration = Duration::from_micros(400);

/// It takes the task's number and the thread's.
pub type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A value on cache lines of its own.
#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

#[derive(Default)]
struct State {
    /// Each thread's unclaimed tasks: the end in the high half, and the first in the low one.
    queues: Box<[CachePadded<AtomicU64>]>,
    /// How many jobs have begun, and the current one's `Task`.
    job: CachePadded<(AtomicUsize, AtomicPtr<()>)>,
    unfinished: CachePadded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Send + std::any::Any>>>,
    closing: AtomicBool,
}

impl State {
    fn claim(&self, queue: usize, own: bool) -> Option<usize> {
        let take = |ends: u64| {
            ((ends as u32) < (ends >> 32) as u32)
                .then(|| if own { ends + 1 } else { ends - (1 << 32) })
        };
        let ends = self.queues[queue].0.fetch_update(Acquire, Relaxed, take).ok()?;
        Some(if own { ends as u32 } else { (ends >> 32) as u32 - 1 } as usize)
    }

    fn work(&self, thread: usize) {
        let mut done = 0;
        for queue in (thread..self.queues.len()).chain(0..thread) {
            while let Some(number) = self.claim(queue, queue == thread) {
                // SAFETY: a claimed task is unfinished, so `run` is still waiting and its `Task`
                // is alive. The claim synchronizes with the store of the queue, which follows
                // that of the pointer.
                let task = unsafe { *self.job.0.1.load(Relaxed).cast::<Task>() };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(number, thread))) {
                    *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, AcqRel);
        }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closing.load(Acquire) {
            let begun = || self.job.0.0.load(Acquire);
            if !spin_until(|| begun() != seen, SPIN_TIME) {
                // `run` unparks after it counts the job, so no job is missed.
                thread::park();
            }
            seen = begun();
            self.work(thread);
        }
    }
}

/// Running workers. A forked child has none of its parent's, and must not even wake them.
pub struct Workers {
    state: Arc<State>,
    handles: Vec<thread::JoinHandle<()>>,
    forks: usize,
}

impl Workers {
    /// `threads` counts the caller's.
    pub fn start(threads: usize) -> Self {
        let queues = (0..threads).map(|_| CachePadded::default()).collect();
        let (state, forks) = (Arc::new(State { queues, ..State::default() }), forks());
        // A worker that cannot be started is simply one that never helps.
        let start = |thread| {
            let (state, name) = (state.clone(), format!("nn-cpu-{thread}"));
            thread::Builder::new().name(name).spawn(move || state.serve(thread)).ok()
        };
        Self { handles: (1..threads).filter_map(start).collect(), state, forks }
    }

    /// Whether the process has forked since they started.
    pub fn are_orphaned(&self) -> bool {
        self.forks != forks()
    }

    /// Runs a job of `count` tasks, which is not 0, and returns when all have finished.
    pub fn run(&mut self, count: usize, task: Task) {
        assert!(count < u32::MAX as usize, "a job of {count} tasks");
        let Self { state, handles, .. } = self;
        let threads = state.queues.len().min(count);
        state.unfinished.0.store(count, Relaxed);
        state.job.0.1.store(std::ptr::from_ref(&task).cast_mut().cast(), Relaxed);
        for (thread, queue) in state.queues[..threads].iter().enumerate() {
            let Range { start, end } = share(count, threads, thread);
            queue.0.store((end as u64) << 32 | start as u64, Release);
        }
        state.job.0.0.fetch_add(1, Release);
        handles.iter().take(threads - 1).for_each(|worker| worker.thread().unpark());
        state.work(0);
        spin_until(|| state.unfinished.0.load(Acquire) == 0, Duration::MAX);
        let panic = state.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let handles = std::mem::take(&mut self.handles);
        if self.are_orphaned() {
            return std::mem::forget(handles);
        }
        self.state.closing.store(true, Release);
        self.state.job.0.0.fetch_add(1, Release);
        handles.iter().for_each(|worker| worker.thread().unpark());
        handles.into_iter().for_each(|worker| drop(worker.join()));
    }
}

/// One of `parts` nearly equal ranges that make up `0..count`.
#[inline]
pub fn share(count: usize, parts: usize, part: usize) -> Range<usize> {
    let (each, extra) = (count / parts, count % parts);
    part * each + part.min(extra)..(part + 1) * each + (part + 1).min(extra)
}
