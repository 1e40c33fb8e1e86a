//! Failures of queued work, lost devices and panics.

use crate::mocks::*;
use nn_host::params::Sgd;
use nn_host::{Backend, DType, ErrorKind, Op, Out, Tensor};
use nn_plugin_api::sdk::Error;
use std::sync::atomic::Ordering::Relaxed;

/// Queues a gather whose index is out of range, into a `[2, 2]` output.
fn queue_failure(backend: &Backend, output: Out) -> Tensor {
    let (table, indices) = (counting(backend, [2, 2]), backend.tensor(&[0, 7]).unwrap());
    backend.call(Op::GatherRows).inputs([&table, &indices]).output(output).tensor().unwrap()
}

#[track_caller]
fn assert_spoiled(tensor: &Tensor) {
    let mut bytes = vec![0; tensor.len() * tensor.dtype().size()];
    assert_fails(tensor.read_bytes(&mut bytes), ErrorKind::Invalid, "gather_rows: bad index 7");
}

#[test]
fn a_failure_clings_to_all_that_was_written_since_the_last_clean_sync() {
    let backend = open::<Queued>();
    let earlier = counting(&backend, [2, 2]).neg().unwrap();
    backend.sync().unwrap();
    let bad = queue_failure(&backend, Out::New);
    let [direct, stood_in, accumulated] = [[2, 2]; 3].map(|shape| counting(&backend, shape));
    direct.copy_from(&bad).unwrap();
    stood_in.transpose().unwrap().add_(&bad).unwrap();
    queue_failure(&backend, Out::Accumulate(&accumulated, 1.0));
    let joined = Tensor::cat([&bad, &earlier], 0).unwrap();
    let widened = bad.cast(DType::F16).unwrap().neg().unwrap();

    // Another thread meets the failure first.
    let met = std::thread::scope(|scope| scope.spawn(|| backend.sync()).join().unwrap());
    assert_fails(met, ErrorKind::Invalid, "bad index 7");
    backend.sync().unwrap();
    for tensor in [&bad, &direct, &stood_in, &accumulated, &joined, &widened] {
        assert_spoiled(tensor);
        assert_spoiled(&tensor.select(0, 1).unwrap());
        assert_fails(tensor.neg(), ErrorKind::Invalid, "bad index 7");
        assert_fails(tensor.to_backend(&open::<Plain>()), ErrorKind::Invalid, "bad index 7");
    }
    assert_eq!(values(&earlier), [-1.0, -2.0, -3.0, -4.0]);
    assert!(bad.to_string().contains("cannot be read: gather_rows: bad index 7"));
}

#[test]
fn a_fallback_does_not_swallow_a_failure() {
    for backend in [open::<Queued>(), open::<Bare>()] {
        let (bad, target) = (queue_failure(&backend, Out::New), counting(&backend, [2, 2]));
        let fallback = backend.call(Op::Sqrt).input(&bad).output(&target).run();
        assert_fails(fallback, ErrorKind::Invalid, "bad index 7");
        assert_spoiled(&bad);
        assert_eq!(values(&target), [1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn only_overwriting_all_of_a_storage_clears_a_failure() {
    for backend in [open::<Queued>(), open::<Bare>()] {
        let good = counting(&backend, [2, 2]);
        let halves = [good.slice(0, ..1).unwrap(), good.slice(0, 1..).unwrap()];
        type Overwrite<'a> = &'a dyn Fn(&Tensor) -> nn_host::Result<()>;
        let overwrites: [Overwrite; 5] = [
            &|bad| bad.write(&values(&good)),
            &|bad| bad.copy_from(&good),
            &|bad| bad.transpose()?.copy_from(&good.transpose()?),
            &|bad| backend.call(Op::Abs).input(&good).output(bad).run().map(drop),
            &|bad| {
                backend.call(Op::Cat).inputs(&halves).param("axis", 0).output(bad).run().map(drop)
            },
        ];
        for overwrite in overwrites {
            let bad = queue_failure(&backend, Out::New);
            assert_spoiled(&bad);
            bad.select(0, 0).unwrap().write(&[0.0_f32; 2]).unwrap();
            bad.slice(0, 1..).unwrap().copy_from(&halves[0]).unwrap();
            backend
                .call(Op::Neg)
                .input(&good)
                .output(Out::Accumulate(&bad, 1.0))
                .run()
                .unwrap_err();
            good.sgd_update(&good.copy().unwrap(), &bad, Sgd::new(1.0)).unwrap_err();
            assert_spoiled(&bad);
            overwrite(&bad).unwrap();
            assert_eq!(values(&bad), [1.0, 2.0, 3.0, 4.0]);
        }
    }
}

#[test]
fn queued_work_that_fails_with_any_status_spoils_its_results() {
    for error in [Error::out_of_memory, Error::unsupported, Error::internal] {
        let (backend, controls) = device();
        controls.inject(Fault::Later, error("too late"));
        let y = counting(&backend, [2]).neg().unwrap();
        assert!(backend.sync().unwrap_err().to_string().contains("too late"));
        assert!(y.to_vec::<f32>().unwrap_err().to_string().contains("too late"));
    }
}

#[test]
fn a_failed_flush_spoils_the_work_that_it_lost() {
    let (backend, controls) = device();
    let y = counting(&backend, [2]).neg().unwrap();
    controls.inject(Fault::Flush, Error::internal("no submission"));
    assert_fails(backend.flush(), ErrorKind::Plugin, "\"queued\" failed: no submission");
    assert_fails(y.to_vec::<f32>(), ErrorKind::Plugin, "no submission");
}

#[test]
fn a_copy_that_is_declined_after_the_kernel_does_not_repeat_the_call() {
    let (backend, controls) = device();
    let [p, g, v] = [[2, 2]; 3].map(|shape| counting(&backend, shape));
    // The first kernel fills a stand-in for v, the second updates, and the third copies back.
    controls.inject_after(2, Fault::Kernel, Error::unsupported("not now"));
    p.sgd_update(&g, &v.transpose().unwrap(), Sgd::new(2.0)).unwrap();
    assert_eq!([&p, &v].map(values), [[-1.0, -2.0, -3.0, -4.0], [-2.0, -6.0, -4.0, -8.0]]);
    assert_eq!(backend.counters().operations[&Op::Copy].fallbacks, 1);
}

#[test]
fn a_lost_device_is_only_freed_and_closed_and_others_go_on() {
    for fault in [Fault::Kernel, Fault::Later, Fault::Read] {
        let ((backend, controls), other) = (device(), open::<Queued>());
        let x = counting(&backend, [2]);
        controls.inject(fault, Error::device_lost("unplugged"));
        assert_fails(x.neg().and_then(|y| y.to_vec::<f32>()), ErrorKind::DeviceLost, "unplugged");

        let calls = controls.calls.load(Relaxed);
        let later = [
            x.neg().map(drop),
            x.sqrt().map(drop),
            x.to_vec::<f32>().map(drop),
            x.write(&[0.0_f32; 2]),
            backend.tensor(&1).map(drop),
            backend.sync(),
            backend.flush(),
        ];
        for outcome in later {
            assert_fails(outcome, ErrorKind::DeviceLost, "\"queued\" lost its device: unplugged");
        }
        backend.trim();
        assert_eq!(backend.counters().uploads, 1);
        drop((x, backend));
        assert_eq!((controls.calls.load(Relaxed), controls.held.load(Relaxed)), (calls, 0));
        assert!(controls.closed.load(Relaxed));
        assert_eq!(values(&counting(&other, [1]).neg().unwrap()), [-1.0]);
    }
}

#[test]
fn a_panic_is_an_error_and_its_partial_write_is_counted() {
    let backend = open::<Plain>();
    let (x, y) = (counting(&backend, [2]), counting(&backend, [2]));
    let before = y.write_count();
    let outcome = backend.call(Op::Sin).input(&x).output(&y).run();
    assert_fails(outcome, ErrorKind::Plugin, "sin: backend \"plain\" failed: the plugin panicked");
    assert_eq!(values(&y), [-1.0, 2.0]);
    assert!(y.write_count() > before);
    assert_eq!(values(&x.neg().unwrap()), [-1.0, -2.0]);
}

#[test]
fn a_safe_kernel_cannot_borrow_an_output_twice() {
    let x = counting(&open::<Plain>(), [2]);
    assert_fails(x.cos_(), ErrorKind::Plugin, "input 0 is output 0");
    assert_fails(x.cos(), ErrorKind::Plugin, "output 0 was taken twice");
}

#[test]
fn a_plugins_text_cannot_control_the_terminal() {
    let (backend, controls) = device();
    controls.inject(Fault::Kernel, Error::invalid("\u{1b}[2Jbad"));
    assert_fails(counting(&backend, [1]).neg(), ErrorKind::Invalid, "neg: \\u{1b}[2Jbad");
}
