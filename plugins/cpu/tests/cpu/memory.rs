//! Scratch is a block for each thread that has work, and is taken before anything is written.

use crate::{bytes, open};
use nn_host::params::{Adam, Attention, BatchNorm, Conv2d, Packed, Pool2d, Upsample2d};
use nn_host::{Backend, DType, ErrorKind, Op, Options, Out, Result, Tensor};

const MB: u64 = 1 << 20;

/// The most memory that `call` held beyond its operands and what it gives.
fn scratch<T>(backend: &Backend, call: impl FnOnce() -> Result<T>) -> Result<u64> {
    // A larger buffer that an earlier call left in the pool would count in full.
    backend.trim();
    backend.reset_peak_memory();
    let results = call()?;
    let memory = backend.memory();
    drop(results);
    Ok(memory.peak - memory.in_use)
}

/// Operands that no kernel can use where they lie.
#[derive(Clone, Copy, Debug)]
enum InputKind {
    /// f32 with the order of its axes reversed.
    Reversed,
    /// One element of this dtype, repeated.
    Repeated(DType),
}

impl InputKind {
    fn dtype(self) -> DType {
        match self {
            Self::Reversed => DType::F32,
            Self::Repeated(dtype) => dtype,
        }
    }

    fn input(self, backend: &Backend, shape: &[usize], dtype: DType) -> Result<Tensor> {
        match self {
            Self::Reversed => reversed(backend, shape, dtype),
            Self::Repeated(_) => backend.zeros([0_usize; 0], dtype)?.expand(shape),
        }
    }
}

fn reversed(backend: &Backend, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let order: Vec<usize> = (0..shape.len()).rev().collect();
    backend.zeros(shape.iter().rev().copied().collect::<Vec<_>>(), dtype)?.permute(order)
}

/// The scratch of each of some calls of an operation, whose larger operands have `n` times 1,024
/// elements. `n` is a multiple of 4.
fn scratches(backend: &Backend, op: Op, input_kind: InputKind, n: usize) -> Result<Vec<u64>> {
    use Op::*;
    let dtype = input_kind.dtype();
    let of = |shape: &[usize], dtype| input_kind.input(backend, shape, dtype);
    let (new, wide) =
        (|shape: &[usize]| of(shape, dtype), |shape: &[usize]| of(shape, dtype.widened()));
    let updated = |shape: &[usize]| reversed(backend, shape, dtype);
    let (rows, planes, image) = ([n, 1024], [n / 4, 16, 256], [n / 4, 16, 16, 16]);
    let (x, labels, truths) = (new(&rows)?, of(&[n], DType::I64)?, of(&rows, DType::Bool)?);
    let call = || backend.call(op);
    let run = |call: nn_host::Call| scratch(backend, || call.run());
    let with = |params: Packed, inputs: &[Tensor]| run(call().params(params).inputs(inputs));
    let along_each_axis = |name: &str, count: usize| {
        let along = |axis: i64| match name {
            "axes" => call().param(name, [axis]),
            _ => call().param(name, axis),
        };
        [0, 1].into_iter().map(|axis| run(along(axis).inputs(vec![&x; count]))).collect()
    };
    let (pool, larger) = (Pool2d::new([2, 2], [2, 2]), self::Upsample2d::new([32, 32]));
    let (pooled, shape) = ([n / 4, 16, 8, 8], [n as i64, 1024]);
    let single = match op {
        Full => run(call().param("shape", shape).param("value", 1).param("dtype", dtype.name())),
        Arange => {
            run(call().param("start", 0).param("end", n as i64 * 1024).param("dtype", dtype.name()))
        }
        Random => run(call().param("shape", shape).param("seed", 1).param("dtype", dtype.name())),
        Cast => run(call().input(&x).param("dtype", "bf16")),
        Cat => return along_each_axis("axis", 2),
        SliceAssign => run(call()
            .inputs([&updated(&[n, 1025])?, &x])
            .param("axis", 1)
            .param("start", 1)
            .param("scale", 1)),
        Clamp => run(call().input(&x).param("min", 0)),
        Where => run(call().inputs([&truths, &x, &x])),
        MaskedFill => run(call().inputs([&x, &truths]).param("value", 1)),
        ActivationBackward => run(call().inputs([&x, &x]).param("kind", "relu")),
        Pointwise => {
            scratch(backend, || backend.pointwise("y0 = x0 * x1;").inputs([&x, &x]).tensor())
        }
        PointwiseReduce => {
            let sum = backend.pointwise_reduce("y0 = x0;", "reduce_y0 = 0;", "reduce_y0 += y0;");
            scratch(backend, || sum.input(&x).axes(0).tensor())
        }
        Sum | SumAbs | Mean | Max | Min | Var => return along_each_axis("axes", 1),
        Argmax | Argmin | Sort | Cumsum | Cumprod => return along_each_axis("axis", 1),
        Flip => return along_each_axis("axes", 1),
        Pad => run(call().input(&x).param("axis", 0).param("before", 1).param("after", 2)),
        Topk => run(call().input(&new(&[n * 1024])?).param("axis", 0).param("k", 5)),
        Gather | IndexSelect | Scatter | IndexAdd => {
            let each = [0, 1].into_iter().map(|axis| {
                let shape = if matches!(op, Gather | Scatter) { &rows } else { &rows[axis..=axis] };
                let (at, along) = (of(shape, DType::I64)?, call().param("axis", axis as i64));
                match op {
                    Gather | IndexSelect => run(along.inputs([&x, &at])),
                    Scatter => {
                        run(along.inputs([&updated(&rows)?, &at, &x]).param("reduce", "add"))
                    }
                    _ => run(along.inputs([&updated(&rows)?, &at, &x])),
                }
            });
            return each.collect();
        }
        Softmax | LogSoftmax => run(call().input(&x).param("axis", 1)),
        SoftmaxBackward | LogSoftmaxBackward => run(call().inputs([&x, &x]).param("axis", 1)),
        Matmul => {
            let sides = [
                [x.clone(), new(&[1024, 2])?],
                [new(&[2, n])?, x],
                [new(&[n, 2])?, new(&[2, 1024])?],
            ];
            return sides.iter().map(|sides| run(call().inputs(sides))).collect();
        }
        Linear => run(call().inputs([&new(&[n, 2])?, &new(&[1024, 2])?, &new(&[1024])?, &x])),
        Quantize => run(call().input(&x).param("format", "q4_0")),
        Dequantize | QuantizedGatherRows | QuantizedLinear => {
            let (w, call) = (of(&[n, 32 * 34], DType::U8)?, call().param("format", "q8_0"));
            match op {
                Dequantize => run(call.input(&w).param("dtype", dtype.name())),
                QuantizedGatherRows => run(call.inputs([&w, &labels]).param("dtype", dtype.name())),
                _ => {
                    let sides = [[new(&[2, 1024])?, w.clone()], [x, w.slice(0, ..2)?]];
                    let call = || backend.call(op).param("format", "q8_0");
                    return sides.iter().map(|sides| run(call().inputs(sides))).collect();
                }
            }
        }
        LinearBackward => run(call().inputs([&new(&[n, 2])?, &new(&[1024, 2])?, &x])),
        NllLoss | CrossEntropy => run(call().inputs([&x, &labels])),
        NllLossBackward => run(call().inputs([&labels, &new(&[])?]).param("classes", 1024)),
        Mse => run(call().inputs([&x, &x])),
        LayerNorm => run(call().input(&x)),
        LayerNormBackward => run(call().inputs([&x, &x, &wide(&[n, 1])?, &wide(&[n, 1])?])),
        RmsNorm => run(call().input(&x).param("eps", 1e-5)),
        RmsNormBackward => run(call().inputs([&x, &x, &wide(&[n, 1])?])),
        GroupNorm | GroupNormBackward => {
            let (statistic, channels_last) =
                (wide(&[n / 4, 4])?, updated(&planes)?.copy_in_order([0, 2, 1])?);
            let each = [new(&planes)?, channels_last].into_iter().map(|x| {
                let inputs =
                    if op == GroupNorm { vec![&x] } else { vec![&x, &x, &statistic, &statistic] };
                run(call().inputs(inputs).param("groups", 4))
            });
            return each.collect();
        }
        Rope => run(call().inputs([&x, &new(&[512])?, &new(&[n, 512])?])),
        BatchNorm => run(call().input(&new(&planes)?).param("training", true)),
        BatchNormBackward => {
            let inputs = [new(&planes)?, new(&planes)?, wide(&[16])?, wide(&[16])?];
            run(call().inputs(&inputs).param("training", true))
        }
        Conv2d | Conv2dBackward => {
            let methods = [(3, 1, 1), (1, 1, 1), (3, 2, 1), (3, 1, 16)].into_iter();
            let each = methods.map(|(window, stride, groups)| {
                let conv =
                    self::Conv2d::new().padding([window / 2; 2]).stride([stride; 2]).groups(groups);
                let (w, y) = (
                    new(&[16, 16 / groups, window, window])?,
                    new(if stride == 1 { &image } else { &pooled })?,
                );
                let last = if op == Conv2d { vec![new(&[16])?, y] } else { vec![y] };
                with(conv.into(), &[vec![new(&image)?, w], last].concat())
            });
            return each.collect();
        }
        MaxPool2d | AvgPool2d => {
            let whole = Pool2d::new([n, 1024], [1, 1]);
            let calls = [(pool, image), (whole, [1, 1, n, 1024])].into_iter();
            return calls.map(|(pool, shape)| with(pool.into(), &[new(&shape)?])).collect();
        }
        MaxPool2dBackward | AvgPool2dBackward => with(pool.into(), &[new(&image)?, new(&pooled)?]),
        AdaptiveAvgPool2d => run(call().input(&new(&[1, 1, n, 1024])?).param("size", [3, 1])),
        AdaptiveAvgPool2dBackward => {
            run(call().inputs([&new(&image)?, &new(&pooled)?]).param("size", [8, 8]))
        }
        Upsample2d => with(larger.into(), &[new(&image)?]),
        Upsample2dBackward => with(larger.into(), &[new(&image)?, new(&[n / 4, 16, 32, 32])?]),
        GatherRows => run(call().inputs([&x, &of(&[2], DType::I64)?])),
        ScatterAddRows => run(call().inputs([&updated(&rows)?, &labels, &x])),
        SgdUpdate => run(call().inputs([&updated(&rows)?, &x, &updated(&rows)?]).param("lr", 0.5)),
        AdamUpdate => {
            with(Adam::new(0.5).into(), &[updated(&rows)?, x, updated(&rows)?, updated(&rows)?])
        }
        Attention | AttentionBackward => {
            let each = [[4, 16 * n], [16 * n, 4]].into_iter().map(|[queries, keys]| {
                let (q, k, mask) =
                    (new(&[1, 1, queries, 64])?, new(&[1, 1, keys, 64])?, new(&[keys])?);
                let last = match op {
                    Attention => vec![mask],
                    _ => vec![q.clone(), mask, q.clone(), wide(&[1, 1, queries])?],
                };
                with(self::Attention::new().into(), &[vec![q, k.clone(), k], last].concat())
            });
            return each.collect();
        }
        _ => run(call().inputs(vec![&x; op.def().inputs.len()])),
    };
    Ok(vec![single?])
}

/// Every operation that has a kernel, with each kind of input that it takes.
fn all_calls() -> impl Iterator<Item = (Op, InputKind)> {
    let kinds =
        [InputKind::Reversed, InputKind::Repeated(DType::F16), InputKind::Repeated(DType::I32)];
    let calls = Op::kernels().flat_map(move |op| kinds.map(|input_kind| (op, input_kind)));
    calls.filter(|(op, input_kind)| op.def().dtypes.contains(input_kind.dtype()))
}

#[test]
fn no_operation_needs_more_scratch_for_larger_operands() -> Result<()> {
    let backend = open(Options::new().threads(2))?;
    let mut growing = Vec::new();
    for (op, input_kind) in all_calls() {
        // The larger operands have 2 Mi elements more, which are 4 MB even as halves.
        let [small, large] = [2048, 4096].map(|n| scratches(&backend, op, input_kind, n));
        let pairs = small?.into_iter().zip(large?);
        let wrong = pairs.filter(|&(small, large)| large > (small + MB).min(32 * MB));
        growing.extend(wrong.map(|sizes| (op, input_kind, sizes)));
        backend.trim();
    }
    assert!(growing.is_empty(), "{growing:?}");
    Ok(())
}

#[test]
fn no_operation_takes_scratch_for_threads_that_have_no_work() -> Result<()> {
    let [few, many] = [4, 64].map(|threads| open(Options::new().threads(threads)));
    let (few, many) = (few?, many?);
    for (op, input_kind) in all_calls() {
        for (few, many) in scratches(&few, op, input_kind, 4)?
            .into_iter()
            .zip(scratches(&many, op, input_kind, 4)?)
        {
            assert!(
                many <= 2 * few + MB / 4,
                "{op}, {input_kind:?}: {few} on 4 threads, and {many} on 64"
            );
        }
    }
    Ok(())
}

#[test]
fn calls_of_real_sizes_stay_within_their_budget() -> Result<()> {
    use DType::{Bf16, F16, F32, I32, I64, U8};
    for (threads, budget) in [(2, 64 * MB), (64, 256 * MB)] {
        let backend = open(Options::new().threads(threads))?;
        let zeros = |shape: &[usize], dtype| backend.zeros(shape, dtype);
        let check = |name: &str, call: &dyn Fn() -> Result<Vec<Tensor>>| {
            let bytes = scratch(&backend, call).unwrap();
            assert!(bytes <= budget, "{name} takes {bytes} bytes on {threads} threads");
            backend.trim();
        };
        let x = zeros(&[200_000_000], U8)?;
        check("a sum of bytes", &|| Ok(vec![x.sum(..)?]));
        let x = zeros(&[64, 64, 112, 112], F32)?;
        check("a sum by channel", &|| Ok(vec![x.sum([0, 2, 3])?]));
        let x = zeros(&[1000], F32)?.expand([100_000, 1000])?;
        check("a sum of repeats", &|| Ok(vec![x.sum(..)?]));
        let (table, rows) = (zeros(&[60_000, 785], F16)?.slice(1, 1..)?, zeros(&[128], I64)?);
        check("a gather", &|| Ok(vec![table.gather_rows(&rows)?]));
        let (q, mask) = (zeros(&[2, 16, 2048, 1], F16)?, zeros(&[2048], F16)?);
        check("masked attention", &|| {
            Ok(vec![q.attention(&q, &q, Some(&mask), Attention::new())?.0])
        });
        for dtype in [Bf16, I32] {
            let (shared, many) = (zeros(&[512, 512], dtype)?, zeros(&[300, 512, 1], dtype)?);
            check("a shared side", &|| Ok(vec![shared.matmul(&many)?]));
        }
        let (q, k) = (zeros(&[1, 1, 1, 128], F32)?, zeros(&[1, 1, 65_536, 128], F32)?);
        check("one query", &|| Ok(vec![q.attention(&k, &k, None, Attention::new())?.0]));
        let (x, w) = (zeros(&[16, 512, 28, 28], F32)?, zeros(&[512, 512, 3, 3], F32)?);
        check("a convolution's gradients", &|| {
            let conv = Conv2d::new().padding([1, 1]);
            let gradients = x.conv2d_backward(Some(&x), Some(&w), conv, [Out::New; 3])?;
            Ok(gradients.into_iter().flatten().collect())
        });
    }
    Ok(())
}

#[test]
fn long_windows_and_axes_need_no_long_tables() -> Result<()> {
    let backend = open(Options::new().threads(1).memory_cap(1 << 20))?;
    let x = backend.ones([1, 1, 1, 10_000], DType::F32)?;
    // A list for each window would be 80 MB.
    let pool = Pool2d::new([1, 512], [1, 1]);
    let y = x.avg_pool2d(pool)?;
    assert!(y.to_vec::<f32>()?.iter().all(|&mean| mean == 1.0));
    assert_eq!(x.avg_pool2d_backward(&y, pool)?.sum(..)?.item::<f32>()?, y.len() as f32);
    assert_eq!(x.upsample2d(Upsample2d::new([1, 100_000]))?.sum(..)?.item::<f32>()?, 1e5);
    assert_eq!(backend.ones([2, 50_000], DType::F32)?.argmax(0)?.max(..)?.item::<i64>()?, 0);
    Ok(())
}

/// Runs `update` on tensors of these shapes under ever larger memory caps, until it fits.
#[track_caller]
fn assert_all_or_nothing<const N: usize>(
    tensors: [(&[usize], DType); N],
    update: impl Fn(&[Tensor; N]) -> Result<()>,
) {
    let contents = |all: &[Tensor; N]| all.each_ref().map(bytes);
    let reference = nn_check::reference().unwrap();
    let originals = tensors.map(|(shape, dtype)| {
        reference.uniform(shape, 1.0, 2.0, shape.len() as u64).unwrap().cast(dtype).unwrap()
    });
    let attempt = |options: Options| {
        let backend = open(options.threads(1)).unwrap();
        let all = originals.each_ref().map(|tensor| tensor.to_backend(&backend).unwrap());
        (backend.memory().in_use, update(&all), contents(&all))
    };
    let (before, (mut cap, _, after)) = (contents(&originals), attempt(Options::new()));
    assert!(before != after);
    loop {
        let (_, outcome, now) = attempt(Options::new().memory_cap(cap));
        let Err(error) = outcome else { return assert!(now == after, "under a cap of {cap}") };
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(now == before, "it wrote something under a cap of {cap}");
        cap += 128 + cap / 64;
    }
}

#[test]
fn a_call_that_runs_out_of_memory_has_written_nothing() {
    use DType::{F16, F32};
    let (half, single) = ((&[6, 40][..], F16), (&[6, 40][..], F32));
    assert_all_or_nothing([half; 4], |[p, g, m, v]| p.adam_update(g, m, v, Adam::new(0.5)));
    assert_all_or_nothing([half, (&[40], F32), (&[40], F32)], |[x, mean, var]| {
        x.batch_norm(None, None, Some([mean, var]), BatchNorm::new(true)).map(drop)
    });
    assert_all_or_nothing([single, (&[12, 40], F32)], |[x, y]| {
        let cat = x.backend().call(Op::Cat).inputs([x, x]).param("axis", 0);
        cat.output(Out::Accumulate(y, 1.0)).run().map(drop)
    });
    assert_all_or_nothing([single, (&[6, 1], F32), single], |[x, statistic, dx]| {
        let outputs = [Out::Accumulate(dx, 1.0), Out::New, Out::New];
        x.layer_norm_backward(x, [statistic; 2], None, outputs).map(drop)
    });
    let (image, filter) = ((&[3, 16, 8, 8][..], F16), (&[16, 16, 3, 3][..], F16));
    assert_all_or_nothing([image, filter, image, filter, (&[16], F16)], |[x, w, dx, dw, db]| {
        let outputs = [dx, dw, db].map(|gradient| Out::Accumulate(gradient, 1.0));
        x.conv2d_backward(Some(x), Some(w), Conv2d::new().padding([1, 1]), outputs).map(drop)
    });
    let weights = (&[40, 40][..], F16);
    assert_all_or_nothing([half, weights, half, weights], |[x, w, dx, dw]| {
        let outputs = [Out::Accumulate(dx, 1.0), Out::Accumulate(dw, 1.0), Out::New];
        x.linear_backward(Some(x), Some(w), outputs).map(drop)
    });
}
