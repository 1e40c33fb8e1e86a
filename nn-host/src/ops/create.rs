//! Tensors from nothing: constants, ranges and random numbers.

use crate::call::{Job, Lowering, Request, Rule, inconsistent};
use crate::error::{ensure, error};
use crate::params::{Arange, Clamp, Full, Packed, Random};
use crate::{Backend, DType, Distribution, Ints, Op, Out, Result, Scalar, Tensor, ints};

pub(super) fn full(rule: &mut Rule) -> Result<()> {
    let mut full = rule.params::<Full>()?;
    rule.set_dtype(full.dtype)?;
    full.value = rule.number(full.value)?;
    rule.set_params(full);
    rule.output_packed(&ints::lengths(&full.shape)?, None)
}

pub(super) fn arange(rule: &mut Rule) -> Result<()> {
    let mut range = rule.params::<Arange>()?;
    rule.set_dtype(range.dtype)?;
    let Arange { start, end, step, .. } = range;
    let all = [start, end, step];
    let [from, to, by] = all.map(Scalar::to_f64);
    ensure!(
        [from, to, by].iter().all(|value| value.is_finite())
            && by != 0.0
            && (to - from) * by.signum() >= 0.0,
        Invalid,
        "steps of {step} do not lead from {start} to {end}"
    );
    let mut count = ((to - from) / by).ceil() as usize;
    if !range.dtype.is_float() {
        let whole =
            |value: Scalar| value.to_integer().filter(|whole| whole.unsigned_abs() <= 1 << 64);
        let stride = whole(step).and_then(|by| i64::try_from(by).ok());
        let stride = stride.ok_or_else(|| error!(DType, "the step {step} is no value of i64"))?;
        range.start = rule.number(start)?;
        range.step = stride.into();
        let (from, by) = (whole(range.start).unwrap_or(0), i128::from(stride));
        if let Some(to) = whole(end) {
            let steps =
                ((to - from) * by.signum()).max(0).unsigned_abs().div_ceil(by.unsigned_abs());
            count = steps.try_into().unwrap_or(usize::MAX);
        }
        let last = from.saturating_add((count.saturating_sub(1) as i128).saturating_mul(by));
        let fits =
            range.dtype.integer_range().is_some_and(|(least, most)| (least..=most).contains(&last));
        ensure!(fits, DType, "its last value, {last}, is no value of {}", range.dtype);
    }
    rule.set_params(range);
    rule.output_packed(&[count], None)
}

pub(super) fn random(rule: &mut Rule) -> Result<()> {
    let Random { shape, distribution, p1, p2, dtype, .. } = rule.params()?;
    rule.set_dtype(dtype)?;
    let finite = |value: f64| {
        if dtype == DType::F64 { value.is_finite() } else { (value as f32).is_finite() }
    };
    let (valid, needs) = match distribution {
        Distribution::Bernoulli => ((0.0..=1.0).contains(&p1), "p1 between 0 and 1"),
        Distribution::Normal => {
            (finite(p1) && finite(p2) && p2 >= 0.0, "finite p1 and p2, with p2 >= 0")
        }
        _ => (
            finite(p1) && finite(p2) && finite(p2 - p1) && p1 <= p2,
            "a finite range, with p1 <= p2",
        ),
    };
    ensure!(valid, Invalid, "{distribution} needs {needs}, not {p1} and {p2}");
    rule.output_packed(&ints::lengths(&shape)?, None)
}

/// Composes full, arange and random in f16 and bf16.
pub(super) fn in_f32(lowering: &Lowering, job: Job) -> Result<()> {
    use nn_plugin_api::operands::random::out;
    let mut params = *job.request.params.ok_or_else(inconsistent)?;
    params.set("dtype", &DType::F32.name().into()).map_err(|_| inconsistent())?;
    let bound = uniform_bound(&params, job.checked.dtype).filter(|_| job.replaces(out::Y));
    lowering.widen_with(job, |request| {
        let y = &lowering.tensor(Request { params: Some(&params), ..request })?;
        // Rounding must not take a draw up to the end of its range.
        if bound.is_some() {
            let below = Clamp::new().max(bound).into();
            lowering.call(Request::new(Op::Clamp, &[y.into()]).with(&below).to(&[y.into()]))?;
        }
        Ok(())
    })
}

/// For a uniform draw, the largest value of a 16-bit dtype below the bound that it must stay under.
fn uniform_bound(params: &Packed, dtype: DType) -> Option<Scalar> {
    let random = params.get::<Random>()?;
    if random.distribution != Distribution::Uniform || random.p1 >= random.p2 {
        return None;
    }
    let nearest = Scalar::from(random.p2).to_bits(dtype)?;
    let value = Scalar::from_bits(dtype, nearest);
    Some(match value.to_f64() {
        below if below < random.p2 => value,
        0.0 => Scalar::from_bits(dtype, 0x8001),
        positive if positive > 0.0 => Scalar::from_bits(dtype, nearest - 1),
        _ => Scalar::from_bits(dtype, nearest + 1),
    })
}

/// Making tensors. Each fails for a shape that overflows, a value that the dtype cannot hold, or
/// lack of memory.
impl Backend {
    fn create(&self, op: Op, params: impl Into<Packed>) -> Result<Tensor> {
        self.run_one(Request::new(op, &[]).with(&params.into()))
    }

    /// A tensor whose every element is `value`.
    pub fn full(&self, shape: impl Ints, value: impl Into<Scalar>, dtype: DType) -> Result<Tensor> {
        self.create(Op::Full, Full::new(shape.into_dims()?, value.into()).dtype(dtype))
    }

    /// A tensor of zeros.
    pub fn zeros(&self, shape: impl Ints, dtype: DType) -> Result<Tensor> {
        self.full(shape, 0, dtype)
    }

    /// A tensor of ones.
    pub fn ones(&self, shape: impl Ints, dtype: DType) -> Result<Tensor> {
        self.full(shape, 1, dtype)
    }

    /// The values from `start` up to but not including `end`, `step` apart.
    pub fn arange<S: Into<Scalar>>(
        &self,
        start: S,
        end: S,
        step: S,
        dtype: DType,
    ) -> Result<Tensor> {
        self.create(
            Op::Arange,
            Arange::new(start.into(), end.into()).step(step.into()).dtype(dtype),
        )
    }

    /// Random numbers from Philox4x32-10: a seed gives the same ones on every backend. A tensor of
    /// n elements uses the blocks from `offset` up to `offset + ceil(n / 4)`.
    ///
    /// ```
    /// use nn_host::{DType, Ints, params::Random};
    ///
    /// let backend = nn_host::open("cpu")?;
    /// let x = backend.random(Random::new([2, 3].into(), 7).dtype(DType::F64))?;
    /// let next = backend.random(Random::new(x.shape().into_dims()?, 7).offset(2))?;
    /// assert_eq!(next.shape(), [2, 3]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    pub fn random(&self, params: Random) -> Result<Tensor> {
        self.create(Op::Random, params)
    }

    /// Random f32 numbers from `low` up to but not including `high`.
    pub fn uniform(&self, shape: impl Ints, low: f64, high: f64, seed: u64) -> Result<Tensor> {
        self.random(Random::new(shape.into_dims()?, seed).p1(low).p2(high))
    }

    /// Random f32 numbers from a normal distribution.
    pub fn normal(&self, shape: impl Ints, mean: f64, deviation: f64, seed: u64) -> Result<Tensor> {
        self.random(
            Random::new(shape.into_dims()?, seed)
                .distribution(Distribution::Normal)
                .p1(mean)
                .p2(deviation),
        )
    }

    /// Random f32 numbers that are 1 with this probability, and otherwise 0.
    pub fn bernoulli(&self, shape: impl Ints, probability: f64, seed: u64) -> Result<Tensor> {
        self.random(
            Random::new(shape.into_dims()?, seed)
                .distribution(Distribution::Bernoulli)
                .p1(probability),
        )
    }
}

/// Constants.
impl Tensor {
    /// A tensor of this one's shape, dtype and stride order, whose every element is `value`.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        let order = self.layout().stride_order();
        let stored =
            self.backend().full(&order.map(|axis| self.shape()[axis])[..], value, self.dtype())?;
        Ok(stored.with_layout(crate::layouts::dense_like(self.shape(), self.layout())?))
    }

    /// The same with zeros.
    pub fn zeros_like(&self) -> Result<Tensor> {
        self.full_like(0)
    }

    /// The same with ones.
    pub fn ones_like(&self) -> Result<Tensor> {
        self.full_like(1)
    }

    /// Sets every element to `value`.
    pub fn fill_(&self, value: impl Into<Scalar>) -> Result<()> {
        let full = Full::new(self.layout().shape().map(|len| len as i64), value.into())
            .dtype(self.dtype());
        self.backend()
            .run_void(Request::new(Op::Full, &[]).with(&full.into()).to(&[Out::Into(self)]))
    }
}
