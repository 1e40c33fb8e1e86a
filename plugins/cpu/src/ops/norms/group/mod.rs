//! Group normalization. As planes, a group is one row, which is normalized while it is in the cache.
//! Channels-last images go through [`bands`].

mod bands;

use super::{half_distance, or_filled};
use crate::reduction::{Gradients, Moments, SampledVariance};
use crate::simd::{At, Lanes, Real, SimdFloat, V, prefetch, simd};
use crate::staging::{Input, Output, Rows};
use crate::threads::SharedSlice;
use crate::work::Work;
use bands::Bands;
use nn_plugin_api::params::{GroupNorm, GroupNormBackward};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Layout, operands};
use std::ops::Range;

/// A channel's constants. With `t = (x / 2 + k[0]) * k[1] + k[2]`, y is `t * k[3] + k[4]`, and dx
/// is `(t + dy * k[3]) * k[4]`.
type Constants<T> = [T; 5];

/// Computes a line of y, or of dx where dy is not empty. `k` gives each constant's vector. The
/// elements `ahead` arrive meanwhile.
#[inline(always)]
fn apply<L: Lanes>(
    l: L,
    [x, dy]: [&[L::T]; 2],
    y: &mut [L::T],
    ahead: usize,
    k: impl Fn(At<L>, usize) -> V<L>,
) {
    let y = &mut y[..x.len()];
    l.each(
        x.len(),
        #[inline(always)]
        |at| {
            prefetch(x.as_ptr().wrapping_add(ahead + at.start));
            let t = half_distance(l, at.load(x), k(at, 0)).mul_add(k(at, 1), k(at, 2));
            if dy.is_empty() {
                return at.store(y, t.mul_add(k(at, 3), k(at, 4)));
            }
            prefetch(dy.as_ptr().wrapping_add(ahead + at.start));
            at.store(y, at.load(dy).mul_add(k(at, 3), t) * k(at, 4));
        },
    );
}

/// A group's mean and rstd, and its first three constants in the forward pass.
#[inline(always)]
fn normalizing<T: Real>(moments: &Moments, eps: f64) -> [T; 5] {
    let ((mean, excess), rstd) = (moments.rounded_mean::<T>(), moments.rstd(eps));
    [mean, T::of(rstd), T::of(-0.5 * mean.get()), T::of(2.0 * rstd), T::of(excess * rstd)]
}

/// A channel's constants in the backward pass. `level` and `tilt` are its group's means of
/// `dy * gamma`, and of that times the normalized x.
#[inline(always)]
fn differentiating<T: Real>(mean: T, rstd: T, [level, tilt]: [f64; 2], gamma: T) -> Constants<T> {
    [T::of(-0.5 * mean.get()), T::of(-2.0 * rstd.get() * tilt), T::of(-level), gamma, rstd]
}

/// The shape of a call.
#[derive(Clone, Copy)]
struct Groups {
    batch: usize,
    channels: usize,
    pixels: usize,
    groups: usize,
    /// The channels of one group.
    size: usize,
    is_channels_last: bool,
}

impl Groups {
    fn of(work: &Work, groups: usize) -> Result<Self> {
        let x = work.call.input(operands::group_norm::X)?;
        let [batch, channels, pixels] = x.dims()?;
        let strides = x.layout().strides();
        let is_channels_last = channels > 1 && pixels > 1 && (1..strides[2]).contains(&strides[1]);
        Ok(Self { batch, channels, pixels, groups, size: channels / groups, is_channels_last })
    }

    /// `[batch, channels, pixels]` as `[batch, groups, size, pixels]`.
    fn split(&self, layout: &Layout) -> Layout {
        let shape = [self.batch, self.groups, self.size, self.pixels];
        layout.reshape(&shape).expect("strides can always split an axis")
    }

    /// The channels of a group, which is numbered through the whole batch.
    fn channels_of(&self, group: usize) -> Range<usize> {
        let first = group % self.groups * self.size;
        first..first + self.size
    }
}

pub fn group_norm<T: Real>(work: &Work) -> Result<()> {
    use operands::group_norm::{BETA, GAMMA};
    let GroupNorm { groups, eps, .. } = work.call.params()?;
    let shape = Groups::of(work, groups)?;
    let gamma = or_filled(work, GAMMA, shape.channels, T::ONE)?;
    let beta = or_filled(work, BETA, shape.channels, T::ZERO)?;
    match shape.is_channels_last {
        true => forward_by_pixel(work, &shape, eps, [gamma, beta]),
        false => forward_by_plane(work, &shape, eps, [gamma, beta]),
    }
}

fn forward_by_pixel<T: Real>(
    work: &Work,
    shape: &Groups,
    eps: f64,
    [gamma, beta]: [&[T]; 2],
) -> Result<()> {
    use operands::group_norm::{X, out};
    let means = SharedSlice::new(work.vector_output::<T>(out::MEAN)?);
    let rstds = SharedSlice::new(work.vector_output::<T>(out::RSTD)?);
    let (inputs, y) = ([Input::new(work, X), Input::absent(work)], Output::new(work, out::Y)?);
    let (Groups { pixels, groups, size, .. }, isa) = (*shape, work.isa);
    // With few pixels, copying a group into a row costs less than each channel's own moments.
    let gathers = pixels <= 64.min(4 * size);
    let spare = if gathers { pixels * size_of::<T>() } else { size_of::<Moments>() };
    Bands::<T>::new(work, shape, inputs, y, spare)?.run::<()>(&mut [], |mut band, spare, _| {
        let (rows, totals) = match gathers {
            true => (band.gather(size, spare), &[][..]),
            false => (&[][..], band.fold(&SampledVariance, spare)),
        };
        let first = band.image * groups + band.channels.start / size;
        for (index, group) in (first..first + band.channels.len() / size).enumerate() {
            let moments = if gathers {
                simd!(isa, T, |l| Moments::of_row(
                    l,
                    &rows[index * size * pixels..][..size * pixels]
                ))
            } else {
                let own = &totals[index * size..][..size];
                own[1..].iter().fold(own[0], |all, &one| all.merge(one))
            };
            let [mean, rstd, centre, slope, rest] = normalizing(&moments, eps);
            // SAFETY: each group is in one band.
            unsafe { (means.part(group, 1)[0], rstds.part(group, 1)[0]) = (mean, rstd) };
            for channel in shape.channels_of(group) {
                band.set(channel, [centre, slope, rest, gamma[channel], beta[channel]]);
            }
        }
        band.apply();
    });
    Ok(())
}

fn forward_by_plane<T: Real>(
    work: &Work,
    shape: &Groups,
    eps: f64,
    [gamma, beta]: [&[T]; 2],
) -> Result<()> {
    use operands::group_norm::{X, out};
    let Groups { batch, pixels, groups, size, .. } = *shape;
    let (x, isa) = (Input::<T>::new(work, X), work.isa);
    let y = Output::new(work, out::Y)?.through(|layout| shape.split(layout));
    let outputs = [y, Output::new(work, out::MEAN)?, Output::new(work, out::RSTD)?];
    let (x, width) = (x.through(|layout| shape.split(layout)), size * pixels);
    let rows = Rows::new(work, [batch, groups], 3 * width + 64, [x], outputs)?;
    rows.run(|rows, [x], [y, means, rstds]| {
        simd!(
            isa,
            T,
            |l| for (i, (x, y)) in x.chunks(width).zip(y.chunks_mut(width)).enumerate() {
                let [mean, rstd, centre, slope, rest] = normalizing(&Moments::of_row(l, x), eps);
                (means[i], rstds[i]) = (mean, rstd);
                let planes = x.chunks(pixels).zip(y.chunks_mut(pixels));
                for (channel, (x, y)) in shape.channels_of(rows.start + i).zip(planes) {
                    let k = [centre, slope, rest, gamma[channel], beta[channel]];
                    apply(
                        l,
                        [x, &[]],
                        y,
                        width,
                        #[inline(always)]
                        |_, i| l.splat(k[i]),
                    );
                }
            }
        );
    });
    Ok(())
}

pub fn group_norm_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::group_norm_backward::{GAMMA, out};
    let shape = Groups::of(work, work.call.params::<GroupNormBackward>()?.groups)?;
    let gamma = or_filled(work, GAMMA, shape.channels, T::ONE)?;
    let outputs = [work.vector_output::<T>(out::DBETA)?, work.vector_output::<T>(out::DGAMMA)?];
    let partials = match shape.is_channels_last {
        true => backward_by_pixel(work, &shape, gamma)?,
        false => backward_by_plane(work, &shape, gamma)?,
    };
    for (index, output) in outputs.into_iter().enumerate() {
        for (channel, to) in output.iter_mut().enumerate() {
            let sums = partials[channel..].iter().step_by(shape.channels);
            *to = T::of(sums.map(|sums| sums[index]).sum());
        }
    }
    Ok(())
}

/// Adds a channel's sums of dy and of dy times the normalized x to its totals, and to the level and
/// the tilt of its group. `weight` is its gamma over the number of the group's elements.
#[inline(always)]
fn add_sums(sums: [f64; 2], weight: f64, totals: &mut [f64; 2], trend: &mut [f64; 2]) {
    for i in 0..2 {
        totals[i] += sums[i];
        trend[i] += sums[i] * weight;
    }
}

/// Computes dx, and gives one or more rows of each channel's shares of dbeta and dgamma.
fn backward_by_plane<'a, T: Real>(
    work: &'a Work,
    shape: &Groups,
    gamma: &[T],
) -> Result<&'a [[f64; 2]]> {
    use operands::group_norm_backward::{DY, MEAN, RSTD, X, out};
    let Groups { batch, channels, pixels, groups, size, .. } = *shape;
    let (width, isa) = (size * pixels, work.isa);
    let [x, dy] = [X, DY].map(|i| Input::<T>::new(work, i).through(|layout| shape.split(layout)));
    let dx = Output::new(work, out::DX)?.through(|layout| shape.split(layout));
    let inputs = [x, dy, Input::new(work, MEAN), Input::new(work, RSTD)];
    let rows = Rows::new(work, [batch, groups], 5 * width, inputs, [dx])?;
    let partials = work.buffer(rows.parts() * channels)?;
    partials.fill([0.0; 2]);
    let share = 1.0 / width as f64;
    rows.run_with_partials(partials, &|rows, [x, dy, means, rstds], [dx], totals| {
        simd!(isa, T, |l| for (i, dx) in dx.chunks_mut(width).enumerate() {
            let own = shape.channels_of(rows.start + i);
            let planes = x[i * width..].chunks(pixels).zip(dy[i * width..].chunks(pixels));
            let (centre, slope) = (l.constant(-0.5 * means[i].get()), rstds[i] + rstds[i]);
            let mut trend = [0.0; 2];
            for (channel, (x, dy)) in own.clone().zip(planes.clone()) {
                let sums = l.sums(
                    pixels,
                    #[inline(always)]
                    |at| {
                        let dy = at.load(dy);
                        [dy, dy * (half_distance(l, at.load(x), centre) * slope)]
                    },
                );
                add_sums(sums, gamma[channel].get() * share, &mut totals[channel], &mut trend);
            }
            for ((channel, (x, dy)), dx) in own.zip(planes).zip(dx.chunks_mut(pixels)) {
                let k = differentiating(means[i], rstds[i], trend, gamma[channel]);
                apply(
                    l,
                    [x, dy],
                    dx,
                    width,
                    #[inline(always)]
                    |_, i| l.splat(k[i]),
                );
            }
        });
    });
    Ok(partials)
}

/// [`backward_by_plane`] for channels-last images.
fn backward_by_pixel<'a, T: Real>(
    work: &'a Work,
    shape: &Groups,
    gamma: &[T],
) -> Result<&'a [[f64; 2]]> {
    use operands::group_norm_backward::{DY, MEAN, RSTD, X, out};
    let Groups { channels, pixels, groups, size, .. } = *shape;
    let inputs = [X, DY].map(|index| Input::<T>::new(work, index));
    let (means, rstds) = (work.vector::<T>(MEAN)?, work.vector::<T>(RSTD)?);
    let spare = size_of::<[T; 2]>() + size_of::<[f64; 2]>();
    let bands = Bands::new(work, shape, inputs, Output::new(work, out::DX)?, spare)?;
    let partials = work.buffer(bands.parts() * channels)?;
    partials.fill([0.0; 2]);
    let share = 1.0 / (size * pixels) as f64;
    bands.run(partials, |mut band, spare, totals| {
        let (first, width) =
            (band.image * groups + band.channels.start / size, band.channels.len());
        let (statistics, spare) = spare.split_at_mut(2 * width);
        let (own_means, own_rstds) = statistics.split_at_mut(width);
        for (to, from) in [(&mut *own_means, means), (&mut *own_rstds, rstds)] {
            to.chunks_mut(size).zip(&from[first..]).for_each(|(to, &value)| to.fill(value));
        }
        let sums = band.fold(&Gradients { means: own_means, rstds: own_rstds }, spare);
        for (group, sums) in (first..).zip(sums.chunks(size)) {
            let (own, mut trend) = (shape.channels_of(group), [0.0; 2]);
            for (channel, &sums) in own.clone().zip(sums) {
                add_sums(sums, gamma[channel].get() * share, &mut totals[channel], &mut trend);
            }
            for channel in own {
                band.set(
                    channel,
                    differentiating(means[group], rstds[group], trend, gamma[channel]),
                );
            }
        }
        band.apply();
    });
    Ok(partials)
}
