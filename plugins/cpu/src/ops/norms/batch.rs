//! Batch normalization: a reduction for each channel, and then one pass that applies it.

use super::{half_distance, or_filled};
use crate::engine::steps::activate;
use crate::reduction::{Gradients, Moments, Reduction, SampledVariance};
use crate::simd::math::relu;
use crate::simd::{Real, SimdFloat, simd};
use crate::staging::{Input, Output, Rows};
use crate::view::row_major;
use crate::work::Work;
use nn_plugin_api::params::{BatchNorm, BatchNormBackward};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Activation, Dims, Layout, operands};

/// `[batch, channels, rest]`, in the order of x's memory: channels-last, or as planes.
struct Channels {
    order: [usize; 3],
    /// In that order.
    shape: Dims,
    count: usize,
}

impl Channels {
    fn of(work: &Work) -> Result<Self> {
        use operands::batch_norm::X;
        let x = work.call.input(X)?;
        let (shape @ [_, count, rest], strides) = (x.dims()?, x.layout().strides());
        let is_last = rest == 1 || (count > 1 && strides[1] < strides[2]);
        let order = if is_last { [0, 2, 1] } else { [0, 1, 2] };
        Ok(Self { order, shape: order.map(|axis| shape[axis]).into(), count })
    }

    /// The layout of one result for each channel, in the operands' own order.
    fn results(&self) -> Layout {
        row_major(&[1, self.count, 1])
    }

    /// `y = activation((x / 2 + k[0]) * k[1] + k[2])` with each channel's k, or where there is a
    /// dy, `((x / 2 + k[0]) * k[1] + k[2] + dy) * k[3]`. y is the first output.
    fn affine<T: Real>(
        &self,
        work: &Work,
        inputs: [Input<T>; 2],
        activation: Activation,
        k: impl Fn(usize) -> [f64; 4],
    ) -> Result<()> {
        use operands::batch_norm::out;
        let (count, planar, isa) = (self.count, self.order[1] == 1, work.isa);
        // Channels-last, the table repeats, so that a line is long however few the channels are.
        let len = if planar {
            count
        } else {
            count * (512 / count).min(self.shape[0] * self.shape[1]).max(1)
        };
        let table = work.buffer::<T>(4 * len)?;
        for channel in 0..count {
            for (row, value) in table.chunks_mut(len).zip(k(channel)) {
                row[channel..].iter_mut().step_by(count).for_each(|to| *to = T::of(value));
            }
        }
        let k: [&[T]; 4] = std::array::from_fn(|i| &table[i * len..][..len]);
        let width = if planar { self.shape[2] } else { len };
        let rectify = activation == Activation::Relu;
        let inputs = inputs.map(|input| input.ordered(&self.order));
        let y = Output::new(work, out::Y)?.ordered(&self.order);
        // A plane can be long, so each element counts as a row.
        Rows::new(work, self.shape, 3, inputs, [y])?.run(|elements, [x, dy], [y]| {
            let (mut line, mut column) = (elements.start / width, elements.start % width);
            let mut done = 0;
            simd!(isa, T, |l| while done < x.len() {
                let part = done..x.len().min(done + width - column);
                let (x, dy, y) = (&x[part.clone()], dy.get(part.clone()), &mut y[part.clone()]);
                let first = if planar { line % count } else { column };
                let k = [&k[0][first..], &k[1][first..], &k[2][first..], &k[3][first..]];
                l.each(
                    x.len(),
                    #[inline(always)]
                    |at| {
                        let mut vectors = [l.constant(0.0); 4];
                        for i in 0..4 {
                            vectors[i] = if planar { l.splat(k[i][0]) } else { at.load(k[i]) };
                        }
                        let [centre, slope, rest, scale] = vectors;
                        let mut value = half_distance(l, at.load(x), centre).mul_add(slope, rest);
                        if let Some(dy) = dy {
                            value = (value + at.load(dy)) * scale;
                        }
                        at.store(y, if rectify { relu(l, value) } else { value });
                    },
                );
                (line, column, done) = (line + 1, 0, part.end);
            });
            if !rectify {
                activate(isa, activation, y);
            }
        });
        Ok(())
    }
}

pub fn batch_norm<T: Real>(work: &Work) -> Result<()> {
    use operands::batch_norm::{BETA, GAMMA, X, out};
    let BatchNorm { training, momentum, eps, activation, .. } = work.call.params()?;
    let channels = Channels::of(work)?;
    let inputs = [Input::<T>::new(work, X), Input::absent(work)];
    let gamma = or_filled(work, GAMMA, channels.count, T::ONE)?;
    let beta = or_filled(work, BETA, channels.count, T::ZERO)?;
    let (means, rstds) = (work.vector_output::<T>(out::MEAN)?, work.vector_output::<T>(out::RSTD)?);
    let (running_means, running_vars) =
        (work.vector_output::<T>(out::RUNNING_MEAN)?, work.vector_output::<T>(out::RUNNING_VAR)?);
    let statistics = work.buffer::<Moments>(channels.count)?;
    if training {
        Reduction::new(work, inputs, &channels.results())?.collect(&SampledVariance, statistics);
    } else {
        for (channel, moments) in statistics.iter_mut().enumerate() {
            *moments = Moments::given(running_means[channel].get(), running_vars[channel].get());
        }
    }
    channels.affine(work, inputs, activation, |channel| {
        let (mean, excess) = statistics[channel].rounded_mean::<T>();
        let slope = statistics[channel].rstd(eps) * gamma[channel].get();
        // The mean can be infinite, and so can the slope: by gamma, or with no variance and no eps.
        let correction = if slope.is_infinite() || excess.is_nan() { 0.0 } else { excess * slope };
        [-0.5 * mean.get(), 2.0 * slope, beta[channel].get() + correction, 0.0]
    })?;
    for (channel, moments) in statistics.iter().enumerate() {
        (means[channel], rstds[channel]) = (T::of(moments.mean()), T::of(moments.rstd(eps)));
        if training && !running_means.is_empty() {
            let blend =
                |old: &mut T, new: f64| *old = T::of((1.0 - momentum) * old.get() + momentum * new);
            blend(&mut running_means[channel], moments.mean());
            blend(&mut running_vars[channel], moments.variance(1.0));
        }
    }
    Ok(())
}

pub fn batch_norm_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::batch_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    let training = work.call.params::<BatchNormBackward>()?.training;
    let channels = Channels::of(work)?;
    let [x, dy] = [X, DY].map(|index| Input::<T>::new(work, index));
    let (means, rstds) = (work.vector::<T>(MEAN)?, work.vector::<T>(RSTD)?);
    let gamma = or_filled(work, GAMMA, channels.count, T::ONE)?;
    let (dgamma, dbeta) =
        (work.vector_output::<T>(out::DGAMMA)?, work.vector_output::<T>(out::DBETA)?);
    let sums = work.buffer::<[f64; 2]>(channels.count)?;
    Reduction::new(work, [x, dy], &channels.results())?.collect(&Gradients { means, rstds }, sums);
    let each = (channels.shape.iter().product::<usize>() / channels.count) as f64;
    let inputs = if training { [x, dy] } else { [dy, Input::absent(work)] };
    channels.affine(work, inputs, Activation::Identity, |channel| {
        let ([level, tilt], rstd) = (sums[channel], rstds[channel].get());
        let slope = gamma[channel].get() * rstd;
        match training {
            true => [-0.5 * means[channel].get(), -2.0 * rstd * tilt / each, -level / each, slope],
            false => [0.0, 2.0 * slope, 0.0, 0.0],
        }
    })?;
    dgamma.iter_mut().zip(&*sums).for_each(|(to, sum)| *to = T::of(sum[1]));
    dbeta.iter_mut().zip(&*sums).for_each(|(to, sum)| *to = T::of(sum[0]));
    Ok(())
}
