//! The caller's tensors in a replay: other strides, offsets, overlaps, and numbers that vary.

use super::*;
use nn_host::graph::{Variable, varying};
use nn_host::{ErrorKind, Scalar};

fn backends() -> impl Iterator<Item = Backend> {
    all().into_iter().chain([cpu()])
}

#[test]
fn an_input_may_lie_anywhere() {
    for backend in backends() {
        let body = |[x]: [&Tensor; 1]| x.select(0, 1)?.mul_(2).and_then(|()| Ok([x.add(1)?]));
        let first = counting(&backend, [3, 2]).slice(0, 1..).unwrap();
        let (mut graph, _) = Recorder::new().record([&first], body).unwrap();
        let places: [fn(&Tensor) -> Result<Tensor>; 3] = [
            |x| x.view([-1, 2])?.slice(0, ..2),
            |x| x.view([-1, 2])?.slice(0, 3..5),
            |x| x.slice(0, 1..3)?.slice(1, 1..)?.transpose(),
        ];
        for place in places {
            let [own, other] = [0, 1].map(|_| counting(&backend, [4, 3]));
            let found = graph.run([&place(&own).unwrap()]).unwrap();
            assert_close(&found[0], &body([&place(&other).unwrap()]).unwrap()[0]);
            assert_close(&own, &other);
        }
    }
}

#[test]
fn a_view_of_an_input_at_an_offset_is_written_and_returned() {
    for backend in backends() {
        let body = |[x]: [&Tensor; 1]| {
            let row = x.select(0, 1)?;
            row.neg_().map(|()| [row])
        };
        let repeated = |all: &Tensor, start| all.slice(0, start..start + 2)?.expand([3, 2]);
        let first = repeated(&counting(&backend, [2]), 0).unwrap();
        let (mut graph, _) = Recorder::new().record([&first], body).unwrap();
        let all = counting(&backend, [4]);
        let row = graph.run([&repeated(&all, 1).unwrap()]).unwrap().remove(0);
        assert_eq!(values(&all), [1.0, -2.0, -3.0, 4.0]);
        row.mul_(2).unwrap();
        assert_eq!(values(&all), [1.0, -4.0, -6.0, 4.0]);
    }
}

#[test]
fn an_earlier_recording_s_input_is_a_tensor_like_any_other() {
    let backend = cpu();
    let all = counting(&backend, [4]);
    let [low, high] = [0, 2].map(|start| all.slice(0, start..start + 2).unwrap());
    let (_, [kept]) = Recorder::new().record([&high], |[x]| Ok([x.clone()])).unwrap();
    let body = |[x]: [&Tensor; 1]| Ok([x.add(&kept)?]);
    let (mut graph, _) = Recorder::new().record([&low], body).unwrap();
    let x = backend.tensor(&[10.0_f32, 20.0]).unwrap();
    assert_eq!(values(&graph.run([&x]).unwrap()[0]), [13.0, 24.0]);
    assert_fails(Recorder::new().record([&high], body), ErrorKind::Invalid, "elements of input 0");
}

#[test]
fn a_view_from_another_thread_cannot_reach_past_an_input() {
    let backend = cpu();
    let x = counting(&backend, [4]).slice(0, ..2).unwrap();
    let body = |[x]: [&Tensor; 1]| {
        let rest = || x.as_strided(&[2], &[1], 2);
        Ok([std::thread::scope(|scope| scope.spawn(rest).join().unwrap())?.neg()?])
    };
    let (mut graph, _) = Recorder::new().record([&x], body).unwrap();
    assert_eq!(values(&graph.run([&x]).unwrap()[0]), [-3.0, -4.0]);
    assert_fails(graph.run([&counting(&backend, [2])]), ErrorKind::Stale, "storage of 16 bytes");
}

#[test]
fn inputs_may_overlap_when_recorded_or_when_replayed() {
    for backend in backends() {
        let body = |[a, b]: [&Tensor; 2]| {
            let before = b.neg()?;
            a.add_(1)?;
            Ok([before.add(&b.neg()?)?])
        };
        let x = counting(&backend, [2]);
        let (mut graph, _) = Recorder::new().record([&x, &x], body).unwrap();
        let [a, b] = [0, 1].map(|_| counting(&backend, [2]));
        assert_eq!(values(&graph.run([&a, &b]).unwrap()[0]), [-2.0, -4.0]);
        assert_eq!(values(&graph.run([&b, &b]).unwrap()[0]), [-3.0, -5.0]);
        let both = counting(&backend, [3]);
        let [a, b] = [0, 1].map(|start| both.slice(0, start..start + 2).unwrap());
        assert_eq!(values(&graph.run([&a, &b]).unwrap()[0]), [-5.0, -6.0]);
    }
}

#[test]
fn state_is_written_where_it_is_and_outputs_are_new() {
    for backend in backends() {
        let (x, total) = (counting(&backend, [2]), counting(&backend, [2]));
        let body = |[x]: [&Tensor; 1]| total.add_(x).and_then(|()| Ok([total.neg()?]));
        let (mut graph, [first]) = Recorder::new().record([&x], body).unwrap();
        let writes = total.write_count();
        let [second, third] = [0, 1].map(|_| graph.run([&x]).unwrap().remove(0));
        assert_eq!(
            [&first, &second, &third].map(values),
            [[-2.0, -4.0], [-3.0, -6.0], [-4.0, -8.0]]
        );
        assert!(total.is_unique() && x.is_unique() && total.write_count() > writes);
    }
}

#[test]
fn numbers_vary() {
    for backend in backends() {
        let (x, log) = (counting(&backend, [1]), backend.zeros(3, DType::F32).unwrap());
        let (scale, mut starts) = (Variable::new(1), 0_i64..);
        let next = move || Ok([Scalar::from(starts.next().unwrap())]);
        let body = |[x]: [&Tensor; 1]| {
            let y = x.mul(&scale.tensor(&backend, DType::F32)?)?;
            varying(["start"], next, |_| log.slice_assign(&y, 0, 0, 0.0)).map(|()| [])
        };
        let (mut graph, []) = Recorder::new().record([&x], body).unwrap();
        for value in [5, 7] {
            scale.set(value);
            graph.run([&x]).unwrap();
        }
        assert_fails(
            graph.run([&x]),
            ErrorKind::Shape,
            "slice_assign: [1] does not fit into [3] from 3",
        );
        assert_eq!(values(&log), [1.0, 5.0, 7.0]);
    }
}

#[test]
fn other_threads_are_not_recorded() {
    let backend = cpu();
    let x = counting(&backend, [2]);
    let body = |[x]: [&Tensor; 1]| {
        let aside = || values(&counting(&backend, [1]).neg().unwrap());
        assert_eq!(std::thread::scope(|scope| scope.spawn(aside).join().unwrap()), [-1.0]);
        Ok([x.exp()?])
    };
    assert_eq!(calls(Recorder::new().record([&x], body).unwrap().0.recorded()), ["exp"]);
}
