//! How a backend would serve a call: the call is lowered, and its commands are only shown.

use super::command::{Command, Kernel, Sink};
use super::{Lowering, Request, Support};
use crate::context::Queue;
use crate::error::ensure;
use crate::{Backend, DType, ErrorKind, Op, Result};
use nn_plugin_api::{Key, abi};

impl Backend {
    /// How this backend serves an operation in a dtype. A kernel can still decline one call, such
    /// as one that is too large: [`Call::support`](super::Call::support) asks about that.
    pub fn supports(&self, op: Op, dtype: DType) -> Support {
        let context = self.context();
        if self.queue().is_err() || op == Op::Custom || !op.def().dtypes.contains(dtype) {
            return Support::Unsupported;
        }
        if op.def().key == Key::View || context.table.row(op, dtype).is_some() {
            return Support::Native;
        }
        match crate::ops::composition(&context.table, op, dtype).map(|way| way.support) {
            Some(Support::Composed) => Support::Composed,
            _ if self.is_strict() => Support::Unsupported,
            None if context.fallback_table().is_none() => Support::Unsupported,
            _ => Support::Fallback,
        }
    }

    pub(crate) fn support(&self, request: Request) -> Result<Support> {
        request.check_backend(self)?;
        match Lowering::new(self, &Inquiry(self.queue()?)).call(request) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(Support::Unsupported),
            outcome => Ok(outcome?.0),
        }
    }
}

/// Asks whether each command would be served, and runs none.
struct Inquiry<'a>(Queue<'a>);

impl Sink for Inquiry<'_> {
    fn take(&self, command: Command) -> Result<()> {
        let is_served = match command {
            Command::Kernel(kernel) => self.0.would_serve(&kernel),
            Command::Fallback { .. } => self.0.context.fallback_table().is_some(),
            _ => true,
        };
        ensure!(is_served, Unsupported, "it would not be served");
        Ok(())
    }
}

impl Queue<'_> {
    /// Whether the plugin says that its kernel would take a call.
    pub(super) fn would_serve(&self, kernel: &Kernel) -> bool {
        let Some(supports) = self.context.table.slots.supports else { return true };
        // SAFETY: the context is open and locked, and this slot touches no buffer.
        let ask = |call: &_| unsafe { supports(self.context.memory.context(), call) };
        kernel.describe(ask) == abi::NN_OK
    }
}
