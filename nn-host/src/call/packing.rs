//! The extension for packed weights, as kept kernels use it.

use super::command::{Access, Binding, Header, Kernel};
use super::keep::{Kept, Place};
use crate::context::Queue;
use crate::extensions::PackSlots;
use crate::memory::Storage;
use crate::table::Row;
use crate::{Backend, DType, Error, ErrorKind, Op, Result};
use nn_plugin_api::Layout;
use nn_plugin_api::abi::NnOperand;
use nn_plugin_api::sdk::Packing;
use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

/// A weight, and the packed form of it that a kernel wants. It hashes all that the bytes depend on,
/// apart from the contents of the weight's buffer.
pub(crate) struct Wish {
    dtype: DType,
    layout: Layout,
    key: u64,
    pub bytes: usize,
}

impl Hash for Wish {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { dtype, layout, key, bytes } = self;
        (dtype, &layout.shape()[..], layout.strides(), layout.offset(), key, bytes).hash(state);
    }
}

/// A kept kernel's part in packing a weight during each run.
#[derive(Default)]
pub(super) enum Duty {
    #[default]
    None,
    /// It packs the weight.
    Packs(#[allow(dead_code, reason = "readers watch for its end")] Arc<()>),
    /// Its last operand is what such a kernel packs, for as long as that kernel is kept.
    Reads(Weak<()>),
}

impl Wish {
    /// The operands of the call that packs it: the output, and then the input.
    fn operands(&self) -> [NnOperand; 2] {
        let bytes = Layout::contiguous(&[self.bytes]).unwrap_or_default();
        let mut packed = NnOperand::of_view(bytes.to_abi(null_mut(), DType::U8), 0.0);
        packed.scalar = self.key;
        [packed, NnOperand::of_view(self.layout.to_abi(null_mut(), self.dtype), 0.0)]
    }
}

impl Backend {
    /// Whether its plugin can pack the weights of a [graph](crate::graph).
    #[doc(hidden)]
    pub fn packs_weights(&self) -> bool {
        self.lock().is_ok_and(|queue| queue.packer().is_some())
    }

    /// Takes its plugin's latest fault in packing a constant, which a graph does without.
    #[doc(hidden)]
    pub fn take_packing_fault(&self) -> Option<Error> {
        self.lock().ok()?.state.tally.packing_fault.take()
    }
}

/// The right to pack weights in a context.
pub(crate) struct Packer<'a> {
    queue: &'a Queue<'a>,
    extension: PackSlots,
}

impl Queue<'_> {
    pub(crate) fn packer(&self) -> Option<Packer<'_>> {
        let extension = self.context.table.extensions.pack?;
        (!self.is_lost()).then_some(Packer { queue: self, extension })
    }
}

impl Packer<'_> {
    /// Whether a run can pack. A plugin that takes a graph's calls as one list would take the call
    /// that packs for a copy.
    pub fn packs_in_runs(&self) -> bool {
        !self.queue.backend.prepares_graphs()
    }

    /// The buffer of a kernel's weight, and how the plugin wants that packed. The kernel has not run.
    pub fn wish(&self, kept: &mut Kept) -> Option<(usize, Wish)> {
        if !Packing::OPS.contains(&kept.op) {
            return None;
        }
        let position = kept.output_count + Packing::WEIGHT;
        let buffer = kept.places.iter().find(|place| place.operand == position)?.buffer;
        let view = kept.operands[position].view;
        let sizes =
            |all: &[i64]| Vec::from_iter(all[..view.rank as usize].iter().map(|&n| n as usize));
        let mut layout =
            Layout::new(&sizes(&view.shape), &sizes(&view.strides), view.offset as usize)?;
        if kept.op == Op::Matmul {
            let is_repeated =
                |axis: usize| layout.shape()[axis] == 1 || layout.strides()[axis] == 0;
            layout = layout.keep_axes(|&axis| axis + 2 >= layout.rank() || !is_repeated(axis));
        }
        let mut key = 0;
        let context = self.queue.context.memory.context();
        // SAFETY: the context is open and locked, and this slot touches no buffer.
        let ask = |call: &_| unsafe { (self.extension.describe)(context, call, &mut key) };
        // SAFETY: the call is only shown to the plugin.
        let bytes = unsafe { kept.as_kernel() }.describe(ask) as usize;
        let is_possible = bytes > 0 && Layout::contiguous(&[bytes]).is_some();
        let wish = Wish { dtype: DType::from_code(view.dtype)?, layout, key, bytes };
        is_possible.then_some((buffer, wish))
    }

    fn row(&self) -> Row {
        Row { flags: 0, kernel: self.extension.pack }
    }

    /// Packs a weight into a new storage, or gives none if the plugin cannot.
    ///
    /// # Safety
    /// The wish is for a buffer that this storage is as large as, and both are of this context.
    pub unsafe fn pack(&self, wish: &Wish, weight: &Arc<Storage>) -> Result<Option<Arc<Storage>>> {
        let packed = Storage::unbound(self.queue.backend, wish.bytes);
        let bindings = [
            Binding {
                operand: 0,
                storage: Cow::Borrowed(&packed),
                access: Access::Replace(wish.bytes),
            },
            Binding { operand: 1, storage: Cow::Borrowed(weight), access: Access::Read },
        ];
        let mut operands = wish.operands();
        let header = Header::plain(Op::Copy, wish.dtype, self.row());
        // SAFETY: this is the call that the extension takes, on the caller's weight.
        let kernel = unsafe { Kernel::new(header, &mut operands, &bindings) };
        if let Err(error) = self.queue.launch(kernel) {
            if is_fault(&error) {
                self.queue.state.tally.packing_fault.set(Some(error.clone()));
            }
            let error = as_refusal(error);
            return if error.kind() == ErrorKind::Unsupported { Ok(None) } else { Err(error) };
        }
        drop(bindings);
        // A graph does not look at its constants again, so queued work must be known to be good.
        self.queue.sync()?;
        Ok(Some(packed))
    }

    /// The kernel that packs the weight in one buffer into another.
    pub fn kernel(&self, wish: &Wish, weight: usize, packed: usize) -> Kept {
        Kept {
            op: Op::Copy,
            dtype: wish.dtype,
            row: self.row(),
            params: None,
            program: None,
            output_count: 1,
            operands: wish.operands().into(),
            places: vec![
                Place { operand: 0, buffer: packed, is_written: true },
                Place { operand: 1, buffer: weight, is_written: false },
            ],
            duty: Duty::Packs(Arc::default()),
        }
    }
}

impl Kept {
    /// Gives it the packed form that it wished for, which lies in this buffer. `packer` is the kernel
    /// that fills the buffer earlier in each run, unless it is a constant.
    pub(crate) fn add_packed(&mut self, wish: &Wish, buffer: usize, packer: Option<&Kept>) {
        let operand = self.output_count + self.op.def().inputs.len();
        let [packed, _] = wish.operands();
        self.operands.resize(operand, NnOperand::ABSENT);
        self.operands.push(packed);
        self.places.push(Place { operand, buffer, is_written: false });
        if let Some(Duty::Packs(life)) = packer.map(|packer| &packer.duty) {
            self.duty = Duty::Reads(Arc::downgrade(life));
        }
    }

    /// Whether it gets a packed weight.
    pub(crate) fn is_packed(&self) -> bool {
        let own = self.output_count + self.op.def().inputs.len();
        Packing::OPS.contains(&self.op) && self.operands.len() > own
    }

    /// Goes back to the plain weight if the kernel that packed it is gone, as it is once its step has
    /// become an eager call.
    #[inline]
    pub(super) fn drop_stale_packed(&mut self) {
        if matches!(&self.duty, Duty::Reads(packer) if packer.strong_count() == 0) {
            self.duty = Duty::None;
            self.operands.pop();
            self.places.pop();
        }
    }

    /// What a failure of this kernel means to its step.
    #[cold]
    pub(super) fn failed(&self, error: Error) -> Error {
        if matches!(self.duty, Duty::Packs(_)) { as_refusal(error) } else { error }
    }
}

/// Whether a failure to pack is more than a plugin's right to decline.
fn is_fault(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory)
}

/// Every call can do without its packed weight, so a failure to pack only declines.
fn as_refusal(error: Error) -> Error {
    match error.kind() {
        ErrorKind::DeviceLost => return error,
        _ if is_fault(&error) => {
            tracing::warn!(target: "nn::graph", "a weight stays unpacked: {error}");
        }
        _ => tracing::debug!(target: "nn::graph", "a weight stays unpacked: {error}"),
    }
    Error::new(ErrorKind::Unsupported, error.to_string())
}
