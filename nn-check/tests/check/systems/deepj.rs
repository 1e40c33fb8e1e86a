//! DeepJ's TensorBackend.

use crate::common::{assert_is, sigmoid};
use nn_host::params::{Adam, CrossEntropy};
use nn_host::{Activation, Backend, Out, Result, Tensor};

const A: [f64; 6] = [1.0, 2.0, 6.0, 0.5, 4.0, 3.0];
const B: [f64; 6] = [2.0, -1.0, 4.0, 0.5, -2.0, 1.0];

fn matrix(backend: &Backend, values: [f64; 6]) -> Result<Tensor> {
    backend.from_slice(&values.map(|x| x as f32), [2, 3])
}

fn gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

/// Each with a tensor, a row vector, a column vector and a scalar, and in place.
fn arithmetic(backend: &Backend) -> Result<()> {
    let (a, b) = (matrix(backend, A)?, matrix(backend, B)?);
    let (row, column) = (b.slice(0, ..1)?, b.slice(1, ..1)?);
    macro_rules! check {
        ($($method:ident $in_place:ident $sign:tt),*) => {$(
            let want = |other: fn(usize) -> f64| (0..6).map(move |i| A[i] $sign other(i));
            assert_is(&a.$method(&b)?, &[2, 3], want(|i| B[i]));
            assert_is(&a.$method(&row)?, &[2, 3], want(|i| B[i % 3]));
            assert_is(&a.$method(&column)?, &[2, 3], want(|i| B[i / 3 * 3]));
            assert_is(&a.$method(4.0)?, &[2, 3], want(|_| 4.0));
            let own = a.copy()?;
            own.$in_place(&b)?;
            own.$in_place(4.0)?;
            assert_is(&own, &[2, 3], want(|i| B[i]).map(|x| x $sign 4.0));
        )*};
    }
    check!(add add_ +, sub sub_ -, mul mul_ *, div div_ /);
    assert_is(&a.matmul(&b.transpose()?)?, &[2, 2], [24.0, 2.5, 9.0, -4.75]);
    assert_is(&a.transpose()?.copy()?, &[3, 2], [1.0, 0.5, 2.0, 4.0, 6.0, 3.0]);
    Ok(())
}

fn functions(backend: &Backend) -> Result<()> {
    macro_rules! check {
        ($($method:ident $in_place:ident $values:ident $f:expr),*) => {$(
            let x = matrix(backend, $values)?;
            assert_is(&x.$method()?, &[2, 3], $values.map($f));
            x.$in_place()?;
            assert_is(&x, &[2, 3], $values.map($f));
        )*};
    }
    check!(sqrt sqrt_ A f64::sqrt, log log_ A f64::ln, neg neg_ B |x| -x, exp exp_ B f64::exp);
    check!(tanh tanh_ B f64::tanh, sigmoid sigmoid_ B sigmoid, relu relu_ B |x| x.max(0.0));
    check!(gelu_tanh gelu_tanh_ B gelu);
    let (a, b) = (matrix(backend, A)?, matrix(backend, B)?);
    assert_is(&b.clamp(-1.5, 1.5)?, &[2, 3], B.map(|x| x.clamp(-1.5, 1.5)));
    assert_is(&a.pow(1.5)?, &[2, 3], A.map(|x| x.powf(1.5)));
    // relu's input has the sign of its output, so either serves.
    assert_is(
        &b.activation_backward(&a, Activation::Relu)?,
        &[2, 3],
        [1.0, 0.0, 6.0, 0.5, 0.0, 3.0],
    );
    let slopes = (0..6).map(|i| A[i] * (gelu(B[i] + 1e-6) - gelu(B[i] - 1e-6)) / 2e-6);
    assert_is(&b.activation_backward(&a, Activation::GeluTanh)?, &[2, 3], slopes);
    Ok(())
}

fn reductions(backend: &Backend) -> Result<()> {
    let (a, b) = (matrix(backend, A)?, matrix(backend, B)?);
    assert_is(&a.sum_keepdim(0)?, &[1, 3], [1.5, 6.0, 9.0]);
    assert_is(&a.sum_keepdim(1)?, &[2, 1], [9.0, 7.5]);
    assert_is(&a.mean_keepdim(1)?, &[2, 1], [3.0, 2.5]);
    assert_is(&a.var_keepdim(1, 0)?, &[2, 1], [14.0 / 3.0, 6.5 / 3.0]);
    assert_is(&a.max_keepdim(1)?, &[2, 1], [6, 4]);
    assert_eq!((b.sum(..)?.item::<f32>()?, b.sum_abs(..)?.item::<f32>()?), (4.5, 10.5));
    Ok(())
}

fn training(backend: &Backend) -> Result<()> {
    let logits = matrix(backend, [1.0, 1.0, 2.0, 6.0, 1.0, 1.0].map(f64::ln))?;
    let (p, dy) = (logits.softmax(1)?, matrix(backend, [4.0, 0.0, 0.0, 0.0, 8.0, 0.0])?);
    assert_is(&p, &[2, 3], [0.25, 0.25, 0.5, 0.75, 0.125, 0.125]);
    assert_is(&p.softmax_backward(&dy, 1)?, &[2, 3], [0.75, -0.25, -0.5, -0.75, 0.875, -0.125]);
    let targets = backend.tensor(&[2_i32, 1])?;
    let (loss, gradient) = logits.cross_entropy(&targets, None, CrossEntropy::new())?;
    assert_is(&loss, &[], [4_f64.ln()]);
    assert_is(&gradient, &[2, 3], [0.125, 0.125, -0.25, 0.375, -0.4375, 0.0625]);

    let (standard, d) = (
        backend.tensor(&[[-1.0_f32, -1.0, 1.0, 1.0]])?,
        backend.tensor(&[[4.0_f32, 0.0, 0.0, 8.0]])?,
    );
    let std = backend.tensor(&[[2.0_f32]])?;
    let statistics = [&std.zeros_like()?, &std.ones_like()?];
    let [dx, ..] =
        standard.layer_norm_backward(&d, statistics, None, [Out::New, Out::Skip, Out::Skip])?;
    assert_is(&dx.unwrap().div(&std)?, &[1, 4], [1, -1, -2, 2]);

    let table = matrix(backend, A)?;
    table.scatter_add_rows(&backend.tensor(&[1_i32, 1])?, &dy)?;
    assert_is(&table, &[2, 3], [1.0, 2.0, 6.0, 4.5, 12.0, 3.0]);

    let (lr, decay, bc1, bc2) = (0.1, 0.5, 0.1, 0.001);
    let (w, m, v) = (matrix(backend, A)?, p.zeros_like()?, p.zeros_like()?);
    let step = Adam::new(lr / bc1).decay(1.0 - lr * decay).v_scale(1.0 / bc2);
    w.adam_update(&matrix(backend, B)?, &m, &v, step)?;
    assert_is(&w, &[2, 3], (0..6).map(|i| A[i] * (1.0 - lr * decay) - lr * B[i].signum()));
    Ok(())
}

fn resources(backend: &Backend) -> Result<()> {
    let y = backend.tensor(&[1.0_f32; 5000])?.neg()?;
    backend.sync()?;
    assert_eq!(y.to_vec::<f32>()?, [-1.0; 5000]);
    drop(y);
    assert!(backend.memory().pooled > 0);
    backend.trim();
    assert_eq!(backend.memory().pooled, 0);
    Ok(())
}

on_every_backend!(arithmetic, functions, reductions, training, resources);
