//! Buffers that become parts of others.

use crate::graph::ir::{Ir, Node};
use std::collections::HashMap;

/// By buffer, its new one and the element of that at which it begins.
#[derive(Default)]
pub(super) struct Moves(HashMap<usize, (usize, usize)>);

impl Moves {
    /// `host` has the same dtype, and may move too.
    pub fn add(&mut self, buffer: usize, host: usize, offset: usize) {
        self.0.insert(buffer, (host, offset));
    }

    pub fn has(&self, buffer: usize) -> bool {
        self.0.contains_key(&buffer)
    }

    pub fn apply(&self, ir: &mut Ir) {
        if self.0.is_empty() {
            return;
        }
        for view in ir.nodes.iter_mut().flat_map(Node::views_mut).chain(&mut ir.outputs) {
            while let Some(&(host, offset)) = self.0.get(&view.buffer) {
                *view = view.at(view.layout.offset() + offset);
                view.buffer = host;
            }
        }
    }
}
