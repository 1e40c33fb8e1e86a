//! A model's settings and tensors, from GGUF or from the files of transformers. Both go by GGUF's names.

use crate::{Result, in_file, read_json};
use nn_host::{Backend, DType};
use nn_train::layers::{Linear, RmsNorm, Rotary};
use nn_train::{Var, Weights};
use serde::Deserialize;
use std::path::Path;

const ARCHITECTURES: [&str; 3] = ["llama", "qwen2", "qwen3"];

/// GGUF's name for each layer, and that of transformers.
const NAMES: [(&str, &str); 14] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// What the shapes of the weights do not tell.
pub struct Config {
    /// The number of blocks.
    pub layers: usize,
    /// The width of one head.
    pub head_width: usize,
    /// The longest sequence.
    pub positions: usize,
    heads: usize,
    has_own_head: bool,
    eps: f64,
    rope_base: f64,
    is_interleaved: bool,
    /// How Llama 3 slows its long waves. GGUF has a tensor for that.
    stretch: Option<Rope>,
}

#[derive(Deserialize)]
struct Json {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    head_dim: Option<usize>,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    tie_word_embeddings: Option<bool>,
    #[serde(default)]
    use_sliding_window: bool,
    quantization_config: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: String,
    rope_theta: Option<f64>,
    factor: f64,
    low_freq_factor: f64,
    high_freq_factor: f64,
    original_max_position_embeddings: f64,
}

impl Rope {
    fn is_of_llama3(&self) -> bool {
        let numbers = [
            self.factor,
            self.high_freq_factor - self.low_freq_factor,
            self.original_max_position_embeddings,
        ];
        self.rope_type == "llama3" && numbers.iter().all(|&number| number > 0.0)
    }
}

fn check_architecture(name: &str) -> Result {
    let known = ARCHITECTURES.join(", ");
    let unknown = || format!("its architecture is {name:?}, and this program runs {known}").into();
    ARCHITECTURES.contains(&name).then_some(()).ok_or_else(unknown)
}

fn refuse<const N: usize>(features: [(bool, &str); N]) -> Result {
    let found = features.into_iter().find(|&(is_used, _)| is_used);
    found.map_or(Ok(()), |(_, what)| Err(format!("it has {what}, which this program lacks").into()))
}

impl Config {
    fn of_gguf(file: &Weights) -> Result<Self> {
        let architecture =
            file.metadata("general.architecture").ok_or("it names no architecture")?;
        check_architecture(architecture)?;
        let optional = |key: &str| file.number(&format!("{architecture}.{key}"));
        let number = |key: &str| optional(key).ok_or(format!("it has no {architecture}.{key}"));
        let usual_width = number("embedding_length")? / number("attention.head_count")?;
        let head_width = optional("attention.key_length").unwrap_or(usual_width);
        let factor = optional("rope.scaling.factor").or(optional("rope.scale_linear"));
        let scaling = file.metadata(&format!("{architecture}.rope.scaling.type"));
        refuse([
            (optional("expert_count").is_some_and(|count| count > 0.0), "a mixture of experts"),
            (optional("rope.dimension_count").is_some_and(|n| n != head_width), "a partial rope"),
            (scaling.is_some_and(|kind| kind != "none"), "a scaled rope"),
            (scaling.is_none() && factor.is_some_and(|it| it != 0.0 && it != 1.0), "a scaled rope"),
        ])?;
        Ok(Self {
            layers: number("block_count")? as usize,
            head_width: head_width as usize,
            positions: number("context_length")? as usize,
            heads: number("attention.head_count")? as usize,
            has_own_head: false,
            eps: number("attention.layer_norm_rms_epsilon")?,
            rope_base: optional("rope.freq_base").unwrap_or(10_000.0),
            is_interleaved: architecture == "llama",
            stretch: None,
        })
    }

    fn of_json(json: serde_json::Value) -> Result<Self> {
        check_architecture(json["model_type"].as_str().unwrap_or_default())?;
        let json: Json = serde_json::from_value(json)?;
        let rope = json.rope_scaling.or(json.rope_parameters);
        let base = rope.as_ref().and_then(|rope| rope.rope_theta).or(json.rope_theta);
        let stretch = rope.filter(|rope| rope.rope_type != "default");
        refuse([
            (json.hidden_act != "silu", "another activation than silu"),
            (json.use_sliding_window && json.model_type != "llama", "a sliding window"),
            (json.quantization_config.is_some(), "a quantization other than GGUF's"),
            (stretch.as_ref().is_some_and(|rope| !rope.is_of_llama3()), "a scaled rope"),
        ])?;
        Ok(Self {
            layers: json.num_hidden_layers,
            head_width: json.head_dim.unwrap_or(json.hidden_size / json.num_attention_heads.max(1)),
            positions: json.max_position_embeddings,
            heads: json.num_attention_heads,
            has_own_head: json.tie_word_embeddings == Some(false),
            eps: json.rms_norm_eps,
            rope_base: base.unwrap_or(10_000.0),
            is_interleaved: false,
            stretch,
        })
    }
}

/// A model's files, which are mapped and not copied.
pub struct Published {
    /// Its settings.
    pub config: Config,
    /// Its tensors, and in GGUF its vocabulary.
    pub weights: Weights,
    backend: Backend,
    is_gguf: bool,
}

impl Published {
    /// Opens a GGUF file, or else safetensors with their `config.json`.
    pub fn open(backend: &Backend, weights: &Path, config: Option<&Path>) -> Result<Self> {
        // SAFETY: as with any program that maps a model, its user must leave the files alone meanwhile.
        let file = unsafe { Weights::open(weights)?.mapped() }?;
        let is_gguf = config.is_none();
        let config = match config {
            Some(path) => in_file(path, Config::of_json(read_json(path)?))?,
            None => in_file(weights, Config::of_gguf(&file))?,
        };
        let published = Self { config, weights: file, backend: backend.clone(), is_gguf };
        in_file(weights, published.check()).map(|()| published)
    }

    /// Finds settings that contradict the tensors, and would give nonsense.
    fn check(&self) -> Result {
        let Config { layers, heads, head_width, has_own_head, .. } = self.config;
        let rows = |layer: &str| self.weights.shape(&self.name(layer, "weight"))?.first().copied();
        let queries = rows("blk.0.attn_q");
        if heads == 0 || queries.is_none() || queries != heads.checked_mul(head_width) {
            return Err(format!("it has no queries for {heads} heads of width {head_width}").into());
        }
        if rows(&format!("blk.{layers}.attn_q")).is_some() {
            return Err(format!("it has more layers than the {layers} of its settings").into());
        }
        if has_own_head && rows("output").is_none() {
            return Err("it has no lm_head, and its settings do not tie that".into());
        }
        Ok(())
    }

    /// The files' name for the weight or the bias of a layer.
    fn name(&self, layer: &str, kind: &str) -> String {
        let (block, part) = layer.rsplit_once('.').unwrap_or(("", layer));
        match NAMES.iter().find(|&&(gguf, _)| gguf == part && !self.is_gguf) {
            Some((_, part)) if block.is_empty() => format!("{part}.{kind}"),
            Some((_, part)) => format!("{}.{part}.{kind}", block.replace("blk", "model.layers")),
            None => format!("{layer}.{kind}"),
        }
    }

    /// What `make` gives for a layer, if that is there.
    pub fn optional<T>(
        &self,
        layer: &str,
        make: fn(&Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.weights.shape(&self.name(layer, "weight")).map(|_| make(self, layer)).transpose()
    }

    /// A layer's weight as it is stored.
    pub fn weight(&self, layer: &str) -> Result<Var> {
        Ok(self.weights.var(&self.name(layer, "weight"), &self.backend)?)
    }

    fn vector(&self, name: &str) -> Result<Var> {
        Ok(self.weights.tensor(name, &self.backend)?.cast(DType::F32)?.into())
    }

    /// A linear layer, with its bias if it has one.
    pub fn linear(&self, layer: &str) -> Result<Linear> {
        let (mut linear, bias) = (Linear::from(self.weight(layer)?), self.name(layer, "bias"));
        linear.bias = self.weights.shape(&bias).map(|_| self.vector(&bias)).transpose()?;
        Ok(linear)
    }

    /// A norm.
    pub fn norm(&self, layer: &str) -> Result<RmsNorm> {
        Ok(RmsNorm::from(self.vector(&self.name(layer, "weight"))?).eps(self.config.eps))
    }

    /// The rotary embedding.
    pub fn rotary(&self) -> Result<Rotary> {
        let Config { head_width, rope_base, is_interleaved, ref stretch, .. } = self.config;
        let mut rotary = Rotary::new(&self.backend, head_width, rope_base)?;
        let frequencies = &mut rotary.frequencies;
        if let Some(factors) = self.optional("rope_freqs", Self::weight)? {
            frequencies.div_(factors.value())?;
        }
        if let Some(rope) = stretch {
            // Waves that repeat often in the original context stay, and long ones are slowed in full.
            let turns =
                frequencies.mul(rope.original_max_position_embeddings / std::f64::consts::TAU)?;
            let kept = turns
                .sub(rope.low_freq_factor)?
                .div(rope.high_freq_factor - rope.low_freq_factor)?;
            let slowed = 1.0 / rope.factor;
            frequencies.mul_(&kept.maximum(0)?.minimum(1)?.mul(1.0 - slowed)?.add(slowed)?)?;
        }
        Ok(rotary.interleaved(is_interleaved))
    }
}
