//! Errors name what the caller wrote, and their remedies lead to the right result.

use crate::{assert_close, cpu, noise, reference, values};
use nn_host::params::{self, Attention};
use nn_host::{DType, ErrorKind, Interpolation, Result};
use nn_train::layers::{
    AvgPool2d, BatchNorm, Conv2d, ConvTranspose2d, Dropout, Embedding, KvCache, LayerNorm, Linear,
    MaxPool2d, RmsNorm, SelfAttention, Upsample2d,
};
use nn_train::models::{Cnn, GptCache, Mlp};
use nn_train::{Init, Var};

#[track_caller]
fn assert_begins<T>(result: Result<T>, kind: ErrorKind, start: &str) {
    let Err(error) = result else { panic!("it succeeded, and should fail with {start:?}") };
    assert!(error.to_string().starts_with(start), "{error}\ndoes not begin with\n{start}");
    assert_eq!(error.kind(), kind, "{error}");
}

type Forward = Box<dyn Fn(&Var) -> Result<Var>>;

/// Everything with weights that takes an x: its name, a shape that it accepts, and its forward.
fn layers(init: &Init) -> Result<Vec<(&'static str, &'static [usize], Forward)>> {
    macro_rules! entry {
        ($name:ident::new($($size:expr),*), $shape:expr $(, $extra:expr)?) => {{
            let layer = $name::new(init, $($size),*)?;
            let forward: Forward = Box::new(move |x| layer.forward(x $(, $extra)?));
            (stringify!($name), &$shape[..], forward)
        }};
    }
    Ok(vec![
        entry!(Linear::new(4, 2), [4, 4]),
        entry!(Conv2d::new(4, 2, [1, 1], params::Conv2d::new().groups(2)), [4; 4]),
        entry!(ConvTranspose2d::new(4, 2, [1, 1], params::Conv2d::new()), [4; 4]),
        entry!(BatchNorm::new(4), [4; 4], true),
        entry!(LayerNorm::new(4), [4, 4]),
        entry!(RmsNorm::new(4), [4, 4]),
        entry!(SelfAttention::new(4, 2), [4; 3], None),
        entry!(Mlp::new(4, 8, 2), [4, 4]),
        entry!(Cnn::new([4, 4, 4], [2, 2], 2), [4; 4], true),
    ])
}

#[test]
fn a_layer_names_itself_and_its_input() -> Result<()> {
    let backend = cpu();
    for (name, shape, forward) in layers(&Init::new(&backend, 0))? {
        let x = Var::from(noise(&backend, shape, 1));
        let _ = forward(&x)?;
        for dtype in [DType::F16, DType::F64, DType::U8] {
            let start =
                format!("{name}: x must be f32 like the weights, not {dtype}. Cast x to f32");
            assert_begins(forward(&x.cast(dtype)?), ErrorKind::DType, &start);
        }
        for shape in [vec![5; shape.len()], vec![]] {
            let start = format!("{name}: x must be [");
            assert_begins(forward(&noise(&backend, shape, 1).into()), ErrorKind::Shape, &start);
        }
        let start = format!("{name}: x is on \"reference\", and the weights on");
        assert_begins(forward(&x.to_backend(&reference())?), ErrorKind::Invalid, &start);
    }
    Ok(())
}

#[test]
fn other_arguments_and_layers_without_weights_are_named_too() -> Result<()> {
    use ErrorKind::{DType as Type, Invalid, Shape};
    let backend = cpu();
    let init = Init::new(&backend, 0);
    let x = Var::from(noise(&backend, [1, 2, 4], 1));
    let half = x.cast(DType::F16)?;

    let mut linear = Linear::new(&init, 4, 4)?.without_bias();
    linear.weight = linear.weight.cast(DType::F16)?;
    assert_begins(linear.forward_residual(&x, &half), Type, "Linear: residual must be f32");
    let attention = SelfAttention::new(&init, 4, 2)?;
    assert_begins(attention.forward(&x, Some(&half)), Type, "SelfAttention: residual must be f32");
    let mut cache = KvCache::new();
    let _ = attention.forward_cached(&x, None, &mut cache)?;
    let other = SelfAttention::new(&init.clone().dtype(DType::F16), 4, 2)?;
    assert_begins(other.forward_cached(&half, None, &mut cache), Shape, "SelfAttention: the cache");

    let table = Embedding::new(&init, 3, 2, 1.0)?;
    assert_begins(table.forward(x.value()), Type, "Embedding: indices must be i32 or i64");
    assert_begins(table.forward(&backend.tensor(&[3])?), Invalid, "Embedding: ");
    let bytes = x.cast(DType::U8)?;
    assert_begins(
        Dropout::new(&init, 0.5)?.forward(&bytes, true),
        Type,
        "Dropout: x must hold floats",
    );
    assert_begins(MaxPool2d::new(2).forward(&x), Shape, "MaxPool2d: x must be [batch");
    assert_begins(AvgPool2d::new(2).forward(&x), Shape, "AvgPool2d: x must be [batch");
    let upsample = Upsample2d::new(2, Interpolation::Nearest);
    assert_begins(upsample.forward(&x), Shape, "Upsample2d: x must be [batch");
    assert_begins(Linear::new(&init.clone().dtype(DType::I32), 1, 1), Type, "Init::dtype: ");

    let gpt = crate::layers::tiny_gpt(&init);
    let tokens = backend.tensor(&[[1, 2]])?;
    let floats = tokens.cast(DType::F32)?;
    assert_begins(gpt.forward(&floats), Type, "Gpt: tokens must be i32 or i64");
    assert_begins(gpt.next_logits(&floats, &mut GptCache::default()), Type, "Gpt: tokens must");
    assert_begins(gpt.loss(&tokens, &floats), Type, "Gpt: targets must be i32 or i64");
    Ok(())
}

#[test]
fn an_operation_that_is_made_of_others_names_its_own_arguments() -> Result<()> {
    use ErrorKind::{DType as Type, Invalid, Shape};
    let backend = cpu();
    let x = Var::from(noise(&backend, [1; 4], 1));
    let wide = x.cast(DType::F64)?;
    let row = wide.view(1)?;
    assert_begins(x.rms_norm(Some(&row), 0.0), Type, "rms_norm: gamma must be f32 like x, not f64");
    assert_begins(x.rms_norm(Some(&x), 0.0), Shape, "rms_norm: gamma must be [1]");
    assert_begins(x.cast(DType::I32)?.rms_norm(None, 1e-6), Type, "rms_norm: x must hold floats");

    let plain = params::Conv2d::new();
    let transposed = |w, b, params| x.conv_transpose2d(w, b, params, [0, 0]);
    assert_begins(transposed(&wide, None, plain), Type, "conv_transpose2d: w must be f32 like x");
    assert_begins(
        transposed(&x, Some(&row), plain),
        Type,
        "conv_transpose2d: b must be f32 like x",
    );
    assert_begins(transposed(&x, None, plain.groups(2)), Shape, "conv_transpose2d: x [1, 1, 1, 1]");
    assert_begins(transposed(&x, None, plain.stride([0, 1])), Invalid, "conv_transpose2d: stride");
    Ok(())
}

#[test]
fn convolution_and_pooling_through_views_name_the_callers_shapes() -> Result<()> {
    use ErrorKind::{DType as Type, Invalid, Shape};
    use params::{Conv1d, Conv3d, Pool1d};
    let backend = cpu();
    let of = |shape: &[usize]| Var::parameter(noise(&backend, shape, 1));
    let (line, volume) = (of(&[1, 2, 3])?, of(&[1, 2, 3, 3, 3])?);
    let start = "conv1d: the channels of x [1, 2, 3] and w [4, 3, 1] do not fit 1 groups";
    assert_begins(line.conv1d(&of(&[4, 3, 1])?, None, Conv1d::new()), Shape, start);
    assert_begins(volume.conv1d(&line, None, Conv1d::new()), Shape, "conv1d: x must be [batch");
    assert_begins(volume.conv3d(&line, None, Conv3d::new()), Shape, "conv3d: w must be [outputs");
    let half = volume.cast(DType::F16)?;
    assert_begins(half.conv3d(&volume, None, Conv3d::new()), Type, "conv3d: w must be f16 like x");
    let still = Conv3d::new().stride([0, 1, 1]);
    assert_begins(volume.conv3d(&volume, None, still), Invalid, "conv3d: stride must be from 1");
    assert_begins(line.max_pool1d(Pool1d::new(4, 1)), Shape, "max_pool1d: a window of 4 does not");
    assert_begins(volume.avg_pool1d(Pool1d::new(1, 1)), Shape, "avg_pool1d: x must be [batch");
    assert_begins(line.adaptive_avg_pool1d(0), Invalid, "adaptive_avg_pool1d: size must be at");
    Ok(())
}

#[test]
fn a_tokenizers_mask_hides_the_padding_once_its_error_is_obeyed() -> Result<()> {
    let backend = cpu();
    let x = Var::parameter(noise(&backend, [1, 1, 3, 2], 1))?;
    let mask = Var::from(backend.tensor(&[1_i64, 1, 0])?);
    let error = x.attention(&x, &x, Some(&mask), Attention::new()).unwrap_err().to_string();
    assert!(error.contains("Cast a mask of 1 (attend) and 0 to bool"), "{error}");

    let masked = x.attention(&x, &x, Some(&mask.cast(DType::Bool)?), Attention::new())?;
    let words = x.slice(2, ..2)?;
    let unpadded = x.attention(&words, &words, None, Attention::new())?;
    assert_close("y", &values(masked.value()), &values(unpadded.value()), 1e-6);
    Ok(())
}
