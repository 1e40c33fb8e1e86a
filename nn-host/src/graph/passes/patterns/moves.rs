//! A buffer's elements go to another layout or another buffer, and its views follow them.

use crate::graph::ir::{Ir, View};
use crate::graph::uses::Uses;

/// Each element of `from` goes to its place in `to`.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: View,
    pub to: View,
}

impl Move {
    /// The new place of a view's elements, if strides can express it.
    pub fn of(&self, view: &View) -> Option<View> {
        view.carried(&self.from, &self.to)
    }

    /// Whether every view of the buffer can follow. An output cannot: the caller sees its strides.
    pub fn is_possible(&self, ir: &Ir, uses: &Uses) -> bool {
        let buffer = self.from.buffer;
        let users = uses.reads(buffer).iter().chain(uses.writes(buffer));
        let nodes = users.filter_map(|&at| ir.nodes.get(at));
        let views = nodes.flat_map(|node| node.reads().chain(node.writes()));
        let mut own = views.filter(|view| view.buffer == buffer);
        ir.is_temporary(buffer)
            && !uses.is_output(buffer)
            && own.all(|view| self.of(view).is_some())
    }
}

/// The move of each buffer that has one. Each must be possible.
pub(super) struct Moves(Vec<Option<Box<Move>>>);

impl Moves {
    pub fn new(ir: &Ir) -> Self {
        Self(vec![None; ir.buffers.len()])
    }

    pub fn add(&mut self, new: Move) {
        self.0[new.from.buffer] = Some(Box::new(new));
    }

    /// Where a view's elements go, if they move.
    pub fn of(&self, view: &View) -> Option<View> {
        self.0.get(view.buffer)?.as_ref()?.of(view)
    }

    pub fn apply(&self, ir: &mut Ir) {
        for view in ir.nodes.iter_mut().flat_map(|node| node.views_mut()) {
            if let Some(moved) = self.of(view) {
                *view = moved;
            }
        }
    }
}
