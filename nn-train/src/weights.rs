//! Reading safetensors files, one tensor at a time.

use crate::error;
use nn_host::{Backend, DType, Error, Result, Tensor, printable};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

/// Each dtype, and its name in a file.
pub(crate) const DTYPES: [(DType, Dtype); 13] = [
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::Bool, Dtype::BOOL),
];

pub(crate) fn file_error(path: &Path, cause: impl Display) -> Error {
    error!(File, "{}", printable(&format!("{}: {cause}", path.display())))
}

/// Where in the metadata a checkpoint keeps a tensor's [`checksum`].
pub(crate) fn checksum_key(name: &str) -> String {
    format!("nn_crc32.{name}")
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

/// An open safetensors file, such as a published model's. Its data need not be aligned.
#[derive(Debug)]
pub struct Weights {
    path: PathBuf,
    file: Mutex<File>,
    header: Metadata,
    /// Where the data begins.
    start: u64,
}

impl Weights {
    /// Opens a file, and checks its header against its length.
    ///
    /// # Errors
    /// It cannot be read, is no safetensors file, or is cut short, in which case the error names
    /// the first tensor that is not whole.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read_header(path).map_err(|cause| file_error(path, cause))
    }

    fn read_header(path: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        if !path.metadata()?.is_file() {
            return Err("it is not a regular file".into());
        }
        let mut file = File::open(path)?;
        let (size, mut length) = (file.metadata()?.len(), [0; 8]);
        if size < 8 {
            return Err(format!("it is cut short: it has only {size} bytes").into());
        }
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > LARGEST_HEADER {
            return Err("it is not a safetensors file".into());
        }
        let start = 8 + length;
        let data = size.checked_sub(start);
        let data = data
            .ok_or_else(|| format!("it is cut short in its header, at {size} of {start} bytes"))?;
        let mut text = buffer(length as usize)?;
        file.read_exact(&mut text)?;
        let header: Metadata = serde_json::from_slice(&text)
            .map_err(|cause| format!("its safetensors header is damaged: {cause}"))?;
        let is_cut =
            |name: &String| header.info(name).is_some_and(|info| info.data_offsets.1 as u64 > data);
        let wanted = header.data_len() as u64;
        if let Some(name) = header.offset_keys().into_iter().find(is_cut) {
            let missing = wanted - data;
            return Err(format!("it is cut short in the tensor {name:?}, and lacks {missing} bytes. Use another copy.").into());
        }
        if data > wanted {
            return Err(format!("it has {} bytes after its last tensor", data - wanted).into());
        }
        Ok(Self { path: path.into(), file: file.into(), header, start })
    }

    /// The names of its tensors, in the file's order.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The shape of a tensor, if it is there.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| &info.shape[..])
    }

    /// An entry of the header's `__metadata__`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Reads a tensor onto a backend.
    ///
    /// # Errors
    /// It is missing, has a dtype that nn lacks, cannot be read, does not match the checksum that a
    /// checkpoint has for it, or memory is out.
    pub fn tensor(&self, name: &str, backend: &Backend) -> Result<Tensor> {
        let (info, dtype) = self.find(name)?;
        let tensor = backend.from_bytes(&self.bytes(name)?, dtype, &info.shape);
        tensor.map_err(|error| {
            Error::new(
                error.kind(),
                self.fault(name, format!("cannot be loaded: {error}")).to_string(),
            )
        })
    }

    /// An error whose text goes on from a tensor's name.
    pub(crate) fn fault(&self, name: &str, rest: impl Display) -> Error {
        file_error(&self.path, format_args!("the tensor {name:?} {rest}"))
    }

    pub(crate) fn find(&self, name: &str) -> Result<(&TensorInfo, DType)> {
        let info = self
            .header
            .info(name)
            .ok_or_else(|| self.fault(name, "is missing. Is the file of another model?"))?;
        match DTYPES.iter().find(|(_, stored)| *stored == info.dtype) {
            Some(&(dtype, _)) => Ok((info, dtype)),
            None => Err(self.fault(name, format!("is {}, which nn does not have", info.dtype))),
        }
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let (first, end) = self.find(name)?.0.data_offsets;
        let mut bytes = buffer(end - first)?;
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file
            .seek(SeekFrom::Start(self.start + first as u64))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map_err(|cause| self.fault(name, format!("cannot be read: {cause}")))?;
        if self.metadata(&checksum_key(name)).is_some_and(|saved| saved != checksum(&bytes)) {
            let rest = "is damaged: it does not match its checksum. Use another copy of the file.";
            return Err(self.fault(name, rest));
        }
        Ok(bytes)
    }
}
