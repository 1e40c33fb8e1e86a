//! What the header of a file of either kind says.

use nn_host::{BlockFormat, DType};
use std::ops::Range;

/// The most bytes of a header. It is the limit of safetensors, and several times the largest
/// vocabularies of GGUF.
pub const LARGEST_HEADER: u64 = 100_000_000;

/// Something that was read, or what is wrong with the file.
pub type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Debug)]
pub struct Header {
    /// In the order of their data, which lies in the file and does not overlap.
    pub entries: Vec<Entry>,
    pub metadata: Vec<(String, Value)>,
}

/// A tensor in a file.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    /// That of its values.
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    pub bytes: Range<u64>,
}

#[derive(Debug)]
pub enum Encoding {
    Plain(DType),
    /// With the value of each byte.
    Fp8(fn(u8) -> f32),
    Blocks(BlockFormat),
    /// With the file's name for it.
    Other(String),
}

#[derive(Debug)]
pub enum Value {
    Text(String),
    Number(f64),
    Texts(Vec<String>),
    Numbers(Vec<f64>),
}

/// Fails unless a file of this size holds all of these tensors.
pub fn check_whole(entries: &[Entry], size: u64) -> Parsed<()> {
    let Some(Entry { name, .. }) = entries.iter().find(|entry| entry.bytes.end > size) else {
        return Ok(());
    };
    let missing = entries.iter().map(|entry| entry.bytes.end).max().unwrap_or(size) - size;
    Err(format!(
        "it is cut short in the tensor {name:?}, and lacks {missing} bytes. Use another copy."
    )
    .into())
}
