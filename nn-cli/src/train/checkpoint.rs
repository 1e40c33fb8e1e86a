//! What a checkpoint of `nn train` holds beside the model, and whether a run may go on from one.

use super::damage;
use super::data::{Dataset, Scale};
use super::model::{Kind, Model};
use crate::{Result, output, signals};
use nn_host::Backend;
use nn_train::{Checkpoint, Counter, Weights};
use std::path::Path;

const MODEL_KEY: &str = "model";
const DATA_KEY: &str = "data_crc32";
const USE_ANOTHER: &str = "Use another copy of the file, or train anew without --resume.";

/// Where a run is. With the model, that decides all its later steps.
pub struct Position {
    pub seed: Counter,
    images: Counter,
    pub steps: Counter,
}
nn_train::module!(Position: seed, images, steps);

/// A run, less its model.
pub struct Run {
    pub position: Position,
    kind: Kind,
    /// What whoever uses the model needs to know, and what tells its data from other data.
    metadata: Vec<(&'static str, String)>,
    data_checksum: String,
    /// With one class, or images of one colour, gradients can be exactly zero.
    has_gradients: bool,
}

impl Run {
    pub fn new(kind: Kind, data: &Dataset, scale: Scale, seed: u64) -> Self {
        let [seed, images, steps] = [seed, data.train.labels.len() as u64, 0].map(Counter::new);
        let data_checksum = format!("{:08x}", data.checksum());
        let metadata = vec![
            (MODEL_KEY, kind.name().into()),
            ("classes", data.classes().to_string()),
            ("input_height", data.height.to_string()),
            ("input_width", data.width.to_string()),
            ("input_mean", scale.mean.to_string()),
            ("input_deviation", scale.deviation.to_string()),
            (DATA_KEY, data_checksum.clone()),
        ];
        let pixels = &data.train.pixels;
        let has_gradients = data.classes() > 1 && pixels.iter().any(|&pixel| pixel != pixels[0]);
        Self {
            position: Position { seed, images, steps },
            kind,
            metadata,
            data_checksum,
            has_gradients,
        }
    }

    /// Takes the position from a checkpoint, which must be of this data and of any seed given.
    pub fn resume_position(&self, path: &Path, given_seed: Option<u64>) -> Result {
        let images = self.position.images.get();
        Checkpoint::new().with("run", &self.position).load(path)?;
        let seed = self.position.seed.get();
        let count = self.position.images.get();
        let refuse = |why: String| Err(format!("{}: {why}", path.display()).into());
        if count != images {
            return refuse(format!(
                "its run has {count} images, not {images}. Give the same --data."
            ));
        }
        if given_seed.is_some_and(|given| given != seed) {
            return refuse(format!("its run has the seed {seed}. Leave out --seed."));
        }
        match Weights::open(path)?.metadata(DATA_KEY) {
            Some(checksum) if checksum == self.data_checksum => {}
            Some(_) => {
                let why =
                    "its run has other images or labels, though as many. Give the same --data.";
                return refuse(why.into());
            }
            None => output::warn(format_args!(
                "{} has no checksum of its data. Make sure that --data is the same as before.",
                path.display()
            )),
        }
        Ok(())
    }

    /// Loads the model and its optimizer, whose numbers must be fit to train on.
    pub fn resume_model(&self, path: &Path, model: &Model, backend: &Backend) -> Result {
        let file = Weights::open(path)?;
        model.checkpoint().load(path).map_err(|error| match file.metadata(MODEL_KEY) {
            Some(kind) if kind != self.kind.name() => {
                format!("{error} It was saved with --model {kind}.")
            }
            _ => error.to_string(),
        })?;
        let refuse = |name: &str, what: &str| {
            Err(format!("{}: the tensor {name:?} {what}. {USE_ANOTHER}", path.display()).into())
        };
        if let Some((name, value)) = model.first_non_finite()? {
            return refuse(&name, &format!("holds {value}"));
        }
        if file.metadata(DATA_KEY).is_some() {
            // The tensors have matched their checksums.
            return self.check_metadata(path, &file);
        }
        if self.has_gradients
            && self.position.steps.get() > 0
            && let Some((name, why)) = damage::impossible_zeros(&file, backend)?
        {
            return refuse(&name, &format!("is damaged: {why}"));
        }
        if let Some(name) = damage::weight_with_hole(&file, backend)? {
            output::warn(format_args!(
                "{}: the tensor {name:?} has a long run of zeros. Unless it was pruned, it is \
                 damaged: use another copy of the file.",
                path.display()
            ));
        }
        Ok(())
    }

    /// No checksum covers the metadata, but the same model and data must give the same again.
    fn check_metadata(&self, path: &Path, file: &Weights) -> Result {
        for (key, wanted) in &self.metadata {
            let found = file.metadata(key).unwrap_or("missing");
            if found != wanted {
                let why = format!("its {key} is {found}, but this run's is {wanted}");
                return Err(format!("{} is damaged: {why}. {USE_ANOTHER}", path.display()).into());
            }
        }
        Ok(())
    }

    pub fn save(&self, path: &Path, model: &Model) -> Result {
        let parts = model.checkpoint().with("run", &self.position);
        let all = self.metadata.iter().fold(parts, |all, (key, text)| all.with_metadata(key, text));
        Ok(signals::deferred(|| all.save(path))?)
    }
}
