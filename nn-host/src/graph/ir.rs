//! A graph as the passes see it: buffers, and a list of calls on views of them.
//!
//! The calls run in order, and may write any buffer in place. Each is valid, with all its outputs
//! given. `uses` tells a pass which buffers are plain values that one call defines.

use super::constants::Fingerprint;
use crate::call::{Arg, Compiled, Request};
use crate::memory::Storage;
use crate::params::{Packed, Parameters};
use crate::{Backend, CustomOp, DType, Input, Op, Out, Scalar, Support, Tensor};
use nn_plugin_api::Layout;
use smallvec::SmallVec;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Ir {
    pub backend: Backend,
    pub buffers: Vec<Buffer>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<View>,
}

#[derive(Clone)]
pub(super) struct Buffer {
    pub role: Role,
    /// A storage of its size with no memory, on which calls are checked and lowered.
    pub stand_in: Arc<Storage>,
}

#[derive(Clone)]
pub(super) enum Role {
    /// The input with this position.
    Input(usize),
    /// A tensor from before the recording, by its position in the boundary.
    Captured(usize),
    /// Memory that never changes, and a name for what it holds.
    Constant(Arc<Storage>, Fingerprint),
    /// Memory that only the graph sees, unless an output is a view of it.
    Temporary,
}

/// A tensor of a graph.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Absent,
    View(View),
    Scalar(Scalar),
    /// A program's weight: its dtype and its bits.
    Typed(DType, u64),
}

/// An output, which becomes `factor * old + result`.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub view: View,
    pub factor: f64,
}

/// A call.
#[derive(Clone)]
pub(super) struct Node {
    pub op: Op,
    pub inputs: Vec<Operand>,
    /// `None` where an output is skipped, or is an input that this call only reads.
    pub outputs: Vec<Option<Target>>,
    pub params: Option<Packed>,
    pub program: Option<Compiled>,
    pub custom: Option<&'static CustomOp>,
    /// The parameters that change between runs, each with the number of its value. A pass must not
    /// look at the parameters of a node that has any.
    pub varies: Vec<(&'static str, usize)>,
}

impl Ir {
    pub fn new(backend: &Backend) -> Self {
        Self { backend: backend.clone(), buffers: vec![], nodes: vec![], outputs: vec![] }
    }

    /// Adds a buffer, and gives its number.
    pub fn add(&mut self, role: Role, bytes: usize) -> usize {
        self.buffers.push(Buffer { role, stand_in: Storage::unbound(&self.backend, bytes) });
        self.buffers.len() - 1
    }

    /// Adds a temporary for a layout with no gaps.
    pub fn temporary(&mut self, dtype: DType, layout: Layout) -> View {
        View { buffer: self.add(Role::Temporary, layout.len() * dtype.size()), dtype, layout }
    }

    pub fn bytes(&self, buffer: usize) -> usize {
        self.buffers[buffer].stand_in.bytes()
    }

    pub fn is_temporary(&self, buffer: usize) -> bool {
        matches!(self.buffers[buffer].role, Role::Temporary)
    }

    /// Whether a view reaches each element of its buffer once.
    pub fn is_whole(&self, view: &View) -> bool {
        view.bytes() == self.bytes(view.buffer) && view.layout.is_dense()
    }

    /// The buffers of which a node leaves nothing that was there before.
    pub fn overwritten<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = usize> {
        node.replaced().filter(|view| self.is_whole(view)).map(|view| view.buffer)
    }

    /// A view as a tensor with no memory.
    pub fn stand_in(&self, view: &View) -> Tensor {
        view.of(&self.buffers[view.buffer].stand_in)
    }

    /// Whether a node is valid, and the plugin's own kernel would serve it.
    pub fn is_native(&self, node: &Node) -> bool {
        let support = node.request(|view| self.stand_in(view), |call| self.backend.support(call));
        matches!(support, Ok(Support::Native))
    }

    /// Whether the plugin has a row for an operation with this `NN_ROW_` flag.
    pub fn has_flag(&self, op: Op, dtype: DType, flag: u32) -> bool {
        self.backend.context().table.row(op, dtype).is_some_and(|row| row.has(flag))
    }

    /// Puts these nodes, which may be none, in the place of the one at each position.
    pub fn replace(&mut self, mut replaced: HashMap<usize, Vec<Node>>) {
        if replaced.is_empty() {
            return;
        }
        let old = std::mem::take(&mut self.nodes);
        self.nodes.reserve(old.len());
        for (at, node) in old.into_iter().enumerate() {
            match replaced.remove(&at) {
                Some(nodes) => self.nodes.extend(nodes),
                None => self.nodes.push(node),
            }
        }
    }

    /// Removes the nodes at whose positions `is_gone` holds.
    pub fn remove(&mut self, is_gone: &[bool]) {
        let mut is_gone = is_gone.iter();
        self.nodes.retain(|_| is_gone.next() != Some(&true));
    }
}

impl View {
    pub fn bytes(&self) -> usize {
        self.layout.len() * self.dtype.size()
    }

    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The tensor that it is in a storage that is as large as its buffer.
    pub fn of(&self, storage: &Arc<Storage>) -> Tensor {
        Tensor::new(storage.clone(), self.dtype, &self.layout)
    }

    /// The same shape and strides from another element on.
    pub fn at(&self, offset: usize) -> Self {
        let layout = Layout::new(self.shape(), self.layout.strides(), offset);
        Self { layout: layout.unwrap_or(self.layout), ..*self }
    }

    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        Some(Self { layout: self.layout.broadcast(shape)?, ..*self })
    }

    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        Some(Self { layout: self.layout.reshape(shape)?, ..*self })
    }
}

/// Whether both are the same elements in the same order.
impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.layout.same_elements(&other.layout)
    }
}

impl Operand {
    pub fn view(&self) -> Option<&View> {
        if let Self::View(view) = self { Some(view) } else { None }
    }
}

impl From<View> for Target {
    fn from(view: View) -> Self {
        Self { view, factor: 0.0 }
    }
}

impl Node {
    /// A call with no parameters.
    pub fn new(op: Op, inputs: Vec<Operand>, outputs: Vec<Option<Target>>) -> Self {
        Self { op, inputs, outputs, params: None, program: None, custom: None, varies: vec![] }
    }

    pub fn with(self, params: impl Into<Packed>) -> Self {
        Self { params: Some(params.into()), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.custom.map_or(self.op.name(), CustomOp::name)
    }

    /// Its parameters, unless any of them varies.
    pub fn params<P: Parameters>(&self) -> Option<P> {
        self.params.as_ref().filter(|_| self.varies.is_empty())?.get()
    }

    pub fn input(&self, index: usize) -> Option<&View> {
        self.inputs.get(index)?.view()
    }

    pub fn output(&self, index: usize) -> Option<&Target> {
        self.outputs.get(index)?.as_ref()
    }

    /// Whether an output is an input that is updated in place.
    pub fn updates(&self, output: usize) -> bool {
        self.op.def().output(output).is_some_and(|slot| slot.updates.is_some())
    }

    /// The views that it reads: its inputs, and the outputs that it adds to.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        let added_to = self.outputs.iter().flatten().filter(|target| target.factor != 0.0);
        self.inputs.iter().filter_map(Operand::view).chain(added_to.map(|target| &target.view))
    }

    pub fn writes(&self) -> impl Iterator<Item = &View> {
        self.outputs.iter().flatten().map(|target| &target.view)
    }

    /// The view of an output whose old contents have no part in its new ones.
    pub fn replaces(&self, output: usize) -> Option<&View> {
        let target = self.output(output)?;
        (target.factor == 0.0 && !self.updates(output)).then_some(&target.view)
    }

    /// All such views.
    pub fn replaced(&self) -> impl Iterator<Item = &View> {
        (0..self.outputs.len()).filter_map(|output| self.replaces(output))
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let inputs = self.inputs.iter_mut().filter_map(|input| match input {
            Operand::View(view) => Some(view),
            _ => None,
        });
        inputs.chain(self.outputs.iter_mut().flatten().map(|target| &mut target.view))
    }

    /// Lends it to `body` as a request on the tensors that `tensor` makes of its views.
    pub fn request<R>(
        &self,
        tensor: impl Fn(&View) -> Tensor,
        body: impl FnOnce(Request) -> R,
    ) -> R {
        type Few<T> = SmallVec<[T; 7]>;
        let sources: Few<_> = self.inputs.iter().map(|input| input.view().map(&tensor)).collect();
        let inputs = self.inputs.iter().zip(&sources).map(|(input, source)| match *input {
            Operand::Scalar(value) => Input(Arg::Scalar(value)),
            Operand::Typed(dtype, bits) => Input(Arg::Typed(dtype, bits)),
            Operand::Absent | Operand::View(_) => source.as_ref().into(),
        });
        let given = |target: &Target| (tensor(&target.view), target.factor);
        let targets: Few<_> =
            self.outputs.iter().map(|output| output.as_ref().map(given)).collect();
        let outputs = targets.iter().enumerate().map(|(index, target)| match target {
            Some((tensor, factor)) => Out::Accumulate(tensor, *factor),
            None if self.reads_updated(index) => Out::New,
            None => Out::Skip,
        });
        body(Request {
            op: self.op,
            inputs: &inputs.collect::<Few<_>>(),
            outputs: &outputs.collect::<Few<_>>(),
            params: self.params.as_ref(),
            program: self.program.as_ref(),
            custom: self.custom,
        })
    }

    /// Whether the input is there that an output would update.
    fn reads_updated(&self, output: usize) -> bool {
        let input = self.op.def().output(output).and_then(|slot| slot.updates);
        input.is_some_and(|input| self.input(input).is_some())
    }
}
