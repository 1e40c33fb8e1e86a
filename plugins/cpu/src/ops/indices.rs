//! Indices and labels, read where they lie.

use crate::lines::Lines;
use crate::simd::simd;
use crate::view::{View, in_order};
use crate::work::Work;
use nn_plugin_api::DType;
use nn_plugin_api::sdk::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most terms that are added to an f32 where it lies.
pub const FEW_TERMS: usize = 64;

#[derive(Clone, Copy)]
enum Values<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

impl<'a> Values<'a> {
    fn of(work: &Work<'a>, input: usize) -> Result<Self> {
        Ok(match work.call.input(input)?.dtype() {
            DType::I32 => Self::I32(work.call.read(input)?),
            _ => Self::I64(work.call.read(input)?),
        })
    }

    #[inline(always)]
    fn get(self, offset: usize) -> i64 {
        match self {
            Self::I32(values) => values[offset].into(),
            Self::I64(values) => values[offset],
        }
    }
}

fn out_of_range(index: i64, position: usize, bound: usize) -> Error {
    Error::invalid(format!(
        "index {index}, at position {position}, is out of range for {bound} entries"
    ))
}

/// An input of any rank, once all its entries are known to be below `bound`.
pub fn checked<'a>(work: &Work<'a>, input: usize, bound: usize) -> Result<View<'a>> {
    let (view, values) = (View::from(work.call.input(input)?), Values::of(work, input)?);
    // This is negative for an index that is out of range. Unlike comparisons, it vectorizes anywhere.
    let margin = move |index: i64| index | (bound as i64 - 1).wrapping_sub(index);
    let distinct = view.layout.keep_axes(|&axis| view.layout.strides()[axis] != 0);
    let lines = Lines::new([in_order(&distinct, &distinct.stride_order())]);
    let is_wrong = AtomicBool::new(false);
    let isa = work.isa;
    work.pool.split(lines.len, 1).ranges(|own| {
        let mut all = 0;
        lines.each(own, |[start], [step], len| {
            all |= match step {
                1 => simd!(isa, f32, |l| match values {
                    Values::I32(x) =>
                        x[start..][..len].iter().fold(0, |all, &x| all | margin(x.into())),
                    Values::I64(x) => x[start..][..len].iter().fold(0, |all, &x| all | margin(x)),
                }),
                _ => (0..len).fold(0, |all, i| all | margin(values.get(start + i * step))),
            }
        });
        is_wrong.fetch_or(all < 0, Relaxed);
    });
    if is_wrong.into_inner() {
        let mut all = view.layout.offsets().map(|offset| values.get(offset)).enumerate();
        if let Some((position, index)) = all.find(|&(_, index)| margin(index) < 0) {
            return Err(out_of_range(index, position, bound));
        }
    }
    Ok(view)
}

/// Whether no entry is named more than [`FEW_TERMS`] times along an axis of some checked indices.
/// Entries and columns share counters, so this can be false where none is.
pub fn repeat_little(work: &Work, input: usize, axis: usize, bound: usize) -> Result<bool> {
    let (layout, values) = (work.call.input(input)?.layout(), Values::of(work, input)?);
    let lines = Lines::new([layout.keep_axes(|&own| own == axis || layout.strides()[own] != 0)]);
    let counters = bound.min((lines.len / 8).clamp(4 << 10, 4 << 20)).next_power_of_two();
    if lines.len > counters * FEW_TERMS / 2 {
        return Ok(false);
    }
    let counts = work.buffer::<u8>(counters)?;
    counts.fill(0);
    lines.each(0..lines.len, |[start], [step], len| {
        for i in 0..len {
            let count = &mut counts[values.get(start + i * step) as usize & (counters - 1)];
            *count = count.saturating_add(1);
        }
    });
    Ok(counts.iter().copied().max().is_none_or(|most| usize::from(most) <= FEW_TERMS))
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
        Self::along(work, input, 0, bound, ignored)
    }

    /// The same for an input that varies along one axis only.
    pub fn along(
        work: &Work<'a>,
        input: usize,
        axis: usize,
        bound: usize,
        ignored: Option<i64>,
    ) -> Result<Self> {
        let (layout, values) = (work.call.input(input)?.layout(), Values::of(work, input)?);
        let (len, stride) = (layout.shape()[axis], layout.strides()[axis]);
        let mut indices = Self { values, stride, ignored, len, counted: 0 };
        for position in 0..len {
            let Some(index) = indices.get(position) else { continue };
            if index >= bound {
                return Err(out_of_range(index as i64, position, bound));
            }
            indices.counted += 1;
        }
        Ok(indices)
    }

    /// The index at a position, unless it is ignored.
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<usize> {
        let value = self.values.get(position * self.stride);
        (Some(value) != self.ignored).then_some(value as usize)
    }
}
