//! The IDX format of MNIST: two zero bytes, a type, a rank, big-endian lengths, and the values.

use flate2::bufread::MultiGzDecoder;
use std::io::{self, BufRead, ErrorKind, Read};

/// The most bytes of values that one file may hold.
pub const MOST_BYTES: u64 = 1 << 30;

const UNSIGNED_BYTE: u8 = 8;
const INT: u8 = 12;
/// A label of QMNIST is a row of this many i32, of which the first is the class.
const QMNIST_COLUMNS: usize = 8;

/// An array of unsigned bytes.
#[derive(Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<u8>,
}

/// Reads an array of this rank, gzipped or not. QMNIST's rows of labels count as rank 1, and give
/// their classes. An error's text is only the cause.
pub fn read(mut source: impl BufRead, rank: usize) -> Result<Array, String> {
    // Browsers unpack a download and leave its name alone, so the name says nothing.
    if source.fill_buf().map_err(|error| error.to_string())?.starts_with(&[0x1f, 0x8b]) {
        read_plain(MultiGzDecoder::new(source), rank)
    } else {
        read_plain(source, rank)
    }
}

fn read_plain(mut source: impl Read, rank: usize) -> Result<Array, String> {
    let explain = |error: io::Error, place: &str| match error.kind() {
        ErrorKind::UnexpectedEof => format!("it is truncated {place}. Download or copy it again"),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => {
            format!("its gzip data is damaged: {error}. Download or copy it again")
        }
        _ => error.to_string(),
    };
    let mut word = || {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes).map(|()| bytes).map_err(|e| explain(e, "inside its header"))
    };
    let (rank, value_size) = match word()? {
        [0, 0, UNSIGNED_BYTE, found] if usize::from(found) == rank => (rank, 1),
        [0, 0, INT, 2] if rank == 1 => (2, size_of::<i32>()),
        [0, 0, UNSIGNED_BYTE, found] => {
            return Err(format!("it has rank {found}, and must have rank {rank}"));
        }
        [0, 0, kind @ 9..=14, _] => {
            return Err(format!(
                "its values are of IDX type {kind}, and must be unsigned bytes ({UNSIGNED_BYTE})"
            ));
        }
        start => return Err(format!("it is not an IDX file: it begins with {start:02x?}")),
    };
    let shape = (0..rank).map(|_| word().map(|bytes| u32::from_be_bytes(bytes) as usize));
    let shape = shape.collect::<Result<Vec<_>, _>>()?;
    let count =
        shape.iter().fold(value_size as u64, |count, &len| count.saturating_mul(len as u64));
    if count == 0 {
        return Err(format!("it is empty: its shape is {shape:?}"));
    }
    if count > MOST_BYTES {
        return Err(format!("its shape {shape:?} is over the limit of {MOST_BYTES} bytes"));
    }

    // Memory grows with what arrives, not with what the header claims. Asking for one byte more
    // finds a file that is too long, and makes the decoder verify its checksum.
    let mut values = Vec::new();
    let result = source.take(count + 1).read_to_end(&mut values);
    let place = format!("after {} of the {count} bytes of shape {shape:?}", values.len());
    match result.map_err(|error| explain(error, &place))? as u64 {
        found if found < count => Err(explain(ErrorKind::UnexpectedEof.into(), &place)),
        found if found > count => {
            Err(format!("it goes on after the {count} bytes of shape {shape:?}"))
        }
        _ if value_size == 1 => Ok(Array { shape, values }),
        _ => qmnist_classes(shape[1], &values),
    }
}

fn qmnist_classes(columns: usize, bytes: &[u8]) -> Result<Array, String> {
    if columns != QMNIST_COLUMNS {
        return Err(format!(
            "its rows have {columns} integers. A label is one unsigned byte, or a row of \
             {QMNIST_COLUMNS} integers as in QMNIST"
        ));
    }
    let firsts = bytes.as_chunks().0.iter().step_by(columns).map(|&it| i32::from_be_bytes(it));
    let classes = firsts.enumerate().map(|(row, class)| {
        u8::try_from(class)
            .map_err(|_| format!("its row {row} has the class {class}, outside 0 to 255"))
    });
    let values = classes.collect::<Result<Vec<_>, _>>()?;
    Ok(Array { shape: vec![values.len()], values })
}
