//! Losses. Each row's loss is kept in f64 until they are added.

use super::softmax::{exponentials, largest, scale};
use crate::simd::{Real, simd};
use crate::view::Shared;
use crate::work::Work;
use nn_plugin_api::Reduction;
use nn_plugin_api::params::{CrossEntropy, Mse, NllLoss, NllLossBackward};
use nn_plugin_api::sdk::Result;

const IGNORED: usize = usize::MAX;

/// What each counted row's loss is multiplied by.
fn row_share(reduction: Reduction, counted: usize) -> f64 {
    if reduction == Reduction::Mean { 1.0 / counted.max(1) as f64 } else { 1.0 }
}

fn counted(labels: &[usize]) -> usize {
    labels.iter().filter(|&&label| label != IGNORED).count()
}

/// Stores the rows' losses or their sum.
fn finish<T: Real>(reduction: Reduction, losses: impl Iterator<Item = f64>, loss: &mut [T]) {
    match reduction {
        Reduction::None => {
            loss.iter_mut().zip(losses).for_each(|(loss, value)| *loss = T::of(value))
        }
        _ => loss[0] = T::of(losses.fold(0.0, |sum, value| sum + value)),
    }
}

pub fn nll_loss<T: Real>(work: &Work) -> Result<()> {
    let NllLoss { reduction, scale, ignore_index, .. } = work.call.params()?;
    let (logp, layout) = work.strided::<T>(0)?;
    let labels = work.indices(1, layout.shape()[1], ignore_index)?;
    let factor = -scale * row_share(reduction, counted(labels));
    let losses = labels.iter().enumerate().map(|(row, &label)| match label {
        IGNORED => 0.0,
        _ => factor * logp[row * layout.strides()[0] + label * layout.strides()[1]].get(),
    });
    finish(reduction, losses, work.packed_output::<T>(0)?);
    Ok(())
}

pub fn nll_loss_backward<T: Real>(work: &Work) -> Result<()> {
    let NllLossBackward { classes, reduction, scale, ignore_index, .. } = work.call.params()?;
    let (labels, dy) = (work.indices(0, classes, ignore_index)?, work.packed::<T>(1)?);
    let factor = -scale * row_share(reduction, counted(labels));
    work.pool.split(labels.len(), classes).run([work.packed_output::<T>(0)?], |rows, [dx]| {
        dx.fill(T::ZERO);
        for (row, dx) in rows.zip(dx.chunks_mut(classes)).filter(|(row, _)| labels[*row] != IGNORED)
        {
            dx[labels[row]] =
                T::of(factor * dy[if reduction == Reduction::None { row } else { 0 }].get());
        }
    });
    Ok(())
}

/// Calls `row` with each row's number, its weight and its gradient, which may be empty, and stores
/// the losses that it gives.
fn by_rows<T: Real>(
    work: &Work,
    reduction: Reduction,
    counted: usize,
    row: impl Fn(usize, f64, &mut [T]) -> f64 + Sync,
) -> Result<()> {
    let ([rows, columns], weights) = (work.call.input(0)?.dims()?, work.packed::<T>(2)?);
    let (loss, gradient) = (work.packed_output::<T>(0)?, work.packed_output::<T>(1)?);
    let (losses, share) = (work.buffer::<f64>(rows)?, row_share(reduction, counted));
    let (width, shared) = (gradient.len() / rows.max(1), Shared::new(losses));
    work.pool.split(rows, 4 * columns + 128).run([gradient], |rows, [gradient]| {
        for (i, index) in rows.enumerate() {
            let weight = share * weights.get(index).map_or(1.0, |weight| weight.get());
            // SAFETY: there is a loss for each row, and each row is in one part.
            unsafe { *shared.at(index) = row(index, weight, &mut gradient[i * width..][..width]) };
        }
    });
    finish(reduction, losses.iter().copied(), loss);
    Ok(())
}

pub fn cross_entropy<T: Real>(work: &Work) -> Result<()> {
    let CrossEntropy { reduction, ignore_index, .. } = work.call.params()?;
    let ([_, classes], logits, isa) = (work.call.input(0)?.dims()?, work.packed::<T>(0)?, work.isa);
    let labels = work.indices(1, classes, ignore_index)?;
    by_rows(work, reduction, counted(labels), |row, weight, gradient: &mut [T]| {
        let (x, label) = (&logits[row * classes..][..classes], labels[row]);
        if label == IGNORED {
            gradient.fill(T::ZERO);
            return 0.0;
        }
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
    })
}

pub fn mse<T: Real>(work: &Work) -> Result<()> {
    let ([rows, columns], isa) = (work.call.input(0)?.dims()?, work.isa);
    let (out, target) = (work.packed::<T>(0)?, work.packed::<T>(1)?);
    by_rows(work, work.call.params::<Mse>()?.reduction, rows, |row, weight, gradient: &mut [T]| {
        let [out, target] = [out, target].map(|matrix| &matrix[row * columns..][..columns]);
        let slope = T::of(2.0 * weight / columns as f64);
        let [sum] = simd!(isa, T, |l| l.sums(
            columns,
            #[inline(always)]
            |at| {
                let error = at.load(out) - at.load(target);
                if !gradient.is_empty() {
                    at.store(gradient, error * slope);
                }
                [error * error]
            }
        ));
        weight * sum / columns as f64
    })
}
