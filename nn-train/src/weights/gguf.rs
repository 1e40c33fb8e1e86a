//! The header of a GGUF file, of version 2 or 3.
//!
//! Every count is held against the bytes that are left and against a bound on memory, before
//! anything is allocated for it.

use super::header::{Encoding, Entry, Header, LARGEST_HEADER, Parsed, Value, check_whole};
use nn_host::{BlockFormat, DType, MAX_RANK};
use std::io::Read;
use std::path::{Path, PathBuf};

pub const MAGIC: &[u8; 4] = b"GGUF";

/// The types of metadata that are no numbers.
const TEXT: u32 = 8;
const LIST: u32 = 9;

/// The numbers of the types that are not blocks.
const DTYPES: [(u32, DType); 8] = [
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::Bf16),
];

/// The block formats that nn lacks, from the number 9 on.
const OTHER_FORMATS: [&str; 15] = [
    "q8_1", "q2_k", "q3_k", "", "", "", "q8_k", "iq2_xxs", "iq2_xs", "iq3_xxs", "iq1_s", "iq4_nl",
    "iq3_s", "iq2_s", "iq4_xs",
];

struct Reader<R> {
    file: R,
    position: u64,
    size: u64,
    /// How much more memory the header may take.
    room: u64,
}

impl<R: Read> Reader<R> {
    fn fill(&mut self, bytes: &mut [u8]) -> Parsed<()> {
        self.position += bytes.len() as u64;
        if self.position > self.size {
            return Err(format!("it is cut short in its header, at {} bytes", self.size).into());
        }
        Ok(self.file.read_exact(bytes)?)
    }

    fn bytes<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn word(&mut self) -> Parsed<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn long(&mut self) -> Parsed<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// How many things of this kind follow. Each takes at least a byte, and is kept as a `T`.
    fn count<T>(&mut self, things: &str) -> Parsed<usize> {
        let count = self.long()?;
        let Some(room) = self.room.checked_sub(count.saturating_mul(size_of::<T>() as u64)) else {
            return Err(format!("its header is damaged: it claims {count} {things}").into());
        };
        if count > self.size - self.position {
            return Err(
                format!("it is cut short in its header, which claims {count} {things}").into()
            );
        }
        self.room = room;
        Ok(count as usize)
    }

    fn list<T>(&mut self, things: &str, read: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        (0..self.count::<T>(things)?).map(|_| read(self)).collect()
    }

    /// Some vocabularies have tokens that are not UTF-8.
    fn text(&mut self) -> Parsed<String> {
        let mut bytes = vec![0; self.count::<u8>("bytes of text")?];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn number(&mut self, kind: u32) -> Parsed<f64> {
        Ok(match kind {
            0 | 7 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.word()?.into(),
            5 => self.word()?.cast_signed().into(),
            6 => f32::from_bits(self.word()?).into(),
            10 => self.long()? as f64,
            11 => self.long()?.cast_signed() as f64,
            12 => f64::from_bits(self.long()?),
            LIST => return Err("its metadata has a list of lists, which nn does not read".into()),
            _ => return Err(format!("its header is damaged: no value has the type {kind}").into()),
        })
    }

    fn setting(&mut self) -> Parsed<(String, Value)> {
        let key = self.text()?;
        let value = match self.word()? {
            TEXT => Value::Text(self.text()?),
            LIST => match self.word()? {
                TEXT => Value::Texts(self.list("texts in a list", Self::text)?),
                kind => Value::Numbers(self.list("numbers in a list", |own| own.number(kind))?),
            },
            kind => Value::Number(self.number(kind)?),
        };
        Ok((key, value))
    }

    /// Its bytes count from the start of the data.
    fn tensor(&mut self) -> Parsed<Entry> {
        let name = self.text()?;
        let fault = |rest: String| format!("the tensor {name:?} {rest}");
        let rank = self.word()? as usize;
        if rank > MAX_RANK {
            return Err(fault(format!("claims {rank} axes")).into());
        }
        let mut shape = (0..rank).map(|_| Ok(self.long()? as usize)).collect::<Parsed<Vec<_>>>()?;
        shape.reverse();
        let (encoding, [elements, bytes]) = encoding(self.word()?).map_err(fault)?;
        if !shape.last().unwrap_or(&1).is_multiple_of(elements) {
            return Err(fault(format!("is {shape:?}, whose rows are not whole blocks")).into());
        }
        let first = self.long()?;
        let count = shape.iter().try_fold(1_usize, |count, &length| count.checked_mul(length));
        let end = count
            .and_then(|count| first.checked_add((count / elements).checked_mul(bytes)? as u64));
        let end =
            end.ok_or_else(|| fault(format!("claims the shape {shape:?} at byte {first}")))?;
        Ok(Entry { name, shape, encoding, bytes: first..end })
    }
}

/// What the number of a tensor's type stands for, and the elements and the bytes of a block.
fn encoding(number: u32) -> Result<(Encoding, [usize; 2]), String> {
    if let Some(&(_, dtype)) = DTYPES.iter().find(|&&(own, _)| own == number) {
        return Ok((Encoding::Plain(dtype), [1, dtype.size()]));
    }
    if let Some(format) = BlockFormat::from_code(number) {
        return Ok((Encoding::Blocks(format), [format.elements(), format.bytes()]));
    }
    let name = OTHER_FORMATS.get((number as usize).wrapping_sub(9));
    let name = name.map_or(format!("number {number}"), |&name| name.into());
    let known = Vec::from_iter(BlockFormat::ALL.iter().map(|format| format.name()));
    Err(format!("has the block format {name}. Use a file of floats, or of {}", known.join(", ")))
}

/// Reads the header of a file of this size, which starts with [`MAGIC`].
pub fn header(file: impl Read, size: u64) -> Parsed<Header> {
    let mut reader = Reader { file, position: 0, size, room: LARGEST_HEADER };
    reader.bytes::<{ MAGIC.len() }>()?;
    match reader.word()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => return Err("it is big-endian".into()),
        version => return Err(format!("it is of GGUF {version}, and nn reads 2 and 3").into()),
    }
    let count = reader.count::<(Entry, [usize; MAX_RANK])>("tensors")?;
    let metadata = reader.list("settings", Reader::setting)?;
    let mut entries = (0..count).map(|_| reader.tensor()).collect::<Parsed<Vec<_>>>()?;

    let alignment = match metadata.iter().find(|(key, _)| key == "general.alignment") {
        None => 32,
        Some(&(_, Value::Number(number))) if (number as u32).is_power_of_two() => number as u32,
        Some(_) => return Err("its general.alignment is no power of two".into()),
    };
    let start = reader.position.next_multiple_of(alignment.into());
    for Entry { bytes, .. } in &mut entries {
        *bytes = bytes.start.saturating_add(start)..bytes.end.saturating_add(start);
    }
    entries.sort_by_key(|entry| (entry.bytes.start, entry.bytes.end));
    if let Some(pair) = entries.windows(2).find(|pair| pair[0].bytes.end > pair[1].bytes.start) {
        return Err(format!("its tensors {:?} and {:?} overlap", pair[0].name, pair[1].name).into());
    }
    check_whole(&entries, size)?;
    Ok(Header { entries, metadata })
}

/// The files that follow the first of this many, which is named like `model-00001-of-00003.gguf`.
pub fn later_shards(first: &Path, count: Option<f64>) -> Parsed<Vec<PathBuf>> {
    let count = count.map_or(1, |count| count as u16);
    let ending = |number: u16| format!("-{number:05}-of-{count:05}.gguf");
    match first.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(1))) {
        _ if count < 2 => Ok(Vec::new()),
        Some(stem) => {
            Ok((2..=count).map(|n| first.with_file_name(stem.to_owned() + &ending(n))).collect())
        }
        None => {
            Err(format!("it is one of {count} shards. Open the one named *{}", ending(1)).into())
        }
    }
}
