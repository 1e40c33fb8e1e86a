//! What a call is lowered to. This is the only place that builds a kernel's operands and `NnCall`.

use super::{Compiled, Job, push_with};
use crate::error::error;
use crate::layouts::packed;
use crate::memory::Storage;
use crate::params::Packed;
use crate::table::Row;
use crate::{Backend, DType, Error, Op, Result, Tensor};
use nn_plugin_api::Layout;
use nn_plugin_api::abi::{self, NnCall, NnOperand};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ptr::{from_ref, null, null_mut};
use std::sync::Arc;

/// One step of a call. Its tensors may have no memory yet.
pub(crate) enum Command<'a> {
    /// Runs one of the plugin's kernels.
    Kernel(Kernel<'a>),
    /// Fills a row-major tensor with these bytes.
    Upload { target: &'a Tensor, bytes: &'a [u8] },
    /// `target = factor * target + source`, by the host's own loop. On a device it is a fallback.
    HostCopy { source: &'a Tensor, target: &'a Tensor, factor: f64, why: Missing<'a> },
    /// `rows[i] = table[indices[i]]` in host memory, by the host's own loop.
    HostGather { table: &'a Tensor, indices: &'a Tensor, rows: &'a Tensor },
    /// Has another backend compute a whole call.
    Fallback { job: Job<'a>, why: Missing<'a> },
    /// Notes that the commands before it have together overwritten all of a tensor.
    Replaced(&'a Tensor),
    /// Notes that the commands before it were a composition of this operation.
    Composed(Op),
    /// Notes that the commands before it were a call of the own operation with this name.
    RanCustom(&'static str),
}

/// Takes a call's commands, in order: to run them, to ask the plugin about them, or to drop them.
pub(crate) trait Sink {
    /// An `Unsupported` error for a kernel declines it. Nothing is written then, and the lowering
    /// goes on without that row.
    fn take(&self, command: Command) -> Result<()>;
}

/// A kernel that the plugin does not have, or that declined a call.
#[derive(Clone, Copy)]
pub(crate) struct Missing<'a> {
    pub op: Op,
    pub dtype: DType,
    /// Why it declined.
    pub refusal: Option<&'a Error>,
}

impl Missing<'_> {
    pub fn describe(&self, backend: &Backend) -> String {
        let (Self { op, dtype, refusal }, name) = (self, backend.name());
        match refusal {
            Some(why) => format!("backend {name:?} declined {op} in {dtype} ({why})"),
            None => format!("backend {name:?} has no kernel for this call of {op} in {dtype}"),
        }
    }

    /// The error of a call that cannot fall back, for this reason.
    pub fn error(&self, backend: &Backend, reason: &str) -> Error {
        error!(Unsupported, "{}, and {reason}", self.describe(backend))
    }
}

/// What a kernel does with an operand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// It writes elements that depend on their old values.
    Update,
    /// It overwrites so many bytes.
    Replace(usize),
}

/// The storage behind one of a kernel's operands.
#[derive(Clone)]
pub(super) struct Binding<'a> {
    /// The operand's position, where the outputs come first.
    pub operand: usize,
    /// A temporary's is owned.
    pub storage: Cow<'a, Arc<Storage>>,
    pub access: Access,
}

/// What picks a kernel and tells it what to do, apart from its operands.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub op: Op,
    pub dtype: DType,
    pub row: Row,
    pub params: Option<&'a Packed>,
    pub program: Option<&'a Compiled>,
    pub output_count: usize,
}

impl Header<'_> {
    /// For an operation with one output and no parameters.
    #[inline(always)]
    pub fn plain(op: Op, dtype: DType, row: Row) -> Self {
        Self { op, dtype, row, params: None, program: None, output_count: 1 }
    }
}

/// A valid call of one kernel.
pub(crate) struct Kernel<'a> {
    header: Header<'a>,
    /// The outputs, and then the inputs.
    operands: &'a mut [NnOperand],
    bindings: &'a [Binding<'a>],
}

impl<'a> Kernel<'a> {
    /// # Safety
    /// This is a valid call of the header's operation, with operands that its row's flags allow.
    /// Each view lies within the storage of its binding, or else points at live memory already. All
    /// the memory, the row and the sink that gets this are one context's, or else all the host's.
    #[inline(always)]
    pub(super) unsafe fn new(
        header: Header<'a>,
        operands: &'a mut [NnOperand],
        bindings: &'a [Binding<'a>],
    ) -> Self {
        Self { header, operands, bindings }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header<'a> {
        &self.header
    }

    #[inline(always)]
    pub(super) fn bindings(&self) -> &'a [Binding<'a>] {
        self.bindings
    }

    pub(super) fn operands(&self) -> &[NnOperand] {
        self.operands
    }

    /// Points each view at its storage's memory. Until then, the buffers are null.
    #[inline(always)]
    pub(super) fn point_at_memory(&mut self) {
        for binding in self.bindings {
            self.operands[binding.operand].view.buffer = binding.storage.handle();
        }
    }

    /// Lends its descriptor to `body`.
    #[inline(always)]
    pub(super) fn describe<R>(&self, body: impl FnOnce(&NnCall) -> R) -> R {
        let Header { op, dtype, params, program, output_count, .. } = self.header;
        let (outputs, inputs) = self.operands.split_at(output_count);
        let program = program.map(|program| program.abi());
        let mut call = NnCall::new(op, dtype, inputs, outputs);
        call.params = params.map_or(null(), |params| params.words().as_ptr().cast());
        call.program = program.as_ref().map_or(null(), from_ref);
        body(&call)
    }
}

#[inline(always)]
fn view(dtype: DType, layout: &Layout, factor: f64) -> NnOperand {
    NnOperand::of_view(layout.to_abi(null_mut(), dtype), factor)
}

/// A kernel's operands as they are put together: the outputs, and then the inputs.
pub(super) struct Operands<'a> {
    list: SmallVec<[NnOperand; 10]>,
    bindings: SmallVec<[Binding<'a>; 10]>,
}

impl<'a> Operands<'a> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { list: SmallVec::new(), bindings: SmallVec::new() }
    }

    #[inline]
    pub fn push_absent(&mut self) {
        push_with(&mut self.list, || NnOperand::ABSENT);
    }

    #[inline]
    pub fn push_scalar(&mut self, dtype: DType, bits: u64, layout: &Layout) {
        push_with(&mut self.list, || NnOperand::of_scalar(layout.to_abi(null_mut(), dtype), bits));
    }

    /// Adds a view of a tensor's storage.
    #[inline]
    pub fn push_view(&mut self, tensor: &'a Tensor, layout: &Layout, factor: f64, access: Access) {
        self.bind(Cow::Borrowed(tensor.storage()), access);
        push_with(&mut self.list, || view(tensor.dtype(), layout, factor));
    }

    /// Adds a view of a temporary, and keeps that alive.
    pub fn push_temporary(&mut self, tensor: &Tensor, layout: &Layout, access: Access) {
        self.bind(Cow::Owned(tensor.storage().clone()), access);
        self.list.push(view(tensor.dtype(), layout, 0.0));
    }

    /// Adds an output again, as the input that it updates.
    pub fn push_updated(&mut self, output: usize) {
        if let Some(binding) = self.bindings.iter().find(|binding| binding.operand == output) {
            self.bind(binding.storage.clone(), Access::Read);
        }
        self.list.push(self.list[output]);
    }

    #[inline(always)]
    fn bind(&mut self, storage: Cow<'a, Arc<Storage>>, access: Access) {
        self.bindings.push(Binding { operand: self.list.len(), storage, access });
    }

    /// Whether an operand has the shape and strides of a layout.
    #[inline]
    pub fn steps_like(&self, operand: usize, layout: &Layout) -> bool {
        let view = &self.list[operand].view;
        let same = |(axis, (len, stride)): (usize, (usize, usize))| {
            view.shape[axis] == len as i64 && (len == 1 || view.strides[axis] == stride as i64)
        };
        view.rank == layout.rank() as i64 && layout.axes().enumerate().all(same)
    }

    /// Joins all but the last two axes of each operand, all of which are row-major views.
    pub fn merge_batch(&mut self) -> Result<()> {
        for NnOperand { view, .. } in &mut self.list {
            let [batch @ .., rows, columns] = &view.shape[..view.rank as usize] else {
                return Err(super::inconsistent());
            };
            let shape = [batch.iter().product(), *rows, *columns].map(|len| len as usize);
            let merged = packed(&shape)?.to_abi(null_mut(), DType::F32);
            (view.rank, view.shape, view.strides) = (merged.rank, merged.shape, merged.strides);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Kernel::new`].
    #[inline(always)]
    pub unsafe fn kernel<'b>(&'b mut self, header: Header<'b>) -> Kernel<'b> {
        // SAFETY: the caller's promise.
        unsafe { Kernel::new(header, &mut self.list, &self.bindings) }
    }
}

/// The operands of the last call that took the shortcut: the output and two inputs. Most of their
/// bytes never change, and writing only the others is much of what the shortcut saves.
pub(crate) struct CachedOperands([NnOperand; 3]);

// SAFETY: their handles are only names, which are set anew for each call.
unsafe impl Send for CachedOperands {}

impl Default for CachedOperands {
    fn default() -> Self {
        Self([view(DType::F32, &Layout::default(), 0.0); 3])
    }
}

impl CachedOperands {
    /// Makes an operand a view.
    #[inline(always)]
    pub(super) fn set_view(&mut self, operand: usize, dtype: DType, layout: &Layout) {
        self.set(operand, dtype, layout, None);
    }

    /// Makes an operand a scalar that stands for a layout's shape.
    #[inline(always)]
    pub(super) fn set_scalar(&mut self, operand: usize, dtype: DType, bits: u64, like: &Layout) {
        self.set(operand, dtype, like, Some(bits));
    }

    #[inline(always)]
    fn set(&mut self, operand: usize, dtype: DType, layout: &Layout, bits: Option<u64>) {
        let NnOperand { kind, view, scalar, .. } = &mut self.0[operand];
        (*kind, *scalar) = bits.map_or((abi::NN_VIEW, 0), |bits| (abi::NN_SCALAR, bits));
        view.buffer = null_mut();
        view.dtype = dtype.code();
        view.offset = if bits.is_some() { 0 } else { layout.offset() as i64 };
        view.rank = layout.rank() as i64;
        for (axis, (len, stride)) in layout.axes().enumerate() {
            view.shape[axis] = len as i64;
            view.strides[axis] = if bits.is_some() { 0 } else { stride as i64 };
        }
    }

    /// # Safety
    /// As for [`Kernel::new`], of the output and so many inputs.
    #[inline(always)]
    pub(super) unsafe fn kernel<'a>(
        &'a mut self,
        header: Header<'a>,
        input_count: usize,
        bindings: &'a [Binding<'a>],
    ) -> Kernel<'a> {
        // SAFETY: the caller's promise.
        unsafe { Kernel::new(header, &mut self.0[..1 + input_count], bindings) }
    }
}
