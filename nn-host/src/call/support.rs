//! How a backend would serve a call, found without making it.

use super::launch::{
    ABSENT, describe, formed, is_dropped, kernel_layout, misfit, scalar, takes, view,
};
use super::plan::Plan;
use super::{Arg, Form, Out, Request, packed};
use crate::context::Queue;
use crate::table::Row;
use crate::{Backend, DType, Op, Result};
use nn_plugin_api::{Key, Layout, abi};
use std::ptr::null_mut;

/// How a backend serves an operation, from the best way to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Support {
    /// With a kernel of its own, or as a view.
    Native,
    /// With other kernels on the same device.
    Composed,
    /// With another backend's kernel.
    Fallback,
    /// Not at all: the operation does not take that dtype, or there can be no fallback.
    Unsupported,
}

impl Backend {
    /// How this backend serves an operation in a dtype. A kernel can still decline one call, such
    /// as one that is too large: [`Call::support`](super::Call::support) asks about that.
    pub fn supports(&self, op: Op, dtype: DType) -> Support {
        match self.queue() {
            Ok(queue) if op.def().dtypes.contains(dtype) => {
                let native =
                    op.def().key == Key::View || queue.context.table.row(op, dtype).is_some();
                queue.rank(native, queue.has_recipe(op, dtype))
            }
            _ => Support::Unsupported,
        }
    }
}

impl Queue<'_> {
    fn rank(&self, native: bool, composed: bool) -> Support {
        if native {
            Support::Native
        } else if composed {
            Support::Composed
        } else if !self.context.options.strict && (self.context.find_fallback)().is_some() {
            Support::Fallback
        } else {
            Support::Unsupported
        }
    }

    pub(super) fn support(&self, request: &Request) -> Result<Support> {
        let mut plan = Plan::empty();
        plan.make(self.context, request)?;
        let native = match self.row_for(request, &plan) {
            Some(row) => self.ask(row, request, &plan)?,
            None => false,
        };
        Ok(self.rank(native, self.can_compose(request, &plan)))
    }

    /// Shows the plugin the descriptor that its kernel would get, without buffers.
    fn ask(&self, row: Row, request: &Request, plan: &Plan) -> Result<bool> {
        let Some(supports) = self.context.table.slots.supports else { return Ok(true) };
        let seen = |dtype, layout: Option<Layout>, shape: &[usize]| -> Result<_> {
            let layout =
                layout.filter(|layout| takes(row, layout)).map_or_else(|| packed(shape), Ok)?;
            Ok(view(null_mut(), dtype, &layout, 0.0))
        };
        let inputs = request.inputs.iter().enumerate().map(|(index, input)| {
            let last = plan.forms(index).filter_map(|form| match form {
                Form::Broadcast(shape) | Form::Reshape(shape) => Some(&shape[..]),
                Form::Dropped => None,
            });
            let (last, dtype) = (last.last(), plan.dtype.widened());
            match input.0 {
                Arg::Tensor(t) if !is_dropped(plan, index) => {
                    seen(t.dtype(), formed(plan, index, t.layout()), last.unwrap_or(t.shape()))
                }
                Arg::Scalar(value) if row.has(abi::NN_ROW_SCALARS) => {
                    let found = value.to_bits(dtype).zip(formed(plan, index, &Layout::default()));
                    found.map(|(bits, layout)| scalar(dtype, bits, &layout)).ok_or_else(misfit)
                }
                Arg::Scalar(_) => seen(dtype, None, last.unwrap_or_default()),
                Arg::Typed(dtype, bits) => Ok(scalar(dtype, bits, &Layout::default())),
                _ => Ok(ABSENT),
            }
        });
        let outputs = plan.outputs.iter().enumerate().map(|(index, spec)| {
            let (slot, out) = (request.op.def().output(index), request.outputs.get(index));
            let skipped = slot.is_some_and(|slot| {
                out.map_or(slot.on_request, |out| slot.optional && matches!(out, Out::Skip))
            });
            let Some(spec) = spec.as_ref().filter(|spec| !skipped && !spec.layout.is_empty())
            else {
                return Ok(ABSENT);
            };
            let layout = request.given(index).map_or(&spec.layout, |given| given.layout());
            seen(
                spec.dtype,
                kernel_layout(spec, layout),
                spec.kernel.as_ref().unwrap_or(layout.shape()),
            )
        });
        let (inputs, outputs) =
            (inputs.collect::<Result<Vec<_>>>()?, outputs.collect::<Result<Vec<_>>>()?);
        if outputs.iter().all(|output| output.kind == abi::NN_ABSENT) {
            return Ok(true);
        }
        // SAFETY: the context is open and locked, and this slot touches no buffer.
        let status = describe(request, plan, &inputs, &outputs, |call| unsafe {
            supports(self.context.memory.context(), call)
        });
        Ok(status == abi::NN_OK)
    }
}
