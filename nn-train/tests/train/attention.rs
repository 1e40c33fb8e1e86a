//! The attention layer and its cache, against a head-by-head formula.

use crate::{assert_close, assert_fails, cpu, fast_backends, grad, noise, values};
use nn_host::params::Attention;
use nn_host::{DType, Result, Tensor};
use nn_train::layers::{Dropout, KvCache, MultiHeadAttention, RmsNorm, Rotary};
use nn_train::{Init, Module, Replay, Var};

const WIDTH: usize = 24;
const HEAD: usize = 6;

fn layer(backend: &nn_host::Backend) -> Result<MultiHeadAttention> {
    MultiHeadAttention::grouped(&Init::new(backend, 1), WIDTH, 4, 2)
}

fn sequence(backend: &nn_host::Backend, len: usize, seed: u64) -> Var {
    noise(backend, [2, len, WIDTH], seed).mul(3).unwrap().into()
}

/// Turns the pairs (i, i + 3) of one head by `position * 100^(-i / 3)`.
fn turned(x: &Var) -> Result<Var> {
    let angle = |n: usize| (n / 3) as f32 * 100_f32.powf((n % 3) as f32 / -3.0);
    let angles = Vec::from_iter((0..3 * x.shape()[1]).map(angle));
    let angles = x.backend().from_slice(&angles, [x.shape()[1], 3])?;
    let (a, b, cos, sin) = (x.slice(2, ..3)?, x.slice(2, 3..)?, angles.cos()?, angles.sin()?);
    Var::cat([&a.mul(&cos)?.sub(b.mul(&sin)?)?, &b.mul(&cos)?.add(a.mul(&sin)?)?], 2)
}

/// `bias` is added to the scores, and `place` takes the queries and the keys of each head.
fn by_heads(
    layer: &MultiHeadAttention,
    [x, source]: [&Var; 2],
    bias: &Tensor,
    place: impl Fn(&Var) -> Result<Var>,
) -> Result<Var> {
    let (q, k, v) =
        (layer.query.forward(x)?, layer.key.forward(source)?, layer.value.forward(source)?);
    let part = |all: &Var, head: usize| all.slice(2, head * HEAD..(head + 1) * HEAD);
    let head = |head| {
        let scores = place(&part(&q, head)?)?.matmul(&place(&part(&k, head / 2)?)?.transpose()?)?;
        scores.div((HEAD as f64).sqrt())?.add(bias)?.softmax(2)?.matmul(&part(&v, head / 2)?)
    };
    layer.output.forward(&Var::cat(&(0..4).map(head).collect::<Result<Vec<_>>>()?, 2)?)
}

fn causal_bias(x: &Var) -> Result<Tensor> {
    let positions = x.backend().arange(0, x.shape()[1], 1, DType::I32)?;
    positions.gt(&positions.unsqueeze(1)?)?.cast(DType::F32)?.mul(-1e30)
}

/// A result, and then the gradients of all parameters.
fn outcome(layer: &MultiHeadAttention, y: Var) -> Result<Vec<f64>> {
    y.backward_with(&noise(y.backend(), y.shape(), 9))?;
    let gradients =
        layer.parameters().into_iter().flat_map(|(_, it)| values(&it.take_grad().unwrap()));
    Ok(values(y.value()).into_iter().chain(gradients).collect())
}

#[test]
fn masked_cross_attention_and_its_gradients_follow_the_formula() -> Result<()> {
    for backend in fast_backends() {
        let mut layer = layer(&backend)?;
        let (x, source) = (sequence(&backend, 3, 1), sequence(&backend, 5, 2));
        let seen =
            backend.tensor(&[[true, true, false, true, false], [true; 5]])?.view([2, 1, 5])?;
        let bias = seen.eq(false)?.cast(DType::F32)?.mul(-1e30)?;
        let want = outcome(&layer, by_heads(&layer, [&x, &source], &bias, |x| Ok(x.clone()))?)?;
        // So small a probability drops nothing, but takes the path that holds the weights.
        layer.dropout = Some(Dropout::new(&Init::new(&backend, 0), 1e-12)?);
        for (mask, training) in [(&seen, false), (&seen, true), (&bias, false), (&bias, true)] {
            let mask = Var::from(mask.unsqueeze(1)?);
            let y = layer.attend(&x).source(&source).mask(&mask).training(training).run()?;
            assert_close(backend.name(), &outcome(&layer, y)?, &want, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_a_query_that_sees_nothing_has_no_nan() -> Result<()> {
    let backend = cpu();
    let mut layer = layer(&backend)?.causal(true);
    layer.dropout = Some(Dropout::new(&Init::new(&backend, 0), 0.3)?);
    let x = sequence(&backend, 4, 1);
    let mask = Var::from(backend.tensor(&[false, true, true, true])?);
    let run = |training| layer.attend(&x).mask(&mask).training(training).run();
    let (plain, mean) = (run(false)?, backend.zeros(x.shape(), DType::F32)?);
    assert!(run(true)?.sub(&plain)?.abs()?.max(..)?.value().item::<f32>()? > 0.1);
    (0..2000).try_for_each(|_| mean.add_(&run(true)?.value().div(2000)?))?;
    assert_close("mean", &values(&mean), &values(plain.value()), 0.04);
    run(true)?.sum(..)?.backward()?;
    assert!(grad(&layer.query.weight).iter().all(|slope| slope.is_finite()));
    Ok(())
}

#[test]
fn a_cache_of_any_dtype_gives_what_the_whole_sequence_gives() -> Result<()> {
    for backend in fast_backends() {
        let mut layer = layer(&backend)?.causal(true);
        let norm = RmsNorm::from(Var::from(noise(&backend, [HEAD], 3)));
        (layer.query_norm, layer.key_norm) = (Some(norm.clone()), Some(norm.clone()));
        let (x, rotary) = (sequence(&backend, 7, 1), Rotary::new(&backend, HEAD, 100.0)?);
        let want = by_heads(&layer, [&x, &x], &causal_bias(&x)?, |x| turned(&norm.forward(x)?))?;
        let want = values(want.add(&x)?.value());
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 3e-3), (DType::Bf16, 3e-2)] {
            let (mut cache, mut step, mut parts) =
                (KvCache::with_dtype(dtype), Replay::new(), vec![]);
            for range in [0..3, 3..4, 4..5, 5..6, 6..7] {
                parts.extend(step.run([x.slice(1, range)?.value()], |[x]| {
                    let angles = rotary.angles(&cache.next_positions(&backend, x.shape()[1])?)?;
                    let x = Var::from(x);
                    Ok([layer
                        .attend(&x)
                        .rope(&angles)
                        .cache(&mut cache)
                        .residual(&x)
                        .run()?
                        .into_value()])
                })?);
            }
            assert!(step.graph().is_some());
            assert_close(dtype.name(), &values(&Tensor::cat(&parts, 1)?), &want, tolerance);
            let [keys, _] = cache.keys_and_values()?.unwrap();
            assert_eq!((keys.dtype(), keys.shape()), (dtype, &[2, 2, 7, HEAD][..]));
        }
    }
    Ok(())
}

#[test]
fn a_replayed_step_with_a_source_or_a_mask_gives_the_eager_results() -> Result<()> {
    let backend = cpu();
    let layer = layer(&backend)?;
    let (x, mut cache, mut step) = (sequence(&backend, 1, 1), KvCache::new(), Replay::new());
    for (seed, len) in [(2, 5), (3, 5), (4, 3)] {
        let source = sequence(&backend, len, seed);
        let want = values(layer.attend(&x).source(&source).run()?.value());
        cache.truncate(0);
        for _ in 0..3 {
            let [y] = step.run([x.value(), source.value()], |[x, source]| {
                let [x, source] = [x, source].map(Var::from);
                Ok([layer.attend(&x).source(&source).cache(&mut cache).run()?.into_value()])
            })?;
            assert_close("cross", &values(&y), &want, 1e-5);
        }
        assert!(step.graph().is_some() && cache.len() == len);
    }
    // It is not causal, so each pair of positions sees all so far.
    let (all, mut cache) = (sequence(&backend, 8, 5), KvCache::new());
    for end in [2, 4, 6, 8] {
        let (x, so_far) = (all.slice(1, end - 2..end)?, all.slice(1, ..end)?);
        let [y] = step.run([x.value()], |[x]| {
            Ok([layer.attend(&x.into()).cache(&mut cache).run()?.into_value()])
        })?;
        assert_close(
            "prefix",
            &values(&y),
            &values(layer.attend(&x).source(&so_far).run()?.value()),
            1e-5,
        );
    }
    Ok(())
}

#[test]
fn a_reordered_cache_goes_on_from_the_chosen_items() -> Result<()> {
    for backend in fast_backends() {
        let layer = layer(&backend)?.causal(true);
        let x = sequence(&backend, 4, 1);
        for items in [&[1, 1][..], &[1, 0, 1], &[0]] {
            let (items, mut cache) = (backend.tensor(items)?, KvCache::new());
            let _ = layer.attend(&x.slice(1, ..3)?).cache(&mut cache).run()?;
            cache.reorder(&items)?;
            let chosen = x.index_select(&items, 0)?;
            let got = layer.attend(&chosen.slice(1, 3..)?).cache(&mut cache).run()?;
            let want = layer.attend(&chosen).run()?.slice(1, 3..)?;
            assert_close(backend.name(), &values(got.value()), &values(want.value()), 1e-5);
        }
    }
    Ok(())
}

#[test]
fn views_of_old_stores_do_not_keep_a_graph_in_use() -> Result<()> {
    let backend = cpu();
    let layer = layer(&backend)?.causal(true);
    let (x, mut cache, mut step) = (sequence(&backend, 80, 1), KvCache::new(), Replay::new());
    let mut next = |cache: &mut KvCache, at: usize| {
        let run =
            |[x]: [&Tensor; 1]| Ok([layer.attend(&x.into()).cache(cache).run()?.into_value()]);
        step.run([x.slice(1, at..at + 1)?.value()], run)
    };
    (0..3).try_for_each(|_| next(&mut cache, 79).map(drop))?;
    let _views = cache.keys_and_values()?;
    cache.truncate(0);
    let whole = layer.attend(&x).cache(&mut cache).run()?;
    cache.truncate(10);
    let [y] = next(&mut cache, 10)?;
    assert_close("replayed", &values(&y), &values(whole.slice(1, 10..11)?.value()), 1e-5);
    Ok(())
}

#[test]
fn a_bad_call_is_named_and_leaves_the_cache() -> Result<()> {
    let backend = cpu();
    let (layer, x, mut cache) = (layer(&backend)?, sequence(&backend, 3, 1), KvCache::new());
    let heads = noise(&backend, [2, 2, 3, HEAD], 1);
    let first = cache.attend(&heads, [&heads; 2], None, Attention::new())?;
    assert_eq!(values(&first), values(&heads.attention(&heads, &heads, None, Attention::new())?.0));
    let angles = Rotary::new(&backend, HEAD, 100.0)?.angles(&backend.tensor(&[0, 1, 2])?)?;
    let (short, flat) = (Var::from(backend.tensor(&[true; 3])?), x.select(0, 0)?);
    assert_fails(
        layer.attend(&x).mask(&short).cache(&mut cache).run(),
        &["MultiHeadAttention: mask [3]"],
    );
    assert_fails(layer.attend(&x).residual(&flat).cache(&mut cache).run(), &["residual must be"]);
    assert_fails(layer.attend(&x).cache(&mut cache).training(true).run(), &["no gradient"]);
    assert_fails(layer.attend(&x).source(&x).rope(&angles).run(), &["do not fit a source"]);
    assert_fails(layer.attend(&x).source(&flat).run(), &["source must be [batch"]);
    assert_fails(cache.reorder(&backend.tensor(&[0, 2])?), &["index 2"]);
    let one = Rotary::new(&backend, HEAD, 100.0)?.angles(&backend.tensor(&[0])?)?;
    assert_fails(layer.attend(&x).rope(&one).run(), &["those of 1 positions"]);
    let mut dropping = layer.clone();
    dropping.dropout = Some(Dropout::new(&Init::new(&backend, 0), 0.1)?);
    assert_fails(dropping.attend(&x).run(), &["training(true) or training(false)"]);
    assert_fails(Rotary::new(&backend, 5, 100.0), &["even width"]);
    assert_eq!(values(&cache.keys_and_values()?.unwrap()[0]), values(&heads));
    Ok(())
}
