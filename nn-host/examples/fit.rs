//! Trains a network of two layers on exclusive or, with nn-host's fused calls and nothing else.

use nn_host::params::{CrossEntropy, Sgd};
use nn_host::{Activation, DType, Out};

fn main() -> nn_host::Result<()> {
    let backend = nn_host::open("auto")?;
    let x = backend.tensor(&[[-1.0_f32, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])?;
    let labels = backend.tensor(&[0_i64, 1, 1, 0])?;

    let w1 = backend.uniform([16, 2], -1.0, 1.0, 1)?;
    let b1 = backend.zeros([16], DType::F32)?;
    let w2 = backend.uniform([2, 16], -0.25, 0.25, 2)?;
    let parameters = [&w1, &b1, &w2];
    let gradients = [w1.zeros_like()?, b1.zeros_like()?, w2.zeros_like()?];
    let velocities = [w1.zeros_like()?, b1.zeros_like()?, w2.zeros_like()?];
    let [dw1, db1, dw2] = gradients.each_ref().map(Out::Into);

    let forward = || -> nn_host::Result<_> {
        let hidden = x.linear(&w1, Some(&b1), Activation::Relu)?;
        Ok((hidden.linear(&w2, None, Activation::Identity)?, hidden))
    };
    for _ in 0..100 {
        let (logits, hidden) = forward()?;
        let (_, dlogits) = logits.cross_entropy(&labels, None, CrossEntropy::new())?;
        let dhidden = hidden.zeros_like()?;
        dlogits.linear_backward(Some(&hidden), Some(&w2), [Out::Into(&dhidden), dw2, Out::Skip])?;
        let dy = hidden.activation_backward(&dhidden, Activation::Relu)?;
        dy.linear_backward(Some(&x), None, [Out::Skip, dw1, db1])?;
        for ((parameter, gradient), velocity) in parameters.iter().zip(&gradients).zip(&velocities)
        {
            parameter.sgd_update(gradient, velocity, Sgd::new(0.1).momentum(0.9))?;
        }
    }

    let (logits, _) = forward()?;
    let loss = logits.cross_entropy(&labels, None, CrossEntropy::new())?.0.item::<f32>()?;
    println!("loss {loss:.4} on {} ({})", backend.name(), backend.source());
    assert_eq!(logits.argmax(1)?.to_vec::<i64>()?, labels.to_vec::<i64>()?);
    Ok(())
}
