//! A call in pieces, where a large view would have to be copied to suit its kernel.

use super::{Lowering, takes};
use crate::call::command::Command;
use crate::call::{Batch, Input, Job, Out, Request, Step, Support};
use crate::table::Row;
use crate::{Result, Tensor};
use nn_plugin_api::abi;
use std::ops::RangeInclusive;

/// The sizes of a copy that are worth avoiding. A piece's copy is smaller, and a larger view would
/// make too many pieces.
const BYTES: RangeInclusive<usize> = (16 << 20) + 1..=1 << 40;

/// How a call is cut into pieces.
pub(super) struct Cut<'a> {
    batch: &'a Batch,
    axis: usize,
    /// The length of that axis, and that of a piece.
    len: usize,
    step: usize,
}

impl Batch {
    /// How to cut a call, if that is better than to run it whole.
    #[inline]
    pub(super) fn cut(&self, job: Job, row: Option<Row>) -> Option<Cut<'_>> {
        let any_strides = row.is_none_or(|row| row.has(abi::NN_ROW_STRIDED));
        if any_strides && job.checked.steps.is_empty() {
            return None;
        }
        let copied = self.inputs.iter().filter_map(|&index| {
            let layout = job.request.tensor(index)?.layout();
            let fits = (any_strides && layout.is_contiguous())
                || (job.checked.kernel_layout(index, layout, &mut None))
                    .is_some_and(|layout| row.is_none_or(|row| takes(row, layout)));
            if fits { None } else { broadcast_input(job, index) }
        });
        self.cut_for(job, &copied.max_by_key(Tensor::bytes)?)
    }

    /// The same, where this is the largest input that would be copied.
    #[cold]
    fn cut_for(&self, job: Job, copied: &Tensor) -> Option<Cut<'_>> {
        let bytes = copied.bytes();
        let suits = |(index, output): (usize, &Tensor)| {
            let updated = job.request.updates(index);
            let others = (0..job.request.inputs.len()).filter(|&input| updated != Some(input));
            let mut others = others.filter_map(|input| job.request.tensor(input));
            !others.any(|input| input.may_overlap(output))
                && match self.outputs.contains(&index) {
                    true => output.bytes() < bytes,
                    // A sum in 16 bits would be rounded after each piece.
                    false => !output.dtype().is_half(),
                }
        };
        if !BYTES.contains(&bytes) || !job.targets().all(suits) {
            return None;
        }
        let shape = copied.shape();
        let axis = (0..self.rank).find(|&axis| shape[axis] > 1 && Some(axis) != self.reduced)?;
        let step = ((BYTES.start() - 1) / (bytes / shape[axis])).max(1);
        Some(Cut { batch: self, axis, len: shape[axis], step })
    }
}

fn broadcast_input(job: Job, index: usize) -> Option<Tensor> {
    let input = job.request.tensor(index)?;
    match job.checked.steps(index).next() {
        Some(Step::Broadcast(shape)) => Some(input.with_layout(input.layout().broadcast(shape)?)),
        _ => Some(input.clone()),
    }
}

impl Lowering<'_> {
    pub(super) fn in_pieces(&self, job: Job, cut: &Cut) -> Result<Support> {
        let (request, &Cut { batch, axis, len, step }) = (job.request, cut);
        let mut worst = Support::Native;
        for start in (0..len).step_by(step) {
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
                let is_sum = !batch.outputs.contains(&index) && request.updates(index).is_none();
                let factor = if is_sum && start > 0 { 1.0 } else { request.factor(index) };
                Option::as_ref(output).map_or(Out::Skip, |y| Out::Accumulate(y, factor))
            };
            let outputs: Vec<Out> = outputs.iter().enumerate().map(out).collect();
            let (support, _) =
                self.call(Request { inputs: &inputs, outputs: &outputs, ..*request })?;
            worst = worst.max(support);
        }
        for (_, target) in job.targets().filter(|&(index, _)| job.replaces(index)) {
            self.emit(Command::Replaced(target))?;
        }
        Ok(worst)
    }
}
