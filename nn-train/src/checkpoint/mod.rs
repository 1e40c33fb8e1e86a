//! Saving and loading the state of a run. `docs/training.md` defines the format.

mod replace;
mod ties;

use crate::weights::{DTYPES, buffer, checksum, checksum_key, file_error, format_key};
use crate::{Module, State, Weights, ensure, error};
use nn_host::{DType, Error, Result, Tensor};
use replace::Replacement;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

const VERSION_KEY: &str = "nn_checkpoint";
const VERSION: &str = "1";

/// The named parts of a run, to be saved to or loaded from one safetensors file.
///
/// ```
/// use nn_train::{Checkpoint, Counter, Init, Optimizer, models::Mlp};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.safetensors");
/// let backend = nn_host::open("cpu")?;
/// let model = Mlp::new(&Init::new(&backend, 0), 4, 8, 2)?;
/// let (optimizer, epoch) = (Optimizer::adam(&model, 1e-3)?, Counter::new(3));
/// Checkpoint::new()
///     .with("model", &model)
///     .with("optimizer", &optimizer)
///     .with("epoch", &epoch)
///     .save(&path)?;
///
/// // Any of the parts can be loaded, on any backend.
/// let copy = Mlp::new(&Init::blank(&backend), 4, 8, 2)?;
/// Checkpoint::new().with("model", &copy).load(&path)?;
/// # Ok::<(), nn_host::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a checkpoint does nothing until it is saved or loaded"]
pub struct Checkpoint {
    parts: Vec<String>,
    entries: Vec<(String, State)>,
    metadata: BTreeMap<String, String>,
}

/// How a piece of state is stored. A counter is one u64.
fn form(state: &State) -> (DType, &[usize]) {
    state.tensor().map_or((DType::U64, &[]), |tensor| (tensor.dtype(), tensor.shape()))
}

/// The name of its format, if it is quantized.
fn format(state: &State) -> Option<&'static str> {
    match state {
        State::Parameter(var) => var.format().map(|format| format.name()),
        _ => None,
    }
}

fn byte_len(state: &State) -> usize {
    let (dtype, shape) = form(state);
    dtype.size() * shape.iter().product::<usize>()
}

impl Checkpoint {
    /// One with no parts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a part. The checkpoint shares the module's state, so it can be kept and saved again.
    pub fn with(mut self, name: &str, module: &impl Module) -> Self {
        self.parts.push(name.into());
        module.visit(name, &mut |path, state| self.entries.push((path.into(), state)));
        self
    }

    /// Adds a text to the file's metadata, where [`Weights::metadata`] finds it. Loading passes it
    /// over. Keys that begin with `nn_` are the format's own, and make saving fail.
    pub fn with_metadata(mut self, key: &str, text: &str) -> Self {
        self.metadata.insert(key.into(), text.into());
        self
    }

    /// Finds out, before a run has begun, whether [`save`](Self::save) could write to this path.
    /// It changes nothing.
    ///
    /// # Errors
    /// The file is read-only or no regular file, or its folder is missing or cannot be written.
    pub fn check_destination(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Replacement::begin(path).map(drop).map_err(|cause| cannot_save(path, &cause))
    }

    fn by_name(&self) -> Result<BTreeMap<&str, &State>> {
        let mut all = BTreeMap::new();
        for (name, state) in &self.entries {
            let is_free = name != "__metadata__" && all.insert(name.as_str(), state).is_none();
            ensure!(
                is_free,
                Invalid,
                "checkpoint: the name {name:?} is taken. Give each part its own."
            );
        }
        Ok(all)
    }

    /// Writes the parts to a file. A reader, or a process that is killed meanwhile, finds either
    /// the previous file or the new one, whole. The same state always gives the same bytes.
    ///
    /// # Errors
    /// Two pieces of state have one name, a tensor cannot be read, or the file is read-only or
    /// cannot be written. The previous file is then as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // With the widest dtypes first, every tensor is aligned.
        let mut entries = Vec::from_iter(self.by_name()?);
        entries.sort_by_key(|(_, state)| std::cmp::Reverse(form(state).0.size()));
        if let Some(key) = self.metadata.keys().find(|key| key.starts_with("nn_")) {
            return Err(error!(
                Invalid,
                "checkpoint: the metadata key {key:?} begins with \"nn_\", as only the format's own \
                 may. Choose another."
            ));
        }
        let mut metadata = self.metadata.clone();
        metadata.insert(VERSION_KEY.into(), VERSION.into());
        let formats = entries.iter().filter_map(|&(name, state)| Some((name, format(state)?)));
        metadata.extend(formats.map(|(name, format)| (format_key(name), format.into())));
        // Checksums have one length, so the header keeps its size when it gets the real ones.
        metadata.extend(entries.iter().map(|(name, _)| (checksum_key(name), checksum(&[]))));

        let failed = |cause: io::Error| cannot_save(path, &cause);
        let replacement = Replacement::begin(path).map_err(failed)?;
        let mut file = BufWriter::new(&replacement.file);
        file.write_all(&header(&entries, &metadata)?).map_err(failed)?;
        for &(name, state) in &entries {
            let mut bytes = buffer(byte_len(state))?;
            if let State::Counter(counter) = state {
                bytes.copy_from_slice(&counter.get().to_le_bytes());
            }
            state.tensor().map_or(Ok(()), |tensor| tensor.read_bytes(&mut bytes))?;
            metadata.insert(checksum_key(name), checksum(&bytes));
            file.write_all(&bytes).map_err(failed)?;
        }
        file.rewind().map_err(failed)?;
        file.write_all(&header(&entries, &metadata)?).map_err(failed)?;
        file.into_inner().map_err(|error| failed(error.into_error()))?;
        replacement.commit().map_err(failed)
    }

    /// Overwrites the parts' state from a file. Other parts in the file are passed over.
    ///
    /// # Errors
    /// The file is damaged or no checkpoint; or within these parts, a tensor is missing, is extra,
    /// has another shape or dtype, or differs from one that the model ties it to. The error names
    /// it, and no state has changed.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, entries) = (path.as_ref(), self.by_name()?);
        let file = Weights::of_file(path)?;
        match file.metadata(VERSION_KEY) {
            Some(VERSION) => {}
            Some(other) => {
                let cause = format!(
                    "its format version is {other:?}, and this nn reads {VERSION}. Use a newer nn."
                );
                return Err(file_error(path, cause));
            }
            None => {
                return Err(file_error(path, "it holds weights, but is no checkpoint of nn"));
            }
        }
        self.check_fit(&file, &entries)?;
        ties::check(&file, &self.entries)?;

        // All that can fail for want of memory or of a readable disk comes before the first change.
        let (mut tensors, mut counts) = (Vec::<(&Tensor, Tensor)>::new(), Vec::new());
        for (name, state) in entries {
            if let Some(tensor) = state.tensor() {
                tensors.push((tensor, file.var(name, tensor.backend())?.into_value()));
            } else if let State::Counter(counter) = state {
                counts.push((counter, bytemuck::pod_read_unaligned::<u64>(&file.bytes(name)?)));
            }
        }
        tensors.into_iter().try_for_each(|(tensor, loaded)| tensor.copy_from(&loaded))?;
        counts.into_iter().for_each(|(counter, count)| counter.set(u64::from_le(count)));
        Ok(())
    }

    fn check_fit(&self, file: &Weights, entries: &BTreeMap<&str, &State>) -> Result<()> {
        for (name, state) in &self.entries {
            let (stored, found) = file.stored(name)?;
            let stored = file.format(name).map_or(stored.name(), |format| format.name());
            let (dtype, shape) = form(state);
            let dtype = format(state).unwrap_or(dtype.name());
            if (stored, &found[..]) != (dtype, shape) {
                let rest = format!("is {stored} {found:?}, but the model needs {dtype} {shape:?}");
                return Err(file.fault(name, rest));
            }
            let is_writable = state.tensor().is_none_or(Tensor::is_writable);
            ensure!(
                is_writable,
                Invalid,
                "checkpoint: the model's tensor {name:?} cannot be written"
            );
        }
        let is_within = |name: &str, part: &String| {
            part.is_empty()
                || name
                    .strip_prefix(part)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let is_extra = |name: &String| {
            !entries.contains_key(name.as_str())
                && self.parts.iter().any(|part| is_within(name, part))
        };
        match file.names().into_iter().find(is_extra) {
            Some(name) => {
                Err(file.fault(&name, "has no place in the model. Is the file of another model?"))
            }
            None => Ok(()),
        }
    }
}

/// The header, with its length before it, padded to a multiple of 8 bytes.
fn header(entries: &[(&str, &State)], metadata: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    let mut header = BTreeMap::from([("__metadata__", json!(metadata))]);
    let mut start = 0;
    for &(name, state) in entries {
        let ((dtype, shape), end) = (form(state), start + byte_len(state));
        let stored = DTYPES.iter().find(|(own, _)| *own == dtype).map(|(_, stored)| stored);
        let stored = stored.ok_or_else(|| {
            error!(DType, "checkpoint: {name:?} is {dtype}, which safetensors lacks")
        })?;
        header
            .insert(name, json!({ "data_offsets": [start, end], "dtype": stored, "shape": shape }));
        start = end;
    }
    let mut text = json!(header).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    Ok([&(text.len() as u64).to_le_bytes()[..], &text].concat())
}

fn cannot_save(path: &Path, cause: &io::Error) -> Error {
    file_error(path, format_args!("cannot save: {cause}"))
}
