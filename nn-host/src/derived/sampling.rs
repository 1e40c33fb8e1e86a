//! Random integers, and draws by weight.
//!
//! Devices round a sum, a quotient or a logarithm of floats differently, and one last bit can change
//! a pick. So weights are taken apart exactly, and all that follows is integer arithmetic.

use super::{expect_floats, named};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::{Backend, DType, ErrorKind, Ints, Result, Tensor, ints};
use std::sync::LazyLock;

/// Up to this many draws for each row compare with every running total. More of them bisect.
const MOST_SCANNED: usize = 8;

/// `w0 + floor(x4 * u)`, where x4 counts as unsigned and x0 to x3 are the 24-bit digits of the
/// fraction u. It is a long multiplication from the last digit on, with x4 in two parts.
static SCALE: LazyLock<String> = LazyLock::new(|| {
    let step = |input| {
        format!(
            "digit = (long)(x{input} * 16777216);
             carry = ((carry >> 24) & 0xffffffffffL) + digit * high
                 + (((carry & 0xffffff) + digit * low) >> 24);"
        )
    };
    format!(
        "long high = (x4 >> 24) & 0xffffffffffL; long low = x4 & 0xffffff;
         long carry = 0; long digit; {} y0 = w0 + carry;",
        [3, 2, 1, 0].map(step).concat()
    )
});

/// `count` uniform draws for each element of a shape: the 24-bit digits of one longer fraction.
fn digits(backend: &Backend, shape: &[usize], count: usize, seed: u64) -> Result<Vec<Tensor>> {
    let draws = backend.uniform([packed(shape)?.len(), count], 0.0, 1.0, seed)?;
    (0..count).map(|digit| draws.select(1, digit)?.view(shape)).collect()
}

/// Draws from `low` up to `low + span`, where `span` broadcasts to the shape. Each takes one
/// Philox block, whose 96 bits leave a bias below 2^-32 in the widest range.
fn integers(shape: &[usize], low: i64, span: &Tensor, seed: u64) -> Result<Tensor> {
    let backend = span.backend();
    let digits = digits(backend, shape, 4, seed)?;
    backend.pointwise(&SCALE).inputs(&digits).input(span).weight(low).output_as(DType::I64).tensor()
}

/// The program of [`Parts::of`], for floats from `2^least` up to `2^(2 * half)`. It only multiplies
/// by powers of two.
fn parts_program(least: i32, half: i32) -> String {
    let scale = |condition: &str, by: i32| {
        format!("if ({condition}) {{ m *= {:e}; e -= {by}; }}", 2.0_f64.powi(by))
    };
    let up = scale("m < 1", (1 - least) / 2).repeat(2);
    let steps = (0..=half.ilog2()).rev().map(|bit| 1 << bit);
    let down: String =
        steps.map(|by| scale(&format!("m >= {:e}", 2.0_f64.powi(by)), -by)).collect();
    format!(
        "bool valid = x0 >= 0 && x0 < INFINITY; typeof_x0 m = valid ? x0 : 0; int e = 0; {up} {down}
         y0 = valid ? (int)(m * 1073741824) : -1; y1 = e;"
    )
}

/// Floats as `mantissa * 2^(exponent - 30)`, in i32.
struct Parts {
    /// From 2^30 up to 2^31. It is 0 for zero, and -1 for a negative, infinite or NaN value.
    mantissa: Tensor,
    exponent: Tensor,
}

impl Parts {
    fn of(x: &Tensor) -> Result<Self> {
        static FLOAT: LazyLock<String> = LazyLock::new(|| parts_program(-149, 64));
        static DOUBLE: LazyLock<String> = LazyLock::new(|| parts_program(-1074, 512));
        let code = if x.dtype() == DType::F64 { &DOUBLE } else { &FLOAT };
        let program = x.backend().pointwise(code).input(x);
        let [mantissa, exponent] = program.output_as(DType::I32).output_as(DType::I32).tensors()?;
        Ok(Self { mantissa, exponent })
    }

    /// The natural logarithm times 2^30, as i64: eight terms of `2 * atanh((m - 1) / (m + 1))`.
    fn log(&self) -> Result<Tensor> {
        static CODE: LazyLock<String> = LazyLock::new(|| {
            let term = |odd| format!("sum = one / {odd} + ((sum * square) >> 30);");
            format!(
                "long one = 1 << 30; long t = ((x0 - one) << 30) / (x0 + one);
                 long square = (t * t) >> 30; long sum = 0; {}
                 y0 = x1 * {}L + ((t * sum) >> 29);",
                [15, 13, 11, 9, 7, 5, 3, 1].map(term).concat(),
                (std::f64::consts::LN_2 * f64::from(1 << 30)).round()
            )
        });
        let program = self.mantissa.backend().pointwise(&CODE);
        program.inputs([&self.mantissa, &self.exponent]).output_as(DType::I64).tensor()
    }
}

/// For each target, how many of its row's running totals it has reached.
fn search(totals: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let backend = totals.backend();
    let [_, classes] = totals.dims()?;
    let [_, count] = targets.dims()?;
    if count <= MOST_SCANNED {
        let fold = backend.pointwise_reduce("y0 = x0 <= x1;", "reduce_y0 = 0;", "reduce_y0 += y0;");
        let (totals, targets) = (totals.unsqueeze(1)?, targets.unsqueeze(2)?);
        return fold.inputs([&totals, &targets]).axes(2).tensor()?.squeeze(2);
    }
    let found = targets.zeros_like()?;
    for step in (0..=classes.ilog2()).rev().map(|bit| 1_usize << bit) {
        let probes = totals.gather(&found.add(step - 1)?.minimum(classes - 1)?, 1)?;
        let advance = backend.pointwise("y0 = x1 <= x2 ? x0 + w0 : x0;").weight(step);
        advance.inputs([&found, &probes, targets]).output(&found).run()?;
    }
    Ok(found)
}

/// Each pick is where a random integer falls among the running totals of the weights.
fn with_replacement(weights: &Parts, count: usize, seed: u64) -> Result<Tensor> {
    let Parts { mantissa, exponent } = weights;
    let [rows, classes] = mantissa.dims()?;
    // As many bits as leave a row's total below 2^62.
    let headroom = classes.ilog2() + 1;
    let code = "y0 = ((long)max(x0, 0) << 31) >> min(x2 - x1 + w0, 63);";
    let largest = exponent.max_keepdim(1)?;
    let shares = mantissa.backend().pointwise(code).inputs([mantissa, exponent, &largest]);
    let totals = shares.weight(headroom).output_as(DType::I64).tensor()?.cumsum(1)?;
    search(&totals, &integers(&[rows, count], 0, &totals.slice(1, -1..)?, seed)?)
}

/// Exponential times above 0, as f32: `-log(1 - u)` times 2^48, for a fraction u of two digits.
///
/// The shortest times win a race, and with one digit those of a long row would tie. The second digit
/// spreads them. Near 0, where [`Parts::log`] is too coarse, the time is `u + u^2 / 2`.
fn waits(backend: &Backend, shape: &[usize], seed: u64) -> Result<Tensor> {
    let digits = digits(backend, shape, 2, seed)?;
    let log = Parts::of(&digits[0].rsub(1)?)?.log()?;
    let code = "long high = (long)(x1 * 16777216); long low = (long)(x2 * 16777216);
         y0 = (high < 4096 ? (high << 24) + high * high / 2 : -x0 << 18) + low + 1;";
    backend.pointwise(code).input(&log).inputs(&digits).tensor()?.cast(DType::F32)
}

/// A race: each class waits for an exponential time over its weight, and the first ones are picked.
fn without_replacement(weights: &Parts, count: usize, seed: u64) -> Result<Tensor> {
    let backend = weights.mantissa.backend();
    let waits = waits(backend, weights.mantissa.shape(), seed)?;
    let logs = [weights.log()?, Parts::of(&waits)?.log()?];
    let keys = backend.pointwise("y0 = x2 > 0 ? x0 - x1 : LONG_MIN;");
    Ok(keys.inputs(&logs).input(&weights.mantissa).tensor()?.topk(count, 1, true)?.1)
}

/// The picks, unless a row has a bad weight or fewer than `needed` positive ones. Such a row asks
/// for an index out of range, which a device can report without a readback.
fn checked(picks: &Tensor, weights: &Parts, needed: usize) -> Result<Tensor> {
    let backend = picks.backend();
    let code = "y0 = x0 < 0 ? -w0 : x0 > 0;";
    let fold = backend.pointwise_reduce(code, "reduce_y0 = 0;", "reduce_y0 += y0;");
    let fold = fold.input(&weights.mantissa).weight(weights.mantissa.shape()[1]).axes(1);
    let positive = fold.output_as(DType::I64).tensor()?.expand(picks.shape())?;
    let places = backend.pointwise("y0 = x0 >= w0 ? index.s[1] : -1;").input(&positive);
    picks.gather(&places.weight(needed).tensor()?, 1).map_err(|error| match error.kind() {
        ErrorKind::Invalid => error!(
            Invalid,
            "the weights must be finite and not negative, with at least {needed} above 0 in each row"
        ),
        _ => error,
    })
}

impl Backend {
    /// Random i64 from `low` up to but not including `high`, each as likely as any other. A seed
    /// gives the same ones on every backend.
    pub fn randint(&self, shape: impl Ints, low: i64, high: i64, seed: u64) -> Result<Tensor> {
        named("randint", || {
            ensure!(low < high, Invalid, "low must be less than high, not {low} and {high}");
            let shape = ints::lengths(&shape.into_dims()?)?;
            integers(&shape, low, &self.full((), high.wrapping_sub(low), DType::I64)?, seed)
        })
    }
}

impl Tensor {
    /// Draws `count` positions along the last axis, as i64, in proportion to these weights. A weight
    /// of 0 is never drawn, and a seed gives the same draws on every backend.
    ///
    /// ```
    /// let weights = nn_host::open("cpu")?.tensor(&[0.0_f32, 3.0, 0.0])?;
    /// assert_eq!(weights.multinomial(2, true, 7)?.to_vec::<i64>()?, [1, 1]);
    /// # Ok::<(), nn_host::Error>(())
    /// ```
    ///
    /// # Errors
    /// A weight is negative, infinite or NaN, or a row has too few positive ones. On a GPU the next
    /// read reports that, as the index -1 in `gather`.
    pub fn multinomial(&self, count: usize, replacement: bool, seed: u64) -> Result<Tensor> {
        named("multinomial", || {
            expect_floats(self)?;
            let shape = self.shape();
            let &[ref leading @ .., classes @ 1..=usize::MAX] = shape else {
                return Err(error!(Shape, "the weights {shape:?} have no class along a last axis"));
            };
            ensure!(count > 0, Invalid, "count must be at least 1, not 0");
            let needed = if replacement { 1 } else { count };
            ensure!(
                needed <= classes,
                Shape,
                "{count} draws without replacement are more than the {classes} classes of {shape:?}"
            );
            let weights = Parts::of(&self.reshape([self.len() / classes, classes])?)?;
            let draw = if needed == 1 { with_replacement } else { without_replacement };
            checked(&draw(&weights, count, seed)?, &weights, needed)?
                .view([leading, &[count]].concat())
        })
    }
}
