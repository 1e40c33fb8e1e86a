//! The arguments of the two program operations, which a by-name call cannot carry.

use crate::case::Case;
use nn_host::{Backend, Out, Result, Tensor};

pub(crate) fn call(
    case: &Case,
    backend: &Backend,
    inputs: &[Option<&Tensor>],
    outs: &[Out],
) -> Result<Vec<Option<Tensor>>> {
    backend.call(case.op).inputs(inputs.iter().copied()).outputs(outs.iter().copied()).run()
}
