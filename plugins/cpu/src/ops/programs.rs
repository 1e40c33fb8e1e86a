//! Users' programs, as recipes of the engine.

use crate::engine::{Fold, Formula, Recipe, Source, Value, map, map_on_stack};
use crate::grid::Region;
use crate::reduction::{Elements, Extremes, Ranked, Reduction, Sums};
use crate::simd::Real;
use crate::staging::Output;
use crate::view::{View, row_major};
use crate::work::Work;
use nn_plugin_api::params::Reduce;
use nn_plugin_api::program::{Block, Code, Instruction, Program};
use nn_plugin_api::sdk::{Call, Error, Result};
use nn_plugin_api::{DType, Dims, Layout, Op, Scalar, operands};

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

/// The recipe of `init` or of `combine`, and its results.
fn folding(call: &Call, program: &Program, block: &Block) -> Result<(Recipe, Vec<Value>)> {
    let mut recipe = Recipe::default();
    let results = recipe.block(block, |recipe, step| match step.code {
        Code::Weight => weight(call, program, recipe, step),
        Code::Input => Ok(recipe.raw(step.immediate as usize, step.dtype)),
        _ => Err(Error::unsupported("a position is used outside the body")),
    })?;
    Ok((recipe, results))
}

/// What the reduced value of an output is multiplied by.
fn alpha(call: &Call, program: &Program, output: usize) -> Result<Option<Scalar>> {
    Ok(call.input(program.tensor_count + program.weight_count + output)?.scalar())
}

/// The operation by which each result is combined, if all are sums or extremes of `T` by themselves.
fn plain_combinations<T: Real>(combine: &Block) -> Option<Vec<Op>> {
    let instruction = |value: u32| &combine.instructions[value as usize];
    let input = |value| Some(instruction(value)).filter(|own| own.code == Code::Input);
    let each = combine.results.iter().zip(0..).map(|(&result, earlier)| {
        let (own, later) = (instruction(result), earlier + combine.results.len() as u64);
        let &[a, b] = own.args() else { return None };
        let sides = [input(a)?.immediate, input(b)?.immediate];
        let is_plain =
            own.dtype == T::DTYPE && (sides == [earlier, later] || sides == [later, earlier]);
        own.op().filter(|op| is_plain && matches!(op, Op::Add | Op::Maximum | Op::Minimum))
    });
    each.collect()
}

/// Runs such a program as the named reductions run, with its body in the place of their input.
fn reduce_plainly<T: Real + Ranked>(
    work: &Work,
    program: &Program,
    (shape, axes): (&Dims, &[usize]),
    combinations: &[Op],
) -> Result<()> {
    let call = work.call;
    let (init, values) = folding(call, program, &program.init)?;
    let mut firsts = vec![T::ZERO; values.len()];
    let places = firsts.chunks_mut(1).map(|first| View::of(first, row_major(&[])));
    let outputs: Vec<_> =
        values.into_iter().zip(places).map(|(value, to)| (value, to, 0.0)).collect();
    // SAFETY: the outputs are this function's own, and there are no sources.
    unsafe { map(work, init, &[], &outputs) }?;

    // All take their memory before any writes.
    let mut runs: Vec<Box<dyn FnOnce()>> = Vec::new();
    for (index, (&op, &first)) in combinations.iter().zip(&firsts).enumerate() {
        let (recipe, results, sources) = body(call, program, shape, axes)?;
        let formula = Formula::new(work.isa, recipe, sources.len(), results[index]);
        let elements = Elements { sources: sources.into(), formula: Some(formula) };
        let (results, y) = (call.output(index)?.layout(), Output::<T>::new(work, index)?);
        let alpha = T::of(alpha(call, program, index)?.map_or(1.0, Scalar::to_f64));
        let factor = work.factor::<T>(index);
        let set = move |y: &mut T, value: T| y.accumulate(factor, alpha * value);
        if op == Op::Add {
            let reduction = Reduction::<T, _>::of(work, elements, shape, results)?;
            let set = move |y: &mut T, sum| set(y, T::of(Sums::plus(sum, first.get())));
            runs.push(Box::new(move || reduction.store(&Sums::PLAIN, y, set)));
        } else {
            let reduction = Reduction::<T, _>::of(work, elements, shape, results)?;
            let smallest = op == Op::Minimum;
            let set =
                move |y: &mut T, key| set(y, T::of_key(first.key(smallest).max(key), smallest));
            runs.push(Box::new(move || reduction.store(&Extremes { smallest }, y, set)));
        }
    }
    runs.into_iter().for_each(|run| run());
    Ok(())
}

pub fn pointwise_reduce(work: &Work) -> Result<()> {
    use operands::pointwise_reduce::X;
    let (call, program) = (work.call, work.call.program()?);
    let (shape, axes) =
        (call.input(X)?.shape(), call.params::<Reduce>()?.axes.map(|axis| axis as usize));
    if let Some(combinations) = plain_combinations::<f32>(&program.combine) {
        return reduce_plainly::<f32>(work, &program, (shape, &axes), &combinations);
    }
    if let Some(combinations) = plain_combinations::<f64>(&program.combine) {
        return reduce_plainly::<f64>(work, &program, (shape, &axes), &combinations);
    }
    let finished = |(mut recipe, results): (Recipe, Vec<Value>)| {
        results.into_iter().for_each(|value| recipe.result(value));
        recipe
    };
    let (recipe, results, sources) = body(call, &program, shape, &axes)?;
    let fold = Fold {
        body: finished((recipe, results)),
        init: finished(folding(call, &program, &program.init)?),
        combine: finished(folding(call, &program, &program.combine)?),
    };

    let mut outputs = Vec::new();
    for index in 0..call.output_count() {
        let output = call.output(index)?;
        outputs.push((View::from(output), alpha(call, &program, index)?, output.factor()));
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
