//! Generating tokens one at a time, with the key-value cache.

use crate::Result;
use nn_host::{Backend, Tensor};
use nn_train::Rng;
use nn_train::models::{Gpt, GptCache};

/// A sequence that a model extends.
pub struct Generator<'a> {
    model: &'a Gpt,
    backend: &'a Backend,
    temperature: f64,
    rng: Rng,
    cache: GptCache,
    /// The tokens in view. Those from the cache's length on are still to be read.
    window: Vec<i32>,
}

impl<'a> Generator<'a> {
    /// Starts after a prompt. At temperature 0, the likeliest token is always taken.
    pub fn new(
        model: &'a Gpt,
        backend: &'a Backend,
        prompt: &[i32],
        temperature: f64,
        seed: u64,
    ) -> Result<Self> {
        if prompt.is_empty() {
            return Err("the prompt is empty".into());
        }
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(format!("the temperature must be at least 0, not {temperature}").into());
        }
        let (rng, cache) = (Rng::new(seed), GptCache::default());
        Ok(Self { model, backend, temperature, rng, cache, window: prompt.into() })
    }

    /// Gives the next token, and the logits that it was chosen from.
    pub fn step(&mut self) -> Result<(i32, Tensor)> {
        let most = self.model.config().positions;
        if self.window.len() > most {
            // Positions are absolute, so the cache cannot slide. The later half is read again.
            self.window.drain(..self.window.len() - most.div_ceil(2));
            self.cache.truncate(0);
        }
        let unread = &self.window[self.cache.len()..];
        let tokens = self.backend.from_slice(unread, [1, unread.len()])?;
        let logits = self.model.next_logits(&tokens, &mut self.cache)?;
        let scores = if self.temperature == 0.0 {
            logits.clone()
        } else {
            // The largest logit after Gumbel noise is a draw from the softmax.
            let noise = self.rng.uniform(self.backend, logits.shape())?.log()?.neg()?.log()?;
            logits.sub(&noise.mul(self.temperature)?)?
        };
        let token = i32::try_from(scores.argmax(1)?.item::<i64>()?)?;
        self.window.push(token);
        Ok((token, logits))
    }
}
