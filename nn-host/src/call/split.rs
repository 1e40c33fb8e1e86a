//! A call in pieces, where a large view would have to be copied to suit its kernel.

use super::execute::Job;
use super::launch::{formed, misfit, takes};
use super::{Form, Input, Out, Request};
use crate::context::Queue;
use crate::table::Row;
use crate::{Result, Tensor};
use std::ops::RangeInclusive;

/// The sizes of a copy that are worth avoiding. A piece's copy is smaller, and a larger view would
/// make too many pieces.
const BYTES: RangeInclusive<usize> = (16 << 20) + 1..=1 << 40;

/// The axes along which a call's results do not depend on each other.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    /// They are the first so many of each operand below, once it is broadcast, apart from `reduced`.
    pub rank: usize,
    pub reduced: Option<usize>,
    pub inputs: &'static [usize],
    /// Any other output is updated in place, or is a sum over the batch.
    pub outputs: &'static [usize],
}

impl Batch {
    pub fn leading(rank: usize, inputs: &'static [usize], outputs: &'static [usize]) -> Self {
        Self { rank, reduced: None, inputs, outputs }
    }

    /// The axis to cut and the length of a piece along it, if the call is better run in pieces.
    pub(super) fn cut(&self, job: Job, row: Option<Row>) -> Option<(usize, usize)> {
        let copied = self.inputs.iter().filter_map(|&index| {
            let layout = job.request.tensor(index)?.layout();
            let fits = formed(job.plan, index, layout, &mut None)
                .is_some_and(|layout| row.is_none_or(|row| takes(row, layout)));
            if fits { None } else { broadcast_input(job, index) }
        });
        let largest = copied.max_by_key(|input| input.bytes())?;
        let bytes = largest.bytes();
        let suits = |(index, output): (usize, &Tensor)| {
            let others = job.request.inputs.iter().enumerate();
            let mut others = others.filter(|&(input, _)| job.updates(index) != Some(input));
            let overlaps = others.any(|(_, x)| x.tensor().is_some_and(|x| x.may_overlap(output)));
            !overlaps
                && match self.outputs.contains(&index) {
                    true => output.bytes() < bytes,
                    // A sum in 16 bits would be rounded after each piece.
                    false => job.updates(index).is_some() || !output.dtype().is_half(),
                }
        };
        if !BYTES.contains(&bytes) || !job.targets().all(suits) {
            return None;
        }
        let shape = largest.shape();
        let axis = (0..self.rank).find(|&axis| shape[axis] > 1 && Some(axis) != self.reduced)?;
        Some((axis, ((BYTES.start() - 1) / (bytes / shape[axis])).max(1)))
    }
}

fn broadcast_input(job: Job, index: usize) -> Option<Tensor> {
    let input = job.request.tensor(index)?;
    match job.plan.forms(index).next() {
        Some(Form::Broadcast(shape)) => Some(input.with_layout(input.layout().broadcast(shape)?)),
        _ => Some(input.clone()),
    }
}

impl Queue<'_> {
    #[cold]
    pub(super) fn run_in_pieces(
        &self,
        job: Job,
        batch: &Batch,
        axis: usize,
        step: usize,
    ) -> Result<()> {
        let request = job.request;
        let first = batch.inputs.iter().find_map(|&index| broadcast_input(job, index));
        for start in (0..first.ok_or_else(misfit)?.shape()[axis]).step_by(step) {
            let piece = |tensor: &Tensor, is_cut: bool| {
                let lacks_reduced = tensor.rank() < batch.rank && batch.reduced < Some(axis);
                let axis = axis - usize::from(is_cut && lacks_reduced);
                if is_cut { tensor.slice(axis, start..start + step) } else { Ok(tensor.clone()) }
            };
            let inputs = (0..request.inputs.len()).map(|index| {
                let input = broadcast_input(job, index);
                input.map(|x| piece(&x, batch.inputs.contains(&index))).transpose()
            });
            let outputs = job.outputs.iter().enumerate().map(|(index, output)| {
                output.as_ref().map(|y| piece(y, batch.outputs.contains(&index))).transpose()
            });
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            let inputs: Vec<Input> = inputs.iter().map(|input| input.as_ref().into()).collect();
            let out = |(index, output): (usize, _)| {
                let is_sum = !batch.outputs.contains(&index) && job.updates(index).is_none();
                let factor = if is_sum && start > 0 { 1.0 } else { request.factor(index) };
                Option::as_ref(output).map_or(Out::Skip, |y| Out::Accumulate(y, factor))
            };
            let outputs: Vec<Out> = outputs.iter().enumerate().map(out).collect();
            self.run(Request { inputs: &inputs, outputs: &outputs, ..*request })?;
        }
        let replaced =
            |&(index, _): &(usize, _)| request.factor(index) == 0.0 && job.updates(index).is_none();
        for (_, target) in job.targets().filter(replaced) {
            self.mark_replaced(target);
        }
        Ok(())
    }

    /// Says that the parts just written are all of a tensor, which no earlier failure then spoils.
    pub(super) fn mark_replaced(&self, target: &Tensor) {
        if !self.context.table.uses_host_memory() {
            target.storage().mark(Some(&self.state.epoch.borrow()), target.bytes());
        }
    }
}
