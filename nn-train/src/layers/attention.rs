//! Causal self-attention, and its key-value cache.

use super::Linear;
use crate::arguments::on_behalf_of;
use crate::{Init, Var, ensure, module, no_grad};
use nn_host::params::Attention;
use nn_host::{Result, Tensor};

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
        let body = || self.attend(self.heads(x)?.each_ref(), residual);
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
            let [k, v] = cache.stage([&k.value, &v.value])?.map(Var::from);
            let y = self.attend([&q, &k, &v], residual)?;
            cache.len = k.shape()[2];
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

    fn attend(&self, [q, k, v]: [&Var; 3], residual: Option<&Var>) -> Result<Var> {
        let y = q.attention(k, v, None, Attention::new().causal(true))?.swap_axes(1, 2)?;
        let [batch, positions, heads, width] = y.value.dims()?;
        let y = y.reshape([batch, positions, heads * width])?;
        match residual {
            Some(residual) => self.output.forward_residual(&y, residual),
            None => self.output.forward(&y),
        }
    }
}

/// The keys and values that one [`SelfAttention`] has seen. Its room doubles as needed.
#[derive(Debug, Default)]
pub struct KvCache {
    /// Each is `[batch, groups, room, head width]`.
    stores: Option<[Tensor; 2]>,
    len: usize,
}

impl KvCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of positions in it.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no positions.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the positions from `len` on, and keeps the memory.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Writes new keys and values after the others, without counting them yet, and gives all.
    fn stage(&mut self, new: [&Tensor; 2]) -> Result<[Tensor; 2]> {
        let [batch, groups, added, width] = new[0].dims()?;
        let (len, end) = (self.len, self.len + added);
        let fits = self.stores.as_ref().is_some_and(|[keys, _]| {
            matches!(*keys.shape(), [b, g, _, w] if [b, g, w] == [batch, groups, width])
                && keys.dtype() == new[0].dtype()
                && keys.backend() == new[0].backend()
        });
        ensure!(
            fits || len == 0,
            Shape,
            "the cache holds another batch or another layer's keys. Keep a cache for each layer, and \
             begin a new batch with empty ones."
        );
        let stores = match &self.stores {
            Some(stores) if fits && stores[0].shape()[2] >= end => stores.clone(),
            stores => {
                let shape = [batch, groups, end.next_power_of_two().max(64), width];
                let grow = |which: usize| {
                    let store = new[which].backend().zeros(shape, new[which].dtype())?;
                    if let Some(stores) = stores.as_ref().filter(|_| len > 0) {
                        store.slice_assign(&stores[which].slice(2, ..len)?, 2, 0, 0.0)?;
                    }
                    Result::<Tensor>::Ok(store)
                };
                [grow(0)?, grow(1)?]
            }
        };
        let stores = self.stores.insert(stores);
        let append = |which: usize| {
            stores[which].slice_assign(new[which], 2, len, 0.0)?;
            stores[which].slice(2, ..end)
        };
        Ok([append(0)?, append(1)?])
    }
}
