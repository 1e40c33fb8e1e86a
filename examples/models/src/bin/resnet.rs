//! Classifies an image with a published ResNet.

use clap::Parser;
use image::ImageReader;
use image::imageops::FilterType;
use nn_host::{Backend, Tensor};
use nn_models::resnet::ResNet;
use nn_models::{Result, hub, in_file, read_json};
use nn_train::Checkpoint;
use serde::Deserialize;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Classifies an image with a published ResNet, and prints the five likeliest classes.
#[derive(Parser)]
struct Args {
    /// A JPEG or PNG file. With --bench it can be left out, for noise
    #[arg(required_unless_present = "bench")]
    image: Option<PathBuf>,
    /// The name of a timm resnet18 or resnet34 on the Hugging Face hub, or a folder
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    /// A backend's name, `gpu` or `auto`
    #[arg(long, default_value = "auto")]
    backend: String,
    /// A text file with the name of each class on a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Time this many runs, and print the seconds for an image as JSON
    #[arg(long, value_name = "RUNS")]
    bench: Option<u32>,
    /// Write the network's input and its logits as safetensors
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
    pretrained_cfg: Preparation,
}

#[derive(Deserialize)]
struct Preparation {
    input_size: [u16; 3],
    crop_pct: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

impl Preparation {
    /// Takes the middle square of an image to the network's size, and normalizes its channels.
    fn apply(&self, backend: &Backend, path: &Path) -> Result<Tensor> {
        let image = ImageReader::open(path)?.with_guessed_format()?.decode()?;
        let (width, height, size) = (image.width(), image.height(), u32::from(self.input_size[1]));
        let side = (f64::from(width.min(height)) * self.crop_pct.min(1.0)).ceil() as u32;
        let square = image.crop_imm((width - side) / 2, (height - side) / 2, side, side).to_rgb8();
        let square = image::imageops::resize(&square, size, size, FilterType::CatmullRom);
        let normal = |(at, &byte): (usize, &u8)| {
            (f32::from(byte) / 255.0 - self.mean[at % 3]) / self.std[at % 3]
        };
        let values: Vec<f32> = square.as_raw().iter().enumerate().map(normal).collect();
        Ok(backend
            .from_slice(&values, [1, size as usize, size as usize, 3])?
            .permute([0, 3, 1, 2])?)
    }
}

fn run(args: &Args) -> Result {
    let backend = nn_host::open(&args.backend)?;
    let Config { architecture, pretrained_cfg: preparation } =
        read_json(&hub::file(&args.model, "config.json")?)?;
    let input = match &args.image {
        Some(path) => in_file(path, preparation.apply(&backend, path))?,
        None => {
            backend.normal(preparation.input_size.map(usize::from), 0.0, 1.0, 0)?.unsqueeze(0)?
        }
    };
    let input = input.copy_in_order(backend.device().image_order)?;
    let model = ResNet::load(&backend, &hub::file(&args.model, "model.safetensors")?)?;
    let mut out = std::io::stdout();
    if let Some(runs) = args.bench {
        let line = nn_models::benchmark(&architecture, &backend, runs, 1, || {
            model.logits(&input).map(drop)
        })?;
        return Ok(writeln!(out, "{line}")?);
    }

    let logits = model.logits(&input)?;
    if let Some(path) = &args.dump {
        Checkpoint::new().with("input", &input).with("logits", &logits).save(path)?;
    }
    let read = |path: &PathBuf| in_file(path, std::fs::read_to_string(path));
    let labels = args.labels.as_ref().map(read).transpose()?.unwrap_or_default();
    let mut ranked = Vec::from_iter(logits.softmax(1)?.to_vec::<f32>()?.into_iter().enumerate());
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (class, probability) in ranked.into_iter().take(5) {
        let label = labels.lines().nth(class).unwrap_or_default();
        writeln!(
            out,
            "{}",
            format!("{:5.1}%  class {class:3}  {label}", 100.0 * probability).trim_end()
        )?;
    }
    Ok(())
}

fn main() -> ExitCode {
    nn_models::finish(run(&Args::parse()))
}
