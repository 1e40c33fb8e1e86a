//! A tokenizer from the vocabulary in a GGUF file.

use crate::Result;
use nn_train::Weights;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

/// The types of token that are found in the text as they are.
const UNKNOWN: f64 = 2.0;
const CONTROL: f64 = 3.0;
const USER_DEFINED: f64 = 4.0;

/// A part of a tokenizer, as `tokenizer.json` writes it.
fn part<T: DeserializeOwned>(json: Value) -> Result<Option<T>> {
    Ok(serde_json::from_str(&json.to_string())?)
}

pub fn tokenizer(file: &Weights) -> Result<Tokenizer> {
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let tokens = file.texts(&key("tokens")).ok_or("the file has no vocabulary")?;
    let vocabulary = Vocab::from_iter(tokens.iter().cloned().zip(0..));
    let family = file.metadata(&key("pre")).unwrap_or("gpt-2");
    let (mut tokenizer, usually_begins) = match file.metadata(&key("model")).unwrap_or_default() {
        "gpt2" => {
            let merges = file.texts(&key("merges")).ok_or("the vocabulary has no merges")?;
            (of_bytes(vocabulary, merges, family)?, family == "llama-bpe")
        }
        "llama" => {
            let scores = file.numbers(&key("scores")).ok_or("the vocabulary has no scores")?;
            let has_prefix = file.number(&key("add_space_prefix")) != Some(0.0);
            (of_pieces(vocabulary, tokens.iter().zip(scores), has_prefix)?, true)
        }
        other => return Err(format!("its tokenizer is {other:?}, not gpt2 or llama").into()),
    };
    let types = file.numbers(&key("token_type")).unwrap_or_default();
    let added = tokens
        .iter()
        .zip(types)
        .filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
    let added =
        added.map(|(text, &kind)| AddedToken::from(text, kind != USER_DEFINED).normalized(false));
    tokenizer.add_tokens(added)?;

    let begins = file.number(&key("add_bos_token")).map_or(usually_begins, |adds| adds != 0.0);
    if let Some(id) = file.number(&key("bos_token_id")).filter(|_| begins) {
        let mut processor = TemplateProcessing::builder();
        processor.try_single("BOS $A")?.special_tokens(vec![("BOS", id as u32)]);
        tokenizer.with_post_processor(Some(processor.build()?));
    }
    Ok(tokenizer)
}

/// Byte pairs within words. The file only names the family whose rule finds those.
fn of_bytes(vocabulary: Vocab, merges: &[String], family: &str) -> Result<Tokenizer> {
    let bytes = |finds_words: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": finds_words});
    let words = |digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    };
    let steps = match family {
        "gpt-2" => json!([bytes(true)]),
        "smollm" => json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
        "qwen2" | "deepseek-r1-qwen" => json!([words(""), bytes(false)]),
        "llama-bpe" => json!([words("{1,3}"), bytes(false)]),
        _ => {
            return Err(format!(
                "its tokenizer finds words as {family:?}, which this program lacks"
            )
            .into());
        }
    };
    let pair = |merge: &String| {
        let (a, b) = merge.split_once(' ')?;
        vocabulary.contains_key(&[a, b].concat()).then(|| (a.into(), b.into()))
    };
    let merges = merges
        .iter()
        .map(pair)
        .collect::<Option<Merges>>()
        .ok_or("a merge is no pair of parts of a token")?;
    let model = BPE::builder().vocab_and_merges(vocabulary, merges);
    let mut tokenizer = Tokenizer::new(model.ignore_merges(family == "llama-bpe").build()?);
    tokenizer.with_pre_tokenizer(part::<PreTokenizerWrapper>(
        json!({"type": "Sequence", "pretokenizers": steps}),
    )?);
    tokenizer.with_decoder(part::<DecoderWrapper>(bytes(false))?);
    Ok(tokenizer)
}

/// SentencePiece, which first joins the neighbours whose union has the best score.
fn of_pieces<'a>(
    vocabulary: Vocab,
    scored: impl Iterator<Item = (&'a String, &'a f64)>,
    has_prefix: bool,
) -> Result<Tokenizer> {
    // Trying each split of a longer one would take too long, and no real piece is as long.
    let mut scored = Vec::from_iter(scored.filter(|(text, _)| text.len() <= 256));
    scored.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let splits =
        scored.iter().flat_map(|(text, _)| text.char_indices().map(|(at, _)| text.split_at(at)));
    let known = splits.filter(|&(a, b)| vocabulary.contains_key(a) && vocabulary.contains_key(b));
    let merges = known.map(|(a, b)| (a.into(), b.into())).collect();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).byte_fallback(true);
    let mut tokenizer = Tokenizer::new(model.build()?);
    let replace = |old, new| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
    let prefix = json!({"type": "Prepend", "prepend": if has_prefix { "▁" } else { "" }});
    tokenizer.with_normalizer(part::<NormalizerWrapper>(
        json!({"type": "Sequence", "normalizers": [prefix, replace(" ", "▁")]}),
    )?)?;
    let strip =
        json!({"type": "Strip", "content": " ", "start": usize::from(has_prefix), "stop": 0});
    let steps = json!([replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]);
    tokenizer.with_decoder(part::<DecoderWrapper>(json!({"type": "Sequence", "decoders": steps}))?);
    Ok(tokenizer)
}
