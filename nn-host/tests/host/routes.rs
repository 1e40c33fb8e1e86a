//! The three ways to serve a call, strict mode, and how they are counted and foretold.

use crate::mocks::*;
use nn_host::params::{Adam, Sgd};
use nn_host::{Activation, Backend, DType, ErrorKind, Op, Out, Registry, Support, Tensor};

/// The kernels, compositions and fallbacks of an operation.
fn served(backend: &Backend, op: Op) -> [u64; 3] {
    let counts = backend.counters().operations.get(&op).copied().unwrap_or_default();
    [counts.kernels, counts.composed, counts.fallbacks]
}

#[test]
fn linear_and_its_backward_are_composed_from_matmul() {
    let backend = strict::<Plain>();
    let (x, w) = (counting(&backend, [1, 2, 2]), counting(&backend, [3, 2]));
    let b = backend.tensor(&[-6.0_f32, 0.0, 1.0]).unwrap();
    let y = x.linear(&w, Some(&b), Activation::Relu).unwrap();
    assert_eq!(values(&y), [0.0, 11.0, 18.0, 5.0, 25.0, 40.0]);

    // dx overwrites x, which dw still needs.
    let outputs = [Out::Into(&x), Out::New, Out::Accumulate(&b, 2.0)];
    let dy = counting(&backend, [1, 2, 3]);
    let [_, dw, _] = dy.linear_backward(Some(&x), Some(&w), outputs).unwrap();
    assert_eq!(values(&x), [22.0, 28.0, 49.0, 64.0]);
    assert_eq!(values(&dw.unwrap()), [13.0, 18.0, 17.0, 24.0, 21.0, 30.0]);
    assert_eq!(values(&b), [-7.0, 7.0, 11.0]);
    assert_eq!([Op::Linear, Op::LinearBackward].map(|op| served(&backend, op)), [[0, 1, 0]; 2]);
    assert_eq!(served(&backend, Op::Matmul), [3, 0, 0]);
}

#[test]
fn halves_go_through_f32_and_round_once() {
    for backend in [strict::<Plain>(), strict::<Queued>()] {
        let x = backend.tensor(&[1000.0_f32]).unwrap().cast(DType::F16).unwrap();
        // As an f16, this scalar would be 1.
        assert_eq!(values(&x.mul(1.0004).unwrap()), [1000.5]);
        assert_eq!(served(&backend, Op::Mul), [1, 1, 0]);
        let v = x.copy().unwrap();
        x.sgd_update(&v.neg().unwrap(), &v, Sgd::new(0.5)).unwrap();
        assert_eq!((values(&x), values(&v)), (vec![1500.0], vec![500.0]));
    }
}

#[test]
fn half_weights_are_widened_for_a_row_that_cannot_read_them() {
    let backend = strict::<Plain>();
    let w = counting(&backend, [2, 1]).cast(DType::Bf16).unwrap();
    assert_eq!(values(&counting(&backend, [1, 2]).matmul(&w).unwrap()), [5.0]);
    assert_eq!(served(&backend, Op::Matmul), [1, 1, 0]);
}

#[test]
fn joins_are_composed_from_copies() {
    for backend in [strict::<Plain>(), strict::<Queued>()] {
        let (a, b) = (counting(&backend, [2, 1]), counting(&backend, [2, 2]));
        let y = Tensor::cat([&a, &b], 1).unwrap();
        y.slice_assign(&a, 1, -1, 10.0).unwrap();
        assert_eq!(values(&y), [1.0, 1.0, 21.0, 2.0, 3.0, 42.0]);
        assert_eq!([Op::Cat, Op::SliceAssign].map(|op| served(&backend, op)), [[0, 1, 0]; 2]);
    }
}

#[test]
fn a_fallback_is_counted_and_moves_data_only_for_a_device() {
    for (backend, moves) in [(open::<Plain>(), 0), (open::<Queued>(), 1)] {
        let x = backend.tensor(&[4.0_f32, 9.0]).unwrap();
        let y = x.sqrt().unwrap();
        let counters = backend.counters();
        assert_eq!((counters.readbacks, counters.uploads), (moves, 1 + moves));
        assert_eq!((counters.fallbacks, served(&backend, Op::Sqrt)), (1, [0, 0, 1]));
        assert_eq!((values(&y), y.backend()), (vec![2.0, 3.0], &backend));
    }
}

#[test]
fn a_declined_call_falls_back_or_gives_the_reason() {
    let backend = open::<Plain>();
    for len in [4, 5] {
        let x = backend.from_slice(&vec![0.0_f32; len], len).unwrap();
        assert_eq!(values(&x.exp().unwrap()), vec![1.0; len]);
    }
    assert_eq!(served(&backend, Op::Exp), [1, 0, 1]);
    let refusal = counting(&strict::<Plain>(), [5]).exp();
    assert_fails(refusal, ErrorKind::Unsupported, "(more than 4 elements), and strict mode");
}

#[test]
fn with_no_other_backend_only_a_copy_can_fall_back() {
    let registry = Registry::empty().with_plugin::<Bare>();
    let backend = registry.open_with("bare", &options(false)).unwrap();
    let x = counting(&backend, [2]);
    assert_fails(x.sqrt(), ErrorKind::Unsupported, "no backend to fall back on");
    assert_eq!(values(&x.copy().unwrap()), [1.0, 2.0]);
    assert_eq!(served(&backend, Op::Copy), [0, 0, 1]);
    let support = [Op::Sqrt, Op::Copy].map(|op| backend.supports(op, DType::F32));
    assert_eq!(support, [Support::Unsupported, Support::Fallback]);
}

#[test]
fn a_refusal_in_strict_mode_changes_nothing() {
    let backend = strict::<Bare>();
    for dtype in [DType::F32, DType::F16] {
        let [p, g, v] = [[2, 2]; 3].map(|shape| counting(&backend, shape).cast(dtype).unwrap());
        let (turned, before) = (v.transpose().unwrap(), [&p, &v].map(Tensor::write_count));
        let refusals = [
            p.sqrt_(),
            p.sgd_update(&g, &turned, Sgd::new(1.0)),
            backend.call(Op::Neg).input(&g).output(&turned).run().map(drop),
        ];
        for refusal in refusals {
            assert_fails(refusal, ErrorKind::Unsupported, "strict mode");
        }
        assert_eq!([&p, &v].map(values), [[1.0, 2.0, 3.0, 4.0]; 2]);
        assert_eq!([&p, &v].map(Tensor::write_count), before);
    }
    assert_eq!((served(&backend, Op::Neg), backend.counters().fallbacks), ([0; 3], 0));
}

#[test]
fn an_older_plugin_never_gets_a_newer_parameter() {
    let older = open::<Older>();
    let results = [(older, [1, 0, 1]), (open::<Plain>(), [2, 0, 0])].map(|(backend, expected)| {
        let [p, g, m, v] = [[2]; 4].map(|shape| counting(&backend, shape));
        p.adam_update(&g, &m, &v, Adam::new(0.1)).unwrap();
        p.adam_update(&g, &m, &v, Adam::new(0.1).l2(0.5)).unwrap();
        assert_eq!(served(&backend, Op::AdamUpdate), expected);
        values(&p)
    });
    assert_eq!(results[0], results[1]);
}

/// A host of ABI 1.0 would compare it with its own types, which may be shorter.
#[test]
fn an_older_plugin_exports_no_layout() {
    nn_plugin_api::export_plugin!(Older);
    unsafe extern "C" {
        safe fn nn_plugin_layout() -> *const nn_plugin_api::abi::Void;
    }
    assert!(nn_plugin_layout().is_null());
}

#[test]
fn support_is_foretold_by_operation_and_by_call() {
    let (backend, strict) = (open::<Plain>(), strict::<Plain>());
    for (op, dtype, support) in [
        (Op::Add, DType::F32, Support::Native),
        (Op::Permute, DType::I8, Support::Native),
        (Op::Add, DType::F16, Support::Composed),
        (Op::Linear, DType::F32, Support::Composed),
        (Op::Sqrt, DType::F32, Support::Fallback),
        (Op::Sqrt, DType::I32, Support::Unsupported),
    ] {
        assert_eq!(backend.supports(op, dtype), support, "{op} in {dtype}");
    }
    assert_eq!(strict.supports(Op::Sqrt, DType::F32), Support::Unsupported);

    let (short, long) = (counting(&backend, [4]), counting(&backend, [5]));
    let before = backend.counters();
    let exp = |x| backend.call(Op::Exp).input(x);
    assert_eq!(exp(&short).support().unwrap(), Support::Native);
    assert_eq!(exp(&long).support().unwrap(), Support::Fallback);
    assert_fails(exp(&short).output(&long).support(), ErrorKind::Shape, "must be [4]");
    assert_eq!(backend.counters(), before);
}

#[test]
fn a_plugin_reports_its_own_counters_and_timings() {
    let backend = open::<Queued>();
    let x = counting(&backend, [2]);
    x.neg().unwrap();
    backend.set_timing(true).unwrap();
    x.add(&x).unwrap();
    let timings = backend.take_timings().unwrap();
    assert_eq!(timings, [nn_host::Timing::new(Op::Add, "mock", 10, 5)]);
    let counters = backend.counters();
    assert_eq!((counters.kernels, counters.dispatches, counters.readbacks), (2, 4, 0));
    assert_fails(open::<Plain>().set_timing(true), ErrorKind::Unsupported, "no timestamps");
}
