//! `cpu`'s workers. Each model ends by dropping them, so loom would report one that sleeps on.

use crate::sync::{Condvar, Mutex, lock, wait};
use crate::workers::{Crew, Workers};
use crate::{Plain, model, spawn};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

fn new_crew() -> &'static Crew {
    Box::leak(Box::new(Crew::new()))
}

fn start(threads: usize) -> Workers {
    Workers::join(new_crew(), threads, threads)
}

/// Runs a job whose tasks all wait for each other, so that each needs a thread.
fn meet(workers: &mut Workers, tasks: usize) {
    let (arrived, changed) = (Mutex::new(0), Condvar::new());
    workers.run(tasks, &|_, _| {
        let mut arrived = lock(&arrived);
        *arrived += 1;
        changed.notify_all();
        while *arrived < tasks {
            arrived = wait(&changed, arrived);
        }
    });
}

/// Runs jobs of these sizes. Each task reads what the caller has just written, and writes a result
/// of its own and its thread's scratch.
fn run_jobs(workers: &mut Workers, counts: &[usize]) {
    let cells = |count| Vec::from_iter((0..count).map(|_| Plain::default()));
    let (input, scratch) = (Plain::default(), cells(3));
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
    model(2, || run_jobs(&mut start(2), &[2, 3]));
}

#[test]
fn two_workers_and_the_caller_run_each_task_once() {
    model(1, || run_jobs(&mut start(3), &[4]));
}

#[test]
fn a_job_can_have_fewer_tasks_than_there_are_threads() {
    model(1, || run_jobs(&mut start(3), &[2, 2]));
}

#[test]
fn a_sleeping_worker_is_woken_for_every_job() {
    model(3, || {
        let mut workers = start(2);
        (0..2).for_each(|_| meet(&mut workers, 2));
    });
}

#[test]
fn a_worker_wakes_the_next() {
    model(1, || meet(&mut start(3), 3));
}

#[test]
fn a_worker_follows_a_thread_from_one_backend_to_another() {
    model(2, || {
        let crew = new_crew();
        let mut backends = [(); 2].map(|()| Workers::join(crew, 2, 2));
        [0, 1, 0].into_iter().for_each(|turn| meet(&mut backends[turn], 2));
    });
}

#[test]
fn two_callers_share_a_worker() {
    model(1, || {
        let crew = new_crew();
        let [mut first, mut second] = [(); 2].map(|()| Workers::join(crew, 2, 2));
        let other = spawn(move || run_jobs(&mut second, &[2]));
        run_jobs(&mut first, &[2, 2]);
        other.join().unwrap();
    });
}

#[test]
fn a_backend_that_opens_as_the_last_one_closes_has_a_worker() {
    model(1, || {
        let crew = new_crew();
        let last = Workers::join(crew, 2, 2);
        let closing = spawn(move || drop(last));
        meet(&mut Workers::join(crew, 2, 2), 2);
        closing.join().unwrap();
    });
}

#[test]
fn a_panic_reaches_the_caller_after_the_other_tasks_and_only_once() {
    model(2, || {
        let mut workers = start(2);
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
