//! Users' programs, each as one map or one fold.

use super::axes;
use super::copies::copy;
use crate::plan::{Fold, Operands, Place, Plan, Tensor, Walk};
use crate::shader::{Name, Translation, field, result_dtypes};
use nn_plugin_api::program::Code;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{DType, Layout, operands, params};

/// A program's walk, and the outputs that must be copied out of scratch memory after it.
struct Bound {
    walk: Walk,
    staged: Vec<[Tensor; 2]>,
}

impl Bound {
    fn new(
        plan: &mut Plan,
        call: &Call,
        translation: &Translation,
        shape: &[usize],
    ) -> Result<Self> {
        let Translation { program, body, .. } = translation;
        let mut walk = Walk::new(call.op().name(), shape)?;
        for index in 0..program.weight_count {
            let weight = call.source(program.tensor_count + index)?;
            walk.launch.table(Name::new("w", index), &weight, plan.limits)?;
        }
        for step in &program.body.instructions {
            let axis = step.immediate as usize;
            match step.code {
                Code::Index if !walk.has("index".into()) => {
                    walk.read("index", Tensor::numbering(shape, |_| true)?)?;
                }
                Code::Coordinate if !walk.has(Name::new("coordinate", axis)) => {
                    walk.read(
                        Name::new("coordinate", axis),
                        Tensor::numbering(shape, |a| a == axis)?,
                    )?;
                }
                _ => {}
            }
        }

        let mut outputs = Vec::new();
        for (index, dtype) in result_dtypes(&program.body).enumerate() {
            let unwanted = Tensor { dtype, ..Tensor::nowhere() };
            outputs.push(call.maybe_target(index).unwrap_or(unwanted));
        }
        let used = (0..program.tensor_count).filter(|&index| Name::new("x", index).is_in(body));
        let numbers: Vec<usize> = used.collect();
        let mut inputs =
            numbers.iter().map(|&index| call.source(index)).collect::<Result<Vec<_>>>()?;
        let values: Vec<DType> = outputs.iter().map(|output| output.dtype).collect();
        let staged = stage(plan, &mut inputs, &mut outputs)?;
        walk.may_vectorize = staged.is_none();
        for (index, (output, value)) in outputs.into_iter().zip(values).enumerate() {
            walk.write_from(Name::new("y", index), output, value)?;
        }
        for (index, input) in numbers.into_iter().zip(inputs) {
            walk.read(Name::new("x", index), input)?;
        }
        Ok(Self { walk, staged: staged.unwrap_or_default() })
    }
}

/// Where there are more operands than bindings, moves the last inputs into one scratch buffer and
/// the last outputs into another. It then gives each of those outputs after its stand-in.
fn stage(
    plan: &mut Plan,
    inputs: &mut [Tensor],
    outputs: &mut [Tensor],
) -> Result<Option<Vec<[Tensor; 2]>>> {
    let bound = |tensor: &Tensor| tensor.in_memory() && !tensor.layout.is_empty();
    let mut places: Vec<Place> = Vec::new();
    for tensor in outputs.iter().chain(&*inputs).filter(|tensor| bound(tensor)) {
        if !places.contains(&tensor.place) {
            places.push(tensor.place);
        }
    }
    if places.len() <= plan.limits.bindings {
        return Ok(None);
    }
    let direct = &places[..plan.limits.bindings - 2];
    let surplus = |tensor: &&mut Tensor| bound(tensor) && !direct.contains(&tensor.place);
    let dense = |t: &Tensor| Layout::contiguous(t.shape()).unwrap_or(t.layout);

    let inputs: Vec<&mut Tensor> = inputs.iter_mut().filter(surplus).collect();
    let distinct = inputs.iter().map(|x| x.first(|axis| x.layout.strides()[axis] == 0));
    let distinct = distinct.collect::<Result<Vec<_>>>()?;
    let copies = plan.temporaries(distinct.iter().map(|x| (x.dtype, dense(x))))?;
    for ((input, from), to) in inputs.into_iter().zip(distinct).zip(copies) {
        copy(plan, from, to)?;
        *input = to.broadcast(input.shape())?;
    }
    // Whole words, since smaller elements would need an atomic binding of their own.
    let outputs: Vec<&mut Tensor> = outputs.iter_mut().filter(surplus).collect();
    let stand_ins = plan.temporaries(outputs.iter().map(|y| (field(y.dtype), dense(y))))?;
    let pairs = outputs.into_iter().zip(stand_ins);
    Ok(Some(pairs.map(|(y, stand_in)| [stand_in, std::mem::replace(y, stand_in)]).collect()))
}

pub fn pointwise(plan: &mut Plan, call: &Call) -> Result<()> {
    let translation = plan.programs.get(call)?;
    let Some(y) = (0..call.output_count()).find_map(|index| call.maybe_target(index)) else {
        return Ok(());
    };
    let Bound { walk, staged } = Bound::new(plan, call, &translation, y.shape())?;
    walk.map(plan, translation.body.clone())?;
    staged.into_iter().try_for_each(|[from, to]| copy(plan, from, to))
}

pub fn pointwise_reduce(plan: &mut Plan, call: &Call) -> Result<()> {
    use operands::pointwise_reduce::X;
    let translation = plan.programs.get(call)?;
    let Translation { program, body, combine, finish } = &*translation;
    let x = call.source(X)?;
    let axes = axes(&call.params::<params::Reduce>()?.axes);
    let Bound { mut walk, staged } = Bound::new(plan, call, &translation, x.shape())?;
    if Name::from("reduce_item").is_in(body) {
        walk.read("reduce_item", Tensor::numbering(x.shape(), |axis| axes.contains(&axis))?)?;
    }
    walk.word("any", (!x.layout.is_empty()).into());
    let fields: Vec<DType> = result_dtypes(&program.body).map(field).collect();
    for index in 0..fields.len() {
        let alpha = call.input(program.tensor_count + program.weight_count + index)?.scalar();
        walk.launch.float(Name::new("alpha", index), alpha.map_or(1.0, |alpha| alpha.to_f64()));
    }
    let fold = Fold::new(&fields, body.clone(), combine.clone()).finish(finish.clone());
    fold.ordered(!translation.commutes()).turns(translation.turns()).plan(plan, walk, &axes)?;
    staged.into_iter().try_for_each(|[from, to]| copy(plan, from, to))
}
