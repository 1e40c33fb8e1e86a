//! The differentiable operations, a file for each family.

mod attention;
mod convolution;
mod copies;
mod derived;
mod elementwise;
mod indexing;
mod losses;
mod norms;
mod operand;
mod ordering;
mod pooling;
mod positions;
mod products;
mod programs;
mod quantized;
mod reduce;
mod scans;
mod softmax;
mod tables;
mod views;

pub use operand::Operand;

use crate::precision::widen;
use crate::{Var, error};
use nn_host::{Call, Result, Tensor};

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

impl Var {
    /// What to save for a gradient that is found from `y`, the `function` of this value. In 16 bits,
    /// y may have become 0, 1 or infinite where its slope has not, so it is computed again in f32.
    fn unrounded(
        &self,
        y: &Tensor,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if y.dtype().is_half() && self.is_tracked() {
            function(&widen(self.value.clone())?)
        } else {
            Ok(y.clone())
        }
    }
}
