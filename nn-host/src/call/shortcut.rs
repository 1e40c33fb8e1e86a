//! A cached command for the commonest calls, whose cost on small tensors is all overhead: a unary
//! or binary function of a row-major tensor in host memory and of a number or another tensor just
//! like it, into a new tensor or in place.
//!
//! Such a call is valid, and lowers to one kernel with no copy. Anything else, every error in the
//! arguments included, is left to the general path.

use super::command::{Access, Binding, Header};
use super::{Arg, Input, Out, Request};
use crate::context::Queue;
use crate::memory::Storage;
use crate::table::Row;
use crate::{Backend, DType, ErrorKind, Op, Result, Tensor};
use nn_plugin_api::{Layout, abi};
use std::borrow::Cow;
use std::mem::ManuallyDrop;
use std::sync::Arc;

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
fn common_len(a: &Layout, b: &Layout) -> Option<usize> {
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

/// An elementwise call on row-major operands of one shape.
struct Shortcut<'a> {
    op: Op,
    row: Row,
    len: usize,
    a: &'a Tensor,
    /// The second input if that is a tensor, and otherwise the first.
    b: &'a Tensor,
    /// The bits of the second input if that is a number.
    number: Option<u64>,
    input_count: usize,
}

impl<'a> Shortcut<'a> {
    #[inline(always)]
    fn of(backend: &Backend, op: Op, a: &'a Tensor, second: &Arg<'a>) -> Option<Self> {
        let (table, dtype) = (&backend.context().table, a.dtype());
        // A table has a row only where the operation takes the dtype, and the plugin knows both.
        let row = table.row(op, dtype).filter(|_| table.uses_host_memory())?;
        let (b, number, input_count) = match *second {
            Arg::Tensor(b) => (b, None, 2),
            Arg::Scalar(value) if row.has(abi::NN_ROW_SCALARS) => {
                (a, Some(value.to_bits(dtype.widened())?), 2)
            }
            Arg::Absent => (a, None, 1),
            _ => return None,
        };
        let suits = (a.backend(), b.backend()) == (backend, backend)
            && b.dtype() == dtype
            && !super::eager::is_watched();
        let len = common_len(a.layout(), b.layout()).filter(|_| suits)?;
        Some(Self { op, row, len, a, b, number, input_count })
    }

    /// Runs the kernel, and says whether it took the call.
    ///
    /// # Safety
    /// `output` is a storage of the queue, as the inputs are, with room for the result in `dtype`. It is apart
    /// from the inputs, or else the row allows that and each is apart or the same view.
    #[inline(always)]
    unsafe fn run(&self, queue: &Queue, output: &Arc<Storage>, dtype: DType) -> Result<bool> {
        let Self { op, row, a, b, number, input_count, .. } = *self;
        let mut operands = queue.state.cached_operands.borrow_mut();
        operands.set_view(0, dtype, a.layout());
        operands.set_view(1, a.dtype(), a.layout());
        match number {
            Some(bits) => operands.set_scalar(2, a.dtype().widened(), bits, a.layout()),
            None => operands.set_view(2, a.dtype(), b.layout()),
        }
        let bind =
            |operand, storage, access| Binding { operand, storage: Cow::Borrowed(storage), access };
        // Without a second tensor, b is a again.
        let second = if number.is_none() { input_count } else { 1 };
        // They own nothing, and with no call to drop them they stay in registers.
        let bindings = ManuallyDrop::new([
            bind(0, output, Access::Update),
            bind(1, a.storage(), Access::Read),
            bind(second, b.storage(), Access::Read),
        ]);
        let header = Header::plain(op, a.dtype(), row);
        // SAFETY: the inputs are tensors of this context, or a number that the row takes. All have
        // the shape and dtypes that the operation asks for, and are row-major, which suits any
        // flags. The rest is the caller's promise.
        match queue.launch(unsafe { operands.kernel(header, input_count, &*bindings) }) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Backend {
    /// Computes a request into a new tensor if the shortcut serves it, and gives that to `then`.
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
        let Some(shortcut) = Shortcut::of(self, op, a, second) else { return Ok(None) };
        let queue = self.queue()?;
        let storage = queue.storage(shortcut.len * dtype.size())?;
        // SAFETY: the storage is new, and of that size.
        Ok(unsafe { shortcut.run(&queue, &storage, dtype) }?.then_some(storage))
    }

    /// Computes a request if the shortcut serves it and it overwrites its first input, and gives
    /// that tensor.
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
        let allowed = |shortcut: &Shortcut| {
            shortcut.row.has(abi::NN_ROW_IN_PLACE)
                && !op.is_predicate()
                && a.is_writable()
                && (a.starts_like(shortcut.b) || !a.may_overlap(shortcut.b))
        };
        match Shortcut::of(self, op, a, second).filter(allowed) {
            // SAFETY: the output is the first input, and the second is the same view or apart.
            Some(shortcut) => unsafe { shortcut.run(&self.queue()?, a.storage(), a.dtype()) },
            None => Ok(false),
        }
    }
}
