//! Layers with quantized weights.

use crate::{assert_close, assert_fails, cpu, fast_backends, grad, noise, values};
use nn_host::BlockFormat::{Q4_0, Q4K, Q8_0};
use nn_host::{Activation, DType, Result};
use nn_test_support::folder;
use nn_train::layers::{Embedding, Linear};
use nn_train::{Checkpoint, Init, Module, Optimizer, Replay, Var, Weights};

#[test]
fn the_gradients_are_those_of_the_layer_with_the_same_values() -> Result<()> {
    // The second weight has more values than a backward pass holds at once.
    let cases = fast_backends().into_iter().map(|backend| (backend, 10)).chain([(cpu(), 70_000)]);
    for (backend, outputs) in cases {
        let mut layer =
            Linear::new(&Init::new(&backend, 0), 64, outputs)?.activation(Activation::Silu);
        layer.weight = layer.weight.quantize(Q4_0)?;
        let mut plain = layer.clone();
        layer.weight = layer.weight.to_backend(&backend)?.copy()?;
        plain.weight = layer.weight.cast(DType::F32)?;
        // Rounding this x to 8 bits changes nothing.
        let x = noise(&backend, [2, 3, 64], 1).quantize(Q8_0)?.dequantize(Q8_0, DType::F32)?;
        let [x, residual] =
            [x, noise(&backend, [2, 3, outputs], 2)].map(|it| Var::parameter(it).unwrap());
        let [got, want] = [&layer, &plain].map(|layer| {
            let y = layer.forward_residual(&x, &residual).unwrap();
            y.backward_with(&noise(&backend, y.shape(), 3)).unwrap();
            let inputs = [&x, &residual, layer.bias.as_ref().unwrap()];
            [values(y.value()), inputs.map(|it| values(&it.take_grad().unwrap())).concat()].concat()
        });
        assert_close(backend.name(), &got, &want, 1e-4);
    }
    Ok(())
}

#[test]
fn an_adapter_trains_before_a_quantized_layer_in_a_replay() -> Result<()> {
    let backend = cpu();
    let init = Init::new(&backend, 0);
    let table = Embedding::from(Embedding::new(&init, 8, 32, 1.0)?.weight.quantize(Q8_0)?);
    let (adapter, head) = (Linear::new(&init, 32, 32)?, Linear::from(table.weight.detach()));
    let (tokens, labels) = (backend.tensor(&[0, 1, 2, 3])?, backend.tensor(&[5, 7, 0, 3])?);
    let (mut optimizer, mut step) = (Optimizer::adam(&adapter, 0.02)?, Replay::new());
    let mut losses = Vec::new();
    for _ in 0..40 {
        let [loss] = step.run([&tokens], |[tokens]| {
            let logits = head.forward(&adapter.forward(&table.forward(tokens)?)?)?;
            let loss = logits.cross_entropy(&labels, None, nn_host::params::CrossEntropy::new())?;
            optimizer.minimize(&loss)?;
            Ok([loss.into_value()])
        })?;
        losses.push(loss.item::<f32>()?);
    }
    assert!(losses[0] > 1.0 && losses[39] < 0.01 && head.parameters().is_empty(), "{losses:?}");
    Ok(())
}

#[test]
fn a_checkpoint_knows_the_format_of_its_blocks() -> Result<()> {
    let (backend, folder) = (cpu(), folder());
    let path = folder.path().join("run.safetensors");
    let weight = Var::from(noise(&backend, [3, 256], 1)).quantize(Q4_0)?;
    Checkpoint::new().with("w", &weight).save(&path)?;
    let blank = backend.zeros(weight.shape(), DType::U8)?;
    // Both formats take 144 bytes for a row.
    let load =
        |format| Checkpoint::new().with("w", &Var::quantized(blank.clone(), format)?).load(&path);
    assert_fails(load(Q4K), &["is q4_0 [3, 144], but the model needs q4_k [3, 144]"]);
    load(Q4_0)?;
    assert_eq!(values(&blank), values(weight.value()));
    let published = Weights::open(&path)?.tensor("w", &backend)?;
    assert_eq!(values(&published), values(&blank.dequantize(Q4_0, DType::F32)?));
    Ok(())
}

#[test]
fn bad_weights_and_inputs_are_named() -> Result<()> {
    let backend = cpu();
    let x = Var::parameter(noise(&backend, [2, 40], 1))?;
    assert_fails(x.quantize(Q8_0), &["[2, 40]", "multiple of 32"]);
    assert_fails(x.slice(1, ..32)?.quantize(Q4K), &["q4_k can only be read"]);
    assert_fails(Var::quantized(x.value().clone(), Q8_0), &["must be u8"]);
    assert_fails(Var::quantized(backend.zeros([2, 40], DType::U8)?, Q8_0), &["not whole blocks"]);
    let layer = Linear::from(x.slice(1, ..32)?.quantize(Q8_0)?);
    assert_fails(layer.forward(&x), &["Linear: x must be [..., 32], not [2, 40]"]);
    layer.forward(&x.slice(1, ..32)?)?.sum(..)?.backward()?;
    assert_eq!(grad(&x)[32..40], [0.0; 8]);
    Ok(())
}
