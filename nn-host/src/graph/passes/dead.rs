//! Drops each call whose results nothing reads, and each such output that a kernel can do without.

use crate::Op;
use crate::graph::ir::{Ir, Node};
use nn_plugin_api::operands::conv2d_backward::{W, X};

pub(super) fn run(ir: &mut Ir) {
    // Whether what each buffer holds is still to be read, walking backwards.
    let mut is_live = Vec::from_iter((0..ir.buffers.len()).map(|buffer| !ir.is_temporary(buffer)));
    ir.outputs.iter().for_each(|view| is_live[view.buffer] = true);
    let mut is_gone = vec![false; ir.nodes.len()];
    for at in (0..ir.nodes.len()).rev() {
        let node = &mut ir.nodes[at];
        if node.writes().all(|view| !is_live[view.buffer]) {
            is_gone[at] = true;
            continue;
        }
        for output in 0..node.outputs.len() {
            if can_skip(node, output) {
                node.outputs[output].take_if(|target| !is_live[target.view.buffer]);
            }
        }
        let node = &ir.nodes[at];
        ir.overwritten(node).for_each(|buffer| is_live[buffer] = !ir.is_temporary(buffer));
        node.reads().for_each(|view| is_live[view.buffer] = true);
    }
    ir.remove(&is_gone);
}

fn can_skip(node: &Node, output: usize) -> bool {
    // There a gradient lends its shape to the operand that is absent.
    let lends_shape = node.op == Op::Conv2dBackward && node.input(X).and(node.input(W)).is_none();
    let is_optional = node.op.def().output(output).is_some_and(|slot| slot.optional);
    is_optional && !node.updates(output) && !lends_shape
}
