//! Fused parameter updates.

use crate::call::Rule;
use crate::error::ensure;
use crate::params::{Adam, Sgd};
use crate::{Op, Result, Tensor};
use nn_plugin_api::operands;

pub(super) fn update(rule: &mut Rule) -> Result<()> {
    use operands::sgd_update::P;
    let finite = |values: &[f64]| values.iter().all(|value| value.is_finite());
    if rule.request.op == Op::SgdUpdate {
        let sgd = rule.params::<Sgd>()?;
        ensure!(
            finite(&[sgd.lr, sgd.momentum, sgd.scale]),
            Invalid,
            "its parameters must be finite: {sgd:?}"
        );
    } else {
        let adam @ Adam { rate, beta1, beta2, eps, scale, decay, v_scale, l2, .. } =
            rule.params()?;
        ensure!(
            finite(&[rate, eps, scale, decay, v_scale, l2]),
            Invalid,
            "its parameters must be finite: {adam:?}"
        );
        let valid = [beta1, beta2].iter().all(|beta| (0.0..=1.0).contains(beta))
            && eps >= 0.0
            && v_scale >= 0.0;
        ensure!(
            valid,
            Invalid,
            "the betas must be from 0 to 1, and eps and v_scale at least 0: {adam:?}"
        );
    }
    let shape = rule.tensor(P)?.shape();
    let def = rule.request.op.def();
    (P + 1..def.inputs.len()).try_for_each(|input| rule.expect(input, shape))?;
    def.outputs
        .iter()
        .filter_map(|slot| slot.updates)
        .for_each(|input| rule.output_updated(input, None));
    Ok(())
}

/// Optimizer steps. Each updates this parameter and its state in place, in one pass.
impl Tensor {
    /// `velocity = momentum * velocity - lr * scale * gradient`, and then `p += velocity`.
    pub fn sgd_update(&self, gradient: &Tensor, velocity: &Tensor, params: Sgd) -> Result<()> {
        self.assign(
            Op::SgdUpdate,
            &[self.into(), gradient.into(), velocity.into()],
            Some(&params.into()),
        )
    }

    /// One step of Adam or AdamW, with the moments m and v. [`Op::AdamUpdate`] has the formula.
    pub fn adam_update(
        &self,
        gradient: &Tensor,
        m: &Tensor,
        v: &Tensor,
        params: Adam,
    ) -> Result<()> {
        self.assign(
            Op::AdamUpdate,
            &[self.into(), gradient.into(), m.into(), v.into()],
            Some(&params.into()),
        )
    }
}
