//! A call lowered once, with its kernels kept so that a graph can run them many times.

use super::check::check;
use super::command::{Access, Command, Header, Kernel, Sink};
use super::packing::Duty;
use super::{Compiled, Lowering, Request};
use crate::context::Queue;
use crate::error::ensure;
use crate::memory::Storage;
use crate::params::Packed;
use crate::table::Row;
use crate::{Backend, DType, ErrorKind, Op, Result};
use nn_plugin_api::abi::{self, NnOperand, Void};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// A valid call of one kernel, whose views name their buffers by number.
pub(crate) struct Kept {
    pub op: Op,
    pub dtype: DType,
    pub(super) row: Row,
    pub params: Option<Packed>,
    pub(super) program: Option<Compiled>,
    pub(super) output_count: usize,
    /// The outputs, and then the inputs.
    pub(super) operands: Vec<NnOperand>,
    pub places: Vec<Place>,
    pub(super) duty: Duty,
}

// SAFETY: the handles in its operands are only names, which are set anew for each run.
unsafe impl Send for Kept {}

/// The buffer of one of a kept kernel's views.
pub(crate) struct Place {
    pub operand: usize,
    pub buffer: usize,
    pub is_written: bool,
}

impl Kept {
    /// The call on these buffers.
    ///
    /// # Safety
    /// Each place's buffer has a handle here, of live memory of the kernel's context that is as
    /// large as the storage that it was lowered with. Buffers that differed then are apart, unless
    /// the kernel only reads them. The parameters are those of a checked call on these operands.
    #[inline]
    pub(super) unsafe fn kernel(&mut self, handles: &[*mut Void]) -> Kernel<'_> {
        self.drop_stale_packed();
        for place in &self.places {
            self.operands[place.operand].view.buffer = handles[place.buffer];
        }
        // SAFETY: the caller's promise.
        unsafe { self.as_kernel() }
    }

    /// The call on the buffers of its last run, which are null before the first.
    ///
    /// # Safety
    /// It is only shown to the plugin, or its buffers are as [`kernel`](Self::kernel) needs them.
    #[inline]
    pub(super) unsafe fn as_kernel(&mut self) -> Kernel<'_> {
        let header = Header {
            op: self.op,
            dtype: self.dtype,
            row: self.row,
            params: self.params.as_ref(),
            program: self.program.as_ref(),
            output_count: self.output_count,
        };
        // SAFETY: it was a valid call when it was kept, and the rest is the caller's promise.
        unsafe { Kernel::new(header, &mut self.operands, &[]) }
    }
}

/// The kernels that serve one call, and what the counters say of them.
#[derive(Default)]
pub(crate) struct Lowered {
    pub kernels: SmallVec<[Kept; 1]>,
    pub(super) composed: Vec<Op>,
    pub(super) custom: Option<&'static str>,
}

/// What checking a request finds, beyond its outputs.
pub(crate) struct Findings {
    /// The parameters as its kernel gets them.
    pub params: Option<Packed>,
    /// Whether it only reads the operands that its operation can update in place.
    pub updates_nothing: bool,
    /// Whether it holds something that the plugin was not built for.
    pub is_too_new: bool,
}

impl Backend {
    /// Checks a request, and runs nothing.
    pub(crate) fn examine(&self, request: &Request) -> Result<Findings> {
        let minor = self.abi_minor();
        check(request, &self.device().image_order, |checked| {
            Ok(Findings {
                params: checked.params.or(request.params.copied()),
                updates_nothing: checked.updates_nothing,
                is_too_new: minor < abi::NN_ABI_MINOR && checked.since(request) > minor,
            })
        })
    }
}

impl Queue<'_> {
    /// Lowers a request to kernels, unless it needs anything else, such as a fallback. `number`
    /// names each storage that they use, temporaries too.
    pub(crate) fn keep(&self, request: Request, number: Numbering) -> Result<Option<Lowered>> {
        let keeper = Keeper {
            queue: self,
            number: RefCell::new(number),
            lowered: RefCell::default(),
            needs_host: Cell::new(false),
        };
        match Lowering::new(self.backend, &keeper).call(request) {
            Ok(_) => Ok((!keeper.needs_host.get()).then(|| keeper.lowered.take())),
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            Err(error) => Err(request.blame(error)),
        }
    }
}

/// Gives a storage the number of its buffer.
type Numbering<'a> = &'a mut dyn FnMut(&Arc<Storage>) -> usize;

struct Keeper<'a> {
    queue: &'a Queue<'a>,
    number: RefCell<Numbering<'a>>,
    lowered: RefCell<Lowered>,
    needs_host: Cell<bool>,
}

impl Keeper<'_> {
    fn keep(&self, kernel: &Kernel) -> Kept {
        let Header { op, dtype, row, params, program, output_count } = *kernel.header();
        let places = kernel.bindings().iter().map(|binding| Place {
            operand: binding.operand,
            buffer: self.number.borrow_mut()(&binding.storage),
            is_written: binding.access != Access::Read,
        });
        Kept {
            op,
            dtype,
            row,
            params: params.copied(),
            program: program.cloned(),
            output_count,
            operands: kernel.operands().to_vec(),
            places: places.collect(),
            duty: Duty::None,
        }
    }
}

impl Sink for Keeper<'_> {
    fn take(&self, command: Command) -> Result<()> {
        let mut lowered = self.lowered.borrow_mut();
        match command {
            Command::Kernel(kernel) => {
                ensure!(self.queue.would_serve(&kernel), Unsupported, "it would not be served");
                lowered.kernels.push(self.keep(&kernel));
            }
            Command::Composed(op) => lowered.composed.push(op),
            Command::RanCustom(name) => lowered.custom = Some(name),
            Command::Replaced(_) => {}
            Command::Upload { .. }
            | Command::HostCopy { .. }
            | Command::HostGather { .. }
            | Command::Fallback { .. } => self.needs_host.set(true),
        }
        Ok(())
    }
}
