//! A card's shaders, where a division is a reciprocal and a product and subnormal numbers are flushed.

use super::{KITS_SHADERS, Shim, card, is_behind};
use crate::rig::{NAME, Rig, noise};
use nn_check::Kit;
use nn_host::{DType, Result};

#[test]
#[ignore = "Mesa 22 compiles these shaders anew for each dispatch, so .ci/lavapipe runs it on a later one"]
fn nn_check_passes_in_f32() {
    if is_behind(Shim::CardArithmetic) {
        let rig = card(&[]);
        nn_check::run_cases(&rig.registry, NAME, &rig.options).unwrap().assert_passed();
        let kit = Kit::new().dtypes([DType::F32]).options(rig.options.clone());
        let report = kit.run(&rig.registry, NAME).unwrap();
        report.assert_passed();
        assert!(report.passed() > 4000, "{report}");
        std::fs::write(KITS_SHADERS, rig.sources().join("\0")).unwrap();
    }
}

#[test]
fn every_quotient_of_normal_numbers_rounds_as_ieee_says() -> Result<()> {
    if !is_behind(Shim::CardArithmetic) {
        return Ok(());
    }
    let rig = card(&[]);
    let gpu = rig.open();
    // The shim is at work.
    assert_eq!(gpu.tensor(&[1e-30_f32])?.mul(1e-10)?.to_vec::<f32>()?, [0.0]);

    let random_bits = |seed| -> Result<Vec<f32>> {
        let halves = noise(&gpu, &[2 << 18], seed)?.to_vec::<f32>()?;
        let half = |x: f32| (x * 32768.0) as i16 as u16 as u32;
        Ok(halves
            .chunks(2)
            .map(|pair| f32::from_bits(half(pair[0]) << 16 | half(pair[1])))
            .collect())
    };
    let edges =
        [0.0, -0.0, 1.0, -3.0, 0.5, f32::MAX, 2e38, f32::MIN_POSITIVE, f32::INFINITY, f32::NAN];
    let pairs = random_bits(1)?.into_iter().zip(random_bits(2)?);
    let pairs = pairs.chain(edges.into_iter().flat_map(|a| edges.map(|b| (a, b))));
    let (a, b): (Vec<f32>, Vec<f32>) =
        pairs.filter(|(a, b)| ![*a, *b, a / b].iter().any(|x| x.is_subnormal())).unzip();
    let got =
        gpu.from_slice(&a, [a.len()])?.div(&gpu.from_slice(&b, [b.len()])?)?.to_vec::<f32>()?;
    for ((a, b), got) in a.iter().zip(&b).zip(got) {
        let is_right = got.to_bits() == (a / b).to_bits() || (got.is_nan() && (a / b).is_nan());
        assert!(is_right, "{a:e} / {b:e} gave {got:e}");
    }
    Ok(())
}

#[test]
fn a_device_that_computes_nothing_is_refused_with_a_reason() {
    if is_behind(Shim::Stub) {
        let rig = Rig::new(&[]).unwrap();
        let error = rig.registry.open_with(&super::lavapipe(), &rig.options).unwrap_err();
        assert!(error.to_string().contains("failed its self-test"), "{error}");
    }
}
