//! GPT-2's published weights, in nn-train's [`Gpt`].

use crate::{Result, assign, in_file, read_json};
use nn_host::{Backend, Tensor};
use nn_train::models::{Gpt, GptConfig};
use nn_train::{Init, Module, Weights};
use serde::Deserialize;
use std::path::Path;

#[derive(Deserialize)]
struct Config {
    activation_function: String,
    layer_norm_epsilon: f64,
    n_embd: usize,
    n_head: usize,
    n_layer: usize,
    n_positions: usize,
    vocab_size: usize,
}

/// Our names for the layers, the published ones, and which third of the published layer is ours.
const LAYERS: [(&str, &str, Option<usize>); 11] = [
    ("tokens", "wte", None),
    ("positions", "wpe", None),
    ("norm", "ln_f", None),
    ("attention_norm", "ln_1", None),
    ("attention.query", "attn.c_attn", Some(0)),
    ("attention.key", "attn.c_attn", Some(1)),
    ("attention.value", "attn.c_attn", Some(2)),
    ("attention.output", "attn.c_proj", None),
    ("mlp_norm", "ln_2", None),
    ("up", "mlp.c_fc", None),
    ("down", "mlp.c_proj", None),
];

/// Loads a model from its `config.json` and its `model.safetensors`.
pub fn load(backend: &Backend, config: &Path, weights: &Path) -> Result<Gpt> {
    let published: Config = read_json(config)?;
    if published.activation_function != "gelu_new" {
        return in_file(config, Err("only the activation gelu_new is supported"));
    }
    let mut sizes = GptConfig::default();
    (sizes.tokens, sizes.positions) = (published.vocab_size, published.n_positions);
    (sizes.width, sizes.heads, sizes.layers) =
        (published.n_embd, published.n_head, published.n_layer);
    (sizes.eps, sizes.tied) = (published.layer_norm_epsilon, true);

    let file = Weights::open(weights)?;
    let model = Gpt::new(&Init::blank(backend), sizes)?;
    for (path, parameter) in model.parameters() {
        let (name, tensor) = find(&file, backend, &path)?;
        in_file(weights, assign(parameter.value(), &tensor, &name))?;
    }
    Ok(model)
}

/// The published tensor for one of our parameters, and its name.
fn find(file: &Weights, backend: &Backend, path: &str) -> Result<(String, Tensor)> {
    let unknown = || format!("GPT-2 has nothing like {path:?}");
    let (layer, kind) = path.rsplit_once('.').ok_or_else(unknown)?;
    let (block, layer) = match layer.strip_prefix("blocks.").and_then(|rest| rest.split_once('.')) {
        Some((number, layer)) => (format!("h.{number}."), layer),
        None => (String::new(), layer),
    };
    let &(_, layer, third) = LAYERS.iter().find(|(ours, ..)| *ours == layer).ok_or_else(unknown)?;
    let prefix = if file.shape("wte.weight").is_some() { "" } else { "transformer." };
    let name = format!("{prefix}{block}{layer}.{kind}");
    let mut tensor = file.tensor(&name, backend)?;
    // A block's matrices are published as [inputs, outputs].
    if !block.is_empty() && tensor.rank() == 2 {
        tensor = tensor.transpose()?;
    }
    if let Some(third) = third {
        let width = tensor.shape().first().map_or(0, |len| len / 3);
        tensor = tensor.slice(0, third * width..(third + 1) * width)?;
    }
    Ok((name, tensor))
}
