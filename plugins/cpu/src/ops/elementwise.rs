//! The named elementwise operations, as recipes of the engine.

use crate::Cpu;
use crate::engine::{Recipe, Source, Step, Value, map, steps};
use crate::view::Shared;
use crate::work::Work;
use nn_plugin_api::params::{ActivationBackward, Clamp, MaskedFill};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Op};
use smallvec::SmallVec;

/// The kernel of the unary and binary operations.
pub fn function(cpu: &Cpu, call: &Call) -> Result<()> {
    let step = steps::function(call.op(), call.dtype()).filter(|_| call.dtype() != DType::Bool);
    match step {
        Some(step) if run_flat(cpu, call, step)? => Ok(()),
        _ => Work::run(cpu, call, general),
    }
}

/// Runs one step straight over the operands, if they are all contiguous, and says whether it did.
#[inline]
fn run_flat(cpu: &Cpu, call: &Call, step: Step) -> Result<bool> {
    let (a, y) = (call.input(0)?, call.output(0)?);
    let b = call.optional_input(1).unwrap_or(a);
    let mut len = 1;
    for ((size, y), (&a, &b)) in
        y.layout().axes().zip(a.layout().strides().iter().zip(b.layout().strides())).rev()
    {
        if size != 1 && (y != len || a != len || b != len) {
            return Ok(false);
        }
        len *= size;
    }
    if y.factor() != 0.0 {
        return Ok(false);
    }
    let (isa, sizes) = (cpu.isa, [y.dtype().size(), a.dtype().size()]);
    let (y, a, b) =
        (Shared::from(y.address()), Shared::from(a.address()), Shared::from(b.address()));
    let part = |first: usize, len| {
        let from = [a.at(first * sizes[1]).cast_const(), b.at(first * sizes[1]), std::ptr::null()];
        // SAFETY: each operand has these elements, the parts are disjoint, and the host keeps the
        // output apart from the inputs or makes them the same view.
        unsafe { step(isa, len, y.at(first * sizes[0]), from) }
    };
    match cpu.pool.split(len, 2) {
        split if split.parts == 1 => part(0, len),
        split => split.ranges(|range| part(range.start, range.len())),
    }
    Ok(true)
}

/// The kernel of every named elementwise operation, for any strides, scalars and factor.
pub fn general(work: &Work) -> Result<()> {
    let (call, mut recipe) = (work.call, Recipe::default());
    let mut sources: SmallVec<[Source; 3]> = SmallVec::new();
    let mut args: SmallVec<[Value; 3]> = SmallVec::new();
    for input in (0..call.input_count()).filter_map(|index| call.optional_input(index)) {
        args.push(match input.scalar() {
            Some(value) => recipe.constant(value, input.dtype()),
            None => {
                sources.push(Source::Memory(input.into()));
                recipe.input(sources.len() - 1, input.dtype())
            }
        });
    }
    let dtype = call.dtype().widened();
    let value = match call.op() {
        Op::Where => recipe.step(steps::select(dtype), dtype, &args),
        Op::MaskedFill => {
            let fill = recipe.constant(call.params::<MaskedFill>()?.value, dtype);
            recipe.step(steps::select(dtype), dtype, &[args[1], fill, args[0]])
        }
        Op::Clamp => {
            let (Clamp { min, max, .. }, mut value) = (call.params()?, args[0]);
            for (op, bound) in [(Op::Maximum, min), (Op::Minimum, max)] {
                if let Some(bound) = bound.map(|bound| recipe.constant(bound, dtype)) {
                    value = recipe.function(op, &[value, bound])?;
                }
            }
            value
        }
        Op::ActivationBackward => {
            let kind = call.params::<ActivationBackward>()?.kind;
            let step = if dtype == DType::F64 {
                steps::slope::<f64>(kind)
            } else {
                steps::slope::<f32>(kind)
            };
            recipe.step(
                step.ok_or_else(|| Error::unsupported(format!("it has no gradient of {kind}")))?,
                dtype,
                &args,
            )
        }
        op => recipe.function(op, &args)?,
    };
    let y = call.output(0)?;
    // SAFETY: the host keeps the output apart from the inputs, or makes them the same view.
    unsafe { map(work, recipe, &sources, &[(value, y.into(), y.factor())]) }
}
