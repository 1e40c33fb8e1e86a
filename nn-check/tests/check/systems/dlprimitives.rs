//! dlprimitives' dlprim::core.

use crate::common::assert_is;
use nn_host::params::{BatchNorm, Conv2d, NllLoss, Pool2d, Random, Upsample2d};
use nn_host::{
    Activation, Backend, DType, Distribution, Interpolation, Op, Out, Reduction, Result, Tensor,
};

fn image<const N: usize>(backend: &Backend, values: [i8; N], height: usize) -> Result<Tensor> {
    backend.from_slice(&values.map(f32::from), [1, 1, height, N / height])
}

fn products(backend: &Backend) -> Result<()> {
    let (x, w) =
        (backend.tensor(&[[1.0_f32, 2.0]])?, backend.tensor(&[[3.0_f32, 1.0], [-2.0, 0.0]])?);
    let b = backend.tensor(&[2.0_f32, 1.0])?;
    assert_is(&x.linear(&w, Some(&b), Activation::Relu6)?, &[1, 2], [6, 0]);
    let (dy, dx, dw) = (backend.tensor(&[[1.0_f32, 3.0]])?, x.ones_like()?, w.ones_like()?);
    dy.linear_backward(None, Some(&w), [Out::Accumulate(&dx, 0.5), Out::Skip, Out::Skip])?;
    assert_is(&dx, &[1, 2], [-2.5, 1.5]);
    dy.linear_backward(Some(&x), None, [Out::Skip, Out::Accumulate(&dw, 1.0), Out::Skip])?;
    assert_is(&dw, &[2, 2], [2, 3, 4, 7]);

    let (x, w) = (image(backend, [1, 2, 3, 4, 5, 6], 2)?, image(backend, [2, -1], 1)?);
    let (conv, b) = (Conv2d::new(), backend.tensor(&[-1.0_f32])?);
    assert_is(
        &x.conv2d(&w, Some(&b), conv.activation(Activation::Relu))?,
        &[1, 1, 2, 2],
        [0, 0, 2, 3],
    );
    let (dy, dx, dw) = (image(backend, [1, 0, 2, 1], 2)?, x.ones_like()?, w.ones_like()?);
    dy.conv2d_backward(None, Some(&w), conv, [Out::Accumulate(&dx, 2.0), Out::Skip, Out::Skip])?;
    assert_is(&dx, &[1, 1, 2, 3], [4, 1, 2, 6, 2, 1]);
    dy.conv2d_backward(Some(&x), None, conv, [Out::Skip, Out::Accumulate(&dw, 1.0), Out::Skip])?;
    assert_is(&dw, &[1, 1, 1, 2], [15, 19]);

    let (t, bias) = (x.view([1, 2, 1, 3])?, backend.tensor(&[10.0_f32, 20.0])?);
    t.add_(&bias.view([-1, 1, 1])?)?;
    assert_is(&t, &[1, 2, 1, 3], [11, 12, 13, 24, 25, 26]);
    backend
        .call(Op::Sum)
        .input(&t)
        .param("axes", [0, 2, 3])
        .output(Out::Accumulate(&bias, 1.0))
        .run()?;
    assert_is(&bias, &[2], [46, 95]);
    Ok(())
}

fn batch_norm(backend: &Backend) -> Result<()> {
    let x = backend.tensor(&[[1.0_f32], [5.0], [1.0], [5.0]])?;
    let (gamma, beta) = (backend.tensor(&[3.0_f32])?, backend.tensor(&[1.0_f32])?);
    let running = [&gamma.zeros_like()?, &gamma.zeros_like()?];
    let params = BatchNorm::new(true).momentum(0.75).eps(0.0);
    let (y, mean, rstd) = x.batch_norm(Some(&gamma), Some(&beta), Some(running), params)?;
    assert_is(&y, &[4, 1], [-2, 4, -2, 4]);
    assert_is(
        &Tensor::cat([&mean, &rstd, running[0], running[1]], 0)?,
        &[4],
        [3.0, 0.5, 2.25, 4.0],
    );
    let (frozen, ..) = x.batch_norm(None, None, Some(running), BatchNorm::new(false).eps(0.0))?;
    assert_is(&frozen, &[4, 1], [-0.625, 1.375, -0.625, 1.375]);
    let dy = backend.tensor(&[[4.0_f32], [0.0], [0.0], [0.0]])?;
    let gradients =
        x.batch_norm_backward(&dy, [&mean, &rstd], Some(&gamma), true, [Out::New; 3])?;
    let [dx, dgamma, dbeta] = gradients.map(Option::unwrap);
    assert_is(&dx, &[4, 1], [3, 0, -3, 0]);
    assert_is(&Tensor::cat([&dgamma, &dbeta], 0)?, &[2], [-4, 4]);
    Ok(())
}

fn pooling(backend: &Backend) -> Result<()> {
    let (x, dy) = (image(backend, [1, 7, 3], 1)?, image(backend, [2, 4], 1)?);
    let pool = Pool2d::new([1, 2], [1, 2]).padding([0, 1]).count_include_pad(false);
    assert_is(&x.max_pool2d(pool)?, &[1, 1, 1, 2], [1, 7]);
    assert_is(&x.max_pool2d_backward(&dy, pool)?, &[1, 1, 1, 3], [2, 4, 0]);
    assert_is(&x.avg_pool2d(pool)?, &[1, 1, 1, 2], [1, 5]);
    assert_is(&x.avg_pool2d_backward(&dy, pool)?, &[1, 1, 1, 3], [2, 2, 2]);
    assert_is(&x.avg_pool2d(Pool2d::new([1, 3], [1, 1]))?, &[1, 1, 1, 1], [11.0 / 3.0]);
    let sizes =
        [false, true].map(|ceil_mode| nn_host::pool_output_size(6, 3, 2, 0, ceil_mode).unwrap());
    assert_eq!(sizes, [2, 3]);

    let resize = Upsample2d::new([1, 4]);
    assert_is(&dy.upsample2d(resize)?, &[1, 1, 1, 4], [2, 2, 4, 4]);
    assert_is(
        &dy.upsample2d(resize.mode(Interpolation::Bilinear))?,
        &[1, 1, 1, 4],
        [2.0, 2.5, 3.5, 4.0],
    );
    assert_is(
        &dy.upsample2d_backward(&image(backend, [1, 2, 3, 4], 1)?, resize)?,
        &[1, 1, 1, 2],
        [3, 7],
    );
    Ok(())
}

fn fills_and_copies(backend: &Backend) -> Result<()> {
    let t = backend.zeros([2, 3], DType::F32)?;
    t.fill_(f32::NAN)?;
    t.mul_(0)?;
    assert_is(&t, &[2, 3], [f64::NAN; 6]);
    t.fill_(2)?;
    t.mul_(1.5)?;
    let source = backend.tensor(&[[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]])?;
    t.slice_assign(&source.slice(1, 0..2)?, 1, 1, 2.0)?;
    assert_is(&t, &[2, 3], [3, 7, 8, 3, 10, 11]);
    t.as_strided(&[2], &[5], 0)?.copy_from(&source.as_strided(&[2], &[2], 1)?)?;
    assert_is(&t, &[2, 3], [2, 7, 8, 3, 10, 4]);
    backend.call(Op::Add).inputs([&source, &source]).output(&t).run()?;
    assert_is(&t, &[2, 3], [2, 4, 6, 8, 10, 12]);

    // The first block of Philox4x32-10 for a key and a counter of zero.
    let u = [0x66_27e8, 0xe1_69c5, 0xbc_57ac, 0x9b_00db]
        .map(|bits| f64::from(bits) / f64::from(1 << 24));
    let (random, t) = (Random::new([4].into(), 0), backend.zeros(4, DType::F32)?);
    let fill = |params: Random| backend.call(Op::Random).params(params).output(&t).tensor();
    assert_is(&fill(random.p1(1.0).p2(3.0))?, &[4], u.map(|u| 1.0 + 2.0 * u));
    assert_is(&fill(random.distribution(Distribution::Bernoulli).p1(0.7))?, &[4], [1, 0, 0, 1]);
    let first = (-2.0 * (1.0 - u[0]).ln()).sqrt() * (std::f64::consts::TAU * u[1]).cos();
    assert_is(&fill(random.distribution(Distribution::Normal))?.slice(0, ..1)?, &[1], [first]);
    assert_eq!(
        fill(random.offset(1))?.to_vec::<f32>()?,
        backend.uniform(8, 0.0, 1.0, 0)?.to_vec::<f32>()?[4..]
    );
    Ok(())
}

fn activations_and_losses(backend: &Backend) -> Result<()> {
    let (y, dy) = (backend.tensor(&[[-1.0_f32, 3.0]])?, backend.tensor(&[[4.0_f32, 8.0]])?);
    backend.call(Activation::Relu.op()).input(&y).output(&y).run()?;
    assert_is(&y, &[1, 2], [0, 3]);
    let dx = y.ones_like()?;
    let into = |factor| Out::Accumulate(&dx, factor);
    backend
        .call(Op::ActivationBackward)
        .inputs([&y, &dy])
        .param("kind", "relu")
        .output(into(0.5))
        .run()?;
    assert_is(&dx, &[1, 2], [0.5, 8.5]);

    let x = backend.tensor(&[[0.0_f32, 3.0_f32.ln()]])?;
    let (p, logp) = (x.softmax(1)?, x.log_softmax(1)?);
    assert_is(&p, &[1, 2], [0.25, 0.75]);
    assert_is(&logp, &[1, 2], [0.25, 0.75].map(f64::ln));
    backend.call(Op::SoftmaxBackward).inputs([&p, &dy]).param("axis", 1).output(into(1.0)).run()?;
    assert_is(&dx, &[1, 2], [-0.25, 9.25]);
    assert_is(&logp.log_softmax_backward(&dy, 1)?, &[1, 2], [1, -1]);

    let (label, loss) = (backend.tensor(&[0_i32])?, NllLoss::new().scale(0.5));
    assert_is(&logp.nll_loss(&label, loss.reduction(Reduction::Sum))?, &[], [2_f64.ln()]);
    assert_is(&logp.nll_loss(&label, loss.reduction(Reduction::None))?, &[1], [2_f64.ln()]);
    let slope = backend.tensor(&4.0_f32)?;
    let backward = backend.call(Op::NllLossBackward).inputs([&label, &slope]).param("classes", 2);
    backward.param("reduction", "sum").param("scale", 0.5).output(into(1.0)).run()?;
    assert_is(&dx, &[1, 2], [-2.25, 9.25]);
    assert!(
        logp.nll_loss(&backend.tensor(&[2_i32])?, loss)
            .and_then(|loss| loss.item::<f32>())
            .is_err()
    );
    Ok(())
}

fn programs(backend: &Backend) -> Result<()> {
    let (a, b) =
        (backend.tensor(&[[1.0_f32, 2.0], [3.0, 4.0]])?, backend.tensor(&[10.0_f32, 20.0])?);
    let (c, code) = (a.zeros_like()?, "y0 = x0*w0 + x1;");
    backend.pointwise(code).inputs([&a, &a]).weight(0.5).output(&c).run()?;
    assert_is(&c, &[2, 2], [1.5, 3.0, 4.5, 6.0]);
    assert_is(
        &backend.pointwise(code).inputs([&a, &b]).weight(2).tensor()?,
        &[2, 2],
        [12, 24, 16, 28],
    );
    let halved = backend.pointwise("y0 = x0 * (w0 / 2);").input(&b).weight_as(5, DType::I32);
    assert_is(&halved.tensor()?, &[2], [20, 40]);
    let y = backend.ones([2, 1], DType::F32)?;
    let dot = backend.pointwise_reduce("y0 = x0 * x1;", "reduce_y0 = 0;", "reduce_y0 += y0;");
    dot.inputs([&a, &b]).axes(1).alpha(0.1).output(Out::Accumulate(&y, 2.0)).run()?;
    assert_is(&y, &[2, 1], [7, 13]);
    Ok(())
}

on_every_backend!(
    products,
    batch_norm,
    pooling,
    fills_and_copies,
    activations_and_losses,
    programs
);
