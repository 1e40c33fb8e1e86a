//! Kept kernels as one list that the plugin has prepared, through its graph extension.

use super::{Compiled, Kept};
use crate::context::Queue;
use crate::extensions::GraphSlots;
use crate::params::Packed;
use crate::{Backend, ErrorKind, Result};
use nn_plugin_api::abi::{
    self, NnCall, NnCallList, NnListedBuffer, NnListedCall, NnOperand, NnProgram, Void,
};
use std::cell::Cell;
use std::ptr::{from_ref, null, null_mut, without_provenance_mut};
use std::rc::Rc;

impl Backend {
    /// Whether its plugin takes a [graph](crate::graph)'s calls all at once, to plan or compile them
    /// once. Otherwise it gets them one by one.
    #[doc(hidden)]
    pub fn prepares_graphs(&self) -> bool {
        self.graph_extension().is_some()
    }

    fn graph_extension(&self) -> Option<GraphSlots> {
        self.context().table.extensions.graphs
    }
}

/// What one listed call points to. It is all on the heap, so that a move leaves it in place.
struct Parts {
    /// The outputs, and then the inputs.
    operands: Vec<NnOperand>,
    /// Cells, since they are rewritten while the plugin points to them.
    params: Vec<Cell<u64>>,
    program: Option<(Rc<NnProgram>, Compiled)>,
}

impl Parts {
    fn new(kernel: &Kept, number: &impl Fn(usize) -> usize) -> Self {
        let mut operands = kernel.operands.clone();
        for place in &kernel.places {
            operands[place.operand].view.buffer = without_provenance_mut(number(place.buffer));
        }
        let words = kernel.params.iter().flat_map(Packed::words);
        let program = kernel.program.clone().map(|program| (Rc::new(program.abi()), program));
        Self { operands, params: words.copied().map(Cell::new).collect(), program }
    }

    fn call(&self, kernel: &Kept) -> NnCall {
        let (outputs, inputs) = self.operands.split_at(kernel.output_count);
        let mut call = NnCall::new(kernel.op, kernel.dtype, inputs, outputs);
        call.params = if self.params.is_empty() { null() } else { self.params.as_ptr().cast() };
        call.program = self.program.as_ref().map_or(null(), |(raw, _)| from_ref(&**raw));
        call
    }
}

/// An `NnCallList` with all that it points to.
struct Description {
    list: Rc<NnCallList>,
    parts: Vec<Parts>,
    _arrays: (Vec<NnCall>, Vec<NnListedCall>, Vec<NnListedBuffer>),
}

/// A list that the plugin holds. Dropping it takes the context's lock.
pub(crate) struct Prepared {
    backend: Backend,
    extension: GraphSlots,
    handle: *mut Void,
    description: Description,
}

// SAFETY: its pointers and its `Rc`s lead only to what it owns, and any thread that holds the
// context's lock may use the plugin's handle.
unsafe impl Send for Prepared {}

impl Queue<'_> {
    /// Hands kernels to the plugin, each with whether its parameters vary. `None` means that it wants
    /// them one by one. `number` gives the position in `buffers` of a place's buffer.
    ///
    /// # Safety
    /// The kernels were kept for this context, and there is at least one. Their views lie within
    /// their entries of `buffers`.
    pub(crate) unsafe fn prepare(
        &self,
        kernels: &[(&Kept, bool)],
        buffers: Vec<NnListedBuffer>,
        number: impl Fn(usize) -> usize,
    ) -> Result<Option<Prepared>> {
        let Some(extension) = self.backend.graph_extension() else { return Ok(None) };
        let parts: Vec<_> = kernels.iter().map(|(kernel, _)| Parts::new(kernel, &number)).collect();
        let calls = parts.iter().zip(kernels).map(|(parts, (kernel, _))| parts.call(kernel));
        let calls: Vec<_> = calls.collect();
        let flags = kernels.iter().map(|&(_, varies)| if varies { abi::NN_CALL_VARIES } else { 0 });
        let entries = calls.iter().zip(flags).map(|(call, flags)| NnListedCall::new(call, flags));
        let entries: Vec<_> = entries.collect();
        let list = Rc::new(NnCallList::new(&entries, &buffers));
        let description = Description { list, parts, _arrays: (calls, entries, buffers) };

        let handle = Cell::new(null_mut());
        // SAFETY: the context is open and locked, and the list is valid until it is released.
        let outcome = self.enter(|context, error| unsafe {
            (extension.prepare)(context, &*description.list, handle.as_ptr(), error)
        });
        match outcome {
            Ok(()) => {
                let backend = self.backend.clone();
                Ok(Some(Prepared { backend, extension, handle: handle.get(), description }))
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let name = self.backend.name();
                tracing::debug!(target: "nn::graph", "{name} replays a list call by call: {error}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Runs a list. The caller counts its kernels and notes what it writes.
    ///
    /// # Safety
    /// This context prepared it. Each of its buffers has a handle here, of live memory that is as
    /// large as the list says. Those that it writes are apart from the others. Its parameters are
    /// those of checked calls.
    pub(crate) unsafe fn run_prepared(&self, list: &Prepared, handles: &[*mut Void]) -> Result<()> {
        // SAFETY: the context is open and locked, and the rest is the caller's promise.
        self.enter(|context, error| unsafe {
            (list.extension.run)(context, list.handle, handles.as_ptr(), error)
        })?;
        self.state.tally.lists.add();
        Ok(())
    }
}

impl Prepared {
    /// Rewrites the parameters of a call that varies, with others of the same operation.
    pub fn set_params(&mut self, call: usize, params: &Packed) {
        let cells = &self.description.parts[call].params;
        cells.iter().zip(params.words()).for_each(|(cell, &word)| cell.set(word));
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let Some(release) = self.extension.release else { return };
        // In a forked child the handle is the parent's, and the lock is refused.
        if let Ok(queue) = self.backend.lock() {
            // SAFETY: the context is open and locked, and the handle is released once.
            unsafe { release(queue.context.memory.context(), self.handle) };
        }
    }
}
