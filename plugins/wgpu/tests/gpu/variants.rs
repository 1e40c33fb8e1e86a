//! Each variant of a kernel, forced, against `reference`.

use crate::rig::{Rig, agree, all, indices, noise, stored};
use nn_host::params::{Attention, Conv2d, CrossEntropy};
use nn_host::{Activation, Backend, DType, Op, Out, ScatterReduction, Tensor};

/// Products that reach every way of loading and storing a tile, past the edge of the largest one.
pub fn products(gpu: &Backend) -> Vec<Vec<f64>> {
    let mut results = Vec::new();
    // Whole vectors in both directions, and then none, with the depth in parts.
    for (shape @ [m, k, n], orders) in [([132, 40, 136], 0..4), ([131, 530, 67], 1..3)] {
        for order in orders {
            results.extend(agree(gpu, &format!("matmul {shape:?} in order {order}"), |on| {
                let a = stored(noise(on, &[m, k], 1), [order % 2, 1 - order % 2])?;
                let b = stored(noise(on, &[k, n], 2), [order / 2, 1 - order / 2])?;
                Ok([a.matmul(&b)?])
            }));
        }
    }
    results.extend(agree(gpu, "linear with all of its epilogue", |on| {
        let (x, w) = (noise(on, &[140, 24], 1)?, noise(on, &[132, 24], 2)?.cast(DType::F16)?);
        let (bias, residual, y) =
            (noise(on, &[132], 3)?, noise(on, &[140, 132], 4)?, noise(on, &[140, 132], 5)?);
        let call =
            on.call(Op::Linear).inputs([&x, &w, &bias, &residual]).param("activation", "gelu");
        Ok(all::<2>(call.outputs([Out::Accumulate(&y, 0.5), Out::New]).run()?))
    }));
    results.extend(agree(gpu, "convolution in three directions", |on| {
        let conv = Conv2d::new().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
        let x = stored(noise(on, &[3, 32, 11, 9], 1), [0, 2, 3, 1])?;
        let w = stored(noise(on, &[24, 16, 3, 3], 2), [0, 2, 3, 1])?;
        let y = x.conv2d(&w, None, conv)?;
        let [dx, dw] =
            all(y.conv2d_backward(Some(&x), Some(&w), conv, [Out::New, Out::New, Out::Skip])?);
        Ok([y, dx, dw])
    }));
    results
}

/// The tuner may pick any tile, so a run's bits must not depend on which.
#[test]
fn every_tile_is_right_and_gives_the_same_bits_with_default_limits_and_no_features() {
    let mut first = None;
    for (tile, baseline) in
        [("32x32", "off"), ("32x32", "on"), ("64x64", "on"), ("128x64", "on"), ("128x128", "on")]
    {
        let Some(rig) = Rig::new(&[("tile", tile), ("baseline", baseline)]) else { return };
        let results = products(&rig.open());
        assert!(*first.get_or_insert_with(|| results.clone()) == results, "{tile} differs");
    }
}

fn folds(gpu: &Backend) -> Vec<Vec<f64>> {
    let mut results = Vec::new();
    // One dispatch by fours, one element at a time, down columns, and in parts.
    for (shape, axis) in [([24, 1024], 1), ([37, 301], 1), ([300, 37], 0), ([2, 70_001], 1)] {
        results.extend(agree(gpu, &format!("folds of {shape:?} along {axis}"), |on| {
            let x = noise(on, &shape, 1)?;
            let hash = "reduce_y0 = reduce_y0 * y1 + y0; reduce_y1 *= y1;";
            let ordered = on.pointwise_reduce(
                "y0 = x0 * 1000; y1 = 31;",
                "reduce_y0 = 7; reduce_y1 = 1;",
                hash,
            );
            let [hash, _] = ordered
                .input(&x)
                .axes(axis)
                .output_as(DType::I32)
                .output_as(DType::I64)
                .tensors()?;
            Ok([x.softmax(axis)?, x.var(axis, 0)?, x.argmin(axis)?, hash])
        }));
    }
    results.extend(agree(gpu, "cross_entropy over a vocabulary", |on| {
        let params = CrossEntropy::new().ignore_index(Some(20));
        Ok(<[_; 2]>::from(noise(on, &[3, 50_257], 1)?.cross_entropy(
            &indices(on, 3, 50_257)?,
            None,
            params,
        )?))
    }));
    results
}

#[test]
fn folds_give_the_same_bits_with_and_without_subgroups() {
    let (Some(with), Some(without)) = (Rig::new(&[]), Rig::new(&[("baseline", "on")])) else {
        return;
    };
    assert!(folds(&with.open()) == folds(&without.open()));
}

/// Sums of floats whose order a careless kernel would leave to the scheduler.
fn scans_and_scatters(gpu: &Backend) -> Vec<Vec<f64>> {
    let mut results = Vec::new();
    for (shape, axis) in [([24, 1024], 1), ([300, 37], 0), ([2, 30_001], 1)] {
        results.extend(agree(gpu, &format!("scans of {shape:?} along {axis}"), |on| {
            let x = noise(on, &shape, 1)?;
            let (sums, last, added) = (x.zeros_like()?, x.zeros_like()?, x.zeros_like()?);
            let each = indices(on, x.len(), 23)?.reshape(shape)?;
            sums.scatter(&each, &x, axis, ScatterReduction::Add)?;
            last.scatter(&each, &x, axis, ScatterReduction::None)?;
            added.index_add(&indices(on, shape[axis], 23)?, &x, axis)?;
            Ok([
                x.cumsum(axis)?,
                x.mul(0.5)?.exp()?.cumprod(axis)?.slice(axis, ..20)?,
                sums,
                last,
                added,
            ])
        }));
    }
    results
}

#[test]
fn scans_and_scatters_give_the_same_bits_each_time_with_and_without_subgroups() {
    let (Some(with), Some(without)) = (Rig::new(&[]), Rig::new(&[("baseline", "on")])) else {
        return;
    };
    let gpu = with.open();
    let first = scans_and_scatters(&gpu);
    assert!(scans_and_scatters(&gpu) == first);
    assert!(scans_and_scatters(&without.open()) == first);
}

#[test]
fn each_kind_of_product_takes_its_own_path() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    if gpu.set_timing(true).is_err() {
        return;
    }
    let labels =
        || gpu.take_timings().unwrap().into_iter().map(|timing| timing.label).collect::<Vec<_>>();
    agree(&gpu, "one row", |on| {
        Ok([noise(on, &[1, 64], 1)?.linear(&noise(on, &[96, 64], 2)?, None, Activation::Relu)?])
    });
    assert_eq!(labels(), ["one-row product"]);
    agree(&gpu, "a long depth", |on| {
        Ok([noise(on, &[5, 9001], 1)?.matmul(&noise(on, &[9001, 7], 2)?)?])
    });
    assert_eq!(labels(), ["tiles 32x32", "join parts"]);
    let depthwise = Conv2d::new().groups(8).padding([1, 1]);
    agree(&gpu, "depthwise", |on| {
        Ok([noise(on, &[2, 8, 9, 9], 1)?.conv2d(&noise(on, &[8, 1, 3, 3], 2)?, None, depthwise)?])
    });
    assert_eq!(labels(), ["depthwise"]);
    agree(&gpu, "a transposition", |on| {
        Ok([noise(on, &[3, 70, 45], 1)?.transpose()?.contiguous()?])
    });
    assert_eq!(labels(), ["transpose"]);
    for (queries, keys, path) in
        [(1, 40, &["decoding"][..]), (8, 400, &["decoding", "join parts"]), (9, 40, &["attention"])]
    {
        agree(&gpu, "attention", |on| {
            let (q, k) = (noise(on, &[1, 2, queries, 8], 1)?, noise(on, &[1, 2, keys, 8], 2)?);
            Ok([q.attention(&k, &k, None, Attention::new())?.0])
        });
        assert_eq!(labels(), path);
    }
}

#[test]
fn attention_is_right_for_wide_heads_and_past_one_launch() {
    let Some(rig) = Rig::new(&[("baseline", "on")]) else { return };
    let gpu = rig.open();
    for [queries, keys, width, causal] in [[70, 75, 150, 1], [9, 4200, 8, 1], [4200, 3, 8, 0]] {
        agree(&gpu, &format!("{queries} queries on {keys} keys"), |on| {
            let (q, dy) =
                (noise(on, &[1, 2, queries, width], 1)?, noise(on, &[1, 2, queries, width], 2)?);
            let (k, v) = (noise(on, &[1, 1, keys, width], 3)?, noise(on, &[1, 1, keys, width], 4)?);
            let (mask, params) =
                (noise(on, &[queries, keys], 5)?, Attention::new().causal(causal == 1));
            let (y, lse) = q.attention(&k, &v, Some(&mask), params)?;
            let backward =
                on.call(Op::AttentionBackward).inputs([&q, &k, &v, &dy, &mask, &y, &lse]);
            let [dq, dk, dv] = all(backward.params(params).run()?);
            Ok([y, lse, dq, dk, dv])
        });
    }
}

#[test]
fn the_gradients_of_attention_keep_their_scratch_within_one_binding() {
    let Some(rig) = Rig::new(&[("baseline", "on"), ("binding_bytes", "65536")]) else { return };
    let gpu = rig.open();
    for queries in [33, 48] {
        agree(&gpu, &format!("{queries} queries"), |on| {
            let (q, k) = (noise(on, &[1, 1, queries, 8], 1)?, noise(on, &[1, 1, 512, 8], 2)?);
            let (mask, v, dy) = (noise(on, &[512], 3)?, k.neg()?, q.neg()?);
            let (params, new) = (Attention::new(), [Out::New; 3]);
            Ok(all::<3>(q.attention_backward([&k, &v], &dy, Some(&mask), None, params, new)?))
        });
    }
}

#[test]
fn depthwise_convolution_is_right_for_every_kind_of_run() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    // Runs of a whole row at both strides, of single taps, and with two outputs to a group.
    for ([side, stride, dilation, times], order) in [
        ([3, 1, 1, 1], [0, 2, 3, 1]),
        ([5, 2, 1, 1], [0, 1, 2, 3]),
        ([3, 3, 2, 1], [0, 2, 3, 1]),
        ([2, 1, 1, 2], [0, 1, 2, 3]),
    ] {
        agree(&gpu, &format!("a window of {side} at stride {stride}"), |on| {
            let conv = Conv2d::new().groups(12).stride([stride; 2]).dilation([dilation; 2]);
            let conv = conv.padding([2, 1]);
            let x = stored(noise(on, &[2, 12, 17, 19], 1), order)?;
            let w = noise(on, &[12 * times, 1, side, side], 2)?;
            let y = x.conv2d(&w, None, conv)?;
            let outputs = [Out::New, Out::New, Out::Skip];
            let [dx, dw] = all(y.conv2d_backward(Some(&x), Some(&w), conv, outputs)?);
            Ok([y, dx, dw])
        });
    }
    agree(&gpu, "an infinite weight over the padding", |on| {
        let w = on.tensor(&[[f32::INFINITY], [1.0], [1.0]])?.expand([4, 1, 3, 3])?;
        let conv = Conv2d::new().groups(4).padding([1, 1]);
        Ok([on.ones([1, 4, 5, 5], DType::F32)?.conv2d(&w, None, conv)?.isnan()?])
    });
}

/// A few queries on the start of a cache, in the shapes that reach each branch of their kernel.
fn decoding(gpu: &Backend) -> Vec<Vec<f64>> {
    use DType::{Bool, F16, F32};
    let mut results = Vec::new();
    for (shape @ [heads, groups, queries, keys, width, columns], causal, mask) in [
        // Whole vectors, in parts: grouped heads, and then so many parts that their join has parts.
        ([6, 2, 1, 203, 64, 64], false, None),
        ([1, 1, 1, 20_001, 4, 32], true, None),
        // Single elements, with rows that see no key, in the whole cache or in some parts.
        ([2, 2, 5, 3, 7, 5], true, Some(Bool)),
        ([3, 1, 3, 150, 7, 5], true, Some(Bool)),
        // Wide heads, and scores so low that a part's log-sum-exp would round its sum away.
        ([1, 1, 2, 137, 300, 132], false, Some(F32)),
    ] {
        results.extend(agree(gpu, &format!("decoding {shape:?}"), |on| {
            let q = stored(noise(on, &[2, heads, queries, width], 1), [0, 2, 1, 3])?;
            let cached =
                |width, seed| noise(on, &[2, groups, keys + 5, width], seed)?.slice(2, 1..=keys);
            let rows = noise(on, &[queries, keys], 4)?;
            let mask = match mask {
                Some(Bool) => {
                    rows.slice(1, ..100)?.fill_(0.0)?;
                    rows.select(0, 0)?.fill_(0.0)?;
                    Some(rows.relu()?.cast(Bool)?)
                }
                Some(_) => rows.select(0, 0)?.fill_(f32::MIN).map(|()| Some(rows))?,
                None => None,
            };
            let (k, v) = (cached(width, 2)?, cached(columns, 3)?);
            let (y, lse) = q.attention(&k, &v, mask.as_ref(), Attention::new().causal(causal))?;
            Ok([y, lse.maximum(-100.0)?])
        }));
    }
    let composed = gpu.counters().composed;
    results.extend(agree(gpu, "decoding from a cache of halves", |on| {
        let halves = |keys, seed| noise(on, &[1, 2, keys, 16], seed)?.cast(F16);
        let (q, k, v) = (halves(1, 1)?, halves(130, 2)?, halves(130, 3)?);
        Ok(<[_; 2]>::from(q.attention(&k, &v, None, Attention::new())?))
    }));
    assert_eq!(gpu.counters().composed, composed, "the cache was widened");
    results
}

#[test]
fn decoding_is_right_and_gives_the_same_bits_with_and_without_subgroups() {
    let (Some(with), Some(without)) = (Rig::new(&[]), Rig::new(&[("baseline", "on")])) else {
        return;
    };
    assert!(decoding(&with.open()) == decoding(&without.open()));
}

#[test]
fn a_program_with_more_operands_than_bindings_is_right() {
    let Some(rig) = Rig::new(&[("baseline", "on")]) else { return };
    let inputs = |on: &Backend| -> nn_host::Result<Vec<Tensor>> {
        let dtypes = [DType::F32, DType::F16, DType::I64, DType::Bool];
        let shapes: [&[usize]; 3] = [&[6, 5], &[5], &[6, 1]];
        (0..16).map(|i| noise(on, shapes[i % 3], i as u32)?.mul(3.0)?.cast(dtypes[i % 4])).collect()
    };
    let sum = (0..16).map(|i| format!("x{i}")).collect::<Vec<_>>().join(" + ");
    let each = |statement: fn(usize) -> String| (0..9).map(statement).collect::<String>();
    let body = format!("float s = {sum}; {}", each(|i| format!("y{i} = s * {i} + index;")));
    let gpu = rig.open();
    agree::<9>(&gpu, "pointwise", |on| {
        let (x, total) = (inputs(on)?, noise(on, &[6, 5], 20)?);
        let call = on.pointwise(&body).inputs(&x).outputs([Out::New; 6]).output_as(DType::U8);
        call.output(Out::Accumulate(&total, 2.0)).output(&x[12]).tensors()
    });
    let (init, combine) =
        (each(|i| format!("reduce_y{i} = {i};")), each(|i| format!("reduce_y{i} += y{i};")));
    agree::<9>(&gpu, "pointwise_reduce", |on| {
        on.pointwise_reduce(&body, &init, &combine).inputs(&inputs(on)?).axes(0).tensors()
    });
}
