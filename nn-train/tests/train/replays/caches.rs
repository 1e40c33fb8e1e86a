//! Generation through a replayed step with a key-value cache.

use super::{Runner, length, small_gpt};
use crate::{assert_close, assert_fails, cpu, fast_backends, noise, values};
use nn_host::graph::Recorder;
use nn_host::{ErrorKind, Result};
use nn_train::Init;
use nn_train::layers::{KvCache, SelfAttention};
use nn_train::models::{Gpt, GptCache};

#[test]
fn generation_gives_the_eager_tokens_while_the_cache_grows() -> Result<()> {
    for backend in fast_backends() {
        let gpt = Gpt::new(&Init::new(&backend, 3), small_gpt(140, 0.0))?;
        let start = length(&backend, 3, 60);
        let end = length(&backend, 140, 70);
        let generate = |is_replayed| {
            let mut runner = Runner::new(is_replayed);
            let mut cache = GptCache::default();
            let mut tokens = backend.randint([2, start], 0, 11, 1)?;
            let mut all = (Vec::new(), Vec::new());
            while cache.len() < end {
                let logits =
                    runner.run([&tokens], |[tokens]| gpt.next_logits(tokens, &mut cache))?;
                tokens = logits.argmax(1)?.unsqueeze(1)?;
                all.0.extend(tokens.to_vec::<i64>()?);
                all.1.extend(values(&logits));
            }
            // The prompt, the first token, and two for each growth.
            assert!(
                !is_replayed || runner.calls == if end > 128 { 6 } else { 4 },
                "{}",
                runner.calls
            );
            if end == 140 {
                let more = runner.run([&tokens], |[tokens]| gpt.next_logits(tokens, &mut cache));
                assert_fails(more, &["141 positions"]);
            }
            Result::<_>::Ok(all)
        };
        let (got, want) = (generate(true)?, generate(false)?);
        assert_eq!(got.0, want.0);
        assert_close(backend.name(), &got.1, &want.1, 1e-4);
    }
    Ok(())
}

#[test]
fn several_appends_in_one_step_follow_each_other() -> Result<()> {
    let backend = cpu();
    let gpt = Gpt::new(&Init::new(&backend, 3), small_gpt(100, 0.0))?;
    let generate = |is_replayed| {
        let mut runner = Runner::new(is_replayed);
        let mut cache = GptCache::default();
        let mut all = Vec::new();
        for seed in 0..20 {
            let tokens = backend.randint([1, 5], 0, 11, seed)?;
            all.extend(values(&runner.run([&tokens], |[tokens]| {
                let first = gpt.next_logits(&tokens.slice(1, ..3)?, &mut cache)?;
                first.add(&gpt.next_logits(&tokens.slice(1, 3..)?, &mut cache)?)
            })?));
        }
        assert_eq!((cache.len(), runner.calls), (100, if is_replayed { 4 } else { 20 }));
        Result::<_>::Ok(all)
    };
    assert_close("logits", &generate(true)?, &generate(false)?, 1e-4);
    Ok(())
}

#[test]
fn rows_that_were_truncated_reach_no_result() -> Result<()> {
    for backend in fast_backends() {
        let layer = SelfAttention::grouped(&Init::new(&backend, 0), 16, 4, 2)?;
        let x = |seed| noise(&backend, [2, 1, 16], seed);
        let bad = backend.full([2, 3, 16], f32::NAN, x(0).dtype())?;
        let attend = |x: &nn_host::Tensor, cache: &mut KvCache| {
            layer.forward_cached(&x.into(), None, cache).map(|y| y.into_value())
        };
        let (mut eager, mut cache) = (KvCache::new(), KvCache::new());
        attend(&x(0), &mut eager)?;
        attend(&x(0), &mut cache)?;
        let (mut graph, _) = Recorder::new().record([&x(1)], |[x]| Ok([attend(x, &mut cache)?]))?;
        attend(&x(1), &mut eager)?;
        for seed in 2..5 {
            let len = cache.len();
            attend(&bad, &mut cache)?;
            graph.run([&bad.slice(1, ..1)?])?;
            cache.truncate(len);
            let got = graph.run([&x(seed)])?;
            assert_close(
                backend.name(),
                &values(&got[0]),
                &values(&attend(&x(seed), &mut eager)?),
                1e-5,
            );
        }
        assert_eq!(cache.len(), 5);
        drop(cache);
        assert_eq!(graph.run([&x(5)]).unwrap_err().kind(), ErrorKind::Stale);
    }
    Ok(())
}

#[test]
fn a_bad_token_leaves_the_cache_as_it_was() -> Result<()> {
    let backend = cpu();
    let gpt = Gpt::new(&Init::new(&backend, 3), small_gpt(70, 0.0))?;
    let bad = backend.tensor(&[[11_i64]])?;
    let generate = |is_replayed| {
        let mut runner = Runner::new(is_replayed);
        let mut cache = GptCache::default();
        let mut all = Vec::new();
        // So one comes in each kind of run: one that grows the cache, a recording and a replay.
        for len in 0..68 {
            let mut next =
                |tokens| runner.run([tokens], |[tokens]| gpt.next_logits(tokens, &mut cache));
            let good = backend.randint([1, 1], 0, 11, len)?;
            assert_fails(next(&bad), &["11"]);
            all.extend(values(&next(&good)?));
        }
        assert_eq!(cache.len(), 68);
        Result::<_>::Ok(all)
    };
    assert_close("logits", &generate(true)?, &generate(false)?, 1e-4);
    Ok(())
}
