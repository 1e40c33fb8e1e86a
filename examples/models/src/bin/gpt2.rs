//! Continues a prompt with a published GPT-2.

use clap::Parser;
use nn_host::Tensor;
use nn_models::generate::Generator;
use nn_models::{Result, gpt2, hub, in_file};
use nn_train::Checkpoint;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use tokenizers::Tokenizer;

/// Continues a prompt with a published GPT-2.
#[derive(Parser)]
struct Args {
    /// The text to go on from
    #[arg(default_value = "The meaning of life")]
    prompt: String,
    /// A name on the Hugging Face hub, such as openai-community/gpt2, or a folder
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// A backend's name, `gpu` or `auto`
    #[arg(long, default_value = "auto")]
    backend: String,
    /// How many tokens to add
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Decides the draws, at a temperature above 0
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Time this many runs, and print the seconds for a token as JSON
    #[arg(long, value_name = "RUNS")]
    bench: Option<u32>,
    /// Write the prompt, the new tokens and their logits as safetensors
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
}

fn run(args: &Args) -> Result {
    let backend = nn_host::open(&args.backend)?;
    let file = |name| hub::file(&args.model, name);
    let path = file("tokenizer.json")?;
    let tokenizer = in_file(&path, Tokenizer::from_file(&path))?;
    let model = gpt2::load(&backend, &file("config.json")?, &file("model.safetensors")?)?;
    let encoding = tokenizer.encode(args.prompt.as_str(), false)?;
    let prompt: Vec<i32> = encoding.get_ids().iter().map(|&id| id as i32).collect();

    let generate = |keep_logits: bool| -> Result<(Vec<i32>, Vec<Tensor>)> {
        let mut generator = Generator::new(&model, &backend, &prompt, args.temperature, args.seed)?;
        let (mut tokens, mut all_logits) = (Vec::new(), Vec::new());
        for _ in 0..args.tokens {
            let (token, logits) = generator.step()?;
            tokens.push(token);
            all_logits.extend(keep_logits.then_some(logits));
        }
        Ok((tokens, all_logits))
    };
    if let Some(runs) = args.bench {
        let name = args.model.rsplit('/').next().unwrap_or_default();
        let line = nn_models::benchmark(name, &backend, runs, args.tokens as usize, || {
            generate(false).map(drop)
        })?;
        return Ok(writeln!(std::io::stdout(), "{line}")?);
    }
    let (tokens, logits) = generate(args.dump.is_some())?;
    if let Some(path) = &args.dump {
        let dump = Checkpoint::new()
            .with("prompt", &backend.tensor(&prompt)?)
            .with("tokens", &backend.tensor(&tokens)?);
        dump.with("logits", &Tensor::cat(&logits, 0)?).save(path)?;
    }
    let ids: Vec<u32> = tokens.iter().map(|&token| token as u32).collect();
    let text = tokenizer.decode(&ids, false)?;
    Ok(writeln!(std::io::stdout(), "{}{text}", args.prompt)?)
}

fn main() -> ExitCode {
    nn_models::finish(run(&Args::parse()))
}
