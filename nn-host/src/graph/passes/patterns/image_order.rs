//! Images stay in the device's order from one convolution to the next, and constant weights go to
//! its order for those.
//!
//! The result of a convolution moves to that order. So does that of each call which would have taken
//! its order from a result that has moved. A buffer stays as it is where one of its views could not
//! follow, or where the caller sees it. Copies lead into and out of that order.

use super::matching::splice;
use super::moves::{Move, Moves};
use crate::Op;
use crate::graph::ir::{Ir, Node, Operand, View};
use crate::graph::passes::fold;
use crate::graph::uses::Uses;
use nn_plugin_api::Layout;
use nn_plugin_api::operands::conv2d::{RESIDUAL, W, X, out};
use nn_plugin_api::operands::conv2d_backward::DY;

pub(in crate::graph::passes) fn run(ir: &mut Ir) {
    if !ir.nodes.iter().any(is_convolution) {
        return;
    }
    let mut walk = Walk {
        known: fold::known(ir).unwrap_or_default(),
        uses: Uses::of(ir),
        moves: Moves::new(ir),
        copies: vec![None; ir.buffers.len()],
        added: Vec::new(),
        ir,
    };
    for at in 0..walk.ir.nodes.len() {
        walk.order_operands(at);
        for view in walk.ir.nodes[at].writes() {
            walk.copies[view.buffer] = None;
        }
        walk.order_result(at);
    }
    let Walk { moves, added, .. } = walk;
    splice(ir, &vec![false; ir.nodes.len()], added);
    moves.apply(ir);
}

fn is_convolution(node: &Node) -> bool {
    matches!(node.op, Op::Conv2d | Op::Conv2dBackward)
}

fn is_elementwise(op: Op) -> bool {
    use Op::{ActivationBackward, Cast, Clamp, MaskedFill, Pointwise, Where};
    let is_function = Op::UNARY.contains(&op) || Op::BINARY.contains(&op);
    is_function || matches!(op, ActivationBackward | Cast | Clamp | MaskedFill | Pointwise | Where)
}

/// Whether a new first result has the order of an input.
fn keeps_order(op: Op) -> bool {
    use Op::*;
    is_elementwise(op)
        || matches!(op, Copy | Cat | Pad | Flip | LayerNorm | RmsNorm)
        || matches!(op, BatchNorm | BatchNormBackward | GroupNorm | GroupNormBackward)
        || matches!(op, MaxPool2d | AvgPool2d | AdaptiveAvgPool2d | Upsample2d)
        || matches!(op, MaxPool2dBackward | AvgPool2dBackward)
        || matches!(op, AdaptiveAvgPool2dBackward | Upsample2dBackward)
}

/// A view's shape in an order, with no gaps, unless it is so already.
fn reordered(view: &View, order: &[usize]) -> Option<Layout> {
    let layout = Layout::ordered(view.shape(), order)?;
    (!layout.same_elements(&view.layout.at_origin()) && !layout.is_empty()).then_some(layout)
}

struct Walk<'a> {
    ir: &'a mut Ir,
    uses: Uses,
    /// Which buffers are constant. It is empty if none is.
    known: Vec<bool>,
    /// The views change only at the end.
    moves: Moves,
    /// For a buffer that stays, the last copy of it in another order, until it is written.
    copies: Vec<Option<Box<Move>>>,
    added: Vec<(usize, Node)>,
}

impl Walk<'_> {
    /// Gives a convolution copies of the operands that are in another order.
    fn order_operands(&mut self, at: usize) {
        let device = self.ir.backend.device();
        let (images, weights) = (device.image_order, device.weight_order);
        let operands = match self.ir.nodes[at].op {
            Op::Conv2d => [(X, images), (W, weights), (RESIDUAL, images)],
            Op::Conv2dBackward => [(X, images), (W, weights), (DY, images)],
            _ => return,
        };
        for (input, order) in operands {
            let Some(&view) = self.ir.nodes[at].input(input) else { continue };
            let gains = input != W || self.known.get(view.buffer) == Some(&true);
            if let Some(copy) = gains.then(|| self.copy(at, view, &order)).flatten() {
                self.ir.nodes[at].inputs[input] = Operand::View(copy);
            }
        }
    }

    /// A view in an order, as it is before the node at a position, if that takes a copy.
    fn copy(&mut self, at: usize, from: View, order: &[usize]) -> Option<View> {
        if self.moves.of(&from).is_some() || from.repeats() {
            return None;
        }
        let layout = reordered(&from, order)?;
        let earlier = self.copies[from.buffer].as_ref().and_then(|copy| copy.of(&from));
        if let Some(copy) = earlier.filter(|copy| reordered(copy, order).is_none()) {
            return Some(copy);
        }
        let to = self.ir.temporary(from.dtype, layout);
        self.add_copy(at, from, to)?;
        self.copies[from.buffer] = Some(Box::new(Move { from, to }));
        Some(to)
    }

    fn add_copy(&mut self, at: usize, from: View, to: View) -> Option<()> {
        let node = Node::new(Op::Copy, vec![from.into()], vec![Some(to.into())]);
        self.ir.is_native(&node).then(|| self.added.push((at, node)))
    }

    /// Lets a function read the copies that convolutions have needed.
    fn use_copies(&mut self, at: usize) {
        let node = &mut self.ir.nodes[at];
        for input in node.inputs.iter_mut().filter(|_| is_elementwise(node.op)) {
            let copy = |view: &View| self.copies.get(view.buffer)?.as_ref()?.of(view);
            *input = input.view().and_then(copy).map_or(*input, Operand::View);
        }
    }

    fn order_result(&mut self, at: usize) -> Option<()> {
        let node = &self.ir.nodes[at];
        let from = *node.replaces(out::Y).filter(|y| self.uses.birth(y.buffer) == Some(at))?;
        let order = match node.op {
            _ if is_convolution(node) => self.ir.backend.device().image_order.into(),
            op if keeps_order(op) => {
                let mut moved = node.reads().filter_map(|view| self.moves.of(view));
                let fills = |view: &View| view.rank() == from.rank() && !view.repeats();
                moved.find(fills)?.layout.stride_order()
            }
            _ => return None,
        };
        let layout = reordered(&from, &order).filter(|_| self.ir.is_whole(&from))?;
        let change = Move { from, to: View { layout, ..from } };
        if change.is_possible(self.ir, &self.uses) {
            self.moves.add(change);
        } else if is_elementwise(node.op) && node.outputs.len() == 1 {
            // A copy transposes faster than a function does.
            let result = self.ir.temporary(from.dtype, layout);
            self.add_copy(at + 1, result, from)?;
            self.copies[from.buffer] = Some(Box::new(Move { from, to: result }));
            self.ir.nodes[at].outputs[out::Y] = Some(result.into());
        } else {
            return None;
        }
        self.use_copies(at);
        Some(())
    }
}
