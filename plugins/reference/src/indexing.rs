//! Elements and slices along an axis, by index. Every index is checked before anything is written.

use crate::arrays::{Output, View, numbers, position};
use crate::elementwise::apply_binary;
use crate::unknown;
use ndarray::{Dimension, IxDyn, indices};
// All four operations start with the same inputs, and the two that update have a source too.
use nn_plugin_api::operands::gather::{INDICES, X, out};
use nn_plugin_api::operands::scatter::SOURCE;
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Op, ScatterReduction, params};
use std::collections::HashMap;

/// The coordinates of each element of `shape` in row-major order, and those that its index leads to.
fn routes(call: &Call, shape: &[usize], axis: i64) -> Result<impl Iterator<Item = [IxDyn; 2]>> {
    let axis = axis as usize;
    let length = call.input(X)?.shape()[axis];
    let positions =
        numbers(call, INDICES)?.into_iter().map(|index| position("index", index, length));
    let positions = positions.collect::<Result<Vec<_>>>()?;
    let is_list = matches!(call.op(), Op::IndexSelect | Op::IndexAdd);
    Ok(indices(shape).into_iter().enumerate().map(move |(number, own)| {
        let mut indexed = own.clone();
        indexed[axis] = positions[if is_list { own[axis] } else { number }];
        [own, indexed]
    }))
}

/// The kernel of gather and index_select.
pub fn gather(call: &Call) -> Result<()> {
    let axis = call.params::<params::Axis>()?.axis;
    let x = View::of(call, X)?;
    let mut y = Output::take(call, out::Y)?;
    for [own, indexed] in routes(call, call.output(out::Y)?.shape(), axis)? {
        y.element(own.slice()).copy_from_slice(x.element(indexed.slice()));
    }
    Ok(())
}

/// The kernel of scatter and index_add.
pub fn scatter(call: &Call) -> Result<()> {
    use nn_plugin_api::operands::scatter::out::TARGET;
    let params::Scatter { axis, reduce, .. } = match call.op() {
        Op::Scatter => call.params()?,
        _ => {
            params::Scatter::new(call.params::<params::Axis>()?.axis).reduce(ScatterReduction::Add)
        }
    };
    let routes = routes(call, call.input(SOURCE)?.shape(), axis)?;
    let source = View::of(call, SOURCE)?;
    let mut target = Output::take(call, TARGET)?;
    let combine = match reduce {
        ScatterReduction::None => {
            for [own, indexed] in routes {
                target.element(indexed.slice()).copy_from_slice(source.element(own.slice()));
            }
            return Ok(());
        }
        ScatterReduction::Add => Op::Add,
        ScatterReduction::Max => Op::Maximum,
        ScatterReduction::Min => Op::Minimum,
        other => return Err(unknown(other)),
    };
    let mut results = HashMap::new();
    for [own, indexed] in routes {
        let old = target.view().get(indexed.slice());
        let result = results.entry(indexed).or_insert(old);
        *result = apply_binary(combine, *result, source.get(own.slice()))?;
    }
    for (indexed, result) in results {
        target.set(indexed.slice(), result);
    }
    Ok(())
}
