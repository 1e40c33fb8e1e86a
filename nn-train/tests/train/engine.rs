//! Recording, accumulation, freeing, and the faults that must not become wrong gradients.

use crate::{assert_close, assert_fails, cpu, grad, noise, parameter, reference, values};
use nn_host::params::{Conv2d, CrossEntropy, NllLoss, Pool2d};
use nn_host::{Activation, DType, Result};
use nn_train::{Var, ad_enabled, no_grad};

#[test]
fn nothing_is_recorded_inside_no_grad_or_past_a_detach() -> Result<()> {
    let x = parameter(&reference(), &[3.0]);
    let y = no_grad(|| {
        no_grad(|| ());
        assert!(!ad_enabled() && std::thread::spawn(ad_enabled).join().unwrap());
        x.mul(2)
    })?;
    assert!(std::panic::catch_unwind(|| no_grad(|| panic!("on purpose"))).is_err());
    assert!(ad_enabled() && !y.requires_grad());
    assert_fails(y.backward(), &["no parameter", "no_grad"]);
    x.mul(x.detach())?.backward()?;
    assert_eq!(grad(&x), [3.0]);
    Ok(())
}

#[test]
fn gradients_add_up_until_they_are_taken_and_share_no_storage() -> Result<()> {
    let backend = reference();
    let [a, b] = [[1.0, 2.0]; 2].map(|data| parameter(&backend, &data));
    let seed = backend.tensor(&[1.0, 10.0])?;
    a.add(&b)?.relu()?.backward_with(&seed)?;
    let first = a.grad().unwrap();
    a.add(&b)?.backward_with(&seed)?;
    assert_eq!((values(&first), values(&seed)), (vec![1.0, 10.0], vec![1.0, 10.0]));
    a.take_grad().unwrap().fill_(0)?;
    assert!(a.grad().is_none());
    assert_eq!(grad(&b), [2.0, 20.0]);
    Ok(())
}

#[test]
fn changing_a_saved_tensor_is_an_error_and_changes_no_gradient() -> Result<()> {
    type Case = fn(&Var, &Var) -> Result<Var>;
    let cases: [(&str, Case); 8] = [
        ("mul", |w, x| w.mul(x)),
        ("div", |w, x| w.div(x)),
        ("pow", |w, x| w.pow(x)),
        ("maximum", |w, x| w.maximum(x)),
        ("matmul", |w, x| x.matmul(w)),
        ("linear", |w, x| x.linear(&w.view([2, 2])?, None, Activation::Relu)),
        ("conv2d", |w, x| x.conv2d(w, None, Conv2d::new())),
        ("attention", |w, x| w.attention(x, x, None, nn_host::params::Attention::new())),
    ];
    let backend = reference();
    for (name, case) in cases {
        let (w, x) =
            (Var::parameter(noise(&backend, [1, 1, 2, 2], 1))?, noise(&backend, [1, 1, 2, 2], 2));
        let later = Var::parameter(noise(&backend, (), 3))?;
        let loss = case(&w, &Var::from(&x))?.sum(..)?.add(&later)?;
        x.slice(3, 1..)?.add_(1)?;
        assert_fails(loss.backward(), &[name, "changed in place"]);
        assert!(w.grad().is_none() && later.grad().is_none(), "{name}");
    }
    Ok(())
}

#[test]
fn changing_a_result_in_place_is_an_error_but_an_unsaved_parameter_may_change() -> Result<()> {
    let x = parameter(&reference(), &[1.0, 2.0]);
    let y = x.mul(2)?;
    y.value().mul_(3)?;
    assert_fails(y.sum(..), &["sum", "result of mul", "changed in place"]);

    let view = x.view([2, 1])?;
    x.value().add_(1)?;
    view.mul(5)?.sum(..)?.backward()?;
    assert_eq!(grad(&x), [5.0, 5.0]);
    Ok(())
}

#[test]
fn a_constant_input_of_rms_norm_may_change_before_the_backward_pass() -> Result<()> {
    let backend = reference();
    let (x, gamma) = (backend.tensor(&[2.0, -2.0])?, parameter(&backend, &[3.0, 5.0]));
    let loss = Var::from(&x).rms_norm(Some(&gamma), 0.0)?.sum(..)?;
    x.fill_(7)?;
    loss.backward()?;
    assert_eq!(grad(&gamma), [1.0, -1.0]);
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    let backend = reference();
    let x = parameter(&backend, &[1.0, 2.0]);
    assert_fails(Var::parameter(backend.tensor(&[1])?), &["floats", "i32"]);
    assert_fails(x.backward(), &["[2]", "backward_with"]);
    assert_fails(x.backward_with(&backend.tensor(&[1.0])?), &["[2]", "[1]"]);
    assert_fails(x.backward_with(&backend.tensor(&[1.0_f32, 1.0])?), &["f64", "f32"]);
    assert_fails(x.backward_with(&reference().tensor(&[1.0, 1.0])?), &["another backend"]);
    let shared = x.exp()?;
    shared.sum(..)?.backward()?;
    assert_fails(shared.mean(..)?.backward(), &["exp", "earlier pass"]);
    let wrong = Var::custom("mine", x.value().sum(..)?, [&x], [], |dy, []| Ok([Some(dy.clone())]))?;
    assert_fails(wrong.backward(), &["input 0 of mine", "[2]"]);
    Ok(())
}

#[test]
fn saved_tensors_are_freed_as_the_pass_goes() -> Result<()> {
    const BYTES: u64 = 1 << 18;
    let backend = cpu();
    let x = Var::parameter(noise(&backend, 1 << 16, 1))?;
    let probe = backend.clone();
    let first = Var::custom("probe", x.value().copy()?, [&x], [], move |dy, []| {
        assert!(probe.memory().in_use < 4 * BYTES, "{:?}", probe.memory());
        Ok([Some(dy.clone())])
    })?;
    let loss = (0..20).try_fold(first, |y, _| y.tanh())?.sum(..)?;
    assert!(backend.memory().in_use > 20 * BYTES);
    loss.backward()?;
    assert!(x.grad().is_some() && backend.memory().in_use < 3 * BYTES);
    Ok(())
}

#[test]
fn a_long_chain_needs_no_deep_stack() -> Result<()> {
    let x = parameter(&reference(), &[1.0]);
    let chain = || (0..100_000).try_fold(x.clone(), |y, _| y.view(1));
    drop(chain()?);
    chain()?.backward()?;
    assert_eq!(grad(&x), [1.0]);
    Ok(())
}

#[test]
fn ties_and_edges_follow_pytorch() -> Result<()> {
    type Case = fn(&Var) -> Result<Var>;
    let cases: [(Case, [f64; 4]); 7] = [
        (|x| x.max(..), [0.0, 0.0, 0.5, 0.5]),
        (|x| x.maximum(0), [0.0, 0.5, 1.0, 1.0]),
        (|x| x.clamp(0.0, 2.0), [0.0, 1.0, 1.0, 1.0]),
        (|x| x.abs(), [-1.0, 0.0, 1.0, 1.0]),
        (|x| x.pow(&x.value().zeros_like()?), [0.0; 4]),
        (|x| x.abs()?.rpow(0), [0.0; 4]),
        (
            |x| x.view([1, 1, 2, 2])?.relu()?.max_pool2d(Pool2d::new([1, 2], [1, 2])),
            [0.0, 0.0, 1.0, 0.0],
        ),
    ];
    for (number, (case, want)) in cases.into_iter().enumerate() {
        let x = parameter(&reference(), &[-1.0, 0.0, 2.0, 2.0]);
        case(&x)?.sum(..)?.backward()?;
        assert_eq!(grad(&x), want, "case {number}");
    }
    Ok(())
}

#[test]
fn half_precision_gradients_have_their_parameters_dtype() -> Result<()> {
    let backend = cpu();
    let labels = backend.tensor(&[0, 2])?;
    let run = |x_dtype, w_dtype| -> Result<Vec<f64>> {
        let w = Var::parameter(noise(&backend, [3, 4], 1).cast(w_dtype)?)?;
        let logits = Var::from(noise(&backend, [2, 4], 2))
            .cast(x_dtype)?
            .rms_norm(None, 1e-6)?
            .linear(&w, None, Activation::Gelu)?;
        let entropy = logits.cross_entropy(&labels, None, CrossEntropy::new())?;
        let nll = logits
            .cast(DType::F64)?
            .cast(x_dtype)?
            .log_softmax(1)?
            .nll_loss(&labels, NllLoss::new())?;
        entropy.add(nll)?.backward()?;
        assert_eq!(w.grad().unwrap().dtype(), w_dtype);
        Ok(grad(&w))
    };
    let exact = run(DType::F64, DType::F64)?;
    assert_close("f16", &run(DType::F16, DType::F16)?, &exact, 3e-3);
    assert_close("bf16 beside f32", &run(DType::F32, DType::Bf16)?, &exact, 2e-2);
    Ok(())
}

#[test]
fn an_operand_is_any_number_and_stays_exact() -> Result<()> {
    let backend = cpu();
    let x = parameter(&backend, &[3.0, 5.0]);
    x.sum(..)?.div(x.value().len())?.backward()?;
    assert_eq!(grad(&x), [0.5, 0.5]);
    let count = Var::from(backend.tensor(&[0_i64])?).add(i64::MAX - 1)?;
    assert_eq!(count.value().item::<i64>()?, i64::MAX - 1);
    Ok(())
}
