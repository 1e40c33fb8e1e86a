//! Matrix products.

use super::activations::allow_unfused;
use super::{as_rows, broadcast, with_width};
use crate::call::{Batch, Job, Lowering, Request, Rule, Step, inconsistent};
use crate::error::{ensure, error};
use crate::layouts::packed;
use crate::params::Linear;
use crate::{Activation, Dims, Op, Out, Result, Tensor};
use nn_plugin_api::operands;

pub(super) fn matmul(rule: &mut Rule) -> Result<()> {
    use operands::matmul::{A, B, out};
    rule.expect_weight(B)?;
    let (a, b) = (rule.tensor(A)?.shape(), rule.tensor(B)?.shape());
    let (&[ref a_batch @ .., m, k], &[ref b_batch @ .., inner, n]) = (a, b) else {
        return Err(error!(Shape, "both sides need at least two axes: {a:?} times {b:?}"));
    };
    ensure!(k == inner, Shape, "inner lengths differ: {a:?} times {b:?}");
    let [a_batch, b_batch] = [a_batch, b_batch].map(|batch| Dims::new(batch).unwrap_or_default());
    let batch = broadcast(&a_batch, &b_batch)
        .map_err(|_| error!(Shape, "batches do not broadcast: {a:?} times {b:?}"))?;
    let batched =
        |last: [usize; 2]| Dims::collect(batch.iter().copied().chain(last)).unwrap_or_default();
    let layout = packed(&batched([m, n]))?;
    for (input, own, last) in [(A, a_batch, [m, k]), (B, b_batch, [k, n])] {
        if own != batch {
            rule.step(input, Step::Broadcast(*packed(&batched(last))?.shape()));
        }
    }
    rule.merge_batch_unless_strided();
    rule.set_batch(Batch::leading(batch.len(), &[A, B], &[out::Y]));
    rule.output(rule.dtype(), layout, None);
    Ok(())
}

pub(super) fn linear(rule: &mut Rule) -> Result<()> {
    use operands::linear::W;
    allow_unfused(rule, rule.params::<Linear>()?.activation);
    rule.expect_weight(W)?;
    layer(rule, rule.dims(W, "[outputs, inputs]")?)
}

/// The rule of a linear layer whose weight has been checked, and stands for a matrix of this shape.
pub(super) fn layer(rule: &mut Rule, [outputs, inputs]: [usize; 2]) -> Result<()> {
    use operands::linear::{B, RESIDUAL, X, out};
    let x = rule.tensor(X)?;
    let [rows, width] = as_rows(rule, X)?;
    ensure!(
        width == inputs,
        Shape,
        "x is {:?}, but w is {:?} and takes {inputs} inputs",
        x.shape(),
        [outputs, inputs]
    );
    let (shape, seen) = (with_width(x, outputs), Dims::from([rows, outputs]));
    rule.expect(B, &[outputs])?;
    rule.expect(RESIDUAL, &shape)?;
    rule.reshape([X], [rows, width].into());
    rule.reshape([RESIDUAL], seen);
    rule.set_batch(Batch::leading(x.rank() - 1, &[X, RESIDUAL], &[out::Y, out::PRE]));
    rule.output_packed(&shape, Some(seen))?;
    rule.output_packed(&shape, Some(seen))
}

pub(super) fn linear_backward(rule: &mut Rule) -> Result<()> {
    use operands::linear_backward::{DY, W, X, out};
    let dy = rule.tensor(DY)?;
    let [rows, outputs] = as_rows(rule, DY)?;
    let (x, w) = (rule.request.tensor(X), rule.request.tensor(W));
    let inputs = match (x, w) {
        (_, Some(_)) => rule.dims::<2>(W, "[outputs, inputs]")?[1],
        (Some(_), None) => as_rows(rule, X)?[1],
        (None, None) => 0,
    };
    let (x_shape, seen) = (with_width(dy, inputs), Dims::from([rows, inputs]));
    rule.expect(X, &x_shape)?;
    rule.expect(W, &[outputs, inputs])?;
    rule.reshape([X], seen);
    rule.reshape([DY], [rows, outputs].into());
    rule.set_batch(Batch::leading(dy.rank() - 1, &[X, DY], &[out::DX]));
    match w {
        Some(_) => rule.output_packed(&x_shape, Some(seen))?,
        None => rule.no_output("w")?,
    }
    match (x, w) {
        (Some(_), Some(w)) => rule.output_like(w, None)?,
        (Some(_), None) => rule.output_packed(&[outputs, inputs], None)?,
        (None, _) => rule.no_output("x")?,
    }
    rule.output_packed(&[outputs], None)
}

/// A tensor as a matrix, whose rows lie along its last axis.
fn matrix(lowering: &Lowering, tensor: &Tensor) -> Result<Tensor> {
    let (&width, leading) = tensor.shape().split_last().ok_or_else(inconsistent)?;
    lowering.reshape(tensor, &[leading.iter().product(), width])
}

pub(super) fn linear_by_matmul(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::linear::{B, RESIDUAL, W, X};
    let x = matrix(lowering, job.input(X)?)?;
    let pre = lowering.binary(Op::Matmul, &x, &job.input(W)?.transpose()?)?;
    for term in [B, RESIDUAL].into_iter().filter_map(|input| job.request.tensor(input)) {
        let term = matrix(lowering, term)?;
        lowering.apply(Op::Add, &[(&pre).into(), (&term).into()], Out::Into(&pre))?;
    }
    let y = match job.params::<Linear>()?.activation {
        Activation::Identity => pre.clone(),
        activation => lowering.unary(activation.op(), &pre)?,
    };
    lowering.deliver(job, &[Some(y), Some(pre)])
}

pub(super) fn linear_backward_by_matmul(lowering: &Lowering, job: Job) -> Result<()> {
    use operands::linear_backward::{DY, W, X, out};
    let dy = &matrix(lowering, job.input(DY)?)?;
    let dx =
        job.target(out::DX).map(|_| lowering.binary(Op::Matmul, dy, job.input(W)?)).transpose()?;
    let dw = job.target(out::DW).map(|_| {
        let x = matrix(lowering, job.input(X)?)?;
        lowering.binary(Op::Matmul, &dy.transpose()?, &x)
    });
    let dw = dw.transpose()?;
    let db = job.target(out::DB).map(|_| lowering.reduce(Op::Sum, dy, 0)).transpose()?;
    lowering.deliver(job, &[dx, dw, db])
}

/// Matrix products. Beside f32, the right side or the weight may be f16 or bf16.
impl Tensor {
    /// The product over the last two axes. The axes before them broadcast.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.apply(Op::Matmul, &[self.into(), other.into()])
    }

    /// `activation(x * transpose(w) + b)` over any leading axes, with w of `[outputs, inputs]`.
    pub fn linear(&self, w: &Tensor, b: Option<&Tensor>, activation: Activation) -> Result<Tensor> {
        self.apply_with(
            Op::Linear,
            &[self.into(), w.into(), b.into()],
            Linear::new().activation(activation),
        )
    }

    /// [`linear`](Self::linear) with a residual added before the activation.
    pub fn linear_residual(
        &self,
        w: &Tensor,
        b: Option<&Tensor>,
        residual: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        let inputs = [self.into(), w.into(), b.into(), residual.into()];
        self.apply_with(Op::Linear, &inputs, Linear::new().activation(activation))
    }

    /// The gradients `[dx, dw, db]` of linear without its activation, where this tensor is dy.
    /// dx needs w, and dw needs x.
    pub fn linear_backward(
        &self,
        x: Option<&Tensor>,
        w: Option<&Tensor>,
        outputs: [Out; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        self.backend()
            .run(Request::new(Op::LinearBackward, &[x.into(), w.into(), self.into()]).to(&outputs))
    }
}
