//! Mixed precision: master weights, and the loss scale.

use crate::{assert_close, assert_fails, cpu, fast_backends, noise, values};
use nn_host::{Backend, DType, Result, Tensor};
use nn_train::{Checkpoint, Group, Module, Optimizer, Replay, Var};

type Make = fn(&Var, f64, f64) -> Result<Optimizer>;

const METHODS: [Make; 5] = [
    Optimizer::sgd,
    Optimizer::sgd_momentum,
    Optimizer::sgd_nesterov,
    Optimizer::adamw,
    |x, lr, decay| Ok(Optimizer::adam(x, lr)?.weight_decay(decay)),
];

fn scale(optimizer: &Optimizer) -> f64 {
    values(optimizer.loss_scale().unwrap())[0]
}

fn ones(backend: &Backend, dtype: DType) -> Result<Var> {
    Var::parameter(backend.ones(4, dtype)?)
}

#[test]
fn steps_that_overflow_are_skipped_and_the_others_are_the_plain_ones() -> Result<()> {
    for backend in fast_backends() {
        for (make, is_replayed) in
            METHODS.into_iter().flat_map(|make| [(make, false), (make, true)])
        {
            let [x, plain_x] = [ones(&backend, DType::F32)?, ones(&backend, DType::F32)?];
            let set_up =
                |x| make(x, 0.1, 0.5)?.clip_norm(1.5).group("*", Group::new().lr_scale(0.5));
            let (mut mixed, mut plain) = (set_up(&x)?.mixed_precision()?, set_up(&plain_x)?);
            let mut replay = Replay::new();
            for (seed, factor) in (0..).zip([1.0, f64::INFINITY, 1.0, f64::NAN, 3.0, 1.0]) {
                let data = noise(&backend, 4, seed).mul(factor)?;
                let before = backend.counters().readbacks;
                let mut step = |[data]: [&Tensor; 1]| {
                    mixed.minimize(&x.mul(data)?.sin()?.sum(..)?).map(|()| [])
                };
                let [] = if is_replayed { replay.run([&data], step)? } else { step([&data])? };
                assert_eq!(backend.counters().readbacks, before);
                if factor.is_finite() {
                    plain.minimize(&plain_x.mul(&data)?.sin()?.sum(..)?)?;
                }
                assert_close(backend.name(), &values(x.value()), &values(plain_x.value()), 1e-5);
            }
            assert_eq!(scale(&mixed), 16384.0);
        }
    }
    Ok(())
}

#[test]
fn small_gradients_and_small_updates_survive_16_bits() -> Result<()> {
    for backend in fast_backends() {
        for dtype in [DType::F16, DType::Bf16] {
            // The gradient, 1e-8, is 0 in f16, and an update of 2e-4 is under half a step of either.
            let run = |is_mixed: bool| {
                let x = ones(&backend, dtype)?;
                let plain = Optimizer::sgd_momentum(&x, 2e4, 0.0)?;
                let mut optimizer = if is_mixed { plain.mixed_precision()? } else { plain };
                for _ in 0..50 {
                    optimizer.minimize(&x.cast(DType::F32)?.mul(1e-8)?.sum(..)?)?;
                }
                Result::<_>::Ok(values(x.value()))
            };
            assert_eq!(run(false)?, [1.0; 4]);
            assert_close(dtype.name(), &run(true)?, &[0.99; 4], 1e-3);
        }
    }
    Ok(())
}

#[test]
fn a_master_follows_a_load_and_goes_into_a_checkpoint() -> Result<()> {
    let folder = nn_test_support::folder();
    let file = folder.path().join("run");
    let start = || {
        let x = ones(&cpu(), DType::Bf16)?;
        let optimizer = Optimizer::adam(&x, 1e-3)?.mixed_precision()?;
        let checkpoint = Checkpoint::new().with("x", &x).with("optimizer", &optimizer);
        Result::<_>::Ok((x, optimizer, checkpoint))
    };
    let train = |x: &Var, optimizer: &mut Optimizer| {
        (0..3).try_for_each(|_| optimizer.minimize(&x.mean(..)?))?;
        let state = optimizer.state();
        Result::<_>::Ok(values(
            state.iter().find(|(path, _)| path == "master").unwrap().1.tensor().unwrap(),
        ))
    };
    let (x, mut optimizer, checkpoint) = start()?;
    // The neighbour of a master's rounding is another number already.
    x.value().fill_(1.0078125)?;
    assert_close("nudged", &train(&x, &mut optimizer)?, &[1.0048125; 4], 1e-6);
    x.value().fill_(5)?;
    assert_close("overwritten", &train(&x, &mut optimizer)?, &[4.997; 4], 1e-6);
    checkpoint.save(&file)?;
    let (resumed, mut other, checkpoint) = start()?;
    checkpoint.load(&file)?;
    let master = train(&resumed, &mut other)?;
    assert_close("resumed", &master, &[4.994; 4], 1e-6);
    assert_eq!(master, train(&x, &mut optimizer)?);
    Ok(())
}

#[test]
fn the_scale_grows_again_and_cannot_be_forgotten() -> Result<()> {
    let x = ones(&cpu(), DType::F32)?;
    let mut optimizer = Optimizer::sgd(&x, 0.0, 0.0)?.mixed_precision()?;
    for done in 0..=2000 {
        assert_eq!(scale(&optimizer), if done < 2000 { 65536.0 } else { 131_072.0 });
        optimizer.backward(&x.sum(..)?)?;
        assert_eq!(values(&optimizer.grad_norm()?.unwrap()), [2.0]);
        optimizer.step()?;
    }
    x.sum(..)?.backward()?;
    assert_fails(optimizer.step(), &["does not have this optimizer's loss scale"]);
    assert_fails(optimizer.backward(&x.sum(..)?), &["another loss scale"]);
    optimizer.zero_grad();
    optimizer.backward(&x.sum(..)?)?;
    assert_fails(x.sum(..)?.backward(), &["another loss scale"]);
    assert_fails(Optimizer::sgd(&x, 0.1, 0.0)?.step(), &["loss scale"]);
    Ok(())
}
