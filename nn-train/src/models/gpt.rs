//! A pre-norm transformer decoder, of GPT-2's design.

use crate::arguments::{expect_indices, on_behalf_of};
use crate::layers::{Dropout, Embedding, KvCache, LayerNorm, Length, Linear, SelfAttention};
use crate::{Init, Var, ensure, error, module, no_grad};
use nn_host::graph::is_recording;
use nn_host::params::CrossEntropy;
use nn_host::{Activation, Result, Tensor};

/// The sizes of a [`Gpt`]. The default is a small model of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GptConfig {
    /// The number of different tokens: 256.
    pub tokens: usize,
    /// The longest sequence: 128.
    pub positions: usize,
    /// The width of the residual stream, and a quarter of that of the MLPs: 128.
    pub width: usize,
    /// The heads of each attention: 4.
    pub heads: usize,
    /// The number of blocks: 4.
    pub layers: usize,
    /// What the layer norms add to the variance: 1e-5.
    pub eps: f64,
    /// Whether the token table also gives the logits, in place of a head of their own: false.
    pub tied: bool,
    /// The share of the embeddings, and of each attention's and MLP's result, that
    /// [`Gpt::training_loss`] and [`Gpt::training_forward`] drop: 0.
    pub dropout: f64,
}

impl Default for GptConfig {
    fn default() -> Self {
        Self {
            tokens: 256,
            positions: 128,
            width: 128,
            heads: 4,
            layers: 4,
            eps: 1e-5,
            tied: false,
            dropout: 0.0,
        }
    }
}

#[derive(Clone, Debug)]
struct DecoderLayer {
    attention_norm: LayerNorm,
    attention: SelfAttention,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}
module!(DecoderLayer: attention_norm, attention, mlp_norm, up, down);

impl DecoderLayer {
    fn forward(&self, x: &Var, cache: Option<&mut KvCache>) -> Result<Var> {
        let normal = self.attention_norm.forward(x)?;
        let x = match cache {
            Some(cache) => self.attention.forward_cached(&normal, Some(x), cache)?,
            None => self.attention.forward(&normal, Some(x))?,
        };
        self.down.forward_residual(&self.up.forward(&self.mlp_norm.forward(&x)?)?, &x)
    }

    /// The same with dropout, which comes between each product and its residual.
    fn forward_dropping(&self, x: &Var, dropout: &Dropout) -> Result<Var> {
        let mixed = self.attention.forward(&self.attention_norm.forward(x)?, None)?;
        let x = x.add(&dropout.forward(&mixed, true)?)?;
        let change = self.down.forward(&self.up.forward(&self.mlp_norm.forward(&x)?)?)?;
        x.add(&dropout.forward(&change, true)?)
    }
}

/// A language model with learned positions, and blocks of attention and a 4× MLP with gelu_tanh.
#[derive(Clone, Debug)]
pub struct Gpt {
    config: GptConfig,
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<DecoderLayer>,
    norm: LayerNorm,
    head: Option<Linear>,
    dropout: Option<Dropout>,
}
module!(Gpt: tokens, positions, blocks, norm, head, dropout);

/// What a [`Gpt`] remembers of the tokens so far.
#[derive(Debug, Default)]
pub struct GptCache {
    layers: Vec<KvCache>,
    /// That of each layer too.
    len: Length,
}

impl GptCache {
    /// The number of positions in it.
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Whether it has no positions.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets the positions from `len` on, and keeps the memory.
    pub fn truncate(&mut self, len: usize) {
        self.len.truncate(len);
        self.layers.iter_mut().for_each(|layer| layer.truncate(len));
    }
}

impl Gpt {
    /// A model of these sizes.
    pub fn new(init: &Init, config: GptConfig) -> Result<Self> {
        let width = config.width;
        let norm = || LayerNorm::new(init, width).map(|norm| norm.eps(config.eps));
        let block = |_| {
            Ok(DecoderLayer {
                attention_norm: norm()?,
                attention: SelfAttention::new(init, width, config.heads)?,
                mlp_norm: norm()?,
                up: Linear::new(init, width, 4 * width)?.activation(Activation::GeluTanh),
                down: Linear::new(init, 4 * width, width)?,
            })
        };
        let head = || Linear::new(init, width, config.tokens).map(Linear::without_bias);
        let dropout = || Dropout::new(init, config.dropout);
        Ok(Self {
            config,
            tokens: Embedding::new(init, config.tokens, width, 0.02)?,
            positions: Embedding::new(init, config.positions, width, 0.02)?,
            blocks: (0..config.layers).map(block).collect::<Result<_>>()?,
            norm: norm()?,
            head: (!config.tied).then(head).transpose()?,
            dropout: (config.dropout != 0.0).then(dropout).transpose()?,
        })
    }

    /// Its sizes.
    pub fn config(&self) -> &GptConfig {
        &self.config
    }

    /// The tokens follow those of a cache with the length `before`, if there is one.
    fn embed(&self, tokens: &Tensor, before: Option<&Length>) -> Result<Var> {
        let &[_, count] = tokens.shape() else {
            return Err(error!(
                Shape,
                "tokens must be [batch, positions], not {:?}",
                tokens.shape()
            ));
        };
        let start = before.map_or(0, Length::peek);
        let (end, most) = (start + count, self.config.positions);
        ensure!(end <= most, Shape, "{end} positions are more than the model's {most}");
        let x = self.tokens.forward(tokens)?;
        let Some(before) = before.filter(|_| is_recording()) else {
            return x.add(self.positions.weight.slice(0, start..end)?);
        };
        before.require_room(count, most);
        x.add(self.positions.forward(&before.next_positions(x.backend(), count)?)?)
    }

    fn logits(&self, x: &Var) -> Result<Var> {
        let weight = self.head.as_ref().map_or(&self.tokens.weight, |head| &head.weight);
        self.norm.forward(x)?.linear(weight, None, Activation::Identity)
    }

    /// Takes `[batch, positions]` of i32 or i64 to the logits of each one's successor, with no dropout.
    pub fn forward(&self, tokens: &Tensor) -> Result<Var> {
        self.all_logits(tokens, None)
    }

    /// [`forward`](Self::forward) with the [dropout](GptConfig::dropout).
    pub fn training_forward(&self, tokens: &Tensor) -> Result<Var> {
        self.all_logits(tokens, self.dropout.as_ref())
    }

    fn all_logits(&self, tokens: &Tensor, dropout: Option<&Dropout>) -> Result<Var> {
        let body = || {
            let x = self.embed(tokens, None)?;
            let mut blocks = self.blocks.iter();
            self.logits(&match dropout {
                None => blocks.try_fold(x, |x, block| block.forward(&x, None))?,
                Some(dropout) => blocks.try_fold(dropout.forward(&x, true)?, |x, block| {
                    block.forward_dropping(&x, dropout)
                })?,
            })
        };
        on_behalf_of("Gpt", body, || expect_indices("tokens", tokens, &self.tokens.weight))
    }

    /// The mean cross-entropy of `targets`, the successors of `tokens`, in the same shape, with no
    /// dropout.
    pub fn loss(&self, tokens: &Tensor, targets: &Tensor) -> Result<Var> {
        self.mean_loss(tokens, targets, None)
    }

    /// [`loss`](Self::loss) with the [dropout](GptConfig::dropout).
    pub fn training_loss(&self, tokens: &Tensor, targets: &Tensor) -> Result<Var> {
        self.mean_loss(tokens, targets, self.dropout.as_ref())
    }

    fn mean_loss(
        &self,
        tokens: &Tensor,
        targets: &Tensor,
        dropout: Option<&Dropout>,
    ) -> Result<Var> {
        let (wanted, found) = (tokens.shape(), targets.shape());
        ensure!(found == wanted, Shape, "Gpt: targets must be {wanted:?}, not {found:?}");
        let logits = self.all_logits(tokens, dropout)?.view([tokens.len(), self.config.tokens])?;
        let body =
            || logits.cross_entropy(&targets.reshape(tokens.len())?, None, CrossEntropy::new());
        on_behalf_of("Gpt", body, || expect_indices("targets", targets, &logits))
    }

    /// Reads `[batch, positions]` tokens after those in `cache`, and gives the logits of the next
    /// one, `[batch, tokens]`. After an error, the cache holds what it held before.
    pub fn next_logits(&self, tokens: &Tensor, cache: &mut GptCache) -> Result<Tensor> {
        let body = || {
            let mut x = self.embed(tokens, Some(&cache.len))?;
            ensure!(!tokens.is_empty(), Shape, "it needs at least one token to go on from");
            cache.layers.resize_with(self.blocks.len(), KvCache::new);
            for (block, layer) in self.blocks.iter().zip(&mut cache.layers) {
                x = block.forward(&x, Some(layer))?;
            }
            let logits = self.logits(&x.select(1, -1)?)?;
            cache.len.advance(tokens.shape()[1]);
            Ok(logits.value)
        };
        let check = || expect_indices("tokens", tokens, &self.tokens.weight);
        // The first layers may have taken the tokens.
        on_behalf_of("Gpt", || no_grad(body), check)
            .inspect_err(|_| cache.truncate(cache.len.peek()))
    }
}
