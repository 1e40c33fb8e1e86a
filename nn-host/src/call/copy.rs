//! The copy that adapters and compositions rest on: the plugin's kernel, or else the host's loop.

use super::execute::Job;
use super::launch::takes;
use super::plan::Plan;
use super::{Out, Request, packed};
use crate::context::Queue;
use crate::table::Row;
use crate::{Op, Result, Tensor};
use nn_plugin_api::abi;

impl Queue<'_> {
    pub(crate) fn row_major_copy(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.allocate(tensor.dtype(), &packed(tensor.shape())?)?;
        self.copy(tensor, &copy, 0.0)?;
        Ok(copy)
    }

    /// `target = factor * target + source`, for tensors of one shape that do not overlap. Unlike
    /// the operation, it never needs a copy itself.
    pub(crate) fn copy(&self, source: &Tensor, target: &Tensor, factor: f64) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        let mut refusal = None;
        if let Some(row) = self.copy_row(source, target, factor) {
            let (inputs, outputs) = ([source.into()], [Out::Accumulate(target, factor)]);
            let (request, mut plan) = (Request::new(Op::Copy, &inputs).to(&outputs), Plan::empty());
            plan.make(self.context, &request)?;
            let job = Job { request: &request, plan: &plan, outputs: &[Some(target.clone())] };
            refusal = self.launch(row, job)?;
            if refusal.is_none() {
                return Ok(());
            }
        }
        if !self.context.table.uses_host_memory() {
            self.admit_fallback(Op::Copy, source.dtype(), refusal.as_ref())?;
        }
        self.copy_on_host(source, target, factor)
    }

    fn copy_row(&self, source: &Tensor, target: &Tensor, factor: f64) -> Option<Row> {
        self.context.table.row(Op::Copy, target.dtype()).filter(|&row| {
            let accumulates = factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE);
            let fits = |t: &Tensor| takes(row, t.layout()) && !t.spans_foreign_bytes();
            accumulates && fits(source) && fits(target)
        })
    }

    /// Fails if strict mode would refuse a [`copy`](Self::copy). A call that writes in several
    /// steps asks before the first, so that a refusal leaves every tensor as it was.
    pub(super) fn check_copy(&self, source: &Tensor, target: &Tensor, factor: f64) -> Result<()> {
        let refused = self.context.options.strict
            && !self.context.table.uses_host_memory()
            && !target.is_empty()
            && self.copy_row(source, target, factor).is_none();
        if refused { self.admit_fallback(Op::Copy, target.dtype(), None) } else { Ok(()) }
    }
}
