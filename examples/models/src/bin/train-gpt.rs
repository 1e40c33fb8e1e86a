//! Trains a small GPT on the bytes of any text file, and prints a sample from it.

use clap::Parser;
use nn_host::{Backend, Options, Registry, Tensor};
use nn_models::generate::Generator;
use nn_models::{Result, in_file};
use nn_train::models::{Gpt, GptConfig};
use nn_train::{Checkpoint, Counter, Init, Optimizer, Replay, Rng};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

const REPORT_EVERY: u64 = 50;

/// Trains a small GPT on the bytes of a text file, and prints a sample from it.
#[derive(Parser)]
struct Args {
    /// The text to learn
    file: PathBuf,
    /// A backend's name, or `auto` for the one that does these steps fastest
    #[arg(long, default_value = "auto")]
    backend: String,
    /// The steps of the whole run, with those before --resume
    #[arg(long, default_value_t = 1000)]
    steps: u64,
    /// The sequences in a step
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// Decides the first weights, the batches and the sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write a checkpoint at each report
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Go on from a checkpoint
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// How the sample begins [default: as the text does]
    #[arg(long)]
    prompt: Option<String>,
    /// The sample's length in bytes
    #[arg(long, default_value_t = 400)]
    sample: usize,
    /// 0 always takes the likeliest byte
    #[arg(long, default_value_t = 0.8)]
    temperature: f64,
}

struct Run {
    model: Gpt,
    optimizer: Optimizer,
    rng: Rng,
    steps: Counter,
    replay: Replay,
}
nn_train::module!(Run: model, optimizer, rng, steps);

impl Run {
    fn new(backend: &Backend, seed: u64) -> nn_host::Result<Self> {
        let init = Init::new(backend, seed);
        let model = Gpt::new(&init, GptConfig::default())?;
        let optimizer = Optimizer::adamw(&model, 1e-3, 0.01)?.clip_norm(1.0);
        let rng = init.rng().fork();
        Ok(Self { model, optimizer, rng, steps: Counter::default(), replay: Replay::new() })
    }

    /// Learns from random windows of the text, and gives the loss.
    fn step(&mut self, backend: &Backend, text: &[u8], batch: usize) -> nn_host::Result<Tensor> {
        let length = text.len().min(self.model.config().positions + 1);
        let mut windows = Vec::new();
        for _ in 0..batch {
            let start = self.rng.below((text.len() - length + 1) as u64) as usize;
            windows.extend(text[start..start + length].iter().map(|&byte| i32::from(byte)));
        }
        let windows = backend.from_slice(&windows, [batch, length])?;
        let [loss] = self.replay.run([&windows], |[windows]| {
            let (tokens, targets) = (windows.slice(1, ..-1)?, windows.slice(1, 1..)?);
            let loss = self.model.training_loss(&tokens, &targets)?;
            self.optimizer.minimize(&loss)?;
            Ok([loss.into_value()])
        })?;
        self.steps.advance(1);
        Ok(loss)
    }
}

fn run(args: &Args) -> Result {
    let (text, batch) = (&in_file(&args.file, std::fs::read(&args.file))?, args.batch.into());
    if text.len() < 2 {
        return in_file(&args.file, Err("it needs at least two bytes to learn from"));
    }
    let backend = if args.backend == "auto" {
        let choice = nn_train::choose_backend(
            &Registry::discover(),
            &Options::new(),
            args.steps,
            |backend| {
                let (mut run, backend) = (Run::new(backend, args.seed)?, backend.clone());
                Ok(move || run.step(&backend, text, batch).map(drop))
            },
        )?;
        choice.trials.iter().for_each(|trial| eprintln!("tried {trial}"));
        choice.backend
    } else {
        nn_host::open(&args.backend)?
    };

    let mut run = Run::new(&backend, args.seed)?;
    let checkpoint = Checkpoint::new().with("", &run);
    args.resume.iter().try_for_each(|path| checkpoint.load(path))?;
    let prompt = args.prompt.as_ref().map_or(&text[..text.len().min(8)], String::as_bytes);
    let (model, tokens) =
        (run.model.clone(), Vec::from_iter(prompt.iter().map(|&byte| byte.into())));
    let mut generator = Generator::new(&model, &backend, &tokens, args.temperature, args.seed)?;

    eprintln!("training on {} bytes with {}", text.len(), backend.name());
    let start = Instant::now();
    for step in run.steps.get().saturating_add(1)..=args.steps {
        let loss = run.step(&backend, text, batch)?;
        if step % REPORT_EVERY == 0 || step == args.steps {
            let (loss, seconds) = (loss.item::<f32>()?, start.elapsed().as_secs_f64());
            eprintln!("step {step}/{}  loss {loss:.4}  {seconds:.1} s", args.steps);
            args.save.iter().try_for_each(|path| checkpoint.save(path))?;
        }
    }

    let mut sample = prompt.to_vec();
    for _ in 0..args.sample {
        sample.push(generator.step()?.0.try_into()?);
    }
    let is_shown = |c: char| !c.is_control() || c == '\n' || c == '\t';
    let sample = String::from_utf8_lossy(&sample).replace(|c| !is_shown(c), "\u{fffd}");
    Ok(writeln!(std::io::stdout(), "{sample}")?)
}

fn main() -> ExitCode {
    nn_models::finish(run(&Args::parse()))
}
