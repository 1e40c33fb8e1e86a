//! Graphs on a plugin that has the graph extension.

use crate::mocks::*;
use nn_host::graph::{Graph, Recorder, varying};
use nn_host::params::Sgd;
use nn_host::{Backend, ErrorKind, Op, Result, Tensor};
use nn_plugin_api::sdk::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

fn preparing() -> (Backend, Arc<Controls>, Arc<Lists>) {
    (open::<Preparing>(), Controls::of_last_opened(), Lists::of_last_opened())
}

fn record<const N: usize>(
    inputs: [&Tensor; N],
    body: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
) -> Graph {
    Recorder::new().passes([]).record(inputs, |inputs| Ok([body(inputs)?])).unwrap().0
}

/// x - x², in three kernels.
fn parabola(x: &Tensor) -> Graph {
    record([x], |[x]| x.mul(x)?.neg()?.add(x))
}

fn run(graph: &mut Graph, x: &Tensor) -> Vec<f32> {
    values(&graph.run([x]).unwrap()[0])
}

#[test]
fn a_graph_is_prepared_once_and_released_when_it_is_dropped() {
    let (backend, controls, lists) = preparing();
    assert!(backend.prepares_graphs() && !open::<Queued>().prepares_graphs());
    let x = counting(&backend, [3]);
    let mut graph = parabola(&x);
    let before = backend.counters();
    assert_eq!(run(&mut graph, &x), [0.0, -2.0, -6.0]);
    assert_eq!(run(&mut graph, &backend.tensor(&[4.0_f32, 5.0, 6.0]).unwrap()), [-12., -20., -30.]);
    let after = backend.counters();
    assert_eq!((after.lists - before.lists, after.kernels - before.kernels), (2, 6));

    let [seen] = <[_; 1]>::try_from(lists.live()).unwrap();
    assert_eq!(seen.ops, [Op::Mul, Op::Neg, Op::Add]);
    let buffers: Vec<_> = seen.buffers.iter().map(|it| (it.bytes, it.is_temporary)).collect();
    assert_eq!(buffers, [(12, false), (12, true), (12, true), (12, false)]);
    drop((seen, x, backend));
    assert!(lists.live().len() == 1 && !controls.closed.load(Relaxed));
    drop(graph);
    assert!(lists.live().is_empty() && controls.closed.load(Relaxed));
}

#[test]
fn a_fallback_parts_two_lists_and_what_crosses_it_is_no_temporary() {
    let (backend, _, lists) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = record([&x], |[x]| {
        let square = x.neg()?.mul(x)?;
        let root = square.abs()?.sqrt()?;
        backend.call_custom("mock.echo").input(&root).tensor()?.add(&square)
    });
    let before = backend.counters();
    assert_eq!(run(&mut graph, &backend.tensor(&[3.0_f32, -4.0]).unwrap()), [-6.0, -12.0]);
    let after = backend.counters();
    assert_eq!((after.lists - before.lists, after.fallbacks - before.fallbacks), (2, 2));
    assert_eq!(after.custom["mock.echo"], 2);
    let live = lists.live();
    let summary = live.iter().map(|seen| {
        (seen.ops.clone(), seen.buffers.iter().filter(|buffer| buffer.is_temporary).count())
    });
    let wanted = [(vec![Op::Neg, Op::Mul], 1), (vec![Op::Custom, Op::Add], 1)];
    assert_eq!(summary.collect::<Vec<_>>(), wanted);
}

#[test]
fn parameters_that_vary_are_marked_and_rewritten_and_writes_are_counted() {
    let (backend, _, lists) = preparing();
    let [w, velocity, x] = [(); 3].map(|()| counting(&backend, [2]));
    let mut rates = [1.0, 10.0, 100.0].into_iter();
    let mut graph = record([&x], |[x]| {
        let gradient = x.neg()?;
        let next = move || Ok([rates.next().unwrap().into()]);
        varying(["lr"], next, |[lr]| w.sgd_update(&gradient, &velocity, Sgd::new(lr.to_f64())))?;
        Ok(gradient)
    });
    let writes = w.write_count();
    graph.run([&x]).unwrap();
    graph.run([&x]).unwrap();
    assert_eq!(values(&w), [112.0, 224.0]);
    assert_eq!((w.write_count(), backend.counters().lists), (writes + 2, 2));
    assert_eq!(lists.live()[0].varying, [1]);
}

#[test]
fn what_the_plugin_declines_is_replayed_call_by_call() {
    let (backend, controls, lists) = preparing();
    let x = counting(&backend, [2]);
    let mut declined = parabola(&x);
    *lists.refusal.lock().unwrap() = Some(Error::unsupported("too short"));
    for _ in 0..2 {
        assert_eq!(run(&mut declined, &x), [0.0, -2.0]);
    }
    assert_eq!((backend.counters().lists, lists.live().len()), (0, 0));

    // Only the run that is declined goes call by call.
    let mut graph = parabola(&x);
    controls.inject(Fault::Kernel, Error::unsupported("not now"));
    for lists in [0, 1] {
        assert_eq!(run(&mut graph, &x), [0.0, -2.0]);
        assert_eq!(backend.counters().lists, lists);
    }
}

#[test]
fn a_failure_to_prepare_writes_nothing_and_the_next_run_tries_again() {
    let (backend, _, lists) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = record([&x], |[x]| x.add_(x).and_then(|()| x.neg()));
    *lists.refusal.lock().unwrap() = Some(Error::internal("no compiler"));
    assert_fails(graph.run([&x]), ErrorKind::Plugin, "no compiler");
    assert_eq!(values(&x), [2.0, 4.0]);
    assert_eq!((run(&mut graph, &x), backend.counters().lists), (vec![-4.0, -8.0], 1));
}

#[test]
fn a_run_that_is_out_of_memory_is_tried_once_more_and_then_has_written_nothing() {
    let (backend, controls, _) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = record([&x], |[x]| x.add_(x).and_then(|()| x.neg()));
    controls.inject(Fault::Kernel, Error::out_of_memory("full"));
    assert_eq!(run(&mut graph, &x), [-4.0, -8.0]);
    let writes = x.write_count();
    (0..2).for_each(|_| controls.inject(Fault::Kernel, Error::out_of_memory("full")));
    assert_fails(graph.run([&x]), ErrorKind::OutOfMemory, "full");
    assert_eq!((values(&x), x.write_count()), (vec![4.0, 8.0], writes));
}

#[test]
fn a_run_that_fails_halfway_names_the_call_and_counts_as_a_write() {
    let (backend, controls, _) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = record([&x], |[x]| x.neg()?.mul(x).and_then(|y| x.add_(&y).map(|()| y)));
    let writes = x.write_count();
    controls.inject_after(1, Fault::Kernel, Error::internal("broken"));
    assert_fails(graph.run([&x]), ErrorKind::Plugin, "mul: broken");
    assert!(x.write_count() > writes);
}

#[test]
fn a_list_that_has_written_is_never_run_again() {
    for failure in [Error::unsupported("not this"), Error::out_of_memory("not this")] {
        let (backend, controls, _) = preparing();
        let x = counting(&backend, [2]);
        let mut graph = record([&x], |[x]| x.add_(x).and_then(|()| x.neg()));
        // The recording has run the same kernels, and the last one fails.
        controls.inject_after(backend.counters().kernels as usize - 1, Fault::Kernel, failure);
        assert_fails(graph.run([&x]), ErrorKind::Plugin, "neg: not this, after earlier calls");
        assert_eq!(values(&x), [4.0, 8.0]);
        assert_eq!(run(&mut graph, &x), [-8.0, -16.0]);
    }
}

#[test]
fn a_bad_index_clings_to_all_that_the_run_wrote() {
    let (backend, ..) = preparing();
    let (table, total) = (counting(&backend, [2, 1]), counting(&backend, [1, 1]));
    let index = |value: i32| backend.tensor(&[value]).unwrap();
    let mut graph = record([&index(0)], |[index]| {
        let row = table.gather_rows(index)?;
        total.add_(&row).map(|()| row)
    });
    assert_eq!(run(&mut graph, &index(1)), [2.0]);
    let row = graph.run([&index(2)]).unwrap().remove(0);
    assert_fails(backend.sync(), ErrorKind::Invalid, "bad index 2");
    for tensor in [&row, &total] {
        assert_fails(tensor.to_vec::<f32>(), ErrorKind::Invalid, "bad index 2");
    }
    assert_eq!((values(&table), backend.counters().lists), (vec![1.0, 2.0], 2));
}

#[test]
fn timed_calls_go_one_by_one() {
    let (backend, ..) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = parabola(&x);
    graph.time([&x]).unwrap();
    backend.set_timing(true).unwrap();
    assert_eq!(run(&mut graph, &x), [0.0, -2.0]);
    assert_eq!((backend.take_timings().unwrap().len(), backend.counters().lists), (3, 0));
    backend.set_timing(false).unwrap();
    assert_eq!((run(&mut graph, &x), backend.counters().lists), (vec![0.0, -2.0], 1));
}

#[test]
fn a_list_is_released_on_a_lost_device() {
    let (backend, controls, lists) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = parabola(&x);
    controls.inject(Fault::Kernel, Error::device_lost("unplugged"));
    for _ in 0..2 {
        assert_fails(graph.run([&x]), ErrorKind::DeviceLost, "unplugged");
    }
    assert_eq!(lists.live().len(), 1);
    drop(graph);
    assert!(lists.live().is_empty());
}

#[cfg(unix)]
#[test]
fn a_forked_child_neither_runs_nor_releases_its_parents_list() {
    let (backend, _, lists) = preparing();
    let x = counting(&backend, [2]);
    let mut graph = parabola(&x);
    run(&mut graph, &x);
    // SAFETY: the child uses only this backend and the allocator, and leaves with `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = graph.run([&x]).is_err_and(|error| error.to_string().contains("forked"));
        drop(graph);
        // SAFETY: this ends the child without running the parent's destructors.
        unsafe { libc::_exit(i32::from(!refused || lists.live().len() != 1)) };
    }
    let mut status = -1;
    // SAFETY: this waits for the child that was just made.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    assert_eq!(run(&mut graph, &x), [0.0, -2.0]);
}
