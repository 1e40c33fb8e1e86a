//! The methods with no kernel of their own, on every backend in strict mode.

mod answers;
mod errors;
mod sampling;

use crate::backends::{backends, own_backends, tensor, values};
use nn_host::params::{Conv1d, Conv3d, Pool1d};
use nn_host::{DType, Result, Tensor};

#[test]
fn only_a_count_is_read_back() -> Result<()> {
    for backend in own_backends() {
        let x = backend.uniform([2, 3, 4], 0.0, 1.0, 1)?;
        let volume = x.view([1, 1, 2, 3, 4])?;
        let before = backend.counters().readbacks;
        Tensor::stack(&x.unbind(0)?, 1)?.repeat([1, 2, 1])?.roll(1, 0)?.tril(0)?.softplus()?;
        x.prod(0)?.logsumexp(0)?.norm(3.0, 0)?.any(..)?;
        x.argsort(1, true)?.one_hot(3, DType::F32)?;
        x.conv1d(&x, None, Conv1d::new())?.max_pool1d(Pool1d::new(1, 1))?;
        volume.conv3d(&volume, None, Conv3d::new())?;
        backend.randint(5, 0, 9, 1)?;
        x.multinomial(20, true, 1)?;
        x.multinomial(3, false, 1)?;
        assert_eq!(backend.counters().readbacks, before, "{backend:?}");
        x.nonzero()?;
        x.masked_select(&x.gt(0.5)?)?;
        assert_eq!(backend.counters().readbacks, before + 2, "{backend:?}");
    }
    Ok(())
}

#[test]
fn pieces_are_views_and_copies_are_not() -> Result<()> {
    for backend in backends() {
        let x = backend.empty([2, 3], DType::I32)?;
        for (row, value) in x.unbind(0)?.iter().zip([1, 2]) {
            row.fill_(value)?;
        }
        x.split(2, 1)?[1].fill_(7)?;
        x.slices([(0, 1..2), (1, 0..1)])?.fill_(9)?;
        for copy in [x.repeat([1, 1])?, x.repeat([2, 2])?, x.roll(0, 0)?, x.roll(0, ())?] {
            copy.fill_(0)?;
        }
        assert_eq!(x.to_vec::<i32>()?, [1, 1, 7, 9, 2, 7]);
    }
    Ok(())
}

#[test]
fn an_empty_bool_tensor_holds_bools() -> Result<()> {
    for backend in own_backends() {
        drop(backend.full(64, 255, DType::U8)?);
        let bytes = backend.empty(64, DType::Bool)?.cast(DType::U8)?.to_vec::<u8>()?;
        assert!(bytes.iter().all(|&byte| byte <= 1));
    }
    Ok(())
}

#[test]
fn halves_compute_in_f32() -> Result<()> {
    for backend in backends() {
        let half = |data: &[f64]| tensor(&backend, data, DType::F16, &[data.len()]);
        let volume = |data| half(data).view([1, 1, -1, 1, 1]);
        let taps = volume(&[2048.0, 1.0, -2048.0])?;
        for (y, want) in [
            (half(&[1024.0, 1024.0, 1.0 / 4096.0]).prod(0)?, 256.0),
            (half(&[0.0; 70_000]).logsumexp(0)?, 11.15625),
            (half(&[3000.0, 4000.0]).norm(2.0, 0)?, 5000.0),
            (half(&[1.0; 90_000]).norm(2.0, 0)?, 300.0),
            (half(&[12.0]).softplus()?, 12.0),
            (volume(&[1.0; 3])?.conv3d(&taps, None, Conv3d::new())?, 1.0),
        ] {
            assert_eq!((y.dtype(), values::<f64>(&y)), (DType::F16, vec![want]), "{backend:?}");
        }
    }
    Ok(())
}

/// PyTorch gives infinity or 0 for these.
#[test]
fn a_norm_that_fits_is_found_although_its_terms_do_not_fit() -> Result<()> {
    for backend in backends() {
        for scale in [5e37, 1e25, 1e-25] {
            let x = tensor(&backend, &[3.0 * scale, -4.0 * scale], DType::F32, &[2]);
            for (p, want) in [(2.0, 5.0), (3.0, 91.0_f64.cbrt()), (-2.0, 2.4), (300.0, 4.0)] {
                let got = values::<f64>(&x.norm(p, ..)?)[0] / scale;
                assert!((got - want).abs() < 1e-5, "{p} at {scale} on {backend:?}: {got}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_norm_of_small_order_is_found_although_the_root_of_its_count_does_not_fit() -> Result<()> {
    for backend in backends() {
        for (p, element, want) in [(0.125, 1e-30, 1e10), (-0.125, 1e30, 1e-10)] {
            let x = backend.full(100_000, element, DType::F32)?;
            let got = values::<f64>(&x.norm(p, ..)?)[0];
            assert!((got / want - 1.0).abs() < 1e-4, "{p} on {backend:?}: {got}");
        }
    }
    Ok(())
}

#[test]
fn a_long_mask_keeps_its_order() -> Result<()> {
    for backend in backends() {
        let mask = backend.bernoulli([7, 11, 131], 0.3, 2)?.ne(0)?.permute([2, 0, 1])?;
        let flags = mask.to_vec::<bool>()?;
        let want = Vec::from_iter((0..flags.len() as i64).filter(|&at| flags[at as usize]));
        let numbers = backend.arange(0, flags.len(), 1, DType::I64)?.view(mask.shape())?;
        assert_eq!(numbers.masked_select(&mask)?.to_vec::<i64>()?, want);
        let coordinates = want.iter().flat_map(|at| [at / 77, at / 11 % 7, at % 11]);
        assert_eq!(mask.nonzero()?.to_vec::<i64>()?, Vec::from_iter(coordinates));
    }
    Ok(())
}
