//! What a recording has seen so far.
//!
//! A tape holds no tensor that it meets, since a clone would change `is_unique`, and with that the
//! calls that autodiff makes. It knows a storage by its address, which a weak reference reserves.

mod backlog;
mod hooks;
pub(super) mod marks;

pub use hooks::{is_recording, recording_id};
pub(crate) use hooks::{
    note_address, note_new, note_strided, recorded, refuse_read, refuse_upload,
};
pub(super) use hooks::{start, stop, unrecorded, with_tape};

use super::boundary::{Boundary, Captured, Port};
use super::constants::Fingerprint;
use super::ir::{Ir, Node, Operand, Role, Target, View};
use super::vary::Numbers;
use crate::call::{Arg, Outputs, Request};
use crate::error::{ensure, error};
use crate::memory::Storage;
use crate::{Backend, DType, Dims, Error, Result, Tensor};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

fn address(tensor: &Tensor) -> usize {
    Arc::as_ptr(tensor.storage()).addr()
}

/// The storages that a caller has called constant, each with a number that no other gets.
#[derive(Clone, Default)]
pub(super) struct Declared(HashMap<usize, (Arc<Storage>, u64)>);

impl Declared {
    pub fn add(&mut self, tensor: &Tensor) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let entry = || (tensor.storage().clone(), NEXT.fetch_add(1, Ordering::Relaxed));
        self.0.entry(address(tensor)).or_insert_with(entry);
    }
}

/// A storage that the calls have used, other than an input's.
struct Seen {
    storage: Weak<Storage>,
    buffer: usize,
    /// Its write count after the last recorded write.
    writes: u64,
    /// The first tensor of it, to name it by.
    dtype: DType,
    shape: Dims,
}

pub(super) struct Tape {
    /// Its first buffers are the inputs.
    ir: Ir,
    boundary: Boundary,
    pub numbers: Numbers,
    inputs: Vec<Tensor>,
    input_storages: HashSet<usize>,
    constants: Arc<Declared>,
    seen: HashMap<usize, Seen>,
    /// The first reason why there can be no graph.
    fault: Option<Error>,
    id: u64,
    /// Present while the calls are only noted: the storages from before that they will need.
    held: Option<Vec<Arc<Storage>>>,
    /// How such calls failed, once they had to run.
    failure: Option<Error>,
}

/// A finished recording.
pub(super) struct Recorded {
    pub ir: Ir,
    pub boundary: Boundary,
    pub numbers: Numbers,
}

impl Tape {
    pub fn new(backend: &Backend, inputs: &[Tensor], constants: Arc<Declared>) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let mut tape = Self {
            ir: Ir::new(backend),
            boundary: Boundary::new(inputs),
            numbers: Numbers::default(),
            inputs: inputs.to_vec(),
            input_storages: inputs.iter().map(address).collect(),
            constants,
            seen: HashMap::new(),
            fault: None,
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            held: None,
            failure: None,
        };
        for (position, input) in inputs.iter().enumerate() {
            tape.check_backend(input.backend())?;
            tape.ir.add(Role::Input(position), input.storage().bytes());
        }
        Ok(tape)
    }

    pub fn spoil(&mut self, why: Error) {
        self.fault.get_or_insert(why);
    }

    fn check_backend(&self, backend: &Backend) -> Result<()> {
        ensure!(
            *backend == self.ir.backend,
            Invalid,
            "a graph has one backend, and this one records {:?}, not a separately opened {:?}. \
             Use the other before or after the recording.",
            self.ir.backend.name(),
            backend.name()
        );
        Ok(())
    }

    /// The position of the input that a tensor is a view of.
    fn input_of(&self, tensor: &Tensor) -> Option<usize> {
        marks::position(&self.inputs, tensor)
    }

    fn pin(&mut self, tensor: &Tensor) {
        if let Some(position) = self.input_of(tensor) {
            self.boundary.inputs[position].pinned = Some(tensor.storage().bytes());
        }
    }

    fn add(&mut self, tensor: &Tensor, role: Role) -> usize {
        let seen = Seen {
            storage: Arc::downgrade(tensor.storage()),
            buffer: self.ir.add(role, tensor.storage().bytes()),
            writes: tensor.write_count(),
            dtype: tensor.dtype(),
            shape: *tensor.layout().shape(),
        };
        self.seen.entry(address(tensor)).or_insert(seen).buffer
    }

    fn add_made(&mut self, tensor: &Tensor) -> usize {
        if self.is_deferred() {
            backlog::mark_pending(tensor.storage());
        }
        self.add(tensor, Role::Temporary)
    }

    fn add_captured(&mut self, tensor: &Tensor) -> usize {
        let declared = self.constants.0.get(&address(tensor));
        let role = match declared {
            Some((storage, number)) => {
                Role::Constant(storage.clone(), Fingerprint::of((number, storage.writes())))
            }
            None => Role::Captured(self.boundary.captured.len()),
        };
        self.held.iter_mut().for_each(|held| held.push(tensor.storage().clone()));
        self.boundary.captured.push(Captured::new(tensor, declared.is_some()));
        self.add(tensor, role)
    }

    /// A tensor that exists already, as a view of a buffer.
    fn view(&mut self, tensor: &Tensor) -> Result<View> {
        let view = |buffer| View { buffer, dtype: tensor.dtype(), layout: *tensor.layout() };
        if let Some(position) = self.input_of(tensor) {
            // A kept kernel must stay within the input, and another thread's `as_strided` is not seen.
            let (own, all) = (tensor.extent(), self.inputs[position].extent());
            if !own.is_empty() && (own.start < all.start || own.end > all.end) {
                self.pin(tensor);
            }
            return Ok(view(position));
        }
        self.check_backend(tensor.backend())?;
        if self.input_storages.contains(&address(tensor))
            && let Some(position) = self.inputs.iter().position(|input| input.may_overlap(tensor))
        {
            return Err(error!(
                Invalid,
                "{tensor:?} has elements of input {position}, but is not the tensor that the recording \
                 gave for it, so a replay would not replace it. Use that one, or a copy from before."
            ));
        }
        let Some(seen) = self.seen.get(&address(tensor)) else {
            return Ok(view(self.add_captured(tensor)));
        };
        ensure!(
            seen.writes == tensor.write_count() || !self.ir.is_temporary(seen.buffer),
            Invalid,
            "{tensor:?} was written by a call that was not recorded. Make all the calls on the \
             thread that records."
        );
        Ok(view(seen.buffer))
    }

    /// Checks a request before it runs, and gives its node with the outputs that exist already.
    fn prepare(&mut self, backend: &Backend, request: &Request) -> Result<Node> {
        request.check_backend(backend)?;
        self.check_backend(backend)?;
        let findings = backend.examine(request)?;
        let mut node = Node {
            params: request.params.copied(),
            program: request.program.cloned(),
            custom: request.custom,
            varies: self.numbers.claim(request.params)?,
            ..Node::new(request.op, Vec::with_capacity(request.inputs.len()), Vec::new())
        };
        for input in request.inputs {
            node.inputs.push(match input.0 {
                Arg::Absent => Operand::Absent,
                Arg::Tensor(tensor) => Operand::View(self.view(tensor)?),
                Arg::Scalar(value) => Operand::Scalar(value),
                Arg::Typed(dtype, bits) => Operand::Typed(dtype, bits),
            });
        }
        let count = request.outputs.len().max(request.def().outputs.len());
        node.outputs.reserve_exact(count);
        for index in 0..count {
            let is_written = !(findings.updates_nothing && node.updates(index));
            let existing = request.existing(index).filter(|_| is_written);
            let target = existing.map(|tensor| self.target(tensor, request.factor(index)));
            node.outputs.push(target.transpose()?);
        }
        Ok(node)
    }

    fn target(&mut self, tensor: &Tensor, factor: f64) -> Result<Target> {
        let view = self.view(tensor)?;
        ensure!(
            !matches!(self.ir.buffers[view.buffer].role, Role::Constant(..)),
            Invalid,
            "it writes {tensor:?}, which is one of the recorder's constants. Leave it out of those."
        );
        Ok(Target { view, factor })
    }

    /// Adds the node of a request that has run, with its new outputs.
    fn commit(&mut self, mut node: Node, request: &Request, outputs: &Outputs) {
        node.outputs.resize(outputs.len(), None);
        for (index, (target, tensor)) in node.outputs.iter_mut().zip(outputs).enumerate() {
            let Some(tensor) = tensor else { continue };
            if request.existing(index).is_none() {
                let buffer = self.add_made(tensor);
                let view = View { buffer, dtype: tensor.dtype(), layout: *tensor.layout() };
                *target = Some(view.into());
            } else if let Some(seen) = self.seen.get_mut(&address(tensor)) {
                seen.writes = tensor.write_count();
            }
        }
        if node.writes().any(|view| !view.layout.is_empty()) {
            self.ir.nodes.push(node);
        }
    }

    pub fn finish(mut self: Box<Self>, outputs: &[&Tensor]) -> Result<Recorded> {
        self.fault.take().map_or(Ok(()), Err)?;
        for (index, output) in outputs.iter().enumerate() {
            let blame = |why| error!(Invalid, "record: output {index}: {why}");
            let view = self.view(output).map_err(blame)?;
            self.ir.outputs.push(view);
            self.boundary.seals.push(output.sealed());
        }
        self.check_leftovers(outputs)?;
        self.move_inputs_to_origin();
        self.boundary.note_uses(&self.ir);
        Ok(Recorded { ir: self.ir, boundary: self.boundary, numbers: self.numbers })
    }

    /// Finds state that passes from one run of the calls to the next by a change of tensor.
    fn check_leftovers(&self, outputs: &[&Tensor]) -> Result<()> {
        let mut returned = HashMap::<usize, usize>::new();
        let mut handles = HashSet::new();
        for output in outputs.iter().filter(|&&output| handles.insert(std::ptr::from_ref(output))) {
            *returned.entry(address(output)).or_default() += 1;
        }
        let is_leftover =
            |(address, seen): &(&usize, &Seen)| match self.ir.is_temporary(seen.buffer) {
                true => seen.storage.strong_count() > returned.get(address).copied().unwrap_or(0),
                false => seen.storage.strong_count() == usize::from(self.is_deferred()),
            };
        let first = self.seen.iter().filter(is_leftover).min_by_key(|(_, seen)| seen.buffer);
        let Some((_, &Seen { buffer, dtype, shape, .. })) = first else { return Ok(()) };
        let writes_it = |node: &&Node| node.writes().any(|view| view.buffer == buffer);
        let maker = self.ir.nodes.iter().find(writes_it).map_or("a call", Node::name);
        Err(match self.ir.is_temporary(buffer) {
            true => error!(
                Stale,
                "record: the {dtype}{shape:?} that {maker} made is still kept, and no replay would \
                 update it. Drop it, make it only an output, or copy it into a tensor from before."
            ),
            false => error!(
                Stale,
                "record: the calls used a {dtype}{shape:?} that they did not make, and that is gone \
                 now, so their next run would use another. Make it an input, or update it in place."
            ),
        })
    }

    /// Lets each input's buffer begin with its first element, so that any offset will do.
    fn move_inputs_to_origin(&mut self) {
        let ports: &[Port] = &self.boundary.inputs;
        let views = self.ir.nodes.iter_mut().flat_map(Node::views_mut).chain(&mut self.ir.outputs);
        for view in views {
            if let Some(port) = ports.get(view.buffer) {
                let offset = view.layout.offset().saturating_sub(port.origin());
                *view = view.at(if view.layout.is_empty() { 0 } else { offset });
            }
        }
        for (buffer, port) in self.ir.buffers.iter_mut().zip(ports) {
            buffer.stand_in = Storage::unbound(&self.ir.backend, port.bytes());
        }
    }
}
