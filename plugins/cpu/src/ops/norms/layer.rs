//! Layer normalization, a row at a time while the row is in the cache. RMS normalization is the
//! same with a mean of 0 and no beta.

use super::{half_distance, or_filled};
use crate::reduction::Moments;
use crate::simd::{Lanes, Real, SimdFloat, prefetch, simd};
use crate::staging::{Input, Output, Rows, pieces};
use crate::work::Work;
use bytemuck::Zeroable;
use nn_plugin_api::params::{LayerNorm, RmsNorm};
use nn_plugin_api::sdk::Result;
use nn_plugin_api::{Op, operands};

/// The most rows that go through a stage before the next.
const TOGETHER: usize = 8;

/// What a forward call does with each row.
struct Norm<'a, T> {
    is_rms: bool,
    eps: f64,
    gamma: &'a [T],
    beta: &'a [T],
}

/// A row's saved statistics, and the same as [`Norm::apply`] takes them.
#[derive(Clone, Copy)]
struct Row<T> {
    mean: T,
    rstd: T,
    constants: [T; 3],
}

/// The kernel of layer_norm and rms_norm.
pub fn layer_norm<T: Real>(work: &Work) -> Result<()> {
    use operands::layer_norm::{BETA, GAMMA, X, out};
    let [rows, width] = work.call.input(X)?.dims()?;
    let (is_rms, isa) = (work.call.op() == Op::RmsNorm, work.isa);
    let (eps, mean, rstd) = match is_rms {
        true => {
            let eps = work.call.params::<RmsNorm>()?.eps;
            (eps, Output::absent(work), operands::rms_norm::out::RSTD)
        }
        false => (work.call.params::<LayerNorm>()?.eps, Output::new(work, out::MEAN)?, out::RSTD),
    };
    let gamma = or_filled(work, GAMMA, width, T::ONE)?;
    // Adding -0 changes nothing, not even the sign of a zero.
    let beta = or_filled(work, BETA, width, if is_rms { -T::ZERO } else { T::ZERO })?;
    let (norm, x) = (Norm { is_rms, eps, gamma, beta }, Input::new(work, X));
    let outputs = [Output::<T>::new(work, out::Y)?, mean, Output::new(work, rstd)?];
    if 2 * rows <= work.pool.threads() && work.pool.tasks_for(width) >= 2 {
        return norm.in_pieces(work, rows, x, outputs);
    }
    Rows::new(work, [rows], 3 * width + 64, [x], outputs)?.run(|_, [x], [y, means, rstds]| {
        // Each stage ends in a chain of divisions and sums. A few rows at a time let those overlap.
        let together = (2048 / width).clamp(1, TOGETHER);
        simd!(isa, T, |l| for first in (0..rstds.len()).step_by(together) {
            let rows = first..rstds.len().min(first + together);
            let (mut centres, mut constants) = ([T::ZERO; TOGETHER], [[T::ZERO; 3]; TOGETHER]);
            if !is_rms {
                for (centre, row) in centres.iter_mut().zip(rows.clone()) {
                    *centre = Moments::centre(l, &x[row * width..][..width]);
                }
            }
            for ((constants, centre), row) in constants.iter_mut().zip(centres).zip(rows.clone()) {
                let x = &x[row * width..][..width];
                let moments =
                    if is_rms { Moments::around_zero(l, x) } else { Moments::around(l, x, centre) };
                let found = norm.row(moments);
                found.save(row, means, rstds);
                *constants = found.constants;
            }
            for (constants, row) in constants.into_iter().zip(rows) {
                let (x, y) = (&x[row * width..][..width], &mut y[row * width..][..width]);
                norm.apply(l, constants, 0, (x, together * width), y);
            }
        });
    });
    Ok(())
}

impl<T: Real> Row<T> {
    #[inline(always)]
    fn save(&self, row: usize, means: &mut [T], rstds: &mut [T]) {
        rstds[row] = self.rstd;
        if let Some(mean) = means.get_mut(row) {
            *mean = self.mean;
        }
    }
}

impl<T: Real> Norm<'_, T> {
    #[inline(always)]
    fn row(&self, moments: Moments) -> Row<T> {
        let ((mean, excess), rstd) = (moments.rounded_mean::<T>(), moments.rstd(self.eps));
        let rest = if self.is_rms { -T::ZERO } else { T::of(excess * rstd) };
        let constants = [T::of(-0.5 * mean.get()), T::of(2.0 * rstd), rest];
        Row { mean, rstd: T::of(rstd), constants }
    }

    /// Writes a row from column `first` on, and prefetches x that many elements ahead.
    #[inline(always)]
    fn apply<L: Lanes<T = T>>(
        &self,
        l: L,
        [centre, slope, rest]: [T; 3],
        first: usize,
        (x, ahead): (&[T], usize),
        y: &mut [T],
    ) {
        let (len, centre) = (x.len(), l.splat(centre));
        let (gamma, beta) = (&self.gamma[first..][..len], &self.beta[first..][..len]);
        l.each(
            len,
            #[inline(always)]
            |at| {
                prefetch(x.as_ptr().wrapping_add(ahead + at.start));
                let normal = half_distance(l, at.load(x), centre).mul_add(slope, rest);
                at.store(y, normal.mul_add(at.load(gamma), at.load(beta)));
            },
        );
    }

    /// The threads share a few long rows. One pass finds their moments, and a second writes them.
    fn in_pieces(
        &self,
        work: &Work,
        rows: usize,
        x: Input<T>,
        [y, mean, rstd]: [Output<T>; 3],
    ) -> Result<()> {
        let (width, isa) = (self.gamma.len(), work.isa);
        let reading = Rows::new(work, [rows, width], 2, [x], [])?;
        let mut partials = vec![Moments::zeroed(); reading.parts() * rows];
        reading.run_with_partials(&mut partials, &|run, [x], [], totals| {
            for (row, piece) in pieces(run, width) {
                totals[row] = totals[row].merge(simd!(isa, T, |l| match self.is_rms {
                    true => Moments::around_zero(l, &x[piece]),
                    false => Moments::of_row(l, &x[piece]),
                }));
            }
        });
        let of_parts = |row| partials.iter().skip(row).step_by(rows).copied();
        let moments = (0..rows).map(|row| of_parts(row).fold(Moments::zeroed(), Moments::merge));
        let found: Vec<_> = moments.map(|moments| self.row(moments)).collect();

        let saving = Rows::new(work, [rows], 1, [], [mean, rstd])?;
        Rows::new(work, [rows, width], 4, [x], [y])?.run(|run, [x], [y]| {
            for (row, piece) in pieces(run.clone(), width) {
                let first = run.start + piece.start - row * width;
                let (x, y) = (&x[piece.clone()], &mut y[piece]);
                simd!(isa, T, |l| self.apply(l, found[row].constants, first, (x, x.len()), y));
            }
        });
        saving.run(|rows, [], [means, rstds]| {
            found[rows].iter().enumerate().for_each(|(row, found)| found.save(row, means, rstds));
        });
        Ok(())
    }
}

/// The kernel of the gradients of layer_norm and rms_norm.
pub fn layer_norm_backward<T: Real>(work: &Work) -> Result<()> {
    use operands::layer_norm_backward::{DY, GAMMA, MEAN, RSTD, X, out};
    use operands::rms_norm_backward;
    /// The most rows whose gradients of gamma and beta are summed in `T`.
    const STRETCH: usize = 128;
    let [rows, width] = work.call.input(X)?.dims()?;
    let (is_rms, isa) = (work.call.op() == Op::RmsNormBackward, work.isa);
    let (mean, rstd, gamma) = match is_rms {
        true => (Input::absent(work), rms_norm_backward::RSTD, rms_norm_backward::GAMMA),
        false => (Input::new(work, MEAN), RSTD, GAMMA),
    };
    let (gamma, factor) = (or_filled(work, gamma, width, T::ONE)?, work.factor::<T>(out::DX));
    let inputs = [Input::<T>::new(work, X), Input::new(work, DY), mean, Input::new(work, rstd)];
    let rows = Rows::new(work, [rows], 5 * width, inputs, [Output::new(work, out::DX)?])?;
    let outputs = [work.vector_output::<T>(out::DGAMMA)?, work.vector_output::<T>(out::DBETA)?];
    let factors = [out::DGAMMA, out::DBETA].map(|index| work.factor(index));
    // Each part has its totals of dgamma and dbeta, and then room for their sums over a stretch.
    let each = 2 * width + (2 * width * size_of::<T>()).div_ceil(size_of::<f64>());
    let partials = work.buffer::<f64>(rows.parts() * each)?;
    partials.chunks_mut(each).for_each(|partial| partial[..2 * width].fill(0.0));
    rows.run_with_partials(partials, &|_, [x, dy, means, rstds], [dx], partial| {
        let (totals, sums) = partial.split_at_mut(2 * width);
        let sums: &mut [T] = bytemuck::cast_slice_mut(sums);
        simd!(isa, T, |l| for first in (0..rstds.len()).step_by(STRETCH) {
            sums.fill(T::ZERO);
            let (dgamma, dbeta) = sums.split_at_mut(width);
            for row in first..rstds.len().min(first + STRETCH) {
                let (x, dy) = (&x[row * width..][..width], &dy[row * width..][..width]);
                let (dx, rstd) = (&mut dx[row * width..][..width], rstds[row]);
                let mean = if is_rms { 0.0 } else { means[row].get() };
                let (centre, slope) = (l.constant(-0.5 * mean), rstd + rstd);
                let sums = l.sums(
                    width,
                    #[inline(always)]
                    |at| {
                        let scaled = at.load(dy) * at.load(gamma);
                        [scaled, scaled * (half_distance(l, at.load(x), centre) * slope)]
                    },
                );
                let level = if is_rms { T::ZERO } else { T::of(sums[0] / width as f64) };
                let tilt = T::of(sums[1] / width as f64);
                l.each(
                    width,
                    #[inline(always)]
                    |at| {
                        let normal = half_distance(l, at.load(x), centre) * slope;
                        let dy = at.load(dy);
                        let dnormal = normal.mul_add(-tilt, dy.mul_add(at.load(gamma), -level));
                        at.accumulate(dx, factor, dnormal * rstd);
                        at.store(dgamma, dy.mul_add(normal, at.load(dgamma)));
                        at.store(dbeta, dy + at.load(dbeta));
                    },
                );
            }
            totals.iter_mut().zip(&*sums).for_each(|(total, sum)| *total += sum.get());
        });
    });
    for (index, (output, factor)) in outputs.into_iter().zip(factors).enumerate() {
        for (column, old) in (index * width..).zip(output) {
            old.accumulate(factor, T::of(partials.iter().skip(column).step_by(each).sum()));
        }
    }
    Ok(())
}
