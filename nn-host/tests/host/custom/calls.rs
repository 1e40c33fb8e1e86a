//! Calls of own operations that are declared well.

use crate::mocks::{self, Fault, Vendor, assert_fails, counting, open, strict, values};
use nn_backend_reference::Reference;
use nn_host::params::{Axis, Value};
use nn_host::{Backend, Call, DType, ErrorKind, Op, Out, ParamKind, Support, Tensor};
use nn_plugin_api::sdk::Error;

fn shift(x: &Tensor) -> Call<'_> {
    x.backend().call_custom("vendor.shift").input(x).param("by", 1)
}

#[test]
fn a_backend_lists_its_own_operations() {
    let backend = open::<Vendor>();
    let signatures: Vec<_> = backend.custom_ops().iter().map(ToString::to_string).collect();
    assert_eq!(
        signatures[..3],
        [
            "vendor.shift(x, bias?; by: int, scale: real = 1.0) -> y",
            "vendor.split(x; at: size = 1) -> head, tail, count?",
            "vendor.sevens(; shape: list = [2, 1], wide: bool = false) -> y",
        ]
    );
    let op = backend.custom_op("vendor.shift").unwrap();
    assert_eq!(op.description(), "scale * roll(x, by) + bias");
    assert_eq!(op.def().dtypes, DType::F32.into());
    let params: Vec<_> = op.params().iter().map(|it| (it.kind, it.default.clone())).collect();
    assert_eq!(params, [(ParamKind::Int, None), (ParamKind::Real, Some(Value::from(1.0)))]);
    assert!(std::ptr::eq(backend.custom_ops(), open::<Vendor>().custom_ops()), "it is read once");
}

#[test]
fn loops_over_the_operations_never_meet_custom() {
    assert!(!Op::ALL.contains(&Op::Custom) && Op::kernels().all(|op| op != Op::Custom));
    assert_eq!((Op::from_name("custom"), Op::from_code(110)), (None, Some(Op::Custom)));
    // An own operation's name has a dot.
    assert!(Op::ALL.iter().all(|op| !op.name().contains('.')));

    let backend = open::<Vendor>();
    assert_eq!(backend.supports(Op::Custom, DType::F32), Support::Unsupported);
    let x = counting(&backend, [2]);
    assert_fails(backend.call(Op::Custom).input(&x).run(), ErrorKind::Invalid, "call_custom");
}

#[test]
fn parameters_optional_inputs_and_several_outputs_arrive() {
    let backend = strict::<Vendor>();
    let x = counting(&backend, [4]);
    assert_eq!(values(&shift(&x).tensor().unwrap()), [4.0, 1.0, 2.0, 3.0]);
    let y = shift(&x).input(&x).param("by", -1).param("scale", 10).tensor().unwrap();
    assert_eq!(values(&y), [21.0, 32.0, 43.0, 14.0]);

    let split = |at: i64| backend.call_custom("vendor.split").input(&x).param("at", at);
    let [head, tail, count] = split(1).run().unwrap().try_into().unwrap();
    assert_eq!(values(&head.unwrap()), [1.0]);
    assert_eq!(values(&tail.unwrap()), [2.0, 3.0, 4.0]);
    assert_eq!(count.unwrap().item::<i64>().unwrap(), 3);
    let [head, tail, count] =
        split(3).outputs([Out::Skip, Out::New, Out::Skip]).run().unwrap().try_into().unwrap();
    assert!(head.is_none() && count.is_none() && values(&tail.unwrap()) == [4.0]);
    // An empty output leaves the others as the kernel computes them.
    let all: [_; 3] = split(0).run().unwrap().try_into().unwrap();
    let [head, tail, count] = all.map(Option::unwrap);
    assert_eq!((head.shape(), values(&tail)), (&[0][..], values(&x)));
    assert_eq!(count.item::<i64>().unwrap(), 4);

    let sevens = backend.call_custom("vendor.sevens").param("shape", [1, 3]).tensor().unwrap();
    assert_eq!((sevens.shape(), sevens.to_vec::<u8>().unwrap()), (&[1, 3][..], vec![7; 3]));
}

#[test]
fn the_host_adapts_strides_factors_and_overlap() {
    let backend = strict::<Vendor>();
    let x = counting(&backend, [2, 2]);
    assert_eq!(values(&shift(&x.transpose().unwrap()).tensor().unwrap()), [4.0, 1.0, 3.0, 2.0]);

    let y = counting(&backend, [2, 2]);
    shift(&x).output(Out::Accumulate(&y.transpose().unwrap(), 10.0)).run().unwrap();
    assert_eq!(values(&y), [14.0, 22.0, 31.0, 43.0]);

    shift(&x).output(&x).run().unwrap();
    assert_eq!(values(&x), [4.0, 1.0, 2.0, 3.0]);
}

#[test]
fn flags_spare_the_copies_and_a_built_in_name_after_the_dot_is_another_operation() {
    let backend = open::<Vendor>();
    let x = counting(&backend, [6]).as_strided(&[3], &[2], 0).unwrap();
    let call = backend.call_custom("vendor.relu").input(&x);
    call.output(Out::Accumulate(&x, 3.0)).run().unwrap();
    assert_eq!(values(&x), [231.0, 3.0, 5.0]);
    assert_eq!(values(&x.neg().unwrap().relu().unwrap()), [0.0; 3]);
}

#[test]
fn each_is_counted_by_name() {
    let backend = open::<Vendor>();
    let x = counting(&backend, [4]);
    shift(&x).run().unwrap();
    shift(&x).run().unwrap();
    backend.call_custom("vendor.split").input(&x).run().unwrap();
    assert_eq!(shift(&x).support().unwrap(), Support::Native);
    let counters = backend.counters();
    assert_eq!((counters.kernels, counters.operations[&Op::Custom].kernels), (3, 3));
    assert_eq!(counters.custom, [("vendor.shift".into(), 2), ("vendor.split".into(), 1)].into());
}

#[test]
fn a_wrong_call_is_an_error_in_the_operations_own_words() {
    use ErrorKind::{DType as Type, Invalid, Shape};
    let backend = open::<Vendor>();
    let (x, short) = (counting(&backend, [4]), counting(&backend, [3]));
    let integers = backend.tensor(&[1_i32]).unwrap();
    let elsewhere = counting(&open::<Vendor>(), [4]);
    let bare = || backend.call_custom("vendor.shift");
    let before = backend.counters();
    for (call, kind, text) in [
        (bare().input(&x), Invalid, "the parameter by is missing"),
        (bare().param("by", 1), Invalid, "x is missing"),
        (shift(&x).input(&x).input(&x), Invalid, "it takes 2 inputs, not 3"),
        (shift(&x).input(2.5), Invalid, "bias must be a tensor, not 2.5"),
        (shift(&x).param("by", 0.5), Invalid, "by must be an integer, not 0.5"),
        (shift(&x).param("bye", 1), Invalid, "it has no parameter \"bye\", only by, scale"),
        (shift(&x).params(Axis::new(0)), Invalid, "it takes vendor.shift parameters, not Axis"),
        (shift(&integers), Type, "it takes f32, not i32"),
        (shift(&x).output(&short), Shape, "the output y must be [4], not [3]"),
        (shift(&x).outputs([Out::New; 2]), Invalid, "it has 1 outputs, not 2"),
        (shift(&x).input(&elsewhere), Invalid, "its tensors belong to two backends"),
        (shift(&x).output(Out::Skip).input(&short), Invalid, "the inputs must be alike"),
        (
            shift(&x).input(&short),
            Invalid,
            "the inputs must be alike (x is f32 [4], bias is f32 [3], by is 1, scale is 1.0)",
        ),
    ] {
        let asked = call.support().unwrap_err();
        let error = call.tensor().unwrap_err();
        assert_eq!(asked.to_string(), error.to_string());
        assert!(error.to_string().starts_with(&format!("vendor.shift: {text}")), "{error:?}");
        assert_eq!((error.kind(), error.op()), (kind, Some(Op::Custom)), "{error:?}");
    }
    assert_eq!(backend.counters(), before);

    let wide = backend.call_custom("vendor.sevens").param("wide", true);
    assert_fails(wide.run(), Type, "vendor.sevens: it takes u8, not i64");
    let plain = backend.call_custom("vendor.relu").input(&x).param("by", 1);
    assert_fails(plain.run(), Invalid, "vendor.relu: it has no parameters, so none called \"by\"");
}

#[test]
fn nothing_falls_back() {
    let lacks = |backend: &Backend, name: &str, text: &str| {
        let x = counting(backend, [2]);
        let call = backend.call_custom(name).input(&x).param("by", 1);
        assert_eq!(call.support().unwrap(), Support::Unsupported);
        assert_fails(call.run(), ErrorKind::Unsupported, text);
    };
    let backend = open::<Vendor>();
    lacks(&open::<Reference>(), "vendor.shift", "It has no operations of its own.");
    lacks(&backend, "vendor.shit", "Its own operations are vendor.shift, vendor.split,");
    lacks(&backend, "relu", "That name is one of nn's");

    let long = counting(&backend, [101]);
    assert_eq!(shift(&long).support().unwrap(), Support::Unsupported);
    assert_fails(
        shift(&long).output(&long).run(),
        ErrorKind::Unsupported,
        "more than 100 elements",
    );
    assert_eq!(values(&long), values(&counting(&backend, [101])));
    assert_eq!(backend.counters().fallbacks, 0);
}

#[test]
fn a_device_queues_one_and_its_failure_clings_to_the_result() {
    let (backend, controls) = mocks::device();
    let x = counting(&backend, [2, 2]);
    let echo = |x: &Tensor| backend.call_custom("mock.echo").input(x).tensor();
    assert_eq!(values(&echo(&x.transpose().unwrap()).unwrap()), [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(backend.counters().fallbacks, 0);

    controls.inject(Fault::Later, Error::internal("the device tripped"));
    let spoiled = echo(&x).unwrap();
    assert_fails(backend.sync(), ErrorKind::Plugin, "the device tripped");
    assert_fails(spoiled.to_vec::<f32>(), ErrorKind::Plugin, "the device tripped");
    assert_fails(echo(&spoiled), ErrorKind::Plugin, "mock.echo: ");
    assert_eq!(values(&echo(&x).unwrap()), values(&x));
}
