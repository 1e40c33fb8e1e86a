//! Activation checkpointing, against the same model without it.

use crate::{assert_close, assert_fails, cpu, fast_backends, grad, noise, parameter, values};
use nn_host::{Backend, Result, Tensor};
use nn_train::layers::{BatchNorm, Dropout, Linear};
use nn_train::{Init, Module, Optimizer, Replay, Var, module};
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone)]
struct Block {
    up: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    down: Linear,
}
module!(Block: up, norm, dropout, down);

impl Block {
    fn new(init: &Init, width: usize) -> Result<Self> {
        Ok(Self {
            up: Linear::new(init, width, 8 * width)?,
            norm: BatchNorm::new(init, 8 * width)?,
            dropout: Dropout::new(init, 0.25)?,
            down: Linear::new(init, 8 * width, width)?,
        })
    }

    fn forward(&self, x: &Var, shared: &Var) -> Result<Var> {
        let hidden = self.norm.forward(&self.up.forward(x)?, true)?.gelu()?;
        self.down.forward(&self.dropout.forward(&hidden, true)?)?.mul(shared)?.add(x)
    }
}

/// Gives all the model's numbers after three steps, and the most memory that the last one took.
fn train(
    backend: &Backend,
    rows: usize,
    is_recomputed: bool,
    is_replayed: bool,
) -> Result<(Vec<f64>, u64)> {
    let init = Init::new(backend, 0);
    let blocks = (0..8).map(|_| Block::new(&init, 8)).collect::<Result<Vec<_>>>()?;
    let mut optimizer = Optimizer::sgd(&blocks, 0.1, 0.0)?;
    let mut step = |[x]: [&Tensor; 1]| {
        // Every part also uses a result from outside it.
        let shared = blocks[0].down.weight.mean(1)?.cos()?;
        let mut x = Var::from(x);
        for block in blocks.clone() {
            let shared = shared.clone();
            let part = move |x: &Var| block.forward(x, &shared);
            x = if is_recomputed { x.recompute(part)? } else { part(&x)? };
        }
        optimizer.minimize(&x.pow(2)?.mean(..)?).map(|()| [])
    };
    let mut replay = Replay::new();
    for seed in 0..3 {
        let x = noise(backend, [rows, 8], seed);
        backend.reset_peak_memory();
        let [] = if is_replayed { replay.run([&x], &mut step)? } else { step([&x])? };
    }
    assert_eq!(replay.graph().is_some(), is_replayed);
    let peak = backend.memory().peak;
    Ok((
        blocks.state().iter().filter_map(|(_, state)| state.tensor()).flat_map(values).collect(),
        peak,
    ))
}

#[test]
fn it_gives_the_same_training_with_dropout_and_batch_norm() -> Result<()> {
    for backend in fast_backends() {
        let (plain, _) = train(&backend, 6, false, false)?;
        for is_replayed in [false, true] {
            assert_close(backend.name(), &train(&backend, 6, true, is_replayed)?.0, &plain, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn it_saves_memory_in_a_replay_too() -> Result<()> {
    for is_replayed in [false, true] {
        let (_, plain) = train(&cpu(), 2048, false, is_replayed)?;
        let (_, recomputed) = train(&cpu(), 2048, true, is_replayed)?;
        assert!(recomputed < plain / 3, "{recomputed} against {plain}, replayed: {is_replayed}");
    }
    Ok(())
}

#[test]
fn parts_nest_and_chain_and_may_do_nothing() -> Result<()> {
    let x = parameter(&cpu(), &[3.0]);
    let y = x.recompute(|x| x.recompute(|x| x.mul(x))?.mul(x))?.recompute(|x| Ok(x.clone()))?;
    y.backward()?;
    assert_eq!(grad(&x), [27.0]);
    assert!(!x.recompute(|x| x.detach().exp())?.requires_grad());
    drop((0..50_000).try_fold(x, |x, _| x.recompute(Var::neg))?);
    Ok(())
}

#[test]
fn a_second_run_that_would_differ_is_an_error() -> Result<()> {
    let x = parameter(&cpu(), &[3.0]);
    let shift = x.value().copy()?;
    let captured = Var::from(&shift);
    let y = x.recompute(move |x| x.add(Var::pointwise("y0 = -x0;", [&captured], &[])?)?.exp())?;
    shift.fill_(0)?;
    assert_fails(y.backward(), &["recompute", "changed in place"]);

    let runs = AtomicUsize::new(1);
    let y = x.recompute(move |x| x.repeat([runs.fetch_add(1, Ordering::Relaxed)])?.exp())?;
    assert_fails(y.backward(), &["did something else"]);
    assert!(x.grad().is_none());
    Ok(())
}
