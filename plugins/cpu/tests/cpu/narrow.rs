//! Images of few channels and short rows, whose vectors lie along another axis.

use crate::{assert_exact, whole};
use nn_host::Interpolation::{Bilinear, Nearest};
use nn_host::params::{Pool2d, Upsample2d};
use nn_host::{DType, Result, Tensor};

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
