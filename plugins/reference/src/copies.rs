//! Copies. Those that keep the dtype move bytes, so that every bit survives.

use crate::elementwise::apply_binary;
use crate::number::Number::Float;
use crate::operands::{Output, numbers, store};
use nn_plugin_api::sdk::{Call, Operand, Result};
use nn_plugin_api::{Op, params};

pub fn copy(call: &Call) -> Result<()> {
    call.write_bytes(0)?.copy_from_slice(call.read_bytes(0)?);
    Ok(())
}

pub fn cast(call: &Call) -> Result<()> {
    store(call, 0, numbers(call, 0)?)
}

/// The row-major numbers of the elements of `whole` that `part` covers, from `start` along `axis`.
fn places(
    whole: Operand,
    part: Operand,
    axis: usize,
    start: usize,
) -> impl Iterator<Item = usize> + use<> {
    let outer: usize = whole.shape()[..axis].iter().product();
    let inner: usize = whole.shape()[axis + 1..].iter().product();
    let (length, covered) = (whole.shape()[axis], part.shape()[axis]);
    (0..outer)
        .flat_map(move |o| (o * length + start) * inner..(o * length + start + covered) * inner)
}

fn paste(target: &mut [u8], source: &[u8], size: usize, places: impl Iterator<Item = usize>) {
    for (place, element) in places.zip(source.chunks_exact(size)) {
        target[place * size..][..size].copy_from_slice(element);
    }
}

pub fn cat(call: &Call) -> Result<()> {
    let axis = call.params::<params::Axis>()?.axis as usize;
    let (whole, y) = (call.output(0)?, call.write_bytes(0)?);
    let mut start = 0;
    for index in 0..call.input_count() {
        let part = call.input(index)?;
        paste(y, call.read_bytes(index)?, part.dtype().size(), places(whole, part, axis, start));
        start += part.shape()[axis];
    }
    Ok(())
}

pub fn slice_assign(call: &Call) -> Result<()> {
    let params::SliceAssign { axis, start, scale, .. } = call.params()?;
    let places = places(call.output(0)?, call.input(1)?, axis as usize, start as usize);
    if scale == 0.0 {
        paste(call.write_bytes(0)?, call.read_bytes(1)?, call.dtype().size(), places);
        return Ok(());
    }
    let scale = crate::elementwise::beside(call.dtype(), Float(scale));
    let target = Output::take(call, 0)?;
    let mut values: Vec<_> = target.view().numbers().collect();
    for (place, source) in places.zip(numbers(call, 1)?) {
        values[place] =
            apply_binary(Op::Add, apply_binary(Op::Mul, scale, values[place])?, source)?;
    }
    target.store(values)
}
