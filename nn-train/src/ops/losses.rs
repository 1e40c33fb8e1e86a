//! Losses over rows of scores.

use super::elementwise::times;
use super::{any_tracked, run_pair};
use crate::Var;
use nn_host::params::{CrossEntropy, Mse, NllLoss, NllLossBackward};
use nn_host::{Call, Op, Out, Result, Tensor};

/// Runs a loss whose second output is the gradient of the first input, and minus that of the
/// second. At the root, that output is the whole backward step.
fn fused_loss(name: &'static str, call: Call, inputs: [Option<&Var>; 2]) -> Result<Var> {
    let gradient = if any_tracked(&inputs) { Out::New } else { Out::Skip };
    let (loss, gradient) = run_pair(call.outputs([Out::New, gradient]))?;
    let Some(gradient) = gradient else { return Ok(loss.into()) };
    Var::record(name, loss, &inputs, gradient, |mut gradient, flow| {
        if let Some(dy) = flow.upstream() {
            let dy = Var::from(dy).cast(gradient.dtype())?;
            gradient = times(gradient, &dy.value.unsqueeze(-1)?)?;
        }
        flow.add(1, || gradient.neg())?;
        flow.add(0, || Ok(gradient))
    })
}

/// Losses. This value is `[rows, columns]`, and labels (i32 or i64) and weights are `[rows]`.
impl Var {
    /// The negative log-likelihood, where this value holds log-probabilities.
    pub fn nll_loss(&self, labels: &Tensor, params: NllLoss) -> Result<Var> {
        let (loss, dtype) = (self.value.nll_loss(labels, params)?, self.dtype());
        let backward = NllLossBackward::new(self.shape()[1])
            .reduction(params.reduction)
            .scale(params.scale)
            .ignore_index(params.ignore_index);
        self.chain("nll_loss", loss, labels.clone(), move |labels, dy| {
            Ok(Var::from(dy.nll_loss_backward(&labels, backward)?).cast(dtype)?.value)
        })
    }

    /// The cross-entropy of these logits.
    pub fn cross_entropy(
        &self,
        labels: &Tensor,
        weights: Option<&Tensor>,
        params: CrossEntropy,
    ) -> Result<Var> {
        let call = self.backend().call(Op::CrossEntropy).params(params);
        fused_loss(
            "cross_entropy",
            call.inputs([&self.value, labels]).input(weights),
            [Some(self), None],
        )
    }

    /// The squared error, averaged over each row's columns.
    pub fn mse(&self, target: &Var, weights: Option<&Tensor>, params: Mse) -> Result<Var> {
        let call = self.backend().call(Op::Mse).params(params);
        fused_loss(
            "mse",
            call.inputs([&self.value, &target.value]).input(weights),
            [Some(self), Some(target)],
        )
    }
}
