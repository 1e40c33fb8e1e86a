//! A decoder of Llama's design, such as SmolLM2 or Qwen, on published weights as they are stored.

mod published;
mod reader;

pub use published::{Config, Published};
pub use reader::{Reader, Sampling};

use crate::Result;
use nn_host::{Activation, DType, Tensor};
use nn_train::Var;
use nn_train::layers::{Embedding, KvCache, Linear, MultiHeadAttention, RmsNorm, Rotary};

struct Block {
    attention_norm: RmsNorm,
    attention: MultiHeadAttention,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(file: &Published, number: usize) -> Result<Self> {
        let name = |part: &str| format!("blk.{number}.{part}");
        let [q, k, v, output] =
            ["q", "k", "v", "output"].map(|x| file.linear(&name(&format!("attn_{x}"))));
        let mut attention =
            MultiHeadAttention::from_layers([q?, k?, v?, output?], file.config.head_width);
        attention.query_norm = file.optional(&name("attn_q_norm"), Published::norm)?;
        attention.key_norm = file.optional(&name("attn_k_norm"), Published::norm)?;
        Ok(Self {
            attention_norm: file.norm(&name("attn_norm"))?,
            attention: attention.causal(true),
            mlp_norm: file.norm(&name("ffn_norm"))?,
            gate: file.linear(&name("ffn_gate"))?.activation(Activation::Silu),
            up: file.linear(&name("ffn_up"))?,
            down: file.linear(&name("ffn_down"))?,
        })
    }
}

/// The model. Its weights are constants, and it computes in f32.
pub struct Llama {
    tokens: Embedding,
    rotary: Rotary,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
}

impl Llama {
    /// Takes its layers from the files.
    pub fn new(file: &Published) -> Result<Self> {
        let tokens = Embedding::from(file.weight("token_embd")?);
        let head = file.optional("output", Published::linear)?;
        Ok(Self {
            head: head.unwrap_or_else(|| tokens.weight.clone().into()),
            tokens,
            rotary: file.rotary()?,
            blocks: (0..file.config.layers).map(|n| Block::new(file, n)).collect::<Result<_>>()?,
            norm: file.norm("output_norm")?,
        })
    }

    /// An empty cache for each layer.
    pub fn caches(&self) -> Vec<KvCache> {
        self.blocks.iter().map(|_| KvCache::new()).collect()
    }

    /// Reads `[batch, positions]` tokens after those in the caches, and gives the logits that follow
    /// each of the last `wanted` of them.
    pub fn logits(&self, tokens: &Tensor, caches: &mut [KvCache], wanted: usize) -> Result<Tensor> {
        let [_, count] = tokens.dims()?;
        let first = caches.first().ok_or("the model has no layers")?;
        let angles = self.rotary.angles(&first.next_positions(tokens.backend(), count)?)?;
        let mut x = Var::from(self.tokens.forward(tokens)?.value().cast(DType::F32)?);
        for (block, cache) in self.blocks.iter().zip(caches) {
            let normal = block.attention_norm.forward(&x)?;
            x = block.attention.attend(&normal).rope(&angles).cache(cache).residual(&x).run()?;
            let normal = block.mlp_norm.forward(&x)?;
            let hidden = block.gate.forward(&normal)?.mul(&block.up.forward(&normal)?)?;
            x = block.down.forward_residual(&hidden, &x)?;
        }
        let last = x.slice(1, count.saturating_sub(wanted)..)?;
        Ok(self.head.forward(&self.norm.forward(&last)?)?.into_value())
    }
}
