//! Buffers that become parts of others.

use crate::graph::ir::{Ir, Node, View};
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

    pub fn apply(mut self, ir: &mut Ir) {
        if self.0.is_empty() {
            return;
        }
        for view in ir.nodes.iter_mut().flat_map(Node::views_mut).chain(&mut ir.outputs) {
            let (host, offset) = self.resolve(view.buffer);
            *view = View { buffer: host, ..view.at(view.layout.offset() + offset) };
        }
    }

    /// Where a buffer ends up. Those on the way then lead straight there, since chains can be long.
    fn resolve(&mut self, buffer: usize) -> (usize, usize) {
        let (mut host, mut offset) = (buffer, 0);
        while let Some(&(next, more)) = self.0.get(&host) {
            (host, offset) = (next, offset + more);
        }
        let (mut on_way, mut left) = (buffer, offset);
        while let Some(entry) = self.0.get_mut(&on_way) {
            let (next, more) = std::mem::replace(entry, (host, left));
            (on_way, left) = (next, left - more);
        }
        (host, offset)
    }
}
