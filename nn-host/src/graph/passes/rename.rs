//! A call that overwrites all of a temporary gets a new one. Autodiff works in place where it can,
//! which would hide from the other passes that each result is a value of its own.

use super::Names;
use crate::graph::ir::{Ir, Role};

pub(super) fn run(ir: &mut Ir) {
    let mut names = Names::new(ir);
    let mut is_used = vec![false; ir.buffers.len()];
    let mut nodes = std::mem::take(&mut ir.nodes);
    for node in &mut nodes {
        node.reads().for_each(|view| is_used[view.buffer] = true);
        let is_renamed = |&(_, buffer): &(usize, usize)| {
            let is_alone = node.writes().filter(|view| view.buffer == buffer).count() == 1;
            ir.is_temporary(buffer) && is_used[buffer] && is_alone
        };
        let overwritten = (0..node.outputs.len()).filter_map(|output| {
            Some((output, node.replaces(output).filter(|view| ir.is_whole(view))?.buffer))
        });
        let renamed = Vec::from_iter(overwritten.filter(is_renamed));
        node.writes().for_each(|view| is_used[view.buffer] = true);
        names.apply(node.views_mut());
        for (output, buffer) in renamed {
            let new = ir.add(Role::Temporary, ir.bytes(buffer));
            names.set(buffer, new);
            node.outputs[output].iter_mut().for_each(|target| target.view.buffer = new);
        }
    }
    ir.nodes = nodes;
    names.apply(&mut ir.outputs);
}
