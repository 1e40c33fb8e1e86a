//! Copies, casts, and joining and filling along an axis.

use crate::engine::{Recipe, Source, convert, map};
use crate::view::View;
use crate::work::Work;
use nn_plugin_api::Op;
use nn_plugin_api::operands;
use nn_plugin_api::params::{Axis, SliceAssign};
use nn_plugin_api::sdk::Result;

/// The kernel of copy and cast.
pub fn copy(work: &Work) -> Result<()> {
    use operands::copy::{X, out};
    let (x, y) = (work.call.input(X)?, work.call.output(out::Y)?);
    // SAFETY: the host keeps them apart, or makes them the same view.
    unsafe { convert(work.pool, work.isa, x.into(), y.into(), y.factor()) };
    Ok(())
}

pub fn cat(work: &Work) -> Result<()> {
    use operands::cat::out;
    let (axis, y) = (work.call.params::<Axis>()?.axis as usize, work.call.output(out::Y)?);
    let mut start = 0;
    for index in 0..work.call.input_count() {
        let x = work.call.input(index)?;
        let place = View::from(y).narrow(axis, start, x.shape()[axis]);
        // SAFETY: the host keeps the output apart from the inputs.
        unsafe { convert(work.pool, work.isa, x.into(), place, y.factor()) };
        start += x.shape()[axis];
    }
    Ok(())
}

pub fn slice_assign(work: &Work) -> Result<()> {
    use operands::slice_assign::{SOURCE, out};
    let SliceAssign { axis, start, scale, .. } = work.call.params()?;
    let (source, target, axis) =
        (work.call.input(SOURCE)?, work.call.output(out::TARGET)?, axis as usize);
    let place = View::from(target).narrow(axis, start as usize, source.shape()[axis]);
    if target.dtype().is_float() || scale == 0.0 || place.layout.is_empty() {
        // SAFETY: the host keeps the target apart from the source.
        unsafe { convert(work.pool, work.isa, source.into(), place, scale) };
        return Ok(());
    }
    let (mut recipe, dtype) = (Recipe::default(), target.dtype());
    let args = [recipe.input(0, dtype), recipe.constant(scale.into(), dtype)];
    let args = [recipe.function(Op::Mul, &args)?, recipe.input(1, dtype)];
    let value = recipe.function(Op::Add, &args)?;
    // SAFETY: as above, and the first source is the output's own view.
    unsafe {
        map(
            work,
            recipe,
            &[Source::Memory(place), Source::Memory(source.into())],
            &[(value, place, 0.0)],
        )
    }
}
