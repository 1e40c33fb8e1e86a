//! What layers add to the operations: weights, state, layouts and the key-value cache.

use crate::{assert_close, assert_fails, cpu, fast_backends, noise, reference, values};
use nn_host::{Backend, DType, Interpolation, Result, params};
use nn_train::layers::{
    AvgPool2d, BatchNorm, Conv2d, ConvTranspose2d, Dropout, KvCache, LayerNorm, MaxPool2d, RmsNorm,
    SelfAttention, Upsample2d,
};
use nn_train::models::{Cnn, Gpt, GptCache, GptConfig};
use nn_train::{Init, Module, Optimizer, Var};

pub fn tiny_gpt(init: &Init) -> Gpt {
    let mut config = GptConfig::default();
    (config.tokens, config.positions, config.width, config.heads, config.layers) =
        (11, 9, 16, 2, 2);
    Gpt::new(init, config).unwrap()
}

#[test]
fn a_seed_gives_the_same_weights_and_dropout_on_every_backend() -> Result<()> {
    let draw = |backend: &Backend, seed| -> Result<Vec<Vec<f64>>> {
        let init = Init::new(backend, seed);
        let (gpt, cnn, dropout) =
            (tiny_gpt(&init), Cnn::new(&init, [1, 8, 8], [3, 5], 7)?, Dropout::new(&init, 0.3)?);
        let x = Var::from(
            backend.ones([2, 3, 5, 7], DType::F32)?.copy_in_order(backend.device().image_order)?,
        );
        let dropped = [dropout.forward(&x, true)?, dropout.forward(&x, true)?];
        let weights = gpt.parameters().into_iter().chain(cnn.parameters()).map(|(_, var)| var);
        Ok(weights.chain(dropped).map(|var| values(var.value())).collect())
    };
    let want = draw(&reference(), 5)?;
    assert_ne!(want, draw(&reference(), 6)?);
    assert_ne!(want[want.len() - 1], want[want.len() - 2]);
    for backend in fast_backends() {
        assert!(draw(&backend, 5)? == want, "{backend:?}");
    }
    Ok(())
}

#[test]
fn initial_weights_and_dropout_have_their_distributions() -> Result<()> {
    let backend = cpu();
    let init = Init::new(&backend, 1);
    let ones = Var::from(backend.ones(40_001, DType::F32)?);
    let dropped = Dropout::new(&init, 0.2)?.forward(&ones, true)?.into_value();
    let draws = [
        (init.uniform(40_001, 3.0)?, [0.0, 3.0]),
        (init.normal(40_001, 0.5)?, [0.0, 0.25]),
        (dropped, [1.0, 0.25]),
    ];
    for (tensor, moments) in draws {
        assert_close(
            "moments",
            &[values(&tensor.mean(..)?)[0], values(&tensor.var(.., 0)?)[0]],
            &moments,
            0.02,
        );
    }
    assert!(Dropout::new(&init, 0.2)?.forward(&ones, false)?.value().shares_storage(ones.value()));
    assert_eq!(values(Dropout::new(&init, 1.0)?.forward(&ones, true)?.sum_abs(..)?.value()), [0.0]);
    Ok(())
}

#[test]
fn convolutions_keep_weights_images_and_optimizer_state_in_the_devices_order() -> Result<()> {
    for backend in fast_backends() {
        let (device, conv) = (
            backend.device(),
            Conv2d::new(&Init::new(&backend, 0), 3, 4, [3, 2], params::Conv2d::new())?,
        );
        let y = conv.forward(&noise(&backend, [2, 3, 5, 6], 1).into())?;
        assert!(y.value().permute(device.image_order)?.is_contiguous());
        y.sum(..)?.backward()?;
        let state = Optimizer::adam(&conv.weight, 0.1)?.state();
        let moments = state.iter().filter_map(|(_, state)| state.tensor());
        for tensor in moments.chain([conv.weight.value(), &conv.weight.grad().unwrap()]) {
            assert!(tensor.permute(device.weight_order)?.is_contiguous());
        }
    }
    Ok(())
}

#[test]
fn small_layers_give_known_values() -> Result<()> {
    let backend = cpu();
    let init = Init::new(&backend, 0);
    let x = Var::from(backend.tensor(&[[[[1.0_f32, 2.0], [3.0, 6.0]]]])?);
    assert_eq!(values(MaxPool2d::new(2).forward(&x)?.value()), [6.0]);
    assert_eq!(values(AvgPool2d::new(2).forward(&x)?.value()), [3.0]);
    let larger = Upsample2d::new(2, Interpolation::Nearest).forward(&x)?;
    assert_eq!(values(larger.value())[..8], [1.0, 1.0, 2.0, 2.0, 1.0, 1.0, 2.0, 2.0]);
    let (low, high) = (0.4_f64.sqrt(), 1.6_f64.sqrt());
    assert_close(
        "rms",
        &values(RmsNorm::new(&init, 2)?.forward(&x)?.value()),
        &[low, high, low, high],
        1e-5,
    );

    let up = ConvTranspose2d::new(&init, 1, 1, [1, 2], params::Conv2d::new().stride([1, 2]))?
        .output_padding([0, 1]);
    up.weight.value().write(&[1.0_f32, 10.0])?;
    up.bias.as_ref().unwrap().value().fill_(0.5)?;
    assert_eq!(
        values(up.forward(&x)?.value()),
        [1.5, 10.5, 2.5, 20.5, 0.5, 3.5, 30.5, 6.5, 60.5, 0.5]
    );

    let norm = BatchNorm::new(&init, 1)?.momentum(0.5).eps(0.0);
    assert_close("frozen", &values(norm.forward(&x, false)?.value()), &[1.0, 2.0, 3.0, 6.0], 1e-6);
    let _ = norm.forward(&x, true)?;
    assert_close(
        "running",
        &[values(&norm.running_mean)[0], values(&norm.running_var)[0]],
        &[1.5, 17.0 / 6.0],
        1e-6,
    );
    Ok(())
}

#[test]
fn the_cache_gives_what_the_whole_sequence_does() -> Result<()> {
    for backend in fast_backends() {
        let layer = SelfAttention::grouped(&Init::new(&backend, 0), 16, 4, 2)?;
        let x = Var::from(noise(&backend, [2, 70, 16], 1));
        let (whole, mut cache) = (layer.forward(&x, Some(&x))?, KvCache::new());
        // The last steps outgrow the first room, and then go back.
        for range in [0..60, 60..61, 61..69, 69..70, 30..32] {
            cache.truncate(range.start);
            let part = x.slice(1, range.clone())?;
            let got = layer.forward_cached(&part, Some(&part), &mut cache)?;
            assert_close(
                backend.name(),
                &values(got.value()),
                &values(&whole.value().slice(1, range)?),
                1e-5,
            );
        }
        assert_fails(layer.forward_cached(&x.slice(0, ..1)?, None, &mut cache), &["another batch"]);
        assert_eq!(cache.len(), 32);

        let (gpt, mut cache) = (tiny_gpt(&Init::new(&backend, 0)), GptCache::default());
        let tokens = backend.tensor(&[[1, 5, 10, 0, 3, 3, 7, 2, 9]])?;
        let whole = gpt.forward(&tokens)?.into_value();
        for range in [0..4, 4..5, 5..9] {
            let got = gpt.next_logits(&tokens.slice(1, range.clone())?, &mut cache)?;
            assert_close(
                backend.name(),
                &values(&got),
                &values(&whole.select(1, range.end - 1)?),
                1e-4,
            );
        }
        assert_fails(gpt.next_logits(&tokens.slice(1, ..1)?, &mut cache), &["10 positions", "9"]);
    }
    Ok(())
}

#[test]
fn bad_sizes_are_errors() -> Result<()> {
    let backend = reference();
    let (init, plain) = (Init::new(&backend, 0), params::Conv2d::new());
    for (width, heads, groups) in [(10, 4, 4), (8, 0, 0), (8, 4, 3), (8, 4, 0), (0, 1, 1)] {
        assert_fails(SelfAttention::grouped(&init, width, heads, groups), &["does not divide"]);
    }
    assert_fails(Conv2d::new(&init, 4, 6, [3, 3], plain.groups(4)), &["4 groups"]);
    assert_fails(Conv2d::new(&init, 4, 6, [3, 3], plain.groups(0)), &["0 groups"]);
    assert_fails(Dropout::new(&init, 1.5), &["probability", "1.5"]);
    let (x, up) = (
        Var::from(noise(&backend, [1, 2, 3, 3], 0)),
        ConvTranspose2d::new(&init, 2, 2, [2, 2], plain)?,
    );
    assert_fails(up.forward(&x.select(0, 0)?), &["ConvTranspose2d", "[2, 3, 3]"]);
    assert_fails(up.output_padding([1, 0]).forward(&x), &["less than the stride"]);
    assert_fails(RmsNorm::new(&init, 1)?.forward(&x), &["x must be [..., 1]"]);
    Ok(())
}

#[test]
fn a_layer_norm_can_do_without_its_bias() -> Result<()> {
    let backend = cpu();
    let norm = LayerNorm::new(&Init::new(&backend, 0), 2)?.eps(0.0).without_bias();
    assert_eq!(Vec::from_iter(norm.state().into_iter().map(|(name, _)| name)), ["weight"]);
    let y = norm.forward(&backend.tensor(&[1.0_f32, 5.0])?.into())?;
    assert_close("y", &values(y.value()), &[-1.0, 1.0], 1e-6);
    Ok(())
}
