//! Layer and batch normalization. The variance is always taken round a first estimate of the mean,
//! so it does not cancel when the mean is large.

use super::totals::{Gradients, Moments, Sum, Term, Totals, fold_row, spread};
use crate::engine::steps::activate;
use crate::simd::math::relu;
use crate::simd::{Lanes, Real, SimdFloat, V, prefetch, simd};
use crate::work::Work;
use nn_plugin_api::Activation;
use nn_plugin_api::params::{BatchNorm, BatchNormBackward, LayerNorm};
use nn_plugin_api::sdk::Result;

/// An optional input, or `len` copies of the value that stands for it.
fn or_filled<'a, T: Real>(work: &'a Work, index: usize, len: usize, value: T) -> Result<&'a [T]> {
    if work.call.optional_input(index).is_some() {
        return work.packed(index);
    }
    let filled = work.buffer(len)?;
    filled.fill(value);
    Ok(filled)
}

pub fn layer_norm<T: Real>(work: &Work) -> Result<()> {
    let ([rows, width], eps, isa) =
        (work.call.input(0)?.dims()?, work.call.params::<LayerNorm>()?.eps, work.isa);
    let (x, gamma, beta) = (
        work.packed::<T>(0)?,
        or_filled(work, 1, width, T::ONE)?,
        or_filled(work, 2, width, T::ZERO)?,
    );
    let outputs = [work.packed_output::<T>(0)?, work.packed_output(1)?, work.packed_output(2)?];
    work.pool.split(rows, 3 * width + 64).run(outputs, |rows, [y, means, rstds]| {
        simd!(isa, T, |l| {
            for (i, (x, y)) in
                x[rows.start * width..].chunks(width).zip(y.chunks_mut(width)).enumerate()
            {
                let centre = T::of(fold_row::<_, Sum>(l, x, x, T::ZERO)[0] / width as f64);
                let (mean, squares) =
                    spread(centre.get(), fold_row::<_, Moments>(l, x, x, centre), width);
                let rstd = 1.0 / (squares / width as f64 + eps).sqrt();
                (means[i], rstds[i]) = (T::of(mean), T::of(rstd));
                let (rstd, rest) = (T::of(rstd), T::of((centre.get() - mean) * rstd));
                l.each(
                    width,
                    #[inline(always)]
                    |at| {
                        prefetch(x.as_ptr().wrapping_add(width + at.start));
                        at.store(
                            y,
                            (at.load(x) - centre)
                                .mul_add(rstd, rest)
                                .mul_add(at.load(gamma), at.load(beta)),
                        );
                    },
                );
            }
        });
    });
    Ok(())
}

/// Sets `sums` to the sum of the rows of `partials`. It takes no memory, so it can follow a write.
fn add_partials<T: Real>(work: &Work, partials: &[T], sums: &mut [T]) {
    const COLUMNS: usize = 256;
    let width = sums.len();
    work.pool.split(width, partials.len() / width).run([sums], |columns, [sums]| {
        for (left, sums) in columns.step_by(COLUMNS).zip(sums.chunks_mut(COLUMNS)) {
            let totals = &mut [0.0; COLUMNS][..sums.len()];
            for row in partials.chunks(width) {
                totals.iter_mut().zip(&row[left..]).for_each(|(total, term)| *total += term.get());
            }
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = T::of(*total));
        }
    });
}

pub fn layer_norm_backward<T: Real>(work: &Work) -> Result<()> {
    /// The most rows whose gradients of gamma and beta are summed in `T`.
    const STRETCH: usize = 128;
    let ([rows, width], isa) = (work.call.input(0)?.dims()?, work.isa);
    let (x, dy, means, rstds) =
        (work.packed::<T>(0)?, work.packed::<T>(1)?, work.packed::<T>(2)?, work.packed::<T>(3)?);
    let gamma = or_filled(work, 4, width, T::ONE)?;
    let split = work
        .pool
        .split_into(rows, work.pool.split(rows, 5 * width).parts.max(rows.div_ceil(STRETCH)));
    let (partials, both) =
        (work.buffer::<T>(split.parts * 2 * width)?, work.buffer::<T>(2 * width)?);
    let outputs = [work.packed_output::<T>(1)?, work.packed_output::<T>(2)?];
    let factor = work.factor::<T>(0);
    split.with_partials([work.packed_output::<T>(0)?], partials, |rows, [dx], partial| {
        partial.fill(T::ZERO);
        let (dgamma, dbeta) = partial.split_at_mut(width);
        simd!(isa, T, |l| {
            for (row, dx) in rows.zip(dx.chunks_mut(width)) {
                let (x, dy, mean, rstd) = (
                    &x[row * width..][..width],
                    &dy[row * width..][..width],
                    means[row],
                    rstds[row],
                );
                let sums = l.sums(
                    width,
                    #[inline(always)]
                    |at| {
                        let scaled = at.load(dy) * at.load(gamma);
                        [scaled, scaled * ((at.load(x) - mean) * rstd)]
                    },
                );
                let [level, tilt] = [T::of(sums[0] / width as f64), T::of(sums[1] / width as f64)];
                l.each(
                    width,
                    #[inline(always)]
                    |at| {
                        let (normal, dy) = ((at.load(x) - mean) * rstd, at.load(dy));
                        let slope = normal.mul_add(-tilt, dy.mul_add(at.load(gamma), -level));
                        at.accumulate(dx, factor, slope * rstd);
                        at.store(dgamma, dy.mul_add(normal, at.load(dgamma)));
                        at.store(dbeta, dy + at.load(dbeta));
                    },
                );
            }
        });
    });
    add_partials(work, partials, both);
    for ((output, sums), index) in outputs.into_iter().zip(both.chunks(width)).zip(1..) {
        let factor = work.factor(index);
        output.iter_mut().zip(sums).for_each(|(old, &sum)| old.accumulate(factor, sum));
    }
    Ok(())
}

/// `[batch, channels, rest]`, stored either channels-last or as planes.
struct Channels {
    order: [usize; 3],
    count: usize,
    /// How many values each channel has.
    each: usize,
    /// The `[outer, len, inner]` whose totals give the channels'.
    folded: [usize; 3],
}

impl Channels {
    fn of(work: &Work) -> Result<Self> {
        let x = work.call.input(0)?;
        let ([batch, count, rest], strides) = (x.dims()?, x.layout().strides());
        let each = batch * rest;
        Ok(match rest == 1 || (count > 1 && strides[1] < strides[2]) {
            true => Self { order: [0, 2, 1], count, each, folded: [1, each, count] },
            false => Self { order: [0, 1, 2], count, each, folded: [batch * count, rest, 1] },
        })
    }

    fn is_planar(&self) -> bool {
        self.order[1] == 1
    }

    /// Each channel's totals. The centres are one for each channel, where the term uses any.
    fn totals<'a, T: Real, F: Term>(
        &self,
        work: &'a Work,
        x: &[T],
        dy: &[T],
        centres: &[T],
    ) -> Result<&'a [[f64; 2]]> {
        let [outer, _, inner] = self.folded;
        let repeated = work.buffer::<T>(if F::PAIRED { outer * inner } else { 0 })?;
        repeated.iter_mut().zip(centres.iter().cycle()).for_each(|(to, &centre)| *to = centre);
        let (totals, sums) = (
            Totals::<F>::new(work, self.folded, x, dy, repeated)?,
            work.buffer::<[f64; 2]>(self.count)?,
        );
        sums.fill([0.0; 2]);
        for index in 0..outer * inner {
            let ([first, second], sum) =
                (totals.get(index / inner, index % inner), &mut sums[index % self.count]);
            *sum = [sum[0] + first, sum[1] + second];
        }
        Ok(sums)
    }

    /// `y = activation((x - k[0]) * k[1] + k[2] + dy * k[3])` with each channel's k. dy may be empty.
    fn affine<T: Real>(
        &self,
        work: &Work,
        [x, dy]: [&[T]; 2],
        y: &mut [T],
        activation: Activation,
        k: impl Fn(usize) -> [f64; 4],
    ) -> Result<()> {
        #[inline(always)]
        fn apply<L: Lanes>(l: L, x: V<L>, dy: Option<V<L>>, k: [V<L>; 4], rectify: bool) -> V<L> {
            let mut y = (x - k[0]).mul_add(k[1], k[2]);
            if let Some(dy) = dy {
                y = dy.mul_add(k[3], y);
            }
            if rectify { relu(l, y) } else { y }
        }
        let (count, planar, isa) = (self.count, self.is_planar(), work.isa);
        let table = work.buffer::<T>(4 * count)?;
        for channel in 0..count {
            k(channel)
                .into_iter()
                .enumerate()
                .for_each(|(i, value)| table[i * count + channel] = T::of(value));
        }
        let k: [&[T]; 4] = std::array::from_fn(|i| &table[i * count..][..count]);
        let (width, rectify) =
            (if planar { self.folded[1] } else { count }, activation == Activation::Relu);
        work.pool.split(y.len() / width, 3 * width).run([y], |rows, [y]| {
            simd!(isa, T, |l| {
                for (row, y) in rows.zip(y.chunks_mut(width)) {
                    let (x, dy) =
                        (&x[row * width..][..width], dy.get(row * width..(row + 1) * width));
                    let channel = if planar { row % count } else { 0 };
                    l.each(
                        width,
                        #[inline(always)]
                        |at| {
                            let k = match planar {
                                true => [
                                    l.splat(k[0][channel]),
                                    l.splat(k[1][channel]),
                                    l.splat(k[2][channel]),
                                    l.splat(k[3][channel]),
                                ],
                                false => {
                                    [at.load(k[0]), at.load(k[1]), at.load(k[2]), at.load(k[3])]
                                }
                            };
                            let dy = if let Some(dy) = dy { Some(at.load(dy)) } else { None };
                            at.store(y, apply(l, at.load(x), dy, k, rectify));
                        },
                    );
                }
            });
            if !rectify {
                activate(isa, activation, y);
            }
        });
        Ok(())
    }
}

pub fn batch_norm<T: Real>(work: &Work) -> Result<()> {
    let BatchNorm { training, momentum, eps, activation, .. } = work.call.params()?;
    let channels = Channels::of(work)?;
    let (x, y) = (work.input::<T>(0, &channels.order)?, work.output::<T>(0, &channels.order)?);
    let (count, each) = (channels.count, channels.each);
    let (gamma, beta) = (or_filled(work, 1, count, T::ONE)?, or_filled(work, 2, count, T::ZERO)?);
    let (means, rstds) = (work.packed_output::<T>(1)?, work.packed_output::<T>(2)?);
    let (running_means, running_vars) = (work.packed_output::<T>(3)?, work.packed_output::<T>(4)?);
    // Each channel's mean and biased variance.
    let statistics = work.buffer::<[f64; 2]>(count)?;
    if training {
        let sums = channels.totals::<T, Sum>(work, x, &[], &[])?;
        let centres = work.buffer::<T>(count)?;
        centres
            .iter_mut()
            .zip(sums)
            .for_each(|(centre, sum)| *centre = T::of(sum[0] / each as f64));
        for (channel, &moments) in
            channels.totals::<T, Moments>(work, x, &[], centres)?.iter().enumerate()
        {
            let (mean, squares) = spread(centres[channel].get(), moments, each);
            statistics[channel] = [mean, squares / each as f64];
        }
    } else {
        (0..count).for_each(|channel| {
            statistics[channel] = [running_means[channel].get(), running_vars[channel].get()]
        });
    }
    let rstd = |channel: usize| 1.0 / (statistics[channel][1] + eps).sqrt();
    channels.affine(work, [x, &[]], y, activation, |channel| {
        let (mean, slope) = (statistics[channel][0], rstd(channel) * gamma[channel].get());
        let centre = T::of(mean).get();
        // The slope is infinite where the variance and eps are both 0.
        let correction = if centre == mean { 0.0 } else { (centre - mean) * slope };
        [centre, slope, beta[channel].get() + correction, 0.0]
    })?;
    for (channel, &[mean, variance]) in statistics.iter().enumerate() {
        (means[channel], rstds[channel]) = (T::of(mean), T::of(rstd(channel)));
        if training && !running_means.is_empty() {
            let blend =
                |old: &mut T, new: f64| *old = T::of((1.0 - momentum) * old.get() + momentum * new);
            blend(&mut running_means[channel], mean);
            blend(&mut running_vars[channel], variance * each as f64 / (each - 1) as f64);
        }
    }
    Ok(())
}

pub fn batch_norm_backward<T: Real>(work: &Work) -> Result<()> {
    let (training, channels) =
        (work.call.params::<BatchNormBackward>()?.training, Channels::of(work)?);
    let (x, dy) = (work.input::<T>(0, &channels.order)?, work.input::<T>(1, &channels.order)?);
    let (means, rstds, gamma) =
        (work.packed::<T>(2)?, work.packed::<T>(3)?, or_filled(work, 4, channels.count, T::ONE)?);
    let (dx, dgamma, dbeta) = (
        work.output::<T>(0, &channels.order)?,
        work.packed_output::<T>(1)?,
        work.packed_output::<T>(2)?,
    );
    let (sums, each) = (channels.totals::<T, Gradients>(work, x, dy, means)?, channels.each as f64);
    channels.affine(
        work,
        if training { [x, dy] } else { [dy, &[]] },
        dx,
        Activation::Identity,
        |channel| {
            let ([level, tilt], rstd) = (sums[channel], rstds[channel].get());
            match (training, gamma[channel].get() * rstd) {
                (true, slope) => [
                    means[channel].get(),
                    -slope * tilt * rstd * rstd / each,
                    -slope * level / each,
                    slope,
                ],
                (false, slope) => [0.0, slope, 0.0, 0.0],
            }
        },
    )?;
    dgamma
        .iter_mut()
        .zip(sums.iter().zip(rstds))
        .for_each(|(to, (sum, rstd))| *to = T::of(sum[1] * rstd.get()));
    dbeta.iter_mut().zip(sums).for_each(|(to, sum)| *to = T::of(sum[0]));
    Ok(())
}
