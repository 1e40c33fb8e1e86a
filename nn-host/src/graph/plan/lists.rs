//! Replay through the plugin's graph extension. Each longest stretch of steps that have kept kernels
//! is one list, which the plugin prepares in the first run.

use super::homes::Homes;
use super::{Plan, Step};
use crate::call::{Kept, Prepared, is_traced};
use crate::context::Queue;
use crate::{ErrorKind, Result};
use nn_plugin_api::abi::{self, NnListedBuffer, Void};
use std::ops::Range;

/// Steps that the plugin runs in one go.
pub(super) struct List {
    steps: Range<usize>,
    prepared: Prepared,
    /// The home of each of its buffers.
    homes: Vec<usize>,
    /// Each call that varies, and its step.
    varying: Vec<(usize, usize)>,
}

impl Step {
    fn kernels(&self) -> &[Kept] {
        self.lowered.as_ref().map_or(&[], |lowered| &lowered.kernels)
    }
}

impl Plan {
    /// Runs all the steps, after `acquire` and `vary` have succeeded.
    pub fn run_all(&mut self) -> Result<()> {
        let backend = self.ir.backend.clone();
        // Declared before the queue, so that no list is dropped while this thread holds the lock.
        let mut lists = Vec::new();
        let queue = backend.queue()?;
        if is_traced() || queue.state.is_timed.get() {
            return self.run_on(&queue, 0..self.len());
        }
        match self.lists.take() {
            Some(known) => lists = known,
            None => self.prepare(&queue, &mut lists)?,
        }
        let outcome = self.run_lists(&queue, &mut lists);
        self.lists = Some(lists);
        outcome
    }

    /// Adds each list that the plugin accepts to `lists`.
    fn prepare(&self, queue: &Queue, lists: &mut Vec<List>) -> Result<()> {
        if !queue.backend.prepares_graphs() {
            return Ok(());
        }
        let users = self.users();
        let mut start = 0;
        for stretch in self.steps.chunk_by(|a, b| a.lowered.is_some() && b.lowered.is_some()) {
            let steps = start..start + stretch.len();
            start = steps.end;
            lists.extend(self.list(queue, steps, &users)?);
        }
        Ok(())
    }

    /// For each home, the steps from the first that uses it to the last.
    fn users(&self) -> Vec<Option<Range<usize>>> {
        let mut users = vec![None; self.homes.handles().len()];
        for (at, (node, step)) in self.ir.nodes.iter().zip(&self.steps).enumerate() {
            let own = node.reads().chain(node.writes()).map(|view| self.homes.of(view.buffer));
            let places = step.kernels().iter().flat_map(|kernel| &kernel.places);
            for home in own.chain(places.map(|place| place.buffer)) {
                users[home].get_or_insert(at..at).end = at + 1;
            }
        }
        users
    }

    fn list(
        &self,
        queue: &Queue,
        steps: Range<usize>,
        users: &[Option<Range<usize>>],
    ) -> Result<Option<List>> {
        let mut kernels = Vec::new();
        let mut varying = Vec::new();
        for step in steps.clone() {
            let varies = !self.ir.nodes[step].varies.is_empty();
            for kernel in self.steps[step].kernels() {
                varying.extend(varies.then_some((kernels.len(), step)));
                kernels.push((kernel, varies));
            }
        }
        if kernels.is_empty() {
            return Ok(None);
        }
        let places = kernels.iter().flat_map(|(kernel, _)| &kernel.places);
        let mut homes: Vec<usize> = places.map(|place| place.buffer).collect();
        homes.sort_unstable();
        homes.dedup();
        let describe = |&home: &usize| {
            let is_within =
                |used: &Range<usize>| steps.start <= used.start && used.end <= steps.end;
            let is_temporary =
                self.homes.is_hidden(home) && users[home].as_ref().is_some_and(is_within);
            let flags = if is_temporary { abi::NN_BUFFER_TEMPORARY } else { 0 };
            NnListedBuffer::new(self.homes.bytes(home) as u64, flags)
        };
        let buffers = homes.iter().map(describe).collect();
        let number = |home| homes.partition_point(|&other| other < home);
        // SAFETY: the plan's kernels were kept for its backend, and a home is as large as its buffers.
        let prepared = unsafe { queue.prepare(&kernels, buffers, number) }?;
        Ok(prepared.map(|prepared| List { steps, prepared, homes, varying }))
    }

    fn run_lists(&mut self, queue: &Queue, lists: &mut [List]) -> Result<()> {
        let mut next = 0;
        for list in lists {
            self.run_on(queue, next..list.steps.start)?;
            let has_run = list.run(queue, &self.steps, &self.homes)?;
            next = if has_run { list.steps.end } else { list.steps.start };
        }
        self.run_on(queue, next..self.len())
    }
}

impl List {
    /// Says whether the plugin took it. If not, nothing was written.
    fn run(&mut self, queue: &Queue, steps: &[Step], homes: &Homes) -> Result<bool> {
        let own = &steps[self.steps.clone()];
        // A kernel has declined its call since, so the list no longer holds.
        if own.iter().any(|step| step.lowered.is_none()) {
            return Ok(false);
        }
        for &(call, step) in &self.varying {
            if let [Kept { params: Some(params), .. }] = steps[step].kernels() {
                self.prepared.set_params(call, params);
            }
        }
        let handles: Vec<*mut Void> =
            self.homes.iter().map(|&home| homes.handles()[home]).collect();
        // SAFETY: each home has its memory. The boundary has found the caller's tensors apart, and
        // `vary` has checked the parameters.
        let outcome = unsafe { queue.run_prepared(&self.prepared, &handles) };
        match outcome.as_ref().map_err(|error| error.kind()) {
            Err(ErrorKind::Unsupported) => return Ok(false),
            Err(ErrorKind::OutOfMemory) => return outcome.map(|()| false),
            // After any other failure, some of the calls may have run.
            Ok(()) | Err(_) => {}
        }
        for &(home, replaced) in own.iter().flat_map(|step| &step.visible) {
            queue.note_write(homes.storage(home), if outcome.is_ok() { replaced } else { 0 });
        }
        outcome?;
        for lowered in own.iter().flat_map(|step| &step.lowered) {
            for kernel in &lowered.kernels {
                queue.state.tally.of(kernel.op).kernels.add();
            }
            queue.count_lowered(lowered)?;
        }
        Ok(true)
    }
}
