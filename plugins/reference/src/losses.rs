//! Losses over `[rows, columns]`.

use crate::arrays::{View, floats, floats_or, numbers, position, store};
use crate::moments::{Squares, sum_over};
use crate::number::Number::Int;
use crate::softmax::log_softmax;
use ndarray::{Array1, Array2, Axis, Ix1, Ix2};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Reduction, operands, params};

/// The rows that count, each with its label.
fn labelled_rows(
    call: &Call,
    input: usize,
    classes: usize,
    ignore_index: Option<i64>,
) -> Result<Vec<(usize, usize)>> {
    let ignored = ignore_index.map(|label| Int(label.into()));
    let rows = numbers(call, input)?.into_iter().enumerate();
    rows.filter(|&(_, label)| Some(label) != ignored)
        .map(|(row, label)| Ok((row, position("label", label, classes)?)))
        .collect()
}

/// What the sum of this many rows' losses is divided by.
fn divisor(reduction: Reduction, rows: usize) -> f64 {
    if reduction == Reduction::Mean { rows.max(1) as f64 } else { 1.0 }
}

fn store_loss(call: &Call, reduction: Reduction, losses: Array1<f64>, rows: usize) -> Result<()> {
    // Every loss has this output first.
    use operands::nll_loss::out;
    match reduction {
        Reduction::None => store(call, out::LOSS, losses),
        _ => store(call, out::LOSS, [sum_over(losses.iter().copied(), divisor(reduction, rows))]),
    }
}

pub fn nll_loss(call: &Call) -> Result<()> {
    use operands::nll_loss::{LABELS, LOGP};
    let params::NllLoss { reduction, scale, ignore_index, .. } = call.params()?;
    let logp = View::of(call, LOGP)?;
    let [count, classes] = call.input(LOGP)?.dims()?;
    let rows = labelled_rows(call, LABELS, classes, ignore_index)?;
    let mut losses = Array1::zeros(count);
    for &(row, label) in &rows {
        losses[row] = -scale * logp.get(&[row, label]).float();
    }
    store_loss(call, reduction, losses, rows.len())
}

pub fn nll_loss_backward(call: &Call) -> Result<()> {
    use operands::nll_loss_backward::{DY, LABELS, out};
    let params::NllLossBackward { classes, reduction, scale, ignore_index, .. } = call.params()?;
    let rows = labelled_rows(call, LABELS, classes, ignore_index)?;
    let dy = numbers(call, DY)?;
    let mut dx = Array2::zeros(call.output(out::DX)?.dims::<2>()?);
    for &(row, label) in &rows {
        let dy = dy[if reduction == Reduction::None { row } else { 0 }].float();
        dx[[row, label]] = -scale * dy / divisor(reduction, rows.len());
    }
    store(call, out::DX, dx)
}

pub fn cross_entropy(call: &Call) -> Result<()> {
    use operands::cross_entropy::{LABELS, LOGITS, WEIGHTS, out};
    let params::CrossEntropy { reduction, ignore_index, .. } = call.params()?;
    let logits = floats::<Ix2>(call, LOGITS)?;
    let rows = labelled_rows(call, LABELS, logits.ncols(), ignore_index)?;
    let weights = floats_or(call, WEIGHTS, Ix1(logits.nrows()), 1.0)?;
    let mut losses = Array1::zeros(logits.nrows());
    let mut dlogits = Array2::zeros(logits.raw_dim());
    for &(row, label) in &rows {
        let logp = log_softmax(logits.row(row));
        losses[row] = -weights[row] * logp[label];
        let mut slopes = logp.exp();
        slopes[label] -= 1.0;
        dlogits.row_mut(row).assign(&(slopes * weights[row] / divisor(reduction, rows.len())));
    }
    store_loss(call, reduction, losses, rows.len())?;
    store(call, out::DLOGITS, dlogits)
}

pub fn mse(call: &Call) -> Result<()> {
    use operands::mse::{OUT, TARGET, WEIGHTS, out};
    let reduction = call.params::<params::Mse>()?.reduction;
    let out = floats::<Ix2>(call, OUT)?;
    let wanted = floats::<Ix2>(call, TARGET)?;
    let (rows, columns) = out.dim();
    let weights = floats_or(call, WEIGHTS, Ix1(rows), 1.0)?;
    // A row's loss can overflow where their mean does not, so each row gives its share of that.
    let count = columns as f64 * divisor(reduction, rows);
    let shares = Array1::from_shape_fn(rows, |row| {
        let pairs = out.row(row).into_iter().copied().zip(wanted.row(row).into_iter().copied());
        weights[row] * Squares::between(pairs).over(count)
    });
    store_loss(call, reduction, shares, 1)?;
    store(call, out::DOUT, (out - wanted) * (2.0 * weights / count).insert_axis(Axis(1)))
}
