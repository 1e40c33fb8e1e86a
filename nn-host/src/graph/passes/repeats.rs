//! A call that repeats an earlier one uses that one's results, and a copy that neither side of
//! changes is dropped.

use super::Names;
use crate::Op;
use crate::graph::constants::Fingerprint;
use crate::graph::ir::{Ir, Node};
use crate::graph::uses::Uses;
use nn_plugin_api::operands::copy::{X, out};
use std::collections::HashMap;

pub(super) fn run(ir: &mut Ir) {
    let uses = Uses::of(ir);
    let mut names = Names::new(ir);
    let mut is_gone = vec![false; ir.nodes.len()];
    let mut earlier = HashMap::<Fingerprint, usize>::with_capacity(ir.nodes.len());
    for (at, is_gone) in is_gone.iter_mut().enumerate() {
        names.apply(ir.nodes[at].views_mut());
        let node = &ir.nodes[at];
        if !node.writes().all(|view| uses.definition(view.buffer) == Some(at)) {
            continue;
        }
        // The caller may write an output, so it shares its memory with no other result.
        let is_private = node.writes().all(|view| !uses.is_output(view.buffer));
        if let Some((copy, source)) = needless_copy(ir, &uses, at, node).filter(|_| is_private) {
            names.set(copy, source);
            *is_gone = true;
            continue;
        }
        let version = |buffer: usize| uses.writes(buffer).partition_point(|&write| write < at);
        let contents = |buffer| Some([buffer as u64, version(buffer) as u64]);
        let Some(name) = Fingerprint::of_node(node, contents) else { continue };
        let first = *earlier.entry(name).or_insert(at);
        if first != at && is_private {
            for (own, other) in node.writes().zip(ir.nodes[first].writes()) {
                names.set(own.buffer, other.buffer);
            }
            *is_gone = true;
        }
    }
    ir.remove(&is_gone);
}

/// The buffers of a copy and of its source, if the source can stand for the copy.
fn needless_copy(ir: &Ir, uses: &Uses, at: usize, node: &Node) -> Option<(usize, usize)> {
    if !matches!(node.op, Op::Copy | Op::Cast) {
        return None;
    }
    let (source, copy) = (node.input(X)?, &node.output(out::Y)?.view);
    let is_alike = source.dtype == copy.dtype && source.layout.same_elements(&copy.layout);
    let stays = uses.is_unchanged(source.buffer, at..uses.last(copy.buffer)? + 1);
    (is_alike && ir.is_whole(source) && stays).then_some((copy.buffer, source.buffer))
}
