//! How a backend would serve a call, found without making it.

use super::execute::existing_output;
use super::launch::{
    ABSENT, describe, formed, is_dropped, kernel_layout, misfit, scalar, takes, view,
};
use super::plan::Plan;
use super::{Arg, Form, Request, packed};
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
                queue.rank(op, native, queue.has_recipe(op, dtype))
            }
            _ => Support::Unsupported,
        }
    }
}

impl Queue<'_> {
    fn rank(&self, op: Op, native: bool, composed: bool) -> Support {
        if native {
            Support::Native
        } else if composed {
            Support::Composed
        } else if !self.context.options.strict
            && (op == Op::Copy
                || (self.context.find_fallback)().is_some_and(|t| t.uses_host_memory()))
        {
            Support::Fallback
        } else {
            Support::Unsupported
        }
    }

    pub(super) fn support(&self, request: &Request) -> Result<Support> {
        let mut plan = Plan::empty();
        plan.make(self.context, request)?;
        for (index, spec) in plan.outputs.iter().enumerate() {
            spec.as_ref().map(|spec| existing_output(request, &plan, index, spec)).transpose()?;
        }
        let native = match self.row_for(request, &plan) {
            Some(row) => self.ask(row, request, &plan)?,
            None => false,
        };
        Ok(self.rank(request.op, native, self.can_compose(request, &plan)))
    }

    /// Shows the plugin the descriptor that its kernel would get, without buffers.
    fn ask(&self, row: Row, request: &Request, plan: &Plan) -> Result<bool> {
        let Some(supports) = self.context.table.slots.supports else { return Ok(true) };
        let seen = |dtype, layout: Option<&Layout>, shape: &[usize], factor| -> Result<_> {
            Ok(match layout.filter(|layout| takes(row, layout)) {
                Some(layout) => view(null_mut(), dtype, layout, factor),
                None => view(null_mut(), dtype, &packed(shape)?, 0.0),
            })
        };
        let inputs = request.inputs.iter().enumerate().map(|(index, input)| {
            let last = plan.forms(index).filter_map(|form| match form {
                Form::Broadcast(shape) | Form::Reshape(shape) => Some(&shape[..]),
                Form::Dropped => None,
            });
            let (last, dtype) = (last.last(), plan.dtype.widened());
            let (room, point) = (&mut None, Layout::default());
            match input.0 {
                Arg::Tensor(t) if !is_dropped(plan, index) => seen(
                    t.dtype(),
                    formed(plan, index, t.layout(), room),
                    last.unwrap_or(t.shape()),
                    0.0,
                ),
                Arg::Scalar(value) if row.has(abi::NN_ROW_SCALARS) => {
                    let found = value.to_bits(dtype).zip(formed(plan, index, &point, room));
                    found.map(|(bits, layout)| scalar(dtype, bits, layout)).ok_or_else(misfit)
                }
                Arg::Scalar(_) => seen(dtype, None, last.unwrap_or_default(), 0.0),
                Arg::Typed(dtype, bits) => Ok(scalar(dtype, bits, &point)),
                _ => Ok(ABSENT),
            }
        });
        let outputs = plan.outputs.iter().enumerate().map(|(index, spec)| {
            let slot = request.op.def().output(index);
            let skipped = slot.is_some_and(|slot| slot.optional) && request.skips(index);
            let Some(spec) = spec.as_ref().filter(|spec| !skipped && !spec.layout.is_empty())
            else {
                return Ok(ABSENT);
            };
            let layout = request.given(index).map_or(&spec.layout, |given| given.layout());
            let factor = request.factor(index);
            seen(
                spec.dtype,
                kernel_layout(spec, layout, &mut None)
                    .filter(|_| factor == 0.0 || row.has(abi::NN_ROW_ACCUMULATE)),
                spec.kernel.as_ref().unwrap_or(layout.shape()),
                factor,
            )
        });
        let (mut inputs, outputs) =
            (inputs.collect::<Result<Vec<_>>>()?, outputs.collect::<Result<Vec<_>>>()?);
        let is_absent = |operand: &abi::NnOperand| operand.kind == abi::NN_ABSENT;
        let mut slots = request.op.def().outputs.iter().zip(&outputs);
        if outputs.iter().all(is_absent) || slots.any(|(slot, y)| !slot.optional && is_absent(y)) {
            // No kernel is run for such a call.
            return Ok(true);
        }
        if let (Op::AttentionBackward, [q, _, _, dy, ..]) = (request.op, &inputs[..]) {
            // The kernel gets y and lse even where the caller left them out.
            let rows = [0, 1, 2].map(|axis| q.view.shape[axis] as usize);
            let (y, lse) = (*dy, seen(plan.dtype.widened(), None, &rows, 0.0)?);
            inputs.resize(7, ABSENT);
            if inputs[5..].iter().any(is_absent) {
                inputs[5..].copy_from_slice(&[y, lse]);
            }
        }
        // SAFETY: the context is open and locked, and this slot touches no buffer.
        let status = describe(request, plan, &inputs, &outputs, |call| unsafe {
            supports(self.context.memory.context(), call)
        });
        Ok(status == abi::NN_OK)
    }
}
