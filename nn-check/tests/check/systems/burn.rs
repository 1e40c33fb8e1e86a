//! burn 0.2's Backend, and the traits of its tensors.

use crate::common::{assert_is, values};
use nn_host::{Backend, DType, Result, Tensor};

fn making_and_moving(backend: &Backend) -> Result<()> {
    let x = backend.from_slice(&[1.0_f32, 2.5], [1, 2])?;
    assert_eq!((x.shape(), x.to_vec::<f32>()?), (&[1, 2][..], vec![1.0, 2.5]));
    assert_eq!(backend.from_slice(&[true, false], 2)?.to_vec::<bool>()?, [true, false]);
    assert_is(&backend.zeros([2], DType::F32)?, &[2], [0, 0]);
    assert_is(&backend.ones([2], DType::I64)?, &[2], [1, 1]);
    assert_is(&Tensor::cat([&x.zeros_like()?, &x.ones_like()?], 0)?, &[2, 2], [0, 0, 1, 1]);

    let moments =
        |x: Tensor| Ok::<_, nn_host::Error>([values(&x.mean(..)?)?[0], values(&x.var(.., 0)?)?[0]]);
    for (x, want) in [
        (backend.uniform(20_000, 0.0, 1.0, 1)?, [0.5, 1.0 / 12.0]),
        (backend.uniform(20_000, 1.0, 4.0, 2)?, [2.5, 0.75]),
        (backend.normal(20_000, -1.0, 0.5, 3)?, [-1.0, 0.25]),
        (backend.bernoulli(20_000, 0.25, 4)?, [0.25, 0.1875]),
    ] {
        let got = moments(x)?;
        assert!((0..2).all(|i| (got[i] / want[i] - 1.0).abs() < 0.04), "{got:?} is not {want:?}");
    }

    let half = x.cast(DType::F16)?;
    assert_eq!(half.cast(DType::F32)?.to_vec::<f32>()?, [1.0, 2.5]);
    let other = nn_check::reference()?;
    let moved = x.to_backend(&other)?;
    assert_eq!((moved.backend(), x.backend()), (&other, backend));
    assert_is(&moved, &[1, 2], [1.0, 2.5]);
    assert_eq!(backend.devices()?[backend.device_index()].name, backend.device().name);
    Ok(())
}

/// Float and integer tensors have the same calls.
fn arithmetic_and_aggregation(backend: &Backend) -> Result<()> {
    for dtype in [DType::F32, DType::I64] {
        let x = backend.tensor(&[[2_i32, 8, -4], [6, 6, 12]])?.cast(dtype)?;
        let row = backend.tensor(&[2_i32, -2, 4])?.cast(dtype)?;
        assert_is(&((&x + &row)? + 1)?, &[2, 3], [5, 7, 1, 9, 5, 17]);
        assert_is(&((&x - &row)? - 1)?, &[2, 3], [-1, 9, -9, 3, 7, 7]);
        assert_is(&((&x * &row)? * 2)?, &[2, 3], [8, -32, -32, 24, -24, 96]);
        assert_is(&((&x / &row)? / -1)?, &[2, 3], [-1, 4, 1, -3, 3, -3]);
        assert_is(&(-&row)?, &[3], [-2, 2, -4]);
        assert_is(&x.matmul(&x.transpose()?)?, &[2, 2], [84, 12, 12, 216]);
        assert_is(&x.relu()?, &[2, 3], [2, 8, 0, 6, 6, 12]);

        assert_is(&x.sum(..)?.view(1)?, &[1], [30]);
        assert_is(&x.mean(..)?.view(1)?, &[1], [5]);
        assert_is(&x.sum_keepdim(0)?, &[1, 3], [8, 14, 8]);
        assert_is(&x.mean_keepdim(1)?, &[2, 1], [2, 8]);
        assert_is(&x.argmax_keepdim(1)?, &[2, 1], [1, 2]);
        assert_is(&x.argmin_keepdim(1)?, &[2, 1], [2, 0]);
    }
    let x = backend.tensor(&[0.5_f32, 2.0])?;
    assert_is(&x.exp()?, &[2], [0.5, 2.0].map(f64::exp));
    assert_is(&x.log()?, &[2], [0.5, 2.0].map(f64::ln));
    Ok(())
}

fn shapes_and_masks(backend: &Backend) -> Result<()> {
    let x = backend.arange(0, 6, 1, DType::F32)?.view([2, 3])?;
    assert_is(&x.transpose()?.reshape([2, 3])?, &[2, 3], [0, 3, 1, 4, 2, 5]);
    assert_is(&x.unsqueeze(0)?.swap_axes(0, 2)?, &[3, 2, 1], [0, 3, 1, 4, 2, 5]);
    let index = |x: &Tensor| x.slice(0, 1..2)?.slice(1, 0..2);
    assert_is(&index(&x)?, &[1, 2], [3, 4]);
    let assigned = x.copy()?;
    index(&assigned)?.copy_from(&backend.tensor(&[[8.0_f32, 9.0]])?)?;
    assert_is(&Tensor::cat([&x, &assigned], 1)?, &[2, 6], [0, 1, 2, 0, 1, 2, 3, 4, 5, 8, 9, 5]);

    let (x, twos) = (backend.tensor(&[1.0_f32, 2.0, 3.0])?, backend.full(3, 2, DType::F32)?);
    macro_rules! check {
        ($($method:ident $want:expr),*) => {$(
            assert_is(&x.$method(&twos)?, &[3], $want);
            assert_is(&x.$method(2)?, &[3], $want);
        )*};
    }
    check!(eq [0, 1, 0], gt [0, 0, 1], ge [0, 1, 1], lt [1, 0, 0], le [1, 1, 0]);
    assert_is(&x.masked_fill(&x.ge(2)?, -1)?, &[3], [1, -1, -1]);
    Ok(())
}

on_every_backend!(making_and_moving, arithmetic_and_aggregation, shapes_and_masks);
