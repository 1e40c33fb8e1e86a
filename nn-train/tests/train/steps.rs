//! Whole training steps on the fast backends: their numbers, and what they cost.

use crate::layers::tiny_gpt;
use crate::{assert_close, fast_backends, noise, reference, values};
use nn_host::params::{Attention, CrossEntropy};
use nn_host::{Backend, Op, Result, Tensor};
use nn_train::models::{Cnn, Mlp};
use nn_train::{Init, Module, Optimizer, Var};

type Step = Box<dyn FnMut() -> Result<Tensor>>;

fn stepper<M: Module + 'static>(
    model: M,
    loss: impl Fn(&M) -> Result<Var> + 'static,
) -> Result<Step> {
    let mut optimizer = Optimizer::adamw(&model, 3e-3, 0.01)?;
    Ok(Box::new(move || {
        let loss = loss(&model)?;
        optimizer.minimize(&loss).map(|()| loss.into_value())
    }))
}

fn step(model: &str, backend: &Backend) -> Result<Step> {
    let (init, labels) = (Init::new(backend, 0), backend.tensor(&[0, 1, 2, 3, 4, 0])?);
    let loss = move |logits: Var| logits.cross_entropy(&labels, None, CrossEntropy::new());
    let x = Var::from(noise(backend, [6, 1, 8, 8], 1));
    match model {
        "mlp" => {
            stepper(Mlp::new(&init, 64, 32, 5)?, move |mlp| loss(mlp.forward(&x.view([6, 64])?)?))
        }
        "cnn" => stepper(Cnn::new(&init, [1, 8, 8], [8, 16], 5)?, move |cnn| {
            loss(cnn.forward(&x, true)?)
        }),
        _ => {
            let tokens = backend.tensor(&[[1, 5, 10, 0, 3], [3, 7, 2, 9, 9]])?;
            let targets = backend.tensor(&[[5, 10, 0, 3, 1], [7, 2, 9, 9, 4]])?;
            stepper(tiny_gpt(&init), move |gpt| gpt.loss(&tokens, &targets))
        }
    }
}

#[test]
fn every_backend_follows_the_references_losses_downhill() -> Result<()> {
    for model in ["mlp", "cnn", "gpt"] {
        let losses = |backend: &Backend| -> Result<Vec<f64>> {
            let mut step = step(model, backend)?;
            (0..20).map(|_| Ok(values(&step()?)[0])).collect()
        };
        let want = losses(&reference())?;
        assert!(want[19] < 0.7 * want[0], "{model}: {want:?}");
        for backend in fast_backends() {
            assert_close(
                &format!("{model} on {}", backend.name()),
                &losses(&backend)?,
                &want,
                1e-3,
            );
        }
    }
    Ok(())
}

#[test]
fn a_warm_step_allocates_transfers_and_copies_nothing() -> Result<()> {
    for backend in fast_backends() {
        for model in ["mlp", "cnn", "gpt"] {
            let mut step = step(model, &backend)?;
            (0..2).try_for_each(|_| step().map(drop))?;
            let before = backend.counters();
            step()?;
            let after = backend.counters();
            let moved = |it: &nn_host::Counters| {
                (it.allocations, it.readbacks, it.uploads, it.operations.get(&Op::Copy).copied())
            };
            assert_eq!(moved(&after), moved(&before), "{model} on {backend:?}");
            if model == "mlp" {
                assert_eq!(after.kernels - before.kernels, 10, "{backend:?}");
                assert!(after.dispatches - before.dispatches <= 16, "{backend:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn attentions_memory_grows_with_the_positions_and_not_their_square() -> Result<()> {
    for backend in fast_backends() {
        let peak = |positions: usize| -> Result<f64> {
            backend.trim();
            backend.reset_peak_memory();
            let [q, k, v] = [1, 2, 3]
                .map(|seed| Var::parameter(noise(&backend, [1, 1, positions, 16], seed)).unwrap());
            q.attention(&k, &v, None, Attention::new().causal(true))?.sum(..)?.backward()?;
            backend.sync().map(|()| backend.memory().peak as f64)
        };
        let (short, long) = (peak(2048)?, peak(4096)?);
        println!("{}: {short} and {long} bytes", backend.name());
        assert!(long < 2.5 * short, "{backend:?}: {short} bytes, and then {long}");
    }
    Ok(())
}
