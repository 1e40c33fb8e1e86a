//! Work along an axis that is too large for one block, tile or band, against the reference.

use crate::staging::assert_close;
use crate::{open, whole};
use nn_host::params::Pad;
use nn_host::{Backend, DType, Options, Out, PadMode, Result, ScatterReduction, Tensor};

fn indices(backend: &Backend, shape: &[usize], bound: usize) -> Result<Tensor> {
    backend.uniform(shape, 0.0, 1.0, 9)?.mul(bound as f64 - 0.5)?.cast(DType::I64)
}

#[test]
fn sorts_are_stable_by_radix_by_filter_and_by_comparison() {
    for dtype in [DType::F32, DType::Bf16, DType::F64, DType::I64, DType::U8] {
        assert_close(0.0, |backend| {
            let mut results = Vec::new();
            for (shape, axis) in [([2, 5000], 1), ([300, 3], 0), ([40, 100], 1), ([9, 300], 0)] {
                let x = backend.uniform(shape, -1024.0, 1024.0, 1)?.cast(dtype)?;
                // In a rising row, every element passes the filter.
                for x in [x.sort(axis, false)?.0, x] {
                    for (k, largest) in [(1, true), (7, false), (shape[axis] / 8, true)] {
                        results.extend(<[_; 2]>::from(x.topk(k, axis, largest)?));
                    }
                    results.extend(<[_; 2]>::from(x.sort(axis, true)?));
                }
            }
            Ok(results)
        });
    }
}

#[test]
fn scans_carry_their_totals_across_blocks() {
    for dtype in [DType::F32, DType::F16, DType::I64] {
        assert_close(0.0, |backend| {
            let mut results = Vec::new();
            for shape in [[1, 70_001, 1], [2, 9000, 5], [1, 20, 4099], [3000, 7, 3]] {
                let signs = whole(backend, &shape, 1)?.add(0.5)?.sign()?.cast(dtype)?;
                for x in [signs.copy_in_order([0, 2, 1])?, signs] {
                    results.extend([x.cumsum(1)?, x.cumprod(1)?]);
                }
            }
            Ok(results)
        });
    }
}

#[test]
fn scattered_elements_keep_their_order_across_tiles_and_bands() {
    use ScatterReduction::{Add, Max, None};
    let cases = [
        // Tiles of rows and of columns, which the indices name much or little of.
        ([300, 200], [300, 150], 1),
        ([50, 700], [90, 700], 0),
        ([40, 3000], [40, 70], 1),
        // An axis of several bands on many threads.
        ([1, 300_000], [1, 1000], 1),
    ];
    for dtype in [DType::F32, DType::F16] {
        assert_close(0.0, |backend| {
            let mut results = Vec::new();
            for (shape, moved, axis) in cases {
                let at = indices(backend, &moved, shape[axis])?;
                let list = indices(backend, &[moved[axis]], shape[axis])?;
                let x = whole(backend, &shape, 1)?.cast(dtype)?;
                let source = whole(backend, &moved, 2)?.cast(dtype)?;
                for reduce in [None, Add, Max] {
                    let target = x.copy()?;
                    target.scatter(&at, &source, axis, reduce)?;
                    results.push(target);
                }
                results.extend([x.gather(&at, axis)?, x.index_select(&list, axis)?]);
                x.index_add(&list, &source, axis)?;
                results.push(x);
            }
            Ok(results)
        });
    }
}

#[test]
fn elements_that_meet_often_add_up_before_they_are_rounded() -> Result<()> {
    let backend = open(Options::new())?;
    for (dtype, start) in [(DType::F32, 16_777_216.0), (DType::F16, 2048.0), (DType::Bf16, 256.0)] {
        for (len, width) in [(1, 1), (1000, 1), (1000, 3), (2, 40)] {
            let target = backend.full([len, width], start, dtype)?;
            let ones = backend.ones([100, width], dtype)?;
            target.scatter(
                &backend.zeros([100, width], DType::I32)?,
                &ones,
                0,
                ScatterReduction::Add,
            )?;
            target.index_add(&backend.zeros([100], DType::I64)?, &ones, 0)?;
            let first = target.select(0, 0)?.cast(DType::F64)?.to_vec::<f64>()?;
            assert_eq!(first, vec![start + 200.0; width], "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn the_first_bad_index_is_named_and_nothing_is_written() -> Result<()> {
    let backend = open(Options::new().threads(3))?;
    let (target, ones) =
        (backend.zeros([300, 200], DType::F32)?, backend.ones([300, 200], DType::F32)?);
    for bad in [200, -1, i64::MIN, i64::MAX] {
        let at = backend.zeros([300, 200], DType::I64)?.copy_in_order([1, 0])?;
        at.slice(0, 298..)?.slice(1, 7..)?.fill_(bad)?;
        let error = target.scatter(&at, &ones, 1, ScatterReduction::None).unwrap_err().to_string();
        assert!(error.contains(&format!("index {bad}, at position 59607,")), "{error}");
        assert_eq!(target.max(..)?.item::<f32>()?, 0.0);
    }
    Ok(())
}

#[test]
fn flips_and_borders_are_right_across_shares() {
    assert_close(0.0, |backend| {
        let x = whole(backend, &[7, 61, 90], 1)?;
        let mut results = Vec::new();
        for x in [x.copy_in_order([2, 0, 1])?.cast(DType::F16)?, x] {
            results.extend([x.flip([0, 2])?, x.flip([1, 2])?, x.flip(1)?]);
            for (axis, mode) in [PadMode::Replicate, PadMode::Reflect].into_iter().enumerate() {
                results.push(x.pad(Pad::new(axis as i64, 5, -2).mode(mode))?);
                results.push(x.pad(Pad::new(2, 1, 80).mode(mode))?);
            }
            results.push(x.pad(Pad::new(2, -3, 2).value(7.into()))?);
        }
        Ok(results)
    });
}

#[test]
fn norms_and_rope_are_right_across_blocks_and_slabs() {
    for (dtype, share) in [(DType::F32, 1e-5), (DType::F16, 2e-3)] {
        assert_close(share, |backend| {
            let new = |shape: &[usize], seed| backend.normal(shape, 3.0, 1.0, seed)?.cast(dtype);
            let mut results = Vec::new();
            for (shape, groups) in [([3, 12, 6000], 4), ([5, 1300, 6], 10), ([900, 6, 2], 1)] {
                let (gamma, beta) = (new(&[shape[1]], 1)?, new(&[shape[1]], 2)?);
                let (cos, sin) = (new(&[shape[2] / 2], 3)?, new(&[shape[1], shape[2] / 2], 4)?);
                for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2]] {
                    let (x, dy) = (new(&shape, 5)?.copy_in_order(order)?, new(&shape, 6)?.sub(3)?);
                    let (y, mean, rstd) = x.group_norm(Some(&gamma), Some(&beta), groups, 1e-5)?;
                    let gradients = x.group_norm_backward(
                        &dy,
                        [&mean, &rstd],
                        Some(&gamma),
                        groups,
                        [Out::New; 3],
                    )?;
                    results.extend(gradients.into_iter().flatten().chain([y, mean, rstd]));
                    results.extend([x.rope(&cos, &sin, false)?, x.rope(&cos, &sin, true)?]);
                }
            }
            Ok(results)
        });
    }
}

#[test]
fn a_few_long_rows_are_normalized_in_pieces() {
    for (dtype, share) in [(DType::F32, 1e-5), (DType::F16, 2e-3)] {
        assert_close(share, |backend| {
            let new = |shape: &[usize], seed| whole(backend, shape, seed)?.cast(dtype);
            let mut results = Vec::new();
            for shape in [[1, 300_001], [3, 100_003]] {
                let (gamma, beta) = (new(&shape[1..], 1)?, new(&shape[1..], 2)?);
                // Each piece has another mean.
                let level = new(&shape, 4)?.sort(1, false)?.0.add(30)?;
                for order in [[0, 1], [1, 0]] {
                    let x = new(&shape, 3)?.add(&level)?.copy_in_order(order)?;
                    results.extend(<[_; 3]>::from(x.layer_norm(
                        Some(&gamma),
                        Some(&beta),
                        1e-5,
                    )?));
                    results.extend(<[_; 2]>::from(x.rms_norm(Some(&gamma), 1e-5)?));
                }
            }
            Ok(results)
        });
    }
}

#[test]
fn rms_norm_keeps_the_sign_of_a_zero() -> Result<()> {
    let (y, _) = open(Options::new())?.tensor(&[-0.0_f32, 0.0, 1.0])?.rms_norm(None, 1e-5)?;
    assert_eq!(y.to_vec::<f32>()?.iter().map(|y| y.signum()).collect::<Vec<_>>(), [-1.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn fmod_is_exact() -> Result<()> {
    let backend = open(Options::new())?;
    let divisors: Vec<f32> = (1..0x7f80_0000_u32).step_by(999_983).map(f32::from_bits).collect();
    let b = backend.from_slice(&divisors, divisors.len())?;
    for quotient in [0.3, 1.0, -3.0, 1000.1, 8_388_607.0, 8_388_609.0, -1e20_f32] {
        // Beside a whole multiple, the quotient rounds to it.
        for nudge in [-1, 0, 1] {
            let near =
                |b: &f32| f32::from_bits((b * quotient).to_bits().wrapping_add_signed(nudge));
            let dividends: Vec<f32> = divisors.iter().map(near).collect();
            let a = backend.from_slice(&dividends, dividends.len())?;
            let y = backend.pointwise("y0 = fmod(x0, x1);").inputs([&a, &b]).tensor()?;
            for ((a, b), y) in dividends.iter().zip(&divisors).zip(y.to_vec::<f32>()?) {
                let want = a % b;
                assert!(
                    y.to_bits() == want.to_bits() || (y.is_nan() && want.is_nan()),
                    "{a:e} % {b:e}"
                );
            }
        }
    }
    Ok(())
}
