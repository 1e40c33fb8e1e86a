//! A result goes straight to where it would be copied, or over an input that is no longer needed.
//! Either way it touches less memory.

use super::Names;
use crate::Op;
use crate::graph::ir::{Ir, Node, View};
use crate::graph::uses::Uses;
use nn_plugin_api::operands::copy::{X, out};
use nn_plugin_api::{Key, abi};

pub(super) fn run(ir: &mut Ir) {
    skip_copies(ir);
    overwrite_inputs(ir);
}

/// Whether a node's kernel lets an output be the same view as an input.
fn works_in_place(ir: &Ir, node: &Node) -> bool {
    let keyed = match node.op.def().key {
        Key::Input(input) => node.input(input).or(node.input(input + 1)),
        _ => node.writes().next(),
    };
    keyed.is_some_and(|view| ir.has_flag(node.op, view.dtype, abi::NN_ROW_IN_PLACE))
}

fn skip_copies(ir: &mut Ir) {
    let uses = Uses::of(ir);
    let mut is_gone = vec![false; ir.nodes.len()];
    for at in 0..ir.nodes.len() {
        let Some((maker, source, target)) = skippable(ir, &uses, at) else { continue };
        if !is_gone[maker] {
            let views = ir.nodes[maker].views_mut();
            views.filter(|view| view.buffer == source.buffer).for_each(|view| *view = target);
            is_gone[at] = true;
        }
    }
    ir.remove(&is_gone);
}

/// For a copy whose source could be written where the copy goes: the node that makes the source,
/// and both views.
fn skippable(ir: &Ir, uses: &Uses, at: usize) -> Option<(usize, View, View)> {
    let copy = Some(&ir.nodes[at]).filter(|node| node.op == Op::Copy)?;
    let (source, target) = (*copy.input(X)?, *copy.replaces(out::Y)?);
    let maker = uses.definition(source.buffer).filter(|_| uses.reads(source.buffer) == [at])?;
    let node = &ir.nodes[maker];
    let is_in_place = |view: &View| *view == target && works_in_place(ir, node);
    let suits = node.writes().any(|view| *view == source)
        && source.layout.same_elements(&target.layout.at_origin())
        && uses.is_untouched(target.buffer, maker + 1..at)
        && node.writes().all(|view| view.buffer != target.buffer)
        && node.reads().all(|view| view.buffer != target.buffer || is_in_place(view));
    suits.then_some((maker, source, target))
}

fn overwrite_inputs(ir: &mut Ir) {
    let uses = Uses::of(ir);
    let mut names = Names::new(ir);
    let mut last = Vec::from_iter((0..ir.buffers.len()).map(|buffer| uses.last(buffer)));
    for at in 0..ir.nodes.len() {
        names.apply(ir.nodes[at].views_mut());
        if !works_in_place(ir, &ir.nodes[at]) {
            continue;
        }
        for output in 0..ir.nodes[at].outputs.len() {
            let node = &ir.nodes[at];
            let Some(&new) = node.replaces(output).filter(|y| uses.birth(y.buffer) == Some(at))
            else {
                continue;
            };
            let is_spent = |old: &&View| {
                ir.is_temporary(old.buffer)
                    && last[old.buffer] == Some(at)
                    && old.dtype == new.dtype
                    && old.layout.same_elements(&new.layout)
                    && ir.is_whole(old)
                    && node.reads().all(|view| view.buffer != old.buffer || view == *old)
                    && node.writes().all(|view| view.buffer != old.buffer)
            };
            let Some(old) = node.reads().find(is_spent).map(|view| view.buffer) else { continue };
            names.set(new.buffer, old);
            last[old] = last[new.buffer];
            let views = ir.nodes[at].views_mut();
            views.filter(|view| view.buffer == new.buffer).for_each(|view| view.buffer = old);
        }
    }
    names.apply(&mut ir.outputs);
}
