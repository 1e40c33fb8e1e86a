use super::*;

const IMAGE: [&[usize]; 1] = [&[2, 4, 4, 4]];

#[test]
fn a_frozen_norm_goes_into_the_weights() {
    let backend = cpu();
    let (w, norm) = (normal(&backend, &[4, 4, 3, 3], 9), statistics(&backend, 4));
    let [gamma, beta, mean, var] = &norm;
    let setting = (Pass::FrozenNorm, &backend, &[&w, gamma, beta, mean, var][..]);
    let conv = |x: &Tensor| x.conv2d(&w, Some(mean), padded());
    let column = |numbers: &Tensor| numbers.view([4, 1, 1]);
    check(setting, IMAGE, Some("conv2d"), |[x]| Ok([frozen(&conv(x)?, &norm)?]));
    check(setting, IMAGE, Some("conv2d"), |[x]| {
        let relu = BatchNorm::new(false).activation(Activation::Relu);
        Ok([x.conv2d(&w, None, padded())?.batch_norm(None, None, Some([mean, var]), relu)?.0])
    });
    check(setting, IMAGE, Some("conv2d"), |[x]| {
        let normal = conv(x)?.sub(&column(mean)?)?.div(&column(&var.add(1e-5)?.sqrt()?)?)?;
        Ok([column(beta)?.add(&column(gamma)?.mul(&normal)?)?])
    });
    check(setting, [&[5, 36]], Some("linear"), |[x]| {
        Ok([frozen(&x.matmul(&w.view([36, 4])?)?, &norm)?])
    });

    let recorder = Recorder::new().constants(setting.2.iter().copied());
    let image = |x: &Tensor| x.permute([0, 3, 1, 2]);
    let block =
        |[x]: [&Tensor; 1]| Ok([frozen(&conv(&image(x)?)?, &norm)?.add(&image(x)?)?.relu()?]);
    assert_eq!(calls(replayed(&recorder, &backend, IMAGE, block).optimized()), ["conv2d"]);
}

#[test]
fn weights_of_16_bits_are_scaled_in_f32() {
    let backend = cpu();
    let w = normal(&backend, &[4, 4], 9).mul(0.25).unwrap().cast(DType::Bf16).unwrap();
    let [.., mean, var] = statistics(&backend, 4);
    let setting = (Pass::FrozenNorm, &backend, &[&w, &mean, &var][..]);
    let layer = |x: &Tensor| {
        let y = x.linear(&w, None, Activation::Identity)?;
        Ok([y.batch_norm(None, None, Some([&mean, &var]), BatchNorm::new(false))?.0])
    };
    check(setting, [&[5, 4]], Some("cast linear"), |[x]| layer(&x.cast(DType::Bf16)?));
    check(setting, [&[5, 4]], UNCHANGED, |[x]| layer(x));
}

#[test]
fn near_misses_stay() {
    let backend = cpu();
    let (w, norm) = (normal(&backend, &[4, 4, 3, 3], 9), statistics(&backend, 4));
    let [gamma, beta, mean, var] = &norm;
    let all = [&w, gamma, beta, mean, var];
    let conv = |x: &Tensor| x.conv2d(&w, None, padded());
    for varying in 0..all.len() {
        let mut constants = all.to_vec();
        constants.remove(varying);
        let setting = (Pass::FrozenNorm, &backend, &constants[..]);
        check(setting, IMAGE, UNCHANGED, |[x]| Ok([frozen(&conv(x)?, &norm)?]));
    }
    let setting = (Pass::FrozenNorm, &backend, &all[..]);
    check(setting, IMAGE, UNCHANGED, |[x]| Ok([conv(x)?.mul(gamma)?]));
    check(setting, IMAGE, UNCHANGED, |[x]| Ok([frozen(&conv(x)?.swap_axes(1, 2)?, &norm)?]));
    check(setting, IMAGE, UNCHANGED, |[x]| Ok([gamma.view([4, 1, 1])?.sub(&conv(x)?)?]));
    check(setting, IMAGE, UNCHANGED, |[x]| {
        Ok([frozen(&x.conv2d_residual(&w, None, x, padded())?, &norm)?])
    });
    check(setting, IMAGE, UNCHANGED, |[x]| {
        Ok([frozen(&x.conv2d(&w, None, padded().activation(Activation::Relu))?, &norm)?])
    });
    check(setting, IMAGE, UNCHANGED, |[x]| {
        Ok([conv(x)?.batch_norm(Some(gamma), None, None, BatchNorm::new(true))?.0])
    });
    check(setting, IMAGE, UNCHANGED, |[x]| {
        let (y, _, rstd) =
            conv(x)?.batch_norm(None, None, Some([mean, var]), BatchNorm::new(false))?;
        Ok([y, rstd])
    });
    check(setting, IMAGE, UNCHANGED, |[x]| {
        let y = conv(x)?;
        Ok([frozen(&y, &norm)?, y])
    });
}

#[test]
fn weights_of_f16_are_not_scaled_out_of_its_range() {
    let backend = cpu();
    let w = backend.full([4, 4], 2, DType::F16).unwrap();
    let divisors = backend.full(4, 3e-5, DType::F16).unwrap();
    let layer =
        |[x]: [&Tensor; 1]| Ok([x.mul(0.01)?.cast(DType::F16)?.matmul(&w)?.div(&divisors)?]);
    check((Pass::FrozenNorm, &backend, &[&w, &divisors][..]), [&[5, 4]], UNCHANGED, layer);
}
