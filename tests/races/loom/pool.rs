//! `cpu`'s workers. Each model ends by dropping them, so loom would report one that sleeps on.

use crate::sync::{AtomicBool, spin_until};
use crate::workers::Workers;
use crate::{Plain, model};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Runs jobs of these sizes. Each task reads what the caller has just written, and writes a result
/// of its own and its thread's scratch.
fn run_jobs(threads: usize, counts: &[usize]) {
    let cells = |count| Vec::from_iter((0..count).map(|_| Plain::default()));
    let mut workers = Workers::start(threads);
    let (input, scratch) = (Plain::default(), cells(threads));
    for &count in counts {
        let results = cells(count);
        input.add(1);
        workers.run(count, &|task, thread| {
            results[task].add(input.get());
            scratch[thread].add(1);
        });
        assert!(results.iter().all(|result| result.get() == input.get()));
    }
    assert_eq!(scratch.iter().map(Plain::get).sum::<usize>(), counts.iter().sum());
}

#[test]
fn a_worker_that_is_late_for_one_job_takes_part_in_the_next() {
    model(3, || run_jobs(2, &[2, 3]));
}

#[test]
fn two_workers_and_the_caller_run_each_task_once() {
    model(1, || run_jobs(3, &[4]));
}

#[test]
fn a_job_can_have_fewer_tasks_than_there_are_threads() {
    model(1, || run_jobs(3, &[2, 2]));
}

#[test]
fn a_sleeping_worker_is_woken_for_every_job() {
    model(3, || {
        let mut workers = Workers::start(2);
        for _ in 0..2 {
            // The caller takes task 0 first, so only the worker can end it.
            let helped = AtomicBool::new(false);
            workers.run(2, &|task, _| match task {
                0 => _ = spin_until(|| helped.load(Relaxed), Duration::MAX),
                _ => helped.store(true, Relaxed),
            });
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_after_the_other_tasks_and_only_once() {
    model(2, || {
        let mut workers = Workers::start(2);
        for failing in 0..2 {
            let result = Plain::default();
            let task = |task, _| match task == failing {
                true => resume_unwind(Box::new(task)),
                false => result.add(1),
            };
            let payload = catch_unwind(AssertUnwindSafe(|| workers.run(2, &task))).unwrap_err();
            assert_eq!((payload.downcast_ref(), result.get()), (Some(&failing), 1));
        }
        workers.run(2, &|_, _| ());
    });
}
