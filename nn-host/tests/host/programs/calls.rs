//! What surrounds a program: operands, outputs, limits, and the cases that C leaves undefined.

use super::{backends, reference, tensor, values};
use nn_host::DType::{F16, F32, F64, I32, I64, U8};
use nn_host::{ErrorKind, Op, Out, Registry};
use nn_plugin_api::sdk;
use std::sync::Mutex;

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;
const MIN: f64 = i32::MIN as f64;
const MAX: f64 = i32::MAX as f64;

#[test]
fn special_values_follow_the_rules_for_all_operations() {
    let table = [
        ("x0 / x1", I32, [7.0, MIN, -7.0], [0.0, -1.0, 2.0], [0.0, MIN, -3.0]),
        ("x0 % x1", I32, [7.0, MIN, -7.0], [0.0, -1.0, 2.0], [0.0, 0.0, -1.0]),
        ("fmod(x0, x1)", I32, [16_777_217.0, -7.0, 7.0], [2.0, 4.0, 0.0], [1.0, -3.0, 0.0]),
        ("x0 << x1", I32, [1.0, 1.0, -1.0], [33.0, -1.0, 4.0], [2.0, MIN, -16.0]),
        ("x0 >> x1", I32, [-8.0, MIN, 8.0], [33.0, 31.0, 32.0], [-4.0, -1.0, 8.0]),
        ("abs(x0) + x1", I32, [MIN, MAX, -1.0], [0.0, 1.0, 0.0], [MIN, MIN, 1.0]),
        ("pow(x0, x1)", I32, [3.0, -7.0, 2.0], [5.0, 3.0, -1.0], [243.0, -343.0, 0.0]),
        ("(x0 + x1) / 2", U8, [200.0, 255.0, 1.0], [100.0, 255.0, 2.0], [150.0, 255.0, 1.0]),
        ("x0 * 1.5", U8, [200.0, 3.0, 0.0], [0.0; 3], [255.0, 4.0, 0.0]),
        ("(int)x0 / 65536", F32, [NAN, 1e30, -INFINITY], [0.0; 3], [0.0, 32767.0, -32768.0]),
        ("round(x0)", F32, [2.5, -0.5, 0.499_999_97], [0.0; 3], [3.0, -1.0, 0.0]),
        ("round(x0)", F32, [8_388_609.0, -INFINITY, NAN], [0.0; 3], [8_388_609.0, -INFINITY, NAN]),
        ("fmin(x0, x1)", F32, [NAN, 1.0, NAN], [2.0, NAN, NAN], [2.0, 1.0, NAN]),
        ("max(x0, x1)", F32, [NAN, 1.0, 1.0], [2.0, NAN, 2.0], [NAN, NAN, 2.0]),
        ("(x0 != x1) + 2 * !x0", F32, [NAN, 0.0, 1.0], [NAN, 1.0, 1.0], [1.0, 3.0, 0.0]),
        ("x0 > 0 ? log(x0) : x1", F32, [1.0, -1.0, 0.0], [5.0; 3], [0.0, 5.0, 5.0]),
        ("x0 * x1 / x1", F16, [300.0, 1.0, 2.0], [512.0, 1.0, 2.0], [300.0, 1.0, 2.0]),
    ];
    for backend in backends() {
        for (text, dtype, a, b, want) in table {
            let inputs = [a, b].map(|data| tensor(&backend, &data, dtype, &[3]));
            let got = values::<f64>(
                &backend.pointwise(&format!("y0 = {text};")).inputs(&inputs).tensor().unwrap(),
            );
            let same = got
                .iter()
                .zip(want)
                .all(|(&got, want)| got == want || got.is_nan() && want.is_nan());
            assert!(same, "{text} gives {got:?} on {}", backend.name());
        }
    }
}

#[test]
fn outputs_can_be_inputs_accumulate_or_be_skipped() {
    for backend in backends() {
        let [a, b] = [[1.0, 2.0], [10.0, 20.0]].map(|data| tensor(&backend, &data, F32, &[2]));
        backend.pointwise("y0 = x1; y1 = x0;").inputs([&a, &b]).outputs([&a, &b]).run().unwrap();
        assert_eq!([values::<f32>(&a), values(&b)], [[10.0, 20.0], [1.0, 2.0]]);

        let call = backend.pointwise("y0 = 0; y1 = x0; y2 = -x0;").input(&b);
        let [_, new] = call.outputs([Out::Skip, Out::Accumulate(&a, 0.5)]).tensors().unwrap();
        assert_eq!([values::<f32>(&a), values(&new)], [[6.0, 12.0], [-1.0, -2.0]]);

        let square = tensor(&backend, &[1.0, 2.0, 3.0, 4.0], F32, &[2, 2]);
        let turned = square.transpose().unwrap();
        backend.pointwise("y0 = x0 + 10 * index;").input(&turned).output(&square).run().unwrap();
        assert_eq!(values::<f32>(&square), [1.0, 13.0, 22.0, 34.0]);

        backend
            .pointwise("y0 = index.s[0] * w0 + index.s[-1];")
            .weight(5)
            .output(&turned)
            .run()
            .unwrap();
        assert_eq!(values::<f32>(&square), [0.0, 5.0, 1.0, 6.0]);
    }
}

#[test]
fn a_reduction_takes_axes_alphas_and_betas() {
    let (init, combine) = ("reduce_y0 = reduce_y1 = 0;", "reduce_y0 += y0; reduce_y1 += y1;");
    for backend in backends() {
        let x = tensor(&backend, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], F32, &[2, 3]);
        let sums = || backend.pointwise_reduce("y0 = x0; y1 = reduce_item;", init, combine);
        let total = tensor(&backend, &[100.0, 200.0, 300.0], F32, &[1, 3]);
        let call = sums().input(&x).axes(-2).alpha(2.0).output(Out::Accumulate(&total, 0.5));
        let [_, items] = call.output_as(I32).tensors().unwrap();
        assert_eq!(
            (values::<f32>(&total), items.to_vec::<i32>().unwrap()),
            (vec![60.0, 114.0, 168.0], vec![1; 3])
        );

        let [all, items] = sums().input(&x).tensors().unwrap();
        assert_eq!(
            (all.shape(), values::<f32>(&all), values::<f32>(&items)),
            (&[1, 1][..], vec![21.0], vec![15.0])
        );
        let [none, _] = sums().input(&x.slice(1, 0..0).unwrap()).axes(1).tensors().unwrap();
        assert_eq!(values::<f32>(&none), [0.0, 0.0]);
    }
}

#[test]
fn the_most_operands_work() {
    let code: String =
        (0..32).map(|n| format!("y{n} = x{n} * w{n} + x{0} * w{0};", n + 32)).collect();
    for backend in backends() {
        let inputs: Vec<_> = (0..64).map(|n| tensor(&backend, &[n.into()], F32, &[1])).collect();
        let outputs =
            backend.pointwise(&code).inputs(&inputs).weights(0..64).tensors::<32>().unwrap();
        for (n, output) in (0..).zip(&outputs) {
            assert_eq!(values::<i32>(output), [n * n + (n + 32) * (n + 32)]);
        }
    }
}

#[test]
fn wide_operands_keep_their_precision() {
    let backend = reference();
    let one = tensor(&backend, &[1.0], F64, &[]);
    assert_eq!(
        backend
            .pointwise("y0 = x0 * (0.1 / 3);")
            .input(&one)
            .tensor()
            .unwrap()
            .item::<f64>()
            .unwrap(),
        0.1 / 3.0
    );
    let call = backend.pointwise("y0 = w0 - (long)x0;").input(&one).output_as(I64);
    assert_eq!(call.weight(i64::MAX).tensor().unwrap().item::<i64>().unwrap(), i64::MAX - 1);
}

#[test]
fn a_bad_call_says_why_and_changes_nothing() {
    let backend = reference();
    let (x, whole) =
        (tensor(&backend, &[1.0, 2.0], F32, &[2]), tensor(&backend, &[1.0, 2.0], I32, &[2]));
    let (longer, foreign) =
        (tensor(&backend, &[0.0; 3], F32, &[3]), tensor(&reference(), &[0.0], F32, &[]));
    let clear = || backend.pointwise("y0 = 0;").output(&x);
    let sum = || backend.pointwise_reduce("y0 = 1;", "reduce_y0 = 0;", "reduce_y0 += y0;");
    let table = [
        (
            backend.pointwise("y0 = 0;\ny1 = x0;").output(&x),
            ErrorKind::Program,
            "pointwise: line 2, column 6",
        ),
        (backend.pointwise("y0 = 0;"), ErrorKind::Invalid, "needs an input or a given output"),
        (backend.pointwise("y0 = y1 = 0;").output(&x), ErrorKind::Invalid, "outputs is 2"),
        (clear().output(Out::New), ErrorKind::Program, "`y1` must be set"),
        (clear().inputs([&x; 65]), ErrorKind::Invalid, "65 inputs, and the limit is 64"),
        (clear().weights([0; 65]), ErrorKind::Invalid, "65 weights"),
        (clear().outputs([Out::New; 32]), ErrorKind::Invalid, "33 outputs"),
        (clear().input(&longer), ErrorKind::Shape, "do not broadcast"),
        (clear().input(&foreign), ErrorKind::Invalid, "two backends"),
        (clear().axes(0), ErrorKind::Invalid, "only a reduction"),
        (clear().weight_as(0.5, I32), ErrorKind::DType, "w0 is 0.5"),
        (sum().input(&whole).alpha(0.5), ErrorKind::DType, "only floats take an alpha"),
        (sum().input(&x).alpha(1.0).alpha(1.0), ErrorKind::Invalid, "2 alphas"),
        (sum().input(&x).axes(1), ErrorKind::Shape, "axis 1"),
        (sum().output(&x), ErrorKind::Invalid, "input"),
    ];
    for (call, kind, want) in table {
        let error = call.tensor().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(want), "{error:?}");
        assert_eq!(values::<f32>(&x), [1.0, 2.0]);
    }
}

/// A backend that notes which programs it is given.
struct Spy;

static SEEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());

impl sdk::Plugin for Spy {
    const NAME: &'static str = "spy";

    fn define(plugin: &mut sdk::Definition<Self>) {
        plugin.kernel(&[Op::Pointwise], F32, sdk::Flags::NONE, |_, call| {
            SEEN.lock().unwrap().extend(call.program_id());
            Ok(())
        });
    }

    fn open(_: &sdk::Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

#[test]
fn only_a_new_text_dtype_or_rank_compiles() {
    let backend = Registry::empty().with_plugin::<Spy>().open("spy").unwrap();
    let run = |code: &str, dtype, shape: &[usize], weight: f64| {
        let x = tensor(&backend, &vec![0.0; shape.iter().product()], dtype, shape);
        backend.pointwise(code).input(&x).weight(weight).output_as(F32).run().unwrap();
        SEEN.lock().unwrap().pop().unwrap()
    };
    let first = run("y0 = x0 * w0;", F32, &[2], 1.0);
    assert_ne!(run("y0 = x0 + w0;", F32, &[2], 1.0), first);
    assert_ne!(run("y0 = x0 * w0;", I32, &[2], 1.0), first);
    assert_ne!(run("y0 = x0 * w0;", F32, &[1, 2], 1.0), first);
    assert_eq!(run("y0 = x0 * w0;", F32, &[5], 2.5), first);
}

#[test]
fn a_backend_without_programs_gets_them_by_fallback() {
    let registry =
        Registry::empty().with_plugin::<Spy>().with_plugin::<nn_backend_reference::Reference>();
    let backend = registry.open_with("spy", &nn_host::Options::new().strict(false)).unwrap();
    let x = tensor(&backend, &[3.0, 4.0], F32, &[2]);
    let call = backend.pointwise_reduce("y0 = x0 * w0;", "reduce_y0 = 1;", "reduce_y0 *= y0;");
    assert_eq!(values::<f32>(&call.input(&x).weight(2).alpha(0.5).tensor().unwrap()), [24.0]);
    assert_eq!(backend.counters().operations[&Op::PointwiseReduce].fallbacks, 1);
}
