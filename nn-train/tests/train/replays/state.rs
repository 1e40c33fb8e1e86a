//! State on the host: a replay follows it, or else there is an error.

use super::Runner;
use crate::{assert_close, assert_fails, cpu, fast_backends, grad, parameter, values};
use nn_host::graph::{Pass, Recorder, varying};
use nn_host::params::CrossEntropy;
use nn_host::{DType, ErrorKind, Op, Result, Tensor};
use nn_train::layers::KvCache;
use nn_train::{Counter, Module, Optimizer, Replay, Rng, State, Var, ad_enabled, no_grad};

fn steps(optimizer: &Optimizer) -> u64 {
    match &optimizer.state()[0].1 {
        State::Counter(steps) => steps.get(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_generator_draws_what_it_would_eagerly() -> Result<()> {
    for backend in fast_backends() {
        let weights = backend.tensor(&[1.0_f32, 2.0, 0.0, 3.0, 1.0])?;
        let draw = |rng: &Rng, weights: &Tensor| -> Result<[Tensor; 5]> {
            Ok([
                rng.uniform(&backend, 5)?,
                rng.bernoulli(&backend, 9, 0.5, DType::F32)?,
                rng.randint(&backend, 3, -50, 50)?,
                rng.multinomial(weights, 6, true)?,
                rng.multinomial(weights, 3, false)?,
            ])
        };
        let (eager, rng) = (Rng::new(u64::MAX), Rng::new(u64::MAX));
        let (mut graph, _) = Recorder::new().record([&weights], |[weights]| draw(&rng, weights))?;
        draw(&eager, &weights)?;
        for _ in 0..3 {
            for (got, want) in graph.run([&weights])?.iter().zip(draw(&eager, &weights)?) {
                assert_eq!(values(got), values(&want), "{backend:?}");
            }
            assert_eq!(rng.below(1000), eager.below(1000));
        }
        drop(rng);
        assert_fails(graph.run([&weights]), &["an Rng", "dropped"]);
    }
    Ok(())
}

#[test]
fn an_optimizer_is_checked_before_a_graph_changes_anything() -> Result<()> {
    let backend = cpu();
    let (w, x) = (parameter(&backend, &[1.0, 2.0]), backend.tensor(&[1.0_f64, 1.0])?);
    let mut optimizer = Optimizer::adam(&w, 0.1)?;
    let (mut graph, []) =
        Recorder::new().record([&x], |[x]| optimizer.minimize(&w.mul(x)?.sum(..)?).map(|()| []))?;
    graph.run([&x])?;
    assert_close("w", &values(w.value()), &[0.8, 1.8], 1e-6);

    optimizer.set_lr(f64::NAN);
    assert_fails(graph.run([&x]), &["the learning rate", "NaN"]);
    optimizer.set_lr(0.1);
    w.sum(..)?.backward()?;
    assert_fails(graph.run([&x]), &["a gradient from before"]);
    optimizer.zero_grad();
    let optimizer = optimizer.eps(0.5);
    assert_fails(graph.run([&x]), &["setting of the optimizer"]);
    assert_eq!(steps(&optimizer), 2);
    drop(optimizer);
    assert_eq!(graph.run([&x]).unwrap_err().kind(), ErrorKind::Stale);
    assert_close("w", &values(w.value()), &[0.8, 1.8], 1e-6);
    Ok(())
}

#[test]
fn a_bad_label_counts_as_no_step() -> Result<()> {
    let backend = cpu();
    let w = parameter(&backend, &[1.0, 2.0]);
    let mut optimizer = Optimizer::adam(&w, 0.1)?;
    let mut runner = Runner::new(true);
    for (label, count) in [(2, 0), (0, 1), (2, 1), (0, 2)] {
        let before = values(w.value());
        let outcome = runner.run([&backend.tensor(&[label])?], |[labels]| {
            let loss = w.view([1, 2])?.cross_entropy(labels, None, CrossEntropy::new())?;
            optimizer.minimize(&loss).map(|()| loss.into_value())
        });
        assert_eq!((outcome.is_ok(), steps(&optimizer)), (label == 0, count));
        assert_eq!(values(w.value()) == before, label == 2);
    }
    Ok(())
}

#[test]
fn gradients_from_before_and_from_micro_batches_count() -> Result<()> {
    let backend = cpu();
    let x = backend.tensor(&[1.0_f64, 10.0])?;
    let w = parameter(&backend, &[0.0, 0.0]);
    let mut optimizer = Optimizer::sgd(&w, 1.0, 0.0)?;
    let mut runner = Runner::new(true);
    for done in 0..6 {
        if done == 2 {
            w.sum(..)?.mul(100)?.backward()?;
        }
        runner.run([&x], |[x]| {
            w.mul(x)?.sum(..)?.backward()?;
            optimizer.minimize(&w.mul(x)?.sum(..)?).map(|()| x.clone())
        })?;
    }
    assert_eq!((values(w.value()), runner.calls), (vec![-112.0, -220.0], 3));

    // A step that leaves its gradient behind loses none of it.
    let mut accumulate =
        || runner.run([&x], |[x]| w.mul(x)?.sum(..)?.backward().map(|()| x.clone()));
    (0..10).try_for_each(|_| accumulate().map(drop))?;
    assert_eq!(grad(&w), [10.0, 100.0]);
    Ok(())
}

#[test]
fn what_a_replay_would_miss_is_an_error_after_a_run_that_counts() -> Result<()> {
    let backend = cpu();
    let x = backend.tensor(&[1.0_f64])?;
    let (rng, counter) = (Rng::new(0), Counter::new(0));
    let mut optimizer = Optimizer::sgd(&parameter(&backend, &[0.0]), 1.0, 0.0)?;
    let mut cache = KvCache::new();
    type Fault<'a> = &'a mut dyn FnMut(&Tensor);
    let faults: [(&str, Fault); 9] = [
        ("drew on the host", &mut |_| _ = rng.below(5)),
        ("drew on the host", &mut |_| _ = rng.fork()),
        ("drew on the host", &mut |_| rng.shuffle(&mut [1, 2])),
        ("a Counter", &mut |_| _ = counter.get()),
        ("a Counter", &mut |_| _ = counter.advance(1)),
        ("a setting", &mut |_| optimizer.set_lr(0.5)),
        ("truncated", &mut |_| cache.truncate(0)),
        ("length", &mut |_| _ = KvCache::new().len()),
        ("address", &mut |y| _ = y.host_address()),
    ];
    for (message, fault) in faults {
        let total = x.zeros_like()?;
        let mut runner = Runner::new(true);
        let mut step = || {
            runner.run([&x], |[x]| {
                let y = x.mul(2)?;
                total.add_(&y)?;
                fault(&y);
                total.add_(x).and_then(|()| y.add(&total))
            })
        };
        assert_eq!(values(&step()?), [5.0], "{message}");
        assert_fails(step(), &[message]);
        assert_eq!(values(&total), [3.0], "{message}");
    }
    Ok(())
}

#[test]
fn a_generator_that_the_step_makes_starts_anew_each_time() -> Result<()> {
    let backend = cpu();
    let x = backend.zeros(4, DType::F32)?;
    let mut runner = Runner::new(true);
    let mut kept = None;
    let mut step = || runner.run([&x], |[_]| kept.insert(Rng::new(7)).uniform(&backend, 4));
    for _ in 0..10 {
        assert_eq!(values(&step()?), values(&Rng::new(7).uniform(&backend, 4)?));
    }
    Ok(())
}

#[test]
fn a_counter_can_feed_a_varying_number() -> Result<()> {
    let x = cpu().zeros((), DType::I64)?;
    let counter = Counter::new(5);
    let mut runner = Runner::new(true);
    for want in 5..9 {
        let own = counter.clone();
        let next = move || Ok([own.advance(1).into()]);
        let full = |[value]: [_; 1]| x.backend().full((), value, DType::I64);
        assert_eq!(runner.run([&x], |[_]| varying(["value"], next, full))?.item::<i64>()?, want);
    }
    assert_eq!((counter.get(), runner.calls), (9, 1));
    Ok(())
}

#[test]
fn a_step_that_fails_has_made_its_earlier_calls() -> Result<()> {
    let x = cpu().tensor(&[1.0_f64])?;
    let total = x.zeros_like()?;
    let mut runner = Runner::new(true);
    let read =
        runner.run([&x], |[x]| total.add_(&x.mul(2)?).and(x.item::<f64>()).map(|_| x.clone()));
    assert_fails(read, &["cannot be read while recording"]);
    assert_eq!(values(&total), [2.0]);

    // The first run computes nothing until its code has ended.
    let elsewhere = runner.run([&x], |[x]| {
        let y = x.mul(2)?;
        std::thread::scope(|scope| scope.spawn(|| y.neg()).join().unwrap())
    });
    assert_fails(elsewhere, &["the thread that records"]);
    assert_fails(runner.run([], |[]| Ok(x.clone())), &["needs an input"]);
    Ok(())
}

#[test]
fn each_closure_mode_and_shape_has_its_own_graph() -> Result<()> {
    let backend = cpu();
    let x = backend.tensor(&[2.0_f64])?;
    let mut runner = Runner::new(true);
    for _ in 0..3 {
        assert_eq!(values(&runner.run([&x], |[x]| x.add(1))?), [3.0]);
        assert_eq!(values(&runner.run([&x], |[x]| x.sub(1))?), [1.0]);
        let mut by_mode = || runner.run([&x], |[x]| x.mul(u8::from(ad_enabled())));
        assert_eq!((values(&by_mode()?), values(&no_grad(by_mode)?)), (vec![2.0], vec![0.0]));
    }
    assert_eq!(runner.calls, 4);

    let mut runner = Runner::new(true);
    for len in (1..=17).chain([17, 2, 1]) {
        let x = backend.ones(len, DType::F32)?;
        assert_eq!(values(&runner.run([&x], |[x]| x.sum(..))?), [f64::from(len)]);
    }
    assert_eq!(runner.calls, 18, "only the oldest graph is recorded again");
    Ok(())
}

#[test]
fn a_replay_takes_a_recorder_nests_and_shows_its_graph() -> Result<()> {
    let backend = cpu();
    let (x, scale) = (backend.tensor(&[2.0_f32])?, backend.tensor(&[3.0_f32])?);
    let mut replay =
        Replay::with_recorder(Recorder::new().constants([&scale]).passes([Pass::Fold]));
    let mut inner = Replay::new();
    replay.set_timing(true);
    let products = || backend.counters().operations.get(&Op::Mul).map_or(0, |it| it.kernels);
    for (factor, want) in [(3, -6.0), (5, -10.0)] {
        scale.fill_(factor)?;
        let before = products();
        for _ in 0..2 {
            let [y] = replay.run([&x], |x| inner.run(x, |[x]| Ok([x.mul(&scale.neg()?)?])))?;
            assert_eq!(values(&y), [want]);
        }
        assert_eq!(products() - before, 2, "each run computes once");
        let calls = Vec::from_iter(replay.graph().unwrap().optimized().calls());
        assert!(matches!(calls[..], [("mul", Some(_))]), "{calls:?}");
    }
    replay.clear();
    assert!(replay.graph().is_none() && inner.graph().is_none());
    Ok(())
}

#[test]
fn state_can_move_between_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(Counter, Rng, Optimizer, KvCache, nn_train::models::GptCache, Var)>();
    sent::<Replay>();
}

#[test]
fn a_bad_label_leaves_the_gradients_so_far() -> Result<()> {
    let backend = cpu();
    let w = parameter(&backend, &[0.0, 0.0]);
    let mut runner = Runner::new(true);
    for label in [2, 0, 2, 0] {
        let outcome = runner.run([&backend.tensor(&[label])?], |[labels]| {
            let loss = w.view([1, 2])?.cross_entropy(labels, None, CrossEntropy::new())?;
            loss.backward().map(|()| loss.into_value())
        });
        assert_eq!(outcome.is_ok(), label == 0);
    }
    assert_close("the gradient", &grad(&w), &[-1.0, 1.0], 1e-12);
    Ok(())
}

#[test]
fn a_failed_step_does_not_bring_back_a_gradient_that_it_has_used() -> Result<()> {
    let backend = cpu();
    let w = parameter(&backend, &[1.0]);
    let mut optimizer = Optimizer::sgd(&w, 0.25, 0.0)?;
    w.sum(..)?.backward()?;
    let table = backend.tensor(&[0.0_f32])?;
    let outcome = Runner::new(true).run([&backend.tensor(&[7])?], |[index]| {
        optimizer.step()?;
        table.index_select(index, 0)
    });
    assert!(outcome.is_err());
    optimizer.step()?;
    assert_eq!(values(w.value()), [0.75]);
    Ok(())
}

#[test]
fn a_step_may_own_its_state_or_keep_a_result_for_later() -> Result<()> {
    let backend = cpu();
    let (x, w) = (backend.tensor(&[2.0_f64])?, parameter(&backend, &[3.0]));
    let mut runner = Runner::new(true);
    let mut state = x.zeros_like()?;
    for _ in 0..3 {
        state = runner.run([&x], move |[x]| state.add_(x).map(|()| state))?;
    }
    assert_eq!((values(&state), runner.calls), (vec![6.0], 1));

    let mut kept = None;
    runner.run([&x], |[x]| Ok(kept.insert(w.mul(x)?.mul(&w)?).value().clone()))?;
    kept.unwrap().backward()?;
    assert_eq!(grad(&w), [12.0]);
    Ok(())
}
