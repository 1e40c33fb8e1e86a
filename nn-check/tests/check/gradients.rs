//! Every backward operation against central differences of its forward one, in f64.

use nn_host::params::{
    Attention, BatchNorm, Conv2d, CrossEntropy, Mse, NllLoss, NllLossBackward, Pool2d, Random,
    Upsample2d,
};
use nn_host::{Activation, Backend, DType, Interpolation, Ints, Out, Reduction, Result, Tensor};

const ALL: [Out; 3] = [Out::New; 3];

fn random(backend: &Backend, shape: &[usize], seed: u64) -> Result<Tensor> {
    backend.random(Random::new(shape.into_dims()?, seed).p1(-2.0).p2(2.0).dtype(DType::F64))
}

fn all(gradients: Result<[Option<Tensor>; 3]>) -> Result<[Tensor; 3]> {
    Ok(gradients?.map(Option::unwrap))
}

/// Compares `backward(inputs, dy)` with the slope of `sum(forward(inputs) * dy)` in each element.
fn check<const N: usize>(
    backend: &Backend,
    what: impl std::fmt::Debug,
    shapes: [&[usize]; N],
    forward: impl Fn(&[Tensor; N]) -> Result<Tensor>,
    backward: impl Fn(&[Tensor; N], &Tensor) -> Result<[Tensor; N]>,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let inputs = std::array::from_fn(|i| random(backend, shapes[i], i as u64).unwrap());
    let dy = random(backend, forward(&inputs)?.shape(), 99)?;
    for (index, (input, gradient)) in inputs.iter().zip(backward(&inputs, &dy)?).enumerate() {
        assert_eq!(gradient.shape(), input.shape(), "{what:?}");
        let (start, gradient) = (input.to_vec::<f64>()?, gradient.to_vec::<f64>()?);
        assert!(gradient.iter().any(|slope| slope.abs() > 1e-3), "{what:?} has no slope");
        for (i, slope) in gradient.into_iter().enumerate() {
            let at = |step: f64| {
                let mut moved = start.clone();
                moved[i] += step;
                input.write(&moved)?;
                forward(&inputs)?.mul(&dy)?.sum(..)?.item::<f64>()
            };
            let measured = (at(STEP)? - at(-STEP)?) / (2.0 * STEP);
            let near = (slope - measured).abs() <= 1e-6 * (1.0 + slope.abs());
            assert!(near, "{what:?}: element {i} of gradient {index} is {slope}, not {measured}");
        }
        input.write(&start)?;
    }
    Ok(())
}

fn activations(backend: &Backend) -> Result<()> {
    Activation::ALL.iter().try_for_each(|&kind| {
        // Four times the range reaches past relu6's upper knee.
        let forward = |[x]: &[Tensor; 1]| x.mul(4)?.activate(kind);
        check(backend, kind, [&[37]], forward, |inputs, dy| {
            let saved = if kind.saves_input() { inputs[0].mul(4)? } else { forward(inputs)? };
            Ok([saved.activation_backward(dy, kind)?.mul(4)?])
        })
    })
}

fn linear(backend: &Backend) -> Result<()> {
    check(
        backend,
        "linear",
        [&[2, 3, 5], &[4, 5], &[4]],
        |[x, w, b]| x.linear(w, Some(b), Activation::Identity),
        |[x, w, _], dy| all(dy.linear_backward(Some(x), Some(w), ALL)),
    )
}

fn softmaxes(backend: &Backend) -> Result<()> {
    (0..3).try_for_each(|axis| {
        let shape: [&[usize]; 1] = [&[2, 5, 3]];
        check(
            backend,
            ("softmax", axis),
            shape,
            |[x]| x.softmax(axis),
            |[x], dy| Ok([x.softmax(axis)?.softmax_backward(dy, axis)?]),
        )?;
        check(
            backend,
            ("log_softmax", axis),
            shape,
            |[x]| x.log_softmax(axis),
            |[x], dy| Ok([x.log_softmax(axis)?.log_softmax_backward(dy, axis)?]),
        )
    })
}

fn losses(backend: &Backend) -> Result<()> {
    let labels = backend.tensor(&[2_i64, -100, 0, 2])?;
    let (weights, target) = (random(backend, &[4], 7)?, random(backend, &[4, 3], 8)?);
    // The second result of a fused loss is the gradient for a dy of ones.
    let scaled = |gradient: Tensor, dy: &Tensor| Ok([gradient.mul(&dy.reshape([-1, 1])?)?]);
    Reduction::ALL.iter().try_for_each(|&reduction| {
        let nll = NllLoss::new().reduction(reduction).scale(0.7).ignore_index(Some(-100));
        let back = NllLossBackward::new(3).reduction(reduction).scale(0.7).ignore_index(Some(-100));
        check(
            backend,
            nll,
            [&[4, 3]],
            |[x]| x.nll_loss(&labels, nll),
            |_, dy| Ok([dy.nll_loss_backward(&labels, back)?]),
        )?;
        let params = CrossEntropy::new().reduction(reduction).ignore_index(Some(-100));
        let both = |[x]: &[Tensor; 1]| x.cross_entropy(&labels, Some(&weights), params);
        check(backend, params, [&[4, 3]], |x| Ok(both(x)?.0), |x, dy| scaled(both(x)?.1, dy))?;
        let params = Mse::new().reduction(reduction);
        let both = |[x]: &[Tensor; 1]| x.mse(&target, Some(&weights), params);
        check(backend, params, [&[4, 3]], |x| Ok(both(x)?.0), |x, dy| scaled(both(x)?.1, dy))
    })
}

fn norms(backend: &Backend) -> Result<()> {
    let norm = |[x, gamma, beta]: &[Tensor; 3]| x.layer_norm(Some(gamma), Some(beta), 0.1);
    let shapes: [&[usize]; 3] = [&[2, 3, 5], &[5], &[5]];
    check(
        backend,
        "layer_norm",
        shapes,
        |inputs| Ok(norm(inputs)?.0),
        |inputs, dy| {
            let (_, mean, rstd) = norm(inputs)?;
            all(inputs[0].layer_norm_backward(dy, [&mean, &rstd], Some(&inputs[1]), ALL))
        },
    )?;
    let (running_mean, running_var) = (random(backend, &[3], 7)?, random(backend, &[3], 8)?.abs()?);
    [true, false].into_iter().try_for_each(|training| {
        let params = BatchNorm::new(training).eps(0.1);
        let norm = |[x, gamma, beta]: &[Tensor; 3]| {
            x.batch_norm(Some(gamma), Some(beta), Some([&running_mean, &running_var]), params)
        };
        let shapes: [&[usize]; 3] = [&[2, 3, 2, 3], &[3], &[3]];
        check(
            backend,
            params,
            shapes,
            |inputs| Ok(norm(inputs)?.0),
            |inputs, dy| {
                let (_, mean, rstd) = norm(inputs)?;
                all(inputs[0].batch_norm_backward(
                    dy,
                    [&mean, &rstd],
                    Some(&inputs[1]),
                    training,
                    ALL,
                ))
            },
        )
    })
}

fn rms_and_group_norms(backend: &Backend) -> Result<()> {
    let norm = |[x, gamma]: &[Tensor; 2]| x.rms_norm(Some(gamma), 0.1);
    check(
        backend,
        "rms_norm",
        [&[2, 3, 5], &[5]],
        |inputs| Ok(norm(inputs)?.0),
        |inputs @ [x, gamma], dy| {
            let gradients =
                x.rms_norm_backward(dy, &norm(inputs)?.1, Some(gamma), [Out::New; 2])?;
            Ok(gradients.map(Option::unwrap))
        },
    )?;
    [1, 2, 6].into_iter().try_for_each(|groups| {
        let norm =
            |[x, gamma, beta]: &[Tensor; 3]| x.group_norm(Some(gamma), Some(beta), groups, 0.1);
        check(
            backend,
            ("group_norm", groups),
            [&[2, 6, 2, 3], &[6], &[6]],
            |inputs| Ok(norm(inputs)?.0),
            |inputs @ [x, gamma, _], dy| {
                let (_, mean, rstd) = norm(inputs)?;
                all(x.group_norm_backward(dy, [&mean, &rstd], Some(gamma), groups, ALL))
            },
        )
    })
}

fn convolutions(backend: &Backend) -> Result<()> {
    let conv = Conv2d::new();
    [
        (conv.padding([1, 1]), [3, 4, 3, 3]),
        (conv.stride([2, 4]), [2, 4, 2, 2]),
        (conv.stride([1, 2]).padding([3, 0]).dilation([2, 3]), [2, 4, 3, 2]),
        (conv.groups(2).stride([2, 1]), [6, 2, 2, 3]),
        (conv.groups(4).padding([1, 1]), [4, 1, 3, 3]),
    ]
    .into_iter()
    .try_for_each(|(conv, w)| {
        check(
            backend,
            conv,
            [&[2, 4, 5, 7], &w, &w[..1]],
            |[x, w, b]| x.conv2d(w, Some(b), conv),
            |[x, w, _], dy| all(dy.conv2d_backward(Some(x), Some(w), conv, ALL)),
        )
    })
}

fn pooling(backend: &Backend) -> Result<()> {
    let shape: [&[usize]; 1] = [&[1, 2, 6, 7]];
    let overlapping = Pool2d::new([3, 4], [2, 3]).padding([1, 1]);
    let hanging = overlapping.ceil_mode(true);
    for pool in
        [Pool2d::new([2, 2], [2, 3]), overlapping, hanging, hanging.count_include_pad(false)]
    {
        check(
            backend,
            ("max", pool),
            shape,
            |[x]| x.max_pool2d(pool),
            |[x], dy| Ok([x.max_pool2d_backward(dy, pool)?]),
        )?;
        check(
            backend,
            ("avg", pool),
            shape,
            |[x]| x.avg_pool2d(pool),
            |[x], dy| Ok([x.avg_pool2d_backward(dy, pool)?]),
        )?;
    }
    for size in [[1, 1], [4, 3], [9, 15]] {
        check(
            backend,
            ("adaptive", size),
            shape,
            |[x]| x.adaptive_avg_pool2d(size),
            |[x], dy| Ok([x.adaptive_avg_pool2d_backward(dy, size)?]),
        )?;
    }
    let modes = Interpolation::ALL.iter().map(|&mode| Upsample2d::new([13, 4]).mode(mode));
    let aligned = Upsample2d::new([5, 9]).mode(Interpolation::Bilinear).align_corners(true);
    modes.chain([aligned]).try_for_each(|resize| {
        check(
            backend,
            resize,
            shape,
            |[x]| x.upsample2d(resize),
            |[x], dy| Ok([x.upsample2d_backward(dy, resize)?]),
        )
    })
}

fn tables(backend: &Backend) -> Result<()> {
    let indices = backend.tensor(&[[3_i32, 0], [3, 1]])?;
    check(
        backend,
        "gather_rows",
        [&[4, 3]],
        |[table]| table.gather_rows(&indices),
        |[table], dy| {
            let gradient = table.zeros_like()?;
            gradient.scatter_add_rows(&indices, dy)?;
            Ok([gradient])
        },
    )
}

fn attention(backend: &Backend) -> Result<()> {
    let (yes, no) = (true, false);
    let seen = backend.tensor(&[[yes, no, yes, yes], [no, no, no, no], [no, yes, yes, yes]])?;
    let added = random(backend, &[4, 1, 4], 7)?;
    let (plain, causal) = (Attention::new(), Attention::new().causal(true));
    [(plain, None), (causal, None), (causal, Some(&seen)), (plain.scale(Some(0.3)), Some(&added))]
        .into_iter()
        .try_for_each(|(params, mask)| {
            let forward = |[q, k, v]: &[Tensor; 3]| q.attention(k, v, mask, params);
            let shapes: [&[usize]; 3] = [&[1, 4, 3, 2], &[1, 2, 4, 2], &[1, 2, 4, 3]];
            check(
                backend,
                params,
                shapes,
                |inputs| Ok(forward(inputs)?.0),
                |inputs, dy| {
                    let ([q, k, v], (y, lse)) = (inputs, forward(inputs)?);
                    all(q.attention_backward([k, v], dy, mask, Some([&y, &lse]), params, ALL))
                },
            )
        })
}

// The GPU plugins leave f64 to a fallback, and the kit compares their f32 with the reference.
on_every_backend!(@on reference, cpu: {
    activations, linear, softmaxes, losses, norms, rms_and_group_norms, convolutions, pooling,
    tables, attention
});
