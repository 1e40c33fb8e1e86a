//! A call of a plugin's own operation, which only its kernel can serve.

use super::Lowering;
use crate::Result;
use crate::call::command::Command;
use crate::call::{Job, Support, inconsistent};
use crate::error::{ensure, error};

impl Lowering<'_> {
    pub fn custom(&self, job: Job) -> Result<Support> {
        let op = job.request.custom.ok_or_else(inconsistent)?;
        let (needed, stated) = (job.checked.since(job.request), self.table.abi_minor);
        ensure!(
            needed <= stated,
            Unsupported,
            "it needs ABI 1.{needed}, and the plugin has 1.{stated}"
        );
        if let Some(why) = self.by_kernel(op.row, job)? {
            let (name, dtype) = (self.backend.name(), job.checked.dtype);
            return Err(error!(
                Unsupported,
                "backend {name:?} cannot serve this call in {dtype} ({why}), and an own operation \
                 has no fallback"
            ));
        }
        self.emit(Command::RanCustom(op.name()))?;
        Ok(Support::Native)
    }
}
