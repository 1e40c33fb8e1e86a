//! `nn train`: fits a small classifier, to show a backend at real work.

mod checkpoint;
mod damage;
mod data;
mod idx;
mod model;
mod report;
mod sets;

use crate::files::InUse;
use crate::graph::GraphFile;
use crate::settings::Settings;
use crate::{Result, output};
use checkpoint::Run;
use data::{Dataset, Images};
use model::Model;
use nn_host::{Backend, DType, Registry, Tensor};
use nn_mpi::World;
use nn_train::{Checkpoint, Rng};
use report::{Progress, Summary};
use std::path::PathBuf;
use std::time::Instant;

const BATCH: usize = 128;
/// How many steps' own losses are reported.
const FIRST_LOSSES: usize = 20;
/// `--graph` times the step after this many, which have recorded it and warmed it up.
const WARM_STEPS: u64 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The network
    #[arg(long, value_enum, default_value = "mlp", ignore_case = true)]
    model: model::Kind,
    /// A folder of IDX files in MNIST's format, or FOLDER/PREFIX for one of several sets [default: the embedded UCI digits]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A backend's name, NAME:DEVICE, a manifest's path, `gpu` or `auto`
    #[arg(long, value_name = "B", default_value = "auto")]
    backend: String,
    #[command(flatten)]
    settings: Settings,
    /// Passes over the data, with those before --resume [default: 30, or 5 with --data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: Option<u32>,
    /// Decides the first weights and the order of the images, the same on every backend [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Stop once the run has done this many steps, even within an epoch
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Write a checkpoint after each epoch, and at the end
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Go on from a checkpoint of the same model and data
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    #[arg(long, value_name = "FILE", help = crate::graph::HELP)]
    graph: Option<PathBuf>,
    /// Share each batch among the ranks of `mpirun`. Rank 0 alone prints, saves and reads --resume
    #[arg(long)]
    pub mpi: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// For a rank other than the first.
    pub fn leave_files_to_first(&mut self) {
        (self.save, self.resume, self.graph) = (None, None, None);
    }

    /// The files that it only reads.
    fn inputs(&self) -> InUse {
        let data = self.data.as_deref().map(sets::files_near).unwrap_or_default();
        InUse::common(&self.backend).and("a data file", data)
    }

    /// All but that of --graph.
    fn other_files(&self) -> InUse {
        self.inputs()
            .and("the file of --resume", &self.resume)
            .and("the file of --save", &self.save)
    }

    pub fn files(&self) -> InUse {
        self.other_files().and("the file of --graph", &self.graph)
    }

    pub fn open_graph(&self) -> Result<Option<GraphFile>> {
        GraphFile::open(self.graph.as_deref(), || self.other_files())
    }

    /// Finds a --save that cannot work before an epoch has been spent.
    pub fn check_destination(&self) -> Result {
        let Some(path) = &self.save else { return Ok(()) };
        self.inputs().spare("--save", path)?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
            let text = format!("{}: --save takes a file in a folder that exists", path.display());
            return Err(text.into());
        }
        Ok(Checkpoint::check_destination(path)?)
    }

    /// The error for a number that training has spoilt, on the backend that `request` opens.
    fn not_finite(&self, what: &str, request: &str) -> crate::Error {
        let check = self.settings.command(&["check", request]);
        let other_cause = self.resume.as_ref().map(|path| {
            format!(
                " If they pass, the numbers in {} may be at fault: use another copy, or train \
                 anew without --resume.",
                path.display()
            )
        });
        format!("{what}. Run `{check}` to test the kernels.{}", other_cause.unwrap_or_default())
            .into()
    }
}

pub fn run(args: &Args, mut graph: Option<GraphFile>, world: Option<&World>) -> Result {
    let is_auto = ["", "auto"].iter().any(|word| args.backend.trim().eq_ignore_ascii_case(word));
    let registry = Registry::discover();
    let options = args.settings.over(world.map(World::options).unwrap_or_default());
    // Timings could give each rank another backend.
    let is_timed = is_auto && world.is_none();
    let named = (!is_timed).then(|| registry.open_with(&args.backend, &options)).transpose()?;
    let (data, default_epochs) = match &args.data {
        Some(path) => (Dataset::from_files(path)?, 5),
        None => (Dataset::digits()?, 30),
    };
    let epochs = args.epochs.unwrap_or(default_epochs);
    let (count, classes) = (data.train.labels.len(), data.classes());
    let per_epoch = count.div_ceil(BATCH) as u64;
    let scale = data.scale();
    let run = Run::new(args.model, &data, scale, args.seed.unwrap_or(0));
    if let Some(path) = &args.resume {
        run.resume_position(path, args.seed)?;
    }
    let position = &run.position;
    if let Some(world) = world {
        world.expect_same(
            "data",
            format!("{count} images with the checksum {:08x}", data.checksum()),
        )?;
        let [steps, seed] =
            [args.steps, args.seed].map(|it| it.map_or("unset".into(), |it| it.to_string()));
        world.expect_same("flags", format!("--epochs {epochs}\n--steps {steps}\n--seed {seed}"))?;
        world.broadcast(position)?;
    }
    let (seed, resumed_steps) = (position.seed.get(), position.steps.get());
    let end = (u64::from(epochs) * per_epoch).min(args.steps.unwrap_or(u64::MAX));
    let steps = end.saturating_sub(resumed_steps);

    let values = scale.inputs();
    let build = |backend: &Backend| {
        Model::new(args.model, backend, [data.height, data.width], classes, seed)
    };
    let (backend, trials) = match named {
        Some(backend) => (backend, Vec::new()),
        None => {
            let (rows, width) = (count.min(BATCH), data.height * data.width);
            let pixels: Vec<f32> = data.train.pixels[..rows * width]
                .iter()
                .map(|&it| values[usize::from(it)])
                .collect();
            let labels: Vec<i32> = data.train.labels[..rows].iter().map(|&it| it.into()).collect();
            let choice = nn_train::choose_backend(&registry, &options, steps, |backend| {
                let (x, labels) =
                    (backend.from_slice(&pixels, [rows, width])?, backend.tensor(&labels)?);
                let mut model = build(backend)?;
                Ok(move || model.step(&x, &labels).map(drop))
            })?;
            (choice.backend, choice.trials)
        }
    };
    trials.iter().for_each(|trial| output::note(format_args!("tried {trial}")));
    let mut model = build(&backend)?;
    if let Some(path) = &args.resume {
        run.resume_model(path, &model, &backend)?;
        output::note(format_args!("resuming after {resumed_steps} steps, with {steps} to go"));
    }
    if let Some(world) = world {
        model = model.shared(world)?;
    }
    output::note(format_args!(
        "training on {count} images of {} by {} pixels in {classes} classes, with {}",
        data.height,
        data.width,
        backend.name()
    ));
    let images = upload(&backend, &data.train, &values)?;
    backend.sync()?;

    let request = if is_auto { backend.name() } else { &args.backend };
    let save = |model: &Model| -> Result {
        let Some(path) = &args.save else { return Ok(()) };
        // The last update of an epoch is in no loss yet, and must not replace a sound file.
        match model.first_non_finite()? {
            Some((name, value)) => Err(args.not_finite(&format!("{name} holds {value}"), request)),
            None => run.save(path, model),
        }
    };
    let progress = Progress::new(epochs, steps)?;
    let mut taken = 0;
    let learn = &mut |model: &mut Model, x: &Tensor, labels: &Tensor| -> Result<Tensor> {
        let mut file = graph.take_if(|_| taken == WARM_STEPS.min(steps - 1));
        model.replay.set_timing(file.is_some());
        let loss = model.step(x, labels)?;
        file.iter_mut().try_for_each(|file| file.add(args.model.name(), &model.replay))?;
        taken += 1;
        progress.step();
        Ok(loss)
    };
    let (mut epoch_losses, mut first_losses, mut train_seconds) = (Vec::new(), Vec::new(), 0.0);
    while position.steps.get() < end {
        let (start, done) = (Instant::now(), position.steps.get());
        let (epoch, first) = (done / per_epoch, done % per_epoch);
        let last = per_epoch.min(first + (end - done));
        let mut order: Vec<i32> = (0..i32::try_from(count)?).collect();
        Rng::new(Rng::new(seed).below(u64::MAX).wrapping_add(epoch)).shuffle(&mut order);
        let order = &order[first as usize * BATCH..count.min(last as usize * BATCH)];
        let losses =
            train_on(&images, &data.train.labels, order, world, |x, y| learn(&mut model, x, y))?;
        let seconds = start.elapsed().as_secs_f64();

        let by_batch = losses.iter().zip(order.chunks(BATCH));
        let loss = by_batch.map(|(&loss, batch)| f64::from(loss) * batch.len() as f64).sum::<f64>()
            / order.len() as f64;
        progress.epoch(epoch + 1, loss, seconds);
        if !loss.is_finite() {
            return Err(args.not_finite(&format!("the loss is {loss}"), request));
        }
        epoch_losses.push(loss);
        first_losses.extend(losses.into_iter().take(FIRST_LOSSES - first_losses.len()));
        train_seconds += seconds;
        position.steps.advance(last - first);
        save(&model)?;
    }
    drop(progress);
    if graph.is_some() {
        output::warn("--graph: the run had no step left, so there is no graph");
    }
    if steps == 0 {
        save(&model)?;
    }

    if world.is_some_and(|world| world.rank() > 0) {
        return Ok(());
    }

    let test_accuracy =
        accuracy(&model, &upload(&backend, &data.test, &values)?, &data.test.labels)?;
    let summary = Summary {
        backend: backend.name().into(),
        source: backend.source().to_string(),
        device: backend.device().name.clone(),
        test_accuracy,
        epoch_losses,
        first_losses,
        train_seconds,
        fallbacks: backend.counters().fallbacks,
        resumed_steps,
        ranks: world.map_or(1, World::size),
        trials: trials.into_iter().map(Into::into).collect(),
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

/// Gives each batch's loss. They stay on the device until the last one is done.
fn train_on(
    images: &Tensor,
    labels: &[u8],
    order: &[i32],
    world: Option<&World>,
    mut learn: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Vec<f32>> {
    let backend = images.backend();
    let labels: Vec<i32> = order.iter().map(|&at| labels[at as usize].into()).collect();
    let labels = backend.from_slice(&labels, [order.len()])?;
    let rows = backend.from_slice(order, [order.len()])?;
    let steps = order.len().div_ceil(BATCH);
    let losses = backend.zeros([steps], DType::F32)?;
    for step in 0..steps {
        let first = step * BATCH;
        let count = BATCH.min(order.len() - first);
        let own = world.map_or(0..count, |world| world.shard(count));
        let batch = first + own.start..first + own.end;
        let x = images.gather_rows(&rows.slice(0, batch.clone())?)?;
        losses.select(0, step)?.copy_from(&learn(&x, &labels.slice(0, batch)?)?)?;
    }
    Ok(losses.to_vec()?)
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
