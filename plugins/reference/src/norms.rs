//! Layer, RMS, batch and group normalization. They scale each subview along one axis: a row of
//! `[rows, width]`, or a channel of `[batch, channels, rest]`. A group is made a row first.

use crate::arrays::{Output, View, array, floats, floats_or, store};
use crate::elementwise::activate;
use crate::moments::{Squares, moments};
use ndarray::{Array, Array1, Array2, Array3, Axis, Ix1, Ix2, Ix3, RemoveAxis};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{operands, params};

const ROW: Axis = Axis(0);
const CHANNEL: Axis = Axis(1);

/// Each subview's mean, rstd and unbiased variance.
fn statistics<D: RemoveAxis>(x: &Array<f64, D>, axis: Axis, eps: f64) -> [Array1<f64>; 3] {
    let (means, rstds, variances): (Vec<f64>, Vec<f64>, Vec<f64>) = x
        .axis_iter(axis)
        .map(|part| {
            let (mean, squares) = moments(part.iter().copied());
            let count = part.len() as f64;
            (mean, squares.rstd(count, eps), squares.over(count - 1.0))
        })
        .collect();
    [means.into(), rstds.into(), variances.into()]
}

fn standardize<D: RemoveAxis>(
    mut x: Array<f64, D>,
    axis: Axis,
    mean: &Array1<f64>,
    rstd: &Array1<f64>,
) -> Array<f64, D> {
    for (i, mut part) in x.axis_iter_mut(axis).enumerate() {
        part.mapv_inplace(|x| (x - mean[i]) * rstd[i]);
    }
    x
}

/// Turns the gradient `d` of the standardized values into that of x, where the statistics are
/// x's own: `rstd * (d - mean(d) - standard * mean(d * standard))`.
fn through_statistics<D: RemoveAxis>(
    mut d: Array<f64, D>,
    standard: &Array<f64, D>,
    axis: Axis,
    rstd: &Array1<f64>,
) -> Array<f64, D> {
    for ((mut d, standard), rstd) in d.axis_iter_mut(axis).zip(standard.axis_iter(axis)).zip(rstd) {
        let count = d.len() as f64;
        let (mean, mean_product) = (d.sum() / count, (&d * &standard).sum() / count);
        d.zip_mut_with(&standard, |d, standard| *d = rstd * (*d - mean - standard * mean_product));
    }
    d
}

fn channel_sums(x: &Array3<f64>) -> impl Iterator<Item = f64> {
    x.axis_iter(CHANNEL).map(|channel| channel.sum())
}

pub fn layer_norm(call: &Call) -> Result<()> {
    use operands::layer_norm::{BETA, GAMMA, X, out};
    let eps = call.params::<params::LayerNorm>()?.eps;
    let x = floats::<Ix2>(call, X)?;
    let gamma = floats_or(call, GAMMA, Ix1(x.ncols()), 1.0)?;
    let beta = floats_or(call, BETA, Ix1(x.ncols()), 0.0)?;
    let [mean, rstd, _] = statistics(&x, ROW, eps);
    store(call, out::Y, standardize(x, ROW, &mean, &rstd) * gamma + beta)?;
    store(call, out::MEAN, mean)?;
    store(call, out::RSTD, rstd)
}

pub fn layer_norm_backward(call: &Call) -> Result<()> {
    use operands::layer_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    let dy = floats::<Ix2>(call, DY)?;
    let rstd = floats(call, RSTD)?;
    let standard = standardize(floats::<Ix2>(call, X)?, ROW, &floats(call, MEAN)?, &rstd);
    let gamma = floats_or(call, GAMMA, Ix1(dy.ncols()), 1.0)?;
    store(call, out::DX, through_statistics(&dy * &gamma, &standard, ROW, &rstd))?;
    store(call, out::DGAMMA, (&dy * &standard).sum_axis(ROW))?;
    store(call, out::DBETA, dy.sum_axis(ROW))
}

/// A running statistic, which the host may pass as an output too.
fn running(call: &Call, index: usize) -> Result<Array1<f64>> {
    match call.in_place_output(index) {
        Some(output) => Output::take(call, output)?.floats(),
        None => floats(call, index),
    }
}

pub fn batch_norm(call: &Call) -> Result<()> {
    use operands::batch_norm::{BETA, GAMMA, RUNNING_MEAN, RUNNING_VAR, X, out};
    let params::BatchNorm { training, momentum, eps, activation, .. } = call.params()?;
    let x = floats::<Ix3>(call, X)?;
    let channels = x.len_of(CHANNEL);
    let gamma = floats_or(call, GAMMA, Ix1(channels), 1.0)?.insert_axis(Axis(1));
    let beta = floats_or(call, BETA, Ix1(channels), 0.0)?.insert_axis(Axis(1));
    let [mean, rstd] = if training {
        let [mean, rstd, variance] = statistics(&x, CHANNEL, eps);
        for (index, new) in [(out::RUNNING_MEAN, &mean), (out::RUNNING_VAR, &variance)] {
            if call.optional_output(index).is_some() {
                let running = Output::take(call, index)?;
                let moved = (1.0 - momentum) * running.floats::<Ix1>()? + momentum * new;
                running.store(moved)?;
            }
        }
        [mean, rstd]
    } else {
        [running(call, RUNNING_MEAN)?, (running(call, RUNNING_VAR)? + eps).sqrt().recip()]
    };
    let pre = standardize(x, CHANNEL, &mean, &rstd) * gamma + beta;
    store(call, out::Y, activate(activation, pre)?)?;
    store(call, out::MEAN, mean)?;
    store(call, out::RSTD, rstd)
}

pub fn batch_norm_backward(call: &Call) -> Result<()> {
    use operands::batch_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    let dy = floats::<Ix3>(call, DY)?;
    let rstd = floats(call, RSTD)?;
    let standard = standardize(floats::<Ix3>(call, X)?, CHANNEL, &floats(call, MEAN)?, &rstd);
    let d = &dy * floats_or(call, GAMMA, rstd.raw_dim(), 1.0)?.insert_axis(Axis(1));
    let dx = match call.params::<params::BatchNormBackward>()?.training {
        true => through_statistics(d, &standard, CHANNEL, &rstd),
        false => d * rstd.insert_axis(Axis(1)),
    };
    store(call, out::DX, dx)?;
    store(call, out::DGAMMA, channel_sums(&(&dy * &standard)))?;
    store(call, out::DBETA, channel_sums(&dy))
}

pub fn rms_norm(call: &Call) -> Result<()> {
    use operands::rms_norm::{GAMMA, X, out};
    let eps = call.params::<params::RmsNorm>()?.eps;
    let x = floats::<Ix2>(call, X)?;
    let gamma = floats_or(call, GAMMA, Ix1(x.ncols()), 1.0)?;
    let squares = x.axis_iter(ROW).map(|row| Squares::between(row.iter().map(|&x| (x, 0.0))));
    let rstd: Array1<f64> = squares.map(|squares| squares.rstd(x.ncols() as f64, eps)).collect();
    store(call, out::Y, x * rstd.view().insert_axis(Axis(1)) * gamma)?;
    store(call, out::RSTD, rstd)
}

pub fn rms_norm_backward(call: &Call) -> Result<()> {
    use operands::rms_norm_backward::{DY, GAMMA, RSTD, X, out};
    let dy = floats::<Ix2>(call, DY)?;
    let rstd = floats::<Ix1>(call, RSTD)?.insert_axis(Axis(1));
    let scaled = floats::<Ix2>(call, X)? * &rstd;
    let d = &dy * floats_or(call, GAMMA, Ix1(dy.ncols()), 1.0)?;
    let mean_product = (&d * &scaled).sum_axis(Axis(1)).insert_axis(Axis(1)) / dy.ncols() as f64;
    store(call, out::DX, (d - &scaled * mean_product) * rstd)?;
    store(call, out::DGAMMA, (dy * scaled).sum_axis(ROW))
}

/// `[batch, channels, rest]` with a row for each group.
fn by_group(x: Array3<f64>, groups: usize) -> Result<Array2<f64>> {
    let (batch, channels, rest) = x.dim();
    array(&[batch * groups, channels / groups * rest], x)
}

pub fn group_norm(call: &Call) -> Result<()> {
    use operands::group_norm::{BETA, GAMMA, X, out};
    let params::GroupNorm { groups, eps, .. } = call.params()?;
    let shape @ [_, channels, _] = call.input(X)?.dims()?;
    let x = by_group(floats(call, X)?, groups)?;
    let gamma = floats_or(call, GAMMA, Ix1(channels), 1.0)?.insert_axis(Axis(1));
    let beta = floats_or(call, BETA, Ix1(channels), 0.0)?.insert_axis(Axis(1));
    let [mean, rstd, _] = statistics(&x, ROW, eps);
    let standard: Array3<f64> = array(&shape, standardize(x, ROW, &mean, &rstd))?;
    store(call, out::Y, standard * gamma + beta)?;
    store(call, out::MEAN, mean)?;
    store(call, out::RSTD, rstd)
}

pub fn group_norm_backward(call: &Call) -> Result<()> {
    use operands::group_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    let groups = call.params::<params::GroupNormBackward>()?.groups;
    let shape @ [_, channels, _] = call.input(X)?.dims()?;
    let dy = floats::<Ix3>(call, DY)?;
    let mean = View::of(call, MEAN)?.floats().collect();
    let rstd = View::of(call, RSTD)?.floats().collect();
    let standard = standardize(by_group(floats(call, X)?, groups)?, ROW, &mean, &rstd);
    let d = &dy * floats_or(call, GAMMA, Ix1(channels), 1.0)?.insert_axis(Axis(1));
    store(call, out::DX, through_statistics(by_group(d, groups)?, &standard, ROW, &rstd))?;
    let standard: Array3<f64> = array(&shape, standard)?;
    store(call, out::DGAMMA, channel_sums(&(&dy * &standard)))?;
    store(call, out::DBETA, channel_sums(&dy))
}
