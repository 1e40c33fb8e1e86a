//! A graph as it runs: each node lowered once to its kernels, and each buffer given a home.

mod homes;
mod lists;
mod run;

use super::constants::Cache;
use super::ir::{Buffer, Ir, Node, Role, View};
use super::passes::{Pass, Passes, pack, reuse};
use crate::call::Lowered;
use crate::context::Queue;
use crate::memory::Storage;
use crate::params::Kind;
use crate::{Op, Result, Tensor};
use homes::{Homes, Sharing};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub(super) struct Plan {
    ir: Ir,
    /// One for each node.
    steps: Vec<Step>,
    /// The steps whose parameters vary.
    varying: Vec<usize>,
    homes: Homes,
    /// The steps that the plugin runs in one go, once it was asked.
    lists: Option<Vec<lists::List>>,
}

/// How a node runs.
struct Step {
    /// Its kernels, whose places name homes once the plan is made. Without them it takes the path
    /// of an eager call.
    lowered: Option<Lowered>,
    /// Each home that it writes and a caller can see, with the bytes that it overwrites.
    visible: Vec<(usize, usize)>,
    /// One for each kernel, and at least one.
    moments: Range<usize>,
}

impl Plan {
    /// The plan that keeps each node's kernels. It holds while no buffer that is written overlaps
    /// another.
    pub fn lowered(mut ir: Ir, passes: Passes, cache: &Cache) -> Result<Self> {
        let backend = ir.backend.clone();
        let mut lowered = lower(&backend.queue()?, &mut ir)?;
        if passes.has(Pass::Pack) {
            pack::run(&backend.queue()?, &mut ir, &mut lowered, cache)?;
        }
        Ok(Self::new(ir, lowered, |ir, lives| match passes.has(Pass::Reuse) {
            true if backend.prepares_graphs() => Sharing::Hosts(reuse::hosts(ir, lives)),
            true => Sharing::Pool,
            false => Sharing::None,
        }))
    }

    /// The plan in which each node is an eager call, which holds for any overlap.
    pub fn literal(ir: Ir) -> Self {
        let lowered = ir.nodes.iter().map(|_| None).collect();
        Self::new(ir, lowered, |_, _| Sharing::Pool)
    }

    fn new(
        ir: Ir,
        lowered: Vec<Option<Lowered>>,
        sharing: impl FnOnce(&Ir, &[Option<Life>]) -> Sharing,
    ) -> Self {
        let mut end = 0;
        let moments = Vec::from_iter(lowered.iter().map(|lowered| {
            let start = end;
            end += lowered.as_ref().map_or(1, |lowered| lowered.kernels.len().max(1));
            start..end
        }));
        let lives = lives(&ir, &lowered, &moments);
        let homes = Homes::new(&ir, &lives, end, sharing(&ir, &lives));
        let step = |((node, mut lowered), moments): ((&Node, Option<Lowered>), _)| {
            let kernels = lowered.iter_mut().flat_map(|lowered| &mut lowered.kernels);
            for place in kernels.flat_map(|kernel| &mut kernel.places) {
                place.buffer = homes.of(place.buffer);
            }
            let visible = (0..node.outputs.len()).filter_map(|output| {
                let buffer = node.output(output)?.view.buffer;
                let replaced = node.replaces(output).map_or(0, View::bytes);
                lives[buffer].as_ref()?.is_visible.then(|| (homes.of(buffer), replaced))
            });
            Step { lowered, visible: visible.collect(), moments }
        };
        let steps = ir.nodes.iter().zip(lowered).zip(moments).map(step).collect();
        let varying = (0..ir.nodes.len()).filter(|&at| !ir.nodes[at].varies.is_empty()).collect();
        Self { ir, steps, varying, homes, lists: None }
    }

    pub fn ir(&self) -> &Ir {
        &self.ir
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// The number of kernels that get a packed weight.
    pub fn packed_calls(&self) -> usize {
        let lowered = self.steps.iter().filter_map(|step| step.lowered.as_ref());
        lowered.flat_map(|lowered| &lowered.kernels).filter(|kernel| kernel.is_packed()).count()
    }

    /// A view as a tensor, during a run.
    pub fn tensor(&self, view: &View) -> Tensor {
        self.homes.tensor(view)
    }
}

/// Each node's kernels, where they can be kept. Their temporaries become buffers.
fn lower(queue: &Queue, ir: &mut Ir) -> Result<Vec<Option<Lowered>>> {
    let address = |storage: &Arc<Storage>| Arc::as_ptr(storage).addr();
    let known = ir.buffers.iter().map(|buffer| address(&buffer.stand_in));
    let mut numbers: HashMap<usize, usize> = known.zip(0..).collect();
    let mut added = Vec::new();
    let mut number = |storage: &Arc<Storage>| {
        *numbers.entry(address(storage)).or_insert_with(|| {
            added.push(Buffer { role: Role::Temporary, stand_in: storage.clone() });
            ir.buffers.len() + added.len() - 1
        })
    };
    let keep = |node: &Node| {
        let lowered =
            node.request(|view| ir.stand_in(view), |call| queue.keep(call, &mut number))?;
        Ok(lowered.filter(|lowered| can_start_over(node, lowered) && can_vary(node, lowered)))
    };
    let lowered = ir.nodes.iter().map(keep).collect();
    ir.buffers.append(&mut added);
    lowered
}

/// Whether the node can still run as an eager call after any of its kernels has declined.
fn can_start_over(node: &Node, lowered: &Lowered) -> bool {
    let earlier = lowered.kernels.iter().rev().skip(1).flat_map(|kernel| &kernel.places);
    let mut written = earlier.filter(|place| place.is_written);
    written.all(|place| node.reads().all(|view| view.buffer != place.buffer))
}

/// Whether new values of the node's varying parameters change nothing but one kernel's parameters.
fn can_vary(node: &Node, lowered: &Lowered) -> bool {
    let fields = node.params.iter().flat_map(|params| params.def().fields);
    // Other integers are axes, which decide the shapes that a kernel sees.
    let mut integers = fields.filter(|field| field.kind == Kind::Int).map(|field| field.name);
    let shapes_vary = integers.any(|name| {
        (node.op, name) != (Op::SliceAssign, "start") && node.varies.iter().any(|own| own.0 == name)
    });
    node.varies.is_empty()
        || matches!(&lowered.kernels[..], [only] if only.op == node.op && !shapes_vary)
}

/// When a buffer is in use, in moments.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub first: usize,
    pub last: usize,
    /// Whether a caller sees it after the run.
    pub is_visible: bool,
}

/// The life of each buffer that is used.
fn lives(ir: &Ir, lowered: &[Option<Lowered>], moments: &[Range<usize>]) -> Vec<Option<Life>> {
    let mut lives: Vec<Option<Life>> = vec![None; ir.buffers.len()];
    let mut touch = |buffer: usize, first: usize, last: usize, is_output: bool| {
        let is_visible = !ir.is_temporary(buffer);
        let life = lives[buffer].get_or_insert(Life { first, last, is_visible });
        life.last = life.last.max(last);
        life.is_visible |= is_output;
    };
    for ((node, lowered), moments) in ir.nodes.iter().zip(lowered).zip(moments) {
        // The node may have to start over, so its own operands last through all its kernels.
        for view in node.reads().chain(node.writes()) {
            touch(view.buffer, moments.start, moments.end - 1, false);
        }
        for (kernel, at) in lowered.iter().flat_map(|lowered| &lowered.kernels).zip(moments.clone())
        {
            kernel.places.iter().for_each(|place| touch(place.buffer, at, at, false));
        }
    }
    let end = moments.last().map_or(0, |last| last.end);
    ir.outputs.iter().for_each(|view| touch(view.buffer, end, end, true));
    lives
}
