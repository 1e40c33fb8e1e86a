//! A function of one element is computed again for a much later use, where its input is kept about
//! as long anyway. A backward pass then holds one tensor in place of two.
//!
//! The later readers must be elementwise, so that `fuse` can take the new call in. Halves stay, since
//! a fused one is not rounded, and the readers would see two values.

use crate::Op;
use crate::graph::ir::{Ir, Node, Role};
use crate::graph::uses::Uses;
use nn_plugin_api::operands::neg::{X, out};
use std::collections::HashMap;

pub(super) fn run(ir: &mut Ir) {
    let uses = Uses::of(ir);
    let mut repeated = HashMap::<usize, Vec<Node>>::new();
    for at in 0..ir.nodes.len() {
        let Some((old, readers)) = late_readers(ir, &uses, at) else { continue };
        let new = ir.add(Role::Temporary, ir.bytes(old));
        let rename = |node: &mut Node| {
            node.views_mut().filter(|view| view.buffer == old).for_each(|view| view.buffer = new);
        };
        let mut again = ir.nodes[at].clone();
        rename(&mut again);
        repeated.entry(readers[0]).or_default().push(again);
        readers.iter().for_each(|&reader| rename(&mut ir.nodes[reader]));
    }
    for (&reader, nodes) in &mut repeated {
        nodes.push(ir.nodes[reader].clone());
    }
    ir.replace(repeated);
}

/// The result of the node at a position, and the readers for which to compute it again.
fn late_readers<'a>(ir: &Ir, uses: &'a Uses, at: usize) -> Option<(usize, &'a [usize])> {
    let node = Some(&ir.nodes[at]).filter(|node| Op::UNARY.contains(&node.op))?;
    let result = node.replaces(out::Y).filter(|y| !y.dtype.is_half())?;
    let (x, y) = (node.input(X)?.buffer, result.buffer);
    let reads = uses.reads(y);
    let pause = reads.windows(2).position(|pair| pair[1] - pair[0] > ir.nodes.len() / 4)?;
    let (early, late) = (reads[pause], &reads[pause + 1..]);
    let is_elementwise = |&reader: &usize| {
        let op = ir.nodes.get(reader).map(|node| node.op);
        op.is_some_and(|op| Op::BINARY.contains(&op) || op == Op::ActivationBackward)
    };
    let suits = uses.definition(y) == Some(at)
        && uses.is_unchanged(x, at..late[0])
        && uses.last(x)? + (late[0] - early) / 8 >= late[0]
        && late.iter().all(is_elementwise);
    suits.then_some((y, late))
}
