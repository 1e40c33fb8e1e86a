//! A `cat` copies nothing where its parts lie side by side already, or can be written in their places.

use super::Moves;
use crate::Op;
use crate::graph::ir::{Ir, Node, Operand, View};
use crate::graph::uses::Uses;
use crate::ints;
use crate::params::Axis;
use nn_plugin_api::operands::cat::out;
use std::collections::HashMap;

pub(super) fn run(ir: &mut Ir) {
    if ir.nodes.iter().all(|node| node.op != Op::Cat) {
        return;
    }
    let uses = Uses::of(ir);
    let mut moves = Moves::default();
    let mut replaced = HashMap::new();
    for (at, node) in ir.nodes.iter().enumerate().filter(|(_, node)| node.op == Op::Cat) {
        let Some(y) = node.replaces(out::Y).filter(|y| uses.definition(y.buffer) == Some(at))
        else {
            continue;
        };
        let Some(parts) = parts(node, y) else { continue };
        let stays = |source: &View| uses.is_unchanged(source.buffer, at..usize::MAX);
        if let Some(first) = common_start(&parts)
            && uses.is_unchanged(first.buffer, at..uses.last(y.buffer).unwrap_or(at) + 1)
            && !uses.is_output(y.buffer)
            // Its own host could change sooner.
            && !moves.has(first.buffer)
        {
            moves.add(y.buffer, first.buffer, first.layout.offset());
            replaced.insert(at, vec![]);
            continue;
        }
        let mut counts = HashMap::<usize, usize>::new();
        parts.iter().for_each(|(source, _)| *counts.entry(source.buffer).or_default() += 1);
        let can_move = |&(source, place): &(View, View)| {
            ir.is_temporary(source.buffer)
                && !uses.is_output(source.buffer)
                && !moves.has(source.buffer)
                && ir.is_whole(&source)
                && source.layout.same_elements(&place.layout.at_origin())
                && stays(&source)
                && counts[&source.buffer] == 1
        };
        let (moved, copied): (Vec<_>, Vec<_>) = parts.iter().copied().partition(can_move);
        let copy = |(source, place): (View, View)| {
            Node::new(Op::Copy, vec![Operand::View(source)], vec![Some(place.into())])
        };
        let copies = Vec::from_iter(copied.into_iter().map(copy));
        if moved.len() >= copies.len() && copies.iter().all(|copy| ir.is_native(copy)) {
            for (source, place) in moved {
                moves.add(source.buffer, y.buffer, place.layout.offset());
            }
            replaced.insert(at, copies);
        }
    }
    ir.replace(replaced);
    moves.apply(ir);
}

/// Each input of a cat that has elements, with its place in the output.
fn parts(node: &Node, y: &View) -> Option<Vec<(View, View)>> {
    let axis = ints::axis(node.params::<Axis>()?.axis, y.layout.rank()).ok()?;
    let mut start = 0;
    let sources = node.reads().filter(|source| !source.layout.is_empty());
    let place = |source: &View| {
        let len = source.shape()[axis];
        let layout = y.layout.slice(axis, start, len, 1)?;
        start += len;
        Some((*source, View { layout, ..*y }))
    };
    sources.map(place).collect()
}

/// The first part, if all lie in its buffer just as they would in the output.
fn common_start(parts: &[(View, View)]) -> Option<View> {
    let first = parts.first()?.0;
    let lies_alike = |&(source, place): &(View, View)| {
        source
            == View {
                buffer: first.buffer,
                ..place.at(first.layout.offset() + place.layout.offset())
            }
    };
    parts.iter().all(lies_alike).then_some(first)
}
