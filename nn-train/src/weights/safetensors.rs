//! The header of a safetensors file, its index of shards, and its floats of 8 bits.

use super::header::{Encoding, Entry, Header, LARGEST_HEADER, Parsed, Value, check_whole};
use super::shard::open_regular;
use super::{buffer, format_key};
use nn_host::{BlockFormat, DType, Result, Tensor, bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

/// Each dtype, and its name in a file.
pub const DTYPES: [(DType, Dtype); 13] = [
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

/// Reads the header of a file of this size, which is at least 8.
pub fn header(mut file: impl Read, size: u64) -> Parsed<Header> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > LARGEST_HEADER {
        return Err("it is not a safetensors file, nor one of GGUF".into());
    }
    let start = 8 + length;
    if size < start {
        return Err(format!("it is cut short in its header, at {size} of {start} bytes").into());
    }
    let mut text = buffer(length as usize)?;
    file.read_exact(&mut text)?;
    let header: Metadata = serde_json::from_slice(&text)
        .map_err(|cause| format!("its safetensors header is damaged: {cause}"))?;
    let metadata = header.metadata().clone().unwrap_or_default();
    let entries = Vec::from_iter(header.offset_keys().into_iter().filter_map(|name| {
        let info = header.info(&name)?;
        let (encoding, shape) = contents(info, metadata.get(&format_key(&name)));
        let [first, end] =
            <[_; 2]>::from(info.data_offsets).map(|at| start.saturating_add(at as u64));
        Some(Entry { name, shape, encoding, bytes: first..end })
    }));
    check_whole(&entries, size)?;
    match size - start - header.data_len() as u64 {
        0 => {}
        extra => return Err(format!("it has {extra} bytes after its last tensor").into()),
    }
    let metadata = metadata.into_iter().map(|(key, text)| (key, Value::Text(text))).collect();
    Ok(Header { entries, metadata })
}

/// How a tensor's values are stored, and their shape. A checkpoint names the format of blocks.
fn contents(info: &TensorInfo, format: Option<&String>) -> (Encoding, Vec<usize>) {
    let mut shape = info.shape.clone();
    let plain = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
    let blocks = format.and_then(|name| BlockFormat::from_name(name)).zip(shape.last_mut());
    let encoding = match (info.dtype, blocks) {
        (Dtype::U8, Some((format, width))) if width.is_multiple_of(format.bytes()) => {
            *width = (*width / format.bytes()).saturating_mul(format.elements());
            Encoding::Blocks(format)
        }
        _ if format.is_some() => Encoding::Other(format!("{} as {format:?}", info.dtype)),
        (Dtype::F8_E4M3, _) => Encoding::Fp8(e4m3),
        (Dtype::F8_E5M2, _) => Encoding::Fp8(|code| f16::from_bits(u16::from(code) << 8).to_f32()),
        (other, _) => {
            plain.map_or(Encoding::Other(other.to_string()), |own| Encoding::Plain(own.0))
        }
    };
    (encoding, shape)
}

/// It has no infinities, and otherwise the bits of an f16 that is 256 times smaller.
fn e4m3(code: u8) -> f32 {
    let (sign, size) = (u16::from(code >> 7), u16::from(code & 0x7f));
    if size == 0x7f { f32::NAN } else { f16::from_bits(sign << 15 | size << 7).to_f32() * 256.0 }
}

/// The values of some bytes, as bf16.
pub fn widened(codes: &Tensor, value: fn(u8) -> f32) -> Result<Tensor> {
    let values = Vec::from_iter((0..=u8::MAX).map(|code| bf16::from_f32(value(code))));
    let indices = codes.cast(DType::I32)?.reshape(codes.len())?;
    codes.backend().tensor(&values)?.index_select(&indices, 0)?.view(codes.shape())
}

/// The names of the files that an index such as `model.safetensors.index.json` lists beside itself.
pub fn shards(index: &Path) -> Parsed<Vec<PathBuf>> {
    let text = BufReader::new(open_regular(index)?.take(LARGEST_HEADER));
    let json: serde_json::Value = serde_json::from_reader(text)?;
    let map = json["weight_map"].as_object().ok_or("it has no weight_map, as an index does")?;
    let mut paths = BTreeSet::new();
    for value in map.values() {
        let name =
            value.as_str().filter(|&name| Path::new(name).file_name() == Some(name.as_ref()));
        let name = name.ok_or_else(|| format!("its shard {value} is not the name of a file"))?;
        paths.insert(index.with_file_name(name));
    }
    Ok(paths.into_iter().collect())
}
