//! Attention, with each head's whole matrix of probabilities in memory.

use crate::arrays::{View, floats, store};
use crate::softmax::log_sum_exp;
use ndarray::{Array1, Array2, Array3, Array4, ArrayView2, Axis, Ix4, indices, s};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, operands, params};

struct Inputs<'a> {
    q: Array4<f64>,
    k: Array4<f64>,
    v: Array4<f64>,
    mask: Option<View<'a>>,
    mask_is_bool: bool,
    causal: bool,
    scale: f64,
}

fn matrix(tensor: &Array4<f64>, batch: usize, head: usize) -> ArrayView2<'_, f64> {
    tensor.slice(s![batch, head, .., ..])
}

impl<'a> Inputs<'a> {
    fn load(call: &Call<'a>, mask: usize) -> Result<Self> {
        // attention_backward starts with the same inputs.
        use operands::attention::{K, Q, V};
        let params::Attention { causal, scale, .. } = call.params()?;
        let q = floats::<Ix4>(call, Q)?;
        Ok(Self {
            scale: scale.unwrap_or(1.0 / (q.dim().3 as f64).sqrt()),
            q,
            k: floats(call, K)?,
            v: floats(call, V)?,
            mask: call.optional_input(mask).map(|_| View::of(call, mask)).transpose()?,
            mask_is_bool: call.optional_input(mask).is_some_and(|m| m.dtype() == DType::Bool),
            causal,
        })
    }

    /// Each head as its batch entry, its own number, and that of its keys and values.
    fn heads(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let (batch, heads, ..) = self.q.dim();
        let groups = self.k.dim().1;
        indices((batch, heads)).into_iter().map(move |(b, h)| (b, h, h / (heads / groups)))
    }

    /// One head's probabilities `[queries, keys]`, and each query's log-sum-exp.
    fn probabilities(&self, b: usize, h: usize, g: usize) -> (Array2<f64>, Array1<f64>) {
        let mut scores = matrix(&self.q, b, h).dot(&matrix(&self.k, b, g).t()) * self.scale;
        let (queries, keys) = scores.dim();
        for ((i, j), score) in scores.indexed_iter_mut() {
            let mask = self.mask.as_ref().map(|mask| mask.get(&[b, h, i, j]).float());
            if (self.causal && j + queries > i + keys) || (self.mask_is_bool && mask == Some(0.0)) {
                *score = f64::NEG_INFINITY;
            } else if !self.mask_is_bool {
                *score += mask.unwrap_or(0.0);
            }
        }
        let mut lse = Array1::from_elem(queries, f64::NEG_INFINITY);
        for (mut row, lse) in scores.outer_iter_mut().zip(&mut lse) {
            if row.iter().all(|&score| score == f64::NEG_INFINITY) {
                row.fill(0.0);
            } else {
                let (max, log_sum) = log_sum_exp(row.view());
                row.mapv_inplace(|score| ((score - max) - log_sum).exp());
                *lse = max + log_sum;
            }
        }
        (scores, lse)
    }
}

pub fn attention(call: &Call) -> Result<()> {
    use operands::attention::{MASK, out};
    let inputs = Inputs::load(call, MASK)?;
    let (batch, heads, queries, _) = inputs.q.dim();
    let mut y = Array4::zeros((batch, heads, queries, inputs.v.dim().3));
    let mut lse = Array3::zeros((batch, heads, queries));
    for (b, h, g) in inputs.heads() {
        let (p, sums) = inputs.probabilities(b, h, g);
        y.slice_mut(s![b, h, .., ..]).assign(&p.dot(&matrix(&inputs.v, b, g)));
        lse.slice_mut(s![b, h, ..]).assign(&sums);
    }
    store(call, out::Y, y)?;
    store(call, out::LSE, lse)
}

/// It computes the forward pass again, since the given y and lse were rounded.
pub fn attention_backward(call: &Call) -> Result<()> {
    use operands::attention_backward::{DY, MASK, out};
    let inputs = Inputs::load(call, MASK)?;
    let dy = floats::<Ix4>(call, DY)?;
    let Inputs { q, k, v, scale, .. } = &inputs;
    let [mut dq, mut dk, mut dv] = [q, k, v].map(|input| Array4::zeros(input.raw_dim()));
    for (b, h, g) in inputs.heads() {
        let p = inputs.probabilities(b, h, g).0;
        let dy = matrix(&dy, b, h);
        let dp = dy.dot(&matrix(v, b, g).t());
        let dscores = &p * (&dp - (&p * &dp).sum_axis(Axis(1)).insert_axis(Axis(1)));
        dq.slice_mut(s![b, h, .., ..]).scaled_add(*scale, &dscores.dot(&matrix(k, b, g)));
        dk.slice_mut(s![b, g, .., ..]).scaled_add(*scale, &dscores.t().dot(&matrix(q, b, h)));
        dv.slice_mut(s![b, g, .., ..]).scaled_add(1.0, &p.t().dot(&dy));
    }
    store(call, out::DQ, dq)?;
    store(call, out::DK, dk)?;
    store(call, out::DV, dv)
}
