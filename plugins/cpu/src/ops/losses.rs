//! Losses. Each row's loss is kept in f64 until they are added.

use super::indices::Indices;
use super::softmax::{exponentials, largest, scale};
use crate::engine::read_line;
use crate::simd::{Real, simd};
use crate::staging::{Input, Output, Rows};
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::Reduction;
use nn_plugin_api::operands;
use nn_plugin_api::params::{CrossEntropy, Mse, NllLoss, NllLossBackward};
use nn_plugin_api::sdk::Result;

/// What each counted row's loss is multiplied by.
fn row_share(reduction: Reduction, counted: usize) -> f64 {
    if reduction == Reduction::Mean { 1.0 / counted.max(1) as f64 } else { 1.0 }
}

/// What a loss is computed on at a time.
#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    Rows,
    /// Any run of rows, as if it were one.
    Runs,
}

/// Calls `row` with each row's number, its part of each input, and its gradient, which may be empty.
/// It stores the losses that this gives, or their sum.
fn by_rows<T: Real, const I: usize>(
    work: &Work,
    reduction: Reduction,
    cost: usize,
    grouping: Grouping,
    inputs: [Input<T>; I],
    row: impl Fn(usize, [&[T]; I], &mut [T]) -> f64 + Sync,
) -> Result<()> {
    use operands::cross_entropy::{LOGITS, out};
    let [rows, _] = work.call.input(LOGITS)?.dims()?;
    let (losses, total) = match reduction {
        Reduction::None => (Output::new(work, out::LOSS)?, &mut [][..]),
        _ => (Output::absent(work), work.vector_output::<T>(out::LOSS)?),
    };
    let rows = Rows::new(work, [rows], cost, inputs, [losses, Output::new(work, out::DLOGITS)?])?;
    let sums = work.buffer::<f64>(rows.parts())?;
    sums.fill(0.0);
    rows.run_with_partials(sums, &|rows, inputs, [losses, gradient], sum| {
        if grouping == Grouping::Runs {
            return sum[0] += row(rows.start, inputs, gradient);
        }
        let (widths, width) = (inputs.map(|x| x.len() / rows.len()), gradient.len() / rows.len());
        let mut own = 0.0;
        for (i, index) in rows.enumerate() {
            let inputs = std::array::from_fn(|k| &inputs[k][i * widths[k]..][..widths[k]]);
            let loss = row(index, inputs, &mut gradient[i * width..][..width]);
            own += loss;
            if let Some(to) = losses.get_mut(i) {
                *to = T::of(loss);
            }
        }
        sum[0] += own;
    });
    total.fill(T::of(sums.iter().fold(0.0, |sum, part| sum + part)));
    Ok(())
}

/// A row's weight, or 1 where there are none.
fn weight<T: Real>(weights: &[T]) -> f64 {
    weights.first().map_or(1.0, |weight| weight.get())
}

pub fn nll_loss<T: Real>(work: &Work) -> Result<()> {
    use operands::nll_loss::{LABELS, LOGP};
    let NllLoss { reduction, scale, ignore_index, .. } = work.call.params()?;
    let (logp, isa) = (&View::from(work.call.input(LOGP)?), work.isa);
    let labels = Indices::new(work, LABELS, logp.layout.shape()[1], ignore_index)?;
    let factor = -scale * row_share(reduction, labels.counted);
    by_rows::<T, 0>(work, reduction, 16, Grouping::Rows, [], move |row, [], _| {
        let Some(label) = labels.get(row) else { return 0.0 };
        let place = row * logp.layout.strides()[0] + label * logp.layout.strides()[1];
        let mut picked = [T::ZERO];
        // SAFETY: the label is in range.
        unsafe {
            read_line(isa, logp.dtype, (logp.start.add(place * logp.dtype.size()), 1), &mut picked);
        }
        factor * picked[0].get()
    })
}

pub fn nll_loss_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::nll_loss_backward::{DY, LABELS, out};
    let NllLossBackward { classes, reduction, scale, ignore_index, .. } = work.call.params()?;
    let labels = Indices::new(work, LABELS, classes, ignore_index)?;
    let factor = -scale * row_share(reduction, labels.counted);
    let dy = Input::<T>::new(work, DY).through(|dy| dy.broadcast(&[labels.len]).unwrap_or(*dy));
    let rows = Rows::new(work, [labels.len], classes, [dy], [Output::new(work, out::DX)?])?;
    rows.run(|rows, [dy], [dx]| {
        dx.fill(T::ZERO);
        for ((row, dy), dx) in rows.zip(dy).zip(dx.chunks_mut(classes)) {
            if let Some(label) = labels.get(row) {
                dx[label] = T::of(factor * dy.get());
            }
        }
    });
    Ok(())
}

pub fn cross_entropy<T: Real>(work: &Work) -> Result<()> {
    use operands::cross_entropy::{LABELS, LOGITS, WEIGHTS};
    let CrossEntropy { reduction, ignore_index, .. } = work.call.params()?;
    let ([_, classes], isa) = (work.call.input(LOGITS)?.dims()?, work.isa);
    let labels = Indices::new(work, LABELS, classes, ignore_index)?;
    let share = row_share(reduction, labels.counted);
    let inputs = [LOGITS, WEIGHTS].map(|index| Input::<T>::new(work, index));
    by_rows(
        work,
        reduction,
        4 * classes + 128,
        Grouping::Rows,
        inputs,
        |row, [x, weights], gradient| {
            let Some(label) = labels.get(row) else {
                gradient.fill(T::ZERO);
                return 0.0;
            };
            let weight = share * weight(weights);
            simd!(isa, T, |l| {
                let shift = largest(l, x);
                let sum = exponentials(
                    l,
                    x,
                    shift,
                    #[inline(always)]
                    |at, value| {
                        if !gradient.is_empty() {
                            at.store(gradient, value);
                        }
                    },
                );
                if let Some(own) = gradient.get(label).map(|own| own.get()) {
                    scale(l, gradient, T::of(weight / sum));
                    gradient[label] = T::of(weight * (own / sum - 1.0));
                }
                weight * (sum.ln() - (x[label].get() - shift.get()))
            })
        },
    )
}

pub fn mse<T: Real>(work: &Work) -> Result<()> {
    use operands::mse::{OUT, TARGET, WEIGHTS};
    let ([rows, columns], isa) = (work.call.input(OUT)?.dims()?, work.isa);
    let reduction = work.call.params::<Mse>()?.reduction;
    let inputs = [OUT, TARGET, WEIGHTS].map(|index| Input::<T>::new(work, index));
    let joins = reduction != Reduction::None && work.call.optional_input(WEIGHTS).is_none();
    let (overhead, grouping) = if joins { (0, Grouping::Runs) } else { (128, Grouping::Rows) };
    by_rows(
        work,
        reduction,
        4 * columns + overhead,
        grouping,
        inputs,
        |_, [out, target, weights], gradient| {
            let weight = row_share(reduction, rows) * weight(weights);
            let share = weight / columns as f64;
            let slope = T::of(2.0 * share);
            let [sum] = simd!(isa, T, |l| l.sums(
                out.len(),
                #[inline(always)]
                |at| {
                    let error = at.load(out) - at.load(target);
                    if !gradient.is_empty() {
                        at.store(gradient, error * slope);
                    }
                    [error * error]
                }
            ));
            if sum.is_finite() {
                return weight * sum / columns as f64;
            }
            // An error or its square overflows, which its share of the loss need not.
            let errors = out.iter().zip(target).map(|(out, target)| out.get() - target.get());
            for (to, error) in gradient.iter_mut().zip(errors.clone()) {
                *to = T::of(2.0 * share * error);
            }
            errors.map(|error| share * error * error).sum()
        },
    )
}
