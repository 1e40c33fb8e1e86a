//! Steps that are replayed, against the same steps as eager calls.

mod caches;
mod state;
mod training;

use nn_host::{Backend, Result, Tensor};
use nn_train::Replay;
use nn_train::models::GptConfig;

/// Runs steps in either way, and counts how often their code runs.
struct Runner {
    replay: Option<Replay>,
    calls: usize,
}

impl Runner {
    fn new(is_replayed: bool) -> Self {
        Self { replay: is_replayed.then(Replay::new), calls: 0 }
    }

    fn run<const N: usize>(
        &mut self,
        inputs: [&Tensor; N],
        step: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let step = |inputs: [&Tensor; N]| {
            self.calls += 1;
            Ok([step(inputs)?])
        };
        let [output] = match &mut self.replay {
            Some(replay) => replay.run(inputs, step)?,
            None => step(inputs)?,
        };
        Ok(output)
    }
}

fn small_gpt(positions: usize, dropout: f64) -> GptConfig {
    let mut config = GptConfig::default();
    config.tokens = 11;
    config.positions = positions;
    config.width = 16;
    config.heads = 2;
    config.layers = 2;
    config.dropout = dropout;
    config
}

/// A software GPU gets the short form of a test.
fn length(backend: &Backend, long: usize, short: usize) -> usize {
    if backend.uses_host_memory() { long } else { short }
}
