//! Losses over rows of scores.

use super::elementwise::times;
use super::{any_tracked, run_pair};
use crate::precision::widen;
use crate::{Var, ensure};
use nn_host::params::{CrossEntropy, Mse, NllLoss, NllLossBackward, Packed};
use nn_host::{Op, Out, Reduction, Result, Tensor};

/// Runs a loss whose second output is the gradient of the first input, and minus that of the
/// second. At the root, that output is the whole backward step.
fn fused_loss(
    op: Op,
    params: Packed,
    [scores, targets]: [&Var; 2],
    weights: Option<&Tensor>,
) -> Result<Var> {
    let inputs = [Some(scores), Some(targets)];
    let call = || scores.backend().call(op).params(params);
    let given = call().inputs([&scores.value, &targets.value]).input(weights);
    let (loss, gradient) = if !any_tracked(&inputs) {
        run_pair(given.outputs([Out::New, Out::Skip]))?
    } else if scores.dtype().is_half() {
        // A loss scale comes later, so the gradient is found in f32. Asking about the call as it
        // was given reports operands whose dtypes differ, which widening would hide.
        given.support()?;
        let scores = widen(scores.value.clone())?;
        let targets = widen(targets.value.clone())?;
        let weights = weights.cloned().map(widen).transpose()?;
        let wide = call().inputs([&scores, &targets]).input(weights.as_ref());
        run_pair(wide.outputs([Out::New, Out::New]))?
    } else {
        run_pair(given.outputs([Out::New, Out::New]))?
    };
    let Some(gradient) = gradient else { return Ok(loss.into()) };
    Var::record(op.name(), loss, &inputs, gradient, |mut gradient, flow| {
        if let Some(dy) = flow.upstream() {
            gradient = times(gradient, &dy.unsqueeze(-1)?)?;
        }
        flow.add(1, || gradient.neg())?;
        flow.add(0, || Ok(gradient))
    })
}

/// Losses. This value is `[rows, columns]`, and labels (i32 or i64) and weights are `[rows]`.
impl Var {
    /// The negative log-likelihood, where this value holds log-probabilities.
    pub fn nll_loss(&self, labels: &Tensor, params: NllLoss) -> Result<Var> {
        let loss = self.value.nll_loss(labels, params)?;
        let backward = NllLossBackward::new(self.shape()[1])
            .reduction(params.reduction)
            .scale(params.scale)
            .ignore_index(params.ignore_index);
        self.chain("nll_loss", loss, labels.clone(), move |labels, dy| {
            dy.nll_loss_backward(&labels, backward)
        })
    }

    /// The cross-entropy of these logits, whose rows may be several axes: `[batch, positions, classes]`
    /// takes labels of `[batch, positions]`. A weight belongs to a row. For weights of classes, use
    /// [`cross_entropy_with`](Self::cross_entropy_with).
    pub fn cross_entropy(
        &self,
        labels: &Tensor,
        weights: Option<&Tensor>,
        params: CrossEntropy,
    ) -> Result<Var> {
        let rank = self.value.rank();
        if rank <= 2 {
            return fused_loss(Op::CrossEntropy, params.into(), [self, &labels.into()], weights);
        }
        let (leading, classes) = (&self.shape()[..rank - 1], self.shape()[rank - 1]);
        let rows = |name: &str, given: &Tensor| {
            let found = given.shape();
            ensure!(
                found == leading,
                Shape,
                "cross_entropy: the classes are the last axis, so the {name} must be {leading:?}, not {found:?}"
            );
            given.reshape(given.len())
        };
        let weights = weights.map(|weights| rows("weights", weights)).transpose()?;
        let labels = rows("labels", labels)?;
        let loss = self.reshape([labels.len(), classes])?.cross_entropy(
            &labels,
            weights.as_ref(),
            params,
        )?;
        if params.reduction == Reduction::None { loss.view(leading) } else { Ok(loss) }
    }

    /// The squared error, averaged over each row's columns.
    pub fn mse(&self, target: &Var, weights: Option<&Tensor>, params: Mse) -> Result<Var> {
        fused_loss(Op::Mse, params.into(), [self, target], weights)
    }
}
