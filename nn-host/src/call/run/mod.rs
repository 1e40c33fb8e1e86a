//! The only code that runs commands. It holds the context's lock, gives tensors their memory, and
//! keeps the write counts, the epochs and the counters.

mod fallback;
mod kept;
mod transfer;

use super::check::check;
use super::command::{Access, Command, Kernel, Sink};
use super::{Input, Job, Lowering, Outputs, Request};
use crate::context::Queue;
use crate::memory::Storage;
use crate::{DType, Error, ErrorKind, Result, Tensor};
use nn_plugin_api::Layout;
use std::sync::Arc;

impl Queue<'_> {
    /// Checks a request, lowers it, and runs each command as it comes.
    pub(crate) fn run(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        check(request, &self.context.device.image_order, |checked| {
            let job = Job::new(self.backend, request, checked, outputs);
            // Had an output to wait for its command, memory could run out after another was written.
            for (index, output) in job.outputs.iter().enumerate() {
                let Some(y) = output else { continue };
                self.bind(y.storage()).map_err(|error| no_room(error, request, index, y))?;
            }
            if !self.context.table.uses_host_memory() {
                refuse_failed_inputs(job)?;
            }
            self.lowering().lower(job).map(drop)
        })
    }

    /// Checks a request, makes its outputs and counts its writes, but leaves the computing for later.
    pub(crate) fn reserve(&self, request: &Request, outputs: &mut Outputs) -> Result<()> {
        check(request, &self.context.device.image_order, |checked| {
            let job = Job::new(self.backend, request, checked, outputs);
            self.bind_all(job.outputs.iter().flatten())?;
            job.changed().for_each(|(_, y)| y.storage().count_write());
            Ok(())
        })
    }

    /// A lowering whose commands are run at once.
    #[inline(always)]
    pub(crate) fn lowering(&self) -> Lowering<'_> {
        Lowering::new(self.backend, self)
    }

    /// A new tensor with arbitrary contents. `layout` has no gaps.
    pub(crate) fn allocate(&self, dtype: DType, layout: &Layout) -> Result<Tensor> {
        let tensor = self.lowering().temporary(dtype, layout);
        self.bind(tensor.storage())?;
        Ok(tensor)
    }

    /// Gives a storage its memory, unless it has some.
    #[inline(always)]
    pub(crate) fn bind(&self, storage: &Storage) -> Result<()> {
        if storage.is_bound() { Ok(()) } else { self.bind_new(storage) }
    }

    /// A storage that has its memory.
    #[inline(always)]
    pub(super) fn storage(&self, bytes: usize) -> Result<Arc<Storage>> {
        let storage = Storage::unbound(self.backend, bytes);
        self.take_memory(&storage).map(|()| storage)
    }

    /// Out of line, so that the loops over a kernel's bindings stay short.
    #[inline(never)]
    fn bind_new(&self, storage: &Storage) -> Result<()> {
        self.take_memory(storage)
    }

    #[inline(always)]
    fn take_memory(&self, storage: &Storage) -> Result<()> {
        let attempt = || storage.bind().map_err(|error| self.noted(error));
        attempt().or_else(|error| self.retry(error, &attempt))
    }

    fn bind_all<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        tensors.into_iter().try_for_each(|tensor| self.bind(tensor.storage()))
    }

    #[inline(always)]
    pub(super) fn launch(&self, mut kernel: Kernel) -> Result<()> {
        let bindings = kernel.bindings();
        bindings.iter().try_for_each(|binding| self.bind(&binding.storage))?;
        kernel.point_at_memory();
        let (op, entry) = (kernel.header().op, kernel.header().row.kernel);
        let outcome = kernel.describe(|call| {
            // SAFETY: the context is open and locked, a `Kernel` is a valid call, and each of its
            // views now points at memory that its binding keeps alive.
            self.enter(|context, error| unsafe { entry(context, call, error) })
        });
        match outcome.as_ref().map_err(Error::kind) {
            Ok(()) => drop(self.state.tally.of(op).kernels.add()),
            Err(ErrorKind::Unsupported | ErrorKind::OutOfMemory) => return outcome,
            // After any other failure, some of the outputs may have been written.
            Err(_) => {}
        }
        for binding in bindings.iter().filter(|binding| binding.access != Access::Read) {
            binding.storage.count_write();
            let replaced = match binding.access {
                Access::Replace(bytes) if outcome.is_ok() => bytes,
                _ => 0,
            };
            self.mark_queued(&binding.storage, replaced);
        }
        outcome
    }

    /// Ties a storage to the outcome of the queued work, which overwrites so many of its bytes.
    #[inline(always)]
    fn mark_queued(&self, storage: &Storage, replaced: usize) {
        if !self.context.table.uses_host_memory() {
            storage.mark(Some(&self.state.epoch.borrow()), replaced);
        }
    }
}

impl Sink for Queue<'_> {
    fn take(&self, command: Command) -> Result<()> {
        match command {
            Command::Kernel(kernel) => self.launch(kernel),
            Command::Upload { target, bytes } => self.upload(target, bytes),
            Command::HostCopy { source, target, factor, why } => {
                if !self.context.table.uses_host_memory() {
                    self.count_fallback(why);
                }
                self.copy_on_host(source, target, factor)
            }
            Command::HostGather { table, indices, rows } => {
                self.gather_on_host(table, indices, rows)
            }
            Command::Fallback { job, why } => {
                self.bind_all(job.request.inputs.iter().filter_map(Input::tensor))?;
                self.bind_all(job.outputs.iter().flatten())?;
                self.fall_back(job, why)
            }
            Command::Replaced(target) => {
                self.mark_queued(target.storage(), target.bytes());
                Ok(())
            }
            Command::Composed(op) => {
                self.state.tally.of(op).composed.add();
                Ok(())
            }
            Command::RanCustom(name) => {
                *self.state.tally.custom.borrow_mut().entry(name).or_default() += 1;
                Ok(())
            }
        }
    }
}

/// Fails if a call reads a tensor that failed work has written.
fn refuse_failed_inputs(job: Job) -> Result<()> {
    let inputs = job.request.inputs.iter().filter_map(Input::tensor);
    let accumulated = job.targets().filter(|&(index, _)| job.request.factor(index) != 0.0);
    inputs.chain(accumulated.map(|(_, y)| y)).try_for_each(|tensor| tensor.storage().check())
}

/// Adds to an error which output could not be allocated.
#[cold]
fn no_room(error: Error, request: &Request, index: usize, y: &Tensor) -> Error {
    let name = request.output_name(index);
    Error::new(error.kind(), format!("{error} ({name} is {} {:?})", y.dtype(), y.shape()))
}
