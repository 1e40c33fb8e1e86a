//! Published weights and checkpoints, read one tensor at a time.

mod fill;
mod gguf;
mod header;
mod safetensors;
mod shard;

pub use fill::LoadReport;
pub(crate) use safetensors::DTYPES;

use crate::{Var, error};
use header::{Encoding, Entry, Header, Parsed, Value};
use nn_host::{Backend, BlockFormat, DType, Error, Result, Tensor, printable};
use shard::Shard;
use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(crate) fn file_error(path: &Path, cause: impl Display) -> Error {
    error!(File, "{}", printable(&format!("{}: {cause}", path.display())))
}

/// Where in the metadata a checkpoint keeps a tensor's [`checksum`].
pub(crate) fn checksum_key(name: &str) -> String {
    format!("nn_crc32.{name}")
}

/// Where it keeps the format of a quantized tensor, which safetensors knows only as bytes.
pub(crate) fn format_key(name: &str) -> String {
    format!("nn_format.{name}")
}

pub(crate) fn checksum(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

/// Zeroed bytes, or an error where `vec!` would abort.
pub(crate) fn buffer(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(len)
        .map_err(|_| error!(OutOfMemory, "the host has no room for {len} bytes"))?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// A model's open files, in safetensors or GGUF. Their data need not be aligned.
#[derive(Debug)]
pub struct Weights {
    path: PathBuf,
    shards: Vec<Shard>,
    /// Each tensor after the number of its shard, in the files' order.
    entries: Vec<(usize, Entry)>,
    positions: HashMap<String, usize>,
    metadata: HashMap<String, Value>,
}

impl Weights {
    /// Opens a file, or all the shards that go with a `.json` index or with the first GGUF file. A
    /// folder stands for its `model.safetensors`, or else for that file's index.
    ///
    /// # Errors
    /// A file cannot be read, is of neither kind, has a damaged header, or is cut short, in which
    /// case the error names the first tensor that is not whole.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_owned();
        if path.is_dir() {
            let names = ["model.safetensors", "model.safetensors.index.json"];
            let found = names.map(|name| path.join(name)).into_iter().find(|file| file.exists());
            let missing = || file_error(&path, format!("it has no {}", names.join(" or ")));
            path = found.ok_or_else(missing)?;
        }
        if path.extension().is_none_or(|extension| extension != "json") {
            let mut weights = Self::of_file(&path)?;
            let others = gguf::later_shards(&path, weights.number("split.count"));
            weights.add_all(others.map_err(|cause| file_error(&path, cause))?)?;
            return Ok(weights);
        }
        let shards = safetensors::shards(&path).map_err(|cause| file_error(&path, cause))?;
        let mut weights = Self::empty(path);
        weights.add_all(shards)?;
        Ok(weights)
    }

    /// Opens one file, whatever its name.
    pub(crate) fn of_file(path: &Path) -> Result<Self> {
        let mut weights = Self::empty(path.into());
        weights.add_all([path.into()])?;
        Ok(weights)
    }

    fn empty(path: PathBuf) -> Self {
        let (shards, entries, positions, metadata) = Default::default();
        Self { path, shards, entries, positions, metadata }
    }

    fn add_all(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let mut add = |path: PathBuf| self.add(&path).map_err(|cause| file_error(&path, cause));
        paths.into_iter().try_for_each(&mut add)
    }

    fn add(&mut self, path: &Path) -> Parsed<()> {
        let (shard, Header { entries, metadata }) = Shard::open(path)?;
        for entry in entries {
            if self.positions.insert(entry.name.clone(), self.entries.len()).is_some() {
                return Err(format!("the tensor {:?} comes twice", entry.name).into());
            }
            self.entries.push((self.shards.len(), entry));
        }
        metadata.into_iter().for_each(|(key, value)| _ = self.metadata.entry(key).or_insert(value));
        self.shards.push(shard);
        Ok(())
    }

    /// The names of its tensors, in the files' order.
    pub fn names(&self) -> Vec<String> {
        self.entries.iter().map(|(_, entry)| entry.name.clone()).collect()
    }

    /// The shape of a tensor's values, if it is there. The last axis is innermost, in GGUF too.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.positions.get(name).map(|&at| &self.entries[at].1.shape[..])
    }

    /// A text in GGUF's metadata, or in the `__metadata__` of safetensors.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        match self.metadata.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A number in GGUF's metadata. A truth is 0 or 1.
    pub fn number(&self, key: &str) -> Option<f64> {
        match *self.metadata.get(key)? {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }

    /// A list of texts there.
    pub fn texts(&self, key: &str) -> Option<&[String]> {
        match self.metadata.get(key)? {
            Value::Texts(texts) => Some(texts),
            _ => None,
        }
    }

    /// A list of numbers there.
    pub fn numbers(&self, key: &str) -> Option<&[f64]> {
        match self.metadata.get(key)? {
            Value::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }

    /// Reads a tensor onto a backend. Quantized blocks become their values in f32. FP8 becomes bf16,
    /// which holds it exactly, with no regard to a scale that another tensor may have for it.
    ///
    /// # Errors
    /// It is missing, has a dtype that nn lacks, cannot be read, does not match the checksum that a
    /// checkpoint has for it, or memory is out.
    pub fn tensor(&self, name: &str, backend: &Backend) -> Result<Tensor> {
        self.var(name, backend)?.dequantized(DType::F32).map(Var::into_value)
    }

    /// The same as a constant, in which blocks stay [quantized](Var::quantized).
    ///
    /// # Errors
    /// As for [`tensor`](Self::tensor).
    pub fn var(&self, name: &str, backend: &Backend) -> Result<Var> {
        let (shard, entry) = self.entry(name)?;
        let (dtype, shape) = self.stored(name)?;
        let bytes = self.bytes(name)?;
        let tensor = match entry.encoding {
            Encoding::Fp8(widen) => (backend.from_bytes(&bytes, DType::U8, &shape))
                .and_then(|codes| safetensors::widened(&codes, widen)),
            _ => (shard.lend(entry, backend, dtype, &shape))
                .unwrap_or_else(|| backend.from_bytes(&bytes, dtype, &shape)),
        };
        let var = tensor.and_then(|tensor| match entry.encoding {
            Encoding::Blocks(format) => Var::quantized(tensor, format),
            _ => Ok(tensor.into()),
        });
        var.map_err(|error| {
            let fault = self.fault(name, format!("cannot be loaded: {error}"));
            Error::new(error.kind(), fault.to_string())
        })
    }

    /// An error whose text goes on from a tensor's name.
    pub(crate) fn fault(&self, name: &str, rest: impl Display) -> Error {
        let shard = self.positions.get(name).map(|&at| &self.shards[self.entries[at].0]);
        let path = shard.map_or(&self.path, |shard| &shard.path);
        file_error(path, format_args!("the tensor {name:?} {rest}"))
    }

    fn entry(&self, name: &str) -> Result<(&Shard, &Entry)> {
        let missing = || self.fault(name, "is missing. Is the file of another model?");
        let (shard, entry) = &self.entries[*self.positions.get(name).ok_or_else(missing)?];
        Ok((&self.shards[*shard], entry))
    }

    /// The dtype and the shape of the tensor in what [`var`](Self::var) gives.
    pub(crate) fn stored(&self, name: &str) -> Result<(DType, Vec<usize>)> {
        let Entry { shape, encoding, .. } = self.entry(name)?.1;
        let mut shape = shape.clone();
        let dtype = match encoding {
            &Encoding::Plain(dtype) => dtype,
            Encoding::Fp8(_) => DType::Bf16,
            Encoding::Blocks(format) => {
                if let Some(width) = shape.last_mut() {
                    *width = (*width / format.elements()).saturating_mul(format.bytes());
                }
                DType::U8
            }
            Encoding::Other(kind) => {
                return Err(self.fault(name, format!("is {kind}, which nn does not have")));
            }
        };
        Ok((dtype, shape))
    }

    /// The format of a tensor's blocks, if it is quantized.
    pub(crate) fn format(&self, name: &str) -> Option<BlockFormat> {
        match self.entry(name).ok()?.1.encoding {
            Encoding::Blocks(format) => Some(format),
            _ => None,
        }
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        let (shard, entry) = self.entry(name)?;
        let bytes =
            shard.read(entry, |cause| self.fault(name, format!("cannot be read: {cause}")))?;
        if self.metadata(&checksum_key(name)).is_some_and(|saved| saved != checksum(&bytes)) {
            let rest = "is damaged: it does not match its checksum. Use another copy of the file.";
            return Err(self.fault(name, rest));
        }
        Ok(bytes)
    }
}
