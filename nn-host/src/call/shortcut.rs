//! The commonest call, whose cost on small tensors is all overhead: a unary or binary function of
//! row-major tensors of one shape and dtype in host memory, into a new one.
//!
//! Such a call is valid, and has nothing to plan or adapt. Anything else, every error in the
//! arguments included, is left to the general path.

use super::launch::view;
use super::{Arg, Input, Request};
use crate::memory::Storage;
use crate::{Backend, DType, ErrorKind, Op, Result, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::abi::{NnCall, NnOperand};
use std::ptr::null_mut;
use std::sync::Arc;

/// The output and the inputs of such a call. They are kept, since most of their bytes never change.
pub(crate) struct PlainOperands([NnOperand; 3]);

// SAFETY: their handles are only names, which are set anew for each call.
unsafe impl Send for PlainOperands {}

impl Default for PlainOperands {
    fn default() -> Self {
        Self([view(null_mut(), DType::F32, &Layout::default(), 0.0); 3])
    }
}

#[inline(always)]
fn point(operand: &mut NnOperand, storage: &Storage, dtype: DType, offset: usize, like: &Layout) {
    let view = &mut operand.view;
    (view.buffer, view.dtype) = (storage.handle(), dtype.code());
    (view.offset, view.rank) = (offset as i64, like.rank() as i64);
    for (axis, (len, stride)) in like.axes().enumerate() {
        (view.shape[axis], view.strides[axis]) = (len as i64, stride as i64);
    }
}

/// The number of elements, if there are any, and `a` is the layout of a new tensor, and `b` the
/// same at any offset.
#[inline]
fn plain_len(a: &Layout, b: &Layout) -> Option<usize> {
    if a.offset() != 0 || a.rank() != b.rank() {
        return None;
    }
    let mut len = 1;
    for (own, other) in a.axes().zip(b.axes()).rev() {
        if own != other || own.1 != len {
            return None;
        }
        len *= own.0;
    }
    (len > 0).then_some(len)
}

impl Backend {
    /// Computes a request if it is of that kind, and gives its result to `then`.
    #[inline(always)]
    pub(super) fn try_shortcut<R>(
        &self,
        request: &Request,
        then: impl FnOnce(Tensor) -> R,
        otherwise: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let op = request.op;
        let (a, b) = match *request.inputs {
            [Input(Arg::Tensor(x))] if Op::UNARY.contains(&op) => (x, None),
            [Input(Arg::Tensor(a)), Input(Arg::Tensor(b))] if Op::BINARY.contains(&op) => {
                (a, Some(b))
            }
            _ => return otherwise(),
        };
        if !request.outputs.is_empty() || request.params.is_some() {
            return otherwise();
        }
        let dtype = if op.is_predicate() { DType::Bool } else { a.dtype() };
        match self.compute_plainly(op, a, b, dtype) {
            Ok(Some(storage)) => Ok(then(Tensor::new(storage, dtype, a.layout()))),
            Ok(None) => otherwise(),
            Err(error) => Err(error.during(op)),
        }
    }

    fn compute_plainly(
        &self,
        op: Op,
        a: &Tensor,
        b: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Option<Arc<Storage>>> {
        let (table, layout) = (&self.context().table, a.layout());
        let other = b.unwrap_or(a);
        let suits = table.uses_host_memory()
            && (a.backend(), other.backend()) == (self, self)
            && other.dtype() == a.dtype()
            && !super::execute::is_traced();
        // A table has a row only where the operation takes the dtype, and the plugin knows both.
        let row = table.row(op, a.dtype()).filter(|_| suits);
        let (Some(row), Some(len)) = (row, plain_len(layout, other.layout())) else {
            return Ok(None);
        };

        let mut queue = self.queue()?;
        let storage = queue.storage(len * dtype.size())?;
        let [output, first, second] = &mut queue.state.plain_operands.0;
        point(output, &storage, dtype, 0, layout);
        point(first, a.storage(), a.dtype(), 0, layout);
        point(second, other.storage(), a.dtype(), other.layout().offset(), layout);
        let operands = &queue.state.plain_operands.0;
        let inputs = &operands[1..2 + usize::from(b.is_some())];
        let call = NnCall::new(op, a.dtype(), inputs, &operands[..1]);
        // SAFETY: the views are whole tensors of this context, of the shape and dtypes that the
        // operation asks for. They are row-major and the output is new, which suits any flags.
        match unsafe { queue.call_kernel(op, row, &call) } {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            outcome => outcome.map(|()| Some(storage)),
        }
    }
}
