//! The optimizers, against their textbook formulas.

use crate::{assert_close, assert_fails, cpu, parameter, reference, values};
use nn_host::{DType, Result};
use nn_train::layers::Linear;
use nn_train::{Init, Module, Optimizer, Schedule, Var};

const START: [f64; 3] = [1.0, -2.0, 0.5];
const LR: f64 = 0.1;
const DECAY: f64 = 0.2;

/// Five steps on the sum of cubes. `rule` gets an element, its gradient, its state and the step.
fn check(
    make: fn(&Var) -> Result<Optimizer>,
    rule: fn(f64, f64, &mut [f64; 2], i32) -> f64,
) -> Result<()> {
    for backend in [reference(), cpu()] {
        let x = parameter(&backend, &START);
        let mut optimizer = make(&x)?;
        (0..5).try_for_each(|_| optimizer.minimize(&x.pow(3)?.sum(..)?))?;
        let by_hand = |start| {
            let mut state = [0.0; 2];
            (1..=5).fold(start, |p: f64, step| rule(p, 3.0 * p * p, &mut state, step))
        };
        assert_close(backend.name(), &values(x.value()), &START.map(by_hand), 1e-12);
        assert!(x.grad().is_none());
    }
    Ok(())
}

fn adam_step(g: f64, [m, v]: &mut [f64; 2], step: i32) -> f64 {
    (*m, *v) = (0.9 * *m + 0.1 * g, 0.999 * *v + 0.001 * g * g);
    LR * *m / (1.0 - 0.9_f64.powi(step)) / ((*v / (1.0 - 0.999_f64.powi(step))).sqrt() + 1e-8)
}

#[test]
fn sgd() -> Result<()> {
    check(
        |x| Ok(Optimizer::sgd(x, 0.01, 0.8)?.weight_decay(DECAY)),
        |p, g, [buffer, _], _| {
            *buffer = 0.8 * *buffer + g + DECAY * p;
            p - 0.01 * *buffer
        },
    )
}

#[test]
fn pytorchs_sgd_under_a_changing_rate() -> Result<()> {
    fn decaying(optimizer: Optimizer) -> Optimizer {
        optimizer.weight_decay(DECAY).schedule(Schedule::step(2, 0.5))
    }
    fn moved(p: f64, g: f64, buffer: &mut f64, step: i32, is_nesterov: bool) -> f64 {
        let g = g + DECAY * p;
        *buffer = 0.8 * *buffer + g;
        p - 0.01
            * 0.5_f64.powi((step - 1) / 2)
            * if is_nesterov { g + 0.8 * *buffer } else { *buffer }
    }
    check(
        |x| Optimizer::sgd_momentum(x, 0.01, 0.8).map(decaying),
        |p, g, [buffer, _], step| moved(p, g, buffer, step, false),
    )?;
    check(
        |x| Optimizer::sgd_nesterov(x, 0.01, 0.8).map(decaying),
        |p, g, [buffer, _], step| moved(p, g, buffer, step, true),
    )
}

#[test]
fn adam() -> Result<()> {
    check(
        |x| Ok(Optimizer::adam(x, LR)?.weight_decay(DECAY)),
        |p, g, state, step| p - adam_step(g + DECAY * p, state, step),
    )
}

#[test]
fn adamw() -> Result<()> {
    check(
        |x| Optimizer::adamw(x, LR, DECAY),
        |p, g, state, step| p * (1.0 - LR * DECAY) - adam_step(g, state, step),
    )
}

#[test]
fn clipping_scales_all_gradients_together_and_only_down() -> Result<()> {
    for (max_norm, scale) in [(1.0, 0.2), (10.0, 1.0)] {
        let backend = cpu();
        let both = [parameter(&backend, &[0.0]), parameter(&backend, &[0.0])];
        let mut optimizer = Optimizer::sgd(&both, 1.0, 0.0)?.clip_norm(max_norm);
        both[0].mul(3)?.add(both[1].mul(4)?)?.backward()?;
        assert_eq!(values(&optimizer.grad_norm()?.unwrap()), [5.0]);
        let readbacks = backend.counters().readbacks;
        optimizer.step()?;
        assert_eq!(backend.counters().readbacks, readbacks);
        assert_close(
            "clipped",
            &both.map(|x| values(x.value())[0]),
            &[-3.0 * scale, -4.0 * scale],
            1e-6,
        );
    }
    Ok(())
}

#[test]
fn sums_of_squares_hold_up_to_their_stated_limits() -> Result<()> {
    let backend = cpu();
    let x = Var::parameter(backend.tensor(&[0.0_f32, 0.0])?)?;
    let loss = x.mul(Var::from(backend.tensor(&[6e18_f32, 8e18])?))?.sum(..)?;
    Optimizer::sgd(&x, 1.0, 0.0)?.clip_norm(1.0).minimize(&loss)?;
    assert_close("clipped", &values(x.value()), &[-0.6, -0.8], 1e-6);

    let y = Var::from(backend.tensor(&[1e19_f32, -1e19])?).rms_norm(None, 1e-6)?;
    assert_close("rms_norm", &values(y.value()), &[1.0, -1.0], 1e-6);
    let x = Var::parameter(backend.tensor(&[1e12_f32, -1e12])?)?;
    x.rms_norm(None, 1e-6)?.select(0, 0)?.backward()?;
    assert_close("its gradient", &values(&x.grad().unwrap().mul(1e12)?), &[0.5, 0.5], 1e-6);
    Ok(())
}

#[test]
fn clipping_spans_backends() -> Result<()> {
    let both = [parameter(&cpu(), &[0.0]), parameter(&reference(), &[0.0])];
    let loss = both[0].mul(3)?.add(both[1].mul(4)?.to_backend(both[0].backend())?)?;
    Optimizer::sgd(&both, 1.0, 0.0)?.clip_norm(1.0).minimize(&loss)?;
    assert_close("clipped", &both.map(|x| values(x.value())[0]), &[-0.6, -0.8], 1e-6);
    Ok(())
}

#[test]
fn an_array_that_a_custom_backward_lends_is_never_written() -> Result<()> {
    for passes in [1, 2] {
        let backend = cpu();
        let mut array = [3.0, 4.0];
        let x = parameter(&backend, &[0.0, 0.0]);
        for _ in 0..passes {
            let first = array.as_mut_ptr().cast();
            // SAFETY: the array outlives the tensor, and is not touched until that is gone.
            let lent = unsafe { backend.import(first, DType::F64, &[2], &[1], false, ()) }?;
            let y = Var::custom("lender", x.value().sum(..)?, [&x], [], |_, []| Ok([Some(lent)]))?;
            y.backward()?;
        }
        Optimizer::sgd(&x, 1.0, 0.0)?.clip_norm(1.0).step()?;
        assert_close("clipped", &values(x.value()), &[-0.6, -0.8], 1e-6);
        assert_eq!(array, [3.0, 4.0]);
    }
    Ok(())
}

#[test]
fn a_weight_that_is_assigned_its_detached_self_is_frozen_even_for_an_earlier_optimizer()
-> Result<()> {
    let backend = cpu();
    let mut layer = Linear::new(&Init::new(&backend, 0), 1, 1)?;
    let mut optimizer = Optimizer::adamw(&layer, 0.1, 0.1)?;
    let state = |layer: &Linear| {
        [&layer.weight, layer.bias.as_ref().unwrap()].map(|var| values(var.value()))
    };
    let before = state(&layer);
    layer.weight = layer.weight.detach();
    optimizer.minimize(&layer.forward(&backend.tensor(&[1.0_f32])?.into())?)?;
    assert_eq!(state(&layer)[0], before[0]);
    assert_ne!(state(&layer)[1], before[1]);
    Ok(())
}

#[test]
fn shared_parameters_move_once_and_unused_or_frozen_ones_not_at_all() -> Result<()> {
    let backend = reference();
    let [used, unused, frozen] = [[1.0]; 3].map(|data| parameter(&backend, &data));
    let model = [used.clone(), used.clone(), unused, frozen.detach()];
    assert_eq!(Vec::from_iter(model.parameters().into_iter().map(|(name, _)| name)), ["0", "2"]);
    Optimizer::adamw(&model, 0.5, 0.5)?.minimize(&used.mul(&model[3])?)?;
    assert_close("after", &model.map(|x| values(x.value())[0]), &[0.25, 0.25, 1.0, 1.0], 1e-7);
    Ok(())
}

#[test]
fn bad_settings_change_nothing() -> Result<()> {
    let x = parameter(&reference(), &[1.0]);
    assert_fails(Optimizer::adam(&x, f64::NAN), &["learning rate", "NaN"]);
    assert_fails(Optimizer::sgd(&x, 0.1, 1.5), &["momentum", "1.5"]);
    assert_fails(Optimizer::adam(&x.detach(), 0.1), &["no parameters"]);
    assert_fails(Optimizer::adam(&x.exp()?, 0.1), &["Var::parameter"]);
    assert_fails(Optimizer::adam(&x, 0.1)?.clip_norm(-1.0).minimize(&x), &["largest norm"]);
    assert_eq!((values(x.value()), crate::grad(&x)), (vec![1.0], vec![1.0]));
    Ok(())
}
