//! The attention layers.

use super::attend::{Attend, Parts};
use super::{Dropout, KvCache, Linear, RmsNorm};
use crate::{Init, Var, ensure, module};
use nn_host::Result;
use nn_host::params::Attention;

/// Attention over `[batch, positions, width]`, with its four projections.
///
/// The heads are strided views of the projections, in both passes, so nothing is copied.
///
/// ```
/// use nn_train::layers::{KvCache, MultiHeadAttention, Rotary};
/// use nn_train::{Init, Var};
///
/// let backend = nn_host::open("cpu")?;
/// let layer = MultiHeadAttention::grouped(&Init::new(&backend, 0), 64, 4, 2)?.causal(true);
/// let (rotary, mut cache) = (Rotary::new(&backend, 16, 10_000.0)?, KvCache::new());
/// for count in [5, 1, 1] {
///     let x = Var::from(backend.normal([1, count, 64], 0.0, 1.0, 7)?);
///     let angles = rotary.angles(&cache.next_positions(&backend, count)?)?;
///     let y = layer.attend(&x).rope(&angles).cache(&mut cache).residual(&x).run()?;
///     assert_eq!(y.shape(), x.shape());
/// }
/// # Ok::<(), nn_host::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MultiHeadAttention {
    /// The projection to the queries.
    pub query: Linear,
    /// The projection to the keys.
    pub key: Linear,
    /// The projection to the values.
    pub value: Linear,
    /// The projection of the joined heads.
    pub output: Linear,
    /// A norm of each head's queries, before they are turned.
    pub query_norm: Option<RmsNorm>,
    /// The same for the keys.
    pub key_norm: Option<RmsNorm>,
    /// What drops some of the weights that queries give to keys, in [training](Attend::training).
    /// That holds all those weights.
    pub dropout: Option<Dropout>,
    head_width: usize,
    params: Attention,
}
module!(MultiHeadAttention: query, key, value, output, query_norm, key_norm, dropout);

impl MultiHeadAttention {
    /// A layer that is not causal, in which each head has keys and values of its own.
    pub fn new(init: &Init, width: usize, heads: usize) -> Result<Self> {
        Self::grouped(init, width, heads, heads)
    }

    /// A layer in which the heads share `groups` sets of keys and values.
    pub fn grouped(init: &Init, width: usize, heads: usize, groups: usize) -> Result<Self> {
        let layers = projections("MultiHeadAttention", init, [width, heads, groups])?;
        Ok(Self::from_layers(layers, width / heads))
    }

    /// A layer with these projections to the queries, the keys, the values and the output. Their
    /// sizes give the numbers of heads.
    pub fn from_layers([query, key, value, output]: [Linear; 4], head_width: usize) -> Self {
        let params = Attention::new();
        Self {
            query,
            key,
            value,
            output,
            query_norm: None,
            key_norm: None,
            dropout: None,
            head_width,
            params,
        }
    }

    /// Sets whether a position sees no later one. The last query lines up with the last key.
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { params: self.params.causal(causal), ..self }
    }

    /// Sets the factor of the scores, in place of one over the root of the head width.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { params: self.params.scale(Some(scale)), ..self }
    }

    /// Begins a call whose queries come from x.
    pub fn attend<'a>(&'a self, x: &'a Var) -> Attend<'a> {
        let parts = Parts {
            name: "MultiHeadAttention",
            layers: [&self.query, &self.key, &self.value, &self.output],
            norms: [self.query_norm.as_ref(), self.key_norm.as_ref()],
            dropout: self.dropout.as_ref(),
            head_width: self.head_width,
            params: self.params,
        };
        Attend::new(parts, x)
    }
}

fn projections(name: &str, init: &Init, [width, heads, groups]: [usize; 3]) -> Result<[Linear; 4]> {
    ensure!(
        width > 0 && width.is_multiple_of(heads) && heads.is_multiple_of(groups),
        Shape,
        "{name}: a width of {width} does not divide into {heads} heads in {groups} groups"
    );
    let project = |count| Linear::new(init, width, count * (width / heads));
    Ok([project(heads)?, project(groups)?, project(groups)?, project(heads)?])
}

/// The plain causal case of [`MultiHeadAttention`].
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
        let [query, key, value, output] =
            projections("SelfAttention", init, [width, heads, groups])?;
        Ok(Self { query, key, value, output, head_width: width / heads })
    }

    /// Attends from each position to itself and those before it. A residual is added to the result
    /// in the last projection's kernel.
    pub fn forward(&self, x: &Var, residual: Option<&Var>) -> Result<Var> {
        self.attend(x).residual(residual).run()
    }

    /// The same for the positions that follow those in `cache`, which they join. It records
    /// nothing, so the result is a constant.
    pub fn forward_cached(
        &self,
        x: &Var,
        residual: Option<&Var>,
        cache: &mut KvCache,
    ) -> Result<Var> {
        self.attend(x).residual(residual).cache(cache).run()
    }

    fn attend<'a>(&'a self, x: &'a Var) -> Attend<'a> {
        let parts = Parts {
            name: "SelfAttention",
            layers: [&self.query, &self.key, &self.value, &self.output],
            norms: [None; 2],
            dropout: None,
            head_width: self.head_width,
            params: Attention::new().causal(true),
        };
        Attend::new(parts, x)
    }
}
