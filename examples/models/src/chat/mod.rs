//! From a conversation to tokens, by a model's own vocabulary and template.

mod gguf;

use crate::{Result, in_file, read_json};
use minijinja::{Environment, ErrorKind, context};
use nn_train::Weights;
use serde::Serialize;
use serde_json::Value;
use std::path::{Path, PathBuf};
use tokenizers::Tokenizer;

const TEMPLATE: &str = "chat_template.jinja";
/// Tokens that end a turn, in whichever vocabulary has them.
const ENDINGS: [&str; 6] =
    ["<|end|>", "<|eom_id|>", "<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<|end_of_text|>"];

/// One turn of a conversation.
#[derive(Serialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: &'static str,
    /// What is said.
    pub content: String,
}

/// How a model reads and writes text.
pub struct Language {
    /// Its vocabulary.
    pub tokenizer: Tokenizer,
    template: Option<String>,
    /// The texts of the tokens that begin and end a sequence.
    bos: String,
    eos: String,
    /// Other tokens that the files say end a turn.
    endings: Vec<u32>,
}

impl Language {
    /// From the metadata of a GGUF file.
    pub fn of_gguf(file: &Weights) -> Result<Self> {
        let tokenizer = gguf::tokenizer(file)?;
        let endings =
            ["eot", "eom"].map(|name| file.number(&format!("tokenizer.ggml.{name}_token_id")));
        let token = |key| file.number(key).and_then(|id| tokenizer.id_to_token(id as u32));
        Ok(Self {
            template: file.metadata("tokenizer.chat_template").map(String::from),
            bos: token("tokenizer.ggml.bos_token_id").unwrap_or_default(),
            eos: token("tokenizer.ggml.eos_token_id").unwrap_or_default(),
            endings: endings.into_iter().flatten().map(|id| id as u32).collect(),
            tokenizer,
        })
    }

    /// From the files of transformers, which `file` finds by name.
    pub fn of_files(file: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        let path = file("tokenizer.json")?;
        let mut tokenizer = in_file(&path, Tokenizer::from_file(&path))?;
        // Fine-tuning often leaves these behind.
        tokenizer.with_truncation(None)?.with_padding(None);
        let config: Value = read_json(&file("tokenizer_config.json")?)?;
        let token = |key: &str| config[key].as_str().or(config[key]["content"].as_str());

        let inside = &config["chat_template"];
        let named = inside.as_array().and_then(|all| all.iter().find(|it| it["name"] == "default"));
        let inside = named.map_or(inside, |it| &it["template"]).as_str().map(String::from);
        // A file of its own comes first, but is worth a request only where there is no other.
        let apart = match inside {
            Some(_) => Ok(path.with_file_name(TEMPLATE)),
            None => file(TEMPLATE),
        };
        let generation: Value =
            file("generation_config.json").and_then(|path| read_json(&path)).unwrap_or_default();
        let listed = &generation["eos_token_id"];
        let listed = listed.as_array().into_iter().flatten().chain([listed]);
        Ok(Self {
            template: apart.and_then(|path| read_text(&path)).ok().or(inside),
            endings: listed.filter_map(Value::as_u64).map(|id| id as u32).collect(),
            bos: token("bos_token").unwrap_or_default().into(),
            eos: token("eos_token").unwrap_or_default().into(),
            tokenizer,
        })
    }

    /// The tokens of a conversation, up to where the assistant goes on.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let template =
            self.template.as_ref().ok_or("the model has no chat template. Try --raw.")?;
        let mut jinja = Environment::new();
        // A template that runs longer is taken to run for ever.
        jinja.set_fuel(Some(10_000_000));
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |text: String| -> Result<(), _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, text))
        });
        let Self { bos: bos_token, eos: eos_token, .. } = self;
        let values = context! { messages, bos_token, eos_token, add_generation_prompt => true };
        let text = jinja.render_str(template, values);
        let text = text.map_err(|error| format!("the chat template failed: {error}"))?;
        Ok(self.tokenizer.encode(text, false)?.get_ids().into())
    }

    /// The tokens of a plain text, after the one that begins a sequence if the model wants that.
    pub fn raw(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, true)?.get_ids().into())
    }

    /// Whether a token ends an answer.
    pub fn is_end(&self, token: u32) -> bool {
        let text = self.tokenizer.id_to_token(token);
        self.endings.contains(&token)
            || text.is_some_and(|text| text == self.eos || ENDINGS.contains(&&*text))
    }
}

/// Reads a text file.
pub fn read_text(path: &Path) -> Result<String> {
    in_file(path, std::fs::read_to_string(path))
}
