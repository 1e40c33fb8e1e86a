//! Users' programs, as recipes of the engine.

use crate::engine::{Fold, Recipe, Source, Value, map, map_on_stack};
use crate::grid::Region;
use crate::view::{View, row_major};
use crate::work::Work;
use nn_plugin_api::params::Reduce;
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Dims, Layout, Op, operands};

/// The layout whose offsets count row-major along `axes` of a shape.
fn counting(shape: &Dims, axes: &[usize]) -> Result<Source<'static>> {
    let inner = row_major(&axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
    let mut strides = shape.map(|_| 0);
    axes.iter().zip(inner.strides()).for_each(|(&axis, &stride)| strides[axis] = stride);
    Layout::new(shape, &strides, 0)
        .map(Source::Offsets)
        .ok_or_else(|| Error::internal("a position overflows"))
}

fn weight(
    call: &Call,
    program: &Program,
    recipe: &mut Recipe,
    step: &Instruction,
) -> Result<Value> {
    let value = call.input(program.tensor_count + step.immediate as usize)?.scalar();
    Ok(recipe.constant(value.ok_or_else(|| Error::internal("a weight is no scalar"))?, step.dtype))
}

/// The body's recipe, its results, and the sources that it uses.
fn body<'a>(
    call: &Call<'a>,
    program: &Program,
    shape: &Dims,
    reduced: &[usize],
) -> Result<(Recipe, Vec<Value>, Vec<Source<'a>>)> {
    let (mut recipe, mut sources) = (Recipe::default(), Vec::new());
    let results = recipe.block(&program.body, |recipe, step| {
        let source = match step.code {
            Code::Weight => return weight(call, program, recipe, step),
            Code::Input => Source::Memory(call.input(step.immediate as usize)?.into()),
            Code::Index => Source::Offsets(row_major(shape)),
            Code::Coordinate => counting(shape, &[step.immediate as usize])?,
            _ => counting(shape, reduced)?,
        };
        sources.push(source);
        let number = sources.len() - 1;
        Ok(if source.dtype() == DType::Bool {
            recipe.input(number, DType::Bool)
        } else {
            recipe.raw(number, source.dtype())
        })
    })?;
    Ok((recipe, results, sources))
}

pub fn pointwise(work: &Work) -> Result<()> {
    use operands::pointwise::out;
    let (recipe, results, sources) =
        body(work.call, &work.call.program()?, work.call.output(out::Y)?.shape(), &[])?;
    let outputs = results.into_iter().enumerate().map(|(index, value)| {
        let output = work.call.output(index)?;
        Ok((value, View::from(output), output.factor()))
    });
    // SAFETY: the host keeps the outputs apart, and apart from each input unless they are the same view.
    unsafe { map(work, recipe, &sources, &outputs.collect::<Result<Vec<_>>>()?) }
}

pub fn pointwise_reduce(work: &Work) -> Result<()> {
    use operands::pointwise_reduce::X;
    let (call, program) = (work.call, work.call.program()?);
    let (shape, axes) =
        (call.input(X)?.shape(), call.params::<Reduce>()?.axes.map(|axis| axis as usize));
    let (mut body, results, sources) = body(call, &program, shape, &axes)?;
    results.into_iter().for_each(|value| body.result(value));
    let folding = |block: &Block| -> Result<Recipe> {
        let mut recipe = Recipe::default();
        let results = recipe.block(block, |recipe, step| match step.code {
            Code::Weight => weight(call, &program, recipe, step),
            Code::Input => Ok(recipe.raw(step.immediate as usize, step.dtype)),
            _ => Err(Error::unsupported("a position is used outside the body")),
        })?;
        results.into_iter().for_each(|value| recipe.result(value));
        Ok(recipe)
    };
    let fold = Fold { body, init: folding(&program.init)?, combine: folding(&program.combine)? };

    let mut outputs = Vec::new();
    for index in 0..call.output_count() {
        let alpha = call.input(program.tensor_count + program.weight_count + index)?.scalar();
        let output = call.output(index)?;
        outputs.push((View::from(output), alpha, output.factor()));
    }
    let deliver = |region: &Region, totals: &[View]| {
        for (total, &(output, alpha, factor)) in totals.iter().zip(&outputs) {
            let mut recipe = Recipe::default();
            let mut value = recipe.raw(0, total.dtype);
            if let Some(alpha) = alpha.filter(|a| total.dtype.is_float() && a.to_f64() != 1.0) {
                let args = [value, recipe.constant(alpha, total.dtype)];
                value = recipe.function(Op::Mul, &args).expect("totals that are floats multiply");
            }
            let output = (value, output.region(region), factor);
            // SAFETY: the totals are temporary memory, and nothing else uses the output.
            unsafe { map_on_stack(work.pool, work.isa, recipe, Source::Memory(*total), output) };
        }
    };
    // SAFETY: this row is not in place, so the host keeps the outputs apart from the sources.
    unsafe { fold.run(work, &sources, shape, &axes, deliver) }
}
