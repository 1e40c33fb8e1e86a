//! Peta::NN::Backend.

use crate::common::{assert_is, sigmoid};
use nn_host::params::{Adam, CrossEntropy, Mse, Sgd};
use nn_host::{Activation, Backend, ErrorKind, Out, Reduction, Registry, Result};

#[test]
fn names_available_try_and_create() -> Result<()> {
    let registry = Registry::empty().with_plugin::<nn_check::Reference>();
    assert_eq!(
        (registry.names(), registry.available()),
        (vec!["reference".into()], vec!["reference".into()])
    );
    assert_eq!(registry.open("reference")?.name(), "reference");
    assert_eq!(registry.open("pdl").unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

fn layers(backend: &Backend) -> Result<()> {
    let x = backend.from_slice(&[1.0_f32, 2.0, -3.0, 4.0], [2, 2])?;
    assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, -3.0, 4.0]);
    assert_is(&x.zeros_like()?, &[2, 2], [0; 4]);

    let (w, b) = (
        backend.tensor(&[[1.0_f32, 0.0], [2.0, 1.0], [0.0, -1.0]])?,
        backend.tensor(&[10.0_f32, 20.0, 30.0])?,
    );
    assert_is(&x.linear(&w, Some(&b), Activation::Identity)?, &[2, 3], [11, 24, 28, 7, 18, 26]);
    let dy = backend.tensor(&[[1.0_f32, 0.0, 2.0], [0.0, 1.0, 1.0]])?;
    let [dx, dw, db] = dy.linear_backward(Some(&x), Some(&w), [Out::New; 3])?.map(Option::unwrap);
    assert_is(&dx, &[2, 2], [1, -2, 2, 0]);
    assert_is(&dw, &[3, 2], [1, 2, -3, 4, -1, 8]);
    assert_is(&db, &[3], [1, 1, 3]);
    assert!(dy.linear_backward(Some(&x), None, [Out::Skip, Out::New, Out::New])?[0].is_none());

    let (inputs, twos) = ([1.0, 2.0, -3.0, 4.0], x.full_like(2)?);
    let activate = |kind, f: fn(f64) -> f64, slope: fn(f64) -> f64| -> Result<()> {
        let y = x.activate(kind)?;
        assert_is(&y, &[2, 2], inputs.map(f));
        assert_is(&y.activation_backward(&twos, kind)?, &[2, 2], inputs.map(|x| 2.0 * slope(f(x))));
        Ok(())
    };
    activate(Activation::Relu, |x| x.max(0.0), |y| f64::from(y > 0.0))?;
    activate(Activation::Tanh, f64::tanh, |y| 1.0 - y * y)?;
    activate(Activation::Sigmoid, sigmoid, |y| y * (1.0 - y))?;
    assert_is(&backend.tensor(&[f32::NAN])?.relu()?, &[1], [f64::NAN]);

    let tokens = backend.from_slice(&[2_i32, 1, 1, 1], [2, 2])?;
    let embedded = w.gather_rows(&tokens)?.reshape([2, -1])?;
    assert_is(&embedded, &[2, 4], [0, -1, 2, 1, 2, 1, 2, 1]);
    let gradient = w.zeros_like()?;
    gradient.scatter_add_rows(&tokens, &embedded.reshape([2, 2, 2])?)?;
    assert_is(&gradient, &[3, 2], [0, 0, 6, 3, 0, -1]);
    assert_eq!(dy.argmax(1)?.to_vec::<i64>()?, [2, 1]);
    Ok(())
}

fn losses_and_updates(backend: &Backend) -> Result<()> {
    let logits = backend.tensor(&[[0.0_f32, 0.0], [3.0_f32.ln(), 0.0]])?;
    let (classes, weights) = (backend.tensor(&[0_i32, 1])?, backend.tensor(&[1.0_f32, 2.0])?);
    let summed = CrossEntropy::new().reduction(Reduction::Sum);
    let (loss, dlogits) = logits.cross_entropy(&classes, Some(&weights), summed)?;
    assert_is(&loss, &[], [32_f64.ln()]);
    assert_is(&dlogits, &[2, 2], [-0.5, 0.5, 1.5, -1.5]);
    let out = backend.tensor(&[[1.0_f32, 3.0], [2.0, 0.0]])?;
    let (loss, dout) =
        out.mse(&out.ones_like()?, Some(&weights), Mse::new().reduction(Reduction::Sum))?;
    assert_is(&loss, &[], [4]);
    assert_is(&dout, &[2, 2], [0, 2, 2, -2]);

    let (p, g) = (backend.tensor(&[2.0_f32, 4.0])?, backend.tensor(&[8.0_f32, -4.0])?);
    p.mul_(0.5)?;
    assert_is(&p, &[2], [1, 2]);
    let velocity = p.ones_like()?;
    p.sgd_update(&g, &velocity, Sgd::new(0.5).momentum(0.5).scale(0.25))?;
    assert_is(&velocity, &[2], [-0.5, 1.0]);
    assert_is(&p, &[2], [0.5, 3.0]);
    let (m, v) = (p.zeros_like()?, p.zeros_like()?);
    p.adam_update(&g, &m, &v, Adam::new(0.3).beta1(0.5).beta2(0.75).eps(0.5).scale(0.25))?;
    assert_is(&m, &[2], [1.0, -0.5]);
    assert_is(&v, &[2], [1.0, 0.25]);
    assert_is(&p, &[2], [0.3, 3.15]);
    Ok(())
}

on_every_backend!(layers, losses_and_updates);
