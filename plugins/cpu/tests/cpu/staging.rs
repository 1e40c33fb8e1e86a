//! Calls that are too large for one block, box, chunk or slab, against the reference.

use crate::{assert_exact, open, whole};
use nn_host::params::{Attention, Conv2d, Linear, Pool2d, Upsample2d};
use nn_host::{Activation, Backend, DType, Interpolation, Op, Options, Out, Result, Tensor};

/// Runs `work` on the reference, and on `cpu` with several thread counts. Each result may be off by
/// this share of its largest magnitude.
#[track_caller]
pub fn assert_close(share: f32, work: impl Fn(&Backend) -> Result<Vec<Tensor>>) {
    let results = |backend: Result<Backend>| -> Vec<Vec<f32>> {
        let as_f32 = |result: &Tensor| result.cast(DType::F32)?.to_vec();
        work(&backend.unwrap()).unwrap().iter().map(|result| as_f32(result).unwrap()).collect()
    };
    let want = results(nn_check::reference());
    for threads in [1, 3, 64] {
        let got = results(open(Options::new().threads(threads)));
        for (index, (got, want)) in got.iter().zip(&want).enumerate() {
            let finite = want.iter().filter(|x| x.is_finite());
            let bound = share * finite.fold(0.0, |most, x| x.abs().max(most));
            let is_close = |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= bound;
            let wrong = got.iter().zip(want).position(|pair| !is_close(pair));
            let pair = wrong.map(|at| (at, got[at], want[at]));
            assert_eq!(pair, None, "result {index} with {threads} threads");
        }
    }
}

#[test]
fn products_of_halves_are_exact_across_slabs() {
    assert_close(0.0, |backend| {
        let half = |shape: &[usize], seed| whole(backend, shape, seed)?.cast(DType::F16);
        let mut results = Vec::new();
        // The rows are cut, then the columns, and then the depth.
        for [m, k, n] in [[2300, 500, 3], [700, 3, 1700], [5, 250_000, 2]] {
            // a is scaled so that sums along a long depth stay in range.
            let (a, w) = (half(&[m, k], 1)?.mul(0.125)?, half(&[n, k], 2)?);
            let (bias, residual) = (half(&[n], 3)?, half(&[m, n], 4)?);
            let linear =
                backend.call(Op::Linear).params(Linear::new().activation(Activation::Relu));
            let both = linear.inputs([&a, &w, &bias, &residual]).outputs([Out::New; 2]).run()?;
            let (dx, dw) = (a.copy()?, w.copy_in_order([1, 0])?);
            let outputs = [Out::Accumulate(&dx, 2.0), Out::Accumulate(&dw, 0.5), Out::New];
            let gradients = residual.linear_backward(Some(&a), Some(&w), outputs)?;
            results.extend(both.into_iter().chain(gradients).flatten());
        }
        results.push(half(&[3, 1, 600, 400], 5)?.matmul(&half(&[2, 400, 2], 6)?)?);
        Ok(results)
    });
}

#[test]
fn integer_products_wrap_in_any_layout() -> Result<()> {
    assert_exact(|backend| {
        let each = [DType::U8, DType::I32, DType::I64].into_iter().map(|dtype| {
            let integers =
                |shape: &[usize], seed| whole(backend, shape, seed)?.abs()?.mul(60)?.cast(dtype);
            let b = integers(&[2, 300, 37], 2)?.permute([0, 2, 1])?;
            integers(&[21, 37], 1)?.matmul(&b)?.cast(DType::F32)
        });
        each.collect()
    })
}

#[test]
fn convolutions_are_exact_across_slabs() {
    let padded = Conv2d::new().padding([1, 1]);
    let cases = [
        // Winograd's method by images and by rows, and with blocks of dw on many threads.
        ([3, 16, 150, 150], [16, 3], padded),
        ([1, 16, 271, 250], [16, 3], padded),
        ([1, 130, 14, 14], [200, 3], padded),
        // The direct product and spreading, by rows and by columns.
        ([1, 4, 601, 500], [2, 3], padded.stride([2, 3]).dilation([3, 1])),
        ([1, 2, 3, 200_003], [2, 3], Conv2d::new().padding([2, 7])),
        // Windows that skip pixels, and some that lie wholly in the padding.
        ([1, 4, 700, 500], [4, 1], Conv2d::new().stride([5, 2]).padding([400, 0]).groups(2)),
        // Depthwise.
        ([1, 4, 601, 500], [4, 3], padded.stride([2, 1]).groups(4)),
        ([1, 2, 2, 300_001], [2, 2], padded.stride([1, 3]).groups(2)),
    ];
    for (shape, [outputs, window], conv) in cases {
        assert_close(0.0, |backend| {
            let x = whole(backend, &shape, 1)?;
            let w = whole(backend, &[outputs, shape[1] / conv.groups, window, window], 2)?;
            let y = x.conv2d(&w, None, conv)?;
            let (dy, b) = (whole(backend, y.shape(), 3)?.sign()?, whole(backend, &[outputs], 4)?);
            let ready = x.copy_in_order([0, 2, 3, 1])?;
            let fused =
                ready.conv2d_residual(&w, Some(&b), &dy, conv.activation(Activation::Relu))?;
            let (dx, dw) = (x.copy()?, w.copy()?);
            let outputs = [Out::Accumulate(&dx, 2.0), Out::Accumulate(&dw, 2.0), Out::New];
            let gradients = dy.conv2d_backward(Some(&x), Some(&w), conv, outputs)?;
            Ok([y, fused, ready.conv2d(&w, None, conv)?]
                .into_iter()
                .chain(gradients.into_iter().flatten())
                .collect())
        });
    }
}

#[test]
fn pooling_and_upsampling_are_right_across_boxes() {
    let overlapping = Pool2d::new([3, 3], [2, 2]).padding([1, 1]).ceil_mode(true);
    let cases = [
        ([2, 70, 61, 50], overlapping, [40, 121]),
        ([1, 2, 2, 70_001], Pool2d::new([2, 2], [1, 5]), [3, 9001]),
        ([1, 3, 400, 300], Pool2d::new([399, 300], [1, 1]), [1, 2]),
        ([1, 2, 2, 1], Pool2d::new([1, 1], [1, 1]), [500, 333]),
    ];
    for ((shape, pool, size), order) in
        cases.into_iter().flat_map(|case| [(case, [0, 1, 2, 3]), (case, [0, 2, 3, 1])])
    {
        assert_close(2e-6, |backend| {
            let image = |shape: &[usize], seed| whole(backend, shape, seed)?.copy_in_order(order);
            let x = image(&shape, 1)?;
            let mut results = vec![x.max_pool2d(pool)?, x.avg_pool2d(pool)?];
            let dy = image(results[0].shape(), 2)?;
            results.extend([x.max_pool2d_backward(&dy, pool)?, x.avg_pool2d_backward(&dy, pool)?]);
            let adapted = x.adaptive_avg_pool2d(size)?;
            let spread = x.adaptive_avg_pool2d_backward(&image(adapted.shape(), 4)?, size)?;
            results.extend([adapted, spread]);
            for mode in [Interpolation::Nearest, Interpolation::Bilinear] {
                let params = Upsample2d::new(size).mode(mode);
                let y = x.upsample2d(params)?;
                results.extend([x.upsample2d_backward(&image(y.shape(), 3)?, params)?, y]);
            }
            Ok(results)
        });
    }
}

#[test]
fn attention_is_right_across_chunks_and_tasks() {
    // The first has its keys divided, and the last a dq too large to keep from chunk to chunk.
    for (dtype, share, [heads, queries, keys, width]) in [
        (DType::F32, 2e-5, [2, 2, 2500, 8]),
        (DType::F32, 2e-5, [2, 1200, 1100, 4]),
        (DType::F16, 2e-3, [2, 40, 1100, 8]),
        (DType::F16, 2e-3, [4, 150, 140, 600]),
    ] {
        for causal in [false, true] {
            assert_close(share, |backend| {
                let new = |heads, len, seed| {
                    backend.normal([1, heads, len, width], 0.0, 1.0, seed)?.cast(dtype)
                };
                let (q, k, v) = (new(heads, queries, 1)?, new(1, keys, 2)?, new(1, keys, 3)?);
                // Whole chunks are hidden from every query, and all keys from some.
                let mask = backend.normal([queries, keys], 0.0, 1.0, 4)?;
                mask.slice(1, ..keys * 2 / 3)?.fill_(f32::NEG_INFINITY)?;
                let (mask, params) = (mask.cast(dtype)?, Attention::new().causal(causal));
                let mut results = Vec::new();
                for mask in [None, Some(&mask)] {
                    let (y, lse) = q.attention(&k, &v, mask, params)?;
                    let (dy, saved) = (new(heads, queries, 5)?, Some([&y, &lse]));
                    let gradients =
                        q.attention_backward([&k, &v], &dy, mask, saved, params, [Out::New; 3])?;
                    results.extend(gradients.into_iter().flatten().chain([y, lse]));
                }
                Ok(results)
            });
        }
    }
}

#[test]
fn attention_is_right_on_the_layouts_and_masks_of_real_models() {
    for [batch, heads, groups, queries, keys, width] in [
        [3, 5, 5, 16, 16, 32],
        [2, 9, 3, 45, 45, 64],
        [1, 9, 3, 1, 2000, 64],
        [2, 7, 7, 1, 700, 80],
        [1, 10, 5, 4, 1500, 32],
    ] {
        assert_close(2e-5, |backend| {
            let new = |heads, len, seed| {
                backend.normal([batch, len, heads, width], 0.0, 1.0, seed)?.permute([0, 2, 1, 3])
            };
            let (q, dy) = (new(heads, queries, 1)?, new(heads, queries, 2)?);
            let (k, v) = (new(groups, keys, 3)?, new(groups, keys, 4)?);
            let padding = backend.normal([batch, 1, 1, keys], 0.0, 1.0, 5)?;
            padding.slice(3, ..keys / 2)?.fill_(f32::MIN)?;
            let whole = backend.normal([batch, 1, queries, keys], 0.0, 1.0, 6)?;
            let mut results = Vec::new();
            for (mask, causal) in
                [(padding.gt(0)?, true), (padding, false), (whole.gt(0)?, false), (whole, true)]
            {
                let (mask, params) = (Some(&mask), Attention::new().causal(causal));
                let gradients =
                    q.attention_backward([&k, &v], &dy, mask, None, params, [Out::New; 3])?;
                results.push(q.attention(&k, &v, mask, params)?.0);
                results.extend(gradients.into_iter().flatten());
            }
            Ok(results)
        });
    }
}

#[test]
fn reductions_and_rows_are_right_across_blocks() {
    for (dtype, share) in [(DType::F32, 2e-6), (DType::F16, 1e-3)] {
        assert_close(share, |backend| {
            let x = backend.normal([6, 50, 40, 33], 1.0, 1.0, 1)?.cast(dtype)?;
            let repeated = x.slice(2, ..1)?.expand([6, 50, 70, 33])?;
            let mut results = Vec::new();
            for x in [x.permute([2, 0, 3, 1])?, x.slice(3, 1..)?, repeated, x] {
                for axes in [&[0, 2, 3][..], &[1], &[3], &[0, 1, 2, 3]] {
                    results.extend([x.mean(axes)?, x.var(axes, 1)?, x.max(axes)?]);
                }
                results.extend([x.argmin(1)?.cast(DType::F32)?, x.softmax(1)?]);
            }
            Ok(results)
        });
    }
}

#[test]
fn rows_that_repeat_often_add_up_before_they_are_rounded() -> Result<()> {
    let backend = open(Options::new())?;
    let table = backend.zeros([3, 70], DType::F16)?.slice(1, 1..)?;
    table.scatter_add_rows(
        &backend.ones([5000], DType::I32)?,
        &backend.ones([5000, 69], DType::F16)?,
    )?;
    assert_eq!(table.cast(DType::F32)?.max(1)?.to_vec::<f32>()?, [0.0, 5000.0, 0.0]);
    let table = backend.full([1, 1], 1 << 24, DType::F32)?;
    table.scatter_add_rows(
        &backend.zeros([300], DType::I32)?,
        &backend.ones([300, 1], DType::F32)?,
    )?;
    assert_eq!(table.item::<f32>()?, 16_777_516.0);
    Ok(())
}

#[test]
fn a_lone_column_at_the_edge_of_a_reduction_is_no_row() -> Result<()> {
    const WIDTH: usize = (1 << 20) + 1;
    let backend = open(Options::new())?;
    for dtype in [DType::F32, DType::F64, DType::I64] {
        let x = backend.ones([2, WIDTH], dtype)?;
        x.select(0, 1)?.slice(0, WIDTH - 1..)?.fill_(30)?;
        let last = |y: Tensor| y.slice(0, WIDTH - 1..)?.cast(DType::F32)?.item::<f32>();
        assert_eq!([last(x.sum(0)?)?, last(x.max(0)?)?, last(x.argmax(0)?)?], [31.0, 30.0, 1.0]);
        if dtype.is_float() {
            assert_eq!(last(x.var(0, 0)?)?, 210.25);
        }
    }
    Ok(())
}

#[test]
fn a_residual_that_is_gapless_only_in_the_first_slab_is_staged() {
    assert_close(0.0, |backend| {
        let (x, w) = (whole(backend, &[1, 2, 2, 21_852], 1)?, whole(backend, &[2, 1, 1, 3], 2)?);
        let residual = whole(backend, &[90_000], 3)?;
        let residual = residual.as_strided(&[1, 2, 2, 21_850], &[0, 1, 43_690, 2], 0)?;
        Ok(vec![x.conv2d_residual(&w, None, &residual, Conv2d::new().groups(2))?])
    });
}

#[test]
fn scattered_rows_add_up_across_bands_however_they_crowd() {
    assert_close(0.0, |backend| {
        let table = whole(backend, &[9000, 250], 1)?.copy_in_order([1, 0])?;
        // Half of the indices are spread evenly, and half lie in the first ninth.
        let indices = backend
            .uniform([2, 2500], 0.0, 1.0, 2)?
            .mul(&backend.tensor(&[[8999.0_f32], [999.0]])?)?;
        table.scatter_add_rows(&indices.cast(DType::I32)?, &whole(backend, &[2, 2500, 250], 3)?)?;
        Ok(vec![table])
    });
}
