//! One run of a plan: `acquire`, `vary`, `run` and `release`.

use super::{Plan, Step};
use crate::call::{Outputs, traced};
use crate::context::Queue;
use crate::error::error;
use crate::graph::boundary::Boundary;
use crate::graph::ir::Node;
use crate::graph::plan::homes::Homes;
use crate::{Error, ErrorKind, Result, Scalar};
use std::ops::Range;

impl Plan {
    /// Takes the memory for a run. The boundary has checked the caller's tensors, and for a lowered
    /// plan has found them apart and staged them.
    pub fn acquire(&mut self, boundary: &Boundary) -> Result<()> {
        self.homes.acquire(&self.ir.backend.queue()?, boundary)
    }

    pub fn release(&mut self) {
        self.homes.release();
    }

    /// Gives the varying parameters these values, and checks each such call again.
    pub fn vary(&mut self, values: &[Scalar]) -> Result<()> {
        for &at in &self.varying {
            let Node { params: Some(params), varies, op, .. } = &mut self.ir.nodes[at] else {
                continue;
            };
            for &(name, value) in &*varies {
                let blame = |why| error!(Invalid, "{why}").during(*op);
                params.set(name, &values[value].into()).map_err(blame)?;
            }
            let ir = &self.ir;
            let findings = ir.nodes[at].request(
                |view| ir.stand_in(view),
                |request| ir.backend.examine(&request).map_err(|error| request.blame(error)),
            )?;
            let step = &mut self.steps[at];
            step.lowered.take_if(|_| findings.is_too_new);
            for kernel in step.lowered.iter_mut().flat_map(|lowered| &mut lowered.kernels) {
                kernel.params = findings.params;
            }
        }
        Ok(())
    }

    /// Runs some of the steps, after `acquire` and `vary` have succeeded.
    pub fn run(&mut self, steps: Range<usize>) -> Result<()> {
        let backend = self.ir.backend.clone();
        self.run_on(&backend.queue()?, steps)
    }

    pub(super) fn run_on(&mut self, queue: &Queue, steps: Range<usize>) -> Result<()> {
        for (node, step) in self.ir.nodes[steps.clone()].iter().zip(&mut self.steps[steps]) {
            let run = || step.run(queue, node, &mut self.homes);
            let outcome = traced(node.name(), || queue.profiled(node.name(), run));
            outcome.map_err(|error| error.during_named(node.op, node.name()))?;
        }
        Ok(())
    }
}

impl Step {
    fn run(&mut self, queue: &Queue, node: &Node, homes: &mut Homes) -> Result<()> {
        let Range { start, end } = self.moments;
        homes.enter(queue, start)?;
        // The first moment whose homes have not been left.
        let mut now = start;
        if let Some(lowered) = &mut self.lowered {
            let outcome = lowered.kernels.iter_mut().try_for_each(|kernel| {
                homes.enter(queue, now)?;
                // SAFETY: each of its homes has memory that is as large as its buffers. Temporaries
                // that share any are never in the same kernel, the boundary has found the caller's
                // tensors apart, and `vary` has checked the parameters.
                unsafe { queue.launch_kept(kernel, homes.handles()) }?;
                homes.leave(now..now + 1);
                now += 1;
                Result::<()>::Ok(())
            });
            let kind = outcome.as_ref().err().map(Error::kind);
            let has_begun = now > start
                || !matches!(kind, Some(ErrorKind::Unsupported | ErrorKind::OutOfMemory));
            for &(home, replaced) in self.visible.iter().filter(|_| has_begun) {
                queue.note_write(homes.storage(home), if outcome.is_ok() { replaced } else { 0 });
            }
            match outcome {
                // From now on the eager path finds another way for it.
                Err(error) if error.kind() == ErrorKind::Unsupported => self.lowered = None,
                outcome => outcome.and_then(|()| queue.count_lowered(lowered))?,
            }
        }
        if self.lowered.is_none() {
            // Later steps may need what its kernels would have begun, such as a packed weight's home.
            (now..end).try_for_each(|moment| homes.enter(queue, moment))?;
            node.request(|view| homes.tensor(view), |call| queue.run(&call, &mut Outputs::new()))?;
        }
        homes.leave(now..end);
        Ok(())
    }
}
