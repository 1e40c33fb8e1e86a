//! Elementwise calls over one shape that can run as one.

use super::program;
use crate::Op;
use crate::graph::ir::{Node, View};
use crate::graph::uses::Uses;

/// A node whose views all have its group's shape.
pub(super) struct Member {
    /// Its position in the graph.
    pub at: usize,
    pub node: Node,
}

/// Each member comes after those whose results it reads. It reads them through the views that they
/// are written through, and all writes to one buffer have one view.
pub(super) struct Group {
    pub members: Vec<Member>,
}

impl Group {
    /// The group of one node, if a program can do its work.
    pub fn of(at: usize, node: &Node) -> Option<Self> {
        if !program::is_elementwise(node) {
            return None;
        }
        let mut node = node.clone();
        let shape = *node.writes().next()?.layout.shape();
        for view in node.views_mut() {
            *view = view.broadcast(&shape)?;
        }
        let is_alone = |y: &View| node.writes().filter(|view| view.buffer == y.buffer).count() == 1;
        let suits = node.writes().all(is_alone) && !is_transposition(&node);
        suits.then(|| Self { members: vec![Member { at, node }] })
    }

    pub fn last(&self) -> &Node {
        &self.members[self.members.len() - 1].node
    }

    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.members.iter().flat_map(|member| member.node.reads())
    }

    pub fn writes(&self) -> impl Iterator<Item = &View> {
        self.members.iter().flat_map(|member| member.node.writes())
    }

    /// Whether a node can use this group's results as they are computed. The group takes the shape
    /// in which the node reads them, if strides can express that.
    pub fn can_feed(&mut self, node: &Node, uses: &Uses) -> bool {
        let is_own = |view: &&View| self.writes().any(|own| own.buffer == view.buffer);
        let Some(first) = node.reads().find(is_own) else { return false };
        if !self.reshape(first.shape()) {
            return false;
        }
        self.members.iter().all(|Member { node: writer, .. }| {
            writer.writes().all(|own| {
                let mut shared =
                    node.reads().chain(node.writes()).filter(|v| v.buffer == own.buffer);
                shared.all(|view| view == own && !must_round(own, writer, node, uses))
            })
        })
    }

    /// Whether a node writes along another axis, in which all this group's inputs would be strided.
    pub fn runs_across(&self, node: &Node) -> bool {
        are_crossed(self.last().writes().next(), node.writes().next())
    }

    fn reshape(&mut self, shape: &[usize]) -> bool {
        if self.writes().all(|view| view.shape() == shape) {
            return true;
        }
        if self.reads().chain(self.writes()).any(|view| view.reshape(shape).is_none()) {
            return false;
        }
        for view in self.members.iter_mut().flat_map(|member| member.node.views_mut()) {
            *view = view.reshape(shape).unwrap_or(*view);
        }
        true
    }

    /// Takes in a group that can feed this one's last member.
    pub fn absorb(&mut self, mut earlier: Self) {
        earlier.members.append(&mut self.members);
        *self = earlier;
    }
}

/// Whether it is a copy into another order, for which a plugin has a better kernel than a program.
fn is_transposition(node: &Node) -> bool {
    node.op == Op::Copy && are_crossed(node.input(0), node.writes().next())
}

/// Whether two views of one shape are contiguous along different axes.
fn are_crossed(a: Option<&View>, b: Option<&View>) -> bool {
    let inner = |view: &View| view.layout.axes().position(|(len, stride)| len > 1 && stride == 1);
    a.and_then(inner).zip(b.and_then(inner)).is_some_and(|(a, b)| a != b)
}

/// Whether a value must be stored between two calls. A program keeps a 16-bit one in f32, which is
/// only closer to the truth, unless anything else sees the rounded value, the rounding was asked for,
/// or the reader can tell the difference.
fn must_round(value: &View, writer: &Node, reader: &Node, uses: &Uses) -> bool {
    use Op::{ActivationBackward, Cast, Ceil, Floor, Pointwise, Round, Sign};
    let is_private = uses.definition(value.buffer).is_some() && uses.reads(value.buffer).len() == 1;
    value.dtype.is_half()
        && (!is_private
            || matches!(writer.op, Cast | Pointwise)
            || matches!(
                reader.op,
                Cast | Floor | Ceil | Round | Sign | ActivationBackward | Pointwise
            )
            || reader.writes().any(|view| !view.dtype.is_float()))
}

/// The views that members read from memory, and those that they must store. A value that only they
/// read, or the node at `also`, is not stored.
pub(super) fn sides(
    members: &[&Member],
    uses: &Uses,
    also: Option<usize>,
) -> (Vec<View>, Vec<View>) {
    let is_inside = |at: &usize| Some(*at) == also || members.iter().any(|member| member.at == *at);
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for Member { node, .. } in members {
        for view in node.reads() {
            if !inputs.contains(view) && !outputs.contains(view) {
                inputs.push(*view);
            }
        }
        for view in node.writes() {
            if !outputs.contains(view) {
                outputs.push(*view);
            }
        }
    }
    outputs.retain(|view| {
        let reads = uses.reads(view.buffer);
        uses.definition(view.buffer).is_none() || reads.is_empty() || !reads.iter().all(is_inside)
    });
    (inputs, outputs)
}
