//! The commonest calls, whose cost on small tensors is all overhead: a unary or binary function of
//! a row-major tensor in host memory and of a number or another tensor just like it, into a new
//! tensor or in place.
//!
//! Such a call is valid, and has nothing to plan or adapt. Anything else, every error in the
//! arguments included, is left to the general path.

use super::launch::view;
use super::{Arg, Input, Out, Request};
use crate::context::Queue;
use crate::memory::Storage;
use crate::table::Row;
use crate::{Backend, DType, ErrorKind, Op, Result, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::abi::{self, NnCall, NnOperand, Void};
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

/// A request's first input and its second, if it is a function of a tensor.
#[inline(always)]
fn function<'a>(request: &Request<'a>) -> Option<(&'a Tensor, &'a Arg<'a>)> {
    match request.inputs {
        _ if request.params.is_some() => None,
        [Input(Arg::Tensor(x))] if Op::UNARY.contains(&request.op) => Some((x, &Arg::Absent)),
        [Input(Arg::Tensor(a)), Input(b @ (Arg::Tensor(_) | Arg::Scalar(_)))]
            if Op::BINARY.contains(&request.op) =>
        {
            Some((a, b))
        }
        _ => None,
    }
}

/// The number of elements, if there are any, and `a` is the layout of a new tensor, and `b` the
/// same at any offset.
#[inline(always)]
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

/// A call that was found to be plain.
struct Plain<'a> {
    op: Op,
    row: Row,
    len: usize,
    a: &'a Tensor,
    /// The second input if that is a tensor, and otherwise the first.
    b: &'a Tensor,
    /// The bits of the second input if that is a number.
    number: Option<u64>,
    inputs: usize,
}

impl<'a> Plain<'a> {
    #[inline(always)]
    fn of(backend: &Backend, op: Op, a: &'a Tensor, second: &Arg<'a>) -> Option<Self> {
        let (table, dtype) = (&backend.context().table, a.dtype());
        // A table has a row only where the operation takes the dtype, and the plugin knows both.
        let row = table.row(op, dtype).filter(|_| table.uses_host_memory())?;
        let (b, number, inputs) = match *second {
            Arg::Tensor(b) => (b, None, 2),
            Arg::Scalar(value) if row.has(abi::NN_ROW_SCALARS) => {
                (a, Some(value.to_bits(dtype.widened())?), 2)
            }
            Arg::Absent => (a, None, 1),
            _ => return None,
        };
        let suits = (a.backend(), b.backend()) == (backend, backend)
            && b.dtype() == dtype
            && !super::execute::is_traced();
        let len = plain_len(a.layout(), b.layout()).filter(|_| suits)?;
        Some(Self { op, row, len, a, b, number, inputs })
    }

    /// Runs the kernel, and says whether it took the call.
    ///
    /// # Safety
    /// `output` is a buffer of this queue's context with room for the result in `dtype`. It is
    /// apart from the inputs, or else the row allows that and each is apart or the same view.
    #[inline(always)]
    unsafe fn launch(&self, queue: &mut Queue, output: *mut Void, dtype: DType) -> Result<bool> {
        let Self { op, row, a, b, number, inputs, .. } = *self;
        let point = |operand: &mut NnOperand, buffer, dtype: DType, offset: usize, moves: bool| {
            let view = &mut operand.view;
            (view.buffer, view.dtype) = (buffer, dtype.code());
            (view.offset, view.rank) = (offset as i64, a.rank() as i64);
            for (axis, (len, stride)) in a.layout().axes().enumerate() {
                view.shape[axis] = len as i64;
                view.strides[axis] = if moves { stride as i64 } else { 0 };
            }
        };
        let [result, first, second] = &mut queue.state.plain_operands.0;
        point(result, output, dtype, 0, true);
        point(first, a.storage().handle(), a.dtype(), 0, true);
        (second.kind, second.scalar) = number.map_or((abi::NN_VIEW, 0), |n| (abi::NN_SCALAR, n));
        match number {
            Some(_) => point(second, null_mut(), a.dtype().widened(), 0, false),
            None => point(second, b.storage().handle(), a.dtype(), b.offset(), true),
        }
        let operands = &queue.state.plain_operands.0;
        let call = NnCall::new(op, a.dtype(), &operands[1..1 + inputs], &operands[..1]);
        // SAFETY: the inputs are live tensors of this context, or a number that the row takes. All
        // have the shape and dtypes that the operation asks for, and are row-major, which suits any
        // flags. The rest is the caller's promise.
        match unsafe { queue.call_kernel(op, row, &call) } {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Backend {
    /// Computes a request into a new tensor if it is plain, and gives that to `then`.
    #[inline(always)]
    pub(super) fn try_shortcut<R>(
        &self,
        request: &Request,
        then: impl FnOnce(Tensor) -> R,
        otherwise: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let (Some((a, second)), [] | [Out::New]) = (function(request), request.outputs) else {
            return otherwise();
        };
        let dtype = if request.op.is_predicate() { DType::Bool } else { a.dtype() };
        match self.compute_new(request.op, a, second, dtype) {
            Ok(Some(storage)) => Ok(then(Tensor::new(storage, dtype, a.layout()))),
            Ok(None) => otherwise(),
            Err(error) => Err(error.during(request.op)),
        }
    }

    fn compute_new(
        &self,
        op: Op,
        a: &Tensor,
        second: &Arg,
        dtype: DType,
    ) -> Result<Option<Arc<Storage>>> {
        let Some(plain) = Plain::of(self, op, a, second) else { return Ok(None) };
        let mut queue = self.queue()?;
        let storage = queue.storage(plain.len * dtype.size())?;
        // SAFETY: the storage is new, and of that size.
        Ok(unsafe { plain.launch(&mut queue, storage.handle(), dtype) }?.then_some(storage))
    }

    /// Computes a request if it is plain and overwrites its first input, and gives that tensor.
    #[inline(always)]
    pub(super) fn try_in_place<'a>(&self, request: &Request<'a>) -> Result<Option<&'a Tensor>> {
        match (function(request), request.outputs) {
            (Some((a, second)), &[Out::Into(y)]) if std::ptr::eq(a, y) => {
                let outcome = self.compute_in_place(request.op, a, second);
                outcome.map(|done| done.then_some(a)).map_err(|error| error.during(request.op))
            }
            _ => Ok(None),
        }
    }

    fn compute_in_place(&self, op: Op, a: &Tensor, second: &Arg) -> Result<bool> {
        let allowed = |plain: &Plain| {
            plain.row.has(abi::NN_ROW_IN_PLACE)
                && !op.is_predicate()
                && a.is_writable()
                && (a.starts_like(plain.b) || !a.may_overlap(plain.b))
        };
        let Some(plain) = Plain::of(self, op, a, second).filter(allowed) else { return Ok(false) };
        let mut queue = self.queue()?;
        // SAFETY: the output is the first input, and the second is the same view or apart.
        let outcome = unsafe { plain.launch(&mut queue, a.storage().handle(), a.dtype()) };
        if !matches!(outcome, Ok(false)) {
            a.storage().count_write();
        }
        outcome
    }
}
