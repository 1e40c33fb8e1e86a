//! Talks with a published language model of Llama's design.

use clap::Parser;
use nn_host::Backend;
use nn_host::params::CrossEntropy;
use nn_models::chat::{Language, Message, read_text};
use nn_models::llama::{Llama, Published, Reader, Sampling};
use nn_models::{Result, hub, in_file, median};
use nn_train::Rng;
use serde_json::json;
use std::io::{IsTerminal, Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// Talks with a published language model of Llama's design, such as SmolLM2 or Qwen.
#[derive(Parser)]
struct Args {
    /// What to ask. Without it, each line of the standard input is a turn of one conversation
    prompt: Option<String>,
    /// A GGUF file, a folder, or a name on the Hugging Face hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A backend's name, `gpu` or `auto`
    #[arg(long, default_value = "auto")]
    backend: String,
    /// The system prompt, in place of the template's own
    #[arg(long)]
    system: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, requires = "prompt", conflicts_with = "system")]
    raw: bool,
    /// The most tokens of an answer
    #[arg(long, default_value_t = 512)]
    tokens: usize,
    #[command(flatten)]
    sampling: Sampling,
    /// Decides the draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Time this many runs, and print as JSON the seconds for a prompt of 128 and for a token
    #[arg(long, value_name = "RUNS", conflicts_with = "perplexity", value_parser = clap::value_parser!(u32).range(1..))]
    bench: Option<u32>,
    /// Print the perplexity of the second half of each 512 tokens of a text, as llama.cpp does
    #[arg(long, value_name = "FILE")]
    perplexity: Option<PathBuf>,
}

fn run(args: &Args) -> Result {
    let backend = nn_host::open(&args.backend)?;
    let path = Path::new(&args.model);
    let is_gguf = path.is_file() || path.extension().is_some_and(|ending| ending == "gguf");
    let file = |name: &str| hub::file(&args.model, name);
    let published = match is_gguf {
        true => Published::open(&backend, path, None)?,
        false => {
            let config = file("config.json")?;
            Published::open(&backend, &hub::weights(&args.model)?, Some(&config))?
        }
    };
    let model = Llama::new(&published)?;
    let mut reader = Reader::new(&model, &backend);
    if let Some(runs) = args.bench {
        return bench(&mut reader, &backend, runs);
    }
    let language = match is_gguf {
        true => in_file(path, Language::of_gguf(&published.weights))?,
        false => Language::of_files(file)?,
    };
    if let Some(path) = &args.perplexity {
        return in_file(path, perplexity(&mut reader, &backend, &language, &read_text(path)?));
    }

    let rng = Rng::new(args.seed);
    let most = published.config.positions;
    let mut answer = |mut sequence: Vec<u32>| -> Result<String> {
        if sequence.len() >= most {
            return Err(
                format!("{} tokens fill the model's {most} positions", sequence.len()).into()
            );
        }
        let (mut text, mut stream) = (String::new(), language.tokenizer.decode_stream(true));
        for _ in 0..args.tokens.min(most - sequence.len()) {
            let token = args.sampling.draw(&reader.after(&sequence)?, &rng)?;
            if language.is_end(token) {
                break;
            }
            sequence.push(token);
            let piece = stream.step(token)?.unwrap_or_default();
            write!(stdout(), "{piece}")?;
            stdout().flush()?;
            text += &piece;
        }
        writeln!(stdout())?;
        Ok(text)
    };
    let mut messages =
        Vec::from_iter(args.system.clone().map(|content| Message { role: "system", content }));
    let mut turn = |content: String| -> Result {
        let prompt = match args.raw {
            true => language.raw(&content)?,
            false => {
                messages.push(Message { role: "user", content });
                language.prompt(&messages)?
            }
        };
        messages.push(Message { role: "assistant", content: answer(prompt)? });
        Ok(())
    };
    if let Some(prompt) = &args.prompt {
        return turn(prompt.clone());
    }
    let invite = || stdin().is_terminal().then(|| eprint!("> "));
    invite();
    for line in stdin().lines() {
        Some(line?).filter(|line| !line.trim().is_empty()).map(&mut turn).transpose()?;
        invite();
    }
    Ok(())
}

/// The first run only warms up.
fn bench(reader: &mut Reader, backend: &Backend, runs: u32) -> Result {
    const PROMPT: usize = 128;
    const TOKENS: usize = 32;
    let tokens = Vec::from_iter((0..(PROMPT + TOKENS) as u32).map(|position| position * 7 % 251));
    let (mut prompts, mut steps) = (Vec::new(), Vec::new());
    for _ in 0..=runs {
        reader.truncate(0);
        for (times, part, each) in
            [(&mut prompts, &tokens[..PROMPT], PROMPT), (&mut steps, &tokens[PROMPT..], 1)]
        {
            let start = Instant::now();
            for tokens in part.chunks(each) {
                reader.read(tokens, 1)?;
                backend.sync()?;
            }
            times.push(start.elapsed() / (part.len() / each) as u32);
        }
    }
    for (name, times) in [("prompt", &mut prompts), ("token", &mut steps)] {
        writeln!(stdout(), "{}", json!({"name": name, "seconds": median(&mut times[1..])}))?;
    }
    Ok(())
}

fn perplexity(reader: &mut Reader, backend: &Backend, language: &Language, text: &str) -> Result {
    const WINDOW: usize = 512;
    const SCORED: usize = WINDOW / 2 - 1;
    let (tokens, start) = (language.raw(text)?, language.raw("")?);
    let mut losses = Vec::new();
    for window in tokens.chunks_exact(WINDOW) {
        reader.truncate(0);
        let logits = reader.read(&[&start, &window[start.len()..WINDOW - 1]].concat(), SCORED)?;
        let labels =
            Vec::from_iter(window[WINDOW - SCORED..].iter().map(|&token| i64::from(token)));
        let (loss, _) =
            logits.cross_entropy(&backend.tensor(&labels)?, None, CrossEntropy::new())?;
        losses.push(f64::from(loss.item::<f32>()?));
    }
    if losses.is_empty() {
        return Err(format!("it has {} tokens, and needs {WINDOW}", tokens.len()).into());
    }
    let perplexity = (losses.iter().sum::<f64>() / losses.len() as f64).exp();
    Ok(writeln!(
        stdout(),
        "{}",
        json!({"tokens": losses.len() * SCORED, "perplexity": perplexity})
    )?)
}

fn main() -> ExitCode {
    nn_models::finish(run(&Args::parse()))
}
