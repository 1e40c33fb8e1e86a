//! Sorting along the middle axis of `[outer, length, inner]`. topk keeps the start of the sort.

use crate::arrays::{Output, View};
use crate::number::Number;
use ndarray::indices;
// topk has the same operands.
use nn_plugin_api::operands::sort::{X, out};
use nn_plugin_api::sdk::{Call, Result};
use nn_plugin_api::{Op, params};
use std::cmp::Ordering;

/// The usual order, with every NaN after all else.
fn ascending(a: Number, b: Number) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

pub fn sort(call: &Call) -> Result<()> {
    let descending = match call.op() {
        Op::Topk => call.params::<params::Topk>()?.largest,
        _ => call.params::<params::Sort>()?.descending,
    };
    let [outer, length, inner] = call.input(X)?.dims()?;
    let [_, kept, _] = call.output(out::VALUES)?.dims()?;
    let x = View::of(call, X)?;
    let mut values = Output::take(call, out::VALUES)?;
    let mut positions = Output::take(call, out::INDICES)?;
    for (o, i) in indices([outer, inner]) {
        let mut lane: Vec<_> = (0..length).map(|at| (at, x.get(&[o, at, i]))).collect();
        lane.sort_by(|a, b| if descending { ascending(b.1, a.1) } else { ascending(a.1, b.1) });
        for (rank, &(at, _)) in lane[..kept].iter().enumerate() {
            values.element(&[o, rank, i]).copy_from_slice(x.element(&[o, at, i]));
            positions.set(&[o, rank, i], at.into());
        }
    }
    Ok(())
}
