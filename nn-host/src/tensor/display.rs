//! Printing.

use crate::memory::zeroed;
use crate::{DType, Result, Scalar, Tensor};
use std::fmt;

/// A tensor with more elements is shortened.
const MOST_SHOWN: usize = 1000;
/// How many entries a shortened axis shows at each end.
const EDGE: usize = 3;
/// No f64 has more decimals, and `fmt` panics at a width past 65,535.
const MOST_DIGITS: usize = 1074;

/// Its dtype, shape and backend. It does not wait for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} on {})", self.dtype(), self.shape(), self.backend().name())
    }
}

/// Its elements in nested rows, with the middle of a large tensor left out. `{:.3}` sets the
/// digits. It waits for the device, and prints the error where the elements cannot be read.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return write!(f, "[] ({}{:?})", self.dtype(), self.shape());
        }
        let digits = f.precision().map(|digits| digits.min(MOST_DIGITS));
        let mut printer = Printer { shorten: self.len() > MOST_SHOWN, digits, pieces: vec![] };
        if let Err(error) = printer.block(self, 0) {
            return write!(f, "<{self:?} cannot be read: {error}>");
        }
        let numbers = printer.pieces.iter().filter(|(is_number, _)| *is_number);
        let widest = numbers.map(|(_, text)| text.len()).max().unwrap_or(0);
        printer.pieces.iter().try_for_each(|(is_number, text)| {
            write!(f, "{text:>width$}", width = if *is_number { widest } else { 0 })
        })
    }
}

struct Printer {
    shorten: bool,
    digits: Option<usize>,
    /// Each piece of text, and whether it is a number, to be aligned.
    pieces: Vec<(bool, String)>,
}

impl Printer {
    /// Adds a tensor that is `depth` brackets deep. Only the rows that are shown are read.
    fn block(&mut self, tensor: &Tensor, depth: usize) -> Result<()> {
        let Some(&len) = tensor.shape().first() else { return self.numbers(tensor) };
        let gap = match tensor.rank() {
            1 => ", ".to_owned(),
            rank => format!(",{}{}", "\n".repeat(rank - 1), " ".repeat(depth + 1)),
        };
        let shortened = self.shorten && len > 2 * EDGE;
        let parts = if shortened { [0..EDGE, len - EDGE..len] } else { [0..len, 0..0] };
        self.text("[");
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            if part.start > 0 {
                self.text(&format!("{gap}...{gap}"));
            }
            if tensor.rank() == 1 {
                self.numbers(&tensor.slice(0, part)?)?;
                continue;
            }
            for index in part.clone() {
                self.text(if index > part.start { &gap } else { "" });
                self.block(&tensor.select(0, index)?, depth + 1)?;
            }
        }
        self.text("]");
        Ok(())
    }

    fn text(&mut self, text: &str) {
        self.pieces.push((false, text.into()));
    }

    fn numbers(&mut self, row: &Tensor) -> Result<()> {
        let dtype = row.dtype();
        let mut bytes = zeroed(row.bytes())?;
        row.read_bytes(&mut bytes)?;
        for (index, element) in bytes.chunks(dtype.size()).enumerate() {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let text = match (Scalar::from_bits(dtype, bits), self.digits) {
                _ if dtype == DType::Bool => (bits != 0).to_string(),
                (Scalar::Float(value), Some(digits)) => format!("{value:.digits$}"),
                (Scalar::Float(value), None) if dtype != DType::F64 => {
                    format!("{:?}", value as f32)
                }
                (value, _) => value.to_string(),
            };
            self.text(if index > 0 { ", " } else { "" });
            self.pieces.push((true, text));
        }
        Ok(())
    }
}
