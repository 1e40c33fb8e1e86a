//! What depends only on constants is computed once, and becomes a constant itself.
//!
//! A result is named by how it was computed, so the graphs of one recorder find it in their cache.

use crate::Result;
use crate::call::{Outputs, inconsistent};
use crate::graph::constants::{Cache, Fingerprint};
use crate::graph::ir::{Ir, Node, Role, View};
use crate::graph::uses::Uses;
use crate::memory::Storage;
use std::sync::Arc;

/// A result is kept for good only if it is at most this many bytes beyond twice its inputs.
const ALLOWANCE: usize = 16 << 10;

pub(super) fn run(ir: &mut Ir, cache: &Cache) -> Result<()> {
    let uses = Uses::of(ir);
    let (names, is_folded) = name_results(ir, &uses);
    if !is_folded.contains(&true) {
        return Ok(());
    }
    // Whether a call that stays reads a buffer.
    let is_kept =
        |buffer: usize| uses.reads(buffer).iter().any(|&at| is_folded.get(at) != Some(&true));
    let mut values: Vec<Option<Arc<Storage>>> = vec![None; ir.buffers.len()];
    for (value, buffer) in values.iter_mut().zip(&ir.buffers) {
        if let Role::Constant(storage, _) = &buffer.role {
            *value = Some(storage.clone());
        }
    }

    // Backwards: only what the cache lacks is computed.
    let mut last_reader = vec![None; ir.buffers.len()];
    let mut to_run = Vec::new();
    for (at, node) in ir.nodes.iter().enumerate().rev().filter(|&(at, _)| is_folded[at]) {
        let mut is_missing = false;
        for &View { buffer, .. } in node.writes() {
            if is_kept(buffer) || last_reader[buffer].is_some() {
                values[buffer] = names[buffer].and_then(|name| cache.get(&ir.backend, name));
                is_missing |= values[buffer].is_none();
            }
        }
        if is_missing {
            node.reads().for_each(|view| _ = last_reader[view.buffer].get_or_insert(at));
            to_run.push((at, node));
        }
    }
    for (at, node) in to_run.into_iter().rev() {
        compute(ir, node, &mut values)?;
        for &View { buffer, .. } in node.reads().chain(node.writes()) {
            if !is_kept(buffer) && last_reader[buffer].is_none_or(|last| last == at) {
                values[buffer] = None;
            }
        }
    }

    for (buffer, (value, name)) in values.into_iter().zip(names).enumerate() {
        if let Some((storage, name)) = value.zip(name)
            && ir.is_temporary(buffer)
            && is_kept(buffer)
        {
            cache.insert(name, &storage);
            ir.buffers[buffer].role = Role::Constant(storage, name);
        }
    }
    ir.remove(&is_folded);
    Ok(())
}

/// Which buffers are constants, or would be after this pass. `None` where the graph has no constant.
pub(super) fn known(ir: &Ir) -> Option<Vec<bool>> {
    ir.buffers.iter().find(|buffer| matches!(buffer.role, Role::Constant(..)))?;
    Some(name_results(ir, &Uses::of(ir)).0.iter().map(Option::is_some).collect())
}

/// A name for each buffer whose contents are known now, and which nodes compute those.
fn name_results(ir: &Ir, uses: &Uses) -> (Vec<Option<Fingerprint>>, Vec<bool>) {
    let given = ir.buffers.iter().map(|buffer| match buffer.role {
        Role::Constant(_, name) => Some(name),
        _ => None,
    });
    let mut names = Vec::from_iter(given);
    let is_folded = ir.nodes.iter().enumerate().map(|(at, node)| {
        let is_value =
            |view: &View| uses.definition(view.buffer) == Some(at) && !uses.is_output(view.buffer);
        if node.reads().any(|view| names[view.buffer].is_none()) || !node.writes().all(is_value) {
            return false;
        }
        let bytes = |view: &View| view.bytes().min(ir.bytes(view.buffer));
        let [read, written] =
            [node.reads().map(bytes).sum(), node.writes().map(bytes).sum::<usize>()];
        let name = Fingerprint::of_node(node, |buffer| names[buffer].map(Fingerprint::words));
        let Some(name) = name.filter(|_| written <= 2 * read + ALLOWANCE) else { return false };
        for (index, view) in node.writes().enumerate() {
            names[view.buffer] = Some(Fingerprint::of((name, index)));
        }
        true
    });
    let is_folded = is_folded.collect();
    (names, is_folded)
}

/// Runs a node into new storages, which leaves those of the cache as they are.
fn compute(ir: &Ir, node: &Node, values: &mut [Option<Arc<Storage>>]) -> Result<()> {
    for view in node.writes() {
        values[view.buffer] = Some(Storage::unbound(&ir.backend, ir.bytes(view.buffer)));
    }
    if node.reads().any(|view| values[view.buffer].is_none()) {
        return Err(inconsistent());
    }
    let tensor =
        |view: &View| values[view.buffer].as_ref().map_or(ir.stand_in(view), |s| view.of(s));
    node.request(tensor, |request| ir.backend.run_into(&request, &mut Outputs::new()))
}
