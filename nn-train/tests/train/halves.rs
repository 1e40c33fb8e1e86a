//! Gradients in f16 and bf16, at sizes where a 16-bit intermediate would lose them.

use crate::{assert_close, assert_fails, fast_backends, grad, reference, values};
use nn_host::params::{Conv2d, Conv3d, CrossEntropy, Mse, NllLoss, Pad, Pool2d};
use nn_host::{Activation, Backend, DType, PadMode, Reduction, Result, Tensor};
use nn_train::layers::Dropout;
use nn_train::{Init, Optimizer, Var};

fn backends() -> Vec<Backend> {
    fast_backends().into_iter().chain([reference()]).collect()
}

fn tensor(backend: &Backend, data: &[f64], dtype: DType) -> Result<Tensor> {
    reference().tensor(data)?.cast(dtype)?.to_backend(backend)
}

/// A constant beside a value. Every dtype must hold the data exactly.
fn beside(x: &Var, data: &[f64]) -> Result<Var> {
    tensor(x.backend(), data, x.dtype()).map(Var::from)
}

/// Checks that the gradient of `f`, where that of each result is `dy`, is the one of f64 to within
/// one step of the 16-bit dtype.
fn check(backends: &[Backend], name: &str, x: &[f64], dy: f64, f: impl Fn(&Var) -> Result<Var>) {
    let gradient = |backend: &Backend, x: &[f64], dtype| -> Result<Vec<f64>> {
        let x = Var::parameter(tensor(backend, x, dtype)?)?;
        let y = f(&x)?;
        y.backward_with(&backend.full(y.shape(), dy, y.dtype())?)?;
        assert_eq!(x.grad().unwrap().dtype(), dtype, "{name}");
        Ok(grad(&x))
    };
    for (dtype, relative, least) in [(DType::F16, 1e-3, 6e-8), (DType::Bf16, 8e-3, 0.0)] {
        let x = values(&tensor(&reference(), x, dtype).unwrap());
        let want = gradient(&reference(), &x, DType::F64).unwrap();
        assert!(want.iter().any(|slope| slope.abs() > 1e-6), "{name} proves nothing: {want:?}");
        for backend in backends {
            let what = format!("{name} in {dtype} on {}", backend.name());
            let got = gradient(backend, &x, dtype).unwrap_or_else(|why| panic!("{what}: {why}"));
            for (at, (got, want)) in got.iter().zip(&want).enumerate() {
                let is_close = (got - want).abs() <= relative * want.abs() + least;
                assert!(is_close, "{what}: element {at} is {got}, not {want}");
            }
        }
    }
}

/// Each line is the input, the gradient of every result, and the function.
macro_rules! each {
    (|$x:ident| $($data:expr, $dy:expr, $body:expr;)+) => {{
        let backends = backends();
        $(check(&backends, stringify!($body), &$data, $dy, |$x| $body);)+
    }};
}

const SMALL: f64 = 1.0 / 128.0;
const LARGE: f64 = 32768.0;

#[test]
fn a_loss_is_scaled_before_its_gradient_is_rounded() {
    for &reduction in Reduction::ALL {
        let label = |x: &Var| x.backend().tensor(&[0]);
        let entropy = |x: &Var, weights: Option<&Tensor>| {
            let params = CrossEntropy::new().reduction(reduction);
            x.unsqueeze(0)?.cross_entropy(&label(x)?, weights, params)
        };
        let nll = |x: &Var| x.nll_loss(&label(x)?, NllLoss::new().reduction(reduction));
        let mse = |out: &Var, target: &Var| {
            out.unsqueeze(0)?.mse(&target.unsqueeze(0)?, None, Mse::new().reduction(reduction))
        };
        let zeros = |x: &Var| x.value().zeros_like().map(Var::from);
        each!(|x|
            [0.0, 0.0], 1.0, entropy(x, None)?.mul(65536);
            [0.0, -3.0, -18.0], 1.0, entropy(x, None)?.mul(1024);
            [0.0, -3.0, -18.0], 1e7, entropy(x, Some(beside(x, &[SMALL])?.value()));
            [0.0, 0.0], 65536.0, nll(&x.unsqueeze(0)?.log_softmax(1)?);
            [0.0, -3.0, -11.0], 65536.0, nll(&x.unsqueeze(0)?.softmax(1)?.log()?);
            [0.25, -0.5], 65536.0, mse(x, &zeros(x)?);
            [1e-5; 1000], 1024.0, mse(x, &zeros(x)?);
            [1e-5; 1000], 1024.0, mse(&zeros(x)?, x);
            [6e4], SMALL, mse(x, &zeros(x)?);
        );
    }
}

#[test]
fn a_confident_prediction_keeps_its_scaled_gradient() -> Result<()> {
    for backend in backends() {
        let logits = Var::parameter(tensor(&backend, &[0.0, -18.0], DType::F16)?.view([1, 2])?)?;
        let loss = logits.cross_entropy(&backend.tensor(&[0])?, None, CrossEntropy::new())?;
        loss.mul(1024)?.backward()?;
        assert_close(backend.name(), &grad(&logits)[1..], &[1024.0 * (-18.0_f64).exp()], 6e-8);
    }
    Ok(())
}

#[test]
fn a_widened_loss_still_refuses_mixed_dtypes() -> Result<()> {
    let backend = reference();
    let out = Var::parameter(backend.ones([1, 2], DType::F16)?)?;
    for dtype in [DType::F32, DType::Bf16] {
        let target = Var::from(backend.ones([1, 2], dtype)?);
        assert_fails(out.mse(&target, None, Mse::new()), &["mse: target must be f16"]);
    }
    Ok(())
}

#[test]
fn functions_of_one_element() {
    each!(|x|
        [1e-5], SMALL, x.log();
        [6e4], LARGE, x.log1p();
        [1e-4, 6e4], SMALL, x.rsqrt();
        [6e4], LARGE, x.rsqrt();
        [1e-7, 6e4], 8.0, x.sqrt();
        [-18.0, -12.0], LARGE, x.exp();
        [12.0], SMALL, x.exp();
        [300.0, 6e4], LARGE, x.atan();
        [3.3, 4.3], LARGE, x.erf();
        [-18.0, 8.5], LARGE, x.sigmoid();
        [-4.6, 4.6], LARGE, x.tanh();
        [-20.0], 1.0, x.silu()?.mul(1e6);
        [0.0, -18.0], LARGE, x.softmax(0)?.select(0, 1);
        [0.0, -3.0, -18.0], LARGE, x.log_softmax(0)?.select(0, 0);
    );
}

#[test]
fn activations_inside_products() {
    let one = |x: &Var, shape: &[usize]| beside(x, &[1.0])?.view(shape);
    for (kind, data) in [(Activation::Sigmoid, [-18.0, 8.5]), (Activation::Tanh, [-4.6, 4.6])] {
        let conv = Conv2d::new().activation(kind);
        each!(|x|
            data, LARGE, x.unsqueeze(1)?.linear(&one(x, &[1, 1])?, None, kind);
            data, LARGE, x.view([1, 1, 1, 2])?.conv2d(&one(x, &[1; 4])?, None, conv);
        );
    }
}

#[test]
fn arithmetic() {
    each!(|x|
        [1e-3], SMALL, x.rdiv(1);
        [SMALL], LARGE, x.rdiv(1e-5);
        [100.0], LARGE, x.rdiv(1e-6);
        [300.0], SMALL, x.pow(3);
        [1e-3], LARGE, x.pow(4);
        [300.0], SMALL, x.pow(beside(x, &[3.0])?);
        [0.5], SMALL, x.rpow(1e6);
        [-26.0], LARGE, x.rpow(2);
        [1.0], LARGE, x.mul(1e-3)?.mul(100);
        [1.0], 1.0, x.mul(1e6)?.div(1e9);
        [1.0], 1.0, x.cast(DType::F32)?.cast(x.dtype())?.mul(1e-3)?.cast(DType::F32)?.mul(1e6);
    );
}

#[test]
fn reductions() {
    let ones = vec![1.0; 70_000];
    let spread: Vec<f64> = (0..70_000).map(|at| f64::from(at % 2) * 2e3 - 1e3).collect();
    each!(|x|
        ones, 1.0, x.max(..);
        ones, 1.0, x.min(..);
        ones, 1.0 / 1024.0, x.mul(1e4)?.mean(..);
        spread, 1.0 / 1024.0, x.var(.., 0);
        [6e4, -6e4, -6e4], SMALL, x.var(.., 1);
        [1000.0, 1000.5, 1000.5, 1008.0], 1.0, x.var(.., 0);
        ones[..4096], 1.0 / 65536.0, x.mul(1e4)?.view([1, 1, 64, 64])?.avg_pool2d(Pool2d::new([64; 2], [64; 2]));
    );
}

#[test]
fn sums_of_gradients() {
    let repeated = |term: &dyn Fn() -> Result<Var>| {
        let terms = (0..2200).map(|_| term()).collect::<Result<Vec<_>>>()?;
        Var::cat(&terms, 0)
    };
    let first = |x: &Var, count| x.backend().zeros(count, DType::I32);
    let opposed = |x: &Var| beside(x, &[512.0, -508.0]);
    each!(|x|
        [1.0], 1.0, repeated(&|| Ok(x.clone()));
        [1.0, 1.0], 1.0, repeated(&|| x.slice(0, ..1));
        [1.0], 1.0, repeated(&|| x.linear(&x.detach().unsqueeze(0)?, None, Activation::Identity));
        [1.0], 1.0, x.unsqueeze(0)?.gather_rows(&first(x, 5000)?);
        [1.0], 1.0, x.mul(SMALL)?.unsqueeze(0)?.gather_rows(&first(x, 70_000)?);
        [1.0], 256.0, x.mul(opposed(x)?);
        [1.0], 256.0, x.div(beside(x, &[1.0 / 512.0, -1.0 / 256.0, -1.0 / 128.0])?);
        [1.0], 256.0, x.mul(512)?.sub(x.mul(508)?);
        [1.0], 256.0, x.view([1, 1])?.matmul(&opposed(x)?.view([2, 1, 1])?);
        [1.0], 256.0, opposed(x)?.view([2, 1, 1])?.matmul(&x.view([1, 1, 1])?);
        [1.0], 1.0, x.mul(SMALL)?.expand(70_000);
    );
}

#[test]
fn indexing_scans_and_derived_methods() {
    let first = |x: &Var| x.backend().zeros(5000, DType::I32);
    let volume = |x: &Var| x.view([1, 1, -1, 1, 1]);
    each!(|x|
        [1.0], 64.0, x.mul(SMALL)?.gather(&first(x)?, 0);
        [1.0], 64.0, x.mul(SMALL)?.index_select(&first(x)?, 0);
        [1.0], 64.0, x.mul(SMALL)?.pad(Pad::new(0, 5000, 0).mode(PadMode::Replicate));
        [1.0], 64.0, x.mul(SMALL)?.repeat(5000);
        [1.0; 5000], 64.0, x.mul(SMALL)?.cumsum(0);
        [300.0, 300.0, 300.0], SMALL, x.cumprod(0);
        [300.0, 300.0, 300.0], SMALL, x.prod(0);
        [1000.0, 1000.5, 990.0], LARGE, x.logsumexp(0);
        [6e4, 6e4], 1.0, x.norm(2.0, 0);
        [-18.0], LARGE, x.softplus();
        [-1.0], 1.0, x.leaky_relu(1e-3)?.mul(1e6);
        [3e4, -4e4], 1.0, x.rms_norm(None, 1e-6)?.select(0, 0)?.mul(1e6);
        [1.0], 256.0, volume(x)?.conv3d(&volume(&beside(x, &[512.0, -508.0])?)?, None, Conv3d::new().padding([1, 0, 0]));
    );
}

#[test]
fn a_custom_backward_gets_its_results_dtype() {
    let negated =
        |x: &Var| Var::custom("negated", x.value().neg()?, [x], [], |dy, []| Ok([Some(dy.neg()?)]));
    each!(|x| [1.0], 1.0, negated(x)?.mul(3););
}

#[test]
fn clipping_does_not_round_its_factor() -> Result<()> {
    for backend in backends() {
        let x = Var::parameter(backend.zeros(4, DType::F16)?)?;
        let mut optimizer = Optimizer::sgd(&x, 1.0, 0.0)?.clip_norm(1.0 / 1024.0);
        optimizer.minimize(&x.mul(6e4)?.sum(..)?)?;
        assert_eq!(values(x.value()), [-1.0 / 2048.0; 4], "{backend:?}");
    }
    Ok(())
}

#[test]
fn dropout_does_not_round_its_scale() -> Result<()> {
    let backend = reference();
    let x = Var::from(backend.full(64, 221, DType::Bf16)?);
    let dropped = Dropout::new(&Init::new(&backend, 0), 0.1)?.forward(&x, true)?;
    assert_eq!(values(dropped.max(..)?.value()), [(221.0_f64 / 0.9).round()]);
    Ok(())
}
