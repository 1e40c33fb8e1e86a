//! Saving and loading the state of a run. `docs/training.md` defines the format.

use crate::weights::{DTYPES, buffer, file_error};
use crate::{Module, State, Weights, ensure, error};
use nn_host::{DType, Result, Tensor};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use tempfile::NamedTempFile;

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
}

/// How a piece of state is stored. A counter is one u64.
fn form(state: &State) -> (DType, &[usize]) {
    state.tensor().map_or((DType::U64, &[]), |tensor| (tensor.dtype(), tensor.shape()))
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
    /// Two pieces of state have one name, a tensor cannot be read, or the file cannot be written.
    /// The previous file is then as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // With the widest dtypes first, every tensor is aligned.
        let mut entries = Vec::from_iter(self.by_name()?);
        entries.sort_by_key(|(_, state)| std::cmp::Reverse(form(state).0.size()));
        let header = header(&entries)?;

        let failed = |cause: io::Error| file_error(path, format_args!("cannot save: {cause}"));
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let mut file = BufWriter::new(temporary_beside(&target).map_err(failed)?);
        file.write_all(&header).map_err(failed)?;
        for (_, state) in entries {
            let mut bytes = buffer(byte_len(state))?;
            if let State::Counter(counter) = state {
                bytes.copy_from_slice(&counter.get().to_le_bytes());
            }
            state.tensor().map_or(Ok(()), |tensor| tensor.read_bytes(&mut bytes))?;
            file.write_all(&bytes).map_err(failed)?;
        }
        let file = file.into_inner().map_err(|error| failed(error.into_error()))?;
        file.as_file().sync_all().map_err(failed)?;
        file.persist(&target).map_err(|error| failed(error.error))?;
        // This makes the new name outlast a power cut, where a folder can be synced at all.
        let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// Overwrites the parts' state from a file. Other parts in the file are passed over.
    ///
    /// # Errors
    /// The file is damaged or no checkpoint; or within these parts, a tensor is missing, is extra,
    /// or has another shape or dtype. The error names it, and no state has changed.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, entries) = (path.as_ref(), self.by_name()?);
        let file = Weights::open(path)?;
        match file.metadata(VERSION_KEY) {
            Some(VERSION) => {}
            Some(other) => {
                let cause = format!(
                    "its format version is {other:?}, and this nn reads {VERSION}. Use a newer nn."
                );
                return Err(file_error(path, cause));
            }
            None => {
                return Err(file_error(path, "it is a safetensors file, but no checkpoint of nn"));
            }
        }
        self.check_fit(&file, &entries)?;

        // All that can fail for want of memory or of a readable disk comes before the first change.
        let (mut tensors, mut counts) = (Vec::<(&Tensor, Tensor)>::new(), Vec::new());
        for (name, state) in entries {
            if let Some(tensor) = state.tensor() {
                tensors.push((tensor, file.tensor(name, tensor.backend())?));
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
            let ((info, found), (dtype, shape)) = (file.find(name)?, form(state));
            if (found, &info.shape[..]) != (dtype, shape) {
                let rest =
                    format!("is {found} {:?}, but the model needs {dtype} {shape:?}", info.shape);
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
fn header(entries: &[(&str, &State)]) -> Result<Vec<u8>> {
    let mut header = BTreeMap::from([("__metadata__", json!({ VERSION_KEY: VERSION }))]);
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

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A new file on the same file system, with the permissions of the one that it will replace.
fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    let old = fs::metadata(target).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let create = |path: &Path| File::create_new(path);
    let file = tempfile::Builder::new()
        .prefix(".nn-")
        .suffix(".partial")
        .make_in(folder_of(target), create)?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    Ok(file)
}
