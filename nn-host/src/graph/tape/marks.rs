//! The marks by which a recording knows its inputs and their views.
//!
//! A mark outlives its recording, in an output or a clone. So each recording takes the next ones
//! in a cycle, and a later one whose input has the same storage does not take that for its own.

use crate::error::ensure;
use crate::{Result, Tensor};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicUsize, Ordering};

const CYCLE: usize = u16::MAX as usize;

/// The same tensors with marks that follow one another.
pub(in crate::graph) fn mark(inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    ensure!(inputs.len() <= CYCLE, Invalid, "record: a graph takes at most {CYCLE} inputs");
    let first = NEXT.fetch_add(inputs.len(), Ordering::Relaxed) % CYCLE;
    let mark = |number: usize| NonZeroU16::MIN.saturating_add((number % CYCLE) as u16);
    Ok(inputs.iter().zip(first..).map(|(input, number)| input.marked(mark(number))).collect())
}

/// The position of the marked input that a tensor is a view of.
pub(super) fn position(inputs: &[Tensor], tensor: &Tensor) -> Option<usize> {
    let number = |tensor: &Tensor| Some(usize::from(tensor.mark()?.get()));
    let position = (number(tensor)? + CYCLE - number(inputs.first()?)?) % CYCLE;
    inputs.get(position)?.shares_storage(tensor).then_some(position)
}
