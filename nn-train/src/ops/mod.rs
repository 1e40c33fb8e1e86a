//! The differentiable operations, a file for each family.

mod attention;
mod convolution;
mod copies;
mod elementwise;
mod losses;
mod norms;
mod operand;
mod pooling;
mod products;
mod reduce;
mod softmax;
mod tables;
mod views;

pub use operand::Operand;

use crate::{Var, error};
use nn_host::{Call, Dims, Result, Tensor};

/// A tensor's shape, to keep without the tensor.
pub(crate) fn dims(tensor: &Tensor) -> Dims {
    Dims::new(tensor.shape()).unwrap_or_default()
}

/// The tensor of an optional input.
fn value(var: Option<&Var>) -> Option<&Tensor> {
    var.map(Var::value)
}

/// Whether an operation on these inputs will be recorded.
fn any_tracked(inputs: &[Option<&Var>]) -> bool {
    inputs.iter().flatten().any(|input| input.is_tracked())
}

/// An axis that an operation has accepted, counted from the front.
fn from_front(axis: i64, rank: usize) -> usize {
    axis.rem_euclid(rank.max(1) as i64) as usize
}

/// Runs a call, and gives its result and its optional second output.
fn run_pair(call: Call) -> Result<(Tensor, Option<Tensor>)> {
    let mut outputs = call.run()?.into_iter();
    let first = outputs.next().flatten().ok_or_else(|| error!(Invalid, "a call gave no result"))?;
    Ok((first, outputs.next().flatten()))
}
