//! One call of an attention layer.

use super::{Angles, Dropout, KvCache, Linear, RmsNorm};
use crate::arguments::on_behalf_of;
use crate::{Var, ensure, no_grad};
use nn_host::Result;
use nn_host::params::Attention;

/// What a layer brings to a call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parts<'a> {
    pub name: &'static str,
    /// To the queries, the keys, the values and the output.
    pub layers: [&'a Linear; 4],
    /// Of the queries and of the keys.
    pub norms: [Option<&'a RmsNorm>; 2],
    pub dropout: Option<&'a Dropout>,
    pub head_width: usize,
    pub params: Attention,
}

/// A call of [`MultiHeadAttention`](super::MultiHeadAttention) in the making. Each method takes its
/// argument or an `Option` of it.
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Attend<'a> {
    parts: Parts<'a>,
    x: &'a Var,
    source: Option<&'a Var>,
    mask: Option<&'a Var>,
    angles: Option<&'a Angles>,
    residual: Option<&'a Var>,
    cache: Option<&'a mut KvCache>,
    training: Option<bool>,
}

impl<'a> Attend<'a> {
    pub(super) fn new(parts: Parts<'a>, x: &'a Var) -> Self {
        Self {
            parts,
            x,
            source: None,
            mask: None,
            angles: None,
            residual: None,
            cache: None,
            training: None,
        }
    }

    /// Takes the keys and the values from another sequence, such as an encoder's result.
    pub fn source(self, source: impl Into<Option<&'a Var>>) -> Self {
        Self { source: source.into(), ..self }
    }

    /// Hides keys where a mask of bools is false, or adds one of floats to the scores. It broadcasts
    /// to `[batch, heads, queries, keys]`, where the keys include those in the cache.
    pub fn mask(self, mask: impl Into<Option<&'a Var>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Turns the queries and the new keys, by the angles of x's positions.
    pub fn rope(self, angles: impl Into<Option<&'a Angles>>) -> Self {
        Self { angles: angles.into(), ..self }
    }

    /// Adds to the result, in the last projection's kernel.
    pub fn residual(self, residual: impl Into<Option<&'a Var>>) -> Self {
        Self { residual: residual.into(), ..self }
    }

    /// Attends to the positions in a cache too, and adds the new ones to it. A
    /// [`source`](Self::source) only fills an empty cache, and is not read after that. The result is
    /// a constant. A step that adds positions can be [replayed](crate::Replay) only if the layer is
    /// causal and there is no mask.
    pub fn cache(self, cache: impl Into<Option<&'a mut KvCache>>) -> Self {
        Self { cache: cache.into(), ..self }
    }

    /// Sets whether the layer's dropout acts. A layer that has one must be told, unless a cache is used.
    pub fn training(self, training: bool) -> Self {
        Self { training: Some(training), ..self }
    }

    /// Gives `[batch, positions, width]`. After an error, the cache holds what it held before.
    pub fn run(mut self) -> Result<Var> {
        let cache = self.cache.take();
        let body = || {
            ensure!(
                self.source.is_none() || self.angles.is_none(),
                Invalid,
                "the angles of rope are those of x, and do not fit a source"
            );
            ensure!(
                cache.is_none() || self.training != Some(true),
                Invalid,
                "no gradient passes through a cache, so it cannot serve in training"
            );
            ensure!(
                self.training.is_some() || self.parts.dropout.is_none() || cache.is_some(),
                Invalid,
                "it has dropout, so add training(true) or training(false) to the call"
            );
            match cache {
                Some(cache) => no_grad(|| self.cached(cache)),
                None => self.whole(),
            }
        };
        on_behalf_of(self.parts.name, body, || Ok(()))
    }

    fn whole(&self) -> Result<Var> {
        let (q, [k, v]) = (self.queries()?, self.keys_and_values()?);
        let Parts { dropout, params, .. } = self.parts;
        self.join(&match dropout.filter(|dropout| self.training == Some(true) && dropout.drops()) {
            Some(dropout) => q.attention_dropping([&k, &v], self.mask, params, dropout)?,
            None => q.attention(&k, &v, self.mask, params)?,
        })
    }

    fn cached(&self, cache: &mut KvCache) -> Result<Var> {
        let q = self.queries()?;
        let is_filled = self.source.is_some() && cache.is_filled();
        let new = (!is_filled).then(|| self.keys_and_values()).transpose()?;
        let new = new.as_ref().map(|new| new.each_ref().map(Var::value));
        let mask = self.mask.map(Var::value);
        cache.attend_then(q.value(), new, mask, self.parts.params, |y| self.join(&y.into()))
    }

    fn queries(&self) -> Result<Var> {
        self.placed(self.heads("x", self.x, self.parts.layers[0])?, self.parts.norms[0])
    }

    fn keys_and_values(&self) -> Result<[Var; 2]> {
        let (name, source) = self.source.map_or(("x", self.x), |source| ("source", source));
        let [_, key, value, _] = self.parts.layers;
        let keys = self.placed(self.heads(name, source, key)?, self.parts.norms[1])?;
        Ok([keys, self.heads(name, source, value)?.swap_axes(1, 2)?])
    }

    /// A projection as `[batch, positions, heads, head width]`.
    fn heads(&self, name: &str, x: &Var, layer: &Linear) -> Result<Var> {
        let shape = x.shape();
        ensure!(shape.len() == 3, Shape, "{name} must be [batch, positions, width], not {shape:?}");
        let y = layer.forward(x)?;
        let (width, head_width) = (y.shape()[2], self.parts.head_width);
        ensure!(
            head_width > 0 && width.is_multiple_of(head_width),
            Shape,
            "a projection of width {width} does not divide into heads of {head_width}"
        );
        y.view([shape[0], shape[1], width / head_width, head_width])
    }

    /// Queries or keys with their norm and their angles, and with the heads before the positions.
    fn placed(&self, heads: Var, norm: Option<&RmsNorm>) -> Result<Var> {
        let heads = norm.map(|norm| norm.forward(&heads)).unwrap_or(Ok(heads))?.swap_axes(1, 2)?;
        self.angles.map(|angles| angles.turn(&heads)).unwrap_or(Ok(heads))
    }

    fn join(&self, heads: &Var) -> Result<Var> {
        let [batch, count, positions, width] = heads.value.dims()?;
        let y = heads.swap_axes(1, 2)?.reshape([batch, positions, count * width])?;
        let [.., output] = self.parts.layers;
        match self.residual {
            Some(residual) => output.forward_residual(&y, residual),
            None => output.forward(&y),
        }
    }
}
