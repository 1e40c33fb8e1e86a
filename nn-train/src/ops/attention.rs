//! Scaled dot-product attention.

use super::value;
use crate::Var;
use crate::precision::widen;
use nn_host::params::Attention;
use nn_host::{DType, Result, Tensor};

/// Attention, where this value is q. All are `[batch, heads, positions, width]`.
impl Var {
    /// `softmax(scale * q * transpose(k) + mask) * v`, as [`Tensor::attention`] defines it.
    ///
    /// Neither pass holds all the scores, unless the mask is a learned bias: the backward pass
    /// computes them for its gradient.
    pub fn attention(
        &self,
        k: &Var,
        v: &Var,
        mask: Option<&Var>,
        params: Attention,
    ) -> Result<Var> {
        let (y, lse) = self.value.attention(&k.value, &v.value, value(mask), params)?;
        let saved = [&self.value, &k.value, &v.value, &y, &lse].map(Tensor::clone);
        let (inputs, saved) = ([Some(self), Some(k), Some(v), mask], (saved, value(mask).cloned()));
        Var::record("attention", y, &inputs, saved, move |([q, k, v, y, lse], mask), flow| {
            let (dy, mask) = (flow.rounded_dy()?, mask.as_ref());
            if (0..3).any(|input| flow.input(input).is_some()) {
                flow.first_three(|outputs| {
                    q.attention_backward([&k, &v], &dy, mask, Some([&y, &lse]), params, outputs)
                })?;
            }
            let Some(mask) = mask else { return Ok(()) };
            flow.add(3, || score_gradient([&q, &k, &v, mask, &dy], params))
        })
    }
}

/// The gradient of the scores, `[batch, heads, queries, keys]`, in the dtype that they compute in.
fn score_gradient(operands: [&Tensor; 5], params: Attention) -> Result<Tensor> {
    let [q, k, v, mask, dy] = operands.map(|x| widen(x.clone()));
    let (q, k) = (q?, k?);
    let ([batch, heads, queries, width], [_, groups, keys, _]) = (q.dims()?, k.dims()?);
    let shape = [batch, heads, queries, keys];
    if shape.contains(&0) {
        return q.backend().zeros(shape, q.dtype());
    }
    // The heads that share keys and values are rows of one product.
    let product = |rows: &Tensor, shared: &Tensor| {
        let rows = rows.reshape([batch, groups, heads / groups * queries, shared.shape()[3]])?;
        rows.matmul(&shared.transpose()?)?.reshape(shape)
    };
    let scale = params.scale.unwrap_or(1.0 / (width as f64).sqrt());
    let mut scores = product(&q, &k)?.mul(scale)?.add(&mask?)?;
    if params.causal {
        let positions = |len: usize| q.backend().arange(1 - len as i64, 1, 1, DType::I32);
        let is_later = positions(keys)?.gt(&positions(queries)?.unsqueeze(1)?)?;
        scores = scores.masked_fill(&is_later, f64::NEG_INFINITY)?;
    }
    // The softmax of a query that sees no key would be NaN.
    let is_hidden = scores.eq(f64::NEG_INFINITY)?;
    let weights = scores.softmax(-1)?.masked_fill(&is_hidden, 0)?;
    weights.softmax_backward(&product(&dy?, &v?)?, -1)
}
