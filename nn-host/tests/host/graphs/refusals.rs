//! What a recording or a replay refuses, since it would give other numbers than the calls.

use super::*;
use nn_host::Error;
use nn_host::ErrorKind::{self, Invalid, Shape, Stale};
use nn_host::graph::{Variable, is_recording, require, varying};
use nn_plugin_api::sdk;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The outcome of recording `body` on an input of two elements.
fn record(backend: &Backend, body: impl FnOnce(&Tensor) -> Result<()>) -> Result<Graph> {
    let x = counting(backend, [2]);
    let outcome = Recorder::new().record([&x], |[x]| body(x).map(|()| []));
    assert!(!is_recording());
    outcome.map(|(graph, [])| graph)
}

#[test]
fn other_inputs() {
    let backend = cpu();
    let mut graph = record(&backend, |x| x.add_(1)).unwrap();
    let x = counting(&backend, [2]);
    assert_fails(graph.run([]), Invalid, "takes 1 inputs, not 0");
    assert_fails(
        graph.run([&counting(&backend, [3])]),
        Shape,
        "input 0 must be [2] as recorded, not [3]",
    );
    assert_fails(
        graph.run([&x.cast(DType::F64).unwrap()]),
        ErrorKind::DType,
        "must be f32 as recorded",
    );
    assert_fails(graph.run([&counting(&cpu(), [2])]), Invalid, "Move it with to_backend");
    assert_fails(
        graph.run([&x.reshape(2).unwrap()]),
        Invalid,
        "is written, but comes from reshape",
    );
    assert_eq!(values(&x), [1.0, 2.0]);
    graph.run([&x]).unwrap();
    assert_eq!(values(&x), [2.0, 3.0]);
}

#[test]
fn data_that_passes_through_the_host() {
    let (backend, other) = (cpu(), cpu());
    let fails = |body: &dyn Fn(&Tensor) -> Result<()>, text| {
        assert_fails(record(&backend, body), Invalid, text)
    };
    fails(&|x| x.to_vec::<f32>().map(drop), "cannot be read while recording");
    fails(&|x| x.to_backend(&other).map(drop), "cannot be read while recording");
    fails(&|x| x.write(&[0.0_f32; 2]), "data cannot enter a tensor while recording");
    fails(&|_| backend.tensor(&[1]).map(drop), "data cannot enter a tensor while recording");
    fails(&|x| x.host_address().map(drop).ok_or_else(|| unreachable!()), "address was taken");
    fails(&|_| other.ones(1, DType::F32).map(drop), "a graph has one backend");
}

#[test]
fn state_that_moves_to_another_tensor() {
    let backend = cpu();
    let mut state = counting(&backend, [2]);
    let carried = record(&backend, |x| state.add(x).map(|next| state = next));
    assert_fails(carried, Stale, "that is gone now");
    let mut kept = None;
    let stashed = record(&backend, |x| x.exp().map(|y| kept = Some(y)));
    assert_fails(stashed, Stale, "the f32[2] that exp made is still kept");

    let x = counting(&backend, [2]);
    let mut graph = record(&backend, |x| x.add_(&state)).unwrap();
    drop(state);
    assert_fails(graph.run([&x]), Stale, "has been dropped");
}

#[test]
fn an_input_under_another_name() {
    let x = counting(&cpu(), [2]);
    let outcome = Recorder::new().record([&x], |[own]| Ok([own.add(&x)?]));
    assert_fails(outcome, Invalid, "has elements of input 0");
}

#[test]
fn a_constant_that_changes() {
    let backend = cpu();
    let (x, w) = (counting(&backend, [2]), counting(&backend, [2]));
    let recorder = Recorder::new().constants([&w]);
    let written = recorder.record([&x], |[x]| w.add_(x).map(|()| []));
    assert_fails(written, Invalid, "one of the recorder's constants");
    let body = |[x]: [&Tensor; 1]| Ok([x.mul(&w.neg()?)?]);
    let (mut graph, _) = recorder.record([&x], body).unwrap();
    w.mul_(10).unwrap();
    assert_fails(graph.run([&x]), Stale, "has been written since the recording");
    let (mut again, _) = recorder.record([&x], body).unwrap();
    assert_eq!(values(&again.run([&x]).unwrap()[0]), [-10.0, -40.0]);
}

#[test]
fn a_condition_that_fails_changes_nothing() {
    let backend = cpu();
    let holds = Arc::new(AtomicBool::new(true));
    let own = holds.clone();
    let check =
        move || own.load(Ordering::Relaxed).then_some(()).ok_or(Error::new(Stale, "no more"));
    let body = |x: &Tensor| {
        require(check);
        x.neg_()
    };
    let (mut graph, x) = (record(&backend, body).unwrap(), counting(&backend, [2]));
    holds.store(false, Ordering::Relaxed);
    assert_fails(graph.run([&x]), Stale, "no more");
    assert_eq!(values(&x), [1.0, 2.0]);
}

#[test]
fn a_number_that_would_not_vary() {
    let backend = cpu();
    let fill = |name, value: i32| {
        record(&backend, |x| varying([name], || Ok([1.into()]), |_| x.fill_(value)))
    };
    fill("value", 1).unwrap();
    assert_fails(fill("valeu", 1), Invalid, "no call had a parameter called \"valeu\"");
    assert_fails(fill("value", 2), Invalid, "is not the 1 that varying gave");
    assert_fails(fill("dtype", 1), Invalid, "dtype cannot vary");
}

#[test]
fn graphs_do_not_nest() {
    let backend = cpu();
    let mut graph = record(&backend, Tensor::neg_).unwrap();
    assert_fails(
        record(&backend, |x| graph.run([x]).map(drop)),
        Invalid,
        "cannot run while recording",
    );
    let inner = |x: &Tensor| Recorder::new().begin(&backend, [x]).map(drop);
    assert_fails(record(&backend, inner), Invalid, "recording already");
}

#[test]
fn a_failure_of_queued_work_clings_to_the_outputs() {
    let (backend, controls) = device();
    let x = counting(&backend, [2]);
    let (mut graph, _) = Recorder::new().record([&x], |[x]| Ok([x.neg()?.neg()?])).unwrap();
    backend.sync().unwrap();
    controls.inject(Fault::Later, sdk::Error::invalid("too late"));
    let outputs = graph.run([&x]).unwrap();
    assert!(backend.sync().is_err() && outputs[0].to_vec::<f32>().is_err());
    assert!(graph.run(&outputs).is_err());
    assert_eq!(values(&graph.run([&x]).unwrap()[0]), [1.0, 2.0]);
}

#[test]
fn a_kernel_that_declines_in_a_replay_falls_back() {
    let (backend, controls) = device();
    let x = counting(&backend, [2]);
    let (mut graph, _) = Recorder::new().record([&x], |[x]| Ok([x.neg()?.mul(x)?])).unwrap();
    controls.inject_after(1, Fault::Kernel, sdk::Error::unsupported("not now"));
    for _ in 0..2 {
        assert_eq!(values(&graph.run([&x]).unwrap()[0]), [-1.0, -4.0]);
    }
}

#[test]
fn a_variable_that_is_set_or_read_while_recording() {
    let (backend, variable) = (cpu(), Variable::new(1));
    let set = |_: &Tensor| {
        variable.set(2);
        Ok(())
    };
    assert_fails(record(&backend, set), Invalid, "a variable was read or set");
    assert_fails(
        record(&backend, |x| x.mul_(variable.get())),
        Invalid,
        "a variable was read or set",
    );
}

#[test]
fn constants_from_work_that_failed() {
    let (backend, controls) = device();
    let (x, w) = (counting(&backend, [2]), counting(&backend, [2]));
    let recorder = Recorder::new().constants([&w]);
    let record = || recorder.record([&x], |[x]| Ok([x.add(&w.neg()?)?])).unwrap().0;
    let mut spoiled = record();
    controls.inject(Fault::Later, sdk::Error::invalid("too late"));
    x.neg().unwrap();
    assert!(backend.sync().is_err());
    assert_fails(spoiled.run([&x]), Stale, "too late");
    assert_eq!(values(&record().run([&x]).unwrap()[0]), [0.0, 0.0]);

    let w = w.neg().unwrap();
    let recorded = Recorder::new().constants([&w]).record([&x], |[x]| Ok([x.add(&w)?]));
    controls.inject(Fault::Later, sdk::Error::invalid("again"));
    x.neg().unwrap();
    assert!(backend.sync().is_err());
    assert_fails(recorded.unwrap().0.run([&x]), Invalid, "again");
}
