//! Causal self-attention.

use super::{KvCache, Linear};
use crate::arguments::on_behalf_of;
use crate::{Init, Var, ensure, module, no_grad};
use nn_host::Result;
use nn_host::params::Attention;

/// Causal self-attention over `[batch, positions, width]`.
///
/// The heads are strided views of the projections, in both passes, so nothing is copied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SelfAttention {
    /// The projection to the queries.
    pub query: Linear,
    /// The projection to the keys.
    pub key: Linear,
    /// The projection to the values.
    pub value: Linear,
    /// The projection of the joined heads.
    pub output: Linear,
    head_width: usize,
}
module!(SelfAttention: query, key, value, output);

impl SelfAttention {
    /// A layer in which each head has keys and values of its own.
    pub fn new(init: &Init, width: usize, heads: usize) -> Result<Self> {
        Self::grouped(init, width, heads, heads)
    }

    /// A layer in which the heads share `groups` sets of keys and values.
    pub fn grouped(init: &Init, width: usize, heads: usize, groups: usize) -> Result<Self> {
        ensure!(
            width > 0 && width.is_multiple_of(heads) && heads.is_multiple_of(groups),
            Shape,
            "SelfAttention: a width of {width} does not divide into {heads} heads in {groups} groups"
        );
        let head_width = width / heads;
        let project = |heads| Linear::new(init, width, heads * head_width);
        let (query, key, value) = (project(heads)?, project(groups)?, project(groups)?);
        Ok(Self { query, key, value, output: project(heads)?, head_width })
    }

    /// Attends from each position to itself and those before it. A residual is added to the result
    /// in the last projection's kernel.
    pub fn forward(&self, x: &Var, residual: Option<&Var>) -> Result<Var> {
        let body = || self.attend(self.heads(x)?.each_ref(), None, residual);
        on_behalf_of("SelfAttention", body, || Ok(()))
    }

    /// The same for the positions that follow those in `cache`, which they join. It records
    /// nothing, so the result is a constant.
    pub fn forward_cached(
        &self,
        x: &Var,
        residual: Option<&Var>,
        cache: &mut KvCache,
    ) -> Result<Var> {
        let body = || {
            let [q, k, v] = self.heads(x)?;
            let (all, mask) = cache.stage([&k.value, &v.value])?;
            let [k, v] = all.map(Var::from);
            let y = self.attend([&q, &k, &v], mask.map(Var::from).as_ref(), residual)?;
            cache.commit(q.shape()[2]);
            Ok(y)
        };
        on_behalf_of("SelfAttention", || no_grad(body), || Ok(()))
    }

    fn heads(&self, x: &Var) -> Result<[Var; 3]> {
        let &[batch, positions, _] = x.shape() else {
            return Err(crate::error!(
                Shape,
                "x must be [batch, positions, width], not {:?}",
                x.shape()
            ));
        };
        let split = |layer: &Linear| {
            let y = layer.forward(x)?;
            y.view([batch, positions, y.shape()[2] / self.head_width, self.head_width])?
                .swap_axes(1, 2)
        };
        Ok([split(&self.query)?, split(&self.key)?, split(&self.value)?])
    }

    /// A mask takes the place of the causal one.
    fn attend(
        &self,
        [q, k, v]: [&Var; 3],
        mask: Option<&Var>,
        residual: Option<&Var>,
    ) -> Result<Var> {
        let y =
            q.attention(k, v, mask, Attention::new().causal(mask.is_none()))?.swap_axes(1, 2)?;
        let [batch, positions, heads, width] = y.value.dims()?;
        let y = y.reshape([batch, positions, heads * width])?;
        match residual {
            Some(residual) => self.output.forward_residual(&y, residual),
            None => self.output.forward(&y),
        }
    }
}
