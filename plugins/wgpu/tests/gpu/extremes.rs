//! Magnitudes near the ends of f32, at sizes where a kernel works by fours and in parts.

use crate::rig::{Rig, agree, all, noise, values};
use nn_host::params::Attention;
use nn_host::{Backend, Op, Out, Result, Tensor};

/// One run, one workgroup, several parts, and outputs that lie side by side.
const SHAPES: [[usize; 2]; 4] = [[5, 3], [8, 1024], [2, 300_000], [4100, 4]];

#[test]
fn a_mean_that_fits_does_not_overflow() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    // Each run overflows, or only the sum of the runs does, or nothing does.
    for (shape, size) in SHAPES.iter().flat_map(|shape| [1e38, 1e36, 1e-36].map(|s| (shape, s))) {
        agree(&gpu, &format!("mean of {shape:?} near {size:e}"), |on| {
            let x = noise(on, shape, 1)?.add(2.0)?.mul(size)?;
            Ok([x.mean(0)?, x.mean(1)?, x.mean([0, 1])?])
        });
    }
    for largest in [f32::MAX, f32::MIN] {
        agree(&gpu, "mean of the largest float", |on| {
            Ok([on.from_slice(&[largest; 1001], [1001])?.mean(0)?])
        });
    }
}

#[test]
fn a_sum_overflows_only_if_its_total_does() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let (gpu, huge) = (rig.open(), 2_f32.powi(127));
    for half in [2, 512, 150_000] {
        let x = gpu.tensor(&[vec![huge; half + 1], vec![-huge; half]].concat())?;
        assert_eq!(values(&x.sum(0)?), [f64::from(huge)]);
        assert_eq!(values(&x.slice(0, 1..)?.sum(0)?), [0.0]);
        assert_eq!(values(&x.slice(0, ..2)?.sum(0)?), [f64::INFINITY]);
    }
    Ok(())
}

#[test]
fn a_mean_of_squares_that_fits_does_not_overflow() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (shape, size) in SHAPES.iter().flat_map(|shape| [1.8e19, 2e18, 1e-15].map(|s| (shape, s))) {
        agree(&gpu, &format!("squares of {shape:?} near {size:e}"), |on| {
            let x = noise(on, shape, 1)?.mul(size)?;
            let mse = on.call(Op::Mse).inputs([&x, &x.mul(0.125)?]).tensor()?;
            Ok([x.var(0, 0)?, x.var(1, 0)?, x.var([0, 1], 0)?, mse])
        });
    }
}

#[test]
fn norms_take_inputs_whose_variance_overflows() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (shape, size) in SHAPES[..3].iter().flat_map(|shape| [1e25, 3e38].map(|s| (shape, s))) {
        agree(&gpu, &format!("norms of {shape:?} near {size:e}"), |on| {
            let x = noise(on, shape, 1)?.mul(size)?;
            let channels = x.transpose()?;
            let batch = on.call(Op::BatchNorm).input(&channels).param("training", true);
            let (grouped, ..) = x.unsqueeze(0)?.group_norm(None, None, shape[0], 1e-5)?;
            let (rms, _) = x.rms_norm(None, 1e-6)?;
            Ok([on.call(Op::LayerNorm).input(&x).tensor()?, batch.tensor()?, grouped, rms])
        });
    }
}

#[test]
fn moments_lose_nothing_to_a_large_mean() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for shape in &SHAPES[..3] {
        agree(&gpu, &format!("moments of {shape:?}"), |on| {
            let x = noise(on, shape, 1)?.add(1e5)?;
            let (y, mean, rstd) = x.unsqueeze(0)?.group_norm(None, None, shape[0], 1e-5)?;
            Ok([y, mean, rstd, x.layer_norm(None, None, 1e-5)?.0, x.var(1, 0)?])
        });
    }
}

/// A scan first joins neighbours, and here those overflow or vanish together.
#[test]
fn a_scan_overflows_only_where_a_result_does() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let (big, huge) = (2_f32.powi(100), 2_f32.powi(127));
    for length in [8, 1024, 30_000] {
        // Three elements, and then these four over and over.
        let row = |first: [f32; 3], cycle: [f32; 4]| -> Vec<f32> {
            first.into_iter().chain(cycle.into_iter().cycle()).take(length).collect()
        };
        let terms = gpu.from_slice(&row([0.0, 0.0, 0.0], [-huge, huge, huge, -huge]), [length])?;
        assert!(terms.cumsum(0)?.to_vec::<f32>()? == row([0.0; 3], [-huge, 0.0, huge, 0.0]));
        let factors = gpu.from_slice(&row([1.0; 3], [1.0 / big, big, big, 1.0 / big]), [length])?;
        assert!(factors.cumprod(0)?.to_vec::<f32>()? == row([1.0; 3], [1.0 / big, 1.0, big, 1.0]));
        let after_zero = gpu.from_slice(&row([0.0; 3], [big; 4]), [length])?;
        assert!(after_zero.cumprod(0)?.to_vec::<f32>()? == vec![0.0; length]);
    }
    Ok(())
}

/// Every run of equal factors rounds the same way, so a tree adds up all of those errors.
#[test]
fn a_cumprod_of_equal_factors_does_not_drift() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    for (factor, length) in [(1.0001_f32, 10_000), (0.99997, 30_000), (-0.99999, 200_000)] {
        let got = gpu.from_slice(&vec![factor; length], [length])?.cumprod(0)?.to_vec::<f32>()?;
        for (power, got) in (1..).zip(got) {
            let want = f64::from(factor).powi(power);
            let error = (f64::from(got) / want - 1.0).abs();
            assert!(error < 1e-5, "{factor} to the power {power} is {got}, not {want}");
        }
    }
    Ok(())
}

#[test]
fn a_cumprod_passes_through_every_class_of_float() -> Result<()> {
    let Some(rig) = Rig::new(&[]) else { return Ok(()) };
    let gpu = rig.open();
    let (tiny, most, infinity) = (f32::from_bits(3), f32::MAX, f32::INFINITY);
    for factors in [
        [tiny, 0.5, -most, 3.0],
        [most, -1.0, 2.0, 0.25],
        [tiny, tiny, -most, most],
        [-2.0, 0.0, -3.0, infinity],
        [2.0, infinity, -tiny, f32::NAN],
    ] {
        let mut want = 1.0;
        for (factor, got) in factors.iter().zip(gpu.tensor(&factors)?.cumprod(0)?.to_vec::<f32>()?)
        {
            want *= f64::from(*factor);
            let same = got.to_bits() == (want as f32).to_bits() || (got.is_nan() && want.is_nan());
            assert!(same, "{factors:?} gives {got:e}, not {want:e}");
        }
    }
    Ok(())
}

#[test]
fn a_term_that_is_not_finite_is_not_scaled_away() {
    let Some(rig) = Rig::new(&[]) else { return };
    let mut x = vec![1e38_f32; 3 * 8192];
    x[5000] = f32::INFINITY;
    x[8192 + 77] = f32::NAN;
    let x = rig.open().from_slice(&x, [3, 8192]).unwrap();
    let mean = values(&x.mean(1).unwrap());
    assert!(mean[0] == f64::INFINITY && mean[1].is_nan(), "{mean:?}");
    assert!((mean[2] / 1e38 - 1.0).abs() < 1e-6, "{mean:?}");
    let var = values(&x.var(1, 0).unwrap());
    assert!(var[0].is_nan() && var[1].is_nan() && var[2] == 0.0, "{var:?}");
}

/// The mask of a causal model on two sequences, the second of them padded on the left.
fn left_padded(on: &Backend, queries: usize, keys: usize) -> Result<Tensor> {
    let is_hidden = |i: usize| {
        let (sequence, query, key) = (i / keys / queries, i / keys % queries, i % keys);
        key + queries > query + keys || key < sequence * (keys - queries / 2)
    };
    let mask = (0..2 * queries * keys).map(|i| if is_hidden(i) { f32::MIN } else { 0.0 });
    on.from_slice(&mask.collect::<Vec<_>>(), [2, 1, queries, keys])
}

#[test]
fn attention_is_right_on_a_left_padded_batch() {
    let Some(rig) = Rig::new(&[]) else { return };
    let gpu = rig.open();
    for (queries, keys, is_saved) in [(70, 70, true), (4, 900, false), (12, 9000, true)] {
        agree::<4>(&gpu, &format!("{queries} queries on {keys} keys"), |on| {
            let q = noise(on, &[2, 4, queries, 40], 1)?;
            let k = noise(on, &[2, 2, keys, 40], 2)?;
            let v = noise(on, &[2, 2, keys, 24], 3)?;
            let mask = left_padded(on, queries, keys)?;
            let (y, lse) = q.attention(&k, &v, Some(&mask), Attention::new())?;
            let dy = noise(on, y.shape(), 4)?;
            let saved = is_saved.then_some([&y, &lse]);
            let outputs = [Out::New; 3];
            let gradients =
                q.attention_backward([&k, &v], &dy, Some(&mask), saved, Attention::new(), outputs)?;
            Ok(all(gradients.into_iter().chain([Some(y)])))
        });
    }
}
