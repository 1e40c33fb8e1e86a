//! The copy that adapters and compositions rest on: the plugin's kernel, or else the host's loop.

use super::{Lowering, takes};
use crate::call::command::{Access, Command, Header, Missing, Operands};
use crate::call::{Job, inconsistent};
use crate::layouts::packed;
use crate::{ErrorKind, Op, Result, Tensor};
use nn_plugin_api::abi;

impl Lowering<'_> {
    /// `target = factor * target + source`, for tensors of one shape and dtype that do not overlap.
    /// Unlike the operation, it never needs a copy itself.
    pub fn copy(&self, source: &Tensor, target: &Tensor, factor: f64) -> Result<()> {
        let dtype = target.dtype();
        if (source.dtype(), source.shape()) != (dtype, target.shape()) || source.may_overlap(target)
        {
            return Err(inconsistent());
        }
        if target.is_empty() {
            return Ok(());
        }
        let row = self.table.row(Op::Copy, dtype).filter(|&row| {
            let fits = |t: &Tensor| takes(row, t.layout()) && !t.spans_foreign_bytes();
            (factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE)) && fits(source) && fits(target)
        });
        let mut refusal = None;
        if let Some(row) = row {
            let access =
                if factor == 0.0 { Access::Replace(target.bytes()) } else { Access::Update };
            let mut operands = Operands::new();
            operands.push_view(target, target.layout(), factor, access);
            operands.push_view(source, source.layout(), 0.0, Access::Read);
            // SAFETY: the two were just found to agree, to be apart and to fit the row. A target is
            // a temporary, or part of a tensor that was checked to be writable.
            let kernel = unsafe { operands.kernel(Header::plain(Op::Copy, dtype, row)) };
            match self.emit(Command::Kernel(kernel)) {
                Err(error) if error.kind() == ErrorKind::Unsupported => refusal = Some(error),
                outcome => return outcome,
            }
        }
        let why = Missing { op: Op::Copy, dtype, refusal: refusal.as_ref() };
        if !self.table.uses_host_memory() {
            self.allow_fallback(why)?;
        }
        self.emit(Command::HostCopy { source, target, factor, why })
    }

    pub fn row_major_copy(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.temporary(tensor.dtype(), &packed(tensor.shape())?);
        self.copy(tensor, &copy, 0.0)?;
        Ok(copy)
    }

    /// The same elements under another shape: a view if strides can express it, or else a copy.
    pub fn reshape(&self, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        match tensor.layout().reshape(shape) {
            Some(layout) => Ok(tensor.with_layout(layout)),
            None => self.row_major_copy(tensor)?.view(shape),
        }
    }

    /// Gives each output of a call its result, from a temporary with as many elements.
    pub fn deliver(&self, job: Job, results: &[Option<Tensor>]) -> Result<()> {
        job.changed().try_for_each(|(index, target)| {
            let result = results[index].as_ref().ok_or_else(inconsistent)?;
            self.copy(&self.reshape(result, target.shape())?, target, job.request.factor(index))
        })
    }
}
