//! The layers for sequences, against the same steps in plain operations.

use crate::{assert_close, assert_fails, cpu, fast_backends, noise, values};
use nn_host::{Activation::Identity, Result, params};
use nn_train::layers::{Conv1d, GroupNorm, Gru, Lstm};
use nn_train::{Init, Module, Var};

/// The outputs, and then the gradients of x and of the parameters.
fn results(layer: &impl Module, x: &Var, outputs: &[Var]) -> Result<Vec<f64>> {
    let all = Var::cat(&outputs.iter().map(|y| y.reshape(-1)).collect::<Result<Vec<_>>>()?, 0)?;
    all.backward_with(&noise(x.backend(), all.shape(), 9))?;
    let parameters = layer.parameters().into_iter().map(|(_, var)| var).chain([x.clone()]);
    let gradients = parameters.flat_map(|var| values(&var.take_grad().unwrap()));
    Ok(values(all.value()).into_iter().chain(gradients).collect())
}

#[test]
fn an_lstm_follows_pytorchs_equations() -> Result<()> {
    for backend in fast_backends() {
        let layer = Lstm::new(&Init::new(&backend, 0), 3, 5)?;
        let x = Var::parameter(noise(&backend, [2, 4, 3], 1))?;
        let start = [2, 3].map(|seed| Var::from(noise(&backend, [2, 5], seed)));
        let (y, [hidden, cell]) = layer.forward(&x, Some(&start))?;
        let got = results(&layer, &x, &[y, hidden, cell])?;

        let ([mut h, mut c], mut steps) = (start, Vec::new());
        for x in x.unbind(1)? {
            let given = x.linear(&layer.weight_ih, Some(&layer.bias_ih), Identity)?;
            let gates = given
                .add(h.linear(&layer.weight_hh, Some(&layer.bias_hh), Identity)?)?
                .chunk(4, 1)?;
            c = gates[1].sigmoid()?.mul(&c)?.add(gates[0].sigmoid()?.mul(gates[2].tanh()?)?)?;
            h = gates[3].sigmoid()?.mul(c.tanh()?)?;
            steps.push(h.clone());
        }
        assert_close(
            backend.name(),
            &got,
            &results(&layer, &x, &[Var::stack(&steps, 1)?, h, c])?,
            1e-5,
        );
    }
    Ok(())
}

#[test]
fn a_gru_follows_pytorchs_equations() -> Result<()> {
    for backend in fast_backends() {
        let layer = Gru::new(&Init::new(&backend, 0), 3, 5)?;
        let x = Var::parameter(noise(&backend, [2, 4, 3], 1))?;
        let got = results(&layer, &x, &<[Var; 2]>::from(layer.forward(&x, None)?))?;

        let (mut h, mut steps) = (Var::from(backend.zeros([2, 5], x.dtype())?), Vec::new());
        for x in x.unbind(1)? {
            let given = x.linear(&layer.weight_ih, Some(&layer.bias_ih), Identity)?.chunk(3, 1)?;
            let own = h.linear(&layer.weight_hh, Some(&layer.bias_hh), Identity)?.chunk(3, 1)?;
            let reset = given[0].add(&own[0])?.sigmoid()?;
            let update = given[1].add(&own[1])?.sigmoid()?;
            let fresh = given[2].add(reset.mul(&own[2])?)?.tanh()?;
            h = update.rsub(1)?.mul(fresh)?.add(update.mul(&h)?)?;
            steps.push(h.clone());
        }
        assert_close(
            backend.name(),
            &got,
            &results(&layer, &x, &[Var::stack(&steps, 1)?, h])?,
            1e-5,
        );
    }
    Ok(())
}

#[test]
fn conv1d_and_group_norm_are_their_operations() -> Result<()> {
    let init = Init::new(&cpu(), 0);
    let params = params::Conv1d::new().stride(2).padding(1).groups(2);
    let (conv, norm) = (Conv1d::new(&init, 4, 6, 3, params)?, GroupNorm::new(&init, 3, 6)?);
    assert_eq!(conv.weight.shape(), [6, 2, 3]);
    let x = noise(init.backend(), [2, 4, 9], 1);
    let y = x.conv1d(conv.weight.value(), conv.bias.as_ref().map(Var::value), params)?;
    let got = norm.forward(&conv.forward(&x.into())?)?;
    assert_close(
        "both",
        &values(got.value()),
        &values(&y.group_norm(None, None, 3, 1e-5)?.0),
        1e-6,
    );
    nn_train::Optimizer::adam(&conv, 0.1)?.minimize(&got.pow(3)?.sum(..)?)
}

#[test]
fn wrong_shapes_name_the_layer() -> Result<()> {
    let init = Init::new(&cpu(), 0);
    let x = |shape: &[usize]| Var::from(noise(init.backend(), shape, 0));
    let (lstm, gru) = (Lstm::new(&init, 3, 5)?, Gru::new(&init, 3, 5)?);
    assert_fails(lstm.forward(&x(&[4, 3]), None), &["Lstm: x must be [batch, steps, 3]"]);
    assert_fails(lstm.forward(&x(&[2, 0, 3]), None), &["at least one step"]);
    assert_fails(
        gru.forward(&x(&[2, 4, 3]), Some(&x(&[1, 5]))),
        &["Gru: the state must be [2, 5]"],
    );
    assert_fails(GroupNorm::new(&init, 4, 6), &["6 channels", "4 groups"]);
    assert_fails(
        GroupNorm::new(&init, 3, 6)?.forward(&x(&[2, 3])),
        &["GroupNorm: x must be [batch, 6"],
    );
    Ok(())
}
