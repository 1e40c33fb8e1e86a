//! `randint` and `multinomial`: their distributions, and the same numbers on every backend.

use crate::backends::{backends, own_backends, reference, tensor};
use nn_host::{Backend, DType, Result, Tensor};
use std::collections::BTreeSet;

/// The draws, which every backend must agree on.
fn everywhere(draw: impl Fn(&Backend) -> Result<Tensor>) -> Result<Vec<i64>> {
    let want = draw(&reference())?.to_vec()?;
    for backend in backends() {
        assert!(draw(&backend)?.to_vec::<i64>()? == want, "{backend:?} differs from reference");
    }
    Ok(want)
}

/// Checks that each class comes up within 4.5 standard deviations of its share.
#[track_caller]
fn assert_shares(classes: impl IntoIterator<Item = i64>, weights: &[f64]) {
    let mut counts = vec![0.0; weights.len()];
    classes.into_iter().for_each(|class| counts[class as usize] += 1.0);
    let (draws, total): (f64, f64) = (counts.iter().sum(), weights.iter().sum());
    for (count, weight) in counts.iter().zip(weights) {
        let share = weight / total;
        let deviation = (draws * share * (1.0 - share)).sqrt();
        assert!((count - draws * share).abs() <= 4.5 * deviation, "{counts:?} for {weights:?}");
    }
}

#[test]
fn randint_scales_96_bits_exactly() -> Result<()> {
    let digits = reference().uniform([50, 4], 0.0, 16_777_216.0, 9)?.to_vec::<f32>()?;
    for (low, high) in [(0, 1), (-3, 4), (5, 1 << 40), (-1, i64::MAX), (i64::MIN, i64::MAX)] {
        let span = u128::from(high.abs_diff(low));
        let want = digits.chunks(4).map(|digits| {
            let times = |carry, &digit: &f32| (carry + digit as u128 * span) >> 24;
            low.wrapping_add(digits.iter().rev().fold(0, times) as i64)
        });
        let got = everywhere(|backend| backend.randint([5, 10], low, high, 9))?;
        assert_eq!(got, Vec::from_iter(want), "from {low} to {high}");
    }
    assert!(everywhere(|backend| backend.randint([2, 0], 0, 5, 9))?.is_empty());
    assert_eq!(everywhere(|backend| backend.randint((), 4, 5, 9))?, [4]);
    Ok(())
}

#[test]
fn randint_is_uniform_in_its_high_and_its_low_bits() -> Result<()> {
    // A remainder of 64 random bits would favour the first third of the last range twofold.
    for third in [2, 1 << 23, 1 << 40, 1 << 62] {
        let draws = everywhere(|backend| backend.randint(6000, -2 * third, third, 3))?;
        assert_shares(draws.iter().map(|draw| draw.div_euclid(third) + 2), &[1.0; 3]);
        assert_shares(draws.iter().map(|draw| draw.rem_euclid(6)), &[1.0; 6]);
    }
    Ok(())
}

const WEIGHTS: [f64; 7] = [0.0, 1.0, 0.0, 2.5, 0.375, 6.0, 0.0];

fn weights(backend: &Backend, scale: f64, dtype: DType) -> Tensor {
    tensor(backend, &WEIGHTS.map(|weight| weight * scale), dtype, &[7])
}

#[test]
fn multinomial_with_replacement_follows_the_weights_at_any_scale() -> Result<()> {
    use DType::{Bf16, F16, F32};
    for (scale, dtype) in [(1.0, F32), (5e37, F32), (1e-36, F32), (8192.0, F16), (1.0, Bf16)] {
        let of = |backend: &Backend| weights(backend, scale, dtype);
        let many = everywhere(|backend| of(backend).multinomial(6000, true, 1))?;
        let rows = everywhere(|backend| of(backend).expand([2000, 7])?.multinomial(3, true, 1))?;
        assert_eq!(many, rows, "bisection and a scan find the same classes");
        assert_shares(many, &WEIGHTS);
    }
    for (scale, dtype) in [(2e307, DType::F64), (1e-320, DType::F64), (2.0_f64.powi(-146), F32)] {
        let draws = weights(&reference(), scale, dtype).multinomial(6000, true, 1)?;
        assert_shares(draws.to_vec()?, &WEIGHTS);
    }
    Ok(())
}

#[test]
fn multinomial_without_replacement_draws_from_what_is_left() -> Result<()> {
    let draws = everywhere(|backend| {
        weights(backend, 1.0, DType::F32).expand([2, 3000, 7])?.multinomial(4, false, 2)
    })?;
    for row in draws.chunks(4) {
        assert!([1, 3, 4, 5].iter().all(|class| row.contains(class)), "{row:?}");
    }
    assert_shares(draws.chunks(4).map(|row| row[0]), &WEIGHTS);
    let after_five = draws.chunks(4).filter(|row| row[0] == 5).map(|row| row[1]);
    assert_shares(after_five, &WEIGHTS[..5]);
    Ok(())
}

#[test]
fn multinomial_orders_weights_far_apart_and_a_long_row_alike_everywhere() -> Result<()> {
    let apart = |backend: &Backend| backend.tensor(&[1e-37_f32, 0.0, 3e38, 1.0]);
    assert_eq!(everywhere(|backend| apart(backend)?.multinomial(3, false, 4))?, [2, 3, 0]);
    let long = |backend: &Backend| backend.uniform(20_000, 0.0, 1.0, 5);
    everywhere(|backend| long(backend)?.multinomial(20_000, true, 6))?;
    let mut order = everywhere(|backend| long(backend)?.multinomial(20_000, false, 6))?;
    order.sort_unstable();
    assert!(order.into_iter().eq(0..20_000));
    let no_rows = |backend: &Backend| backend.ones([0, 3], DType::F32);
    assert!(everywhere(|backend| no_rows(backend)?.multinomial(2, false, 0))?.is_empty());
    Ok(())
}

/// Equal weights come in a random order, so half of the steps go up. Ties would go up more often.
#[test]
fn multinomial_without_replacement_favours_no_end_of_a_long_row() -> Result<()> {
    let weights = nn_host::open("cpu")?.ones(1 << 21, DType::F32)?;
    let picks = weights.multinomial(1 << 16, false, 3)?.to_vec::<i64>()?;
    let rises = picks.windows(2).filter(|pair| pair[0] < pair[1]).count() as f64;
    let steps = (picks.len() - 1) as f64;
    assert!((rises - steps / 2.0).abs() <= 4.5 * (steps / 12.0).sqrt(), "{rises} of {steps}");
    Ok(())
}

/// So few are drawn that the shares of what is left hardly change.
#[test]
fn multinomial_without_replacement_follows_the_weights_of_a_long_row() -> Result<()> {
    let weights = nn_host::open("cpu")?.tensor(&[1.0_f32, 7.0])?.repeat(1 << 19)?;
    let picks = weights.multinomial(1 << 10, false, 3)?.to_vec::<i64>()?;
    assert_shares(picks.iter().map(|pick| pick % 2), &[1.0, 7.0]);
    Ok(())
}

#[test]
fn top_k_and_top_p_sampling_reads_back_only_the_token() -> Result<()> {
    for backend in own_backends() {
        let logits = backend.tensor(&[0.0_f32, 3.0, -1.0, 2.5, 1.0, 2.0])?;
        let before = backend.counters().readbacks;
        let sample = |seed| {
            let (best, tokens) = logits.topk(4, 0, true)?;
            let shares = best.softmax(0)?;
            let nucleus = shares.masked_fill(&shares.cumsum(0)?.sub(&shares)?.ge(0.7)?, 0)?;
            tokens.gather(&nucleus.multinomial(1, true, seed)?, 0)?.item::<i64>()
        };
        let tokens = (0..30).map(sample).collect::<Result<BTreeSet<_>>>()?;
        assert_eq!((tokens, backend.counters().readbacks - before), ([1, 3].into(), 30));
    }
    Ok(())
}
