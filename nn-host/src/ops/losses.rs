//! Losses over rows of scores.

use crate::call::{Request, Rule};
use crate::layouts::packed;
use crate::params::{CrossEntropy, Mse, NllLoss, NllLossBackward};
use crate::{Dims, Op, Reduction, Result, Tensor};
use nn_plugin_api::operands;

fn loss_shape(reduction: Reduction, rows: usize) -> Dims {
    if reduction == Reduction::None { [rows].into() } else { Dims::default() }
}

/// The rule of nll_loss, cross_entropy and mse.
pub(super) fn loss(rule: &mut Rule) -> Result<()> {
    use operands::{
        cross_entropy::{LABELS, LOGITS, WEIGHTS},
        mse::TARGET,
    };
    let op = rule.request.op;
    let [rows, columns] = rule.dims(LOGITS, "[rows, columns]")?;
    let reduction = match op {
        Op::NllLoss => rule.params::<NllLoss>()?.reduction,
        Op::CrossEntropy => rule.params::<CrossEntropy>()?.reduction,
        _ => rule.params::<Mse>()?.reduction,
    };
    if op == Op::Mse {
        rule.expect(TARGET, &[rows, columns])?;
    } else {
        rule.indices(LABELS, columns)?;
        rule.expect_shape(LABELS, &[rows])?;
    }
    rule.expect(WEIGHTS, &[rows])?;
    rule.output(rule.dtype().widened(), packed(&loss_shape(reduction, rows))?, None);
    if op == Op::NllLoss { Ok(()) } else { rule.output_like(rule.tensor(LOGITS)?, None) }
}

pub(super) fn nll_loss_backward(rule: &mut Rule) -> Result<()> {
    use operands::nll_loss_backward::{DY, LABELS};
    let NllLossBackward { classes, reduction, .. } = rule.params()?;
    rule.indices(LABELS, classes)?;
    let [rows] = rule.dims(LABELS, "[rows]")?;
    rule.expect(DY, &loss_shape(reduction, rows))?;
    rule.output_packed(&[rows, classes], None)
}

/// Losses. This tensor is `[rows, columns]`, and labels (i32 or i64) and weights are `[rows]`.
impl Tensor {
    /// The negative log-likelihood, where this tensor holds log-probabilities.
    pub fn nll_loss(&self, labels: &Tensor, params: NllLoss) -> Result<Tensor> {
        self.apply_with(Op::NllLoss, &[self.into(), labels.into()], params)
    }

    /// The gradient of nll_loss's log-probabilities, where this tensor is that of the loss.
    pub fn nll_loss_backward(&self, labels: &Tensor, params: NllLossBackward) -> Result<Tensor> {
        self.apply_with(Op::NllLossBackward, &[labels.into(), self.into()], params)
    }

    /// The cross-entropy of these logits, and its gradient.
    pub fn cross_entropy(
        &self,
        labels: &Tensor,
        weights: Option<&Tensor>,
        params: CrossEntropy,
    ) -> Result<(Tensor, Tensor)> {
        let inputs = [self.into(), labels.into(), weights.into()];
        self.backend()
            .run_all::<2>(Request::new(Op::CrossEntropy, &inputs).with(&params.into()))
            .map(Into::into)
    }

    /// The squared error, averaged over each row's columns, and its gradient.
    pub fn mse(
        &self,
        target: &Tensor,
        weights: Option<&Tensor>,
        params: Mse,
    ) -> Result<(Tensor, Tensor)> {
        let inputs = [self.into(), target.into(), weights.into()];
        self.backend()
            .run_all::<2>(Request::new(Op::Mse, &inputs).with(&params.into()))
            .map(Into::into)
    }
}
