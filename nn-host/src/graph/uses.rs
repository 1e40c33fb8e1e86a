//! Which nodes read and write each buffer. It describes a graph until a pass changes that.

use super::ir::Ir;
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// Positions of nodes, in order and each once.
type Positions = SmallVec<[usize; 2]>;

pub(super) struct Uses {
    /// An output of the graph counts as read at `end`.
    reads: Vec<Positions>,
    writes: Vec<Positions>,
    /// Whether it is a temporary whose first use overwrites all of it.
    begins_whole: Vec<bool>,
    /// The number of nodes.
    end: usize,
}

impl Uses {
    pub fn of(ir: &Ir) -> Self {
        let count = ir.buffers.len();
        let mut uses = Self {
            reads: vec![Positions::new(); count],
            writes: vec![Positions::new(); count],
            begins_whole: vec![false; count],
            end: ir.nodes.len(),
        };
        let note = |positions: &mut Positions, at| {
            if positions.last() != Some(&at) {
                positions.push(at);
            }
        };
        for (at, node) in ir.nodes.iter().enumerate() {
            node.reads().for_each(|view| note(&mut uses.reads[view.buffer], at));
            for buffer in ir.overwritten(node).filter(|&buffer| ir.is_temporary(buffer)) {
                uses.begins_whole[buffer] |= uses.last(buffer).is_none();
            }
            node.writes().for_each(|view| note(&mut uses.writes[view.buffer], at));
        }
        ir.outputs.iter().for_each(|view| note(&mut uses.reads[view.buffer], uses.end));
        uses
    }

    /// Makes room for new buffers, whose uses it does not know.
    pub fn grow(&mut self, count: usize) {
        self.reads.resize(count, Positions::new());
        self.writes.resize(count, Positions::new());
        self.begins_whole.resize(count, false);
    }

    /// Notes whether a node now reads a buffer.
    pub fn set_read(&mut self, buffer: usize, at: usize, is_read: bool) {
        let reads = &mut self.reads[buffer];
        match (reads.binary_search(&at), is_read) {
            (Ok(index), false) => _ = reads.remove(index),
            (Err(index), true) => reads.insert(index, at),
            _ => {}
        }
    }

    /// Notes that a buffer is now the value of this node.
    pub fn define(&mut self, buffer: usize, at: usize) {
        self.writes[buffer] = smallvec![at];
        self.begins_whole[buffer] = true;
    }

    pub fn reads(&self, buffer: usize) -> &[usize] {
        &self.reads[buffer]
    }

    pub fn writes(&self, buffer: usize) -> &[usize] {
        &self.writes[buffer]
    }

    /// Where it is last read or written.
    pub fn last(&self, buffer: usize) -> Option<usize> {
        self.reads[buffer].last().max(self.writes[buffer].last()).copied()
    }

    pub fn is_output(&self, buffer: usize) -> bool {
        self.reads[buffer].last() == Some(&self.end)
    }

    /// The node that first uses a temporary, if it overwrites all of it.
    pub fn birth(&self, buffer: usize) -> Option<usize> {
        self.writes[buffer].first().copied().filter(|_| self.begins_whole[buffer])
    }

    /// The same if nothing writes it again, so that the buffer is one value.
    pub fn definition(&self, buffer: usize) -> Option<usize> {
        self.birth(buffer).filter(|_| self.writes[buffer].len() == 1)
    }

    /// Whether none of these nodes writes it.
    pub fn is_unchanged(&self, buffer: usize, nodes: Range<usize>) -> bool {
        has_none(&self.writes[buffer], nodes)
    }

    /// Whether none of these nodes reads or writes it.
    pub fn is_untouched(&self, buffer: usize, nodes: Range<usize>) -> bool {
        has_none(&self.reads[buffer], nodes.clone()) && self.is_unchanged(buffer, nodes)
    }
}

fn has_none(positions: &[usize], range: Range<usize>) -> bool {
    let next = positions.partition_point(|&at| at < range.start);
    positions.get(next).is_none_or(|&at| at >= range.end)
}
