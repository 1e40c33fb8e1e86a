//! Scaled dot-product attention.

use super::value;
use crate::Var;
use crate::layers::Dropout;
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

impl Var {
    /// Attention whose weights go through dropout, and so are all held.
    pub(crate) fn attention_dropping(
        &self,
        [k, v]: [&Var; 2],
        mask: Option<&Var>,
        params: Attention,
        dropout: &Dropout,
    ) -> Result<Var> {
        // The fused operation checks the operands, at no cost with none of the queries.
        self.value.slice(2, ..0)?.attention(&k.value, &v.value, None, params)?;
        let weights = dropout.forward(&weights(self, k, mask, params)?, true)?;
        let y = shared_product(&weights, &widened(v)?)?;
        if y.dtype() == self.dtype() { Ok(y) } else { y.cast(self.dtype()) }
    }
}

fn widened(x: &Var) -> Result<Var> {
    if x.dtype().is_half() { x.cast(DType::F32) } else { Ok(x.clone()) }
}

/// Each head's matrix times that of its group. The heads of a group are rows of one product.
fn shared_product(own: &Var, shared: &Var) -> Result<Var> {
    let [batch, heads, queries, inner] = own.value.dims()?;
    let [_, groups, _, columns] = shared.value.dims()?;
    let rows = own.reshape([batch, groups, heads / groups.max(1) * queries, inner])?;
    rows.matmul(shared)?.reshape([batch, heads, queries, columns])
}

/// What each query gives each key, `[batch, heads, queries, keys]`, in the dtype that they compute in.
fn weights(q: &Var, k: &Var, mask: Option<&Var>, params: Attention) -> Result<Var> {
    let ([_, _, queries, width], [_, _, keys, _]) = (q.value.dims()?, k.value.dims()?);
    let scale = params.scale.unwrap_or(1.0 / (width as f64).sqrt());
    let mut scores = shared_product(&widened(q)?, &widened(k)?.transpose()?)?.mul(scale)?;
    if let Some(mask) = mask {
        let mask = mask.expand(scores.shape())?;
        scores = match mask.dtype() {
            DType::Bool => scores.masked_fill(&mask.value.eq(false)?, f64::NEG_INFINITY)?,
            _ => scores.add(&widened(&mask)?)?,
        };
    }
    if params.causal {
        let positions = |len: usize| q.backend().arange(1 - len as i64, 1, 1, DType::I32);
        let is_later = positions(keys)?.gt(&positions(queries)?.unsqueeze(1)?)?;
        scores = scores.masked_fill(&is_later, f64::NEG_INFINITY)?;
    }
    // The softmax of a query that sees no key would be NaN, and so would its gradient.
    let is_hidden = scores.value.eq(f64::NEG_INFINITY)?;
    let is_blind = is_hidden.sum_keepdim(-1)?.eq(keys)?;
    scores.masked_fill(&is_blind, 0)?.softmax(-1)?.masked_fill(&is_hidden, 0)
}

/// The gradient of the scores, in the shape and the dtype of the weights.
fn score_gradient(operands: [&Tensor; 5], params: Attention) -> Result<Tensor> {
    let [q, k, v, mask, dy] = operands.map(Var::from);
    let spread = shared_product(&widened(&dy)?, &widened(&v)?.transpose()?)?;
    weights(&q, &k, Some(&mask), params)?.value.softmax_backward(&spread.value, -1)
}
