//! Rotary position embedding.

use super::{as_rows, with_width};
use crate::call::{Job, Lowering, Rule, Step};
use crate::error::ensure;
use crate::layouts::packed;
use crate::params::Rope;
use crate::{Op, Out, Result, Tensor};
use nn_plugin_api::operands::rope::{COS, SIN, X};

pub(super) fn rope(rule: &mut Rule) -> Result<()> {
    rule.params::<Rope>()?;
    let x = rule.tensor(X)?;
    let [_, width] = as_rows(rule, X)?;
    ensure!(width % 2 == 0, Shape, "x is {:?}, and its last length must be even", x.shape());
    let half = with_width(x, width / 2);
    for input in [COS, SIN] {
        rule.expect_dtype(input, rule.dtype())?;
        let own = rule.tensor(input)?.layout();
        ensure!(
            own.broadcast(&half).is_some(),
            Shape,
            "{} must broadcast to {half:?}, which is half as wide as x, and {:?} does not",
            rule.request.input_name(input),
            own.shape()
        );
        if *own.shape() != half {
            rule.step(input, Step::Broadcast(half));
        }
    }
    rule.output_like(x, None)
}

pub(super) fn rope_by_halves(lowering: &Lowering, job: Job) -> Result<()> {
    let x = job.input(X)?;
    let half = x.shape()[x.rank() - 1] / 2;
    let interleaved = job.params::<Rope>()?.interleaved;
    let sides = |pairs: &Tensor| -> Result<[Tensor; 2]> {
        Ok(match interleaved {
            true => [pairs.slice_step(-1, 0.., 2)?, pairs.slice_step(-1, 1.., 2)?],
            false => [pairs.slice(-1, ..half)?, pairs.slice(-1, half..)?],
        })
    };
    let y = lowering.temporary(x.dtype(), &packed(x.shape())?);
    let [a, b] = sides(x)?;
    let [first, second] = sides(&y)?;
    for (op, own, other, place) in [(Op::Sub, &a, &b, &first), (Op::Add, &b, &a, &second)] {
        let kept = lowering.binary(Op::Mul, own, job.input(COS)?)?;
        let turned = lowering.binary(Op::Mul, other, job.input(SIN)?)?;
        lowering.apply(op, &[(&kept).into(), (&turned).into()], Out::Into(place))?;
    }
    lowering.deliver(job, &[Some(y)])
}

/// Positions.
impl Tensor {
    /// Turns each pair (a, b) of the last axis into `(a * cos - b * sin, b * cos + a * sin)`. `cos`
    /// and `sin` are half as wide, and broadcast. Pair i is the elements i and `i + width / 2`, or
    /// `2i` and `2i + 1` where they are interleaved.
    pub fn rope(&self, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
        let inputs = [self.into(), cos.into(), sin.into()];
        self.apply_with(Op::Rope, &inputs, Rope::new().interleaved(interleaved))
    }
}
