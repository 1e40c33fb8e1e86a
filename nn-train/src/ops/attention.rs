//! Scaled dot-product attention.

use crate::Var;
use nn_host::params::Attention;
use nn_host::{Result, Tensor};

/// Attention, where this value is q. All are `[batch, heads, positions, width]`.
impl Var {
    /// `softmax(scale * q * transpose(k) + mask) * v`, as [`Tensor::attention`] defines it. Neither
    /// pass holds all the scores. The mask is a constant.
    pub fn attention(
        &self,
        k: &Var,
        v: &Var,
        mask: Option<&Tensor>,
        params: Attention,
    ) -> Result<Var> {
        let (y, lse) = self.value.attention(&k.value, &v.value, mask, params)?;
        let saved = ([&self.value, &k.value, &v.value, &y, &lse].map(Tensor::clone), mask.cloned());
        Var::record(
            "attention",
            y,
            &[self, k, v].map(Some),
            saved,
            move |([q, k, v, y, lse], mask), flow| {
                let dy = flow.dy()?;
                flow.first_three(|outputs| {
                    q.attention_backward(
                        [&k, &v],
                        &dy,
                        mask.as_ref(),
                        Some([&y, &lse]),
                        params,
                        outputs,
                    )
                })
            },
        )
    }
}
