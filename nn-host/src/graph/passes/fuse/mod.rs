//! A chain of elementwise calls becomes one program, which reads and writes memory once. So does a
//! reduction that ends such a chain, unless its own kernel is quicker.
//!
//! The nodes are walked in order, with some groups open. A node joins the groups whose results it
//! reads element by element. Any other dependence on a group closes it, so open groups never depend
//! on each other, and each can run in the place of its last member.

mod group;
mod program;

use crate::graph::ir::{Ir, Node};
use crate::graph::uses::Uses;
use crate::{DType, Op};
use group::Group;
use program::Programs;
use smallvec::SmallVec;

/// The most calls in one program.
const MOST_MEMBERS: usize = 32;

pub(super) fn run(ir: &mut Ir) {
    if ir.backend.context().table.row(Op::Pointwise, DType::F32).is_none() {
        return;
    }
    let mut walk = Walk {
        ir,
        uses: Uses::of(ir),
        // A GPU is sure to bind only eight buffers, of which a plugin may need one.
        most_tensors: if ir.backend.uses_host_memory() { 16 } else { 7 },
        groups: ir.nodes.iter().map(|_| None).collect(),
        writers: vec![None; ir.buffers.len()],
        readers: vec![SmallVec::new(); ir.buffers.len()],
        programs: Programs::default(),
        fused: Vec::new(),
        is_gone: vec![false; ir.nodes.len()],
    };
    for (at, node) in ir.nodes.iter().enumerate() {
        match Group::of(at, node) {
            Some(group) => walk.join(at, group),
            None => walk.pass(at, node),
        }
    }
    (0..ir.nodes.len()).for_each(|group| walk.close(group));
    let Walk { fused, is_gone, .. } = walk;
    fused.into_iter().for_each(|(at, node)| ir.nodes[at] = node);
    ir.remove(&is_gone);
}

struct Walk<'a> {
    ir: &'a Ir,
    uses: Uses,
    most_tensors: usize,
    /// The open groups, each at the position of its last member.
    groups: Vec<Option<Group>>,
    /// By buffer, the groups that use it. Some have closed since.
    writers: Vec<Option<usize>>,
    readers: Vec<SmallVec<[usize; 2]>>,
    programs: Programs,
    /// The nodes that take the place of groups' last members, and which others are in them.
    fused: Vec<(usize, Node)>,
    is_gone: Vec<bool>,
}

impl Walk<'_> {
    /// Takes in an elementwise node, as a group of one.
    fn join(&mut self, at: usize, mut group: Group) {
        let node = &self.ir.nodes[at];
        for view in node.reads() {
            let Some(writer) = self.writers[view.buffer] else { continue };
            let Some(mut earlier) = self.groups[writer].take() else { continue };
            if earlier.can_feed(group.last(), &self.uses)
                && !earlier.runs_across(group.last())
                && self.fits(&earlier, &group)
            {
                group.absorb(earlier);
            } else {
                self.finish(&earlier, None);
            }
        }
        self.close_users(node);
        let (inputs, outputs) = (group.reads(), group.writes());
        inputs.for_each(|view| self.readers[view.buffer].push(at));
        outputs.for_each(|view| self.writers[view.buffer] = Some(at));
        self.groups[at] = Some(group);
    }

    fn fits(&self, earlier: &Group, group: &Group) -> bool {
        let members = Vec::from_iter(earlier.members.iter().chain(&group.members));
        let (inputs, outputs) = group::sides(&members, &self.uses, None);
        members.len() <= MOST_MEMBERS && inputs.len() + outputs.len() <= self.most_tensors
    }

    /// Lets any other node pass, with the group that it reduces.
    fn pass(&mut self, at: usize, node: &Node) {
        for view in node.reads() {
            if let Some(mut group) = self.writers[view.buffer].and_then(|at| self.groups[at].take())
            {
                // A processor's own reduction is several times as quick as a program's.
                let is_reduced = program::is_reduction(node)
                    && !(self.ir.backend.uses_host_memory() && self.ir.is_native(node))
                    && group.can_feed(node, &self.uses);
                if !(is_reduced && self.finish(&group, Some(at))) {
                    self.finish(&group, None);
                }
            }
        }
        self.close_users(node);
    }

    /// Closes the groups that use what a node writes.
    fn close_users(&mut self, node: &Node) {
        for view in node.writes() {
            let readers = std::mem::take(&mut self.readers[view.buffer]);
            let users = readers.into_iter().chain(self.writers[view.buffer]);
            users.for_each(|group| self.close(group));
        }
    }

    fn close(&mut self, group: usize) {
        if let Some(group) = self.groups[group].take() {
            self.finish(&group, None);
        }
    }

    /// Puts one program in the place of a group, and of the reduction at a position if that is
    /// given. It says whether there is such a program, and the plugin serves it.
    fn finish(&mut self, group: &Group, reduction: Option<usize>) -> bool {
        let members = Vec::from_iter(&group.members);
        let positions = || members.iter().map(|member| member.at).chain(reduction);
        let Some(last) = positions().max().filter(|_| positions().count() > 1) else {
            return false;
        };
        let (inputs, outputs) = group::sides(&members, &self.uses, reduction);
        let node = match reduction {
            None => self.programs.map(&members, &inputs, &outputs),
            Some(at) if outputs.is_empty() => {
                self.programs.reduce(&members, &inputs, &self.ir.nodes[at])
            }
            Some(_) => None,
        };
        let Some(node) = node.filter(|node| self.ir.is_native(node)) else { return false };
        positions().for_each(|at| self.is_gone[at] = at != last);
        self.fused.push((last, node));
        true
    }
}
