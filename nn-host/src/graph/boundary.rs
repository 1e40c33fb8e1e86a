//! Where a graph meets the caller's tensors: its inputs, and those from before the recording.

use super::ir::{Ir, Role, View};
use super::uses::Uses;
use crate::error::{ensure, error};
use crate::memory::Storage;
use crate::tensor::Seal;
use crate::{Backend, DType, Dims, Result, Tensor};
use nn_plugin_api::Layout;
use std::sync::{Arc, Weak};

#[derive(Clone, Copy, Default)]
struct Access {
    /// Whether what it held before the run matters.
    is_read: bool,
    is_written: bool,
}

/// An input as it was recorded.
pub(super) struct Port {
    pub dtype: DType,
    pub layout: Layout,
    /// The bytes of its storage, if `as_strided` has made all of that count.
    pub pinned: Option<usize>,
    access: Access,
}

impl Port {
    /// The element of the recorded storage with which the input's buffer begins.
    pub fn origin(&self) -> usize {
        if self.pinned.is_some() { 0 } else { self.layout.offset() }
    }

    /// The size of that buffer.
    pub fn bytes(&self) -> usize {
        self.pinned.unwrap_or(self.layout.span() * self.dtype.size())
    }

    fn check(&self, backend: &Backend, position: usize, input: &Tensor) -> Result<()> {
        const AGAIN: &str = "or record a graph for it too";
        let (shape, dtype) = (self.layout.shape(), self.dtype);
        ensure!(
            input.backend() == backend,
            Invalid,
            "replay: input {position} belongs to a separately opened {:?}, not to the graph's {:?}. \
             Move it with to_backend, {AGAIN}.",
            input.backend().name(),
            backend.name()
        );
        ensure!(
            input.dtype() == dtype,
            DType,
            "replay: input {position} must be {dtype} as recorded, not {}. Cast it, {AGAIN}.",
            input.dtype()
        );
        ensure!(
            input.layout().shape() == shape,
            Shape,
            "replay: input {position} must be {shape:?} as recorded, not {:?}. Record a graph for \
             each shape.",
            input.shape()
        );
        if let Some(bytes) = self.pinned {
            ensure!(
                input.layout().same_elements(&self.layout) && input.storage().bytes() >= bytes,
                Stale,
                "replay: as_strided was used on input {position}, so it must be {:?} in a storage of \
                 {bytes} bytes, as recorded. Record a graph for this one too.",
                self.layout
            );
        }
        if self.access.is_written && (input.sealed().is_some() || !self.has_strides_of(input)) {
            let blame = |why| error!(Invalid, "replay: input {position} is written, but {why}");
            input.check_writable().map_err(blame)?;
        }
        Ok(())
    }

    fn has_strides_of(&self, input: &Tensor) -> bool {
        input.is_empty() || input.layout().at_origin().same_elements(&self.layout.at_origin())
    }

    /// A view of this input's buffer as a view of the input itself, if strides allow.
    pub fn view_of(&self, input: &Tensor, view: &View) -> Option<Tensor> {
        let start = if self.pinned.is_some() || input.is_empty() { 0 } else { input.offset() };
        self.has_strides_of(input)
            .then(|| view.at(start + view.layout.offset()).of(input.storage()))
    }

    /// Copies an input to a storage of its own, in the recorded strides.
    fn stage(&self, position: usize, input: &Tensor) -> Result<Staged> {
        let room = input.backend().empty(self.layout.span(), self.dtype)?;
        let copy = room.with_layout(self.layout.at_origin());
        let (original, copy) = match self.has_strides_of(input) && !copy.is_writable() {
            // Elements that overlap cannot be written, so the stretch that holds them is.
            true => (input.as_strided(room.shape(), &[1], input.offset())?, room),
            false => (input.clone(), copy),
        };
        ensure!(
            copy.is_writable(),
            Stale,
            "replay: input {position} was recorded with elements that overlap, as {:?}, and this one \
             has other strides. Record a graph for it too.",
            self.layout
        );
        copy.copy_from(&original)?;
        Ok(Staged { original, copy, is_written: self.access.is_written })
    }
}

/// An input's elements, and the copy that a run uses in their place.
struct Staged {
    original: Tensor,
    copy: Tensor,
    is_written: bool,
}

/// A tensor from before the recording.
pub(super) struct Captured {
    storage: Weak<Storage>,
    /// For a constant, its write count.
    writes: Option<u64>,
    dtype: DType,
    shape: Dims,
    access: Access,
}

impl Captured {
    pub fn new(tensor: &Tensor, is_constant: bool) -> Self {
        Self {
            storage: Arc::downgrade(tensor.storage()),
            writes: is_constant.then(|| tensor.write_count()),
            dtype: tensor.dtype(),
            shape: *tensor.layout().shape(),
            access: Access { is_read: is_constant, is_written: false },
        }
    }

    fn find(&self) -> Result<Arc<Storage>> {
        let Self { dtype, shape, .. } = self;
        let storage = self.storage.upgrade().ok_or_else(|| {
            error!(
                Stale,
                "replay: a {dtype}{shape:?} that the graph uses has been dropped. Keep it alive and \
                 change it in place, or make it an input or a constant, and record again."
            )
        })?;
        ensure!(
            self.writes.is_none_or(|writes| writes == storage.writes()),
            Stale,
            "replay: the constant {dtype}{shape:?} has been written since the recording. Record \
             again, and leave it out of the constants if it goes on changing."
        );
        Ok(storage)
    }
}

/// The memory of one of the caller's tensors during a run.
pub(super) struct Bound {
    pub storage: Arc<Storage>,
    /// The byte of the storage with which the graph's buffer begins.
    pub start: usize,
}

/// A stretch of memory that a run uses.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    memory: usize,
    start: usize,
    end: usize,
    is_written: bool,
}

pub(super) struct Boundary {
    pub inputs: Vec<Port>,
    pub captured: Vec<Captured>,
    /// Why each output cannot be written.
    pub seals: Vec<Option<Seal>>,
    /// During a run: the inputs, and then the captured tensors.
    bound: Vec<Bound>,
    /// During a run: the copies that stand for inputs.
    staged: Vec<Staged>,
    stretches: Vec<Stretch>,
}

impl Boundary {
    pub fn new(inputs: &[Tensor]) -> Self {
        let port = |input: &Tensor| Port {
            dtype: input.dtype(),
            layout: *input.layout(),
            pinned: None,
            access: Access::default(),
        };
        let inputs = inputs.iter().map(port).collect();
        let (captured, seals, bound, staged, stretches) = Default::default();
        Self { inputs, captured, seals, bound, staged, stretches }
    }

    pub fn note_uses(&mut self, ir: &Ir) {
        let uses = Uses::of(ir);
        for (number, buffer) in ir.buffers.iter().enumerate() {
            let first_write = uses.writes(number).first();
            let is_overwritten_by = |read: &usize| {
                let overwrites = |&at: &usize| ir.overwritten(&ir.nodes[at]).any(|b| b == number);
                first_write.is_some_and(|write| write < read && overwrites(write))
            };
            let access = Access {
                is_read: uses.reads(number).first().is_some_and(|read| !is_overwritten_by(read)),
                is_written: first_write.is_some(),
            };
            match buffer.role {
                Role::Input(position) => self.inputs[position].access = access,
                Role::Captured(position) => self.captured[position].access = access,
                Role::Constant(..) | Role::Temporary => {}
            }
        }
    }

    /// The memory behind a buffer of the caller's during a run.
    pub fn bound(&self, role: &Role) -> Option<&Bound> {
        match *role {
            Role::Input(position) => self.bound.get(position),
            Role::Captured(position) => self.bound.get(self.inputs.len() + position),
            Role::Constant(..) | Role::Temporary => None,
        }
    }

    /// Checks the caller's tensors and finds their memory. It changes none of them.
    ///
    /// It says whether all that the run writes is apart from everything else, as the passes and the
    /// lowering assumed.
    pub fn enter(&mut self, backend: &Backend, inputs: &[&Tensor]) -> Result<bool> {
        let (count, wanted) = (inputs.len(), self.inputs.len());
        ensure!(count == wanted, Invalid, "replay: the graph takes {wanted} inputs, not {count}");
        self.clear();
        let mut has_gaps = false;
        let mut add = |bound: Bound, bytes: usize, access: Access| {
            if access.is_read && !backend.uses_host_memory() {
                bound.storage.check()?;
            }
            let (memory, start) = bound.storage.locate(bound.start);
            let is_written = access.is_written;
            let stretch = Stretch { memory, start, end: start + bytes, is_written };
            self.stretches.extend((bytes > 0).then_some(stretch));
            has_gaps |= is_written && bound.storage.has_gaps;
            self.bound.push(bound);
            Result::<()>::Ok(())
        };
        for (position, (port, input)) in self.inputs.iter().zip(inputs).enumerate() {
            port.check(backend, position, input)?;
            let extent = port.pinned.map_or(input.extent(), |bytes| 0..bytes);
            let start = if extent.is_empty() { 0 } else { extent.start };
            add(Bound { storage: input.storage().clone(), start }, extent.len(), port.access)?;
        }
        for captured in &self.captured {
            let storage = captured.find()?;
            let bytes = storage.bytes();
            add(Bound { storage, start: 0 }, bytes, captured.access)?;
        }
        Ok(!has_gaps && are_apart(&mut self.stretches))
    }

    /// Puts a copy in the place of each input that the graph's kernels cannot use where it lies.
    pub fn stage(&mut self, inputs: &[&Tensor], is_apart: bool) -> Result<()> {
        for (position, (port, input)) in self.inputs.iter().zip(inputs).enumerate() {
            let bound = &mut self.bound[position];
            // A device's buffer has no address to move, so a kept kernel needs the very offset.
            let is_in_reach = bound.start == 0 || !is_apart || input.backend().uses_host_memory();
            if port.has_strides_of(input) && is_in_reach {
                continue;
            }
            ensure!(
                is_apart,
                Stale,
                "replay: input {position} has other strides than recorded, while a tensor that the \
                 graph writes shares memory with another. Record a graph for these inputs too."
            );
            let staged = port.stage(position, input)?;
            *bound = Bound { storage: staged.copy.storage().clone(), start: 0 };
            self.staged.push(staged);
        }
        Ok(())
    }

    /// Hands what a run wrote to the copies on to the inputs.
    pub fn write_back(&self) -> Result<()> {
        let mut written = self.staged.iter().filter(|staged| staged.is_written);
        written.try_for_each(|staged| staged.original.copy_from(&staged.copy))
    }

    /// Lets go of the caller's tensors.
    pub fn clear(&mut self) {
        self.bound.clear();
        self.staged.clear();
        self.stretches.clear();
    }
}

/// Whether no stretch that is written meets another.
fn are_apart(stretches: &mut [Stretch]) -> bool {
    if !stretches.iter().any(|stretch| stretch.is_written) {
        return true;
    }
    stretches.sort_unstable();
    stretches.chunk_by(|a, b| a.memory == b.memory).all(|stretches| {
        let (mut used_end, mut written_end) = (0, 0);
        stretches.iter().all(|stretch| {
            let is_clear = stretch.start >= if stretch.is_written { used_end } else { written_end };
            used_end = stretch.end.max(used_end);
            written_end = if stretch.is_written { stretch.end } else { written_end };
            is_clear
        })
    })
}
