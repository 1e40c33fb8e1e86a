//! `nn train`: fits a small classifier, to show a backend at real work.

mod data;
mod idx;
mod model;
mod report;

use crate::{Result, output};
use data::{Dataset, Images};
use model::Model;
use nn_host::{Backend, DType, Tensor};
use report::{Progress, Summary};
use std::path::PathBuf;
use std::time::Instant;

const BATCH: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// The network
    #[arg(long, value_enum, default_value = "mlp", ignore_case = true)]
    model: model::Kind,
    /// A folder of IDX files in MNIST's format, gzipped or not [default: the embedded UCI digits]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A backend's name, NAME:DEVICE, a manifest's path, `gpu` or `auto`
    #[arg(long, value_name = "B", default_value = "auto")]
    backend: String,
    /// Passes over the data [default: 30, or 5 with --data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: Option<u32>,
    /// Decides the first weights and the order of the images, the same on every backend
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result {
    let backend = nn_host::open(&args.backend)?;
    let (data, default_epochs) = match &args.data {
        Some(folder) => (Dataset::from_folder(folder)?, 5),
        None => (Dataset::digits()?, 30),
    };
    let epochs = args.epochs.unwrap_or(default_epochs);
    let (count, classes) = (data.train.labels.len(), data.classes());
    output::note(format_args!(
        "training on {count} images of {} by {} pixels in {classes} classes, with {}",
        data.height,
        data.width,
        backend.name()
    ));

    let mut random = SplitMix(args.seed);
    let mut model =
        Model::new(args.model, &backend, [data.height, data.width], classes, random.next())?;
    let values = data.standardized();
    let images = upload(&backend, &data.train, &values)?;
    backend.sync()?;

    let progress = Progress::new(epochs, count.div_ceil(BATCH))?;
    let mut order: Vec<i32> = (0..i32::try_from(count)?).collect();
    let (mut epoch_losses, mut train_seconds) = (Vec::new(), 0.0);
    for epoch in 1..=epochs {
        let start = Instant::now();
        random.shuffle(&mut order);
        let loss = train_epoch(&mut model, &images, &data.train.labels, &order, &progress)?;
        let seconds = start.elapsed().as_secs_f64();
        progress.epoch(epoch, loss, seconds);
        if !loss.is_finite() {
            let name = backend.name();
            return Err(
                format!("the loss is {loss}. Run `nn check {name}` to test the kernels").into()
            );
        }
        epoch_losses.push(loss);
        train_seconds += seconds;
    }
    drop(progress);

    let test_accuracy =
        accuracy(&model, &upload(&backend, &data.test, &values)?, &data.test.labels)?;
    let summary = Summary {
        backend: backend.name().into(),
        source: backend.source().to_string(),
        device: backend.device().name.clone(),
        test_accuracy,
        epoch_losses,
        train_seconds,
        fallbacks: backend.counters().fallbacks,
    };
    summary.print(args.json)
}

/// The images as rows of f32. They go up in parts, so that the host holds no second whole copy.
fn upload(backend: &Backend, images: &Images, values: &[f32; 256]) -> Result<Tensor> {
    const ROWS: usize = 4096;
    let count = images.labels.len();
    let width = images.pixels.len() / count;
    let all = backend.zeros([count, width], DType::F32)?;
    let mut part = Vec::new();
    for (at, pixels) in images.pixels.chunks(ROWS * width).enumerate() {
        part.clear();
        part.extend(pixels.iter().map(|&pixel| values[usize::from(pixel)]));
        all.slice(0, at * ROWS..(at + 1) * ROWS)?.write(&part)?;
    }
    Ok(all)
}

/// Gives the mean loss of the images. The losses stay on the device until the epoch ends.
fn train_epoch(
    model: &mut Model,
    images: &Tensor,
    labels: &[u8],
    order: &[i32],
    progress: &Progress,
) -> Result<f64> {
    let backend = images.backend();
    let labels: Vec<i32> = order.iter().map(|&at| labels[at as usize].into()).collect();
    let labels = backend.from_slice(&labels, [order.len()])?;
    let rows = backend.from_slice(order, [order.len()])?;
    let steps = order.len().div_ceil(BATCH);
    let losses = backend.zeros([steps], DType::F32)?;
    for step in 0..steps {
        let batch = step * BATCH..(step + 1) * BATCH;
        let x = images.gather_rows(&rows.slice(0, batch.clone())?)?;
        losses.select(0, step)?.copy_from(&model.step(&x, &labels.slice(0, batch)?)?)?;
        progress.step();
    }
    let by_batch = losses.to_vec::<f32>()?.into_iter().zip(order.chunks(BATCH));
    let sum: f64 = by_batch.map(|(loss, batch)| f64::from(loss) * batch.len() as f64).sum();
    Ok(sum / order.len() as f64)
}

fn accuracy(model: &Model, images: &Tensor, labels: &[u8]) -> Result<f64> {
    const ROWS: usize = 4 * BATCH;
    let mut right = 0;
    for (at, labels) in labels.chunks(ROWS).enumerate() {
        let logits = model.logits(&images.slice(0, at * ROWS..(at + 1) * ROWS)?)?;
        let guesses = logits.argmax(1)?.to_vec::<i64>()?;
        right += guesses
            .iter()
            .zip(labels)
            .filter(|&(&guess, &label)| guess == i64::from(label))
            .count();
    }
    Ok(right as f64 / labels.len() as f64)
}

/// SplitMix64. It is spelled out so that a seed's run never changes with a dependency.
struct SplitMix(u64);

impl SplitMix {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, (self.next() % (last as u64 + 1)) as usize);
        }
    }
}
