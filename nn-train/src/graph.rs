//! The record of a computation, and the walk back through it.
//!
//! Nodes are numbered as they are made, so falling numbers are an order in which every node comes
//! after all that use it. Running a node consumes it, which frees what it saved.

use crate::flow::{Flow, is_owned, sum};
use crate::precision::in_dtype;
use crate::saved::{Saved, dims};
use crate::{ensure, error, no_grad};
use nn_host::graph::{effect, recording_id, require};
use nn_host::{Backend, DType, Dims, Result, Tensor};
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A value whose gradient is wanted. It does not hold the value.
pub(crate) struct Node {
    number: u64,
    name: &'static str,
    pub backend: Backend,
    pub shape: Dims,
    pub dtype: DType,
    role: Mutex<Role>,
    /// The latest recording that has met this parameter's gradient.
    recording: AtomicU64,
    /// How many failed steps have got as far as this parameter's update.
    spent: AtomicU64,
}

enum Role {
    /// A parameter, with its gradient so far.
    Leaf(Option<Tensor>),
    /// A result: its inputs, where their gradients are wanted, and how to find those.
    Derived(Vec<Option<Arc<Node>>>, Box<dyn Gradient>),
    /// A result that a backward pass has been through.
    Spent,
}

trait Gradient: Send {
    fn is_intact(&self) -> bool;
    fn run(self: Box<Self>, flow: &mut Flow) -> Result<()>;
}

struct Formula<S, F> {
    saved: S,
    writes: u64,
    body: F,
}

impl<S: Saved, F: FnOnce(S, &mut Flow) -> Result<()> + Send> Gradient for Formula<S, F> {
    fn is_intact(&self) -> bool {
        self.saved.writes() == self.writes
    }

    fn run(self: Box<Self>, flow: &mut Flow) -> Result<()> {
        (self.body)(self.saved, flow)
    }
}

impl Node {
    fn new(name: &'static str, value: &Tensor, role: Role) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            name,
            backend: value.backend().clone(),
            shape: dims(value),
            dtype: value.dtype(),
            role: Mutex::new(role),
            recording: AtomicU64::new(u64::MAX),
            spent: AtomicU64::new(0),
        })
    }

    pub fn leaf(value: &Tensor) -> Arc<Self> {
        Self::new("parameter", value, Role::Leaf(None))
    }

    pub fn derived<S: Saved>(
        name: &'static str,
        value: &Tensor,
        inputs: Vec<Option<Arc<Self>>>,
        saved: S,
        body: impl FnOnce(S, &mut Flow) -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let formula = Formula { writes: saved.writes(), saved, body };
        Self::new(name, value, Role::Derived(inputs, Box::new(formula)))
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    fn role(&self) -> MutexGuard<'_, Role> {
        self.role.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which tensor is a gradient is known only to the host, so a replay must begin with none.
    fn require_no_gradient(self: &Arc<Self>) {
        let node = Arc::downgrade(self);
        require(move || {
            ensure!(
                node.upgrade().is_none_or(|node| !matches!(*node.role(), Role::Leaf(Some(_)))),
                Stale,
                "a parameter has a gradient from before the step, which a replay would miss. Put all \
                 the backward passes and the optimizer's step into one step, or call zero_grad first."
            );
            Ok(())
        });
    }

    /// A recorded backward pass replaces the gradient before its kernels run, and those can still fail.
    fn restore_on_failure(self: &Arc<Self>) {
        let node = Arc::downgrade(self);
        effect(move || {
            let spent = |node: &Self| node.spent.load(Ordering::Relaxed);
            let before = node.upgrade().and_then(|node| {
                node.with_gradient(|own| own.clone().map(|gradient| (gradient, spent(&node))))?
            });
            let node = node.clone();
            move || {
                let Some(node) = node.upgrade() else { return };
                let unspent = before.filter(|&(_, count)| count == spent(&node));
                node.with_gradient(|own| *own = unspent.map(|(gradient, _)| gradient));
            }
        });
    }

    /// Keeps a failed step from restoring a gradient that its update has used.
    pub fn note_spent(&self) {
        self.spent.fetch_add(1, Ordering::Relaxed);
    }

    /// Lends a parameter's gradient to `body`. Other nodes have none.
    pub fn with_gradient<R>(
        self: &Arc<Self>,
        body: impl FnOnce(&mut Option<Tensor>) -> R,
    ) -> Option<R> {
        if recording_id().is_some_and(|id| self.recording.swap(id, Ordering::Relaxed) != id) {
            self.require_no_gradient();
            self.restore_on_failure();
        }
        match &mut *self.role() {
            Role::Leaf(gradient) => Some(body(gradient)),
            _ => None,
        }
    }

    fn check(&self, role: &Role) -> Result<()> {
        let name = self.name;
        match role {
            Role::Leaf(_) => {}
            Role::Derived(_, gradient) => ensure!(
                gradient.is_intact(),
                Invalid,
                "backward: a tensor that {name} saved for its gradient has since been changed in \
                 place. Change a copy, or call backward first."
            ),
            Role::Spent => {
                return Err(error!(
                    Invalid,
                    "backward: an earlier pass has been through {name} and freed what it saved. \
                     Add the losses and call backward once, or compute the shared value again. \
                     Detach it only if no gradient should pass through it."
                ));
            }
        }
        Ok(())
    }
}

/// A long chain would overflow the stack if each node dropped the next.
impl Drop for Node {
    fn drop(&mut self) {
        let inputs = |node: &mut Self| {
            let role = node.role.get_mut().unwrap_or_else(PoisonError::into_inner);
            if let Role::Derived(inputs, _) = role { std::mem::take(inputs) } else { Vec::new() }
        };
        let mut stack = inputs(self);
        while let Some(input) = stack.pop() {
            if let Some(mut node) = input.and_then(Arc::into_inner) {
                stack.append(&mut inputs(&mut node));
            }
        }
    }
}

/// Finds what would stop a pass, before the pass has changed anything.
fn check_all(root: &Arc<Node>) -> Result<()> {
    let (mut stack, mut seen) = (vec![root.clone()], HashSet::new());
    while let Some(node) = stack.pop() {
        let role = node.role();
        node.check(&role)?;
        if let Role::Derived(inputs, _) = &*role {
            stack.extend(inputs.iter().flatten().filter(|node| seen.insert(node.number)).cloned());
        }
    }
    Ok(())
}

/// Adds the root's gradient to each parameter's. A `seed` of `None` stands for ones.
pub(crate) fn backward(root: &Arc<Node>, seed: Option<Tensor>) -> Result<()> {
    check_all(root)?;
    let mut pending = BTreeMap::from([(root.number, (root.clone(), seed))]);
    let mut leaves = Vec::new();
    while let Some((_, (node, upstream))) = pending.pop_last() {
        let mut role = node.role();
        node.check(&role)?;
        if matches!(*role, Role::Leaf(_)) {
            leaves.push((node.clone(), Flow::new(&node, upstream, Vec::new()).dy()?));
        } else if let Role::Derived(inputs, gradient) = std::mem::replace(&mut *role, Role::Spent) {
            drop(role);
            let mut so_far =
                |input: Arc<Node>| pending.remove(&input.number).unwrap_or((input, None));
            let slots = inputs.into_iter().map(|input| input.map(&mut so_far)).collect();
            let mut flow = Flow::new(&node, upstream, slots);
            no_grad(|| gradient.run(&mut flow))?;
            for (input, gradient) in flow.finish() {
                // An input that was given twice comes back twice.
                let twin = pending.remove(&input.number).and_then(|(_, gradient)| gradient);
                pending.insert(input.number, (input, Some(sum(twin, gradient)?)));
            }
        }
    }
    for (leaf, gradient) in leaves {
        let store = |kept: &mut Option<Tensor>| -> Result<()> {
            let total = in_dtype(sum(kept.clone(), gradient)?, leaf.dtype)?;
            *kept = Some(if is_owned(&total) { total } else { total.copy()? });
            Ok(())
        };
        leaf.with_gradient(store).unwrap_or(Ok(()))?;
    }
    Ok(())
}
