//! Copies. Those that keep the dtype move bytes, so that every bit survives.

use crate::arrays::{Output, View, numbers, store};
use crate::elementwise::apply_binary;
use crate::number::Number::Float;
use crate::unknown;
use ndarray::{Dimension, indices};
use nn_plugin_api::sdk::{Call, Operand, Result};
use nn_plugin_api::{Op, PadMode, operands, params};

pub fn copy(call: &Call) -> Result<()> {
    use operands::copy::{X, out};
    call.write_bytes(out::Y)?.copy_from_slice(call.read_bytes(X)?);
    Ok(())
}

pub fn cast(call: &Call) -> Result<()> {
    use operands::cast::{X, out};
    store(call, out::Y, numbers(call, X)?)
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
    use operands::cat::out;
    let axis = call.params::<params::Axis>()?.axis as usize;
    let whole = call.output(out::Y)?;
    let y = call.write_bytes(out::Y)?;
    let mut start = 0;
    for index in 0..call.input_count() {
        let part = call.input(index)?;
        paste(y, call.read_bytes(index)?, part.dtype().size(), places(whole, part, axis, start));
        start += part.shape()[axis];
    }
    Ok(())
}

pub fn slice_assign(call: &Call) -> Result<()> {
    use operands::slice_assign::{SOURCE, out};
    let params::SliceAssign { axis, start, scale, .. } = call.params()?;
    let places =
        places(call.output(out::TARGET)?, call.input(SOURCE)?, axis as usize, start as usize);
    if scale == 0.0 {
        let size = call.dtype().size();
        paste(call.write_bytes(out::TARGET)?, call.read_bytes(SOURCE)?, size, places);
        return Ok(());
    }
    let scale = crate::elementwise::beside(call.dtype(), Float(scale));
    let target = Output::take(call, out::TARGET)?;
    let mut values: Vec<_> = target.view().numbers().collect();
    for (place, source) in places.zip(numbers(call, SOURCE)?) {
        values[place] =
            apply_binary(Op::Add, apply_binary(Op::Mul, scale, values[place])?, source)?;
    }
    target.store(values)
}

pub fn flip(call: &Call) -> Result<()> {
    use operands::flip::{X, out};
    let axes = call.params::<params::Flip>()?.axes;
    let shape = call.input(X)?.shape();
    let x = View::of(call, X)?;
    let mut y = Output::take(call, out::Y)?;
    for to in indices(&shape[..]) {
        let mut from = to.clone();
        for axis in axes.iter().map(|&axis| axis as usize) {
            from[axis] = shape[axis] - 1 - to[axis];
        }
        y.element(to.slice()).copy_from_slice(x.element(from.slice()));
    }
    Ok(())
}

pub fn pad(call: &Call) -> Result<()> {
    use operands::pad::{X, out};
    let params::Pad { axis, before, mode, value, .. } = call.params()?;
    let axis = axis as usize;
    let last = call.input(X)?.shape()[axis] as i64 - 1;
    let x = View::of(call, X)?;
    let mut y = Output::take(call, out::Y)?;
    for to in indices(&call.output(out::Y)?.shape()[..]) {
        let at = to[axis] as i64 - before;
        let mut from = to.clone();
        from[axis] = match mode {
            _ if (0..=last).contains(&at) => at,
            PadMode::Constant => {
                y.set(to.slice(), value.into());
                continue;
            }
            PadMode::Reflect => last - (last - at.abs()).abs(),
            PadMode::Replicate => at.clamp(0, last),
            other => return Err(unknown(other)),
        } as usize;
        y.element(to.slice()).copy_from_slice(x.element(from.slice()));
    }
    Ok(())
}
