//! The `chat` program, on a small model that is made here. `bench/llama.py` checks published ones.

use nn_host::{Backend, BlockFormat, Options, Registry, Tensor};
use nn_models::Result;
use nn_models::chat::{Language, Message};
use nn_models::llama::{Llama, Published, Reader, Sampling};
use nn_test_support::{Gguf, Need, TempDir, command, fail, folder, have, plugins, succeed};
use nn_train::{Checkpoint, Rng, Weights};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

const WIDTH: usize = 32;
const HEAD: usize = 8;
const TEMPLATE: &str = "{% for m in messages %}{{ bos_token + m.content.strip() }}{% endfor %}";
const CONFIG: &str = r#"{"model_type": "llama", "hidden_act": "silu", "hidden_size": 32,
    "num_attention_heads": 4, "num_hidden_layers": 1, "max_position_embeddings": 600,
    "rms_norm_eps": 1e-5, "rope_theta": 50}"#;

/// Each tensor's names in GGUF and in transformers, and its shape.
const TENSORS: [(&str, &str, &[usize]); 11] = [
    ("token_embd", "embed_tokens", &[256, WIDTH]),
    ("output_norm", "norm", &[WIDTH]),
    ("blk.0.attn_norm", "layers.0.input_layernorm", &[WIDTH]),
    ("blk.0.attn_q", "layers.0.self_attn.q_proj", &[WIDTH, WIDTH]),
    ("blk.0.attn_k", "layers.0.self_attn.k_proj", &[2 * HEAD, WIDTH]),
    ("blk.0.attn_v", "layers.0.self_attn.v_proj", &[2 * HEAD, WIDTH]),
    ("blk.0.attn_output", "layers.0.self_attn.o_proj", &[WIDTH, WIDTH]),
    ("blk.0.ffn_norm", "layers.0.post_attention_layernorm", &[WIDTH]),
    ("blk.0.ffn_gate", "layers.0.mlp.gate_proj", &[64, WIDTH]),
    ("blk.0.ffn_up", "layers.0.mlp.up_proj", &[64, WIDTH]),
    ("blk.0.ffn_down", "layers.0.mlp.down_proj", &[WIDTH, 64]),
];

fn cpu() -> Backend {
    nn_host::open("cpu").unwrap()
}

fn weight(number: usize) -> Result<Tensor> {
    Ok(cpu().uniform(TENSORS[number].2, -0.6, 0.6, number as u64)?)
}

/// A vocabulary of byte pairs, with two special tokens, in which the letters a to c merge.
fn vocabulary(file: &mut Gguf) -> &mut Gguf {
    let first = ["<s>", "</s>", "a", "b", "c", "Ġ", "1", "ab", "Ġab", "11"].map(String::from);
    let tokens = Vec::from_iter(first.into_iter().chain((10..256).map(|n| format!("t{n}"))));
    file.text("tokenizer.ggml.model", "gpt2").text("tokenizer.ggml.pre", "smollm");
    file.texts("tokenizer.ggml.tokens", &tokens).numbers("tokenizer.ggml.token_type", &[3, 3]);
    file.texts("tokenizer.ggml.merges", &["a b", "Ġ ab", "1 1"]);
    file.number("tokenizer.ggml.bos_token_id", 0.0).number("tokenizer.ggml.eos_token_id", 1.0);
    file.text("tokenizer.chat_template", TEMPLATE)
}

/// The model in GGUF, whose Llama has the pairs of its queries and keys side by side.
fn gguf(folder: &TempDir, architecture: &str, is_quantized: bool) -> Result<PathBuf> {
    let mut file = Gguf::default();
    vocabulary(&mut file).text("general.architecture", architecture);
    for (key, value) in [
        ("block_count", 1.0),
        ("context_length", 600.0),
        ("embedding_length", 32.0),
        ("attention.head_count", 4.0),
        ("attention.layer_norm_rms_epsilon", 1e-5),
        ("rope.freq_base", 50.0),
    ] {
        file.number(&format!("{architecture}.{key}"), value);
    }
    for (number, &(name, _, shape)) in TENSORS.iter().enumerate() {
        let mut tensor = weight(number)?;
        if architecture == "llama" && (name.ends_with("_q") || name.ends_with("_k")) {
            tensor = tensor
                .view([shape[0] / HEAD, 2, HEAD / 2, WIDTH])?
                .swap_axes(1, 2)?
                .reshape(shape)?;
        }
        let (kind, bytes) = match is_quantized && shape.len() == 2 {
            true => (8, tensor.quantize(BlockFormat::Q8_0)?.to_vec()?),
            false => (0, tensor.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect()),
        };
        file.tensor(&format!("{name}.weight"), shape, kind, &bytes);
    }
    let path = folder.path().join(format!("{architecture}-{is_quantized}.gguf"));
    fs::write(&path, file.bytes())?;
    Ok(path)
}

fn distance(a: &Tensor, b: &Tensor) -> Result<f32> {
    Ok(a.sub(&b.to_backend(a.backend())?)?.abs()?.max(..)?.item()?)
}

#[test]
fn every_kind_of_file_gives_the_same_logits_on_every_backend() -> Result {
    let folder = folder();
    let mut parts = Checkpoint::new();
    for (number, (_, name, _)) in TENSORS.iter().enumerate() {
        parts = parts.with(&format!("model.{name}.weight"), &weight(number)?);
    }
    parts.save(folder.path().join("model.safetensors"))?;
    let config = folder.path().join("config.json");
    fs::write(&config, CONFIG)?;
    for (old, new, cause) in [
        ("heads\": 4", "heads\": 4, \"head_dim\": 4", "no queries for 4 heads of width 4"),
        ("layers\": 1", "layers\": 0", "more layers than the 0"),
        ("50}", "50, \"tie_word_embeddings\": false}", "no lm_head"),
        ("50}", "50, \"rope_scaling\": {\"rope_type\": \"llama3\"}}", "a scaled rope"),
    ] {
        let wrong = folder.path().join("wrong.json");
        fs::write(&wrong, CONFIG.replace(old, new))?;
        let error = Published::open(&cpu(), folder.path(), Some(&wrong)).err().ok_or(cause)?;
        assert!(error.to_string().contains(cause), "{error}");
    }
    let tokens = [3, 200, 17, 17, 90];
    let logits = |backend: &Backend, weights: PathBuf, config| -> Result<Tensor> {
        let model = Llama::new(&Published::open(backend, &weights, config)?)?;
        Reader::new(&model, backend).read(&tokens, tokens.len())
    };
    let want = logits(&cpu(), folder.path().into(), Some(config.as_path()))?;
    let names: &[&str] = if have(Need::VULKAN) { &["cpu", "vulkan"] } else { &["cpu"] };
    let installed = plugins(&names[1..]);
    let registry = Registry::in_folders([installed.path()]);
    for &name in names {
        let strict = Options::new().strict(true);
        let backend = if name == "cpu" { cpu() } else { registry.open_with(name, &strict)? };
        for (architecture, is_quantized, most) in
            [("llama", false, 1e-4), ("qwen2", false, 1e-4), ("llama", true, 0.1)]
        {
            let got = logits(&backend, gguf(&folder, architecture, is_quantized)?, None)?;
            assert!(
                distance(&want, &got)? < most,
                "{architecture} on {name}: {got} against {want}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_reader_reuses_only_what_two_sequences_share() -> Result {
    let (backend, folder) = (cpu(), folder());
    let model = Llama::new(&Published::open(&backend, &gguf(&folder, "llama", false)?, None)?)?;
    let long = Vec::from_iter((0..530).map(|n| n * 7 % 256));
    let mut reader = Reader::new(&model, &backend);
    for sequence in [&[5, 6, 7][..], &[5, 6, 7, 8], &[5, 9, 7, 8], &[5, 9], &[5, 9], &long] {
        let want = Reader::new(&model, &backend).read(sequence, 1)?;
        assert!(distance(&reader.after(sequence)?, &want)? < 1e-4);
    }
    Ok(())
}

#[test]
fn a_draw_keeps_to_the_top_k_and_the_top_p() -> Result {
    let (logits, rng) = (cpu().tensor(&[0.0_f32, 3.0, -1.0, 2.5, 1.0, 2.0])?, Rng::new(0));
    let drawn = |temperature, top_k, top_p| -> Result<Vec<u32>> {
        let sampling = Sampling { temperature, top_k, top_p };
        let all =
            (0..400).map(|_| sampling.draw(&logits, &rng)).collect::<Result<BTreeSet<_>>>()?;
        Ok(all.into_iter().collect())
    };
    assert_eq!(drawn(5.0, 0, 1.0)?, [0, 1, 2, 3, 4, 5]);
    assert_eq!(drawn(1.0, 3, 1.0)?, [1, 3, 5]);
    assert_eq!(drawn(1.0, 4, 0.7)?, [1, 3]);
    for only_best in [drawn(0.0, 0, 1.0)?, drawn(1e-37, 0, 1.0)?, drawn(1.0, 99, 0.0)?] {
        assert_eq!(only_best, [1]);
    }
    Ok(())
}

#[test]
fn both_kinds_of_vocabulary_encode_and_decode() -> Result {
    let path = folder();
    let language = |file: &Gguf| {
        fs::write(path.path().join("words"), file.bytes())?;
        Language::of_gguf(&Weights::open(path.path().join("words"))?)
    };
    let pairs = language(vocabulary(&mut Gguf::default()))?;
    let tokens = pairs.prompt(&[Message { role: "user", content: " abc ab11 ".into() }])?;
    assert_eq!(tokens, [0, 7, 4, 8, 6, 6]);
    assert_eq!(pairs.tokenizer.decode(&tokens, true)?, "abc ab11");
    assert!(pairs.is_end(1) && !pairs.is_end(0));

    let mut file = Gguf::default();
    file.text("tokenizer.ggml.model", "llama").number("tokenizer.ggml.bos_token_id", 0.0);
    file.texts("tokenizer.ggml.tokens", &["<s>", "▁", "a", "b", "▁a", "ab", "<0x21>"]);
    file.numbers("tokenizer.ggml.scores", &[0, 0, 0, 0, -2, -1, 0])
        .numbers("tokenizer.ggml.token_type", &[3]);
    let pieces = language(&file)?;
    assert_eq!(pieces.raw("ab a!")?, [0, 1, 5, 4, 6]);
    assert_eq!(pieces.tokenizer.decode(&[0, 1, 5, 4, 6], true)?, "ab a!");
    Ok(())
}

#[test]
fn the_program_answers_times_itself_and_names_a_bad_model() -> Result {
    let folder = folder();
    let chat = |model: PathBuf, args: &[&str]| {
        let mut chat = command(env!("CARGO_BIN_EXE_chat"));
        chat.arg("--backend=cpu").arg("--model").arg(model).args(args);
        chat
    };
    let model = gguf(&folder, "llama", true)?;
    let answer =
        |seed| succeed(&mut chat(model.clone(), &["abc", "--tokens=6", "--temperature=2", seed]));
    assert!(answer("--seed=1").len() > 6 && answer("--seed=1") == answer("--seed=1"));
    assert_ne!(answer("--seed=1"), answer("--seed=2"));
    let lines = succeed(&mut chat(model.clone(), &["--bench=1"]));
    let lines =
        lines.lines().map(serde_json::from_str).collect::<Result<Vec<serde_json::Value>, _>>()?;
    assert!(
        lines.iter().map(|line| &line["name"]).eq(["prompt", "token"])
            && lines[1]["seconds"].is_f64()
    );

    assert!(
        fail(&mut chat(model.clone(), &[&"c".repeat(600)]), 1)
            .contains("601 tokens fill the model's 600")
    );
    assert!(
        fail(&mut chat(gguf(&folder, "mamba", true)?, &["a"]), 1)
            .contains("its architecture is \"mamba\"")
    );
    let whole = fs::read(&model)?;
    fs::write(&model, &whole[..whole.len() - 5])?;
    assert!(
        fail(&mut chat(model, &["a"]), 1)
            .contains("cut short in the tensor \"blk.0.ffn_down.weight\"")
    );
    Ok(())
}
