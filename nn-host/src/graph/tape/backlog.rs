//! Calls that were noted without their kernels, and how they run where no graph comes of them.

use super::Tape;
use crate::call::Outputs;
use crate::error::error;
use crate::graph::ir::{Ir, Node, View};
use crate::graph::vary::Effects;
use crate::memory::Storage;
use crate::{Error, Result};
use std::sync::{Arc, Weak};

/// Makes it an error to read a storage, until all of it is written.
fn mark_failed(storage: &Storage, why: Error) {
    storage.mark(Some(&Arc::new(why.into())), storage.bytes());
}

pub(super) fn mark_pending(storage: &Storage) {
    let why = error!(
        Invalid,
        "a tensor that was made while recording is computed only once that ends. Make all the calls \
         on the thread that records."
    );
    mark_failed(storage, why);
}

/// The calls that have yet to run.
pub(in crate::graph) struct Backlog {
    ir: Ir,
    /// By buffer. It must not count among those who keep a temporary.
    storages: Vec<Weak<Storage>>,
    held: Vec<Arc<Storage>>,
    effects: Effects,
    /// That of the calls that ran earlier.
    failure: Option<Error>,
}

impl Tape {
    /// Lets the calls wait. None has been made yet.
    pub fn defer(&mut self) {
        self.held = Some(Vec::new());
        self.numbers.is_ahead = true;
    }

    pub fn is_deferred(&self) -> bool {
        self.held.is_some()
    }

    /// It keeps the tensors from before alive in the tape's place.
    pub fn backlog(&mut self) -> Backlog {
        let mut storages = Vec::from_iter(self.ir.buffers.iter().map(|_| Weak::new()));
        for (storage, input) in storages.iter_mut().zip(&self.inputs) {
            *storage = Arc::downgrade(input.storage());
        }
        self.seen.values().for_each(|seen| storages[seen.buffer] = seen.storage.clone());
        Backlog {
            ir: if self.is_deferred() { self.ir.clone() } else { Ir::new(&self.ir.backend) },
            storages,
            held: self.held.as_mut().map(std::mem::take).unwrap_or_default(),
            effects: self.numbers.effects.clone(),
            failure: self.failure.take(),
        }
    }

    /// Runs the calls that wait, and lets later ones run at once. The caller spoils or drops the tape.
    pub fn catch_up(&mut self) {
        if self.is_deferred() {
            self.failure = self.backlog().run_calls().err();
            self.held = None;
            for seen in self.seen.values_mut() {
                seen.writes = seen.storage.upgrade().map_or(0, |storage| storage.writes());
            }
        }
    }
}

impl Backlog {
    /// Gives up the calls, and gives what keeps the tensors from before alive.
    pub fn into_held(self) -> Vec<Arc<Storage>> {
        self.held
    }

    /// Runs the calls on the tensors that the recorded code got. If one fails, the effects are undone.
    pub fn run(mut self) -> Result<()> {
        let outcome = self.failure.take().map_or_else(|| self.run_calls(), Err);
        outcome.inspect_err(|_| self.effects.undo())
    }

    /// The code after a failed call has run already. So the later calls run too, unless they depend
    /// on it: a cache that has grown gets its old rows.
    fn run_calls(&self) -> Result<()> {
        let ir = &self.ir;
        let mut storages = Vec::from_iter(self.storages.iter().map(Weak::upgrade));
        // The temporaries that the recorded code still has, whose writes are counted already.
        let kept = (0..ir.buffers.len()).filter(|&buffer| ir.is_temporary(buffer));
        let kept = kept.filter_map(|buffer| storages[buffer].clone());
        let kept = Vec::from_iter(kept.map(|storage| (storage.writes(), storage)));
        kept.iter().for_each(|(_, storage)| storage.mark(None, storage.bytes()));
        let mut last_use = vec![0; ir.buffers.len()];
        for (at, node) in ir.nodes.iter().enumerate() {
            node.reads().chain(node.writes()).for_each(|view| last_use[view.buffer] = at);
        }
        let mut is_lost = vec![false; ir.buffers.len()];
        let mut failure = None;
        for (at, node) in ir.nodes.iter().enumerate() {
            let has_run = node.reads().all(|view| !is_lost[view.buffer])
                && self.call(node, &mut storages).map_err(|why| failure.get_or_insert(why)).is_ok();
            if let Some(why) = failure.as_ref().filter(|_| !has_run) {
                node.writes().for_each(|view| is_lost[view.buffer] = true);
                node.replaced().for_each(|view| self.poison(view, why));
            }
            for view in node.reads().chain(node.writes()) {
                storages[view.buffer].take_if(|_| last_use[view.buffer] == at);
            }
        }
        kept.iter().for_each(|(writes, storage)| storage.set_writes(*writes));
        failure.map_or(Ok(()), Err)
    }

    fn call(&self, node: &Node, storages: &mut [Option<Arc<Storage>>]) -> Result<()> {
        let ir = &self.ir;
        for &View { buffer, .. } in node.reads().chain(node.writes()) {
            let unbound = || Storage::unbound(&ir.backend, ir.bytes(buffer));
            ir.backend.queue()?.bind(storages[buffer].get_or_insert_with(unbound))?;
        }
        let tensor = |view: &View| {
            storages[view.buffer].as_ref().map_or_else(|| ir.stand_in(view), |own| view.of(own))
        };
        node.request(tensor, |request| ir.backend.run_into(&request, &mut Outputs::new()))
    }

    /// Keeps a result that was never computed from passing for one, if the recorded code still has it.
    fn poison(&self, view: &View, why: &Error) {
        if self.ir.is_temporary(view.buffer)
            && self.ir.is_whole(view)
            && let Some(storage) = self.storages[view.buffer].upgrade()
        {
            // A kernel in host memory does not look at the mark.
            if view.dtype.is_float() {
                view.of(&storage).fill_(f64::NAN).ok();
            }
            mark_failed(&storage, why.clone());
        }
    }
}
