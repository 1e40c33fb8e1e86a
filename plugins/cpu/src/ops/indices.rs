//! Indices and labels, read where they lie.

use crate::work::Work;
use nn_plugin_api::DType;
use nn_plugin_api::sdk::{Error, Result};

#[derive(Clone, Copy)]
enum Values<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// Indices that have been checked to be in range, or else to be the one that is ignored.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    values: Values<'a>,
    stride: usize,
    ignored: Option<i64>,
    pub len: usize,
    /// How many are not ignored.
    pub counted: usize,
}

impl<'a> Indices<'a> {
    /// An input of rank 1, whose entries must be below `bound`.
    pub fn new(work: &Work<'a>, input: usize, bound: usize, ignored: Option<i64>) -> Result<Self> {
        let operand = work.call.input(input)?;
        let values = match operand.dtype() {
            DType::I32 => Values::I32(work.call.read(input)?),
            _ => Values::I64(work.call.read(input)?),
        };
        let ([len], stride) = (operand.dims()?, operand.layout().strides()[0]);
        let mut indices = Self { values, stride, ignored, len, counted: 0 };
        for position in 0..len {
            let Some(index) = indices.get(position) else { continue };
            if index >= bound {
                let value = index as i64;
                return Err(Error::invalid(format!(
                    "index {value}, at position {position}, is out of range for {bound} entries"
                )));
            }
            indices.counted += 1;
        }
        Ok(indices)
    }

    /// The index at a position, unless it is ignored.
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<usize> {
        let value = match self.values {
            Values::I32(values) => values[position * self.stride].into(),
            Values::I64(values) => values[position * self.stride],
        };
        (Some(value) != self.ignored).then_some(value as usize)
    }
}
