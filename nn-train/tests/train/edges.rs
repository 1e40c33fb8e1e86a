//! Gradients at ties, zeros and infinities, where differences say nothing, against PyTorch's in f64.

use crate::{fast_backends, grad, reference};
use nn_host::{Backend, DType, Result, ScatterReduction};
use nn_train::Var;

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// The results' gradients are 1, 2, 3 and so on.
fn check(backend: &Backend, name: &str, x: &[f32], f: fn(&Var) -> Result<Var>, want: &[f32]) {
    let x = Var::parameter(backend.tensor(x).unwrap()).unwrap();
    let y = f(&x).unwrap();
    let dy = backend.arange(1, y.value().len() + 1, 1, DType::F32).unwrap();
    y.backward_with(&dy.view(y.shape()).unwrap()).unwrap();
    let got = grad(&x);
    let agree = |(got, &want): (&f64, &f32)| {
        (got - f64::from(want)).abs() < 1e-5 || (got.is_nan() && want.is_nan())
    };
    assert!(got.iter().zip(want).all(agree), "{name} on {backend:?}: {got:?}, not {want:?}");
}

/// Each entry is the input, the function, and the input's gradient.
macro_rules! gradients {
    (|$x:ident| $([$($input:expr),*], $call:expr => [$($want:expr),*];)*) => {
        for backend in fast_backends().into_iter().chain([reference()]) {$(
            check(&backend, stringify!($call), &[$($input as f32),*], |$x| $call, &[$($want as f32),*]);
        )*}
    };
}

/// The first three elements are the target, and the others the source.
fn scatter(x: &Var, reduce: ScatterReduction) -> Result<Var> {
    x.slice(0, ..3)?.scatter(&x.backend().tensor(&[0, 0, 1, 1, 2])?, &x.slice(0, 3..)?, 0, reduce)
}

#[test]
fn ties_zeros_and_infinities() {
    gradients! { |x|
        [2, 1, 5, 2, 2, 3, 3, 4], scatter(x, ScatterReduction::Max)
            => [0.3333333, 0, 3, 0.3333333, 0.3333333, 1, 1, 0];
        [2, 4, 3, 2, 2, 3, 3, 4], scatter(x, ScatterReduction::Min)
            => [0.3333333, 0, 3, 0.3333333, 0.3333333, 1, 1, 0];
        [2, 0, 3, 4], x.cumprod(0) => [1, 118, 0, 0];
        [2, 0, 3, 0, 5], x.cumprod(0) => [1, 22, 0, 0, 0];
        [0, 2, 3], x.cumprod(0) => [23, 0, 0];
        [1, 2, 1, 2], Ok(x.sort(0, true)?.0) => [3, 1, 4, 2];
        [2, 0, 3], x.prod(0) => [0, 6, 0];
        [2, 0, 0], x.prod(0) => [0, 0, 0];
        [-INF, 0, 0], x.logsumexp(0) => [0, 0.5, 0.5];
        [-INF, -INF], x.logsumexp(0) => [NAN, NAN];
        [INF, 1], x.logsumexp(0) => [NAN, 0];
        [0, 0], x.norm(2.0, 0) => [0, 0];
        [0, 0], x.norm(3.0, 0) => [0, 0];
        [0, -4], x.norm(0.5, 0) => [0, -1];
        [1e-30, 1e20], x.norm(0.5, 0)?.mul(1e-25) => [1, 0];
        [0, -4], x.norm(1.0, 0) => [0, -1];
        [0, -4], x.norm(-1.0, 0) => [0, 0];
        [3, -3, 1], x.norm(f64::INFINITY, 0) => [0.5, -0.5, 0];
        [0, 0], x.norm(f64::INFINITY, 0) => [0, 0];
        [3e30, -4e30], x.norm(2.0, 0) => [0.6, -0.8];
        [-1, 0, 1], x.leaky_relu(0.25) => [0.25, 0.5, 3];
        [-INF, 0, 1000, INF], x.softplus() => [0, 1, 3, 4];
    }
}
