//! One open file, which is read or else mapped.

#![allow(unsafe_code, reason = "a mapping is sound only while its file stays as it is")]

use super::header::{Entry, Header, Parsed};
use super::{Weights, buffer, file_error, gguf, safetensors};
use memmap2::Mmap;
use nn_host::{Backend, DType, Error, Result, Tensor};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    file: Mutex<File>,
    mapping: Option<Arc<Mmap>>,
}

/// Opening anything else, such as a pipe, could wait for ever.
pub fn open_regular(path: &Path) -> Parsed<File> {
    if !path.metadata()?.is_file() {
        return Err("it is not a regular file".into());
    }
    Ok(File::open(path)?)
}

impl Shard {
    pub fn open(path: &Path) -> Parsed<(Self, Header)> {
        let file = open_regular(path)?;
        let size = file.metadata()?.len();
        if size < 8 {
            return Err(format!("it is cut short: it has only {size} bytes").into());
        }
        let mut reader = BufReader::new(&file);
        let header = match reader.fill_buf()?.starts_with(gguf::MAGIC) {
            true => gguf::header(reader, size)?,
            false => safetensors::header(reader, size)?,
        };
        Ok((Self { path: path.into(), file: file.into(), mapping: None }, header))
    }

    fn mapped(&self, entry: &Entry) -> Option<&[u8]> {
        self.mapping.as_ref()?.get(entry.bytes.start as usize..entry.bytes.end as usize)
    }

    pub fn read(
        &self,
        entry: &Entry,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.mapped(entry) {
            return Ok(bytes.into());
        }
        let mut bytes = buffer((entry.bytes.end - entry.bytes.start) as usize)?;
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(entry.bytes.start)).map_err(&failed)?;
        file.read_exact(&mut bytes).map_err(&failed)?;
        Ok(bytes.into())
    }

    /// A tensor over the mapping, if the backend can use the bytes as they are. A bool could be 2.
    pub fn lend(
        &self,
        entry: &Entry,
        backend: &Backend,
        dtype: DType,
        shape: &[usize],
    ) -> Option<Result<Tensor>> {
        let (bytes, owner) = (self.mapped(entry)?, self.mapping.clone()?);
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(dtype.size());
        (backend.uses_host_memory() && is_aligned && dtype != DType::Bool).then(|| {
            let (first, len) = (bytes.as_ptr().cast_mut(), bytes.len() / dtype.size());
            // SAFETY: the owner keeps these bytes mapped, and whoever mapped them has promised that
            // nothing writes them.
            unsafe { backend.import(first, dtype, &[len], &[1], true, owner) }?.view(shape)
        })
    }
}

impl Weights {
    /// Maps the files into memory. Where a backend [uses host memory](Backend::uses_host_memory), an
    /// aligned tensor is then read-only and no copy: the system reads its pages as they are needed,
    /// and shares them between processes.
    ///
    /// # Safety
    /// Nothing changes or shortens the files while this or one of its tensors lives. Replacing one by
    /// a rename, as [`Checkpoint::save`](crate::Checkpoint::save) does, is harmless.
    ///
    /// # Errors
    /// The system cannot map a file.
    pub unsafe fn mapped(mut self) -> Result<Self> {
        for Shard { path, file, mapping } in &mut self.shards {
            let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the caller's promise.
            let whole = unsafe { Mmap::map(&*file) };
            *mapping = Some(whole.map_err(|cause| file_error(path, cause))?.into());
        }
        Ok(self)
    }
}
