//! A sequence that a model has read, and the choice of its next token.

use super::Llama;
use crate::Result;
use nn_host::{Backend, Tensor};
use nn_train::Rng;
use nn_train::layers::KvCache;

/// The most tokens of one pass, which bounds its temporaries.
const MOST_TOKENS: usize = 512;

/// A model with the caches of one sequence.
pub struct Reader<'a> {
    model: &'a Llama,
    backend: &'a Backend,
    caches: Vec<KvCache>,
    read: Vec<u32>,
}

impl<'a> Reader<'a> {
    /// One that has read nothing.
    pub fn new(model: &'a Llama, backend: &'a Backend) -> Self {
        Self { model, backend, caches: model.caches(), read: Vec::new() }
    }

    /// Forgets the tokens from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.read.truncate(len);
        self.caches.iter_mut().for_each(|cache| cache.truncate(len));
    }

    /// The logits that follow a sequence. What that shares with the last one is not read again.
    pub fn after(&mut self, sequence: &[u32]) -> Result<Tensor> {
        let earlier = sequence.split_last().ok_or("the prompt is empty")?.1;
        let shared = self.read.iter().zip(earlier).take_while(|(a, b)| a == b).count();
        self.truncate(shared);
        let mut unread = &sequence[shared..];
        while unread.len() > MOST_TOKENS {
            self.read(&unread[..MOST_TOKENS], 0)?;
            unread = &unread[MOST_TOKENS..];
        }
        Ok(self.read(unread, 1)?.select(0, 0)?)
    }

    /// Reads more tokens, and gives the logits that follow each of the last `wanted` of them.
    pub fn read(&mut self, tokens: &[u32], wanted: usize) -> Result<Tensor> {
        let ids = Vec::from_iter(tokens.iter().map(|&token| token.cast_signed()));
        let ids = self.backend.from_slice(&ids, [1, ids.len()])?;
        let logits = self.model.logits(&ids, &mut self.caches, wanted)?;
        self.read.extend(tokens);
        Ok(logits.select(0, 0)?)
    }
}

/// How a token is drawn.
#[derive(clap::Args)]
pub struct Sampling {
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.6, value_parser = |text: &str| within(text, f64::MAX))]
    pub temperature: f64,
    /// Draw from this many of the likeliest tokens; 0 for all
    #[arg(long, default_value_t = 40)]
    pub top_k: usize,
    /// And of those, from the fewest that have this share of the probability
    #[arg(long, default_value_t = 0.95, value_parser = |text: &str| within(text, 1.0))]
    pub top_p: f64,
}

fn within(text: &str, most: f64) -> Result<f64> {
    let number = text.parse()?;
    let bound = if most < f64::MAX { format!("from 0 to {most}") } else { "0 or more".into() };
    if (0.0..=most).contains(&number) {
        Ok(number)
    } else {
        Err(format!("it must be {bound}").into())
    }
}

impl Sampling {
    /// Draws from `[tokens]` logits on their device. Only the token is read back.
    pub fn draw(&self, logits: &Tensor, rng: &Rng) -> Result<u32> {
        let token = if self.temperature < f32::MIN_POSITIVE.into() {
            logits.argmax(0)?
        } else {
            let count = if self.top_k == 0 { logits.len() } else { self.top_k.min(logits.len()) };
            let (best, tokens) = logits.topk(count, 0, true)?;
            let shares = best.sub(&best.slice(0, ..1)?)?.div(self.temperature)?.softmax(0)?;
            let nucleus =
                shares.masked_fill(&shares.cumsum(0)?.sub(&shares)?.gt(self.top_p)?, 0)?;
            tokens.gather(&rng.multinomial(&nucleus, 1, true)?, 0)?
        };
        Ok(token.item::<i64>()?.try_into()?)
    }
}
