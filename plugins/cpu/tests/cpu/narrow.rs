//! Images of few channels and short rows, whose vectors lie along another axis.

use crate::{assert_exact, whole};
use nn_host::Interpolation::{Bilinear, Nearest};
use nn_host::params::{Pool2d, Upsample2d};
use nn_host::{Activation, DType, Result, Tensor};

#[test]
fn few_channels_and_planes_are_pooled_and_resampled_exactly() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for shape in [[2, 1, 301, 517], [3, 3, 37, 41], [2, 19, 9, 70], [1, 7, 5, 3]] {
            for order in [[0, 1, 2, 3], [0, 2, 3, 1]] {
                // Few values make many ties.
                let x = whole(backend, &shape, 1)?.copy_in_order(order)?;
                let like = |y: &Tensor| whole(backend, y.shape(), 2)?.copy_in_order(order);
                let holed =
                    x.masked_fill(&backend.uniform(shape, 0.0, 1.0, 3)?.lt(0.01)?, f32::NAN)?;
                for (side, stride, padding) in [(3, 1, 1), (3, 2, 1), (2, 2, 0), (2, 3, 1)] {
                    let pool = Pool2d::new([side; 2], [stride; 2]).padding([padding; 2]);
                    results.push(holed.max_pool2d_backward(&like(&x.max_pool2d(pool)?)?, pool)?);
                }
                let pool = Pool2d::new([2, 2], [1, 2]);
                let y = x.avg_pool2d(pool)?;
                results.extend([x.avg_pool2d_backward(&like(&y)?, pool)?, y]);
                for mode in [Nearest, Bilinear] {
                    let sampling = Upsample2d::new([2 * shape[2], 2 * shape[3]]).mode(mode);
                    let y = x.upsample2d(sampling)?;
                    results.extend([x.upsample2d_backward(&like(&y)?, sampling)?, y]);
                }
            }
        }
        Ok(results)
    })
}

#[test]
fn short_rows_and_columns_are_scanned_and_summed_exactly() -> Result<()> {
    assert_exact(|backend| {
        let mut results = Vec::new();
        for shape in [[30_001, 3, 1], [999, 2, 5], [2, 70, 333], [40, 15, 1]] {
            let (x, dy) = (whole(backend, &shape, 1)?, whole(backend, &shape, 2)?);
            results.extend([x.cumsum(1)?, x.softmax_backward(&dy, 1)?]);
            // Where one element towers over the rest, the result is exact.
            let peaks = backend
                .arange(0, shape[1] as i64, 1, DType::F32)?
                .unsqueeze(1)?
                .add(&x.mul(128)?)?;
            results.push(peaks.mul(1024)?.log_softmax(1)?);
        }
        Ok(results)
    })
}

#[test]
fn products_of_few_rows_or_columns_are_exact() -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::F64] {
        assert_exact(|backend| {
            let mut results = Vec::new();
            let matrix = |shape: &[usize], seed| whole(backend, shape, seed)?.cast(dtype);
            let (w, b) = (matrix(&[35, 301], 1)?, matrix(&[3, 301, 5], 2)?);
            for rows in 1..=13 {
                let (x, bias) = (matrix(&[3, rows, 301], 3)?, matrix(&[35], 4)?);
                let (first, residual) = (matrix(&[rows, 301], 5)?, matrix(&[rows, 35], 6)?);
                results.push(first.linear_residual(
                    &w,
                    Some(&bias),
                    &residual,
                    Activation::Relu,
                )?);
                results.push(x.matmul(&b)?);
            }
            results.push(matrix(&[3, 41, 301], 7)?.matmul(&matrix(&[3, 301, 1], 8)?)?);
            results.iter().map(|result| result.cast(DType::F32)).collect()
        })?;
    }
    Ok(())
}

#[test]
fn columns_that_repeat_are_copied_whole() -> Result<()> {
    for dtype in [DType::U8, DType::F32] {
        assert_exact(|backend| {
            let x = whole(backend, &[70, 1, 1, 90], 1)?.abs()?.cast(dtype)?;
            let columns = x.permute([3, 1, 2, 0])?.expand([90, 2, 5, 70])?;
            let filled = x.permute([0, 3, 1, 2])?.expand([70, 90, 1, 131])?;
            let pair = whole(backend, &[2, 3], 2)?.abs()?.cast(dtype)?.select(1, 0)?;
            let pairs = pair.expand([100_000, 2])?;
            // Each input of a stack goes to every other element.
            let stacked = Tensor::stack([&pairs, &pairs], -1)?;
            let copies =
                [columns.copy()?, columns.copy_in_order([1, 0, 2, 3])?, filled.copy()?, stacked];
            copies.iter().map(|copy| copy.cast(DType::F32)).collect()
        })?;
    }
    Ok(())
}

#[test]
fn the_gradient_of_softmax_is_exact_down_many_columns() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        assert_exact(|backend| {
            let [y, dy] = [1, 2].map(|seed| whole(backend, &[2, 70, 333], seed)?.cast(dtype));
            Ok(vec![y?.softmax_backward(&dy?, 1)?.cast(DType::F32)?])
        })?;
    }
    Ok(())
}
