//! How a pattern is found, and how one call takes its place.
//!
//! A rule starts at the last call of its pattern, and asks which calls made the operands. It sees
//! each operand element for element beside the result, whatever views lie between the calls.
//! [`Matcher::approve`] then checks all that does not depend on the pattern.

use crate::graph::ir::{Ir, Node, Operand, Role, View};
use crate::graph::uses::Uses;
use crate::params::Packed;
use crate::{DType, Op};
use nn_plugin_api::Layout;
use nn_plugin_api::operands::add::{A, B, out};
use smallvec::SmallVec;

/// Tries a rule on each call in order. It also meets the calls that it has put in.
pub(super) fn apply(ir: &mut Ir, mut rule: impl FnMut(&Matcher, Made) -> Option<Approved>) {
    let mut uses = Uses::of(ir);
    let mut is_gone = vec![false; ir.nodes.len()];
    let mut preludes = Vec::new();
    for at in 0..ir.nodes.len() {
        let matcher = Matcher { ir, uses: &uses, is_gone: &is_gone };
        let Some(Approved(rewrite, last)) = matcher.call(at).and_then(|call| rule(&matcher, call))
        else {
            continue;
        };
        rewrite.sizes.iter().for_each(|&bytes| _ = ir.add(Role::Temporary, bytes));
        if !rewrite.prelude.iter().chain([&last]).all(|node| ir.is_native(node)) {
            ir.buffers.truncate(rewrite.first_buffer);
            continue;
        }
        rewrite.note(&last, ir, &mut uses);
        rewrite.absorbed.iter().for_each(|&at| is_gone[at] = true);
        ir.nodes[rewrite.at] = last;
        preludes.extend(rewrite.prelude.into_iter().map(|node| (rewrite.at, node)));
    }
    splice(ir, &is_gone, preludes);
}

/// Removes the nodes that are gone, and puts each added one before the node at its position.
pub(super) fn splice(ir: &mut Ir, is_gone: &[bool], mut added: Vec<(usize, Node)>) {
    if added.is_empty() {
        return ir.remove(is_gone);
    }
    added.sort_by_key(|&(at, _)| at);
    let mut added = added.into_iter().peekable();
    for (at, node) in std::mem::take(&mut ir.nodes).into_iter().enumerate() {
        ir.nodes.extend(std::iter::from_fn(|| Some(added.next_if(|next| next.0 == at)?.1)));
        ir.nodes.extend((!is_gone[at]).then_some(node));
    }
    ir.nodes.extend(added.map(|(_, node)| node));
}

pub(super) struct Matcher<'a> {
    pub ir: &'a Ir,
    pub uses: &'a Uses,
    is_gone: &'a [bool],
}

/// A call with no varying parameter, and a view of its first result.
#[derive(Clone, Copy)]
pub(super) struct Made<'a> {
    pub at: usize,
    pub node: &'a Node,
    /// That result as the call writes it.
    pub result: &'a View,
    pub view: View,
}

impl<'a> Matcher<'a> {
    /// The call at a position, if it overwrites its first output.
    pub fn call(&self, at: usize) -> Option<Made<'a>> {
        let node =
            self.ir.nodes.get(at).filter(|node| !self.is_gone[at] && node.varies.is_empty())?;
        let result = node.replaces(out::Y)?;
        Some(Made { at, node, result, view: *result })
    }

    /// The call whose result this is a view of, if nothing else writes there.
    pub fn maker(&self, view: View) -> Option<Made<'a>> {
        let call = self.call(self.uses.definition(view.buffer)?)?;
        let is_result = (call.result.buffer, call.result.dtype) == (view.buffer, view.dtype);
        is_result.then_some(Made { view, ..call })
    }

    /// The same if it is this operation.
    pub fn made_by(&self, op: Op, view: View) -> Option<Made<'a>> {
        self.maker(view)?.of(op)
    }

    /// The one call that reads a result.
    pub fn only_reader(&self, call: &Made) -> Option<Made<'a>> {
        let &[at] = self.uses.reads(call.result.buffer) else { return None };
        self.call(at)
    }

    /// Begins a rewrite that puts a new call in the place of one, and does away with some others.
    pub fn rewrite(&self, call: &Made, absorbed: impl IntoIterator<Item = usize>) -> Rewrite {
        Rewrite {
            at: call.at,
            absorbed: absorbed.into_iter().collect(),
            prelude: Vec::new(),
            first_buffer: self.ir.buffers.len(),
            sizes: Vec::new(),
        }
    }

    /// Ends a rewrite with its new call, unless the rest of the graph could tell the difference.
    pub fn approve(&self, rewrite: Rewrite, last: Node) -> Option<Approved> {
        let Self { ir, uses, .. } = self;
        let new = || rewrite.prelude.iter().chain([&last]);
        let is_read = |buffer| new().flat_map(Node::reads).any(|view| view.buffer == buffer);
        let is_written = |buffer| new().flat_map(Node::writes).any(|view| view.buffer == buffer);
        let old = || rewrite.replaced();
        let can_go = |at: usize| {
            let node = &ir.nodes[at];
            let stays = |view: &View| uses.is_unchanged(view.buffer, at..rewrite.at);
            let is_served = |&View { buffer, .. }: &View| {
                let mut others = uses.reads(buffer).iter().filter(|&&r| old().all(|own| own != r));
                let is_value = uses.definition(buffer) == Some(at) && !is_read(buffer);
                match is_written(buffer) {
                    true if at == rewrite.at => true,
                    true => is_value && others.all(|&reader| reader > rewrite.at),
                    false => is_value && others.next().is_none(),
                }
            };
            node.reads().all(stays) && node.writes().all(is_served)
        };
        // Few kernels work in place, so the host would have to copy an operand.
        let overlaps = |output: usize| {
            let is_input = |y: &View| last.reads().any(|view| view.buffer == y.buffer);
            last.replaces(output).is_some_and(is_input)
        };
        let is_sound = old().all(can_go) && !(0..last.outputs.len()).any(overlaps);
        is_sound.then_some(Approved(rewrite, last))
    }
}

impl Made<'_> {
    pub fn of(self, op: Op) -> Option<Self> {
        (self.node.op == op).then_some(self)
    }

    /// For an elementwise call, the elements of an input from which it computes the view.
    pub fn operand(&self, input: usize) -> Option<View> {
        self.beside(self.node.input(input)?)
    }

    /// The elements of a tensor that correspond to the view, where it broadcasts to the result.
    pub fn beside(&self, tensor: &View) -> Option<View> {
        self.view.carried(self.result, &tensor.broadcast(self.result.shape())?)
    }

    /// The other way round: a tensor that corresponds to the view, arranged as the result is. The
    /// view must be all of the result, with each element once.
    pub fn arrange(&self, tensor: &View) -> Option<View> {
        let is_all = self.view.layout.len() == self.result.layout.len();
        self.result.carried(&self.view, tensor).filter(|_| is_all)
    }

    /// Both tensors of a binary function, in either order.
    pub fn either_way(&self) -> impl Iterator<Item = [View; 2]> + use<> {
        let operands = self.operand(A).zip(self.operand(B));
        operands.into_iter().flat_map(|(a, b)| [[a, b], [b, a]])
    }

    /// The tensor and the number of a binary function. Only in a sum or a product may the number
    /// come first.
    pub fn with_number(&self) -> Option<(View, f64)> {
        let commutes = matches!(self.node.op, Op::Add | Op::Mul | Op::Maximum);
        match self.node.inputs[..] {
            [_, Operand::Scalar(number)] => Some((self.operand(A)?, number.to_f64())),
            [Operand::Scalar(number), _] if commutes => Some((self.operand(B)?, number.to_f64())),
            _ => None,
        }
    }
}

/// A change to a graph, as a rule builds it.
pub(super) struct Rewrite {
    at: usize,
    absorbed: SmallVec<[usize; 8]>,
    /// The calls that prepare operands for the new one.
    prelude: Vec<Node>,
    /// The number of its first new buffer, and the size of each.
    first_buffer: usize,
    sizes: Vec<usize>,
}

/// A rewrite with its new call.
pub(super) struct Approved(Rewrite, Node);

impl Rewrite {
    /// The positions of the calls that it replaces.
    fn replaced(&self) -> impl Iterator<Item = usize> {
        self.absorbed.iter().copied().chain([self.at])
    }

    /// Brings `uses` up to date, before the nodes change.
    fn note(&self, last: &Node, ir: &Ir, uses: &mut Uses) {
        uses.grow(ir.buffers.len());
        // A prelude has no position. The old reads stand for its own, and keep their buffers alive.
        if self.prelude.is_empty() {
            for at in self.replaced() {
                ir.nodes[at].reads().for_each(|view| uses.set_read(view.buffer, at, false));
            }
        }
        last.reads().for_each(|view| uses.set_read(view.buffer, self.at, true));
        for view in last.writes() {
            if uses.writes(view.buffer).binary_search(&self.at).is_err() {
                uses.define(view.buffer, self.at);
            }
        }
    }

    /// A new tensor, whose layout has no gaps.
    pub fn temporary(&mut self, dtype: DType, layout: Layout) -> View {
        self.sizes.push(layout.len() * dtype.size());
        View { buffer: self.first_buffer + self.sizes.len() - 1, dtype, layout }
    }

    /// Adds a call before the new one.
    pub fn prepare(&mut self, node: Node) {
        self.prelude.push(node);
    }

    /// Adds an elementwise call whose result has a dtype, and the shape and order of its first tensor.
    pub fn compute(
        &mut self,
        op: Op,
        inputs: &[Operand],
        params: Option<Packed>,
        dtype: DType,
    ) -> Option<View> {
        let like = inputs.iter().find_map(Operand::view)?;
        let y = self.temporary(dtype, Layout::ordered(like.shape(), &like.layout.stride_order())?);
        self.prepare(Node { params, ..Node::new(op, inputs.to_vec(), vec![Some(y.into())]) });
        Some(y)
    }
}
