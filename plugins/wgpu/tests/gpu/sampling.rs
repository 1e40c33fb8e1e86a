//! Drawing a token on the device.

use crate::rig::{Rig, noise};
use nn_host::{Backend, Registry, Result, Tensor};

const VOCABULARY: usize = 50_000;

/// Draws from the fewest of the `k` likeliest tokens that together have a probability of `p`.
fn sample(on: &Backend, logits: &Tensor, k: Option<usize>, p: f64, seed: u64) -> Result<i64> {
    let (best, tokens) = match k {
        Some(k) => logits.topk(k, -1, true)?,
        None => logits.sort(-1, true)?,
    };
    let chances = best.softmax(-1)?;
    let is_cut = chances.cumsum(-1)?.sub(&chances)?.ge(p)?;
    let running = chances.masked_fill(&is_cut, 0.0)?.cumsum(-1)?;
    let draw = on.uniform([1], 0.0, 1.0, seed)?.mul(&running.slice(-1, -1..)?)?;
    tokens.gather(&running.gt(&draw)?.argmax_keepdim(-1)?, -1)?.item()
}

#[test]
fn a_token_is_sampled_with_one_number_read_back_and_is_the_one_that_cpu_picks() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let registry = Registry::empty().with_plugin::<nn_backend_cpu::Cpu>();
    let cpu = registry.with_plugin::<nn_check::Reference>().open("cpu")?;
    // A few hundred tokens share most of the probability.
    let logits = |on| noise(on, &[VOCABULARY], 1)?.mul(200.0);
    let (on_gpu, on_cpu) = (logits(&gpu)?, logits(&cpu)?);

    for (k, p) in [(Some(50), 2.0), (Some(50), 0.9), (None, 0.9)] {
        let mut tokens = Vec::new();
        for seed in 0..8 {
            let before = gpu.counters();
            let token = sample(&gpu, &on_gpu, k, p, seed)?;
            let after = gpu.counters();
            assert_eq!(after.readbacks - before.readbacks, 1);
            assert_eq!((after.uploads, after.fallbacks), (before.uploads, 0));
            assert_eq!(token, sample(&cpu, &on_cpu, k, p, seed)?, "k {k:?}, p {p}, seed {seed}");
            tokens.push(token);
        }
        tokens.sort();
        tokens.dedup();
        assert!(tokens.len() > 4, "the draws give only {tokens:?}");
    }
    Ok(())
}

#[test]
fn the_top_of_a_vocabulary_takes_three_dispatches() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    for vocabulary in [VOCABULARY, 152_064] {
        let logits = noise(&gpu, &[vocabulary], 1)?;
        let before = gpu.counters().dispatches;
        logits.topk(50, 0, true)?;
        assert_eq!(gpu.counters().dispatches - before, 3);
    }
    Ok(())
}
